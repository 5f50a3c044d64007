"""The built-in steps and their options.

DAG files import this module, so each step imports its Arrow code only when it runs.
"""

from __future__ import annotations

import hmac
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from enum import Enum
from functools import cached_property, partial
from hashlib import sha256
from typing import TYPE_CHECKING, Literal, TypeGuard, get_args

from airflow_provider_flows.errors import ConfigError
from airflow_provider_flows.normalize.naming import MAX_NAME_BYTES, lies_within, shorten
from airflow_provider_flows.normalize.time_codes import check_format, find_zone
from airflow_provider_flows.steps.base import Step, apply_rejecting
from airflow_provider_flows.templates import is_template

if TYPE_CHECKING:
    import pyarrow as pa

    from airflow_provider_flows.normalize.rejects import Rejects
    from airflow_provider_flows.steps.base import BatchFunction

FilterOperator = Literal["==", "!=", "<", "<=", ">", ">=", "in", "not in"]

# A bool is also an int, so it comes first.
_FILTER_KINDS = (bool, int | float | Decimal, date, str)


class _BuiltInStep(Step):
    source_text = True

    def _check_names(self, *names: object) -> None:
        for name in names:
            if not (isinstance(name, str) and name and len(name.encode()) <= MAX_NAME_BYTES):
                raise ConfigError(
                    f"{type(self).__name__} takes column names of 1 to {MAX_NAME_BYTES} bytes, not {name!r}."
                )

    def _refuse_to_overwrite(self, batch: pa.Table, name: str) -> None:
        if name in batch.column_names:
            raise ConfigError(
                f"The step {self} would overwrite the column {name!r}. Rename that first, or Select without it."
            )


@dataclass(frozen=True)
class _ColumnStep(_BuiltInStep):
    column: str

    def __post_init__(self) -> None:
        self._check_names(self.column)

    @cached_property
    def reads(self) -> tuple[str, ...]:
        return (self.column,)


@dataclass(frozen=True, init=False)
class Select(_BuiltInStep):
    """Keeps only these columns, in this order."""

    columns: tuple[str, ...]

    def __init__(self, *columns: str) -> None:
        self._check_names(*columns)
        if not columns or len(set(columns)) < len(columns):
            raise ConfigError("Select needs one or more different columns, as in Select('id', 'name').")
        object.__setattr__(self, "columns", columns)

    @cached_property
    def reads(self) -> tuple[str, ...]:
        return self.columns

    def apply(self, batch: pa.Table) -> pa.Table:
        from airflow_provider_flows.normalize.batches import POSITION

        return batch.select([*self.columns, POSITION])


@dataclass(frozen=True)
class Rename(_BuiltInStep):
    """Renames a column. With `missing_ok`, rows that already have the new name instead keep their values."""

    old: str
    new: str
    missing_ok: bool = False

    def __post_init__(self) -> None:
        self._check_names(self.old, self.new)

    @cached_property
    def reads(self) -> tuple[str, ...]:
        return () if self.missing_ok else (self.old,)

    def apply(self, batch: pa.Table) -> pa.Table:
        from airflow_provider_flows.steps.columns import merge_columns

        if self.old not in batch.column_names or self.old == self.new:
            return batch
        if self.missing_ok and self.new in batch.column_names:
            return merge_columns(batch, self.old, self.new)
        self._refuse_to_overwrite(batch, self.new)
        index = batch.column_names.index(self.old)
        return batch.set_column(index, batch.field(self.old).with_name(self.new), batch[self.old])


@dataclass(frozen=True)
class Duplicate(_ColumnStep):
    """Adds `into`, a copy of the column."""

    into: str

    def __post_init__(self) -> None:
        self._check_names(self.column, self.into)

    def apply(self, batch: pa.Table) -> pa.Table:
        self._refuse_to_overwrite(batch, self.into)
        return batch.append_column(batch.field(self.column).with_name(self.into), batch[self.column])


@dataclass(frozen=True)
class Replace(_ColumnStep):
    r"""Replaces every `find` in the column's text. With `regex`, it is an RE2 pattern and `\1` is its first group."""

    find: str
    replacement: str
    regex: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.find and isinstance(self.find, str) and isinstance(self.replacement, str)):
            raise ConfigError("Replace needs a text to find and one to put there, as in Replace('total', ',', '').")
        if self.regex:
            self._check_pattern()

    def _check_pattern(self) -> None:
        has_group = re.search(r"(?<!\\)\((?!\?)", self.find)
        if has_group and re.search(r"\$\{?[1-9]", self.replacement):
            raise ConfigError(rf"Replace would write {self.replacement!r} as it stands. A group is \1 here, not $1.")
        # Python can check any pattern that uses none of the syntax that only RE2 has.
        if not re.search(r"\\[pPzQ]|\\x\{|\[:|\(\?<\w", self.find):
            try:
                re.compile(self.find)
            except re.error as error:
                raise ConfigError(f"Replace cannot read the pattern {self.find!r}: {error}.") from None

    def apply(self, batch: pa.Table) -> pa.Table:
        from airflow_provider_flows.steps.columns import replace_text

        return replace_text(batch, self.column, self.find, self.replacement, regex=self.regex)


@dataclass(frozen=True)
class ToNumber(_ColumnStep):
    """Reads the column as exact numbers, to be stored as `numeric`. Any other value is a bad row."""

    def apply(self, batch: pa.Table) -> pa.Table:
        from airflow_provider_flows.steps.columns import to_number

        return to_number(batch, self.column)


@dataclass(frozen=True)
class ToTimestamp(_ColumnStep):
    """Reads the column as timestamps. Any other value is a bad row.

    :param format: strptime codes, `iso` (the default), `unix` or `unix_ms`; or a list of these to try in turn.
    :param from_timezone: The zone of values that state none.
    :param to_timezone: Gives that zone's wall-clock time, as a `timestamp`.
    :param ambiguous: Chooses within the hour that comes twice when clocks go back. Otherwise that is a bad row.
    """

    format: str | Sequence[str] | None = None
    from_timezone: str | None = None
    to_timezone: str | None = None
    ambiguous: Literal["earlier", "later"] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for format_ in self._formats:
            check_format(format_)
        for zone in filter(None, (self.from_timezone, self.to_timezone)):
            find_zone(zone)
        if self.ambiguous not in (None, "earlier", "later") or (self.ambiguous and not self.from_timezone):
            raise ConfigError("ambiguous is 'earlier' or 'later', and needs from_timezone.")

    @property
    def _formats(self) -> Sequence[str]:
        return [self.format] if isinstance(self.format, str) else self.format or []

    def start(self, rejects: Rejects) -> BatchFunction:
        from airflow_provider_flows.steps.timestamps import TimestampReader

        reader = TimestampReader(self.column, self._formats, self.from_timezone, self.to_timezone, self.ambiguous)
        return partial(apply_rejecting, reader.apply, rejects)


@dataclass(frozen=True)
class Filter(_ColumnStep):
    """Keeps the rows where `column op value` holds. The value's type says how to compare; a text can be a template."""

    op: FilterOperator
    value: object

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.op not in get_args(FilterOperator):
            raise ConfigError(f"Filter's op is one of {', '.join(get_args(FilterOperator))}, not {self.op!r}.")
        if self.has_list != (self.op in ("in", "not in")) and not is_template(self.value):
            raise ConfigError("Filter takes a list with `in` and `not in`, and one value with any other op.")
        kinds = {_filter_kind(value) for value in self.values if value is not None}
        if None in kinds or len(kinds) > 1:
            raise ConfigError(
                f"Filter compares with numbers, texts, dates or booleans of one kind, not {self.value!r}."
            )
        if self.op in ("<", "<=", ">", ">=") and kinds <= {bool}:
            raise ConfigError(f"Nothing is {self.op} {self.value!r}. Use == or !=.")

    @property
    def has_list(self) -> bool:
        return _is_list(self.value)

    @property
    def values(self) -> list[object]:
        given = self.value if _is_list(self.value) else [self.value]
        return [each.value if isinstance(each, Enum) else each for each in given]

    def apply(self, batch: pa.Table) -> pa.Table:
        from airflow_provider_flows.steps.filter import passes

        return batch.filter(passes(batch, self.column, self.op, self.values))


def _is_list(value: object) -> TypeGuard[Collection[object]]:
    return isinstance(value, Collection) and not isinstance(value, str)


def _filter_kind(value: object) -> object:
    """Return the member of `_FILTER_KINDS` that a value belongs to, or None if nothing can be compared with it."""
    is_nan = value != value
    return None if is_nan else next((kind for kind in _FILTER_KINDS if isinstance(value, kind)), None)


@dataclass(frozen=True, init=False)
class Hash(_BuiltInStep):
    """Adds `into`: the SHA-256, in hex, of a column's source text, or of a compact JSON array of several.

    :param key_conn_id: A connection whose password is the key of an HMAC-SHA-256. Without a key, anyone can hash a
        guess, such as an address, and look for it.
    """

    columns: tuple[str, ...]
    into: str
    key_conn_id: str | None

    def __init__(self, *columns: str, into: str, key_conn_id: str | None = None) -> None:
        self._check_names(*columns, into)
        if not columns:
            raise ConfigError("Hash needs at least one column, as in Hash('order_id', into='id').")
        if key_conn_id is not None and not (key_conn_id and isinstance(key_conn_id, str)):
            raise ConfigError("Hash's key_conn_id is the id of a connection, whose password is the key.")
        object.__setattr__(self, "columns", columns)
        object.__setattr__(self, "into", into)
        object.__setattr__(self, "key_conn_id", key_conn_id)

    @cached_property
    def reads(self) -> tuple[str, ...]:
        return self.columns

    def digest(self, data: bytes) -> str:
        assert self.key_conn_id is None, "the operator replaces a Hash that has a key with a KeyedHash"
        return sha256(data).hexdigest()

    def apply(self, batch: pa.Table) -> pa.Table:
        from airflow_provider_flows.steps.columns import add_hash

        if self.columns == (self.into,) and self.into not in batch.column_names:
            return batch  # The field lies inside JSON, where the runner has already replaced it.
        return add_hash(batch, self.columns, self.into, self.digest)

    def redact(self, text: str) -> str | None:
        """Return what stands for the value of `into` inside JSON. A hash of several columns has no place there."""
        return self.digest(text.encode()) if len(self.columns) == 1 else None


@dataclass(frozen=True, init=False, repr=False)
class KeyedHash(Hash):
    """A `Hash` with its key, which is looked up only when the task runs.

    :ivar key_id: Differs when the key does, so that an incremental load starts over and hashes every row alike.
    """

    key_id: str
    _key: bytes = field(compare=False)

    def __init__(self, step: Hash, key: bytes) -> None:
        super().__init__(*step.columns, into=step.into, key_conn_id=step.key_conn_id)
        object.__setattr__(self, "_key", key)
        object.__setattr__(self, "key_id", self.digest(b""))

    def digest(self, data: bytes) -> str:
        return hmac.digest(self._key, data, "sha256").hex()

    def __repr__(self) -> str:
        return repr(Hash(*self.columns, into=self.into, key_conn_id=self.key_conn_id))


@dataclass(frozen=True, init=False)
class Drop(_BuiltInStep):
    """Removes these fields, each with all that lies inside it, also from raw records, arrays and child tables.

    :param missing_ok: Says that the names are right, even if no record has such a field and another is named like it.
    """

    fields: tuple[str, ...]
    missing_ok: bool = field(repr=False)

    def __init__(self, *fields: str, missing_ok: bool = False) -> None:
        if not fields or not all(name and isinstance(name, str) for name in fields):
            raise ConfigError("Drop needs the names of one or more fields, as in Drop('ssn', 'contacts__phone').")
        object.__setattr__(self, "fields", fields)
        object.__setattr__(self, "missing_ok", missing_ok)

    @cached_property
    def reads(self) -> tuple[str, ...]:
        return tuple(map(shorten, self.fields))

    def drops(self, column: str) -> bool:
        return any(lies_within(column, name) for name in self.reads)

    def apply(self, batch: pa.Table) -> pa.Table:
        """What lies inside JSON has already been removed by the runner."""
        from airflow_provider_flows.normalize.batches import POSITION

        return batch.select([name for name in batch.column_names if name == POSITION or not self.drops(name)])


def hidden_fields(steps: Sequence[object]) -> dict[str, Hash | Drop]:
    """Return the fields whose values must be stored nowhere, by name before the steps, and the step that hides each."""
    hidden: dict[str, Hash | Drop] = {}
    for step in reversed(steps):
        if isinstance(step, Drop):
            hidden |= {name: Drop(name, missing_ok=step.missing_ok) for name in step.fields}
        elif isinstance(step, Hash) and step.into in step.columns:
            if not isinstance(hidden.get(step.into), Drop):
                hidden[step.into] = step
        elif isinstance(step, Rename):
            for name, hider in list(hidden.items()):
                if lies_within(name, step.new):
                    if not step.missing_ok:
                        del hidden[name]
                    hidden[step.old + name.removeprefix(step.new)] = hider
                elif isinstance(hider, Drop) and lies_within(step.new, name):
                    hidden[step.old] = hider
    return hidden


def dropped_unread(steps: Sequence[object]) -> set[str]:
    """Return the fields that are dropped before any step reads them, and so need not be flattened into columns."""
    read: set[str] = set()
    dropped: set[str] = set()
    for step in steps:
        match step:
            case Drop(fields=fields):
                dropped |= {name for name in fields if not any(lies_within(column, name) for column in read)}
            case Rename(old, new):
                read |= {old, new}
            case _BuiltInStep():
                read |= set(step.reads)
            case _:
                break  # The user's own step may read any column.
    return dropped


def refuse_dropped(steps: Sequence[object], columns: Collection[str]) -> None:
    """Refuse steps that drop one of the columns by which rows are matched or ordered."""
    needed = set(columns)
    for step in reversed(steps):
        match step:
            case Drop() if dropped := sorted(filter(step.drops, needed)):
                raise ConfigError(
                    f"{step} removes {dropped[0]!r}, which is a key, a cursor or newest_by and so has to be stored. "
                    "A key can be hidden with Hash."
                )
            case Rename(new=made) | Duplicate(into=made) | Hash(into=made):
                needed.discard(made)
            case _BuiltInStep():
                pass
            case _:
                return  # The user's own step may make any column.


def source_columns(steps: Sequence[object], column: str) -> set[str]:
    """Return the names before the steps of the columns that a column is made from, as far as built-in steps tell."""
    names = {column}
    for step in reversed(steps):
        match step:
            case Rename(old, new, missing_ok=False) | Duplicate(old, new) if new in names:
                names = (names - {new}) | {old}
            case Hash(columns=columns, into=into) if into in names:
                names = (names - {into}) | set(columns)
    return names
