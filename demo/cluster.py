"""A whole Airflow on loopback, as plain processes: API server, scheduler, DAG processor, triggerer and workers."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import requests

from demo.keys import airflow_keys, new_password
from demo.local_airflow import DAGS, airflow_settings
from demo.postgres import free_port
from demo.processes import Processes
from demo.services import Services

ADMIN = "admin"
METADATA = "airflow"
AIRFLOW = (sys.executable, "-m", "airflow")

# Airflow's log servers listen on every interface, and no setting changes that. All parts share one log folder instead.
PARTS = {
    "api-server": ["api-server"],
    "scheduler": ["scheduler", "--skip-serve-logs"],
    "dag-processor": ["dag-processor"],
    "triggerer": ["triggerer", "--skip-serve-logs"],
}


def worker_arguments(name: str) -> list[str]:
    return ["celery", "worker", "--skip-serve-logs", "--celery-hostname", f"{name}@localhost"]


def set_up(environment: Mapping[str, str], services: Services, password: str) -> None:
    """Make Airflow's tables and its admin, and store the connections where the UI shows them."""
    home = Path(environment["AIRFLOW_HOME"])
    passwords = home / "simple_auth_manager_passwords.json.generated"
    passwords.touch(0o600)
    passwords.write_text(json.dumps({ADMIN: password}))
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(services.connections, file)
        file.flush()
        for arguments in (["db", "migrate"], ["connections", "import", "--overwrite", file.name]):
            done = subprocess.run([*AIRFLOW, *arguments], env=environment, capture_output=True, text=True, timeout=600)
            if done.returncode:
                raise RuntimeError(f"airflow {' '.join(arguments)} failed:\n{done.stdout}{done.stderr}")


class Cluster(ExitStack):
    """Ready on entering, with the connections of `services`. Its metadata database is on their PostgreSQL.

    :param workers: How many Celery workers to start, on a Redis of their own. With none, it uses LocalExecutor.
    :param settings: More `AIRFLOW__*` variables.
    """

    def __init__(
        self,
        services: Services,
        *,
        port: int | None = None,
        dags: Path = DAGS,
        workers: int = 0,
        settings: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__()
        self.services = services
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.password = new_password()
        self.workers = [f"worker-{number + 1}" for number in range(workers)]
        self._dags = dags
        self._settings = settings or {}

    def __enter__(self) -> Self:
        with ExitStack() as started:
            self.home = Path(started.enter_context(tempfile.TemporaryDirectory(prefix="flows-airflow-")))
            self._session = started.enter_context(requests.Session())
            self._session.trust_env = False  # no proxy for loopback
            environment = self._environment()
            self.processes = started.enter_context(Processes(self.home, environment))
            if self.workers:
                environment.update(self._start_redis())
            self.services.postgres.create_database(METADATA)
            set_up(environment, self.services, self.password)
            for name, arguments in {**PARTS, **{name: worker_arguments(name) for name in self.workers}}.items():
                self.processes.start(name, [*AIRFLOW, *arguments])
            self._wait_until_ready()
            self.push(started.pop_all())
        return self

    def api(self, method: str, path: str, body: Any = None, **query: Any) -> Any:
        """One call of Airflow's REST API, as the admin."""
        response = self._session.request(method, f"{self.url}/api/v2/{path}", json=body, params=query, timeout=120)
        if not response.ok:
            raise RuntimeError(f"{method} {path} answered {response.status_code}: {response.text}")
        return response.json() if response.content else None

    def _environment(self) -> dict[str, str]:
        # Airflow settings and connections from the user's shell could point at their real systems.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW_")}
        no_server = str(free_port())
        return {
            **inherited,
            **airflow_settings(self.home, self._dags),
            **airflow_keys(),
            **self.services.variables,
            "PYTHONPATH": os.pathsep.join(filter(None, [str(DAGS.parent), inherited.get("PYTHONPATH")])),
            "no_proxy": ",".join(filter(None, ["127.0.0.1", inherited.get("no_proxy", inherited.get("NO_PROXY"))])),
            "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": self._metadata_url(),
            "AIRFLOW__API__HOST": "127.0.0.1",
            "AIRFLOW__API__PORT": str(self.port),
            "AIRFLOW__API__BASE_URL": self.url,
            "AIRFLOW__CORE__HOSTNAME_CALLABLE": "demo.loopback.hostname",
            "AIRFLOW__CORE__PARALLELISM": "10",
            "AIRFLOW__CORE__TEST_CONNECTION": "Enabled",
            "AIRFLOW__DAG_PROCESSOR__REFRESH_INTERVAL": "10",
            "AIRFLOW__LOGGING__WORKER_LOG_SERVER_PORT": no_server,
            "AIRFLOW__LOGGING__TRIGGER_LOG_SERVER_PORT": no_server,
            **self._settings,
        }

    def _metadata_url(self) -> str:
        return self.services.postgres.url(METADATA).replace("postgresql:", "postgresql+psycopg:", 1)

    def _start_redis(self) -> dict[str, str]:
        """Returns the settings that make Airflow use it."""
        port, password, config = free_port(), new_password(), self.home / "redis.conf"
        config.write_text(f'bind 127.0.0.1\nport {port}\nrequirepass {password}\nsave ""\n')
        self.processes.start("redis", ["redis-server", config])
        return {
            "AIRFLOW__CORE__EXECUTOR": "CeleryExecutor",
            "AIRFLOW__CELERY__BROKER_URL": f"redis://:{password}@127.0.0.1:{port}/0",
            "AIRFLOW__CELERY__RESULT_BACKEND": f"db+{self._metadata_url()}",
            "AIRFLOW__CELERY__WORKER_CONCURRENCY": "5",
        }

    def _wait_until_ready(self) -> None:
        self.processes.wait_for("Airflow's parts to report healthy", self._is_healthy)
        credentials = {"username": ADMIN, "password": self.password}
        login = self._session.post(f"{self.url}/auth/token", json=credentials, timeout=120)
        login.raise_for_status()
        self._session.headers["Authorization"] = f"Bearer {login.json()['access_token']}"
        self.processes.wait_for("the DAGs to be parsed", lambda: self.api("GET", "dags", limit=1)["total_entries"])
        for name in self.workers:
            log = self.processes.log(name)
            self.processes.wait_for(name, lambda log=log: b"@localhost ready." in log.read_bytes())

    def _is_healthy(self) -> bool:
        try:
            # The workers' API is built at its first request, for which the first task would wait several seconds.
            self._session.get(f"{self.url}/execution/health", timeout=120).raise_for_status()
            health = self.api("GET", "monitor/health")
        except requests.ConnectionError:
            return False
        return all(health[part]["status"] == "healthy" for part in ("scheduler", "triggerer", "dag_processor"))
