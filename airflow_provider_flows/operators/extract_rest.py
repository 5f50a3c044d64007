"""Loads a REST API into a table."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from airflow.sdk import XComArg, conf

from airflow_provider_flows.compat import ResolveMixin, is_unmapped
from airflow_provider_flows.errors import ConfigError, TransientError
from airflow_provider_flows.memory import older_objects_frozen
from airflow_provider_flows.operators.arguments import IncrementalArguments
from airflow_provider_flows.operators.base import Summary, TaskContext
from airflow_provider_flows.operators.lineage import LineageItem, TablesInSql, dataset_at
from airflow_provider_flows.operators.options import options_of
from airflow_provider_flows.operators.resuming import ResumableOperator
from airflow_provider_flows.operators.templating import refuse_printed_params
from airflow_provider_flows.sources.rest import endpoint as spec
from airflow_provider_flows.sources.rest.custom_auth import CustomAuth, check_auth
from airflow_provider_flows.sources.rest.export_job import ExportJob
from airflow_provider_flows.sources.rest.paginators import check_count
from airflow_provider_flows.steps.definitions import hidden_fields, source_columns

if TYPE_CHECKING:
    from jinja2 import Environment

    from airflow_provider_flows.destinations.postgres.options import WriteOptions
    from airflow_provider_flows.hooks.api import ApiConnection
    from airflow_provider_flows.sources.base import Source
    from airflow_provider_flows.sources.rest.client import RestClient

# A quota that is smaller than the requests for one page would otherwise defer a task for ever.
_LONGEST_STALL = timedelta(days=1)


class Endpoint(spec.Endpoint, ResolveMixin):
    """What to ask an API for. DAGs can share it, since it is frozen and each task renders a copy.

    :param path: Relative to the connection's base URL, with `{name}` for each of `path_params`.
    :param path_params: Values for the path, which are percent-encoded.
    :param query: Query parameters. A list repeats its name, and None leaves it out.
    :param json: The request's body, as JSON.
    :param data: The request's body, as a form if it is a dict, or as a text such as a SOAP envelope.
    :param records: JMESPath to the records in a response, or a function from a page to its records. By default the
        response is the list of records, or one record.
    :param paginate: By default `Link` and `@odata.nextLink` are followed, and any other sign of a next page fails.
    :param fail_when: JMESPath that is true of a response which reports an error. By default, a non-empty `errors`.
    :param for_each: A SELECT on the warehouse. The endpoint is read once for each row, whose columns fill the
        placeholders and land on the loaded rows as `_parent_<column>`.
    :param ignore_statuses: Statuses that mean "no records", such as 404.
    :param format: A format of `ExtractFileOperator`. By default, what `Content-Type` says.
    :param format_options: That operator's options for the format, as a dict.
    :param records_key: The field for each record's key, if the records are an object that is keyed by id.
    :param retry_when: JMESPath over `status`, `headers` and `body` that is true of a response to ask for again.
    :param skip_when: The same, for a response that means "no records".
    :param parent_version: A column of `for_each`. A parent is read again only when this has changed.
    :param sync_token: JMESPath to the link or token on the last page, with which the next run asks for the changes.
    :param sync_param: The parameter that takes that token. Without it, the token is a link.
    """

    # Airflow finds upstream outputs only in built-in collections and in a ResolveMixin, also for mapped tasks.
    def iter_references(self) -> Iterable[tuple[Any, str]]:
        return XComArg.iter_xcom_references([getattr(self, name) for name in spec.TEMPLATED])

    def resolve(self, context: Any) -> spec.Endpoint:
        from airflow_provider_flows.operators.rendering import Renderer

        return Renderer(context["task"].get_template_env(), context).endpoint(self)


class ExtractRestOperator(ResumableOperator):
    """Read every page of an endpoint into a table.

    :param conn_id: A `flows_rest` or `http` connection.
    :param endpoint: An `Endpoint`, an `ExportJob`, or just a path.
    :param auth: A function from the connection to a `requests` auth object, or a `TokenAuth`.
    :param raw: Store each record whole, in a `jsonb` column `data`.
    :param concurrency: The most requests at a time, for offset and numbered pages, parents and windows.
        By default 4, and pages without a total go one by one.
    :param incremental: Read only what is new or changed, and merge it.
    :param resume: Whether a try resumes where the one before it stopped.
    :param deferrable: Whether a wait of over a minute frees the worker. By default, Airflow's `default_deferrable`.
    """

    template_fields: Sequence[str] = (*ResumableOperator.template_fields, "conn_id", "endpoint")
    template_fields_renderers = {**ResumableOperator.template_fields_renderers, "endpoint": "json"}  # noqa: RUF012
    custom_rendered_fields = ("endpoint",)

    def __init__(
        self,
        *,
        conn_id: str,
        endpoint: spec.Endpoint | ExportJob | str,
        auth: CustomAuth | None = None,
        raw: bool = False,
        concurrency: int | None = None,
        resume: bool = True,
        deferrable: bool | None = None,
        **kwargs: Unpack[IncrementalArguments],
    ) -> None:
        if misplaced := kwargs.keys() & options_of(Endpoint):
            name = min(misplaced)
            raise ConfigError(f"`{name}` is an option of the endpoint. Write endpoint=Endpoint(path, {name}=...).")
        super().__init__(resume=resume, **kwargs)
        if deferrable and not resume:
            raise ConfigError("A deferred task resumes from its checkpoint, so `deferrable` needs resume=True.")
        # Only the DAG's own text may place a secret, and a mapped task may have its path from an XCom.
        if isinstance(endpoint, str) and Endpoint(endpoint).connection_placeholders() and not is_unmapped(self):
            endpoint = Endpoint(endpoint)
        if isinstance(endpoint, spec.Endpoint | ExportJob) or not spec.is_pending(endpoint):
            self._check(_as_endpoint(endpoint))
        check_auth(auth)
        if concurrency is not None:
            check_count("concurrency", concurrency)
        if raw and kwargs.get("children"):
            raise ConfigError("`raw=True` keeps each record whole, so it cannot have `children`. Drop one of the two.")
        self.conn_id = conn_id
        self.endpoint = endpoint
        self.auth = auth
        self.raw = raw
        self.concurrency = concurrency
        by_default = resume and conf.getboolean("operators", "default_deferrable", fallback=False)
        self.deferrable = by_default if deferrable is None else deferrable

    def perform(self, context: TaskContext, fresh_starts: int = 0) -> Summary:
        deadline = time.time() + self.execution_timeout.total_seconds() if self.execution_timeout else None
        return self._read_or_defer(context, deadline, fresh_starts, stalled_since=None)

    def read_on(
        self,
        context: TaskContext,
        event: object = None,
        deadline: float | None = None,
        fresh_starts: int = 0,
        stalled_since: float | None = None,
    ) -> Summary:
        """Airflow stores this method's name and arguments while a task is deferred, so they never change."""
        with self.translate_errors(), older_objects_frozen():
            self.time_left(deadline, time.time())
            self._summary = self._read_or_defer(context, deadline, fresh_starts, stalled_since)
        return self._summary

    def _read_or_defer(
        self, context: TaskContext, deadline: float | None, fresh_starts: int, stalled_since: float | None
    ) -> Summary:
        """`stalled_since` is the end of the first wait after the read last advanced. Both times are Unix times."""
        from airflow_provider_flows.http.throttling import LongWait

        try:
            return super().perform(context, fresh_starts)
        except LongWait as wait:
            from airflow.providers.standard.triggers.temporal import TimeDeltaTrigger

            if stalled_since is None or self.has_advanced or wait.is_for_job:
                stalled_since = time.time() + wait.seconds
            elif time.time() - stalled_since > _LONGEST_STALL.total_seconds():
                raise TransientError(
                    f"The read has come no further in a day of waits. {wait} Check that the quota allows all requests "
                    "for one page, and that other clients do not use it up."
                ) from None
            delay = timedelta(seconds=wait.seconds)
            self.log.info("%s The task frees its worker for %s.", wait, timedelta(seconds=round(wait.seconds)))
        return self.defer(
            trigger=TimeDeltaTrigger(delay),
            method_name="read_on",
            kwargs={"deadline": deadline, "fresh_starts": self.fresh_starts, "stalled_since": stalled_since},
            timeout=self.time_left(deadline, time.time()),
        )

    def rendered_options(self, context: TaskContext) -> WriteOptions:
        options = super().rendered_options(context)
        endpoint = _as_endpoint(self.endpoint)
        return options.for_partial_reads() if endpoint.parent_version or endpoint.sync_token else options

    def api_hook(self) -> ApiConnection:
        from airflow_provider_flows.hooks.api import ApiConnection

        asked = self.endpoint if isinstance(self.endpoint, ExportJob) else _as_endpoint(self.endpoint)
        return ApiConnection(self.conn_id, auth=self.auth, placed_extras=asked.placed_extras())

    def source(self, context: Mapping[str, Any]) -> Source:
        client = self.api_hook().client
        client.hides_bodies = bool(hidden_fields(self.options.steps))
        client.limiter.defers = self.deferrable and self.can_resume(context)
        return self.build_source(client, context, self.concurrency)

    def build_source(self, client: RestClient, context: Mapping[str, Any], concurrency: int | None) -> Source:
        """Return the task's source. The preview passes its own client and concurrency."""
        from airflow_provider_flows.sources.rest.change_feed import ChangeFeedSource
        from airflow_provider_flows.sources.rest.export_source import ExportSource
        from airflow_provider_flows.sources.rest.newest_first import CursorField
        from airflow_provider_flows.sources.rest.parents import Parents
        from airflow_provider_flows.sources.rest.source import RestSource

        endpoint = _as_endpoint(self.endpoint)
        self._check(endpoint)
        run, newest_first = self.incremental_run(context), None
        if run and run.incremental.order == "desc":
            names = source_columns(self.options.steps, run.incremental.cursor)
            newest_first = CursorField(run, names, self.options.names)
        elif run and not (run.incremental.param or "start" in endpoint.placeholders()):
            self.log.warning("Neither `param` nor {start} tells the API where to begin, so every run reads all rows.")
        own_columns = {*self.options.columns_read, *([self.incremental.cursor] if self.incremental else [])} - {"data"}
        job = self.endpoint if isinstance(self.endpoint, ExportJob) else None
        if endpoint.sync_token and self.run_of(context).backfill:
            raise ConfigError("A feed with a `sync_token` cannot give a past interval. Trigger the DAG instead.")
        kind = ChangeFeedSource if endpoint.sync_token else RestSource
        source = partial(ExportSource, client, job) if job else partial(kind, client, endpoint)
        return source(
            raw_with=own_columns if self.raw else None,
            concurrency=concurrency,
            parents=Parents(self.warehouse(), endpoint.for_each) if endpoint.for_each else None,
            incremental=run,
            key=self.options.key,
            newest_first=newest_first,
        )

    def lineage_inputs(self) -> list[LineageItem]:
        endpoint = _as_endpoint(self.endpoint)
        api = dataset_at(self.api_hook().redacted_url(endpoint.path))
        return [api, TablesInSql(self.postgres_conn_id, endpoint.for_each)] if endpoint.for_each else [api]

    def _check(self, endpoint: spec.Endpoint) -> None:
        refuse_printed_params(endpoint.for_each)
        incremental, placeholders = self.incremental, endpoint.placeholders()
        endpoint.check_filled(has_window=incremental is not None)
        if endpoint.parent_version and incremental:
            raise ConfigError(
                "`parent_version` replaces all rows of a changed parent, and `incremental` reads only its newest. "
                "Drop one of the two."
            )
        appends = self.options.write_mode == "append"
        if endpoint.sync_token and (incremental or endpoint.parent_version or appends or not self.options.key):
            raise ConfigError(
                "`sync_token` reads only the changes and merges them, so it needs `key`, and goes with none of "
                "`incremental`, `parent_version` and write_mode='append'."
            )
        if not (incremental and incremental.window):
            return
        sends_start = incremental.param or "start" in placeholders
        sends_end = incremental.end_param or "end" in placeholders
        if not (sends_start and sends_end):
            raise ConfigError(
                "`window` has to tell the API where each window starts and ends. Set `param` and `end_param`, or write "
                "{start} and {end} in the endpoint."
            )

    def render_custom_field(self, value: Any, context: Any, environment: Environment) -> object:
        """Airflow would turn the endpoint's values into text, and print them into its path unquoted."""
        from airflow_provider_flows.operators.rendering import Renderer

        with self.translate_errors():
            renderer = Renderer(environment, context)
            if isinstance(value, ExportJob):
                return value.with_endpoints(renderer.endpoint)
            return renderer.endpoint(value) if isinstance(value, spec.Endpoint) else renderer.path(value)


def _as_endpoint(endpoint: object) -> spec.Endpoint:
    """Return the endpoint that takes parents and bounds, which for an export job is its start."""
    if isinstance(endpoint, ExportJob):
        return endpoint.start
    if not isinstance(endpoint, spec.Endpoint | str):
        raise ConfigError(f"`endpoint` takes an Endpoint, an ExportJob or a path, not {type(endpoint).__name__}.")
    return Endpoint.at(endpoint) if isinstance(endpoint, str) else endpoint
