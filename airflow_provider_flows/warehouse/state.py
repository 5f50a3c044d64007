"""The `_flows` schema, which holds the provider's own state and migrates itself.

Version N of the format is the SQL files of `migrations/N`, run in order of name.
"""

from importlib.resources import files

from psycopg import errors

from airflow_provider_flows.errors import ConfigError
from airflow_provider_flows.warehouse.connection import Connection, lock, one

VERSION = 1


def ensure_state(connection: Connection) -> None:
    """Create or upgrade `_flows`. Call it outside a transaction; it is safe beside other tasks that do the same."""
    if _stored_version(connection) == VERSION:
        return
    with connection.transaction():
        ensure_schema(connection, "_flows")
        lock(connection, "migration")
        for version in range(_stored_version(connection) + 1, VERSION + 1):
            for script in sorted((files(__package__) / "migrations" / str(version)).iterdir(), key=str):
                connection.execute(script.read_bytes())
            connection.execute("INSERT INTO _flows.versions (version) VALUES (%s)", [version])


def ensure_schema(connection: Connection, schema: str) -> None:
    """Create a schema inside the current transaction, unless it exists."""
    # IF NOT EXISTS would need the right to create schemas even when this one exists, and is not safe in a race.
    exists = "SELECT true FROM pg_namespace WHERE nspname = %s"
    if not one(connection, exists, [schema]):
        lock(connection, f"schema {schema}")
        if not one(connection, exists, [schema]):
            _create_schema(connection, schema)


def _create_schema(connection: Connection, schema: str) -> None:
    statement = one(
        connection, "SELECT format('CREATE SCHEMA %%I AUTHORIZATION %%I', %s::text, current_user)", [schema]
    )
    try:
        connection.execute(statement)
    except errors.InsufficientPrivilege as error:
        raise ConfigError(
            f"The connection's role may not create the schema {schema}: {error.diag.message_primary}. "
            f"Have an administrator run: {statement}"
        ) from None


def _stored_version(connection: Connection) -> int:
    if not one(connection, "SELECT true FROM pg_tables WHERE schemaname = '_flows' AND tablename = 'versions'"):
        return 0
    version: int = one(connection, "SELECT coalesce(max(version), 0) FROM _flows.versions")
    if version > VERSION:
        raise ConfigError(
            f"The _flows schema has format {version}, and this release of airflow-provider-flows knows formats up to "
            f"{VERSION}. Upgrade the provider on this worker."
        )
    return version
