"""What a DAG file costs the DAG processor beyond Airflow's own import, each time in a new interpreter."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import airflow_provider_flows

# Python tells an audit hook of every file, socket and process. Modules, which are code, do not count.
_TIMER = """
import json, sys, time
exec(f"from airflow.sdk import {sys.argv[1]}")

touched = []

def note(event, arguments):
    if event == "open" and not str(arguments[0]).endswith((".py", ".pyc")) and "__pycache__" not in str(arguments[0]):
        touched.append(str(arguments[0]))
    elif event.startswith(("socket.", "subprocess.", "sqlite3.")):
        touched.append(event)

sys.addaudithook(note)
began = time.perf_counter()
exec(sys.argv[2])
print(json.dumps([time.perf_counter() - began, touched]))
"""


@dataclass(frozen=True)
class Parse:
    name: str
    title: str
    limit: float  # seconds
    dag_file: Callable[[Path], str]  # given an empty folder, it writes what the code needs and returns the code
    from_airflow: str = "DAG, BaseOperator"  # imported before the clock starts


@dataclass(frozen=True)
class ParseTrial:
    seconds: float
    other_io: list[str]  # files outside its folder, sockets and processes


def time_parse(parse: Parse) -> ParseTrial:
    with tempfile.TemporaryDirectory(prefix="flows-bench-") as folder:
        command = [sys.executable, "-c", _TIMER, parse.from_airflow, parse.dag_file(Path(folder))]
        environment = {**os.environ, "AIRFLOW_HOME": str(Path(folder, "airflow"))}
        done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
        seconds, touched = json.loads(done.stdout.splitlines()[-1])
        return ParseTrial(seconds, [each for each in touched if Path(each).parent != Path(folder)])


def _imports(folder: Path) -> str:
    names = [name for name in airflow_provider_flows.__all__ if not name.endswith("Hook")]
    return f"from airflow_provider_flows import {', '.join(names)}"


def _tables(folder: Path, count: int = 200) -> str:
    tables = "".join(
        f"""
  table_{number}:
    endpoint: v2/table_{number}
    paginate: {{type: OffsetPages, size: 500, total: meta.total}}
    incremental: {{cursor: updated_at, param: since, lookback: 5m}}
    every: {"1h" if number < 10 else "6h" if number < 60 else "1d"}
    takes: {1 + number % 3}m
    priority: {1 + number % 5}"""
        for number in range(count)
    )
    file = folder / "tables.yaml"
    file.write_text(f"conn_id: api\nschema: bronze\nrecords: data\nkey: id\ntables:{tables}\n")
    return f"from airflow_provider_flows import table_dags; assert len(table_dags({str(file)!r})) == {count}"


PARSES = {
    parse.name: parse
    for parse in (
        Parse("imports", "Importing the operators and all that they take", 0.05, _imports),
        Parse("table_dags", "table_dags on 200 tables", 1.0, _tables, "DAG, BaseOperator, CronDataIntervalTimetable"),
    )
}
