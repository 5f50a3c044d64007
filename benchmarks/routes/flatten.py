"""The REST route in two steps: land each record whole, and then flatten. dlt flattens as it loads, in one."""

import dataclasses

from benchmarks.peers import set_connection
from benchmarks.route import Job, Peer
from benchmarks.routes import rest

RAW = "public.raw_orders"


def ours(job: Job) -> None:
    from airflow_provider_flows import Endpoint, ExtractRestOperator, FlattenJsonOperator

    set_connection("api", conn_type="flows_rest", host=job.source.url)
    endpoint = Endpoint("orders", records="data")

    extract = ExtractRestOperator(task_id="extract", conn_id="api", endpoint=endpoint, raw=True, table=RAW)
    extract >> FlattenJsonOperator(task_id="flatten", source_table=RAW, table=rest.TABLE)


ROUTES = [
    dataclasses.replace(
        next(route for route in rest.ROUTES if route.name == "rest"),
        name="flatten",
        title="REST with raw=True, then flatten",
        tasks=ours,
        peers=[Peer("dlt", rest.with_dlt, target=5)],
        floor=None,
    )
]
