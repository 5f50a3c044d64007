"""The token requests of OAuth 2: client credentials, a refresh token, an authorization code and a signed JWT."""

import json
import re
import time
import uuid
from base64 import b64decode
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING
from urllib.parse import quote

import msgspec
from requests import Response

from airflow_provider_flows.http.redaction import Secrets
from airflow_provider_flows.http.retry import RequestRefused
from airflow_provider_flows.http.transport import Transport
from airflow_provider_flows.sources.rest.logins import Grant, HttpLogin, basic_credentials
from airflow_provider_flows.sources.rest.settings import RestSettings

if TYPE_CHECKING:
    from jwt import PyJWK

_PEM = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY-----(.+?)-----END", re.DOTALL)
_CURVE_ALGORITHMS = {256: "ES256", 384: "ES384", 521: "ES512"}
_ASSERTION_SECONDS = 180


class OAuth2Login(HttpLogin):
    """A token request of RFC 6749. The connection's login is the client id, and its password the client secret."""

    # It comes before `auth_field`, so that a wrong one cannot lose a rotated refresh token.
    standard_token_path = "access_token"

    def _members(self, grant: Mapping[str, str]) -> dict[str, object]:
        return {"scope": self._settings.scope or None, **grant, **self._params}

    def _request_token(self, fields: Mapping[str, object], invalid_grant_hint: str = "") -> Grant:
        """RFC 6749 has two places for the client's secret, and many servers read only one, so this tries both."""
        client_id, client_secret = self._client()
        deadline = self._deadline()

        def send(members: Mapping[str, object], **headers: str) -> Response:
            given = {name: value for name, value in members.items() if value is not None}
            request = self._request(given, as_form=self._settings.extras.auth_format != "json")
            request.headers.update(headers)
            return self._send(request, deadline)

        hint = ""
        response = send({"client_id": client_id or None, "client_secret": client_secret or None, **fields})
        if client_secret and _may_want_basic(response):
            # Either answer may be the one that explains a failure.
            hint = (
                "That was with Basic authentication. With the client secret in the body it answered "
                f"{response.status_code}: {self._transport.excerpt(response.content)} "
                "Check the connection's login, password, `auth_url` and `auth_params`."
            )
            basic = basic_credentials(quote(client_id, safe=""), quote(client_secret, safe=""), self._secrets)
            response = send(fields, Authorization=f"Basic {basic}")
        if invalid_grant_hint and b"invalid_grant" in response.content:
            hint = invalid_grant_hint
        return self._grant(response, hint)

    def _client(self) -> tuple[str, str]:
        """Return the client's id and secret."""
        return self._settings.login, self._settings.password.strip()


class ClientCredentialsLogin(OAuth2Login):
    def __init__(self, settings: RestSettings, transport: Transport, secrets: Secrets) -> None:
        super().__init__(settings, transport, secrets)
        if not settings.login:
            raise settings.error(
                "`oauth2_client` needs the client id as the login, and the client secret as the password."
            )

    def fetch(self, refresh_token: str) -> Grant:
        return self._request_token(self._members({"grant_type": "client_credentials"}))


class RefreshTokenLogin(OAuth2Login):
    """Its first refresh token is the connection's `refresh_secret`, or one that `airflow flows authorize` stored."""

    def __init__(self, settings: RestSettings, transport: Transport, secrets: Secrets) -> None:
        self._first_refresh_token = settings.extras.refresh_secret
        # A rotated refresh token cannot be had again, so its row has to outlast a new client secret or scope.
        # Without a first one, only the connection's id tells the consents of two users to one client apart.
        secret = self._first_refresh_token or json.dumps([settings.conn_id, settings.password.strip()])
        super().__init__(settings, transport, secrets, secret=secret)
        if not (self._first_refresh_token or settings.login):
            raise settings.error("`oauth2_refresh` needs the client id as the login, or a token in `refresh_secret`.")
        secrets.add(self._first_refresh_token)

    def fetch(self, refresh_token: str) -> Grant:
        way_out = f"Run `airflow flows authorize {self._settings.conn_id}`, or put a new one in `refresh_secret`."
        refresh_token = refresh_token or self._first_refresh_token
        if not refresh_token:
            raise self._settings.error(f"there is no refresh token for this client id and secret. {way_out}")
        fields = self._members({"grant_type": "refresh_token", "refresh_token": refresh_token})
        return self._request_token(fields, f"The refresh token is spent or revoked. {way_out}")

    def redeem(self, code: str, verifier: str, redirect_uri: str) -> Grant:
        """Trade the code of a user's consent for the first refresh token."""
        self._secrets.add(code)
        self._secrets.add(verifier)
        members = {"code": code, "code_verifier": verifier, "redirect_uri": redirect_uri}
        grant = self._request_token(
            {**self._params, **members, "grant_type": "authorization_code"},
            "The code has expired, or the redirect address is not the registered one. Run the command again.",
        )
        if not grant.refresh_token:
            raise RequestRefused(
                "The consent gave no refresh token. Ask for one: many servers want offline_access in `scope`, and "
                "Google wants ?access_type=offline&prompt=consent at the end of `authorize_url`."
            )
        return grant


class _KeyFile(msgspec.Struct):
    """The JSON key of a Google service account."""

    private_key: str
    private_key_id: str = ""
    client_email: str = ""
    token_uri: str = ""


class JwtBearerLogin(OAuth2Login):
    """The grant of RFC 7523. The login is the issuer, and the password a private key or a service account's JSON."""

    def __init__(self, settings: RestSettings, transport: Transport, secrets: Secrets) -> None:
        file = _KeyFile(settings.password)
        with suppress(msgspec.DecodeError):
            file = msgspec.json.decode(settings.password, type=_KeyFile)
        secrets.add(file.private_key)
        claims = settings.json_extra("jwt_claims")
        super().__init__(settings, transport, secrets, claims, default_url=file.token_uri)
        issuer = settings.login or file.client_email
        if not issuer:
            raise settings.error("`jwt_bearer` needs the issuer as the login: a client id or a service account.")
        self._claims = {"iss": issuer, "sub": issuer, "aud": self.url, "scope": settings.scope or None}
        self._own_claims = self._filled(claims)
        self._key = _signing_key(file.private_key, settings)
        self._key_id = {"kid": file.private_key_id} if file.private_key_id else None

    def fetch(self, refresh_token: str) -> Grant:
        import jwt

        now = int(time.time())
        fresh = {"iat": now, "exp": now + _ASSERTION_SECONDS, "jti": uuid.uuid4().hex}
        claims = {
            name: value for name, value in {**self._claims, **fresh, **self._own_claims}.items() if value is not None
        }
        assertion = jwt.encode(claims, self._key, self._key.algorithm_name, self._key_id)
        self._secrets.add_recent(assertion)
        return self._request_token(
            self._members({"grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer", "assertion": assertion}),
            "Check the login, the private key, `sub` and `aud` in `jwt_claims`, and this machine's clock.",
        )

    def _client(self) -> tuple[str, str]:
        return "", ""  # The assertion says who asks, and the password is a key that never leaves.


def _signing_key(pem: str, settings: RestSettings) -> "PyJWK":
    """The form's password field drops the line breaks of PEM, so none are needed."""
    # These load every cipher, which the other logins never need.
    import jwt
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
    from cryptography.hazmat.primitives.serialization import load_der_private_key

    key = None
    if found := _PEM.search(pem.replace("\\n", "")):
        passphrase = settings.extras.extra_secret.encode() if "ENCRYPTED" in found[0] else None
        with suppress(ValueError, TypeError, UnsupportedAlgorithm):
            key = load_der_private_key(b64decode(found[1]), passphrase)
    if isinstance(key, rsa.RSAPrivateKey):
        algorithm = "RS256"
    elif isinstance(key, ec.EllipticCurvePrivateKey) and key.key_size in _CURVE_ALGORITHMS:
        algorithm = _CURVE_ALGORITHMS[key.key_size]
    elif isinstance(key, ed25519.Ed25519PrivateKey):
        algorithm = "EdDSA"
    else:
        raise settings.error(
            "`jwt_bearer` needs as the password a private key in PEM (RSA, EC or Ed25519), or a service account's "
            "JSON key. The passphrase of an encrypted key goes in `extra_secret`."
        )
    return jwt.PyJWK(jwt.get_algorithm_by_name(algorithm).to_jwk(key, as_dict=True), algorithm)


def _may_want_basic(response: Response) -> bool:
    """Whether a token server may have refused only the place of the client's secret."""
    if response.ok or re.search(rb"invalid_(grant|scope)", response.content):
        return False
    return response.status_code in (400, 401, 403) or b"invalid_client" in response.content
