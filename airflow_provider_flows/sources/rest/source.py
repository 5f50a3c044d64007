"""An endpoint as a source of records."""

import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice

from airflow_provider_flows.formats.registry import format_named
from airflow_provider_flows.log import Progress, pluralize
from airflow_provider_flows.normalize.batches import BadRow
from airflow_provider_flows.sources.base import Extract, Source
from airflow_provider_flows.sources.rest.building import request_identity
from airflow_provider_flows.sources.rest.client import RestClient
from airflow_provider_flows.sources.rest.concurrency import interleave
from airflow_provider_flows.sources.rest.content import Batch, row_count
from airflow_provider_flows.sources.rest.endpoint import Endpoint
from airflow_provider_flows.sources.rest.moved_rows import ReadRecords
from airflow_provider_flows.sources.rest.newest_first import CursorField
from airflow_provider_flows.sources.rest.pagination import LoopOptions
from airflow_provider_flows.sources.rest.parent_versions import ParentVersions
from airflow_provider_flows.sources.rest.parents import Parents, stored_name
from airflow_provider_flows.sources.rest.response import PageReader
from airflow_provider_flows.sources.rest.slice_reader import SliceReader, Step
from airflow_provider_flows.sources.rest.slices import Slice, make_slices, parent_columns, window_request
from airflow_provider_flows.sources.watermarks import IncrementalRun, Watermarks
from airflow_provider_flows.state.coverage import Coverage
from airflow_provider_flows.state.source_state import SourceState, StateKey

log = logging.getLogger(__name__)

DEFAULT_CONCURRENCY = 4


class RestSource(Source):
    """Reads every page of every slice of an endpoint.

    :param raw_with: For `raw=True`, the fields that get columns beside the whole record.
    :param key: The key columns of the load, by which rows are recognised on different pages.
    :param newest_first: The cursor, if the rows come in its descending order.
    """

    #: Whether the source may change between two responses of a read.
    _rows_can_move = True

    def __init__(
        self,
        client: RestClient,
        endpoint: Endpoint,
        *,
        raw_with: Collection[str] | None = None,
        concurrency: int | None = None,
        parents: Parents | None = None,
        incremental: IncrementalRun | None = None,
        key: Sequence[str] = (),
        newest_first: CursorField | None = None,
    ) -> None:
        self._client = client
        self._endpoint = endpoint
        for each in self._endpoints():
            for values in (each.path_params, each.query, each.headers, each.json, each.data):
                client.secrets.add_named(values)
        identity = self._identity()
        self.request = identity + (endpoint.for_each or "")
        origin = f"{client.settings.base_url.partition('?')[0].rstrip('/')} raw={raw_with is not None}"
        if incremental:
            self.state_key = incremental.state_key(identity, origin)
        elif parents and (version := endpoint.parent_version):
            # A further column of `for_each` has to land on the rows of all parents.
            self.state_key = StateKey(f"{identity} by {version}", version, f"{origin} {sorted(parents.types)}")
        elif endpoint.sync_token:
            self.state_key = StateKey(
                f"{identity} from {endpoint.sync_token} {endpoint.sync_param}", "sync token", origin
            )
        self._raw_with = raw_with
        self._concurrency = concurrency
        self._parents = parents
        self._incremental = incremental
        self._key = key
        self._newest_first = newest_first
        self._tracker: Watermarks | ParentVersions | None = None
        self._statuses: set[int] = set()

    def extract(self, state: SourceState) -> Extract:
        endpoint, watermarks = self._endpoint, None
        settings = self._client.settings
        connection = [settings.base_url, settings.login, settings.identifying_extras()]
        asked = [self._endpoints(), self._incremental, self._raw_with is None, connection]
        self.checkpoint.require("endpoint", asked, "its endpoint, its range or its connection has changed")
        columns = parent_columns(endpoint, self._parents)
        if self._incremental:
            stored_names = [stored_name(column) for column in columns]
            self._tracker = watermarks = Watermarks(self._incremental, state, stored_names, began=self.checkpoint.began)
        slices = make_slices(self._client, endpoint, self._parents, watermarks)
        if endpoint.parent_version and self._parents:
            self._tracker = versions = ParentVersions(endpoint.parent_version, self._parents, columns, state)
            slices = versions.changed(slices)
        format = self._endpoints()[-1].format
        return Extract(
            self._batches(slices, watermarks),
            loose_names=bool(format and format_named(format).loose_names),
            raw_with=self._raw_with,
            reports_progress=True,
            inspect=watermarks.cursor_scan.scan if watermarks else None,
            boundaries=watermarks.boundaries if watermarks else tuple,
            next_state=self._tracker.next_state if self._tracker else None,
            why_empty=self._why_empty,
        )

    def coverage(self) -> Coverage:
        return self._tracker.coverage() if self._tracker else Coverage()

    def _endpoints(self) -> Sequence[Endpoint]:
        """Return all that are asked. The last one gives the rows."""
        return [self._endpoint]

    def _identity(self) -> str:
        return request_identity(self._client.settings.conn_id, self._endpoint)

    def _page_reader(self) -> PageReader:
        return PageReader(self._client, self._endpoints()[-1], raw=self._raw_with is not None)

    def _read_slice(
        self, slice_: Slice, reader: PageReader, options: LoopOptions, *, is_only_slice: bool
    ) -> Iterator[Iterable[Step]]:
        yield from SliceReader(
            slice_, reader, options, self.checkpoint, is_only_slice=is_only_slice, cursor=self._newest_first
        )

    def _batches(self, slices: Iterator[Slice], watermarks: Watermarks | None) -> Iterator[Batch]:
        progress, resynced = Progress("Read"), ReadRecords()

        def counted(slice_: Slice, step: Step, batches: Iterable[Batch]) -> Iterator[Batch]:
            rows = 0
            if step.status is not None:
                self._statuses.add(step.status)
                progress.total = step.total
                progress.advance(step.records, pages=1)
            for batch in batches:
                rows += 0 if isinstance(batch, BadRow) else row_count(batch)
                yield batch
            if watermarks:
                watermarks.cursor_scan.count_window(slice_.window, rows)
            if watermarks and step.status is not None:
                watermarks.cursor_scan.count_response(slice_.parent_key, rows)

        with closing(self._client), closing(self._page_reader()) as reader:
            for slice_, step in self._steps(reader, slices):
                batches = step.batches(progress.rows)
                if watermarks and self._rows_can_move and watermarks.may_lose_moved_rows(slice_.parent_key):
                    batches = resynced.noting(slice_, batches)
                yield from counted(slice_, step, batches)
            if watermarks and (changes := list(self._slices_of_changes(resynced, watermarks))):
                log.info("The resync asks once more for the newest rows, in case one has moved between its pages.")
                for slice_, step in self._steps(reader, iter(changes), is_whole_read=False):
                    yield from counted(slice_, step, resynced.unread(slice_, step.batches(progress.rows)))
        log.info("Read %s in %s.", pluralize(progress.rows, "row"), pluralize(progress.pages, "page"))

    def _slices_of_changes(self, resynced: ReadRecords, watermarks: Watermarks) -> Iterator[Slice]:
        for key, parent in resynced.parents.items():
            for window in watermarks.windows_of_changes(key) if watermarks.cursor_scan.is_paginated(key) else ():
                request = window_request(self._client, self._endpoint, parent, watermarks, window)
                # Each try asks up to a later end, and must still go on where the one before it stopped.
                yield Slice(request, parent, key, window, name=f"changes from {window.start}")

    def _steps(
        self, reader: PageReader, slices: Iterator[Slice], *, is_whole_read: bool = True
    ) -> Iterator[tuple[Slice, Step]]:
        concurrency = 1 if self._client.limiter.defers_each_request else self._concurrency or DEFAULT_CONCURRENCY
        first_slices = list(islice(slices, max(concurrency, 2)))
        if not first_slices:
            log.info("`for_each` selects no rows that have to be read, so there is nothing to ask for.")
            return
        has_several = len(first_slices) > 1
        is_only_slice = is_whole_read and not has_several
        first_request = self._client.transport.describe(first_slices[0].request.prepared())
        log.info("%s%s", first_request, ", and others" if has_several else "")
        # Slices are read concurrently, and what they leave of the limit goes to the pages of each. A read that may
        # stop at any page fetches none ahead.
        may_stop = self._newest_first is not None and first_slices[0].window.start is not None
        pages_at_once = 1 if may_stop else max(concurrency // len(first_slices), 1)
        options = LoopOptions(pages_at_once, self._concurrency is not None, self._key)

        def read(slice_: Slice) -> Iterator[tuple[Slice, Iterable[Step]]]:
            for steps in self._read_slice(slice_, reader, options, is_only_slice=is_only_slice):
                yield slice_, steps

        reads = map(read, chain(first_slices, slices))
        in_turn = interleave(reads, concurrency) if has_several and concurrency > 1 else chain.from_iterable(reads)
        for slice_, steps in in_turn:
            for step in steps:
                yield slice_, step if is_only_slice else step._replace(total=None)

    def _why_empty(self) -> str | None:
        if not self._statuses or not self._statuses <= set(self._endpoint.ignore_statuses):
            return None
        statuses = " or ".join(map(str, sorted(self._statuses)))
        subject = "Every parent" if self._parents else "The API"
        return f"{subject} answered {statuses}, so the path {self._endpoint.path!r} is likely wrong."
