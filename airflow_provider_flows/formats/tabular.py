"""What CSV and Excel share: the way from the cells under a header to batches."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_flows.errors import DataError
from airflow_provider_flows.formats.base import NumberedBatch, RowNumbers, as_array, location
from airflow_provider_flows.formats.headers import (
    SAMPLE_ROWS,
    FieldNames,
    Row,
    filled_cells,
    is_row_of_units,
    repeated_names,
)
from airflow_provider_flows.formats.options import FormatOptions
from airflow_provider_flows.formats.totals import has_number, is_total_row
from airflow_provider_flows.log import pluralize
from airflow_provider_flows.normalize.arrow import NULL_TEXT, table_of
from airflow_provider_flows.normalize.batches import BadRow, DecimalComma, cell_field
from airflow_provider_flows.normalize.conversion import scalar
from airflow_provider_flows.normalize.json_shape import MAX_COLUMNS
from airflow_provider_flows.normalize.naming import field_id, replace_nul
from airflow_provider_flows.normalize.repeated_headers import as_repeat_of

log = logging.getLogger(__name__)

STATED_DECIMAL_COMMA: dict[str | None, DecimalComma] = {".": "never", ",": "always"}
# The last row is compared with this many rows above it, to see whether it holds totals.
_COMPARED_ROWS = 50
_UNITS_REASON = "it looks like a second row of the header, such as one of units (give header_row= if it is data)"
_TOTALS_REASON = (
    "it looks like a row of totals, which would count everything twice (leave it out with skip_footer={rows}, or give "
    "skip_footer=0 if it is data)"
)


class MalformedRow(NamedTuple):
    number: int
    cells: Row
    reason: str


@dataclass(frozen=True)
class CellBlock:
    """Consecutive rows of a table. Each column is a string array, in which an empty cell is null."""

    columns: Sequence[pa.Array]
    numbers: pa.Array
    malformed: Sequence[MalformedRow] = ()

    @classmethod
    def from_text(
        cls, columns: Iterable[pa.Array], numbers: RowNumbers, malformed: Sequence[MalformedRow] = ()
    ) -> Self:
        columns = [pc.if_else(pc.equal(each, scalar("")), NULL_TEXT, each) for each in columns]
        return cls(columns, as_array(numbers), malformed)

    def __len__(self) -> int:
        return len(self.numbers) + len(self.malformed)

    def rows(self, start: int = 0, stop: int | None = None) -> dict[int, Row]:
        """Give a slice of the well-formed rows, by their numbers. An empty cell is ''."""
        rows = zip(*([cell or "" for cell in column[start:stop].to_pylist()] for column in self.columns), strict=True)
        return dict(zip(self.numbers[start:stop].to_pylist(), rows, strict=True))

    def all_numbers(self) -> list[int]:
        """Give the numbers of the well-formed and the malformed rows, in order."""
        return sorted([*self.numbers.to_pylist(), *(row.number for row in self.malformed)])

    def filter(self, keep: pa.Array) -> Self:
        columns = [column.filter(keep) for column in self.columns]
        return replace(self, columns=columns, numbers=self.numbers.filter(keep))

    def before(self, number: int) -> Self:
        malformed = [row for row in self.malformed if row.number < number]
        return replace(self.filter(pc.less(self.numbers, scalar(number))), malformed=malformed)

    def reject(self, is_bad: pa.Array, reason: str) -> Self:
        """Move some of the well-formed rows to the malformed ones."""
        if not is_bad.true_count:
            return self
        rejected = [MalformedRow(number, cells, reason) for number, cells in self.filter(is_bad).rows().items()]
        return replace(self.filter(pc.invert(is_bad)), malformed=sorted([*self.malformed, *rejected]))

    def without_blank_rows(self) -> Self:
        is_blank = self._where_all(pc.coalesce(pc.ascii_is_space(column), scalar(True)) for column in self.columns)
        return self.filter(pc.invert(is_blank)) if is_blank.true_count else self

    def equal_to(self, row: Row) -> pa.Array:
        pairs = zip(self.columns, row, strict=True)
        return self._where_all(pc.coalesce(pc.equal(column, scalar(cell)), scalar(not cell)) for column, cell in pairs)

    def _where_all(self, conditions: Iterable[pa.Array]) -> pa.Array:
        """Stop evaluating the conditions once no row is left, which is usually after the first."""
        result = pa.repeat(scalar(True), len(self.numbers))
        for condition in conditions:
            result = pc.and_(result, condition)
            if not result.true_count:
                break
        return result


@dataclass(frozen=True)
class CellTable:
    """A table as a reader found it in a file.

    :param unit: What the row numbers count, such as "line".
    :param header: One cell for each column. All are empty if the table has no header.
    :param decimal_commas: For each column, how likely the file makes it that a comma is the decimal mark.
    :param read_again: Gives the same blocks once more, after all of `blocks` have been read.
    """

    name: str
    unit: str
    header: Row
    decimal_commas: Sequence[DecimalComma]
    blocks: Iterable[CellBlock]
    read_again: Callable[[], Iterable[CellBlock]]


def read_table(table: CellTable, options: FormatOptions, names: FieldNames) -> Iterator[NumberedBatch | BadRow]:
    """Give at least one batch, so that a table without rows still has its columns."""
    if len(filled_cells(table.header)) > MAX_COLUMNS:
        raise DataError(
            f"{table.name} has {len(table.header):,} columns, and a PostgreSQL table holds {MAX_COLUMNS:,}."
        )
    field_names = names.for_header(table.header)
    originals = repeated_names(table.header, field_names)
    fields = []
    for name, decimal_comma in zip(field_names, table.decimal_commas, strict=True):
        field = cell_field(field_id(name), STATED_DECIMAL_COMMA.get(options.decimal, decimal_comma), options.dayfirst)
        fields.append(as_repeat_of(originals.get(name), field))
    for block in _check_footer(table, _check_body(table, options), options.skip_footer):
        for row in block.malformed:
            record = msgspec.json.encode([replace_nul(cell) for cell in row.cells]).decode()
            yield BadRow(location(table.name, table.unit, row.number), None, None, row.reason, record)
        columns = [
            (field, cells)
            for field, label, cells in zip(fields, table.header, block.columns, strict=True)
            if label.strip() or cells.null_count < len(cells)  # A column without a label or a value is only padding.
        ]
        yield NumberedBatch(table_of(columns, len(block.numbers)), table.unit, block.numbers)


def _check_body(table: CellTable, options: FormatOptions) -> Iterator[CellBlock]:
    """Drop blank rows, and reject rows that belong to a header. As data they would turn every column into text."""
    may_start_with_units = options.header_row is None
    for block in map(CellBlock.without_blank_rows, table.blocks):
        if may_start_with_units and len(block.numbers):
            may_start_with_units = False
            first, *below = block.rows(stop=SAMPLE_ROWS).values()
            if is_row_of_units(first, below):
                block = block.reject(pc.equal(block.numbers, block.numbers[0]), _UNITS_REASON)
        if len(filled_cells(table.header)) > 1:
            block = block.reject(block.equal_to(table.header), "it repeats the header, as where files were joined")
        if len(block):
            yield block


def _check_footer(table: CellTable, blocks: Iterable[CellBlock], skip_footer: int | None) -> Iterator[CellBlock]:
    """Drop the footer, and reject a row of totals.

    The last blocks are held back until the table ends, since only then is it known which rows are its last.
    """
    held: deque[CellBlock] = deque()
    rows_to_hold = (skip_footer or 0) + _COMPARED_ROWS + 1
    for block in blocks:
        held.append(block)
        while sum(map(len, held)) - len(held[0]) >= rows_to_hold:
            yield held.popleft()

    end = list(held) or [CellBlock.from_text([pa.nulls(0, pa.string())] * len(table.header), range(0))]
    if skip_footer:
        end = _without_footer(table, end, skip_footer)
    if skip_footer != 0 and (number := _find_total_row(table, end)):
        footer_rows = sum(len(block) - len(block.before(number)) for block in end)
        reason = _TOTALS_REASON.format(rows=(skip_footer or 0) + footer_rows)
        end = [block.reject(pc.equal(block.numbers, scalar(number)), reason) for block in end]
    yield from end


def _without_footer(table: CellTable, end: list[CellBlock], rows: int) -> list[CellBlock]:
    footer = [number for block in end for number in block.all_numbers()][-rows:]
    if not footer:
        return end
    log.info("Skipping %s from %s on.", pluralize(len(footer), "row"), location(table.name, table.unit, footer[0]))
    return [block.before(footer[0]) for block in end]


def _find_total_row(table: CellTable, end: list[CellBlock]) -> int | None:
    """Give the number of a row of totals. This looks at the last row that has a number, since notes may follow it."""
    last_rows = [each for block in end for each in block.rows(-_COMPARED_ROWS).items()][-_COMPARED_ROWS:]
    is_whole_table = len(last_rows) < _COMPARED_ROWS
    while last_rows and not has_number(last_rows[-1][1]):
        last_rows.pop()
    if len(last_rows) < 2:
        return None
    number, row = last_rows.pop()

    def read_all_above() -> Iterator[Row]:
        for block in table.read_again():
            yield from block.before(number).rows().values()

    above = [cells for _, cells in last_rows]
    return number if is_total_row(row, above, None if is_whole_table else read_all_above) else None
