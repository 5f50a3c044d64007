"""`partition` confines a load to the rows of one tenant or one day."""

from concurrent.futures import ThreadPoolExecutor
from datetime import date
from enum import Enum
from types import SimpleNamespace

import pytest
from airflow.sdk import DAG
from airflow.sdk.exceptions import AirflowFailException

from airflow_provider_flows import ConfigError, ExtractSqlOperator, Incremental, TransformSqlOperator
from tests.loading import load

NORTH, SOUTH = {"tenant": "north"}, {"tenant": "south"}


def order(id_, *skus):
    return {"id": id_, "lines": list(skus)}


@pytest.mark.parametrize(
    ("write_mode", "key"), [("replace", None), ("replace", "id"), ("history", "id"), ("append", None), ("append", "id")]
)
def test_a_load_answers_only_for_its_own_partition(db, write_mode, key):
    options = {"write_mode": write_mode, "key": key, "children": True, "context": {"run_id": "r"}}
    load([order(1, "n1"), order(2, "n2")], partition=NORTH, **options)
    load([order(1, "s1"), order(2, "s2")], partition=SOUTH, **options)
    load([order(1, "changed")], partition=NORTH, **options)
    current = "WHERE valid_to IS NULL" if write_mode == "history" else ""
    joined = (
        f"SELECT tenant, id, value FROM raw.t JOIN raw.t__lines ON _parent_row_id = t._row_id {current} ORDER BY 1, 2"
    )
    assert db.rows(joined) == [("north", 1, "changed"), ("south", 1, "s1"), ("south", 2, "s2")]
    assert db.value("SELECT count(*) FROM raw.t__lines") == (5 if write_mode == "history" else 3)


def test_an_empty_source_may_be_a_new_partition_but_does_not_wipe_a_filled_one(db):
    load([{"id": 1}], partition=NORTH)
    load([], partition=SOUTH)
    with pytest.raises(AirflowFailException, match="allow_empty"):
        load([], partition=NORTH)


@pytest.mark.parametrize("write_mode", ["replace", "history"])
def test_mapped_tasks_fill_their_partitions_at_once(db, write_mode):
    def run(index):
        context = {"run_id": "r", "ti": SimpleNamespace(map_index=index)}
        return load([{"id": 1}], write_mode=write_mode, key="id", partition={"shop": index}, context=context)

    with ThreadPoolExecutor(4) as pool:
        assert not any(summary["superseded"] for summary in pool.map(run, range(8)))
    assert db.column("SELECT shop FROM raw.t ORDER BY 1") == list(range(8))


def test_a_templated_day_makes_a_backfill_idempotent(db):
    def backfill(day):
        context = {"ds": day, "dag_run": SimpleNamespace(run_type="backfill", run_id=day)}
        with DAG("d"):
            task = TransformSqlOperator(task_id="t", sql="SELECT 1 AS n", table="mart.t", partition={"day": "{{ ds }}"})
        task.render_template_fields(context)
        task.execute(context)

    for day in ("2026-06-02", "2026-06-01", "2026-06-02"):
        backfill(day)
    assert db.rows("SELECT day, n FROM mart.t ORDER BY 1") == [(date(2026, 6, 1), 1), (date(2026, 6, 2), 1)]


def test_each_partition_has_its_own_watermark_which_goes_with_its_rows(db, make_database):
    make_database("source").execute("CREATE TABLE t AS SELECT n AS id, n AS rev FROM generate_series(1, 5) AS n")

    def rows_read(partition):
        options = {"conn_id": "source", "source_table": "t", "key": "id", "incremental": Incremental("rev")}
        return ExtractSqlOperator(task_id="t", table="raw.t", partition=partition, **options).execute({})["rows_read"]

    assert [rows_read(each) for each in (NORTH, SOUTH, NORTH, SOUTH)] == [5, 5, 1, 1]
    db.execute("DELETE FROM raw.t WHERE tenant = 'north'")
    assert [rows_read(each) for each in (NORTH, SOUTH, NORTH)] == [5, 1, 1]


def test_an_enums_member_stands_for_its_value(db):
    tenant, shop = Enum("Tenant", {"NORTH": "north"}, type=str), Enum("Shop", {"FIRST": 1}, type=int)
    load([{"id": 1}], partition={"tenant": tenant.NORTH, "shop": shop.FIRST})
    assert db.rows("SELECT tenant, shop FROM raw.t") == [("north", 1)]


def test_a_value_stays_text_and_a_field_of_the_same_name_gets_a_column_of_its_own(db):
    hostile = "it's\t\\ {x} %s"
    for _ in range(2):
        load([{"tenant": "own"}], partition={"tenant": hostile, "shop": "7"}, types={"shop": "smallint"})
    assert db.dicts("TABLE raw.t") == [{"tenant_2": "own", "tenant": hostile, "shop": 7}]


@pytest.mark.parametrize("partition", ["north", {"tenant": None}, {"tenant": ""}, {"_load_id": "x"}, {"n": 1.5}])
def test_a_bad_partition_is_refused_by_the_constructor(partition):
    with pytest.raises(ConfigError, match="partition"):
        load([], partition=partition)


@pytest.mark.parametrize(("write_mode", "key"), [("replace", None), ("append", None), ("history", "id")])
def test_rows_from_before_the_option_was_set_do_not_stay_beside_their_new_copies(db, write_mode, key):
    options = {"write_mode": write_mode, "key": key, "context": {"run_id": "r"}}
    load([{"id": 1}], **options)
    with pytest.raises(AirflowFailException, match="has rows and no column 'tenant'"):
        load([{"id": 1}], partition=NORTH, **options)
    db.execute("ALTER TABLE raw.t ADD tenant text; UPDATE raw.t SET tenant = 'north'")
    load([{"id": 1}], partition=NORTH, **options)
    assert db.rows("SELECT tenant, id FROM raw.t") == [("north", 1)]


def test_rows_from_another_postgres_get_the_partitions_value_as_text(db, make_database):
    make_database("source").execute("CREATE TABLE t (id, v) AS VALUES (1, 'first'), (NULL, 'bad'), (1, 'last')")
    options = {"conn_id": "source", "source_table": "t", "key": "id", "max_bad_rows": 1}
    for tenant in ("it's %s", "{x}", "it's %s"):
        task = ExtractSqlOperator(task_id="t", table="raw.t", partition={"tenant": tenant}, **options)
        assert task.execute({})["rows_rejected"] == 1
    assert set(db.rows("SELECT tenant, v FROM raw.t")) == {("it's %s", "last"), ("{x}", "last")}
