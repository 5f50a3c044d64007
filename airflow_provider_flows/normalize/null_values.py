"""The option `null_values`: texts such as `n/a` that a source writes in place of null."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_flows.normalize.arrow import (
    ArrowColumn,
    all_match,
    as_text,
    columns_of,
    known_type,
    storable,
    table_of,
)
from airflow_provider_flows.normalize.batches import cell_field, cell_format, is_mixed, typed_field
from airflow_provider_flows.normalize.conversion import array_of
from airflow_provider_flows.normalize.naming import path_of
from airflow_provider_flows.normalize.patterns import JSON_NUMBER, PLAIN_BOOLEAN, PLAIN_INTEGER
from airflow_provider_flows.normalize.types import JSON_TYPES
from airflow_provider_flows.normalize.validation import validate


def apply_null_values(batch: pa.Table, null_values: Sequence[str]) -> pa.Table:
    """Turn each value whose text is listed into null. JSON and the provider's own columns are left alone."""
    if not null_values:
        return batch
    markers = array_of(null_values, str)
    return table_of([_with_nulls(*storable(*column), markers) for column in columns_of(batch)], batch.num_rows)


def _with_nulls(field: pa.Field, values: pa.Array, markers: pa.Array) -> ArrowColumn:
    if path_of(field.name) is None or known_type(field) in JSON_TYPES:
        return field, values
    text = as_text(values)
    if cell_format(field):
        text, markers = pc.utf8_trim_whitespace(text), pc.utf8_trim_whitespace(markers)
    is_marker = pc.is_in(text, markers)
    if not is_marker.true_count:
        return field, values
    values = pc.if_else(is_marker, pa.nulls(1, values.type)[0], values)
    if values.null_count == len(values) and known_type(field) in (None, "text"):
        return pa.field(field.name, pa.null()), pa.nulls(len(values))
    if is_mixed(field):
        field = _field_of_the_rest(field, values)
    return field, values


def _field_of_the_rest(field: pa.Field, values: pa.Array) -> pa.Field:
    """Values of several kinds are text, but the markers may have been the only strings among them."""
    if all_match(values, PLAIN_INTEGER) or all_match(values, PLAIN_BOOLEAN):
        return cell_field(field.name, "never")
    if all_match(values, JSON_NUMBER):
        return typed_field(field.name, "numeric")
    if pc.all(pc.starts_with(values, "[")).as_py() and validate(values, "jsonb")[1] is None:
        return typed_field(field.name, "jsonb")
    return field
