"""Rules on responses, records that are keyed or are arrays, and advice on paginators."""

import re

import pytest

from airflow_provider_flows import (
    ConfigError,
    CursorPages,
    DataError,
    Endpoint,
    NumberedPages,
    OffsetPages,
    TransientError,
)
from airflow_provider_flows.errors import PermanentError
from tests.docs import run_example
from tests.server import Response
from tests.sources.rest.paged_api import rows

GONE = Response({"code": "GONE"}, 400)
IS_GONE = "body.code == 'GONE'"


@pytest.mark.parametrize(
    ("response", "rule"),
    [
        (Response({"code": "SLOW_DOWN"}, 400), "status == `400` && body.code == 'SLOW_DOWN'"),
        (Response({"errors": [{"type": "THROTTLED"}]}), "body.errors[?type == 'THROTTLED']"),
        (Response({"message": "Too fast"}), "contains(body.message, 'fast')"),
        (Response([], headers={"X-State": "warming"}), "headers.\"x-state\" == 'warming'"),
        (Response("<html>Busy</html>", 403), "contains(body, 'Busy')"),
        (Response("<Error><Code>Busy</Code></Error>", 400), "body.Error.Code == 'Busy'"),
    ],
)
def test_retry_when(api, read, response, rule):
    api.on("/items", response, response, rows(1), response)
    assert read(retry_when=rule) == rows(1)
    with pytest.raises(TransientError, match="`retry_when` holds"):
        read(retry_when=rule)
    assert len(api.requests) == 3 + 5


def test_skip_when_counts_as_no_records_and_leaves_other_errors_alone(api, read):
    api.on("/items", GONE, {"code": "GONE", "error": "yes"}, Response({"code": "OTHER"}, 400))
    assert read(skip_when=IS_GONE) == read(skip_when=IS_GONE) == []
    with pytest.raises(PermanentError, match="OTHER"):
        read(skip_when=IS_GONE)


@pytest.mark.parametrize("skipped", [GONE, Response({"code": "GONE"})])
@pytest.mark.parametrize("paginate", [CursorPages("header:After"), NumberedPages(2), OffsetPages(2), None])
def test_a_skipped_later_page_never_ends_a_read_short(api, read, paginate, skipped):
    first = Response(rows(1, 2), headers={"After": "a"} if paginate else {"Link": '<?after=a>; rel="next"'})

    def page(request):
        start = int(request.query.get("offset", 2 * int(request.query.get("page", 1)) - 2))
        if {"cursor", "after"} & request.query.keys() or start in (1, 2):
            return skipped
        return rows(*range(start + 1, 7)[:2]) if start else first

    api.on("/items", page)
    with pytest.raises(PermanentError, match=r"`skip_when` holds\. That is a later page"):
        read(skip_when=IS_GONE, paginate=paginate, concurrency=1)


def test_skip_when_can_say_how_an_api_answers_past_its_last_page(api, read):
    api.on("/items", lambda request: {"1": rows(1, 2), "2": rows(3, 4)}.get(request.query["page"], GONE))
    assert read(skip_when=IS_GONE, paginate=NumberedPages(2), concurrency=1) == rows(1, 2, 3, 4)
    api.on("/items", rows(1, 2), rows(3, 4), GONE)  # From here on it refuses every page, also those that it has.
    with pytest.raises(PermanentError, match="That is a later page"):
        read(skip_when=IS_GONE, paginate=NumberedPages(2), concurrency=1)
    api.on("/items", Response(rows(1, 2), headers={"X-Total-Count": 4}), GONE)
    with pytest.raises((PermanentError, TransientError)):
        read(skip_when=IS_GONE, paginate=NumberedPages(2), concurrency=1)


def test_records_key(api, read):
    keyed = {"a": {"n": 1}, "7": {"id": 7}, "next": {"n": 3, "id": None}, "b": 4}
    expected = [{"id": "a", "n": 1}, {"id": 7}, {"id": "next", "n": 3}, {"id": "b", "value": 4}]
    api.on("/items", keyed, {"list": keyed}, {"list": []}, {"list": {}}, {"list": {"a": {"id": "b"}}})
    assert read(records_key="id") == read(records="list", records_key="id") == expected
    assert read(records="list", records_key="id") == read(records="list", records_key="id") == []
    with pytest.raises(DataError, match="differs from its key"):
        read(records="list", records_key="id")


def test_records_key_in_xml(api, read):
    api.on("/items", "<rates><EUR>1.1</EUR><NOK>0.1</NOK></rates>")
    assert read(records="rates", records_key="id") == [{"id": "EUR", "value": "1.1"}, {"id": "NOK", "value": "0.1"}]


def test_keyed_records_are_paginated_and_counted(api, read):
    def page(request):
        ids = range(5)[int(request.query["offset"]) :][:2]
        return {"total": 5, "list": {f"k{each}": {} for each in ids}}

    api.on("/items", page)
    assert read(records="list", records_key="id", paginate=OffsetPages(2)) == rows(*(f"k{n}" for n in range(5)))


@pytest.mark.parametrize(
    ("envelope", "headers", "advice"),
    [
        ({}, {"Next-Page": "/items?_token=a"}, 'NextUrlPages("header:Next-Page")'),
        ({"next": "7", "next_url": "/items?_next=7"}, {}, 'NextUrlPages("next_url")'),
        ({"nextPageToken": "a"}, {}, 'CursorPages("nextPageToken", param="pageToken")'),
        ({"meta": {"next_cursor": "a"}}, {}, 'CursorPages("meta.next_cursor")'),
        ({"links": [{"rel": "next", "href": "/2"}]}, {}, """NextUrlPages("links[?rel=='next'] | [0].href")"""),
        ({"total": 9}, {}, 'OffsetPages(2, total="total")'),
    ],
)
def test_an_error_names_the_paginator_that_fits(api, read, envelope, headers, advice):
    api.on("/items", Response({"data": rows(1, 2), **envelope}, headers=headers))
    with pytest.raises(ConfigError, match=re.escape(f"paginate={advice}")):
        read(records="data")


def test_the_rules_in_the_manual(api, read):
    ads = run_example("rest.md", -1)["ads"]
    api.on("/ads", Response({"code": "SLOW_DOWN"}, 400), rows(1), Response({"message": "You have no access"}, 403))
    assert (read(ads), read(ads)) == (rows(1), [])


def test_a_cursor_in_xml(api, read):
    api.on("/orders.xml", '<Orders><Order id="1"/><Next>a</Next></Orders>', '<Orders><Order id="2"/></Orders>')
    assert read(Endpoint("orders.xml", records="Orders.Order", paginate=CursorPages("Orders.Next"))) == rows("1", "2")
