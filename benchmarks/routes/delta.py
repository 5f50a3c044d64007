"""A table of the warehouse to a Delta table on the local disk."""

from benchmarks.route import Job, Peer, Route
from benchmarks.routes.databases import COLUMNS, fill_warehouse, row_count


def ours(job: Job) -> None:
    from airflow_provider_flows import PublishDeltaOperator

    uri = str(job.scratch / "delta")
    PublishDeltaOperator(task_id="publish", uri=uri, source_table="public.sales")


def with_connectorx(job: Job) -> None:
    import connectorx
    from deltalake import write_deltalake

    rows = connectorx.read_sql(job.warehouse_url, "SELECT * FROM public.sales", return_type="arrow")
    write_deltalake(job.scratch / "delta", rows)


def collect(job: Job) -> None:
    from adbc_driver_postgresql import dbapi
    from pyarrow import dataset

    with dbapi.connect(job.warehouse_url, autocommit=True) as connection, connection.cursor() as cursor:
        cursor.adbc_ingest("delivered", dataset.dataset(job.scratch / "delta"))


ROUTES = [
    Route(
        name="delta",
        title="Publish to Delta, 8 typed columns",
        rows=1_000_000,
        source=row_count,
        before=fill_warehouse,
        tasks=ours,
        has_preview=False,
        peers=[Peer("ConnectorX", with_connectorx, target=1)],
        floor=None,
        result=f"SELECT {', '.join(f'{name}::{kind}' for name, kind in COLUMNS.items())} FROM delivered",
        collect=collect,
    )
]
