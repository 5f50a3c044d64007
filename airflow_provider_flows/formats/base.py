"""What a reader of a format takes, and what it gives."""

from dataclasses import dataclass
from typing import IO, TypeAlias

import pyarrow as pa

from airflow_provider_flows.errors import DataError
from airflow_provider_flows.normalize.batches import Records
from airflow_provider_flows.normalize.flatten import BATCH_BYTES, BATCH_CELLS

# The number that each row of a batch has in its file, such as the line on which it starts.
RowNumbers: TypeAlias = range | pa.Array


class CutShort(DataError):
    """The bytes end before their format does, as after a transfer that broke off."""


@dataclass(frozen=True)
class NamedStream:
    """A stream of bytes that can seek, with the name that messages call it by. The name holds no secret."""

    name: str
    stream: IO[bytes]


@dataclass(frozen=True)
class NumberedBatch:
    """Rows with their places in the file. `unit` says what the numbers count: "line", "record" or "sheet 'A' row"."""

    rows: pa.Table | Records
    unit: str
    numbers: RowNumbers


def numbered_records(records: Records, before: int = 0) -> NumberedBatch:
    """`before` is the number of the file's records that came before these."""
    return NumberedBatch(records, "record", range(before + 1, before + len(records.items) + 1))


def location(name: str, unit: str, number: int) -> str:
    """Say where a row is, as in `orders.csv line 1,204`."""
    return f"{name} {unit} {number:,}"


def number_in(location: str) -> int:
    return int(location.rpartition(" ")[2].replace(",", ""))


def as_array(numbers: RowNumbers) -> pa.Array:
    return pa.arange(numbers.start, numbers.stop) if isinstance(numbers, range) else numbers


def rows_per_batch(columns: int, rows: int, size: int) -> int:
    """Say how many rows make a batch, where `rows` of them take `size` bytes."""
    return max(min(BATCH_BYTES * rows // max(size, 1), BATCH_CELLS // max(columns, 1)), 1)
