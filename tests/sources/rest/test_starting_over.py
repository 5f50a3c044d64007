"""A try that cannot build on the checkpoint of the one before it reads again, and says why."""

import itertools

import pytest
from airflow.sdk.exceptions import AirflowFailException

from airflow_provider_flows import (
    CursorPages,
    Endpoint,
    NumberedPages,
    Paginator,
    TransientError,
)
from tests.server import Response
from tests.sources.rest.test_resuming import DOWN, PAGES, Feed, checkpoints, fail, ids, interrupt, load, numbered


@pytest.fixture(autouse=True)
def no_retries(api, connect, db):
    connect(api.url, retries=0)


@pytest.mark.parametrize("paginate", [PAGES, NumberedPages(10), CursorPages("mark")], ids=repr)
@pytest.mark.parametrize("change", [lambda rows: rows.pop(2), lambda rows: rows.insert(0, {"id": -1})])
def test_a_source_that_has_shifted_is_read_again(api, db, caplog, paginate, change):
    feed = interrupt(api, Feed(numbered(80), 50), paginate)
    change(feed.rows)
    load(paginate)
    assert ids(db) == [row["id"] for row in feed.rows]
    assert "The read starts over, because the source has shifted" in caplog.text


def test_rows_that_were_added_at_the_end_are_no_shift(api, db):
    feed = interrupt(api, Feed(numbered(80), 50))
    feed.rows = numbered(90)
    load()
    assert ids(db) == list(range(90))
    assert "0" not in [request.query["offset"] for request in api.requests]


def test_a_row_of_the_first_try_that_moves_during_the_second_is_noticed(api, db):
    feed = interrupt(api, Feed(numbered(80), 50), NumberedPages(10))

    def serve(request):
        if request.query["page"] == "7" and feed.rows[0]["id"] == 0:
            feed.rows.append(feed.rows.pop(0))
        return feed(request)

    api.on("/items", serve)
    with pytest.raises(TransientError, match="skipped"):
        load(NumberedPages(10))
    assert checkpoints(db) == 0
    load(NumberedPages(10))
    assert ids(db) == list(range(80))


@pytest.mark.parametrize("refusal", [Response("expired", 410), DOWN, {"items": []}, {"errors": ["expired"]}])
def test_a_refused_position_starts_over(api, db, caplog, refusal):
    feed = interrupt(api, Feed(numbered(80), 50), CursorPages("mark"))
    api.on("/items", lambda r: feed(r) if any("cursor" not in each.query for each in api.requests) else refusal)
    load(CursorPages("mark"))
    assert ids(db) == list(range(80))
    assert "The read starts over, because" in caplog.text


def test_a_cursor_that_is_good_for_one_use_goes_on(api, db):
    feed = interrupt(api, Feed(numbered(80), 50), CursorPages("mark"))
    api.on("/items", Response("used", 400), feed)
    load(CursorPages("mark"))
    assert (ids(db), len(api.requests)) == (list(range(80)), 4)


@pytest.mark.parametrize(
    "change",
    [
        {"endpoint": Endpoint("items", records="items", paginate=PAGES, query={"kind": "b"})},
        {"paginate": NumberedPages(10)},
        {"raw": True},
        {"partition": {"tenant": "south"}},
    ],
)
def test_a_changed_request_starts_over(api, db, caplog, change):
    interrupt(api, Feed(numbered(80), 50))
    assert load(**change)["rows_read"] == 80
    assert len(api.requests) >= 8
    assert "has changed" in caplog.text


def test_a_changed_password_starts_over(api, db, connect, caplog):
    interrupt(api, Feed(numbered(80), 50))
    connect(api.url, password="another-4ccount", auth="bearer")
    assert load()["rows_read"] == 80
    assert "because a password has changed" in caplog.text


def test_a_bad_page_that_the_source_has_mended_does_not_fail_the_load(api, db, caplog):
    rows = numbered(80)
    rows[5] = {"id": "five"}
    feed = interrupt(api, Feed(rows, 50), types={"id": "bigint"})
    feed.rows = numbered(80)
    load(types={"id": "bigint"})
    assert ids(db) == list(range(80))
    assert "may have mended" in caplog.text


def test_a_bad_page_that_stays_fails_the_load_and_leaves_no_checkpoint(api, db):
    interrupt(api, Feed([{"id": "five"}, *numbered(79)], 50), types={"id": "bigint"})
    fail(types={"id": "bigint"}, error=AirflowFailException)
    assert checkpoints(db) == 0


def test_rows_that_were_set_aside_are_read_again_after_a_bad_row_has_failed_the_read(api, db):
    broken = {1, 4}

    def serve(request):
        number = int(request.query.get("after", "p1")[1:])
        link = {"Link": f'<?after=p{number + 1}>; rel="next"'} if number < 5 else {}
        body = f"id,v\n{number},a{',x,y' * (number in broken)}\n{number + 5},b\n"
        return Response(body, headers={"Content-Type": "text/csv", **link})

    api.on("/items", serve)
    fail(endpoint="items", max_bad_rows=1, error=AirflowFailException)
    broken.clear()
    load(endpoint="items", max_bad_rows=1)
    assert ids(db) == list(range(1, 11))


class Counting(Paginator):
    page = 1

    def next(self, page):
        self.page += 1
        return page.request.with_query({"page": self.page}) if len(page) else None


class Iterating(Paginator):
    def first(self, request):
        self.pages = iter(range(2, 100))
        return request

    def next(self, page):
        return page.request.with_query({"page": next(self.pages)}) if len(page) else None


class Ticking(Iterating):
    def first(self, request):
        self.pages = itertools.count(2)
        return request


@pytest.mark.parametrize(("kind", "goes_on"), [(Counting, True), (Iterating, False), (Ticking, False)])
def test_a_paginator_that_keeps_its_own_progress_gives_every_row_once(api, db, kind, goes_on):
    interrupt(api, Feed(numbered(80), 50), kind())
    load(kind())
    assert ids(db) == list(range(80))
    assert (len(api.requests) == 5) is goes_on
