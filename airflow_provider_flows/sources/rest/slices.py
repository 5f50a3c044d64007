"""Splits a read into slices, each with its own pages: one for each parent, and for each window of time."""

from collections.abc import Iterator
from dataclasses import dataclass

from airflow_provider_flows.errors import ConfigError
from airflow_provider_flows.sources.rest.building import build_request
from airflow_provider_flows.sources.rest.client import RestClient
from airflow_provider_flows.sources.rest.endpoint import Endpoint
from airflow_provider_flows.sources.rest.parents import Parent, Parents
from airflow_provider_flows.sources.rest.placeholders import WINDOW_BOUNDS
from airflow_provider_flows.sources.rest.request import Request
from airflow_provider_flows.sources.watermarks import Watermarks
from airflow_provider_flows.sources.windows import Window

_EVERYTHING = Window(None, None)


@dataclass(frozen=True)
class Slice:
    """The first request of one slice.

    :param parent_key: The text of the parent's values in the request, under which its watermark is kept.
    :param window: The range of the cursor that it is read for.
    :param name: What a checkpoint knows it by, if its request is not the same in every try.
    """

    request: Request
    parent: Parent | None = None
    parent_key: tuple[str, ...] = ()
    window: Window = _EVERYTHING
    name: str | None = None


def parent_columns(endpoint: Endpoint, parents: Parents | None) -> list[str]:
    """Return the columns of `for_each` that go into the request."""
    if parents is None:
        return []
    missing = endpoint.path_placeholders() - {*parents.types, *WINDOW_BOUNDS}
    if missing:
        raise ConfigError(f"The path has {{{min(missing)}}}, but `for_each` selects only: {', '.join(parents.types)}.")
    columns = sorted(endpoint.placeholders() & set(parents.types))
    if not columns:
        raise ConfigError(
            f"No column of `for_each` is in the request. Write one as a placeholder: {{{next(iter(parents.types))}}}."
        )
    return columns


def make_slices(
    client: RestClient, endpoint: Endpoint, parents: Parents | None, watermarks: Watermarks | None
) -> Iterator[Slice]:
    columns = parent_columns(endpoint, parents)
    if watermarks and watermarks.is_counter and "end" in endpoint.placeholders():
        raise ConfigError(f"The cursor {watermarks.incremental.cursor!r} is a plain number, so {{end}} has no value.")
    for parent in parents or [None]:
        key = tuple(str(parent.texts[column]) for column in columns) if parent else ()
        if watermarks is None:
            values = parent.request_values(columns) if parent else {}
            yield Slice(build_request(client, endpoint, values, {}), parent, key)
        else:
            for window in watermarks.text_windows(key):
                yield Slice(window_request(client, endpoint, parent, watermarks, window), parent, key, window)


def window_request(
    client: RestClient, endpoint: Endpoint, parent: Parent | None, watermarks: Watermarks, window: Window
) -> Request:
    incremental = watermarks.incremental
    values = parent.request_values(sorted(endpoint.placeholders() & parent.types.keys())) if parent else {}
    bounds = {"start": window.start, "end": window.end}
    request = build_request(client, endpoint, {**bounds, **values}, {"start": watermarks.beginning()})
    parameters = {incremental.param: window.start, incremental.end_param: window.end}
    return request.with_query({name: bound for name, bound in parameters.items() if name and bound is not None})
