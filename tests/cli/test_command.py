"""Through the real `airflow` command."""

import json
import os
import subprocess
import sys
from pathlib import Path

from airflow import settings
from airflow.models.dag import DagModel
from sqlalchemy import create_engine
from sqlalchemy.orm import sessionmaker

from demo.local_airflow import airflow_settings
from tests.cli.conftest import TOKEN
from tests.test_package import modules_loaded_by


def test_a_dag_from_the_bundle_with_a_connection_from_airflows_database(api, db, dag_file, tmp_path):
    api.on("/items", [{"id": 1}])
    file = dag_file("ExtractRestOperator(task_id='t', conn_id='stored', endpoint='items', table='raw.t')")
    environment = os.environ | airflow_settings(tmp_path, file.parent)

    def airflow(*arguments):
        command = [Path(sys.executable).with_name("airflow"), *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240)

    airflow("db", "migrate").check_returncode()
    airflow("connections", "add", "stored", "--conn-json", os.environ["AIRFLOW_CONN_API"]).check_returncode()

    done = airflow("flows", "preview", "shop", "t", "--output", "json", "--verbose")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["rows"] == [{"id": "1"}]
    assert api.requests[0].query["k"] == TOKEN
    assert TOKEN not in done.stdout + done.stderr

    done = airflow("flows", "status", "--postgres-conn-id", "undefined", "--output", "json")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.splitlines()[-1] == "Error: The conn_id `undefined` isn't defined"


def test_only_the_file_in_which_airflow_found_the_dag_is_parsed(flows, db, dag_file, monkeypatch):
    file = dag_file("TransformSqlOperator(task_id='t', sql='SELECT 1 AS id', table='raw.t')")
    file.with_name("other.py").write_text("from airflow.sdk import DAG\nprint('noise from another file')")
    monkeypatch.setenv("AIRFLOW__CORE__DAGS_FOLDER", str(file.parent))
    monkeypatch.setattr(settings, "DAGS_FOLDER", str(file.parent))
    engine = create_engine("sqlite://")
    DagModel.__table__.create(engine)
    monkeypatch.setattr(settings, "Session", sessionmaker(engine))

    def parses_other(recorded):
        with settings.Session.begin() as session:
            session.merge(DagModel(dag_id="shop", bundle_name="dags-folder", relative_fileloc=recorded))
        done = flows("preview", "shop", "t", "--output", "json", "--verbose")
        assert done.json["rows"] == [{"id": "1"}]
        return "another file" in done.err

    assert [parses_other(recorded) for recorded in ("shop.py", "other.py", "moved.py")] == [False, True, True]


def test_the_status_does_not_pay_for_power_bi_or_arrow():
    assert {"msal", "pyarrow"}.isdisjoint(modules_loaded_by("import airflow_provider_flows.cli.status"))


def test_building_the_parser_imports_nothing_more():
    loaded = modules_loaded_by(
        "from airflow_provider_flows.cli.parser import commands; commands()", after="import airflow.cli.cli_config"
    )
    ours = {"airflow_provider_flows", "airflow_provider_flows.cli", "airflow_provider_flows.cli.parser"}
    assert set(loaded) <= ours
