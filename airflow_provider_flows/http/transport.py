"""Sends one HTTP request, limits its response in time and size, and turns failures into errors without secrets."""

import gzip
import io
import os
import time
import zlib
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import IO, TypeVar
from urllib.parse import urlsplit

import requests
import urllib3
from requests import PreparedRequest, Response
from requests.structures import CaseInsensitiveDict

from airflow_provider_flows.compat import set_response_content
from airflow_provider_flows.errors import FlowsError
from airflow_provider_flows.http.deadlines import MEGABYTE, Deadline, DeadlineAdapter
from airflow_provider_flows.http.redaction import Secrets
from airflow_provider_flows.http.redirects import Origin, is_within
from airflow_provider_flows.http.retry import RequestFailed, RequestRefused
from airflow_provider_flows.http.throttling import is_throttled, retry_delay

T = TypeVar("T")
#: Is shown the headers of a successful response, and says whether its body may have any size.
IsDownload = Callable[[Response], bool]

# A whole response may take this many timeouts, so that one which trickles in cannot hold a task for ever.
TIMEOUTS_PER_RESPONSE = 10
EXCERPT_LENGTH = 600
POOL_SIZE = 64
# A download that is larger than this goes to a temporary file.
DOWNLOAD_HEAD_BYTES = 4 * MEGABYTE
# Real data shrinks to about a tenth, so a download that grows by this much on its way in is refused.
MAX_DOWNLOAD_RATIO = 200

_PERMANENT_SERVER_ERRORS = {501, 505}
_TRANSIENT_CLIENT_ERRORS = {408, 425, 429}
_HINTS = {
    401: "Check the connection's credentials and its `auth`.",
    403: "Check that the connection's account may do this.",
    404: "Check the path and the connection's base URL.",
}


@dataclass(frozen=True)
class TransportOptions:
    """The options that are not described here mean the same as in `requests`.

    :param timeout: The longest silence, in seconds.
    :param max_response_mb: The largest body, after decompression.
    :param from_connection: Whether the user can change these options, so that an error may advise it.
    """

    timeout: float = 60.0
    max_response_mb: float = 256.0
    verify: bool | str = True
    cert: str | tuple[str, str] | None = None
    proxies: Mapping[str, str] | None = None
    trust_env: bool = True
    from_connection: bool = True


def verify_option(given: bool | str) -> bool | str:
    """Read a connection's `verify`. Its URI and its form give true and false as text. Any other text is a CA file."""
    return {"true": True, "false": False}.get(str(given).lower(), given)


def is_transient_status(status: int) -> bool:
    return status in _TRANSIENT_CLIENT_ERRORS or (status >= 500 and status not in _PERMANENT_SERVER_ERRORS)


def new_request(
    method: str, url: str, headers: Mapping[str, str] | None = None, body: bytes | None = None
) -> PreparedRequest:
    """Build a request from parts that are already encoded. The preparation in `requests` would requote the URL."""
    request = PreparedRequest()
    request.method = method
    request.url = url
    request.headers = CaseInsensitiveDict(dict(headers or {}))
    request.body = body
    request.prepare_content_length(body)
    return request


def body_stream(response: Response) -> IO[bytes]:
    """Return the whole body. For a large download, `response.content` is only its start. The caller closes it."""
    return response.raw if isinstance(response.raw, io.BufferedRandom) else io.BytesIO(response.content)


def has_stated_end(response: Response) -> bool:
    """Whether a transfer that breaks off can be told from a whole one."""
    return "Content-Length" in response.headers or "chunked" in response.headers.get("Transfer-Encoding", "").lower()


def too_large(label: str, limit_mb: float) -> RequestRefused:
    return RequestRefused(
        f"{label} sent more than {limit_mb:g} MB in one response. "
        "Ask for smaller pages, or raise the connection's `max_reply_mb`."
    )


class Transport:
    """A pool of HTTP connections that threads can share. It follows no redirect and reads no `.netrc`.

    :param origin: If it is given, messages leave out the query of any other origin's URL, which may be a signature.
    """

    def __init__(self, options: TransportOptions, secrets: Secrets, origin: Origin | None = None) -> None:
        self._origin = origin
        self._options = options
        self._secrets = secrets
        self._adapter = DeadlineAdapter(pool_maxsize=POOL_SIZE)
        self._proxies_by_host: dict[str, dict[str, str]] = {}
        self._verify = options.verify
        if options.verify is True and options.trust_env:
            self._verify = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE") or True

    def close(self) -> None:
        self._adapter.close()

    def exchange(
        self,
        request: PreparedRequest,
        *,
        with_certificate: bool = True,
        login_deadline: Deadline | None = None,
        is_download: IsDownload | None = None,
    ) -> Response:
        """Send the request and read the whole response, whatever its status.

        :param with_certificate: Whether to offer the client certificate.
        :param login_deadline: Replaces the usual deadline, for a request that is part of a login.
        :param is_download: Picks the responses that are not limited in size. Read those with `body_stream`.
        """
        if login_deadline:
            deadline = login_deadline
            late = "did not finish in time. If logins are just slow, raise the connection's `login_timeout`."
        else:
            allowed = self._options.timeout * TIMEOUTS_PER_RESPONSE
            deadline = Deadline(time.monotonic() + allowed)
            late = (
                f"was still sending its response after {allowed:g} s. "
                "Ask for smaller pages, or raise the connection's `timeout`."
            )
        guarded = partial(self._guarded, request, deadline, late)
        with guarded(lambda: self._open(request, deadline, with_certificate)) as response:
            if not (is_download and 200 <= response.status_code < 300 and is_download(response)):
                set_response_content(response, guarded(lambda: self._read_body(response)))
                return response
            deadline.renewal = self._options.timeout * TIMEOUTS_PER_RESPONSE
            file = guarded(lambda: self._read_download(response))
        if file:
            response.raw = file
        return response

    def download(self, request: PreparedRequest, sink: IO[bytes], seconds_per_megabyte: float) -> Response:
        """Write the body of a 200 response to `sink`, whatever its size. Another response is read as by `exchange`.

        The request should accept no encoding but gzip.
        """
        deadline = Deadline(time.monotonic() + seconds_per_megabyte, renewal=seconds_per_megabyte)
        late = (
            f"sent less than 1 MB in {seconds_per_megabyte:g} s, so its download was given up. "
            "Check the server and the network."
        )
        guarded = partial(self._guarded, request, deadline, late)
        with guarded(lambda: self._open(request, deadline, with_certificate=True)) as response:
            if response.status_code != 200:
                set_response_content(response, guarded(lambda: self._read_body(response)))
                return response
            read = partial(_strict_reader(response), MEGABYTE)
            while part := guarded(read):
                sink.write(part)
        return response

    def describe(self, request: PreparedRequest) -> str:
        """Return the method and URL for a message."""
        url = str(request.url)
        if self._origin and not is_within(url, self._origin):
            url = url.partition("?")[0]
        return self._secrets.scrub(f"{request.method} {url}")

    def excerpt(self, body: bytes) -> str:
        """Return the start of a body on one line. It is masked before it is cut, so that no part of a secret shows."""
        text = " ".join(self._secrets.scrub(body[: 64 * 1024].decode(errors="replace")).split())
        if len(text) > EXCERPT_LENGTH:
            return text[:EXCERPT_LENGTH] + "…"
        return text or "(no body)"

    def status_error(self, response: Response, hint: str = "", excerpt: str = "") -> RequestFailed | RequestRefused:
        """Return the error for a response with a failing status. A permanent one ends with `hint`.

        :param excerpt: Is quoted in place of the body.
        """
        status = response.status_code
        reason = self._secrets.scrub(response.reason or "")
        excerpt = excerpt or self.excerpt(response.content)
        message = f"{self.describe(response.request)} answered {status} {reason}: {excerpt}"
        throttled = is_throttled(response)
        if not (throttled or is_transient_status(status)):
            return RequestRefused(f"{message} {hint or _HINTS.get(status, '')}".rstrip(), status)
        delay = retry_delay(response)
        if delay is not None:
            message += f" It asks to wait {delay:,.0f} s."
        if status >= 500:
            message += " The fault is the server's: check its status, or ask who runs it."
        elif throttled and self._options.from_connection and self._origin:
            message += " Set or lower the connection's `rate_limit`."
        return RequestFailed(message, status, delay, without_effect=throttled)

    def _guarded(self, request: PreparedRequest, deadline: Deadline, late: str, action: Callable[[], T]) -> T:
        """Run one network operation and translate its errors. `late` explains a missed deadline."""
        try:
            return action()
        except (OSError, ValueError, EOFError, zlib.error, urllib3.exceptions.HTTPError) as error:
            failure = self._translate(request, error)
        # The original error quotes the URL, so this is raised where that one is not part of the chain.
        raise failure if deadline.left > 0 else RequestFailed(f"{self.describe(request)} {late}")

    def _open(self, request: PreparedRequest, deadline: Deadline, with_certificate: bool) -> Response:
        """Send the request and read the response's headers."""
        timeout = min(self._options.timeout, deadline.left)
        if timeout <= 0:
            raise TimeoutError
        with deadline.applied():
            return self._adapter.send(
                request,
                stream=True,
                timeout=timeout,
                verify=self._verify,
                cert=self._options.cert if with_certificate else None,
                proxies=self._proxies_for(str(request.url)),
            )

    def _proxies_for(self, url: str) -> dict[str, str]:
        host = urlsplit(url).netloc
        if host not in self._proxies_by_host:
            inherited = requests.utils.get_environ_proxies(url) if self._options.trust_env else {}
            proxies = {**inherited, **(self._options.proxies or {})}
            for proxy in proxies.values():
                _, password = requests.utils.get_auth_from_url(proxy)
                self._secrets.add(password, sure=False)
            self._proxies_by_host[host] = proxies
        return self._proxies_by_host[host]

    def _read_body(self, response: Response) -> bytes:
        limit = self._options.max_response_mb
        parts = []
        size = 0
        while part := response.raw.read1(4 * MEGABYTE, decode_content=True):
            parts.append(part)
            size += len(part)
            if size > limit * MEGABYTE:
                raise too_large(self.describe(response.request), limit)
        return b"".join(parts)

    def _read_download(self, response: Response) -> io.BufferedRandom | None:
        """Read the start of the body into the response. If there is more, return a file with all of it."""
        from airflow_provider_flows.normalize.spool import scratch_file  # It imports pyarrow.

        read, limit = _strict_reader(response), self._options.max_response_mb
        head = read(DOWNLOAD_HEAD_BYTES)
        set_response_content(response, head)
        if not (part := read(MEGABYTE)):
            return None
        with ExitStack() as on_error:
            file = on_error.enter_context(scratch_file())
            file.write(head)
            while part:
                file.write(part)
                if file.tell() > max(limit * MEGABYTE, MAX_DOWNLOAD_RATIO * response.raw.tell()):
                    raise too_large(self.describe(response.request), limit)
                part = read(MEGABYTE)
            on_error.pop_all()
        return file

    def _translate(self, request: PreparedRequest, error: Exception) -> FlowsError:
        """Classify an error of requests or urllib3 by whether a retry can help."""
        described = self.describe(request)
        cause = getattr(error.args[0], "reason", error) if error.args else error
        detail = self._secrets.scrub(str(cause))
        if isinstance(cause, urllib3.exceptions.ProxyError):  # A response that is lost behind a proxy raises it too.
            cause = cause.original_error
        if isinstance(cause, urllib3.exceptions.ConnectTimeoutError):
            return RequestFailed(f"{described} could not connect: {detail}. Check the host.", without_effect=True)
        if isinstance(error, requests.Timeout | urllib3.exceptions.TimeoutError):
            advice = "Check the server and the network."
            if self._options.from_connection:
                advice = "If the API is just slow, raise the connection's `timeout`."
            return RequestFailed(f"{described} timed out after {self._options.timeout:g} s of silence. {advice}")
        if "CERTIFICATE_VERIFY_FAILED" in detail:
            setting = "REQUESTS_CA_BUNDLE on the workers"
            if self._options.from_connection:
                setting = "the connection's `verify`"
            return RequestRefused(f"{described} failed: {detail}. Set {setting} to the issuer's CA file.")
        # A bad URL or header raises ValueError, and a missing certificate file a plain OSError.
        if isinstance(error, ValueError) or type(error) is OSError:
            return RequestRefused(f"{described} cannot be sent: {detail}")
        return RequestFailed(f"{described} got no complete response: {detail}")


def _strict_reader(response: Response) -> Callable[[int], bytes]:
    """urllib3 would not notice that a gzip stream is cut short."""
    if response.headers.get("Content-Encoding", "").lower() in ("gzip", "x-gzip"):
        return gzip.GzipFile(fileobj=response.raw, mode="rb").read
    return partial(response.raw.read, decode_content=True)
