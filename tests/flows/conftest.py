"""The example DAGs run in a real Airflow, which takes its connections from each test's environment."""

import pytest

from demo.local_airflow import LocalAirflow
from demo.powerbi import PowerBIStandIn


@pytest.fixture(scope="session")
def airflow():
    with LocalAirflow() as local:
        yield local


@pytest.fixture
def powerbi(set_connection):
    with PowerBIStandIn(workspaces=["Analytics"]) as stand_in:
        set_connection("flows_powerbi_default", **stand_in.airflow_connection())
        yield stand_in
