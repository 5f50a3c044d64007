"""Turns Arrow batches into the data of a COPY, and sets aside the rows that the table cannot hold."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc
from psycopg.abc import Buffer
from pyarrow import csv

from airflow_provider_flows.destinations.postgres import binary_copy
from airflow_provider_flows.destinations.postgres.schema import ORDER, PlannedColumn, Validation
from airflow_provider_flows.normalize.arrow import NULL_TEXT, as_text, contiguous, keep_where, known_type, text_bytes
from airflow_provider_flows.normalize.batches import POSITION
from airflow_provider_flows.normalize.conversion import scalar
from airflow_provider_flows.normalize.naming import NUL_REPLACEMENT
from airflow_provider_flows.normalize.rejects import MISSING, Rejects
from airflow_provider_flows.normalize.type_inference import ColumnProfile
from airflow_provider_flows.normalize.types import JSON_TYPES, NUMERIC_TYPES, TEMPORAL_TYPES, widen
from airflow_provider_flows.normalize.validation import validate, validate_as_inferred

# Values of these types were inferred or validated, so they hold no NUL.
_TYPES_WITHOUT_NUL = ("boolean", *NUMERIC_TYPES, *TEMPORAL_TYPES)
# Every value is quoted, so that PostgreSQL can tell an empty text from a null.
_CSV_OPTIONS = csv.WriteOptions(include_header=False, quoting_style="all_valid")


class Encoder:
    """Encodes the batches of one COPY, and counts the rows and the NUL characters that it has replaced."""

    def __init__(
        self, columns: Sequence[PlannedColumn], profiles: Mapping[str, ColumnProfile], rejects: Rejects
    ) -> None:
        self.rejects = rejects
        self.rows = 0
        self.nul_characters = 0
        self._columns = columns
        self._profiles = profiles
        self._rows_seen = 0
        self.format: Literal["binary", "csv"] = "binary" if all(map(self._has_binary_form, columns)) else "csv"

    def encode(self, batches: Iterable[pa.Table]) -> Iterator[Buffer]:
        """Yield all the data of the COPY, in `format`."""
        if self.format == "binary":
            yield binary_copy.HEADER
        for batch in batches:
            rows = self.good_rows(batch)
            self.rows += rows.num_rows
            if rows.num_rows:
                yield self._binary_rows(rows) if self.format == "binary" else self._csv_rows(rows)
        if self.format == "binary":
            yield binary_copy.TRAILER

    def good_rows(self, batch: pa.Table) -> pa.Table:
        """Return the rows that the table can hold, with the values that COPY gets, under their stored names."""
        present = set(batch.column_names)
        to_report = {POSITION: batch[POSITION]}
        to_store = {POSITION: batch[POSITION]}
        faults: list[tuple[str, pa.Array]] = []
        for column in self._columns:
            if column.origin == ORDER:
                to_store[ORDER] = pa.arange(self._rows_seen, self._rows_seen + batch.num_rows)
                continue
            if column.constant is not None or not (column.origin or column.required):
                continue
            values, reasons = pa.nulls(batch.num_rows), None
            to_store[column.name] = values
            if column.origin in present:
                field = batch.field(column.origin)
                values = self._profiles[field.name].standardize(field, contiguous(batch[field.name]), column.type)
                to_store[column.name], reasons = self._validate(column, field, values)
            if column.validation is not Validation.NULL_IF_INVALID:
                to_report[column.name] = values
            if column.required and values.null_count:
                faults.append((column.name, pc.if_else(values.is_null(), scalar(MISSING), NULL_TEXT)))
            if reasons is not None:
                faults.append((column.name, reasons))
        self._rows_seen += batch.num_rows
        rows = pa.table(to_store)
        return rows.filter(self._reject(pa.table(to_report), faults)) if faults else rows

    def position_at(self, line: int, batches: Iterable[pa.Table]) -> int | None:
        """Return the `POSITION` of the row at which PostgreSQL reports this line of the COPY. Use a new encoder."""
        lines_so_far = 0
        for batch in batches:
            rows = self.good_rows(batch)
            texts = [values for values in rows.columns if values.type == pa.string() and self.format == "csv"]
            lines = [1] * rows.num_rows
            for text in texts:
                breaks = pc.count_substring(text, "\n").fill_null(0).to_pylist()
                if lines_so_far == 0 and breaks:
                    # Until PostgreSQL has seen how a row ends, it counts carriage returns instead.
                    breaks[0] = (text[0].as_py() or "").count("\r")
                lines = [count + more for count, more in zip(lines, breaks, strict=True)]
            for position, count in zip(rows[POSITION].to_pylist(), lines, strict=True):
                lines_so_far += count
                if lines_so_far >= line:
                    return int(position)
        return None

    def _has_binary_form(self, column: PlannedColumn) -> bool:
        if column.origin in (None, ORDER):
            return column.constant is None or column.validation is Validation.NONE
        if column.type not in binary_copy.TYPES or column.validation not in (Validation.NONE, Validation.PINNED):
            return False
        return self._profiles[str(column.origin)].is_plain(column.type)

    def _validate(self, column: PlannedColumn, field: pa.Field, values: pa.Array) -> tuple[pa.Array, pa.Array | None]:
        """Return the values as PostgreSQL should get them, and the reasons why any of them are invalid."""
        profile, reasons = self._profiles[field.name], None
        if column.validation is Validation.PINNED:
            if profile.type not in (None, column.type):
                values, reasons = validate(as_text(values), column.type)
        elif column.validation is not Validation.NONE and not _holds(column.type, known_type(field)):
            is_key = column.validation is Validation.KEPT_KEY
            values, reasons = validate_as_inferred(as_text(values), column.name, column.type, is_key=is_key)
        if reasons is not None and column.validation is Validation.NULL_IF_INVALID:
            values, reasons = keep_where(values, reasons.is_null()), None
        return values, reasons

    def _reject(self, rows: pa.Table, faults: Sequence[tuple[str, pa.Array]]) -> pa.Array:
        """Set each bad row aside once, for its first fault, and say which rows are good."""
        is_good = pa.repeat(scalar(True), rows.num_rows)
        for name, reasons in faults:
            is_bad = pc.and_(is_good, reasons.is_valid())
            self.rejects.remove(rows, is_bad, name, reasons.filter(is_bad).to_pylist())
            is_good = pc.and_not(is_good, is_bad)
        return is_good

    def _binary_rows(self, rows: pa.Table) -> Buffer:
        columns = [(column.type, self._values(rows, column)) for column in self._columns]
        return binary_copy.encode_rows(columns, rows.num_rows)

    def _csv_rows(self, rows: pa.Table) -> Buffer:
        texts = []
        for column in self._columns:
            values = self._values(rows, column)
            if not isinstance(values, pa.Array):
                values = pa.repeat(NULL_TEXT if values is None else scalar(values), rows.num_rows)
            texts.append(as_text(values))
        sink = pa.BufferOutputStream()
        csv.write_csv(pa.table(texts, names=[column.name for column in self._columns]), sink, _CSV_OPTIONS)
        return memoryview(sink.getvalue()).cast("B")

    def _values(self, rows: pa.Table, column: PlannedColumn) -> pa.Array | str | None:
        """Return the column's values without NUL, or else its constant."""
        if column.origin is None:
            return column.constant
        values = contiguous(rows[column.name])
        if values.type != pa.string() or column.type in _TYPES_WITHOUT_NUL:
            return values
        data = text_bytes(values)
        if b"\0" in data:
            values = self._replace_nul(values, "\0")
        if column.type in JSON_TYPES and b"\\u0000" in data:
            # `\\u0000` is a backslash and no NUL, so escaped backslashes are first swapped for a character that JSON
            # text never holds.
            values = self._replace_nul(pc.replace_substring(values, "\\\\", "\1"), "\\u0000")
            values = pc.replace_substring(values, "\1", "\\\\")
        return values

    def _replace_nul(self, text: pa.Array, nul: str) -> pa.Array:
        self.nul_characters += pc.sum(pc.count_substring(text, nul)).as_py() or 0
        return pc.replace_substring(text, nul, NUL_REPLACEMENT)


def _holds(type_: str, other: str | None) -> bool:
    return other is not None and widen(type_, other) == type_
