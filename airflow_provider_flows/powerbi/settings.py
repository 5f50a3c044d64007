"""What a Power BI connection says."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from airflow_provider_flows.errors import ConfigError

AUTHORITY = "https://login.microsoftonline.com"
BASE_URL = "https://api.powerbi.com/v1.0/"
TIMEOUT = 120


@dataclass(frozen=True, kw_only=True)
class Settings:
    conn_id: str
    client_id: str
    secret: str = field(repr=False)
    tenant_id: str
    authority: str
    base_url: str
    verify: bool | str
    timeout: float

    @classmethod
    def read(cls, conn_id: str, login: str | None, password: str | None, extra: Mapping[str, Any]) -> Settings:
        """Also reads the spellings of the Azure provider's `powerbi` connections."""
        tenant_id = extra.get("tenant_id") or extra.get("tenantId")
        if not (login and password and tenant_id):
            needed = {"client id (login)": login, "client secret (password)": password, "tenant_id": tenant_id}
            missing = ", ".join(name for name, value in needed.items() if not value)
            raise ConfigError(f"Connection {conn_id!r} lacks: {missing}. Copy them from the app's registration.")
        verify = extra.get("verify")
        timeout = str(extra.get("timeout") or TIMEOUT)
        if not timeout.replace(".", "", 1).isdecimal() or not float(timeout):
            raise ConfigError(f"Connection {conn_id!r} has timeout={timeout!r}. Give a number of seconds above 0.")
        authority = extra.get("authority") or AUTHORITY
        settings = cls(
            conn_id=conn_id,
            client_id=login,
            secret=password,
            tenant_id=tenant_id,
            authority=(authority if "://" in authority else f"https://{authority}").rstrip("/"),
            base_url=(extra.get("base_url") or BASE_URL).rstrip("/"),
            verify=True if verify in (None, "") else verify,
            timeout=float(timeout),
        )
        api = urlsplit(settings.base_url)
        private = api.scheme == "https" or (api.scheme == "http" and api.hostname in ("127.0.0.1", "::1", "localhost"))
        if not private or not settings.authority.startswith("https://"):
            raise ConfigError(f"Connection {conn_id!r}: authority and base_url carry credentials. Use https:// URLs.")
        return settings
