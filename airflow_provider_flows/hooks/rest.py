"""A REST API behind an Airflow connection."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from airflow.providers.http.hooks.http import HttpHook
from airflow.sdk.log import mask_secret
from requests import PreparedRequest, Response, Session

from airflow_provider_flows.errors import FlowsError
from airflow_provider_flows.rest.client import RestClient
from airflow_provider_flows.rest.request import Request
from airflow_provider_flows.rest.retries import RequestFailed
from airflow_provider_flows.rest.settings import settings_of


class RestApiHook(HttpHook):
    """Authenticated, retried requests whose credentials go to the connection's own origin and nowhere else.

    `run` and `get_conn` work as in `HttpHook`, but the default method is GET, and errors are `FlowsError`.

    :param conn_id: A `flows_rest` or `http` connection.
    :param method: The method of `run`.
    """

    conn_name_attr = "conn_id"
    default_conn_name = "flows_rest_default"
    conn_type = "flows_rest"
    hook_name = "REST API (Flows)"

    def __init__(self, conn_id: str = default_conn_name, method: str = "GET") -> None:
        super().__init__(method=method, http_conn_id=conn_id, tcp_keep_alive=False)
        self.conn_id = conn_id

    @cached_property
    def client(self) -> RestClient:
        client = RestClient(settings_of(self.get_connection(self.conn_id)))
        for secret in client.secrets.credentials:
            mask_secret(secret)
        self.base_url = client.settings.base_url
        return client

    def get_conn(self, headers: dict[Any, Any] | None = None, extra_options: dict[str, Any] | None = None) -> Session:
        """Of `extra_options` only `check_response` applies; the connection sets timeouts, proxies and TLS."""
        self.merged_extra = dict(extra_options or {})
        return _ClientSession(self.client, headers or {})

    def url_from_endpoint(self, endpoint: str | None) -> str:
        return self.client.url(endpoint or "")

    def check_response(self, response: Response) -> None:
        self.client.check(response)

    def test_connection(self) -> tuple[bool, str]:
        """One GET of the connection's `test_path`, or else of its base URL."""
        try:
            path = self.client.settings.extras.test_path
            response = self.client.send_once(Request("GET", self.client.url(path)).prepared())
            self.client.check(response, accept=() if path else (404, 405))
        except FlowsError as error:
            return False, str(error)
        answer = f"{self.client.transport.describe(response.request)} answered {response.status_code}."
        return True, answer if path else f"{answer} To be sure of the credentials, set a test path that needs them."


class _ClientSession(Session):
    """A session that sends through the client. Like any session, it returns a reply whatever its status."""

    def __init__(self, client: RestClient, headers: dict[str, str]) -> None:
        super().__init__()
        self.trust_env = False  # The client honours the environment's proxies, but never `.netrc`.
        self.headers.clear()
        self.headers.update(headers)
        self._client = client

    def send(self, request: PreparedRequest, **kwargs: Any) -> Response:
        self._client.secrets.add_named(request.headers)
        last: Response | None = None

        def read(response: Response) -> Response:
            nonlocal last
            last = response
            if not response.ok and isinstance(error := self._client.transport.status_error(response), RequestFailed):
                raise error
            return response

        try:
            return self._client.send(request, read, repeatable=request.method not in ("POST", "PATCH"))
        except RequestFailed as error:
            if last is None or error.status is None:
                raise
            return last
