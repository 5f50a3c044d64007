"""Finds the header among the first rows of a table, and turns its cells into distinct field names."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import count

from airflow_provider_flows.errors import DataError
from airflow_provider_flows.normalize.naming import loose_key

log = logging.getLogger(__name__)

SAMPLE_ROWS = 60
MAX_TITLE_ROWS = 25
_VALUE = re.compile(r"[-+($€£]*\d[\d.,:/ TZ+-]*[%)]?|(?i:true|false)")
_YEAR = re.compile(r"(19|20)\d\d")

Row = Sequence[str]


def filled_cells(row: Row) -> list[str]:
    return list(filter(None, map(str.strip, row)))


def is_value(cell: str) -> bool:
    """Whether a cell looks like a number, a date or a boolean, as opposed to a label."""
    return bool(_VALUE.fullmatch(cell.strip()))


def are_alike(cells: Sequence[str]) -> bool:
    """Whether the cells could be one column of values, or of codes such as `A1` and `A2`."""
    patterns = {_pattern(cell) for cell in cells}
    return all(map(is_value, cells)) or (len(patterns) == 1 and "0" in patterns.pop())


@dataclass(frozen=True)
class HeaderGuess:
    """Which of the sampled rows is the header.

    :param alternative: The index of a later row that is just as likely.
    :param looks_like_data: Whether the row is so like those below it that the table may have no header.
    """

    index: int
    alternative: int | None = None
    looks_like_data: bool = False

    def confirm(self, name: str, unit: str, number_of: Callable[[int], int]) -> None:
        """Fail if the guess is ambiguous, and log it if it skips rows. `number_of` gives a row's number in the file."""
        number = number_of(self.index)
        if self.alternative is not None:
            other = number_of(self.alternative)
            raise DataError(
                f"The header of {name} could be {unit} {number} or {other}. "
                f"Say which with header_row={number} or header_row={other}."
            )
        if self.looks_like_data:
            raise DataError(
                f"{name} {unit} {number} looks like data rather than a header. Give header_row=False if there is no "
                f"header, or header_row={number} if this is it."
            )
        if self.index:
            log.info("The header of %s is %s %d. If it is not, give header_row=.", name, unit, number)


def find_header(rows: Sequence[Row]) -> HeaderGuess:
    """Take the first filled row for the header, unless a wider row below it is clearly the header under a title.

    A data row that was taken for the header would silently lose the rows above it, so doubt is reported.
    """
    widths = [len(filled_cells(row)) for row in rows]
    first = next((index for index, width in enumerate(widths) if width), 0)
    alternative = None
    for index in reversed(range(first + 1, min(len(rows), first + MAX_TITLE_ROWS + 1))):
        if widths[index] <= max(widths[:index]):
            continue
        candidate = _HeaderCandidate(rows, index)
        if not candidate.starts_a_table():
            continue
        if candidate.is_certain():
            return HeaderGuess(index)
        if candidate.is_possible():
            alternative = index
    return HeaderGuess(first, alternative, _looks_like_data(rows[first], rows[first + 1 :]))


def is_row_of_units(row: Row, below: Sequence[Row]) -> bool:
    """Whether the first row under the header goes on with it, as `,kg,EUR` does above `Tea,2,7.50`."""
    if len(below) < 2 or any(map(is_value, row)):
        return False
    labels = [cell for index, cell in enumerate(row) if cell.strip() and _holds_only_values(below, index)]
    lacks_an_id = not row[0].strip() and all(each[0].strip() for each in below)
    return lacks_an_id and 2 * len(labels) > len(filled_cells(row))


def _looks_like_data(row: Row, below: Sequence[Row]) -> bool:
    """Whether no cell of the row labels a column of values, and one is written like the values below it.

    Years are usual labels, and so are whole numbers such as sizes, except in the first column. So is a rising series
    such as `25%,50%,75%`.
    """
    if not any(map(is_value, row)):
        return False
    cells = {index: cell.strip() for index, cell in enumerate(row) if _holds_only_values(below, index)}
    is_numbered_from_zero = len(row) > 1 and list(row) == [str(index) for index in range(len(row))]
    is_series = _rises(row) and not all(map(_rises, below))
    if is_numbered_from_zero or is_series or not all(map(is_value, cells.values())):
        return False
    return any(
        _pattern(cell) in map(_pattern, _column(below, index))
        for index, cell in cells.items()
        if not _YEAR.fullmatch(cell) and (index == 0 or not cell.isdigit())
    )


def _rises(row: Row) -> bool:
    """Whether the cells after the first are three or more that are written alike, in ascending order."""
    cells = filled_cells(row[1:])
    return len(cells) > 2 and len(set(map(_pattern, cells))) == 1 and cells == sorted(set(cells))


def _pattern(value: str) -> str:
    return re.sub(r"\d+", "0", value)


def _column(rows: Sequence[Row], index: int) -> list[str]:
    return filled_cells([row[index] for row in rows if index < len(row)])


def _holds_only_values(rows: Sequence[Row], index: int) -> bool:
    cells = _column(rows, index)
    return bool(cells) and all(map(is_value, cells))


class _HeaderCandidate:
    """A row that is wider than all above it, so that those may be titles. Widths count filled cells."""

    def __init__(self, rows: Sequence[Row], index: int) -> None:
        self._row = rows[index]
        self._above = [filled_cells(row) for row in rows[:index]]
        self._below = [row for row in rows[index + 1 :] if any(map(str.strip, row))]
        self._width = len(filled_cells(self._row))
        self._title_width = max(map(len, self._above))
        self._follows_blank_row = not self._above[-1]

    def starts_a_table(self) -> bool:
        """One long row among short ones is a bad row, so at least half of the rows below must be as wide."""
        as_wide = sum(len(row) >= self._width for row in self._below)
        return 2 * as_wide >= len(self._below)

    def is_certain(self) -> bool:
        if self._title_width == 1:
            return self._follows_blank_row or self._labels_values() or (self._is_all_labels() and self._width > 2)
        has_data_above = any(is_value(cells[0]) for cells in self._above if cells)
        stands_out = self._follows_blank_row or self._width >= 2 * self._title_width
        return self._labels_values() and stands_out and not has_data_above

    def is_possible(self) -> bool:
        is_far_wider = self._width > 3 * self._title_width
        return self._labels_values() or (self._is_all_labels() and self._follows_blank_row) or is_far_wider

    def _is_all_labels(self) -> bool:
        """A year counts as a label, except in the first column."""
        first, *others = filled_cells(self._row)
        return not is_value(first) and all(_YEAR.fullmatch(cell) or not is_value(cell) for cell in others)

    def _labels_values(self) -> bool:
        """Whether the row is all labels, and one of them has only numbers or dates below it."""
        words = [index for index, cell in enumerate(self._row) if cell.strip() and not is_value(cell)]
        return self._is_all_labels() and any(_holds_only_values(self._below, index) for index in words)


class FieldNames:
    """Names the fields of one load. Headers that differ between files only in case or spacing get the same name."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, ...], list[str]] = defaultdict(list)

    def for_header(self, header: Row) -> list[str]:
        """Give a different name for each cell."""
        own_names = _distinct_names(header)
        taken = set(own_names)
        names = []
        for name in own_names:
            similar = self._known[loose_key((name,))]
            if name not in similar:
                name = next((each for each in similar if each not in taken), name)
            if name not in similar:
                similar.append(name)
            taken.add(name)
            names.append(name)
        return names


def repeated_names(header: Row, names: Sequence[str]) -> dict[str, str]:
    """For the name of each cell that repeats an earlier one, give the name of the first."""
    first: dict[str, str] = {}
    originals = {
        name: first.setdefault(cell.strip(), name) for cell, name in zip(header, names, strict=True) if cell.strip()
    }
    return {name: original for name, original in originals.items() if name != original}


def _distinct_names(header: Row) -> list[str]:
    """An empty cell is named by its position, and a repeated one gets a number. Neither takes another cell's name."""
    written = [cell.strip() for cell in header]
    taken, seen = set(written), set()
    names = []
    for position, cell in enumerate(written, 1):
        if not cell:
            name = _free_name(f"column_{position}", taken)
        elif cell in seen:
            name = _free_name(cell, taken)
        else:
            name = cell
        seen.add(cell)
        taken.add(name)
        names.append(name)
    return names


def _free_name(stem: str, taken: Collection[str]) -> str:
    if stem not in taken:
        return stem
    numbered = (f"{stem}_{number}" for number in count(2))
    return next(name for name in numbered if name not in taken)
