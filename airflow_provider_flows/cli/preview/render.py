"""Prints a preview for people."""

import json
from collections.abc import Mapping, Sequence

from rich.text import Text

from airflow_provider_flows.cli.output import Screen
from airflow_provider_flows.cli.preview.report import ApiReport, PreviewReport, Row, SentRequest
from airflow_provider_flows.log import pluralize

_MAX_CELL_LENGTH = 40
_MAX_FIELDS_LENGTH = 80
_NULL = Text("null", "dim")


def show_preview(screen: Screen, report: PreviewReport) -> None:
    if report["request"]:
        _show_request(screen, report["request"])
    _show_suggestions(screen, report)
    _show_samples(screen, report)
    if report["types"]:
        _show_types(screen, report["types"])
    if report["rejected"]:
        _show_rejected(screen, report["rejected"])
    _show_lines(screen, "A run would change", report["schema_changes"])
    _show_lines(screen, "Notes", report["notes"])


def _show_request(screen: Screen, request: SentRequest) -> None:
    screen.heading("Request")
    screen.line(f"{request['method']} {request['url']} answered {request['status']}")
    for name, value in request["headers"].items():
        screen.line(f"{name}: {value}")
    if request["body"]:
        screen.line(request["body"])


def _show_suggestions(screen: Screen, report: ApiReport) -> None:
    if report["arrays"]:
        screen.heading("Arrays that could be records")
        rows = [
            (array["path"], array["rows"], _truncate(", ".join(array["fields"]), _MAX_FIELDS_LENGTH))
            for array in report["arrays"]
        ]
        screen.table(["Path", "Rows", "Fields"], rows)
    if report["records"]:
        screen.line(f"records={_quote(report['records'])}")
    if report["paging"]:
        screen.heading("Pagination that the response suggests")
        screen.line(f"paginate={report['paging']['paginate']}")
        screen.line(f"Why: {report['paging']['reason']}")
    if report["endpoint"]:
        screen.heading("Endpoint to paste")
        for line in report["endpoint"].split("\n"):
            screen.line(line)


def _show_samples(screen: Screen, report: PreviewReport) -> None:
    for number, step in enumerate(report["steps"]):
        title = f"After step {number}, {step['name']}" if number else step["name"]
        screen.heading(f"{title}: {pluralize(step['count'], 'row')}")
        _show_rows(screen, step["columns"], step["rows"])
    if report["columns"] or not report["error"]:
        screen.heading(f"{report['table'] or 'Rows'}, from a sample of {pluralize(report['rows_read'], 'row')}")
        _show_rows(screen, report["columns"], report["rows"])
    for child in report["children"]:
        screen.heading(f"{child['name']}: {pluralize(child['count'], 'row')}")
        _show_rows(screen, child["columns"], child["rows"])


def _show_rows(screen: Screen, columns: Mapping[str, str | None], sample: Sequence[Row]) -> None:
    """Print a sample as a table. One that is too wide is transposed, and then shows as many rows as fit."""
    if not columns:
        return
    names = list(columns)
    types = [Text(type_ or "only nulls", "dim") for type_ in columns.values()]
    rows = [[_truncate(value) for value in row.values()] for row in sample]
    if screen.fits([names, types, *rows]):
        screen.table(names, [types, *rows])
        return
    while len(rows) > 1 and not screen.fits(list(zip(names, types, *rows, strict=True))):
        rows.pop()
    headers = ["Column", "Type", *(f"Row {number}" for number in range(1, len(rows) + 1))]
    screen.table(headers, zip(names, types, *rows, strict=True))


def _show_types(screen: Screen, types: Mapping[str, str]) -> None:
    screen.heading("Columns")
    screen.line("types={")
    for name, type_ in types.items():
        screen.line(f"    {_quote(name)}: {_quote(type_)},")
    screen.line("}")


def _show_rejected(screen: Screen, rejected: Sequence[Row]) -> None:
    screen.heading(f"Rows that would be rejected: {len(rejected):,}")
    rows = [(row["position"], row["column"], _truncate(row["value"]), row["reason"]) for row in rejected]
    screen.table(["Position", "Column", "Value", "Reason"], rows)


def _show_lines(screen: Screen, heading: str, lines: Sequence[str]) -> None:
    if lines:
        screen.heading(heading)
    for line in lines:
        screen.line(line)


def _truncate(text: str | None, length: int = _MAX_CELL_LENGTH) -> str | Text:
    if text is None:
        return _NULL
    return text if len(text) <= length else text[: length - 1] + "…"


def _quote(text: str) -> str:
    """Write text as a Python string that can be pasted into a DAG."""
    return json.dumps(text, ensure_ascii=False)
