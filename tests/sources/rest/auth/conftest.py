import os

import pytest

from tests.forks import FORKS
from tests.sources.rest.auth.workers import Worker


@pytest.fixture
def start():
    """start(function, ...) calls it in a new process that has this test's connections."""
    workers = []

    def start(function, *arguments, together=None):
        workers.append(Worker(FORKS, dict(os.environ), together, function, arguments))
        return workers[-1]

    start.barrier = FORKS.Barrier
    yield start
    for worker in workers:
        worker.process.kill()
        worker.process.join(60)


@pytest.fixture
def at_once(start):
    """at_once(function, items) calls it for each item, each in its own process, all at the same moment."""

    def at_once(function, items):
        barrier = start.barrier(len(items))
        return [worker.result() for worker in [start(function, item, together=barrier) for item in items]]

    return at_once
