"""From a REST API to a table."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from airflow.sdk import XComArg
from airflow.sdk.definitions._internal.mixins import ResolveMixin

from airflow_provider_flows.errors import ConfigError
from airflow_provider_flows.operators.writing import ExtractOperator
from airflow_provider_flows.rest import endpoint as plain

if TYPE_CHECKING:
    from jinja2 import Environment

    from airflow_provider_flows.records.source import Source


class Endpoint(plain.Endpoint, ResolveMixin):
    """What to ask an API for. A frozen value that DAGs can share: operators render a copy.

    :param path: Relative to the connection's base URL, with `{name}` for each of `path_params`.
    :param path_params: Values for the path, which are percent-encoded.
    :param query: Query parameters. A list repeats its name, and None leaves it out.
    :param json: The request's body.
    :param records: JMESPath to the records in a reply. By default the reply is the list of records, or one record.
    :param paginate: By default `Link` and `@odata.nextLink` are followed, and any other sign of a next page fails.
    :param fail_when: JMESPath that is true of a reply which reports an error. By default, a non-empty `errors`.
    :param ignore_statuses: Statuses that mean "no records", such as 404.
    """

    # Airflow finds upstream outputs only in built-in collections and in a ResolveMixin, also for mapped tasks.
    def iter_references(self) -> Iterable[tuple[Any, str]]:
        return XComArg.iter_xcom_references([getattr(self, name) for name in plain.TEMPLATED])

    def resolve(self, context: Any) -> plain.Endpoint:
        from airflow_provider_flows.rest.templates import Renderer

        return Renderer(context["task"].get_template_env(), context).endpoint(self)


class ExtractRestOperator(ExtractOperator):
    """Read every page of an endpoint into a table.

    :param conn_id: A `flows_rest` or `http` connection.
    :param endpoint: An `Endpoint`, or just a path.
    :param raw: Store each record whole, in a `jsonb` column `data`.
    """

    template_fields: Sequence[str] = (*ExtractOperator.template_fields, "conn_id", "endpoint")
    template_fields_renderers = {**ExtractOperator.template_fields_renderers, "endpoint": "json"}  # noqa: RUF012

    def __init__(self, *, conn_id: str, endpoint: plain.Endpoint | str, raw: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not plain.is_pending(endpoint):
            _as_endpoint(endpoint)
        if raw and kwargs.get("children"):
            raise ConfigError("`raw=True` keeps each record whole, so it cannot have `children`. Drop one of the two.")
        self.conn_id = conn_id
        self.endpoint = endpoint
        self.raw = raw

    def source(self, context: Mapping[str, Any]) -> Source:
        from airflow_provider_flows.hooks.rest import RestApiHook
        from airflow_provider_flows.rest.source import rest_source

        return rest_source(RestApiHook(self.conn_id).client, _as_endpoint(self.endpoint), raw=self.raw)

    def _do_render_template_fields(
        self, parent: Any, template_fields: Iterable[str], context: Any, jinja_env: Environment, seen_oids: set[int]
    ) -> None:
        """Airflow would turn the endpoint's values into text, and print them into its path unquoted."""
        from airflow_provider_flows.rest.templates import Renderer

        others = [name for name in template_fields if parent is not self or name != "endpoint"]
        super()._do_render_template_fields(parent, others, context, jinja_env, seen_oids)
        if parent is self and id(self.endpoint) not in seen_oids:
            renderer, given = Renderer(jinja_env, context), self.endpoint
            with self.failing_clearly():
                self.endpoint = renderer.endpoint(given) if isinstance(given, plain.Endpoint) else renderer.path(given)


def _as_endpoint(endpoint: object) -> plain.Endpoint:
    if not isinstance(endpoint, plain.Endpoint | str):
        raise ConfigError(f"`endpoint` takes an Endpoint or a path, not {type(endpoint).__name__}.")
    return Endpoint(endpoint) if isinstance(endpoint, str) else endpoint
