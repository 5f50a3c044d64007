"""Reads the top of a delimited file, to learn its dialect and find its header."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from airflow_provider_flows.errors import DataError
from airflow_provider_flows.formats.csv_dialect import CsvDialect, CsvRow
from airflow_provider_flows.formats.headers import SAMPLE_ROWS, HeaderGuess, Row, filled_cells, find_header
from airflow_provider_flows.formats.options import FormatOptions
from airflow_provider_flows.formats.text import TextBuffer, line_at
from airflow_provider_flows.normalize.batches import DecimalComma

# Of two delimiters that fit equally well the earlier wins, since it is less likely to be in the text by chance.
_DELIMITERS = "\t;|,"
_SAMPLE_BYTES = 1 << 16
# Excel reads a first line such as `sep=;` as naming the delimiter.
_SEP_LINE = re.compile(rb'"?sep=([\t -~])"?(?:\r\n?|\n)', re.IGNORECASE)
_BLANK_LINES = re.compile(rb"\s*[\r\n]")
_COMMA_FRACTION = re.compile(r" *-?\d+(\.\d{3})*,\d\d? *")
_OTHER_FORMATS = ("<!doctype", "<html", "<?xml", '{"', '[{"')


@dataclass(frozen=True)
class CsvHeader:
    """What the top of a file shows.

    :param cells: One for each column. All are empty if there is no header.
    :param quotes_delimiters: Whether a cell has the delimiter inside quotes, which shows that the file does quote.
    """

    dialect: CsvDialect
    cells: Row
    decimal_comma: DecimalComma
    quotes_delimiters: bool


def read_header(text: TextBuffer, options: FormatOptions, default_delimiter: str) -> CsvHeader | None:
    """Leave `text` at the first row of data. Give None for an empty file."""
    delimiter = options.delimiter
    if sep_line := _SEP_LINE.match(text.data):
        delimiter = delimiter or sep_line[1].decode()
        text.consume(sep_line.end())
    _skip_to_line(text, options.header_row or None)

    while (sample := _best_sample(text, options, delimiter, default_delimiter)) is None:
        if text.at_end:
            return None
        text.read_more()
    if options.header_row is False:
        return sample.as_header([""] * len(sample.header.cells))

    def line_of(index: int) -> int:
        return text.line + sum(row.height for row in sample.rows[:index])

    _check_header(text.name, line_of(sample.guess.index), sample.header)
    sample.guess.confirm(text.name, "line", line_of)
    text.consume(sample.header.end)
    return sample.as_header(sample.header_as_wide_as_rows())


@dataclass(frozen=True)
class _Sample:
    """The first rows of a file, as one dialect splits them."""

    dialect: CsvDialect
    rows: list[CsvRow]
    guess: HeaderGuess

    @property
    def header(self) -> CsvRow:
        return self.rows[self.guess.index]

    def has_several_columns(self) -> bool:
        return len(self._table[0]) > 1

    def score(self) -> tuple[float, int]:
        """The best dialect makes the most rows as wide as the header, and then skips the fewest."""
        table = self._table
        regular_share = sum(len(row) == len(table[0]) for row in table) / len(table)
        return regular_share, -self.guess.index

    def is_padded(self) -> bool:
        labels = [cell for cell in self.header.cells[1:] if cell]
        return bool(labels) and all(label.startswith(" ") for label in labels)

    def as_header(self, cells: Row) -> CsvHeader:
        plain_rows = (row for row in self.rows if row.height == 1 and not row.has_broken_quoting)
        quotes_delimiters = any(self.dialect.delimiter in cell for row in plain_rows for cell in row.cells)
        return CsvHeader(self.dialect, cells, self._decimal_comma(), quotes_delimiters)

    def _decimal_comma(self) -> DecimalComma:
        """A `12,5` in one column also makes a `1.200` in another ambiguous."""
        if self.dialect.delimiter == ",":
            return "unlikely"
        has_comma_fraction = any(_COMMA_FRACTION.fullmatch(cell) for row in self.rows for cell in row.cells)
        return "likely" if has_comma_fraction or self.dialect.delimiter == ";" else "possible"

    def header_as_wide_as_rows(self) -> Row:
        """Some programs end the header with a delimiter but not the rows, and some do the reverse."""
        header, *rows = self._table
        widths = {len(row) for row in rows}
        if widths == {len(header) + 1} and len(rows) > 1 and not any(row[-1] for row in rows):
            return [*header, ""]
        if widths == {len(header) - 1} and not header[-1]:
            return header[:-1]
        return header

    @cached_property
    def _table(self) -> list[Row]:
        """The header and the filled rows below it. Of two possible headers, this takes the later."""
        header, *rows = self.rows[self.guess.alternative or self.guess.index :]
        return [header.cells, *(row.cells for row in rows if filled_cells(row.cells))]


def _skip_to_line(text: TextBuffer, number: int | None) -> None:
    """Move to that line, or without a number to the first that is not blank."""
    while number and text.line < number and (text.data or not text.at_end):
        _, next_line = line_at(text.data)
        if next_line < len(text.data) or text.at_end:
            text.consume(next_line)
        else:
            text.read_more()
    if blank := _BLANK_LINES.match(text.data):
        text.consume(blank.end())
    is_empty_file = text.line == 1
    if number and not is_empty_file and (text.line != number or not text.data):
        raise DataError(f"header_row={number}, and {text.name} has nothing on that line. Lines count from 1.")


def _best_sample(
    text: TextBuffer, options: FormatOptions, delimiter: str | None, default_delimiter: str
) -> _Sample | None:
    """Try each delimiter that the file may have. Give None until enough has been read to judge by."""
    if not text.at_end and len(text.data) < _SAMPLE_BYTES:
        return None
    lines = text.complete_lines()

    def sample_with(delimiter: str, *, padded: bool = False) -> _Sample | None:
        dialect = CsvDialect(delimiter, options.quote_character, options.escape, padded=padded)
        rows = list(islice(dialect.split(lines, at_end=text.at_end), SAMPLE_ROWS))
        if not rows:
            return None
        guess = find_header([row.cells for row in rows]) if options.header_row is None else HeaderGuess(0)
        sample = _Sample(dialect, rows, guess)
        return sample_with(delimiter, padded=True) if sample.is_padded() and not padded else sample

    candidates = [delimiter] if delimiter else [each for each in _DELIMITERS if each.encode() in lines]
    tables = [sample for sample in map(sample_with, candidates) if sample and sample.has_several_columns()]
    if tables:
        return max(tables, key=_Sample.score)
    return sample_with(delimiter or default_delimiter)


def _check_header(name: str, line: int, header: CsvRow) -> None:
    if any("\0" in cell for cell in header.cells):
        raise DataError(f"The header of {name} has NUL bytes. Check format=, and give encoding= if it is UTF-16.")
    if header.has_broken_quoting:
        raise DataError(
            f"The header at {name} line {line} opens a quote that it does not close. "
            "Fix the file, or give quote=False if quotes are text."
        )
    if header.cells[0].lstrip().lower().startswith(_OTHER_FORMATS):
        raise DataError(f"{name} is a web page, XML or JSON, not CSV. Check what was downloaded, and format=.")
