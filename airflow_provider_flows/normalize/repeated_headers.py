"""A header that repeats `email` gives a field `email_2`. Its batches say so, since a step that hides one means both."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from airflow_provider_flows.errors import DataError
from airflow_provider_flows.normalize.batches import BadRow, Records, get_metadata, with_metadata
from airflow_provider_flows.normalize.naming import Path, assign_names, field_id, lies_within, path_of
from airflow_provider_flows.normalize.normalizer import Target

_REPEATS = b"flows.repeats"
_REPEAT_PATH = "\0repeat"


def as_repeat_of(original: str | None, field: pa.Field) -> pa.Field:
    """Mark a field whose header repeats that of the field `original`."""
    return with_metadata(field, _REPEATS, original) if original else field


def repeats_in(batch: Records | pa.Table) -> dict[Path, str]:
    """Return the marks of a batch, in the form in which `Records.types` carries them."""
    if isinstance(batch, Records):
        return {path: name for path, name in (batch.types or {}).items() if path[:1] == (_REPEAT_PATH,)}
    marks = ((field.name, get_metadata(field, _REPEATS)) for field in batch.schema)
    return {(_REPEAT_PATH, *(path_of(column) or ())): original for column, original in marks if original}


def refusing_unhidden_repeats(
    batches: Iterable[Records | pa.Table | BadRow], target: Target
) -> Iterator[Records | pa.Table | BadRow]:
    """Pass the batches on, unless one repeats a field that a step names, and no step names the repeat."""
    for batch in batches:
        repeats = repeats_in(batch) if target.hides_values and not isinstance(batch, BadRow) else {}
        for (_, repeat, *inside), original in repeats.items():
            fields = [field_id(original, *inside), field_id(repeat, *inside)]
            first, second = assign_names(fields, target.stored_names, target.name_style, loose=True).values()
            if _has_step(first, target) and not _has_step(second, target):
                raise DataError(
                    f"The header has {original!r} more than once. As the column {second!r}, it would pass the steps in "
                    f"the clear. Nothing was written. Give {second!r} a step too, such as Drop, Hash or Rename."
                )
        yield batch


def _has_step(column: str, target: Target) -> bool:
    return any(lies_within(column, name) for name in target.columns_for_steps)
