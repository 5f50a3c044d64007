"""The kinds of authentication. Each is either a `requests` auth object or a login, whether it is ours or the user's."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from requests import PreparedRequest
from requests.auth import HTTPBasicAuth

from airflow_provider_flows.errors import UserCodeError
from airflow_provider_flows.http.redaction import Secrets
from airflow_provider_flows.http.transport import Transport
from airflow_provider_flows.http.urls import header_values, with_query
from airflow_provider_flows.sources.rest.auth_errors import call_auth_code
from airflow_provider_flows.sources.rest.cookies import CookieLogin, session_auth
from airflow_provider_flows.sources.rest.custom_auth import CustomAuth, RequestsAuth, TokenAuth, function_name
from airflow_provider_flows.sources.rest.exposure import check_for_task
from airflow_provider_flows.sources.rest.logins import FunctionLogin, Login, PasswordLogin, basic_credentials
from airflow_provider_flows.sources.rest.oauth2 import (
    ClientCredentialsLogin,
    JwtBearerLogin,
    OAuth2Login,
    RefreshTokenLogin,
)
from airflow_provider_flows.sources.rest.settings import RestSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class KeyLocation:
    """The header or query parameter that carries a key or a token."""

    name: str
    in_query: bool = False
    prefix: str = ""

    def auth(self, key: str) -> RequestsAuth:
        """Return an auth object that puts the key there. A header that the request already has is left alone."""
        value = self.prefix + key.removeprefix(self.prefix)
        headers = {} if self.in_query else header_values({self.name: value})
        query = {self.name: value} if self.in_query else {}

        def add_key(request: PreparedRequest) -> PreparedRequest:
            request.url = with_query(str(request.url), query)
            for name, value in headers.items():
                request.headers.setdefault(name, value)
            return request

        return add_key


class _CookieHeader(KeyLocation):
    def auth(self, key: str) -> RequestsAuth:
        return session_auth(key)


def _prefix(settings: RestSettings, default: str = "") -> str:
    """A space follows a word, as in `Token abc`, but not a sign, as in `Token token=abc`."""
    prefix = default if settings.extras.token_prefix is None else settings.extras.token_prefix
    return f"{prefix} " if prefix[-1:].isalnum() else prefix


def token_location(settings: RestSettings) -> KeyLocation:
    """Return where the token of a login goes."""
    name = settings.extras.key_name
    if settings.auth == "cookie":
        return _CookieHeader("Cookie")
    if settings.extras.key_in == "query":
        return KeyLocation(name or "access_token", in_query=True, prefix=_prefix(settings))
    return KeyLocation(name or "Authorization", prefix=_prefix(settings, "" if name else "Bearer"))


def no_auth(request: PreparedRequest) -> PreparedRequest:
    return request


def _none(settings: RestSettings, transport: Transport, secrets: Secrets) -> RequestsAuth:
    return no_auth


def _basic(settings: RestSettings, transport: Transport, secrets: Secrets) -> RequestsAuth:
    if not (settings.login or settings.password):
        raise settings.error("`basic` needs a login and a password.")
    if len(settings.password) <= 1:  # Many APIs take their key as the login, with a blank or `X` for the password.
        secrets.add(settings.login)
    credentials = basic_credentials(settings.login, settings.password, secrets)
    return KeyLocation("Authorization", prefix="Basic ").auth(credentials)


def _bearer(settings: RestSettings, transport: Transport, secrets: Secrets) -> RequestsAuth:
    return KeyLocation("Authorization", prefix=_prefix(settings, "Bearer")).auth(_key(settings))


def _api_key(settings: RestSettings, transport: Transport, secrets: Secrets) -> RequestsAuth:
    location = KeyLocation(
        settings.extras.key_name or "X-API-Key", settings.extras.key_in == "query", _prefix(settings)
    )
    return location.auth(_key(settings))


def _key(settings: RestSettings) -> str:
    key = settings.password.strip()  # A pasted key often ends in a line break.
    if not key:
        raise settings.error(f"`{settings.auth}` needs the token or key as the password.")
    return key


# The values of a connection's `auth`. provider_info.py repeats the names for the connection form.
AUTH_KINDS: dict[str, Callable[[RestSettings, Transport, Secrets], RequestsAuth | Login]] = {
    "none": _none,
    "basic": _basic,
    "bearer": _bearer,
    "api_key": _api_key,
    "login": PasswordLogin,
    "cookie": CookieLogin,
    "oauth2_client": ClientCredentialsLogin,
    "oauth2_refresh": RefreshTokenLogin,
    "jwt_bearer": JwtBearerLogin,
}


def create_auth(
    settings: RestSettings, custom: CustomAuth | None, transport: Transport, secrets: Secrets
) -> RequestsAuth | Login:
    """Return what the task's `auth=` gives, or else what the connection names."""
    check_for_task(settings)
    if custom is not None:
        return _custom(custom, settings, secrets)
    if settings.auth not in AUTH_KINDS:
        raise settings.error(f"`auth` must be one of {', '.join(AUTH_KINDS)}.")
    if settings.extras.auth_url and not settings.extras.auth:
        logins = [name for name, kind in AUTH_KINDS.items() if isinstance(kind, type) and issubclass(kind, Login)]
        raise settings.error(f"with an `auth_url`, set `auth` to one of {', '.join(logins)}.")
    auth = AUTH_KINDS[settings.auth](settings, transport, secrets)
    if isinstance(auth, OAuth2Login) and settings.extras.auth_body not in ("json", "form"):
        log.warning(
            "Connection %r: `auth_body` is not used with OAuth 2. Further members go in `auth_params`.",
            settings.conn_id,
        )
    return auth


def _custom(custom: CustomAuth, settings: RestSettings, secrets: Secrets) -> RequestsAuth | Login:
    if isinstance(custom, TokenAuth):
        return FunctionLogin(custom, settings, secrets)
    name = f"`auth` function {function_name(custom)}"
    auth = call_auth_code(f"the {name}", secrets, custom, settings.connection)
    if isinstance(auth, TokenAuth):
        return FunctionLogin(auth, settings, secrets)
    if isinstance(auth, tuple) and len(auth) == 2:  # `requests` takes this for basic authentication.
        return HTTPBasicAuth(*auth)
    if not callable(auth):
        raise UserCodeError(
            f"The {name} returned {type(auth).__name__}. It has to return a `requests` auth object. "
            "A function that returns a token goes in TokenAuth(...)."
        )
    return auth
