"""Bodies, and the values that parents, templates, paginators and the connection put into a request."""

import json
from datetime import UTC, datetime
from urllib.parse import parse_qs
from xml.etree import ElementTree

import pytest
from airflow.sdk.exceptions import AirflowFailException

from airflow_provider_flows import (
    CursorPages,
    Endpoint,
    FlowsError,
    Incremental,
    NumberedPages,
    OffsetPages,
    Paginator,
)
from tests.docs import run_example
from tests.server import Response
from tests.sources.rest.test_operator import extract, rendered

ODD = "a&b=<c> \"d\" 'e' \\ ]]> é/%41+\n{x}"
PASSWORD = "s3cr&t <\"pa'ss\\wörd/+]]>"
ROWS = [{"id": number} for number in range(1, 8)]


def form(request):
    return {name: values[0] for name, values in parse_qs(request.body.decode(), keep_blank_values=True).items()}


def xml(request):
    return ElementTree.fromstring(request.body)


def select(**columns):
    return "SELECT " + ", ".join(f"$text${value}$text$::text AS {name}" for name, value in columns.items())


#: For each kind of body: the options with VALUE in one place, the content type, and how a server reads that place.
BODIES = {
    "form": ({"data": {"q": "VALUE"}}, "x-www-form-urlencoded", lambda request: form(request)["q"]),
    "form as text": ({"data": "a=1&q=VALUE"}, "x-www-form-urlencoded", lambda request: form(request)["q"]),
    "XML in a form": (
        {"data": {"xml": "<a>VALUE</a>"}},
        "x-www-form-urlencoded",
        lambda request: ElementTree.fromstring(form(request)["xml"]).text,
    ),
    "XML text": ({"data": "<?xml version='1.0'?><a>VALUE</a>"}, "text/xml", lambda request: xml(request).text),
    "XML attribute": ({"data": "<a b='VALUE'/>"}, "text/xml", lambda request: xml(request).get("b")),
    "CDATA": ({"data": "<a><![CDATA[VALUE]]></a>"}, "text/xml", lambda request: xml(request).text),
    "SOAP 1.2 in Latin-1": (
        {"data": "<a>VALUE</a>", "headers": {"content-type": "application/soap+xml; charset=iso-8859-1"}},
        "application/soap+xml",
        lambda request: ElementTree.fromstring(request.body.decode("latin-1")).text,
    ),
    "JSON string": ({"data": '{"a": "\\"", "q": "VALUE"}'}, "application/json", lambda request: request.json["q"]),
    "JSON value": ({"data": '{"q": VALUE, "n": 1}'}, "application/json", lambda request: request.json["q"]),
    "GraphQL": (
        {"data": 'query { a(q: "VALUE") {id} }'},
        "application/graphql",
        lambda request: json.loads(request.body.removeprefix(b"query { a(q: ").removesuffix(b") {id} }")),
    ),
    "plain text": ({"data": "find VALUE"}, "text/plain", lambda request: request.body.decode().removeprefix("find ")),
}
each_body = pytest.mark.parametrize(("options", "content_type", "value_in"), BODIES.values(), ids=BODIES)


def posting(options, value, **more):
    return Endpoint("items", "POST", **json.loads(json.dumps(options).replace("VALUE", value)), **more)


@each_body
def test_a_template_and_a_secret_are_escaped_for_the_body(api, connect, read, options, content_type, value_in):
    connect(api.url, password=PASSWORD, auth="none")
    api.on("/items", ROWS)
    read(rendered(posting(options, "{{ params.text }}"), text=ODD))
    read(posting(options, "{conn.password}"))
    assert list(map(value_in, api.requests)) == [ODD, PASSWORD]
    assert content_type in api.requests[0].headers["Content-Type"]


@each_body
def test_a_cursor_is_escaped_for_the_body(api, read, options, content_type, value_in):
    api.on("/items", {"items": ROWS[:1], "next": ODD}, {"items": ROWS[1:]})
    assert read(posting(options, "{after}", records="items", paginate=CursorPages("next", "after"))) == ROWS
    assert value_in(api.requests[1]) == ODD
    assert b"after" not in api.requests[0].body
    assert api.requests[1].target == "/items"


def test_a_parents_value_is_escaped_for_the_body(api, db):
    api.on("/items", ROWS)
    for options, _, value_in in BODIES.values():
        extract(posting(options, "{name}", for_each=select(name=ODD, id=1))).execute({})
        assert value_in(api.requests[-1]) == ODD


def test_placeholders_in_headers_and_inside_the_texts_of_a_json_body(api, db):
    api.on("/items", [{"id": 1, "changed": "2020-05-01T00:00:00Z"}])
    body = {
        "site": "sc-domain:{name}",
        "query": '# {id}\nquery { a(name: "{name}", id: {id}) {id} b{name} }',
        "range": "[{start} TO *]",
    }
    headers = {"X-Account": "account {id}", "If-Modified-Since": "{start}", "X-Other": "{other}"}
    endpoint = Endpoint("items", "POST", json=body, headers=headers, for_each=select(name='a"b', id=7))
    task = extract(endpoint, key="id", incremental=Incremental("changed"))
    task.execute({})
    task.execute({})
    first, second = api.requests
    assert second.json == {
        "site": 'sc-domain:a"b',
        "query": '# {id}\nquery { a(name: "a\\"b", id: 7) {id} b{name} }',
        "range": "[2020-05-01T00:00:00Z TO *]",
    }
    assert [second.headers[name] for name in headers] == ["account 7", "2020-05-01T00:00:00Z", "{other}"]
    assert "If-Modified-Since" not in first.headers


@pytest.mark.parametrize(
    ("options", "value", "message"),
    [
        ({"headers": {"X-Name": "{name}"}}, "a\r\nX-Admin: 1", "line break"),
        ({"data": "<a>{name}</a>"}, "a\x01", "control character"),
        ({"json": {"query": "{ a(id: {name}) {id} }"}}, "1) { secret } b(id: 2", "outside quotes"),
        ({"json": {"query": "{ a(id: {name}) {id} }"}}, "1,all:true", "outside quotes"),
        ({"query": {"query": "{ a(id: {name}) { id } }"}}, "1) { secret } b(id: 2", "outside quotes"),
        ({"query": {"query": "query A { a { {name} } }"}}, "id } secret { id", "outside quotes"),
        ({"headers": {"X-Query": "{id a(id: {name}) { id }}"}}, "1) { secret } b(id: 2", "outside quotes"),
        ({"json": {"q": "{ first: a(id: {name}) { id } }"}}, "1) { secret } b(id: 2", "outside quotes"),
        ({"data": "SELECT * FROM a WHERE id = {name}"}, "1 OR true", "outside quotes"),
        ({"json": {"q": "select * from a where n = '{name}'"}}, "\\' OR true", "between quotes"),
        ({"data": 'it\'s a = "x \\" {name}" AND b'}, 'a" OR "b', "between quotes"),
        ({"data": "find '{name}'"}, "O'Brien", "between quotes"),
        ({"query": {"where": "name = '{name}'"}}, "x' OR name <> '", "between quotes"),
        ({"query": {"q": "SELECT a FROM b WHERE id = {name}"}}, "1 OR true", "outside quotes"),
        ({"query": {"q": "SELECT a FROM b WHERE id = {name} AND mine"}}, "1--", "outside quotes"),
        ({"query": {"q": '{"id": {name}}'}}, '1, "all": true', "outside quotes"),
        ({"json": {"where": "{6.EX.'{name}'}"}}, "x'}OR{6.XEX.'", "between quotes"),
        ({"headers": {"If-Match": '"{name}"'}}, 'a", "b', "between quotes"),
        ({"data": "{name}!", "headers": {"Content-Type": "text/plain; charset=ascii"}}, "é", "charset 'ascii'"),
    ],
)
def test_a_value_that_its_place_cannot_hold_is_refused(api, db, options, value, message):
    with pytest.raises(AirflowFailException, match=message):
        extract(Endpoint("items", "POST", for_each=select(name=value), **options)).execute({})
    assert not api.requests


@pytest.mark.parametrize(
    ("text", "sent"),
    [
        ("SELECT * FROM a WHERE n LIKE N'%VALUE'", "SELECT * FROM a WHERE n LIKE N'%O''Brien'"),
        ("select * from a where n = 'it''s VALUE'", "select * from a where n = 'it''s O''Brien'"),
        ('name = "VALUE"', 'name = "O\'Brien"'),
        ("what's VALUE's name", "what's O'Brien's name"),
    ],
)
def test_a_value_in_sql_or_another_text_stays_between_its_quotes(api, db, text, sent):
    api.on("/items", ROWS)
    extract(posting({"data": text}, "{name}", for_each=select(name="O'Brien"))).execute({})
    assert api.requests[0].body.decode() == sent
    assert rendered(posting({"data": text}, "{{ params.name }}"), name="O'Brien").data == sent


@pytest.mark.parametrize(
    ("path", "text", "value", "sent"),
    [
        ("sql", "SELECT a FROM b WHERE n = 'VALUE'", "O'Brien", "SELECT a FROM b WHERE n = 'O''Brien'"),
        ("services/data/v62.0/query", "SELECT a FROM b WHERE n = 'VALUE'", "\\'", r"SELECT a FROM b WHERE n = '\\\''"),
        ("items", '{"name": "VALUE"}', 'a", "b', r'{"name": "a\", \"b"}'),
        ("items", '{ a(name: "VALUE") { id } }', 'a", b: "\\', r'{ a(name: "a\", b: \"\\") { id } }'),
        ("items", "<fetch name='VALUE'/>", "O'Brien", "<fetch name='O&#x27;Brien'/>"),
        ("items", "{!term f=name}VALUE", "O'Brien & Co", "{!term f=name}O'Brien & Co"),
    ],
)
def test_a_parameter_header_or_member_is_escaped_for_its_own_language(api, db, read, path, text, value, sent):
    def endpoint(place, **more):
        given = {"q": text.replace("VALUE", place)}
        return Endpoint(path, "POST", query=given, headers=given, json=given, **more)

    api.on("*", ROWS)
    extract(endpoint("{name}", for_each=select(name=value))).execute({})
    read(rendered(endpoint("{{ params.name }}"), name=value))
    assert [(each.query["q"], each.headers["q"], each.json["q"]) for each in api.requests] == [(sent, sent, sent)] * 2


def test_a_template_in_a_parameter_is_syntax_only_if_it_says_so():
    def query(text):
        return rendered(Endpoint("a", query={"q": text}), more='1], "all": [2', at=datetime(2026, 5, 4)).query["q"]

    with pytest.raises(AirflowFailException, match=r"`query\.q` stands outside quotes"):
        query('{"ids": [{{ params.more }}]}')
    assert query('{"ids": [{{ params.more | safe }}], "at": "{{ params.at }}"}') == (
        '{"ids": [1], "all": [2], "at": "2026-05-04 00:00:00"}'
    )


@pytest.mark.parametrize(
    "text",
    [
        "SELECT VALUE FROM a WHERE b IN (VALUE) AND c = 'VALUE'",
        '{"a": [VALUE], "b": "VALUE"}',
        "{6.EX.'VALUE'}AND{7.EX.VALUE}",
        '{app="VALUE"}[VALUE]',
        "a in (VALUE) and b = 'VALUE'",
        "query { a(b: VALUE) { VALUE } }",
        "<https://example.com/?a=VALUE>",
    ],
)
def test_plain_values_and_lists_of_them_are_sent_as_they_are(api, db, text):
    def sent(place, **params):
        given = {"query": text.replace("VALUE", place)}
        endpoint = rendered(Endpoint("a", "POST", query=given, json=given), **params)
        assert endpoint.json == endpoint.query
        return endpoint.query["query"]

    at = datetime(2026, 5, 4, 8, tzinfo=UTC)
    values = [at, at.date(), -1.5, True, "open", "1,2", "Id, Owner.Name", [1, 2], (1, 2), ""]
    expected = [text.replace("VALUE", str(value)) for value in values]
    assert [sent("{{ params.value }}", value=value) for value in values] == expected

    api.on("/items", ROWS)
    parents = f"SELECT unnest(ARRAY{list(map(str, values))}) AS value"
    extract(Endpoint("items", query={"query": text.replace("VALUE", "{value}")}, for_each=parents)).execute({})
    assert {request.query["query"] for request in api.requests} == set(expected)


@pytest.mark.parametrize(
    ("text", "sent"),
    [
        ("""SELECT a FROM b WHERE n IN ('{{ params.names | join("', '") }}')""", "('a b', 'O''Brien')"),
        ("""{"n": ["{{ params.names | join('","') }}"]}""", """["a b","O'Brien"]}"""),
        ("""n in ("{{ params.names | join('", "') }}")""", """("a b", "O'Brien")"""),
        ("""SELECT a FROM b WHERE id = {{ params.ids | join(" OR id = ") }}""", "id = 1 OR id = 2"),
    ],
)
def test_each_item_of_a_join_is_a_value(text, sent):
    endpoint = rendered(
        Endpoint("a", "POST", query={"q": text}, json={"q": text}), names=["a b", "O'Brien"], ids=[1, 2]
    )
    assert endpoint.query["q"].endswith(sent)
    assert endpoint.json == endpoint.query


def test_json_in_a_parameter_takes_a_json_column_and_a_cursor_whole(api, db):
    api.on("/items", {"items": ROWS[:1], "next": ODD}, {"items": ROWS[1:]})
    options = {
        "records": "items",
        "paginate": CursorPages("next", "after"),
        "for_each": """SELECT '["a"]'::json AS n""",
    }
    extract(Endpoint("items", query={"q": '{"n": {n}, "after": {after}}'}, **options)).execute({})
    assert [json.loads(each.query["q"]) for each in api.requests] == [{"n": ["a"], "after": at} for at in (None, ODD)]


def test_only_the_text_of_a_filter_is_odata():
    body = {"$filter": {"input": "the {{ params.name }}"}}
    assert rendered(Endpoint("a", "POST", json=body), name="a b").json == {"$filter": {"input": "the a b"}}


@pytest.mark.parametrize(
    ("text", "value"),
    [("SELECT * FROM a WHERE n IN (VALUE)", "'a', 'b'"), ('{"n": [VALUE]}', '"a", "b"'), ("<a>VALUE</a>", "<b/>")],
)
def test_a_plus_says_that_a_parents_value_is_escaped_already(api, db, text, value):
    api.on("/items", ROWS)
    options = {"data": text, "query": {"q": text, "$filter": "VALUE or b"}}
    extract(posting(options, "{+ns}", for_each=select(ns=value))).execute({})
    [request], sent = api.requests, text.replace("VALUE", value)
    assert (request.body.decode(), request.query) == (sent, {"q": sent, "$filter": f"{value} or b"})


def test_the_manuals_soap_example(api, connect, db):
    def service(request):
        envelope = xml(request)
        assert envelope.find(".//Login").attrib == {"user": "ann", "password": PASSWORD}
        skip = int(envelope.findtext(".//Skip"))
        orders = "".join(
            f"<Order><Id>{id}</Id></Order>" for id in range(250)[skip:][: int(envelope.findtext(".//Take"))]
        )
        body = f"<s:Envelope xmlns:s='urn:soap'><s:Body><Orders>{orders}</Orders></s:Body></s:Envelope>"
        return Response(body, headers={"Content-Type": "text/xml"})

    connect(api.url, login="ann", password=PASSWORD, auth="none")
    api.on("/service", service)
    extract(rendered(run_example("rest.md", 2)["orders"], store="A&B")).execute({})
    assert db.column("SELECT id FROM raw.items ORDER BY 1") == list(range(250))
    assert xml(api.requests[0]).findtext(".//Store") == "A&B"


def test_a_filter_says_that_a_value_is_escaped_already():
    text = "<a>{{ params.text | e }}{{ params.text | safe }}{% for n in [1, 2] %}<n>{{ n }}</n>{% endfor %}</a>"
    assert rendered(Endpoint("a", data=text), text="<b/>").data == "<a>&lt;b/&gt;<b/><n>1</n><n>2</n></a>"
    text = '{"ids": {{ params.ids | tojson }}, "all": {{ params.all }}, "n": {{ params.n }} }'
    endpoint = rendered(Endpoint("a", data=text), ids=["x"], all=True, n=2)
    assert json.loads(endpoint.data) == {"ids": ["x"], "all": True, "n": 2}


def test_a_parents_json_is_an_array_in_a_json_body(api, db):
    api.on("/items", ROWS)
    groups = "SELECT json_agg(n) AS ids FROM generate_series(1, 3) n"
    for body in ({"json": {"ids": "{ids}"}}, {"data": '{"ids": {ids} }'}):
        extract(Endpoint("items", "POST", query={"ids": "{ids}"}, for_each=groups, **body)).execute({})
        assert (api.requests[-1].json, api.requests[-1].query) == ({"ids": [1, 2, 3]}, {"ids": "[1, 2, 3]"})


# A parent's path or URL


@pytest.mark.parametrize(
    ("path", "value", "target"),
    [
        ("files/{+to}", "a b/c?d#%41", "/v1/files/a%20b/c%3Fd%23%2541"),
        ("{+to}", "/calls/a%2Fb.json?day=1", "/v1/calls/a%2Fb.json?day=1"),
        ("{+to}/clicks", "bit.ly/a?b", "/v1/bit.ly/a%3Fb/clicks"),
        ("{+to}", "ORIGIN/other/1?a=b%26c#top", "/other/1?a=b%26c"),
        ("{+to}/lines?all=1", "ORIGIN/orders/1?v=2", "/orders/1/lines?all=1&v=2"),
        ("{+to}", "//example.invalid/a", "/v1/example.invalid/a"),
    ],
)
def test_a_parents_path_or_url_is_followed(api, connect, db, path, value, target):
    connect(f"{api.url}/v1", password="token-1234")
    api.on("*", ROWS)
    extract(Endpoint(path, for_each=select(to=value.replace("ORIGIN", api.url)))).execute({})
    [request] = api.requests
    assert (request.target, request.headers["Authorization"]) == (target, "Bearer token-1234")


def test_a_parents_url_cannot_lead_elsewhere(api, elsewhere, db):
    host = api.url.removeprefix("http://")
    for value, message in [
        (f"{elsewhere.url}/a", "must stay there"),
        (elsewhere.url.replace("//", f"//{host}@"), "must stay there"),
        ("a/../../admin", "another path"),
        ("/a/%2E%2e/admin", "another path"),
        ("", "another path"),
    ]:
        with pytest.raises(AirflowFailException, match=message):
            extract(Endpoint("{+to}", for_each=select(to=value))).execute({})
    assert not api.requests + elsewhere.requests


# Where a paginator's values go

POSITIONS = {
    "header": ({"paginate": OffsetPages(3, param_in="header")}, lambda request: request.headers["offset"]),
    "form": (
        {"data": {"a": 1}, "paginate": OffsetPages(3, param_in="data")},
        lambda request: form(request)["a"] and form(request)["offset"],
    ),
    "XML": (
        {"data": "<a size='{limit}'>{offset}</a>", "paginate": OffsetPages(3)},
        lambda request: xml(request).get("size") == "3" and xml(request).text,
    ),
    "JSON": ({"json": {"at": ["{offset}"]}, "paginate": OffsetPages(3)}, lambda request: request.json["at"][0] + 0),
    "query text, from 1": (
        {"query": {"q": "SELECT * STARTPOSITION {offset} MAXRESULTS {limit}"}, "paginate": OffsetPages(3, first=1)},
        lambda request: int(request.query["q"].split()[3]) - 1,
    ),
    "path": (
        {"endpoint": "items/{page}", "paginate": NumberedPages(3, size_param=None)},
        lambda request: (int(request.target.removeprefix("/items/")) - 1) * 3,
    ),
}


@pytest.mark.parametrize(("options", "offset_in"), POSITIONS.values(), ids=POSITIONS)
def test_a_position_goes_anywhere(api, read, options, offset_in):
    api.on("*", lambda request: {"items": ROWS[int(offset_in(request)) :][:3], "total": 7})
    assert read(method="POST", records="items", **options) == ROWS


def test_a_parents_column_comes_before_the_paginators_parameter(api, db):
    api.on("*", ROWS, [])
    extract(Endpoint("pages/{page}", for_each=select(page="acme"), paginate=NumberedPages(9))).execute({})
    assert api.requests[0].target == "/pages/acme?page=1&per_page=9"


def test_a_cursor_from_a_header_into_a_header(api, read):
    api.on("/items", Response(ROWS[:3], headers={"X-Continue": "a b"}), ROWS[3:])
    assert read(paginate=CursorPages("header:X-Continue", "X-Continue", param_in="header")) == ROWS
    assert [request.headers["X-Continue"] for request in api.requests] == [None, "a b"]


def test_a_users_paginator_fills_placeholders_and_forms(api, read):
    class After(Paginator):
        def placeholders(self):
            return ["id"]

        def next(self, page):
            return page.request.with_values({"id": page.json()[-1]["id"]}).with_data({"more": True}) if page else None

    api.on("/items", ROWS, [])
    assert read(method="POST", data={"where": "id > 0{id}"}, paginate=After()) == ROWS
    assert list(map(form, api.requests)) == [{"where": "id > 0"}, {"where": "id > 07", "more": "true"}]
    api.on("/items", ROWS)
    with pytest.raises(FlowsError, match="Write that in the endpoint"):
        read(paginate=After())
