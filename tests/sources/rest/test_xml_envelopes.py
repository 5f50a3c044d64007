"""What lies around the records of an XML response: cursors, totals, SOAP faults and other errors."""

import pytest
from airflow.sdk.exceptions import AirflowFailException

from airflow_provider_flows import CursorPages, Endpoint, TransientError
from tests.server import Response
from tests.sources.rest.test_formats import FAILURES, endpoint_for, sent


def envelope(inner):
    return f'<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/"><s:Body>{inner}</s:Body></s:Envelope>'


def test_soap_pages_with_a_lone_record_and_a_cursor_after_the_records(api, load):
    def page(ids, following=""):
        orders = "".join(f'<Order id="{each}"/>' for each in ids)
        return sent(envelope(f'<Orders total="3">{orders}<Next>{following}</Next></Orders>'), "text/xml")

    paginate = CursorPages("Envelope.Body.Orders.Next", total="Envelope.Body.Orders.total")
    endpoint = Endpoint("items", records="Envelope.Body.Orders.Order", paginate=paginate)
    api.on("/items", page([1, 2], "a"), page([3], "b"), page([]))
    assert load(endpoint) == [{"id": 1}, {"id": 2}, {"id": 3}]
    api.on("/items", page([1, 2]))
    with pytest.raises(FAILURES, match="announced 3"):
        load(endpoint)
    api.on("/items", page([1, 2], "a"))
    with pytest.raises(AirflowFailException, match="`Next` is set"):
        load(Endpoint("items", records="Envelope.Body.Orders.Order"))


@pytest.mark.parametrize(
    ("fault", "status", "error", "tries"),
    [
        ("<faultcode>s:Client.Auth</faultcode><faultstring>No way</faultstring>", 500, AirflowFailException, 1),
        ("<faultcode>s:Server</faultcode><faultstring>No way</faultstring>", 500, TransientError, 5),
        ("<faultcode>s:Server</faultcode><faultstring>No way</faultstring>", 200, TransientError, 1),
        (
            '<Code><Value>s:Sender</Value></Code><Reason><Text xml:lang="en">No way</Text></Reason>',
            400,
            AirflowFailException,
            1,
        ),
    ],
)
def test_a_soap_fault_shows_its_message(api, load, fault, status, error, tries):
    api.on("/items", Response(envelope(f"<s:Fault>{fault}</s:Fault>"), status, {"Content-Type": "text/xml"}))
    with pytest.raises(error, match=r"a SOAP fault \(s:.*\): No way"):
        load(Endpoint("items", records="Envelope.Body.Order"))
    assert len(api.requests) == tries


@pytest.mark.parametrize(
    ("inner", "fail_when"),
    [
        ("<Error><Text>Bad key</Text></Error>", None),
        ("<ErrorCode>7</ErrorCode><Text>Bad key</Text>", None),
        ("<Message>Bad key</Message>", None),
        ("<row><id>1</id></row><Errors><Error>Bad key</Error></Errors>", None),
        ("<Status>Failed</Status><Text>Bad key</Text>", None),
        ("<Code>7</Code><Text>Bad key</Text><row><id>1</id></row>", "rows.Code != '0'"),
    ],
)
def test_an_error_in_xml_is_no_empty_list(api, load, inner, fail_when):
    api.on("/items", sent(f"<rows>{inner}</rows>", "text/xml"))
    with pytest.raises(TransientError, match=r"with an error.*Bad key"):
        load(endpoint_for("xml", fail_when=fail_when))


@pytest.mark.parametrize("inner", ["<Errors/><ErrorCode>0</ErrorCode>", "<Message>Done</Message><Count>0</Count>"])
def test_xml_may_say_that_nothing_is_wrong(api, load, inner):
    api.on("/items", sent(f"<rows>{inner}<row><id>1</id></row></rows>"), sent(f"<rows>{inner}</rows>"))
    endpoint = endpoint_for("xml", format="xml")
    assert (load(endpoint), load(endpoint, allow_empty=True)) == ([{"id": 1}], [])
