"""Fixtures that all tests share: a real PostgreSQL, Airflow connections, and the recorded samples."""

import gc
import json
import os
import shutil
import sys
import tempfile
import uuid
from pathlib import Path

import pytest

from demo.postgres import Postgres
from tests.database import Database, make_login_cheap

pytest_plugins = ["tests.commands", "tests.quick"]

ROOT = Path(__file__).parent.parent

# Airflow reads these when it is first imported, which a folder's conftest.py may do before any hook of pytest runs.
AIRFLOW_HOME = tempfile.mkdtemp(prefix="flows-airflow-")
os.environ["AIRFLOW_HOME"] = AIRFLOW_HOME
os.environ["AIRFLOW__CORE__LOAD_EXAMPLES"] = "False"
os.environ["AIRFLOW__CORE__DAGS_FOLDER"] = str(ROOT / "dags")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    gc.disable()  # The imports make millions of objects that all stay.
    try:
        return (yield)
    finally:
        gc.enable()


def pytest_make_parametrize_id(val, argname):
    """All workers must collect the same ids, and the bytes of an archive hold the second in which it was made."""
    return argname if isinstance(val, bytes) else None


@pytest.hookimpl(tryfirst=True)
def pytest_unconfigure():
    # pytest and Python would now collect garbage a dozen times, for a second each.
    gc.collect()
    gc.freeze()
    shutil.rmtree(AIRFLOW_HOME, ignore_errors=True)


@pytest.fixture(autouse=True)
def no_earlier_secrets():
    """Secrets of earlier tests could hide a leak, and Airflow would compile them all again for each new one."""
    for package in ("airflow", "airflow.sdk"):
        if masker := sys.modules.get(f"{package}._shared.secrets_masker"):
            masker.reset_secrets_masker()


@pytest.fixture(scope="session")
def postgres():
    with Postgres({"fsync": "off", "full_page_writes": "off", "max_connections": "200"}) as server:
        make_login_cheap(server)
        yield server


@pytest.fixture(scope="session")
def postgres_admin(postgres):
    with postgres.connect() as connection:
        yield connection


@pytest.fixture
def set_connection(monkeypatch):
    """set_connection("api", conn_type="flows_rest", host=...) defines an Airflow connection for one test."""

    def define(conn_id, **fields):
        monkeypatch.setenv(f"AIRFLOW_CONN_{conn_id.upper()}", json.dumps(fields))

    return define


@pytest.fixture
def make_database(postgres, postgres_admin, set_connection):
    """make_database("source") gives a new, empty database behind that connection id."""
    made = []
    # PostgreSQL 15 began to copy the template through its log, which costs twice as much.
    strategy = "STRATEGY file_copy" if postgres_admin.info.server_version >= 150000 else ""

    def make(conn_id):
        name = f"test_{uuid.uuid4().hex}"
        postgres_admin.execute(f"CREATE DATABASE {name} {strategy}")
        set_connection(conn_id, **postgres.airflow_connection(name))
        made.append(Database(postgres, name))
        return made[-1]

    yield make
    for database in made:
        database.connection.close()
        postgres_admin.execute(f"DROP DATABASE {database.name} WITH (FORCE)")


@pytest.fixture
def db(make_database):
    """A new, empty warehouse behind `postgres_default`."""
    return make_database("postgres_default")


@pytest.fixture(scope="session")
def external_data():
    """The folder with `samples/` (recorded responses and files) and `reference/powerbi-swagger.json`."""
    folder = os.environ.get("FLOWS_TEST_DATA")
    if not folder:
        pytest.skip("FLOWS_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def samples(external_data):
    return external_data / "samples"
