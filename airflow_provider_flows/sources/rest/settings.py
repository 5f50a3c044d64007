"""Reads and checks a `flows_rest` or `http` connection. No message quotes a value, since it may be a secret."""

import difflib
import logging
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any, Literal, Protocol
from urllib.parse import quote, unquote, urlsplit

import msgspec
from requests.utils import DEFAULT_ACCEPT_ENCODING

from airflow_provider_flows.errors import ConfigError
from airflow_provider_flows.http.redaction import Secrets
from airflow_provider_flows.http.retry import RETRIES
from airflow_provider_flows.http.transport import TransportOptions, verify_option
from airflow_provider_flows.http.urls import as_text, is_whole_url, rewrite_query

log = logging.getLogger(__name__)

DEFAULT_HEADERS = {
    "User-Agent": f"airflow-provider-flows/{version('airflow-provider-flows')}",
    "Accept": "application/json",
    "Accept-Encoding": DEFAULT_ACCEPT_ENCODING,
}
# Any other header may be a credential.
PUBLIC_HEADERS = {"user-agent", "accept", "accept-encoding", "accept-language", "content-type", "content-length"}
PLACEHOLDER = re.compile(r"\{(login|username|password|secret|conn\.\w+)\}")

_ALIASES = {"verify_ssl": "verify", "proxy": "proxies"}
_CHOICES = {"key_in": "`header` or `query`", "auth_method": "POST, GET or PUT", "auth_format": "`form` or `json`"}
_HTTP_HOOK_ONLY = {"stream", "check_response", "srv_lookup"}
_PERIODS = {"second": 1, "sec": 1, "s": 1, "minute": 60, "min": 60, "hour": 3600, "h": 3600, "day": 86400}
_RATE = re.compile(rf"(?P<requests>\d+(?:\.\d+)?) */ *(?P<periods>[1-9]\d*)? *(?P<period>{'|'.join(_PERIODS)})s?")


class AirflowConnection(Protocol):
    """The part of Airflow's `Connection` that is read here."""

    conn_id: str
    conn_type: str | None
    host: str | None
    schema: str | None
    port: int | None
    login: str | None
    password: str | None

    @property
    def extra_dejson(self) -> dict[str, Any]: ...


class _RequestExtras(msgspec.Struct, frozen=True):
    """The extras that say how requests are sent. Changing one keeps the token."""

    login_timeout: float = 20.0
    rate_limit: str = ""
    state_conn_id: str = "postgres_default"
    key_name: str = ""
    key_in: Literal["header", "query"] = "header"
    token_prefix: str | None = None
    test_path: str = ""
    authorize_url: str = ""
    retries: int = RETRIES
    timeout: float | tuple[float, float] = TransportOptions.timeout
    max_reply_mb: float = TransportOptions.max_response_mb
    verify: bool | str = True
    cert: str | tuple[str, str] | None = None
    proxies: dict[str, str] | str | None = None
    trust_env: bool = True
    allow_redirects: bool = True
    max_redirects: int = 10


class Extras(_RequestExtras, frozen=True):
    """All extras, as docs/auth.md describes them. The connection form saves an object as JSON text."""

    auth: str | None = None
    auth_url: str = ""
    auth_body: dict[str, object] | str = "json"
    auth_params: dict[str, object] | str = {}
    auth_method: Literal["POST", "GET", "PUT"] = "POST"
    auth_format: Literal["form", "json"] | None = None
    auth_field: str = ""
    jwt_claims: dict[str, object] | str = {}
    extra_secret: str = ""
    scope: str | list[str] = ""
    refresh_secret: str = ""
    headers: dict[str, object] | str = {}


@dataclass(frozen=True, repr=False)
class RestSettings:
    """A checked connection.

    :param auth: The kind of authentication that the connection names or implies. auth.py checks what each kind needs.
    :param request_interval: The seconds between two requests, or 0 without a rate limit.
    """

    connection: AirflowConnection
    base_url: str
    auth: str
    login: str
    password: str
    headers: Mapping[str, object]
    extras: Extras
    transport: TransportOptions
    request_interval: float

    @property
    def conn_id(self) -> str:
        return self.connection.conn_id

    @property
    def scope(self) -> str:
        return self.extras.scope if isinstance(self.extras.scope, str) else " ".join(self.extras.scope)

    def url(self, path: str) -> str:
        """Return `path` under the base URL, with or without a leading slash. A whole URL stays as it is."""
        if is_whole_url(path):
            return path
        base, _, base_query = self.base_url.partition("?")
        url = f"{base.rstrip('/')}/{path.lstrip('/')}" if path and not path.startswith("?") else base + path
        return rewrite_query(url, bool, [base_query]) if base_query else url

    def value_of(self, name: str) -> str:
        """Return what `{conn.NAME}` stands for: the login, the password or an extra."""
        own = {"login": self.login, "password": self.password}
        value = own[name] if name in own else _given_extras(self.connection).get(name, "")
        if value == "" or isinstance(value, dict | list):
            wanted = f"a {name}" if name in own else f"one value in the extra `{name}`"
            raise self.error(f"a placeholder needs {wanted}, which the connection does not have.")
        return as_text(value, name)

    def fill(self, text: str, escape: Callable[[str], str] = str) -> str:
        """Return the text of one of the connection's own fields, with values in place of its placeholders."""
        short = {"login": self.login, "username": self.login, "password": self.password}

        def value(found: re.Match[str]) -> str:
            name = "extra_secret" if found[1] == "secret" else found[1].removeprefix("conn.")
            return escape(short[found[1]] if found[1] in short else self.value_of(name))

        return PLACEHOLDER.sub(value, text)

    def filled_url(self, path: str) -> str:
        return self.url(self.fill(path, lambda value: quote(value, safe="")))

    def identifying_extras(self) -> dict[str, object]:
        """Return the extras that can affect which token a login gets, including those that only the user reads."""
        given = _given_extras(self.connection)
        return {name: value for name, value in given.items() if name not in _RequestExtras.__struct_fields__}

    def json_extra(self, name: str) -> dict[str, object]:
        """Return an extra that holds an object."""
        value = _as_object(getattr(self.extras, name))
        if value is None:
            raise self.error(f"the extra `{name}` must be a JSON object.")
        return value

    def mask_in(self, secrets: Secrets) -> None:
        """Add all that is or may be a credential in the connection."""
        secrets.add(self.password)
        secrets.add(self.password.strip())
        secrets.add(self.extras.extra_secret)
        given = _given_extras(self.connection)
        secrets.add_named({name: value for name, value in given.items() if name not in Extras.__struct_fields__})
        secrets.add_named(self.headers)
        for name, value in self.headers.items():
            if name.lower() not in PUBLIC_HEADERS:
                secrets.add(str(value), sure=False)

    def error(self, problem: str) -> ConfigError:
        return ConfigError(f"Connection {self.conn_id!r}: {problem}")


def read_settings(
    connection: AirflowConnection, *, custom_auth: bool = False, placed_extras: Collection[str] = ()
) -> RestSettings:
    """Check the connection. Its own further extras are the `placed_extras`, or any for a `custom_auth` function."""
    try:
        return _read(connection, custom_auth, placed_extras)
    except ValueError as error:
        problem = str(error)
    # The causes of that error may quote a value, so this is raised where they are not part of the chain.
    raise ConfigError(f"Connection {connection.conn_id!r}: {problem}")


def _read(connection: AirflowConnection, custom_auth: bool, placed_extras: Collection[str]) -> RestSettings:
    given = _given_extras(connection)
    if str(given.get("srv_lookup", False)).lower() != "false":
        raise ValueError("`srv_lookup` is not supported. Put the server's own name in the host.")
    extras = _typed_extras(given)
    if not 0 < extras.login_timeout <= 3600:
        raise ValueError("`login_timeout` must be above 0, and at most 3600.")
    headers = _as_object(extras.headers)
    if headers is None:
        raise ValueError("the extra `headers` must be a JSON object.")

    placed_here = (name.removeprefix("conn.") for name in PLACEHOLDER.findall(str(given)) if "." in name)
    known = {*Extras.__struct_fields__, *_HTTP_HOOK_ONLY, *placed_extras, *placed_here}
    others = {name: value for name, value in given.items() if name not in known}
    is_flows_rest = connection.conn_type == "flows_rest"
    if not is_flows_rest:
        # An `http` connection keeps its headers among the extras, but what is meant for a login is no header.
        headers = {name: value for name, value in others.items() if not _is_for_login(name)} | headers
    elif not custom_auth:
        _report_unknown_extras(connection.conn_id, others)

    base_url, login, password = _address(connection, "https" if is_flows_rest else "http")
    settings = RestSettings(
        connection=connection,
        base_url=base_url,
        auth=extras.auth or _implied_auth(login, password, is_flows_rest),
        login=login,
        password=password,
        headers=headers,
        extras=extras,
        transport=_transport_options(extras),
        request_interval=_request_interval(extras.rate_limit),
    )
    filled = {name: settings.fill(value) for name, value in headers.items() if isinstance(value, str)}
    return replace(settings, headers=headers | filled)


def _given_extras(connection: AirflowConnection) -> dict[str, object]:
    """The connection form saves its empty fields too, and the spaces around what was pasted.

    It saves them as null, so a `token_prefix` of "" is meant.
    """
    extras = {name: item.strip() if isinstance(item, str) else item for name, item in connection.extra_dejson.items()}
    return {
        _ALIASES.get(name, name): value
        for name, value in extras.items()
        if value is not None and (value != "" or name == "token_prefix")
    }


def _typed_extras(given: dict[str, object]) -> Extras:
    """Each extra is converted alone first, so that the message can name it."""
    if isinstance(method := given.get("auth_method"), str):
        given = given | {"auth_method": method.upper()}
    for name, value in given.items():
        try:
            msgspec.convert({name: value}, Extras, strict=False)
        except msgspec.ValidationError as error:
            expected = _CHOICES.get(name) or str(error).split(",")[0].removeprefix("Expected ")
            raise ValueError(f"the extra `{name}` must be {expected}.") from None
    return msgspec.convert(given, Extras, strict=False)


def _report_unknown_extras(conn_id: str, names: Iterable[str]) -> None:
    for name in names:
        similar = difflib.get_close_matches(name.lower(), Extras.__struct_fields__, n=1, cutoff=0.75)
        if similar:
            raise ValueError(f"there is no extra `{name}`. Did you mean `{similar[0]}`?")
        log.warning(
            "Connection %r: the extra `%s` is not used. Headers go in the extra `headers`, and members of a token "
            "request in `auth_params`.",
            conn_id,
            name,
        )


def _is_for_login(name: str) -> bool:
    return name.lower().endswith(("_secret", "refresh_token"))


def _as_object(value: dict[str, object] | str) -> dict[str, object] | None:
    try:
        return msgspec.json.decode(value, type=dict[str, object]) if isinstance(value, str) else value
    except msgspec.DecodeError:
        return None


def _implied_auth(login: str, password: str, is_flows_rest: bool) -> str:
    if login:
        return "basic"
    return "bearer" if password and is_flows_rest else "none"


def _address(connection: AirflowConnection, default_scheme: str) -> tuple[str, str, str]:
    """Return the base URL, and the login and password, which may have been written into it."""
    host = (connection.host or "").strip()
    problem = "`host` must be the API's base URL, such as https://api.example.com/v1."
    try:
        url = urlsplit(host if "://" in host else f"{connection.schema or default_scheme}://{host}")
        port = f":{connection.port}" if connection.port and not url.port else ""
    except ValueError:
        raise ValueError(problem) from None
    if url.scheme not in ("http", "https") or not url.hostname:
        raise ValueError(problem)
    return (
        url._replace(netloc=url.netloc.rpartition("@")[2] + port).geturl(),
        (connection.login or "").strip() or unquote(url.username or ""),
        connection.password or unquote(url.password or ""),
    )


def _transport_options(extras: Extras) -> TransportOptions:
    timeout = max(extras.timeout) if isinstance(extras.timeout, tuple) else extras.timeout
    if timeout <= 0 or extras.max_reply_mb <= 0:
        raise ValueError("`timeout` and `max_reply_mb` must be above 0.")
    return TransportOptions(
        timeout=timeout,
        max_response_mb=extras.max_reply_mb,
        verify=verify_option(extras.verify),
        cert=extras.cert,
        proxies=dict.fromkeys(["http", "https"], extras.proxies) if isinstance(extras.proxies, str) else extras.proxies,
        trust_env=extras.trust_env,
    )


def _request_interval(rate_limit: str) -> float:
    if not rate_limit:
        return 0.0
    rate = _RATE.fullmatch(rate_limit.strip().lower())
    if not rate or not float(rate["requests"]):
        raise ValueError("`rate_limit` must be like 10/second, 600/minute, 5000/hour or 100/15 minutes.")
    return int(rate["periods"] or 1) * _PERIODS[rate["period"]] / float(rate["requests"])
