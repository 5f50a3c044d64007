"""The vendors' recipes, with the page's own code and connections, against stand-ins that follow the API references."""

import csv
import io
import json
import re
from base64 import b64encode
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from urllib.parse import parse_qsl, unquote

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from openpyxl import Workbook

from airflow_provider_flows import FlowsError
from tests.docs import DOCS, code_blocks, run_example
from tests.server import Response, Server

PAGE = "recipes/api-shapes.md"
SECRET = "stand-in-secret-1"
TOKEN = "stand-in-token-2"


def hour(number):
    return datetime(2025, 1, 1, tzinfo=UTC) + timedelta(hours=number)


def millis(time):
    return int(time.timestamp() * 1000)


@pytest.fixture
def recipe(api, db, set_connection, monkeypatch):
    """Define a connection as the page does, but on the stand-in. Return a function that runs a task of its DAG."""
    monkeypatch.setattr("airflow_provider_flows.http.retry.FIRST_WAIT", 0.002)

    def define(name, login=None, password=SECRET):
        extra = json.loads(re.search(rf"^\| \[`{name}`.*`(\{{.*\}})` \|$", (DOCS / PAGE).read_text(), re.M)[1])
        extra.pop("rate_limit", None)
        if "auth_url" in extra:
            extra["auth_url"] = re.sub(r"^https://[^/]+", api.url, extra["auth_url"])
        set_connection(name, conn_type="flows_rest", host=api.url, login=login, password=password, extra=extra)
        [index] = [index for index, code in enumerate(code_blocks(PAGE)) if f'conn_id="{name}"' in code]

        def run(task_id):
            task = run_example(PAGE, index, **run_example(PAGE))[task_id]  # The first block has the imports.
            api.requests.clear()
            task.render_template_fields({})
            return task.execute({})

        return run

    return define


def guarded(answer, value=f"Bearer {TOKEN}", header="Authorization"):
    return lambda request: answer(request) if request.headers[header] == value else Response({}, 401)


def basic(login):
    return "Basic " + b64encode(f"{login}:{SECRET}".encode()).decode()


def client_credentials(**more):
    wanted = {"grant_type": "client_credentials", "client_id": "client", "client_secret": SECRET, **more}

    def answer(request):
        is_right = dict(parse_qsl(request.body.decode())) == wanted
        return {"access_token": TOKEN, "token_type": "Bearer"} if is_right else Response({"error": "no"}, 400)

    return answer


class Salesforce:
    BASE = "/services/data/v62.0"

    def __init__(self):
        self.records = [
            {"Id": f"001{n:012}AAA", "Name": f"Name {n}", "Phone": "5550100", "IsDeleted": False, "at": hour(n)}
            for n in range(5)
        ]
        self.found = []

    def select(self, soql):
        since = re.search(r"WHERE SystemModstamp >= (\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(Z|[+-]\d\d:\d\d))$", soql)[1]
        self.found = [dict(record) for record in self.records if record["at"] >= datetime.fromisoformat(since)]

    def page(self, start, zone):
        rows = [dict(record) for record in self.found[start : start + 2]]
        return [{"SystemModstamp": f"{row.pop('at'):%Y-%m-%dT%H:%M:%S}.000{zone}", **row} for row in rows]

    def __call__(self, request):
        match request.path.removeprefix(self.BASE).split("/")[1:]:
            case ["queryAll"]:
                self.select(request.query["q"])
                return self.query_page(0)
            case ["query", locator]:
                return self.query_page(int(locator.partition("-")[2]))
            case ["jobs", "query"] if request.json["operation"] == "queryAll":
                self.select(request.json["query"])
                return {"id": "750A", "state": "UploadComplete"}
            case ["jobs", "query", "750A"]:
                return {"id": "750A", "state": "JobComplete", "numberRecordsProcessed": len(self.found)}
            case ["jobs", "query", "750A", "results"]:
                return self.results(int(request.query.get("locator", "L0")[1:]))

    def query_page(self, start):
        records = [{"attributes": {"type": "Account", "url": row["Id"]}, **row} for row in self.page(start, "+0000")]
        done = start + 2 >= len(self.found)
        link = {} if done else {"nextRecordsUrl": f"{self.BASE}/query/01gA-{start + 2}"}
        return {"totalSize": len(self.found), "done": done, **link, "records": records}

    def results(self, start):
        text, rows = io.StringIO(), self.page(start, "Z")
        names = ["Id", "Name", "Phone", "IsDeleted", "SystemModstamp"]
        writer = csv.DictWriter(text, names, quoting=csv.QUOTE_ALL, lineterminator="\n")
        writer.writeheader()
        writer.writerows({**row, "IsDeleted": json.dumps(row["IsDeleted"])} for row in rows)
        locator = f"L{start + 2}" if self.found[start + 2 :] else "null"
        headers = {"Content-Type": "text/csv", "Sforce-Locator": locator, "Sforce-NumberOfRecords": len(rows)}
        return Response(text.getvalue(), headers=headers)


@pytest.mark.parametrize("task", ["accounts", "contacts"])
def test_salesforce(api, db, recipe, task):
    salesforce, run = Salesforce(), recipe("salesforce", "client")
    api.on("/services/oauth2/token", client_credentials())
    api.on("*", guarded(salesforce))
    assert run(task)["rows_inserted"] == 5

    salesforce.records[0] |= {"Name": 'Smith, "Jo"', "Phone": "+1 555 0100", "at": hour(9)}
    salesforce.records[1] |= {"IsDeleted": True, "at": hour(10)}
    assert run(task)["rows_read"] == 3
    assert db.rows(f"SELECT name, phone, system_modstamp FROM salesforce.{task} ORDER BY id") == [
        ('Smith, "Jo"', "+1 555 0100", hour(9)),
        *((f"Name {n}", "5550100", hour(n)) for n in (2, 3, 4)),
    ]
    salesforce.records.clear()
    assert run(task)["rows_read"] == 0


@pytest.mark.parametrize("changes_in_mid_read", [False, True])
def test_hubspot_past_the_cap_of_a_search(api, db, recipe, changes_in_mid_read):
    deals = {n: ("" if n == 7 else "1500.50", hour(n / 10)) for n in range(1, 10_202)}

    def search(request):
        body = request.json
        bounds = {
            (each["propertyName"], each["operator"]): each["value"] for each in body["filterGroups"][0]["filters"]
        }
        since, above = int(bounds["hs_lastmodifieddate", "GTE"]), int(bounds["hs_object_id", "GT"])
        found = [n for n in sorted(deals) if n > above and millis(deals[n][1]) >= since]
        start, end = int(body.get("after", 0)), int(body.get("after", 0)) + min(body["limit"], 200)
        if end > 10_000:
            return Response({"status": "error", "category": "VALIDATION_ERROR"}, 400)
        results = [
            {"id": str(n), "properties": {"amount": deals[n][0]}, "updatedAt": f"{deals[n][1]:%Y-%m-%dT%H:%M:%SZ}"}
            for n in found[start:end]
        ]
        if changes_in_mid_read and above == 400:
            deals.pop(5_000, None)
        if changes_in_mid_read and above == 800:
            deals[20_000] = deals[1]
        paging = {"paging": {"next": {"after": str(end)}}} if found[end:] else {}
        return {"total": len(found), "results": results, **paging}

    api.on("/crm/v3/objects/deals/search", guarded(search, f"Bearer {SECRET}"))
    run = recipe("hubspot")
    assert run("deals")["rows_inserted"] == 10_201

    deals[3] = ("99.90", hour(2_000))
    assert run("deals")["rows_read"] == 3
    stored = dict(db.rows("SELECT id::int, properties__amount FROM hubspot.deals"))
    assert stored == {n: Decimal(amount) if amount else None for n, (amount, _) in deals.items()}


def test_jira(api, db, recipe):
    issues = {n: ("To Do", hour(n)) for n in range(250)}

    def issue(n):
        status, updated = issues[n]
        local = updated.astimezone(timezone(timedelta(hours=-7)))
        fields = {"summary": "Fix it", "status": {"name": status}, "updated": f"{local:%Y-%m-%dT%H:%M:%S.000%z}"}
        return {"id": str(10_000 + n), "key": f"OPS-{n}", "fields": fields}

    def search(request):
        since = int(re.fullmatch(r"project = OPS AND updated >= (\d+) ORDER BY created ASC", request.query["jql"])[1])
        found = [n for n in issues if millis(issues[n][1]) >= since]
        start = int(request.query.get("nextPageToken", "Ch0")[2:])
        more = {"nextPageToken": f"Ch{start + 100}"} if found[start + 100 :] else {}
        return {"issues": [issue(n) for n in found[start:][:100]], **more, "isLast": not more}

    api.on("/rest/api/3/search/jql", guarded(search, basic("jo@example.com")))
    run = recipe("jira", "jo@example.com")
    assert run("issues")["rows_inserted"] == 250

    issues[4] = ("Done", hour(300))
    assert run("issues")["rows_read"] == 2
    done = db.rows("SELECT key, fields__updated FROM jira.issues WHERE fields__status__name = 'Done'")
    assert (done, db.value("SELECT count(*) FROM jira.issues")) == ([("OPS-4", hour(300))], 250)


def test_shopify(api, db, recipe):
    orders = {n: ("10.50", hour(n)) for n in range(600)}

    def order(n):
        money = {"shopMoney": {"amount": orders[n][0], "currencyCode": "EUR"}}
        updated = f"{orders[n][1]:%Y-%m-%dT%H:%M:%SZ}"
        return {"id": f"gid://shopify/Order/{n}", "name": f"#{n}", "updatedAt": updated, "totalPriceSet": money}

    def graphql(request):
        variables = request.json["variables"]
        since = datetime.fromisoformat(re.fullmatch("updated_at:>='(.+)'", variables["filter"])[1])
        found = sorted((n for n in orders if orders[n][1] >= since), key=lambda n: orders[n][1])
        start = 0 if variables["after"] is None else found.index(int(variables["after"][3:])) + 1
        page = found[start:][:250]
        info = {"endCursor": f"eyJ{page[-1]}" if page else None, "hasNextPage": bool(found[start + 250 :])}
        return {"data": {"orders": {"nodes": [order(n) for n in page], "pageInfo": info}}, "extensions": {"cost": {}}}

    path, answer = "/admin/api/2026-10/graphql.json", guarded(graphql, SECRET, "X-Shopify-Access-Token")
    throttled = {"errors": [{"message": "Throttled", "extensions": {"code": "THROTTLED"}}]}
    api.on(path, answer, throttled, throttled, answer)
    run = recipe("shopify")
    assert run("orders")["rows_inserted"] == 600

    orders[0] = ("0.50", hour(700))
    assert run("orders")["rows_read"] == 2
    orders[1] = ("0.50", hour(701))
    api.on(path, lambda request: graphql(request) | {"errors": [{"message": "Access denied"}]})
    with pytest.raises(FlowsError, match="Access denied"):
        run("orders")
    assert db.value("SELECT sum(total_price_set__shop_money__amount) FROM shopify.orders") == 6290


def test_zendesk(api, db, recipe):
    def ticket(id, status="open", value="745"):
        fields = [{"id": 1, "value": value}, {"id": 2, "value": id == 0}, {"id": 3, "value": ["a"]}]
        return {"id": id, "status": status, "custom_fields": fields}

    changes = [ticket(id) for id in range(5)]

    def export(request):
        start = int(request.query["cursor"][3:] if "cursor" in request.query else request.query["start_time"])
        page = changes[start:][:2]
        cursor = f"MTU{start + len(page)}" if page else None
        links = {"after_cursor": cursor, "after_url": cursor and f"{api.url}{request.path}?cursor={cursor}"}
        return {"tickets": page, **links, "before_cursor": None, "end_of_stream": len(page) < 2}

    api.on("/api/v2/incremental/tickets/cursor", guarded(export, basic("jo@example.com/token")))
    run = recipe("zendesk", "jo@example.com/token")
    assert run("tickets")["rows_inserted"] == 5
    assert run("tickets")["rows_read"] == 0

    changes += [ticket(0, "pending"), ticket(1, "deleted"), ticket(0, "solved", value=None), ticket(5)]
    assert run("tickets")["rows_read"] == 4
    assert run("tickets")["rows_updated"] == 0
    assert db.rows("SELECT id, status FROM zendesk.tickets ORDER BY id") == [
        (0, "solved"),
        *((id, "open") for id in range(2, 6)),
    ]
    assert db.value("SELECT count(*) FROM zendesk.tickets__custom_fields") == 15


@pytest.fixture
def graph(api, recipe):
    scope = "https://graph.microsoft.com/.default"
    api.on("/acme.onmicrosoft.com/oauth2/v2.0/token", client_credentials(scope=scope))
    return recipe("graph", "client")


def test_a_delta_query_of_graph(api, db, graph):
    changes = [{"id": id, "displayName": id.upper(), "jobTitle": "Clerk"} for id in "abcde"]
    expired = set()

    def delta(request):
        token = request.query.get("$skiptoken") or request.query.get("$deltatoken")
        if token in expired:
            return Response({"error": {"code": "resyncRequired"}}, 410)
        assert bool(token) != ("$select" in request.query)
        kind, start = (token or "all.0").split(".")
        present = [user for user in {user["id"]: user for user in changes}.values() if "@removed" not in user]
        rest = (present if kind == "all" else changes)[int(start) :]
        link = {"@odata.deltaLink": f"{api.url}{request.path}?$deltatoken=new.{len(changes)}"}
        if rest[2:]:
            link = {"@odata.nextLink": f"{api.url}{request.path}?$skiptoken={kind}.{int(start) + 2}"}
        return {"@odata.context": f"{api.url}/v1.0/$metadata#users", **link, "value": rest[:2]}

    def titles():
        return dict(db.rows("SELECT id, job_title FROM graph.users"))

    api.on("/v1.0/users/delta", guarded(delta))
    assert graph("users")["rows_inserted"] == 5

    # Graph may send a user more than once in a round, also unchanged.
    lead, gone = changes[0] | {"jobTitle": "Lead"}, {"id": "b", "@removed": {"reason": "changed"}}
    changes += [lead, gone, lead, changes[2] | {"jobTitle": "Cook"}, changes[2] | {"jobTitle": None}]
    graph("users")
    assert titles() == {"a": "Lead", "c": None, "d": "Clerk", "e": "Clerk"}
    assert graph("users")["rows_read"] == 0

    expired.add(f"new.{len(changes)}")
    changes.append(gone | {"id": "d"})
    assert graph("users")["rows_deleted"] == 1
    assert (graph("users")["rows_read"], set(titles())) == (0, set("ace"))


def test_a_workbook_in_sharepoint(api, db, graph):
    def workbook(*rows):
        book, file = Workbook(), io.BytesIO()
        sheet = book.create_sheet("Plan")
        for row in (["Cost centre", "Month", "Amount"], *rows):
            sheet.append(row)
        book.save(file)
        return Response(file.getvalue(), headers={"Content-Type": "application/octet-stream"})

    with Server() as sharepoint:
        redirect = Response(status=302, headers={"Location": f"{sharepoint.url}/_layouts/15/download.aspx?tempauth=v1"})
        api.on("/v1.0/sites/root/drive/root:/Finance/Budget%202027.xlsx:/content", guarded(lambda request: redirect))
        january, february = ("0100", date(2027, 1, 1), 1200.5), ("0200", date(2027, 2, 1), 80)
        sharepoint.on("*", workbook(january), workbook(february, january))
        assert [graph("budget")["rows_read"] for _ in range(2)] == [1, 2]

    assert db.rows("SELECT cost_centre, month, amount FROM graph.budget ORDER BY 1") == [january, february]
    assert [request.headers["Authorization"] for request in sharepoint.requests] == [None, None]


def test_google_sheets(api, db, recipe):
    key = rsa.generate_private_key(65537, 2048)
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    account = {"client_email": "loader@example.com", "private_key": pem.decode(), "token_uri": f"{api.url}/token"}
    public_key = jwt.PyJWK(jwt.algorithms.RSAAlgorithm.to_jwk(key.public_key(), as_dict=True))
    values = [["Region", "Target", "Due", "Note"], ["North", 1200.5, "2027-03-31"], [], ["South", "", "", "New"]]

    def token(request):
        assertion = dict(parse_qsl(request.body.decode()))["assertion"]
        claims = jwt.decode(assertion, public_key, ["RS256"], audience=account["token_uri"])
        assert claims["scope"].endswith("/auth/spreadsheets.readonly")
        return {"access_token": TOKEN, "expires_in": 3599, "token_type": "Bearer"}

    def get_values(request):
        assert unquote(request.path).endswith("/values/'Sales targets'!A:F")
        return {"range": "'Sales targets'!A1:F1000", "majorDimension": "ROWS", "values": values}

    api.on("/token", token)
    api.on("*", guarded(get_values))
    run = recipe("sheets", password=json.dumps({"type": "service_account", **account}))
    query = "SELECT region, target, due, note FROM sheets.targets ORDER BY 1"
    run("targets")
    assert db.rows(query) == [("North", 1200.5, date(2027, 3, 31), None), ("South", None, None, "New")]

    values[1:] = [["South", 900, "2027-06-30"]]
    run("targets")
    assert db.rows(query) == [("South", 900, date(2027, 6, 30), None)]
