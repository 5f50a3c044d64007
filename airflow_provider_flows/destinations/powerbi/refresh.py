"""Starts a refresh of a semantic model, and follows it by its request id."""

import json
import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NotRequired, TypedDict
from urllib.parse import urlsplit

from airflow_provider_flows.destinations.powerbi.client.api import JsonObject, json_object
from airflow_provider_flows.destinations.powerbi.client.errors import (
    RefreshInProgress,
    error_messages,
    outcome_is_unknown,
)
from airflow_provider_flows.destinations.powerbi.client.resources import Dataset
from airflow_provider_flows.errors import FlowsError, PermanentError, TransientError
from airflow_provider_flows.http.retry import RequestFailed, RequestRefused
from airflow_provider_flows.pg.connection import Warehouse
from airflow_provider_flows.state.migrate import ensure_state

log = logging.getLogger(__name__)

# A new refresh can be late in the history, and one that Power BI dropped never appears there.
MAX_UNLISTED_SECONDS = 300
MAX_REFRESH_SECONDS = 25 * 3600  # Power BI ends a refresh after 24 hours.
MAX_UNANSWERED_STARTS = 3
_FINAL_STATUSES = ("Completed", "Failed", "Disabled", "Cancelled", "TimedOut")


class RefreshState(TypedDict):
    """The progress of a refresh. Airflow stores it while the task is deferred, so the keys never change."""

    enhanced: bool
    since: float  # When the current wait began.
    seen_at: float  # When Power BI last reported the refresh.
    request_id: str | None  # None until the task's own refresh has started.
    unanswered_starts: int


class DeferredRefresh(TypedDict):
    """What a deferred task resumes with. `error` is set if the triggerer could not follow the refresh."""

    dataset_id: str
    state: RefreshState
    error: NotRequired[str | None]


class Refresh:
    """One refresh. If another refresh is running, this one first waits for that to end."""

    def __init__(self, dataset: Dataset, state: RefreshState) -> None:
        self.dataset = dataset
        self.state = state
        self._client = dataset.client
        self._path = *dataset.path, "refreshes"
        self._history_entry: JsonObject | None = None

    @classmethod
    def new(cls, dataset: Dataset, enhanced: bool) -> "Refresh":
        now = dataset.client.clock.now()
        state = RefreshState(enhanced=enhanced, since=now, seen_at=now, request_id=None, unanswered_starts=0)
        return cls(dataset, state)

    @property
    def request_id(self) -> str | None:
        return self.state["request_id"]

    def start(self, body: Mapping[str, object]) -> None:
        """Ask for the refresh. It has started only if `request_id` is set afterwards."""
        try:
            response = self._client.request("POST", *self._path, body=body or {"notifyOption": "NoNotification"})
        except RefreshInProgress:
            log.info("Another refresh is running. It may not have the new data, so ours starts when it has ended.")
            return
        except RequestFailed as error:
            self.state["unanswered_starts"] += 1
            if not outcome_is_unknown(error) or self.state["unanswered_starts"] >= MAX_UNANSWERED_STARTS:
                raise
            log.warning("%s If that started a refresh, the task waits for its end, since its id is unknown.", error)
            return

        headers = response.headers
        id_in_location = urlsplit(headers.get("Location", "")).path.partition("/refreshes/")[2].strip("/")
        self.state["request_id"] = id_in_location or headers.get("x-ms-request-id") or headers.get("RequestId")
        if not self.request_id:
            raise TransientError(
                "Power BI accepted the refresh without a request id, so it cannot be followed. "
                "Check whether a proxy removes the RequestId header."
            )
        self.state["since"] = self.state["seen_at"] = self._client.clock.now()
        log.info("Started refresh %s of %r.", self.request_id, self.dataset.name)

    def reattach(self, request_id: str) -> bool:
        """Follow the refresh that an earlier try started, unless it has failed or is lost. Return as `poll` does."""
        self.state["request_id"] = request_id
        wait_is_over = self.poll()
        if wait_is_over and self._status != "Completed":
            self.state["request_id"] = self._history_entry = None
        else:
            log.info("Following refresh %s, which an earlier try started.", request_id)
        return wait_is_over

    def poll(self) -> bool:
        """Return whether the wait is over: for this refresh to end or, before it has started, for the other one."""
        history = self._client.get_list(*self._path)
        now = self._client.clock.now()
        overdue = now - self.state["since"] > MAX_REFRESH_SECONDS
        if self.request_id is None:
            if overdue:
                raise TransientError(f"Another refresh of {self.dataset.name!r} has run for a day. Cancel that one.")
            latest = max(history, key=lambda entry: str(entry.get("startTime", "")), default=None)
            return latest is None or latest.get("status") in _FINAL_STATUSES

        entries = {str(entry.get("requestId")).lower(): entry for entry in reversed(history)}
        self._history_entry = entries.get(self.request_id.lower()) or self._details()
        if self._history_entry:
            self.state["seen_at"] = now
        is_lost = now - self.state["seen_at"] > MAX_UNLISTED_SECONDS
        return self._status in _FINAL_STATUSES or is_lost or overdue

    def poll_interval(self, longest: float) -> float:
        """Return the seconds until the next poll. They start low, so that a short refresh ends its task promptly."""
        elapsed = self._client.clock.now() - self.state["since"]
        return min(max(elapsed / 5, 1), longest)

    def raise_unless_completed(self) -> None:
        """Call this once `poll` has returned true."""
        label = f"Refresh {self.request_id} of {self.dataset.name!r}"
        if not self._history_entry:
            raise TransientError(
                f"{label} has been missing from the refresh history for {MAX_UNLISTED_SECONDS // 60} minutes. Power BI "
                "can drop a request that arrives together with others. Run the task again."
            )
        if self._status != "Completed":
            reason = self._client.reason(_failure_reasons(self._history_entry | self._details()))
            error_class = PermanentError if self._status in ("Disabled", "Cancelled") else TransientError
            raise error_class(
                f"{label} has the status {self._status}: {reason}. "
                f"See the refresh history at {self.dataset.url}, and run the task again."
            )
        log.info("%s completed.", label)

    def cancel(self) -> None:
        """Cancel an enhanced refresh. Power BI cannot cancel a standard one."""
        if self.request_id and self.state["enhanced"]:
            self._client.request("DELETE", *self._path, self.request_id)
            log.info("Cancelled refresh %s.", self.request_id)

    @property
    def _status(self) -> str | None:
        entry = self._history_entry or {}
        return "TimedOut" if entry.get("extendedStatus") == "TimedOut" else entry.get("status")

    def _details(self) -> JsonObject:
        """Return the execution details, which only an enhanced refresh has."""
        if not (self.request_id and self.state["enhanced"]):
            return {}
        try:
            return json_object(self._client.request("GET", *self._path, self.request_id))
        except RequestRefused as error:
            if error.status == 404:
                return {}
            raise


def _failure_reasons(entry: JsonObject) -> Iterator[str]:
    yield from error_messages(entry.get("messages"))
    for part in [entry, *(entry.get("refreshAttempts") or [])]:
        if text := part.get("serviceExceptionJson"):
            try:
                yield from list(error_messages(json.loads(text))) or [text]
            except ValueError:
                yield text


@dataclass
class RefreshStore:
    """Keeps the id of a task's refresh in `_flows`, so that the task's retry follows the same refresh.

    A refresh needs no warehouse. Without one, a retry waits for the earlier refresh to end and starts another.
    """

    get_warehouse: Callable[[], Warehouse]
    dataset_id: str
    task: str
    _is_available: bool = True

    def load(self) -> str | None:
        self._execute("DELETE FROM _flows.powerbi_refreshes WHERE started_at < now() - interval '2 days'")
        return self._execute(
            "SELECT request_id FROM _flows.powerbi_refreshes WHERE dataset_id = %(dataset)s AND task = %(task)s"
        )

    def save(self, request_id: str) -> None:
        self._execute(
            """INSERT INTO _flows.powerbi_refreshes VALUES (%(dataset)s, %(task)s, %(id)s, now())
               ON CONFLICT (dataset_id, task) DO UPDATE SET request_id = %(id)s, started_at = now()""",
            id=request_id,
        )

    def delete(self) -> None:
        self._execute("DELETE FROM _flows.powerbi_refreshes WHERE dataset_id = %(dataset)s AND task = %(task)s")

    def _execute(self, query: str, **values: str) -> str | None:
        """Run a statement on a connection of its own, and return the value that it selects, if any."""
        if not self._is_available:
            return None
        try:
            with self.get_warehouse().connect() as connection:
                ensure_state(connection, "powerbi")
                cursor = connection.execute(query, {"dataset": self.dataset_id, "task": self.task, **values})
                row = cursor.fetchone() if cursor.description else None
        except FlowsError as error:
            log.warning("The refresh is not recorded, so a retry would start another. %s", error)
            self._is_available = False
            return None
        return str(row[0]) if row else None
