"""What a reply says about rows beyond its own, in the words that APIs commonly use."""

import re
from collections.abc import Iterator
from typing import Any

from airflow_provider_flows.rest.exact_json import opened, starts_with
from airflow_provider_flows.rest.pages import Page

# Names are compared in lower case, with letters only.
_HOLDER = re.compile(r"meta(data)?|links|pag(e|es|ing|ination|einfo|emeta)|cursors?|info|responsemetadata")
_NEXT = re.compile(
    r"(x|odata)?next(page|records)?(url|uri|link|href|cursor|token|offset|key|marker|number)?"
    r"|(xms)?continuation(token)?|lastevaluatedkey"
)
_CURSOR = re.compile(r"cursor|after|endcursor|offset|scrollid|pagetoken")
_MORE = re.compile(r"(x)?(has)?more(results|records|items|pages|data)?(available)?|hasnext(page)?")
_LAST = re.compile(r"(is)?last(page)?|endofstream")
_PAGE_COUNT = re.compile(r"(x|xwp)?totalpages|pagecount|lastpage|numpages|nbpages|pages")
_PAGE_NUMBER = re.compile(r"x?(current)?page(number)?")
_TOTAL = re.compile(r"(x|xwp)?total(count|results|items|elements|records|rows|entries|size|hits)?|odatacount|numfound")
_RANGE = re.compile(r"(?:items |records )?\d+-\d+/(\d+)")


def sign_of_more(page: Page) -> str | None:
    """The plain sign, if any, that another page follows."""
    hints = list(_hints(page))
    flags = {name: value for name, word, value in hints if isinstance(value, bool) and _MORE.fullmatch(word)}
    flags |= {name: not value for name, word, value in hints if isinstance(value, bool) and _LAST.fullmatch(word)}
    if flags:  # Many APIs leave a cursor on their last page, so a flag has the last word.
        return next((f"`{name}` says so" for name, more in flags.items() if more), None)
    for name, word, value in hints:
        if _NEXT.fullmatch(word) and _points_on(value):
            return f"`{name}` is set"
    if any(_NEXT.fullmatch(word) for _, word, _ in hints) or not page.records:
        return None
    numbers = [_count(value) for _, word, value in hints if _PAGE_NUMBER.fullmatch(word)]
    current = max(filter(None, numbers), default=1)
    for name, word, value in hints:
        if _CURSOR.fullmatch(word) and isinstance(value, str) and value and not value.isdecimal():
            return f"`{name}` is set"
        if _PAGE_COUNT.fullmatch(word) and (_count(value) or 0) > current:
            return f"`{name}` is {_count(value)}"
    return None


def announced_total(page: Page) -> tuple[int, str] | None:
    """The number of records in all, and the name that it came under. `count` means too many things to be one."""
    if not page.countable:
        return None
    if span := _RANGE.fullmatch(page.response.headers.get("Content-Range", "")):
        return int(span[1]), "Content-Range"
    for name, word, value in _hints(page):
        if _TOTAL.fullmatch(word) and (total := _count(value)) is not None:
            return total, name
    return None


def _hints(page: Page) -> Iterator[tuple[str, str, Any]]:
    """Each header and envelope member that could be about paging: its name, that name as compared, and its value."""
    for name, value in page.response.headers.items():
        if name.lower().startswith("x-"):
            yield name, _word(name), {"true": True, "false": False}.get(value.lower(), value)
    for envelope in page.envelopes:
        yield from _members(envelope, "")


def _members(holder: dict[str, Any], prefix: str) -> Iterator[tuple[str, str, Any]]:
    for name, value in holder.items():
        word = _word(name)
        if _HOLDER.fullmatch(word) and starts_with(value, "{"):
            yield from _members(opened(value), f"{prefix}{name}.")
        elif word == "links" and starts_with(value, "["):
            links = [link for link in map(opened, opened(value)) if isinstance(link, dict)]
            if any(opened(link.get("rel", link.get("relation"))) == "next" for link in links):
                yield prefix + name, "next", True
        elif word in ("total", "pages") and "id" in holder:
            continue  # An order's total or a book's pages.
        elif _NEXT.fullmatch(word) or not (starts_with(value, "{") or starts_with(value, "[")):
            yield prefix + name, word, opened(value)


def _word(name: str) -> str:
    return re.sub(r"[^a-z]", "", name.lower())


def _points_on(value: Any) -> bool:
    if isinstance(value, dict):
        return any(opened(member) for member in value.values())
    return bool(value) and value not in (-1, "0", "null")


def _count(value: Any) -> int | None:
    is_count = isinstance(value, int | str) and str(value).isdecimal() and len(str(value)) < 19
    return int(value) if is_count else None
