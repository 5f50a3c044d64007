"""Tells which of a batch's rows `deleted_when` is true of."""

import logging
import re
from collections.abc import Collection, Mapping
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_flows.formats.expressions import ConditionInterpreter, Expression
from airflow_provider_flows.incremental import NUMBER
from airflow_provider_flows.normalize.arrow import as_text, columns_of, known_type, storable
from airflow_provider_flows.normalize.batches import Records
from airflow_provider_flows.normalize.conversion import array_of, scalar, to_numpy
from airflow_provider_flows.normalize.naming import natural_name, path_of
from airflow_provider_flows.normalize.types import FLOAT_TYPES, INTEGER_TYPES, JSON_TYPES, base_type

log = logging.getLogger(__name__)

_Node = Mapping[str, Any]

_TYPES_WRITTEN_AS_JSON = ("boolean", "numeric", *INTEGER_TYPES, *FLOAT_TYPES, *JSON_TYPES)
_FLAGS = dict.fromkeys(("false", "f", "no", "n"), False) | dict.fromkeys(("true", "t", "yes", "y"), True)


class TombstoneCondition:
    """Few records differ in the fields that the expression names, so it runs once for each set of their values."""

    def __init__(self, text: str, null_values: Collection[str]) -> None:
        self._expression = Expression(text)
        self._interpreter = _FlagInterpreter(null_values)
        self._fields = None if any(sign in text for sign in "@*") else self._expression.names
        self._is_true_of = lru_cache(maxsize=1024)(self._evaluate)
        self._has_warned = False

    def of_rows(self, batch: Records | pa.Table) -> np.ndarray:
        if isinstance(batch, Records):
            return np.fromiter(map(self._is_true_of, map(self._named_part, batch.items)), bool, len(batch.items))
        columns = {path[-1]: column for column in columns_of(batch) if (path := path_of(column[0].name))}
        if self._fields is not None:
            # All other options take a column's stored name, so that works too.
            columns = {natural_name((name,), "snake"): column for name, column in columns.items()} | columns
            columns = {name: column for name, column in columns.items() if name in self._fields}
        if not columns and batch.num_rows and not self._has_warned:
            self._has_warned = True
            log.warning("deleted_when names none of the source's columns.")
        members = [_json_member(name, *storable(*column)) for name, column in columns.items()]
        records = (
            pc.binary_join_element_wise(*members, scalar(",")) if members else pa.repeat(scalar(""), batch.num_rows)
        )
        distinct = records.dictionary_encode()
        results = [self._is_true_of(f"{{{each}}}".encode()) for each in distinct.dictionary.to_pylist()]
        return np.array(results, bool).take(to_numpy(distinct.indices))

    def _named_part(self, record: msgspec.Raw | bytes) -> bytes:
        try:
            return bytes(record) if self._fields is None else msgspec.json.encode(self._decoder.decode(record))
        except msgspec.DecodeError:
            return b"null"  # It is no object, or the normalize stage will report it.

    @cached_property
    def _decoder(self) -> msgspec.json.Decoder[Any]:
        names = {f"field_{index}": name for index, name in enumerate(self._fields or ())}
        fields = [(attribute, msgspec.Raw, msgspec.Raw(b"null")) for attribute in names]
        return msgspec.json.Decoder(msgspec.defstruct("NamedFields", fields, rename=names))

    def _evaluate(self, record: bytes) -> bool:
        return self._expression.holds(msgspec.Raw(record), self._interpreter)


class _FlagInterpreter(ConditionInterpreter):
    """CSV and XML have only text, and many databases have no booleans. So a flag counts however it is written."""

    def __init__(self, null_values: Collection[str]) -> None:
        super().__init__()
        self._null_values = null_values

    def is_true(self, value: object) -> bool:
        return bool(_typed(value))

    def visit_field(self, node: _Node, value: object) -> object:
        member = super().visit_field(node, value)
        return None if isinstance(member, str) and member in self._null_values else member

    def visit_comparator(self, node: _Node, value: object) -> object:
        operands = [self.visit(child, value) for child in node["children"]]
        if any(isinstance(operand, int | Decimal) for operand in operands):
            operands = [int(each) if isinstance(each, bool) else each for each in map(_typed, operands)]
        literals = [{"type": "literal", "value": operand} for operand in operands]
        return super().visit_comparator({**node, "children": literals}, value)

    def visit_not_expression(self, node: _Node, value: object) -> bool:
        return not self.is_true(self.visit(node["children"][0], value))

    def visit_and_expression(self, node: _Node, value: object) -> object:
        left = self.visit(node["children"][0], value)
        return self.visit(node["children"][1], value) if self.is_true(left) else left

    def visit_or_expression(self, node: _Node, value: object) -> object:
        left = self.visit(node["children"][0], value)
        return left if self.is_true(left) else self.visit(node["children"][1], value)


def _typed(value: object) -> object:
    """Return the boolean or the number that a text holds, or else the value itself."""
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    return Decimal(text) if re.fullmatch(NUMBER, text) else _FLAGS.get(text, value)


def _json_member(name: str, field: pa.Field, values: pa.Array) -> pa.Array:
    """Write a column's values as members of JSON objects."""
    distinct = as_text(values).dictionary_encode()
    is_json = base_type(known_type(field) or "text") in _TYPES_WRITTEN_AS_JSON
    texts = [
        text if is_json and text.lower().lstrip("-") not in ("nan", "inf", "infinity") else _quoted(text)
        for text in distinct.dictionary.to_pylist()
    ]
    written = array_of(texts, str).take(distinct.indices).fill_null(scalar("null"))
    return pc.binary_join_element_wise(scalar(_quoted(name)), written, scalar(":"))


def _quoted(text: str) -> str:
    return msgspec.json.encode(text).decode()
