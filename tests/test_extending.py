"""Each example of docs/extending.md, and a Python source, as a file in the DAG folder of a real Airflow."""

import hmac
from base64 import b64encode
from decimal import Decimal
from itertools import count

import pytest

from airflow_provider_flows import ExtractRestOperator, TokenAuth
from demo.local_airflow import LocalAirflow
from tests.docs import code_blocks, run_example
from tests.server import Response, Server

EXAMPLES = code_blocks("extending.md")
HELPDESK_SDK = """
from datetime import UTC, datetime

def search_tickets(updated_since):
    for day in (1, 2, 3):
        updated = datetime(2026, 5, day, tzinfo=UTC)
        if updated_since is None or updated >= updated_since:
            yield {"id": day, "updated": updated}
"""
PYTHON_SOURCE = """
from airflow.sdk import DAG, task

from airflow_provider_flows import Incremental

with DAG("tickets", schedule="@hourly"):

    @task.flows_extract(table="raw.tickets", key="id", incremental=Incremental("updated"))
    def load(start):
        import helpdesk_sdk

        yield from helpdesk_sdk.search_tickets(updated_since=start)

    load()
"""


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dags")
    (folder / "helpdesk_sdk.py").write_text(HELPDESK_SDK)
    for number, example in enumerate([*EXAMPLES, PYTHON_SOURCE]):
        (folder / f"example_{number}.py").write_text(example)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        with LocalAirflow(folder) as airflow:
            yield airflow


@pytest.fixture
def api(db, set_connection):
    with Server() as server:
        for conn_id in ("tracker", "exchange", "erp", "shop"):
            set_connection(conn_id, conn_type="flows_rest", host=server.url, login="reader", password="open-sesame")
        yield server


def events_after(request, last=5):
    after = int(request.headers.get("X-After", 0))
    return [{"id": id_} for id_ in range(after + 1, min(after + 2, last) + 1)]


def test_each_example_has_under_twenty_lines():
    assert len(EXAMPLES) == 5
    assert max(len(example.splitlines()) for example in EXAMPLES) < 20


def test_the_paginator_reads_every_page(airflow, api, db):
    api.on("/events", lambda request: {"events": events_after(request), "total": 5})
    run = airflow.run("events")
    assert run.succeeded, run.log
    assert db.column("SELECT id FROM raw.events ORDER BY 1") == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("respond", "message"),
    [
        (lambda request: {"events": events_after(request), "total": 50}, "announced 50"),
        (lambda request: {"events": [{"id": 1}, {"id": 2}], "total": 50}, "repeated"),
        (lambda request: {"items": []}, "events"),
    ],
    ids=["short of the total", "the same page again", "no records"],
)
def test_the_guards_hold_for_the_paginator(airflow, api, db, respond, message):
    api.on("/events", respond)
    run = airflow.run("events")
    assert not run.succeeded
    assert message in run.log
    assert db.tables() == []


def test_each_page_is_signed_and_the_guards_hold(airflow, api, db):
    def trades(request):
        expected = hmac.new(b"open-sesame", f"GET {request.target}".encode(), "sha256").hexdigest()
        if (request.headers["X-Key"], request.headers["X-Signature"]) != ("reader", expected):
            return Response(status=401)
        if "after" in request.query:
            return Response([{"id": 2}], headers={"X-Total-Count": total})
        return Response([{"id": 1}], headers={"X-Total-Count": total, "Link": '<trades?after=1>; rel="next"'})

    api.on("/trades", trades)
    total = 2
    run = airflow.run("trades")
    assert run.succeeded, run.log
    total = 3
    assert not airflow.run("trades").succeeded
    assert db.column("SELECT id FROM raw.trades ORDER BY 1") == [1, 2]


def test_tasks_in_two_processes_share_the_token_of_one_login(airflow, api, db):
    serials, valid = count(1), set()

    def log_in(request):
        assert request.headers["Authorization"] == f"Basic {b64encode(b'reader:open-sesame').decode()}"
        valid.clear()  # Each login cancels the token before it.
        valid.add(token := f"session-token-{next(serials)}")
        return Response({}, headers={"X-Session": token})

    def rows(request):
        return (
            [{"id": 1}] if request.headers["Authorization"].removeprefix("Bearer ") in valid else Response(status=401)
        )

    api.on("/session", log_in)
    api.on("*", rows)
    run = airflow.run("erp")
    assert run.succeeded, run.log
    assert "session-token" not in run.log

    auth = TokenAuth(run_example("extending.md", 2)["log_in"])
    ExtractRestOperator(task_id="here", conn_id="erp", endpoint="stock", auth=auth, table="raw.here").execute({})
    assert valid == {"session-token-1"}

    valid.clear()
    assert airflow.run("erp").succeeded
    assert valid == {"session-token-2"}
    assert db.tables() == ["raw.here", "raw.prices", "raw.stock"]


def test_the_python_source_goes_on_from_its_watermark(airflow, db):
    runs = [airflow.run("tickets") for _ in range(2)]
    assert all(run.succeeded for run in runs), runs[-1].log
    assert runs[0].summaries["load"]["rows_inserted"] == 3
    assert runs[1].summaries["load"]["rows_read"] < 3
    assert db.column("SELECT id FROM raw.tickets ORDER BY 1") == [1, 2, 3]


def test_the_step_adds_a_column_and_rejects_a_row(airflow, api, db):
    api.on("/lines", [{"quantity": 2, "price": 1.25}, {"quantity": -1, "price": 3}])
    run = airflow.run("lines")
    assert run.succeeded, run.log
    assert db.column("SELECT total FROM raw.lines") == [Decimal("2.50")]
    assert db.rows("SELECT column_name, reason FROM _flows.rejected_rows") == [("quantity", "it is negative")]


def test_the_check_rolls_a_load_back(airflow, api, db):
    api.on("/postings", [{"amount": 5}, {"amount": -5}], [{"amount": 7}])
    assert airflow.run("ledger").succeeded
    run = airflow.run("ledger")
    assert not run.succeeded
    assert "Balanced failed: the postings add up to 7" in run.log
    assert db.column("SELECT amount FROM raw.postings ORDER BY 1") == [-5, 5]
