import pytest
from airflow.sdk.exceptions import AirflowFailException, AirflowNotFoundException

from airflow_provider_flows import ExtractRestOperator, Incremental, PushRowsOperator
from demo.powerbi import PowerBIStandIn
from tests.waiting import wait_until

TABLE = "Raw.[b]it's"


@pytest.fixture
def load(api, db):
    api.on("/items", [{"id": 4}, {"id": 7}, {"id": None}])

    def run(table=TABLE, **more):
        options = {"key": "id", "incremental": Incremental("id", param="since"), "max_bad_rows": 1, **more}
        ExtractRestOperator(task_id="t", conn_id="api", endpoint="items", table=table, **options).execute({})
        return api.requests[-1].query.get("since")

    return run


def test_an_unused_warehouse_stays_untouched(flows, db):
    assert flows("status", "-o", "json").json == []
    assert flows("reset", "raw.x").code == 1
    assert db.value("SELECT to_regnamespace('_flows')") is None


def test_status(flows, load, db):
    load(), load("raw.gone")
    db.execute("DROP TABLE raw.gone; UPDATE _flows.loads SET finished_at = finished_at - interval '2 hours'")

    mine, gone = sorted(flows("status", "-o", "json").json, key=lambda row: row["dropped"])
    assert (mine["table"], mine["rows_written"], mine["rows_rejected"], mine["cursor"]) == (TABLE, 2, 1, "7")
    assert 7200 <= mine["age_seconds"] < 7300
    assert (gone["dropped"], gone["cursor"]) == (True, None)
    line = flows("status", TABLE).out.splitlines()[-1].split()
    assert [line[0], *line[3:]] == [TABLE, "2.0h", "merge", "3", "2", "1", "id", "=", "7"]
    assert flows("status", "raw.typo").code == 1


@pytest.mark.parametrize("conn_id", ["api", "undefined"])
def test_status_lists_a_table_whose_first_load_failed(flows, load, db, conn_id):
    task = ExtractRestOperator(task_id="t", conn_id=conn_id, endpoint="items", table="raw.t", key="id")
    with pytest.raises((AirflowFailException, AirflowNotFoundException)):
        task.execute({"run_id": "monday"})

    [row] = flows("status", "-o", "json").json
    assert (row["table"], row["first_load"], row["finished_at"]) == ("raw.t", "failed", None)
    assert "raw.t (first load failed)" in flows("status", "raw.t").out
    load("raw.t")
    assert [row["first_load"] for row in flows("status", "-o", "json").json] == [None]
    assert db.rows("SELECT FROM _flows.running_loads") == []


def test_a_renamed_table_leaves_no_failed_first_load_under_its_old_name(flows, load, db):
    load("raw.old")
    with pytest.raises(AirflowFailException):
        load("raw.old", max_bad_rows=0)
    wait_until(lambda: not db.rows("SELECT FROM _flows.running_loads JOIN pg_stat_activity USING (pid)"))
    db.execute("ALTER TABLE raw.old RENAME TO new")
    load("raw.new")
    assert [row["table"] for row in flows("status", "-o", "json").json] == ["raw.new"]


def test_reset_forgets_one_tables_cursor(flows, load):
    load(), load("raw.other")
    assert flows("reset", TABLE, "--only", "pushes", "-o", "json").json["cursors"] == 0
    assert "Forgot the watermark" in flows("reset", TABLE).out
    assert (load(), load("raw.other")) == (None, "7")


def test_reset_asks_for_one_resync(flows, load, api, db):
    load("raw.t")
    api.on("/items", [{"id": 7}])
    assert flows("reset", "raw.t", "--resync", "--only", "pushes").code == 2
    assert "deletes the rows that are gone" in flows("reset", "raw.t", "--resync").out
    assert (load("raw.t"), load("raw.t")) == (None, "7")
    assert db.column("SELECT id FROM raw.t") == [7]
    load("raw.whole", incremental=None)
    assert "has no watermark" in flows("reset", "raw.whole", "--resync").err


def test_status_and_reset_cover_every_partition(flows, load, api):
    load("raw.t", partition={"shop": "north"})
    api.on("/items", [{"id": 9}])
    load("raw.t", partition={"shop": "south"})

    def shown(*tables):
        return [
            (row["partition"], row["cursor"], row["cursors"]) for row in flows("status", *tables, "-o", "json").json
        ]

    assert shown() == [({"shop": "south"}, "9", 1)]
    assert shown("raw.t") == [({"shop": "north"}, "7", 1), ({"shop": "south"}, "9", 1)]
    assert "raw.t (shop=north)" in flows("status", "raw.t").out
    assert "Forgot 2 watermarks" in flows("reset", "raw.t").out
    assert [load("raw.t", partition={"shop": shop}) for shop in ("north", "south")] == [None, None]


def test_status_tells_a_table_that_was_never_created_from_a_dropped_one(flows, load, api):
    api.on("/items", [])
    load("raw.t")
    assert "raw.t (not created yet)" in flows("status").out


def test_reset_takes_the_new_name_of_a_renamed_table(flows, load, db):
    load("raw.t")
    db.execute("ALTER TABLE raw.t RENAME TO u")
    assert flows("reset", "raw.u").code == 0
    assert load("raw.u") is None


def test_reset_forgets_what_was_pushed(flows, load, set_connection):
    load()
    with PowerBIStandIn(workspaces=["W"]) as powerbi:
        set_connection("flows_powerbi_default", **powerbi.airflow_connection())
        push = PushRowsOperator(task_id="p", source_table=TABLE, workspace="W", dataset="D", table="T")
        assert [push.execute({})["rows_written"] for _ in range(2)] == [2, 0]
        assert flows("reset", TABLE, "--only", "pushes", "-o", "json").json["pushes"] == ["D/T"]
        assert push.execute({})["rows_written"] == 2


@pytest.fixture
def tables_file(tmp_path):
    file = tmp_path / "tables.yaml"
    file.write_text("conn_id: api\nschema: raw\nevery: 30m\ntakes: 2m\ntables:\n  fast:\n  new:\n  slow:\n")
    return file


def test_schedule_points_out_a_table_that_outgrew_its_slot(flows, load, db, tables_file):
    load("raw.fast"), load("raw.slow")
    db.execute("UPDATE _flows.loads SET started_at = finished_at - interval '250 s' WHERE table_name = 'raw.slow'")

    tables = flows("schedule", tables_file, "-o", "json").json
    assert [(each["offset_minutes"], each["runs"], each["outgrown"]) for each in tables] == [
        (0, 1, False),
        (2, 0, False),
        (4, 1, True),
    ]
    out = flows("schedule", tables_file).out
    assert ("····██!!!" + "·" * 21) * 2 in out
    assert "raw.slow took 4.2m, and its slot is 2m. Set takes: 5m." in out


def test_schedule_needs_no_warehouse_but_a_good_file(flows, tables_file):
    assert len(flows("schedule", tables_file, "--postgres-conn-id", "undefined", "-o", "json").json) == 3
    assert flows("schedule", tables_file.with_name("missing.yaml")).code == 1
