"""How an endpoint's pages follow one another. A paginator holds settings only; progress lives in its generator."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from airflow_provider_flows.rest.pages import Page, PageReader
    from airflow_provider_flows.rest.request import Request


class Paginator(ABC):
    @abstractmethod
    def pages(self, reader: PageReader, first: Request) -> Iterator[Page]:
        """Yield every page in order, fetching lazily, and raise rather than end short."""


@dataclass(frozen=True)
class SinglePage(Paginator):
    """One request, whatever the reply says about further pages."""

    def pages(self, reader: PageReader, first: Request) -> Iterator[Page]:
        yield reader.fetch(first)
