"""The warehouse, the spool's disk or the API fails in mid-load."""

import gzip
import re
import resource
import zipfile

import pyarrow as pa
import pytest
from pyarrow import parquet

from airflow_provider_flows import Endpoint
from airflow_provider_flows.errors import TransientError
from demo.postgres import Postgres
from tests.database import Database
from tests.faults.children import Child
from tests.faults.scenarios import FEW, MANY, PAGE, SAMPLE, SCENARIOS, Generation, Scenario, World, execute, expected
from tests.faults.wiretap import Point, Wiretap
from tests.server import RawResponse, Response
from tests.waiting import wait_until

OLD, NEW = Generation(1), Generation(2, MANY)


def survives(world, scenario, new, failed):
    """A load that says it succeeded has committed. One that failed may have too, if only the answer was lost."""
    world.check(scenario, *([[OLD]] if failed else []), [OLD, new])
    world.load(scenario, new)
    world.check(scenario, [OLD, new])


def fails(task):
    try:
        execute(*task)
    except TransientError:
        return True
    return False


CUTS = [(scenario, FEW, Point.seeded(1000 + seed)) for seed, scenario in enumerate(SCENARIOS)]
CUTS += [(scenario, MANY, Point("head start", 3)) for scenario in SAMPLE[1:3] + SAMPLE[-1:]]


@pytest.mark.parametrize(("scenario", "rows", "point"), CUTS, ids=[f"{each}-{rows}" for each, rows, _ in CUTS])
def test_a_cut_connection_leaves_the_old_table_or_the_new(world, reach, scenario, rows, point):
    world.load(scenario, OLD)
    new = Generation(2, rows)
    with Wiretap(world.db.server, point) as tap:
        reach(port=tap.port)
        failed = fails(world.task(scenario, new))
    assert tap.struck_in
    reach()
    survives(world, scenario, new, failed)


@pytest.fixture(scope="module")
def own_server():
    with Postgres({"fsync": "off"}) as server:
        yield server


@pytest.mark.parametrize(
    ("scenario", "point", "how"),
    [
        (SAMPLE[0], Point("record"), "immediate"),
        (SAMPLE[1], Point("head start", 3), "fast"),
        (SAMPLE[2], Point("write", 12), "fast"),
        (SAMPLE[3], Point("write", 25), "immediate"),
        (SAMPLE[4], Point("commit", delay=0.001), "immediate"),
        (SAMPLE[5], Point("write", 12), "fast"),
    ],
    ids=str,
)
def test_a_restart_of_postgres_leaves_the_old_table_or_the_new(world, own_server, set_connection, scenario, point, how):
    name, new = world.db.name, NEW if point.stage == "head start" else Generation(2)
    own_server.create_database(name)
    direct = own_server.airflow_connection(name)
    set_connection("postgres_default", **direct)
    before = World(Database(own_server, name), world.api, world.folder)
    before.load(scenario, OLD)
    task = before.task(scenario, new)
    with Wiretap(own_server, point, lambda: own_server.restart(how)) as tap:
        set_connection("postgres_default", **direct | {"port": tap.port})
        failed = fails(task)
    assert tap.struck_in
    before.db.connection.close()
    set_connection("postgres_default", **direct)
    after = World(Database(own_server, name), world.api, world.folder)
    survives(after, scenario, new, failed)
    after.db.connection.close()


def test_a_script_whose_worker_is_killed_stops_and_frees_its_locks(world):
    world.db.execute("CREATE TABLE t AS SELECT 1 AS id")
    sleeping = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'"
    with Child(("TransformSqlOperator", {"sql": "TRUNCATE t; SELECT pg_sleep(600)"}, "run")) as child:
        wait_until(lambda: world.db.value(sleeping) or not child.process.is_alive())
    world.settle()
    assert world.db.rows("TABLE t") == [(1,)]


def says_no_room(task, room=1 << 20):
    """A limit on the size of files stands for a full disk."""
    with Child(task, {resource.RLIMIT_FSIZE: room}) as child:
        assert re.match("TransientError: .*File too large. Nothing was written", result := str(child.result())), result


@pytest.mark.parametrize("scenario", [each for each in SAMPLE if each.operator != "transform"], ids=str)
def test_a_full_spool_disk_is_named_and_changes_nothing(world, scenario):
    world.load(scenario, OLD)
    says_no_room(world.task(scenario, NEW))
    world.check(scenario, [OLD])


def test_a_full_disk_is_named_wherever_a_source_needs_it(world):
    def task(operator, **options):
        return operator, {"table": "raw.t", **options}, "run"

    sink = pa.BufferOutputStream()
    parquet.write_table(pa.table({"id": pa.arange(0, 300_000)}), sink, compression="none")
    data = sink.getvalue().to_pybytes()
    (world.folder / "rows.parquet.gz").write_bytes(gzip.compress(data, 1))
    with zipfile.ZipFile(world.folder / "rows.zip", "w") as archive:
        archive.writestr("rows.parquet", data)
    world.api.on("/rows.parquet", Response(data))
    for path in (world.folder / "rows.parquet.gz", world.folder / "rows.zip", f"{world.api.url}/rows.parquet"):
        says_no_room(task("ExtractFileOperator", path=str(path)))
    parents = Endpoint("items/{id}", for_each="SELECT repeat('x', 100) || generate_series(1, 20000) AS id")
    says_no_room(task("ExtractRestOperator", conn_id="api", endpoint=parents))
    # These rows fit the file's buffer, so closing it tries to write them again.
    says_no_room(task("ExtractSqlOperator", conn_id="other", sql="SELECT 1 AS id"), room=8)
    assert world.db.tables() == []


HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 9999\r\n\r\n"
BROKEN = {
    "replace": RawResponse(HEAD + b'[{"id": 1}]'),
    "append": RawResponse(HEAD + b"[", 30),
    "merge": Response("<html>Please sign in</html>", headers={"Content-Type": "text/html"}),
    "history": RawResponse(HEAD + b"[", *[0.01, b" "] * 9000),
}


@pytest.mark.parametrize("mode", BROKEN)
def test_a_last_page_that_is_cut_stalls_trickles_or_is_html_changes_nothing(world, set_connection, mode):
    scenario = Scenario("rest", mode, cursor=mode == "merge")
    world.load(scenario, OLD)
    task = world.task(scenario, NEW)
    world.api.on(f"/{NEW.name}", lambda request: BROKEN[mode] if is_last(request) else world.page(NEW, request))
    set_connection("api", conn_type="flows_rest", host=world.api.url, extra={"retries": 0, "timeout": 0.3})
    with world.polled(scenario) as seen:
        assert fails(task)
    assert seen == [expected(scenario, [OLD])]
    world.check(scenario, [OLD])


def is_last(request):
    return int(request.query.get("start", 0)) + PAGE >= MANY


def test_a_download_that_is_cut_short_changes_nothing(world):
    scenario = Scenario("file", "replace")
    world.load(scenario, OLD)
    world.api.on("/rows.csv", RawResponse(HEAD + b"id,v\n1,2\n"))
    assert fails(world.task(scenario, OLD, path=f"{world.api.url}/rows.csv"))
    world.check(scenario, [OLD])
