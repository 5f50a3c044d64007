"""Keeps a connection's token in `_flows`: encrypted, and behind a lock that no dead or hung process can keep.

The key derivation, the digests and the msgpack field names are part of the stored format. A change to any of them
makes every connection log in again, and loses rotated refresh tokens.
"""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache

import msgspec
import psycopg

from airflow_provider_flows.errors import TransientError
from airflow_provider_flows.pg.connection import Connection, advisory_lock, begin, fetch_value
from airflow_provider_flows.state.sealing import Seal, derive_key
from airflow_provider_flows.state.session import StateSession

# The server ends the session of a lock holder that is silent for this many login timeouts, which frees the lock.
_TIMEOUTS_PER_LOCK = 1.25
_SECONDS_TO_SAVE = 60

_DELETE_OLDER_CREDENTIALS = """
    DELETE FROM _flows.tokens WHERE id IN (
        SELECT id FROM _flows.tokens WHERE conn_id = %s AND auth_origin = %s AND id <> %s FOR UPDATE SKIP LOCKED)"""


@dataclass(frozen=True, repr=False)
class Account:
    """Says whose token it is. A row belongs to credentials, so two connections to one account share it.

    :param issuer: Who hands out the token. A connection keeps one row for each issuer.
    :param credentials: A digest of all that the login sends. A token that was issued for others is dropped.
    :param secret: The row's id and its encryption key are derived from this.
    """

    conn_id: str
    issuer: str
    login: str
    credentials: str
    secret: str


class LoginFailure(msgspec.Struct, frozen=True):
    """The last of `count` logins that failed in a row. Nobody with the same `settings` tries another before `until`."""

    message: str
    permanent: bool = msgspec.field(name="lasting")
    count: int
    until: float
    asked_to_wait: bool
    settings: str


class TokenState(msgspec.Struct, frozen=True):
    """The content of a row. Times are Unix seconds on the database's clock, so workers' clocks need not agree.

    :param serial: Tells logins apart, also where an API hands out the same token again.
    :param consecutive_401s: The logins in a row that a 401 caused, with no token seen to work since.
    :param token_path: Where the token was in the login's response.
    """

    credentials: str = ""
    serial: str = ""
    token: str = ""
    issued_at: float = 0.0
    renew_at: float = 0.0
    consecutive_401s: int = msgspec.field(default=0, name="doubts")
    refresh_token: str = ""
    failure: LoginFailure | None = None
    token_path: str = ""


@dataclass(frozen=True, repr=False)
class LockedRow:
    """What the holder of the lock found.

    :param waiting_since: When it began to wait for the lock.
    :param clock_offset: The database's clock less this process's monotonic clock.
    """

    state: TokenState
    waiting_since: float
    clock_offset: float
    connection: Connection

    def now(self) -> float:
        return time.monotonic() + self.clock_offset


class TokenStore:
    def __init__(self, session: StateSession, account: Account, login_timeout: float) -> None:
        self._session = session
        self._account = account
        self._lock_milliseconds = round(login_timeout * _TIMEOUTS_PER_LOCK * 1000) + 1000

    @contextmanager
    def locked(self) -> Iterator[LockedRow]:
        """Wait for the row's lock, and hold it until `save` or the end of the block."""
        row_id, cipher = _keys(self._account)
        with self._session.borrow() as connection:
            begin(connection, portable=False)
            connection.execute(
                f"SET LOCAL idle_in_transaction_session_timeout = {self._lock_milliseconds:d};"
                "SET LOCAL synchronous_commit = on; SET LOCAL lock_timeout = 0; SET LOCAL statement_timeout = 0"
            )
            advisory_lock(connection, f"token {row_id}")
            # Writing first shows that a token could be saved, before a refresh token is spent on one.
            connection.execute(
                "INSERT INTO _flows.tokens (id, conn_id, auth_origin) VALUES (%s, %s, %s) ON CONFLICT DO NOTHING",
                [row_id, self._account.conn_id, self._account.issuer],
            )
            sealed = fetch_value(connection, "SELECT sealed FROM _flows.tokens WHERE id = %s", [row_id])
            [(began, now)] = connection.execute(
                "SELECT date_part('epoch', now()), date_part('epoch', clock_timestamp())"
            )
            yield LockedRow(self._decrypt(sealed, cipher), began, now - time.monotonic(), connection)

    def save(self, row: LockedRow, state: TokenState) -> None:
        """Commit the new state, which frees the lock."""
        try:
            self._write(row, state)
        except psycopg.Error:
            if not row.connection.closed:
                raise
            self._save_after_reconnecting(row.state.serial, state)

    def _save_after_reconnecting(self, replaced_serial: str, state: TokenState) -> None:
        """The lock was lost during the login, but `state` may hold the only copy of a refresh token."""
        give_up_at = time.monotonic() + _SECONDS_TO_SAVE
        while True:
            try:
                with self.locked() as row:
                    if row.state.serial == replaced_serial:
                        self._write(row, state)
                return
            except TransientError:
                if time.monotonic() >= give_up_at:
                    raise
            time.sleep(1)

    def _write(self, row: LockedRow, state: TokenState) -> None:
        row_id, cipher = _keys(self._account)
        sealed = cipher.close(msgspec.msgpack.encode(state))
        row.connection.execute("UPDATE _flows.tokens SET sealed = %s, saved_at = now() WHERE id = %s", [sealed, row_id])
        # Older rows go only once the new credentials have worked, so that a typing mistake costs no refresh token.
        if state.serial != row.state.serial:
            row.connection.execute(_DELETE_OLDER_CREDENTIALS, [self._account.conn_id, self._account.issuer, row_id])
        row.connection.execute("COMMIT")

    def _decrypt(self, sealed: bytes | None, cipher: Seal) -> TokenState:
        """A row that is damaged counts as empty. One for other credentials keeps only its refresh token."""
        state = TokenState()
        if packed := sealed and cipher.open(sealed):
            with suppress(ValueError):
                state = msgspec.msgpack.decode(packed, type=TokenState)
        if state.credentials == self._account.credentials:
            return state
        return TokenState(self._account.credentials, state.serial, refresh_token=state.refresh_token)


def digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="deterministic")).hexdigest()


@cache
def _keys(account: Account) -> tuple[str, Seal]:
    """Return the row's id and its cipher. Both come from scrypt, so that neither makes the secret easy to guess."""
    salt = f"_flows.tokens {account.issuer} {account.login}"
    derived = derive_key(account.secret, salt, size=48)
    return derived[:16].hex(), Seal(derived[16:])
