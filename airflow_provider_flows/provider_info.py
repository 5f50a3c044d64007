"""Describes the provider to Airflow. Airflow reads this while it is being imported, so this must not import it."""

from typing import Any


def _field(label: str, description: str, kind: str = "string", **schema: object) -> dict[str, object]:
    """Return a field of a form, which Airflow saves among the extras. It is optional unless `type` says otherwise."""
    return {"label": label, "description": description, "schema": {"type": [kind, "null"], **schema}}


def _choice(label: str, meanings: dict[str, str], if_empty: str) -> dict[str, object]:
    """The form shows Markdown, which can have lines, only for a field that has no plain description."""
    lines = [*(f"**{name}**: {meaning}" for name, meaning in meanings.items()), f"If empty: {if_empty}."]
    schema = {"type": ["string", "null"], "enum": list(meanings), "description_md": "  \n".join(lines)}
    return {"label": label, "schema": schema}


_KINDS = {
    "none": "a public API.",
    "basic": "login and password with each request.",
    "bearer": "the password is a fixed token.",
    "api_key": "the password is a key, sent under the API key name.",
    "login": "login and password are traded for a token.",
    "cookie": "login and password are traded for a session cookie.",
    "oauth2_client": "login and password are a client id and secret.",
    "oauth2_refresh": "the same, with a user's refresh token.",
    "jwt_bearer": "the login is an issuer and the password its private key, or a Google service account's JSON key.",
}

REST_CONNECTION: dict[str, Any] = {
    "connection-type": "flows_rest",
    "hook-class-name": "airflow_provider_flows.hooks.rest.RestApiHook",
    "hook-name": "REST API (Flows)",
    "ui-field-behaviour": {
        "hidden-fields": ["schema", "port"],
        "relabeling": {"host": "Base URL", "password": "Password, token or API key"},
        "placeholders": {"host": "Required, such as https://api.example.com/v1", "login": "A user or a client id"},
    },
    "conn-fields": {
        "auth": _choice("Authentication", _KINDS, "basic with a login, bearer with only a password, otherwise none"),
        "test_path": _field("Test path", "A path that needs the credentials. The Test button proves them with it."),
        "auth_url": _field(
            "Login or token URL",
            "Required for login, cookie, OAuth 2 and jwt_bearer. A whole URL, or a path under the base URL.",
        ),
        "auth_body": _field(
            "Login body",
            "JSON, shown in clear: write {login}, {password} and {secret} in place of those values. "
            "If empty: username and password.",
        ),
        "extra_secret": _field("Extra secret", "A second secret, which {secret} stands for.", format="password"),
        "auth_params": _field("Token request parameters", 'JSON with further members, such as {"audience": "..."}.'),
        "auth_method": _field("Login method", "POST if empty.", enum=["POST", "GET", "PUT"]),
        "auth_format": _field("Login format", "If empty: form for OAuth 2, otherwise json.", enum=["form", "json"]),
        "auth_field": _field(
            "Token field", "Where the token is in the login's response. If empty: token, else access_token."
        ),
        "scope": _field("OAuth 2 scope", "Separate several with spaces."),
        "authorize_url": _field("Consent URL", "For oauth2_refresh: where “airflow flows authorize” sends the user."),
        "refresh_secret": _field(
            "Refresh token", "For oauth2_refresh. “airflow flows authorize” can fill it in.", format="password"
        ),
        "jwt_claims": _field("JWT claims", 'For jwt_bearer: JSON such as {"sub": "...", "aud": "..."}.'),
        "key_name": _field(
            "API key name", "What carries the key or token. If empty: X-API-Key, or Authorization after a login."
        ),
        "key_in": _field("Send the API key in", "A header if empty.", enum=["header", "query"]),
        "token_prefix": _field("Token prefix", "The word before the token, such as Token. Bearer is the usual one."),
        "rate_limit": _field("Rate limit", "For all workers together, such as 10/second or 5000/hour."),
        "state_conn_id": _field(
            "State connection",
            "The PostgreSQL connection that shares the token and rate limit. postgres_default if empty.",
        ),
        "timeout": _field("Timeout in seconds", "The longest that the API may stay silent. 60 if empty.", "number"),
    },
}

_SIGN_INS = {
    "secret": "a client ID and its secret.",
    "certificate": "a client ID and its certificate.",
    "workload_identity": "the identity of a pod in Azure Kubernetes Service.",
    "managed_identity": "the identity of an Azure machine. A client ID picks a user-assigned one.",
}

POWERBI_CONNECTION: dict[str, Any] = {
    "connection-type": "flows_powerbi",
    "hook-class-name": "airflow_provider_flows.hooks.powerbi.PowerBIHook",
    "hook-name": "Power BI (Flows)",
    "ui-field-behaviour": {
        "hidden-fields": ["host", "port", "schema"],
        "relabeling": {"login": "Client ID", "password": "Client secret"},
        "placeholders": {
            "login": "Required with a secret or a certificate",
            "password": "Required with a secret: its value, not its ID",
        },
    },
    "conn-fields": {
        "tenant_id": _field("Tenant ID", "The directory (tenant) ID in Microsoft Entra.", type="string"),
        "auth": _choice("Sign-in", _SIGN_INS, "certificate if one is given, otherwise secret"),
        "certificate_path": _field("Certificate", "A PEM or PFX file on the workers. The secret is its passphrase."),
        "certificate_data": _field(
            "Certificate content", "A PEM file's text, in place of its path.", format="password"
        ),
        "cloud": _field("Cloud", "public if empty.", enum=["public", "us_gcc", "us_gcc_high", "us_dod", "china"]),
        "authority": _field("Authority", "Without the tenant. The cloud's login host if empty."),
        "base_url": _field("API URL", "Up to /v1.0/. The cloud's if empty."),
        "fabric_url": _field("Fabric API URL", "For semantic models outside the public cloud."),
        "verify": _field("CA bundle", "A file on the workers, if a private CA signs the certificates."),
        "timeout": _field("Timeout", "Seconds to wait for a response. 120 if empty."),
    },
}

_CONFIG = {
    "flows": {
        "description": "The Flows page.",
        "options": {
            "warehouses": {
                "description": "PostgreSQL connections to show beside postgres_default and those of table assets.",
                "version_added": None,
                "type": "string",
                "example": "finance,archive",
                "default": "",
            }
        },
    }
}


def get_provider_info() -> dict[str, Any]:
    return {
        "package-name": "airflow-provider-flows",
        "name": "Flows",
        "description": "REST APIs, files and databases into PostgreSQL, shaped with SQL, delivered to Power BI.",
        "config": _CONFIG,
        "extra-links": [
            "airflow_provider_flows.operators.links.FlowsLink",
            "airflow_provider_flows.operators.powerbi.DatasetLink",
        ],
        "task-decorators": [
            {"name": "flows_extract", "class-name": "airflow_provider_flows.operators.decorator.flows_extract"}
        ],
        "cli": ["airflow_provider_flows.cli.parser.commands"],
        "connection-types": [POWERBI_CONNECTION, REST_CONNECTION],
    }
