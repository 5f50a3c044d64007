"""Ten tables from an API whose every login cancels all older tokens."""

from demo.flows import Flow, Run
from demo.rotating_api import RotatingTokenApi
from demo.services import Services


def prepare(services: Services) -> None:
    services.connections["erp"] = services.enter_context(RotatingTokenApi()).airflow_connection()


FLOW = Flow(
    title="ERP tables: one DAG for each of ten tables, one token, and a silver table",
    prepare=prepare,
    # The demo has no scheduler to start the last DAG from its assets.
    runs=[*(Run(f"bronze_{table}") for table in RotatingTokenApi().tables), Run("silver_order_summary")],
    tables=["bronze.orders", "silver.order_summary"],
)
