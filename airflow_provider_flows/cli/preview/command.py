"""Chooses what to preview from the arguments, runs the dry run, and reports what it found."""

import json
import logging
from argparse import Namespace
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

from airflow.sdk import timezone
from airflow.sdk.exceptions import AirflowException

from airflow_provider_flows.cli.preview.context import find_task, render_task
from airflow_provider_flows.cli.preview.dry_run import DryRun
from airflow_provider_flows.cli.preview.render import show_preview
from airflow_provider_flows.cli.preview.report import ApiReport, PreviewReport, Row, RowSample
from airflow_provider_flows.cli.preview.rest import FirstPage, extract_endpoint, suggest_for_file
from airflow_provider_flows.cli.runner import PartialResultError, UsageError, command
from airflow_provider_flows.compat import redact
from airflow_provider_flows.destinations.postgres.options import Load, WriteOptions
from airflow_provider_flows.errors import ConfigError, FlowsError
from airflow_provider_flows.http.escaping import CONTENT_TYPES, content_type_of
from airflow_provider_flows.operators.extract_file import ExtractFileOperator
from airflow_provider_flows.operators.extract_rest import ExtractRestOperator
from airflow_provider_flows.pg.identifiers import TableName
from airflow_provider_flows.sources.base import Source, StatelessSource
from airflow_provider_flows.sources.rest.endpoint import Endpoint
from airflow_provider_flows.sources.rest.paginators import check_expression
from airflow_provider_flows.state.runs import Run

_TASK_OPTIONS = ("conf", "logical_date", "xcom", "dagfile_path")
_FILE_OPTIONS = (
    "format",
    "encoding",
    "delimiter",
    "quote",
    "escape",
    "decimal",
    "dayfirst",
    "header_row",
    "skip_footer",
    "sheet",
)
_ENDPOINT_OPTIONS = ("records", "body", "data", "header")
_PLACEHOLDER_TABLE = TableName("new", "table")


@command(show_preview)
def preview(args: Namespace) -> PreviewReport:
    run_preview = _choose_preview(args)
    # These three fill up as the preview goes, so that what came before an error can still be shown.
    dry_run = DryRun(args.rows)
    api = ApiReport(request=None, arrays=[], records=None, paging=None, endpoint=None)
    with _collect_warnings() as warnings:
        try:
            run_preview(args, dry_run, api)
        except (FlowsError, AirflowException) as error:
            if not (api["request"] or api["arrays"] or dry_run.steps or dry_run.tables):
                raise
            raise PartialResultError(str(error), _report(api, dry_run, warnings, redact(str(error)))) from None
    return _report(api, dry_run, warnings, error=None)


def _choose_preview(args: Namespace) -> Callable[[Namespace, DryRun, ApiReport], None]:
    if args.file and not args.target:
        _check_options(args, "a file", {*_FILE_OPTIONS, "records"})
        return _preview_file
    if args.conn_id and args.target is not None and not (args.task or args.file):
        _check_options(args, "an endpoint", {*_FILE_OPTIONS, *_ENDPOINT_OPTIONS})
        return _preview_endpoint
    if args.task and not (args.conn_id or args.file):
        _check_options(args, "a task", _TASK_OPTIONS)
        return _preview_task
    raise UsageError("Give one of: DAG TASK, --conn-id CONNECTION PATH, or --file FILE.")


def _check_options(args: Namespace, subject: str, allowed: Collection[str]) -> None:
    for option in (*_TASK_OPTIONS, *_FILE_OPTIONS, *_ENDPOINT_OPTIONS):
        if option not in allowed and getattr(args, option) is not None:
            raise UsageError(f"--{option.replace('_', '-')} does not apply to the preview of {subject}.")


def _preview_task(args: Namespace, dry_run: DryRun, api: ApiReport) -> None:
    conf, xcoms = _parse_json_object("conf", args.conf), _parse_json_object("xcom", args.xcom)
    try:
        logical_date = timezone.parse(args.logical_date) if args.logical_date else None
    except ValueError:
        raise UsageError("--logical-date takes a day or a time in ISO 8601, such as 2026-01-31.") from None

    task = find_task(args.target, args.task, args.dagfile_path)
    context = render_task(task, conf, logical_date, xcoms)
    if task.table is None:
        raise ConfigError(
            "This task runs a script, which has no rows to show and could change data. "
            "Try it on copies: `airflow flows workspace create`."
        )
    source = FirstPage(task, context, api) if isinstance(task, ExtractRestOperator) else task.source(context)
    with task.warehouse().connect() as connection:
        dry_run.run(source, task.load(context), connection)


def _preview_endpoint(args: Namespace, dry_run: DryRun, api: ApiReport) -> None:
    if args.body is not None and args.data is not None:
        raise UsageError("A request has one body. Give --body for JSON, or --data for a form or a text.")
    options = _file_options(args)
    endpoint = Endpoint(
        args.target,
        method="GET" if args.body is None and args.data is None else "POST",
        headers=dict(map(_parse_header, args.header or ())) or None,
        json=None if args.body is None else _parse_json_object("body", args.body, parse_float=Decimal),
        data=None if args.data is None else _parse_data(args.data),
        records=args.records,
        format=options.pop("format", None),
        format_options=options or None,
    )
    _run_without_table(StatelessSource(extract_endpoint(args.conn_id, endpoint, api)), dry_run)


def _preview_file(args: Namespace, dry_run: DryRun, api: ApiReport) -> None:
    if args.records:
        check_expression("records", args.records)
    records = suggest_for_file(Path(args.file), args.records, api)
    options = {**_file_options(args), "records": records, "table": str(_PLACEHOLDER_TABLE)}
    task = ExtractFileOperator(task_id="preview", path=args.file, conn_id=args.conn_id, **options)
    _run_without_table(task.source({}), dry_run)


def _file_options(args: Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in _FILE_OPTIONS if getattr(args, name) is not None}


def _parse_header(text: str) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    if not (colon and name.strip()):
        raise UsageError("--header takes a name, a colon and a value, such as 'SOAPAction: ListOrders'.")
    return name.strip(), value.strip()


def _parse_data(text: str) -> str | dict[str, object]:
    """A form becomes a dict, so that a paginator can set its fields."""
    if text.startswith("@"):
        try:
            text = Path(text[1:]).read_text(encoding="utf-8-sig").strip()
        except (OSError, UnicodeError) as error:
            raise UsageError(f"--data cannot read its file: {error}.") from None
    if content_type_of(text) != CONTENT_TYPES["form"]:
        return text
    form = parse_qs(text, keep_blank_values=True)
    return {name: values if len(values) > 1 else values[0] for name, values in form.items()}


def _run_without_table(source: Source, dry_run: DryRun) -> None:
    """Run with default options and no warehouse, and keep the placeholder table out of the findings."""
    dry_run.run(source, Load(table=_PLACEHOLDER_TABLE, options=WriteOptions(), run=Run()), connection=None)
    for table in dry_run.tables:
        table["name"] = ""
    dry_run.schema_changes.clear()


def _parse_json_object(option: str, text: str | None, parse_float: Callable[[str], object] = float) -> dict[str, Any]:
    try:
        value = json.loads(text or "{}", parse_float=parse_float)
    except ValueError as error:
        raise UsageError(f"--{option} is not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise UsageError(f'--{option} takes a JSON object, such as {{"name": "value"}}.')
    return value


@contextmanager
def _collect_warnings() -> Iterator[list[str]]:
    """Yield a list that receives each distinct warning that the provider logs."""
    warnings: list[str] = []

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            message = redact(record.getMessage())
            if message not in warnings:
                warnings.append(message)

    logger, collector = logging.getLogger(__name__.partition(".")[0]), Collector(logging.WARNING)
    logger.addHandler(collector)
    try:
        yield warnings
    finally:
        logger.removeHandler(collector)


def _report(api: ApiReport, dry_run: DryRun, warnings: list[str], error: str | None) -> PreviewReport:
    table, *children = map(_redact_sample, dry_run.tables or [RowSample(name="", count=0, columns={}, rows=[])])
    return {
        **api,
        "table": table["name"] or None,
        "rows_read": dry_run.rows_read,
        "steps": [_redact_sample(step) for step in dry_run.steps],
        "columns": table["columns"],
        "types": {name: type_ for name, type_ in table["columns"].items() if type_ and not name.startswith("_")},
        "rows": table["rows"],
        "children": children,
        "rejected": [_redact_row(asdict(row)) for row in dry_run.rejected],
        "schema_changes": dry_run.schema_changes,
        "notes": warnings,
        "error": error,
    }


def _redact_sample(sample: RowSample) -> RowSample:
    return {**sample, "name": redact(sample["name"]), "rows": [_redact_row(row) for row in sample["rows"]]}


def _redact_row(row: Row) -> Row:
    return {name: None if text is None else redact(text) for name, text in row.items()}
