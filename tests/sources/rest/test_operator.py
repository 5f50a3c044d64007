import copy
import dataclasses
import json
import re
from types import SimpleNamespace

import pytest
from airflow.sdk import DAG, BaseOperator
from airflow.sdk.exceptions import AirflowFailException

from airflow_provider_flows import Endpoint, ExtractRestOperator, FlowsError, SinglePage
from airflow_provider_flows.errors import ConfigError
from tests.docs import run_example
from tests.server import Response


def extract(endpoint, **options):
    return ExtractRestOperator(task_id="extract", conn_id="api", endpoint=endpoint, table="raw.items", **options)


def rendered(endpoint, native=False, **params):
    with DAG("flow", render_template_as_native_obj=native):
        operator = extract(endpoint)
    operator.render_template_fields({"params": params})
    return operator.endpoint


@pytest.mark.parametrize("native", [False, True])
def test_a_copy_is_rendered_and_a_lone_expression_keeps_its_type(native):
    body = {"n": "{{ params.n }}", "zip": ["{{ params.zip }}"], "text": "{{ params.n }}.10", "q": "{a{b}}"}
    shared = Endpoint("items", "POST", query={"gone": "{{- params.none -}}"}, json=body)
    endpoint = rendered(shared, native, n=5, zip="12345", none=None)
    assert endpoint.json == {"n": 5, "zip": ["12345"], "text": "5.10", "q": "{a{b}}"}
    assert endpoint.query == {"gone": None}
    assert shared.json == body
    with pytest.raises(dataclasses.FrozenInstanceError):
        shared.path = "other"


def test_params_stay_text(api, read):
    text = "O'Neil/{{ 7*7 }}?{x}"
    query = {"$filter": "name eq '{{ params.a }}' and n gt {{ params.n }}", "q": "{{ params.a }}"}
    api.on("*", [])
    read(rendered(Endpoint("a/{{ params.a }}/{b}", path_params={"b": "{{ params.a }}"}, query=query), a=text, n=2))
    assert api.requests[0].path == "/a" + "/O%27Neil%2F%7B%7B%207%2A7%20%7D%7D%3F%7Bx%7D" * 2
    assert api.requests[0].query == {"$filter": "name eq 'O''Neil/{{ 7*7 }}?{x}' and n gt 2", "q": text}
    assert rendered("a/{{ params.a }}/{{ params.a | urlencode }}", a="x y") == "a/x%20y/x%20y"


@pytest.mark.parametrize(
    ("endpoint", "message"),
    [
        (Endpoint("a/{{ params.none }}"), "not None"),
        (Endpoint("a", query={"q": "{{ params.misspelled }}"}), "misspelled"),
        (Endpoint("a", query={"q": "since {{ params.none }}"}), "gave None"),
        (Endpoint("a", query={"$filter": "n eq {{ params.text }}"}), "single quotes"),
        (Endpoint("a", query="{{ params.text }}"), "must be a dict"),
    ],
)
def test_a_template_that_would_ask_something_else_fails(endpoint, message):
    with pytest.raises(AirflowFailException, match=message):
        rendered(endpoint, none=None, text="1 or true")


def test_an_upstream_output_is_a_dependency_and_the_dag_serialises():
    from airflow.serialization.serialized_objects import DagSerialization

    with DAG("flow") as dag:
        upstream = BaseOperator(task_id="upstream")
        endpoint = Endpoint("a", query={"id": upstream.output}, headers={"X-Api-Key": "canary"}, paginate=SinglePage())
        operator = extract(endpoint)
        mapped = ExtractRestOperator.partial(task_id="each", conn_id="api", endpoint=endpoint).expand(table=["a.b"])
    assert operator.upstream_task_ids == mapped.upstream_task_ids == {"upstream"}
    serialised = json.dumps(DagSerialization.to_dict(copy.deepcopy(dag)))
    assert "SinglePage()" in serialised
    assert not re.search("canary| at 0x", serialised)

    operator.render_template_fields({"ti": SimpleNamespace(xcom_pull=lambda *args, **kwargs: "{{ 7 }}", task=operator)})
    assert operator.endpoint.serialize() == {
        "path": "a",
        "method": "GET",
        "query": {"id": "{{ 7 }}"},
        "headers": {"X-Api-Key": "***"},
        "paginate": "SinglePage()",
    }


@pytest.mark.parametrize(
    "make",
    [
        lambda: extract("users/{id}"),
        lambda: extract({"path": "users"}),
        lambda: extract("users", records="data"),
        lambda: extract("users", raw=True, children=["lines"]),
        lambda: Endpoint("users", path_params={"id": 1}),
        lambda: Endpoint("users", "FETCH"),
        lambda: Endpoint("users", records="data["),
        lambda: Endpoint("users", paginate=SinglePage),
        lambda: Endpoint("users", ignore_statuses=["404"]),
    ],
)
def test_bad_options_are_refused_while_the_dag_is_parsed(make):
    with pytest.raises(ConfigError):
        make()


def test_pages_land_in_a_table_and_a_failed_page_leaves_it_alone(api, db):
    api.on("/items", Response('[{"id": 1, "price": 0.10}]', headers={"Link": "</2>; rel=next"}))
    api.on("/2", [{"id": 2}], Response(status=500))
    assert extract("items").execute({})["rows_written"] == 2
    with pytest.raises(FlowsError, match="500"):
        extract("items").execute({})
    assert db.rows("SELECT id, price::text FROM raw.items ORDER BY id") == [(1, "0.10"), (2, None)]


def test_raw_stores_records_whole(api, db):
    api.on("/items", [{"a": {"b": 1}}])
    extract("items", raw=True).execute({})
    assert db.column("SELECT data FROM raw.items") == [{"a": {"b": 1}}]


def test_an_empty_response_wipes_a_table_only_when_allowed(api, db):
    api.on("/items", [{"id": 1}, {"id": 2}], [])
    extract("items", key="id").execute({})
    extract("items", key="id", write_mode="merge").execute({})
    with pytest.raises((AirflowFailException, FlowsError), match="allow_empty"):
        extract("items", key="id").execute({})
    assert db.value("SELECT count(*) FROM raw.items") == 2
    extract("items", key="id", allow_empty=True).execute({})
    assert db.value("SELECT count(*) FROM raw.items") == 0


def test_recorded_vpic_responses(api, read, samples):
    for name in ("models_honda_2015", "models_chevrolet_2022.first11of35", "error_http200_bad_year"):
        api.on(f"/{name}", (samples / "nhtsa" / f"{name}.json").read_bytes())
    options = {"records": "Results", "fail_when": "Message == 'Execution Error'"}
    assert len(read("models_honda_2015", **options)) == 62
    assert len(read("models_chevrolet_2022.first11of35", **options)) == 11
    with pytest.raises(FlowsError, match="Neither Model Year nor Vehicle Type"):
        read("error_http200_bad_year", **options)


def test_the_manuals_example(api, db, set_connection):
    set_connection("shop", conn_type="flows_rest", host=api.url)
    api.on("/stores/north/orders", {"data": [{"id": 1}]})
    names = run_example("rest.md")
    names["extract"].render_template_fields({"params": {"store": "north", "status": None}})
    assert names["extract"].execute({})["rows_written"] == 1
    assert api.requests[0].target == "/stores/north/orders"


def test_a_first_load_whose_only_response_is_ignored_fails(api, db):
    task = extract(Endpoint("items", ignore_statuses=[404]), key="id", write_mode="merge")
    with pytest.raises(AirflowFailException, match=r"The API answered 404.*allow_empty=True"):
        task.execute({})
    api.on("/items", [{"id": 1}], Response(status=404))
    assert [task.execute({})["rows_read"] for _ in range(2)] == [1, 0]
