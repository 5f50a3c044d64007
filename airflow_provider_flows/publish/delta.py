"""Writes a Delta table. Each publication is one commit of its log, so readers see all of it or none."""

import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable, QueryBuilder, WriterProperties, write_deltalake
from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError

from airflow_provider_flows.errors import DataError, FlowsError, PermanentError, TransientError
from airflow_provider_flows.publish.locations import Location
from airflow_provider_flows.publish.snapshot import Snapshot
from airflow_provider_flows.warehouse.planning import LOAD_ID

# The writer holds a row group in memory.
FILE_BYTES = 64 << 20
ROW_GROUP_ROWS = 65_536
# deltalake's merge holds incoming and stored rows in memory. Past this many values, they are rewritten as a stream.
MERGE_CELLS = 500_000


def publish_delta(snapshot: Snapshot, location: Location, storage: Mapping[str, str]) -> None:
    mode, failures = snapshot.options.write_mode, list[FlowsError]()
    with _explained(location, storage, failures), ExitStack() as scratch:
        try:
            table = DeltaTable(location.uri, storage_options=dict(storage))
        except TableNotFoundError:
            table = None
        stored = pa.schema(table.schema().to_arrow()) if table else pa.schema([])
        own_rows = {"replace": "true", "append": f"{LOAD_ID} = '{snapshot.load_id}'"}.get(mode)
        if mode == "append" and LOAD_ID not in stored.names:
            own_rows = None
        if table and not snapshot.rows:
            if not (own_rows and _count(table, own_rows)):
                return
            snapshot.refuse_wiping(location.uri)
        schema = _schema(snapshot, location, stored if mode != "replace" else pa.schema([]))
        rows = pa.RecordBatchReader.from_batches(schema, _noting(snapshot.batches(schema), failures))
        properties = WriterProperties(compression="SNAPPY", max_row_group_size=ROW_GROUP_ROWS)
        if table and mode == "merge":
            same_key = _same_key(snapshot.options.key, stored)
            is_small = (snapshot.rows + _count(table, "true")) * len(schema) <= MERGE_CELLS
            if is_small or not set(stored.names) <= set(schema.names):
                _merge(table, rows, same_key, stored, properties)
                return
            folder = scratch.enter_context(tempfile.TemporaryDirectory(prefix="flows-"))
            own_rows = _key_range(snapshot, schema)
            kept = _rows_that_stay(table, snapshot, schema, same_key, own_rows, folder)
            rows = pa.RecordBatchReader.from_batches(schema, chain(kept, rows))
        write_deltalake(  # type: ignore[call-overload]
            table or location.uri,
            rows,
            mode="overwrite" if own_rows else "append",
            predicate=None if own_rows == "true" else own_rows,
            schema_mode="overwrite" if mode == "replace" else "merge",
            storage_options=dict(storage),
            target_file_size=FILE_BYTES,
            writer_properties=properties,
        )


def _schema(snapshot: Snapshot, location: Location, stored: pa.Schema) -> pa.Schema:
    schema = snapshot.schema(dict(zip(stored.names, stored.types, strict=True)))
    if not location.is_onelake:
        return schema
    # A Lakehouse's SQL endpoint leaves out, in silence, any column of times without a zone.
    zoned = pa.timestamp("us", "UTC")
    return pa.schema(
        field.with_type(zoned) if field.type == pa.timestamp("us") and field.name not in stored.names else field
        for field in schema
    )


def _same_key(key: Sequence[str], stored: pa.Schema) -> str:
    if missing := [name for name in key if name not in stored.names]:
        raise DataError(f"The Delta table has no key column {missing[0]!r}. Publish it once with write_mode='replace'.")
    return " AND ".join(f"stored.{_quoted(name)} = incoming.{_quoted(name)}" for name in key)


def _key_range(snapshot: Snapshot, schema: pa.Schema) -> str:
    """A condition that all incoming rows meet. Files that lie outside it need not be rewritten."""
    first = schema.field(snapshot.options.key[0])
    if not pa.types.is_integer(first.type):
        return "true"
    ends = [end for batch in snapshot.batches(pa.schema([first])) for end in pc.min_max(batch[0]).as_py().values()]
    ends = [end for end in ends if end is not None]
    return f"{_quoted(first.name)} >= {min(ends)} AND {_quoted(first.name)} <= {max(ends)}"


def _rows_that_stay(
    table: DeltaTable, snapshot: Snapshot, schema: pa.Schema, same_key: str, within: str, folder: str
) -> Iterator[pa.RecordBatch]:
    """The stored rows `within` a range whose keys are not among the incoming ones. Only those are held in memory."""
    keys = pa.schema(schema.field(name) for name in snapshot.options.key)
    write_deltalake(f"{folder}/keys", pa.RecordBatchReader.from_batches(keys, snapshot.batches(keys)))
    query = QueryBuilder().register("stored", table).register("incoming", DeltaTable(f"{folder}/keys"))
    found = query.execute(
        f"SELECT stored.* FROM incoming RIGHT ANTI JOIN (SELECT * FROM stored WHERE {within}) AS stored ON {same_key}"
    )
    # Through a file, since deltalake cannot run a query from inside a write.
    with pa.ipc.new_stream(f"{folder}/kept", schema) as writer:
        for batch in map(pa.record_batch, found):
            names = batch.schema.names
            columns = [batch[name] if name in names else pa.nulls(len(batch)) for name in schema.names]
            writer.write_batch(pa.record_batch(columns, names=schema.names).cast(schema))
    return (batch for batch in pa.ipc.open_stream(pa.OSFile(f"{folder}/kept")))


def _merge(
    table: DeltaTable, rows: pa.RecordBatchReader, same_key: str, stored: pa.Schema, properties: WriterProperties
) -> None:
    values = {_quoted(name): f"incoming.{_quoted(name)}" for name in rows.schema.names}
    merger = table.merge(
        rows,
        same_key,
        source_alias="incoming",
        target_alias="stored",
        merge_schema=not set(rows.schema.names) <= set(stored.names),
        writer_properties=properties,
    )
    merger.when_matched_update(values).when_not_matched_insert(values).execute()


def _count(table: DeltaTable, where: str) -> int:
    found = QueryBuilder().register("t", table).execute(f"SELECT count(*) FROM t WHERE {where}")
    return int(pa.table(found.read_all())[0][0].as_py())


def _quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def _noting(batches: Iterator[pa.RecordBatch], failures: list[FlowsError]) -> Iterator[pa.RecordBatch]:
    """An error that passes through deltalake comes out as text, with its traceback."""
    try:
        yield from batches
    except FlowsError as error:
        failures.append(error)
        raise


@contextmanager
def _explained(location: Location, storage: Mapping[str, str], failures: list[FlowsError]) -> Iterator[None]:
    try:
        yield
    except FlowsError:
        raise
    except Exception as error:  # deltalake also raises plain Exception and ValueError
        if failures:
            raise failures[0] from None
        said = " ".join(re.sub(r"\x1b\[[\d;]*m", "", str(error)).split()).rstrip(".")
        for secret in storage.values():
            said = said.replace(secret, "***")
        if isinstance(error, CommitFailedError | OSError) or (location.is_onelake and isinstance(error, DeltaError)):
            raise TransientError(
                f"Cannot write {location.uri}: {said}. Check the address and the right to write there. "
                "It is safe to run the task again."
            ) from None
        raise PermanentError(f"Delta refused the rows for {location.uri}: {said}. Mend them in sql=.") from None
