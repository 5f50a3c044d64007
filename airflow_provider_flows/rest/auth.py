"""What a request carries to prove who is asking."""

from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass, field

from airflow_provider_flows.errors import ConfigError
from airflow_provider_flows.rest.secrets import Secrets
from airflow_provider_flows.rest.settings import Settings


@dataclass(frozen=True, repr=False)
class Credentials:
    headers: Mapping[str, str] = field(default_factory=dict)
    query: Mapping[str, str] = field(default_factory=dict)


def credentials_of(settings: Settings, secrets: Secrets) -> Credentials:
    """Also tells `secrets` what to hide."""
    secrets.add(settings.password)
    if settings.auth == "none":
        return Credentials()
    if settings.auth == "basic":
        return _basic(settings, secrets)
    key = settings.password.strip()  # A pasted key often ends in a line break.
    if not key:
        raise ConfigError(f"Connection {settings.conn_id!r}: `{settings.auth}` needs the token or key as the password.")
    secrets.add(key)
    if settings.auth == "bearer":
        return Credentials(headers={"Authorization": f"Bearer {key}"})
    named = {settings.extras.key_name: key}
    return Credentials(query=named) if settings.extras.key_in == "query" else Credentials(headers=named)


def _basic(settings: Settings, secrets: Secrets) -> Credentials:
    if not (settings.login or settings.password):
        raise ConfigError(f"Connection {settings.conn_id!r}: `basic` needs a login and a password.")
    if len(settings.password) <= 1:  # Many APIs take their key as the login, with a blank or `X` for the password.
        secrets.add(settings.login)
    pair = b64encode(f"{settings.login}:{settings.password}".encode()).decode()
    secrets.add(pair)
    return Credentials(headers={"Authorization": f"Basic {pair}"})
