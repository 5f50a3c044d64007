"""Reads CSV and TSV. Arrow parses each block of regular rows, and any other block is split row by row."""

import codecs
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import compress

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from airflow_provider_flows.errors import DataError
from airflow_provider_flows.formats.base import NamedStream, NumberedBatch, location
from airflow_provider_flows.formats.csv_dialect import CsvRow
from airflow_provider_flows.formats.csv_header import CsvHeader, read_header
from airflow_provider_flows.formats.headers import FieldNames, are_alike, filled_cells, is_value
from airflow_provider_flows.formats.options import FormatOptions
from airflow_provider_flows.formats.tabular import CellBlock, CellTable, MalformedRow, read_table
from airflow_provider_flows.formats.text import TextBuffer, count_lines
from airflow_provider_flows.normalize.arrow import contiguous, text_bytes
from airflow_provider_flows.normalize.batches import BadRow
from airflow_provider_flows.normalize.conversion import array_of, scalar
from airflow_provider_flows.normalize.excerpts import excerpt

_INCHES = re.compile(r'(?<!\d)\d\d?"')


def read_csv(
    file: NamedStream, options: FormatOptions, names: FieldNames, default_delimiter: str = ","
) -> Iterator[NumberedBatch | BadRow]:
    """`default_delimiter` applies if neither the options nor the first rows show one."""
    text = TextBuffer(file, options.encoding)
    header = read_header(text, options, default_delimiter)
    if header is None:
        return

    def read_again() -> Iterator[CellBlock]:
        text = TextBuffer(file, options.encoding)
        read_header(text, options, default_delimiter)
        return _BodyParser(text, header, options).blocks()

    blocks = _BodyParser(text, header, options).blocks()
    decimal_commas = [header.decimal_comma] * len(header.cells)
    table = CellTable(file.name, "line", header.cells, decimal_commas, blocks, read_again)
    yield from read_table(table, options, names)


def read_tsv(file: NamedStream, options: FormatOptions, names: FieldNames) -> Iterator[NumberedBatch | BadRow]:
    return read_csv(file, options, names, default_delimiter="\t")


class _BodyParser:
    """Parses the rows below the header."""

    def __init__(self, text: TextBuffer, header: CsvHeader, options: FormatOptions) -> None:
        self._text = text
        self._dialect = header.dialect
        self._width = len(header.cells)
        self._quotes_delimiters = header.quotes_delimiters
        # A user who names the quote says that the file uses it properly.
        self._suspects_stray_quotes = options.quote is None and self._width > 1

    def blocks(self) -> Iterator[CellBlock]:
        """A thread parses each block while the caller works on the one before.

        The file is read in the caller's thread, where a task's timeout can interrupt it.
        """
        with ThreadPoolExecutor(1, "flows-csv") as thread:
            block = self._parse()
            while not self._text.at_end:
                self._text.read_more()
                next_block = thread.submit(self._parse)
                yield block
                block = next_block.result()
            yield block

    def _parse(self) -> CellBlock:
        lines = self._text.complete_lines()
        return self._parse_with_arrow(lines) or self._parse_row_by_row(lines)

    def _parse_with_arrow(self, lines: bytes) -> CellBlock | None:
        """Give None if Arrow would refuse the lines, or might misread them."""
        data = self._dialect.regular_prefix(lines)
        leaves_last_row_open = self._text.at_end and len(data) < len(lines)
        if not data or leaves_last_row_open or data.startswith(codecs.BOM_UTF8):  # Arrow would drop that mark.
            return None
        try:
            columns = self._arrow_columns(data)
        except pa.ArrowInvalid:
            return None
        first_line, rows = self._text.line, len(columns[0])
        self._text.consume(len(data))
        lines_read = self._text.line - first_line
        if lines_read == rows and data.endswith((b"\n", b"\r")):
            numbers = pa.arange(first_line, first_line + rows)
        else:
            numbers = self._number_multiline_rows(data, columns, first_line)
        if self._dialect.padded:
            return CellBlock.from_text([pc.ascii_ltrim(column, " ") for column in columns], numbers)
        return CellBlock(columns, numbers)

    def _number_multiline_rows(self, data: bytes, columns: list[pa.Array], first_line: int) -> pa.Array:
        """Give the line on which each row starts, where cells hold line breaks, and check the rows that have any."""
        heights = pa.repeat(scalar(1), len(columns[0]))
        for column in columns:
            if count_lines(text_bytes(column)):
                breaks = pc.count_substring_regex(column, r"\r\n?|\n").cast(pa.int64())
                heights = pc.add(heights, breaks.fill_null(scalar(0)))
        starts = pc.subtract(pc.cumulative_sum(heights), heights)
        lines = data.splitlines(keepends=True)
        is_multiline = pc.greater(heights, scalar(1))
        multiline_starts, multiline_heights = starts.filter(is_multiline), heights.filter(is_multiline)
        for start, height in zip(multiline_starts.to_pylist(), multiline_heights.to_pylist(), strict=True):
            self._check_for_stray_quotes(first_line + start, lines[start : start + height])
        return pc.add(starts, scalar(first_line))

    def _arrow_columns(self, data: bytes) -> list[pa.Array]:
        names = [str(number) for number in range(self._width)]
        table = csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            csv.ParseOptions(
                delimiter=self._dialect.delimiter,
                quote_char=self._dialect.quote or False,
                escape_char=self._dialect.escape or False,
                newlines_in_values=True,
                ignore_empty_lines=False,
            ),
            csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        return [contiguous(column) for column in table.columns]

    def _parse_row_by_row(self, lines: bytes) -> CellBlock:
        rows, numbers, malformed = [], [], []
        line, end = self._text.line, 0
        for row in self._dialect.split(lines, at_end=self._text.at_end):
            if row.height > 1:
                self._check_for_stray_quotes(line, lines[end : row.end].splitlines(keepends=True))
            if len(row.cells) == self._width and not row.has_broken_quoting:
                rows.append(row.cells)
                numbers.append(line)
            elif filled_cells(row.cells):
                malformed.append(MalformedRow(line, row.cells, self._describe_fault(row)))
            line += row.height
            end = row.end
        self._text.consume(end)
        columns = [array_of([row[index] for row in rows], str) for index in range(self._width)]
        return CellBlock.from_text(columns, array_of(numbers, int), malformed)

    def _check_for_stray_quotes(self, first_line: int, lines: list[bytes]) -> None:
        """Refuse a row of several lines if they look like rows of their own.

        In a file that does not quote, `"Big mug` and a later `Monitor 27"` make one valid cell of the rows between.
        No number of bad rows covers that, since it is not known which reading is right.
        """
        if self._suspects_stray_quotes and self._look_like_rows(lines):
            raise DataError(
                f"The quote that opens at {location(self._text.name, 'line', first_line)} closes only on line "
                f"{first_line + len(lines) - 1:,}, and the lines between look like rows of their own. Nothing was "
                """written. Give quote=False if quotes are text in this file, or quote='"' if that is one cell."""
            )

    def _look_like_rows(self, lines: list[bytes]) -> bool:
        delimiter = self._dialect.delimiter
        if lines[-1].count(delimiter.encode()) != self._width - 1:
            return False
        rows = [line.decode().split(delimiter) for line in lines if line.strip(b" \r\n")]
        is_full = [len(row) == self._width for row in rows]
        if not (is_full[0] and 2 * sum(is_full) > len(rows)):  # A bad row between must not hide it.
            return False
        if delimiter == "\t":
            return True
        # Other delimiters also occur in text, as in `1,"Main Street` followed by `Springfield, IL"`.
        first, *others = (row[0] for row in rows)
        lacks_ids = is_value(first) and not any(map(is_value, others))
        cells = next(self._dialect.split(b"".join(lines), at_end=True)).cells
        text = "".join(cell for cell in cells if "\n" in cell or "\r" in cell)
        is_prose = not self._dialect.padded and text.count(delimiter) == text.count(f"{delimiter} ")
        if lacks_ids or is_prose:
            return False
        columns = zip(*compress(rows, is_full), strict=True)
        signs = [any(map(are_alike, columns)), len(rows) > 2, any(map(_INCHES.search, rows[-1]))]
        return sum(signs) >= (2 if self._quotes_delimiters else 1)

    def _describe_fault(self, row: CsvRow) -> str:
        delimiter = self._dialect.delimiter
        text = excerpt(delimiter.join(row.cells))
        if row.has_broken_quoting:
            return (
                f"a quote is not closed, or one inside a quoted cell is not doubled, in {text} "
                "(give escape='\\\\' if a backslash escapes quotes, or quote=False if quotes are text)"
            )
        return (
            f"it has {len(row.cells):,} cells where the header has {self._width:,} columns, in {text} "
            "(if the file is right, check delimiter=, quote=, escape=, header_row= and skip_footer=; "
            f"the delimiter is taken to be {delimiter!r})"
        )
