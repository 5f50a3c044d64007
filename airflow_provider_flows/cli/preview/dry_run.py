"""A load that stops before it writes. It runs the real pipeline on a source's first rows, and keeps samples of them."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import pyarrow as pa
from psycopg import sql

from airflow_provider_flows.cli.preview.report import RowSample
from airflow_provider_flows.destinations.postgres.catalog import Catalog
from airflow_provider_flows.destinations.postgres.child_tables import child_planner, target_of, without_child_types
from airflow_provider_flows.destinations.postgres.encoder import Encoder
from airflow_provider_flows.destinations.postgres.loader import NextState, Rows, SavedState
from airflow_provider_flows.destinations.postgres.options import Load
from airflow_provider_flows.destinations.postgres.rows import Described, QueryRows, SpooledCopy, fields_of
from airflow_provider_flows.destinations.postgres.schema import PlannedColumn, SchemaPlan, SchemaPlanner, Validation
from airflow_provider_flows.destinations.postgres.write_modes import strategy_for
from airflow_provider_flows.log import Stages
from airflow_provider_flows.normalize.arrow import as_text
from airflow_provider_flows.normalize.batches import BadRow, Records
from airflow_provider_flows.normalize.naming import replace_nul
from airflow_provider_flows.normalize.normalizer import NormalizedTable, Target
from airflow_provider_flows.pg.catalog import resolve_types
from airflow_provider_flows.pg.connection import Connection, execute
from airflow_provider_flows.pipeline import run_load
from airflow_provider_flows.sources.base import Extract, Source, StatelessSource
from airflow_provider_flows.state.loads import LoadResult
from airflow_provider_flows.state.source_state import SourceState, StateKey

log = logging.getLogger(__name__)


@dataclass
class DryRun:
    """The findings fill up as it goes, so that what came before an error can still be shown.

    :param shown: How many rows each sample keeps.
    :param steps: The rows as they were read, and after each step. It is empty for a load without steps.
    :param tables: The load's table, and then its child tables.
    """

    shown: int
    rows_read: int = 0
    steps: list[RowSample] = field(default_factory=list)
    tables: list[RowSample] = field(default_factory=list)
    schema_changes: list[str] = field(default_factory=list)
    rejected: list[BadRow] = field(default_factory=list)

    def run(self, source: Source, load: Load, connection: Connection | None) -> None:
        """Without a connection, the table is taken to be new."""
        tables = _TableSampler(self, load, connection)
        extract = source.extract(tables.saved_state(source.state_key) if source.state_key else {})
        first_rows = StatelessSource(replace(extract, batches=first_batches(extract, self.shown), binary_copy=None))
        steps = load.options.steps
        # Each sample starts from the source's rows again, since a pause between two steps would settle their types.
        for done, step in enumerate([None, *steps] if steps else []):
            so_far = replace(load, options=replace(load.options, steps=steps[:done]))
            title = getattr(step, "__name__", str(step)) if step else "As read"
            run_load(first_rows, _StepSampler(self, so_far, tables.target(), title))
        run_load(first_rows, tables)


def first_batches(extract: Extract, rows: int = 1) -> list[Records | pa.Table | BadRow]:
    """Return the batches until they hold so many rows. The source is closed, and reads no further."""
    batches = []
    try:
        for batch in extract.batches:
            batches.append(batch)
            if not isinstance(batch, BadRow):
                rows -= len(batch.items if isinstance(batch, Records) else batch)
            if rows <= 0:
                break
    finally:
        extract.close()
    return batches


class _Sampler:
    """A `pipeline.Destination` that takes no lock and writes nothing."""

    def __init__(self, findings: DryRun, load: Load) -> None:
        self.load = load
        self._findings = findings

    def saved_state(self, key: StateKey) -> SourceState:
        return {}

    def accepts_copy(self, columns: Described) -> bool:
        return False

    def lock(self, *, before_read: bool, for_users_sql: bool = False) -> bool:
        return False

    def _first_rows(
        self, table: NormalizedTable, columns: Sequence[PlannedColumn]
    ) -> tuple[int, list[list[str | None]]]:
        """Return the number of good rows, and the first as COPY would get them. All are checked, so a bad one shows."""
        encoder = Encoder(columns, table.spool.profiles, table.rejects)
        count, rows = 0, list[list[str | None]]()
        for batch in table.spool:
            good = encoder.good_rows(batch)
            count += good.num_rows
            head = good.slice(0, self._findings.shown - len(rows))
            for row in pa.table({name: as_text(head[name]) for name in head.column_names}).to_pylist():
                cells = (row.get(column.name) for column in columns)
                rows.append([text and replace_nul(text) for text in cells])
        return count, rows


class _StepSampler(_Sampler):
    """Samples the rows after some of the steps, before the table's own types apply."""

    def __init__(self, findings: DryRun, load: Load, target: Target, title: str) -> None:
        super().__init__(findings, load)
        self._title = title
        # Arrays stay whole, as they would, and are not split off yet.
        self._target = replace(target, children=(), json_columns=target.json_columns.union(target.listed_children))

    def target(self) -> Target:
        return self._target

    def write(self, rows: Rows, next_state: NextState | None, stages: Stages) -> LoadResult:
        assert isinstance(rows, NormalizedTable), "only rows that pass through the worker have steps"
        self._findings.rows_read = rows.rows_read
        fields = fields_of(rows)
        if fields:
            _, first = self._first_rows(
                rows, [PlannedColumn(each.name, each.type or "text", each.origin) for each in fields]
            )
            types = {each.name: each.type for each in fields}
            self._findings.steps.append(_sample(self._title, rows.spool.rows, types, first))
        return LoadResult(str(self.load.table), self.load.id)


class _TableSampler(_Sampler):
    """Samples the table and its child tables as they would be stored."""

    def __init__(self, findings: DryRun, load: Load, connection: Connection | None) -> None:
        if connection:
            load = replace(load, options=replace(load.options, types=resolve_types(connection, load.options.types)))
        super().__init__(findings, load)
        self._connection = connection
        self._catalog = Catalog(connection) if connection else None
        stored = self._catalog.table(load.table) if self._catalog else None
        self._planner = strategy_for(load, datetime.now(UTC)).planner(stored)

    def saved_state(self, key: StateKey) -> SourceState:
        if not (self._connection and self._catalog):
            return {}
        return SavedState(self._connection, self._catalog, self.load, key).at_start

    def target(self) -> Target:
        return target_of(self._catalog, self._planner)

    def write(self, rows: Rows, next_state: NextState | None, stages: Stages) -> LoadResult:
        if isinstance(rows, NormalizedTable):
            self._findings.rows_read, self._findings.rejected = rows.rows_read, rows.rejects.rows
            self._sample_table(self._planner, rows)
        elif self._connection and not isinstance(rows, SpooledCopy):
            self._connection.execute("BEGIN READ ONLY")
            self._sample_query(self._connection, rows(self._connection))
        return LoadResult(str(self.load.table), self.load.id)

    def _sample_table(self, planner: SchemaPlanner, table: NormalizedTable) -> None:
        fields = fields_of(table)
        own_planner = without_child_types(planner, table)
        plan = own_planner.plan(fields, table.names, unsent=table.unsent, empty=not table.spool.rows)
        columns = self._report(own_planner, plan)
        untyped = {each.name for each in fields if each.type is None and each.name not in planner.metadata.types}
        untyped -= {each.name for each in columns if each.validation is Validation.PINNED}
        types = {each.name: None if each.name in untyped else each.type for each in columns}
        count, first = self._first_rows(table, columns)
        self._findings.tables.append(_sample(str(planner.table), count, types, first))
        for column, child in table.children.items():
            self._sample_table(child_planner(self._catalog, planner, column), child)

    def _sample_query(self, connection: Connection, select: sql.Composable) -> None:
        query = QueryRows.of(connection, select, self._planner)
        columns = self._report(self._planner, self._planner.plan(query.fields, query.names))
        first = execute(
            connection,
            "SELECT {texts} FROM ({select}) AS _flows_query LIMIT {most}",
            texts=sql.SQL(", ").join(sql.SQL("({})::text").format(query.value_of(column)) for column in columns),
            select=select,
            most=sql.Literal(self._findings.shown),
        ).fetchall()
        self._findings.rows_read = len(first)
        types = {column.name: column.type for column in columns}
        self._findings.tables.append(_sample(str(self.load.table), len(first), types, first))

    def _report(self, planner: SchemaPlanner, plan: SchemaPlan) -> list[PlannedColumn]:
        """Note the plan's warnings and changes, and return the columns that come from the source."""
        for warning in plan.warnings:
            log.warning("%s", warning)
        changes = plan.changes if planner.stored else ["created"]
        self._findings.schema_changes += [f"{planner.table}: {change}" for change in changes]
        return [column for column in plan.columns if column not in planner.constants]


def _sample(name: str, count: int, types: Mapping[str, str | None], rows: Iterable[Sequence[str | None]]) -> RowSample:
    named = [dict(zip(types, row, strict=True)) for row in rows]
    return RowSample(name=name, count=count, columns=dict(types), rows=named)
