"""The options of every operator that writes a table. DAG files import this module, so it stays light."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from enum import Enum, StrEnum
from typing import TYPE_CHECKING, Literal, get_args

from airflow_provider_flows.destinations.postgres.checks import Check
from airflow_provider_flows.errors import ConfigError, DataError
from airflow_provider_flows.normalize.naming import NameStyle, shorten
from airflow_provider_flows.pg.identifiers import TableName
from airflow_provider_flows.state.runs import Run
from airflow_provider_flows.steps.base import Step
from airflow_provider_flows.steps.definitions import refuse_dropped

if TYPE_CHECKING:
    import pyarrow as pa

WriteModeName = Literal["replace", "append", "merge", "history"]
NewColumns = Literal["add", "ignore", "fail"]
PartitionValue = str | int | date
MissingColumns = Literal["null", "fail"]
OnDelete = Literal["remove", "mark"]
TypeChanges = Literal["fail", "widen"]


class WriteMode(StrEnum):
    REPLACE = "replace"
    APPEND = "append"
    MERGE = "merge"
    HISTORY = "history"

    @classmethod
    def parse(cls, name: str) -> WriteMode:
        check_choice("write_mode", name, list(cls))
        return cls(name)

    def __repr__(self) -> str:
        """Messages show a mode as the user writes it."""
        return repr(self.value)


@dataclass(frozen=True, kw_only=True)
class WriteOptions:
    """docs/writing.md explains each option.

    :param cursor: The column of an incremental load's cursor.
    :param cursor_format: The format of `newest_by` where that is an incremental cursor. Its text is then ordered by
        the time or number that it holds.
    :param partial: Whether a load may read only some of the source's rows. Its source then says which it covers.
    """

    write_mode: WriteMode = WriteMode.REPLACE
    key: tuple[str, ...] = ()
    newest_by: str | None = None
    cursor: str | None = None
    cursor_format: str | None = None
    steps: Sequence[Step | Callable[[pa.Table], pa.Table]] = ()
    types: Mapping[str, str] = field(default_factory=dict)
    names: NameStyle = "snake"
    new_columns: NewColumns = "add"
    missing_columns: MissingColumns = "null"
    type_changes: TypeChanges = "fail"
    null_values: tuple[str, ...] = ()
    max_bad_rows: int = 0
    checks: Sequence[Check] = ()
    allow_empty: bool = False
    children: bool | tuple[str, ...] = ()
    partition: Mapping[str, PartitionValue] = field(default_factory=dict)
    partial: bool = False
    deleted_when: str | None = None
    on_delete: OnDelete = "remove"
    fresh_within: timedelta | None = None

    def __post_init__(self) -> None:
        check_choice("names", self.names, get_args(NameStyle))
        check_choice("new_columns", self.new_columns, get_args(NewColumns))
        check_choice("missing_columns", self.missing_columns, get_args(MissingColumns))
        check_choice("type_changes", self.type_changes, get_args(TypeChanges))
        if not all(isinstance(value, str) for value in self.null_values):
            raise ConfigError(f"null_values lists texts as the source writes them, not {list(self.null_values)!r}.")
        self._check_key()
        self._check_deletes()
        partition_texts(self.partition)
        if not isinstance(self.max_bad_rows, int) or self.max_bad_rows < 0:
            raise ConfigError(f"max_bad_rows={self.max_bad_rows!r} must be a whole number, 0 or more.")
        if not isinstance(self.types, Mapping) or not all(isinstance(name, str) for name in self.types.values()):
            raise ConfigError("types maps columns to the names of PostgreSQL types, such as {'zip': 'text'}.")
        if not _is_list_of(self.steps, lambda step: isinstance(step, Step) or callable(step)):
            raise ConfigError("steps is a list of steps, such as [Hash('id', into='key')], or of functions.")
        refuse_dropped(self.steps, {*self.key, *as_names(self.newest_by), *as_names(self.cursor)} - {*self.partition})
        if not _is_list_of(self.checks, lambda check: hasattr(check, "failure")):
            raise ConfigError("checks is a list of checks, such as [NotNull('id')].")
        if not (
            self.fresh_within is None or (isinstance(self.fresh_within, timedelta) and self.fresh_within.days >= 0)
        ):
            raise ConfigError(f"fresh_within takes a positive timedelta, not {self.fresh_within!r}.")

    def for_partial_reads(self) -> WriteOptions:
        """Return the options for a source that leaves out what earlier loads have read. It merges, even with no key."""
        write_mode = WriteMode.HISTORY if self.write_mode is WriteMode.HISTORY else WriteMode.MERGE
        return replace(self, write_mode=write_mode, partial=True)

    @property
    def is_snapshot(self) -> bool:
        """Whether a load stands for all that the source has, so that the rows which it lacks are gone."""
        return self.write_mode in (WriteMode.REPLACE, WriteMode.HISTORY) and not self.partial

    def _check_key(self) -> None:
        needs_key = self.write_mode is WriteMode.HISTORY or (self.write_mode is WriteMode.MERGE and not self.partial)
        if needs_key and not self.key:
            raise ConfigError(f"write_mode={self.write_mode!r} needs key=, the column or columns that identify a row.")
        if self.newest_by and not self.key:
            raise ConfigError("newest_by orders the rows that share a key, so it needs key=.")
        if len(set(self.key)) < len(self.key):
            raise ConfigError(f"key={list(self.key)} names a column twice.")

    def _check_deletes(self) -> None:
        check_choice("on_delete", self.on_delete, get_args(OnDelete))
        for option, is_set in (("deleted_when", self.deleted_when is not None), ("on_delete='mark'", self.marks)):
            if is_set and not self.key:
                raise ConfigError(f"{option} needs key=, the column or columns that identify a row.")
            if is_set and self.write_mode is WriteMode.APPEND:
                raise ConfigError(f"write_mode='append' leaves other loads' rows alone, so {option} needs 'merge'.")

    @property
    def marks(self) -> bool:
        """Whether a deleted row stays, with a `_deleted_at`. A history has its own way to keep it."""
        return self.on_delete == "mark" and self.write_mode is not WriteMode.HISTORY

    @property
    def version_columns(self) -> tuple[str, ...]:
        return (*as_names(self.newest_by), *as_names(self.cursor))

    @property
    def columns_for_steps(self) -> set[str]:
        return {name for step in self.steps if isinstance(step, Step) for name in step.reads}

    @property
    def columns_read(self) -> set[str]:
        """The columns that the key, `newest_by` and the steps need."""
        return {*self.key, *as_names(self.newest_by), *self.columns_for_steps}


@dataclass(frozen=True, kw_only=True)
class Load:
    """One write to one table.

    :param batch: Names the appended rows that this load replaces, in place of its run.
    :param in_place: Whether the source is the table itself, so that no other load may come between read and write.
    :param shape: Text that stands for how the source's rows are shaped. When it changes, an incremental load starts
        over, since the stored rows have the old shape.
    :param run_arguments: Text that stands for what else, beside the source's request, picks this run's rows.
    :param filters: Text that stands for the `Filter` steps.
    """

    table: TableName
    options: WriteOptions
    run: Run
    batch: object = None
    in_place: bool = False
    shape: str = ""
    run_arguments: str = ""
    filters: str = ""

    @property
    def id(self) -> str:
        return self.run.load_id(self.batch)


def as_names(names: str | Sequence[str] | None) -> tuple[str, ...]:
    """Take one name or several, as options such as `key` do."""
    return (names,) if isinstance(names, str) else tuple(names or ())


def partition_texts(partition: Mapping[str, PartitionValue]) -> dict[str, str]:
    """Check `partition`, and return its values as PostgreSQL reads them."""
    if not isinstance(partition, Mapping):
        raise ConfigError(f"partition maps columns to values, such as {{'tenant': 'north'}}. It is {partition!r}.")
    for name, value in partition.items():
        if not (isinstance(name, str) and name and name == shorten(name)) or name.startswith("_") or "\0" in name:
            raise ConfigError(f"partition cannot have a column {name!r}. Use 1 to 63 bytes, and no leading underscore.")
        if not isinstance(value, PartitionValue) or value in ("", "None") or "\0" in str(value):
            raise ConfigError(
                f"partition[{name!r}] is {value!r}, and must be a text, a whole number or a date. "
                "If it is a template, check that it has a value in this run."
            )
    values = {name: value.value if isinstance(value, Enum) else value for name, value in partition.items()}
    return {name: value.isoformat() if isinstance(value, date) else str(value) for name, value in values.items()}


def check_choice(option: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise ConfigError(f"{option}={value!r} is not one of: {', '.join(choices)}.")


def refusal_to_wipe(table: object) -> DataError:
    return DataError(
        f"The source gave no rows, which would wipe those in {table}. The table is as it was. "
        "If the source really is empty, set allow_empty=True."
    )


def _is_list_of(values: object, fits: Callable[[object], bool]) -> bool:
    return isinstance(values, list | tuple) and all(fits(value) and not isinstance(value, type) for value in values)
