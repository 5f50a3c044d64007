import re

from airflow_provider_flows import table_dags
from demo.local_airflow import LocalAirflow
from demo.powerbi import PowerBIStandIn
from demo.rotating_api import RotatingTokenApi
from tests.docs import DOCS, code_blocks

PAGE = "scheduling.md"


def test_the_example_has_the_slots_that_the_page_shows_and_runs_in_airflow(tmp_path, db, set_connection):
    (tmp_path / "shop.yaml").write_text(code_blocks(PAGE, "yaml")[0])
    (tmp_path / "shop.py").write_text(code_blocks(PAGE)[0])
    shown = re.findall(r"^\| `(bronze_\w+)` \| `(.+)` \| `(.+)` \|$", (DOCS / PAGE).read_text(), re.MULTILINE)

    dags = table_dags(tmp_path / "shop.yaml").values()
    assert [(dag.dag_id, dag.tasks[0].table, dag.timetable.expression) for dag in dags] == shown

    with LocalAirflow(tmp_path) as airflow, RotatingTokenApi() as api:
        set_connection("shop", **api.airflow_connection())
        for dag_id, _, _ in shown:
            outcome = airflow.run(dag_id)
            assert outcome.succeeded, outcome.log
    assert [db.value(f"SELECT count(*) FROM {table}") for _, table, _ in shown] == [240, 60, 40]


def test_the_second_example_makes_its_tasks(tmp_path):
    (tmp_path / "shop.yaml").write_text(code_blocks(PAGE, "yaml")[1])
    task_ids = {dag_id: dag.task_ids for dag_id, dag in table_dags(tmp_path / "shop.yaml").items()}
    assert task_ids == {"bronze_scans": ["extract"], "bronze_orders": ["extract", "transform_sql", "push_rows"]}


def test_the_whole_flow_reaches_power_bi(tmp_path, db, make_database, set_connection):
    make_database("erp_db").execute(
        "CREATE SCHEMA sales; CREATE TABLE sales.orders AS SELECT 1 AS day, generate_series(1, 3) AS total"
    )
    (tmp_path / "shop.yaml").write_text(code_blocks(PAGE, "yaml")[1])
    with PowerBIStandIn(workspaces=["Sales"]) as powerbi:
        set_connection("flows_powerbi_default", **powerbi.airflow_connection())
        for task in table_dags(tmp_path / "shop.yaml")["bronze_orders"].topological_sort():
            task.execute({})
        assert powerbi.contents() == {"Orders": {"Days": [{"day": 1, "total": 6}]}}
