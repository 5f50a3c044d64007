import os
import re
import subprocess
import sys

from demo.flows import all_flows
from demo.local_airflow import DAGS


def test_the_demo_prints_what_landed_and_leaves_nothing_behind(tmp_path):
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-m", "demo"], cwd=DAGS.parent, env=environment, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stdout + done.stderr
    assert list(tmp_path.iterdir()) == []
    for flow in all_flows().values():
        for table in flow.tables:
            assert re.search(rf"PostgreSQL {re.escape(table)}  [1-9]", done.stdout)
        for dataset in flow.datasets:
            assert re.search(rf"Power BI {re.escape(dataset)} / .+  [1-9]", done.stdout)
    assert "Drover's Van" in done.stdout
    assert "to None" not in done.stdout
