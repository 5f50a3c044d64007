"""What a `flows_rest` or `http` connection says, checked. No message here quotes a value, since it may be a secret."""

import difflib
import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol
from urllib.parse import unquote, urlsplit

import msgspec

from airflow_provider_flows.errors import ConfigError
from airflow_provider_flows.rest.retries import RETRIES
from airflow_provider_flows.rest.transport import TransportOptions

log = logging.getLogger(__name__)

AUTH_KINDS = ("none", "basic", "bearer", "api_key")

_ALIASES = {"verify_ssl": "verify", "proxy": "proxies"}
_HTTP_HOOK_ONLY = {"stream", "check_response", "srv_lookup"}
_DEFAULTS = TransportOptions()


class Connection(Protocol):
    """The part of an Airflow connection that is read here."""

    conn_id: str
    conn_type: str | None
    host: str | None
    schema: str | None
    port: int | None
    login: str | None
    password: str | None

    @property
    def extra_dejson(self) -> dict[str, Any]: ...


class Extras(msgspec.Struct, frozen=True):
    auth: str | None = None
    key_name: str = "X-API-Key"
    key_in: Literal["header", "query"] = "header"
    headers: dict[str, Any] | str = {}
    test_path: str = ""
    retries: int = RETRIES
    timeout: float | tuple[float, float] = _DEFAULTS.timeout
    max_reply_mb: float = _DEFAULTS.max_reply_mb
    verify: bool | str = True
    cert: str | tuple[str, str] | None = None
    proxies: dict[str, str] | str | None = None
    trust_env: bool = True
    allow_redirects: bool = True
    max_redirects: int = 10


@dataclass(frozen=True)
class Settings:
    conn_id: str
    base_url: str = field(repr=False)
    auth: str
    login: str = field(repr=False)
    password: str = field(repr=False)
    headers: Mapping[str, Any] = field(repr=False)
    extras: Extras = field(repr=False)
    transport: TransportOptions = field(repr=False)


def settings_of(connection: Connection) -> Settings:
    try:
        return _read(connection)
    except ValueError as error:
        problem = str(error)
    raise ConfigError(f"Connection {connection.conn_id!r}: {problem}")


def _read(connection: Connection) -> Settings:
    plain_http = connection.conn_type != "flows_rest"
    given = {
        _ALIASES.get(name, name): value for name, value in connection.extra_dejson.items() if value not in (None, "")
    }
    if str(given.get("srv_lookup", False)).lower() != "false":
        raise ValueError("`srv_lookup` is not supported. Put the server's own name in the host.")
    extras = _extras(given)
    others = {name: given[name] for name in given if name not in {*Extras.__struct_fields__, *_HTTP_HOOK_ONLY}}
    if not plain_http:
        _refuse_misspelt(connection.conn_id, others)
    # An `http` connection keeps its headers among the extras, but what is meant for a login is no header.
    headers = {name: value for name, value in others.items() if plain_http and not _is_for_login(name)}
    base_url, login, password = _address(connection, "http" if plain_http else "https")
    auth = extras.auth or ("basic" if login else "bearer" if password and not plain_http else "none")
    if auth not in AUTH_KINDS:
        raise ValueError(f"`auth` must be one of {', '.join(AUTH_KINDS)}.")
    headers |= _headers(extras.headers)
    return Settings(connection.conn_id, base_url, auth, login, password, headers, extras, _transport(extras))


def _extras(given: dict[str, Any]) -> Extras:
    for name in Extras.__struct_fields__:
        try:
            msgspec.convert({name: given[name]} if name in given else {}, Extras, strict=False)
        except msgspec.ValidationError as error:
            expected = "`header` or `query`" if name == "key_in" else str(error).split(",")[0].removeprefix("Expected ")
            raise ValueError(f"the extra `{name}` must be {expected}.") from None
    return msgspec.convert(given, Extras, strict=False)


def _refuse_misspelt(conn_id: str, unknown: Mapping[str, Any]) -> None:
    for name in unknown:
        for meant in difflib.get_close_matches(name.lower(), Extras.__struct_fields__, n=1, cutoff=0.75):
            raise ValueError(f"there is no extra `{name}`. Did you mean `{meant}`?")
        log.warning("Connection %r: the extra `%s` is not used. Headers go in the extra `headers`.", conn_id, name)


def _is_for_login(name: str) -> bool:
    return name.lower().endswith(("_secret", "refresh_token"))


def _headers(given: dict[str, Any] | str) -> dict[str, Any]:
    headers = json.loads(given) if isinstance(given, str) and given.lstrip().startswith("{") else given
    if not isinstance(headers, dict):
        raise ValueError("the extra `headers` must be a JSON object.")
    return headers


def _address(connection: Connection, default_scheme: str) -> tuple[str, str, str]:
    """The base URL, and the login and password, which may have been written into it."""
    host = (connection.host or "").strip()
    try:
        url = urlsplit(host if "://" in host else f"{connection.schema or default_scheme}://{host}")
        port = f":{connection.port}" if connection.port and not url.port else ""
    except ValueError:
        url = urlsplit("")
    if url.scheme not in ("http", "https") or not url.hostname:
        raise ValueError("the host must be the API's base URL, such as https://api.example.com/v1.")
    return (
        url._replace(netloc=url.netloc.rpartition("@")[2] + port).geturl(),
        connection.login or unquote(url.username or ""),
        connection.password or unquote(url.password or ""),
    )


def _transport(extras: Extras) -> TransportOptions:
    timeout = max(extras.timeout) if isinstance(extras.timeout, tuple) else extras.timeout
    if timeout <= 0 or extras.max_reply_mb <= 0:
        raise ValueError("`timeout` and `max_reply_mb` must be above 0.")
    return TransportOptions(
        timeout=timeout,
        max_reply_mb=extras.max_reply_mb,
        verify={"true": True, "false": False}.get(str(extras.verify).lower(), extras.verify),
        cert=extras.cert,
        proxies=dict.fromkeys(["http", "https"], extras.proxies) if isinstance(extras.proxies, str) else extras.proxies,
        trust_env=extras.trust_env,
    )
