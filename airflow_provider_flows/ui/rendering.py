"""Renders the templates. Everything that they print is escaped, and a page can load nothing from anywhere."""

import secrets
from datetime import timedelta
from urllib.parse import quote

from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from airflow_provider_flows.dag_factory.slots import format_minutes
from airflow_provider_flows.log import pluralize
from airflow_provider_flows.operators.links import airflow_path, relative_page_path
from airflow_provider_flows.state.overview import LoadRecord
from airflow_provider_flows.state.reads import Read
from airflow_provider_flows.ui.access import Failure

# Reading Airflow's configuration for each link would be a third of the time that a long list takes.
_AIRFLOW_PATH = airflow_path()


def render(template: str, status_code: int = 200, **values: object) -> HTMLResponse:
    nonce = secrets.token_urlsafe()
    policy = (
        f"default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; base-uri 'none'; "
        "form-action 'self'; frame-ancestors 'self'"
    )
    page = _TEMPLATES.get_template(template).render(nonce=nonce, **values)
    return HTMLResponse(page, status_code, {"Content-Security-Policy": policy, "Cache-Control": "no-store"})


def _duration(span: timedelta | float) -> str:
    """Write a length of time in its two largest units, such as `3h 20m`."""
    seconds = span.total_seconds() if isinstance(span, timedelta) else span
    if seconds < 10:
        return f"{max(seconds, 0.1):.1f}s"
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    parts = [(days, "d"), (hour, "h"), (minute, "m"), (second, "s")]
    largest = next(index for index, (count, _) in enumerate(parts) if count)
    return " ".join(f"{count}{unit}" for count, unit in parts[largest : largest + 2] if count)


def _age(span: timedelta) -> str:
    """Seconds are left out, since they would be out of date at once."""
    minute = timedelta(minutes=1)
    return "<1m" if span < minute else _duration(span - span % minute)


def _page_path(view: str = "", **query: str) -> str:
    return _AIRFLOW_PATH + relative_page_path(view, **query)


def _log_path(task: LoadRecord | Failure | Read) -> str | None:
    if not (task.dag_id and task.run_id and task.task_id):
        return None
    dag, run, name = (quote(part, safe="") for part in (task.dag_id, task.run_id, task.task_id))
    mapped = f"/mapped/{task.map_index}" if task.map_index is not None and task.map_index >= 0 else ""
    attempt = "" if isinstance(task, Read) or not task.try_number else f"?try_number={task.try_number}"
    return f"{_AIRFLOW_PATH}dags/{dag}/runs/{run}/tasks/{name}{mapped}{attempt}"


_TEMPLATES = Environment(
    loader=PackageLoader("airflow_provider_flows.ui"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(airflow_path=_AIRFLOW_PATH, page_path=_page_path, log_path=_log_path)
_TEMPLATES.filters.update(
    age=_age, duration=_duration, minutes=format_minutes, number="{:,}".format, pluralize=pluralize
)
