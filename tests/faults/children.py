"""Tasks in processes of their own."""

import multiprocessing.connection
import os
import resource
import signal
import sys
import tempfile

from airflow_provider_flows.state import checkpoint
from tests.faults.scenarios import execute
from tests.forks import FORKS


class Child:
    """Runs the task under `limits`, and then waits to be killed. With `saves`, its read is taken for a long one."""

    def __init__(self, task, limits=None, *, saves=False):
        self._results, sender = FORKS.Pipe(duplex=False)
        self.process = FORKS.Process(target=_work, args=[sender, dict(os.environ), task, limits or {}, saves])

    def __enter__(self):
        self.process.start()
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.join(60)

    def result(self):
        """The summary, or the error as text."""
        multiprocessing.connection.wait([self._results, self.process.sentinel], 180)
        assert self._results.poll(), f"The task hung or crashed (exit code {self.process.exitcode})"
        return self._results.recv()


def _work(sender, environment, task, limits, saves):
    if saves:
        checkpoint.SAVE_SECONDS = 0.005
    os.environ.update(environment)
    tempfile.tempdir = environment["FLOWS_TEST_TMPDIR"]
    for stream in (1, 2):  # a limit on the size of files would also apply to the one that captures the log
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    sys.dont_write_bytecode = True  # The limit would cut it short, and later imports would fail on it.
    for kind, limit in limits.items():
        resource.setrlimit(kind, (limit, limit))
    try:
        sender.send(execute(*task))
    except Exception as error:
        sender.send(f"{type(error).__name__}: {error}"[:2000])
    signal.pause()
