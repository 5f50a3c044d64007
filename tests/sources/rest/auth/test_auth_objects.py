"""`auth=` with `requests` auth objects."""

import hashlib
import hmac
import itertools
import json
import logging
import time
import traceback
import tracemalloc
from urllib.parse import urlsplit

import pytest
import requests
from airflow.sdk import DAG
from airflow.sdk.exceptions import AirflowFailException
from oauthlib.oauth1.rfc5849 import Client, signature
from requests.auth import HTTPDigestAuth
from requests.utils import parse_dict_header
from requests_oauthlib import OAuth1

from airflow_provider_flows import Endpoint, ExtractRestOperator, FlowsError, OffsetPages, RestApiHook, TokenAuth
from airflow_provider_flows.compat import redact
from airflow_provider_flows.errors import ConfigError, PermanentError, TransientError, UserCodeError
from airflow_provider_flows.http.redaction import Secrets
from airflow_provider_flows.provider_info import get_provider_info
from airflow_provider_flows.sources.rest.auth import AUTH_KINDS
from tests.server import RawResponse, Response, Server
from tests.sources.rest.auth.issuer import PASSWORD, ROWS
from tests.sources.rest.test_secrets import whole_chain


@pytest.fixture(autouse=True)
def account(api, connect):
    connect(api.url, login="me", password=PASSWORD)


def get(auth, path="items"):
    return RestApiHook("api", auth=auth).run(path).json()


def extract(auth, endpoint="items"):
    return ExtractRestOperator(task_id="extract", conn_id="api", endpoint=endpoint, table="raw.items", auth=auth)


def digest(connection):
    return HTTPDigestAuth(connection.login, connection.password)


def behind_digest(response):
    """The challenge comes with a cookie, which the answer has to bring back."""

    def md5(*parts):
        return hashlib.md5(":".join(parts).encode()).hexdigest()

    def answer(request):
        sent = parse_dict_header(request.headers.get("Authorization", "").removeprefix("Digest "))
        if "response" in sent and "node=7" in request.headers.get("Cookie", ""):
            asked = md5(request.method, request.target)
            if sent["response"] == md5(md5("me", "api", PASSWORD), "n0nce", sent["nc"], sent["cnonce"], "auth", asked):
                return response(request) if callable(response) else response
        challenge = {"WWW-Authenticate": 'Digest realm="api", nonce="n0nce", qop="auth"', "Set-Cookie": "node=7"}
        return Response({"sent": str(request)}, 401, challenge)

    return answer


def hmac_of(*parts):
    return hmac.new(PASSWORD.encode(), "\n".join(parts).encode(), "sha256").hexdigest()


def signed_in_a_header(connection):
    nonces = itertools.count()

    def sign(request):
        nonce = request.headers["X-Nonce"] = str(next(nonces))
        proof = hmac_of(nonce, request.method, request.path_url, (request.body or b"").decode())
        request.headers["X-Proof"] = f"v1 id=me,mac={proof}"
        return request

    return sign


def signed_in_the_query(connection):
    def sign(request):
        request.prepare_url(request.url, {"mac": hmac_of(request.path_url)})
        return request

    return sign


def test_digest_authentication_loads_pages_in_several_threads(api, db):
    def page(request):
        offset = int(request.query.get("offset", 0))
        return {"total": 95, "data": [{"id": id} for id in range(95)][offset:][: int(request.query["limit"])]}

    api.on("/items", behind_digest(page))
    extract(digest, Endpoint("items", records="data", paginate=OffsetPages(10, total="total"))).execute({})
    assert db.column("SELECT id FROM raw.items ORDER BY id") == list(range(95))
    assert not any("Basic" in str(request) for request in api.requests)


def test_a_wrong_digest_password_is_tried_once_and_its_proof_is_masked(api, connect):
    connect(api.url, login="me", password="wrong")
    api.on("/items", behind_digest(ROWS))
    with pytest.raises(PermanentError, match="401") as raised:
        get(digest)
    _, answer = api.requests
    assert parse_dict_header(answer.headers["Authorization"])["response"] not in whole_chain(raised.value)


def test_the_answer_to_a_challenge_keeps_to_the_rate_limit(api, connect, db):
    connect(api.url, login="me", password=PASSWORD, rate_limit="2/second")
    api.on("/items", behind_digest(ROWS))
    began = time.monotonic()
    assert get(digest) == ROWS
    assert time.monotonic() - began >= 0.5


@pytest.mark.parametrize(
    ("response", "error", "message"),
    [
        (Response(b" " * (2 << 20)), PermanentError, "more than 1 MB"),
        (RawResponse(b"HTTP/1.1 200 OK\r\n\r\n", *[0.01, b" "] * 9000), TransientError, "still sending"),
    ],
)
def test_the_answer_to_a_challenge_is_limited_in_size_and_time(api, connect, monkeypatch, response, error, message):
    monkeypatch.setattr("airflow_provider_flows.http.transport.TIMEOUTS_PER_RESPONSE", 1.5)
    connect(api.url, login="me", password=PASSWORD, max_reply_mb=1, timeout=0.6, retries=0)
    api.on("/items", behind_digest(response))
    with pytest.raises(error, match=message):
        get(digest)


def test_a_challenge_from_another_origin_is_not_answered(api, elsewhere):
    api.on("/items", behind_digest(Response(status=302, headers={"Location": elsewhere.url})))
    elsewhere.on("*", behind_digest(ROWS))
    with pytest.raises(PermanentError, match="sent no credentials"):
        get(digest)
    [request] = elsewhere.requests
    assert (request.headers["Authorization"], request.headers["Cookie"]) == (None, None)


def test_each_try_and_each_redirect_is_signed_as_it_is_sent(api):
    api.on("/items", Response(status=429), Response(status=307, headers={"Location": "/moved?to=a b/é"}))
    api.on("/moved", ROWS)
    assert RestApiHook("api", "POST", auth=signed_in_a_header).run("items?q=a%2Fb", json={"n": 1}).json() == ROWS
    assert [request.headers["X-Nonce"] for request in api.requests] == ["0", "1", "2"]
    for nonce, request in enumerate(api.requests):
        assert request.headers["X-Proof"].endswith(hmac_of(str(nonce), "POST", request.target, '{"n": 1}'))


def test_a_link_that_repeats_a_signature_is_signed_afresh(api, db):
    api.on(
        "/items", lambda request: Response(ROWS, headers={"Link": f"</more?mac={request.query['mac']}&p=2>; rel=next"})
    )
    api.on("/more", [{"id": 2}])
    assert extract(signed_in_the_query).execute({})["rows_written"] == 2
    assert api.requests[1].target == f"/more?p=2&mac={hmac_of('/more?p=2')}"


@pytest.mark.parametrize("where", ["AUTH_HEADER", "QUERY"])
def test_oauth_1_from_its_library(api, where):
    api.on("/items", Response(status=503), ROWS)
    assert get(lambda conn: OAuth1(conn.login, conn.password, signature_type=where), "items?q=a%20b") == ROWS
    for request in api.requests:
        parts = {"uri_query": urlsplit(request.target).query, "headers": dict(request.headers)}
        sent = dict(signature.collect_parameters(**parts, exclude_oauth_signature=False))
        parameters = signature.normalize_parameters(signature.collect_parameters(**parts))
        text = signature.signature_base_string("GET", f"{api.url}/items", parameters)
        assert sent["oauth_signature"] == signature.sign_hmac_sha1_with_client(text, Client("me", PASSWORD))
    assert str(api.requests[0]) != str(api.requests[1])


@pytest.mark.parametrize("auth", [signed_in_a_header, signed_in_the_query])
def test_another_origin_gets_no_signature(api, elsewhere, auth):
    api.on("/items", lambda request: Response(status=302, headers={"Location": elsewhere.url + request.target}))
    assert get(auth, "items?page=1") == [{"id": 9}]
    [request] = elsewhere.requests
    assert (request.target, request.headers["X-Proof"]) == ("/items?page=1", None)


def test_an_auth_object_cannot_move_a_request_to_another_origin(elsewhere):
    def move(request):
        request.url = elsewhere.url
        return request

    with pytest.raises(PermanentError, match="go only to"):
        get(lambda connection: move)
    assert not elsewhere.requests


@pytest.mark.parametrize("auth", [signed_in_a_header, signed_in_the_query])
def test_a_signature_is_masked_in_errors_and_logs(api, caplog, auth):
    def proof(request):
        return request.query.get("mac") or request.headers["X-Proof"].partition("mac=")[2]

    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "urllib3")
    api.on("/items", lambda request: Response(f"{proof(request)} is wrong for {request}", 500))
    with pytest.raises(FlowsError, match="is wrong for GET /items") as raised:
        get(auth)
    assert not any(proof(request) in whole_chain(raised.value) + caplog.text for request in api.requests)


def test_airflow_learns_a_key_that_an_auth_object_adds(api):
    def add_key(request):
        request.headers["X-Shop-Token"] = "from-a-vault-71"
        return request

    api.on("/items", ROWS)
    get(lambda connection: add_key)
    assert redact("sent from-a-vault-71") == "sent ***"


def test_masking_a_signature_for_each_request_takes_no_more_memory_over_time():
    secrets = Secrets()
    tracemalloc.start()
    try:
        for number in range(10_000):
            secrets.add_recent(f"{number:064x}")
        assert tracemalloc.get_traced_memory()[0] < 500_000
    finally:
        tracemalloc.stop()
    assert secrets.scrub(f"{9_999:064x}") == "***"


def fails_when_made(connection):
    raise KeyError(f"no key for {connection.password}")


def fails_when_signing(connection):
    return lambda request: fails_when_made(connection)


def fails_in_its_hook(connection):
    def sign(request):
        request.register_hook("response", lambda response, **options: fails_when_made(connection))
        return request

    return sign


@pytest.mark.parametrize("auth", [fails_when_made, fails_when_signing, fails_in_its_hook, TokenAuth(fails_when_made)])
def test_a_bug_fails_the_task_at_once_with_its_own_traceback_and_no_secret(api, db, caplog, auth):
    api.on("/items", ROWS)
    with pytest.raises(AirflowFailException, match=r"KeyError: 'no key for \*\*\*'") as raised:
        extract(auth).execute({})
    printed = "".join(traceback.format_exception(raised.value))
    assert "in fails_when_made" in printed
    assert "canary" not in printed + whole_chain(raised.value) + caplog.text
    assert len(api.requests) <= 1


def test_a_bug_that_quotes_no_secret_is_the_cause_itself():
    with pytest.raises(UserCodeError) as raised:
        get(lambda connection: 1 / 0)
    assert isinstance(raised.value.__cause__, ZeroDivisionError)


@pytest.mark.parametrize(
    ("auth", "message"),
    [
        (lambda connection: None, "returned NoneType.*auth object"),
        (lambda connection: connection.password, "returned str.*TokenAuth"),
        (lambda connection: lambda request: None, "has to return the request"),
    ],
)
def test_a_wrong_result_is_named(api, auth, message):
    with pytest.raises(UserCodeError, match=message):
        get(auth)
    assert not api.requests


def test_an_auth_object_whose_own_request_fails_is_tried_again(api):
    with Server() as stopped:
        urls = [api.url, stopped.url]

    def sign(request):
        requests.get(urls.pop(), timeout=5, proxies={"http": ""})
        return request

    api.on("*", ROWS)
    assert get(lambda connection: sign) == ROWS
    assert not urls


@pytest.mark.parametrize("auth", ["basic", ("me", "canary"), HTTPDigestAuth("me", "canary")])
def test_a_wrong_auth_is_refused_while_the_dag_is_parsed(auth):
    with pytest.raises(ConfigError, match="function of the connection") as raised:
        extract(auth)
    assert "canary" not in str(raised.value)


def test_the_function_may_have_extras_of_its_own(api, connect, caplog):
    connect(api.url, auth_url="anything", key_id="me", time_out="canary", signing_secret="canary-two")
    api.on("/items", lambda request: Response("canary-two", 400))
    with pytest.raises(PermanentError, match=r"400 Bad Request: \*\*\*"):
        get(lambda connection: (connection.extra_dejson["key_id"], "pw"))
    assert api.requests[0].headers["Authorization"] == "Basic bWU6cHc="
    assert "not used" not in caplog.text


@pytest.mark.parametrize("auth", [digest, TokenAuth(fails_when_made)])
def test_a_mapped_task_serializes_alike_in_every_process(auth):
    from airflow.serialization.serialized_objects import DagSerialization

    with DAG("flow") as dag:
        ExtractRestOperator.partial(task_id="each", conn_id="api", endpoint="a", auth=auth).expand(table=["a.b"])
    assert " at 0x" not in json.dumps(DagSerialization.to_dict(dag))


def test_the_connection_form_offers_every_kind():
    forms = {each["connection-type"]: each for each in get_provider_info()["connection-types"]}
    assert forms["flows_rest"]["conn-fields"]["auth"]["schema"]["enum"] == list(AUTH_KINDS)


def test_an_operator_signs_in_with_digest(api, db, set_connection):
    set_connection("plant", conn_type="flows_rest", host=api.url, login="me", password=PASSWORD)
    api.on("/meters", behind_digest(ROWS))
    meters = ExtractRestOperator(
        task_id="meters",
        conn_id="plant",
        endpoint="meters",
        table="raw.meters",
        auth=lambda conn: HTTPDigestAuth(conn.login, conn.password),
    )
    assert meters.execute({})["rows_written"] == 1
