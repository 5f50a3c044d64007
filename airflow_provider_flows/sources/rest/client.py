"""Sends requests to one connection's API: authenticated, rate limited, retried, and with credentials for it alone."""

from collections.abc import Callable, Collection
from functools import partial
from typing import TypeVar
from urllib.parse import urlsplit

from requests import PreparedRequest, Response
from requests.structures import CaseInsensitiveDict

from airflow_provider_flows.http.redaction import Secrets
from airflow_provider_flows.http.redirects import is_within, origin_of, redirected
from airflow_provider_flows.http.retry import RequestRefused, with_retries
from airflow_provider_flows.http.throttling import is_throttled, retry_delay
from airflow_provider_flows.http.transport import IsDownload, Transport
from airflow_provider_flows.http.urls import header_values, rewrite_query
from airflow_provider_flows.pg.connection import Warehouse
from airflow_provider_flows.sources.rest.auth import create_auth, no_auth, token_location
from airflow_provider_flows.sources.rest.connection_values import place_secrets
from airflow_provider_flows.sources.rest.cookies import cookie_header, cookies_of, parse_cookies
from airflow_provider_flows.sources.rest.custom_auth import CustomAuth, RequestsAuth
from airflow_provider_flows.sources.rest.logins import Login
from airflow_provider_flows.sources.rest.rate_limit import RateLimiter
from airflow_provider_flows.sources.rest.settings import DEFAULT_HEADERS, PUBLIC_HEADERS, RestSettings
from airflow_provider_flows.sources.rest.signing import Signer
from airflow_provider_flows.sources.rest.token_cache import TokenCache
from airflow_provider_flows.state.rate_limits import RateLimitStore
from airflow_provider_flows.state.session import StateSession
from airflow_provider_flows.state.tokens import TokenStore

T = TypeVar("T")

_HIDDEN_BODY = "*** (A step hides a field, which the body may hold. `airflow flows preview` shows it.)"


class RestClient:
    """Threads can share it. It keeps at most one PostgreSQL connection open.

    :param find_state: Returns the database that shares the token and the rate limit. It is called only if needed.
    :param auth: The task's `auth=`, which replaces the connection's kind of authentication.
    :param also_mask: Is called with each credential, tokens included.
    :param retries: Replaces the connection's `retries`.
    :param on_response: Is called with the final response of each try, whatever its status.
    :ivar hides_bodies: Whether no message may quote a response, since a step hides a field of the records.
    """

    def __init__(
        self,
        settings: RestSettings,
        find_state: Callable[[], Warehouse],
        *,
        auth: CustomAuth | None = None,
        also_mask: Callable[[str], None] | None = None,
        retries: int | None = None,
        on_response: Callable[[Response], None] | None = None,
    ) -> None:
        self.settings = settings
        self.hides_bodies = False
        self.secrets = Secrets(also_mask)
        settings.mask_in(self.secrets)
        self.origin = origin_of(settings.base_url)
        self.transport = Transport(settings.transport, self.secrets, self.origin)
        self._retries = settings.extras.retries if retries is None else retries
        self._on_response = on_response
        self._headers = CaseInsensitiveDict({**DEFAULT_HEADERS, **header_values(settings.headers)})
        self._cookies: dict[str, str] = {}
        self._signer = Signer(self.secrets)

        method = create_auth(settings, auth, self.transport, self.secrets)
        self._session: StateSession | None = None
        self.limiter = RateLimiter(None)
        if isinstance(method, Login) or settings.request_interval:
            self._session = StateSession(find_state())
            slots = RateLimitStore(self._session, settings.conn_id, self.origin.host, settings.request_interval)
            self.limiter = RateLimiter(slots)
        self._auth = self._shared_token(method) if isinstance(method, Login) else method

    def _shared_token(self, login: Login) -> TokenCache:
        assert self._session, "a client that logs in has a session"
        location = token_location(self.settings)
        if not location.in_query:
            self._headers.pop(location.name, None)  # The connection's own header of that name is for the login.
        store = TokenStore(self._session, login.account, self.settings.extras.login_timeout)
        return TokenCache(login, store, self.limiter, self.secrets)

    @property
    def has_credentials(self) -> bool:
        """Whether the connection's origin is sent anything that another origin is not."""
        private_headers = [name for name in self._headers if name.lower() not in PUBLIC_HEADERS]
        return self._auth is not no_auth or bool(private_headers or self.settings.transport.cert)

    def is_own_origin(self, url: str) -> bool:
        """Whether a request for this URL carries the connection's credentials."""
        return is_within(self._secured(url), self.origin)

    def url(self, path: str) -> str:
        return self.settings.url(path)

    def close(self) -> None:
        """Close all sockets. A later request opens new ones."""
        self.transport.close()
        if self._session:
            self._session.close()

    @property
    def token_cache(self) -> TokenCache | None:
        """The shared token, if the connection logs in."""
        return self._auth if isinstance(self._auth, TokenCache) else None

    def send(self, request: PreparedRequest, read: Callable[[Response], T], *, repeatable: bool = True) -> T:
        """Send the request until `read`, which gets the response whatever its status, stops raising `RequestFailed`."""
        return self.retry(lambda: read(self.send_once(request)), repeatable=repeatable)

    def retry(self, attempt: Callable[[], T], *, repeatable: bool = True) -> T:
        """Call `attempt` until it stops raising `RequestFailed`, or the connection's retries are used up."""

        def one_try() -> T:
            with self.limiter.one_try():
                return attempt()

        return with_retries(one_try, self._retries, repeatable=repeatable)

    def pause(self, seconds: float, waited: float = 0) -> None:
        """Wait before the API is asked again. A deferrable task defers once it has `waited` for long in all."""
        self.limiter.sleep(seconds, "The API is still preparing its result.", waited)

    def send_once(self, request: PreparedRequest, is_download: IsDownload | None = None) -> Response:
        """Make one try, with its redirects and any login that it needs. `Transport.exchange` describes downloads."""
        extras = self.settings.extras
        for _ in range(extras.max_redirects + 1):
            response = self._send_one_hop(request, is_download)
            if not (response.is_redirect and extras.allow_redirects):
                if self._on_response:
                    self._on_response(response)
                return response
            request = redirected(request, response)
        raise RequestRefused(
            f"{self.transport.describe(request)} is still redirected after {extras.max_redirects} redirects. "
            "Check the base URL and the credentials."
        )

    def check(self, response: Response, accept: Collection[int] = ()) -> None:
        """Raise unless the status means success or is one to `accept`."""
        status = response.status_code
        if 200 <= status < 300 or status in accept:
            return
        hint = ""
        if status in (401, 403) and not self.is_own_origin(response.url):
            hint = "That is not the connection's origin, so it was sent no credentials."
        elif status == 401 and isinstance(self._auth, TokenCache):
            hint = "The login works, but new tokens were refused too: check `key_name` and `scope`."
        raise self.transport.status_error(response, hint, self.excerpt(response.content))

    def excerpt(self, body: bytes) -> str:
        """Return what a message may show of a response. An API can repeat a record's value anywhere in an error."""
        return _HIDDEN_BODY if self.hides_bodies and body else self.transport.excerpt(body)

    def _secured(self, url: str) -> str:
        """An API behind a TLS proxy often links to itself with http. Such a URL is sent with https."""
        origin = origin_of(url)
        if origin == self.origin or origin.upgraded() != self.origin:
            return url
        return urlsplit(url)._replace(scheme="https", netloc=urlsplit(self.settings.base_url).netloc).geturl()

    def _send_one_hop(self, request: PreparedRequest, is_download: IsDownload | None) -> Response:
        outgoing = request.copy()
        outgoing.url = url = self._secured(str(request.url))
        if not is_within(url, self.origin):
            response = self._send_without_credentials(outgoing, is_download)
        elif isinstance(self._auth, TokenCache):
            location = token_location(self.settings)
            response = self._auth.send(lambda token: self._send_signed(outgoing, location.auth(token), is_download))
        else:
            self.limiter.wait()
            response = self._send_signed(outgoing, self._auth, is_download)
        # Callers log these and build on them, so they are given the request without its credentials.
        response.url = url
        response.request = request
        return response

    def _send_signed(self, request: PreparedRequest, auth: RequestsAuth, is_download: IsDownload | None) -> Response:
        complete = request.copy()
        complete.headers = CaseInsensitiveDict(self._headers)
        if self._cookies:
            complete.headers.setdefault("Cookie", cookie_header(self._cookies))
        complete.headers.update(request.headers)
        place_secrets(complete, self.settings, self.secrets)
        return self._signer.send(
            complete, auth, partial(self._send_to_origin, is_download), partial(self._answer_challenge, is_download)
        )

    def _answer_challenge(self, is_download: IsDownload | None, request: PreparedRequest) -> Response:
        """Send a further request of an auth object, with any cookie that came with the challenge."""
        if self._cookies:
            request.headers["Cookie"] = cookie_header(parse_cookies(request.headers.get("Cookie", "")) | self._cookies)
        self.limiter.wait()
        return self._send_to_origin(is_download, request)

    def _send_to_origin(self, is_download: IsDownload | None, request: PreparedRequest) -> Response:
        if not is_within(str(request.url), self.origin):
            raise RequestRefused(
                f"The `auth` object addressed a request to {origin_of(str(request.url))}, but the credentials of "
                f"connection {self.settings.conn_id!r} go only to {self.origin}. Change the connection's host."
            )
        response = self.transport.exchange(request, is_download=is_download)
        if "Set-Cookie" in response.headers:
            self._cookies = self._cookies | cookies_of(response)
        if is_throttled(response):
            self.limiter.pause(retry_delay(response))
        return response

    def _send_without_credentials(self, request: PreparedRequest, is_download: IsDownload | None) -> Response:
        """Any header may be a credential, and the server may have copied one into the URL that it pointed to."""
        url = rewrite_query(str(request.url), lambda pair: not self.secrets.found_in(pair.partition("=")[2]))
        if request.body or self.secrets.scrub_data(url.encode()) != url.encode():
            raise RequestRefused(
                f"{self.transport.describe(request)} is not at the origin of connection {self.settings.conn_id!r}, "
                "and its body or path could hand over credentials. If the API has moved there, change the host."
            )
        public = {name: value for name, value in request.headers.items() if name.lower() in PUBLIC_HEADERS}
        anonymous = request.copy()
        anonymous.url = url
        anonymous.headers = CaseInsensitiveDict({**DEFAULT_HEADERS, **public})
        return self.transport.exchange(anonymous, with_certificate=False, is_download=is_download)
