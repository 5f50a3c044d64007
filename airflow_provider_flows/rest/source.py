"""An endpoint as a source of records."""

import json
import logging
from collections.abc import Iterator
from contextlib import closing

from airflow_provider_flows.records.flatten import whole
from airflow_provider_flows.records.source import Records, Source
from airflow_provider_flows.rest.client import RestClient
from airflow_provider_flows.rest.endpoint import Endpoint
from airflow_provider_flows.rest.exact_json import encoded
from airflow_provider_flows.rest.links import StandardLinks
from airflow_provider_flows.rest.pages import PageReader
from airflow_provider_flows.rest.quoting import with_query
from airflow_provider_flows.rest.request import Request
from airflow_provider_flows.rest.secrets import masked

log = logging.getLogger(__name__)


def rest_source(client: RestClient, endpoint: Endpoint, *, raw: bool = False) -> Source:
    """Nothing is sent until the batches are read."""
    for values in (endpoint.path_params, endpoint.query, endpoint.headers, endpoint.json):
        client.secrets.add_named(values)
    url = client.url(endpoint.filled_path())
    first = Request(endpoint.method, url, endpoint.query or {}, endpoint.headers or {}, endpoint.json)
    pages = _records(client, endpoint, first, raw)
    return Source(whole(pages) if raw else pages, request=_identity(client, endpoint))


def _records(client: RestClient, endpoint: Endpoint, first: Request, raw: bool) -> Iterator[Records]:
    log.info("%s", client.transport.describe(first.prepared()))
    with closing(client.transport):
        for page in (endpoint.paginate or StandardLinks()).pages(PageReader(client, endpoint, whole=raw), first):
            if page.records:
                yield Records(page.records)


def _identity(client: RestClient, endpoint: Endpoint) -> str:
    """What is asked, apart from credentials and from the order in which options were written."""
    url = with_query(endpoint.filled_path(), dict(sorted(masked(endpoint.query or {}).items())))
    asked = [client.settings.conn_id, endpoint.method, url, masked([endpoint.headers, endpoint.json]), endpoint.records]
    return json.dumps(json.loads(encoded(asked), parse_float=str), sort_keys=True)
