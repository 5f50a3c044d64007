"""A value that a step hides reaches no log or error, wherever in a response it stands."""

import logging
import traceback

import pytest
from airflow.sdk.exceptions import AirflowFailException

from airflow_provider_flows import Drop, Endpoint, ExportJob, ExtractFileOperator, Hash, TransientError
from tests.server import Response
from tests.sources.rest.test_operator import extract

EMAIL = "ann@example.com"
REPORT = {"message": f"{EMAIL} is locked"}
FAULT = (
    f"<Envelope><Body><Fault><faultcode>Client</faultcode><faultstring>{EMAIL}</faultstring></Fault></Body></Envelope>"
)
XML = {"Content-Type": "text/xml"}
ITEMS = Endpoint("items", records="items")
JOB = ExportJob(Endpoint("items"), "items", ready_when="done", download="url", check_interval=0, timeout=0.05)

FAILURES = {
    "refused": (ITEMS, Response(REPORT, 422)),
    "retried": (ITEMS, Response(REPORT, 503)),
    "not ready": (ITEMS, Response(REPORT, 202)),
    "cut short": (ITEMS, Response(f'{{"items": [{{"email": "{EMAIL}"')),
    "error in a 200": (ITEMS, Response({"errors": [REPORT]})),
    "SOAP fault": (ITEMS, Response(FAULT, 500, XML)),
    "SOAP fault in a 200": (ITEMS, Response(FAULT, 200, XML)),
    "retry_when": (Endpoint("items", retry_when="body.message"), Response(REPORT)),
    "export job": (JOB, Response(REPORT)),
}


def shown_by(task, caplog):
    caplog.clear()
    with caplog.at_level(logging.INFO), pytest.raises((AirflowFailException, TransientError)) as raised:
        task.execute({})
    return caplog.text + "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(("endpoint", "response"), FAILURES.values(), ids=FAILURES)
def test_a_response_is_quoted_only_if_no_step_hides_a_field(api, db, caplog, endpoint, response):
    api.on("/items", response)
    assert EMAIL in shown_by(extract(endpoint), caplog)
    shown = shown_by(extract(endpoint, steps=[Hash("email", into="email")]), caplog)
    assert EMAIL not in shown
    assert "A step hides a field" in shown


def test_a_row_that_is_taken_for_a_header_is_not_quoted(api, db, caplog):
    first = Response("id,email\n1,a\n", headers={"Content-Type": "text/csv", "Link": "<?after=a>; rel=next"})
    api.on("/items", first, Response(f"2,{EMAIL}\n3,c\n", headers={"Content-Type": "text/csv"}))
    shown = shown_by(extract("items", steps=[Drop("email")]), caplog)
    assert "no header" in shown
    assert EMAIL not in shown


def test_a_refused_download_of_a_file_is_not_quoted(api, db, caplog):
    api.on("/people.csv", Response(REPORT, 422))
    options = {"conn_id": "api", "path": f"{api.url}/people.csv", "table": "raw.t", "steps": [Drop("email")]}
    shown = shown_by(ExtractFileOperator(task_id="t", **options), caplog)
    assert "answered 422" in shown
    assert EMAIL not in shown


def test_a_login_has_no_records_so_its_refusal_is_quoted(api, connect, db, caplog):
    connect(api.url, login="ann", password="planted-s3cret", auth="login", auth_url="login")
    api.on("/login", Response({"message": "The account has expired"}, 401))
    assert "The account has expired" in shown_by(extract(ITEMS, steps=[Drop("email")]), caplog)
