"""Old loads and rejected rows are pruned, and older data still never lands on newer."""

import pytest
from airflow.sdk.exceptions import AirflowFailException

from tests.ui.loading import age, load


def load_day(day, table="raw.t", **options):
    """Each scheduled run asks for its own day."""
    return load(table, [{"id": 1, "day": day}], run=f"scheduled__{day}", day=day, request=f"day {day}", **options)


def runs(db, table="raw.t"):
    return db.column("SELECT run_id FROM _flows.loads WHERE table_name = %s ORDER BY id", [table])


def test_loads_and_rejected_rows_go_after_90_days(db):
    def reject(number):
        load("raw.t", [{"id": 1}, {"id": f"bad {number}"}], run=f"manual__{number}", **options)

    options = {"types": {"id": "bigint"}, "max_bad_rows": 1}
    for number in range(5):
        reject(number), load("raw.other", run=f"manual__{number}")
    age(db, "89 days")
    reject(5)
    assert len(runs(db)) == 6
    age(db, "2 days")
    reject(6)

    # The first made the table, and so is a part of the schema's history.
    assert runs(db) == ["manual__0", "manual__4", "manual__5", "manual__6"]
    assert db.column("SELECT value FROM _flows.rejected_rows ORDER BY 1") == ["bad 5", "bad 6"]
    assert len(runs(db, "raw.other")) == 5


def test_a_cleared_run_whose_load_was_pruned_still_gives_way_to_later_periods(db):
    for day in range(1, 8):
        load_day(day)
    age(db, "100 days")
    load("raw.t", [{"id": 1, "day": 8}])
    assert "scheduled__3" not in runs(db)

    assert load_day(3)["superseded"]
    assert db.column("SELECT day FROM raw.t") == [8]


def test_a_cleared_merge_whose_load_was_pruned_changes_no_newer_row(db):
    merge = {"write_mode": "merge", "key": "id"}
    for day in range(1, 8):
        load_day(day, **merge)
    age(db, "100 days")
    db.execute("UPDATE _flows.load_keys SET keep_until = keep_until - interval '100 days'")
    load("raw.t", [{"id": 2, "day": 8}], **merge)
    assert "scheduled__3" not in runs(db)

    with pytest.raises(AirflowFailException, match="a run for a later period may have written"):
        load_day(3, **merge)


def test_each_partitions_last_load_and_the_loads_of_appended_rows_stay(db):
    for day in range(1, 6):
        load_day(day, "raw.appended", write_mode="append")
        load("raw.t", run=f"manual__{day}", partition={"shop": str(day)})
    age(db, "100 days")
    load_day(6, "raw.appended", write_mode="append"), load("raw.t", partition={"shop": "6"})

    assert (len(runs(db, "raw.appended")), len(runs(db))) == (6, 6)


def test_a_full_read_stays_although_incremental_ones_followed_it(db):
    """Only a full read makes an older run of a history write nothing."""
    history = {"write_mode": "history", "key": "id"}
    for day in range(1, 8):
        load_day(day, **history)
    db.execute("UPDATE _flows.loads SET partial = true WHERE run_id > 'scheduled__4'")
    age(db, "100 days")
    load_day(8, **history)
    db.execute("UPDATE _flows.loads SET partial = true WHERE run_id = 'scheduled__8'")

    assert load_day(2, **history)["superseded"]


def test_the_empty_loads_of_a_mapped_append_stay(db):
    load("raw.t", write_mode="append")
    for index in range(4):
        load("raw.t", [], run="manual__mapped", index=index, write_mode="append")
    age(db, "100 days")
    load("raw.t", run="manual__2", write_mode="append")

    assert runs(db).count("manual__mapped") == 4


@pytest.mark.parametrize("pruned_by", ["the next day's load of any table", "reset"])
def test_the_deleted_keys_of_a_dropped_table_go(db, flows, pruned_by):
    tables = ["raw.dropped", "raw.emptied", "raw.renamed", "raw.reset"]
    for table in tables:
        load(table, [{"id": 1}, {"id": 2, "gone": True}], write_mode="merge", key="id", deleted_when="gone")
    db.execute("DROP TABLE raw.dropped; TRUNCATE raw.emptied; ALTER TABLE raw.renamed RENAME TO renamed_2")

    if pruned_by == "reset":
        assert flows("reset", "raw.reset").code == 0
    else:
        load("raw.other")
    kept = db.column("SELECT table_name FROM _flows.deleted_keys ORDER BY 1")
    assert kept == ["raw.emptied", "raw.renamed_2", "raw.reset"]


def test_the_rejected_rows_of_a_dropped_table_go_after_90_days(db):
    load("raw.t", [{"id": 1}, {"id": "bad"}], types={"id": "bigint"}, max_bad_rows=1)
    db.execute("DROP TABLE raw.t")
    for by, left in [("89 days", 1), ("2 days", 0)]:
        age(db, by)
        load("raw.other")
        assert db.value("SELECT count(*) FROM _flows.rejected_rows") == left


def test_the_failed_loads_of_a_table_that_never_loads_go_after_a_week(db):
    def fail():
        with pytest.raises(AirflowFailException):
            load("raw.broken", [{"id": "bad"}], types={"id": "bigint"})

    fail()
    db.execute("UPDATE _flows.running_loads SET started_at = now() - interval '8 days'")
    fail(), load("raw.other")
    assert db.column("SELECT started_at > now() - interval '1 day' FROM _flows.running_loads") == [True]
