"""Turns pages of JSON records into Arrow tables of a steady size, with a column for each nested field."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_flows.errors import DataError
from airflow_provider_flows.normalize.arrow import ArrowColumn, as_text, columns_of, table_of
from airflow_provider_flows.normalize.batches import (
    ALL_TEXT,
    ELEMENT_TEXT,
    ELEMENTS,
    BadRow,
    Records,
    as_raw_record,
    declared_type,
    field_of_type,
    typed_field,
    with_element_types,
)
from airflow_provider_flows.normalize.json_shape import JsonShape, raw_text
from airflow_provider_flows.normalize.naming import NameStyle, Path, field_id, lies_within, natural_name, path_of

BATCH_BYTES = 2 << 20
BATCH_CELLS = 200_000
# A batch has a fixed cost for every column, so wide records may take more bytes and cells to make up this many rows.
WIDE_BATCH_ROWS = 1000
WIDE_BATCH_BYTES = 8 << 20
# The first batch is small because learning a shape costs more than decoding, and a few records show most of it.
FIRST_BATCH_ROWS = 250
# A record is a view that keeps its whole response in memory, so even a page of tiny records counts for this much.
_PAGE_OVERHEAD_BYTES = 2048


def flatten(batches: Iterable[Records | pa.Table], keep_whole: Callable[[Path], bool]) -> Iterator[pa.Table]:
    """Turn pages into tables. Tables pass through."""
    shape = JsonShape(keep_whole)
    max_rows = FIRST_BATCH_ROWS
    for batch in _merge_small_pages(batches):
        if not isinstance(batch, Records):
            yield batch
            continue
        start = 0
        while items := batch.items[start : start + max_rows]:
            with _translate_json_errors():
                columns = shape.read(items)
            if batch.types:
                columns = _with_types(columns, batch.types)
            if batch.extra_columns is not None:
                columns = _with_extra_columns(columns, batch.extra_columns.slice(start, len(items)))
            yield table_of(columns, len(items))
            start += len(items)
            max_rows = max(BATCH_CELLS // max(shape.column_count, len(columns)), WIDE_BATCH_ROWS)


def raw_records(
    pages: Iterable[Records | pa.Table | BadRow], lifted: Collection[str] = (), style: NameStyle = "snake"
) -> Iterator[pa.Table | BadRow]:
    """Put each record, as it came, in a jsonb column `data`. The fields named in `lifted` also get columns."""

    def holds_no_lifted_field(path: Path) -> bool:
        name = natural_name(path, style)
        return not any(lies_within(each, name) for each in lifted)

    shape = JsonShape(keep_whole=holds_no_lifted_field)
    for batch in _merge_small_pages(pages):
        if not isinstance(batch, Records):
            yield batch
            continue
        with _translate_json_errors():
            columns = [(as_raw_record(typed_field("data", "jsonb")), raw_text(batch.items))]
            fields = shape.read(batch.items) if lifted and batch.items else []
        for field, values in _with_types(fields, batch.types or {}):
            if natural_name(path_of(field.name) or (), style) in lifted:
                columns.append((field, values))
        if batch.extra_columns is not None:
            columns += columns_of(batch.extra_columns)
        yield table_of(columns, len(batch.items))


def _merge_small_pages(batches: Iterable[Records | pa.Table | BadRow]) -> Iterator[Records | pa.Table | BadRow]:
    pages: list[Records] = []
    size = rows = 0
    for batch in batches:
        if isinstance(batch, Records):
            if pages and pages[0].types != batch.types:
                yield _concatenate(pages)
                pages, size, rows = [], 0, 0
            pages.append(batch)
            size += sum(map(len, batch.items)) + _PAGE_OVERHEAD_BYTES
            rows += len(batch.items)
        is_full = size >= (BATCH_BYTES if rows >= WIDE_BATCH_ROWS else WIDE_BATCH_BYTES)
        if pages and (is_full or isinstance(batch, pa.Table)):
            yield _concatenate(pages)
            pages, size, rows = [], 0, 0
        if not isinstance(batch, Records):
            yield batch
    if pages:
        yield _concatenate(pages)


def _concatenate(pages: list[Records]) -> Records:
    items: list[msgspec.Raw | bytes] = []
    for page in pages:
        items += page.items
    if all(page.extra_columns is None for page in pages):
        return Records(items, types=pages[0].types)
    extra = [table_of([], len(page.items)) if page.extra_columns is None else page.extra_columns for page in pages]
    return Records(items, pa.concat_tables(extra, promote_options="permissive"), pages[0].types)


def _with_types(columns: list[ArrowColumn], types: Mapping[Path, str]) -> list[ArrowColumn]:
    if ALL_TEXT in types:
        columns = _with_element_texts(columns)
    return [_with_type(field, values, types) for field, values in columns]


def _with_element_texts(columns: list[ArrowColumn]) -> list[ArrowColumn]:
    """Put an XML element's text in the element's own column, whether or not it has attributes."""
    by_name = {field.name: (field, values) for field, values in columns}
    for field, values in columns:
        path = path_of(field.name) or ()
        if path[-1:] == (ELEMENT_TEXT,):
            del by_name[field.name]
            name = field_id(*path[:-1])
            own_field, own = by_name.get(name, (field, pa.nulls(len(values))))
            if own.null_count == len(own):
                by_name[name] = (field.with_name(name), values)
            else:
                by_name[name] = (own_field, pc.coalesce(own, as_text(values)))
    return list(by_name.values())


def _with_type(field: pa.Field, values: pa.Array, types: Mapping[Path, str]) -> ArrowColumn:
    """Give a column the type that its values had before they became JSON."""
    path = path_of(field.name) or ()
    if declared_type(field) != "jsonb":
        is_bare_text = field.type == pa.string() and not field.metadata
        type_ = types.get(path) or (types.get(ALL_TEXT) if is_bare_text else None)
        return (field_of_type(field.name, type_), as_text(values)) if type_ else (field, values)
    inside = {each[len(path) :]: type_ for each, type_ in types.items() if each[: len(path)] == path}
    # A child table takes a lone object as an array of one.
    of_elements = {each[1:] if each[:1] == (ELEMENTS,) else each: type_ for each, type_ in inside.items()}
    if ALL_TEXT in types:
        of_elements[ALL_TEXT] = types[ALL_TEXT]
    return with_element_types(field, of_elements), values


def _with_extra_columns(columns: list[ArrowColumn], extra_columns: pa.Table) -> list[ArrowColumn]:
    """Add a page's further columns. Where a record has a value for such a field itself, that value wins."""
    by_name = {field.name: (field, values) for field, values in columns}
    for field, values in columns_of(extra_columns):
        _, own = by_name.get(field.name, (field, pa.nulls(len(values))))
        if own.null_count == len(own):
            by_name[field.name] = (field, values)
        elif own.null_count:
            by_name[field.name] = (field, pc.coalesce(as_text(own), values))
    return list(by_name.values())


@contextmanager
def _translate_json_errors() -> Iterator[None]:
    try:
        yield
    except (msgspec.DecodeError, UnicodeDecodeError, pa.ArrowInvalid, RecursionError) as error:
        raise DataError(
            f"A record is not valid JSON in UTF-8, or nests too deeply: {error}. Fix it at the source."
        ) from None
