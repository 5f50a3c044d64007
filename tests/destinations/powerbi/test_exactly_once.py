import math
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date
from select import select
from socketserver import BaseRequestHandler, ThreadingTCPServer

import pytest
from airflow.sdk.exceptions import AirflowFailException

from airflow_provider_flows.errors import TransientError
from demo.powerbi import Fault
from tests.destinations.powerbi.helpers import changes, ids, numbers, rows, up_to

UNKNOWN_OUTCOMES = [
    {"carried_out": True},
    {"carried_out": False},
    {"carried_out": True, "status": 503, "retry_after": 1},
    {"carried_out": False, "status": 200, "body": b"<html>Sign in to the proxy</html>"},
]


def on_first_post(powerbi, action):
    """Act once, after a batch is stored and before it is answered."""

    def watch(request):
        if request.method == "POST" and request.path.endswith("/rows"):
            powerbi.before_response = lambda request: None
            action()

    powerbi.before_response = watch


def test_a_throttled_batch_alone_is_sent_again_after_the_wait(powerbi, push):
    powerbi.faults.append(Fault("POST", "/rows", nth=3, status=429, retry_after=2))
    push(numbers(30_001), write_mode="append")
    [slept] = powerbi.clock.slept
    assert changes(powerbi) == ["POST"] * 5
    assert 2 <= slept <= 2.25  # Retry-After, and the jitter.
    assert ids(powerbi) == up_to(30_001)


def test_a_token_that_expires_during_a_wait_is_renewed(powerbi, push):
    powerbi.faults.append(Fault("POST", "/rows", status=429, retry_after=3600))
    push(numbers(3), write_mode="append")
    assert (ids(powerbi), len(powerbi.entra.tokens)) == ([1, 2, 3], 2)


@pytest.mark.parametrize("fault", UNKNOWN_OUTCOMES)
def test_a_replace_starts_over_after_an_unknown_outcome(powerbi, push, fault):
    powerbi.faults.append(Fault("POST", "/rows", nth=2, **fault))
    assert push(numbers(10_001))["rows_written"] == 10_001
    assert ids(powerbi) == up_to(10_001)


@pytest.mark.parametrize(("method", "path"), [("DELETE", "/rows"), ("PUT", "/Sales"), ("GET", "/tables")])
def test_a_replace_survives_any_lost_response(powerbi, push, method, path):
    push("SELECT 'old' AS id")
    powerbi.faults.append(Fault(method, path, carried_out=True))
    push(numbers(2))
    assert (ids(powerbi), len(powerbi.clock.slept)) == ([1, 2], 1 if method == "GET" else 2)


def test_a_lost_response_does_not_create_a_second_dataset(powerbi, push):
    powerbi.faults.append(Fault("POST", "/datasets", carried_out=True))
    push(numbers(1))
    assert powerbi.contents() == {"Shop": {"Sales": [{"id": 1}]}}


def test_a_replace_that_keeps_failing_blocks_appends_until_a_retry_completes_it(db, powerbi, push):
    powerbi.faults.append(Fault("POST", "/rows", times=3, carried_out=True))
    with pytest.raises(TransientError, match="outcome is unknown"):
        push(numbers(2))
    assert db.value("SELECT count(*) FROM _flows.powerbi_outbox") == 0
    with pytest.raises(AirflowFailException, match="incomplete"):
        push(numbers(3, first=3), write_mode="append")
    push(numbers(2))
    push(numbers(3, first=3), write_mode="append")
    assert ids(powerbi) == [1, 2, 3]


def test_a_replace_that_was_refused_leaves_appends_as_they_were(powerbi, push):
    push(numbers(2), write_mode="append")
    powerbi.faults.append(Fault("DELETE", "/rows", status=403))
    with pytest.raises(AirflowFailException, match="403"):
        push(numbers(1))
    assert push(numbers(2), write_mode="append")["rows_written"] == 0
    push(numbers(3, first=3), write_mode="append", run_id="second")
    assert ids(powerbi) == [1, 2, 3]


def test_an_append_is_sent_once_for_each_run_or_batch(powerbi, push):
    push(numbers(2), write_mode="append")
    again = push(numbers(2) + " ORDER BY id DESC", write_mode="append")
    for run_id in ["second", "third"]:
        push(numbers(3, first=3), write_mode="append", run_id=run_id, batch=date(2026, 5, 1))
    with pytest.raises(AirflowFailException, match="rows now differ"):
        push(numbers(3, first=2), write_mode="append")
    assert (again["rows_read"], again["rows_written"], ids(powerbi)) == (2, 0, [1, 2, 3])


@pytest.mark.parametrize("fault", [*UNKNOWN_OUTCOMES, {"status": 400}])
def test_an_append_in_doubt_is_never_sent_again(powerbi, push, fault):
    powerbi.faults.append(Fault("POST", "/rows", **fault))
    for _ in range(2):
        with pytest.raises(AirflowFailException, match=r"may or may not be in table 'Sales'.*write_mode='replace'"):
            push(numbers(2), write_mode="append")
    assert changes(powerbi) == ["POST"]
    push(numbers(2))
    assert ids(powerbi) == [1, 2]


@pytest.mark.parametrize("named_by", ["environment", "connection"])
def test_a_response_that_is_lost_behind_a_proxy_is_in_doubt_too(powerbi, push, monkeypatch, hook_with, named_by):
    tunnels = []

    class Tunnel(BaseRequestHandler):
        def handle(self):
            tunnels.append(self.request.recv(4096))
            with socket.create_connection(("127.0.0.1", int(powerbi.url.split(":")[2]))) as far, suppress(OSError):
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                other = {far: self.request, self.request: far}
                while data := (ready := select(other, [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)

    powerbi.faults.append(Fault("POST", "/rows", carried_out=True))
    with ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{proxy.server_address[1]}"
        hook = hook_with({"proxies": {"https://": address}} if named_by == "connection" else {})
        if named_by == "environment":
            monkeypatch.setenv("https_proxy", address)
        monkeypatch.setenv("no_proxy", "")
        with pytest.raises(AirflowFailException, match="may or may not"):
            push(numbers(2), write_mode="append", conn_id=hook.conn_id)
        proxy.shutdown()
    assert tunnels
    assert ids(powerbi) == [1, 2]


def test_an_append_resumes_from_its_outbox(powerbi, push):
    powerbi.faults.append(Fault("POST", "/rows", nth=2, times=math.inf, status=429, retry_after=3000))
    with pytest.raises(TransientError, match="429"):
        push(numbers(10_002), write_mode="append")
    powerbi.faults.clear()
    assert push(numbers(10_002) + " ORDER BY id DESC", write_mode="append")["rows_written"] == 2
    assert ids(powerbi) == up_to(10_002)


@pytest.mark.parametrize(("columns", "message"), [("1.5 AS a, 1 AS b", "no column 'b'"), ("1.23456 AS a", "places")])
def test_an_append_takes_other_columns_only_after_a_replace(powerbi, push, columns, message):
    push("SELECT 1.5 AS a", write_mode="append")
    with pytest.raises(AirflowFailException, match=message):
        push(f"SELECT {columns}", write_mode="append", run_id="second")
    assert changes(powerbi) == ["POST"]
    push(f"SELECT {columns}")
    push(f"SELECT {columns}", write_mode="append", run_id="third")
    assert len(rows(powerbi)) == 2


def test_a_push_sends_one_snapshot_and_holds_no_lock_on_its_source(db, powerbi, push):
    db.execute(f"CREATE TABLE sales AS {numbers(10_001)}")
    on_first_post(powerbi, lambda: db.execute("SET lock_timeout = '5s'; TRUNCATE sales"))
    push(source_table="public.sales")
    assert (ids(powerbi), db.value("SELECT count(*) FROM sales")) == (up_to(10_001), 0)


def test_a_lost_outbox_fails_the_push(db, powerbi, push):
    on_first_post(powerbi, lambda: db.execute("TRUNCATE _flows.powerbi_outbox"))
    with pytest.raises(TransientError, match="lost the outbox"):
        push(numbers(10_001))


def test_overlapping_runs_make_one_dataset_and_run_one_at_a_time(powerbi, push):
    start = threading.Barrier(4, timeout=60)

    def run(number):
        start.wait()
        push(f"SELECT id, {number} AS run FROM generate_series(1, 10001) AS id", run_id=str(number))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, range(4)))
    assert (len(powerbi.datasets), ids(powerbi)) == (1, up_to(10_001))
    assert len({row["run"] for row in powerbi.contents()["Shop"]["Sales"]}) == 1


def test_a_push_that_lost_its_lease_stops(db, powerbi, push):
    def take_over():
        db.execute("""SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
                      WHERE datname = current_database() AND state = 'idle in transaction'""")
        push(numbers(3), run_id="second")

    on_first_post(powerbi, take_over)
    with pytest.raises(TransientError, match="took this Power BI table over"):
        push(numbers(10_001))
    assert ids(powerbi) == [1, 2, 3]


@pytest.mark.parametrize("dax", [True, False])
def test_a_request_that_lands_amid_the_reload_is_noticed(powerbi, push, dax):
    powerbi.switches.dax_on_push_datasets = dax
    powerbi.faults.append(Fault("POST", "/rows"))

    def land_late(request):
        if request.method == "DELETE":
            powerbi.before_response = lambda request: None
            powerbi.datasets[0].tables["Sales"].rows.append({"id": 1})

    powerbi.before_response = land_late
    if not dax:
        with pytest.raises(TransientError, match=r"outcome is unknown.*Run the task again.*'Semantic Model Execute Q"):
            push(numbers(1))
        with pytest.raises(AirflowFailException, match="incomplete"):
            push(numbers(1), write_mode="append", run_id="second")
    push(numbers(1))
    assert ids(powerbi) == [1]


@pytest.mark.parametrize("dax", [True, False])
@pytest.mark.parametrize("interrupted", [True, False])
def test_no_try_succeeds_while_an_unanswered_request_may_still_land(powerbi, push, dax, interrupted):
    powerbi.switches.dax_on_push_datasets = dax
    powerbi.faults.append(Fault("POST", "/rows"))
    if interrupted:  # by a request whose outcome is known
        powerbi.faults.append(Fault("DELETE", "/rows", status=403))
    sleep, late = powerbi.clock.sleep, [{"id": 1}]

    def land_after_45_seconds(seconds):
        sleep(seconds)
        if late and sum(powerbi.clock.slept) > 45:
            powerbi.datasets[0].tables["Sales"].rows.append(late.pop())

    powerbi.clock.sleep = land_after_45_seconds
    if interrupted or not dax:
        with pytest.raises((TransientError, AirflowFailException)):
            push(numbers(1))
    push(numbers(1))
    assert (late, ids(powerbi)) == ([], [1])
    assert [push(numbers(1))["rows_written"] for _ in range(2)] == [0 if dax else 1, 0]


@pytest.mark.parametrize(
    "switch",
    [
        {"retry_after": False},
        {"put_wipes_rows": True},
        {"sequence_numbers": True},
        {"dax_on_push_datasets": False},
        {"row_cap": 60, "drop_rows_past_cap": False},
        {"lists_columns": True, "lists_retention": True},
        {"token_seconds": 10},
        {"body_bytes": 500},
    ],
    ids=",".join,
)
def test_the_table_follows_its_source_whatever_the_service_is_like(powerbi, push, switch):
    vars(powerbi.switches).update(switch)
    powerbi.faults.append(Fault("POST", "/rows", nth=2, carried_out=True))
    for step, (last, columns) in enumerate([(50, "id"), (60, "id"), (60, "id, 1 AS new"), (40, "id, 1 AS new")]):
        source = f"SELECT {columns} FROM generate_series(1, {last}) AS id"
        if step == 1 and not powerbi.switches.dax_on_push_datasets:
            with pytest.raises(TransientError, match="outcome is unknown"):
                push(source)
        push(source)
        assert ids(powerbi) == up_to(last)
