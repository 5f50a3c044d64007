"""The examples of the pages on pagination and incremental loads, and common shapes of APIs."""

import re
from datetime import datetime, timedelta
from decimal import Decimal

import pytest
from airflow.sdk import DAG, task

from airflow_provider_flows import CursorPages, Endpoint, ExtractRestOperator, Incremental, Paginator, RestApiHook
from tests.docs import run_example
from tests.server import Response
from tests.sources.test_watermarks import backfill, june

RECIPES = "recipes/api-shapes.md"
LAST_ID = {"cursor": "data[-1].id", "param": "starting_after", "has_more": "has_more"}


def extract(name, endpoint, key="id", **options):
    return ExtractRestOperator(task_id=name, conn_id="api", endpoint=endpoint, table=f"raw.{name}", key=key, **options)


@pytest.fixture
def run(api, db, set_connection):
    def run_tasks(*tasks, context=None):
        api.requests.clear()
        for each in tasks:
            set_connection(each.conn_id, conn_type="flows_rest", host=api.url)
            each.render_template_fields({})
            summary = each.execute(context or {})
        return summary["rows_read"]

    return run_tasks


def test_offset_pages_and_their_children(api, db, run):
    orders = [{"id": n, "paid": n % 400 == 0} for n in range(1200)]
    api.on("/orders", lambda asked: {"data": orders[int(asked.query["offset"]) :][:500], "meta": {"total": 1200}})
    api.on("/orders/400/payments", [{"amount": 5}, {"amount": 7}])
    run(run_example("paging.md")["orders"], run_example("paging.md", 1)["payments"])
    assert db.value("SELECT count(*) FROM raw.orders") == 1200
    assert db.rows("SELECT _parent_id, amount FROM raw.payments ORDER BY 2") == [(400, 5), (400, 7)]


def test_an_incremental_load_and_its_backfill(api, run):
    api.on("/orders", {"data": [{"id": 1, "updated_at": "2026-06-20T10:00:00Z"}]})
    starts = []
    for context in ({}, {}, backfill(june(1), june(2))):
        run(run_example("incremental.md")["extract"], context=context)
        starts.append(api.requests[0].query["updated_since"])
    assert starts == ["2026-01-01T00:00:00Z", "2026-06-20T09:55:00Z", "2026-06-01T00:00:00Z"]
    assert api.requests[0].query["updated_before"] == "2026-06-02T00:00:00Z"


def test_issues_with_their_comments(api, db, run):
    def stamped(id_, day, **more):
        return {"id": id_, "updated_at": f"2026-06-{day:02}T00:00:00Z", **more}

    lists = {"issues": [stamped(100 + n, n, number=n, comments=n - 1) for n in range(1, 6)]}
    lists |= {f"issues/{n}/comments": [stamped(10 * n + day, day) for day in range(1, n)] for n in range(2, 6)}

    def linked(request):
        since, page = request.query.get("since", ""), int(request.query.get("page", 0))
        rest = [row for row in lists[request.path.removeprefix("/repos/acme/app/")] if row["updated_at"] >= since]
        link = f'<{api.url}{request.path}?since={since}&page={page + 1}>; rel="next"'
        return Response(rest[2 * page :][:2], headers={"Link": link} if rest[2 * page + 2 :] else {})

    api.on("*", linked)
    since = Incremental("updated_at", param="since")
    commented = "SELECT number FROM raw.issues WHERE comments > 0"
    issues = extract("issues", "repos/acme/app/issues", incremental=since)
    comments = extract(
        "comments", Endpoint("repos/acme/app/issues/{number}/comments", for_each=commented), incremental=since
    )
    assert run(issues, comments) == 10
    lists["issues/2/comments"].append(stamped(29, 2))
    assert run(issues, comments) == 5
    query = "SELECT number, count(*) FROM raw.issues JOIN raw.comments ON _parent_number = number GROUP BY 1 ORDER BY 1"
    assert db.rows(query) == [(2, 2), (3, 2), (4, 3), (5, 4)]


def test_starting_after(api, db, run):
    charges = [{"id": f"ch_{n}", "created": 1_700_000_000 + n * 86_400} for n in reversed(range(250))]

    def listed(request):
        since, until = int(request.query.get("created[gte]", 0)), int(request.query["created[lt]"])
        found = [charge for charge in charges if since <= charge["created"] < until]
        start = [None, *(charge["id"] for charge in found)].index(request.query.get("starting_after"))
        return {"object": "list", "data": found[start:][:100], "has_more": len(found) > start + 100}

    api.on("/v1/charges", listed)
    created = Incremental(
        "created", param="created[gte]", end_param="created[lt]", format="unix", lookback=timedelta(days=7)
    )
    load = extract(
        "charges", Endpoint("v1/charges", records="data", paginate=CursorPages(**LAST_ID)), incremental=created
    )
    assert (run(load), len(api.requests)) == (250, 3)
    assert run(load) == 8
    assert db.value("SELECT count(*) FROM raw.charges") == 250


def test_odata_with_a_filter(api, db, run):
    accounts = [{"AccountId": n, "Name": "old", "ModifiedOn": f"2026-06-0{n}T00:00:00.1234567Z"} for n in range(1, 6)]

    def filtered(request):
        bounds = re.fullmatch(r"ModifiedOn ge (\S+) and ModifiedOn lt (\S+)", request.query["$filter"]).groups()
        since, until = map(datetime.fromisoformat, bounds)
        found = [row for row in accounts if since <= datetime.fromisoformat(row["ModifiedOn"]) < until]
        skip = int(request.query.get("$skiptoken", 0))
        link = {"@odata.nextLink": f"{request.target.partition('&$skiptoken')[0]}&$skiptoken={skip + 2}"}
        return {"@odata.count": len(found), "value": found[skip:][:2], **(link if found[skip + 2 :] else {})}

    api.on("/Accounts", filtered)
    query = {"$filter": "ModifiedOn ge {start} and ModifiedOn lt {end}", "$count": True}
    endpoint = Endpoint("Accounts", query=query, records="value")
    load = extract("accounts", endpoint, key="account_id", incremental=Incremental("modified_on"))
    assert run(load) == 5
    accounts[0] |= {"Name": "new", "ModifiedOn": "2026-06-09T00:00:00Z"}
    assert run(load) == 2
    assert db.column("SELECT name FROM raw.accounts ORDER BY account_id") == ["new", *["old"] * 4]


def test_a_paginator_of_ones_own(api, read):
    class Bookmarks(Paginator):
        def next(self, page):
            bookmark = page.json().get("bookmark")
            return page.request.with_query({"after": bookmark}) if bookmark else None

    api.on("/events", {"data": [{"id": 1}], "bookmark": "b"}, {"data": [{"id": 2}]})
    assert read(Endpoint("events", records="data", paginate=Bookmarks())) == [{"id": 1}, {"id": 2}]
    assert api.requests[1].target == "/events?after=b"


def test_records_from_a_function(api, read):
    api.on("/report", {"columns": ["id", "name"], "rows": [[1, "a"]]})
    assert read(run_example("rest.md", 1)["report"]) == [{"id": 1, "name": "a"}]


def test_a_report_for_each_day_is_read_until_it_is_settled(api, db, run):
    api.on("/clicks", [{"clicks": 1}])
    clicks = run_example(RECIPES, -1, **run_example(RECIPES))["clicks"]
    assert [run(clicks) for _ in range(2)] == [31, 0]

    api.on("/clicks", [{"clicks": 2}])
    tomorrow = clicks.endpoint.for_each.replace("current_date", "(current_date + 1)")
    clicks.endpoint = clicks.endpoint.with_rendered({"for_each": tomorrow})
    assert clicks.execute({})["rows_read"] == 4
    day = db.value("SELECT current_date") + timedelta(days=1)
    assert f"/clicks?date=(year:{day.year},month:{day.month},day:{day.day})" in [asked.target for asked in api.requests]
    counts = db.rows("SELECT clicks, count(*), max(_parent_day) FROM raw.clicks GROUP BY 1 ORDER BY 1")
    assert counts == [(1, 28, day - timedelta(days=4)), (2, 4, day)]


def test_a_full_load_and_then_a_change_feed(api, db, run):
    class ListThenEvents(CursorPages):
        def first(self, request):
            return request if "created[gte]" in request.query else request.with_url("customers")

    endpoint = Endpoint(
        "v1/events",
        query={"type": "customer.*"},
        records="data[].merge(data.object || @, {changed: created})",
        paginate=ListThenEvents(**LAST_ID),
    )
    customers = extract("customers", endpoint, incremental=Incremental("changed", param="created[gte]", format="unix"))
    first, second = ({"id": id, "name": "old", "created": 1_600_000_000} for id in "ab")
    api.on("/v1/customers", {"data": [first], "has_more": True}, {"data": [second], "has_more": False})
    events = [
        {"id": f"event {n}", "created": 1_700_000_000 + n, "data": {"object": {**first, "name": f"name {n}"}}}
        for n in (2, 1)
    ]
    api.on("/v1/events", {"data": events, "has_more": False})
    run(customers)
    assert [asked.target for asked in api.requests] == ["/v1/customers", "/v1/customers?starting_after=a"]
    run(customers)
    assert [(asked.path, asked.query["type"]) for asked in api.requests] == [("/v1/events", "customer.*")]
    assert db.rows("SELECT id, name FROM raw.customers ORDER BY 1") == [("a", "name 2"), ("b", "old")]


def test_a_paginator_sends_two_values_and_stops_by_a_header(api, read):
    class Sessions(Paginator):
        def next(self, page):
            more = 'results="true"' in page.headers["Link"]
            values = {"session": page.json()["session"], "part": page.json()["part"] + 1}
            return page.request.with_query(values) if more else None

        def sign_of_more(self, page):
            return None

    def answer(request):
        part = int(request.query.get("part", 0))
        link = f'</items?part={part + 1}>; rel="next"; results="{str(part < 2).lower()}"'
        return Response({"items": [{"id": part}], "session": "s", "part": part}, headers={"Link": link})

    api.on("/items", answer)
    assert read(records="items", paginate=Sessions()) == [{"id": 0}, {"id": 1}, {"id": 2}]
    assert api.requests[-1].query == {"session": "s", "part": "2"}


def test_further_requests_for_each_record(api, db, run):
    def with_insights(page):
        hook = RestApiHook("api")
        for post in page.json()["data"]:
            yield {**post, "insights": hook.run(f"posts/{post['id']}/insights").json(parse_float=Decimal)}

    api.on("/posts", Response({"data": [{"id": 1}]}, headers={"Link": "</more>; rel=next"}))
    api.on("/more", {"data": [{"id": 2}]})
    api.on("*", lambda request: f'{{"reach": {request.path.split("/")[2]}.10}}')
    run(extract("posts", Endpoint("posts", records=with_insights)))
    assert db.rows("SELECT id, insights__reach::text FROM raw.posts ORDER BY 1") == [(1, "1.10"), (2, "2.10")]


def test_fields_that_do_not_fit_in_one_request(api, read):
    def with_more_fields(page):
        rows = page.json()
        more = RestApiHook("api").run("items", data={"ids": ",".join(row["id"] for row in rows), "fields": "c"}).json()
        by_id = {row["id"]: row for row in more}
        return [row | by_id[row["id"]] for row in rows]

    api.on("/items", lambda asked: [{"id": id, **dict.fromkeys(asked.query["fields"].split(","), id)} for id in "xy"])
    assert read(query={"fields": "a,b"}, records=with_more_fields) == [dict.fromkeys(["id", *"abc"], id) for id in "xy"]


def test_a_table_for_each_that_the_api_lists(api, db, set_connection):
    set_connection("base", conn_type="flows_rest", host=api.url)
    api.on("/meta/tables", {"tables": [{"id": "a"}, {"id": "b"}]})
    api.on("*", lambda request: {"records": [{"id": 1, request.path[-1]: True}]})

    @task
    def list_tables():
        return RestApiHook("base").run("meta/tables").json()["tables"]

    def load_options(table):
        endpoint = Endpoint("tables/{id}", path_params={"id": table["id"]}, records="records")
        return {"endpoint": endpoint, "table": f"raw.base_{table['id']}"}

    with DAG("base"):
        tables = list_tables().map(load_options)
        loads = ExtractRestOperator.partial(task_id="load", conn_id="base", key="id").expand_kwargs(tables)
    assert loads.upstream_task_ids == {"list_tables"}
    for table in list_tables.function():
        loads.unmap(load_options(table)).execute({})
    assert db.rows("SELECT a, b FROM raw.base_a JOIN raw.base_b USING (id)") == [(True, True)]
