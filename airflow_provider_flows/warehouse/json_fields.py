"""Chosen fields of a `jsonb` value. PostgreSQL picks them, so the others cost nothing and count against no limit."""

from collections.abc import Sequence

from psycopg import sql

from airflow_provider_flows.errors import ConfigError
from airflow_provider_flows.records.names import Path, natural_name
from airflow_provider_flows.warehouse.connection import Connection, run
from airflow_provider_flows.warehouse.options import WriteOptions
from airflow_provider_flows.warehouse.tables import TableName

_KEYS_SHOWN = 50
_MOST_PAIRS = 50  # a function takes 100 arguments


def only_fields(value: sql.Composable, fields: Sequence[Path]) -> sql.Composable:
    """An object with just those paths. One that `value` lacks is null."""
    if () in fields:
        return value
    pairs = [
        sql.SQL("{}, {}").format(key, only_fields(_at(value, (key,)), [path[1:] for path in fields if path[0] == key]))
        for key in dict.fromkeys(path[0] for path in fields)
    ]
    objects = (
        sql.SQL("jsonb_build_object({})").format(sql.SQL(", ").join(pairs[start : start + _MOST_PAIRS]))
        for start in range(0, len(pairs), _MOST_PAIRS)
    )
    return sql.SQL("({})").format(sql.SQL(" || ").join(objects))


def check_fields(
    connection: Connection,
    table: TableName,
    record: sql.Composable,
    fields: Sequence[Path],
    known: Sequence[Path],
    options: WriteOptions,
) -> None:
    """Refuse a field that no record has, unless it is pinned or an earlier load has shown that it is spelt right."""

    def any_record_has(path: Path) -> bool:
        template = "SELECT FROM {table} AS s WHERE {value} IS NOT NULL LIMIT 1"
        return bool(run(connection, template, table=table.identifier, value=_at(record, path)).rowcount)

    for path in fields:
        expected = natural_name(path, options.names) in options.types or any(k[: len(path)] == path for k in known)
        if expected or any_record_has(path) or not any_record_has(()):
            continue
        parent = next(path[:length] for length in reversed(range(len(path))) if any_record_has(path[:length]))
        keys = run(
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
            "Spell it as the records do, or pin its column with types= if it is only absent for now."
        )


def _at(value: sql.Composable, path: Path) -> sql.Composable:
    return sql.SQL("({})").format(sql.SQL(" -> ").join([value, *map(sql.Literal, path)]))
