import json

import pytest

from airflow_provider_flows import Endpoint, ExtractRestOperator, Incremental
from tests.cli.conftest import TOKEN
from tests.server import Response

ORDERS = """{"meta": {"total": 400}, "tags": ["a"], "data": [
  {"OrderID": 1, "Total": 0.10000000000000000001, "Customer": {"Name": "[red]A\\tB\\\\n"}, "At": "2026-01-02T03:04:05Z",
   "Zip": "007", "Note": null, "Lines": [{"Sku": "x", "Qty": 2}, {"Sku": "y", "Qty": 3}]},
  {"OrderID": 2, "Total": 5, "Customer": {"Name": "\\u001b[2J"}, "At": "2026-01-03T00:00:00+02:00", "Lines": []}]}"""


@pytest.fixture
def preview(flows, dag_file):
    def run(tasks, *more, output="json"):
        return flows("preview", "shop", "t", "--dagfile-path", dag_file(tasks), "-o", output, *more)

    return run


def schemas(db):
    return db.column("SELECT nspname FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema|public)'")


def test_a_task_shows_each_step_from_one_request_and_writes_nothing(preview, api, db):
    api.on("/orders", Response(ORDERS))
    tasks = """
        ExtractRestOperator(
            task_id="t", conn_id="api", table="raw.orders", key="id", incremental=Incremental("at", param="since"),
            endpoint=Endpoint("orders", records="data", query={"least": "{{ params.least }}"}, paginate=OffsetPages(2),
                              headers={"X-Api-Key": "another-s3cret", "X-Day": "{{ ds }}"}),
            steps=[Rename("order_id", "id"), Filter("id", ">", 1)])"""
    done = preview(tasks, "--conf", '{"least": 7}', "--logical-date", "2026-03-04")

    assert done.code == 0, done.err
    assert len(api.requests) == 1
    assert schemas(db) == []
    report = done.json
    assert report["request"]["url"] == f"{api.url}/orders?least=7&offset=0&limit=2"
    assert report["request"]["headers"] == {"X-Api-Key": "***", "X-Day": "2026-03-04"}
    assert [(each["path"], each["rows"]) for each in report["arrays"]] == [("data", 2), ("tags", 1)]
    assert report["paging"]["paginate"] == 'OffsetPages(2, total="meta.total")'
    assert [(step["count"], next(iter(step["columns"]))) for step in report["steps"]] == [
        (2, "order_id"),
        (2, "id"),
        (1, "id"),
    ]
    assert [row["id"] for row in report["rows"]] == ["2"]

    text = preview(tasks, output="table").out
    assert "[red]A\\tB" in text
    assert "\x1b" not in text
    assert "After step 2, Filter" in text
    pasted = text[text.index("types={") : text.index("\n}") + 2]
    assert eval(f"dict({pasted})") == {"types": report["types"]}


def test_it_agrees_with_a_real_run(preview, api, db):
    api.on("/orders", Response(ORDERS.replace("400", "2")))
    options = {"conn_id": "api", "table": "raw.orders", "children": ["lines"], "types": {"lines__qty": "smallint"}}
    report = preview(f"ExtractRestOperator(task_id='t', endpoint=Endpoint('orders', records='data'), **{options})").json
    ExtractRestOperator(task_id="t", endpoint=Endpoint("orders", records="data"), **options).execute({})

    for sample in ({**report, "name": report["table"]}, *report["children"]):
        stored = db.types(sample["name"])
        assert list(sample["columns"]) == list(stored)
        for name, type_ in sample["columns"].items():
            assert db.value("SELECT %s::regtype::text", [type_ or "text"]) == stored[name]
            shown = [row[name] for row in sample["rows"]]
            typed = db.column(f"SELECT unnest(%s::text[])::{stored[name]}", [shown])
            assert typed == db.column(f"SELECT {name} FROM {sample['name']}")
    assert len(report["children"]) == 1
    assert report["columns"]["note"] is None
    assert "note" not in report["types"]


def test_it_goes_on_from_the_cursor_and_the_stored_table(preview, api, db):
    api.on("/items", [{"id": 5, "size": 1}], [{"id": 9, "size": 1.5}])
    options = {"conn_id": "api", "endpoint": "items", "table": "raw.items", "key": "id"}
    ExtractRestOperator(task_id="t", incremental=Incremental("id", param="since"), **options).execute({})
    state = (
        "SELECT (SELECT array_agg(position) FROM _flows.cursors), (SELECT count(*) FROM _flows.loads), * FROM raw.items"
    )
    before = db.rows(state)

    report = preview(
        f"ExtractRestOperator(task_id='t', incremental=Incremental('id', param='since'), **{options})"
    ).json

    assert report["request"]["url"].endswith("since=5")
    assert report["schema_changes"] == ["raw.items: changed size from bigint to numeric"]
    assert db.rows(state) == before


def test_a_hand_made_table_rejects_rows_before_any_load(preview, db, tmp_path):
    db.execute("CREATE TABLE public.sizes (size integer)")
    (file := tmp_path / "sizes.csv").write_text("Size,Name\n1,a\nbig,b\n")
    task = f"ExtractFileOperator(task_id='t', path='{file}', table='public.sizes', max_bad_rows=%d)"

    report = preview(task % 1).json
    assert report["rows"] == [{"size": "1", "name": "a"}]
    assert [row["value"] for row in report["rejected"]] == ["big"]
    assert (preview(task % 0).code, schemas(db)) == (1, [])


def test_raw_records_and_empty_parents_end_early(preview, api, db):
    api.on("/items", lambda request: [{"id": request.query["page"]}])
    api.on("*", [])
    task = "ExtractRestOperator(task_id='t', conn_id='api', table='raw.t', raw=True, endpoint=Endpoint(%s))"

    assert preview(task % "'items', paginate=NumberedPages(1)").json["types"] == {"data": "jsonb"}
    assert len(api.requests) == 1
    assert preview(task % "'of/{n}', for_each='SELECT generate_series(1, 5000) AS n'").json["rows"] == []
    assert len(api.requests) < 15


def test_a_failure_still_shows_what_came_before_it(preview, api, db):
    api.on("/items", {"results": [{"id": 1}], "next": "/items?p=2"})
    task = "ExtractRestOperator(task_id='t', conn_id='api', table='raw.t', endpoint=Endpoint('items', %s), steps=%s)"

    done = preview(task % ("records='results'", "[]"))
    assert (done.code, done.json["paging"]["paginate"]) == (1, 'NextUrlPages("next")')
    assert "next page that nothing follows" in done.err

    done = preview(task % ("records='results', paginate=SinglePage()", "[Rename('id', 'n'), ToNumber('id')]"))
    assert (done.code, len(done.json["steps"])) == (1, 2)
    assert "needs a column 'id'" in done.json["error"]


def test_huge_queries_are_cut_short(preview, db):
    endless = 'SELECT generate_series(%(least)s::bigint, 100000000000) AS "RowNumber"'
    options = f"task_id='t', sql={endless!r}, parameters={{'least': 3}}, table='mart.t'"

    for task in (f"TransformSqlOperator({options})", f"ExtractSqlOperator(conn_id='postgres_default', {options})"):
        report = preview(task, "--rows", 2).json
        assert report["types"] == {"row_number": "bigint"}
        assert report["rows"] == [{"row_number": "3"}, {"row_number": "4"}]
    assert schemas(db) == []


def test_flatten(preview, db):
    db.execute("CREATE TABLE docs AS SELECT jsonb_build_object('N', n) AS data FROM generate_series(1, 3) n")
    report = preview("FlattenJsonOperator(task_id='t', source_table='public.docs', table='raw.t')").json
    assert (report["types"], len(report["rows"]), schemas(db)) == ({"n": "bigint"}, 3, [])


def test_sql_cannot_change_anything(preview, db):
    db.execute("CREATE SEQUENCE numbers")
    assert (
        "read-only" in preview("TransformSqlOperator(task_id='t', sql=\"SELECT nextval('numbers')\", table='a.b')").err
    )
    assert "runs a script" in preview("TransformSqlOperator(task_id='t', sql='DROP SEQUENCE numbers')").err
    assert db.value("SELECT nextval('numbers')") == 1


def test_upstream_output_and_bad_conf(preview, flows, dag_file, db):
    tasks = """
        @task
        def pick(): ...
        TransformSqlOperator(task_id="t", sql="SELECT %(n)s AS n", parameters={"n": pick()}, table="a.b")"""
    assert "--xcom" in preview(tasks).err
    assert preview(tasks, "--xcom", '{"pick": 4}').json["rows"] == [{"n": "4"}]
    done = preview(tasks, "--conf", '{"least": "x"}')
    assert (done.code, done.out, "least" in done.err) == (1, "", True)
    assert "previewed are: t" in flows("preview", "shop", "pick", "--dagfile-path", dag_file(tasks)).err
    assert "does not import" in flows("preview", "shop", "t", "--dagfile-path", dag_file("1 / 0")).err


def test_a_preview_uses_the_tasks_own_auth(preview, api, db):
    api.on("/items", [{"id": 1}])
    auth = 'lambda conn: ("me", "secret")'
    done = preview(f'ExtractRestOperator(task_id="t", conn_id="api", endpoint="items", table="a.b", auth={auth})')
    assert done.code == 0
    assert [(sent.target, sent.headers["Authorization"]) for sent in api.requests] == [("/items", "Basic bWU6c2VjcmV0")]


def test_an_endpoint_needs_no_dag_and_no_warehouse(flows, api):
    api.on("/search", {"result": {"hits": [{"Id": 1, "echo": TOKEN}], "next_cursor": "c2"}, TOKEN: [1]})
    arguments = ("preview", "--conn-id", "api", "search?q=a", "--body", '{"password": "hunter2-x", "n": 1.10}')

    report = flows(*arguments, "-o", "json").json
    assert (report["records"], report["rows"]) == ("result.hits", [{"id": "1", "echo": "***"}])
    assert report["request"]["body"] == '{"password":"***","n":1.10}'
    assert len(api.requests) == 1
    assert TOKEN not in json.dumps(report) + repr(flows(*arguments, "--verbose"))


def test_a_refusal_is_shown_at_once_without_the_key(flows, api):
    api.on("/x", lambda request: Response({"asked": request.target}, 503))
    done = flows("preview", "--conn-id", "api", "x")
    assert (done.code, len(api.requests)) == (1, 1)
    assert "answered 503" in done.err
    assert TOKEN not in done.out + done.err


ROWS = [{"id": 1}, {"id": 2}]


@pytest.mark.parametrize(
    ("response", "headers", "records", "paginate"),
    [
        (ROWS, {}, None, "None"),
        ({"id": 1, "lines": ROWS}, {}, None, "None"),
        ({**dict.fromkeys("abcdefghijklmnopqrstu", 0), "Id": 1, "ships": []}, {}, None, "None"),
        ({"value": ROWS, "@odata.nextLink": "/2"}, {}, "value", "None"),
        (ROWS, {"X-Total-Count": "9"}, None, 'OffsetPages(2, total="header:X-Total-Count")'),
        ({"a-b": ROWS, "_links": {"next": {"href": "/2"}}}, {}, '"a-b"', 'NextUrlPages("_links.next.href")'),
        ({"data": ROWS, "page": 1, "total_pages": 4, "total": 8}, {}, "data", 'NumberedPages(2, total="total")'),
        ({"data": ROWS, "offset": 0}, {}, "data", "OffsetPages(2)"),
        (
            {"data": ROWS, "has_more": True},
            {},
            "data",
            'CursorPages("data[-1].id", param="starting_after", has_more="has_more")',
        ),
        (
            {"d": {"edges": [{"node": {"id": 1}}], "pageInfo": {"endCursor": "x", "hasNextPage": True}}},
            {},
            "d.edges[].node",
            'CursorPages("d.pageInfo.endCursor", has_more="d.pageInfo.hasNextPage")',
        ),
    ],
)
def test_suggestions(flows, api, response, headers, records, paginate):
    api.on("/x", Response(response, headers=headers))
    report = flows("preview", "--conn-id", "api", "x", "-o", "json").json
    assert (report["records"], report["paging"]["paginate"], report["rows"][0]["id"]) == (records, paginate, "1")


def test_a_sample_response(flows, tmp_path):
    (file := tmp_path / "response.json").write_text(ORDERS)
    report = flows("preview", "--file", file, "-o", "json").json
    assert (report["records"], report["rows"][0]["total"]) == ("data", "0.10000000000000000001")
    lines = flows("preview", "--file", file, "--records", "data[].Lines[]", "-o", "json").json
    assert lines["types"] == {"sku": "text", "qty": "bigint"}
    assert flows("preview", "--file", file, "--records", "nothing").code == 1


def test_only_the_start_of_a_large_file_is_read(flows, tmp_path):
    (file := tmp_path / "big.csv").write_text("Zip Code;Price\n" + "01234;1,5\n" * 3_000_000)
    report = flows("preview", "--file", file, "-o", "json").json
    assert report["types"] == {"zip_code": "text", "price": "numeric"}
    assert report["rows"] == [{"zip_code": "01234", "price": "1.5"}] * 5
    assert report["rows_read"] < 1_000_000


def test_a_wide_table_is_turned_on_its_side(flows, tmp_path):
    (file := tmp_path / "wide.jsonl").write_text(json.dumps({f"field{n}": "x" * 90 for n in range(30)}))
    out = flows("preview", "--file", file).out
    assert "Row 1" in out
    assert max(map(len, out.splitlines())) <= 160


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ([], 2),
        (["shop"], 2),
        (["shop", "t", "--conf", "{"], 2),
        (["--file", "a.csv", "--conf", "{}"], 2),
        (["--file", "/nowhere/a.csv"], 1),
    ],
)
def test_exit_codes(flows, arguments, code):
    done = flows("preview", *arguments, "-o", "json")
    assert (done.code, done.out) == (code, "")
    assert done.err.startswith("Error: ")


def test_a_python_function_is_read_only_as_far_as_the_preview_needs(preview, db):
    tasks = """
        import itertools, uuid

        @task.flows_extract(table="raw.t", key="order_id", incremental=Incremental("order_id"))
        def t(least, start):
            for number in itertools.count(int(least)):
                yield {"OrderID": number, "Ref": uuid.UUID(int=number)}

        t("{{ params.least }}")"""
    report = preview(tasks).json
    assert (report["columns"], report["rows"][0]["order_id"]) == ({"order_id": "bigint", "ref": "uuid"}, "1")
    assert schemas(db) == []


@pytest.mark.parametrize(
    ("text", "options", "rows"),
    [
        ('id,title\n1,"Big mug\n', ["--quote", "none"], [{"id": "1", "title": '"Big mug'}]),
        ('id,title\n1,"a \\"b\\" c"\n', ["--escape", "\\"], [{"id": "1", "title": 'a "b" c'}]),
        ("id,day\n1,03/04/2026\n", ["--dayfirst"], [{"id": "1", "day": "2026-04-03"}]),
        ("id,day\n1,03/04/2026\n", ["--no-dayfirst"], [{"id": "1", "day": "2026-03-04"}]),
        ("a,b\n", ["--header-row", "none"], [{"column_1": "a", "column_2": "b"}]),
        ("id,n\n1,2\nThe end,\n", ["--skip-footer", "1"], [{"id": "1", "n": "2"}]),
    ],
)
def test_a_file_takes_the_options_that_errors_name(flows, tmp_path, text, options, rows):
    (tmp_path / "a.csv").write_text(text)
    assert flows("preview", "--file", tmp_path / "a.csv", *options, "-o", "json").json["rows"] == rows


def test_a_short_json_array_shows_its_last_record(flows, tmp_path):
    (tmp_path / "a.json").write_text('[{"id": 1}, {"id": 2}]')
    assert flows("preview", "--file", tmp_path / "a.json", "-o", "json").json["rows"] == [{"id": "1"}, {"id": "2"}]
