"""A column of JSON in the warehouse, as a source of records."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass

import pyarrow as pa
from psycopg import sql

from airflow_provider_flows.errors import ConfigError, MissingTableError
from airflow_provider_flows.normalize.batches import Records, as_raw_record, typed_field
from airflow_provider_flows.normalize.naming import LOAD_ID, VALID_FROM, VALID_TO, Path, field_id, path_of
from airflow_provider_flows.normalize.types import JSON_TYPES, base_type
from airflow_provider_flows.pg.catalog import describe
from airflow_provider_flows.pg.connection import Connection, Warehouse, execute, fetch_value, transaction
from airflow_provider_flows.pg.copy import CopyOut, csv_columns
from airflow_provider_flows.pg.identifiers import TableName
from airflow_provider_flows.sources.base import Extract, Source
from airflow_provider_flows.state.source_state import SourceState
from airflow_provider_flows.state.tables import stored_names

# JSON holds neither character, so the records cross without any quoting.
_DELIMITER, _QUOTE = "\x1f", "\x1e"
_COPY = "COPY (SELECT {values} FROM {rows}) TO STDOUT (FORMAT csv, DELIMITER {delimiter}, QUOTE {quote})"
# Otherwise a scan may start in the middle of the table, and which row of a key comes last would be chance.
_IN_STORED_ORDER = "SET LOCAL synchronize_seqscans = off; SET LOCAL max_parallel_workers_per_gather = 0"
_OLDEST_LOAD_FIRST = """(SELECT *, row_number() OVER () AS _flows_order FROM {table}) AS s
LEFT JOIN (SELECT load_id::text, max(started_at) FROM _flows.loads WHERE table_name = {name} GROUP BY 1) AS l (id, at)
  ON l.id = s._load_id::text
ORDER BY l.at NULLS FIRST, s._flows_order"""
_KEYS_SHOWN = 50
_MOST_PAIRS = 50  # A function of PostgreSQL takes at most 100 arguments.


@dataclass(kw_only=True)
class JsonColumnSource(Source):
    """Each row of `table` is one record, with the row's other columns beside it.

    :param fields: The paths to read, or none for all.
    :param is_expected: Says whether a path is known to be right, though no record may have it now.
    :param in_place: Whether the rows go back to `table`.
    :param left_out: Columns of `table` that would be in the way of those that the load adds.
    :param newest_last: Whether the rows are deduplicated, so that the newest version of each has to come last.
    :param current_only: Whether to leave out the closed versions of a history.
    """

    warehouse: Warehouse
    table: TableName
    column: str
    fields: Sequence[Path]
    is_expected: Callable[[Path], bool]
    keep_input: bool
    in_place: bool
    left_out: set[str]
    newest_last: bool
    current_only: bool

    def extract(self, state: SourceState) -> Extract:
        return Extract(self._pages(), locate=lambda row: f"row {row + 1:,} of {self.table}")

    def _pages(self) -> Iterator[Records]:
        # The connection ends with the last page, so the load never waits for a lock of its own source.
        with self.warehouse.connect() as connection, transaction(connection):
            connection.execute(_IN_STORED_ORDER)
            types = self._column_types(connection)
            others = self._other_columns(connection, types)
            record = sql.SQL("coalesce({}::text, 'null')").format(self._record(connection, types[self.column]))
            values = [record, *(sql.SQL("{}::text").format(sql.Identifier("s", name)) for name in others)]
            statement = sql.SQL(_COPY).format(
                values=sql.SQL(", ").join(values), rows=self._rows(types), delimiter=_DELIMITER, quote=_QUOTE
            )
            schema = pa.schema(
                typed_field(field_id(name) if name.startswith("[") else name, types[name]) for name in others
            )
            if self.column in others and not self.in_place:
                index = others.index(self.column)
                schema = schema.set(index, as_raw_record(schema.field(index)))
            with closing(iter(CopyOut(connection, statement))) as chunks:
                for lines in chunks:
                    yield _page(lines, schema)

    def _column_types(self, connection: Connection) -> dict[str, str]:
        if not fetch_value(
            connection, "SELECT to_regclass(%s) IS NOT NULL", [self.table.identifier.as_string(connection)]
        ):
            raise MissingTableError(f"source_table {self.table} does not exist. Load it first, or check its spelling.")
        types = dict(describe(connection, sql.SQL("TABLE {}").format(self.table.identifier)))
        if base_type(types.get(self.column, "")) not in (*JSON_TYPES, "text", "character varying"):
            listed = ", ".join(f"{name} {type_}" for name, type_ in types.items())
            raise ConfigError(f"{self.table} has no JSON column {self.column!r}. Set column= to one of: {listed}.")
        return types

    def _record(self, connection: Connection, type_: str) -> sql.Composable:
        """Text is cast as well, so that PostgreSQL refuses any that is not one JSON value."""
        as_type = "jsonb" if type_ == "jsonb" or self.fields else "json"
        record = sql.SQL("{}::{}").format(sql.Identifier("s", self.column), sql.SQL(as_type))
        if not self.fields:
            return record
        _refuse_unknown_fields(
            connection, self.table, record, [path for path in self.fields if not self.is_expected(path)]
        )
        return _only_fields(record, self.fields)

    def _other_columns(self, connection: Connection, types: Mapping[str, str]) -> list[str]:
        left_out = set(self.left_out)
        if self.in_place:
            left_out |= self._flattened_before(connection)
        else:
            left_out |= {LOAD_ID} if self.keep_input else {LOAD_ID, self.column}
            names = stored_names(connection, self.table)
            if self.column in names:  # It holds whole records, so the table's fields were taken from it.
                left_out |= {name for field, name in names.items() if self._is_chosen(path_of(field))}
        return [name for name in types if name not in left_out]

    def _flattened_before(self, connection: Connection) -> set[str]:
        """Return the columns that an earlier run made from the records, in a table that is flattened in place."""
        names = stored_names(connection, self.table)
        from_fields = {name for field, name in names.items() if path_of(field) is not None} - {self.column}
        if from_fields and self.column not in names:
            raise ConfigError(
                f"{self.table} cannot be flattened in place: another load fills its columns "
                f"{', '.join(sorted(from_fields))}. Set table= to a new table."
            )
        template = "SELECT FROM {table} WHERE {column}::jsonb ? {name} LIMIT 1"
        parts = {"column": sql.Identifier(self.column), "name": sql.Literal(self.column)}
        if execute(connection, template, table=self.table.identifier, **parts).rowcount:
            raise ConfigError(
                f"{self.table} cannot be flattened in place: its records have a field {self.column!r}, "
                "like the column that holds them. Set table= to a new table."
            )
        return from_fields

    def _is_chosen(self, path: Path | None) -> bool:
        return path is not None and (not self.fields or any(path[: len(each)] == each for each in self.fields))

    def _rows(self, types: Mapping[str, str]) -> sql.Composable:
        """Of rows that share a key the last wins, so the newest has to come last."""
        template = "{table} AS s"
        if VALID_FROM in types and VALID_TO in types and self.newest_last:
            template += " WHERE valid_to IS NULL" if self.current_only else " ORDER BY valid_from"
        elif LOAD_ID in types and self.newest_last:
            template = _OLDEST_LOAD_FIRST
        return sql.SQL(template).format(table=self.table.identifier, name=str(self.table))


def _page(lines: bytearray, schema: pa.Schema) -> Records:
    records, *others = csv_columns(lines, [pa.binary(), *schema.types], _DELIMITER, _QUOTE)
    return Records(records.to_pylist(), pa.Table.from_arrays(others, schema=schema) if others else None)


def _only_fields(value: sql.Composable, fields: Sequence[Path]) -> sql.Composable:
    """Have PostgreSQL pick the paths, so that the others count against no limit. One that `value` lacks is null."""
    if () in fields:
        return value
    pairs = [
        sql.SQL("{}, {}").format(key, _only_fields(_at(value, (key,)), [path[1:] for path in fields if path[0] == key]))
        for key in dict.fromkeys(path[0] for path in fields)
    ]
    objects = (
        sql.SQL("jsonb_build_object({})").format(sql.SQL(", ").join(pairs[start : start + _MOST_PAIRS]))
        for start in range(0, len(pairs), _MOST_PAIRS)
    )
    return sql.SQL("({})").format(sql.SQL(" || ").join(objects))


def _refuse_unknown_fields(
    connection: Connection, table: TableName, record: sql.Composable, fields: Sequence[Path]
) -> None:
    def any_record_has(path: Path) -> bool:
        template = "SELECT FROM {table} AS s WHERE {value} IS NOT NULL LIMIT 1"
        return bool(execute(connection, template, table=table.identifier, value=_at(record, path)).rowcount)

    for path in fields:
        if any_record_has(path) or not any_record_has(()):
            continue
        parent = next(path[:length] for length in reversed(range(len(path))) if any_record_has(path[:length]))
        keys = execute(
            connection,
            """SELECT DISTINCT jsonb_object_keys({value}) FROM {table} AS s
               WHERE jsonb_typeof({value}) = 'object' ORDER BY 1 LIMIT {shown}""",
            value=_at(record, parent),
            table=table.identifier,
            shown=sql.Literal(_KEYS_SHOWN),
        )
        found = ", ".join(".".join((*parent, key)) for (key,) in keys) or "none, as there is no object"
        raise ConfigError(
            f"fields names {'.'.join(path)!r}, which no record of {table} has. The fields there are: {found}. "
            "Write it as the records do, or pin its column with types= if it is only absent for now."
        )


def _at(value: sql.Composable, path: Path) -> sql.Composable:
    return sql.SQL("({})").format(sql.SQL(" -> ").join([value, *map(sql.Literal, path)]))
