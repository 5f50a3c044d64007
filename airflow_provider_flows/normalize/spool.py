"""Holds a load's rows on disk, as source text, until all have been seen and their types are known."""

import io
import os
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Generic, Self, TypeVar

import msgspec
import pyarrow as pa

from airflow_provider_flows.errors import TransientError
from airflow_provider_flows.normalize.arrow import ArrowColumn, columns_of, contiguous, storable, table_of, with_column
from airflow_provider_flows.normalize.batches import POSITION, Records
from airflow_provider_flows.normalize.json_shape import json_array
from airflow_provider_flows.normalize.naming import ROW_ID
from airflow_provider_flows.normalize.type_inference import ColumnProfile

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_Batch = TypeVar("_Batch")


class Spool:
    """Batches in a temporary file, with a profile of each column. They can be read any number of times."""

    def __init__(self) -> None:
        self.rows = 0
        self.profiles: dict[str, ColumnProfile] = {}
        self._file = scratch_file()
        self._batch_ends: list[int] = []
        self._first_row_id: int | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._file.close()

    def add(self, batch: pa.Table) -> pa.Table:
        """Store a batch, and return it as it was stored."""
        columns = [storable(*column) for column in columns_of(batch)]
        for field, values in columns:
            if field.name != POSITION:
                self.profile(field.name).observe(field, values)
        if POSITION not in batch.column_names:
            columns.append((pa.field(POSITION, pa.int64()), pa.arange(self.rows, self.rows + batch.num_rows)))
        batch = table_of(columns, batch.num_rows)
        if batch.num_rows:
            self._write(batch)
        return batch

    def extend(self, batches: Iterable[pa.Table]) -> Self:
        for batch in batches:
            self.add(batch)
        return self

    def number_rows(self, first: int) -> None:
        """Give the rows a `ROW_ID` column, counting from `first`, whenever they are read from now on."""
        self._first_row_id = first
        self.profile(ROW_ID).observe(pa.field(ROW_ID, pa.int64()), pa.arange(0, 0))

    def profile(self, column: str) -> ColumnProfile:
        """Return a column's profile. A column that no batch had becomes a column of nulls."""
        if column not in self.profiles:
            self.profiles[column] = ColumnProfile(column)
        return self.profiles[column]

    def column(self, name: str) -> Iterator[ArrowColumn]:
        """Yield one column of each batch that has it."""
        for batch in self:
            if name in batch.column_names:
                yield batch.field(name), contiguous(batch[name])

    def __iter__(self) -> Iterator[pa.Table]:
        start, row_id = 0, self._first_row_id
        for end in self._batch_ends:
            self._file.seek(start)
            batch = pa.ipc.open_stream(self._file.read(end - start)).read_all()
            if row_id is not None:
                batch = with_column(batch, pa.field(ROW_ID, pa.int64()), pa.arange(row_id, row_id + batch.num_rows))
                row_id += batch.num_rows
            yield batch
            start = end

    def _write(self, batch: pa.Table) -> None:
        self._file.seek(0, os.SEEK_END)
        with pa.ipc.new_stream(self._file, batch.schema) as writer:
            writer.write_table(batch)
        self._file.flush()
        self._batch_ends.append(self._file.tell())
        self.rows += batch.num_rows


class SourceSpool(Generic[_Batch]):
    """Batches in a temporary file, just as a source gave them. They can be read any number of times."""

    def __init__(self) -> None:
        self._file = scratch_file()
        self._starts: list[int] = []

    def close(self) -> None:
        self._file.raw.close()  # What is still buffered need not be written.

    def add(self, batch: _Batch) -> None:
        self._starts.append(self._file.seek(0, os.SEEK_END))
        # One text is far quicker to store than an object for each record.
        stored = (replace(batch, items=()), json_array(batch.items)) if isinstance(batch, Records) else (batch, None)
        pickle.dump(stored, self._file)

    def __iter__(self) -> Iterator[_Batch]:
        for start in self._starts:
            self._file.seek(start)
            batch, array = pickle.load(self._file)
            yield batch if array is None else replace(batch, items=msgspec.json.decode(array, type=list[msgspec.Raw]))


def scratch_file() -> io.BufferedRandom:
    """Open a temporary file. It has no name, so nothing is left behind even when the process is killed."""
    with tempfile.TemporaryFile(prefix="flows-", buffering=0) as file:
        return io.BufferedRandom(_ScratchFile(os.dup(file.fileno()), "r+"))


class _ScratchFile(io.FileIO):
    """It reports a full disk as such, wherever the buffer above it happens to be flushed."""

    def write(self, data: "ReadableBuffer") -> int:
        try:
            return super().write(data)
        except OSError as error:
            raise TransientError(
                f"Cannot hold the load's rows in {tempfile.gettempdir()}: {error.strerror}. Nothing was written. "
                "Free space there, or point TMPDIR at a larger disk."
            ) from None
