"""Workspaces and their datasets. Each method is one call of the API, without the checks and records of a push."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import Self

import msgspec

from airflow_provider_flows.destinations.powerbi.client.api import AttemptHook, JsonObject, PowerBIClient, json_object
from airflow_provider_flows.destinations.powerbi.client.errors import LongWait, error_messages, outcome_is_unknown
from airflow_provider_flows.destinations.powerbi.definitions import RelationshipDefinition, TableDefinition
from airflow_provider_flows.destinations.powerbi.options import is_id
from airflow_provider_flows.errors import ConfigError, DataError, FlowsError
from airflow_provider_flows.http.retry import RequestFailed

# How long a request without a response is given to take effect, before its effect is looked for or undone.
SETTLE_SECONDS = 15
_WORKSPACES_PER_PAGE = 5000


@dataclass(frozen=True)
class Dataset:
    """A semantic model, which the API calls a dataset."""

    client: PowerBIClient = field(repr=False)
    workspace_id: str
    id: str
    name: str
    is_push_dataset: bool = True
    listed_retention: str | None = None

    @property
    def path(self) -> tuple[str, ...]:
        return "groups", self.workspace_id, "datasets", self.id

    @property
    def url(self) -> str:
        """The dataset's page in the Power BI portal."""
        return f"{self.client.settings.portal_url}/{'/'.join(self.path)}/details"

    def retention(self) -> str | None:
        """Return the retention policy, or None if Power BI does not report it."""
        if self.listed_retention:
            return self.listed_retention
        return json_object(self.client.request("GET", *self.path)).get("defaultRetentionPolicy")

    def tables(self) -> list[TableDefinition]:
        """List the tables. Power BI usually reports only their names."""
        return self.client.get_list(*self.path, "tables")

    def put_table(self, definition: TableDefinition, around_attempt: AttemptHook = nullcontext) -> None:
        """Redefine an existing table. Whether the table keeps its rows is not documented."""
        path = *self.path, "tables", definition["name"]
        self.client.request("PUT", *path, body=definition, around_attempt=around_attempt)

    def post_rows(
        self, table: str, rows: Sequence[Mapping[str, object]] | msgspec.Raw, around_attempt: AttemptHook = nullcontext
    ) -> None:
        """Add rows in one request, which is never repeated if it may have been stored."""
        path = *self.path, "tables", table, "rows"
        self.client.request("POST", *path, body={"rows": rows}, around_attempt=around_attempt)

    def delete_rows(self, table: str, around_attempt: AttemptHook = nullcontext) -> None:
        self.client.request("DELETE", *self.path, "tables", table, "rows", around_attempt=around_attempt)

    def query(self, dax: str) -> list[JsonObject]:
        """Return the rows of a DAX query, with fractions as `Decimal`. A truncated result is an error."""
        body = {"queries": [{"query": dax}], "serializerSettings": {"includeNulls": True}}
        response = json_object(self.client.request("POST", *self.path, "executeQueries", body=body, repeatable=True))
        results = response.get("results") or []
        tables = [table for result in results for table in result.get("tables") or []]
        for part in [response, *results, *tables]:
            if part.get("error"):
                reason = self.client.reason(error_messages(part["error"]))
                raise DataError(f"Power BI did not answer the query in full: {reason}. Fix it, or ask for fewer rows.")
        if len(tables) != 1:
            raise DataError(f"Power BI answered the query with {len(tables)} tables. Send one EVALUATE at a time.")
        return list(tables[0].get("rows") or [])


@dataclass(frozen=True)
class Workspace:
    client: PowerBIClient = field(repr=False)
    id: str

    @classmethod
    def find(cls, client: PowerBIClient, name_or_id: str) -> Self:
        if is_id(name_or_id):
            return cls(client, name_or_id.lower())
        # Names are compared here, because it is not documented how $filter escapes quotes.
        workspaces: list[JsonObject] = []
        while True:
            page = client.get_list("groups", query={"$top": _WORKSPACES_PER_PAGE, "$skip": len(workspaces)})
            workspaces += page
            if len(page) < _WORKSPACES_PER_PAGE:
                break
        found = find_unique("workspace", name_or_id, workspaces)
        if found is None:
            visible = ", ".join(repr(workspace.get("name")) for workspace in workspaces[:20]) or "none"
            raise ConfigError(
                f"The service principal sees no workspace {name_or_id!r} (it sees {visible}). Check the name, and "
                "add the principal to the workspace as a Member or Admin."
            )
        return cls(client, found["id"])

    def dataset(self, name_or_id: str) -> Dataset:
        dataset = self.find_dataset(name_or_id)
        if dataset is None:
            raise ConfigError(f"The workspace has no dataset {name_or_id!r}. Check `dataset` and `workspace`.")
        return dataset

    def find_dataset(self, name_or_id: str) -> Dataset | None:
        found = find_unique("dataset", name_or_id, self.client.get_list("groups", self.id, "datasets"))
        return self._to_dataset(found) if found else None

    def create_dataset(
        self, name: str, tables: Sequence[TableDefinition], relationships: Sequence[RelationshipDefinition] = ()
    ) -> Dataset:
        """Create a push dataset that keeps all its rows. Power BI allows duplicate names, so look for it first."""
        body: dict[str, object] = {"name": name, "defaultMode": "Push", "tables": tables}
        if relationships:
            body["relationships"] = relationships
        query = {"defaultRetentionPolicy": "None"}
        try:
            created = json_object(self.client.request("POST", "groups", self.id, "datasets", query=query, body=body))
            if "id" not in created:
                raise RequestFailed(f"Power BI gave no id for the new dataset {name!r}. Run the task again.")
        except RequestFailed as error:
            if outcome_is_unknown(error):
                self.client.wait(SETTLE_SECONDS)
                # If the lookup fails too, the caller must still learn that the dataset may exist.
                with suppress(FlowsError, LongWait):
                    return self.dataset(name)
            raise
        return self._to_dataset({"name": name} | created)

    def _to_dataset(self, item: JsonObject) -> Dataset:
        return Dataset(
            self.client,
            workspace_id=self.id,
            id=item["id"],
            name=item.get("name") or item["id"],
            is_push_dataset=item.get("addRowsAPIEnabled", True),
            listed_retention=item.get("defaultRetentionPolicy"),
        )


def find_unique(
    kind: str, name_or_id: str, items: list[JsonObject], name_key: str = "name", option: str | None = None
) -> JsonObject | None:
    found = [item for item in items if item.get(name_key) == name_or_id or item["id"].lower() == name_or_id.lower()]
    if len(found) > 1:
        ids = ", ".join(item["id"] for item in found)
        raise ConfigError(
            f"{len(found)} {kind}s are named {name_or_id!r}: {ids}. Give one of these ids as `{option or kind}`."
        )
    return found[0] if found else None
