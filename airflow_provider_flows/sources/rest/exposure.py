"""Refuses secrets in the fields of a connection that Airflow's UI shows in clear.

The UI masks the password, and extras by their names. It cannot look inside a text, except to replace a secret that it
knows with `***`, which the next edit then saves.
"""

import logging
import re
from collections.abc import Iterator
from urllib.parse import parse_qsl

import msgspec

from airflow_provider_flows.http.redaction import MASK, is_credential
from airflow_provider_flows.sources.rest.settings import PLACEHOLDER, RestSettings

log = logging.getLogger(__name__)

_LOGIN_FIELDS = ("auth_body", "auth_params", "jwt_claims")
_URL_FIELDS = ("auth_url", "authorize_url", "test_path")
_ALSO_SECRET = re.compile(r"(^pw|pwd|^pass|passwd|passphrase|token|private[-_]?key)$", re.IGNORECASE)
_WAY_OUT = "Put the value in the password or in `extra_secret`, and write {password} or {secret} in its place."


def check_for_task(settings: RestSettings) -> None:
    """Refuse a secret in a login's members.

    One in `auth_body` is only reported. It had no other place in 0.1.0, and may be in a backend that shows it nowhere.
    """
    for field in _LOGIN_FIELDS:
        for name, value in _written_members(settings, field):
            if problem := _problem(settings, field, name, value):
                if field != "auth_body" or value == MASK:
                    raise settings.error(problem)
                log.warning("Connection %r: %s", settings.conn_id, problem)


def check_for_test(settings: RestSettings) -> None:
    """Refuse a secret in any field that the form shows in clear."""
    for field in (*_LOGIN_FIELDS, *_URL_FIELDS):
        for name, value in _written_members(settings, field):
            if problem := _problem(settings, field, name, value):
                raise settings.error(problem)
    address, _, query = (settings.connection.host or "").partition("?")
    if re.search(r"//[^/]+@", address) or any(_is_secret(name, value, settings) for name, value in parse_qsl(query)):
        raise settings.error(
            "`host` holds credentials, which the UI shows in clear. Put them in the login and the password. For a key "
            "in the query, set `auth` to api_key, and set `key_name` and `key_in`."
        )


def _written_members(settings: RestSettings, field: str) -> list[tuple[str, str]]:
    """Return the names and values in a field that is saved as text. Airflow masks the members of an object itself."""
    text = getattr(settings.extras, field)
    if not isinstance(text, str):
        return []
    if field in _URL_FIELDS:
        return parse_qsl(text.partition("?")[2])
    try:
        return list(named_texts(msgspec.json.decode(text)))
    except msgspec.DecodeError:
        return parse_qsl(text)


def _problem(settings: RestSettings, field: str, name: str, value: str) -> str | None:
    if MASK in value:
        return f"`{field}` has {MASK} for {name!r}, where an edit has lost a secret. {_WAY_OUT}"
    if _is_secret(name, value, settings):
        return f"`{field}` has a secret for {name!r}, which the UI shows in clear. {_WAY_OUT}"
    return None


def _is_secret(name: str, value: str, settings: RestSettings) -> bool:
    if PLACEHOLDER.search(value) or value.lower() in ("", "true", "false") or name == "grant_type":
        return False
    is_known = value in (settings.password, settings.extras.extra_secret) and value != settings.login
    return is_known or is_credential(name) or bool(_ALSO_SECRET.search(name))


def named_texts(value: object, name: str = "") -> Iterator[tuple[str, str]]:
    """Yield each text at any depth, with the name of its member."""
    if isinstance(value, dict):
        for inner_name, item in value.items():
            yield from named_texts(item, inner_name)
    elif isinstance(value, list):
        for item in value:
            yield from named_texts(item, name)
    elif isinstance(value, str):
        yield name, value
