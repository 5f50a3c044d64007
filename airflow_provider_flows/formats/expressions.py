"""JMESPath over a response, with exact numbers. A plain path decodes only what it leads to."""

import json
from collections.abc import Iterator, Sequence
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from typing import Any

import jmespath
import msgspec
from jmespath.functions import Functions, signature
from jmespath.visitor import Options, TreeInterpreter
from msgspec import Raw

from airflow_provider_flows.errors import DataError
from airflow_provider_flows.formats.exact_json import (
    Number,
    decode,
    decode_shallow,
    elements_of,
    encode,
    is_object,
    members_of,
)

#: The member names and array indexes that lead from the top of a document to one value.
JsonPath = tuple[str | int, ...]
#: A node of the syntax tree that jmespath builds.
_Node = dict[str, Any]

MISSING = object()

_NULL = Raw(b"null")
_SEQUENCES = ("subexpression", "index_expression")
_LOOPS = ("projection", "filter_projection", "value_projection", "flatten")


class Expression:
    """A compiled expression, and what its syntax tells about the result.

    :ivar path: The path that it starts with, such as `data.edges` in `data.edges[].node`.
    :ivar is_path: Whether it is that path and no more.
    :ivar iterates: Whether it goes through the elements at that path, to keep, drop or expand each.
    :ivar iterates_array: Whether it takes them from an array, and not from the members of an object.
    :ivar names: The names of all members that it looks at.
    :ivar maps: Whether it gives one result for each of those elements.
    :ivar filters: Whether it gives a result for some of them.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self._tree = _with_exact_literals(jmespath.compile(text).parsed)
        self.path, self.is_path = _leading_path(self._tree)
        first_loop = _first_loop(self._tree)
        self.iterates = first_loop is not None
        self.iterates_array = first_loop not in (None, "value_projection")
        self.names = frozenset(_field_names(self._tree))
        self._has_wildcard = "@" in text or "*" in text
        loop = _only_loop(self._tree)
        self.maps = self.is_path or loop.get("type") == "projection"
        self.filters = loop.get("type") == "filter_projection"
        picks_member = loop.get("type") == "projection" and loop["children"][1]["type"] == "field"
        self._member: str | None = loop["children"][1]["value"] if picks_member else None

    def search(self, document: object) -> object:
        """Return the result, parts of which may still be `Raw`."""
        target = follow(document, self.path)
        if self.is_path:
            return None if target is MISSING else target
        elements = elements_of(target) if self._member else []
        if self._member and elements and all(map(is_object, elements)):
            # GraphQL's `edges[].node` is as common as a plain path, and needs no decoding either.
            picked = (members_of(element).get(self._member, _NULL) for element in elements)
            return [member for member in picked if member != _NULL]
        return self._interpret(document, _INTERPRETER)

    def holds(self, document: object, interpreter: "ConditionInterpreter | None" = None) -> bool:
        """Say whether a condition is true. A function of a member that is absent or of another type gives null."""
        interpreter = interpreter or _CONDITION_INTERPRETER
        return interpreter.is_true(self._interpret(document, interpreter))

    def may_read(self, array: JsonPath) -> bool:
        """Say whether the result may depend on the elements of the array at this path."""
        if self.is_path:
            shared = min(len(array), len(self.path))
            # An array has no members, so a path that goes on from it with a name reads none of its elements.
            goes_on_by_name = shared < len(self.path) and isinstance(self.path[shared], str)
            return self.path[:shared] == array[:shared] and not goes_on_by_name
        if not array:
            return bool(self._tree["type"] != "literal")
        return array[-1] in self.names or self._has_wildcard

    def _interpret(self, document: object, interpreter: TreeInterpreter) -> object:
        if self._tree["type"] == "literal":
            return self._tree["value"]
        if is_object(document) and not self._has_wildcard:
            # Decoded records take many times the memory of their text, so members that are not named are left out.
            document = {name: value for name, value in members_of(document).items() if name in self.names}
        try:
            return interpreter.visit(self._tree, decode(document))
        except jmespath.exceptions.JMESPathTypeError as error:  # Its own message may quote a whole page.
            problem = f"{error.function_name}() got {error.actual_type}"
        except (jmespath.exceptions.JMESPathError, TypeError, msgspec.DecodeError) as error:
            problem = str(error)
        raise DataError(f"The expression {self.text!r} does not fit the response: {problem}.")


compile_expression = lru_cache(maxsize=64)(Expression)


def as_jmespath(path: Sequence[str | int]) -> str:
    """Return the expression for a path."""
    text = ""
    for step in path:
        if isinstance(step, int):
            text += f"[{step}]"
        else:
            text += "." + (step if step.isascii() and step.isidentifier() else json.dumps(step, ensure_ascii=False))
    return text.removeprefix(".") or "@"


def follow(document: object, path: JsonPath) -> object:
    """Return the value at a path, or `MISSING`. An index into an empty or null array gives None."""
    value = document
    for step in path:
        holder = decode_shallow(value)
        if isinstance(step, int) and holder in (None, []):
            return None
        if not _has(holder, step):
            return MISSING
        value = holder[step]
    return value


def decode_along(value: object, path: JsonPath) -> object:
    """Decode each level down to the end of a path, so that later lookups do not scan the records again."""
    holder = decode_shallow(value)
    if path and _has(holder, path[0]):
        holder[path[0]] = decode_along(holder[path[0]], path[1:])
    return holder


def replace_at(document: object, path: JsonPath, value: object) -> object:
    """Return a copy of the document that has another value at an existing path."""
    if not path:
        return value
    holder = decode_shallow(document).copy()
    holder[path[0]] = replace_at(holder[path[0]], path[1:], value)
    return holder


def _has(holder: object, step: str | int) -> bool:
    if isinstance(step, int):
        return isinstance(holder, list) and -len(holder) <= step < len(holder)
    return isinstance(holder, dict) and step in holder


def _leading_path(node: _Node) -> tuple[JsonPath, bool]:
    """Return the path that an expression starts with, and whether that is all of it."""
    kind = node["type"]
    if kind in ("field", "index"):
        return (node["value"],), True
    if kind in ("current", "identity"):
        return (), True
    if kind in _SEQUENCES:
        path: JsonPath = ()
        for child in node["children"]:
            steps, is_whole = _leading_path(child)
            path += steps
            if not is_whole:
                return path, False
        return path, True
    if kind in (*_LOOPS, "pipe"):
        return _leading_path(node["children"][0])[0], False
    return (), False


def _is_path(node: _Node) -> bool:
    return _leading_path(node)[1]


def _first_loop(node: _Node) -> str | None:
    """Return the kind of the loop that goes through the value at an expression's leading path."""
    kind, children = node["type"], node["children"]
    if kind == "subexpression":
        return next((_first_loop(child) for child in children if not _is_path(child)), None)
    if kind in _LOOPS and _is_path(children[0]):
        return str(kind)
    return _first_loop(children[0]) if kind in (*_LOOPS, "pipe") else None


def _only_loop(node: _Node) -> _Node:
    """Return the projection of an expression that is a path and then one projection, or else an empty node."""
    if node["type"] == "subexpression":
        *before, last = node["children"]
        return _only_loop(last) if all(map(_is_path, before)) else {}
    if node["type"] not in ("projection", "filter_projection"):
        return {}
    array = node["children"][0]
    if array["type"] == "flatten":
        array = array["children"][0]
    return node if _is_path(array) else {}


def _field_names(node: _Node) -> Iterator[str]:
    if node["type"] == "field":
        yield node["value"]
    elif node["type"] != "slice":
        for child in node["children"]:
            yield from _field_names(child)


def _with_exact_literals(node: _Node) -> _Node:
    """Copy a tree with decimals in place of floats, so that `0.1` in an expression equals 0.1 in a response."""
    if node["type"] == "literal":
        return {**node, "value": decode(Raw(encode(node["value"])))}
    if node["type"] == "slice":
        return node
    return {**node, "children": [_with_exact_literals(child) for child in node["children"]]}


class _ExactFunctions(Functions):  # type: ignore[misc]
    """Replaces the functions of JMESPath that make a float or expect one."""

    @signature({"types": []})  # type: ignore[untyped-decorator]
    def _func_to_number(self, value: object) -> int | Decimal | None:
        if isinstance(value, bool) or not isinstance(value, str | int | Decimal):
            return None
        try:
            number = Number(value)
        except InvalidOperation:
            return None
        if not number.is_finite():
            return None
        return int(number) if number.as_tuple().exponent == 0 else number

    @signature({"types": []})  # type: ignore[untyped-decorator]
    def _func_to_string(self, value: object) -> str:
        return value if isinstance(value, str) else encode(value).decode()

    @signature({"types": []})  # type: ignore[untyped-decorator]
    def _func_type(self, value: object) -> str:
        return "number" if isinstance(value, Decimal) else str(jmespath.search("type(@)", value))


class _LenientFunctions(_ExactFunctions):
    """A rule is put to every response, and most of them lack the member that it asks about."""

    def call_function(self, function_name: str, resolved_args: list[object]) -> object:
        try:
            return super().call_function(function_name, resolved_args)
        except jmespath.exceptions.JMESPathTypeError:
            return None


class ConditionInterpreter(TreeInterpreter):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(Options(custom_functions=_LenientFunctions()))

    def is_true(self, value: object) -> bool:
        return bool(value)


_INTERPRETER = TreeInterpreter(Options(custom_functions=_ExactFunctions()))
_CONDITION_INTERPRETER = ConditionInterpreter()
