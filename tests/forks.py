"""Child processes that start at once, since they are forked from one that has the imports loaded.

A process has one fork server, which keeps the imports of its first user. So all tests share this list.
"""

import multiprocessing

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [
        "airflow.providers.postgres.hooks.postgres",
        "airflow.sdk.execution_time.supervisor",
        "airflow.sdk.execution_time.task_runner",
        "airflow_provider_flows.destinations.powerbi.push.runner",
        "airflow_provider_flows.hooks.databases",
        "airflow_provider_flows.hooks.rest",
        "airflow_provider_flows.hooks.warehouse",
        "airflow_provider_flows.pipeline",
        "airflow_provider_flows.sources.files.source",
        "airflow_provider_flows.sources.rest.source",
        "tests.destinations.powerbi.test_kills",
        "tests.faults.children",
    ]
)
