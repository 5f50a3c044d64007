"""Requests to one connection's API: authenticated, retried, and with credentials for its own origin only."""

from collections.abc import Callable, Collection
from typing import TypeVar
from urllib.parse import urljoin, urlsplit

import requests
from requests import PreparedRequest, Response
from requests.structures import CaseInsensitiveDict
from urllib3.util import parse_url

from airflow_provider_flows import __version__
from airflow_provider_flows.rest.auth import credentials_of
from airflow_provider_flows.rest.quoting import header_values, rewrite_query, with_query
from airflow_provider_flows.rest.retries import RequestRefused, with_retries
from airflow_provider_flows.rest.secrets import Secrets
from airflow_provider_flows.rest.settings import Settings
from airflow_provider_flows.rest.transport import Transport

T = TypeVar("T")

_DEFAULT_HEADERS = {
    "User-Agent": f"airflow-provider-flows/{__version__}",
    "Accept": "application/json",
    "Accept-Encoding": requests.utils.DEFAULT_ACCEPT_ENCODING,
}
_PUBLIC_HEADERS = {"user-agent", "accept", "accept-encoding", "accept-language", "content-type", "content-length"}


class RestClient:
    """Safe to share between threads."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.secrets = Secrets()
        self.transport = Transport(settings.transport, self.secrets)
        self._origin = _origin(settings.base_url)
        self._credentials = credentials_of(settings, self.secrets)
        self._headers = header_values({**_DEFAULT_HEADERS, **self._credentials.headers, **settings.headers})
        self._cookies: dict[str, str | None] = {}
        self.secrets.add_named(settings.headers)
        for name, value in settings.headers.items():
            if name.lower() not in _PUBLIC_HEADERS:
                self.secrets.add(str(value), sure=False)

    def url(self, path: str) -> str:
        """`path` under the base URL, with or without a leading slash. A whole URL stays as it is."""
        if path.lower().startswith(("http://", "https://")):
            return path
        base, _, base_query = self.settings.base_url.partition("?")
        url = f"{base.rstrip('/')}/{path.lstrip('/')}" if path and not path.startswith("?") else base + path
        return rewrite_query(url, bool, [base_query]) if base_query else url

    def send(self, request: PreparedRequest, read: Callable[[Response], T], *, repeatable: bool = True) -> T:
        """Send until `read`, which gets the reply whatever its status, no longer raises `RequestFailed`."""
        return with_retries(lambda: read(self.send_once(request)), self.settings.extras.retries, repeatable=repeatable)

    def send_once(self, request: PreparedRequest) -> Response:
        extras = self.settings.extras
        for _ in range(extras.max_redirects + 1):
            response = self._exchange(request)
            if not (response.is_redirect and extras.allow_redirects):
                return response
            request = _redirected(request, response)
        raise RequestRefused(
            f"{self.transport.describe(request)} is still redirected after {extras.max_redirects} redirects. "
            "Check the base URL and the credentials."
        )

    def check(self, response: Response, accept: Collection[int] = ()) -> None:
        """Raise unless the status means success or is one to `accept`."""
        if 200 <= response.status_code < 300 or response.status_code in accept:
            return
        error = self.transport.status_error(response)
        if error.status in (401, 403) and not self._is_ours(response.url):
            error.args = (f"{error} That is not the connection's origin, so it was sent no credentials.",)
        raise error

    def _is_ours(self, url: str) -> bool:
        origin = _origin(url)
        return origin == self._origin or (
            self._origin[::2] == ("http", 80) and origin == ("https", self._origin[1], 443)
        )

    def _exchange(self, request: PreparedRequest) -> Response:
        url = str(request.url)
        if _origin(url) == ("http", self._origin[1], 80) and self._origin[::2] == ("https", 443):
            # An API behind a TLS proxy often links to itself with http.
            url = urlsplit(url)._replace(scheme="https", netloc=urlsplit(self.settings.base_url).netloc).geturl()
        ours = self._is_ours(url)
        sent = request.copy()
        sent.url, sent.headers = self._signed(url, request) if ours else self._anonymous(url, request)
        response = self.transport.exchange(sent, with_certificate=ours)
        if ours and "Set-Cookie" in response.headers:
            self._cookies = {**self._cookies, **response.cookies.get_dict()}
        response.url, response.request = url, request  # Callers may log these.
        return response

    def _signed(self, url: str, request: PreparedRequest) -> tuple[str, CaseInsensitiveDict[str | bytes]]:
        headers: CaseInsensitiveDict[str | bytes] = CaseInsensitiveDict(self._headers)
        if self._cookies:
            headers.setdefault("Cookie", "; ".join(f"{name}={value}" for name, value in self._cookies.items()))
        headers.update(request.headers)
        return with_query(url, self._credentials.query), headers

    def _anonymous(self, url: str, request: PreparedRequest) -> tuple[str, CaseInsensitiveDict[str | bytes]]:
        """Any header may be a credential, and the server may have copied one into the URL that it sent us to."""
        url = rewrite_query(url, lambda pair: not self.secrets.found_in(pair.partition("=")[2]))
        if request.body or self.secrets.scrub_data(url.encode()) != url.encode():
            raise RequestRefused(
                f"{self.transport.describe(request)} is not at the origin of connection {self.settings.conn_id!r}, "
                "and its body or path could hand over credentials. If the API has moved there, change the host."
            )
        public = {name: value for name, value in request.headers.items() if name.lower() in _PUBLIC_HEADERS}
        return url, CaseInsensitiveDict({**_DEFAULT_HEADERS, **public})


def _origin(url: str) -> tuple[str, str, int]:
    """As the library that connects reads the URL, which is not always as `urlsplit` does."""
    try:
        parts = parse_url(url)
    except ValueError:
        return "", "", 0
    return parts.scheme or "", parts.host or "", parts.port or (443 if parts.scheme == "https" else 80)


def _redirected(request: PreparedRequest, response: Response) -> PreparedRequest:
    moved = request.copy()
    moved.url = linked_url(response, response.headers["Location"].encode("latin-1").decode(errors="replace"))
    # Only 303 says that the answer is elsewhere. After the others, dropping the body would ask another question.
    if response.status_code == 303:
        moved.method, moved.body = "GET", None
        for name in ("Content-Type", "Content-Length"):
            moved.headers.pop(name, None)
    return moved


def linked_url(response: Response, link: str) -> str:
    """The URL that a reply points to, spelt so that every parser finds the same host in it."""
    try:
        return parse_url(urljoin(response.url, link.strip()))._replace(auth=None, fragment=None).url
    except ValueError:
        pass
    raise RequestRefused("The API sent a redirect or a next link that is not a valid URL.")
