"""What Airflow's provider discovery reads. It must not import Airflow."""

from typing import Any

_REST_CONNECTION = {
    "connection-type": "flows_rest",
    "hook-class-name": "airflow_provider_flows.hooks.rest.RestApiHook",
    "hook-name": "REST API (Flows)",
    "ui-field-behaviour": {
        "hidden-fields": ["schema", "port"],
        "relabeling": {"host": "Base URL", "password": "Password, token or API key"},
        "placeholders": {"host": "https://api.example.com/v1"},
    },
    "conn-fields": {
        "auth": {
            "label": "Authentication",
            "description": "If empty: basic with a login, bearer with only a password, otherwise none.",
            "schema": {"type": ["string", "null"], "enum": ["none", "basic", "bearer", "api_key"]},
        },
        "key_name": {
            "label": "API key name",
            "description": "The header or query parameter that carries the key. X-API-Key if empty.",
            "schema": {"type": ["string", "null"]},
        },
        "key_in": {
            "label": "Send the API key in",
            "description": "A header if empty.",
            "schema": {"type": ["string", "null"], "enum": ["header", "query"]},
        },
        "timeout": {
            "label": "Timeout in seconds",
            "description": "The longest that the API may stay silent. 60 if empty.",
            "schema": {"type": ["number", "null"]},
        },
        "test_path": {
            "label": "Test path",
            "description": "A path that needs the credentials, for the Test button.",
            "schema": {"type": ["string", "null"]},
        },
    },
}


def get_provider_info() -> dict[str, Any]:
    return {
        "package-name": "airflow-provider-flows",
        "name": "Flows",
        "description": "REST APIs, files and databases into PostgreSQL, shaped with SQL, delivered to Power BI.",
        "connection-types": [
            {
                "connection-type": "flows_powerbi",
                "hook-class-name": "airflow_provider_flows.hooks.powerbi.PowerBIHook",
                "hook-name": "Power BI (Flows)",
                "ui-field-behaviour": {
                    "hidden-fields": ["host", "port", "schema"],
                    "relabeling": {"login": "Client ID", "password": "Client secret"},
                    "placeholders": {"password": "The secret's value, not its ID"},
                },
                "conn-fields": {
                    name: {"label": label, "description": description, "schema": {"type": ["string", "null"]}}
                    for name, label, description in [
                        ("tenant_id", "Tenant ID", "The directory (tenant) ID of the app's registration."),
                        ("authority", "Authority", "Without the tenant. Default: https://login.microsoftonline.com"),
                        ("base_url", "API URL", "Default: https://api.powerbi.com/v1.0/"),
                        ("verify", "CA bundle", "A file on the workers, if a private CA signs the certificates."),
                        ("timeout", "Timeout", "Seconds to wait for a reply. Default: 120"),
                    ]
                },
            },
            _REST_CONNECTION,
        ],
    }
