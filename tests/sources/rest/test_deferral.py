"""`deferrable=True`: a long wait leaves a checkpoint and frees the worker."""

import json
import threading
import time
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

import pytest
from airflow.sdk.exceptions import AirflowTaskTimeout, TaskDeferred
from airflow.sdk.execution_time.timeout import timeout

from airflow_provider_flows import CursorPages, Endpoint, Incremental, NumberedPages, TransientError
from airflow_provider_flows.errors import ConfigError
from tests.server import Response
from tests.sources.rest.test_resuming import PAGES, RUN, Feed, ids, numbered, task

HOUR = timedelta(hours=1)
WAIT = Response("later", 429, {"Retry-After": 3600})


@pytest.fixture(autouse=True)
def warehouse(db):
    """Every test loads into it."""


class Quota:
    """Answers `size` requests in each window."""

    def __init__(self, serve, size, refusal=WAIT):
        self.serve, self.size, self.refusal = serve, size, refusal
        self.left = iter(range(size))

    def __call__(self, request):
        return self.refusal if next(self.left, None) is None else self.serve(request)

    def renew(self):
        self.left = iter(range(self.size))


def deferral(*arguments, after=None, **options):
    with pytest.raises(TaskDeferred) as deferred:
        step(*arguments, after=after, **options)
    return deferred.value


def step(*arguments, after=None, **options):
    """Start the task, or take it up as Airflow does: in a new operator, with arguments that have been stored."""
    operator = task(*arguments, deferrable=True, **options)
    if after is None:
        return operator.execute(RUN)
    return operator.resume_execution(after.method_name, json.loads(json.dumps(after.kwargs)) | {"event": "now"}, RUN)


def windows_needed(between, *arguments, **options):
    last = None
    for window in range(1, 30):
        try:
            step(*arguments, after=last, **options)
        except TaskDeferred as deferred:
            last = deferred
            between()
        else:
            return window
    pytest.fail("The read makes no progress.")


def seconds_of(deferred):
    return (deferred.trigger.moment - datetime.now(UTC)).total_seconds()


@pytest.mark.parametrize(
    "refusal",
    [
        WAIT,
        Response("maintenance", 503, {"Retry-After": 3600}),
        Response("quota", 403, {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 3600}),
    ],
)
def test_a_long_wait_defers_for_as_long_as_the_api_asks(api, db, refusal):
    api.on("/items", Quota(Feed(numbered(100)), 4, refusal))
    deferred = deferral(CursorPages("mark"))
    assert 3500 < seconds_of(deferred) <= 3600
    assert deferred.timeout is None
    query = "SELECT rows_read, stopped, waits_until - saved_at, expires_at - waits_until FROM _flows.checkpoints"
    assert db.rows(query) == [(40, True, HOUR, timedelta(days=1))]
    assert db.tables() == []


@pytest.mark.parametrize(
    ("paginate", "size", "most_windows"),
    [(PAGES, 5, 3), (NumberedPages(10), 5, 3), (CursorPages("mark"), 5, 3), (PAGES, 1, 8), (CursorPages("mark"), 1, 5)],
)
def test_a_read_that_is_larger_than_the_quota_ends(api, db, paginate, size, most_windows):
    rows = 100 if size > 1 else 25
    api.on("/items", quota := Quota(Feed(numbered(rows)), size))
    assert windows_needed(quota.renew, paginate) <= most_windows
    assert ids(db) == list(range(rows))


def test_parents_that_are_read_at_once_end_under_a_quota(api, db):
    feeds = {f"/{n}": Feed({"id": n * 100 + row} for row in range(25)) for n in range(12)}
    api.on("*", quota := Quota(lambda request: feeds[request.path](request), 15))
    parents = "SELECT generate_series(0, 11) AS n"
    windows_needed(
        quota.renew, endpoint=Endpoint("{n}", records="items", paginate=CursorPages("mark"), for_each=parents)
    )
    assert ids(db) == [row["id"] for feed in feeds.values() for row in feed.rows]


def test_a_resync_ends_if_its_newest_rows_alone_are_more_than_the_quota(api, db):
    feed = Feed({"id": id_, "at": "2026-05-04T08:00:00.000000Z"} for id_ in range(50))
    options = {"key": "id", "incremental": Incremental("at", param="from", end_param="to", resync=timedelta(0))}
    api.on("/items", feed)
    step(CursorPages("mark"), **options)
    api.on("/items", quota := Quota(feed, 3))
    assert windows_needed(quota.renew, CursorPages("mark"), **options) <= 6
    assert ids(db) == list(range(50))


def test_a_short_wait_is_sat_out(api, db):
    api.on("/items", Response("later", 429, {"Retry-After": 0}), Feed(numbered(30)))
    assert step()["rows_read"] == 30


def test_a_pause_that_another_task_was_told_defers_without_a_request(api, connect):
    connect(api.url, rate_limit="100/s")
    api.on("/items", Response("later", 429, {"Retry-After": 300}))
    deferral()
    assert 200 < seconds_of(deferral(task_id="other")) <= 300
    assert len(api.requests) == 1


def test_our_own_rate_limit_defers_and_wastes_no_slot(api, db, connect):
    connect(api.url, rate_limit="6/h")
    api.on("/items", Feed(numbered(20)))

    def wait_for_the_slot():
        assert db.value("SELECT next_turn - now() FROM _flows.request_budgets") < timedelta(minutes=11)
        db.execute("UPDATE _flows.request_budgets SET next_turn = now()")

    assert windows_needed(wait_for_the_slot, CursorPages("mark")) == len(api.requests)
    assert ids(db) == list(range(20))


def test_a_page_that_takes_two_requests_is_not_deferred_between_them(api, db, connect, monkeypatch):
    monkeypatch.setattr("airflow_provider_flows.sources.rest.rate_limit.DEFER_AFTER", 0.1)
    connect(api.url, rate_limit="1/s")
    api.on("/items", Response(status=307, headers={"Location": "/moved"}))
    api.on("/moved", {"items": [{"id": 1}]})
    assert step(CursorPages("mark"))["rows_read"] == 1


def test_a_source_that_shifts_during_every_wait_fails_the_try(api):
    feed = Feed(numbered(100))
    api.on("/items", quota := Quota(feed, 4))
    with pytest.raises(TransientError, match="started over 3 times"):
        windows_needed(lambda: (feed.rows.pop(0), quota.renew()))


def test_execution_timeout_bounds_all_waits_together(api, monkeypatch):
    api.on("/items", WAIT)
    options, now = {"execution_timeout": 1.5 * HOUR}, time.time
    first = deferral(**options)
    assert HOUR < first.timeout <= 1.5 * HOUR
    monkeypatch.setattr(time, "time", lambda: now() + 3600)
    second = deferral(after=first, **options)
    assert second.timeout <= HOUR / 2
    monkeypatch.setattr(time, "time", lambda: now() + 7200)
    with pytest.raises(AirflowTaskTimeout):
        step(after=second, **options)


def test_execution_timeout_ends_a_read_that_goes_on_after_a_wait(api):
    api.on("/items", WAIT)
    first, answer = deferral(execution_timeout=HOUR), threading.Event()
    first.kwargs["deadline"] = time.time() + 0.5
    api.on("/items", lambda request: answer.wait(20) or {"items": []})
    with pytest.raises(AirflowTaskTimeout), timeout(HOUR.total_seconds()):
        step(after=first, execution_timeout=HOUR)
    answer.set()


@pytest.mark.parametrize(("size", "ends"), [(1, False), (2, True)])
def test_a_day_of_waits_fails_the_try_only_if_they_bring_no_page(api, monkeypatch, size, ends):
    def serve(request):
        moved = Response(status=307, headers={"Location": f"/moved?{urlencode(request.query)}"})
        return Feed(numbered(30))(request) if request.path == "/moved" else moved

    def let_a_day_pass():
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + 24 * 3600)
        quota.renew()

    api.on("*", quota := Quota(serve, size))
    with nullcontext() if ends else pytest.raises(TransientError, match="no further in a day"):
        assert windows_needed(let_a_day_pass, CursorPages("mark")) > 3


def test_a_task_that_is_not_deferrable_leaves_the_wait_to_its_retry(api, db):
    api.on("/items", quota := Quota(Feed(numbered(60)), 4))
    with pytest.raises(TransientError, match="asks to wait 3,600 s"):
        task(CursorPages("mark")).execute(RUN)
    quota.renew()
    assert task(CursorPages("mark")).execute(RUN)["rows_read"] == 60


def test_deferrable_needs_resume():
    with pytest.raises(ConfigError, match="needs resume=True"):
        task(deferrable=True, resume=False)
