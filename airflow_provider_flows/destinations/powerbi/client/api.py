"""Authenticated requests to the Power BI REST API. A request is retried only where that can do no harm."""

import codecs
import json
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from decimal import Decimal
from functools import partial
from typing import Any
from urllib.parse import quote

import msgspec
import requests

from airflow_provider_flows.destinations.powerbi.client.auth import EntraAuth
from airflow_provider_flows.destinations.powerbi.client.clock import Clock
from airflow_provider_flows.destinations.powerbi.client.errors import (
    InvalidRequest,
    LongWait,
    MissingColumn,
    RefreshInProgress,
    TokenRejected,
    error_messages,
)
from airflow_provider_flows.destinations.powerbi.client.settings import PowerBISettings
from airflow_provider_flows.http.redaction import Secrets
from airflow_provider_flows.http.retry import RequestFailed, RequestRefused, with_retries
from airflow_provider_flows.http.throttling import retry_delay
from airflow_provider_flows.http.transport import Transport

# Makes the context manager that encloses each attempt at a request, and so sees how that attempt ends.
AttemptHook = Callable[[], AbstractContextManager[None]]
JsonObject = dict[str, Any]

RETRIES = 3
RATE_LIMIT_SECONDS = 2 * 3600  # How long to keep trying after a 429. The longest quota of a push lasts an hour.
LONG_WAIT_SECONDS = 30

_JSON = msgspec.json.Encoder(decimal_format="number")
_ACCESS_HINT = (
    "Add the service principal to the workspace as a Member or Admin, have an admin enable the tenant setting "
    "'Service principals can call Fabric public APIs' for it, and give its app registration no API permissions. "
    "New access can take some minutes to arrive."
)


class PowerBIClient:
    """Sends requests below `/v1.0/myorg`.

    :param mask: Is given each credential, to keep it out of the logs.
    :param retry: Whether transient failures are retried. Without it, the client never sleeps between attempts.
    :param deferrable: Whether a long wait raises `LongWait` instead of sleeping.
    """

    service = "Power BI"

    def __init__(
        self,
        settings: PowerBISettings,
        clock: Clock,
        mask: Callable[[str], None],
        *,
        retry: bool = True,
        deferrable: bool = False,
    ) -> None:
        self.settings = settings
        self.clock = clock
        self._retry = retry
        self._deferrable = deferrable
        secrets = Secrets(mask)
        secrets.add(settings.secret)
        self._transport = Transport(settings.transport, secrets)
        self._auth = EntraAuth(settings, self._transport, secrets)

    @property
    def root_url(self) -> str:
        return f"{self.settings.base_url}/myorg"

    def request(
        self,
        method: str,
        *path: str,
        query: Mapping[str, str | int] | None = None,
        body: object = None,
        around_attempt: AttemptHook = nullcontext,
        repeatable: bool = False,
    ) -> requests.Response:
        """Return a successful response. After an unknown outcome, only a GET or a `repeatable` one is sent again."""
        url_path = "".join(f"/{quote(part, safe='')}" for part in path)
        request = requests.Request(method, self.root_url + url_path, params=query).prepare()
        if body is not None:
            request.headers["Content-Type"] = "application/json"
            request.prepare_body(data=_JSON.encode(body), files=None)

        def attempt() -> requests.Response:
            try:
                return self._send(request, url_path, around_attempt)
            except TokenRejected:
                self._auth.forget_token()
            return self._send(request, url_path, around_attempt)

        if not self._retry:
            return attempt()
        return with_retries(
            attempt,
            RETRIES,
            repeatable=repeatable or method == "GET",
            rate_limit_budget=RATE_LIMIT_SECONDS,
            sleep=partial(self.wait, rate_limited=True),
        )

    def get_list(self, *path: str, query: Mapping[str, str | int] | None = None) -> list[Any]:
        items = json_object(self.request("GET", *path, query=query)).get("value")
        if not isinstance(items, list):
            raise RequestFailed(f"Power BI answered with no list of {path[-1]}. Check the connection's `base_url`.")
        return items

    def wait(self, seconds: float, *, rate_limited: bool = False) -> None:
        if self._deferrable and seconds >= LONG_WAIT_SECONDS:
            raise LongWait(seconds, rate_limited)
        # If the server closed the connection during the wait, the next request's outcome would be unknown.
        self.close()
        self.clock.sleep(seconds)

    def token(self) -> str:
        return self._auth.token()

    def close(self) -> None:
        """Close the open connections. A later request opens a new one."""
        self._transport.close()

    def reason(self, messages: Iterable[str], otherwise: str = "") -> str:
        """Join Power BI's messages into one that is short, and has no secrets and none of Power BI's markup."""
        text = ": ".join(dict.fromkeys(messages)) or otherwise or "no reason"
        return self._transport.excerpt(re.sub(r"</?(eu)?pi>", "", text).encode(errors="replace")).rstrip(".")

    def _send(self, request: requests.PreparedRequest, url_path: str, around_attempt: AttemptHook) -> requests.Response:
        request.headers["Authorization"] = f"Bearer {self._auth.token()}"
        description = f"{request.method} {url_path}"
        with around_attempt():
            response = self._transport.exchange(request)
            if response.status_code >= 300:
                raise _classify_error(self.service, response, description, self._reason_of(response))
            if response.content.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"<"):  # A proxy answered.
                raise RequestFailed(f"{description} was answered with a web page: {self._reason_of(response)}.")
        return response

    def _reason_of(self, response: requests.Response) -> str:
        return self.reason(error_messages(json_object(response)), otherwise=response.text or response.reason)


def json_object(response: requests.Response) -> JsonObject:
    """Return the body with exact fractions, or an empty dict if it is no JSON object.

    Given bytes, `json.loads` skips the byte order mark that Power BI puts before the result of a DAX query.
    """
    try:
        body = json.loads(response.content, parse_float=Decimal)
    except ValueError:
        return {}
    return body if isinstance(body, dict) else {}


def _classify_error(
    service: str, response: requests.Response, request: str, reason: str
) -> RequestFailed | RequestRefused:
    status = response.status_code
    message = f"{service} answered {request} with {status}: {reason} (RequestId {response.headers.get('RequestId')})."
    if status == 429:  # A Retry-After of 0 counts as none, so that the client backs off.
        return RequestFailed(message, status, retry_delay(response) or None, without_effect=True)
    if status == 408 or (status >= 500 and status != 501):
        return RequestFailed(message, status)
    if status == 401 or (status == 403 and "TokenExpired" in reason):
        return TokenRejected(f"{message} {_ACCESS_HINT}", status)
    if status == 403:
        return RequestRefused(f"{message} {_ACCESS_HINT}", status)
    if status == 413:
        return RequestRefused(f"{message} Push fewer or shorter columns.", status)
    if request.endswith("/refreshes") and (status == 409 or re.search("already executing|RefreshInProgress", reason)):
        return RefreshInProgress(message, status)
    if request.endswith("/rows") and status == 404 and re.search(r"(?i)\bcolumns?\b", reason):
        return MissingColumn(message, status)
    if status < 400 or status in (404, 501):
        return RequestRefused(f"{message} Check the names, and the connection's `base_url`.", status)
    return InvalidRequest(f"{message} Fix what it names, and run the task again.", status)
