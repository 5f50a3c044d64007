"""What a user does with Airflow's REST API, and sees of its logs and processes."""

from contextlib import suppress
from urllib.parse import quote

import psutil

ENDED = {"success", "failed"}


class Dag:
    def __init__(self, cluster, dag_id):
        self.cluster = cluster
        self.dag_id = dag_id
        self.path = f"dags/{dag_id}"
        cluster.processes.wait_for(f"{dag_id} to be parsed", self._is_parsed)

    def pause(self, paused=True):
        self.cluster.api("PATCH", self.path, {"is_paused": paused})

    def trigger(self, conf=None):
        self.pause(False)
        run = self.cluster.api("POST", f"{self.path}/dagRuns", {"logical_date": None, "conf": conf or {}})
        return Run(self, run["dag_run_id"])

    def runs(self, **query):
        found = self.cluster.api("GET", f"{self.path}/dagRuns", order_by="id", **query)["dag_runs"]
        return [Run(self, run["dag_run_id"]) for run in found]

    def first_run(self, **query):
        return self.cluster.processes.wait_for(f"a run of {self.dag_id}", lambda: self.runs(**query))[0]

    def _is_parsed(self):
        assert self.cluster.api("GET", "importErrors")["import_errors"] == []
        return self.cluster.api("GET", "dags", dag_id_pattern=self.dag_id)["total_entries"]


class Run:
    def __init__(self, dag, run_id):
        self.dag = dag
        self.run_id = run_id
        self.path = f"{dag.path}/dagRuns/{quote(run_id, safe='')}"
        self._api = dag.cluster.api
        self._wait_for = dag.cluster.processes.wait_for

    def ends_in(self, state="success"):
        ended = self._wait_for(f"{self.path} to end", lambda: {self._api("GET", self.path)["state"]} & ENDED)
        assert ended == {state}, "\n".join(file.read_text() for file in self._log_files())
        return self

    def task(self, task_id):
        return self._api("GET", f"{self.path}/taskInstances/{task_id}")

    def wait_for_task(self, task_id, state):
        self._wait_for(f"{task_id} to be {state}", lambda: self.task(task_id)["state"] in {state, *ENDED})
        assert self.task(task_id)["state"] == state, self.log(task_id)

    def summary(self, task_id):
        return self._api("GET", f"{self.path}/taskInstances/{task_id}/xcomEntries/return_value")["value"]

    def links(self, task_id):
        return self._api("GET", f"{self.path}/taskInstances/{task_id}/links")["extra_links"]

    def log(self, task_id):
        """The latest try's entries, as the UI gets them."""
        path = f"{self.path}/taskInstances/{task_id}/logs/{self.task(task_id)['try_number']}"
        return self._api("GET", path, full_content=True)["content"]

    def clear(self):
        self._api("POST", f"{self.path}/clear", {"dry_run": False})
        return self

    def fail(self, task_id):
        self._api("PATCH", f"{self.path}/taskInstances/{task_id}", {"new_state": "failed"})

    def _log_files(self):
        return (self.dag.cluster.home / "logs" / f"dag_id={self.dag.dag_id}" / f"run_id={self.run_id}").rglob("*.log")


def unfolded(log):
    """What the UI shows before a click: each group's title, and the entries outside groups."""
    shown, depth = [], 0
    for entry in log:
        if entry["event"].startswith("::endgroup::"):
            depth = max(depth - 1, 0)
            continue
        if not depth:
            shown.append(entry)
        depth += entry["event"].startswith("::group::")
    return shown


def listening_on(processes):
    addresses = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            addresses |= {each.laddr.ip for each in process.net_connections() if each.status == psutil.CONN_LISTEN}
    return addresses
