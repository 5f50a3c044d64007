"""What a reply says about rows beyond its own, in the words that APIs commonly use."""

import re
from collections.abc import Iterator
from functools import lru_cache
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
_TOTAL = re.compile(
    r"(x|xwp)?total(count|results|items|elements|records|rows|entries|size|hits|docs)?|odatacount|numfound"
)
_RANGE = re.compile(r"(?:items |records )?\d+-\d+/(\d+)")


def sign_of_more(page: Page) -> str | None:
    """The plain sign, if any, that another page follows."""
    more, flag = flag_of_more(page)
    if flag:  # Many APIs leave a cursor on their last page, so a flag has the last word.
        return f"`{flag}` says so" if more else None
    hints = list(_hints(page))
    for name, word, value in hints:
        if _NEXT.fullmatch(word) and _points_on(value):
            return f"`{name}` is set"
    if any(_NEXT.fullmatch(word) for _, word, _ in hints) or not page.records:
        return None
    numbers = [as_count(value) for _, word, value in hints if _PAGE_NUMBER.fullmatch(word)]
    current = max(filter(None, numbers), default=1)
    for name, word, value in hints:
        if _CURSOR.fullmatch(word) and isinstance(value, str) and value and not value.isdecimal():
            return f"`{name}` is set"
        if _PAGE_COUNT.fullmatch(word) and (as_count(value) or 0) > current:
            return f"`{name}` is {as_count(value)}"
    return None


def flag_of_more(page: Page) -> tuple[bool | None, str | None]:
    """What a true or false in the reply says about a further page, and its name."""
    flags = [
        (value == bool(_MORE.fullmatch(word)), name)
        for name, word, value in _hints(page)
        if isinstance(value, bool) and (_MORE.fullmatch(word) or _LAST.fullmatch(word))
    ]
    return max(flags, default=(None, None))


def looks_last(page: Page) -> bool:
    """Whether the reply has a way of pointing to a next page, and does not."""
    could_point = any(_NEXT.fullmatch(word) or _PAGE_COUNT.fullmatch(word) for _, word, _ in _hints(page))
    return could_point and not sign_of_more(page)


def announced_total(page: Page) -> tuple[int, str] | None:
    """The number of records in all, and the name that it came under. `count` means too many things to be one."""
    if not page.countable:
        return None
    if (total := as_count(page.response.headers.get("Content-Range"))) is not None:
        return total, "Content-Range"
    for name, word, value in _hints(page):
        if _TOTAL.fullmatch(word) and (total := as_count(value)) is not None:
            return total, name
    return None


def role_of(name: str) -> str | None:
    """The part that a member or header of this name usually plays in paging."""
    roles = {"next": _NEXT, "cursor": _CURSOR, "more": _MORE, "pages": _PAGE_COUNT, "page": _PAGE_NUMBER}
    return next((role for role, names in {**roles, "total": _TOTAL}.items() if names.fullmatch(_word(name))), None)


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


@lru_cache(maxsize=1024)
def _word(name: str) -> str:
    return re.sub(r"[^a-z]", "", name.lower())


def _points_on(value: Any) -> bool:
    if isinstance(value, dict):
        return any(opened(member) for member in value.values())
    return bool(value) and value not in (-1, "0", "null")


def as_count(value: Any) -> int | None:
    """From a whole number, its text, or a range such as `0-24/3573`."""
    text = span[1] if (span := _RANGE.fullmatch(str(value))) else str(value)
    return int(text) if isinstance(value, int | str) and text.isdecimal() and len(text) < 19 else None
