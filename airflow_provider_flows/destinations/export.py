"""Exports the rows of a publication from the warehouse to disk, before Delta or Snowflake is touched."""

import hashlib
import logging
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_flows.destinations.export_types import convert_exactly, default_arrow_type
from airflow_provider_flows.destinations.postgres.options import WriteMode, WriteOptions, refusal_to_wipe
from airflow_provider_flows.errors import ConfigError, DataError
from airflow_provider_flows.log import Progress, pluralize
from airflow_provider_flows.normalize.arrow import as_text, value_bytes
from airflow_provider_flows.normalize.conversion import scalar, to_numpy
from airflow_provider_flows.normalize.naming import LOAD_ID
from airflow_provider_flows.normalize.spool import Spool
from airflow_provider_flows.pg.connection import Warehouse, advisory_lock, begin

log = logging.getLogger(__name__)

ALL_ROWS = "TRUE"
_ROWS_WITH_KEY = "_flows_source_rows"  # The number of source rows that had this row's key.
_NO_LENGTH = scalar(-1).cast(pa.int32())


class QueryReader(Protocol):
    """A session of the warehouse that reads one query's result as text."""

    def quoted(self, name: str) -> str: ...

    def value(self, value: str) -> str: ...

    def portable(self, select: str) -> tuple[str, list[tuple[str, str]]]: ...

    def reshaped(self, select: str, described: Sequence[tuple[str, str]], templates: Sequence[str]) -> str: ...

    def key_order(self, select: str, table: str | None, columns: Sequence[str]) -> Sequence[str]: ...

    def batches(self, select: str) -> Generator[pa.Table, None, None]: ...


@dataclass(frozen=True, kw_only=True)
class PublishResult:
    """The fields are the keys of the task's summary."""

    table: str
    rows_read: int
    rows_written: int
    rows_rejected: int = 0
    rows_inserted: int
    rows_updated: int
    rows_deleted: int
    rows_unchanged: int


@dataclass(frozen=True)
class Export:
    """The rows to publish. Their values stay PostgreSQL's text until the destination's types are known.

    :param types: The PostgreSQL type of each column.
    :param rows_read: The number of rows before those that share a key were deduplicated.
    """

    spool: Spool
    types: Mapping[str, str]
    rows_read: int
    options: WriteOptions
    load_id: str

    @property
    def rows(self) -> int:
        return self.spool.rows

    def destination_names(self, stored: Collection[str], new_name: Callable[[str], str] = str) -> dict[str, str]:
        """Map each column to its name at the destination. A stored name that differs only in case is the same column.

        :param new_name: Gives the name of a column that the destination does not have yet.
        """
        by_lower_case = {name.lower(): name for name in stored if name not in self.types}
        names = {}
        for name in self.types:
            if name in stored:
                names[name] = name
            elif new_name(name) in stored:
                names[name] = new_name(name)
            else:
                names[name] = by_lower_case.get(name.lower(), new_name(name))
        if len(set(names.values())) < len(names):
            raise ConfigError(f"Two of the columns {', '.join(names)} would get one name. Rename one in sql=.")
        for name in self.merge_key:
            if stored and names[name] not in stored:
                raise DataError(f"The table has no key column {name!r}. Publish it once with write_mode='replace'.")
        return names

    @property
    def merge_key(self) -> tuple[str, ...]:
        """The columns by which the rows update stored rows. Only a merge has any."""
        return self.options.key if self.options.write_mode is WriteMode.MERGE else ()

    def scope(self, names: Mapping[str, str], stored: Collection[str], quote: Callable[[str], str]) -> str | None:
        """Return the SQL condition for the stored rows that this publication deletes, or None if it deletes none."""
        if self.options.write_mode is WriteMode.REPLACE:
            return ALL_ROWS
        if self.options.write_mode is WriteMode.APPEND and names[LOAD_ID] in stored:
            return f"{quote(names[LOAD_ID])} = '{self.load_id}'"
        return None

    def check_not_wiping(self, destination: str, rows_in_scope: int) -> None:
        if rows_in_scope and not self.rows and not self.options.allow_empty:
            raise refusal_to_wipe(destination)

    def arrow_schema(self, names: Mapping[str, str], stored_types: Mapping[str, pa.DataType]) -> pa.Schema:
        """Return the columns under their destination names. A column that is already stored keeps its type."""
        fields = []
        for name, destination_name in names.items():
            if destination_name in stored_types:
                arrow_type = stored_types[destination_name]
            else:
                arrow_type = default_arrow_type(name, self.types[name], self._column_text(name))
            fields.append(pa.field(destination_name, arrow_type))
        return pa.schema(fields)

    def batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        """Yield the rows in a schema that `arrow_schema` gave. A value that does not fit it exactly is an error."""
        for batch in self.spool:
            columns = [
                convert_exactly(field, self.types[name], as_text(batch[name]))
                for field, name in zip(schema, self.types, strict=True)
            ]
            yield pa.RecordBatch.from_arrays(columns, schema=schema)

    def digest(self, source: str | None) -> str:
        """Return a text that is the same whenever these rows, in this order, are published in the same way."""
        # Values and lengths are hashed apart for each column, so that it does not matter where a batch ends.
        hashes = {name: (hashlib.sha256(), hashlib.sha256()) for name in self.types}
        for batch in self.spool:
            for name, (of_values, of_lengths) in hashes.items():
                text = as_text(batch[name])
                of_values.update(value_bytes(text.drop_null()))
                of_lengths.update(to_numpy(pc.coalesce(pc.binary_length(text), _NO_LENGTH)).data)
        columns = [[name, self.types[name], *(each.hexdigest() for each in pair)] for name, pair in hashes.items()]
        return hashlib.sha256(repr([source, self.options.write_mode, self.options.key, columns]).encode()).hexdigest()

    def report(self, destination: str, *, updated: int = 0, deleted: int = 0, unchanged: int = 0) -> PublishResult:
        """Log and return what a finished publication did."""
        written = self.rows - unchanged
        inserted = written - updated
        counts = f"{inserted:,} inserted, {updated:,} updated, {deleted:,} deleted, {unchanged:,} unchanged"
        log.info("%s: read %s, wrote %s (%s)", destination, pluralize(self.rows_read, "row"), f"{written:,}", counts)
        return PublishResult(
            table=destination,
            rows_read=self.rows_read,
            rows_written=written,
            rows_inserted=inserted,
            rows_updated=updated,
            rows_deleted=deleted,
            rows_unchanged=unchanged,
        )

    def _column_text(self, name: str) -> Iterator[pa.Array]:
        return (as_text(batch[name]) for batch in self.spool)


@contextmanager
def publication_lock(warehouse: Warehouse, destination: str) -> Iterator[None]:
    """Let one task at a time publish to a destination. Read inside the lock, so older rows never follow newer ones."""
    with warehouse.connect() as connection:
        begin(connection)
        connection.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        advisory_lock(connection, f"publish {destination}")
        yield


def export_query(reader: QueryReader, select: str, spool: Spool, options: WriteOptions, load_id: str) -> Export:
    """Read a query's rows into the spool."""
    select, types = _with_portable_types(reader, select)
    if options.write_mode is WriteMode.APPEND:
        select, types = _with_load_id(reader, select, types, load_id)
    names = list(types)
    if options.key:
        select = _deduplicated(reader, select, names, options.key)
        names.append(_ROWS_WITH_KEY)

    progress = Progress("Read")
    rows_read = 0
    with closing(reader.batches(select)) as batches:
        for batch in batches:
            batch = spool.add(batch.rename_columns(names))
            _check_key_is_not_null(batch, options.key)
            if options.key:
                rows_read += pc.sum(batch[_ROWS_WITH_KEY].cast(pa.int64()), min_count=0).as_py()
            else:
                rows_read += batch.num_rows
            progress.advance(batch.num_rows)
    return Export(spool, types, rows_read, options, load_id)


def _with_portable_types(reader: QueryReader, select: str) -> tuple[str, dict[str, str]]:
    """Return the query with only built-in types and with its arrays as JSON, and the type of each column."""
    select, columns = reader.portable(select)
    select = reader.reshaped(select, columns, ["to_json({0})" if "[]" in type_ else "{0}" for _, type_ in columns])
    return select, {name: "json" if "[]" in type_ else type_ for name, type_ in columns}


def _with_load_id(reader: QueryReader, select: str, types: dict[str, str], load_id: str) -> tuple[str, dict[str, str]]:
    """Mark the rows with this load's id, in place of any that they got when they were loaded into the warehouse."""
    types = {name: type_ for name, type_ in types.items() if name != LOAD_ID}
    values = [*map(reader.quoted, types), f"{reader.value(load_id)}::text AS {LOAD_ID}"]
    return f"SELECT {', '.join(values)} FROM ({select}) AS _", types | {LOAD_ID: "text"}


def _deduplicated(reader: QueryReader, select: str, names: Sequence[str], key: Sequence[str]) -> str:
    """Keep the last of the rows that share a key, and add how many there were."""
    for name in key:
        if name not in names:
            raise ConfigError(f"key names {name!r}, and the rows have only: {', '.join(names)}.")
    keys = ", ".join(map(reader.quoted, key))
    if reader.key_order(select, None, key):  # The rows come from a unique index, so they need no sort and no count.
        return f"SELECT DISTINCT ON ({keys}) *, 1 AS {_ROWS_WITH_KEY} FROM ({select}) AS _ ORDER BY {keys}"
    columns = ", ".join(map(reader.quoted, names))
    return f"""SELECT DISTINCT ON ({keys}) {columns}, count(*) OVER (PARTITION BY {keys}) AS {_ROWS_WITH_KEY}
               FROM (SELECT *, row_number() OVER () AS _flows_order FROM ({select}) AS _) AS _
               ORDER BY {keys}, _flows_order DESC"""


def _check_key_is_not_null(batch: pa.Table, key: Sequence[str]) -> None:
    for name in key:
        if batch[name].null_count:
            raise DataError(f"A row has no value in the key column {name!r}. Nothing was written. Filter it in sql=.")
