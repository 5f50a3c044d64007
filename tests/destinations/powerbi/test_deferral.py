"""What deferred pushes and refreshes share: `execution_timeout`, rate limits, and the state that Airflow stores."""

import json
import math
import signal
from datetime import timedelta
from importlib import import_module

import pytest
from airflow.sdk.exceptions import AirflowTaskTimeout, TaskDeferred
from airflow.sdk.execution_time.timeout import timeout

from airflow_provider_flows import RefreshDatasetOperator
from airflow_provider_flows.errors import TransientError
from demo.powerbi import Fault
from tests.destinations.powerbi.helpers import deferral_of, fire, ids, numbers, resume, start_deferring, up_to

HOUR = timedelta(hours=1)


@pytest.fixture
def model(powerbi):
    powerbi.switches.refresh_seconds = 10 * 3600
    return powerbi.add_import_model("Analytics", "Model")


def refresh(**options):
    defaults = {"task_id": "refresh", "workspace": "Analytics", "dataset": "Model", "deferrable": True}
    return RefreshDatasetOperator(**defaults | options)


def resume_refresh(deferral, event=None, **options):
    kwargs = json.loads(json.dumps(deferral.kwargs | {"event": event}))
    return refresh(**options).resume_execution(deferral.method_name, kwargs, {})


def test_execution_timeout_bounds_all_the_waits_of_a_push_together(db, powerbi):
    powerbi.faults.append(Fault("POST", "/rows", times=math.inf, status=429, retry_after=2000))
    options = {"seconds": 2000, "execution_timeout": HOUR}
    first = start_deferring(numbers(1), execution_timeout=HOUR)
    second = deferral_of(lambda: resume(powerbi, first, numbers(1), **options))
    assert HOUR / 2 < first.timeout <= HOUR
    assert second.timeout <= HOUR - timedelta(seconds=2000)
    with pytest.raises(AirflowTaskTimeout, match="execution_timeout"):
        resume(powerbi, second, numbers(1), **options)


def test_a_resumed_task_has_only_the_rest_of_its_execution_timeout(db, powerbi):
    powerbi.faults.append(Fault("POST", "/rows", times=1, status=429, retry_after=2000))
    first = start_deferring(numbers(1), execution_timeout=HOUR)
    with timeout(HOUR.total_seconds()):
        resume(powerbi, first, numbers(1), seconds=2000, execution_timeout=HOUR)
        assert 0 < signal.getitimer(signal.ITIMER_REAL)[0] <= 1600


def test_without_execution_timeout_a_deferral_has_no_timeout(model):
    assert deferral_of(lambda: refresh().execute({})).timeout is None


def test_a_deferred_refresh_is_cancelled_and_fails_at_its_execution_timeout(powerbi, model):
    options = {"execution_timeout": HOUR, "request_body": {"type": "Full"}}
    deferral = deferral_of(lambda: refresh(**options).execute({}))
    assert HOUR / 2 < deferral.timeout <= HOUR
    powerbi.clock.sleep(3600)
    event = fire(type(deferral.trigger)(**deferral.trigger.serialize()[1]))
    assert model.refreshes[0].cancelled
    with pytest.raises(AirflowTaskTimeout):
        resume_refresh(deferral, event, **options)


@pytest.mark.parametrize("retry_after", [None, 600])
def test_a_rate_limited_refresh_frees_its_worker_and_starts_later(powerbi, model, retry_after):
    powerbi.switches.refresh_seconds = 0
    powerbi.faults.append(Fault("POST", "/refreshes", times=math.inf, status=429, retry_after=retry_after))
    waiting = deferral_of(lambda: refresh().execute({}))
    assert sum(powerbi.clock.slept) < 120
    powerbi.faults.clear()
    following = deferral_of(lambda: resume_refresh(waiting, check_interval=0.001))
    assert resume_refresh(following, fire(following.trigger))["request_id"] == model.refreshes[0].id


@pytest.mark.parametrize(("deferrable", "retry_after"), [(True, 600), (True, 50_000), (False, 600)])
def test_a_refresh_that_stays_rate_limited_names_the_daily_limit(powerbi, model, deferrable, retry_after):
    def run_to_the_end():
        try:
            refresh(deferrable=deferrable).execute({})
        except TaskDeferred as deferral:
            powerbi.clock.sleep(7300)
            resume_refresh(deferral)

    powerbi.faults.append(Fault("POST", "/refreshes", times=math.inf, status=429, retry_after=retry_after))
    with pytest.raises(TransientError, match=r"429.*daily limit.*8 refreshes a day"):
        run_to_the_end()


def test_a_rate_limit_on_a_lookup_defers_a_push_without_losing_its_progress(db, powerbi):
    powerbi.faults.append(Fault("POST", "/rows", nth=2, status=429, retry_after=60))
    first = start_deferring(numbers(10_001))
    powerbi.faults.append(Fault("GET", "/groups", status=429, retry_after=60))
    second = deferral_of(lambda: resume(powerbi, first, numbers(10_001), seconds=60))
    resume(powerbi, second, numbers(10_001), seconds=60)
    assert (powerbi.clock.slept, ids(powerbi)) == ([60, 60], up_to(10_001))


def test_a_push_that_release_0_1_0_deferred_resumes(db, powerbi):
    powerbi.faults.append(Fault("POST", "/rows", nth=2, status=429, retry_after=3000))
    deferral = start_deferring(numbers(10_001))
    plan = {"outbox": 1, "rows": 10_001, "first": 0, "last": 10_001, "sent": 10_000, "created": True, "clear": False}
    plan |= {"definition": None, "spare_definition": None, "clear_at": None, "doubt_until": None, "reloads_left": 2}
    holder = db.value("SELECT holder::text FROM _flows.powerbi_tables")
    state = {"dataset_id": powerbi.datasets[0].id, "holder": holder, "plan": plan, "stalled_since": 1.0}
    deferral.method_name, deferral.kwargs = "resume", {"state": state}
    db.execute("TRUNCATE _flows.powerbi_outbox_backups")
    assert resume(powerbi, deferral, numbers(10_001))["rows_written"] == 10_001
    assert ids(powerbi) == up_to(10_001)


def test_a_refresh_that_release_0_1_0_deferred_resumes(powerbi, model):
    powerbi.switches.refresh_seconds = 0
    deferral_of(lambda: refresh().execute({}))
    request_id, now = model.refreshes[0].id, powerbi.clock.now()
    trigger = import_module("airflow_provider_flows.triggers.powerbi").RefreshTrigger(
        conn_id="flows_powerbi_default",
        workspace_id=powerbi.workspace("Analytics").id,
        dataset_id=model.id,
        state={"enhanced": False, "since": now, "seen_at": now, "request_id": request_id, "unanswered_starts": 0},
        check_interval=0.001,
    )
    assert refresh().resume_execution("resume", {"event": fire(trigger)}, {})["request_id"] == request_id
