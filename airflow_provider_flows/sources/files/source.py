"""Files as a source of rows."""

import json
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import groupby, islice
from typing import IO, TypeAlias

import pyarrow as pa

from airflow_provider_flows.errors import TransientError
from airflow_provider_flows.formats.base import NamedStream
from airflow_provider_flows.formats.decoder import Decoder
from airflow_provider_flows.formats.options import FormatOptions
from airflow_provider_flows.formats.registry import Format, format_of
from airflow_provider_flows.normalize.arrow import columns_of, table_of
from airflow_provider_flows.normalize.batches import BadRow, Records, typed_field
from airflow_provider_flows.normalize.conversion import scalar
from airflow_provider_flows.sources.base import Extract, Source
from airflow_provider_flows.sources.files.storage import Storage, StoredFile
from airflow_provider_flows.state.source_state import SourceState

Batch: TypeAlias = Records | pa.Table | BadRow

_SMALL_TABLE_BYTES = 64 << 10
_MERGED_TABLES = 64


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How the files are read. `file_column` is the column for each row's file, if there is one."""

    format: Format | None
    options: FormatOptions
    allow_empty: bool
    file_column: str | None


class FileSource(Source):
    """Reads every file of a storage. Nothing is listed or opened until the batches are read."""

    def __init__(self, storage: Storage, reading: Reading, conn_id: str | None) -> None:
        options = reading.options
        asked = [conn_id, storage.identity, options.sheet]
        self.request = json.dumps([*asked, options.records] if options.records else asked)
        self._storage = storage
        self._reading = reading
        self._decoder = Decoder(reading.format, options, allow_empty=reading.allow_empty)

    def extract(self, state: SourceState) -> Extract:
        format = self._reading.format or format_of(self._storage.name)
        batches = _merge_small_tables(self._batches(state))
        return Extract(batches, locate=self._decoder.locate, loose_names=not format or format.loose_names)

    def _batches(self, state: SourceState) -> Generator[Batch, None, None]:
        files = self._storage.list_files()
        if not files:
            raise self._nothing_matches()
        for file in files:
            with self._storage.open(file) as stream:
                yield from self._decode(file, stream, addresses=[])

    def _nothing_matches(self) -> TransientError:
        return TransientError(f"No file matches {self._storage.name}. Check the path, and that the worker can see it.")

    def _decode(self, file: StoredFile, stream: IO[bytes], addresses: list[str]) -> Iterator[Batch]:
        """Give a file's rows. Add its address to `addresses`, or for a zip that of each member, also without rows."""

        def begin(name: str) -> Mapping[str, str | None]:
            addresses.append(file.address_of(name))
            return file.columns_for(name)

        column = self._reading.file_column
        for batch in self._decoder.decode(NamedStream(file.name, stream), file.members, begin):
            yield _with_text(batch, column, addresses[-1]) if column else batch


def _merge_small_tables(batches: Generator[Batch, None, None]) -> Iterator[Batch]:
    """Join the rows of small files, since each later stage has a fixed cost for every column of a batch."""
    with closing(batches):
        for schema, alike in groupby(batches, _schema_if_small):
            if schema is None:
                yield from alike
                continue
            while tables := list(islice(alike, _MERGED_TABLES)):
                yield pa.concat_tables(tables).combine_chunks()


def _schema_if_small(batch: Batch) -> bytes | None:
    """Schemas are compared in their serialized form, which includes the metadata that says how text is typed."""
    if isinstance(batch, pa.Table) and batch.num_columns and batch.get_total_buffer_size() < _SMALL_TABLE_BYTES:
        return bytes(batch.schema.serialize())
    return None


def _with_text(batch: Batch, column: str, text: str) -> Batch:
    """Add a column of the provider's own, whose name no field of the file can take."""
    if isinstance(batch, BadRow):
        return batch
    table, count = (batch.extra_columns, len(batch.items)) if isinstance(batch, Records) else (batch, batch.num_rows)
    added = (typed_field(column, "text"), pa.repeat(scalar(text), count))
    table = table_of([*([] if table is None else columns_of(table)), added], count)
    return replace(batch, extra_columns=table) if isinstance(batch, Records) else table
