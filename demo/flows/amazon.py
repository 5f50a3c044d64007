"""An invented order history, in the layout of Amazon's export."""

from pathlib import Path

from demo.flows import Flow, Run

ORDERS = Path(__file__).parent.parent / "data" / "amazon_orders.csv"

FLOW = Flow(
    title="Amazon order history: CSV through steps to PostgreSQL",
    prepare=lambda services: None,
    runs=[Run("amazon_orders", {"path": str(ORDERS)})],
    tables=["public.order"],
)
