"""The Arrow code of the steps that merge, edit, hash and convert columns."""

from collections.abc import Callable, Sequence

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_flows.errors import ConfigError
from airflow_provider_flows.normalize.arrow import all_match, as_text, known_type, with_column
from airflow_provider_flows.normalize.batches import cell_field, cell_format, typed_field
from airflow_provider_flows.normalize.conversion import array_of, scalar
from airflow_provider_flows.normalize.parsers import COMMA, GROUPED_POINT, TypeParser
from airflow_provider_flows.normalize.patterns import NUMBER
from airflow_provider_flows.normalize.type_inference import inferred_comma
from airflow_provider_flows.steps.base import reject_rows

# Once the user has said that a column holds numbers, `+5` and `007` are numbers too.
_ANY_INTEGER = r"[+-]?\d+"
_ANY_POINT = TypeParser("numeric", rf"{NUMBER}|\+?(?:{GROUPED_POINT.pattern})", rewrite=GROUPED_POINT.rewrite)
_ANY_COMMA = TypeParser(
    "numeric", rf"{_ANY_INTEGER}|[+-]?\d*,\d+(?:[eE][+-]?\d{{1,4}})?|\+?(?:{COMMA.pattern})", rewrite=COMMA.rewrite
)


def merge_columns(batch: pa.Table, old: str, new: str) -> pa.Table:
    """Move the values of `old` into `new`, as when one load has files from before and after a column was renamed."""
    has_both = pc.and_(pc.is_valid(batch[old]), pc.is_valid(batch[new]))
    reject_rows(has_both, f"Rename would put it over the row's value for {new!r}", old)
    old_field, field = batch.field(old).with_name(new), batch.field(new)
    if old_field.equals(field, check_metadata=True):
        values = pc.coalesce(batch[old], batch[new])
    else:
        field = _forget_type(field if cell_format(field) or known_type(field) else old_field)
        values = pc.coalesce(as_text(batch[old]), as_text(batch[new]))
    return with_column(batch.drop_columns(old), field, values)


def replace_text(batch: pa.Table, column: str, find: str, replacement: str, *, regex: bool) -> pa.Table:
    replace = pc.replace_substring_regex if regex else pc.replace_substring
    try:
        values = replace(as_text(batch[column]), find, replacement)
    except pa.ArrowInvalid as error:
        raise ConfigError(
            f"Replace cannot use the pattern {find!r} on {column!r}: {error}. "
            "Patterns are RE2, which has no lookaround."
        ) from None
    field = _forget_type(batch.field(column))
    cells = cell_format(field)
    if cells and "," in find and "." in replacement:
        field = cell_field(column, "never", cells.dayfirst)  # The step has made the decimal mark a point.
    return with_column(batch, field, values)


def _forget_type(field: pa.Field) -> pa.Field:
    """Return the field for text that was changed, so that its type has to be inferred again."""
    if known_type(field) == "text":
        return typed_field(field.name, "text")
    if cells := cell_format(field):
        return cell_field(field.name, *cells)
    if known_type(field):
        return cell_field(field.name, "never")
    return pa.field(field.name, pa.string())


def add_hash(batch: pa.Table, columns: Sequence[str], into: str, digest: Callable[[bytes], str]) -> pa.Table:
    """Hash one column's text, where null gives null, or several columns as an array such as `["7","a",null]`."""
    texts = [as_text(batch[column]) for column in columns]
    if len(texts) == 1:
        inputs = texts[0].cast(pa.binary()).to_pylist()
    else:
        inputs = map(msgspec.json.encode, zip(*(text.to_pylist() for text in texts), strict=True))
    digests = [None if data is None else digest(data) for data in inputs]
    return with_column(batch, typed_field(into, "text"), array_of(digests, str))


def to_number(batch: pa.Table, column: str) -> pa.Table:
    return with_column(batch, typed_field(column, "numeric"), read_numbers(batch, column))


def read_numbers(batch: pa.Table, column: str) -> pa.Array:
    """Return a column's numbers as the text that PostgreSQL reads. Blanks become null, and the rest are rejected."""
    text, decimal_comma = as_text(batch[column]), inferred_comma(batch.field(column))
    if all_match(text, _ANY_INTEGER if decimal_comma in ("likely", "always") else NUMBER):
        return text
    text = pc.replace_substring(pc.utf8_trim_whitespace(text), "\u2212", "-")
    nulls = pa.nulls(len(text), pa.string())
    by_point = nulls if decimal_comma == "always" else _ANY_POINT.read(text)
    by_comma = nulls if decimal_comma == "never" else _ANY_COMMA.read(text)
    numbers = pc.coalesce(by_point, by_comma)

    # These are the rules by which type inference finds a column ambiguous, but here each value stands alone.
    has_comma = pc.match_substring(text, ",")
    is_ambiguous = pc.not_equal(by_point, by_comma).fill_null(scalar(False))
    if decimal_comma != "likely":
        is_ambiguous = pc.and_(is_ambiguous, has_comma)
    if decimal_comma in (None, "unlikely"):
        only_by_comma = pc.and_(by_point.is_null(), by_comma.is_valid())
        is_ambiguous = pc.or_(is_ambiguous, pc.and_(has_comma, only_by_comma))

    is_unreadable = pc.and_(numbers.is_null(), pc.not_equal(text, scalar("")))
    is_bad = pc.or_(is_ambiguous, is_unreadable).fill_null(scalar(False))
    advice = "say which with decimal='.' or decimal=','" if decimal_comma else "a Replace step can remove or change it"
    reasons = {
        True: f"the number is ambiguous, since its mark may stand for decimals or for thousands ({advice})",
        False: "it is not a number (a Replace step can take out other characters, and null_values can make it null)",
    }
    reject_rows(is_bad, [reasons[each] for each in is_ambiguous.filter(is_bad).to_pylist()], column)
    return numbers
