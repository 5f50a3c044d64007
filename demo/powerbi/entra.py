"""Entra ID: discovery, and tokens for one service principal."""

import secrets
import uuid
from urllib.parse import parse_qsl

from demo.powerbi.wire import Refusal, Reply, coded

SCOPE = "https://analysis.windows.net/powerbi/api/.default"


class Entra:
    def __init__(self, clock, switches):
        self.tenant_id = str(uuid.uuid4())
        self.client_id = str(uuid.uuid4())
        self.client_secret = f"secret~{secrets.token_urlsafe(16)}"
        self.tokens = {}  # token to the time at which it expires
        self._clock = clock
        self._switches = switches

    def answer(self, request):
        tenant, _, rest = request.path[1:].partition("/")
        if tenant != self.tenant_id:
            raise _refusal(400, "invalid_tenant", 90002, f"Tenant '{tenant}' not found.")
        if (request.method, rest) == ("GET", "v2.0/.well-known/openid-configuration"):
            root = f"https://{request.headers['Host']}/{tenant}"
            return Reply(
                body={
                    "issuer": f"{root}/v2.0",
                    "authorization_endpoint": f"{root}/oauth2/v2.0/authorize",
                    "token_endpoint": f"{root}/oauth2/v2.0/token",
                }
            )
        if (request.method, rest) == ("POST", "oauth2/v2.0/token"):
            return self._issue(dict(parse_qsl(request.body.decode())))
        raise Refusal(404)

    def authorize(self, request):
        kind, _, token = request.headers.get("Authorization", "").partition(" ")
        if kind != "Bearer" or token not in self.tokens:
            raise Refusal(401)
        if self.tokens[token] <= self._clock.now():
            raise coded(403, "TokenExpired", "Access token has expired, resubmit with a new access token")

    def _issue(self, form):
        if form.get("grant_type") != "client_credentials":
            raise _refusal(400, "unsupported_grant_type", 70003, "The grant type is not supported.")
        if form.get("client_id") != self.client_id:
            raise _refusal(400, "unauthorized_client", 700016, "Application was not found in the directory.")
        if form.get("client_secret") != self.client_secret:
            raise _refusal(401, "invalid_client", 7000215, "Invalid client secret provided.")
        if form.get("scope") != SCOPE:
            raise _refusal(400, "invalid_scope", 70011, "The provided value for 'scope' is not valid.")
        token = secrets.token_urlsafe(32)
        self.tokens[token] = self._clock.now() + self._switches.token_seconds
        return Reply(body={"token_type": "Bearer", "expires_in": self._switches.token_seconds, "access_token": token})


def _refusal(status, error, number, text):
    trace = str(uuid.uuid4())
    description = f"AADSTS{number}: {text}\r\nTrace ID: {trace}"
    return Refusal(
        status, {"error": error, "error_description": description, "error_codes": [number], "trace_id": trace}
    )
