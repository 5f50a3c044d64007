"""Responses in every format, and downloads."""

import csv
import gzip
import io
import json
import subprocess
import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pytest
from airflow.sdk.exceptions import AirflowFailException
from pyarrow import parquet

from airflow_provider_flows import (
    CursorPages,
    Endpoint,
    Incremental,
    NextUrlPages,
    NumberedPages,
    OffsetPages,
    TransientError,
)
from tests.files import extract as extract_file
from tests.files import zipped
from tests.server import RawResponse, Response
from tests.sources.files.test_memory import NOTE, SIZES
from tests.sources.rest.test_operator import extract

FAILURES = (AirflowFailException, TransientError)
ROWS = [{"id": 1, "name": 'Zoë "Z"\n\\', "day": date(2026, 1, 2)}, {"id": 2, "name": None, "day": date(2026, 1, 3)}]


def as_csv(rows, delimiter=","):
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]) if rows else ["id"], delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def as_json_lines(rows):
    return "".join(f"{json.dumps(row, default=str)}\n" for row in rows).encode()


def as_xml(rows):
    fields = ("".join(f"<{name}>{'' if value is None else value}</{name}>" for name, value in r.items()) for r in rows)
    return f"<rows>{''.join(f'<row>{each}</row>' for each in fields)}</rows>".encode()


def as_excel(rows):
    book = openpyxl.Workbook()
    for row in [list(rows[0]) if rows else ["id"], *(list(row.values()) for row in rows)]:
        book.active.append(row)
    book.save(data := io.BytesIO())
    return data.getvalue()


def as_parquet(rows):
    parquet.write_table(pa.Table.from_pylist(rows), data := io.BytesIO())
    return data.getvalue()


FORMATS = {
    "csv": ("text/csv", as_csv),
    "tsv": ("text/tab-separated-values", lambda rows: as_csv(rows, "\t")),
    "jsonl": ("application/x-ndjson", as_json_lines),
    "xml": ("application/xml", as_xml),
    "xlsx": ("application/vnd.openxmlformats-officedocument.spreadsheetml.sheet", as_excel),
    "parquet": ("application/vnd.apache.parquet", as_parquet),
}


def sent(body, media_type="text/csv", **headers):
    return Response(body, headers={"Content-Type": media_type, **headers})


def rows_in(format_, rows, **headers):
    media_type, write = FORMATS[format_]
    return sent(write(rows), media_type, **headers)


def endpoint_for(format_, path="items", **options):
    return Endpoint(path, records="rows.row" if format_ == "xml" else None, **options)


def numbered(ids):
    return [{"id": each, "name": f"n{each}"} for each in ids]


@pytest.fixture
def everything_is_large(monkeypatch):
    monkeypatch.setattr("airflow_provider_flows.sources.rest.content.HELD_BYTES", 0)


@pytest.mark.parametrize("format_", FORMATS)
def test_each_format_plain_and_packed(api, load, format_):
    media_type, write = FORMATS[format_]
    body, named = write(ROWS), {"Content-Disposition": f'attachment; filename="a.{format_}.gz"'}
    for response, stated in [
        (sent(body, media_type), None),
        (sent(gzip.compress(body), media_type, **{"Content-Encoding": "gzip"}), None),
        (sent(gzip.compress(body), "application/gzip", **named), None),
        (sent(zipped({f"a.{format_}": body, "readme.txt": "Hello"}), "application/zip"), None),
        (sent(gzip.compress(body), "application/octet-stream"), format_),
    ]:
        api.on("/items", response)
        assert load(endpoint_for(format_, format=stated)) == ROWS


@pytest.mark.parametrize("media_type", ["text/html", "text/plain", "text/csv", "text/xml", "application/x-ndjson", ""])
def test_json_loads_under_any_media_type(api, load, media_type):
    api.on("/items", sent('{"data":\n[{"id": 1},\n{"id": 2}]}\n', media_type))
    assert load(Endpoint("items", records="data")) == [{"id": 1}, {"id": 2}]
    api.on("/items", sent(' [{"id": 3}]', media_type))
    assert load() == [{"id": 3}]


def test_a_broken_json_line_is_a_bad_row(api, load):
    api.on("/items", sent('{"id": 1} \noops\n{"id": 2}\n', "application/x-ndjson"))
    assert load(max_bad_rows=1) == [{"id": 1}, {"id": 2}]


def test_text_in_a_gzip_without_a_name_is_csv(api, load):
    api.on("/items", sent(gzip.compress(as_csv(ROWS)), "application/gzip"))
    assert load() == ROWS


@pytest.mark.parametrize("format_", ["csv", "xlsx"])
def test_a_header_may_change_its_case_between_loads(api, load, format_):
    api.on("/items", rows_in(format_, [{"ID": 1, "Full Name": "a"}]), rows_in(format_, [{"id": 1, "full name": "b"}]))
    assert (load(), load()) == ([{"id": 1, "full_name": "a"}], [{"id": 1, "full_name": "b"}])


def test_options_and_charset(api, load):
    api.on("/items", sent("id;é\n1;1.234\n".encode("latin-1"), "text/csv; charset=ISO-8859-1"))
    assert load(Endpoint("items", format_options={"decimal": ","})) == [{"id": 1, "é": 1234}]
    api.on("/items", sent("id;é\n1;2\n".encode("cp1252")))
    with pytest.raises(AirflowFailException, match=r"encoding=.*`format_options`"):
        load()


@pytest.mark.parametrize(
    ("response", "format_", "message"),
    [
        (sent("<!DOCTYPE html><p>Sign in", "text/html"), None, "an HTML page where data should be.*Sign in"),
        (sent("\n<html><p>Sign in</p></html>", "application/json"), None, "an HTML page"),
        (sent("<html><p>Sign in</p></html>"), "xml", "an HTML page"),
        (sent("<h1>Down</h1>", "text/html"), "csv", "an HTML page"),
        (sent('{\n  "note": "Slow down"\n}'), "csv", "JSON and not csv.*Slow down"),
        (sent("id,name\n1,a\n", "text/plain"), None, "give its `format`"),
        (sent(as_xml(ROWS), "text/xml"), None, r"records='rows\.row'"),
    ],
)
def test_what_is_not_the_data_fails_at_once(api, load, response, format_, message):
    api.on("/items", response)
    with pytest.raises(FAILURES, match=message):
        load(Endpoint("items", format=format_))
    assert len(api.requests) == 1


def test_a_page_that_passes_in_the_middle_of_a_read_is_asked_for_once_more(api, load):
    first, gateway = rows_in("csv", numbered([1]), Link='<?p=x>; rel="next"'), sent("<html>Busy", "text/html")
    api.on("/items", first, gateway, rows_in("csv", numbered([2])), first, gateway)
    assert load() == numbered([1, 2])
    with pytest.raises(TransientError, match="an HTML page"):
        load()
    assert len(api.requests) == 6


def test_a_stated_format_is_asked_for_unless_a_header_says_otherwise(api, connect, load):
    api.on("/items", rows_in("csv", ROWS))
    load(Endpoint("items", format="csv"))
    load(Endpoint("items", format="csv", headers={"accept": "text/plain"}))
    connect(api.url, headers={"accept": "text/vnd.shop"})
    load(Endpoint("items", format="csv"))
    assert [asked.headers["Accept"] for asked in api.requests] == ["text/csv, */*;q=0.1", "text/plain", "text/vnd.shop"]


@pytest.mark.parametrize("options", [{}, {"raw": True}])
def test_a_header_without_rows_names_the_columns_as_in_a_file(api, db, options):
    api.on("/items", sent("id,name\n"), sent("id,name\n1,a\n"), sent("id,name\n"))
    task = extract("items", key="id", write_mode="merge", **options)
    task.execute({})
    assert options or list(db.types("raw.items")) == ["id", "name"]
    task.execute({})
    task.execute({})
    assert db.rows("SELECT id FROM raw.items") == [(1,)]


@pytest.mark.parametrize(
    "options",
    [
        {"incremental": Incremental("version", param="since")},
        {"incremental": Incremental("version", order="desc")},
        {"write_mode": "merge", "deleted_when": "version == '0'", "children": True},
    ],
)
def test_a_parent_or_a_whole_load_may_have_only_a_header(api, db, options):
    header = sent("id,version\n")
    api.on("/1", header, header, header)
    api.on("/2", header, sent("id,version\n1,5\n"), header)
    endpoint = Endpoint("{shop}", for_each="SELECT generate_series(1, 2) AS shop")
    for run_id in "abc":
        extract(endpoint, key=["_parent_shop", "id"], **options).execute({"run_id": run_id})
    assert db.rows("SELECT _parent_shop, id, version FROM raw.items") == [(2, 1, 5)]


@pytest.mark.parametrize("format_", ["csv", None])
def test_an_error_in_one_line_is_no_header(api, load, db, format_):
    api.on("/items", sent("id,name\n1,a\n"), sent("Invalid API key"))
    endpoint = Endpoint("items", format=format_)
    load(endpoint, key="id", write_mode="merge")
    with pytest.raises(TransientError, match=r"a message where rows should be: .Invalid API key"):
        load(endpoint, key="id", write_mode="merge")
    load(Endpoint("items", format=format_, skip_when="contains(body, 'Invalid')"), key="id", write_mode="merge")
    assert list(db.types("raw.items")) == ["id", "name"]


@pytest.mark.parametrize("format_", FORMATS)
def test_offsets_drop_the_rows_that_an_insert_repeats(api, load, format_):
    ids = list(range(1, 11))

    def page(request):
        if len(api.requests) == 2:
            ids.insert(0, 0)
        start = int(request.query["offset"])
        return rows_in(format_, numbered(ids[start : start + 4]))

    api.on("/items", page)
    assert load(endpoint_for(format_, paginate=OffsetPages(4))) == numbered(range(11))


@pytest.mark.parametrize("format_", ["csv", "jsonl", "xml"])
@pytest.mark.parametrize("is_large", [False, True])
def test_cursors_totals_and_guards(api, load, request, format_, is_large):
    if is_large:
        request.getfixturevalue("everything_is_large")
    by_header = endpoint_for(format_, paginate=CursorPages("header:Locator"))
    first, last = rows_in(format_, numbered([1, 2]), Locator="a"), rows_in(format_, numbered([3, 4]))
    api.on("/items", first, last)
    assert load(by_header) == numbered([1, 2, 3, 4])

    api.on("/items", lambda asked: rows_in(format_, numbered(range(int(asked.query.get("cursor", 0)) + 1, 7)[:2])))
    last_id = "rows.row[-1].id" if format_ == "xml" else "[-1].id"
    assert load(endpoint_for(format_, paginate=CursorPages(last_id))) == numbered(range(1, 7))

    for responses, message in [
        ([first, rows_in(format_, numbered([1, 2]), Locator="b"), last], "repeated page 1"),
        ([rows_in(format_, numbered([1, 2]), Locator="a", **{"X-Total-Count": 5}), last], "ends after 4 records"),
    ]:
        api.on("/items", *responses)
        with pytest.raises(FAILURES, match=message):
            load(by_header)


@pytest.mark.parametrize("format_", ["csv", "jsonl", "xml"])
def test_an_error_in_json_among_pages_of_another_format_is_no_row(api, load, format_):
    api.on("/items", rows_in(format_, numbered([1, 2]), Link='<?p=x>; rel="next"'), {"error": "Slow down"})
    with pytest.raises(TransientError, match="Slow down"):
        load(endpoint_for(format_))


@pytest.mark.parametrize("records", ["rows.row[?id != '2']", "rows.row[] | [?id != '2']"])
def test_xml_records_can_be_filtered_on_pages_of_two_one_and_none(api, load, records):
    api.on("/items", lambda asked: rows_in("xml", numbered(range(1, 4)[2 * int(asked.query["page"]) - 2 :][:2])))
    assert load(Endpoint("items", records=records, paginate=NumberedPages(2))) == numbered([1, 3])


def test_a_paginator_finds_a_lone_xml_element_as_a_list(api, load):
    first = '<feed><link rel="next" href="?p=x"/><entry id="1"/></feed>'
    api.on("/items", sent(first, "application/atom+xml"), sent('<feed><entry id="2"/></feed>', "text/xml"))
    paginate = NextUrlPages("feed.link[?rel=='next'] | [0].href")
    assert load(Endpoint("items", records="feed.entry", paginate=paginate)) == [{"id": 1}, {"id": 2}]


def test_a_later_page_without_a_header_fails(api, load):
    api.on("/items", sent("id,name\n1,a\n", Link='<?p=x>; rel="next"'), sent("x2,b\nx3,c\n"))
    with pytest.raises(AirflowFailException, match="header with every page"):
        load()


def test_a_bad_row_takes_up_its_offset_and_is_set_aside_once(api, load, db):
    lines = ["1,a", "2,b", "3,c,surplus", "4,d", "5,e", "6,f,surplus", "7,g"]
    api.on("/items", lambda asked: sent("\n".join(["id,name", *lines[int(asked.query["offset"]) :][:3], ""])))
    endpoint = Endpoint("items", paginate=OffsetPages(3), format_options={"header_row": 1})
    with pytest.raises(AirflowFailException, match=r"items.* line 4"):
        load(endpoint)
    assert [row["id"] for row in load(endpoint, max_bad_rows=2)] == [1, 2, 4, 5, 7]
    assert db.value("SELECT count(*) FROM _flows.rejected_rows") == 2


@pytest.mark.parametrize("format_", ["csv", "xml", "parquet"])
def test_parents_and_watermarks(api, load, format_):
    versions = [1, 2]

    def changes(request):
        since = int(request.query.get("since", 0))
        return rows_in(format_, [{"id": each, "version": each} for each in versions if each >= since])

    api.on("*", changes)
    endpoint = endpoint_for(format_, "shops/{shop}", for_each="SELECT generate_series(1, 2) AS shop")
    options = {"key": ["_parent_shop", "id"], "incremental": Incremental("version", param="since")}
    load(endpoint, **options)
    versions.append(3)
    rows = load(endpoint, **options)
    assert sorted((row["_parent_shop"], row["id"]) for row in rows) == [(s, n) for s in (1, 2) for n in (1, 2, 3)]
    assert api.requests[-1].query == {"since": "2"}


@pytest.mark.parametrize("format_", ["csv", "xml"])
@pytest.mark.parametrize("is_large", [False, True])
def test_a_second_try_goes_on_with_the_same_types(api, connect, db, request, format_, is_large):
    if is_large:
        request.getfixturevalue("everything_is_large")
    connect(api.url, retries=0)
    is_down = True

    def page(asked):
        number = len(asked.query.get("cursor", ""))
        if number == 2 and is_down:
            return Response(status=503)
        return rows_in(format_, numbered([2 * number, 2 * number + 1]), After="x" * ((number + 1) % 3))

    api.on("/items", page)
    endpoint = endpoint_for(format_, paginate=CursorPages("header:After"))
    with pytest.raises(TransientError):
        extract(endpoint).execute({"run_id": "monday"})
    is_down = False
    api.requests.clear()
    extract(endpoint).execute({"run_id": "monday"})
    assert db.dicts("SELECT * FROM raw.items ORDER BY 1") == numbered(range(6))
    assert all(asked.query for asked in api.requests)


@pytest.mark.parametrize("format_", ["csv", "xml"])
def test_tombstones(api, load, format_):
    first, second = [{"id": 1, "state": "new"}, {"id": 2, "state": "new"}], [{"id": 1, "state": "gone"}]
    api.on("/items", rows_in(format_, first), rows_in(format_, second))
    options = {"key": "id", "write_mode": "merge", "deleted_when": "state == 'gone'"}
    assert load(endpoint_for(format_), **options) == first
    assert load(endpoint_for(format_), **options) == first[1:]


def test_records_and_raw_see_rows_as_json(api, load, db):
    api.on("/items", rows_in("csv", ROWS))
    assert load(Endpoint("items", records="[?id=='1']")) == ROWS[:1]
    assert load(Endpoint("items", records=lambda page: page.json()[1:])) == ROWS[1:]
    db.execute("DROP TABLE raw.items")
    rows = load(raw=True, key="id")
    assert {row["id"]: row["data"]["name"] for row in rows} == {row["id"]: row["name"] for row in ROWS}


@pytest.mark.parametrize("records", [None, "[?id > `0`]"])
def test_parquet_keeps_the_types_that_it_has_as_a_file(api, load, db, tmp_path, records):
    row = {"id": 1, "code": "2026-01-02", "price": Decimal("1.10"), "ratio": 0.1, "ok": True, "blob": b"\0\xff"}
    row |= {"at": datetime(2026, 1, 2, 3, tzinfo=UTC), "tags": ["a"], "place": {"city": "Oslo"}}
    (file := tmp_path / "a.parquet").write_bytes(as_parquet([row]))
    extract_file(file)
    api.on("/items", sent(file.read_bytes(), "application/octet-stream"))
    assert load(Endpoint("items", records=records)) == db.dicts("TABLE raw.t")
    assert db.types("raw.items") == db.types("raw.t")


def test_a_credential_in_a_row_is_never_stored(api, connect, load, db):
    connect(api.url, password="tok-3f9a1c77b2", auth="bearer")
    api.on("/items", sent("id,name\n1,a\n2,tok-3f9a1c77b2\n3,tok-3f9a1c77b2,surplus\n4,d\n"))
    assert [row["id"] for row in load(max_bad_rows=2)] == [1, 4]
    assert "3f9a1c77b2" not in str(db.rows("TABLE _flows.rejected_rows"))


WHOLE = as_csv(numbered(range(1000)))
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/csv\r\n"
CUT_OFF = {
    "length": RawResponse(HEAD + b"Content-Length: %d\r\n\r\n" % len(WHOLE) + as_csv(numbered(range(500)))),
    "chunks": RawResponse(HEAD + b"Transfer-Encoding: chunked\r\n\r\nd\r\nid,name\n0,n0\n\r\n"),
    "encoding": sent(gzip.compress(WHOLE)[:-30], **{"Content-Encoding": "gzip"}),
    "gzip": sent(gzip.compress(WHOLE)[:-30]),
    "zip": sent(zipped({"a.csv": WHOLE})[:-30]),
    "no length": RawResponse(HEAD + b"\r\n" + WHOLE[:-3]),
}


@pytest.mark.parametrize("cut_off", CUT_OFF.values(), ids=CUT_OFF)
def test_a_download_that_is_cut_off_is_fetched_again(api, connect, load, cut_off):
    api.on("/items", cut_off, sent(WHOLE), cut_off)
    assert load() == numbered(range(1000))
    connect(api.url, retries=0)
    with pytest.raises(TransientError):
        load()


def test_an_open_last_line_without_a_length_is_whole_once_two_tries_agree(api, load):
    api.on("/items", RawResponse(HEAD + b"\r\nid,name\n1,n1"))
    assert (load(), len(api.requests)) == (numbered([1]), 2)


@pytest.mark.parametrize("format_", ["csv", "jsonl", "xml"])
def test_a_download_may_be_larger_than_a_page(api, connect, load, db, format_):
    connect(api.url, max_reply_mb=1)
    media_type, write = FORMATS[format_]
    body = write([{"id": each, "note": "x" * 1000} for each in range(7000)])
    head = f"HTTP/1.1 200 OK\r\nContent-Type: {media_type}\r\nContent-Length: {len(body)}\r\n\r\n".encode()
    api.on("/items", RawResponse(head, body[:6_000_000]), sent(body, media_type))
    assert [row["id"] for row in load(endpoint_for(format_))] == list(range(7000))
    with pytest.raises(AirflowFailException, match="smaller pages"):
        load(endpoint_for(format_, paginate=NumberedPages(7000)))


PEAKS = """
import re, sys
from airflow_provider_flows import Endpoint, ExtractRestOperator
for path in sys.argv[1:]:
    endpoint = Endpoint(path, records="rows.row")
    ExtractRestOperator(task_id="load", conn_id="api", endpoint=endpoint, table="raw.items").execute({})
    print("PEAK", re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_a_download_needs_the_same_memory_at_ten_times_the_size(api, db):
    api.on("*", lambda asked: rows_in("xml", [{"id": n, "note": NOTE} for n in range(int(asked.path[1:]))]))
    command = [sys.executable, "-c", PEAKS, *map(str, SIZES)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=280, check=True)
    small, large = (int(line.split()[1]) for line in done.stdout.splitlines() if line.startswith("PEAK "))
    assert db.value("SELECT count(*) FROM raw.items") == SIZES[1]
    assert large < 1.2 * small
