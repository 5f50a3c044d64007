"""From PostgreSQL's types to Power BI's: which type a column gets, how a value is written, and what does not fit.

All of it is SQL over a value `{v}`, so that no row passes through Python.
"""

import json
import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import psycopg
from psycopg import sql

from airflow_provider_flows.errors import ConfigError, DataError
from airflow_provider_flows.reporting import shown

log = logging.getLogger(__name__)

MAX_COLUMNS = 75


@dataclass(frozen=True)
class Limit:
    breached_by: str
    reason: str
    way_out: str | None  # None where the value is sent all the same


_AS_TEXT = 'or send it as text with types={column: "String"}'
_FINITE = Limit(
    "NOT abs({v}::numeric) < 1.79769313486231e308",
    "is NaN, infinite or too large",
    "Make it NULL in SQL, " + _AS_TEXT,
)
_WHOLE = Limit("{v} <> trunc({v}::numeric)", "is not whole", "Round it in SQL, " + _AS_TEXT)
_INT64 = Limit(
    "{v} NOT BETWEEN -9223372036854775807 AND 9223372036854775806", "is out of range", "Mend it in SQL, " + _AS_TEXT
)
_DECIMAL = Limit("{v} NOT BETWEEN -922337203685477.5807 AND 922337203685477.5807", _INT64.reason, _INT64.way_out)
_PLACES = Limit("min_scale({v}::text::numeric) > 4", "has more than 4 decimal places", _WHOLE.way_out)
_ROUNDS = "CASE WHEN abs({v}) BETWEEN 1e-307 AND 1e308 THEN {v}::float8::numeric <> {v} ELSE {v} <> 0 END"
_ROUNDED = Limit(_ROUNDS, "is rounded to 15 significant digits", None)
# Below 1e11, 15 digits reach the fourth decimal place, so Double loses less than Decimal would.
_DIGITS = Limit(
    f"{{v}} NOT BETWEEN -1e11 AND 1e11 AND {_ROUNDS}",
    "has more digits than any number in Power BI",
    'Round it in SQL, accept 15 significant digits with types={column: "Double"}, ' + _AS_TEXT,
)
_YEARS = Limit(
    "{v} NOT BETWEEN timestamp '1900-01-01' AND timestamp '9999-12-31 23:59:59.999999'",
    "is outside the years 1900 to 9999",
    _FINITE.way_out,
)
_LENGTH = Limit(  # in UTF-16 units, of which a character past U+FFFF takes two
    r"octet_length({v}::text) > 4000 AND length(regexp_replace({v}::text, E'[^\\u0001-\\uFFFF]', '..', 'g')) > 4000",
    "is longer than 4,000 characters",
    "Cut it with left() in SQL, or leave the column out",
)


@dataclass(frozen=True)
class _Kind:
    """A family of PostgreSQL types."""

    json: str
    chosen: dict[str, tuple[Limit, ...]]  # the types that it gets by itself, the best first
    pinned: dict[str, tuple[Limit, ...]]  # further types, or fewer limits, for a column whose type is given


_FIXED: dict[str, tuple[Limit, ...]] = {"Decimal": (_FINITE, _DECIMAL, _PLACES), "Int64": (_FINITE, _WHOLE, _INT64)}
_INTEGER = _Kind("{v}::text", {"Int64": (_INT64,)}, {"Decimal": (_DECIMAL,), "Double": ()})
_FLOAT = _Kind("{v}::text", {"Double": (_FINITE,)}, _FIXED)
_NUMERIC = _Kind(
    "trim_scale({v})::text",
    {"Decimal": _FIXED["Decimal"], "Double": (_FINITE, _DIGITS, _ROUNDED), "Int64": _FIXED["Int64"]},
    {"Double": (_FINITE, _ROUNDED)},
)
_MOMENT = _Kind(r"""to_char({v}::timestamp, E'\\"YYYY-MM-DD"T"HH24:MI:SS.MS"Z"\\"')""", {"DateTime": (_YEARS,)}, {})
_TEXT = _Kind("to_json({v}::text)::text", {"String": (_LENGTH,)}, {})
_KINDS = {
    psycopg.postgres.types[name].oid: kind
    for names, kind in [
        ("int2 int4 int8", _INTEGER),
        ("float4 float8", _FLOAT),
        ("numeric money", _NUMERIC),
        ("date timestamp timestamptz", _MOMENT),
        ("bool", _Kind("{v}::text", {"Boolean": ()}, {})),
    ]
    for name in names.split()
}


class Column:
    """A column of the source, and the types that it may get in Power BI."""

    def __init__(self, position: int, described: psycopg.Column, pinned: str | None, current: str | None) -> None:
        self.name = described.name
        self.alias = sql.Identifier(f"c{position}")
        self._kind = _TEXT if pinned == "String" else _KINDS.get(described.type_code, _TEXT)
        self.value = sql.SQL("{}::numeric" if self._kind is _NUMERIC else "{}").format(self.alias)
        self._types = self._kind.chosen
        if pinned:
            possible = self._kind.chosen | self._kind.pinned
            if pinned not in possible:
                raise ConfigError(
                    f"Column {self.name!r} is {described.type_display}, which cannot be sent as {pinned}. "
                    "Cast it in SQL."
                )
            self._types = {pinned: possible[pinned]}
        # Reports are built on the current type, so it stays for as long as the values fit.
        first = current or ("Double" if (described.scale or 0) > 4 else None)
        self._order = sorted(self._types, key=lambda data_type: data_type != first)
        self.limits = list(dict.fromkeys(limit for limits in self._types.values() for limit in limits))

    @property
    def member(self) -> sql.Composable:
        """SQL for `"name":value`. It is NULL for a null, as only a member that is left out is known to be blank."""
        key = json.dumps(self.name, ensure_ascii=False) + ":"
        return sql.SQL("{} || {}").format(key, sql.SQL(self._kind.json).format(v=self.value))

    def example(self, limit: Limit) -> sql.Composable:
        """An aggregate that gives a value past the limit, if there is one."""
        return sql.SQL(f"min(left({{v}}::text, 100)) FILTER (WHERE {limit.breached_by})").format(v=self.value)

    def settle(self, examples: Mapping[Limit, str | None]) -> str:
        """The best type that all values fit."""
        refusals = {}
        for data_type in self._order:
            breached = [limit for limit in self._types[data_type] if examples[limit] is not None]
            said = [f"Column {self.name!r}: {shown(examples[limit])} {limit.reason}" for limit in breached]
            if not breached or breached[0].way_out is None:
                for line in said:
                    log.warning("%s in Power BI.", line)
                return data_type
            way_out = breached[0].way_out.replace("{column:", f"{{{json.dumps(self.name, ensure_ascii=False)}:")
            refusals[data_type] = f"{said[0]}, so it does not fit Power BI's {data_type}. {way_out}."
        raise DataError(refusals.get("Double") or refusals[self._order[0]])


def columns_of(
    described: Sequence[psycopg.Column], pinned: Mapping[str, str], current: Mapping[str, str]
) -> list[Column]:
    names = [column.name for column in described]
    if not 1 <= len(names) <= MAX_COLUMNS:
        raise DataError(
            f"The source has {len(names)} columns, and a Power BI table takes 1 to {MAX_COLUMNS}. "
            "Choose the columns with `sql`."
        )
    spellings = Counter(name.lower() for name in names)
    for name in names:
        if spellings[name.lower()] > 1:
            raise DataError(f"Two columns are named {name!r}, as Power BI ignores case. Rename one with `sql`.")
        if re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", name):
            raise DataError(f"Power BI refuses the control character in column {name!r}. Rename it with `sql`.")
    return [
        Column(position, column, pinned.get(column.name), current.get(column.name))
        for position, column in enumerate(described)
    ]
