"""The staging table, in which a load's rows are deduplicated before they meet the stored ones."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from psycopg import errors, sql

from airflow_provider_flows.destinations.postgres.catalog import StoredTable
from airflow_provider_flows.destinations.postgres.schema import ORDER, PlannedColumn
from airflow_provider_flows.destinations.postgres.scope import Scope, planner_without
from airflow_provider_flows.incremental import ISO, NUMBER
from airflow_provider_flows.pg.connection import Connection, column_list, execute, fetch_value
from airflow_provider_flows.pg.identifiers import temporary_table

_ROWS_WORTH_AN_INDEX = 20_000
# A negative n_distinct means that most values differ. The order of a column with few values says little.
_LIE_IN_ORDER = """
SELECT count(*) = 2 FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
JOIN pg_stats ON (schemaname, tablename) = (nspname, relname) AND NOT inherited
WHERE pg_class.oid = ANY (%s::text[]::regclass[]) AND attname = %s AND abs(correlation) > 0.8 AND n_distinct < 0"""


@dataclass(frozen=True)
class StagedRows:
    """A load's rows in the warehouse.

    :param relation: A table, or a subquery in brackets. In a staging table, the rows have an `ORDER` column.
    """

    connection: Connection
    relation: sql.Composable
    count: int
    planned: Sequence[PlannedColumn]

    @property
    def columns(self) -> list[str]:
        return [column.name for column in self.planned]

    def deduplicated(self, key: Sequence[str], newest_by: str | None, text_format: str | None) -> "StagedRows":
        """Of a table's rows, keep one for each key: that with the highest `newest_by`, or else the last."""
        if not key:
            return self
        keys = self._count_keys(key)
        if keys == self.count:
            return self
        order = [self.sort_value("_", name, text_format) for name in (newest_by, ORDER) if name]
        relation = sql.SQL("(SELECT DISTINCT ON ({key}) * FROM {rows} AS _ ORDER BY {key}, {order})").format(
            key=column_list(key),
            rows=self.relation,
            order=sql.SQL(", ").join(sql.SQL("{} DESC NULLS LAST").format(value) for value in order),
        )
        return replace(self, relation=relation, count=keys)

    def count_in(self, scope: Scope) -> int:
        query = sql.SQL("SELECT count(*) FROM {} AS _ WHERE {}").format(self.relation, scope.condition)
        return int(fetch_value(self.connection, query))

    def only(self, scope: Scope) -> "StagedRows":
        return self.without((~scope).condition)

    def without(self, condition: sql.Composable) -> "StagedRows":
        """Leave out the rows that meet a condition, in which they have the alias `_`. It is never null."""
        if not self.count_in(Scope((condition,))):
            return self
        table = temporary_table()
        template = "CREATE TEMPORARY TABLE {table} ON COMMIT DROP AS SELECT * FROM {rows} AS _ WHERE NOT ({condition})"
        count = execute(self.connection, template, table=table, rows=self.relation, condition=condition).rowcount
        return replace(self, relation=table, count=count)

    def first_duplicate(self, key: Sequence[str]) -> str | None:
        if self._count_keys(key) == self.count:
            return None
        template = sql.SQL("SELECT ROW({key})::text FROM {rows} AS _ GROUP BY {key} HAVING count(*) > 1 LIMIT 1")
        values = fetch_value(self.connection, template.format(key=column_list(key), rows=self.relation))
        return f"({', '.join(key)})={values}" if values else None

    def lie_in_order_like(self, table: StoredTable, column: str) -> bool:
        """Say whether these rows and the stored ones both lie in the order of an index on the column."""
        is_indexed = isinstance(self.relation, sql.Identifier) and self.count >= _ROWS_WORTH_AN_INDEX
        # An index on texts by their bytes is of no use to a join.
        if not (is_indexed and column in table.indexed_columns) or self._is_text(column):
            return False
        tables = [each.as_string() for each in (self.relation, table.name.identifier)]
        return bool(fetch_value(self.connection, _LIE_IN_ORDER, [tables, column]))

    def insert_into(self, table: sql.Identifier) -> None:
        if self.count:
            template = "INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE SELECT {columns} FROM {rows} AS _"
            execute(self.connection, template, table=table, columns=column_list(self.columns), rows=self.relation)

    def highest(self, column: str, text_format: str, per: Sequence[str]) -> Iterator[tuple[tuple[str, ...], str]]:
        """See `sources.base.LoadedRows`."""
        template = "SELECT ARRAY[{groups}]::text[], max({value})::text FROM {rows} AS _ GROUP BY 1"
        if self._is_text(column) or self._type_of(column) == "bytea":
            # Text that cannot be read sorts first, so that it is reported. So are bytes, which have no max().
            template = """SELECT DISTINCT ON (1) ARRAY[{groups}]::text[], {value}::text FROM {rows} AS _
                          WHERE {value} <> '' ORDER BY 1, {order} DESC NULLS FIRST"""
        found = execute(
            self.connection,
            template,
            groups=sql.SQL(", ").join(sql.SQL("{}::text").format(sql.Identifier(name)) for name in per),
            value=sql.Identifier(column),
            order=self.sort_value("_", column, text_format),
            rows=self.relation,
        )
        return ((tuple(group), text) for group, text in found if text is not None)

    def sort_value(self, alias: str, column: str, text_format: str | None) -> sql.Composable:
        """Return what to order a column by. Text puts '10' before '9', so a cursor's text is parsed first."""
        value = sql.Identifier(alias, column)
        return parsed_cursor(value, text_format) if text_format and self._is_text(column) else value

    def sort_type(self, column: str, text_format: str | None) -> str:
        return "numeric" if text_format and self._is_text(column) else self._type_of(column)

    def _count_keys(self, key: Sequence[str]) -> int:
        """Sorting finds the distinct keys several times faster than hashing, if texts are sorted by their bytes."""
        values = sql.SQL(", ").join(
            sql.SQL('{} COLLATE "C"' if self._is_text(name) else "{}").format(sql.Identifier(name)) for name in key
        )
        if self.count >= _ROWS_WORTH_AN_INDEX and self._add_unique_index(values, key[0]):
            return self.count
        template = sql.SQL("SELECT count(*) FROM (SELECT DISTINCT {} FROM {} AS _) AS _")
        with planner_without(self.connection, ["hashagg"]):
            return int(fetch_value(self.connection, template.format(values, self.relation)))

    def _add_unique_index(self, key: sql.Composable, first_column: str) -> bool:
        """Return False if the keys do not allow one. It costs no more than counting them, and allows a merge join."""
        statements = """CREATE UNIQUE INDEX ON {table} ({key});
                        ALTER TABLE {table} ALTER {first} SET STATISTICS 10; ANALYZE {table} ({first})"""
        with suppress(errors.UniqueViolation, errors.ProgramLimitExceeded), self.connection.transaction():
            execute(self.connection, statements, table=self.relation, key=key, first=sql.Identifier(first_column))
            return True
        return False

    def _type_of(self, column: str) -> str:
        return next((each.type for each in self.planned if each.name == column), "")

    def _is_text(self, column: str) -> bool:
        type_ = self._type_of(column)
        return type_ == "text" or type_.startswith("character")


_TO_TIMESTAMP_PATTERNS = {
    "%Y": "YYYY",
    "%y": "YY",
    "%m": "MM",
    "%b": "Mon",
    "%B": "Month",
    "%d": "DD",
    "%j": "DDD",
    "%a": "Dy",
    "%A": "Day",
    "%H": "HH24",
    "%I": "HH12",
    "%p": "AM",
    "%M": "MI",
    "%S": "SS",
    "%f": "US",
    "%z": "TZHTZM",
    "%Z": '"UTC"',
}
# The fraction is added apart, since a timestamp would round it to microseconds.
_PARSED = r"""(CASE WHEN {value} ~ {iso} THEN extract(epoch FROM regexp_replace({value}, '[.][0-9]+', '')::timestamptz)
                                              + coalesce(substring({value} FROM '[.][0-9]+')::numeric, 0)
                    WHEN {is_other} THEN {other} END)"""
_PARSED_BY_PATTERN = r"""extract(epoch FROM to_timestamp(
    regexp_replace(regexp_replace({value}, 'Z$', '+0000'), '([+-]\d\d):(\d\d)$', {offset}), {pattern}))"""


def parsed_cursor(value: sql.Composable, text_format: str) -> sql.Composable:
    """Return the number that a text holds, or its time in seconds. For any other text the result is null."""
    if "%" in text_format:
        offset = r"\1\2" if "%z" in text_format else r"\&"
        is_other = sql.SQL("{} <> ''").format(value)
        other = sql.SQL(_PARSED_BY_PATTERN).format(value=value, offset=offset, pattern=_pattern(text_format))
    else:
        is_other = sql.SQL("{} ~ {}").format(value, f"^{NUMBER}$")
        other = sql.SQL("{}::numeric").format(value)
    return sql.SQL(_PARSED).format(value=value, iso=f"^{ISO}$", is_other=is_other, other=other)


def _pattern(strftime_format: str) -> str:
    """Translate strftime codes for `to_timestamp`, which needs literal letters and digits in quotes."""

    def translate(found: re.Match[str]) -> str:
        return _TO_TIMESTAMP_PATTERNS.get(found[0], f'"{found[0][-1]}"')

    return re.sub(r"%.|[^\W_]", translate, strftime_format)
