"""Taking turns at something in Power BI."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from airflow_provider_flows.warehouse.connection import Warehouse, one

log = logging.getLogger(__name__)

POLL_SECONDS = 0.2


@contextmanager
def turn_at(warehouse: Warehouse, key: str, label: str) -> Iterator[None]:
    """Wait until no other task has this key, and keep it for the block.

    The lock lives in an otherwise empty transaction on a connection of its own. So it ends the moment its worker is
    killed, within a minute or two if the worker's host is lost, and it holds up no vacuum.
    """
    with warehouse.connect() as connection:
        connection.execute(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = 0;"
            "SET LOCAL tcp_keepalives_idle = 30; SET LOCAL tcp_keepalives_interval = 10"
        )
        take = "SELECT pg_try_advisory_xact_lock(hashtextextended(%s, 0))", [f"_flows powerbi {key}"]
        if not one(connection, *take):
            log.info("Another task is working on %s. Waiting for it to end.", label)
            while not one(connection, *take):
                time.sleep(POLL_SECONDS)
        yield
