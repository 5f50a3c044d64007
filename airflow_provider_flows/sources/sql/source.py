"""A database's table or query as a source of rows."""

import logging
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial

import msgspec
import pyarrow as pa

from airflow_provider_flows.errors import ConfigError
from airflow_provider_flows.incremental import Incremental
from airflow_provider_flows.normalize.batches import BadRow
from airflow_provider_flows.normalize.naming import NameStyle, assign_names, field_ids
from airflow_provider_flows.normalize.rejects import row_number
from airflow_provider_flows.pg.connection import Warehouse
from airflow_provider_flows.pg.copy import BinaryCopy
from airflow_provider_flows.pg.queries import Query
from airflow_provider_flows.sources.base import Extract, Source
from airflow_provider_flows.sources.sql.base import SUBQUERY, OpenSession, Session
from airflow_provider_flows.sources.sql.keyed_read import KeyedCopy, KeyedQuery, keyed_batches
from airflow_provider_flows.sources.sql.postgres import postgres_session
from airflow_provider_flows.sources.watermarks import IncrementalRun, OpenTransactions, Watermarks
from airflow_provider_flows.state.checkpoint import Part
from airflow_provider_flows.state.coverage import Coverage
from airflow_provider_flows.state.source_state import SourceState

log = logging.getLogger(__name__)

# A row's time is taken when it is written, and its transaction may commit after later rows have been read.
DEFAULT_LOOKBACK = timedelta(minutes=10)


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The rows of a table, or of a SELECT with its parameters."""

    table: str | None = None
    sql: str | None = None
    parameters: Mapping[str, object] = field(default_factory=dict)

    def select(self, session: Session) -> str:
        if self.sql is None:
            return f"SELECT * FROM {session.table(str(self.table))}"
        return Query(self.sql, self.parameters, session.not_code).statement(session.value)

    def missing_parameters(self, session: Session) -> set[str]:
        return Query(self.sql or "", None, session.not_code).placeholders() - set(self.parameters)

    def with_defaults(self, parameters: Mapping[str, object]) -> "Selection":
        return replace(self, parameters={**parameters, **self.parameters})


class SqlSource(Source):
    """Streams the selected rows in one query.

    :param database: A PostgreSQL database, or a function that opens a session with any other.
    :param origin: Text that stands for the server and the database that the connection leads to.
    :param name_style: How columns get their stored names, since `Incremental.cursor` is one of those.
    :param key: The stored names of the columns by which a read can resume.
    :param is_retry: Whether an earlier try of the task has run.
    """

    def __init__(
        self,
        database: Warehouse | OpenSession,
        selection: Selection,
        *,
        request: str | None = None,
        incremental: IncrementalRun | None = None,
        origin: str = "",
        name_style: NameStyle = "snake",
        key: Sequence[str] = (),
        is_retry: bool = False,
    ) -> None:
        self.request = request
        self.state_key = incremental.state_key(request or "", origin) if incremental else None
        self._database = database
        self._selection = selection
        self._incremental = incremental
        self._name_style = name_style
        self._key = key
        self._is_retry = is_retry
        self._origin = origin
        self._watermarks: Watermarks | None = None
        self._open_transactions: Part | None = None
        self._bad_row_positions: list[int] = []  # For each bad row, this has the number of good rows before it.

    def extract(self, state: SourceState) -> Extract:
        self.checkpoint.require("range", [self._origin, self._incremental], "its range or its connection has changed")
        if self._incremental:
            began = self.checkpoint.began
            self._watermarks = Watermarks(self._incremental, state, default_lookback=DEFAULT_LOOKBACK, began=began)
        database = self._database
        return Extract(
            self._batches(partial(postgres_session, database) if isinstance(database, Warehouse) else database),
            locate=lambda row: row_number(row + bisect_right(self._bad_row_positions, row)),
            loose_names=True,
            next_state=self._watermarks.next_state if self._watermarks else None,
            binary_copy=partial(self._binary_copy, database) if isinstance(database, Warehouse) else None,
        )

    def coverage(self) -> Coverage:
        return self._watermarks.coverage() if self._watermarks else Coverage()

    @contextmanager
    def _binary_copy(self, database: Warehouse) -> Iterator[BinaryCopy]:
        with postgres_session(database) as session:
            select = self._select(session)
            keyed = self._keyed(session, select)
            select, columns = session.portable(select)
            yield BinaryCopy(columns, KeyedCopy(session, keyed, self.checkpoint) if keyed else session.binary(select))

    def _batches(self, open_session: OpenSession) -> Iterator[pa.Table | BadRow]:
        good_rows = 0
        with open_session() as session:
            select = self._select(session)
            keyed = self._keyed(session, select)
            for batch in keyed_batches(session, keyed, self.checkpoint) if keyed else session.batches(select):
                if isinstance(batch, BadRow):
                    yield replace(batch, position=row_number(good_rows + len(self._bad_row_positions)))
                    self._bad_row_positions.append(good_rows)
                else:
                    good_rows += batch.num_rows
                    yield batch

    def _keyed(self, session: Session, select: str) -> KeyedQuery | None:
        """Return None if the read cannot resume. Without a unique index, the order would cost every load a sort."""
        # Other databases cannot say which index a user's SELECT follows, and some would refuse it as a subquery.
        is_known = self._selection.table is not None or isinstance(self._database, Warehouse)
        if not (self.checkpoint.is_open and self._key and is_known):
            return None
        source_names = self._source_names(session.columns(select))
        columns = [source_names[name] for name in self._key if name in source_names]
        order = session.key_order(select, self._selection.table, columns) if len(columns) == len(self._key) else ()
        self.checkpoint.require("order", order, "the source's indexes have changed")
        if not order:
            log.info("No unique index of the source is known to match the key, so a retry would read all rows again.")
            return None
        if not (self._is_retry or self.checkpoint.is_resumed) and session.is_better_read_unordered(select, order):
            log.info("The source's rows lie scattered and are soon read, so only a retry reads them in key order.")
            return None
        self.checkpoint.require("storage", session.storage(select), "a table of the source has been rebuilt")
        if self.checkpoint.is_resumed and self._watermarks:
            # The tries saw different snapshots, as the pages of an API do, and only the key's first column ascends.
            scan = self._watermarks.cursor_scan
            scan.count_response((), 0)
            scan.count_response((), 0)
            scan.is_ascending = source_names.get(self._watermarks.incremental.cursor) == order[0]
        return KeyedQuery(select, order)

    def _open_in_any_try(self, now: OpenTransactions) -> OpenTransactions:
        """A transaction that was open during an earlier try may have committed rows behind that try's last key."""
        if self._open_transactions is None:
            self._open_transactions = self.checkpoint.part("open transactions")
        part = self._open_transactions
        if part.position is not None:
            before = msgspec.convert(msgspec.to_builtins(part.position), OpenTransactions)
            oldest, hides_starts = max(before.oldest, now.oldest), before.hides_starts or now.hides_starts
            now = OpenTransactions(oldest, before.writers | now.writers, hides_starts)
        part.keep(now)
        return now

    def _select(self, session: Session) -> str:
        watermarks = self._watermarks
        if watermarks is None:
            return self._selection.select(session)
        if (watermarks.incremental.param or "start") in self._selection.missing_parameters(session):
            select = self._with_bound_parameters(session, watermarks)
        else:
            select = self._with_range_condition(session, watermarks)
        watermarks.stay_behind(self._open_in_any_try(session.open_transactions(select)))
        return select

    def _with_range_condition(self, session: Session, watermarks: Watermarks) -> str:
        """Wrap the selection in a query that keeps the rows of the run's range."""
        select, incremental = self._selection.select(session), watermarks.incremental
        if "%" in incremental.format:
            raise ConfigError(
                f"A database may not sort values in format={incremental.format!r} by time. "
                "Compare the column with %(start)s yourself, in sql=."
            )
        column = self._cursor_column(session.columns(select), incremental)
        window = watermarks.whole_range(open_ended=True)
        if window.start is None and window.end is None:
            return select
        condition = session.range_condition(select, column, window.start, window.end)
        if window.end is None:
            # A row that has no cursor value yet would otherwise never be read after the first run.
            condition += f" OR {session.qualified(column)} IS NULL"
        return f"SELECT * FROM ({select}) {SUBQUERY} WHERE {condition}"

    def _with_bound_parameters(self, session: Session, watermarks: Watermarks) -> str:
        """Give the run's range to SQL that compares its cursor with the bounds itself."""
        incremental, window = watermarks.incremental, watermarks.whole_range(open_ended=False)
        start_name, end_name = incremental.param or "start", incremental.end_param or "end"
        if window.start is None:
            raise ConfigError(
                f"sql uses %({start_name})s, which has no value before the first run. Give the Incremental a start=."
            )
        bounds = {start_name: window.start}
        if window.end is not None:
            bounds[end_name] = window.end
        draft = self._selection.with_defaults(bounds).select(session)
        converted = session.bound_parameters(draft, incremental.cursor, bounds)
        return self._selection.with_defaults(converted).select(session)

    def _source_names(self, columns: list[str]) -> dict[str, str]:
        """Return the source's name for each stored name."""
        stored_names = assign_names(field_ids([(name, "") for name in columns]), {}, self._name_style).values()
        return dict(zip(stored_names, columns, strict=True))

    def _cursor_column(self, columns: list[str], incremental: Incremental) -> str:
        """Return the source's name for the cursor's column."""
        source_names = self._source_names(columns)
        column = incremental.param or source_names.get(incremental.cursor)
        if column is None or column not in columns:
            names = columns if incremental.param else source_names
            raise ConfigError(
                f"The source has no column for the cursor {incremental.param or incremental.cursor!r}, only: "
                f"{', '.join(names)}. The cursor takes the stored name, and param= the source's if a step renames it."
            )
        return column
