from concurrent.futures import ThreadPoolExecutor

import pytest

from airflow_provider_flows.errors import ConfigError
from airflow_provider_flows.hooks.warehouse import warehouse_for
from airflow_provider_flows.warehouse.state import VERSION, ensure_state


def test_tasks_that_start_together_create_the_schema_once(db):
    warehouse = warehouse_for("postgres_default")

    def start(_):
        with warehouse.connect() as connection:
            ensure_state(connection)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(start, range(8)))
    assert db.column("SELECT version FROM _flows.versions") == [VERSION]


def test_a_newer_format_is_refused(db):
    ensure_state(db.connection)
    db.execute("INSERT INTO _flows.versions VALUES (99)")
    with pytest.raises(ConfigError, match=r"format 99.*Upgrade"):
        ensure_state(db.connection)
