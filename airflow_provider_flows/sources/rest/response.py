"""Turns a response into a page of records, or into an error that says what is wrong with it."""

import logging
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from urllib.parse import parse_qsl, urlsplit

import msgspec
from requests import Response

from airflow_provider_flows.errors import DataError
from airflow_provider_flows.formats.xml_records import soap_fault
from airflow_provider_flows.http.links import next_link
from airflow_provider_flows.http.retry import RequestFailed, RequestRefused
from airflow_provider_flows.http.throttling import retry_delay
from airflow_provider_flows.http.transport import body_stream, has_stated_end
from airflow_provider_flows.sources.rest.batches import ExtraColumns, batches_of
from airflow_provider_flows.sources.rest.body import JSON, NOT_A_TREE, Body, declared_format, parse_body
from airflow_provider_flows.sources.rest.client import RestClient
from airflow_provider_flows.sources.rest.content import Batch, StoredRows
from airflow_provider_flows.sources.rest.decoding import BodyDecoder, NotData
from airflow_provider_flows.sources.rest.endpoint import Endpoint
from airflow_provider_flows.sources.rest.metadata import counts_position
from airflow_provider_flows.sources.rest.page import Page
from airflow_provider_flows.sources.rest.paginators import Paginator
from airflow_provider_flows.sources.rest.request import Request
from airflow_provider_flows.sources.rest.rules import PageSkipped, RuleSubject
from airflow_provider_flows.sources.rest.selection import RecordSelector

log = logging.getLogger(__name__)

_ACCEPTED = 202
_NO_CONTENT = (204, 205)
_MEDIA_TYPES = {
    "csv": "text/csv",
    "tsv": "text/tab-separated-values",
    "jsonl": "application/x-ndjson, application/jsonl",
    "xml": "application/xml, text/xml",
    "excel": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "parquet": "application/vnd.apache.parquet",
}


class PageReader:
    """Fetches single pages of one endpoint. It is safe to share between threads.

    :param raw: Whether records are stored whole.
    """

    def __init__(self, client: RestClient, endpoint: Endpoint, *, raw: bool = False) -> None:
        self.client = client
        self.endpoint = endpoint
        self._raw = raw
        self._closed = False
        self._has_answered = False
        self._accept = _accepted_types(client, endpoint)
        self._decoder = BodyDecoder(client, endpoint)
        self._selector = RecordSelector(client, endpoint, raw=raw)

    def fetch(self, request: Request, ignore_statuses: Collection[int] | None = None) -> Page:
        """Send a request, and send it again after a transient failure.

        :param ignore_statuses: Is given for the first page of a read, the only one that may count as no records.
        """
        prepared, doubtful_sizes, was_resent = request.prepared(), set[int](), False
        if self._accept:
            prepared.headers.setdefault("Accept", self._accept)

        def attempt() -> Page:
            nonlocal was_resent
            if self._closed:
                raise CancelledError
            try:
                response = self.client.send_once(prepared, is_download=self._is_download)
                page = self.parse(request, response, ignore_statuses, doubtful_sizes)
            except RequestFailed as error:
                was_resent |= not error.without_effect
                raise
            except NotData as error:
                if was_resent or not self._has_answered:
                    raise
                # The path and the credentials have worked, so this may be a gateway's page that passes.
                was_resent = True
                raise RequestFailed(str(error)) from None
            self._has_answered = True
            return replace(page, was_resent=True) if was_resent else page

        return self.client.retry(attempt)

    def fetch_document(self, request: Request, ignore_statuses: Collection[int] = ()) -> Page:
        """Fetch a response that has no records, such as a job's status. It may be a 202, and have no body."""

        def read(response: Response) -> Page:
            page = self._page(request, response)
            body = Body(response.content, body_stream(response), response.headers)
            if self._is_skipped(page, response, body, ignore_statuses) or not body.start:
                return page
            return self._decoder.decode_tree(page, body)

        return self.client.send(request.prepared(), read)

    def close(self) -> None:
        """Keep the requests that are still under way from being sent again."""
        self._closed = True

    def parse(
        self,
        request: Request,
        response: Response,
        ignore_statuses: Collection[int] | None = None,
        doubtful_sizes: set[int] | None = None,
    ) -> Page:
        """Return a response's page. `doubtful_sizes` remembers the tries that may have been cut off."""
        with body_stream(response) as stream:
            if self._closed:
                raise CancelledError
            page = self._page(request, response)
            body = Body(response.content, stream, response.headers, response.url)
            try:
                if self._is_skipped(page, response, body, ignore_statuses) or page.status in _NO_CONTENT:
                    return page
                if page.status == _ACCEPTED:
                    message = (
                        f"{page.label} answered 202, so its result is not ready yet: {self.client.excerpt(body.head)}"
                    )
                    raise RequestFailed(message, _ACCEPTED, retry_delay(response))
                page = self._decoder.decode(page, body)
                if page.content is not None and doubtful_sizes is not None and not has_stated_end(response):
                    _check_end(page, body, doubtful_sizes)
                if isinstance(page.content, StoredRows) and (not page.is_selected or self._is_positional(page)):
                    page = replace(page, content=page.content.held())
                return self._selector.read(page)
            except (msgspec.DecodeError, UnicodeError) as error:
                raise RequestFailed(f"{page.label} answered with a body that is not whole JSON ({error}).") from None
            except RecursionError:
                raise DataError(f"{page.label} answered with JSON that is nested too deeply to read.") from None

    def keep_rows(self, page: Page, indexes: Sequence[int]) -> Page:
        """Return the page with only these rows, and the records that come from them."""
        return self._selector.keep_rows(page, indexes)

    def batches(self, page: Page, extra_columns: ExtraColumns | None = None, rows_before: int = 0) -> Iterator[Batch]:
        """Yield what a page gives to the load. A large download is read from disk as this goes on."""
        return batches_of(page, self.client.secrets, extra_columns, rows_before, raw=self._raw)

    def _page(self, request: Request, response: Response) -> Page:
        label = self.client.transport.describe(response.request)
        return Page(request, response.status_code, response.headers, response.url, label)

    def _is_download(self, response: Response) -> bool:
        return bool(self.endpoint.format) or declared_format(response.headers) is not JSON

    def _is_positional(self, page: Page) -> bool:
        """Rows can move between pages that are counted, so the guards have to see each of them."""
        paginator = self.endpoint.paginate
        if paginator and type(paginator).predict is not Paginator.predict:
            return True
        linked = parse_qsl(urlsplit(next_link(page.headers) or "").query)
        return counts_position({**page.request.parameters(), **dict(linked)})

    def _is_skipped(self, page: Page, response: Response, body: Body, ignored: Collection[int] | None) -> bool:
        """Apply the endpoint's rules and look at the status. Raise unless the response is a success or is skipped."""
        endpoint, subject, status = self.endpoint, RuleSubject(page.status, body), page.status
        if subject.meets(endpoint.retry_when):
            message = f"{page.label} answered {status}, and `retry_when` holds: {self.client.excerpt(body.head)}"
            raise RequestFailed(message, status, retry_delay(response), without_effect=True)
        is_skipped = subject.meets(endpoint.skip_when)
        if is_skipped and ignored is None:
            raise PageSkipped(
                f"{page.label} answered {status}, and `skip_when` holds. That is a later page, so to skip it would "
                f"leave the read short. If such a response passes, use `retry_when`: {self.client.excerpt(body.head)}",
                status,
            )
        if is_skipped or status in (ignored or ()):
            log.info("%s answered %d, which counts as no records.", page.label, status)
            return True
        if status >= 400:
            self._check_for_fault(page, body)
        self.client.check(response)
        return False

    def _check_for_fault(self, page: Page, body: Body) -> None:
        """SOAP sends every fault with status 500, also one that no retry can mend."""
        try:
            fault = soap_fault(parse_body(body.head, body.headers)) if body.start.startswith("<") else None
        except NOT_A_TREE:
            return
        if fault and page.status in (400, 500):
            message = f"{page.label} answered {page.status} with {self.client.excerpt(str(fault).encode())}"
            is_permanent = fault.blames_request or page.status == 400
            raise RequestRefused(message, page.status) if is_permanent else RequestFailed(message, page.status)


def _accepted_types(client: RestClient, endpoint: Endpoint) -> str | None:
    """Return the `Accept` that asks for the endpoint's format, unless that is JSON or the connection has its own."""
    media_types = _MEDIA_TYPES.get(endpoint.format or "")
    is_set = "accept" in map(str.lower, client.settings.headers)
    return f"{media_types}, */*;q=0.1" if media_types and not is_set else None


def _check_end(page: Page, body: Body, doubtful_sizes: set[int]) -> None:
    """Where a hang-up alone marks the end, only a second try can tell whether an open last line is whole."""
    if page.is_xml or body.is_self_checking or body.ends_with_line_break() or body.size in doubtful_sizes:
        return
    doubtful_sizes.add(body.size)
    raise RequestFailed(
        f"{page.label} states no length and ends within a line, after {body.size:,} bytes, so it may be cut off. "
        "It is taken for whole once two tries agree."
    )
