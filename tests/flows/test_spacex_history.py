import json
from collections import Counter

import pytest

from airflow_provider_flows import ExtractRestOperator, FlattenJsonOperator
from demo.flows.spacex import HISTORY, SpaceXStandIn

EVENTS = "SELECT id, title, flight_number, links__article FROM mart.spacex_history ORDER BY id"


@pytest.fixture
def spacex(set_connection):
    with SpaceXStandIn({"history": HISTORY}) as stand_in:
        set_connection("spacex", **stand_in.airflow_connection())
        yield stand_in


@pytest.fixture
def recorded(samples, spacex):
    for name in ("history", "launches"):
        spacex.resources[name] = json.loads((samples / "spacex" / f"v3_{name}.json").read_bytes())
    return spacex.resources


@pytest.fixture
def run(airflow, db, spacex):
    def run_dag(conf=None, expect="success"):
        outcome = airflow.run("spacex_history", conf)
        assert outcome.state == expect, outcome.log

    return run_dag


def as_rows(events):
    return sorted((each["id"], each["title"], each["flight_number"], each["links"]["article"]) for each in events)


def elements_by_table(records, table):
    counts = Counter()

    def count(value, name):
        if isinstance(value, dict):
            for key, item in value.items():
                count(item, f"{name}__{key.lower()}")
        elif isinstance(value, list):
            counts[name] += len(value)
            for item in value:
                count(item, name)

    count(records, table)
    return dict(counts)


def test_events_land_whole_and_flat_and_an_unknown_flight_wipes_nothing(run, db):
    run()
    run({"flight_number": 999}, expect="failed")

    assert db.column("SELECT data FROM raw.spacex_history") == HISTORY
    assert db.rows(EVENTS) == as_rows(HISTORY)


def test_the_recorded_history_has_20_events_and_flight_41_one(run, db, recorded):
    run()
    assert db.rows(EVENTS) == as_rows(recorded["history"])
    assert len(db.rows(EVENTS)) == 20

    run({"flight_number": 41})
    assert [row[:3] for row in db.rows(EVENTS)] == [(17, "First Dragon Reflight", 41)]


def test_the_recorded_launches_give_the_same_child_tables_through_both_operators(db, recorded):
    extract = {"task_id": "extract", "conn_id": "spacex", "endpoint": "launches"}
    ExtractRestOperator(**extract, children=True, table="now.l").execute({})
    ExtractRestOperator(**extract, raw=True, table="raw.l").execute({})
    FlattenJsonOperator(task_id="flatten", source_table="raw.l", children=True, table="later.l").execute({})

    expected = elements_by_table(recorded["launches"], "l")
    assert expected["l"] == 90
    assert expected["l__rocket__second_stage__payloads__customers"] > 90
    assert set(db.tables()) == {"raw.l", *(f"{schema}.{name}" for schema in ("now", "later") for name in expected)}
    for name, rows in expected.items():
        assert db.value(f"SELECT count(*) FROM now.{name}") == rows
        assert db.types(f"later.{name}") == db.types(f"now.{name}")
        assert db.dicts(f"TABLE later.{name}") == db.dicts(f"TABLE now.{name}")
