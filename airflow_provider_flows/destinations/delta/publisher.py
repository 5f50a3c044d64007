"""Publishes to a Delta table. Each publication is at most one commit of the table's log, so it is atomic."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder, write_deltalake
from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError

from airflow_provider_flows.destinations.delta.fabric_limits import check_values, needs_column_mapping, visible_field
from airflow_provider_flows.destinations.delta.history import Publication, last_publication
from airflow_provider_flows.destinations.delta.layout import FILE_BYTES, WRITER_PROPERTIES, compact_small_files
from airflow_provider_flows.destinations.delta.location import DeltaLocation
from airflow_provider_flows.destinations.delta.merge import ExternalMerge, KeyRange, Outcome
from airflow_provider_flows.destinations.export import ALL_ROWS, Export, PublishResult
from airflow_provider_flows.destinations.postgres.options import WriteMode
from airflow_provider_flows.errors import ConfigError, DataError, FlowsError, PermanentError, TransientError
from airflow_provider_flows.log import pluralize

log = logging.getLogger(__name__)

# Each further thread would hold a row group too, and a string view would keep all its neighbours in memory.
_READER_SETTINGS = {
    "datafusion.execution.target_partitions": "1",
    "datafusion.execution.parquet.schema_force_view_types": "false",
}
_COLUMN_MAPPING = "delta.columnMapping.mode"


class DeltaPublisher:
    """Publishes one export.

    :param storage_options: May hold credentials, which no error message shows.
    :param source_table: Names the warehouse table, if the export is all of one.
    :param fabric_limits: Whether values that Fabric's readers would cut or refuse are an error.
    """

    def __init__(
        self,
        export: Export,
        location: DeltaLocation,
        storage_options: Mapping[str, str],
        *,
        source_table: str | None,
        fabric_limits: bool,
    ) -> None:
        self._export = export
        self._location = location
        self._storage_options = dict(storage_options)
        self._source_table = source_table
        self._fabric_limits = fabric_limits
        self._is_for_fabric = location.is_onelake or fabric_limits
        self._mode = export.options.write_mode
        self._publication = Publication(export.digest(source_table))
        self._batch_error: FlowsError | None = None

    def publish(self) -> PublishResult:
        try:
            table = self._open()
            result = self._publish(table)
            if table:
                compact_small_files(table)
            return result
        except FlowsError:
            raise
        except Exception as error:  # deltalake also raises plain Exception and ValueError.
            raise self._batch_error or self._translate_error(error) from None

    def _open(self) -> DeltaTable | None:
        try:
            return DeltaTable(self._location.uri, storage_options=self._storage_options)
        except TableNotFoundError:
            return None

    def _publish(self, table: DeltaTable | None) -> PublishResult:
        export, uri = self._export, self._location.uri
        last = last_publication(table) if table else Publication()
        # The load id is in the rows, so without any, the appends of two runs have one digest.
        if export.rows and last.digest == self._publication.digest:
            return export.report(uri, unchanged=export.rows)

        keeps_schema = table and self._mode is not WriteMode.REPLACE
        kept_columns = pa.schema(table.schema().to_arrow() if table and keeps_schema else [])
        names = export.destination_names(kept_columns.names)
        is_copy = self._source_table is not None and last.copy_of == self._source_table
        if table and export.merge_key and export.rows:
            return self._merge(table, names, kept_columns, is_copy=is_copy)

        scope = ALL_ROWS if export.merge_key and is_copy else export.scope(names, kept_columns.names, _quote)
        rows_in_scope = _count(table, scope) if table and scope else 0
        export.check_not_wiping(uri, rows_in_scope)
        if export.rows or rows_in_scope or not table:
            schema = self._arrow_schema(names, kept_columns)
            self._commit(table, schema, self._batches(schema), scope, is_copy=self._mode is not WriteMode.APPEND)
        return export.report(uri, deleted=rows_in_scope)

    def _arrow_schema(self, names: Mapping[str, str], kept_columns: pa.Schema) -> pa.Schema:
        schema = self._export.arrow_schema(names, {field.name: field.type for field in kept_columns})
        if not self._is_for_fabric:
            return schema
        return pa.schema(field if field.name in kept_columns.names else visible_field(field) for field in schema)

    def _batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        batches = self._export.batches(schema)
        return map(check_values, batches) if self._fabric_limits else batches

    def _merge(self, table: DeltaTable, names: Mapping[str, str], stored: pa.Schema, *, is_copy: bool) -> PublishResult:
        """Rewrite the stored rows within the range of the keys that change.

        :param is_copy: Whether all stored rows came from the source table, so that those which it lacks were deleted.
        """
        schema, key = self._arrow_schema(names, stored), [names[name] for name in self._export.merge_key]
        stored_only = [field for field in stored if field.name not in schema.names]
        with ExternalMerge(schema, stored_only, key, deletes_missing=is_copy) as merge:
            merge.add_incoming(self._batches(schema))
            compared = ALL_ROWS if self._source_table else _between(key, merge.incoming_range())
            # The stored rows go to disk first, since deltalake cannot run a query from inside a write.
            merge.add_stored(_query(table, f"SELECT * FROM t WHERE {compared}"))
            counts, changed = merge.compare()
            leaves_copy = self._source_table is not None and not counts[Outcome.KEPT]
            if counts[Outcome.INSERTED] or counts[Outcome.UPDATED] or counts[Outcome.DELETED]:
                rewritten = _between(key, changed) if changed else compared
                self._commit(table, merge.schema, merge.batches(changed), rewritten, is_copy=leaves_copy)
            elif len(merge.schema) > len(stored) or leaves_copy != is_copy:
                self._commit(table, merge.schema, [], overwrite_where=None, is_copy=leaves_copy)
        if self._source_table and not leaves_copy:
            log.warning(
                "The Delta table keeps %s that the source lacks, since it also holds rows from elsewhere. To have "
                "deletes carried over from now on, publish it once with write_mode='replace'.",
                pluralize(counts[Outcome.KEPT], "row"),
            )
        unchanged, deleted = counts[Outcome.UNCHANGED], counts[Outcome.DELETED]
        updated = self._export.rows - counts[Outcome.INSERTED] - unchanged
        return self._export.report(self._location.uri, updated=updated, deleted=deleted, unchanged=unchanged)

    def _commit(
        self,
        table: DeltaTable | None,
        schema: pa.Schema,
        batches: Iterable[pa.RecordBatch],
        overwrite_where: str | None,
        *,
        is_copy: bool,
    ) -> None:
        mode: str = "overwrite" if overwrite_where else "append"
        publication = replace(self._publication, copy_of=self._source_table if is_copy else None)
        # Given the table as it was read, deltalake refuses the commit if another writer has changed those rows since.
        write_deltalake(  # type: ignore[call-overload]
            table or self._location.uri,
            pa.RecordBatchReader.from_batches(schema, self._keeping_error(batches)),
            mode=mode,
            predicate=None if overwrite_where == ALL_ROWS else overwrite_where,
            schema_mode="overwrite" if self._mode is WriteMode.REPLACE else "merge",
            configuration=self._table_properties(table, schema),
            storage_options=self._storage_options,
            target_file_size=FILE_BYTES,
            writer_properties=WRITER_PROPERTIES,
            commit_properties=publication.commit_properties(),
        )

    def _table_properties(self, table: DeltaTable | None, schema: pa.Schema) -> dict[str, str] | None:
        """Give a new table for Fabric column mapping if its names need it.

        Any other table never gets it, because readers such as Polars cannot open a table that has it. For the same
        reason it is not turned on for an existing table.
        """
        stored_names = [field.name for field in table.schema().fields] if table else []
        names = [name for name in schema.names if name not in stored_names and needs_column_mapping(name)]
        if not names or not self._is_for_fabric:
            return None
        if table is None:
            return {_COLUMN_MAPPING: "name"}
        if table.metadata().configuration.get(_COLUMN_MAPPING, "none") == "none":
            raise DataError(
                f"Fabric takes the column name {names[0]!r} only in a table with column mapping, which "
                f"{self._location.uri} lacks. Nothing was written. Rename the column in sql=, or set the table's "
                f"property {_COLUMN_MAPPING} to 'name'."
            )
        return None

    def _keeping_error(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Keep an error that the batches raise, because deltalake passes it on only as text."""
        try:
            yield from batches
        except FlowsError as error:
            self._batch_error = error
            raise

    def _translate_error(self, error: Exception) -> FlowsError:
        uri = self._location.uri
        without_colours = re.sub(r"\x1b\[[\d;]*m", "", str(error))
        reason = " ".join(without_colours.split()).rstrip(".")
        for secret in self._storage_options.values():
            reason = reason.replace(secret, "***")
        if self._location.is_onelake and "403 Forbidden" in reason:
            return ConfigError(
                f"OneLake refused access to {uri}: {reason}. Make the service principal a Contributor of the "
                "workspace, and turn on the tenant setting 'Users can access data stored in OneLake with apps "
                "external to Fabric'."
            )
        is_storage_error = isinstance(error, OSError) or (self._location.is_onelake and isinstance(error, DeltaError))
        if is_storage_error or isinstance(error, CommitFailedError):
            return TransientError(
                f"Cannot write {uri}: {reason}. Check the address and the right to write there. "
                "It is safe to run the task again."
            )
        return PermanentError(f"Delta refused the rows for {uri}: {reason}. Fix them in sql=.")


def _query(table: DeltaTable, query: str) -> Iterator[pa.RecordBatch]:
    """Run a query in which the table is called `t`."""
    result = QueryBuilder(_READER_SETTINGS).register("t", table).execute(query)
    return (batch for batch in map(pa.record_batch, result) if batch.num_rows)


def _count(table: DeltaTable, condition: str) -> int:
    [batch] = _query(table, f"SELECT count(*) FROM t WHERE {condition}")
    return int(batch.column(0)[0].as_py())


def _between(key: Sequence[str], bounds: KeyRange | None) -> str:
    return f"{_quote(key[0])} >= {bounds.low} AND {_quote(key[0])} <= {bounds.high}" if bounds else ALL_ROWS


def _quote(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"
