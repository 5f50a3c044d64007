"""From one PostgreSQL to another."""

from airflow_provider_flows.databases.postgres import postgres_session
from airflow_provider_flows.databases.selection import Selection
from airflow_provider_flows.warehouse.connection import Warehouse
from airflow_provider_flows.warehouse.copied_rows import write_copy
from airflow_provider_flows.warehouse.loads import Outcome
from airflow_provider_flows.warehouse.options import Load
from airflow_provider_flows.warehouse.writer import write_source


def transfer(
    source: Warehouse, selection: Selection, target: Warehouse, load: Load, request: str | None = None
) -> Outcome:
    """By binary COPY, unless something has to look at the values."""
    if not (load.options.steps or load.options.children):
        with postgres_session(source) as session:
            select, described = session.portable(selection.select(session))
            if outcome := write_copy(target, load, described, session.binary(select), request):
                return outcome
    return write_source(target, selection.source(lambda: postgres_session(source), request), load)
