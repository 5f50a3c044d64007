import json
from decimal import Decimal

import pytest

from tests.server import Server
from tests.sources.rest.test_operator import extract


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr("airflow_provider_flows.http.retry.FIRST_WAIT", 0.002)


@pytest.fixture
def api(connect):
    """A server behind the connection `api`."""
    with Server() as server:
        connect(server.url)
        yield server


@pytest.fixture
def elsewhere():
    with Server() as server:
        server.on("*", [{"id": 9}])
        yield server


@pytest.fixture
def connect(set_connection):
    def define(host, conn_type="flows_rest", login=None, password=None, **extra):
        set_connection("api", conn_type=conn_type, host=host, login=login, password=password, extra=extra)

    return define


@pytest.fixture
def read():
    """The records of an endpoint of the connection `api`, as the writer is given them."""
    from airflow_provider_flows import Endpoint, RestApiHook
    from airflow_provider_flows.sources.rest.source import RestSource

    def records(endpoint="items", concurrency=4, **options):
        endpoint = Endpoint(endpoint, **options) if isinstance(endpoint, str) else endpoint
        pages = RestSource(RestApiHook("api").client, endpoint, concurrency=concurrency).extract({}).batches
        return [json.loads(bytes(item), parse_float=Decimal) for page in pages for item in page.items]

    return records


@pytest.fixture
def ids(api, read):
    def read_ids(collection, **options):
        api.on("/items", collection)
        return [row["id"] for row in read(**collection.options(), **options)]

    return read_ids


@pytest.fixture
def load(api, db):
    def load_endpoint(endpoint="items", **options):
        extract(endpoint, **options).execute({})
        return db.dicts("SELECT * FROM raw.items ORDER BY 1")

    return load_endpoint
