"""SIGKILL at seeded points, then a retry. FLOWS_KILLS sets how many."""

import itertools
import os
import random
import threading

import pytest
from airflow.sdk.exceptions import AirflowFailException

from airflow_provider_flows import PowerBIHook, PushRowsOperator
from demo.powerbi import Clock
from tests.destinations.powerbi.helpers import ids, numbers, up_to
from tests.forks import FORKS

KILLS = int(os.environ.get("FLOWS_KILLS", 8))


def work(environment, options):
    os.environ.update(environment)
    PowerBIHook.clock = Clock()
    PushRowsOperator(task_id="push", workspace="Analytics", dataset="Shop", table="Sales", **options).execute(
        {"run_id": "first"}
    )


def run_and_kill(powerbi, options, nth, delay):
    """Kill the worker at its nth request to a dataset: before the response, or `delay` seconds after it."""
    worker, seen = FORKS.Process(target=work, args=[dict(os.environ), options]), itertools.count(1)
    timer = threading.Timer(delay, worker.kill)

    def watch(request):
        if "/datasets" in request.path and next(seen) == nth:
            timer.start() if delay else worker.kill()

    powerbi.before_response = watch
    worker.start()
    worker.join(120)
    timer.cancel()
    powerbi.before_response = lambda request: None
    assert worker.exitcode == -9 or (delay and worker.exitcode == 0)


@pytest.mark.parametrize("seed", range(KILLS))
def test_after_a_kill_the_retry_is_right_or_says_what_is_in_doubt(db, powerbi, push, seed):
    chance = random.Random(seed)
    earlier, write_mode = [(None, "replace"), (100, "replace"), (200, "replace"), (None, "append")][seed % 4]
    if earlier:  # a table that only gains rows, or one that is reloaded
        push(numbers(earlier, first=1 if earlier == 100 else 0))
    options = {"sql": numbers(20_200), "write_mode": write_mode}
    run_and_kill(powerbi, options, chance.randint(2, 5), chance.choice([0, chance.uniform(0, 0.03)]))
    in_doubt = db.value("SELECT count(*) FROM _flows.powerbi_pushes WHERE rows_in_doubt IS NOT NULL")
    if write_mode == "replace" or not in_doubt:
        push(**options)
    else:
        with pytest.raises(AirflowFailException, match="may or may not be in table"):
            push(**options)
        assert ids(powerbi) == up_to(len(ids(powerbi)))
        push(options["sql"])
    assert sorted(ids(powerbi)) == up_to(20_200)
    assert db.value("SELECT count(*) FROM _flows.powerbi_outbox") == 0


def test_a_dataset_whose_creation_was_cut_short_is_still_ours(powerbi, push):
    run_and_kill(powerbi, {"sql": numbers(1)}, nth=2, delay=0)
    push("SELECT 1 AS id, 2 AS new")
    assert powerbi.contents() == {"Shop": {"Sales": [{"id": 1, "new": 2}]}}
