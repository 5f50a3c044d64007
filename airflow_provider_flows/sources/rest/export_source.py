"""An export job as a source of records. Its downloads go through the same page loop as any endpoint."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from threading import Event
from typing import Any

from airflow_provider_flows.http.retry import RequestRefused
from airflow_provider_flows.sources.rest.building import request_identity
from airflow_provider_flows.sources.rest.client import RestClient
from airflow_provider_flows.sources.rest.content import Batch
from airflow_provider_flows.sources.rest.endpoint import Endpoint
from airflow_provider_flows.sources.rest.export_job import ExportJob
from airflow_provider_flows.sources.rest.export_run import ExportRun
from airflow_provider_flows.sources.rest.pagination import LoopOptions
from airflow_provider_flows.sources.rest.response import PageReader
from airflow_provider_flows.sources.rest.slice_reader import Step
from airflow_provider_flows.sources.rest.slices import Slice
from airflow_provider_flows.sources.rest.source import RestSource
from airflow_provider_flows.sources.watermarks import Watermarks

#: The statuses with which APIs and storage services refuse a link or a result that has expired.
_EXPIRED = (400, 401, 403, 404, 410)


class ExportSource(RestSource):
    """The slices are those of the job's `start`. Each has a job, and its rows are those of the job's downloads."""

    _rows_can_move = False

    def __init__(self, client: RestClient, job: ExportJob, **options: Any) -> None:
        self._job = job
        self._ended = Event()
        super().__init__(client, job.start, **options)

    def _endpoints(self) -> Sequence[Endpoint]:
        return self._job.endpoints

    def _identity(self) -> str:
        job, conn_id = self._job, self._client.settings.conn_id
        urls = job.download if isinstance(job.download, str) else None
        return json.dumps([super()._identity(), urls, request_identity(conn_id, job.download_endpoint)])

    def _batches(self, slices: Iterator[Slice], watermarks: Watermarks | None) -> Iterator[Batch]:
        try:
            yield from super()._batches(slices, watermarks)
        finally:
            self._ended.set()

    def _read_slice(
        self, slice_: Slice, reader: PageReader, options: LoopOptions, *, is_only_slice: bool
    ) -> Iterator[Iterable[Step]]:
        run = ExportRun(self._client, self._job, slice_, self.checkpoint, self._ended, is_only_slice=is_only_slice)
        downloads = run.downloads()
        for name in list(downloads):
            for is_last_chance in (False, True):
                has_begun, request = False, downloads[name]
                try:
                    download = replace(slice_, request=request, name=name)
                    for steps in super()._read_slice(download, reader, options, is_only_slice=False):
                        has_begun = True
                        yield steps
                    break
                except RequestRefused as refusal:
                    if refusal.status not in _EXPIRED:
                        raise
                    if not (has_begun or is_last_chance):
                        downloads |= run.fresh_downloads()
                    if downloads[name] == request:
                        run.give_up(f"A download of the export job is refused, and may have expired: {refusal}")
