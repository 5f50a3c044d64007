"""Takes apart the `path` option where it is a URL. DAG files import this module."""

import posixpath
import re
from dataclasses import dataclass
from typing import Self

from airflow_provider_flows.errors import ConfigError

# urlsplit is of no use here, since it would take the question mark of a glob for the start of a query.
_URL = re.compile(r"(?P<scheme>[a-z][a-z0-9+.-]+)://(?:(?P<user>[^/]*)@)?(?P<rest>.*)", re.IGNORECASE | re.DOTALL)
_AZURE_URL = re.compile(
    r"(?P<scheme>abfss?|az|adl|wasbs?)://(?P<container>[^/@:]+)@(?P<account>[^/.]+)\.[^/]+(?P<path>.*)",
    re.IGNORECASE | re.DOTALL,
)
# These schemes are other names for one storage.
_USUAL_SCHEMES = {
    **dict.fromkeys(["s3a", "s3n"], "s3"),
    **dict.fromkeys(["abfs", "az", "adl", "wasb", "wasbs"], "abfss"),
    "gcs": "gs",
    "ssh": "sftp",
    "local": "file",
}
_DEFAULT_PORTS = {"http": ":80", "https": ":443", "sftp": ":22"}


@dataclass(frozen=True)
class FileUrl:
    """A URL of the form `scheme://user@rest`. For a storage URL, `user` names an Airflow connection.

    Azure's `abfss://container@account.dfs.core.windows.net/path` is kept as `abfss://container/path`, with its account.
    """

    scheme: str
    user: str | None
    rest: str
    azure_account: str | None = None

    @classmethod
    def parse(cls, path: str) -> Self | None:
        """Give None for a local path."""
        if azure := _AZURE_URL.match(path):
            return cls(azure["scheme"].lower(), None, azure["container"] + azure["path"], azure["account"].lower())
        match = _URL.match(path)
        return cls(match["scheme"].lower(), match["user"], match["rest"]) if match else None

    def check_credentials(self, conn_id: str | None) -> None:
        """Only an http(s) address may carry its own credentials, in place of a connection."""
        if self.is_http and conn_id and self.user:
            raise ConfigError("path has a user of its own, and conn_id names another login. Leave one of them out.")
        if not self.is_http and ":" in (self.user or ""):
            raise ConfigError("path holds a password. Keep that in a connection, and name it with conn_id=.")

    @property
    def is_http(self) -> bool:
        return self.scheme in ("http", "https")

    @property
    def without_user(self) -> str:
        return f"{self.scheme}://{self.rest}"

    @property
    def secrets(self) -> list[str]:
        """The parts of an http(s) address that may hold credentials: the user with the password, and the query."""
        if not self.is_http:
            return []
        query = self.rest.partition("?")[2]
        return [part for part in (self.user, query) if part]


def without_secrets(path: str) -> str:
    """Return the `path` option without the user and the query of an http(s) address."""
    url = FileUrl.parse(path)
    return url.without_user.partition("?")[0] if url and url.is_http else path


def usual_spelling(address: str) -> str:
    """Give one form for all the ways to write a file's address, since its rows are replaced by that address."""
    url = FileUrl.parse(address)
    scheme = _USUAL_SCHEMES.get(url.scheme, url.scheme) if url else "file"
    host, slash, path = (url.rest if url else address).partition("/")
    if scheme in ("file", "sftp"):  # In a bucket or on a web server, `a//b` and `a/b` may be two files.
        path = posixpath.normpath(f"/{path.lstrip('/')}")[1:]
    if scheme == "file":
        return slash + path
    if scheme in _DEFAULT_PORTS:
        host = host.lower().removesuffix(_DEFAULT_PORTS[scheme])
    return f"{scheme}://{host}{slash}{path}"
