"""Decodes the body of a successful response, whatever its format, or says what is wrong with it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import msgspec
import pyarrow as pa

from airflow_provider_flows.errors import ConfigError, DataError, TransientError
from airflow_provider_flows.formats.base import CutShort, NumberedBatch
from airflow_provider_flows.formats.compression import unpack
from airflow_provider_flows.formats.exact_json import encode
from airflow_provider_flows.formats.expressions import compile_expression, decode_along
from airflow_provider_flows.formats.headers import FieldNames
from airflow_provider_flows.formats.options import FormatOptions
from airflow_provider_flows.formats.registry import FORMAT_NAMES, Format, format_named
from airflow_provider_flows.formats.xml import parse_xml
from airflow_provider_flows.formats.xml_records import XmlRecords, records_advice, soap_fault, text_types
from airflow_provider_flows.http.deadlines import MEGABYTE
from airflow_provider_flows.http.retry import RequestFailed
from airflow_provider_flows.http.transport import too_large
from airflow_provider_flows.normalize.batches import BadRow
from airflow_provider_flows.normalize.excerpts import marked
from airflow_provider_flows.sources.rest.body import (
    JSON,
    JSON_LINES,
    NOT_A_TREE,
    XML,
    Body,
    declared_format,
    parse_json,
)
from airflow_provider_flows.sources.rest.client import RestClient
from airflow_provider_flows.sources.rest.content import HeldRows, StoredRows, collect
from airflow_provider_flows.sources.rest.endpoint import Endpoint
from airflow_provider_flows.sources.rest.page import Page


class NotData(TransientError):
    """A response that reports success is a web page, or a text that nothing explains."""


class BodyDecoder:
    """Decodes the responses of one endpoint. It is safe to share between threads."""

    def __init__(self, client: RestClient, endpoint: Endpoint) -> None:
        self._client = client
        self._endpoint = endpoint
        self._stated = format_named(endpoint.format) if endpoint.format else None
        self._options = endpoint.reader_options()
        self._records = endpoint.records if isinstance(endpoint.records, str) else None
        self._path = compile_expression(self._records or "@").path
        self._limit_mb = client.settings.transport.max_response_mb
        self._earlier_format: Format | None = None
        self._names = FieldNames()
        self._columns: set[str] = set()

    def decode(self, page: Page, sent: Body) -> Page:
        """Return the page with its document, or with the rows of a format that has nothing else."""
        try:
            with sent.unpacked(page.label) as body:
                return self._decode(page, body)
        except CutShort as error:
            raise RequestFailed(self._client.secrets.scrub(str(error))) from None
        except (ConfigError, DataError) as error:
            message = self._client.secrets.scrub(str(error))
            if any(f"{option}=" in message for option in vars(self._options) if option != "records"):
                message += " An Endpoint takes such options in `format_options`."
            raise (ConfigError if isinstance(error, ConfigError) else DataError)(message) from None

    def decode_tree(self, page: Page, body: Body) -> Page:
        """Return the page with the whole tree of its JSON or XML."""
        self._refuse_web_page(page, body)
        if not body.start.startswith("<"):
            return self._json(page, body)
        try:
            document = parse_xml(body.named(page.label), body.encoding)
        except CutShort as error:
            raise RequestFailed(str(error)) from None
        self._refuse_fault(page, document)
        return replace(page, document=document, is_xml=True)

    def _refuse_fault(self, page: Page, document: object) -> None:
        if fault := soap_fault(document):
            error = ConfigError if fault.blames_request else TransientError
            excerpt = self._client.excerpt(str(fault).encode())
            raise error(f"{page.label} answered {page.status} with {excerpt}")

    def _refuse_web_page(self, page: Page, body: Body) -> None:
        if body.is_web_page(self._stated):
            raise NotData(
                f"{page.label} answered {page.status} with an HTML page where data should be, such as a sign-in or a "
                f"maintenance page. Check the path and the credentials. The page: {self._excerpt(body)}"
            )

    def _decode(self, page: Page, body: Body) -> Page:
        self._refuse_web_page(page, body)
        format = self._stated or self._format_of(page, body)
        options = self._options
        if "encoding" not in (self._endpoint.format_options or ()):
            options = replace(options, encoding=body.encoding)
        if body.is_zip or format is None:
            return self._rows(page, body, format, options)
        try:
            format.check_options(self._options)
        except ConfigError as error:
            raise ConfigError(f"{page.label} answered with {self._excerpt(body)}, but {error}") from None
        if format is XML and not body.looks_like_json:
            return self._xml(page, body, options)
        if format is JSON and not self._is_large_array(body):
            return self._json(page, body)
        if body.looks_like_json and format not in (JSON, JSON_LINES):
            raise TransientError(
                f"{page.label} answered {page.status} with JSON and not {format.name}, as many APIs do to report an "
                f"error: {self._excerpt(body)}"
            )
        return self._rows(page, body, format, options)

    def _format_of(self, page: Page, body: Body) -> Format | None:
        format = body.format()
        if format is JSON and body.start.startswith("{"):
            # Among pages of another format, one object is a single JSON line or else an error's report.
            if self._earlier_format:
                return self._earlier_format
            if declared_format(body.headers) is JSON_LINES and (self._records or "").startswith("["):
                return JSON_LINES
        if format not in (JSON, None):
            self._earlier_format = format
        if format or body.is_zip:
            return format
        if not body.start or body.start.startswith(("{", "[")):
            return JSON
        with suppress(*NOT_A_TREE):
            parse_json(body.head, body.headers)
            return JSON
        raise NotData(
            f"{page.label} answered {page.status} with {page.headers.get('Content-Type', 'a body')} that is not JSON. "
            f"If it is data, give its `format`, one of {FORMAT_NAMES}. The response: {self._excerpt(body)}"
        )

    def _is_large_array(self, body: Body) -> bool:
        """A file of records is read in pieces. A page of an API is held whole, so that every guard sees it."""
        is_file = self._stated or declared_format(body.headers) is not JSON
        return bool(is_file and body.is_large and body.start.startswith("[") and not self._endpoint.records)

    def _json(self, page: Page, body: Body) -> Page:
        if body.size > self._limit_mb * MEGABYTE:
            raise too_large(page.label, self._limit_mb)
        content = body.named(page.label).stream.read() if body.is_large else body.head
        headers = body.headers
        if "encoding" in (self._endpoint.format_options or ()):
            headers = {"Content-Type": f"application/json; charset={self._options.encoding}"}
        try:
            return replace(page, document=decode_along(parse_json(content, headers), self._path))
        except (msgspec.DecodeError, UnicodeError) as error:
            problem = str(error)
        raise RequestFailed(
            f"{page.label} answered {page.status} with {page.headers.get('Content-Type', 'a body')} that is not whole "
            f"JSON ({problem}). Check the path, the credentials and any format parameter. "
            f"The response: {self._excerpt(body)}"
        )

    def _xml(self, page: Page, body: Body, options: FormatOptions) -> Page:
        options = replace(options, records=self._records)
        xml = XmlRecords(body.named(page.label), options, may_stream=not self._endpoint.records_key)
        content = collect(xml.streamed(), page.label, self._limit_mb)
        document = xml.document()
        self._refuse_fault(page, document)
        if not self._endpoint.records:
            raise ConfigError(f"{page.label} answered with XML. {records_advice(document)}")
        page = replace(
            page, document=decode_along(msgspec.Raw(encode(document)), self._path), types=xml.types, is_xml=True
        )
        return replace(page, content=content, rows_path=self._path, is_selected=True) if content.count else page

    def _rows(self, page: Page, body: Body, format: Format | None, options: FormatOptions) -> Page:
        is_selected = not self._endpoint.records

        def read() -> Iterator[NumberedBatch | BadRow]:
            nonlocal is_selected
            for file, own_format in unpack(body.named(page.label), format, None):
                # The files of a zip may each have an envelope, so their readers pick the records.
                selects = self._records is not None and "records" in own_format.options
                is_selected |= selects
                own_options = replace(options, records=self._records) if selects else options
                for batch in own_format.reader(file, own_options, self._names):
                    yield self._checked(page, batch)

        content: HeldRows | StoredRows = collect(read(), page.label, self._limit_mb)
        if not content.count and format and "delimiter" in format.options:
            self._refuse_message(page, body, content)
        has_cells = format is not None and "decimal" in format.options
        types = text_types(options) if has_cells else None
        return replace(page, document=[], content=content, types=types, is_selected=is_selected)

    def _refuse_message(self, page: Page, body: Body, content: HeldRows | StoredRows) -> None:
        """One line of text would pass for the header of a single column without rows."""
        is_one_cell = any(isinstance(batch, pa.Table) and batch.num_columns == 1 for batch in content)
        is_sentence = len(body.start.split()) > 2 or not body.ends_with_line_break()
        if is_one_cell and is_sentence and not body.is_zip and self._options.header_row is None:
            raise TransientError(
                f"{page.label} answered {page.status} with a message where rows should be: {self._excerpt(body)} "
                "If that means no rows, set `skip_when`. If it is the header, set header_row=1 in `format_options`."
            )

    def _checked(self, page: Page, batch: NumberedBatch | BadRow) -> NumberedBatch | BadRow:
        """Where only the first page has a header, a later page's first row would be lost as its header."""
        if isinstance(batch, NumberedBatch) and isinstance(batch.rows, pa.Table) and batch.rows.num_columns:
            columns = set(batch.rows.column_names)
            if self._columns and self._columns.isdisjoint(columns):
                raise DataError(
                    f"{page.label} has none of the columns of the earlier responses, so its first line is no header: "
                    f"{marked(', '.join(batch.rows.column_names[:5]))}. Have the API send the header with every page."
                )
            self._columns = self._columns or columns
        return batch

    def _excerpt(self, body: Body) -> str:
        excerpt = self._client.excerpt(body.head)
        return excerpt if self._client.hides_bodies else marked(excerpt)
