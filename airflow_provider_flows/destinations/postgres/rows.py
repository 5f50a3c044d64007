"""A load's rows on their way into PostgreSQL: from a spool, from a query, or from another database's binary COPY."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import IO

import psycopg
import pyarrow as pa
import pyarrow.compute as pc
from psycopg import sql

from airflow_provider_flows.destinations.postgres.ddl import cast_expression, create_table, may_lose, refuse_loss
from airflow_provider_flows.destinations.postgres.encoder import Encoder
from airflow_provider_flows.destinations.postgres.schema import (
    ORDER,
    IncomingColumn,
    PlannedColumn,
    SchemaPlanner,
    Validation,
    with_order_column,
)
from airflow_provider_flows.destinations.postgres.staging import StagedRows
from airflow_provider_flows.errors import DataError
from airflow_provider_flows.log import Progress
from airflow_provider_flows.normalize.arrow import with_column
from airflow_provider_flows.normalize.batches import BadRow
from airflow_provider_flows.normalize.conversion import scalar
from airflow_provider_flows.normalize.naming import field_id, field_ids
from airflow_provider_flows.normalize.normalizer import NormalizedTable
from airflow_provider_flows.normalize.rejects import MISSING, Rejects, row_number
from airflow_provider_flows.normalize.types import is_text, widen
from airflow_provider_flows.normalize.validation import INFERRED_PATTERNS
from airflow_provider_flows.pg.catalog import describe
from airflow_provider_flows.pg.connection import Connection, column_list, execute, fetch_value
from airflow_provider_flows.pg.copy import CHUNK_BYTES, copy_into
from airflow_provider_flows.pg.identifiers import temporary_table

# The name and the type of each column of a query.
Described = Sequence[tuple[str, str]]

_KEEPS_TYPE = (Validation.KEPT, Validation.KEPT_KEY)


class IncomingRows(ABC):
    """Each method that writes returns the number of rows, and may be called again after a rollback.

    :param names: The stored name of each of the source's fields.
    """

    def __init__(self, connection: Connection, fields: Sequence[IncomingColumn], names: Mapping[str, str]) -> None:
        self.connection = connection
        self.fields = fields
        self.names = names
        self.unsent: Sequence[str] = ()
        self.rejected: list[BadRow] = []
        self.nul_characters = 0

    @property
    def known_empty(self) -> bool:
        return False

    @abstractmethod
    def insert(self, table: sql.Identifier, columns: Sequence[PlannedColumn]) -> int: ...

    def create(self, table: sql.Identifier, columns: Sequence[PlannedColumn]) -> int:
        create_table(self.connection, table, columns)
        return self.insert(table, columns)

    def replace(
        self, table: sql.Identifier, columns: Sequence[PlannedColumn], where: sql.Composable
    ) -> tuple[int, int]:
        """Take the place of the rows `where`. Return the number of rows deleted, and of those inserted."""
        deleted = execute(self.connection, "DELETE FROM {table} WHERE {where}", table=table, where=where).rowcount
        return deleted, self.insert(table, columns)

    def stage(self, columns: Sequence[PlannedColumn]) -> StagedRows:
        table = temporary_table()
        create_table(self.connection, table, with_order_column(columns), temporary=True)
        return StagedRows(self.connection, table, self.insert(table, with_order_column(columns)), columns)


def fields_of(table: NormalizedTable) -> list[IncomingColumn]:
    fields = []
    for origin, name in table.columns.items():
        profile = table.spool.profiles[origin]
        is_internal = origin == name and name.startswith("_")
        fields.append(
            IncomingColumn(
                origin,
                name,
                profile.type,
                number_type=profile.number_type,
                hint=profile.hint,
                ambiguity=profile.ambiguity,
                internal=is_internal,
            )
        )
    return fields


def declared_fields(described: Described, names: Mapping[str, str]) -> list[IncomingColumn]:
    return [IncomingColumn(name, names[field_id(name)], type_, declared=True) for name, type_ in described]


class SpooledRows(IncomingRows):
    """Normalized rows, which go in by COPY.

    :param id_offsets: What to add to each column of row ids, so that they are above those that are stored.
    """

    def __init__(self, connection: Connection, table: NormalizedTable, id_offsets: Mapping[str, int]) -> None:
        super().__init__(connection, fields_of(table), table.names)
        self.unsent = table.unsent
        self.rejected = table.rejects.rows
        self._spool = table.spool
        self._rejects = table.rejects
        self._id_offsets = id_offsets

    @property
    def known_empty(self) -> bool:
        return not self._spool.rows

    def insert(self, table: sql.Identifier, columns: Sequence[PlannedColumn]) -> int:
        if not self._spool.rows:
            return 0
        if not columns:  # COPY takes no empty list of columns.
            template = "INSERT INTO {table} SELECT FROM generate_series(1, {rows})"
            return execute(self.connection, template, table=table, rows=sql.Literal(self._spool.rows)).rowcount
        encoder = self._encoder(columns)
        try:
            with copy_into(self.connection, table, [column.name for column in columns], encoder.format) as send:
                for data in encoder.encode(self._batches()):
                    send(data)
        except (psycopg.DataError, psycopg.errors.CheckViolation) as error:
            raise self._located(error, columns) or error from None
        self.rejected = encoder.rejects.rows
        self.nul_characters = encoder.nul_characters
        return encoder.rows

    def _encoder(self, columns: Sequence[PlannedColumn]) -> Encoder:
        return Encoder(columns, self._spool.profiles, self._rejects.fork())

    def _batches(self) -> Iterator[pa.Table]:
        progress = Progress("Wrote", self._spool.rows)
        for batch in self._spool:
            for column, offset in self._id_offsets.items():
                batch = with_column(batch, batch.field(column), pc.add(batch[column], scalar(offset)))
            yield batch
            progress.advance(batch.num_rows)

    def _located(self, error: psycopg.Error, columns: Sequence[PlannedColumn]) -> DataError | None:
        """PostgreSQL checks the user's own types and constraints, and says at which line of the COPY one failed."""
        found = re.search(r"COPY .*?, line (\d+)(, column .*)?", error.diag.context or "")
        if not found:
            return None
        position = self._encoder(columns).position_at(int(found[1]), self._spool)
        if position is None:
            return None
        return DataError(
            f"PostgreSQL refused the row at {self._rejects.locate(position)}{found[2] or ''}: "
            f"{error.diag.message_primary}. Nothing was written. Fix the source, or the column's type or constraint."
        )


def _reject_nulls(staged: StagedRows, max_bad_rows: int) -> tuple[StagedRows, list[BadRow]]:
    """Take the rows that have a null in a required column out of a staging table."""
    rejects = Rejects(max_bad_rows, row_number)
    required = [column.name for column in staged.planned if column.required]
    if not required:
        return staged, []
    are_null = [sql.SQL("{} IS NULL").format(sql.Identifier(name)) for name in required]
    removed = execute(
        staged.connection,
        """WITH bad AS (DELETE FROM {stage} WHERE {any_null} RETURNING *)
           SELECT {order}, ARRAY[{are_null}], (to_jsonb(bad.*) - {order_name})::text
           FROM bad ORDER BY 1 LIMIT {most}""",
        stage=staged.relation,
        any_null=sql.SQL(" OR ").join(are_null),
        are_null=sql.SQL(", ").join(are_null),
        order=sql.Identifier(ORDER),
        order_name=sql.Literal(ORDER),
        most=sql.Literal(rejects.limit + 1),
    )
    for number, nulls, record in removed.fetchall():
        rejects.add(BadRow(rejects.locate(number - 1), required[nulls.index(True)], None, MISSING, record))
    return replace(staged, count=staged.count - len(rejects.rows)), rejects.rows


class QueryRows(IncomingRows):
    """The result of a query on the warehouse itself."""

    def __init__(
        self,
        connection: Connection,
        query: sql.Composable,
        described: Described,
        names: Mapping[str, str],
        max_bad_rows: int,
    ) -> None:
        super().__init__(connection, declared_fields(described, names), names)
        self._query = query
        self._types = dict(described)
        self._max_bad_rows = max_bad_rows

    @classmethod
    def of(cls, connection: Connection, query: sql.Composable, planner: SchemaPlanner) -> "QueryRows":
        described = describe(connection, query)
        names = planner.names_of_query(field_ids(described))
        rows = cls(connection, query, described, names, planner.options.max_bad_rows)
        rows.fields = [
            replace(each, cast_to_text=rows._has_values(sql.SQL("({})").format(query), str(each.origin)))
            if is_text(each.type) and each.name in planner.expected_types.keys() - planner.options.types.keys()
            else each
            for each in rows.fields
        ]
        return rows

    def insert(self, table: sql.Identifier, columns: Sequence[PlannedColumn]) -> int:
        return self.connection.execute(self._insertion(table, columns)).rowcount

    def create(self, table: sql.Identifier, columns: Sequence[PlannedColumn]) -> int:
        if any(column.origin and self._types[column.origin] != column.type for column in columns):
            return super().create(table, columns)
        # Unlike INSERT, this can use parallel workers.
        template = "CREATE TABLE {table} AS {rows}"
        return execute(self.connection, template, table=table, rows=self._select(columns)).rowcount

    def replace(
        self, table: sql.Identifier, columns: Sequence[PlannedColumn], where: sql.Composable
    ) -> tuple[int, int]:
        count = sql.SQL("SELECT count(*) FROM {} WHERE {}").format(table, where)
        deleted = int(fetch_value(self.connection, count))
        # In one statement, a query that reads its own table still sees the old rows. Counting the deleted rows makes
        # the DELETE run first, which a unique index needs.
        template = """WITH _flows_gone AS (DELETE FROM {table} WHERE {where} RETURNING 1)
                      {insert} WHERE (SELECT count(*) FROM _flows_gone) >= 0"""
        insertion = self._insertion(table, columns)
        return deleted, execute(self.connection, template, table=table, where=where, insert=insertion).rowcount

    def stage(self, columns: Sequence[PlannedColumn]) -> StagedRows:
        staged, self.rejected = _reject_nulls(super().stage(columns), self._max_bad_rows)
        return staged

    def value_of(self, column: PlannedColumn) -> sql.Composable:
        """Return the column's value in a row of the query, which has the alias `_flows_query`."""
        if column.origin == ORDER:
            return sql.SQL("row_number() OVER ()")
        if column.origin is None:
            return sql.SQL("CAST({} AS {})").format(sql.Literal(column.constant), sql.SQL(column.type))
        value, type_ = sql.Identifier("_flows_query", column.origin), self._types[column.origin]
        if column.validation in _KEEPS_TYPE:
            return sql.SQL("CAST(NULL AS {})").format(sql.SQL(column.type))  # `_exact` refuses any other value.
        if column.validation is Validation.NULL_IF_INVALID:
            pattern = f"^(?:{INFERRED_PATTERNS[column.type]})$" if column.type in INFERRED_PATTERNS else None
            template = sql.SQL("CASE WHEN {0}::text ~ {1} THEN CAST({0}::text AS {2}) END")
            return template.format(value, pattern, sql.SQL(column.type))
        return cast_expression(value, type_, column.type)

    def _insertion(self, table: sql.Identifier, columns: Sequence[PlannedColumn]) -> sql.Composed:
        template = sql.SQL("INSERT INTO {} ({}) OVERRIDING SYSTEM VALUE {}")
        return template.format(table, column_list(column.name for column in columns), self._select(columns))

    def _select(self, columns: Sequence[PlannedColumn]) -> sql.Composable:
        values = (sql.SQL("{} AS {}").format(self.value_of(column), sql.Identifier(column.name)) for column in columns)
        return sql.SQL("SELECT {} FROM ({}) AS _flows_query").format(sql.SQL(", ").join(values), self._exact(columns))

    def _exact(self, columns: Sequence[PlannedColumn]) -> sql.Composable:
        """Return the query. Where a value might not fit its column, return a checked copy of its result instead."""
        by_origin = {each.origin: each for each in columns if each.validation is not Validation.NULL_IF_INVALID}
        risky = [
            name for name, type_ in self._types.items() if name in by_origin and may_lose(type_, by_origin[name].type)
        ]
        kept = [name for name in self._types if name in by_origin and by_origin[name].validation in _KEEPS_TYPE]
        if not (risky or kept):
            return self._query
        copy = temporary_table()
        template = "CREATE TEMPORARY TABLE {copy} ON COMMIT DROP AS {query}"
        execute(self.connection, template, copy=copy, query=self._query)
        for name in kept:
            self._refuse_text(copy, name, by_origin[name])
        for name in risky:
            column = by_origin[name]
            refuse_loss(self.connection, copy, name, self._types[name], column.type, f"Column {column.name!r}")
        return sql.SQL("TABLE {}").format(copy)

    def _has_values(self, rows: sql.Composable, name: str) -> bool:
        """PostgreSQL types a bare NULL as text, so a column of only nulls says nothing against the stored type."""
        template = "SELECT FROM {rows} AS _ WHERE {name} IS NOT NULL LIMIT 1"
        return bool(execute(self.connection, template, rows=rows, name=sql.Identifier(name)).rowcount)

    def _refuse_text(self, rows: sql.Identifier, name: str, column: PlannedColumn) -> None:
        if self._has_values(rows, name):
            type_ = self._types[name]
            raise DataError(
                f"The query gives {column.name!r} as {type_}, which would turn that column from {column.type} into "
                f"text. Nothing was written. Cast it in the query. To change the column, set "
                f"types={{{column.name!r}: {type_!r}}} or type_changes='widen'."
            )


@dataclass(frozen=True)
class SpooledCopy:
    """The output of another PostgreSQL's binary COPY, in a file."""

    columns: Described
    file: IO[bytes]
    count: int


def can_copy_unread(described: Described, planner: SchemaPlanner) -> bool:
    """Say whether rows of these types can be written without a look at their values."""
    names = planner.names_of_copy(field_ids(described))
    plan, types = planner.plan(declared_fields(described, names), names), dict(described)
    return all(
        widen(types[column.origin], column.type) == column.type
        for column in plan.columns
        if column.origin and column.validation is not Validation.NONE
    )


class CopiedRows(IncomingRows):
    """Binary rows go straight into a table whose columns match theirs. For any other, a query converts them."""

    def __init__(self, connection: Connection, copy: SpooledCopy, planner: SchemaPlanner) -> None:
        names = planner.names_of_copy(field_ids(copy.columns))
        super().__init__(connection, declared_fields(copy.columns, names), names)
        self._copy = copy
        self._max_bad_rows = planner.options.max_bad_rows

    @property
    def known_empty(self) -> bool:
        return not self._copy.count

    def insert(self, table: sql.Identifier, columns: Sequence[PlannedColumn]) -> int:
        if not self._matches(columns):
            return self._as_query().insert(table, columns)
        self._send(table, columns)
        return self._copy.count

    def stage(self, columns: Sequence[PlannedColumn]) -> StagedRows:
        from_source = [column for column in columns if column.origin]
        if not self._matches(from_source):
            query = self._as_query()
            staged, self.rejected = query.stage(columns), query.rejected
            return staged
        table = temporary_table()
        create_table(self.connection, table, columns, temporary=True)
        # COPY fills the columns that the source lacks from their defaults.
        changes = [sql.SQL("ADD {} bigint GENERATED ALWAYS AS IDENTITY (CACHE 100000)").format(sql.Identifier(ORDER))]
        for column in columns:
            if not column.origin:
                changes.append(sql.SQL("ALTER {} SET DEFAULT {}").format(sql.Identifier(column.name), column.constant))
        execute(self.connection, "ALTER TABLE {table} {changes}", table=table, changes=sql.SQL(", ").join(changes))
        self._send(table, from_source)
        staged = StagedRows(self.connection, table, self._copy.count, columns)
        staged, self.rejected = _reject_nulls(staged, self._max_bad_rows)
        return staged

    def _matches(self, columns: Sequence[PlannedColumn]) -> bool:
        return [(column.origin, column.type) for column in columns] == list(self._copy.columns)

    def _as_query(self) -> QueryRows:
        table = temporary_table()
        # These have the stored names, since the source's may be those of system columns.
        columns = [PlannedColumn(field.name, str(field.type)) for field in self.fields]
        create_table(self.connection, table, columns, temporary=True)
        self._send(table, columns)
        query = sql.SQL("SELECT * FROM {} AS _ ({})").format(table, column_list(name for name, _ in self._copy.columns))
        return QueryRows(self.connection, query, self._copy.columns, self.names, self._max_bad_rows)

    def _send(self, table: sql.Identifier, columns: Sequence[PlannedColumn]) -> None:
        self._copy.file.seek(0)
        with copy_into(self.connection, table, [column.name for column in columns], "binary") as send:
            while chunk := self._copy.file.read(CHUNK_BYTES):
                send(chunk)
