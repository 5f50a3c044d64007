"""The grammar of delimited text. It splits rows one by one, and tells which text Arrow's parser can be given."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow.compute as pc

from airflow_provider_flows.formats.text import count_lines, line_at
from airflow_provider_flows.normalize.conversion import one_value

_MAX_LINES_TO_LOOK_BACK = 1000


class CsvRow(NamedTuple):
    """One row, which takes up `height` lines and ends at the offset `end`.

    A row with broken quoting cannot be split, so its only cell is the line on which it starts.
    """

    cells: list[str]
    end: int
    height: int = 1
    has_broken_quoting: bool = False


class CsvDialect:
    """How a file separates and quotes its cells.

    :param quote: The character that encloses a cell, or None if quotes are text. Inside a cell it is doubled.
    :param escape: A character that makes text of a following quote, delimiter, line break or escape. Before any other
        character it is text itself.
    :param padded: Whether spaces after a delimiter are no part of the cell.
    """

    def __init__(self, delimiter: str, quote: str | None, escape: str | None, *, padded: bool = False) -> None:
        self.delimiter = delimiter
        self.quote = quote
        self.escape = None if escape == quote else escape
        self.padded = padded
        self._special_bytes = [each.encode() for each in (self.quote, self.escape) if each]
        self._grammar = _Grammar(delimiter, self.quote, self.escape, padded)

    def regular_prefix(self, lines: bytes) -> bytes:
        """Give the lines if their quoting is regular, less a last row that goes on past them. Otherwise give none.

        Arrow does not report a quote that is never closed. It silently reads the rows that follow into that cell.
        """
        if self._is_regular(lines):
            return lines
        prefix = self._before_open_quote(lines)
        return prefix if self._is_regular(prefix) else b""

    def split(self, lines: bytes, *, at_end: bool) -> Iterator[CsvRow]:
        """Split complete lines into rows. Unless they are the file's last, stop before a row that goes on past them."""
        start = 0
        while start < len(lines):
            row = self._row_at(lines, start, at_end)
            if row is None:
                return
            yield row
            start = row.end

    def _is_plain(self, text: bytes) -> bool:
        return not any(each in text for each in self._special_bytes)

    def _is_regular(self, lines: bytes) -> bool:
        if self._is_plain(lines):
            return True
        if self.padded:
            return False
        return bool(pc.match_substring_regex(one_value(lines), self._grammar.regular_rows)[0].as_py())

    def _before_open_quote(self, lines: bytes) -> bytes:
        """Cut before the last line that has an odd number of quotes."""
        if self.quote is None:
            return b""
        end = len(lines)
        for _ in range(_MAX_LINES_TO_LOOK_BACK):
            start = lines.rfind(b"\n", 0, max(end - 1, 0)) + 1
            if lines.count(self.quote.encode(), start, end) % 2:
                return lines[:start]
            end = start
        return b""

    def _row_at(self, lines: bytes, start: int, at_end: bool) -> CsvRow | None:
        line, next_line = line_at(lines, start)
        if self._is_plain(line):
            cells = line.decode().split(self.delimiter)
            return CsvRow([cell.lstrip(" ") for cell in cells] if self.padded else cells, next_line)
        cells, offset = [], start
        while cell := self._grammar.cell.match(lines, offset):
            cells.append(self._grammar.text_of(cell))
            offset = cell.end()
            if lines.startswith(self.delimiter.encode(), offset):
                offset += 1
            elif offset == len(lines) and not at_end:  # The last line break was escaped.
                return None
            else:
                _, end = line_at(lines, offset)
                return CsvRow(cells, end, height=count_lines(lines[start:offset]) + 1)
        if not at_end and self._grammar.open_cell.match(lines, offset):
            return None
        return CsvRow([line.decode()], next_line, has_broken_quoting=True)


class _Grammar:
    """The regular expressions of one dialect.

    :ivar cell: Matches one cell, quoted or bare, and nothing if its quoting is broken.
    :ivar open_cell: Matches a quoted cell that is still open where the text ends.
    :ivar regular_rows: An RE2 pattern for text that Arrow reads exactly as `cell` does.
    """

    def __init__(self, delimiter: str, quote: str | None, escape: str | None, padded: bool) -> None:
        # UTF-8 never has the byte FF, so that stands for a character that the dialect does not have.
        q, e, d = (rf"\x{ord(each):02x}" if each else r"\xff" for each in (quote, escape, delimiter))
        ends = rf"{d}\r\n"

        padding = " *+" if padded else ""
        escapable = rf'["{q}{e}{ends}]'
        escaped = rf"{e}(?:\r\n|{escapable})?+"
        opened = rf"{q}(?P<quoted>(?:[^{q}{e}]++|{q}{q}|{escaped})*+)"
        closed = q if delimiter == " " else f"{q} *"
        text = rf"(?:[^{e}{ends}]++|{escaped})*+"
        # A cell such as `"Big" deal` is not quoted. It only starts with a quoted phrase, and stays as written.
        # `"a "b" c"` and `"a \"b\" c"` are quoted cells that were written wrongly, and must not pass for that.
        phrase = rf"{q}[^{q}{ends}]*+(?<!\\){q}(?![\w{q}]){text}(?<!{q})"
        bare = rf"(?P<bare>(?!{q}){text}|{phrase})"
        self.cell = re.compile(rf"{padding}(?:{opened}{closed}(?![^{ends}])|{bare})".encode())
        self.open_cell = re.compile(rf"{padding}{opened}\Z".encode())
        self._escapes_in_quotes = re.compile(rf"(?:{q}(?={q})|{e})({escapable})".encode())
        self._escapes = re.compile(rf"{e}({escapable})".encode())

        # Arrow drops an escape before any character, so only those escapes are regular that are dropped here too.
        dropped = rf"{e}[{q}{e}{d}]"
        regular_quoted = rf"{q}(?:[^{q}{e}]|{q}{q}|{dropped})*{q}"
        regular_bare = rf"(?:[^{q}{e}{ends}]|{dropped})(?:[^{e}{ends}]|{dropped})*"
        regular_cell = rf"(?:{regular_quoted}|{regular_bare})?"
        self.regular_rows = rf"^{regular_cell}(?:[{ends}]{regular_cell})*$"

    def text_of(self, cell: re.Match[bytes]) -> str:
        if cell["quoted"] is None:
            return self._escapes.sub(rb"\1", cell["bare"]).decode()
        return self._escapes_in_quotes.sub(rb"\1", cell["quoted"]).decode()
