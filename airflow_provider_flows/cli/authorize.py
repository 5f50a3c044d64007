"""`airflow flows authorize`: gets the first refresh token of a connection from a user's consent."""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial

from airflow.models import Connection
from airflow.utils.session import create_session
from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

from airflow_provider_flows.cli.output import Screen, escape_control_codes
from airflow_provider_flows.cli.runner import command
from airflow_provider_flows.hooks.api import ApiConnection
from airflow_provider_flows.sources.rest.consent import Consent
from airflow_provider_flows.sources.rest.oauth2 import RefreshTokenLogin
from airflow_provider_flows.sources.rest.settings import AirflowConnection

_INSTRUCTIONS = """\
Open this link in a browser, and give your consent:

{link}

The browser is then sent to {redirect_uri}, which the API must have on record for this client.
If the browser is on another machine, that page does not load. Copy its whole address, paste it here and press Enter.
"""


@dataclass(frozen=True)
class Authorized:
    conn_id: str
    saved_in_connection: bool


def authorize(args: Namespace) -> None:
    """A command's output is diverted while it runs, so this one keeps its own way to the terminal."""
    with open(os.dup(2 if args.output == "json" else 1), "w", encoding="utf-8") as terminal:

        def say(text: str) -> None:
            print(*map(escape_control_codes, text.split("\n")), sep="\n", file=terminal, flush=True)

        command(_show)(partial(_authorize, say=say))(args)


def _authorize(args: Namespace, say: Callable[[str], None]) -> Authorized:
    hook = ApiConnection(args.conn_id)
    settings = hook.settings
    if settings.auth != "oauth2_refresh":
        raise settings.error("a user's consent is for connections whose `auth` is oauth2_refresh.")
    consent = Consent(settings, args.redirect_uri)
    with closing(hook.client) as client:
        assert client.token_cache, "this kind of authentication logs in"
        client.token_cache.check_storage()  # Nobody should give consent for a token that cannot be kept.
        with consent.listening():
            say(_INSTRUCTIONS.format(link=consent.link, redirect_uri=args.redirect_uri))
            code = consent.wait_for_code(_input_lines(), say, args.timeout)
        login = RefreshTokenLogin(settings, client.transport, client.secrets)
        grant = login.redeem(code, consent.verifier, args.redirect_uri)
        client.secrets.add(grant.refresh_token)
        saved = _save_in_connection(settings.connection, grant.refresh_token)
        if not saved:
            client.token_cache.adopt(grant)
    return Authorized(args.conn_id, saved)


def _input_lines() -> Iterator[str]:
    """Read without the buffer of `sys.stdin`, whose lock a waiting thread would still hold when the process ends."""
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as typed:
        for line in typed:
            yield line.decode(errors="replace")


def _save_in_connection(used: AirflowConnection, refresh_token: str) -> bool:
    """Set `refresh_secret` if Airflow's database holds the connection, and not a variable or a secrets backend."""
    with suppress(SQLAlchemyError), create_session() as session:
        stored = session.scalar(select(Connection).filter_by(conn_id=used.conn_id))
        if stored and (stored.host, stored.login, stored.extra_dejson) == (used.host, used.login, used.extra_dejson):
            stored.extra = json.dumps(stored.extra_dejson | {"refresh_secret": refresh_token})
            session.commit()
            return True
    return False


def _show(screen: Screen, done: Authorized) -> None:
    where = "in the connection" if done.saved_in_connection else "encrypted in the warehouse"
    screen.line(f"Authorized {done.conn_id}. Its refresh token is kept {where}, for tasks on every worker.")
