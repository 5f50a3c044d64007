"""The routes of the Flows page. Airflow guards no plugin's app, so this one asks for Airflow's checks itself."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Annotated

from airflow.api_fastapi.core_api.security import get_user
from fastapi import Depends, FastAPI, HTTPException, Query, Request
from fastapi.responses import HTMLResponse

from airflow_provider_flows.operators.assets import DEFAULT_WAREHOUSE
from airflow_provider_flows.pg.connection import Connection
from airflow_provider_flows.state import details
from airflow_provider_flows.state.overview import RECENT_LOADS, recent_seconds, table_statuses, watermarks
from airflow_provider_flows.state.retention import KEEP_FOR
from airflow_provider_flows.ui.access import Viewer
from airflow_provider_flows.ui.rendering import render
from airflow_provider_flows.ui.views import (
    SPANS,
    Contents,
    Lane,
    Problem,
    Timeline,
    failed_tables,
    first_reads,
    fitting_span,
    list_tables,
    read_contents,
)
from airflow_provider_flows.ui.warehouses import read_warehouses

# The views run in the 40 threads that also serve Airflow's own API, so a slow warehouse may hold only a few of them.
_TURNS = asyncio.Semaphore(4)


async def _wait_for_turn() -> AsyncIterator[None]:
    async with _TURNS:
        yield


app = FastAPI(dependencies=[Depends(get_user), Depends(_wait_for_turn)], openapi_url=None)

CurrentViewer = Annotated[Viewer, Depends()]


@app.exception_handler(HTTPException)
def ask_to_sign_in(request: Request, error: HTTPException) -> HTMLResponse:
    return render("signed_out.html", error.status_code)


@app.get("/")
def all_tables(viewer: CurrentViewer, q: str = "") -> HTMLResponse:
    found = read_warehouses(viewer, viewer.warehouses(), read_contents)
    tables = list_tables(viewer, found.results)
    counts = {problem: sum(problem in table.problems for table in tables) for problem in Problem}
    failed = failed_tables(viewer, found.results)
    counts[Problem.FAILED] += len(failed)
    reads = [read for contents in found.results.values() for read in first_reads(viewer, contents)]
    return render("tables.html", found=found, tables=tables, failed=failed, counts=counts, reads=reads, search=q)


@app.get("/table")
def one_table(
    viewer: CurrentViewer, name: Annotated[str, Query(pattern=r"^[^\x00]*$")], warehouse: str = DEFAULT_WAREHOUSE
) -> HTMLResponse:
    def read(connection: Connection) -> HTMLResponse:
        contents = read_contents(connection, [name])
        listed = list_tables(viewer, {warehouse: contents})
        if not listed:
            # A table that the user may not see looks the same as one that does not exist.
            reads, failed = first_reads(viewer, contents), failed_tables(viewer, {warehouse: contents})
            return render("no_table.html", 200 if reads or failed else 404, name=name, reads=reads, failed=failed)
        writers = listed[0].status.writers
        dags = {writer.last.dag_id or "" for writer in writers}
        # Format 1 did not record whose a watermark is, so it is shown only to those who see every task.
        sees_all = writers == contents.tables[0].writers
        tasks = None if sees_all else [f"{writer.last.dag_id}.{writer.last.task_id}" for writer in writers]
        with_logs = set(filter(viewer.may_read_logs, dags))
        return render(
            "table.html",
            table=listed[0],
            loads=details.latest_loads(connection, name, dags),
            schema_history=details.schema_history(connection, name, dags),
            rejected=details.rejected_rows(connection, name, with_logs),
            hides_rejected=with_logs != dags,
            max_rejected=details.MAX_REJECTED_ROWS,
            keep_for=KEEP_FOR,
            tree=details.table_tree(connection, name),
            watermarks=watermarks(connection, [name], tasks),
            pushes=details.last_pushes(connection, name),
        )

    found = read_warehouses(viewer, [warehouse] if warehouse in viewer.warehouses() else [], read)
    if found.problems:
        return render("base.html", 503, found=found, view="tables")
    return found.results.get(warehouse) or render("no_table.html", 404, name=name, reads=[], failed=[])


@app.get("/slots")
def slots(viewer: CurrentViewer, span: int = 0) -> HTMLResponse:
    def read(connection: Connection) -> tuple[Contents, dict[str, list[float]]]:
        tables = [each for each in table_statuses(connection) if any(writer.last.slot for writer in each.writers)]
        return Contents(tables), recent_seconds(connection, [table.name for table in tables])

    found = read_warehouses(viewer, viewer.warehouses(), read)
    lanes = []
    for table in list_tables(viewer, {conn_id: contents for conn_id, (contents, _) in found.results.items()}):
        slot = next((writer.last.slot for writer in table.status.writers if writer.last.slot), None)
        if slot and not table.status.is_retired:
            lanes.append(Lane(table, slot, found.results[table.warehouse][1][table.status.name]))
    by_connection: dict[str, list[Lane]] = defaultdict(list)
    for lane in sorted(lanes, key=lambda lane: (lane.slot.conn_id, lane.slot.every, lane.slot.offset)):
        by_connection[lane.slot.conn_id].append(lane)
    timeline = Timeline(datetime.now(UTC), span if span in SPANS.values() else fitting_span(lanes))
    return render("slots.html", found=found, lanes=by_connection, timeline=timeline, spans=SPANS, loads=RECENT_LOADS)
