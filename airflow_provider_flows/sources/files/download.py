"""A file behind an http(s) address. It is downloaded whole to a temporary file, and then read from there."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import IO
from urllib.parse import parse_qsl, unquote, urlsplit

import requests
from requests.cookies import RequestsCookieJar

from airflow_provider_flows.errors import ConfigError, DataError, TransientError
from airflow_provider_flows.http.links import next_link
from airflow_provider_flows.http.redaction import Secrets
from airflow_provider_flows.http.redirects import is_within, origin_of, redirected
from airflow_provider_flows.http.transport import Transport, TransportOptions, body_stream
from airflow_provider_flows.normalize.spool import scratch_file
from airflow_provider_flows.sources.files.storage import Storage, StoredFile
from airflow_provider_flows.sources.files.urls import FileUrl, usual_spelling
from airflow_provider_flows.sources.rest.client import RestClient

# A download of any size may go on for as long as it keeps this pace.
SECONDS_PER_MEGABYTE = 600
MAX_REDIRECTS = 30

_HEADERS = {"Accept": "*/*", "Accept-Encoding": "gzip", "User-Agent": requests.utils.default_user_agent()}
# Every other status is worth a retry. A 404 often means that an export is not ready yet.
_PERMANENT_STATUSES = (400, 401, 403)


class HttpStorage(Storage):
    def __init__(self, url: FileUrl, secrets: Secrets | None = None) -> None:
        parts = urlsplit(url.without_user)
        self._secrets = secrets or Secrets()
        self.name = f"{parts.scheme}://{parts.netloc}{parts.path}"
        if secrets:
            self.name = secrets.scrub(self.name)
        self.identity = Secrets().scrub(f"{self.name}?{parts.query}")
        self._url = url.without_user
        self._login = None
        if url.user:
            user, _, password = map(unquote, url.user.partition(":"))
            self._login = (user, password)
            self._secrets.add(password or user)

    def list_files(self) -> list[StoredFile]:
        return [StoredFile(self.name, usual_spelling(self.name))]

    @contextmanager
    def open(self, file: StoredFile) -> Iterator[IO[bytes]]:
        with scratch_file() as copy:
            with closing(Transport(TransportOptions(from_connection=False), self._secrets)) as transport:
                self._check(self._download(transport, copy))
            copy.seek(0)
            yield copy

    def _download(self, transport: Transport, sink: IO[bytes]) -> requests.Response:
        """Follow redirects, with the cookies that they set, as the shared links of many services need."""
        url, cookies = self._url, RequestsCookieJar()
        for _ in range(MAX_REDIRECTS + 1):
            response = transport.download(self._request(url, cookies), sink, SECONDS_PER_MEGABYTE)
            if not response.is_redirect:
                return response
            cookies.update(response.cookies)
            url = str(redirected(response.request, response).url)
        raise ConfigError(f"{self.name} redirects more than {MAX_REDIRECTS} times. Check the address.")

    def _request(self, url: str, cookies: RequestsCookieJar) -> requests.PreparedRequest:
        login = self._login if is_within(url, origin_of(self._url)) else None
        try:
            request = requests.Request("GET", url, _HEADERS, auth=login, cookies=cookies).prepare()
        except ValueError:
            raise ConfigError(f"{self.name} is not a valid address. Check path.") from None
        # The query of a signed address is a credential, and the transport's errors quote the address.
        query = urlsplit(str(request.url)).query
        self._secrets.add(query)
        for _, value in parse_qsl(query):
            self._secrets.add(value, sure=False)
        return request

    def _check(self, response: requests.Response) -> None:
        status = response.status_code
        if status != 200:
            error = ConfigError if status in _PERMANENT_STATUSES else TransientError
            raise error(f"{self.name} answered with status {status}. Check the address and its credentials.")
        if next_link(response.headers):
            raise DataError(
                f"{self.name} is only the first page: its Link header names a next one. Nothing was written. "
                "Read it with ExtractRestOperator, which follows pages, or ask the server for everything in one file."
            )


class ApiStorage(HttpStorage):
    """Downloads through a connection's client: with its login, rate limit and retries, and its rule on origins."""

    def __init__(self, url: FileUrl, client: RestClient) -> None:
        super().__init__(url, client.secrets)
        self._client = client

    @contextmanager
    def open(self, file: StoredFile) -> Iterator[IO[bytes]]:
        with closing(self._client):
            response = self._client.retry(self._try)
        with body_stream(response) as body:
            self._check(response)
            body.seek(0)
            yield body

    def _try(self) -> requests.Response:
        request = self._request(self._url, RequestsCookieJar())
        for name in self._client.settings.headers:
            request.headers.pop(name, None)  # The connection's own header wins.
        response = self._client.send_once(request, is_download=lambda response: True)
        self._client.check(response, accept=[404])
        return response
