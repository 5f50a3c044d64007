import json
import shutil
import zipfile
from datetime import datetime
from decimal import Decimal

import pytest

from demo.flows.amazon import ORDERS
from tests.server import Server

LAYOUTS = [
    "jp_slash_dates/Retail.OrderHistory.3.csv",
    "us_iso_dates/Retail.OrderHistory.1.csv",
    "us_2026/Order History.csv",
]


@pytest.fixture
def run(airflow, db):
    def run_dag(path):
        outcome = airflow.run("amazon_orders", {"path": str(path)})
        assert outcome.succeeded, outcome.log
        return outcome.summaries["extract"]

    return run_dag


@pytest.fixture
def expected(samples):
    return json.loads((samples / "amazon" / "expected.json").read_text())


def test_orders_arrive_in_tokyo_time_with_a_category(run, db, tmp_path):
    with zipfile.ZipFile(tmp_path / "Your Orders.zip", "w") as export:
        export.write(ORDERS, "Retail.OrderHistory.3/Retail.OrderHistory.3.csv")
        export.writestr("Retail.CartItems.1/Retail.CartItems.1.csv", "ASIN,Quantity\nB0DEMO0009,1\n")
    run(tmp_path / "Your Orders.zip/*Order*History*.csv")

    assert db.rows('TABLE "order"') == [
        (datetime(2022, 4, 1, 0, 30), 2640, "4000000012", "灯台守の料理帖", "books"),
        (datetime(2022, 4, 9, 11, 11, 45), 12980, "B0DEMO0001", 'Kettle, 1.2 l, "Heron"', "non-books"),
        (datetime(2022, 5, 3, 6, 40, 3), 880, "000000006X", "Tides of a Paper Sea", "books"),
        (datetime(2022, 6, 30, 23, 59, 59), 498, "B0DEMO0005", "麦茶 ティーバッグ", "non-books"),
    ]


def test_the_export_can_come_from_a_signed_address(airflow, db):
    with Server() as server:
        server.on("/orders.csv", ORDERS.read_bytes())
        outcome = airflow.run("amazon_orders", {"path": f"{server.url}/orders.csv?sig=canary-123"})

    assert outcome.summaries["extract"]["rows_written"] == 4
    assert "canary" not in outcome.log


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_expected_figures(run, db, samples, expected, layout):
    figures = expected[layout]
    summary = run(samples / "amazon" / layout)

    assert (summary["rows_read"], summary["rows_written"]) == (figures["rows"], figures["kept"])
    assert db.value('SELECT sum(total_owed) FROM "order"') == Decimal(figures["sum"])
    query = """SELECT count(*), coalesce(sum(total_owed), 0) FROM "order"
               WHERE CASE WHEN category LIKE '%%books' THEN category ELSE 'neither' END = %s"""
    for category, part in figures["by_category"].items():
        assert db.rows(query, [category]) == [(part["rows"], Decimal(part["sum"]))]
    next_day = db.value("""SELECT count(*) FROM "order" WHERE order_date::time < '09:00'""")
    assert next_day == figures["kept_rows_whose_date_changes_in_JST"]


def test_all_layouts_load_together(run, db, samples, expected, tmp_path):
    for layout in LAYOUTS:
        shutil.copy(samples / "amazon" / layout, tmp_path)
    run(tmp_path / "*.csv")

    assert db.value('SELECT sum(total_owed) FROM "order"') == sum(Decimal(each["sum"]) for each in expected.values())
