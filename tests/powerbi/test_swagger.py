"""The requests that are sent, held against Microsoft's description of the API."""

import json
import re
from urllib.parse import unquote

import pytest
from jsonschema import Draft4Validator, FormatChecker, ValidationError

from airflow_provider_flows import PowerBIHook
from demo.powerbi.wire import Request
from tests.powerbi.looking import numbers


@pytest.fixture(scope="module")
def swagger(external_data):
    swagger = json.loads((external_data / "reference" / "powerbi-swagger.json").read_text(encoding="utf-8-sig"))
    for name in ["CreateDatasetRequest", "Table", "Column", "PostRowsRequest"]:
        definition = swagger["definitions"][name]
        definition["additionalProperties"] = False  # the service refuses unknown properties
        if pattern := definition["properties"].get("name", {}).get("pattern"):
            definition["properties"]["name"]["pattern"] = pattern.replace(r"\u10000-\u10FFFF", "\U00010000-\U0010ffff")
    return swagger


def check(swagger, request):
    """The id of the operation that the request is a valid call of."""
    [(operation, path)] = [
        (methods[request.method.lower()], match.groupdict())
        for template, methods in swagger["paths"].items()
        if request.method.lower() in methods
        and (match := re.fullmatch(re.sub(r"{(\w+)}", r"(?P<\1>[^/]+)", template), request.path))
    ]
    given = {("path", name): unquote(value) for name, value in path.items()}
    given |= {("query", name): value for name, value in request.query.items()}
    if request.body:
        given["body", None] = json.loads(request.body)
    for parameter in operation["parameters"]:
        key = parameter["in"], None if parameter["in"] == "body" else parameter["name"]
        if key not in given:
            assert not parameter.get("required"), key
            continue
        schema = parameter.get("schema") or {
            word: parameter[word] for word in parameter.keys() & {"type", "enum", "format"}
        }
        value = int(given.pop(key)) if parameter.get("type") == "integer" else given.pop(key)
        Draft4Validator(schema | {"definitions": swagger["definitions"]}, format_checker=FormatChecker()).validate(
            value
        )
    assert given == {}
    return operation["operationId"]


def test_every_request_is_valid(swagger, powerbi, push):
    PowerBIHook().test_connection()
    push(numbers(2), table="売上 #1")
    push("SELECT 1 AS a, 1.5 AS b, 1.5::float8 AS c, true AS d, now() AS e, 'x' AS f", table="売上 #1")
    assert {check(swagger, request) for request in powerbi.requests if request.path.startswith("/v1.0/")} == {
        "Groups_GetGroups",
        "Datasets_GetDatasetsInGroup",
        "Datasets_PostDatasetInGroup",
        "Datasets_GetTablesInGroup",
        "Datasets_PutTableInGroup",
        "Datasets_PostRowsInGroup",
        "Datasets_DeleteRowsInGroup",
    }


@pytest.mark.parametrize(
    "table", [{"name": "a:b", "columns": []}, {"name": "T", "columns": [{"name": "a", "datatype": "Int64"}]}]
)
def test_the_check_notices_a_bad_body(swagger, table):
    with pytest.raises(ValidationError):
        check(swagger, Request("PUT", "/v1.0/myorg/datasets/d/tables/T", {}, {}, json.dumps(table).encode()))
