"""A try goes on from where the one before it stopped, and the table is still as one read would have left it."""

import base64
import threading
from datetime import UTC, datetime, timedelta

import pytest
from airflow.sdk.exceptions import AirflowFailException, AirflowTaskTimeout

from airflow_provider_flows import (
    CursorPages,
    Drop,
    Endpoint,
    ExtractRestOperator,
    Hash,
    Incremental,
    NextUrlPages,
    NumberedPages,
    OffsetPages,
    Paginator,
    TransientError,
)
from airflow_provider_flows.errors import ConfigError
from tests.docs import run_example
from tests.server import Response
from tests.sources.rest.paged_api import KINDS, Collection
from tests.waiting import wait_until

RUN = {"run_id": "monday"}
DOWN = Response({"message": "down"}, 503)
PAGES = OffsetPages(10)


@pytest.fixture(autouse=True)
def no_retries(api, connect, db):
    connect(api.url, retries=0)


class Feed:
    """Serves `rows` by offset, page number or opaque cursor. `outage` answers the requests from row `fails_at` on."""

    def __init__(self, rows, fails_at=None, outage=DOWN):
        self.rows, self.fails_at, self.outage = list(rows), fails_at, outage

    def __call__(self, request):
        query = request.query
        start = int(query.get("offset", (int(query.get("page", 1)) - 1) * 10))
        if "cursor" in query:
            start = int(base64.b16decode(query["cursor"]).split(b":")[1])
        if self.fails_at is not None and start >= self.fails_at:
            return self.outage
        following = base64.b16encode(b"at:%d" % (start + 10)).decode() if start + 10 < len(self.rows) else None
        return {"items": self.rows[start : start + 10], "mark": following}


def numbered(count):
    return [{"id": n} for n in range(count)]


def task(paginate=PAGES, endpoint=None, **options):
    endpoint = endpoint or Endpoint("items", records="items", paginate=paginate)
    return ExtractRestOperator(**{"task_id": "t", "conn_id": "api", "endpoint": endpoint, "table": "raw.t"} | options)


def load(*arguments, run=RUN, **options):
    return task(*arguments, **options).execute(run)


def fail(*arguments, error=TransientError, **options):
    with pytest.raises(error):
        load(*arguments, **options)


def interrupt(api, feed, *arguments, **options):
    """Have a first try fail, and then mend the API and forget its requests."""
    api.on("/items", feed)
    fail(*arguments, **options)
    feed.fails_at = None
    api.requests.clear()
    return feed


def ids(db):
    return db.column("SELECT id FROM raw.t ORDER BY id")


def checkpoints(db):
    return db.value("SELECT count(*) FROM _flows.checkpoints")


@pytest.mark.parametrize("total", [None, "body"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_pagination_goes_on_and_commits_once(api, db, kind, total):
    collection, outage = Collection(kind, range(200), size=10, total=total), [160]

    def serve(request):
        asked = request.query | request.json["paging"]
        return DOWN if int(asked.get("offset", int(asked.get("page", 0)) * 10)) >= outage[0] else collection(request)

    api.on("/items", serve)
    options = {"endpoint": Endpoint("items", **collection.options()), "write_mode": "append"}
    fail(**options)
    assert (db.tables(), checkpoints(db)) == ([], 1)
    outage[0] = 1000
    api.requests.clear()

    assert load(**options)["rows_read"] == 200
    assert ids(db) == list(range(200))
    assert len(api.requests) <= 7
    assert db.rows("SELECT FROM _flows.checkpoint_chunks UNION ALL SELECT FROM _flows.running_loads") == []


def test_each_try_adds_to_the_checkpoint_and_one_that_finds_the_api_down_keeps_it(api, db):
    feed = Feed(numbered(100))
    api.on("/items", feed)
    for feed.fails_at in (30, 0, 60, 60, 90):
        fail(CursorPages("mark"))
    feed.fails_at = None
    api.requests.clear()
    load(CursorPages("mark"))
    assert (ids(db), len(api.requests)) == (list(range(100)), 2)


def test_an_api_that_begins_to_refuse_every_request_leaves_the_checkpoint(api, db):
    feed = Feed(numbered(80))
    api.on("/items", *[feed] * 5, Response("quota spent", 400))
    fail(NumberedPages(10), error=AirflowFailException)
    assert db.value("SELECT rows_read FROM _flows.checkpoints") == 50


def test_a_short_load_that_succeeds_stores_no_checkpoint(api, db):
    api.on("/items", Feed(numbered(100)))
    load()
    assert db.value("SELECT is_called FROM _flows.checkpoints_id_seq") is False


def test_a_long_read_saves_while_the_api_keeps_it_waiting_and_only_what_is_new(api, db, monkeypatch):
    monkeypatch.setattr("airflow_provider_flows.state.checkpoint.SAVE_SECONDS", 0.05)
    feed, sizes = Feed({"id": n, "noise": str(hash(str(n)))} for n in range(300)), []

    def serve(request):
        if request.query.get("page") in ("21", "22"):
            rows = (int(request.query["page"]) - 1) * 10
            wait_until(lambda: db.rows("SELECT FROM _flows.checkpoints WHERE rows_read = %s AND NOT stopped", [rows]))
            sizes.append(db.value("SELECT sum(length(data)) FROM _flows.checkpoint_chunks"))
        return feed(request)

    api.on("/items", serve)
    load(NumberedPages(10))
    assert sizes[0] < sizes[1] < 1.3 * sizes[0]
    assert checkpoints(db) == 0


def test_a_timeout_leaves_a_checkpoint(api, db):
    class Impatient(Paginator):
        limit = 7

        def next(self, page):
            if page.number == self.limit:
                raise AirflowTaskTimeout
            return CursorPages("mark").next(page)

    api.on("/items", Feed(numbered(100)))
    fail(Impatient(), error=AirflowTaskTimeout)
    Impatient.limit = None
    load(Impatient())
    assert (ids(db), len(api.requests)) == (list(range(100)), 7 + 5)


@pytest.mark.parametrize("options", [{"resume": False}, {"run": {}}])
def test_nothing_is_saved_without_resume_or_outside_a_run(api, db, options):
    interrupt(api, Feed(numbered(50), 30), **options)
    assert checkpoints(db) == 0


def test_resume_is_a_flag():
    with pytest.raises(ConfigError, match="True or False"):
        task(resume="no")


def test_another_run_or_task_does_not_use_the_checkpoint_and_leaves_it(api, db):
    interrupt(api, Feed(numbered(50), 30))
    for options in ({"run": {"run_id": "tuesday"}}, {"task_id": "other"}):
        api.requests.clear()
        load(**options)
        assert api.requests[0].query["offset"] == "0"
    assert checkpoints(db) == 1


def test_a_checkpoint_expires_after_a_day(api, db):
    interrupt(api, Feed(numbered(50), 30))
    assert db.value("SELECT expires_at - saved_at FROM _flows.checkpoints") == timedelta(days=1)
    db.execute("UPDATE _flows.checkpoints SET expires_at = now()")
    load(table="raw.other")
    assert db.value("SELECT count(*) FROM _flows.checkpoint_chunks") == 0


def test_types_children_and_bad_rows_follow_from_the_rows_of_all_tries(api, db):
    rows = [{"id": n, "price": n, "day": "2026-05-04", "tags": [{"n": n}]} for n in range(60)]
    rows[3]["price"], rows[4]["id"], rows[55]["day"], rows[56]["id"] = 1.5, None, "2026-05-04T10:00:00", None
    options = {"key": "id", "children": True, "max_bad_rows": 2}
    interrupt(api, Feed(rows, 40), NumberedPages(10), **options)
    load(NumberedPages(10), **options)
    assert [request.query["page"] for request in api.requests] == ["4", "5", "6", "7", "1"]
    load(NumberedPages(10), table="raw.whole", **options)
    assert db.types("raw.t") == db.types("raw.whole")
    for suffix in ("", "__tags"):
        assert db.rows(f"TABLE raw.t{suffix} ORDER BY 1") == db.rows(f"TABLE raw.whole{suffix} ORDER BY 1")
    rejected = "SELECT position FROM _flows.rejected_rows WHERE table_name = 'raw.t' ORDER BY 1"
    assert db.column(rejected) == ["record 5", "record 57"]


@pytest.mark.parametrize(
    ("content_type", "body"),
    [("text/csv", "id,price\n{0},1.50\n"), ("application/xml", "<r><i><id>{0}</id><price>1.50</price></i></r>")],
)
def test_responses_in_other_formats_keep_their_types(api, db, content_type, body):
    def page(number):
        link = {"Link": f'<?after=p{number + 1}>; rel="next"'} if number < 4 else {}
        return Response(body.format(number), headers={"Content-Type": content_type, **link})

    api.on("/items", page(1), page(2), DOWN, page(2), page(3), page(4))
    endpoint = Endpoint("items", records="r.i" if "xml" in content_type else None)
    fail(endpoint=endpoint)
    load(endpoint=endpoint)
    assert (ids(db), db.types("raw.t")["price"]) == ([1, 2, 3, 4], "numeric")


# Parents, windows and watermarks


@pytest.mark.parametrize("concurrency", [1, 4])
def test_parents_go_on_each_by_itself(api, db, concurrency):
    db.execute("CREATE TABLE parents AS SELECT generate_series(1, 30) AS id")
    feeds = {n: Feed({"id": n * 100 + row} for row in range(25)) for n in range(1, 32)}
    feeds[25].fails_at = 20
    api.on("*", lambda request: feeds[int(request.path.strip("/"))](request))
    endpoint = Endpoint("{id}", records="items", paginate=CursorPages("mark"), for_each="TABLE parents ORDER BY 1")
    fail(endpoint=endpoint, concurrency=concurrency)
    feeds[25].fails_at = None
    del feeds[25].rows[0], feeds[2]
    db.execute("UPDATE parents SET id = 31 WHERE id = 2")
    api.requests.clear()

    load(endpoint=endpoint, concurrency=concurrency)
    expected = sorted((row["id"], n) for n, feed in feeds.items() for row in feed.rows)
    assert db.rows("SELECT id, _parent_id FROM raw.t ORDER BY 1") == expected
    assert min(int(request.path.strip("/")) for request in api.requests) > 12


def test_windows_that_were_read_are_not_read_again(api, db):
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    days, broken = [today - timedelta(days=n) for n in range(20, 0, -1)], {15}

    def serve(request):
        since, until = (datetime.fromisoformat(request.query[name]) for name in ("since", "until"))
        found = [{"id": n, "at": day.isoformat()} for n, day in enumerate(days) if since <= day < until]
        return DOWN if broken.intersection(row["id"] for row in found) else found

    api.on("/items", serve)
    incremental = Incremental("at", "since", "until", start=days[0], window=timedelta(days=1))
    fail(endpoint="items", key="id", incremental=incremental)
    broken.clear()
    api.requests.clear()
    load(endpoint="items", key="id", incremental=incremental)
    assert ids(db) == list(range(20))
    assert len(api.requests) <= 6


def test_the_watermark_stays_behind_a_row_that_changed_between_the_tries(api, db):
    def now():
        return datetime.now(UTC).isoformat()

    options = {"key": "id", "incremental": Incremental("at", "since")}
    feed = interrupt(api, Feed(({"id": n, "at": now()} for n in range(50)), 30), **options)
    feed.rows[0]["at"] = missed = now()
    threading.Event().wait(1.5)
    feed.rows[49]["at"] = now()
    load(**options)
    assert db.value("SELECT position::timestamptz <= %s FROM _flows.cursors", [missed])


def test_a_counter_stays_at_the_first_response_of_the_first_try(api, db):
    options = {"key": "id", "incremental": Incremental("version", "since")}
    interrupt(api, Feed(({"id": n, "version": n} for n in range(50)), 30), **options)
    load(**options)
    assert db.value("SELECT position FROM _flows.cursors") == "9"


@pytest.mark.parametrize("write_mode", ["merge", "replace", "history"])
def test_a_resumed_load_is_as_old_as_its_first_try(api, db, write_mode):
    options = {"key": "id", "write_mode": write_mode}
    feed = interrupt(api, Feed(({"id": n, "v": 1} for n in range(50)), 30), **options)
    feed.rows = [{"id": n, "v": 2} for n in range(50)]
    for run_id in ("tuesday", "wednesday"):
        load(run={"run_id": run_id}, **options)
    load(**options)
    assert db.rows("SELECT v, count(*) FROM raw.t GROUP BY v") == [(2, 50)]
    assert db.rows("SELECT FROM _flows.checkpoints UNION ALL SELECT FROM _flows.load_keys") == []


@pytest.mark.parametrize("write_mode", ["merge", "replace"])
def test_a_table_that_has_lost_the_rows_of_a_later_run_is_filled_again(api, db, write_mode):
    options = {"key": "id", "write_mode": write_mode}
    interrupt(api, Feed(numbered(50), 30), **options)
    load(run={"run_id": "tuesday"}, **options)
    db.execute("TRUNCATE raw.t")
    load(**options)
    assert ids(db) == list(range(50))


def test_a_watermark_that_has_moved_starts_over(api, db, caplog):
    options = {"key": "id", "incremental": Incremental("id", "since")}
    interrupt(api, Feed(numbered(50), 30), **options)
    load(run={"run_id": "tuesday"}, **options)
    load(**options)
    assert "watermark has moved" in caplog.text


# What a checkpoint shows


def test_a_checkpoint_shows_no_credential_and_no_hidden_value(api, db, connect):
    key = "planted-k3y-1234"
    connect(api.url, password=key, auth="api_key", key_name="key", key_in="query", retries=0)
    feed = Feed(({"id": n, "email": f"person{n}@example.com", "note": "private"} for n in range(50)), 30)

    def serve(request):
        page, offset = feed(request), int(request.query.get("offset", 0))
        return page if page is DOWN else page | {"next": page["mark"] and f"?offset={offset + 10}&key={key}"}

    options = {"paginate": NextUrlPages("next"), "steps": [Hash("email", into="email"), Drop("note")]}
    api.on("/items", serve)
    fail(**options)
    stored = b"".join(db.column("SELECT data FROM _flows.checkpoint_chunks"))
    stored += db.value("SELECT c::text FROM _flows.checkpoints c").encode()
    zstd_magic = b"\x28\xb5\x2f\xfd"
    assert not any(text in stored for text in (key.encode(), b"person", b"private", zstd_magic))
    feed.fails_at = None
    api.requests.clear()
    load(**options)
    hashed = "SELECT count(*) FROM raw.t WHERE email = encode(sha256(('person' || id || '@example.com')::bytea), 'hex')"
    assert (db.value(hashed), len(api.requests)) == (50, 3)


def test_a_read_resumes_without_any_password_or_fernet_key(api, db, set_connection, monkeypatch):
    fields = db.server.airflow_connection(db.name)
    monkeypatch.setenv("PGPASSWORD", fields.pop("password"))
    monkeypatch.setenv("AIRFLOW__CORE__FERNET_KEY", "")
    set_connection("postgres_default", **fields)
    interrupt(api, Feed(numbered(80), 50), CursorPages("mark"))
    load(CursorPages("mark"))
    assert (ids(db), len(api.requests)) == (list(range(80)), 4)


def test_the_examples_of_the_manual_run(api, db):
    rows = [{"id": n, "at": f"2026-05-{n:02}"} for n in range(25, 0, -1)]
    api.on("*", lambda request: [{"text": "Hello"}] if request.path.endswith("comments") else Feed(rows)(request))
    names = {}
    for index, name in enumerate(["tickets", "events", "comments"]):
        names = run_example("resuming.md", index, **names)
        assert names[name].execute(RUN)["rows_inserted"] == 25
