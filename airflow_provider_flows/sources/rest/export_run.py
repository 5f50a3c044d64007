"""Follows one export job from its start until its downloads are known."""

import json
import logging
import re
import time
from collections.abc import Mapping
from concurrent.futures import CancelledError
from dataclasses import replace
from datetime import timedelta
from threading import Event
from typing import NamedTuple, NoReturn

import msgspec
from msgspec import Raw

from airflow_provider_flows.errors import ConfigError, TransientError
from airflow_provider_flows.formats.exact_json import decode, encode
from airflow_provider_flows.formats.expressions import MISSING, compile_expression, follow
from airflow_provider_flows.http.redaction import MASK
from airflow_provider_flows.http.retry import RequestRefused
from airflow_provider_flows.incremental import as_timedelta
from airflow_provider_flows.sources.rest.building import build_request
from airflow_provider_flows.sources.rest.client import RestClient
from airflow_provider_flows.sources.rest.endpoint import Endpoint
from airflow_provider_flows.sources.rest.export_job import ExportJob
from airflow_provider_flows.sources.rest.page import Page
from airflow_provider_flows.sources.rest.rate_limit import DEFER_AFTER
from airflow_provider_flows.sources.rest.request import Request
from airflow_provider_flows.sources.rest.response import PageReader
from airflow_provider_flows.sources.rest.slices import Slice
from airflow_provider_flows.state.checkpoint import Checkpoint

log = logging.getLogger(__name__)

#: The statuses with which APIs say that they do not know a job.
_UNKNOWN_JOB = (400, 404, 410)
# Each check of a deferred task starts a process, so the checks of an old job are a share of its age apart.
_SHARE_OF_AGE = 0.1
_LONGEST_DEFERRAL = 300.0
_HEADERS = "headers."
_LINK = re.compile(r'(https?:\\?/\\?/[^/\\"]+)[^"]+')


class _Started(NamedTuple):
    """What a checkpoint holds of a job.

    :param fields: JSON of those fields of the start's response that placeholders name.
    :param is_replacement: Whether it was started because the API had lost the job before it.
    """

    at: float
    fields: bytes
    is_replacement: bool


class ExportRun:
    """The job of one slice. It is started, or taken over from an earlier try, when its downloads are asked for.

    :param ended: Is set when the read has ended, so that no thread goes on checking a status.
    """

    def __init__(
        self,
        client: RestClient,
        job: ExportJob,
        slice_: Slice,
        checkpoint: Checkpoint,
        ended: Event,
        *,
        is_only_slice: bool,
    ) -> None:
        self._client = client
        self._ended = ended
        self._job = job
        self._slice = slice_
        self._checkpoint = checkpoint
        self._name = json.dumps(["job", slice_.request.to_plain(), slice_.parent and dict(slice_.parent.texts)])
        self._part = checkpoint.part(self._name, is_whole_read=is_only_slice)

    def downloads(self) -> dict[str, Request]:
        """Wait for the job. Return the first request of each download, by a name that is the same in every try."""
        if self._part.position is None:
            self._start(is_replacement=False)
            return self.fresh_downloads()
        log.info("Following the export job that an earlier try started.")
        try:
            return self._downloads(self._wait())
        except RequestRefused as refusal:
            if refusal.status not in _UNKNOWN_JOB or self._started.is_replacement:
                self._refused(refusal)
            self._part = self._part.start_over(f"the API no longer knows its export job: {refusal}")
        self._start(is_replacement=True)
        return self.fresh_downloads()

    def fresh_downloads(self) -> dict[str, Request]:
        """Do the same for a job that this try knows already. A status may sign its URLs anew each time."""
        try:
            return self._downloads(self._wait())
        except RequestRefused as refusal:
            self._refused(refusal)

    def give_up(self, problem: str) -> NoReturn:
        self._part.forget()
        raise TransientError(f"{problem.rstrip('.')}. The next try starts a new export job.") from None

    @property
    def _started(self) -> _Started:
        return msgspec.convert(self._part.position, _Started)

    def _refused(self, refusal: RequestRefused) -> NoReturn:
        if refusal.status in _UNKNOWN_JOB:
            self.give_up(f"The export job has expired, or `status` is wrong: {refusal}")
        raise refusal

    def _start(self, *, is_replacement: bool) -> None:
        job, began = self._job, time.time()
        page = self._fetch(job.start, self._slice.request)
        fields = _fields_of(page, job.status_endpoint.placeholders() | job.download_endpoint.placeholders())
        self._values(job.status_endpoint, fields, page)
        self._part.keep(_Started(began, encode(fields), is_replacement))
        self._checkpoint.save()
        log.info("%s started an export job.", page.label)

    def _wait(self) -> Page:
        """Return the status that says that the job is ready."""
        job, started = self._job, self._started
        values = self._values(job.status_endpoint, decode(Raw(started.fields)))
        request = build_request(self._client, job.status_endpoint, values, {})
        reported = None
        while not self._ended.is_set():
            page = self._fetch(job.status_endpoint, request)
            age = max(time.time() - started.at, 0)
            if _holds(job.fail_when, page):
                self.give_up(f"The export job failed. {page.label} answered: {self._excerpt(page)}")
            if _holds(job.ready_when, page):
                log.info("The export job is ready after %s.", timedelta(seconds=round(age)))
                return page
            if age > as_timedelta(job.timeout).total_seconds():
                self.give_up(
                    f"The export job is not ready within timeout={as_timedelta(job.timeout)}. Check `ready_when` and "
                    f"`fail_when` against its status: {self._excerpt(page)}"
                )
            if (status := self._excerpt(page)) != reported:
                log.info("The export job is not ready yet: %s", reported := status)
            self._client.pause(self._seconds_until_check(page, age), waited=age)
        raise CancelledError

    def _seconds_until_check(self, status: Page, age: float) -> float:
        asked = status.headers.get("Retry-After", "")
        seconds = max(as_timedelta(self._job.check_interval).total_seconds(), int(asked) if asked.isdecimal() else 0)
        if self._client.limiter.defers and age > DEFER_AFTER:
            seconds = max(seconds, min(age * _SHARE_OF_AGE, _LONGEST_DEFERRAL))
        return min(seconds, max(as_timedelta(self._job.timeout).total_seconds() - age, 0))

    def _fetch(self, endpoint: Endpoint, request: Request) -> Page:
        page = PageReader(self._client, endpoint).fetch_document(request, endpoint.ignore_statuses)
        if _holds(endpoint.fail_when, page):
            raise TransientError(f"{page.label} answered {page.status} with an error: {self._excerpt(page)}")
        return page

    def _downloads(self, status: Page) -> dict[str, Request]:
        job, started = self._job, self._started
        if isinstance(job.download, str):
            requests = [Request("GET", status.resolve(url)) for url in self._urls(job.download, status)]
        else:
            endpoint = job.download_endpoint
            fields = {**decode(Raw(started.fields)), **_fields_of(status, endpoint.placeholders())}
            values = self._values(endpoint, fields, status)
            requests = [build_request(self._client, endpoint, values, {}, any_origin=True)]
        for request in requests:
            if not self._client.is_own_origin(request.url):
                self._client.secrets.hide_url(request.url)
        # A signature is in the query, so that is left out unless it is what tells the files apart.
        names = [replace(request, url=request.url.partition("?")[0]).to_plain() for request in requests]
        if len(set(map(tuple, names))) < len(names):
            names = [request.to_plain() for request in requests]
        return {
            json.dumps([self._name, started.at, name]): request for name, request in zip(names, requests, strict=True)
        }

    def _urls(self, text: str, status: Page) -> list[str]:
        expression, found = compile_expression(text), status.search(text)
        urls = found if isinstance(found, list) else [found]
        listed = follow(status.document, expression.path) if expression.maps and not expression.is_path else MISSING
        # A projection silently leaves out each element that lacks the field.
        is_short = listed is not MISSING and len(urls) < len(decode(listed) or ())
        if is_short or not all(isinstance(url, str) and url for url in urls):
            raise ConfigError(
                f"The export job is ready, but its status lacks a URL at download={text!r}. If that means no rows, "
                f'write "{text} || `[]`". The status: {self._excerpt(status)}'
            )
        return urls

    def _values(self, endpoint: Endpoint, fields: Mapping[str, object], page: Page | None = None) -> dict[str, object]:
        """Return a value for each placeholder: a field of the job's responses, or else a column of the parent."""
        names, parent = endpoint.placeholders() - endpoint.page_placeholders(), self._slice.parent
        columns = sorted(names.intersection(parent.texts).difference(fields)) if parent else []
        values = {**fields, **(parent.request_values(columns) if parent else {})}
        if missing := names - set(values):
            answer = f" {page.label} answered {page.status}: {self._excerpt(page)}" if page is not None else ""
            raise TransientError(
                f"The export job gave no field for {{{min(missing)}}}. A nested one is written with dots.{answer}"
            )
        return {name: values[name] for name in names}

    def _excerpt(self, page: Page) -> str:
        """Any link in a status may be signed."""
        text = "" if page.document is None else _LINK.sub(rf"\1/{MASK}", encode(page.document).decode())
        return self._client.excerpt(text.encode())


def _holds(condition: str | None, page: Page) -> bool:
    return bool(condition) and page.document is not None and compile_expression(condition).holds(page.document)


def _fields_of(page: Page, names: set[str]) -> dict[str, object]:
    """Return the values that a response has for these placeholders."""
    found: dict[str, object] = {}
    for name in names:
        value = follow(page.document, tuple(int(step) if step.isdecimal() else step for step in name.split(".")))
        if value is MISSING and name.startswith(_HEADERS):
            value = page.headers.get(name.removeprefix(_HEADERS))
            # A link in a header may be relative, and then to the request and not to the connection's base URL.
            value = page.resolve(value) if value and name.lower().endswith("location") else value
        if value is not MISSING and (value := decode(value)) is not None:
            found[name] = value
    return found
