"""A test's view of one database."""

import hashlib
import hmac
from base64 import b64encode

from psycopg.rows import dict_row

from airflow_provider_flows.pg.connection import Warehouse


def make_login_cheap(server):
    """Store the password with one round of SCRAM's hashing, since every connection has to repeat the usual 4,096."""
    salt = b"salt"
    key = hashlib.pbkdf2_hmac("sha256", server.password.encode(), salt, 1)
    keys = hashlib.sha256(hmac.digest(key, b"Client Key", "sha256")).digest(), hmac.digest(key, b"Server Key", "sha256")
    verifier = "SCRAM-SHA-256$1:{}${}:{}".format(*(b64encode(part).decode() for part in (salt, *keys)))
    with server.connect() as admin:
        admin.execute(f"ALTER ROLE {server.user} PASSWORD '{verifier}'")


class Database:
    def __init__(self, server, name):
        self.server = server
        self.name = name
        self.connection = self.connect()
        self.warehouse = Warehouse(self.connect)

    def connect(self):
        return self.server.connect(self.name)

    def execute(self, query, parameters=None):
        return self.connection.execute(query, parameters)

    def rows(self, query, parameters=None):
        return self.execute(query, parameters).fetchall()

    def dicts(self, query, parameters=None):
        return self.connection.cursor(row_factory=dict_row).execute(query, parameters).fetchall()

    def column(self, query, parameters=None):
        return [row[0] for row in self.rows(query, parameters)]

    def value(self, query, parameters=None):
        [value] = self.column(query, parameters)
        return value

    def types(self, table):
        """Column to type, in the table's order."""
        query = """SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
                   WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
        return dict(self.rows(query, [table]))

    def tables(self):
        """Every table outside the catalog and `_flows`, temporary ones included."""
        query = """SELECT schemaname || '.' || tablename FROM pg_tables
                   WHERE schemaname NOT IN ('pg_catalog', 'information_schema', '_flows') ORDER BY 1"""
        return self.column(query)
