"""Incremental loads, whatever the source."""

from datetime import UTC, date, datetime, timedelta
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
from airflow.sdk.exceptions import AirflowFailException
from airflow.utils.types import DagRunType

from airflow_provider_flows import FlowsError, Incremental
from airflow_provider_flows.cli.preview.dry_run import DryRun
from airflow_provider_flows.errors import ConfigError
from airflow_provider_flows.operators.write import IncrementalOperator
from airflow_provider_flows.sources.base import Extract, Source
from airflow_provider_flows.sources.watermarks import Watermarks
from airflow_provider_flows.sources.windows import Window
from tests.loading import page


class GivenSource(Source):
    def __init__(self, run, rows, meanwhile, began):
        self.state_key = run.state_key("request", "origin")
        self.run, self.rows, self.meanwhile, self.began = run, rows, meanwhile, began

    def extract(self, state):
        watermarks = Watermarks(self.run, state, began=self.began)
        self.sent = list(watermarks.text_windows())
        self.windows = list(watermarks.windows()) if self.run.backfill else [watermarks.whole_range(open_ended=True)]
        if self.meanwhile:
            self.meanwhile()
        pages = [page(self.rows)] if self.rows else []
        return Extract(pages, inspect=watermarks.cursor_scan.scan, next_state=watermarks.next_state)


class Given(IncrementalOperator):
    def __init__(self, *, rows=(), meanwhile=None, began=None, **kwargs):
        super().__init__(task_id="load", table="raw.t", **kwargs)
        self.rows, self.meanwhile, self.began = rows, meanwhile, began

    def source(self, context):
        self.given = GivenSource(self.incremental_run(context), self.rows, self.meanwhile, self.began)
        return self.given


def read(*values, context=None, meanwhile=None, began=None, **options):
    """Loads versions of one row, and returns the source."""
    rows = [{"id": 1, "at": value} for value in values]
    operator = Given(rows=rows, meanwhile=meanwhile, began=began, key="id", incremental=Incremental("at", **options))
    operator.execute(context or {})
    return operator.given


def load(*values, **options):
    """Returns the windows that were asked for."""
    return read(*values, **options).windows


def backfill(start, end):
    return {
        "dag_run": SimpleNamespace(run_type=DagRunType.BACKFILL_JOB),
        "data_interval_start": start,
        "data_interval_end": end,
    }


def june(day):
    return datetime(2026, 6, day, tzinfo=UTC)


@pytest.mark.parametrize(
    ("format", "older", "newer", "sent"),
    [
        ("iso", "2026-05-04T09:00:00+02:00", "2026-05-04T08:00:00Z", "2026-05-04T08:00:00Z"),
        ("iso", "2026-05-04T07:00:00", *["2026-05-04 08:00:00.5"] * 2),
        ("iso", "2026-05-03", "2026-05-04", "2026-05-04"),
        ("iso", "2026-05-04T08:00:00.0000008Z", *["2026-05-04T07:00:00.0000009-01:00"] * 2),
        ("iso", "2026-05-04T08:00:00Z", *["2026-05-04T08:00:00.123456789Z"] * 2),
        ("iso", 9, 2**63 + 1, 2**63 + 1),
        ("iso", "9", "10", 10),
        ("unix", "999999999.5", "1777881600.000200", 1777881600),
        ("unix", "2026-05-03T08:00:00Z", "2026-05-04T08:00:00Z", 1777881600),
        ("unix_ms", 999, 1777881600123, 1777881600123),
        ("%d/%m/%Y %H:%M", "30/04/2026 09:00", "04/05/2026 08:00", "04/05/2026 08:00"),
        ("%m/%d/%Y %I:%M %p", "05/04/2026 11:00 AM", "05/04/2026 01:00 PM", "05/04/2026 01:00 PM"),
        ("%a, %d %b %Y %H:%M:%S GMT", "Thu, 30 Apr 2026 09:00:00 GMT", *["Mon, 04 May 2026 08:00:00 GMT"] * 2),
        ("%Y%m%dT%H%M%S%z", "20260504T090000+02:00", "20260504T080000Z", "20260504T080000+0000"),
        ("%d.%m.%YT%H:%MZ", "30.04.2026T09:00Z", "04.05.2026T08:00Z", "04.05.2026T08:00Z"),
        ("%Y%m%d", 20260430, 20260504, "20260504"),
        ("%Y-%m-%d", "2026-05-03T08:00:00Z", "2026-05-04T08:00:00Z", "2026-05-03"),  # The zone of that day is unknown.
    ],
)
def test_cursors_order_by_their_value_and_are_sent_in_the_sources_format(db, format, older, newer, sent):
    assert load(newer, older, format=format) == [Window(None, None)]
    kept = db.value("SELECT at FROM raw.t")
    load(older, format=format)
    assert [window.start for window in read(format=format).sent] == [sent]
    assert db.value("SELECT at FROM raw.t") == kept
    load(newer, format=format)
    assert db.value("SELECT at FROM raw.t") == kept


def test_the_cursor_never_passes_the_start_of_the_read(db):
    before, during = datetime.now(UTC), []
    load("2999-01-01T00:00:00Z", meanwhile=lambda: during.append(datetime.now(UTC)))
    assert before.replace(microsecond=0) <= load()[0].start <= during[0]


def test_a_column_that_starts_empty_and_widens_to_text_keeps_its_order(db):
    for values in ([], [None], ["2026-06-02T00:00:00Z"], ["2026-06-01T23:59:59.999999999Z"]):
        rows = [{"id": 1, "at": value} for value in values]
        Given(rows=rows, key="id", incremental=Incremental("at"), type_changes="widen").execute({})
    assert datetime.fromisoformat(db.value("SELECT at FROM raw.t")) == june(2)
    assert load() == [Window(june(2), None)]


def test_lookback_moves_the_start_and_not_the_cursor(db):
    load(100, start=95)
    assert [load(lookback=3), load(lookback=3), load(lookback=30, start=95)] == [
        [Window(at, None)] for at in (97, 97, 95)
    ]


def test_a_backfill_reads_its_interval_in_windows_and_leaves_the_cursor(db):
    load("2026-06-01T00:00:00Z")
    spans = load("2026-06-11T00:00:00Z", context=backfill(june(10), june(13)), window=timedelta(days=2), lookback=60)
    assert spans == [Window(june(10), june(12)), Window(june(12), june(13))]
    assert load() == [Window(june(1), None)]


def test_days_are_rounded_outwards(db):
    load("2026-06-01")
    hour = backfill(june(10) + timedelta(hours=5), june(10) + timedelta(hours=6))
    assert load(context=hour) == [Window(date(2026, 6, 10), date(2026, 6, 11))]
    until = [backfill(june(9), june(10) + timedelta(hours=hours)) for hours in (0, 6)]
    assert [load(context=each, format="%Y-%m-%d")[0].end for each in until] == ["2026-06-10", "2026-06-11"]


def test_a_run_that_finishes_last_puts_back_neither_rows_nor_cursor(db):
    load(2, meanwhile=lambda: load(5))
    assert (db.value("SELECT at FROM raw.t"), load()) == (5, [Window(5, None)])


@pytest.mark.parametrize("again", ["", "CREATE TABLE raw.t (id bigint PRIMARY KEY, at bigint)"])
def test_a_cursor_does_not_outlive_its_table(db, again):
    load(5)
    with pytest.raises(FlowsError, match="was dropped"):
        load(6, meanwhile=lambda: db.execute(f"DROP TABLE raw.t; {again}"))
    assert load(3) == [Window(None, None)]
    assert load() == [Window(3, None)]


@pytest.mark.parametrize("emptying", ["TRUNCATE raw.t", "DELETE FROM raw.t"])
@pytest.mark.parametrize("backfilled", [False, True])
def test_a_cursor_does_not_outlive_its_rows(db, emptying, backfilled):
    load("2026-06-05T00:00:00Z")
    db.execute(emptying)
    if backfilled:
        load("2026-06-01T00:00:00Z", context=backfill(june(1), june(2)))
    assert load("2026-06-03T00:00:00Z") == [Window(None, None)]
    assert load() == [Window(june(3), None)]


def test_asking_for_the_range_writes_nothing(db):
    operator = Given(key="id", incremental=Incremental("at", start="{{ params.since }}"))
    context = {"params": {"since": "2026-06-01"}}
    DryRun(shown=1).run(operator.source(context), operator.load(context), db.connection)
    assert operator.given.windows == [Window(june(1), None)]
    assert db.value("SELECT to_regnamespace('_flows')") is None


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (["2026-06-01", "soon"], {}, "'soon', which is neither"),
        ([1777881600123], {"format": "unix"}, "format='unix'"),
        ([1777881600], {"start": "2026-01-01"}, "set format='unix'"),
        ([5], {"lookback": timedelta(hours=1)}, "plain number"),
        ([5], {"context": backfill(june(1), june(2))}, "plain number"),
        ([5], {"context": backfill(june(1), june(1))}, "CronDataIntervalTimetable"),
    ],
)
def test_a_cursor_that_cannot_be_followed_fails_and_writes_nothing(db, values, options, message):
    with pytest.raises(AirflowFailException, match=message):
        load(*values, **options)
    assert db.tables() == []


@pytest.mark.parametrize(
    "make",
    [
        lambda: Given(incremental="at", key="id"),
        *(lambda m=m: Given(incremental=Incremental("at"), key="id", write_mode=m) for m in ("replace", "append")),
        lambda: Incremental("at", resync="weekly"),
        lambda: Incremental("at", order="newest"),
        lambda: Incremental("at", format="epoch"),
        lambda: Incremental("at", format="%Y-%M-%d"),
        lambda: Incremental("at", format="%Y-%m-%d %I:%M"),
        lambda: Incremental("at", format="%s"),
        lambda: Incremental("at", start="yesterday"),
        lambda: Incremental("at", lookback="1h"),
        lambda: Incremental("at", timezone="Pacific Time"),
        lambda: Incremental("at", window=timedelta(0)),
        lambda: Incremental("at", start=0, window=100),
    ],
)
def test_bad_options_are_refused_while_the_dag_is_parsed(make):
    with pytest.raises(ConfigError):
        make()


@pytest.mark.parametrize("is_named", [True, False])
def test_a_read_that_was_resumed_after_the_clocks_went_forward_stays_behind_its_first_try(db, is_named):
    now = datetime.now(UTC)
    # One of the two has summer time, and both lie west of UTC, where the read's own start is no bound.
    zone = next(each for each in map(ZoneInfo, ["America/Chicago", "America/Santiago"]) if now.astimezone(each).dst())
    earlier = (now.astimezone(zone).replace(hour=12) - timedelta(days=30 * months) for months in range(1, 12))
    began = next(time for time in earlier if not time.dst())
    options = {"timezone": zone.key if is_named else None}
    load(f"{now.astimezone(zone):%Y-%m-%dT%H:%M:%S}", began=began.astimezone(UTC), **options)
    [window] = load(**options)
    assert timedelta(0) <= began.replace(tzinfo=None) - window.start <= timedelta(hours=2)
