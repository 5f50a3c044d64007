"""Reads Parquet, whose columns keep their types. A struct's fields become columns, as those of a JSON object do."""

from collections.abc import Iterator

import pyarrow as pa
from pyarrow import parquet

from airflow_provider_flows.errors import DataError
from airflow_provider_flows.formats.base import NamedStream, NumberedBatch, rows_per_batch
from airflow_provider_flows.formats.headers import FieldNames, repeated_names
from airflow_provider_flows.formats.options import FormatOptions
from airflow_provider_flows.normalize.arrow import ArrowColumn, declared_column, table_of
from airflow_provider_flows.normalize.naming import Path, field_id
from airflow_provider_flows.normalize.repeated_headers import as_repeat_of


def read_parquet(file: NamedStream, options: FormatOptions, names: FieldNames) -> Iterator[NumberedBatch]:
    count = 0
    try:
        reader = parquet.ParquetFile(
            file.stream,
            buffer_size=1 << 20,
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",  # As nanoseconds, Spark's years outside 1677 to 2262 would overflow.
        )
        field_names = names.for_header(reader.schema_arrow.names)
        originals = repeated_names(reader.schema_arrow.names, field_names)
        for batch in _batches(reader):
            columns: list[ArrowColumn] = []
            for name, values in zip(field_names, batch.columns, strict=True):
                columns += [
                    (as_repeat_of(originals.get(name), field), part) for field, part in _flatten((name,), values)
                ]
            yield NumberedBatch(table_of(columns, len(batch)), "row", range(count + 1, count + len(batch) + 1))
            count += len(batch)
    except (pa.ArrowException, OSError) as error:  # Arrow raises OSError for a damaged page.
        raise DataError(f"{file.name} cannot be read as Parquet: {error} Check that it is whole.") from None


def _batches(reader: parquet.ParquetFile) -> Iterator[pa.RecordBatch]:
    """Give at least one batch, so that a file without rows still has its columns."""
    if not reader.metadata.num_rows:
        yield pa.RecordBatch.from_pylist([], reader.schema_arrow)
    for index in range(reader.num_row_groups):
        group = reader.metadata.row_group(index)
        rows = rows_per_batch(group.num_columns, group.num_rows, group.total_byte_size)
        yield from reader.iter_batches(rows, [index], use_threads=False)


def _flatten(path: Path, values: pa.Array) -> Iterator[ArrowColumn]:
    if pa.types.is_struct(values.type):
        for member, member_values in zip(values.type, values.flatten(), strict=True):
            yield from _flatten((*path, member.name), member_values)
        return
    yield declared_column(field_id(*path), values)
