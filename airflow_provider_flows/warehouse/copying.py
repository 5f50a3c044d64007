"""From Arrow batches to the text of COPY, without any Python per cell."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import psycopg
import pyarrow as pa
import pyarrow.compute as pc
from psycopg import sql

from airflow_provider_flows.records.arrays import as_text, joined, text_bytes
from airflow_provider_flows.records.fitting import fit
from airflow_provider_flows.records.profiles import Profile
from airflow_provider_flows.records.readings import trimmed
from airflow_provider_flows.records.rejects import MISSING, Rejects
from airflow_provider_flows.records.source import decimal_comma_of
from airflow_provider_flows.records.spool import POSITION
from airflow_provider_flows.records.types import JSONS, NUMBERS, base_of
from airflow_provider_flows.warehouse.connection import Connection, listed
from airflow_provider_flows.warehouse.planning import ORDER, Column

_ESCAPES = (("\\", "\\\\"), ("\t", "\\t"), ("\n", "\\n"), ("\r", "\\r"))
# Their values are inferred or checked, so they hold nothing that needs escaping.
_PLAIN_TYPES = ("boolean", "bigint", "numeric", "date", "timestamp", "timestamptz")


@contextmanager
def copy_into(
    connection: Connection, table: sql.Identifier, columns: Sequence[Column], *, binary: bool = False
) -> Iterator[psycopg.Copy]:
    names = sql.SQL("({})").format(listed(column.name for column in columns)) if columns else sql.SQL("")
    statement = "COPY {} {} FROM STDIN (FORMAT binary)" if binary else "COPY {} {} FROM STDIN"
    with connection.cursor().copy(sql.SQL(statement).format(table, names)) as copy:
        yield copy


class Encoder:
    """Encodes batches for one COPY, sets bad rows aside, and counts what it did."""

    def __init__(self, profiles: Mapping[str, Profile], rejects: Rejects) -> None:
        self.rejects = rejects
        self.rows = 0
        self.nul_characters = 0
        self._profiles = profiles
        self._rows_seen = 0

    def encode(self, batch: pa.Table, columns: Sequence[Column]) -> bytes | memoryview:
        texts = self._good_rows(batch, columns)
        self._rows_seen += batch.num_rows
        self.rows += texts.num_rows
        if not texts.num_rows:
            return b""
        cells = [
            self._escaped(as_text(texts[column.name]), column)
            if column.origin
            else pa.scalar(column.constant, pa.string())
            for column in columns
        ]
        if not any(column.origin for column in columns):
            return ("\t".join(column.constant or "\\N" for column in columns) + "\n").encode() * len(texts)
        lines = pc.binary_join_element_wise(*cells, "\t", null_handling="replace", null_replacement="\\N")
        # One more, empty value puts a line end after the last row.
        return memoryview(joined(pa.concat_arrays([lines, pa.array([""])]), "\n")).cast("B")

    def _good_rows(self, batch: pa.Table, columns: Sequence[Column]) -> pa.Table:
        """The text of each column under its stored name, without the rows that the table cannot hold."""
        present = set(batch.column_names)
        texts: dict[str, pa.Array] = {POSITION: batch[POSITION]}
        faults: list[tuple[str, pa.Array]] = []
        mended: dict[str, pa.Array] = {}
        for column in columns:
            origin = column.origin or ""
            if origin == ORDER:
                mended[ORDER] = pa.arange(self._rows_seen, self._rows_seen + batch.num_rows)
                continue
            if column.constant or not (origin or column.required):
                continue
            text = self._text(batch, origin, column) if origin in present else pa.nulls(batch.num_rows, pa.string())
            texts[column.name] = text
            if column.required and text.null_count:
                faults.append((column.name, pc.if_else(pc.is_null(text), MISSING, pa.scalar(None, pa.string()))))
            if column.fixed and origin in present and self._profiles[origin].type != column.type:
                mended[column.name], reasons = fit(text, column.type)
                faults += [] if reasons is None else [(column.name, reasons)]
        good = pa.table(texts | mended)
        return good.filter(self._reject(pa.table(texts), faults)) if faults else good

    def _reject(self, texts: pa.Table, faults: list[tuple[str, pa.Array]]) -> pa.Array:
        """Set each bad row aside once, and say which rows are good."""
        good = pa.repeat(True, texts.num_rows)
        for name, reasons in faults:
            bad = pc.and_(good, pc.is_valid(reasons))
            self.rejects.remove(texts, bad, name, reasons.filter(bad).to_pylist())
            good = pc.and_not(good, bad)
        return good

    def _text(self, batch: pa.Table, origin: str, column: Column) -> pa.Array:
        text, field = as_text(batch[origin]), batch.field(origin)
        if not decimal_comma_of(field) or base_of(column.type) not in NUMBERS:
            return text
        return self._profiles[origin].number_reading(field).canonical(trimmed(text) if column.fixed else text)

    def _escaped(self, text: pa.Array, column: Column) -> pa.Array:
        if column.type in _PLAIN_TYPES:
            return text
        data = text_bytes(text)
        if b"\0" in data:
            text = self._without(text, "\0", "\ufffd")
        if column.type in JSONS and b"\\u0000" in data:
            # An escaped backslash stands aside first, since `\\u0000` is no NUL. JSON has no bare control character.
            text = self._without(pc.replace_substring(text, "\\\\", "\1"), "\\u0000", "\\ufffd")
            text = pc.replace_substring(text, "\1", "\\\\")
        for special, escape in _ESCAPES:
            if special.encode() in data:
                text = pc.replace_substring(text, special, escape)
        return text

    def _without(self, text: pa.Array, nul: str, replacement: str) -> pa.Array:
        self.nul_characters += pc.sum(pc.count_substring(text, nul)).as_py() or 0
        return pc.replace_substring(text, nul, replacement)
