"""`airflow flows discover`: prints the YAML of `table_dags` for every table in a schema of a database."""

import re
import sys
from argparse import Namespace
from functools import partial
from itertools import chain, count

import yaml

from airflow_provider_flows.cli.output import Screen
from airflow_provider_flows.cli.runner import UsageError, command
from airflow_provider_flows.dag_factory.slots import HOUR, PERIODS, format_minutes
from airflow_provider_flows.errors import ConfigError
from airflow_provider_flows.hooks.databases import connection_type, sessions_for
from airflow_provider_flows.hooks.warehouse import warehouse_for
from airflow_provider_flows.normalize.naming import assign_names, field_id, shorten, snake
from airflow_provider_flows.sources.sql.catalog import QUERIES_BY_CONNECTION_TYPE, SourceCatalog, SourceTable
from airflow_provider_flows.sources.sql.postgres import postgres_session

_HEADER = """\
# Check each cursor: it has to be set whenever a row is added or changed. The weekly resync finds deleted rows.
# A table without `incremental` is read whole in every run.
"""


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        """In double quotes, a name's line breaks and control codes become escapes, which no terminal acts on."""
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=None if text.isprintable() else '"')


_Dumper.add_representer(str, _Dumper.represent_text)


def _show_yaml(screen: Screen, file: dict[str, object]) -> None:
    print(_HEADER + yaml.dump(file, Dumper=_Dumper, sort_keys=False, width=sys.maxsize, allow_unicode=True), end="")


@command(_show_yaml)
def discover(args: Namespace) -> dict[str, object]:
    kind = connection_type(args.conn_id)
    if kind not in QUERIES_BY_CONNECTION_TYPE:
        raise UsageError(
            f"Connection {args.conn_id!r} has the type {kind!r}, and discover reads only: "
            f"{', '.join(QUERIES_BY_CONNECTION_TYPE)}. List its tables yourself, under `source_schema`."
        )
    catalog = SourceCatalog(
        partial(postgres_session, warehouse_for(args.conn_id)) if kind == "postgres" else sessions_for(args.conn_id),
        QUERIES_BY_CONNECTION_TYPE[kind],
    )
    schema = args.schema or catalog.default_schema()
    if not schema:
        raise UsageError(f"Connection {args.conn_id!r} has no default schema. Name one with --schema.")
    tables = catalog.tables(schema)
    if not tables:
        raise ConfigError(f"The schema {schema!r} has no table that this login may read. Check --schema.")

    return {
        "conn_id": args.conn_id,
        # The source may be the warehouse itself, whose tables must not become the targets.
        "schema": shorten(f"raw_{_plain(args.schema or args.conn_id)}"),
        # Each table has a minute, and half of the time stays free for those that prove to need more.
        "every": format_minutes(next((each for each in PERIODS if each >= max(HOUR, 2 * len(tables))), PERIODS[-1])),
        "tables": {
            name: _table_options(schema, table) for name, table in zip(_target_names(tables), tables, strict=True)
        },
    }


def _target_names(tables: list[SourceTable]) -> list[str]:
    """Return distinct names, which can also be part of a DAG's id."""
    names: list[str] = []
    for table in tables:
        name = _plain(table.name)
        numbered = (shorten(f"{name}_{number}") for number in count(2))
        names.append(next(each for each in chain([shorten(name)], numbered) if each not in names))
    return names


def _plain(name: str) -> str:
    return re.sub(r"\W", "_", snake(name))


def _table_options(schema: str, table: SourceTable) -> dict[str, object]:
    stored = dict(zip(table.columns, assign_names(map(field_id, table.columns), {}, "snake").values(), strict=True))
    options: dict[str, object] = {"source_table": _without_templates(f"{schema}.{table.name}")}
    if "." in schema + table.name or table.name.endswith("\n"):  # source_table splits at dots, and Jinja trims it.
        options = {"sql": _without_templates(f"SELECT * FROM {table.quoted}")}
    if key := [stored[name] for name in table.key]:
        options["key"] = key if len(key) > 1 else key[0]
    if table.cursor:
        options["incremental"] = {"cursor": stored[table.cursor], "resync": "7d"}
    return options


def _without_templates(text: str) -> str:
    """Write a name such that Airflow's rendering gives it back, and runs nothing that it holds."""
    return re.sub(r"\{(?=[{%#\r])|\r", lambda match: f"{{{{ {match[0]!r} }}}}", text)
