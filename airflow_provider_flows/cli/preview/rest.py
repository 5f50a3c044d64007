"""The part of a preview that is about an API: the request, and what its response suggests."""

import io
import logging
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode

from msgspec import Raw
from requests import Response

from airflow_provider_flows.cli.preview.dry_run import first_batches
from airflow_provider_flows.cli.preview.report import ApiReport
from airflow_provider_flows.cli.preview.shapes import NamedRows, Shape, find_arrays, suggest_shape
from airflow_provider_flows.cli.preview.suggestion import as_python
from airflow_provider_flows.compat import redact
from airflow_provider_flows.errors import FlowsError
from airflow_provider_flows.formats.base import NamedStream
from airflow_provider_flows.formats.compression import is_gzip, is_zip, unpack
from airflow_provider_flows.formats.exact_json import as_records, decode, encode
from airflow_provider_flows.formats.expressions import compile_expression
from airflow_provider_flows.hooks.api import ApiConnection
from airflow_provider_flows.http.redaction import MASK, masked
from airflow_provider_flows.normalize.batches import Records
from airflow_provider_flows.operators.extract_rest import ExtractRestOperator
from airflow_provider_flows.sources.base import Extract, Source
from airflow_provider_flows.sources.rest.body import JSON, NOT_A_TREE, XML, Body, parse_body
from airflow_provider_flows.sources.rest.building import build_request
from airflow_provider_flows.sources.rest.client import RestClient
from airflow_provider_flows.sources.rest.endpoint import Endpoint
from airflow_provider_flows.sources.rest.export_job import ExportJob
from airflow_provider_flows.sources.rest.request import Request
from airflow_provider_flows.sources.rest.response import PageReader
from airflow_provider_flows.sources.rest.suggestions import SuggestedPagination, suggest_paginator
from airflow_provider_flows.state.source_state import SourceState

log = logging.getLogger(__name__)

MOST_EMPTY_RESPONSES = 10
_LARGEST_SAMPLE = 64 << 20
_MOST_ARRAYS = 10
_ACCEPTED = 202


class _NoRows(Exception):
    """Ends a search through parents or windows that have no rows."""


class _Tree(NamedTuple):
    """A body of JSON or XML. Any other has no document."""

    document: object = None
    is_xml: bool = False

    def shape(self, records: str | None = None) -> Shape:
        return suggest_shape(self.document, is_xml=self.is_xml, records=records)

    def count(self, path: str | None) -> int:
        return len(as_records(compile_expression(path or "@").search(self.document)) or ())


class FirstPage(Source):
    """A task's own source, up to its first page that has rows. Someone is waiting, so nothing is retried."""

    def __init__(self, task: ExtractRestOperator, context: Mapping[str, Any], report: ApiReport) -> None:
        self._client = task.api_hook().create_client(retries=0, on_response=self._watch)
        self._source = task.build_source(self._client, context, concurrency=1)
        self.state_key = self._source.state_key
        records = getattr(task.endpoint, "records", None)
        self._records = records if isinstance(records, str) else None
        self._is_export = isinstance(task.endpoint, ExportJob)  # Its status may be checked many times.
        self._report = report
        self._responses: list[Response] = []

    def extract(self, state: SourceState) -> Extract:
        with closing(self._client):
            extract = self._source.extract(state)
            try:
                batches = first_batches(extract)
            except _NoRows:
                batches = []
            finally:
                if self._responses:
                    self._describe(self._responses[-1])
        return replace(extract, batches=batches)

    def _watch(self, response: Response) -> None:
        if len(self._responses) == MOST_EMPTY_RESPONSES and not self._is_export:
            raise _NoRows
        self._responses.append(response)

    def _describe(self, response: Response) -> None:
        _describe_request(self._client, response, self._report)
        tree = _tree_of(self._client, response)
        if tree.document is not None:
            shape = tree.shape(self._records if tree.count(self._records) else None)
            # The request has the paginator's own parameters, which would only confirm it.
            _suggest(Request("GET", ""), tree, response.headers, shape, self._report)
            self._report["records"] = self._records


def extract_endpoint(conn_id: str, endpoint: Endpoint, report: ApiReport) -> Extract:
    """Make one request, whatever its response says about further pages, and read it as the suggestion would."""
    with closing(ApiConnection(conn_id).create_client(retries=0)) as client:
        for values in (endpoint.json, endpoint.data, endpoint.headers):
            client.secrets.add_named(values)
        request = build_request(client, endpoint, {}, {})
        response = client.send_once(request.prepared())
    _describe_request(client, response, report)
    if response.status_code == _ACCEPTED:
        log.warning("A 202 often means that the API has started a job. An ExportJob follows it and loads its result.")

    tree = _tree_of(client, response)
    shape = tree.shape(endpoint.describe_records())
    if tree.document is not None:
        _suggest(request, tree, response.headers, shape, report)
    endpoint = replace(endpoint, **shape._asdict(), format=endpoint.format or _unstated_format(response))
    reader = PageReader(client, endpoint)
    page = reader.parse(request, response)
    paging = report["paging"] or suggest_paginator(request, None, response.headers, None, len(page))
    report["paging"], report["endpoint"] = paging, _scrub(client, as_python(endpoint, paging))
    if MASK in str(report["endpoint"]):
        log.warning("Keep the secret in the connection, and write a placeholder such as {conn.password} for %s.", MASK)

    if page.content is not None or page.is_xml:
        return Extract(reader.batches(page))
    # These rows are only shown, so a credential in one is masked where a load would refuse the row.
    return Extract([Records([client.secrets.scrub_data(bytes(record)) for record in page.records])])


def suggest_for_file(file: Path, records: str | None, report: ApiReport) -> str | None:
    """Return the file's `records`. Only a local file of JSON or XML is looked at, which may be a saved response."""
    tree = _Tree()
    with suppress(OSError):  # The reader of files has the clearer message.
        if {".json", ".xml"} & set(map(str.lower, file.suffixes)) and file.stat().st_size <= _LARGEST_SAMPLE:
            tree = _parse(_unpacked(file.read_bytes()), {})
    shape = tree.shape(records)
    if tree.document is None or shape == Shape():
        return records
    paging = _suggest(Request("GET", ""), tree, {}, shape, report)
    report["endpoint"] = as_python(Endpoint("...", **shape._asdict()), paging)
    # The reader of files takes only a path.
    report["records"] = records or (None if shape.records_key else report["records"])
    return report["records"]


def _describe_request(client: RestClient, response: Response, report: ApiReport) -> None:
    request = response.request
    body = request.body.decode(errors="replace") if isinstance(request.body, bytes) else None
    if body and "json" in request.headers.get("Content-Type", ""):
        with suppress(*NOT_A_TREE):
            body = encode(masked(decode(Raw(body)))).decode()
    elif body and "urlencoded" in request.headers.get("Content-Type", ""):
        body = urlencode(masked(dict(parse_qsl(body, keep_blank_values=True))), safe="*")
    report["request"] = {
        "method": str(request.method),
        "url": _scrub(client, str(request.url)),
        "headers": {name: _scrub(client, str(value)) for name, value in masked(request.headers).items()},
        "body": _scrub(client, body) if body else None,
        "status": response.status_code,
    }


def _scrub(client: RestClient, text: str) -> str:
    return redact(client.secrets.scrub(text))


def _suggest(
    request: Request, tree: _Tree, headers: Mapping[str, str], shape: Shape, report: ApiReport
) -> SuggestedPagination:
    arrays = find_arrays(tree.document, is_xml=tree.is_xml)
    path = shape.records.rows if isinstance(shape.records, NamedRows) else shape.records
    rows = next((array["rows"] for array in arrays if array["path"] == (path or "@")), None) or tree.count(path)
    report["arrays"] = arrays[:_MOST_ARRAYS]
    report["records"] = None if isinstance(shape.records, NamedRows) else path
    envelope = tree.document if path else None  # A record's own `total` or `next` says nothing of pages.
    report["paging"] = paging = suggest_paginator(request, envelope, headers, path, rows)
    return paging


def _tree_of(client: RestClient, response: Response) -> _Tree:
    # The suggestions quote the names of members, and one of those can be a secret too.
    content = client.secrets.scrub_data(_unpacked(response.content)) if response.ok else b""
    return _parse(content, response.headers)


def _unpacked(content: bytes) -> bytes:
    """Return the first file of an archive, or as much of it as a sample may have."""
    if is_gzip(content) or is_zip(content):
        with suppress(FlowsError):
            for file, format in unpack(NamedStream("", io.BytesIO(content)), None if is_zip(content) else JSON, None):
                return file.stream.read(_LARGEST_SAMPLE) if format in (JSON, XML) else b""
    return content


def _parse(content: bytes, headers: Mapping[str, str]) -> _Tree:
    try:
        return _Tree(parse_body(content, headers), Body(content, io.BytesIO(), headers).start.startswith("<"))
    except (FlowsError, *NOT_A_TREE):
        return _Tree()


def _unstated_format(response: Response) -> str | None:
    """Guess the format of delimited text that neither its `Content-Type` nor its name explains."""
    sent = Body(response.content, io.BytesIO(response.content), response.headers, response.url)
    with suppress(FlowsError), sent.unpacked("The response") as body:
        header, line_break, _ = body.start.partition("\n")
        if line_break and not (body.format() or body.is_zip):
            return "tsv" if "\t" in header else "csv" if set(header) & set(",;|") else None
    return None
