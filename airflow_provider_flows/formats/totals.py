"""Tells whether the last row of a table holds the totals of the rows above it, which would count everything twice.

The sums decide, since a label can be in any language. But in a table of 100, 200 and 300 the last number is a sum by
chance. So the sums and the look of the row each earn points, and it takes `_ENOUGH_POINTS` to call it a row of totals.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from airflow_provider_flows.formats.headers import Row, are_alike, filled_cells, is_value

_ENOUGH_POINTS = 3
_MAX_POINTS_FOR_A_SUM = 5

# A word only tips the balance where a table is too short for its sums to convince.
_TOTAL_WORD = re.compile(
    r"\b(?:(?:grand |sub)?total(?:[seit]|es|en)?|totaal|sum(?:m?a|me)?|som(?:m?a|me)|(?:ins)?gesamt(?:summe)?|razem"
    r"|celkem|spolu|összesen|yhteensä|i alt|toplam|ukupno|jumlah|итого|всего|разом|σύνολο|المجموع|الإجمالي"
    r"|[合総總总][計计]|합계|총계)\b",
    re.IGNORECASE,
)
# Digits with their separators, between signs, currency symbols or short units: `-1,234.50`, `($5)`, `CHF 1'200`.
_NUMBER = re.compile(
    r"(?P<before>(?:[A-Z]{3} |[A-Z]{1,2}\$)?\W*?)(?P<digits>[.,]?\d[\d.,'\s]*)(?P<after>\W*[^\W\d]{0,3}\.?)"
)
_LONGEST_NUMBER = 64
_DECIMAL_MARKS = ".,"
_MINUS_SIGNS = frozenset("-(\N{MINUS SIGN}")


def has_number(row: Row) -> bool:
    return any(map(_is_number, row))


def is_total_row(row: Row, above: Sequence[Row], read_all_above: Callable[[], Iterable[Row]] | None) -> bool:
    """Judge `row` by the rows just above it.

    :param read_all_above: If `above` is only the end of the table, this reads the table again up to `row`.
    """
    look = _RowLook(row, above)
    if look.is_plainly_a_total:
        return True
    sums = [_ColumnSum(index, row[index], mark) for index in look.number_columns for mark in _DECIMAL_MARKS]
    if read_all_above is None:
        return _count_points(look, sums, above) >= _ENOUGH_POINTS
    if not (look.is_labelled or look.towers_above()):  # This spares an ordinary large file a second read.
        return False
    return _count_points(look, sums, read_all_above()) >= _ENOUGH_POINTS


class _RowLook:
    """How a row differs from the rows above it, apart from any sums."""

    def __init__(self, row: Row, above: Sequence[Row]) -> None:
        self._row = [cell.strip() for cell in row]
        self._columns = [[cell.strip() for cell in column] for column in zip(*above, strict=True)]
        self._label = filled_cells(row)[0]
        self.number_columns = [index for index, cell in enumerate(self._row) if _is_number(cell)]
        self._has_total_word = any(_TOTAL_WORD.fullmatch(cell.rstrip(" :")) for cell in self._row)
        self.is_labelled = self._has_total_word or bool(_TOTAL_WORD.search(self._label)) or self._label.endswith(":")

    @property
    def is_plainly_a_total(self) -> bool:
        """Such a row counts even if its numbers do not add up, as when they include subtotals or hidden rows."""
        _, *others = filled_cells(self._row)
        is_unlike_the_rest = self._has_gap() or self._has_label_among_values()
        if not (self._has_total_word and is_unlike_the_rest and others and all(map(is_value, others))):
            return False
        # Some of the other words are names too, such as Soma.
        return "total" in self._label.lower() or any(self._exceeds(index, 1) for index in self.number_columns)

    @property
    def least_terms(self) -> int:
        """A number that equals the only one above it is a sum only under a clear label."""
        return 1 if self._has_total_word or (self.is_labelled and self._has_gap()) else 2

    def points(self) -> int:
        points = int(self._has_gap()) + int(self._has_label_among_values())
        if self.is_labelled:
            return points + 2
        return points - 3 if self._starts_like_the_rest() else points

    def towers_above(self) -> bool:
        """Whether at least half of the row's numbers are over twice as large as any above them."""
        towering = sum(self._exceeds(index, 2) for index in self.number_columns)
        return towering > 0 and 2 * towering >= len(self.number_columns)

    def _exceeds(self, index: int, factor: int) -> bool:
        """Whether the row's number in a column is over `factor` times as large as any above it."""
        for mark in _DECIMAL_MARKS:
            size = abs(_parse_number(self._row[index], mark) or 0)
            if all(size > factor * abs(_parse_number(cell, mark) or 0) for cell in self._columns[index]):
                return True
        return False

    def _starts_like_the_rest(self) -> bool:
        """Whether the first cell is an id, a code like those above it, or one more letter of a list."""
        column = [*self._columns[0], self._row[0]]
        is_letter = all(len(cell) == 1 and cell.isascii() for cell in column)
        return is_value(self._row[0]) or are_alike(column) or is_letter

    def _has_gap(self) -> bool:
        """Whether a cell is empty or holds a filler such as `---`, in a column that is otherwise filled."""
        pairs = zip(self._row, self._columns, strict=True)
        return any(_is_filler(cell) and not any(map(_is_filler, column)) for cell, column in pairs)

    def _has_label_among_values(self) -> bool:
        column = self._columns[self._row.index(self._label)]
        return not is_value(self._label) and all(map(is_value, column))


@dataclass
class _ColumnSum:
    """The sum of one column, read with one decimal mark, against the cell that may be its total."""

    index: int
    total_cell: str
    decimal_mark: str
    value: float = 0.0
    terms: int = 0
    largest_term: float = 0.0

    def add(self, row: Row) -> None:
        if term := _parse_number(row[self.index], self.decimal_mark):
            self.value += term
            self.terms += 1
            self.largest_term = max(self.largest_term, abs(term))

    def matches(self, least_terms: int) -> bool:
        total = _parse_number(self.total_cell, self.decimal_mark)
        if not total or self.terms < least_terms:
            return False
        # A report adds up exact amounts and then rounds each, so fractions need not add up to the last digit.
        return math.isclose(total, self.value, rel_tol=1e-12 if self.value.is_integer() else 1e-4)

    @property
    def shape(self) -> tuple[int, float]:
        """It is the same for columns that are multiples of each other, as quantities and their prices are."""
        return self.terms, round(self.largest_term / abs(self.value), 6)

    def points(self) -> int:
        is_small = abs(self.value) < 10 or abs(self.value) <= self.largest_term
        is_counting = self.terms == 2 and math.isclose(abs(self.value), 1.5 * self.largest_term)  # as 100, 200, 300
        return 1 if is_small or is_counting else min(self.terms, _MAX_POINTS_FOR_A_SUM)


def _count_points(look: _RowLook, sums: Sequence[_ColumnSum], rows: Iterable[Row]) -> int:
    for row in rows:
        for each in sums:
            each.add(row)
    # Where both decimal marks fit, the first stands for the column.
    matching = {each.index: each for each in reversed(sums) if each.matches(look.least_terms)}.values()
    if not matching:
        return 0
    # Columns of one shape add up by one and the same chance, so only the best of them counts.
    by_shape = {each.shape: each.points() for each in sorted(matching, key=_ColumnSum.points)}
    points = look.points() + sum(by_shape.values())
    if len(by_shape) > 1 and any(abs(each.value) >= 100 for each in matching):  # It would take two chances at once.
        points += 1
    if not look.is_labelled:  # A labelled row may hold averages beside its sums.
        points -= len(look.number_columns) - len(matching)
    return points


def _is_number(cell: str) -> bool:
    """Whether the cell is a number other than zero. A total of zero says nothing either way."""
    return any(_parse_number(cell, mark) for mark in _DECIMAL_MARKS)


def _parse_number(cell: str, decimal_mark: str) -> float | None:
    """Read a number as a report prints it."""
    match = _NUMBER.fullmatch(cell.strip()) if len(cell) <= _LONGEST_NUMBER else None
    if match is None or match["digits"].count(decimal_mark) > 1:
        return None
    number = float(re.sub(rf"[^\d{decimal_mark}]", "", match["digits"]).replace(",", "."))
    return -number if _MINUS_SIGNS.intersection(match["before"] + match["after"]) else number


def _is_filler(cell: str) -> bool:
    return not any(character.isalnum() for character in cell)
