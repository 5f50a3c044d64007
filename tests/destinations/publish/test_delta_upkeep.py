"""A Delta table over many publications: deletes, unchanged rows, and the number of its files."""

import faulthandler
import os
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from airflow.sdk.exceptions import AirflowFailException

from airflow_provider_flows import ExtractPythonOperator
from tests.loading import load

deltalake = pytest.importorskip("deltalake")

APPENDS = int(os.environ.get("FLOWS_DELTA_APPENDS", 60))


@pytest.fixture
def merge(delta, db):
    """Merge a warehouse table, and return the numbers of inserted, updated, deleted and unchanged rows."""
    db.execute("CREATE TABLE t AS SELECT id, 'old' AS v FROM generate_series(1, 5) AS id")

    def run(source_table="public.t", key="id", **options):
        summary = delta.publish(source_table=source_table, write_mode="merge", key=key, **options)
        return [summary[f"rows_{kind}"] for kind in ("inserted", "updated", "deleted", "unchanged")]

    return run


def ids(delta):
    return sorted(row["id"] for row in delta.rows())


def version(delta):
    return deltalake.DeltaTable(delta.path).version()


def row_groups(delta):
    return [pq.read_metadata(file).num_row_groups for file in deltalake.DeltaTable(delta.path).file_uris()]


@pytest.mark.parametrize("key", ["id", ["code", "id"]])
def test_a_merge_follows_its_table_through_many_changes(delta, db, merge, key):
    db.execute("ALTER TABLE t ADD code text GENERATED ALWAYS AS (md5(id::text)) STORED")
    chance = random.Random(1)
    merge(key=key)
    for step in range(12):
        gone, changed = chance.sample(db.column("SELECT id FROM t ORDER BY 1"), 2)
        inserted, updated, deleted = (chance.random() < share for share in (0.8, 0.5, 0.6))
        if inserted:
            db.execute(f"INSERT INTO t VALUES ({chance.choice([-1, 1]) * (10 + step)}, NULL)")
        if updated:
            db.execute(f"UPDATE t SET v = '{step}' WHERE id = {changed}")
        if deleted:
            db.execute(f"DELETE FROM t WHERE id = {gone}")
        expected = db.dicts("TABLE t ORDER BY id")
        assert merge(key=key) == [inserted, updated, deleted, len(expected) - inserted - updated]
        assert sorted(delta.rows(), key=lambda row: row["id"]) == expected


@pytest.mark.parametrize("write_mode", ["replace", "merge"])
def test_rows_that_are_marked_as_deleted_go(delta, db, merge, write_mode):
    db.execute("ALTER TABLE t ADD _deleted_at timestamptz")
    for marked, expected in [(1, [2, 3, 4, 5]), (3, [1, 2, 4, 5])]:
        db.execute(f"UPDATE t SET _deleted_at = CASE id WHEN {marked} THEN now() END")
        delta.publish(source_table="public.t", write_mode=write_mode, key="id")
        assert ids(delta) == expected


def test_the_children_of_a_marked_row_go_too(delta, db):
    def load(*rows):
        options = {"key": "id", "write_mode": "merge", "deleted_when": "gone", "on_delete": "mark", "children": True}
        ExtractPythonOperator(task_id="t", python_callable=lambda: rows, table="raw.t", **options).execute({})
        delta.publish(source_table="raw.t__lines")

    load({"id": 1, "lines": [{"sku": "a"}]}, {"id": 2, "lines": [{"sku": "b"}]})
    load({"id": 1, "gone": True})
    assert [row["sku"] for row in delta.rows()] == ["b"]


def test_a_key_picks_the_current_version_of_a_history(delta, db):
    for rows in ([{"id": 1, "v": "old"}, {"id": 2, "v": "old"}], [{"id": 1, "v": "new"}]):
        load(rows, write_mode="history", key="id")
        db.execute("UPDATE raw.t SET v = v WHERE valid_to IS NOT NULL")  # The closed versions now come last.
        delta.publish(source_table="raw.t", write_mode="merge", key="id")
    assert [(row["id"], row["v"]) for row in delta.rows()] == [(1, "new")]
    delta.publish(source_table="raw.t", write_mode="merge", key=["id", "valid_from"])
    assert ids(delta) == [1, 1, 2]


def test_a_key_picks_the_children_of_the_current_versions(delta, db):
    for lines in ([{"id": 1, "v": "old"}, {"id": 2, "v": "old"}], [{"id": 1, "v": "new"}]):
        load([{"id": 1, "lines": lines}], write_mode="history", key="id", children=True)
        db.execute("UPDATE raw.t__lines SET v = v WHERE v = 'old'")  # The closed versions' children now come last.
        delta.publish(source_table="raw.t__lines", write_mode="merge", key="id")
    assert [(row["id"], row["v"]) for row in delta.rows()] == [(1, "new")]
    delta.publish(source_table="raw.t__lines", write_mode="merge", key=["_parent_row_id", "_index"])
    assert ids(delta) == [1, 1, 2]


@pytest.mark.parametrize("key", ["_row_id", "_parent_row_id"])
def test_a_sources_field_with_the_name_of_a_row_id_picks_the_current_version(delta, db, key):
    for rows in ([{key: 1, "v": "old"}, {key: 2, "v": "old"}], [{key: 1, "v": "new"}]):
        load(rows, write_mode="history", key=key)
        db.execute("UPDATE raw.t SET v = v WHERE valid_to IS NOT NULL")  # The closed versions now come last.
        delta.publish(source_table="raw.t", write_mode="merge", key=key)
    assert [(row[key], row["v"]) for row in delta.rows()] == [(1, "new")]


@pytest.mark.parametrize("table", ["raw.t", "raw.t__lines"])
def test_a_row_id_as_the_key_gives_all_versions(delta, db, table):
    for version in (1, 2):
        load([{"id": 1, "lines": [{"id": 1, "v": version}]}], write_mode="history", key="id", children=True)
    delta.publish(source_table=table, write_mode="merge", key="_row_id")
    assert ids(delta) == [1, 1]


def test_an_emptied_table_wipes_nothing_unless_allowed(delta, db, merge):
    merge()
    db.execute("TRUNCATE t")
    with pytest.raises(AirflowFailException, match="allow_empty"):
        merge()
    assert len(ids(delta)) == 5
    assert (merge(allow_empty=True), ids(delta)) == ([0, 0, 5, 0], [])


def test_a_merge_deletes_no_row_that_came_from_elsewhere(delta, db, merge):
    db.execute("CREATE TABLE other AS SELECT 9 AS id, 'other' AS v")
    for _ in range(2):
        merge()
        merge("public.other")
    deltalake.write_deltalake(
        delta.path, pa.table({"id": pa.array([8], pa.int32())}), mode="append", schema_mode="merge"
    )
    db.execute("UPDATE t SET v = 'new' WHERE id = 1")
    assert (merge(), ids(delta)) == ([0, 1, 0, 4], [1, 2, 3, 4, 5, 8, 9])


def test_a_table_that_equals_its_source_follows_deletes_from_then_on(delta, db, merge):
    deltalake.write_deltalake(delta.path, pa.table({"id": pa.array(range(1, 6), pa.int32()), "v": ["old"] * 5}))
    files = deltalake.DeltaTable(delta.path).file_uris()
    assert merge() == [0, 0, 0, 5]
    assert deltalake.DeltaTable(delta.path).file_uris() == files
    db.execute("DELETE FROM t WHERE id = 5")
    assert (merge(), ids(delta)) == ([0, 0, 1, 4], [1, 2, 3, 4])


def test_maintenance_by_another_program_keeps_deletes_coming(delta, db, merge):
    merge()
    db.execute("INSERT INTO t VALUES (6, 'new')")
    merge()
    table = deltalake.DeltaTable(delta.path)
    table.optimize.compact()
    table.vacuum(retention_hours=0, dry_run=False, enforce_retention_duration=False)
    table.alter.set_table_properties({"delta.logRetentionDuration": "interval 60 days"})
    db.execute("DELETE FROM t WHERE id = 1")
    assert merge() == [0, 0, 1, 5]


@pytest.mark.parametrize("options", [{}, {"write_mode": "append"}, {"write_mode": "merge", "key": "id"}])
def test_an_unchanged_table_writes_nothing(delta, db, options):
    db.execute("CREATE TABLE t AS SELECT id, 'NaN'::float8 AS f, '' AS v FROM generate_series(1, 3) AS id")
    delta.publish(source_table="public.t", **options)
    summary = delta.publish(source_table="public.t", **options)
    assert (summary["rows_written"], summary["rows_unchanged"], version(delta)) == (0, 3, 0)
    db.execute("UPDATE t SET v = NULL")
    delta.publish(source_table="public.t", **options)
    assert [row["v"] for row in delta.rows()] == [None] * 3


def test_each_append_that_is_run_again_without_rows_answers_for_its_own(delta):
    def append(run, where="true", **options):
        return delta.publish(f"SELECT {run} AS id WHERE {where}", write_mode="append", run_id=str(run), **options)

    append(1), append(2), append(3)
    append(1, "false", allow_empty=True)
    with pytest.raises(AirflowFailException, match="allow_empty"):
        append(2, "false")
    assert (append(2, "false", allow_empty=True)["rows_deleted"], ids(delta)) == (1, [3])


def test_a_table_with_a_primary_key_is_merged_by_that_or_by_another_key(delta, db, merge):
    db.execute("ALTER TABLE t ADD PRIMARY KEY (id)")
    assert merge() == [5, 0, 0, 0]
    db.execute("UPDATE t SET v = 'new' WHERE id = 2; DELETE FROM t WHERE id = 3")
    assert merge() == [0, 1, 1, 3]
    summary = delta.publish("SELECT id / 4 AS id FROM t ORDER BY t.id", key="id")
    assert (summary["rows_read"], ids(delta)) == (4, [0, 1])


def test_a_nan_is_no_change(delta):
    rows = "SELECT id, 'NaN'::float8 AS f FROM generate_series(1, {}) AS id"
    delta.publish(rows.format(2), write_mode="merge", key="id")
    summary = delta.publish(rows.format(3), write_mode="merge", key="id")
    assert (summary["rows_inserted"], summary["rows_updated"], summary["rows_unchanged"]) == (1, 0, 2)


def test_an_unchanged_table_is_published_again_after_another_program_has_written(delta):
    delta.publish("SELECT 1 AS id")
    deltalake.DeltaTable(delta.path).delete()
    delta.publish("SELECT 1 AS id")
    assert ids(delta) == [1]


def test_a_merge_rewrites_only_the_files_that_hold_changes(delta, db, merge):
    merge()
    [first_file] = deltalake.DeltaTable(delta.path).file_uris()
    for change in ["INSERT INTO t VALUES (6, 'a'), (7, 'a')", "UPDATE t SET v = 'b' WHERE id = 6"]:
        db.execute(change)
        merge()
    assert first_file in deltalake.DeltaTable(delta.path).file_uris()
    before = version(delta)
    delta.publish("SELECT 7 AS id, 'a' AS v", write_mode="merge", key="id")
    assert version(delta) == before


def test_a_new_column_without_values_is_added(delta, db, merge):
    merge()
    db.execute("ALTER TABLE t ADD note text")
    assert merge() == [0, 0, 0, 5]
    assert [row["note"] for row in delta.rows()] == [None] * 5


@pytest.mark.timeout(300 + APPENDS)
def test_appends_are_compacted(delta):
    """FLOWS_DELTA_APPENDS sets how many."""
    faulthandler.cancel_dump_traceback_later()  # It would end pytest long before the timeout above.
    for run in range(APPENDS):
        delta.publish(f"SELECT {run} AS id", write_mode="append", run_id=str(run))
    delta.publish("SELECT -1 AS id", write_mode="append", run_id="0")
    assert len(row_groups(delta)) <= sum(row_groups(delta)) <= 50
    assert ids(delta) == [-1, *range(1, APPENDS)]


def test_a_row_group_is_large(delta):
    delta.publish("SELECT generate_series(1, 1100000) AS id")
    assert row_groups(delta) == [1]


def test_a_table_with_column_mapping_is_compacted(delta, monkeypatch):
    monkeypatch.setattr("airflow_provider_flows.destinations.delta.layout.MOST_SMALL_FILES", 2)
    for run in range(3):
        delta.publish(f'SELECT {run} AS "Order Id"', write_mode="append", run_id=str(run), fabric_limits=True)
    table = deltalake.DeltaTable(delta.path)
    rows = deltalake.QueryBuilder().register("t", table).execute("SELECT * FROM t ORDER BY 1").read_all()
    assert (pa.table(rows)["Order Id"].to_pylist(), len(table.file_uris())) == ([0, 1, 2], 1)
