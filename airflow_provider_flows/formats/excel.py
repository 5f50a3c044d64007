"""Reads one sheet of a workbook, with each cell's value as text. calamine holds the whole sheet in memory."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from itertools import islice

import pyarrow as pa

from airflow_provider_flows.errors import ConfigError, DataError
from airflow_provider_flows.formats.base import NamedStream, NumberedBatch
from airflow_provider_flows.formats.excel_limits import check_sheet_size, check_sheet_span
from airflow_provider_flows.formats.headers import SAMPLE_ROWS, FieldNames, Row, filled_cells, find_header
from airflow_provider_flows.formats.options import FormatOptions
from airflow_provider_flows.formats.tabular import CellBlock, CellTable, read_table
from airflow_provider_flows.normalize.batches import BadRow, DecimalComma
from airflow_provider_flows.normalize.conversion import array_of
from airflow_provider_flows.normalize.flatten import BATCH_CELLS

try:
    from python_calamine import (
        CalamineError,
        CalamineSheet,
        CalamineWorkbook,
        CellError,
        SheetTypeEnum,
        SheetVisibleEnum,
    )
except ImportError:
    raise ConfigError("Reading Excel needs an extra: pip install 'airflow-provider-flows[excel]'.") from None

log = logging.getLogger(__name__)


def read_excel(file: NamedStream, options: FormatOptions, names: FieldNames) -> Iterator[NumberedBatch | BadRow]:
    sheet = _load_sheet(file, options.sheet)
    if sheet is None or sheet.start is None:
        return
    unit = f"sheet {sheet.name!r} row"
    header_row, header = _read_header(file.name, unit, sheet, options.header_row)

    columns = [_SheetColumn(options.decimal or ".") for _ in header]
    for batch in _column_batches(sheet, header_row):
        for column, cells in zip(columns, batch, strict=True):
            column.observe(cells)

    def blocks() -> Iterator[CellBlock]:
        first_row = header_row + 1
        for batch in _column_batches(sheet, header_row):
            numbers = range(first_row, first_row + len(batch[0]))
            yield CellBlock.from_text(map(_SheetColumn.to_text, columns, batch), numbers)
            first_row = numbers.stop

    table = CellTable(
        file.name, unit, header, [column.decimal_comma for column in columns], blocks(), read_again=blocks
    )
    yield from read_table(table, options, names)


def _load_sheet(file: NamedStream, wanted: str | int | None) -> CalamineSheet | None:
    check_sheet_size(file)
    file.stream.seek(0)
    try:
        with CalamineWorkbook.from_filelike(file.stream) as book:
            return _default_sheet(file, book) if wanted is None else _get_sheet(file, book, wanted)
    except CalamineError as error:
        raise DataError(
            f"{file.name} cannot be read as a workbook: {error}. Check that it is whole, has no password and has no "
            "stray cell far from its table, or give its real format=."
        ) from None


def _get_sheet(file: NamedStream, book: CalamineWorkbook, wanted: str | int) -> CalamineSheet:
    names = book.sheet_names
    if wanted not in names and wanted not in range(len(names)):
        raise ConfigError(f"{file.name} has no sheet {wanted!r}. Its sheets are: {', '.join(map(repr, names))}.")
    name = wanted if isinstance(wanted, str) else names[wanted]
    check_sheet_span(file, name)
    return book.get_sheet_by_name(name, load_merged_cells=False)


def _default_sheet(file: NamedStream, book: CalamineWorkbook) -> CalamineSheet | None:
    """Take the first visible sheet that has cells, unless it looks like notes in front of the real table."""
    visible = [
        each.name
        for each in book.sheets_metadata
        if each.visible == SheetVisibleEnum.Visible and each.typ == SheetTypeEnum.WorkSheet
    ]
    sheets = (_get_sheet(file, book, name) for name in visible)
    filled_sheets = (sheet for sheet in sheets if sheet.start is not None)
    first = next(filled_sheets, None)
    if first is None or len(visible) == 1:
        return first
    if first.width == 1 or first.height == 1:
        table = next((sheet for sheet in filled_sheets if sheet.width > 1), None)
        if table is not None:
            raise ConfigError(
                f"The first sheet of {file.name}, {first.name!r}, looks like notes, and {table.name!r} like a table. "
                "Say which to read with sheet=."
            )
    log.info("Reading the sheet %r of %s. Choose another of %s with sheet=.", first.name, file.name, visible)
    return first


def _read_header(name: str, unit: str, sheet: CalamineSheet, header_row: int | None) -> tuple[int, Row]:
    """Give the header's row number and its cells. Without a header, the number is 0 and the cells are empty."""
    if header_row is False:
        return 0, [""] * sheet.width
    first_filled_row = sheet.start[0] + 1 if sheet.start else 1
    first_row = header_row or first_filled_row
    sample = islice(_rows_after(sheet, first_row - 1), 1 if header_row else SAMPLE_ROWS)
    rows = [list(map(_SheetColumn().format_cell, row)) for row in sample]
    if not any(map(filled_cells, rows)):
        raise DataError(f"{name} {unit} {first_row} is empty. Give the header's row, from 1, with header_row=.")
    guess = find_header(rows)
    guess.confirm(name, unit, lambda index: first_row + index)
    return first_row + guess.index, rows[guess.index]


def _rows_after(sheet: CalamineSheet, row_number: int) -> Iterator[Sequence[object]]:
    return islice(sheet.iter_rows(preserve_errors=True), row_number, None)


def _column_batches(sheet: CalamineSheet, header_row: int) -> Iterator[list[Sequence[object]]]:
    """Give the cells below the header in batches, each as a list of columns."""
    rows = _rows_after(sheet, header_row)
    while batch := list(islice(rows, BATCH_CELLS // sheet.width + 1)):
        yield list(zip(*batch, strict=True))


@dataclass
class _SheetColumn:
    """Formats the cells of one column alike, once it has observed them all.

    Numbers get the decimal mark of the sheet's text cells, so that a column can hold both kinds.
    """

    decimal_mark: str = "."
    has_times: bool = False
    has_fractions: bool = False

    def observe(self, cells: Sequence[object]) -> None:
        types = set(map(type, cells))
        if datetime in types:
            self.has_times = True
        if float in types and any(isinstance(cell, float) and not cell.is_integer() for cell in cells):
            self.has_fractions = True

    @property
    def decimal_comma(self) -> DecimalComma:
        """Where no number cell has a fraction, a text cell such as `1.200` may have been typed with either mark."""
        return "unlikely" if self.has_fractions else "likely"

    def to_text(self, cells: Sequence[object]) -> pa.Array:
        return array_of(list(map(self.format_cell, cells)), str)

    def format_cell(self, cell: object) -> str:
        if isinstance(cell, str):
            return cell
        if isinstance(cell, float):
            return str(cell).removesuffix(".0").replace(".", self.decimal_mark)
        if isinstance(cell, bool):
            return "true" if cell else "false"
        if type(cell) is date and self.has_times:  # calamine gives a midnight as a date.
            return f"{cell} 00:00:00"
        if isinstance(cell, timedelta):
            return _format_duration(cell)
        if isinstance(cell, CellError):
            return str(cell.value)
        return str(cell)


def _format_duration(duration: timedelta) -> str:
    """Write it as a spreadsheet does, with hours that go past 24: `26:00:00`."""
    sign = "-" if duration < timedelta() else ""
    hours, rest = divmod(abs(duration), timedelta(hours=1))
    return f"{sign}{hours}:{str(rest).removeprefix('0:')}"
