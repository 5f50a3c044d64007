"""`only_new` and `file_column`, on a disk, on S3 and on SFTP."""

import logging
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pytest
from airflow.sdk.exceptions import AirflowFailException
from airflow.sdk.io import attach
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem
from pyarrow import parquet

from airflow_provider_flows import ConfigError, Drop, ExtractFileOperator, Rename, Select, ToNumber, TransientError
from tests.files import extract, zipped


@dataclass
class Folder:
    """`url` is what a task is given, and `address` what the file column shows."""

    filesystem: AbstractFileSystem
    root: str
    url: str
    address: str

    def put(self, name, content):
        self.filesystem.pipe(f"{self.root}/{name}", content.encode() if isinstance(content, str) else content)

    def load(self, pattern="**/*.csv", **options):
        return extract(f"{self.url}/{pattern}", only_new=True, **options)


@pytest.fixture
def disk(db, tmp_path):
    root = tmp_path / "in"
    root.mkdir()
    return Folder(LocalFileSystem(auto_mkdir=True), str(root), str(root), str(root))


@pytest.fixture(params=["disk", "s3", "sftp"])
def folder(request, disk):
    if request.param == "s3":
        return Folder(request.getfixturevalue("bucket"), "lake/in", "s3://moto@lake/in", "s3://lake/in")
    if request.param == "sftp":
        url = request.getfixturevalue("connect")()
        return Folder(disk.filesystem, disk.root, f"{url}/in", f"sftp://127.0.0.1{disk.root}")
    return disk


@pytest.fixture
def meanwhile():
    """meanwhile(action) runs it once, when the next load has read the rows of its first file."""
    actions = []

    def run_action(record):
        if actions:
            actions.pop()()
        return True

    logger = logging.getLogger("airflow_provider_flows.formats.decoder")
    logger.addFilter(run_action)
    yield actions.append
    logger.removeFilter(run_action)


def numbers(db):
    return db.column("SELECT n FROM raw.t ORDER BY n")


def test_new_and_changed_files_are_loaded_and_the_others_are_left_alone(db, folder):
    def load():
        return folder.load(file_column="file")["rows_read"]

    assert load() == 0
    folder.put("a.csv", "n\n1\n1\n")
    folder.put("day=2/b.csv", "n\n2\n")
    assert load() == 3
    folder.put("day=2/b.csv", "n\n3\n")  # This has the same size, and comes at once.
    folder.put("c.csv", "n\n4\n")
    folder.filesystem.rm(f"{folder.root}/a.csv")
    assert [load(), load()] == [2, 0]
    rows = [(1, None, "a.csv"), (1, None, "a.csv"), (3, 2, "day=2/b.csv"), (4, None, "c.csv")]
    assert db.rows("SELECT n, day, file FROM raw.t ORDER BY n") == [
        (n, day, f"{folder.address}/{name}") for n, day, name in rows
    ]


def test_another_spelling_of_the_same_files_does_not_double_their_rows(db, folder):
    scheme, _, rest = folder.url.rpartition("://")
    if scheme == "s3":
        attach("s3a", "moto", fs=attach("s3", "moto").fs)
    others = {"s3": [f"s3a://{rest}"], "sftp": [f"ssh://{rest}"], "": [f"file://{rest}", f"{rest}/../in", f"{rest}/."]}
    for number, url in enumerate([folder.url, *others[scheme], folder.url]):
        folder.put("a.csv", f"n\n{number}\n")
        extract(f"{url}/*.csv", only_new=True)
        assert db.rows("SELECT n, _source_file FROM raw.t") == [(number, f"{folder.address}/a.csv")]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_file_whose_path_is_not_utf8_is_loaded_once(db, disk):
    disk.put(os.fsdecode(b"shop=caf\xe9/\xe9.csv"), "n\n1\n")
    assert [disk.load()["rows_read"] for _ in range(2)] == [1, 0]


def test_a_missing_folder_or_bucket_is_no_success(folder):
    with pytest.raises(TransientError):
        extract(f"{folder.url.removesuffix('/in')}-gone/in/*.csv", only_new=True)


def test_a_missing_folder_may_be_allowed(disk):
    assert disk.load("2026-01-01/*.csv", allow_empty=True)["rows_read"] == 0


def test_a_file_that_changes_during_the_read_fails_the_load_or_is_read_again(db, folder, meanwhile):
    folder.put("a.csv", "n\n1\n")
    meanwhile(lambda: folder.put("a.csv", "n\n2\n"))
    if folder.url.startswith("s3"):  # An object is replaced whole, so what was read is a version of it.
        folder.load()
        assert numbers(db) == [1]
    else:
        with pytest.raises(TransientError, match=r"a\.csv changed while it was read"):
            folder.load()
        assert db.tables() == []
    folder.load()
    assert numbers(db) == [2]


def test_a_file_that_changes_between_the_listing_and_its_turn_is_not_missed(db, disk, meanwhile):
    disk.put("a.csv", "n\n1\n")
    disk.put("b.csv", "n\n2\n")
    meanwhile(lambda: disk.put("b.csv", "n\n3\n"))
    assert [disk.load()["rows_read"] for _ in range(2)] == [2, 0]
    assert numbers(db) == [1, 3]


def test_old_times_hide_neither_a_late_file_nor_a_changed_one(db, disk):
    def put_old(name, content):
        disk.put(name, content)
        os.utime(f"{disk.root}/{name}", (1e9, 1e9))

    disk.put("b.csv", "n\n1\n")
    disk.load()
    for content in ("n\n2\n", "n\n3\n"):
        put_old("a.csv", content)
        assert disk.load()["rows_read"] == 1
    assert numbers(db) == [1, 3]


def test_a_linked_file_changes_with_its_target(db, disk, tmp_path):
    Path(disk.root, "a.csv").symlink_to(tmp_path / "target")
    for number in (1, 2):
        (tmp_path / "target").write_text(f"n\n{number}\n")
        disk.load()
        assert numbers(db) == [number]


@pytest.mark.parametrize("write_mode", ["merge", "history"])
def test_with_a_key_files_merge_and_one_that_is_sent_again_undoes_nothing(db, disk, write_mode):
    for name, rows in [("1.csv", "1,old\n2,kept"), ("2.csv", "1,new"), ("1.csv", "1,old\n2,kept")]:
        disk.put(name, f"id,state\n{rows}\n")
        disk.load(key="id", write_mode=write_mode)
    current = "WHERE valid_to IS NULL" if write_mode == "history" else ""
    assert db.rows(f"SELECT id, state FROM raw.t {current} ORDER BY id") == [(1, "new"), (2, "kept")]
    assert "_source_file" not in db.types("raw.t")


def test_a_changed_zip_replaces_the_rows_of_all_its_members(db, disk):
    disk.put("x.zip", zipped({"a.csv": "n\n1\n", "b.csv": "n\n2\n", "c.csv": "n\n3\n"}))
    disk.put("y.zip", zipped({"a.csv": "n\n4\n"}))
    disk.load("*.zip/*.csv")
    disk.put("x.zip", zipped({"a.csv": "n\n5\n", "c.csv": "n\n"}))
    assert disk.load("*.zip/*.csv")["rows_read"] == 1
    assert db.rows("SELECT n, _source_file FROM raw.t ORDER BY n") == [
        (4, f"{disk.root}/y.zip/a.csv"),
        (5, f"{disk.root}/x.zip/a.csv"),
    ]


def test_a_change_anywhere_in_a_file_that_is_read_in_parts_is_seen(db, disk):
    for last in (1, 2):
        parquet.write_table(pa.table({"n": [*range(-50_000, 0), last]}), f"{disk.root}/a.parquet", compression="none")
        disk.load("*.parquet")
        assert db.rows("SELECT count(*), max(n) FROM raw.t") == [(50_001, last)]


def test_children_go_with_the_rows_of_their_file(db, disk):
    for name, tag in [("a.json", "x"), ("b.json", "y"), ("a.json", "z")]:
        disk.put(name, f'[{{"file": "own", "tags": ["{tag}"]}}]')
        disk.load("*.json", children=True, file_column="file")
    assert db.column("SELECT value FROM raw.t__tags ORDER BY 1") == ["y", "z"]
    assert db.column("SELECT file_2 FROM raw.t") == ["own"] * 2


def test_each_partition_has_its_own_files(db, disk):
    disk.put("a.csv", "n\n1\n")
    for tenant in ("north", "south"):
        disk.load(partition={"tenant": tenant})
    disk.put("a.csv", "n\n2\n")
    disk.load(partition={"tenant": "north"})
    assert db.rows("SELECT tenant, n FROM raw.t ORDER BY 1") == [("north", 2), ("south", 1)]


@pytest.mark.parametrize("statement", ["TRUNCATE raw.t", "DROP TABLE raw.t", "DELETE FROM _flows.cursors"])
def test_a_table_that_lost_its_rows_or_its_state_is_loaded_again_once(db, disk, statement):
    disk.put("a.csv", "n\n1\n")
    disk.load()
    db.execute(statement)
    assert [disk.load()["rows_read"] for _ in range(2)] == [1, 0]
    assert numbers(db) == [1]


def test_a_resync_another_glob_and_other_options_duplicate_nothing(db, disk, flows, monkeypatch):
    disk.put("a.csv", "n\n1\n")
    disk.load()
    assert flows("reset", "raw.t", "--resync").code == 0
    assert [disk.load()["rows_read"] for _ in range(2)] == [1, 0]
    assert disk.load(decimal=",")["rows_read"] == 1
    monkeypatch.chdir(disk.root)
    assert extract("a.csv", only_new=True)["rows_read"] == 1
    assert numbers(db) == [1]


def test_a_bad_file_marks_none_as_loaded(db, disk):
    disk.put("a.csv", "n,m\n1,1\n")
    disk.load()
    disk.put("b.csv", "n,m\n2,2\n")
    disk.put("c.csv", "n,m\n3,3\n4\n")
    with pytest.raises(AirflowFailException, match=r"c\.csv"):
        disk.load()
    disk.put("c.csv", "n,m\n3,3\n")
    disk.load()
    assert numbers(db) == [1, 2, 3]


@pytest.mark.parametrize("options", [{}, {"key": "id"}])
@pytest.mark.parametrize("newer", ["1,2", "1,1"])
def test_a_slow_run_puts_no_older_file_over_a_newer_runs(db, disk, meanwhile, options, newer):
    def newer_run():
        disk.put("a.csv", f"id,n\n{newer}\n")
        disk.load(**options)

    disk.put("0.csv", "id,n\n0,0\n")
    disk.load(**options)
    disk.put("a.csv", "id,n\n1,1\n")
    disk.put("b.csv", "id,n\n2,5\n")
    meanwhile(lambda: meanwhile(newer_run))  # The slow run has then finished with a.csv.
    for _ in range(2):
        disk.load(**options)
        assert numbers(db) == [0, int(newer[-1]), 5]


def test_a_select_keeps_the_file_column_and_a_step_that_changes_it_fails(db, disk):
    for number in (1, 2):
        disk.put("a.csv", f"n,m\n{number},0\n")
        disk.load(steps=[Select("n")])
    assert numbers(db) == [2]
    with pytest.raises(AirflowFailException, match="_source_file"):
        disk.load(steps=[Rename("_source_file", "origin")])


def test_a_first_load_without_the_file_column_is_refused(db, disk):
    disk.put("a.csv", "n\n1\n")
    with pytest.raises(AirflowFailException, match="'_source_file', and a step has removed"):
        disk.load(steps=[lambda rows: rows.select(["n"])])
    assert db.tables() == []


def test_many_small_files_keep_their_order_their_formats_and_their_lines(db, disk):
    for number in range(150):
        disk.put(f"{number:03}.csv", f"n;x\n{number};1,5\n" if number % 70 == 0 else f'n,x\n{number},"1,500.0"\n')
    disk.put("100.csv", "n,x\n100,1500\noops,1\n")
    disk.load(types={"n": "integer"}, max_bad_rows=1, steps=[ToNumber("x")])
    assert db.column("SELECT position FROM _flows.rejected_rows") == [f"{disk.root}/100.csv line 3"]
    assert db.rows("SELECT n, x::float, _source_file FROM raw.t ORDER BY n") == [
        (n, 1.5 if n % 70 == 0 else 1500, f"{disk.root}/{n:03}.csv") for n in range(150)
    ]


def test_a_table_whose_rows_name_no_file_is_not_doubled(db, disk):
    disk.put("a.csv", "n\n1\n")
    extract(f"{disk.root}/*.csv")
    with pytest.raises(AirflowFailException, match="Empty the table"):
        disk.load()


def test_rows_that_a_full_refresh_left_without_a_file_are_not_doubled(db, disk):
    disk.put("a.csv", "n\n1\n")
    disk.load()
    extract(f"{disk.root}/*.csv")
    with pytest.raises(AirflowFailException, match="no value in '_source_file'"):
        disk.load()
    assert numbers(db) == [1]


def test_file_column_works_without_only_new_and_for_any_name(db, disk):
    disk.put("{a}'%s\udcff.csv", "n\n1\n")
    extract(f"{disk.root}/*.csv", file_column="Source File")
    assert db.column('SELECT "Source File" FROM raw.t') == [f"{disk.root}/{{a}}'%s\\udcff.csv"]


def test_the_hundredth_load_reads_and_writes_only_its_own_file(db, disk):
    for number in range(100):
        disk.put(f"{number}.csv", f"n\n{number}\n")
        summary = disk.load()
        assert (summary["rows_read"], summary["rows_inserted"], summary["rows_deleted"]) == (1, 1, 0)
    assert numbers(db) == list(range(100))


def test_a_run_over_many_files_opens_only_the_new_ones(db, disk):
    known = int(os.environ.get("FLOWS_FILES", "200"))
    for number in range(known):
        disk.put(f"{number}.csv", f"n\n{number}\n")
    disk.load()
    for number in range(5):
        disk.put(f"new{number}.csv", "n\n-1\n")
    opened = []
    # An audit hook cannot be removed, but no later test opens a file in this folder.
    sys.addaudithook(lambda event, args: event == "open" and str(args[0]).startswith(disk.root) and opened.append(1))
    assert (disk.load()["rows_inserted"], len(opened)) == (5, 5)
    assert len(numbers(db)) == known + 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"write_mode": "replace"}, "neither write_mode='replace' nor batch"),
        ({"write_mode": "append", "batch": "b"}, "neither write_mode='replace' nor batch"),
        ({"file_column": "f", "steps": [Drop("f")]}, "No step may hide it"),
        ({"file_column": "_load_id"}, "another purpose"),
        ({"file_column": True}, "a column's name"),
        ({"path": "https://example.com/export.csv?day=1"}, "query is never stored"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message):
    with pytest.raises(ConfigError, match=message):
        ExtractFileOperator(task_id="t", table="raw.t", only_new=True, **{"path": "*.csv", **options})
