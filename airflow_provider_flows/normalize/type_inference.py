"""Type inference: a column gets the one type that all of its values allow, whatever their order.

Each text column starts with every parser that its source permits, and each batch rules out those that do not fit.
"""

import re
from collections.abc import Iterable, Sequence
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_flows.log import quote_value
from airflow_provider_flows.normalize.arrow import (
    ArrowColumn,
    all_match,
    as_text,
    first_where,
    known_type,
    matches,
    max_length,
    text_bytes,
    trimmed,
)
from airflow_provider_flows.normalize.batches import (
    CellFormat,
    cell_field,
    cell_format,
    decimal_comma_of,
    declared_type,
    get_metadata,
    is_mixed,
    typed_field,
    with_metadata,
)
from airflow_provider_flows.normalize.parsers import (
    BOOLEAN,
    COMMA,
    DATE,
    GROUPED_POINT,
    INTEGER,
    LOCAL_DATE,
    LOCAL_DATE_OR_TIMESTAMP,
    LOCAL_TIMESTAMP,
    POINT,
    TIMESTAMP,
    TIMESTAMPTZ,
    TypeParser,
)
from airflow_provider_flows.normalize.patterns import ISO_DATE, SHORTEST_NUMBER
from airflow_provider_flows.normalize.types import (
    FLOAT_TYPES,
    INTEGER_TYPES,
    NUMERIC_TYPES,
    TEMPORAL_TYPES,
    base_type,
    widen,
)

# Text that fits the parser on the left also fits those on the right, with the same values.
_IMPLIED = {
    INTEGER: (POINT, GROUPED_POINT, COMMA),
    POINT: (GROUPED_POINT,),
    DATE: tuple(LOCAL_DATE.values()),
    TIMESTAMP: tuple(LOCAL_TIMESTAMP.values()),
}
_INFERRED_TYPE = b"flows.inferred"
_INFERRED_COMMA = b"flows.inferred_comma"

# Leading zeros do not count, and each digit may have a decimal mark or a group separator after it.
_SHORT_NUMBER = r" *-?[0.,]{0,30}(?:\d[., ]?){1,18}(?:[eE][+-]?\d{1,3})? *"
_LIKE_A_NUMBER = r"[-+(\x{2212}\p{Sc} ]*\d+(?:[,\pZ]\d{3})*(?:[.,]\d+)?(?:[-)%]| ?\p{Sc}| \pL{1,4})?"
# Text that starts like one of these is probably a date. Each has the advice that would type it.
_LIKE_A_DATE = (
    (
        r"\d{1,4}[/.-]\d\d?[/.-]\d{4}\b|\d{4}[/.]\d\d?[/.]\d|\d\d?/\d\d?/\d\d\b|\d\d?[ -][A-Za-z]{3,9}[ -]\d\d",
        "a ToTimestamp step with its format",
    ),
    (ISO_DATE + r"[T ][\d:]+\.\d{7}", "types= with timestamp or timestamptz, which keep six decimal places"),
    (r"\d{4}-\d\d-\d\d($|[T ]\d)", "a ToTimestamp step, or types="),
)


def _all_parsers(cells: CellFormat | None) -> list[TypeParser]:
    """Return the parsers to try, narrowest first. `cells` is None for strings, which are never numbers."""
    parsers = [DATE, TIMESTAMP, TIMESTAMPTZ]
    if cells:
        parsers += [BOOLEAN, *_number_parsers(cells)]
        parsers += _date_parsers(cells, LOCAL_DATE) + _date_parsers(cells, LOCAL_TIMESTAMP)
    return parsers


def _number_parsers(cells: CellFormat | None) -> list[TypeParser]:
    if cells is None:
        return [INTEGER, POINT]
    if cells.decimal_comma == "never":
        return [INTEGER, POINT, GROUPED_POINT]
    if cells.decimal_comma == "always":
        return [INTEGER, COMMA]
    return [INTEGER, POINT, GROUPED_POINT, COMMA]


def _date_parsers(cells: CellFormat | None, by_dayfirst: dict[bool, TypeParser]) -> list[TypeParser]:
    if cells is None or cells.dayfirst is None:
        return list(by_dayfirst.values())
    return [by_dayfirst[cells.dayfirst]]


def _readable(text: pa.Array, parsers: Sequence[TypeParser]) -> pa.Array:
    """Say for each value whether any of the parsers reads it."""
    return reduce(pc.or_, (parser.read(text).is_valid() for parser in parsers))


class TextInference:
    """Finds the parser that fits all the text of one column that came in one format."""

    def __init__(self, cells: CellFormat | None, parsers: Sequence[TypeParser]) -> None:
        self._decimal_comma = cells.decimal_comma if cells else None
        self.candidates = list(parsers)
        self._first_value: str | None = None
        self._number_with_mark: str | None = None  # It has a point or a comma.
        self._date_with_two_readings: str | None = None
        self._mismatch: str | None = None  # It says which value kept a column that looks typed from being so.

    def observe(self, text: pa.Array) -> None:
        """Rule out the parsers that do not fit these values, at least one of which is not null."""
        if not self.candidates:
            return
        if self._decimal_comma:
            text = trimmed(text)
        before, is_first_batch = self.candidates, self._first_value is None
        if is_first_batch:
            # One value rules out most parsers, which spares Arrow from compiling their patterns.
            first = self._first_value = text.drop_null()[0].as_py()
            self.candidates = [parser for parser in before if re.fullmatch(parser.pattern, first, re.ASCII)]
        fitting: list[TypeParser] = []
        for parser in self.candidates:
            if any(parser in _IMPLIED.get(other, ()) for other in fitting) or parser.fits(text):
                fitting.append(parser)
        self.candidates = fitting
        if fitting:
            self._look_for_ambiguity(text)
        else:
            self._mismatch = self._number_mismatch(text, before, is_first_batch) or self._date_mismatch(text, before)

    @property
    def parser(self) -> TypeParser | None:
        """The parser that reads the column, or None if it is text."""
        if self.candidates and not (self.has_ambiguous_numbers or self._has_ambiguous_dates):
            return self.candidates[0]
        return None

    @property
    def number_parser(self) -> TypeParser:
        """The parser for the column's numbers, even if some of its values are none."""
        if self.parser and self.parser.type in NUMERIC_TYPES:
            return self.parser
        return {"always": COMMA, "never": GROUPED_POINT}.get(self._decimal_comma or "", POINT)

    @property
    def has_ambiguous_numbers(self) -> bool:
        """Whether the values are numbers whose decimal mark only the user can tell."""
        if self._number_with_mark is None or self._decimal_comma == "always" or COMMA not in self.candidates:
            return False
        if POINT in self.candidates:
            return self._decimal_comma == "likely"
        return GROUPED_POINT in self.candidates or self._decimal_comma == "unlikely"

    @property
    def _has_ambiguous_dates(self) -> bool:
        return self._date_with_two_readings is not None and len(self.candidates) > 1

    @property
    def hint(self) -> str | None:
        """Why a column that looks typed is text, and what would type it."""
        if self.has_ambiguous_numbers:
            return f"{self._number_with_mark!r} can be read in two ways. Say which with decimal='.' or decimal=','"
        if self._has_ambiguous_dates:
            return (
                f"{self._date_with_two_readings!r} can be read in two ways. Say which with dayfirst=True or "
                "dayfirst=False, or with a ToTimestamp step"
            )
        return self._mismatch

    def _look_for_ambiguity(self, text: pa.Array) -> None:
        narrowest = self.candidates[0]
        if self._number_with_mark is None and COMMA in self.candidates and narrowest is not INTEGER:
            self._number_with_mark = first_where(text, matches(text, ".*[.,].*"))
        is_local_date = narrowest.type in TEMPORAL_TYPES and narrowest.rewrite is not None
        if self._date_with_two_readings is None and is_local_date and len(self.candidates) == 2:
            day_first, month_first = (parser.read(text) for parser in self.candidates)
            self._date_with_two_readings = first_where(text, pc.not_equal(day_first, month_first))

    def _number_mismatch(self, text: pa.Array, before: Sequence[TypeParser], is_first_batch: bool) -> str | None:
        parsers = [parser for parser in before if parser.type == "numeric"]
        if not parsers or (is_first_batch and not _look_like_numbers(text)):
            return None
        value = quote_value(_value_to_blame(text, parsers))
        return (
            f"it has values such as {value}, which is no plain number. If they are codes, pin it to text with types=. "
            "To make it a number, use null_values, or Replace and ToNumber steps"
        )

    def _date_mismatch(self, text: pa.Array, before: Sequence[TypeParser]) -> str | None:
        first = self._first_value or ""
        advice = next((advice for pattern, advice in _LIKE_A_DATE if re.match(pattern, first)), None)
        if advice is None:
            return None
        parsers = [each for each in before if each.type in TEMPORAL_TYPES and re.fullmatch(each.pattern, first)]
        if not parsers:
            return f"not all of its values, such as {first!r}, read as one type exactly. To type it, use {advice}"
        value = quote_value(_value_to_blame(text, parsers))
        options = "null_values, dayfirst" if parsers[0].rewrite else "null_values"
        return f"not all of its values, such as {value}, read as one type exactly. To type it, use {options}, {advice}"


def _look_like_numbers(text: pa.Array) -> bool:
    sample = text.drop_null()[:100]
    # The second pattern is slow to compile, so the first rules out columns of words.
    return all(pc.mean(matches(sample, pattern)).as_py() >= 0.5 for pattern in ("[^A-Za-z].*", _LIKE_A_NUMBER))


def _value_to_blame(text: pa.Array, parsers: Sequence[TypeParser]) -> str | None:
    """Return the first value that no parser reads. If there is none, the formats are mixed: blame the rarer one."""
    text = text.drop_null()
    unreadable = first_where(text, pc.invert(_readable(text, parsers)))
    if unreadable is not None:
        return unreadable
    failures = min((parser.read(text).is_null() for parser in parsers), key=lambda failed: failed.true_count)
    return first_where(text, failures)


class ColumnProfile:
    """What the batches of a load have shown about one column."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._fields: list[pa.Field] = []
        self._known_type: str | None = None
        # The files of one load may write numbers differently, so the text of each format is judged apart.
        self._texts: dict[CellFormat | None, TextInference] = {}
        # The same, for only those values that the type in `expect` can read.
        self._expected_texts: dict[CellFormat | None, TextInference] | None = None
        self._colliding_key: str | None = None
        self.has_arrays = False
        self._has_long_numbers = False
        self._has_extreme_timestamps = False

    def observe(self, field: pa.Field, values: pa.Array) -> None:
        if field.type == pa.null():
            return
        type_ = known_type(field)
        if not any(field.equals(seen, check_metadata=True) for seen in self._fields):
            self._fields.append(field)
            self._known_type = widen(self._known_type, type_)
        if type_ == "jsonb" or (is_mixed(field) and pc.any(pc.starts_with(values, "[")).as_py()):
            self.has_arrays = True
        may_be_numbers = type_ == "numeric"
        if type_ is None and values.null_count < len(values):
            cells = cell_format(field)
            if cells not in self._texts:
                self._texts[cells] = TextInference(cells, _all_parsers(cells))
            self._texts[cells].observe(values)
            may_be_numbers = any(parser.type == "numeric" for parser in self._texts[cells].candidates)
        if may_be_numbers and not self._has_long_numbers:
            self._has_long_numbers = _has_long_numbers(as_text(values))
        if pa.types.is_timestamp(field.type) and not self._has_extreme_timestamps:
            self._has_extreme_timestamps = _has_extreme_timestamps(values)

    def use_as_key(self, columns: Iterable[ArrowColumn]) -> None:
        """Make the column text if its cells could be different keys that are equal numbers, as `1.1` and `1.10` are."""
        if self.type != "numeric":
            return
        example, are_padded_integers = None, True
        for field, values in columns:
            if cell_format(field):
                numbers = trimmed(self.standardize(field, values, "numeric"))
                example = example or first_where(values, pc.invert(matches(numbers, SHORTEST_NUMBER)))
                are_padded_integers = are_padded_integers and all_match(numbers, r"-?\d+\.0")
        # A data frame writes all integers of a column as `1.0` once one of them is missing. They are the same keys.
        self._colliding_key = None if are_padded_integers else example

    def expect(self, type_: str, columns: Iterable[ArrowColumn]) -> None:
        """Read the column again, knowing that it is bound for `type_` though not all of its values allow that.

        A single `n/a` rules out every parser. The other values still have to show whether `1.234` has a decimal point,
        and whether `03/04/2026` is in March.
        """
        is_numeric = base_type(type_) in NUMERIC_TYPES
        if self.type != "text" or not (is_numeric or base_type(type_) in TEMPORAL_TYPES):
            return
        self._expected_texts = {}
        for field, values in columns:
            cells, text = cell_format(field), trimmed(as_text(values))
            if is_numeric:
                parsers = _number_parsers(cells)
            else:
                parsers = _date_parsers(cells, LOCAL_DATE_OR_TIMESTAMP)
                text = text.filter(pc.invert(pc.match_substring_regex(text, f"^{ISO_DATE}")))
            text = text.filter(_readable(text, parsers))
            if len(text):
                self._expected_texts.setdefault(cells, TextInference(cells, parsers)).observe(text)

    @property
    def _readings(self) -> dict[CellFormat | None, TextInference]:
        return self._texts if self._expected_texts is None else self._expected_texts

    @property
    def type(self) -> str | None:
        """The column's PostgreSQL type, or None while it has held only nulls."""
        if self._colliding_key is not None:
            return "text"
        inferred = (text.parser.type if text.parser else "text" for text in self._texts.values())
        return reduce(widen, inferred, self._known_type)

    @property
    def number_type(self) -> str | None:
        """After `expect` with a numeric type, the type of those values that are numbers."""
        return reduce(widen, (text.number_parser.type for text in (self._expected_texts or {}).values()), None)

    @property
    def ambiguity(self) -> str | None:
        """If the column holds numbers whose decimal mark only the user can tell, the hint that says so."""
        return next((text.hint for text in self._readings.values() if text.has_ambiguous_numbers), None)

    @property
    def hint(self) -> str | None:
        """Why a column that looks typed is text, and what would type it."""
        if self._colliding_key is not None:
            return (
                f"it is a key, and as a number {self._colliding_key!r} would equal a key that is written differently. "
                "If such keys are the same, pin the column to numeric with types="
            )
        return next((text.hint for text in self._texts.values() if text.hint), None)

    @property
    def has_local_dates(self) -> bool:
        """Whether the column holds dates or timestamps that are not all ISO 8601."""
        return self.type in TEMPORAL_TYPES and any(text.parser and text.parser.rewrite for text in self._texts.values())

    def standardize(self, field: pa.Field, values: pa.Array, type_: str) -> pa.Array:
        """Rewrite the numbers or dates of one batch as PostgreSQL reads them for a column of `type_`."""
        inference = self._readings.get(cell_format(field))
        if inference is None or field.type != pa.string() or known_type(field) not in (None, "text"):
            return values
        if base_type(type_) in NUMERIC_TYPES:
            return inference.number_parser.standardize(values)
        if base_type(type_) in TEMPORAL_TYPES and inference.parser and inference.parser.type in TEMPORAL_TYPES:
            return inference.parser.standardize(values)
        return values

    def is_plain(self, type_: str) -> bool:
        """Say whether Arrow can read every value as `type_`, exactly as PostgreSQL would."""
        if self.type is None or type_ == "text":
            return True
        if type_ == "numeric":
            types = {self.type, *map(known_type, self._fields)}
            return types <= {None, *INTEGER_TYPES, "numeric"} and not self._has_long_numbers
        if type_ in FLOAT_TYPES:  # A real that is widened in binary gains digits: 0.1 becomes 0.10000000149.
            return all(known_type(field) == type_ for field in self._fields)
        if type_ != "jsonb" and any(declared_type(field) for field in self._fields):
            return False
        return self.type == type_ and not self._has_extreme_timestamps

    @property
    def field(self) -> pa.Field:
        """One field for the column in all batches. It records what was inferred, for the steps to use."""
        type_ = self.type
        if type_ is None and len(self._fields) != 1:
            return pa.field(self._name, pa.string())
        is_dates = type_ in TEMPORAL_TYPES and all(map(cell_format, self._fields))
        if len(self._fields) > 1 and not is_dates:
            return typed_field(self._name, type_ or "text")
        field = self._fields[0]
        if type_ in (None, "text") or known_type(field):
            return field
        return self._with_inferred(field, str(type_))

    def _with_inferred(self, field: pa.Field, type_: str) -> pa.Field:
        parsers = {text.parser for text in self._texts.values()}
        # A step may drop the very rows that showed whether the day comes first.
        orders = [first for first in (True, False) if parsers & {LOCAL_DATE[first], LOCAL_TIMESTAMP[first]}]
        if len(orders) == 1:
            field = cell_field(field.name, decimal_comma_of(field) or "unlikely", orders[0])
        if type_ in NUMERIC_TYPES:
            field = with_metadata(field, _INFERRED_COMMA, "always" if COMMA in parsers else "never")
        return with_metadata(field, _INFERRED_TYPE, type_)


def _has_long_numbers(numbers: pa.Array) -> bool:
    """Say whether any number has more digits than an int64 holds, a huge exponent, or a form such as `NaN` or `+1`."""
    is_simple = not text_bytes(numbers.drop_null()).translate(None, b"0123456789-., ")
    return not ((is_simple and max_length(numbers) <= 18) or all_match(numbers, _SHORT_NUMBER))


def _has_extreme_timestamps(timestamps: pa.Array) -> bool:
    """Say whether any is near the ends of an int64 of microseconds, which some writers use for infinity."""
    limit = 2**62 // {"s": 10**6, "ms": 10**3}.get(timestamps.type.unit, 1)
    return any(abs(end or 0) > limit for end in pc.min_max(timestamps.view(pa.int64())).as_py().values())


def inferred_type(field: pa.Field) -> str:
    """Return the type that a `ColumnProfile.field` would be stored as, without its length or precision."""
    return base_type(known_type(field) or get_metadata(field, _INFERRED_TYPE) or "text")


def inferred_comma(field: pa.Field) -> str | None:
    """Return how likely a comma is to be the decimal mark of a `ColumnProfile.field`, given all of its values."""
    if known_type(field) in NUMERIC_TYPES:
        return "never"
    return get_metadata(field, _INFERRED_COMMA) or decimal_comma_of(field)
