"""Rows that a filter leaves out or that are rejected, and the stored rows of their keys."""

import pytest

from airflow_provider_flows import (
    ExtractPythonOperator,
    Filter,
    Hash,
    Incremental,
    Rename,
    Replace,
    Select,
    ToNumber,
    ToTimestamp,
)
from airflow_provider_flows.normalize.batches import BadRow
from airflow_provider_flows.sources.base import Extract
from tests.loading import load, load_source, page

NOT_CANCELLED = Filter("status", "!=", "cancelled")


def order(id_, status, rev=1, **more):
    return {"id": id_, "status": status, "rev": rev, **more}


@pytest.mark.parametrize(("newest_by", "rev"), [("rev", 2), ("rev", 1), (None, 1)])
def test_a_row_that_stops_passing_a_filter_leaves_the_table_with_its_children(db, newest_by, rev):
    options = {"write_mode": "merge", "key": "id", "newest_by": newest_by, "steps": [NOT_CANCELLED], "children": True}
    load([order(1, "open", lines=["a"]), order(2, "open", lines=["b"])], **options)
    summary = load([order(1, "cancelled", rev), order(3, "cancelled")], **options)
    assert (summary["rows_deleted"], summary["rows_filtered"]) == (1, 2)
    assert db.column("SELECT id FROM raw.t") == [2]
    assert db.column("SELECT value FROM raw.t__lines") == ["b"]


def test_its_key_may_come_from_later_steps_and_its_other_values_need_not_be_valid(db):
    steps = [NOT_CANCELLED, Hash("id", into="key"), ToTimestamp("shipped"), Select("key", "rev", "shipped")]
    options = {"write_mode": "merge", "key": "key", "newest_by": "rev", "steps": steps}
    load([order(1, "open", shipped="2026-01-01"), order(2, "open")], **options)
    load([order(1, "cancelled", 2, shipped="never"), order(None, "cancelled", 2)], **options)
    assert db.rows("SELECT rev, shipped FROM raw.t") == [(1, None)]


@pytest.mark.parametrize(("kept", "filtered", "stays"), [(1, 2, False), (2, 1, True), (1, 1, True)])
def test_of_two_versions_on_both_sides_of_a_filter_the_newer_decides(db, kept, filtered, stays):
    records = [order(1, "open", kept), order(1, "cancelled", filtered)]
    load(records, write_mode="merge", key="id", newest_by="rev", steps=[NOT_CANCELLED])
    assert db.column("SELECT id FROM raw.t") == ([1] if stays else [])


def test_a_filter_does_not_remove_the_rows_that_another_filter_loaded(db):
    for rev in (1, 2):
        for status in ("open", "paid"):
            records = [order(1, "open", rev), order(2, "paid", rev)]
            load(records, write_mode="merge", key="id", newest_by="rev", steps=[Filter("status", "==", status)])
            assert 1 in db.column("SELECT id FROM raw.t")
    assert db.rows("SELECT id, rev FROM raw.t ORDER BY 1") == [(1, 2), (2, 2)]


@pytest.mark.parametrize(
    "later", [Select("id"), Rename("status", "state"), Replace("status", "e", "E"), lambda batch: batch]
)
def test_a_row_leaves_though_the_table_does_not_hold_the_value_that_was_filtered(db, later):
    options = {"write_mode": "merge", "key": "id", "steps": [NOT_CANCELLED, later]}
    load([order(1, "open"), order(2, "open")], **options)
    load([order(1, "cancelled")], **options)
    assert db.column("SELECT id FROM raw.t") == [2]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([Replace("status", "open", "Open")], [Replace("status", "paid", "Paid")]),
        ([Replace("status", "open", "Open")], []),
        ([Select("id", "rev")], [Select("id", "rev")]),
    ],
)
def test_another_filters_rows_stay_though_later_steps_rewrite_or_drop_the_value(db, first, second):
    options = {"write_mode": "merge", "key": "id", "newest_by": "rev"}
    load([order(1, "open"), order(2, "paid")], steps=[Filter("status", "==", "open"), *first], **options)
    load([order(1, "open", 2), order(2, "paid")], steps=[Filter("status", "==", "paid"), *second], **options)
    assert db.column("SELECT id FROM raw.t ORDER BY 1") == [1, 2]


def test_a_row_that_the_filter_cannot_read_is_rejected_and_stays(db):
    options = {"write_mode": "merge", "key": "id", "steps": [Filter("n", ">", 0)], "types": {"n": "text"}}
    load([{"id": 1, "n": "5"}, {"id": 2, "n": "5"}], **options)
    load([{"id": 1, "n": "five"}, {"id": 2, "n": "0"}], max_bad_rows=1, **options)
    assert db.column("SELECT id FROM raw.t") == [1]


HISTORY = {"write_mode": "history", "key": "id", "types": {"n": "integer"}, "max_bad_rows": 2}
CURRENT = "SELECT id FROM raw.t WHERE valid_to IS NULL ORDER BY 1"


def test_history_keeps_no_version_that_the_same_read_saw_leave_the_filter(db):
    def read(*orders):
        ExtractPythonOperator(
            task_id="load",
            python_callable=lambda start: list(orders),
            incremental=Incremental("rev"),
            steps=[NOT_CANCELLED],
            children="lines",
            table="raw.t",
            write_mode="history",
            key="id",
        ).execute({})

    read(order(1, "open", 1, lines=["a"]), order(2, "open", 2, lines=["b"]))
    read(order(1, "paid", 3, lines=["c"]), order(1, "cancelled", 4), order(3, "open", 5), order(3, "cancelled", 6))
    assert db.rows("SELECT id, rev, valid_from < valid_to FROM raw.t ORDER BY rev") == [(1, 1, True), (2, 2, None)]
    assert db.column("SELECT value FROM raw.t__lines ORDER BY 1") == ["a", "b"]


def test_history_does_not_close_a_rejected_row_as_gone(db):
    load([{"id": id_, "n": 1} for id_ in (1, 2, 3)], **HISTORY)
    summary = load([{"id": 1, "n": 1}, {"id": 2, "n": 1.5}, {"id": None}], **HISTORY)
    assert (db.column(CURRENT), summary["rows_deleted"]) == ([1, 2], 1)


def test_history_closes_no_row_while_a_rejected_ones_key_is_unknown(db, caplog):
    load([{"id": id_, "n": 1} for id_ in (1, 2)], **HISTORY)
    load_source(Extract([page([{"id": 1, "n": 2}]), BadRow("line 2", None, None, "cut short", '["2"]')]), **HISTORY)
    assert db.rows("SELECT id, n FROM raw.t WHERE valid_to IS NULL ORDER BY 1") == [(1, 2), (2, 1)]
    assert "closes no row as gone" in caplog.text


@pytest.mark.parametrize("later", [Replace("id", "a", "A"), Hash("id", into="id")])
def test_history_does_not_close_a_row_that_was_rejected_before_its_key_was_rewritten(db, later):
    for value in ("1", "one"):
        load([{"id": "a", "n": value}, {"id": "b", "n": "1"}], steps=[ToNumber("n"), later], **HISTORY)
    assert len(db.column(CURRENT)) == 2
