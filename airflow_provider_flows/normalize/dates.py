"""Dates as people write them in files, such as `14.03.2026`, `3/14/2026 2:30 PM` and `14 Mar 2026`."""

import re
from datetime import date, time
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_flows.normalize.arrow import all_match, map_distinct, text_bytes
from airflow_provider_flows.normalize.conversion import scalar
from airflow_provider_flows.normalize.patterns import ISO_DATE, ISO_TIME

# The names are always English, whereas those of the `calendar` module follow the worker's locale.
_MONTH_NAMES = "january february march april may june july august september october november december".split()  # noqa: SIM905
MONTH_NUMBERS = {written: number for number, name in enumerate(_MONTH_NAMES, 1) for written in (name, name[:3])}

# Years far from the present are more likely to be part of a code, though databases often write 9999 for "never".
_YEAR = r"(?:(?:1[7-9]|2[01])\d\d|9999)"
_MONTH = rf"(?i:{'|'.join(MONTH_NUMBERS)}|sept)\.?"
_FORMS = (
    ISO_DATE,
    rf"\d\d?/\d\d?/{_YEAR}",
    rf"\d\d?\.\d\d?\.{_YEAR}",
    rf"\d\d?-\d\d?-{_YEAR}",
    rf"{_YEAR}/\d\d?/\d\d?",
    rf"{_YEAR}\.\d\d\.\d\d",  # `2026.1.5` is a version number.
    rf"{_YEAR}年\d\d?月\d\d?日",
    rf"\d\d?\.?[ /-]{_MONTH},?[ /-]{_YEAR}",
    rf"{_MONTH} \d\d?,? {_YEAR}",
)
LOCAL_DATE = f"(?:{'|'.join(_FORMS)})"
LOCAL_TIME = r"(?:T|,? )\d\d?:\d\d(?::\d\d(?:\.\d{1,6})?)?(?: ?[AaPp][Mm])?"


def to_iso(text: pa.Array, *, dayfirst: bool) -> pa.Array:
    """Rewrite values that match `LOCAL_DATE`, with or without `LOCAL_TIME`, as ISO 8601. Invalid ones become null."""
    day_to_iso = partial(_day_to_iso, dayfirst=dayfirst)
    if b":" not in text_bytes(text):
        return map_distinct(day_to_iso, text)
    # A column has far fewer distinct days and times of day than distinct timestamps, so the two are converted apart.
    days, times = pc.extract_regex(text, f"^(?P<day>.*?)(?P<time>{LOCAL_TIME})?$").flatten()
    if not all_match(times, ISO_TIME):
        times = map_distinct(_time_to_iso, times)
    return pc.binary_join_element_wise(map_distinct(day_to_iso, days), times, scalar(""))


def _day_to_iso(text: str, *, dayfirst: bool) -> str | None:
    numbers = re.findall(r"\d+", text)
    if name := re.search(r"[A-Za-z]{3}", text):
        day, year = numbers
        month = MONTH_NUMBERS[name[0].lower()]
    elif len(numbers[0]) == 4:
        year, month, day = numbers
    elif dayfirst:
        day, month, year = numbers
    else:
        month, day, year = numbers
    try:
        return date(int(year), int(month), int(day)).isoformat()
    except ValueError:
        return None


def _time_to_iso(text: str) -> str | None:
    if not text:
        return ""
    clock = text.strip("T, AaPpMm")
    hours, rest = clock.split(":", 1)
    hour = int(hours)
    if text[-1] in "Mm":
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + (12 if text[-2] in "Pp" else 0)
    try:
        return f"T{time.fromisoformat(f'{hour:02}:{rest}')}"
    except ValueError:
        return None
