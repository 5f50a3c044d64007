"""The Arrow code of the `ToTimestamp` step. Arrow reads the plain values in bulk, and Python each of the others."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_flows.normalize.arrow import as_text, keep_where, only_matching, with_column
from airflow_provider_flows.normalize.conversion import scalar
from airflow_provider_flows.normalize.parsers import TIMESTAMPTZ, TypeParser
from airflow_provider_flows.normalize.patterns import ISO_DATE, ISO_TIMESTAMP
from airflow_provider_flows.steps.base import reject_rows
from airflow_provider_flows.steps.time_formats import iso_converter

_NAIVE = pa.timestamp("us")
_AWARE = pa.timestamp("us", "UTC")
_WITHOUT_ZONE = TypeParser("timestamp", f"{ISO_DATE}|{ISO_TIMESTAMP}", _NAIVE)
# Arrow knows no daylight saving time after 2037.
_YEARS_ARROW_KNOWS = r"(?:19|20[0-2]|203[0-6]).*"
# This also has the compact and the week forms of ISO 8601, and the abbreviation of a zone.
_ISO_PARTS = re.compile(
    r"(?P<day>\d{4}-\d\d-\d\d|\d{8}|\d{4}-?W\d\d-?\d)(?:[T ](?P<time>\d\d(?::?\d\d(?::?\d\d(?:[.,]\d+)?)?)?))?"
    r" ?(?:(?P<name>[A-Z]{1,5})|(?P<offset>[+-]\d\d(?::?[0-5]\d){0,2}))?",
    re.ASCII | re.IGNORECASE,
)


class _InvalidTimestamp(Exception):
    """Its message is the reason for a bad row."""


class _Parsed(NamedTuple):
    timestamp: datetime
    abbreviation: str | None  # of a zone other than UTC, such as `EST`

    @property
    def states_zone(self) -> bool:
        return bool(self.timestamp.tzinfo or self.abbreviation)


class TimestampReader:
    """Reads one column in the batches of one load. The arguments are those of `ToTimestamp`."""

    def __init__(
        self,
        column: str,
        formats: Sequence[str] = (),
        from_timezone: str | None = None,
        to_timezone: str | None = None,
        ambiguous: str | None = None,
    ) -> None:
        self._column = column
        self._formats = formats
        self._from_timezone = from_timezone
        self._to_timezone = to_timezone
        self._ambiguous = ambiguous
        self._converters = [iso_converter(format_) for format_ in formats or ["iso"]]
        # Whether the values are instants. Where no option says so, the first value decides.
        self._is_aware = True if from_timezone or to_timezone else None

    def apply(self, batch: pa.Table) -> pa.Table:
        values = self.read(batch)
        return with_column(batch, pa.field(self._column, values.type), values)

    def read(self, batch: pa.Table) -> pa.Array:
        """Return the column's timestamps. Blanks become null, and other values are rejected."""
        column = batch[self._column]
        text = pc.utf8_trim_whitespace(as_text(column))
        text = keep_where(text, pc.not_equal(text, scalar("")))
        converters = [iso_converter("iso")] if pa.types.is_temporal(column.type) else self._converters
        by_format = [convert(text) for convert in converters]
        if self._is_aware is None:
            self._is_aware = _first_states_zone(by_format)
        values = self._read_in_bulk(pc.coalesce(*by_format)).cast(self._arrow_type)
        unread = pc.and_(text.is_valid(), values.is_null())
        if unread.true_count:
            rest, reasons = self._read_each([iso.filter(unread) for iso in by_format])
            values = pc.replace_with_mask(values, unread, rest)
            reject_rows(pc.and_(unread, values.is_null()), reasons, self._column)
        return pa.nulls(len(values)) if self._is_aware is None else values

    @property
    def _arrow_type(self) -> pa.DataType:
        return _AWARE if self._is_aware and not self._to_timezone else _NAIVE

    def _read_in_bulk(self, iso: pa.Array) -> pa.Array:
        """Return null for each value that needs a closer look."""
        if not self._is_aware:
            return _parse_or_null(iso, _WITHOUT_ZONE)
        iso = only_matching(iso, _YEARS_ARROW_KNOWS)
        instants = _parse_or_null(iso, TIMESTAMPTZ)
        try:
            if self._from_timezone and instants.null_count > iso.null_count:
                local = _parse_or_null(iso, _WITHOUT_ZONE)
                # The two differ only for a time that the clocks skipped or repeated.
                earliest, latest = (
                    pc.assume_timezone(local, self._from_timezone, ambiguous=side, nonexistent=side).cast(_AWARE)
                    for side in ("earliest", "latest")
                )
                instants = pc.if_else(pc.equal(earliest, latest).fill_null(scalar(False)), earliest, instants)
            if self._to_timezone:
                return pc.local_timestamp(instants.cast(pa.timestamp("us", self._to_timezone)))
        except pa.ArrowInvalid:  # Python knows the zone and the system does not.
            return pa.nulls(len(iso), _NAIVE)
        return instants

    def _read_each(self, by_format: Sequence[pa.Array]) -> tuple[pa.Array, list[str]]:
        """Return the timestamps, with null for each invalid value, and the reasons for those."""
        timestamps: list[datetime | None] = []
        reasons = []
        for candidates in zip(*(iso.to_pylist() for iso in by_format), strict=True):
            try:
                timestamps.append(self._read_one(candidates))
            except _InvalidTimestamp as error:
                timestamps.append(None)
                reasons.append(str(error))
        return pa.array(timestamps, self._arrow_type), reasons

    def _read_one(self, candidates: Iterable[str | None]) -> datetime:
        parsed = _parse_first(candidates)
        if parsed is None:
            if not self._formats:
                raise _InvalidTimestamp(
                    "it is not a valid date or time in the format ISO 8601 (give ToTimestamp its format)"
                )
            formats = " or ".join("ISO 8601" if each == "iso" else repr(each) for each in self._formats)
            raise _InvalidTimestamp(f"it is not a valid date or time in the format {formats}")
        if not self._is_aware:
            if parsed.states_zone:
                raise _InvalidTimestamp("it states a zone, and earlier values do not (give theirs with from_timezone)")
            return parsed.timestamp
        try:
            instant = (parsed.timestamp if parsed.timestamp.tzinfo else self._localize(parsed)).astimezone(UTC)
            if self._to_timezone:
                return instant.astimezone(ZoneInfo(self._to_timezone)).replace(tzinfo=None)
        except OverflowError:
            raise _InvalidTimestamp("it falls outside the years 1 to 9999") from None
        return instant

    def _localize(self, parsed: _Parsed) -> datetime:
        """Place a time that has no offset in `from_timezone`."""
        zone, name = self._from_timezone, parsed.abbreviation
        if zone is None:
            problem = f"{name} may stand for several zones" if name else "it does not state its zone"
            raise _InvalidTimestamp(f"{problem} (give that with from_timezone, such as 'UTC' or 'America/New_York')")
        earlier, later = (parsed.timestamp.replace(tzinfo=ZoneInfo(zone), fold=fold) for fold in (0, 1))
        if earlier.timestamp() > later.timestamp():
            raise _InvalidTimestamp(f"that time does not exist in {zone}, where clocks went forward")
        options = [each for each in (earlier, later) if name in (None, each.tzname())]
        if not options:
            raise _InvalidTimestamp(f"{zone} was on {earlier.tzname()} at that time, not on {name}")
        if options[0].timestamp() != options[-1].timestamp() and not self._ambiguous:
            raise _InvalidTimestamp(f"that time comes twice in {zone} (choose with ambiguous='earlier' or 'later')")
        return options[-1] if self._ambiguous == "later" else options[0]


def _first_states_zone(by_format: Sequence[pa.Array]) -> bool | None:
    """Say whether the first valid value states its zone, or return None if there is no valid value."""
    for row in zip(*by_format, strict=True):
        if parsed := _parse_first(each.as_py() for each in row):
            return parsed.states_zone
    return None


def _parse_or_null(iso: pa.Array, parser: TypeParser) -> pa.Array:
    try:
        return parser.parse(parser.read(iso))
    except pa.ArrowInvalid:
        return pa.nulls(len(iso), parser.arrow_type)


def _parse_first(candidates: Iterable[str | None]) -> _Parsed | None:
    """Parse the first valid one among the ISO 8601 texts that the formats made of a value."""
    for iso in candidates:
        parts = _ISO_PARTS.fullmatch(iso or "")
        if not parts:
            continue
        name = (parts["name"] or "").upper()
        offset = "Z" if name in ("Z", "UTC", "GMT") else parts["offset"] or ""
        try:
            timestamp = datetime.fromisoformat(f"{parts['day']}T{parts['time'] or '00'}{offset}")
        except ValueError:
            continue
        return _Parsed(timestamp, name if name and not offset else None)
    return None
