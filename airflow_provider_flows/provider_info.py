"""What Airflow's provider discovery reads. It must not import Airflow."""

from typing import Any


def get_provider_info() -> dict[str, Any]:
    return {
        "package-name": "airflow-provider-flows",
        "name": "Flows",
        "description": "REST APIs, files and databases into PostgreSQL, shaped with SQL, delivered to Power BI.",
        "connection-types": [],
    }
