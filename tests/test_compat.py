"""Each test fails when a release of another project drops or changes a private name that compat.py uses."""

import io
import json
import os
import subprocess
import sys
from datetime import UTC, datetime
from types import SimpleNamespace

import fsspec
import jinja2
import pytest
import requests
from airflow.sdk import DAG, BaseOperator, CronDataIntervalTimetable, Param, XComArg
from airflow.sdk.exceptions import ParamValidationError
from airflow.sdk.log import mask_secret

from airflow_provider_flows import compat


class Shouting(compat.CustomRendering, BaseOperator):
    template_fields = ("loud", "plain")
    custom_rendered_fields = ("loud",)

    def __init__(self, *, loud, plain, **kwargs):
        super().__init__(**kwargs)
        self.loud, self.plain = loud, plain

    def render_custom_field(self, value, context, environment):
        return value.upper()


def test_importing_it_loads_no_other_project():
    script = "import sys; old = set(sys.modules); import airflow_provider_flows.compat; print(*set(sys.modules) - old)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True, timeout=60)
    packages = {name.partition(".")[0] for name in loaded.stdout.split()}
    assert packages - sys.stdlib_module_names == {"airflow_provider_flows"}


def test_airflow_finds_upstream_outputs_in_a_resolve_mixin():
    class Holder(compat.ResolveMixin):
        def iter_references(self):
            yield "upstream", "return_value"

    assert list(XComArg.iter_xcom_references([Holder()])) == [("upstream", "return_value")]


def test_airflow_leaves_a_custom_field_to_the_operator():
    task = Shouting(task_id="t", loud="{{ ds }}", plain="{{ ds }}")
    task.render_template_fields({"ds": "today"})
    assert (task.loud, task.plain) == ("{{ DS }}", "today")


def test_airflow_leaves_a_custom_field_to_a_mapped_operator():
    with DAG("mapped") as dag:
        mapped = Shouting.partial(task_id="t", loud="{{ ds }}").expand(plain=["a"])
    instance = SimpleNamespace(map_index=0, task=mapped)
    context = {"ds": "today", "ti": instance, "dag": dag, "task": mapped, "dag_run": SimpleNamespace(conf={})}
    mapped.render_template_fields(context)
    assert (context["task"].loud, context["task"].plain) == ("{{ DS }}", "a")


def test_airflow_redacts_the_secrets_that_it_knows():
    mask_secret("planted-in-compat-7c1")
    assert compat.redact("key=planted-in-compat-7c1") == "key=***"


def test_airflow_looks_in_its_database_only_when_asked(monkeypatch):
    from airflow.sdk.execution_time.supervisor import ensure_secrets_backend_loaded

    def looks_in_database():
        return "MetastoreBackend" in [type(backend).__name__ for backend in ensure_secrets_backend_loaded()]

    monkeypatch.delenv("_AIRFLOW_PROCESS_CONTEXT", raising=False)
    with compat.metadata_database_access():
        assert looks_in_database()
    assert not looks_in_database()


def test_airflow_knows_the_teams_of_dags_and_connections(monkeypatch):
    """The other queries of Airflow's database run in tests/ui, whose Airflow has no teams."""
    from airflow import settings
    from airflow.models import Base, import_all_models
    from sqlalchemy import create_engine, insert
    from sqlalchemy.orm import sessionmaker

    import_all_models()
    engine = create_engine("sqlite://")
    Base.metadata.create_all(engine)
    monkeypatch.setattr(settings, "Session", sessionmaker(engine))
    with engine.begin() as database:
        row = {"conn_id": "erp", "conn_type": "http", "team_name": "north"}
        database.execute(insert(Base.metadata.tables["connection"]), row)

    assert (compat.team_of_connection("erp"), compat.team_of_dag("unknown")) == ("north", None)


def test_airflow_lists_its_dag_bundles():
    assert [str(path) for path in compat.dag_bundle_paths()] == [os.environ["AIRFLOW__CORE__DAGS_FOLDER"]]


def test_airflow_parses_a_folder_of_dags(tmp_path):
    (tmp_path / "good.py").write_text("from airflow.sdk import DAG\nwith DAG('good'): pass")
    (tmp_path / "broken.py").write_text("from airflow.sdk import DAG\nraise ValueError('a typo')")
    dags, errors = compat.parse_dags(tmp_path, tmp_path)
    assert list(dags) == ["good"]
    assert ["a typo" in traceback for traceback in errors.values()] == [True]


def test_airflow_gives_the_interval_of_a_manual_run():
    dag = DAG("daily", schedule=CronDataIntervalTimetable("0 0 * * *", timezone="UTC"))
    interval = compat.manual_data_interval(dag, datetime(2026, 1, 31, 9, tzinfo=UTC))
    assert tuple(interval) == (datetime(2026, 1, 30, tzinfo=UTC), datetime(2026, 1, 31, tzinfo=UTC))


def test_airflow_validates_the_params_of_a_run():
    with DAG("with_params", params={"least": Param(1, type="integer"), "region": "north"}):
        task = BaseOperator(task_id="t")
    assert compat.run_params(task, {"least": 5}) == {"least": 5, "region": "north"}
    with pytest.raises(ParamValidationError, match="least"):
        compat.run_params(task, {"least": "five"})


def test_airflow_gives_templates_their_macros_variables_and_connections(monkeypatch, set_connection):
    monkeypatch.setenv("AIRFLOW_VAR_LIMITS", json.dumps({"rows": 7}))
    set_connection("shop", conn_type="http", host="shop.test")
    template = jinja2.Template("{{ macros.ds_add('2026-01-31', 1) }} {{ var.json.limits.rows }} {{ conn.shop.host }}")
    assert template.render(compat.template_accessors()) == "2026-02-01 7 shop.test"


def test_requests_serves_the_content_that_it_is_given():
    response = requests.Response()
    response.raw = io.BytesIO(b"from the network")
    compat.set_response_content(response, b"given")
    assert (response.content, b"".join(response.iter_content(2))) == (b"given", b"given")


def test_fsspec_strips_a_protocol():
    assert compat.strip_protocol(fsspec.filesystem("file"), "file:///data/*.csv") == "/data/*.csv"


def test_jinja_says_what_is_undefined():
    assert compat.undefined_message(jinja2.Undefined(name="region")) == "'region' is undefined"
