"""The process in which one contender runs. Like a task's, it is new, and has imported only Airflow."""

import pickle
import re
import resource
import sys
import time
from pathlib import Path


def peak_mb() -> float:
    status = Path("/proc/self/status")
    if status.exists():  # On Linux, ru_maxrss starts from the parent's.
        return int(re.findall(r"VmHWM:\s*(\d+) kB", status.read_text())[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # macOS counts bytes.


def main(file: Path) -> None:
    """Run the function that is pickled in the file, and leave its seconds and its peak memory there."""
    import airflow.sdk.execution_time.task_runner  # noqa: F401
    from airflow.sdk import DAG, BaseOperator  # noqa: F401

    DAG("first")  # The first one has Airflow import its timetables.
    imported = set(sys.modules)
    work = pickle.loads(file.read_bytes())
    if early := {"pandas", "psycopg", "pyarrow", "airflow_provider_flows.pipeline"} & (sys.modules.keys() - imported):
        sys.exit(f"The route's module imports {min(early)}, which would keep that out of the contender's time.")
    began = time.perf_counter()
    work()
    file.write_bytes(pickle.dumps((time.perf_counter() - began, peak_mb())))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
