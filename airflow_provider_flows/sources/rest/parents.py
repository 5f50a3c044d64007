"""The rows of a `for_each` SELECT. The API is asked once for each of these parents."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

import pyarrow as pa
from psycopg import sql

from airflow_provider_flows.errors import ConfigError
from airflow_provider_flows.http.escaping import JsonText
from airflow_provider_flows.normalize.batches import typed_field
from airflow_provider_flows.normalize.conversion import array_of
from airflow_provider_flows.normalize.naming import shorten
from airflow_provider_flows.normalize.spool import scratch_file
from airflow_provider_flows.normalize.types import INTEGER_TYPES, base_type
from airflow_provider_flows.pg.catalog import describe
from airflow_provider_flows.pg.connection import Warehouse, transaction
from airflow_provider_flows.pg.queries import Query


def stored_name(column: str) -> str:
    """Return the name under which a column of the parent lands on its children."""
    return shorten(f"_parent_{column}")


@dataclass(frozen=True)
class Parent:
    """One row, with each value as PostgreSQL writes it and with the type of each column."""

    texts: Mapping[str, str | None]
    types: Mapping[str, str]
    schema: pa.Schema

    def request_values(self, columns: Sequence[str]) -> dict[str, object]:
        return {name: _request_value(name, self.texts[name], base_type(self.types[name])) for name in columns}

    def columns(self, rows: int) -> pa.Table:
        """Return the columns that go on this many of its child rows."""
        columns = [pa.repeat(array_of([text], str)[0], rows) for text in self.texts.values()]
        return pa.Table.from_arrays(columns, schema=self.schema)


class Parents:
    """The SELECT is described at once, and run when it is iterated."""

    def __init__(self, warehouse: Warehouse, select: str) -> None:
        self._warehouse = warehouse
        with warehouse.connect() as connection:
            self._select = Query(select).bound(connection)
            described = describe(connection, self._select)
        self.types = dict(described)
        if len(self.types) < len(described):
            raise ConfigError("`for_each` selects two columns of one name. Rename one with AS.")

    def __iter__(self) -> Iterator[Parent]:
        """The rows wait in a file, so that no lock or snapshot is held while the source is read."""
        schema = pa.schema(typed_field(stored_name(column), type_) for column, type_ in self.types.items())
        texts = sql.SQL(", ").join(sql.SQL("{}::text").format(sql.Identifier(column)) for column in self.types)
        query = sql.SQL("SELECT to_json(ARRAY[{}])::text FROM ({}) AS parents").format(texts, self._select)
        with scratch_file() as file:
            with self._warehouse.connect() as connection, transaction(connection):
                connection.execute("SET TRANSACTION READ ONLY")
                file.writelines(f"{row}\n".encode() for (row,) in connection.cursor().stream(query))
            file.seek(0)
            for line in file:
                yield Parent(dict(zip(self.types, json.loads(line), strict=True)), self.types, schema)


def _request_value(column: str, text: str | None, type_: str) -> Decimal | bool | str:
    if text is None:
        raise ConfigError(f"`for_each` gave a null for {{{column}}}. Leave such rows out with WHERE ... IS NOT NULL.")
    if type_ in INTEGER_TYPES or type_ == "numeric":
        return Decimal(text)
    if type_ in ("json", "jsonb"):
        return JsonText(text)
    if type_.startswith("timestamp"):
        return text.replace(" ", "T").replace("+00", "Z")
    return text == "true" if type_ == "boolean" else text
