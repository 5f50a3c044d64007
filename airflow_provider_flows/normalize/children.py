"""Turns the JSON arrays of a column into the rows of a child table."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_flows.errors import DataError
from airflow_provider_flows.normalize.arrow import as_text, columns_of, contiguous, joined, known_type, with_column
from airflow_provider_flows.normalize.batches import ALL_TEXT, Records, element_types
from airflow_provider_flows.normalize.conversion import array_of, scalar
from airflow_provider_flows.normalize.json_shape import json_array
from airflow_provider_flows.normalize.naming import INDEX, PARENT_ROW_ID, ROW_ID

_ARRAYS = msgspec.json.Decoder(list[list[msgspec.Raw]])


def array_elements(batches: Iterable[pa.Table], column: str) -> Iterator[Records]:
    """Give each element with its parent's id and its index. A lone value counts as an array of one."""
    for batch in batches:
        if column not in batch.column_names or batch[column].null_count == batch.num_rows:
            continue
        text = _as_arrays(as_text(batch[column]).fill_null(scalar("[]")))
        try:
            arrays = _ARRAYS.decode(json_array([joined(text, ",").to_pybytes()]))
        except msgspec.DecodeError:
            arrays = []
        if len(arrays) != batch.num_rows:
            raise DataError(
                f"children= names {column!r}, which holds {known_type(batch.field(column)) or 'text'} that is not "
                "JSON. List only fields that hold arrays."
            )
        items = list(chain.from_iterable(arrays))
        offsets = pc.cumulative_sum(array_of([0, *map(len, arrays)], int).cast(pa.int32()))
        numbers = pa.arange(0, len(items))
        parents = pc.list_parent_indices(pa.ListArray.from_arrays(offsets, numbers))
        links = {
            PARENT_ROW_ID: contiguous(batch[ROW_ID]).take(parents),
            INDEX: pc.subtract(numbers, offsets.take(parents)),
        }
        yield Records(items, pa.table(links), element_types(batch.field(column)))


def with_lone_elements_as_arrays(batch: pa.Table, is_pinned: Callable[[str], bool]) -> pa.Table:
    """XML writes a list of one as it writes a single value. In a column of lists, this makes it a list again."""
    for field, values in columns_of(batch):
        if ALL_TEXT in element_types(field) and not is_pinned(field.name):
            batch = with_column(batch, field, _as_arrays(values))
    return batch


def _as_arrays(text: pa.Array) -> pa.Array:
    # APIs that are converted from XML or forms send an empty string for an array without elements.
    text = pc.if_else(pc.equal(text, scalar('""')), scalar("[]"), text)
    enclosed = pc.binary_join_element_wise(scalar("["), scalar("]"), text)  # The last argument is the separator.
    return pc.if_else(pc.starts_with(text, "["), text, enclosed)


def names_inside(column: str, names: Iterable[str]) -> list[str]:
    """Return those of the names that lie inside the column's arrays, as its child table calls them."""
    prefix = f"{column}__"
    return [name.removeprefix(prefix) for name in names if name.startswith(prefix)]
