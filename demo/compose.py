"""The `stand-ins` service of docker-compose.yaml: it sets Airflow up, and then serves the stand-ins until stopped."""

import os
import signal
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from psycopg import sql

from demo.cluster import set_up
from demo.flows import all_flows
from demo.postgres import Postgres
from demo.services import Services


class RunningPostgres(Postgres):
    """A server that is there already."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self.user, self.password, self.host, self.port = parts.username, parts.password, parts.hostname, parts.port

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        pass

    def create_database(self, name: str) -> None:
        """The stand-ins forget everything when they stop, so the demo's databases start anew with them."""
        with self.connect() as connection:
            connection.execute(sql.SQL("DROP DATABASE IF EXISTS {} WITH (FORCE)").format(sql.Identifier(name)))
        super().create_database(name)


def main() -> None:
    ready = Path(os.environ["AIRFLOW_HOME"], "stand-ins.ready")
    ready.unlink(missing_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Services(RunningPostgres(os.environ["STAND_INS_POSTGRES"])) as services:
        for flow in all_flows().values():
            flow.prepare(services)
        set_up(os.environ, services, os.environ["ADMIN_PASSWORD"])
        ready.touch()
        try:
            signal.pause()
        except KeyboardInterrupt:
            ready.unlink()


if __name__ == "__main__":
    main()
