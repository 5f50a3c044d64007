"""A user's function as a source of rows."""

import socket
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from contextlib import closing, contextmanager
from datetime import date
from urllib.error import URLError

import pyarrow as pa
import requests

from airflow_provider_flows.errors import DataError, FlowsError, TransientError, user_code
from airflow_provider_flows.normalize.batches import Records
from airflow_provider_flows.sources.base import Extract, Source
from airflow_provider_flows.sources.cursor_scan import CursorScan
from airflow_provider_flows.sources.python_rows import MAPPINGS, DataFrame, Item, to_batches
from airflow_provider_flows.sources.watermarks import IncrementalRun, Watermarks
from airflow_provider_flows.sources.windows import Window
from airflow_provider_flows.state.coverage import Coverage
from airflow_provider_flows.state.source_state import SourceState

_ITEM_CLASSES = (*MAPPINGS, DataFrame)
_NETWORK_ERRORS = (
    ConnectionError,
    TimeoutError,
    socket.gaierror,
    requests.ConnectionError,
    requests.Timeout,
    requests.exceptions.ChunkedEncodingError,
    requests.exceptions.RetryError,
)
_TRANSIENT_STATUSES = (408, 429, *range(500, 600))


class PythonSource(Source):
    """Calls a function once, or once for each window of an incremental load.

    :param read: Calls the function for a window.
    :param name: What messages call the function.
    :param passthrough: The exceptions with which the function tells its caller how to end the task.
    """

    def __init__(
        self,
        read: Callable[[Window], object],
        name: str,
        request: str,
        incremental: IncrementalRun | None = None,
        passthrough: tuple[type[Exception], ...] = (),
    ) -> None:
        self.request = request
        self.state_key = incremental.state_key(request, origin="") if incremental else None
        self._read = read
        self._name = name
        self._incremental = incremental
        self._passthrough = passthrough
        self._watermarks: Watermarks | None = None

    def extract(self, state: SourceState) -> Extract:
        if self._incremental is None:
            return Extract(self._batches([Window(None, None)], None))
        # The function compares the bounds with its own values, so a date or datetime keeps the kind that it was given.
        start = self._incremental.incremental.start
        self._watermarks = watermarks = Watermarks(
            self._incremental, state, example=start if isinstance(start, date) else None
        )
        scan = watermarks.cursor_scan
        batches = self._batches(watermarks.windows(), scan)
        return Extract(batches, inspect=scan.scan, boundaries=watermarks.boundaries, next_state=watermarks.next_state)

    def coverage(self) -> Coverage:
        return self._watermarks.coverage() if self._watermarks else Coverage()

    def _batches(self, windows: Iterable[Window], scan: CursorScan | None) -> Iterator[Records | pa.Table]:
        for window in windows:
            with self._classify_errors(), closing(self._items(window, scan)) as items:
                for batch in to_batches(items):
                    if scan:
                        scan.count_window(window, len(batch.items if isinstance(batch, Records) else batch))
                    yield batch

    def _items(self, window: Window, scan: CursorScan | None) -> Generator[Item, None, None]:
        """Call the function, and yield each of its dicts and data frames."""
        result = self._read(Window(None, None) if window.start is None else window)
        is_lazy = not isinstance(result, Sized)
        for part in self._parts(result, "returned"):
            if scan and is_lazy:
                # A generator may ask its source for more at any point, so each part counts as a response.
                scan.count_response((), _count_rows(part))
            if isinstance(part, dict):
                yield part
                continue
            for item in self._parts(part, "gave"):
                if not isinstance(item, _ITEM_CLASSES):
                    raise self._not_rows("gave", part, f" of {type(item).__name__}")
                yield item

    def _parts(self, value: object, verb: str) -> Iterable[object]:
        if isinstance(value, _ITEM_CLASSES):
            return [value]
        if isinstance(value, str | bytes) or not isinstance(value, Iterable):
            raise self._not_rows(verb, value)
        return value

    def _not_rows(self, verb: str, value: object, detail: str = "") -> DataError:
        what = "None" if value is None else f"a {type(value).__name__}{detail}"
        return DataError(
            f"The function {self._name} {verb} {what}. It must return or yield dicts, lists of dicts, Arrow tables "
            "or data frames."
        )

    @contextmanager
    def _classify_errors(self) -> Iterator[None]:
        """A network error is worth a retry. Any other exception is a bug in the function."""
        try:
            yield
        except Exception as error:
            if isinstance(error, (FlowsError, *self._passthrough)):
                raise
            if any(map(_is_network_error, _causes(error))):
                raise TransientError(
                    f"The function {self._name} raised {type(error).__name__}: {error}. Nothing was written. "
                    "It is safe to run the task again."
                ) from error
            with user_code(f"the function {self._name}"):
                raise


def _count_rows(part: object) -> int:
    """A part that does not tell its length counts as empty, which only keeps a watermark further back."""
    if isinstance(part, MAPPINGS):
        return 1
    return len(part) if isinstance(part, Sized) else 0


def _causes(error: BaseException | None) -> list[BaseException]:
    """Return the error and those that led to it, because client libraries wrap a socket's errors in their own."""
    causes: list[BaseException] = []
    while error is not None and error not in causes:
        causes.append(error)
        error = error.__cause__ or error.__context__
    return causes


def _is_network_error(error: BaseException) -> bool:
    # The errors of requests, httpx and the clients built on them carry their response.
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, URLError):
        status = getattr(error, "code", None)
    if status is not None:
        return status in _TRANSIENT_STATUSES
    return isinstance(error, (*_NETWORK_ERRORS, URLError, requests.HTTPError))
