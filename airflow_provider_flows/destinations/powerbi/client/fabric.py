"""Fabric's REST API, which adds paged lists and long-running operations to the requests of Power BI's."""

from collections.abc import Mapping
from urllib.parse import parse_qsl, unquote, urlsplit

import requests

from airflow_provider_flows.destinations.powerbi.client.api import JsonObject, PowerBIClient, json_object
from airflow_provider_flows.destinations.powerbi.client.errors import InvalidRequest, error_messages
from airflow_provider_flows.destinations.powerbi.client.resources import find_unique
from airflow_provider_flows.destinations.powerbi.options import is_id
from airflow_provider_flows.errors import ConfigError, TransientError
from airflow_provider_flows.http.retry import RequestFailed
from airflow_provider_flows.http.throttling import retry_delay

OPERATION_SECONDS = 3600
POLL_SECONDS = 2


class FabricClient(PowerBIClient):
    """Sends requests below `/v1`. It never follows an address that a response gives, so the token stays on one host."""

    service = "Fabric"

    @property
    def root_url(self) -> str:
        if self.settings.fabric_url is None:
            raise ConfigError(
                f"Connection {self.settings.conn_id!r} is not in the public cloud. Set its `fabric_url` to the address "
                "of Fabric's REST API in your cloud, which ends in /v1."
            )
        return self.settings.fabric_url

    def get_list(self, *path: str, query: Mapping[str, str | int] | None = None) -> list[JsonObject]:
        """Return the items of all pages."""
        items: list[JsonObject] = []
        page_query = dict(query or {})
        tokens: set[str] = set()
        while True:
            page = json_object(self.request("GET", *path, query=page_query))
            if not isinstance(page.get("value"), list):
                raise RequestFailed(f"Fabric answered with no list of {path[-1]}. Check the connection's `fabric_url`.")
            items += page["value"]
            token = page.get("continuationToken")
            if not token:
                return items
            if token in tokens:
                raise RequestFailed(f"Fabric's list of {path[-1]} repeats a page. Run the task again.")
            tokens.add(token)
            # Fabric gives the token already encoded for a URL. Only the next page's address shows that for certain.
            next_query = parse_qsl(urlsplit(page.get("continuationUri") or "").query)
            page_query |= {"continuationToken": unquote(token), **dict(next_query)}

    def workspace_id(self, name_or_id: str) -> str:
        if is_id(name_or_id):
            return name_or_id.lower()
        found = find_unique("workspace", name_or_id, self.get_list("workspaces"), "displayName")
        if found is None:
            raise ConfigError(
                f"The service principal sees no workspace {name_or_id!r}. Check the name, and add the principal to "
                "the workspace as a Member or Admin."
            )
        return str(found["id"])

    def find_item(self, workspace_id: str, collection: str, name_or_id: str) -> JsonObject | None:
        """Look an item up in one of a workspace's collections, such as `lakehouses`."""
        items = self.get_list("workspaces", workspace_id, collection)
        return find_unique(collection.removesuffix("s"), name_or_id, items, "displayName")

    def run_operation(
        self,
        *path: str,
        query: Mapping[str, str | int] | None = None,
        body: object = None,
        repeatable: bool = False,
        has_result: bool = True,
    ) -> JsonObject:
        """POST a request that Fabric may carry out in the background. Wait for its end, and return its result."""
        response = self.request("POST", *path, query=query, body=body, repeatable=repeatable)
        if response.status_code != requests.codes.accepted:
            return json_object(response)
        operation_id = response.headers.get("x-ms-operation-id")
        if not operation_id:
            raise RequestFailed(f"Fabric accepted {path[-1]}, but named no operation to follow. Run the task again.")
        self._wait_for(operation_id, path[-1], response)
        return json_object(self.request("GET", "operations", operation_id, "result")) if has_result else {}

    def _wait_for(self, operation_id: str, action: str, response: requests.Response) -> None:
        description = f"Fabric's operation {operation_id} ({action})"
        deadline = self.clock.now() + OPERATION_SECONDS
        while self.clock.now() < deadline:
            self.wait(min(retry_delay(response) or POLL_SECONDS, OPERATION_SECONDS))
            response = self.request("GET", "operations", operation_id)
            state = json_object(response)
            if state.get("status") == "Succeeded":
                return
            if state.get("status") == "Failed":
                error = state.get("error") or {}
                reason = self.reason(error_messages(error))
                if error.get("isRetriable"):
                    raise TransientError(f"{description} failed: {reason}. Run the task again.")
                raise InvalidRequest(f"{description} failed: {reason}. Fix what it names, and run the task again.")
        raise RequestFailed(f"{description} has not ended after {OPERATION_SECONDS} s. Run the task again.")
