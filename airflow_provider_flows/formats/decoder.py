"""The entry to this package: decodes the streams of one load, and remembers where each row came from."""

import logging
import sys
import weakref
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import pyarrow as pa

from airflow_provider_flows.errors import DataError
from airflow_provider_flows.formats.base import NamedStream, NumberedBatch, as_array, location
from airflow_provider_flows.formats.compression import unpack
from airflow_provider_flows.formats.headers import FieldNames
from airflow_provider_flows.formats.options import FormatOptions
from airflow_provider_flows.formats.registry import Format
from airflow_provider_flows.log import pluralize
from airflow_provider_flows.normalize.arrow import columns_of, table_of
from airflow_provider_flows.normalize.batches import BadRow, Records, cell_field
from airflow_provider_flows.normalize.conversion import array_of, to_numpy
from airflow_provider_flows.normalize.naming import field_id
from airflow_provider_flows.normalize.spool import scratch_file

log = logging.getLogger(__name__)

# Columns that have one value for a whole file, by name. The values are typed as the cells of a CSV file are.
Constants: TypeAlias = Mapping[str, str | None]


class Decoder:
    """Decodes the streams of one load, one after the other.

    :param format: The format of every stream. By default the extension of a stream's name tells it.
    :param allow_empty: Whether a stream may be empty, without even a header.
    """

    def __init__(self, format: Format | None, options: FormatOptions, *, allow_empty: bool = False) -> None:
        self._format = format
        self._options = options
        self._allow_empty = allow_empty
        self._field_names = FieldNames()
        self._locations = _RowLocations()

    def decode(
        self, source: NamedStream, members: str | None = None, columns_for: Callable[[str], Constants] | None = None
    ) -> Iterator[Records | pa.Table | BadRow]:
        """Give the stream's rows.

        :param members: If the stream is a zip, this glob picks the files in it.
        :param columns_for: Is given the name of the stream or of a file in it, and returns columns to add to its rows.
        """
        for file, format in unpack(source, self._format, members):
            yield from self._read(file, format, columns_for(file.name) if columns_for else {})

    def locate(self, row: int) -> str:
        """Say where a row came from. Rows count from 0 over all the batches that this decoder gave."""
        return self._locations.locate(row)

    def _read(self, file: NamedStream, format: Format, constants: Constants) -> Iterator[Records | pa.Table | BadRow]:
        rows, is_empty = 0, True
        for batch in format.reader(file, self._options, self._field_names):
            is_empty = False
            if isinstance(batch, BadRow):
                yield batch
            else:
                self._locations.add(file.name, batch)
                rows += len(batch.numbers)
                yield self._with_constants(batch, constants)
        if is_empty and not self._allow_empty:
            raise DataError(
                f"{file.name} is empty, as after a failed export. Nothing was written. "
                "If that is to be expected, pass allow_empty=True."
            )
        log.info("%s: %s", file.name, pluralize(rows, "row"))

    def _with_constants(self, batch: NumberedBatch, constants: Constants) -> Records | pa.Table:
        """Where the file has a field of the same name, that field wins."""
        if not constants:
            return batch.rows
        count = len(batch.numbers)
        names = self._field_names.for_header(list(constants))
        added = [
            (cell_field(field_id(name), "never"), pa.repeat(array_of([value], str)[0], count))
            for name, value in zip(names, constants.values(), strict=True)
        ]
        if isinstance(batch.rows, Records):
            return replace(batch.rows, extra_columns=table_of(added, count))
        added = [(field, values) for field, values in added if field.name not in batch.rows.column_names]
        return table_of(columns_of(batch.rows) + added, count)


class _BatchOrigin(NamedTuple):
    first_row: int
    name: str
    unit: str


class _RowLocations:
    """Keeps the number that each row has in its file. The numbers go to disk, so that memory stays flat."""

    _NUMBER_BYTES = 8

    def __init__(self) -> None:
        self._rows = 0
        self._origins: list[_BatchOrigin] = []
        self._numbers = scratch_file()
        # A row can be found bad until the load commits, long after the last batch was read.
        weakref.finalize(self, self._numbers.raw.close)

    def add(self, name: str, batch: NumberedBatch) -> None:
        self._origins.append(_BatchOrigin(self._rows, name, batch.unit))
        self._numbers.seek(self._rows * self._NUMBER_BYTES)
        self._numbers.write(to_numpy(as_array(batch.numbers)).tobytes())
        self._rows += len(batch.numbers)

    def locate(self, row: int) -> str:
        origin = self._origins[bisect_right(self._origins, row, key=lambda each: each.first_row) - 1]
        self._numbers.seek(row * self._NUMBER_BYTES)
        number = int.from_bytes(self._numbers.read(self._NUMBER_BYTES), sys.byteorder)
        return location(origin.name, origin.unit, number)
