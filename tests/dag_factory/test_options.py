"""Each option that is plain data has to mean in YAML what it means in Python."""

import re
from datetime import timedelta
from decimal import Decimal

import pytest

from airflow_provider_flows import (
    ConfigError,
    Drop,
    Endpoint,
    ExportJob,
    Hash,
    Incremental,
    OffsetPages,
    table_dags,
)
from tests.server import Response, Server


@pytest.fixture
def task(tmp_path):
    def parse(options):
        lines = "".join(f"    {line}\n" for line in options.splitlines())
        (tmp_path / "shop.yaml").write_text(f"conn_id: shop\nschema: raw\nevery: 1h\ntables:\n  t:\n{lines}")
        return table_dags(tmp_path / "shop.yaml")["raw_t"].tasks[0]

    return parse


def test_deletes_resuming_and_personal_data(task):
    extract = task("""
key: id
incremental: {cursor: at, resync: 7d, order: desc, lookback: 0.5}
deleted_when: status == 'gone'
on_delete: mark
deferrable: true
steps: [{type: Drop, fields: [ssn, to__phone]}, {type: Hash, columns: email, into: email, key_conn_id: pepper}]
""")
    assert extract.incremental == Incremental("at", resync=timedelta(days=7), order="desc", lookback=0.5)
    options = extract.options
    assert (options.deleted_when, options.on_delete) == ("status == 'gone'", "mark")
    assert extract.deferrable
    assert options.steps == [Drop("ssn", "to__phone"), Hash("email", into="email", key_conn_id="pepper")]


def test_requests_and_responses(task):
    extract = task("""
endpoint: shops/{id}
for_each: SELECT id, version FROM raw.shops
parent_version: version
method: POST
data: {from: 2026-01-01, price: 1.10}
format: csv
format_options: {delimiter: ;, quote: false, header_row: 2}
retry_when: status == `409`
skip_when: status == `410`
paginate: {type: OffsetPages, size: 5, first: 1, param_in: header}
""")
    assert extract.endpoint == Endpoint(
        "shops/{id}",
        for_each="SELECT id, version FROM raw.shops",
        parent_version="version",
        method="POST",
        data={"from": "2026-01-01", "price": Decimal("1.10")},
        format="csv",
        format_options={"delimiter": ";", "quote": False, "header_row": 2},
        retry_when="status == `409`",
        skip_when="status == `410`",
        paginate=OffsetPages(5, first=1, param_in="header"),
    )


def test_a_drop_folder_of_xml(task, db, tmp_path):
    (tmp_path / "a.xml").write_text('<all><one id="1"/></all>')
    extract = task(f"path: {tmp_path}/*.xml\nrecords: all.one\nonly_new: true\nfile_column: file")
    assert [extract.execute({})["rows_read"] for _ in range(2)] == [1, 0]
    assert db.rows("TABLE raw.t") == [(1, str(tmp_path / "a.xml"))]


EXPORT = """
endpoint:
  type: ExportJob
  start: {path: exports, method: POST, json: {kind: orders}}
  status: exports/{id}
  ready_when: done
  download: url
  check_interval: 0.01
  timeout: 2h
"""


def test_an_export_job(task, db, set_connection):
    extract = task(EXPORT + "format: csv")
    assert isinstance(extract.endpoint, ExportJob)
    assert extract.endpoint.timeout == timedelta(hours=2)
    with Server() as server:
        set_connection("shop", conn_type="flows_rest", host=server.url)
        server.on("/exports", {"id": 7})
        server.on("/exports/7", {"done": False}, {"done": True, "url": f"{server.url}/result"})
        server.on("/result", Response("n\n1\n"))
        extract.execute({})
    assert server.requests[0].json == {"kind": "orders"}
    assert db.rows("TABLE raw.t") == [(1,)]


def test_an_option_of_a_request_does_not_stand_beside_an_export_job(task):
    with pytest.raises(ConfigError, match=r"no option `query`\. Put it inside `start`"):
        task(EXPORT + "query: {a: 1}")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("key: 1", "`key` takes text, or a list of texts, not 1. Put quotes around"),
        ("key: [id, 2.50]", "`key` takes text, or a list of texts, not ['id', 2.50]."),
        ("key: id\nnewest_by: true", "`newest_by` takes text, not true."),
        ("children: 1", "`children` takes true or false, or text, or a list of texts, not 1."),
        ("raw: 1", "`raw` takes true or false, not 1."),
        ("max_bad_rows: ten", "`max_bad_rows` takes a whole number, not 'ten'."),
        ("records: [data]", "`records` takes text, not ['data']."),
        ("query: [a]", "`query` takes `name: value` pairs, not ['a']."),
        ("types: {zip: 5}", "`types` takes `name: text` pairs, not pairs for ['zip']."),
        ("incremental: {cursor: 1}", "`cursor` takes text, not 1."),
        ("incremental: {cursor: at, param: [a]}", "`param` takes text, not ['a']."),
        ("checks: [{type: NotNull, columns: [1]}]", "`columns` takes text, or a list of texts, not [1]."),
        ("path: 2026", "`path` takes text, not 2026."),
        ("path: a.csv\nheader_row: first", "`header_row` takes a whole number, or false, not 'first'."),
        ("then: {type: RefreshDatasetOperator, workspace: [a], dataset: b}", "`workspace` takes text, not ['a']."),
    ],
)
def test_a_value_of_the_wrong_shape_is_named(task, options, message):
    with pytest.raises(ConfigError, match=rf"shop\.yaml, table 't': {re.escape(message)}"):
        task(options)


def test_a_lone_number_serves_where_python_takes_one(task):
    assert task("ignore_statuses: 404").endpoint.ignore_statuses == (404,)
    extract = task("write_mode: append\nbatch: 7\nthen: {type: RefreshDatasetOperator, workspace: 2026, dataset: b}")
    assert (extract.batch, extract.downstream_list[0].workspace) == (7, 2026)
