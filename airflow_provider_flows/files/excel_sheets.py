"""One sheet of a workbook, with each cell's value as text. calamine holds the whole sheet in memory."""

import logging
from collections.abc import Callable, Iterator
from datetime import date, datetime, timedelta
from itertools import islice
from typing import Any

from airflow_provider_flows.errors import ConfigError, DataError
from airflow_provider_flows.files.cells import Cells, Layout
from airflow_provider_flows.files.headers import SAMPLE_ROWS, Headers, Row, filled, find_header, unclear_header
from airflow_provider_flows.files.options import FileOptions
from airflow_provider_flows.files.places import Piece
from airflow_provider_flows.files.unpacking import File
from airflow_provider_flows.records.source import DecimalComma

try:
    import python_calamine as calamine
except ImportError:
    raise ConfigError("Reading Excel needs an extra: pip install 'airflow-provider-flows[excel]'.") from None

log = logging.getLogger(__name__)

BATCH_CELLS = 200_000


def read_excel(file: File, options: FileOptions, headers: Headers) -> Iterator[Piece]:
    try:
        with calamine.CalamineWorkbook.from_filelike(file.stream) as book:
            sheet = _first_table(file.name, book) if options.sheet is None else _chosen(file.name, book, options.sheet)
    except calamine.CalamineError as error:
        raise DataError(
            f"{file.name} cannot be read as a workbook: {error}. Check that it is whole, has no password and has no "
            "stray cell far from its table, or give its real format=."
        ) from None
    if sheet is None or sheet.start is None:
        return
    unit = f"sheet {sheet.name!r} row"
    number, header = _header(file.name, unit, sheet, options.header_row)
    timed, fractional = _survey(sheet, number)
    # Where no number cell has a fraction, a text cell such as 1.200 may have been typed with either decimal mark.
    commas: list[DecimalComma] = ["unlikely" if index in fractional else "likely" for index in range(sheet.width)]
    # calamine gives a midnight as a date, which would leave a column of timestamps mixed.
    spellers = [_speller(options.decimal or ".", with_time=index in timed) for index in range(sheet.width)]
    yield from Layout(file.name, unit, header, headers, options, commas).batches(_cells(sheet, number, spellers))


def _chosen(name: str, book: Any, wanted: str | int) -> Any:
    names = book.sheet_names
    if wanted not in names and wanted not in range(len(names)):
        raise ConfigError(f"{name} has no sheet {wanted!r}. Its sheets are: {', '.join(map(repr, names))}.")
    return book.get_sheet_by_name(wanted if isinstance(wanted, str) else names[wanted], load_merged_cells=False)


def _first_table(name: str, book: Any) -> Any:
    visible = [
        each.name
        for each in book.sheets_metadata
        if each.visible == calamine.SheetVisibleEnum.Visible and each.typ == calamine.SheetTypeEnum.WorkSheet
    ]
    sheets = (sheet for each in visible if (sheet := _chosen(name, book, each)).start is not None)
    first = next(sheets, None)
    if first is None or len(visible) == 1:
        return first
    if min(first.width, first.height) == 1 and (other := next((each for each in sheets if each.width > 1), None)):
        raise ConfigError(
            f"The first sheet of {name}, {first.name!r}, looks like notes, and {other.name!r} like a table. "
            "Say which to read with sheet=."
        )
    log.info("Reading the sheet %r of %s. Choose another of %s with sheet=.", first.name, name, visible)
    return first


def _header(name: str, unit: str, sheet: Any, header_row: int | None) -> tuple[int, Row]:
    """The header's row number and its cells."""
    if header_row is False:
        return 0, [""] * sheet.width
    skipped = header_row - 1 if header_row else sheet.start[0]
    spell = _speller(".", with_time=False)
    rows = [list(map(spell, row)) for row in islice(_rows(sheet, skipped), 1 if header_row else SAMPLE_ROWS)]
    if not any(map(filled, rows)):
        raise DataError(f"{name} {unit} {skipped + 1} is empty. Give the header's row, from 1, with header_row=.")
    index, rival = find_header(rows)
    if rival:
        raise unclear_header(name, unit, skipped + index + 1, skipped + rival + 1)
    if index:
        log.info("The header of %s is %s %d. If it is not, give header_row=.", name, unit, skipped + index + 1)
    return skipped + index + 1, rows[index]


def _survey(sheet: Any, above: int) -> tuple[set[int], set[int]]:
    """The columns that have a time of day, and those that have a fraction."""
    timed, fractional = set(), set()
    for row in _rows(sheet, above):
        for index, cell in enumerate(row):
            if type(cell) is datetime:
                timed.add(index)
            elif type(cell) is float and not cell.is_integer():
                fractional.add(index)
    return timed, fractional


def _cells(sheet: Any, above: int, spellers: list[Callable[[Any], str]]) -> Iterator[Cells]:
    rows, first = _rows(sheet, above), above + 1
    while batch := list(islice(rows, BATCH_CELLS // sheet.width + 1)):
        texts = [[spell(cell) for spell, cell in zip(spellers, row, strict=True)] for row in batch]
        yield Cells.of_rows(texts, range(first, first + len(batch)))
        first += len(batch)


def _rows(sheet: Any, skipped: int) -> Iterator[list[Any]]:
    return islice(sheet.iter_rows(preserve_errors=True), skipped, None)


def _speller(decimal: str, *, with_time: bool) -> Callable[[Any], str]:
    """Numbers are spelt with the decimal mark of the sheet's text cells, so that one column can hold both."""
    ways: dict[type, Callable[[Any], str]] = {
        float: lambda number: repr(number).removesuffix(".0").replace(".", decimal),
        bool: lambda truth: str(truth).lower(),
        date: lambda day: f"{day} 00:00:00" if with_time else str(day),
        timedelta: _duration,
        calamine.CellError: lambda error: str(error.value),
    }
    return lambda cell: ways.get(type(cell), str)(cell)


def _duration(span: timedelta) -> str:
    hours, rest = divmod(abs(span), timedelta(hours=1))
    return f"{'-' * (span < timedelta())}{hours}{str(rest)[1:]}"
