"""A reload of many rows indexes them and may merge them with the stored ones. Its result is that of a small one."""

import pytest

from airflow_provider_flows import TransformSqlOperator

ROWS = 21_000
KEYS = {"in order": "n", "scattered": "n * 7919 % 1000003", "text": "lpad(n::text, 6, '0')"}


def rows_of(key, load):
    """Each load drops and adds some keys, and changes a value, a null or only the decimal places of some others."""
    return f"""SELECT {key} AS id, CASE WHEN n % 100 <> {load} THEN 'a' END AS note,
                      CASE WHEN n % 100 = 50 + {load} THEN 1.00 ELSE 1.0 END AS amount
               FROM generate_series(1 + 100 * {load}, {ROWS} + 100 * {load}) AS n"""


def transform(select, **options):
    summary = TransformSqlOperator(task_id="t", table="raw.t", sql=select, key="id", **options).execute({})
    return tuple(summary[f"rows_{name}"] for name in ("inserted", "updated", "deleted"))


@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
@pytest.mark.parametrize("write_mode", ["replace", "merge", "history"])
def test_only_the_rows_that_differ_are_written(db, write_mode, key):
    transform(rows_of(key, 0), write_mode=write_mode)
    for load in (1, 2):
        db.execute("ANALYZE raw.t")
        changed = 4 * (ROWS - 100) // 100
        assert transform(rows_of(key, load), write_mode=write_mode) == (100, changed, 100 * (write_mode != "merge"))
    current = "SELECT id, note, amount::text FROM raw.t" + " WHERE valid_to IS NULL" * (write_mode == "history")
    source = f"SELECT id, note, amount::text FROM ({rows_of(key, 2)}) AS _"
    assert db.rows(f"{source} EXCEPT {current}") == []
    assert db.value(f"SELECT count(*) FROM ({current}) AS _") == ROWS + 200 * (write_mode == "merge")


def test_the_last_of_two_rows_with_one_key_wins(db):
    select = f"SELECT n AS id, 'first' AS note FROM generate_series(1, {ROWS}) AS n"
    transform(select)
    db.execute("ANALYZE raw.t")
    assert transform(f"{select} UNION ALL SELECT 7, 'last'") == (0, 1, 0)
    assert db.column("SELECT id FROM raw.t WHERE note = 'last'") == [7]


def test_a_change_of_case_is_a_change_under_a_collation_that_ignores_case(db):
    if not db.value("SELECT count(*) FROM pg_collation WHERE collprovider = 'i'"):
        pytest.skip("this PostgreSQL has no ICU")
    db.execute(
        """CREATE COLLATION any_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
           CREATE SCHEMA raw; CREATE TABLE raw.t (id int PRIMARY KEY, name text COLLATE any_case)"""
    )
    loads = [transform(f"SELECT 1 AS id, '{name}'::text AS name") for name in ("ann", "ann", "Ann")]
    assert loads == [(1, 0, 0), (0, 0, 0), (0, 1, 0)]
