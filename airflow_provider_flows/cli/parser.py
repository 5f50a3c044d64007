"""Defines the commands and their arguments. Every `airflow` command loads this module, so it imports little."""

# mypy: allow-untyped-calls

from argparse import BooleanOptionalAction, Namespace
from functools import partial

from airflow.cli.cli_config import ActionCommand, Arg, CLICommand, GroupCommand, positive_int


def _quote(text: str) -> str | bool:
    return False if text == "none" else text


def _header_row(text: str) -> int:
    return False if text == "none" else int(_COUNT(text))


_COUNT = positive_int(allow_zero=False)
_SHARED = (
    Arg(("-o", "--output"), help="table (default) or json", choices=("table", "json"), default="table"),
    Arg(("-v", "--verbose"), help="Also write the log to stderr", action="store_true"),
)
_WAREHOUSE = Arg(("--postgres-conn-id",), help="The warehouse (default: postgres_default)", default="postgres_default")
_WORKSPACE = Arg(("name",), metavar="NAME", help="The scratch schema")

_PREVIEW = (
    Arg(("target",), metavar="DAG|PATH", nargs="?", help="A DAG's id, or with --conn-id the path of an endpoint"),
    Arg(("task",), metavar="TASK", nargs="?", help="The id of an extract, flatten or transform task"),
    Arg(("-n", "--rows"), type=_COUNT, default=5, help="How many rows to show (default: 5)"),
    Arg(("-c", "--conf"), metavar="JSON", help="For a task: the run's conf, which overrides params"),
    Arg(("--logical-date",), metavar="TIME", help="For a task: the run's logical date (default: now)"),
    Arg(("--xcom",), metavar="JSON", help="For a task: what upstream tasks return, by task id"),
    Arg(("--dagfile-path",), metavar="FILE", help="For a task: the DAG's file, instead of searching all bundles"),
    Arg(("--conn-id",), help="The connection of an endpoint, or of a file's storage"),
    Arg(("--body",), metavar="JSON", help="For an endpoint: send a POST with this JSON"),
    Arg(("--data",), metavar="TEXT", help="For an endpoint: send a POST with this form or SOAP envelope, or @FILE"),
    Arg(("--header",), metavar="'NAME: VALUE'", action="append", help="For an endpoint: send this header too"),
    Arg(("--records",), metavar="JMESPATH", help="Where JSON or XML has its records (default: the likeliest array)"),
    Arg(("--file",), help="A file, or a saved response in a .json or .xml file"),
    Arg(("--format",), help="For a file or an endpoint: csv, tsv, excel, json, jsonl, parquet or xml"),
    Arg(("--encoding",), help="For a file (default: utf-8)"),
    Arg(("--delimiter",), help="For a file"),
    Arg(("--quote",), type=_quote, help="For a file: the quote character, or none if quotes are text"),
    Arg(("--escape",), help="For a file: the character that escapes a quote"),
    Arg(("--decimal",), help="For a file: . or ,"),
    Arg(("--dayfirst",), action=BooleanOptionalAction, help="For a file: whether 03/04/2026 is the 3rd of April"),
    Arg(("--header-row",), type=_header_row, help="For a file: the header's line, from 1, or none"),
    Arg(("--skip-footer",), metavar="ROWS", type=int, help="For a file: how many rows to leave out at the end"),
    Arg(("--sheet",), help="For a workbook: a sheet's name"),
)

_MODEL = (
    Arg(("dag",), metavar="DAG", help="A DAG's id"),
    Arg(("task",), metavar="TASK", help="The id of a DeploySemanticModelOperator"),
    Arg(("--out",), metavar="DIR", required=True, help="The project's folder"),
    Arg(("--dagfile-path",), metavar="FILE", help="The DAG's file, instead of searching all bundles"),
)


def commands() -> list[CLICommand]:
    """Return the `flows` group of commands, which the provider info registers with Airflow."""
    create = (
        _WORKSPACE,
        Arg(("tables",), metavar="TABLE", nargs="*", help="A table to copy, as schema.name"),
        Arg(("--sample",), metavar="ROWS", type=_COUNT, help="Copy only so many rows of each table"),
        Arg(("--login",), action="store_true", help="Also make a role that is limited to the schema"),
    )
    workspace = (
        _command("create", "workspace.create", "Make a scratch schema with copies of tables", *create, _WAREHOUSE),
        _command("drop", "workspace.drop", "Remove what create made", _WORKSPACE, _WAREHOUSE),
    )
    reset = (
        Arg(("table",), metavar="TABLE", help="schema.name, or for Power BI also Table or Dataset/Table"),
        Arg(("--only",), choices=("cursor", "pushes", "freshness"), help="Forget only this (cursor is the watermark)"),
        Arg(("--resync",), action="store_true", help="Forget nothing, but have the next run read everything again"),
    )
    discover = (
        Arg(("--conn-id",), required=True, help="A PostgreSQL, MySQL or SQLite connection"),
        Arg(("--schema",), help="The schema to list (default: the connection's own)"),
    )
    file = Arg(("file",), metavar="FILE", help="The YAML file of table_dags")
    tables = Arg(("tables",), metavar="TABLE", nargs="*", help="Only these tables")
    check = Arg(("--check",), action="store_true", help="Exit with 1 if a table is older than its fresh_within")
    authorize = (
        Arg(("conn_id",), metavar="CONN", help="A REST connection whose auth is oauth2_refresh"),
        Arg(
            ("--redirect-uri",),
            metavar="URL",
            default="http://127.0.0.1:8765/callback",
            help="As registered with the API (default: http://127.0.0.1:8765/callback)",
        ),
        Arg(("--timeout",), metavar="SECONDS", type=_COUNT, default=600, help="How long to wait (default: 600)"),
    )
    subcommands = (
        _command(
            "preview", "preview.command.preview", "Try a task, an endpoint or a file, and write nothing", *_PREVIEW
        ),
        _command("discover", "discover.discover", "Print the YAML of table_dags for a database's schema", *discover),
        _command("schedule", "schedule.schedule", "Draw the planned slots beside measured run times", file, _WAREHOUSE),
        _command("status", "status.status", "List each table's last load and watermark", tables, check, _WAREHOUSE),
        _command("reset", "status.reset", "Forget a table's watermark and what was pushed from it", *reset, _WAREHOUSE),
        _command("authorize", "authorize.authorize", "Get a refresh token from a user's consent", *authorize),
        _command("model", "model.model", "Write a task's semantic model as a Power BI project", *_MODEL),
        GroupCommand("workspace", "Scratch schemas for debugging SQL", workspace),
    )
    return [GroupCommand("flows", "Preview, inspect and reset data flows", subcommands)]


def _command(name: str, function: str, summary: str, *arguments: Arg) -> ActionCommand:
    return ActionCommand(name, summary, partial(_run, f"{__package__}.{function}"), (*arguments, *_SHARED))


def _run(function_path: str, args: Namespace) -> None:
    """Import a command's function and call it.

    A command consists mostly of imports, whose objects live until the exit. Freezing them keeps the garbage collector
    from scanning them again and again. The process ends with the command, so nothing else is affected.
    """
    import gc
    from pkgutil import resolve_name

    gc.disable()
    try:
        function = resolve_name(function_path)
    finally:
        gc.freeze()
        gc.enable()
    function(args)
    gc.freeze()
