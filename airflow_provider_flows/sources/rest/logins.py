"""The logins, each of which trades a connection's credentials for a token. token_cache.py decides when."""

import contextvars
import inspect
import json
import math
import re
import threading
import time
from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import parse_qsl

import jmespath
import msgspec
from requests import PreparedRequest, Response

from airflow_provider_flows.errors import UserCodeError
from airflow_provider_flows.formats.exact_json import decode
from airflow_provider_flows.http.deadlines import Deadline
from airflow_provider_flows.http.redaction import Secrets
from airflow_provider_flows.http.redirects import is_within, origin_of, redirected
from airflow_provider_flows.http.retry import RequestFailed, RequestRefused
from airflow_provider_flows.http.throttling import server_time
from airflow_provider_flows.http.transport import Transport, new_request
from airflow_provider_flows.http.urls import encode_pairs, header_values, map_nested, with_query
from airflow_provider_flows.sources.rest.auth_errors import call_auth_code
from airflow_provider_flows.sources.rest.custom_auth import TokenAuth, function_name
from airflow_provider_flows.sources.rest.exposure import named_texts
from airflow_provider_flows.sources.rest.settings import DEFAULT_HEADERS, PLACEHOLDER, RestSettings
from airflow_provider_flows.state.tokens import Account, digest

T = TypeVar("T")

CHECK_THE_LOGIN = "Check the connection's login, password and `auth_url`."

_TOKEN = re.compile(r"(?:Bearer )?([^\x00-\x1f]+)", re.IGNORECASE)
# A message or a web page has spaces or tags.
_BARE_TOKEN = re.compile(r"(Bearer )?[^\s<>]+", re.IGNORECASE)
_IN_HEADER = "header:"
_DEFAULT_BODY: dict[str, object] = {"username": "{login}", "password": "{password}"}
# A `Date` header is cut to whole seconds, so it is the better clock only where ours is off by more than this.
_CLOCK_TOLERANCE = 3.0


@dataclass(frozen=True, repr=False)
class Grant:
    """What a login gave. `lifetime` is in seconds, and is infinite if nothing states it."""

    token: str
    lifetime: float
    refresh_token: str = ""


class Login(ABC):
    """A way to get a token.

    :param account: Whose token it is, which decides who shares it.
    :param configuration: Whatever else affects the login. A change to it ends the cooldown after a failure.
    """

    what_ends_a_cooldown = "the connection is changed or tested"
    token_path = ""

    def __init__(self, account: Account, configuration: object) -> None:
        self.account = account
        self.settings_digest = digest([account.credentials, configuration])

    @abstractmethod
    def fetch(self, refresh_token: str) -> Grant:
        """Log in once. `refresh_token` is the one that the latest login gave, if any did."""

    def is_refusal(self, response: Response) -> bool:
        """Whether the API answered as it does to a token that is no longer valid."""
        return response.status_code == 401

    def token_after(self, token: str, response: Response) -> str:
        """Return the token for the next request, which an accepted one may have changed."""
        return token

    def secrets_in(self, token: str) -> list[str]:
        return [token]


class FunctionLogin(Login):
    """The login of a `TokenAuth`. Its token belongs to the connection, whichever DAG's function fetched it."""

    what_ends_a_cooldown = "the connection or the function is changed"

    def __init__(self, auth: TokenAuth, settings: RestSettings, secrets: Secrets) -> None:
        self._fetch = auth.fetch
        self._name = f"TokenAuth function {function_name(auth.fetch)}"
        self._settings = settings
        self._secrets = secrets
        credentials = digest([settings.login, settings.password, settings.base_url, settings.identifying_extras()])
        # With an issuer of its own, it never replaces the row of a built-in login of the same connection.
        issuer = f"TokenAuth {origin_of(settings.base_url)}"
        account = Account(settings.conn_id, issuer, settings.login, credentials, secret=credentials)
        source = self._name
        with suppress(OSError, TypeError):
            source = inspect.getsource(auth.fetch)
        super().__init__(account, [settings.extras, source])

    def fetch(self, refresh_token: str) -> Grant:
        timeout = self._settings.extras.login_timeout
        call = _in_background(
            lambda: call_auth_code(f"the {self._name}", self._secrets, self._fetch, self._settings.connection)
        )
        if not wait([call], timeout).done:
            raise RequestFailed(
                f"The {self._name} did not return within {timeout:g} s. "
                "If logins are just slow, raise the connection's `login_timeout`."
            )
        return self._grant(call.result())

    def _grant(self, result: object) -> Grant:
        """Check what the function returned. The message names only types, since a value may be the token."""
        returned = type(result).__name__
        if isinstance(result, tuple | list) and len(result) == 2:
            value, seconds = result
            token = _token_in(value)
            if token and isinstance(seconds, int | float | str | None):
                return Grant(token, _lifetime(seconds, token, time.time()))
            returned = f"({type(value).__name__}, {type(seconds).__name__})"
        raise UserCodeError(
            f"The {self._name} returned {returned}. "
            "It has to return (token, seconds): one line of text, and a number or None."
        )


class HttpLogin(Login):
    """A login that sends a request to the connection's `auth_url`.

    :param identity: What else the login sends, besides the connection's fields.
    :param secret: What the stored token is encrypted with. By default it is all that the login sends.
    :param default_url: Serves where the connection has no `auth_url`.
    """

    standard_token_path = ""

    def __init__(
        self,
        settings: RestSettings,
        transport: Transport,
        secrets: Secrets,
        identity: Mapping[str, object] | None = None,
        secret: str = "",
        default_url: str = "",
    ) -> None:
        if not (settings.extras.auth_url or default_url):
            raise settings.error(f"`{settings.auth}` needs `auth_url`, the address to sign in at.")
        self._settings = settings
        self._transport = transport
        self._secrets = secrets
        self.url = settings.filled_url(settings.extras.auth_url or default_url)
        self.token_path = " || ".join(filter(None, [self.standard_token_path, settings.extras.auth_field]))
        if not (self.token_path.startswith(_IN_HEADER) or _is_jmespath(self.token_path or "@")):
            raise settings.error('`auth_field` must be JMESPath, such as data.token. Put a name with a dash in "".')
        self._headers = dict(DEFAULT_HEADERS)
        if is_within(self.url, origin_of(settings.base_url)):
            self._headers |= header_values(settings.headers)
        params = settings.json_extra("auth_params")
        self._params = self._filled(params)
        secrets.add_named(self._params)

        # This list is part of the stored format, so what later releases added joins it only where it is set.
        sent: list[object] = [settings.login, settings.password, settings.auth, self.url, settings.scope]
        sent += [identity or {}, settings.headers]
        names = PLACEHOLDER.findall(json.dumps([identity, params]))
        placed = [settings.fill(f"{{{name}}}") for name in names if name.startswith(("secret", "conn."))]
        for value in placed:
            secrets.add(value, sure=False)
        credentials = digest([*sent, *filter(None, [params, placed])])
        login = settings.connection.login or settings.login  # The stored key is derived from it as it was typed.
        account = Account(settings.conn_id, str(origin_of(self.url)), login, credentials, secret or credentials)
        super().__init__(account, settings.extras)

    def _filled(self, fields: Mapping[str, object]) -> dict[str, object]:
        """Return the fields with the connection's values in place of their placeholders."""
        return dict(map_nested(lambda value: self._settings.fill(value) if isinstance(value, str) else value, fields))

    def _deadline(self) -> Deadline:
        return Deadline(time.monotonic() + self._settings.extras.login_timeout)

    def _request(self, fields: Mapping[str, object], *, as_form: bool, url: str = "") -> PreparedRequest:
        """Build the login's request. A GET carries its fields in the query."""
        method, url = self._settings.extras.auth_method, url or self.url
        for name, value in fields.items():
            if isinstance(value, dict) and (as_form or method == "GET"):
                where = "auth_params" if name in self._params else "auth_body"
                raise self._settings.error(f"`{name}` in `{where}` is an object, which only JSON can carry.")
        if method == "GET":
            return new_request(method, with_query(url, fields), self._headers)
        if as_form:
            request = new_request(method, url, self._headers, "&".join(encode_pairs(fields)).encode())
            request.headers["Content-Type"] = "application/x-www-form-urlencoded"
        else:
            request = new_request(method, url, self._headers, msgspec.json.encode(fields))
            request.headers.setdefault("Content-Type", "application/json")
        return request

    def _send(self, request: PreparedRequest, deadline: Deadline) -> Response:
        for _ in range(self._settings.extras.max_redirects + 1):
            response = self._transport.exchange(request, login_deadline=deadline)
            if not response.is_redirect:
                return response
            request = redirected(request, response)
            if not is_within(str(request.url), origin_of(self.url)):
                break
        raise self._redirect_error(request)

    def _redirect_error(self, request: PreparedRequest) -> RequestRefused:
        return RequestRefused(
            f"It is redirected to {self._transport.describe(request)}, where the credentials were not sent. "
            "Set `auth_url` to the login's own address."
        )

    def _grant(self, response: Response, hint: str = "") -> Grant:
        """Read the token. No message quotes a successful response, which may hold a token under any name."""
        if not 200 <= response.status_code < 300:
            raise self._transport.status_error(response, hint or CHECK_THE_LOGIN)
        answered = f"{self._transport.describe(response.request)} answered {response.status_code}"
        document = _document_of(response)
        if self.token_path.startswith(_IN_HEADER):
            token = _token_in(response.headers.get(self.token_path.removeprefix(_IN_HEADER).strip()))
        elif document is not None:
            token = _token_in(jmespath.search(self.token_path or "token || access_token", document))
        elif self.token_path == "@" and _BARE_TOKEN.fullmatch(response.text.strip()):
            token = _token_in(response.text)
        else:
            raise RequestFailed(
                f"{answered} with a body that is not JSON or XML. Check `auth_url`. If the token is the whole body, "
                "set `auth_field` to @, and if it is in a header, to header:Name."
            )
        if not token:
            wanted = f"`{self.token_path}`" if self.token_path else "`token` or `access_token`"
            names = self._secrets.scrub(", ".join(document if isinstance(document, dict) else ()))[:300]
            raise RequestRefused(
                f"{answered} with no token at {wanted}. Its members: {names}. "
                "Check the connection's login, password and `auth_field`."
            )
        now = server_time(response.headers)
        if abs(now - time.time()) <= _CLOCK_TOLERANCE:
            now = time.time()
        lifetime = _lifetime(_member(document, "expires_in", "expiresIn"), token, now)
        return Grant(token, lifetime, str(_member(document, "refresh_token") or ""))


class PasswordLogin(HttpLogin):
    """Sends the connection's `auth_body`, as JSON or as a form, or else Basic authentication."""

    def __init__(self, settings: RestSettings, transport: Transport, secrets: Secrets) -> None:
        body, is_form = _login_body(settings)
        self._as_form = settings.extras.auth_format == "form" if settings.extras.auth_format else is_form
        super().__init__(settings, transport, secrets, body)
        if "{password}" in json.dumps(body) and not settings.password:
            raise settings.error(f"`{settings.auth}` needs a password.")
        if settings.extras.auth_body == "basic":
            self._headers["Authorization"] = f"Basic {basic_credentials(settings.login, settings.password, secrets)}"
        self._fields = self._filled(body) | self._params
        secrets.add_named(self._fields)
        for _, text in named_texts(body):
            if not PLACEHOLDER.search(text):  # Whatever is written out in a login's body may be a secret.
                secrets.add(text, sure=False)

    def fetch(self, refresh_token: str) -> Grant:
        return self._grant(self._send(self._request(self._fields, as_form=self._as_form), self._deadline()))


def basic_credentials(login: str, password: str, secrets: Secrets) -> str:
    """Return what follows `Basic` in the header, and mask it from now on."""
    encoded = b64encode(f"{login}:{password}".encode()).decode()
    secrets.add(encoded)
    return encoded


def _login_body(settings: RestSettings) -> tuple[dict[str, object], bool]:
    """Return the fields of `auth_body`, and whether they are sent as a form."""
    given = settings.extras.auth_body
    if given == "basic":
        return {}, True
    if given in ("json", "form"):
        return _DEFAULT_BODY, given == "form"
    if isinstance(given, str) and re.match(r"[^\s{=]+=", given):
        return dict(parse_qsl(given.strip(), keep_blank_values=True)), True
    return settings.json_extra("auth_body"), False


def _document_of(response: Response) -> object:
    """Return the tree of a JSON or XML body, or None for any other."""
    with suppress(ValueError, RecursionError):
        return json.loads(response.content)
    # This imports Arrow, which a task that only uses the hook does not otherwise need.
    from airflow_provider_flows.sources.rest.body import NOT_A_TREE, parse_body

    with suppress(*NOT_A_TREE):
        return decode(parse_body(response.content, response.headers))
    return None


def _is_jmespath(expression: str) -> bool:
    try:
        jmespath.compile(expression)
    except ValueError:
        return False
    return True


def _in_background(function: Callable[[], T]) -> Future[T]:
    """Call a function that may hang. Unlike an executor's, a daemon thread does not keep the process from ending."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[run], name="flows-login", daemon=True).start()
    return future


def _token_in(value: object) -> str | None:
    found = _TOKEN.fullmatch(value.strip()) if isinstance(value, str) else None
    return found[1] if found else None


def _member(document: object, *names: str) -> object:
    """Look at any depth, since the token may be inside an envelope."""
    if not isinstance(document, dict):
        return None
    own = next(filter(None, map(document.get, names)), None)
    return own or next(filter(None, (_member(inner, *names) for inner in document.values())), None)


def _lifetime(stated: object, token: str, now: float) -> float:
    """Return the stated lifetime, or else the one that a JWT claims.

    A token that claims to have expired already is used until it is refused, or each request would log in.
    """
    with suppress(ValueError):
        if float(str(stated)) > 0:
            return float(str(stated))
    import jwt  # It loads every cipher, which most tasks never need.

    with suppress(jwt.InvalidTokenError, KeyError, TypeError, ValueError):
        left = float(jwt.decode(token, options={"verify_signature": False})["exp"]) - now
        if left > 0:
            return left
    return math.inf
