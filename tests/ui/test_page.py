"""The Flows page, as Airflow's API server gives it to each user."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from datetime import timedelta

import pytest
from airflow.sdk import DAG
from airflow.sdk.exceptions import AirflowFailException

from airflow_provider_flows import (
    Endpoint,
    ExtractPythonOperator,
    ExtractRestOperator,
    Incremental,
    OffsetPages,
    PushRowsOperator,
    TransformSqlOperator,
    TransientError,
)
from airflow_provider_flows.state.runs import RunSlot
from demo.postgres import free_port
from demo.powerbi import PowerBIStandIn
from tests.server import Response, Server
from tests.ui.frozen import frozen_warehouse
from tests.ui.loading import age, load
from tests.upgrade.conftest import RELEASE

HOUR = timedelta(hours=1)
BAD_ROWS = {"rows": [{"id": 1}, {"id": "4111-1111"}], "types": {"id": "bigint"}, "max_bad_rows": 1}
VIEWS = ["", "slots", "table?name=raw.orders"]


def text(element):
    return " ".join(element.text_content().split())


def rows(page, heading=None):
    """The cells of the page's table, or of the one under a heading."""
    within = f"//section[starts-with(h2, '{heading}')]" if heading else ""
    return [[text(cell) for cell in row] for row in page.xpath(f"{within}//tbody/tr")]


def states(page):
    return [
        (text(row.find_class("name")[0]), [*map(text, row.find_class("badge"))]) for row in page.xpath("//tbody/tr")
    ]


def test_the_menu_leads_to_the_page_under_the_base_url(airflow):
    [plugin] = [each for each in airflow.api("GET", "plugins")["plugins"] if each["name"] == "flows"]
    assert [view["href"] for view in plugin["external_views"]] == ["/airflow/flows/"]


@pytest.mark.parametrize("view", VIEWS)
def test_an_anonymous_caller_gets_nothing(site, view):
    load("raw.orders")
    page = text(site.page(view, user=None, status=401))
    assert "You are not signed in" in page
    assert "raw.orders" not in page


def test_it_says_what_to_do_without_a_warehouse_and_with_an_empty_one(airflow, db):
    assert "Add a connection of the type Postgres with the id postgres_default" in text(airflow.page())
    airflow.connect("postgres_default", db.server.airflow_connection(db.name))
    assert "No table has been loaded yet" in text(airflow.page())
    assert "No table has a slot yet" in text(airflow.page("slots"))
    assert "No load of raw.x is on record" in text(airflow.page("table", name="raw.x", status=404))
    assert db.value("SELECT to_regnamespace('_flows')") is None


def test_problems_come_first(site, db):
    for table in ("raw.a_fresh", "raw.stale", "raw.backfilled", "raw.vanished"):
        load(table, fresh_within=HOUR)
    load("raw.dropped", **BAD_ROWS)
    age(db, "2 hours")
    load("raw.a_fresh", fresh_within=HOUR)
    load("raw.backfilled", fresh_within=HOUR, run="backfill__1")
    db.execute("DROP TABLE raw.dropped, raw.vanished")
    load("raw.b_plain", dag="payroll")
    load("raw.changed"), load("raw.changed", [{"id": 1, "note": "x"}])
    load("raw.rejecting", **BAD_ROWS)
    load("raw.mended", **BAD_ROWS), load("raw.mended")
    load("raw.merged", write_mode="merge", key="id", **BAD_ROWS), load("raw.merged", write_mode="merge", key="id")
    load("raw.empty", [])

    page = site.page()
    assert states(page) == [
        ("raw.backfilled", ["Stale"]),
        ("raw.stale", ["Stale"]),
        ("raw.vanished", ["Stale", "Dropped"]),
        ("raw.merged", ["Rejected rows"]),
        ("raw.rejecting", ["Rejected rows"]),
        ("raw.changed", ["Schema changed"]),
        ("raw.a_fresh", ["Fresh"]),
        ("raw.b_plain", ["Loaded", "Paused"]),
        ("raw.dropped", ["Dropped"]),
        ("raw.empty", ["Not created yet"]),
        ("raw.mended", ["Loaded"]),
    ]
    assert rows(page)[1][2] == "2h of 1h"
    assert rows(page)[5][-1] == "added note text"


def test_a_stale_partition_is_named_to_those_who_may_see_it(site, db):
    load("raw.t", dag="payroll", partition={"team": "pay"}, fresh_within=HOUR)
    age(db, "2 hours")
    load("raw.t", partition={"team": "sales"}, fresh_within=HOUR)

    assert rows(site.page())[0][1:3] == ["Stale", "<1m of 1h pay: 2h of 1h"]
    assert "airflow flows reset raw.t --only freshness" in text(site.page("table", name="raw.t"))
    assert rows(site.page(user="only-sales"))[0][1:3] == ["Fresh", "<1m of 1h"]


def test_a_failed_task_is_pointed_out_until_it_has_loaded_again(site, db):
    load("raw.former"), load("raw.orders")
    # As behind a pooler, the session of the failed read is still there.
    db.execute("INSERT INTO _flows.running_loads (id, table_name) VALUES (gen_random_uuid(), 'raw.orders')")
    site.api("POST", "dags/sales/dagRuns", {"dag_run_id": "broken", "logical_date": None})
    site.api("PATCH", "dags/sales/dagRuns/broken/taskInstances/load", {"new_state": "failed"})

    page = site.page()
    assert states(page) == [("raw.orders", ["Failed"]), ("raw.former", ["Loaded"])]
    assert page.xpath("//tbody//a[span='Failed']/@href") == ["/airflow/dags/sales/runs/broken/tasks/load"]
    load("raw.orders")
    assert states(site.page()) == [("raw.former", ["Loaded"]), ("raw.orders", ["Loaded"])]


def test_a_table_whose_first_load_fails_is_listed(site):
    for table in ("raw.orders", "raw.templated"):
        with pytest.raises(AirflowFailException):
            load(table, **{**BAD_ROWS, "max_bad_rows": 0})
    assert states(site.page()) == [("raw.orders", ["Failed"]), ("raw.templated", ["Failed"])]
    site.api("POST", "dags/sales/dagRuns", {"dag_run_id": "first", "logical_date": None})
    site.api("PATCH", "dags/sales/dagRuns/first/taskInstances/load", {"new_state": "failed"})

    # No asset says whose the other table is.
    page = site.page(user="only-sales")
    assert states(page) == [("raw.orders", ["Failed"])]
    for each in (page, site.page("table", "only-sales", name="raw.orders")):
        assert "/airflow/dags/sales/runs/first/tasks/load" in each.xpath("//a/@href")
    site.page("table", "only-sales", 404, name="raw.templated")
    load("raw.orders")
    assert states(site.page(user="only-sales")) == [("raw.orders", ["Loaded"])]


@pytest.mark.parametrize(
    ("options", "failed"),
    [
        pytest.param(lambda shop: {"table": f"raw.{shop}"}, ["raw.b", "raw.c"], id="tables"),
        pytest.param(lambda shop: {"table": f"raw.{shop}", "partition": {"p": 1}}, ["raw.b", "raw.c"], id="both"),
        pytest.param(lambda shop: {"table": "raw.t", "partition": {"shop": shop}}, ["raw.t"], id="partitions"),
        pytest.param(lambda shop: {"table": "raw.t", "write_mode": "merge", "key": "id"}, ["raw.t"], id="merges"),
    ],
)
def test_a_failed_instance_of_a_mapped_task_marks_the_table_that_it_writes(site, request, options, failed):
    def load_shops(shops, run):
        for index, shop in enumerate(shops):
            load(dag="shops", run=run, index=index, **options(shop))

    def marked():
        return [name for name, badges in states(site.page()) if "Failed" in badges]

    run = request.node.callspec.id
    load_shops("abc", "before")
    site.api("POST", "dags/shops/dagRuns", {"dag_run_id": run, "logical_date": None})
    for index in (1, 2):
        site.api("PATCH", f"dags/shops/dagRuns/{run}/taskInstances/load/{index}", {"new_state": "failed"})
    load_shops("a", run)
    assert marked() == failed
    load_shops("abc", "after")
    assert marked() == []


def test_one_table(site, db):
    orders = [{"orderId": 1, "buyer": {"Name": "Ann"}, "lines": [{"sku": "a"}], "note": "x"}, {"orderId": "two"}]
    options = {"key": "order_id", "types": {"order_id": "bigint"}, "children": ["lines"], "max_bad_rows": 1}
    load("raw.orders", orders, run="manual__2026-01-01T00:00:00+00:00", **options)
    load("raw.orders", [{"orderId": 3, "buyer": {"Name": "Bo"}, "lines": [{"sku": "b"}], "paid": True}], **options)

    page = site.page("table", name="raw.orders")
    assert [row[1:2] + row[3:] for row in rows(page, "Latest loads")] == [
        ["manual__1 Try 2", "1", "1", "0", "1", "0"],
        ["manual__2026-01-01T00:00:00+00:00 Try 2", "2", "1", "0", "0", "1"],
    ]
    log = "/airflow/dags/sales/runs/manual__2026-01-01T00%3A00%3A00%2B00%3A00/tasks/load?try_number=2"
    assert page.xpath("//section[h2='Latest loads']//a/@href")[1] == log
    assert [len(chart.xpath("a")) for chart in page.find_class("chart")] == [2, 2]
    assert {("order_id Key", "bigint", "orderId"), ("buyer__name", "text", "buyer.Name")} <= {
        *map(tuple, rows(page, "Columns"))
    }
    assert ["note", "text", "note No longer sent"] in rows(page, "Columns")
    assert rows(page, "Schema history")[0][1] == "added paid boolean missing note"
    assert ["sku", "text", "sku"] in rows(page, "Child tables")
    [(_, place, column, value, reason)] = rows(page, "Rejected rows")
    assert (place, column, value) == ("record 2", "order_id", "two")
    assert "bigint" in reason


def test_it_shows_the_watermark_and_what_was_sent_to_power_bi(site, set_connection):
    with Server() as api, PowerBIStandIn(workspaces=["W"]) as powerbi:
        api.on("/items", [{"id": 4}, {"id": 7}])
        set_connection("api", conn_type="flows_rest", host=api.url)
        set_connection("flows_powerbi_default", **powerbi.airflow_connection())
        options = {"table": "raw.t", "key": "id", "incremental": Incremental("id", param="since")}
        ExtractRestOperator(task_id="t", conn_id="api", endpoint="items", **options).execute({})
        PushRowsOperator(task_id="p", source_table="raw.t", workspace="W", dataset="D", table="T").execute({})

    page = site.page("table", name="raw.t")
    assert text(page.xpath("//div[dt='Watermark']/dd")[0]) == "id = 7"
    assert [row[:3] for row in rows(page, "Last sent")] == [["D / T", "replace", "2"]]


def test_data_stays_text(site):
    tag = """<img src=x onerror="alert(1)">"""
    markup = tag + "{{ 7 * 7 }}"
    name = """raw.<img src=x>&"'/?#%s"""
    options = {"names": "keep", "types": {"id": "bigint"}, "max_bad_rows": 1, "partition": {"p": tag}}
    load(name, [{"id": 1, markup: 1}, {"id": markup}], run=markup, **options)

    listed = site.page()
    [link] = listed.xpath("//a[@class='name']/@href")
    page = site.page(link.removeprefix("/airflow/flows/"))
    assert listed.xpath("//img") == page.xpath("//img") == []
    assert (text(page.xpath("//h1")[0]), rows(page, "Rejected rows")[0][3]) == (name, markup)
    assert site.request("GET", "flows/").headers["Content-Security-Policy"].startswith("default-src 'none';")


def test_a_user_sees_only_the_tables_and_loads_of_readable_dags(site, db):
    slot = RunSlot(conn_id="erp", every=60, offset=0, takes=1)
    load("raw.orders", slot=slot), load("raw.pay", dag="payroll", slot=slot)
    load("raw.script", dag=None), load("raw.retired", dag="deleted")
    shared = {"write_mode": "append", "batch": "one", "types": {"id": "bigint"}, "max_bad_rows": 1}
    load("raw.shared", [{"id": 1}, {"id": "open"}], **shared)
    load("raw.shared", [{"id": 1}, {"id": "salary"}], dag="payroll", run="manual__hidden", **shared)
    # The transaction of a load that waited for the table began before the load ahead of it ended.
    db.execute("UPDATE _flows.rejected_rows SET rejected_at = rejected_at - interval '1 minute'")

    assert len(rows(site.page())) == 5
    assert [name for name, _ in states(site.page(user="only-sales"))] == ["raw.shared", "raw.orders"]
    assert [row[0] for row in rows(site.page("slots", user="only-sales"))] == ["raw.orders"]
    for hidden in ("raw.pay", "raw.script", "raw.retired"):
        site.page("table", name=hidden, user="only-sales", status=404)
    assert "salary" in text(site.page("table", name="raw.shared"))
    seen = site.request("GET", "flows/table?name=raw.shared", "only-sales").text
    assert [word for word in ("salary", "payroll", "manual__hidden") if word in seen] == []


def test_a_user_sees_only_the_watermarks_of_readable_dags(site):
    for dag, last_id in (("sales", 7), ("payroll", 9)):
        ExtractPythonOperator(
            task_id="load",
            dag=DAG(dag),
            python_callable=lambda start, end, last_id=last_id: [{"id": last_id}],
            table="raw.shared",
            key="id",
            incremental=Incremental("id"),
            partition={"team": dag},
        ).execute({})

    def shown(user):
        return [*map(text, site.page("table", user, name="raw.shared").xpath("//div[dt='Watermark']/dd"))]

    assert shown("admin") == ["id = 9 team = payroll", "id = 7 team = sales"]
    assert shown("only-sales") == ["id = 7 team = sales"]


def test_rejected_values_need_the_right_to_read_logs(site):
    load("raw.orders", **BAD_ROWS)
    assert "4111-1111" in text(site.page("table", name="raw.orders", user="only-sales"))
    seen = site.request("GET", "flows/table?name=raw.orders", "nologs-sales").text
    assert "only to those who may read their DAG's logs" in seen
    assert "4111-1111" not in seen


def test_several_warehouses(site, db, make_database):
    """`finance` is known from an asset of the DAG payroll, and `archive` from the configuration."""
    for conn_id in ("finance", "unrelated"):
        other = make_database(conn_id)
        site.connect(conn_id, other.server.airflow_connection(other.name))
        load("raw.orders", dag="payroll", postgres_conn_id=conn_id)
    site.connect("archive", db.server.airflow_connection(db.name))
    load("raw.orders")

    assert [row[:2] for row in rows(site.page())] == [
        ["raw.orderssales", "postgres_default"],
        ["raw.orderspayroll", "finance"],
    ]
    assert "payroll / load" in text(site.page("table", name="raw.orders", warehouse="finance"))
    site.page("table", name="raw.orders", warehouse="unrelated", status=404)


def test_a_warehouse_that_is_down_hides_no_other(site, db):
    load("raw.orders")
    site.connect("archive", {**db.server.airflow_connection(db.name), "host": "127.0.0.1", "port": free_port()})

    page = site.page()
    assert len(rows(page)) == 1
    assert "The warehouse archive cannot be read. Cannot reach connection 'archive'" in text(page)
    assert "127.0.0.1" not in text(site.page(user="only-sales"))
    site.page("table", name="raw.orders", warehouse="archive", status=503)
    db.execute("DELETE FROM _flows.loads")
    assert "No table has been loaded" not in text(site.page())


def test_a_connection_with_a_wrong_extra_hides_no_other(site, db):
    load("raw.orders")
    site.connect("archive", {**db.server.airflow_connection(db.name), "extra": {"ssl_mode": "require"}})

    page = site.page()
    assert len(rows(page)) == 1
    assert re.search("The warehouse archive cannot be read.* invalid connection option", text(page))


def test_a_warehouse_that_hangs_holds_up_neither_airflow_nor_the_page(airflow, db):
    """Airflow's API has 40 threads."""
    with ThreadPoolExecutor(42) as threads, frozen_warehouse(db.server) as (port, has_frozen):
        airflow.connect("postgres_default", {**db.server.airflow_connection(db.name), "port": port})
        pages = [threads.submit(airflow.page) for _ in range(42)]
        assert has_frozen.wait(60)
        for _ in range(3):
            airflow.api("GET", "pools")
        assert not any(page.done() for page in pages)
        assert "It has not answered in 15 s" in text(next(as_completed(pages)).result())


def test_format_1_is_shown_and_stays_as_it_is(site, db):
    with db.connect() as connection:
        connection.execute((RELEASE / "warehouse.sql").read_bytes())

    names = [name for name, _ in states(site.page())]
    pages = {name: site.page("table", name=name) for name in names}
    assert len(names) == db.value("SELECT count(DISTINCT table_name) FROM _flows.loads")
    assert rows(pages["raw.orders"], "Rejected rows")[0][1:3] == ["record 3", "id"]
    assert "id = 300" in text(pages["raw.audit"])
    site.page("slots")
    assert db.column("SELECT DISTINCT version FROM _flows.versions") == [1]


def test_slots_stand_beside_measured_times(site, db):
    load("raw.fast", slot=RunSlot(conn_id="erp", every=30, offset=0, takes=2))
    load("raw.slow", slot=RunSlot(conn_id="erp", every=30, offset=2, takes=2))
    load("raw.unplanned")
    db.execute("UPDATE _flows.loads SET started_at = finished_at - interval '250 s' WHERE table_name = 'raw.slow'")

    page = site.page("slots")
    fast, slow = rows(page, "erp")
    assert (fast[0], slow[0]) == ("raw.fast", "raw.slow Needs takes: 5m")
    assert slow[1].endswith((":02:00 UTC", ":32:00 UTC"))
    assert slow[2:6] == ["30m", "2m", "4m 10s", "4m 10s"]
    slots = [(line.get("x1"), line.get("stroke-dasharray")) for line in page.xpath("//line[@class='back']")]
    assert slots == [("-30", "2 28"), ("-28", "2 28")]


def test_a_read_under_way(site):
    load("raw.orders")
    reading, may_end = threading.Event(), threading.Event()

    def slow():
        reading.set()
        may_end.wait(60)
        yield {"id": 1}

    task = ExtractPythonOperator(task_id="load", python_callable=slow, table="raw.orders")
    thread = threading.Thread(target=task.execute, args=[{}])
    thread.start()
    try:
        assert reading.wait(60)
        assert states(site.page()) == [("raw.orders", ["Loaded", "Reading"])]
        assert "A read of raw.orders is under way" in text(site.page("table", name="raw.orders"))
    finally:
        may_end.set()
        thread.join()
    assert states(site.page()) == [("raw.orders", ["Loaded"])]


def test_a_first_read_that_waits_to_resume(site, set_connection):
    with Server() as api:
        api.on("/items", [{"id": 1}, {"id": 2}], Response({"message": "down"}, 503))
        set_connection("api", conn_type="flows_rest", host=api.url, extra={"retries": 0})
        endpoint = Endpoint("items", paginate=OffsetPages(2))
        task = ExtractRestOperator(task_id="t", dag=DAG("payroll"), conn_id="api", endpoint=endpoint, table="raw.pay")
        with pytest.raises(TransientError):
            task.execute({"run_id": "monday"})

    for page in (site.page(), site.page("table", name="raw.pay")):
        assert re.search(r"A read of raw.pay is waiting to resume\. .* has saved 2 rows", text(page))
        assert "/airflow/dags/payroll/runs/monday/tasks/t" in page.xpath("//a/@href")
    assert "raw.pay" not in text(site.page(user="only-sales"))


def test_a_task_links_to_its_table_under_the_base_url(monkeypatch):
    monkeypatch.setenv("AIRFLOW__API__BASE_URL", "https://example.test/airflow/")
    task = TransformSqlOperator(task_id="t", sql="SELECT 1", table="mart.a&b", postgres_conn_id="finance")
    [link] = task.operator_extra_links
    assert link.get_link(task, ti_key=None) == "/airflow/flows/table?name=mart.a%26b&warehouse=finance"
