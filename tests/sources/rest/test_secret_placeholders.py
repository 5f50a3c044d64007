"""The values of the connection that placeholders put into a request."""

import copy
import logging
import subprocess
import sys
from types import SimpleNamespace
from urllib.parse import unquote

import pytest
from airflow.sdk import DAG, BaseOperator
from airflow.sdk.exceptions import AirflowFailException
from airflow.sdk.log import mask_secret

from airflow_provider_flows import (
    ConfigError,
    CursorPages,
    Endpoint,
    ExtractRestOperator,
    Incremental,
    OffsetPages,
    RestApiHook,
)
from airflow_provider_flows.compat import redact
from airflow_provider_flows.sources.rest.building import build_request, request_identity
from tests.server import Response
from tests.sources.rest.test_operator import extract, rendered
from tests.sources.rest.test_placeholders import PASSWORD, ROWS, form, select, xml

SECRET_PLACES = {
    "query": {"user": "{conn.login}", "p": "{conn.password}"},
    "headers": {"X-Auth": "{conn.login}:{conn.password}"},
    "json": {"p": "{conn.password}", "text": "tenant {conn.tenant}"},
}


@pytest.fixture
def secrets(api, connect):
    connect(api.url, login="ann@example.com", password=PASSWORD, auth="none", tenant="north-1234", retries=0)


def test_secrets_are_sent_and_stay_out_of_logs_errors_and_the_rendered_template(api, secrets, db, caplog):
    caplog.set_level(logging.DEBUG)
    api.on("*", lambda request: Response(str(request), 400), [{"id": 1, "owner": "ann@example.com"}])
    task = extract(Endpoint("bot{conn.password}/items", "POST", **SECRET_PLACES))
    task.render_template_fields({})
    with pytest.raises(AirflowFailException, match=r"POST .*/bot\*\*\*/items\?user=\*\*\*&p=\*\*\* ") as raised:
        task.execute({})
    assert task.execute({})["rows_written"] == 1
    request = api.requests[0]
    assert unquote(request.path) == f"/bot{PASSWORD}/items"
    assert request.query == {"user": "ann@example.com", "p": PASSWORD}
    assert request.headers["X-Auth"].encode("latin-1").decode() == f"ann@example.com:{PASSWORD}"
    assert request.json == {"p": PASSWORD, "text": "tenant north-1234"}
    shown = f"{raised.value} {caplog.text} {task.endpoint.serialize()}"
    assert [text for text in ("s3cr", "example.com", "north-1234") if text in shown] == []


def test_a_secret_that_a_template_prints_is_masked_in_its_escaped_form_too():
    mask_secret("can&ary-1234")
    assert redact(rendered(Endpoint("a", data="<a>{{ params.p }}</a>"), p="can&ary-1234").data) == "<a>***</a>"


def test_a_new_password_keeps_the_watermark(api, connect, db):
    api.on("/items", [{"id": 5}])
    for password in ("first-password", "second-password"):
        connect(api.url, password=password, auth="none")
        endpoint = Endpoint("items", "POST", data={"p": "{conn.password}"})
        extract(endpoint, key="id", incremental=Incremental("id", param="from")).execute({})
    assert (api.requests[1].query, form(api.requests[1])) == ({"from": "5"}, {"p": "second-password"})


def test_a_saved_request_holds_no_secret_and_works_in_another_process(api, secrets):
    endpoint = Endpoint("{conn.tenant}/{offset}", "POST", paginate=OffsetPages(5), **SECRET_PLACES)
    plain = endpoint.paginate.first(build_request(RestApiHook("api").client, endpoint, {}, {})).to_plain()
    assert "s3cr" not in str(plain)
    program = (
        "from airflow_provider_flows.http.redaction import Secrets\n"
        "from airflow_provider_flows.sources.rest.request import Request\n"
        f"request = Request.from_plain({plain!r})\n"
        f"print(request.to_plain() == {plain!r}, Secrets().scrub(request.prepared().url))"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], text=True, timeout=120)
    assert printed.splitlines()[-1] == f"True {api.url}/***/0?user=***&p=***&limit=5"


def test_no_outside_text_places_a_secret(api, secrets, db):
    bait = "{conn.password}"
    api.on("*", {"items": [{"id": 1, "text": "{conn.tenant}"}], "next": bait}, {"items": ROWS[1:]})
    endpoint = Endpoint(
        "{{ params.text | safe }}/{name}",
        "POST",
        query={"a": "{{ params.text }}", "b": "{name} {conn.tenant}"},
        headers={"X-A": "a {{ params.text }}", "X-Api-Key": "{conn.tenant}"},
        data="<a>{name} {{ params.text }} {cursor} {conn.login}</a>",
        records="items",
        paginate=CursorPages("next"),
        for_each=select(name=bait),
    )
    tasks = [extract(endpoint), extract("{{ params.text }}", raw=True, write_mode="replace")]
    for task in tasks:
        task.render_template_fields({"params": {"text": bait}})
        task.execute({})
    assert xml(api.requests[1]).text == f"{bait} {bait} {bait} ann@example.com"
    assert "s3cr" not in "".join(map(str, api.requests))


def test_a_printed_placeholder_is_text_also_beside_the_authors_own(api, secrets, read):
    api.on("*", ROWS)
    text = "{% for _ in 'ab' %}{conn.tenant} {% endfor %}{{ params.text }} {{ params.text | safe }}"
    endpoint = Endpoint("{conn.tenant}/{{ params.text | safe }}", "POST", data=text, query={"q": text})
    read(copy.deepcopy(rendered(endpoint, text="{conn.tenant}")))
    [request] = api.requests
    assert request.body.decode() == request.query["q"] == "north-1234 north-1234 {conn.tenant} {conn.tenant}"
    assert unquote(request.path) == "/north-1234/{conn.tenant}"


def test_a_bare_path_places_a_secret_unless_it_came_from_another_task(api, secrets, db):
    api.on("*", ROWS)
    extract("{conn.tenant}").execute({})
    with DAG("flow"):
        paths = BaseOperator(task_id="paths").output
        mapped = ExtractRestOperator.partial(task_id="each", conn_id="api", table="raw.items").expand(endpoint=paths)
    mapped.unmap({"endpoint": "{conn.tenant}"}).execute({"ti": SimpleNamespace(map_index=0)})
    assert [unquote(request.path) for request in api.requests] == ["/north-1234", "/{conn.tenant}"]


def test_a_next_link_keeps_the_secret_only_on_the_connections_origin(api, elsewhere, secrets, read):
    api.on("/items", Response(ROWS[:1], headers={"Link": "</2?t=north-1234&page=2>; rel=next"}))
    api.on("/2", Response(ROWS[1:2], headers={"Link": "</3>; rel=next"}))
    api.on("/3", Response(ROWS[2:3], headers={"Link": f"<{elsewhere.url}/4?signature=abc>; rel=next"}))
    assert len(read(query={"t": "{conn.tenant}"}, headers={"X-P": "{conn.password}"})) == 4
    assert [request.target for request in api.requests[1:]] == ["/2?page=2&t=north-1234", "/3?t=north-1234"]
    assert (elsewhere.requests[0].target, elsewhere.requests[0].headers["X-P"]) == ("/4?signature=abc", None)
    with pytest.raises(ConfigError, match="must stay there"):
        read(f"{elsewhere.url}/a", query={"t": "{conn.tenant}"})


@pytest.mark.parametrize(("name", "message"), [("password", "needs a password"), ("key", "the extra `key`")])
def test_a_secret_that_the_connection_lacks(api, read, name, message):
    with pytest.raises(ConfigError, match=message):
        read(query={"a": f"{{conn.{name}}}"})


def test_the_identity_of_a_request_is_that_of_the_first_release():
    endpoint = Endpoint("a/{b}/{id}", "POST", {"b": "x y"}, {"q": "{start}"}, {"Api-Key": "k"}, {"n": 1.5}, "data")
    assert request_identity("api", endpoint) == (
        '["api", "POST", "a/x%20y/%7Bid%7D?q=%7Bstart%7D", {"Api-Key": "***"}, {"n": "1.5"}, "data"]'
    )
