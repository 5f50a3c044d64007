"""Paging when no paginator is named: the two standards are followed, and any other sign of more rows is an error."""

import re
from collections.abc import Iterator
from dataclasses import replace

from airflow_provider_flows.errors import ConfigError, TransientError
from airflow_provider_flows.rest.client import linked_url
from airflow_provider_flows.rest.exact_json import opened
from airflow_provider_flows.rest.guards import RepeatGuard
from airflow_provider_flows.rest.hints import announced_total, sign_of_more
from airflow_provider_flows.rest.pages import Page, PageReader
from airflow_provider_flows.rest.paginators import Paginator
from airflow_provider_flows.rest.request import Request

# requests' own parser cuts a URL at a semicolon, and misses `rel="next last"`.
_LINK = re.compile(r'<([^>]*)>((?:"[^"]*"|[^<"])*)')
_RELATION = re.compile(r';\s*rel\s*=\s*(?:"([^"]*)"|([^\s;,]+))', re.IGNORECASE)
_WAY_OUT = "Set `paginate` to the API's kind of paging, or to SinglePage() if one reply is all you want."


class StandardLinks(Paginator):
    def pages(self, reader: PageReader, first: Request) -> Iterator[Page]:
        guard = RepeatGuard()
        guard.position(first.prepared().url, "next link", "The endpoint")
        page = reader.fetch(first)
        rows, totals = 0, set()
        while True:
            guard.page(page)
            rows += len(page.records)
            if total := announced_total(page):
                totals.add(total)
            url = _next_url(page)
            if url is None:
                break
            guard.position(url, "next link", page.asked)
            yield page
            page = reader.fetch(replace(first, url=url, query={}), promised=True)
        if sign := sign_of_more(page):
            raise ConfigError(f"{page.asked} has a next page that nothing follows: {sign}. {_WAY_OUT}")
        # The lowest total, since a source that grows or shrinks while it is read is no error.
        if totals and rows < min(totals)[0]:
            expected, name = min(totals)
            message = f"{page.asked} ends after {rows:,} records, but `{name}` announced {expected:,}."
            raise TransientError(message) if guard.pages > 1 else ConfigError(f"{message} {_WAY_OUT}")
        yield page


def _next_url(page: Page) -> str | None:
    for target, parameters in _LINK.findall(page.response.headers.get("Link", "")):
        relation = _RELATION.search(parameters)
        if target and relation and "next" in (relation[1] or relation[2] or "").lower().split():
            return linked_url(page.response, target)
    link = opened(page.envelopes[0].get("@odata.nextLink")) if page.envelopes else None
    return linked_url(page.response, link) if link and isinstance(link, str) else None
