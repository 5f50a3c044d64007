"""Rewrites timestamps of a stated format as ISO 8601. Whether they are valid is for `timestamps` to judge.

Arrow's own strptime is not used: it differs by platform, may roll 30 February over, ignores `%Z` and has no `%f`.
"""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_flows.normalize.arrow import all_match, as_text, keep_where, map_distinct, only_matching
from airflow_provider_flows.normalize.conversion import array_of, scalar
from airflow_provider_flows.normalize.dates import MONTH_NUMBERS
from airflow_provider_flows.normalize.time_codes import expand_shorthands

# It returns null for each value that is not in its format.
IsoConverter = Callable[[pa.Array], pa.Array]

_ZONE = r"(?:UTC|GMT)?[+-]\d\d(?::?\d\d)?|[A-Z]{1,5}"
_PATTERNS = {
    "%Y": r"\d{4}",
    "%y": r"\d\d",
    "%m": r"1[0-2]|0?[1-9]",
    "%b": "|".join(MONTH_NUMBERS),
    "%d": r"3[01]|[12]\d|0?[1-9]",
    "%H": r"2[0-3]|[01]?\d",
    "%I": r"1[0-2]|0?[1-9]",
    "%p": "AM|PM",
    "%M": r"[0-5]?\d",
    "%S": r"[0-5]?\d",
    "%f": r"\d{1,9}",
    "%z": _ZONE,
    "%Z": _ZONE,
    "%a": "[a-z]{3}",
    "%A": "[a-z]{3,6}day",
}
_FULL_YEARS = {f"{year % 100:02}": year for year in range(1969, 2069)}
_HOURS_OF_DAY = {f"{hour % 12 or 12:02}{'am' if hour < 12 else 'pm'}": hour for hour in range(24)}
_ENDS_IN_UTC = re.compile(r"(?<!%)(?:Z|UTC|GMT|\+00:?00)$")
# A Unix time is shifted by this many digits to count microseconds.
_UNIX_SHIFTS = {"unix": 6, "unix_ms": 3}


def iso_converter(format_: str) -> IsoConverter:
    if format_ == "iso":
        return lambda text: keep_where(text, pc.match_substring_regex(text, r"^\d{4}-?[\dW]"))
    if format_ in _UNIX_SHIFTS:
        return partial(_convert_unix, _UNIX_SHIFTS[format_])
    format_ = expand_shorthands(format_)
    # A format that ends in a literal `Z` or `UTC` states the zone of its values.
    zone = "Z" if _ENDS_IN_UTC.search(format_) else ""
    if pattern := _pattern_for(format_):
        return partial(_convert_by_pattern, pattern, zone)
    return partial(map_distinct, partial(_convert_by_strptime, format_, zone))


def _pattern_for(format_: str) -> str | None:
    """Return an RE2 pattern with a named group for each code, or None if the format has a rare code such as `%j`."""
    pattern = ""
    for token in re.findall(r"%.|\s+|.", format_):
        if token in _PATTERNS:
            pattern += f"(?P<{token[1]}>{_PATTERNS[token]})"
        elif token.isspace():
            pattern += r"\s+"
        elif token == "%%" or not token.startswith("%"):
            pattern += rf"\x{{{ord(token[0]):x}}}"
        else:
            return None
    return f"(?i)^{pattern}$"


def _convert_by_pattern(pattern: str, zone: str, text: pa.Array) -> pa.Array:
    groups = pc.extract_regex(text, pattern)
    parts = {field.name: values for field, values in zip(groups.type, groups.flatten(), strict=True)}
    if "y" in parts:
        parts["Y"] = _look_up(parts["y"], _FULL_YEARS)
    if "b" in parts:
        parts["m"] = _look_up(parts["b"], MONTH_NUMBERS)
    if "I" in parts:
        hours = _concatenate(pc.ascii_lpad(parts["I"], 2, "0"), parts["p"])
        parts["H"] = _look_up(hours, _HOURS_OF_DAY)

    def two_digits(code: str, default: str) -> pa.Array | str:
        return pc.ascii_lpad(parts[code], 2, "0") if code in parts else default

    pieces = [parts["Y"], "-", two_digits("m", "01"), "-", two_digits("d", "01")]
    pieces += ["T", two_digits("H", "00"), ":", two_digits("M", "00"), ":", two_digits("S", "00")]
    if "f" in parts:
        pieces += [".", parts["f"]]
    stated_zones = parts.get("z", parts.get("Z"))
    pieces.append(zone if stated_zones is None else map_distinct(_iso_zone, stated_zones))
    return _concatenate(*pieces)


def _concatenate(*pieces: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*(scalar(each) if isinstance(each, str) else each for each in (*pieces, "")))


def _look_up(text: pa.Array, numbers: dict[str, int]) -> pa.Array:
    index = pc.index_in(pc.ascii_lower(text), array_of(list(numbers), str))
    return array_of(list(map(str, numbers.values())), str).take(index)


def _iso_zone(zone: str) -> str:
    """Turn `UTC` into `Z` and `GMT+02:00` into `+02:00`. An abbreviation such as `EST` stays."""
    return re.sub("^(UTC|GMT)", "", zone.upper()) or "Z"


def _convert_by_strptime(format_: str, zone: str, value: str) -> str | None:
    if "%Z" in format_:
        # Python would also accept the name of the worker's own zone, and then forget it.
        value, found = re.subn(r"\b(UTC|GMT)\b", "UTC", value)
        if not found:
            return None
        zone = "Z"
    try:
        return datetime.strptime(value, format_).isoformat() + zone
    except ValueError:
        return None


def _convert_unix(shift: int, text: pa.Array) -> pa.Array:
    if all_match(text, rf"\d{{1,{17 - shift}}}"):
        microseconds = pc.multiply(text.cast(pa.int64()), scalar(10**shift))
        return _concatenate(as_text(microseconds.cast(pa.timestamp("us"))), "Z")

    def convert(value: str) -> str | None:
        try:
            return (
                datetime.fromtimestamp(0, UTC) + timedelta(microseconds=int(Decimal(value).scaleb(shift)))
            ).isoformat()
        except (ArithmeticError, ValueError):
            return None

    return map_distinct(convert, only_matching(text, r"-?\d{1,20}(?:\.\d+)?"))
