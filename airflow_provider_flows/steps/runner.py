"""Runs a load's steps over its spooled rows."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial

import pyarrow as pa

from airflow_provider_flows.errors import ConfigError, user_code
from airflow_provider_flows.normalize.arrow import as_text, contiguous, known_type, table_of
from airflow_provider_flows.normalize.batches import POSITION
from airflow_provider_flows.normalize.naming import lies_within, shorten
from airflow_provider_flows.normalize.rejects import Rejects
from airflow_provider_flows.normalize.spool import Spool
from airflow_provider_flows.normalize.type_inference import ColumnProfile
from airflow_provider_flows.steps.base import Step, apply_rejecting
from airflow_provider_flows.steps.definitions import Drop, hidden_fields
from airflow_provider_flows.steps.redaction import Redaction, may_hold, shortened_names
from airflow_provider_flows.steps.typed_batches import TypedBatches

AnyStep = Step | Callable[[pa.Table], pa.Table]


class _FunctionStep(Step):
    def __init__(self, function: Callable[[pa.Table], pa.Table]) -> None:
        self._function = function

    def apply(self, batch: pa.Table) -> pa.Table:
        return self._function(batch)

    def __repr__(self) -> str:
        return str(getattr(self._function, "__name__", self._function))


class _HiddenColumns(frozenset[str]):
    """The names of hidden fields. It also contains each column that is nested in one of them."""

    def __contains__(self, column: object) -> bool:
        return any(lies_within(str(column), shorten(name)) for name in self)


def named_batches(spool: Spool, names: Mapping[str, str]) -> Iterator[pa.Table]:
    """Yield the spool's rows under their stored names, in batches that all have one schema."""
    fields = {column: spool.profiles[column].field.with_name(name) for column, name in names.items()}
    # A spool without rows still yields one batch, so that the steps show which columns they make.
    for batch in spool if spool.rows else [pa.table([pa.arange(0, 0)], names=[POSITION])]:
        present = set(batch.column_names)
        columns = []
        for column, field in fields.items():
            if column in present:
                values = _conform(batch.field(column), contiguous(batch[column]), field, spool.profiles[column])
            else:
                values = pa.nulls(batch.num_rows, field.type)
            columns.append((field, values))
        yield table_of([*columns, (batch.field(POSITION), batch[POSITION])], batch.num_rows)


def _conform(field: pa.Field, values: pa.Array, common_field: pa.Field, profile: ColumnProfile) -> pa.Array:
    """Convert one batch's values to the field that the column has in all batches."""
    if field.type == pa.null():
        return pa.nulls(len(values), common_field.type)
    if common_field.type != pa.string():
        return values
    type_ = known_type(common_field)
    return as_text(profile.standardize(field, values, type_) if type_ else values)


def run_steps(
    batches: Iterable[pa.Table],
    steps: Sequence[AnyStep],
    rejects: Rejects,
    is_text: Callable[[str], bool],
    names: Mapping[str, str] | None = None,
    earlier_names: Collection[str] = (),
) -> Iterator[pa.Table]:
    """Apply the steps to what `named_batches` gave for these `names`. `is_text` says which columns are text.

    :param earlier_names: The stored names of the fields that earlier loads have had.
    """
    # A column's name that was cut to length no longer shows where its field lies.
    shortened = shortened_names(names or {})
    steps = [_with_shortened_fields(step, shortened) if isinstance(step, Drop) else step for step in steps]
    hidden = hidden_fields(steps)
    hidden |= {full: hidden[stored] for stored, full in shortened if stored in hidden}
    redaction = Redaction(hidden, frozenset(earlier_names))
    if hidden:
        batches = map(redaction.redact_json, batches)
    with ExitStack() as spools:
        for index, given in enumerate(steps):
            step = given if isinstance(given, Step) else _FunctionStep(given)
            batches = map(redaction.note_columns, batches)
            if not isinstance(step, Drop):
                batches = _require_columns(step, batches)
            step_rejects = rejects.hiding(_HiddenColumns(hidden_fields(steps[index:])))
            if step.source_text:
                batches = _run_on_source_text(step, batches, step_rejects)
                continue
            # Types follow from all rows, so the rows are spooled before a typed step and again after it.
            spool = spools.enter_context(Spool()).extend(batches)
            batches = _run_on_typed_values(step, spool, step_rejects, is_text)
            if index + 1 < len(steps):
                result = spools.enter_context(Spool()).extend(batches)
                batches = named_batches(result, {name: name for name in result.profiles}) if result.profiles else []
        yield from map(redaction.refuse_clear_parts, batches)
    redaction.report_unknown_names()


def _with_shortened_fields(step: Drop, shortened: Iterable[tuple[str, str]]) -> Drop:
    inside = [stored for stored, full in shortened if any(lies_within(full, name) for name in step.fields)]
    return Drop(*step.fields, *inside, missing_ok=step.missing_ok)


def _require_columns(step: Step, batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    # A step that does nothing but hide a field also reaches inside JSON.
    reaches_json = set(step.reads) == set(hidden_fields([step]))
    for batch in batches:
        columns = [name for name in batch.column_names if name != POSITION]
        for column in step.reads:
            is_in_json = reaches_json and any(may_hold(field, column) for field in batch.schema)
            if column not in columns and not is_in_json:
                raise ConfigError(
                    f"The step {step} needs a column {column!r}, and the rows have only: {', '.join(columns)}. "
                    "Steps use the stored names."
                )
        yield batch


def _run_on_source_text(step: Step, batches: Iterable[pa.Table], rejects: Rejects) -> Iterator[pa.Table]:
    with user_code(f"the step {step}"):
        function = step.start(rejects)
    for batch in batches:
        result = _call(step, function, batch)
        if POSITION not in result.column_names:
            raise ConfigError(f"The step {step} dropped the column {POSITION!r}, which errors rely on. Keep it.")
        yield result


def _run_on_typed_values(
    step: Step, spool: Spool, rejects: Rejects, is_text: Callable[[str], bool]
) -> Iterator[pa.Table]:
    apply = partial(TypedBatches(spool, is_text).apply, partial(_call, step, step.apply))
    for batch in spool:
        yield apply_rejecting(apply, rejects, batch)


def _call(step: Step, function: Callable[[pa.Table], pa.Table], batch: pa.Table) -> pa.Table:
    with user_code(f"the step {step}"):
        result = function(batch)
    if not isinstance(result, pa.Table) or len(set(result.column_names)) < result.num_columns:
        raise ConfigError(
            f"The step {step} must return a pyarrow.Table whose columns have different names. "
            f"It returned {getattr(result, 'column_names', type(result).__name__)}."
        )
    return result
