"""Prints text and tables for people. Data is never read as markup, and its control codes never reach the terminal."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.text import Text

_WIDTH_WITHOUT_TERMINAL = 160
_UNLIMITED_WIDTH = 100_000
_GAP = "   "


class Screen:
    """The standard output of a command."""

    def __init__(self) -> None:
        self._console = Console(markup=False, emoji=False, highlight=False)
        self._width = self._console.width if self._console.is_terminal else _WIDTH_WITHOUT_TERMINAL
        self._console.width = _UNLIMITED_WIDTH  # Rich would break the lines of a wide table.
        self._is_empty = True

    def heading(self, text: str) -> None:
        if not self._is_empty:
            self._console.print()
        self.line(text, "bold")

    def line(self, text: str, style: str = "") -> None:
        self._console.print(Text(escape_control_codes(text), style))
        self._is_empty = False

    def table(self, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Print a table. None is an empty cell, integers align to the right, and a `Text` keeps its style.

        Rich's own `Table` would take a second for a thousand rows.
        """
        values = [[Text(escape_control_codes(header), "bold") for header in headers], *rows]
        cells = [[_cell(value) for value in row] for row in values]
        widths = _widths(cells)
        is_numeric = [any(isinstance(value, int) for value in column) for column in zip(*values, strict=True)]
        lines = [_aligned(row, widths, is_numeric) for row in cells]
        lines.insert(1, Text(("-" if self._console.options.ascii_only else "─") * _total_width(widths)))
        self._console.print(Text("\n").join(lines))
        self._is_empty = False

    def fits(self, rows: Sequence[Sequence[object]]) -> bool:
        """Return whether a table of these rows is narrow enough for the screen."""
        return _total_width(_widths([[_cell(value) for value in row] for row in rows])) <= self._width


def _widths(cells: Sequence[Sequence[Text]]) -> list[int]:
    return [max(cell.cell_len for cell in column) for column in zip(*cells, strict=True)]


def _total_width(widths: Sequence[int]) -> int:
    return sum(widths) + len(_GAP) * (len(widths) - 1)


def _aligned(row: Sequence[Text], widths: Sequence[int], is_numeric: Sequence[bool]) -> Text:
    line = Text()
    for cell, width, to_the_right in zip(row, widths, is_numeric, strict=True):
        padding = " " * (width - cell.cell_len)
        line.append(padding if to_the_right else "").append(cell).append(_GAP if to_the_right else padding + _GAP)
    line.rstrip()
    return line


def escape_control_codes(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def format_seconds(seconds: float) -> str:
    """Write a length of time roughly, such as `4.2m`."""
    for size, unit in ((86400, "d"), (3600, "h"), (60, "m")):
        if seconds >= size:
            return f"{seconds / size:.1f}{unit}"
    return f"{seconds:.1f}s"


def _cell(value: object) -> Text:
    if isinstance(value, Text):
        return value
    if isinstance(value, int):
        return Text(f"{value:,}")
    return Text("" if value is None else escape_control_codes(str(value)))
