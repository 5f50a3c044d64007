"""What a source hands to the writer: Arrow tables whose columns say how they may be typed.

A column's name is `field_id(*path)` for a field of the source, or a plain name such as `_parent_id` for a column
that the provider adds. Batches may differ in their columns and in those columns' types.

Native Arrow types map to their PostgreSQL twins. A string column holds source text, and is one of:

- `string_field`: JSON strings, which may prove to be dates or timestamps but never numbers. So is a bare string.
- `cell_field`: cells of a file, which may prove to be anything.
- `typed_field`: text that PostgreSQL reads as a known type, such as `numeric`, `jsonb` or plain `text`.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

import pyarrow as pa

if TYPE_CHECKING:
    from collections.abc import Callable

Path = tuple[str, ...]

# How likely a comma is to be the decimal mark: `never` and `always` are what the user said, the rest what the
# delimiter suggests (comma; tab or pipe; semicolon).
DecimalComma = Literal["never", "unlikely", "possible", "likely", "always"]

TYPE_KEY = b"flows.type"
CELL_KEY = b"flows.cell"


@dataclass(frozen=True)
class BadRow:
    position: str
    column: str | None
    value: str | None
    reason: str
    record: str | None = None  # JSON


def _by_number(row: int) -> str:
    return f"record {row + 1:,}"


@dataclass(frozen=True)
class Source:
    """Rows to write.

    :param batches: Tables of a few megabytes, and a `BadRow` for each row that could not be read at all.
    :param locate: Says where the nth row of all batches (from 0) came from. Called only for bad rows, after reading.
    :param loose_names: Whether `Order Date` in one load and `order date` in the next are one field, as in a file.
    :param request: Text that stands for what was asked of the source. Only its digest is stored.
    """

    batches: Iterable[pa.Table | BadRow]
    locate: "Callable[[int], str]" = field(default=_by_number)
    loose_names: bool = False
    request: str | None = None


def field_id(*path: str) -> str:
    return json.dumps(path)


def path_of(column: str) -> Path | None:
    """The inverse of `field_id`; None for a column that the provider adds."""
    return tuple(json.loads(column)) if column.startswith("[") else None


def string_field(name: str) -> pa.Field:
    return pa.field(name, pa.string())


def cell_field(name: str, decimal_comma: DecimalComma = "unlikely") -> pa.Field:
    return pa.field(name, pa.string(), metadata={CELL_KEY: decimal_comma})


def typed_field(name: str, postgres_type: str) -> pa.Field:
    """`postgres_type` is spelt as PostgreSQL's `format_type` does, or is `timestamp` or `timestamptz`."""
    return pa.field(name, pa.string(), metadata={TYPE_KEY: postgres_type})
