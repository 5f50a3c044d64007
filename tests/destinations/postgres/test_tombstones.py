"""`deleted_when`."""

from contextlib import nullcontext
from datetime import timedelta
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from airflow.sdk.exceptions import AirflowFailException

from airflow_provider_flows import (
    Endpoint,
    ExtractPythonOperator,
    ExtractRestOperator,
    Filter,
    Hash,
    Incremental,
    Rename,
    Step,
    ToNumber,
)
from tests.feeds import ALWAYS, backfill, day, row
from tests.loading import cells, load
from tests.server import Response

GONE = {"deleted_when": "gone"}
MERGE = {"write_mode": "merge", "key": "id", **GONE}


def tombstone(id_, on=None):
    return row(id_, on, gone=True) if on else {"id": id_, "gone": True}


@pytest.mark.parametrize("on", [None, 5], ids=["only a key", "with a cursor"])
def test_a_tombstone_deletes_its_row(any_feed, on):
    any_feed.run(row(1, 1, v="a"), row(2, 2, v="b"), tombstone(3, on and 1), **GONE)
    summary = any_feed.run(tombstone(1, on), tombstone(4, on), row(2, 2, v="b"), missing_columns="fail", **GONE)
    assert [summary[name] for name in ("rows_read", "rows_deleted", "rows_filtered", "schema_changes")] == [3, 1, 0, []]
    assert any_feed.ids() == [2]
    assert any_feed.run(**GONE)["rows_deleted"] == 0


def test_tombstones_alone_delete_children_and_move_the_watermark(api, db):
    options = {"children": "lines", "missing_columns": "fail", **GONE}
    api.run(row(1, 1, lines=[1]), row(2, 2, lines=[2]), **options)
    api.run(tombstone(1, 5), **options)
    api.run(**options)
    assert (api.ids(), db.column("SELECT value FROM raw.t__lines"), api.asked[-1]) == ([2], [2], day(5))


def test_a_first_load_of_only_tombstones_is_a_success(feed, db):
    assert feed.run(tombstone(1), **GONE)["rows_read"] == 1
    feed.run(row(2, 1), **GONE)
    assert feed.ids() == [2]


def test_a_tombstone_affects_no_column_type_or_step(feed, db):
    def double(batch):
        assert not batch["n"].null_count
        return batch.append_column("twice", pc.multiply(batch["n"], 2))

    options = {"steps": [ToNumber("price"), Filter("n", ">", 0), double], "new_columns": "fail", **GONE}
    feed.run(row(1, 1, n=1, price="2"), row(2, 2, n=1, price="2"), **options)
    types = db.types("raw.t")
    odd = {"id": 1, "at": "", "n": "n/a", "price": "none", "why": {"by": "x"}, "gone": True}
    assert feed.run(odd, {"id": "no such key", "gone": True}, **options)["rows_rejected"] == 0
    assert (feed.ids(), db.types("raw.t")) == ([2], types)


class Lower(Step):
    reads = ("id",)

    def apply(self, batch):
        return batch.set_column(batch.column_names.index("id"), "id", pc.utf8_lower(batch["id"]))


@pytest.mark.parametrize(
    "steps",
    [[Rename("code", "id")], [Hash("code", into="id")], [Hash("code", into="code"), Rename("code", "id"), Lower()]],
    ids=str,
)
def test_a_tombstones_key_goes_through_the_steps_that_make_the_key(db, steps):
    load([{"code": "A", "v": 1}, {"code": "B", "v": 2}], steps=steps, **MERGE)
    load([{"code": "A", "gone": True}], steps=steps, **MERGE)
    assert db.column("SELECT v FROM raw.t") == [2]


def test_a_users_step_that_reads_only_the_key_runs_on_tombstones(db):
    load([{"id": "A"}, {"id": "B"}], steps=[Lower()], **MERGE)
    load([tombstone("A")], steps=[Lower()], **MERGE)
    assert db.column("TABLE raw.t") == ["b"]


def lower_and_double(batch):
    return Lower().apply(batch).append_column("twice", pc.multiply(batch["n"], 2))


def make_key(batch):
    return batch.append_column("id", pc.utf8_lower(batch["code"]))


@pytest.mark.parametrize("others", [[], [{"code": "C", "count": 3}]], ids=["alone", "among rows"])
@pytest.mark.parametrize(
    "steps",
    [
        [Rename("code", "id"), Rename("count", "n"), lower_and_double],
        [Rename("count", "n"), Filter("n", ">", 0), make_key, Hash("id", into="id")],
    ],
    ids=["rewrites it", "makes it"],
)
def test_a_tombstones_key_goes_through_a_function(db, steps, others):
    load([{"code": "A", "count": 1}, {"code": "B", "count": 2}], steps=steps, **MERGE)
    load([{"code": "A", "gone": True}, *others], steps=steps, **MERGE)
    assert db.column("SELECT n FROM raw.t ORDER BY 1") == [2, *(each["count"] for each in others)]


@pytest.mark.parametrize("changes_keys", [False, True])
@pytest.mark.parametrize("trouble", ["fails", "drops"])
@pytest.mark.parametrize("others", [[], [{"id": "b", "n": 2}]], ids=["alone", "beside a key that it leaves"])
def test_a_function_that_cannot_take_tombstones_must_leave_keys_alone(db, changes_keys, trouble, others):
    def clean(batch):
        assert trouble == "drops" or not batch["n"].null_count
        batch = batch.filter(batch["n"].is_valid())
        return Lower().apply(batch) if changes_keys else batch

    load([{"id": "A", "n": 1, "on": "2026-05-04", "at": "2026-05-04T10:00:00", "tags": [1]}], steps=[clean], **MERGE)
    with pytest.raises(AirflowFailException, match="clean changes keys") if changes_keys else nullcontext():
        load([tombstone("A"), *others], steps=[clean], **MERGE)
    assert db.column("SELECT id FROM raw.t") == (["a"] if changes_keys else [each["id"] for each in others])


@pytest.mark.parametrize("others", [[], [{"id": "B", "state": "draft"}]], ids=["alone", "beside a row that it drops"])
def test_tombstones_wait_for_a_row_that_shows_what_a_function_does_to_keys(db, others):
    def only_open(batch):
        return batch.filter(pc.equal(batch["state"], "open"))

    options = {"steps": [only_open], **MERGE}
    load([{"id": "A", "state": "open"}], **options)
    with pytest.raises(AirflowFailException, match="only_open may change keys"):
        load([tombstone("A"), *others], **options)
    load([tombstone("A"), {"id": "C", "state": "open"}], **options)
    assert db.column("SELECT id FROM raw.t") == ["C"]


def test_raw_records_are_deleted(api, db):
    options = {"raw": True, "deleted_when": "meta.op == 'D'"}
    api.run(row(1, 1), row(2, 2), **options)
    api.run({"id": 1, "meta": {"op": "D"}}, row(3, 3), **options)
    assert db.column("SELECT data -> 'id' FROM raw.t ORDER BY 1") == [2, 3]


def test_a_tombstone_without_its_key_is_a_bad_row(db):
    load([{"id": 1}], **MERGE)
    with pytest.raises(AirflowFailException, match=r"record 2, column 'id'.*tombstone"):
        load([{"id": 2}, {"ref": 1, "gone": True}], **MERGE)
    assert load([{"id": 2}, {"ref": 1, "gone": True}], max_bad_rows=1, **MERGE)["rows_rejected"] == 1


def test_a_bad_row_after_a_tombstone_is_named_by_its_place_in_the_source(db):
    with pytest.raises(AirflowFailException, match="record 3,"):
        load([tombstone(1), {"id": 2}, {"id": None}], **MERGE)


@pytest.mark.parametrize("is_first_load", [True, False])
def test_within_a_load_the_newer_version_wins_or_else_the_later_record(feed, is_first_load):
    options = {"steps": [Filter("id", "<", 100)], "lookback": timedelta(days=9), **GONE}
    if not is_first_load:
        feed.run(*(row(id_, 1) for id_ in range(1, 7)), **options)
    log = [*(row(id_, 2) for id_ in range(100, 110)), row(1, 2), tombstone(1), tombstone(2), row(2, 2)]
    log += [
        tombstone(3, 3),
        row(3, 2),
        row(4, 3),
        tombstone(4, 2),
        row(5, 2),
        tombstone(5, 2),
        tombstone(6, 2),
        row(6, 2),
    ]
    feed.run(*log, **options)
    again = feed.run(**options)
    assert (feed.ids(), again["rows_written"], again["rows_deleted"]) == ([2, 4, 6], 0, 0)


@pytest.mark.parametrize("on", [None, 3], ids=["only a key", "with a cursor"])
@pytest.mark.parametrize(
    ("options", "current"),
    [({}, "true"), ({"on_delete": "mark"}, "_deleted_at IS NULL"), ({"write_mode": "history"}, "valid_to IS NULL")],
    ids=["remove", "mark", "history"],
)
def test_no_older_run_brings_a_row_back_and_a_newer_one_does(feed, on, options, current):
    options = {**options, **GONE}
    feed.run(row(1, 1), row(2, 1), **options)
    feed.meanwhile = lambda: feed.run(tombstone(1, on), **options)
    feed.run(row(1, 2), **options)
    feed.run(row(1, 2), context=backfill(2, 3), **options)
    assert feed.ids(current) == [2]
    feed.run(row(1, 6), **options)
    feed.run(tombstone(1, on), context=backfill(3, 4), **options)
    assert feed.ids(current) == [1, 2]


def test_backfills_in_any_order_end_with_the_newest_word(feed):
    feed.records = [row(1, 1), row(2, 1), row(3, 1), tombstone(1, 2), tombstone(2, 2), row(2, 3)]
    for first in (2, 1, 3, 2, 1):
        feed.run(context=backfill(first, first + 1), **GONE)
    assert feed.ids() == [2, 3]


@pytest.mark.parametrize("newest_by", [None, "at"])
def test_a_cleared_run_of_an_earlier_day_undoes_neither_a_delete_nor_a_return(db, newest_by):
    days = {1: [row(1, 1), row(2, 1), row(3, 1)], 2: [tombstone(1), tombstone(2)], 3: [row(2, 3)]}
    for number in (1, 2, 3, 1, 2):
        run = SimpleNamespace(run_type="scheduled", run_id=f"day {number}", logical_date=day(number))
        context = {"dag_run": run, "run_id": run.run_id, "logical_date": day(number)}
        load(days[number], context=context, request=f"day {number}", newest_by=newest_by, **MERGE)
    assert db.column("SELECT id FROM raw.t ORDER BY 1") == [2, 3]


def test_a_full_read_is_right_about_earlier_tombstones(feed, db):
    feed.run(row(3, 1), tombstone(1, 5), tombstone(2, 5), **GONE)
    feed.run(row(1, 1), row(3, 1), resync=ALWAYS, **GONE)
    assert feed.ids() == [1, 3]
    db.execute("TRUNCATE raw.t")
    feed.run(row(2, 1), **GONE)
    assert feed.ids() == [2]


def test_a_tombstone_keeps_to_its_partition_and_leaves_no_key_in_the_clear(feed, db):
    for tenant in ("north", "south"):
        feed.run(row("zoe@example.com", 1), row("b", 1), partition={"tenant": tenant}, **GONE)
    feed.run(tombstone("zoe@example.com", 2), partition={"tenant": "north"}, **GONE)
    assert feed.ids("tenant = 'north'") == ["b"]
    assert feed.ids("tenant = 'south'") == ["b", "zoe@example.com"]
    assert b"zoe" not in db.value("SELECT key FROM _flows.deleted_keys")


def test_setting_the_option_deletes_the_tombstones_that_were_loaded_as_rows(feed):
    feed.run(tombstone(1, 1), row(2, 2))
    feed.run(**GONE)
    assert feed.ids() == [2]


def test_a_parents_tombstone_deletes_only_its_own_row_and_moves_its_own_watermark(db, server):
    server.on("/shops/1", [row(7, 1)], [tombstone(7, 4)], [])
    server.on("/shops/2", [row(7, 1)], [])
    endpoint = Endpoint("shops/{shop}", for_each="SELECT unnest(ARRAY[1, 2]) AS shop")
    options = {"incremental": Incremental("at", param="since"), "key": ["_parent_shop", "id"], **GONE}
    for _ in range(3):
        ExtractRestOperator(task_id="t", conn_id="api", endpoint=endpoint, table="raw.t", **options).execute({})
    assert db.column("SELECT _parent_shop FROM raw.t") == [2]
    asked = {request.path: request.query["since"][:10] for request in server.requests[-2:]}
    assert asked == {"/shops/1": "2026-01-04", "/shops/2": "2026-01-01"}


def test_a_full_refresh_leaves_tombstones_out(db):
    for _ in range(2):
        load([{"id": 1}, {"id": 2}, tombstone(2), tombstone(3)], key="id", **GONE)
        assert db.rows("TABLE raw.t") == [(1,)]


@pytest.mark.parametrize(
    ("flags", "deleted_when"),
    [
        ([0, 1, None], "IsGone"),
        ([False, True, None], "IsGone == `true`"),
        ([float("nan"), 2.5, 0.0], "IsGone == `2.5`"),
        ([None, day(1), None], "IsGone"),
        (['a"', "D", None], "IsGone == 'D'"),
        ([{"op": "U"}, {"op": "D"}, None], "IsGone.op == 'D'"),
        (["U", "D", None], "contains(values(@), 'D')"),
    ],
)
@pytest.mark.parametrize("as_dicts", [False, True])
def test_the_expression_sees_the_sources_names_and_values(db, flags, deleted_when, as_dicts):
    table = pa.table({"id": [1, 2, 3], "IsGone": flags})
    rows = table.to_pylist() if as_dicts else table
    ExtractPythonOperator(
        task_id="t", python_callable=lambda: rows, table="raw.t", key="id", deleted_when=deleted_when
    ).execute({})
    assert db.column("SELECT id FROM raw.t ORDER BY 1") == [1, 3]


@pytest.mark.parametrize(
    "deleted_when",
    ["IsGone", "is_gone", "IsGone == `true`", "IsGone == `1`", "!(!IsGone)", "IsGone && id", "IsGone || absent"],
)
def test_a_flag_counts_however_it_is_written(db, deleted_when):
    batches = [
        cells(id=["1", "2", "3", "4", "5", "6", "7"], IsGone=["false", "0", "N", "NULL", "True", "1", "Y"]),
        pa.table({'["id"]': [8, 9], '["IsGone"]': [0, 1]}),
    ]
    for batch in batches:
        load(batch, null_values="NULL", **{**MERGE, "deleted_when": deleted_when}, types={"is_gone": "text"})
    assert db.column("SELECT id FROM raw.t ORDER BY 1") == [1, 2, 3, 4, 8]


@pytest.mark.parametrize("deleted_when", ["gone", "gone == `true`", "gone == 'true'", "since != null"])
@pytest.mark.parametrize(
    ("kind", "records", "whole", "each"),
    [
        ("csv", None, "id,gone,since\n{}", "{},{},{}\n"),
        ("xml", "r.o", "<r>{}</r>", "<o><id>{}</id><gone>{}</gone><since>{}</since></o>"),
    ],
    ids=["csv", "xml"],
)
def test_tombstones_in_responses_that_have_only_text(db, server, deleted_when, kind, records, whole, each):
    options = {**MERGE, "deleted_when": deleted_when, "endpoint": Endpoint("rows", records=records)}
    for rows in ([(1, "false", ""), (2, "false", "")], [(1, "true", "2026-01-01"), (3, "false", "")]):
        body = whole.format("".join(each.format(*values) for values in rows))
        server.on("/rows", Response(body.encode(), headers={"Content-Type": f"text/{kind}"}))
        ExtractRestOperator(task_id="t", conn_id="api", table="raw.t", **options).execute({})
    assert db.column("SELECT id FROM raw.t ORDER BY 1") == [2, 3]


@pytest.mark.parametrize("deleted_when", ["starts_with(state, 'del')", "state == 'deleted'", "state > '1'"])
def test_texts_are_compared_as_texts_and_may_be_absent(db, deleted_when):
    load([{"id": 1}, {"id": 2, "state": "deleted"}, {"id": 3, "state": "02"}], key="id", deleted_when=deleted_when)
    assert db.column("SELECT id FROM raw.t ORDER BY 1") == [1, 3]
