"""A task is a new process, so it pays for each import. `normalize/conversion.py` says which calls import pandas."""

import json
import subprocess
import sys

from tests.server import Server

LOADS = """
import sys, traceback

class Watcher:
    def find_spec(self, name, *args):
        if name == "pandas":
            sys.exit("This call imports pandas:\\n" + "".join(traceback.format_stack()[-8:]))

sys.meta_path.insert(0, Watcher())
from airflow_provider_flows import (
    Endpoint, ExtractFileOperator, ExtractRestOperator, ExtractSqlOperator, Incremental, OffsetPages
)

def twice(operator, **options):
    for run_id in ("first", "second"):
        summary = operator(task_id="load", **options).execute({"run_id": run_id})
        assert summary["rows_inserted"] + summary["rows_unchanged"] > 0, summary

orders = Endpoint("orders", records="data", paginate=OffsetPages(3, total="total"))
twice(ExtractRestOperator, conn_id="api", endpoint=orders, table="raw.replaced", key="id", children=["lines"])
twice(ExtractRestOperator, conn_id="api", endpoint=orders, table="raw.whole", raw=True)
for cursor in ("at", "id"):
    since = Incremental(cursor, param="since")
    twice(ExtractRestOperator, conn_id="api", endpoint=orders, table=f"raw.by_{cursor}", key="id", incremental=since)
of_each = Endpoint("orders/{id}", for_each="SELECT id FROM raw.replaced")
twice(ExtractRestOperator, conn_id="api", endpoint=of_each, table="raw.details")
for number, path in enumerate(sys.argv[1:]):
    twice(ExtractFileOperator, path=path, table=f"raw.file_{number}", null_values=["n/a"])
twice(ExtractSqlOperator, conn_id="postgres_default", source_table="raw.replaced", table="raw.copied")
"""

ORDERS = [
    {
        "id": number,
        "at": f"2026-01-0{number}T09:00:00+09:00",
        "amount": number + 0.25,
        "paid": number > 2 if number > 1 else None,
        "note": "n/a" if number == 2 else "ご注文",
        "code": number if number % 2 else "none",
        "customer": {"name": "Ada"} if number % 2 else None,
        "lines": [{"sku": "A"}] * (number % 3),
    }
    for number in range(1, 6)
]


def test_usual_loads_do_not_import_pandas(db, set_connection, tmp_path):
    (tmp_path / "orders.jsonl").write_text("\n".join(map(json.dumps, ORDERS)))
    (tmp_path / "orders.csv").write_text('id,day,amount,note\n1,2026-01-02,1.50,"a\nb"\n2,,n/a,c\n3,2026-01-04,7,\n')
    with Server() as server:
        server.on("/orders", lambda request: {"total": 5, "data": ORDERS[int(request.query.get("offset", 0)) :][:3]})
        server.on("*", {"id": 1, "state": "open"})
        set_connection("api", conn_type="flows_rest", host=server.url)
        files = [tmp_path / "orders.jsonl", tmp_path / "orders.csv"]
        done = subprocess.run([sys.executable, "-c", LOADS, *files], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
