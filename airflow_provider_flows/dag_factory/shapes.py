"""Refuses a YAML value of the wrong shape, such as a number for a name, before a constructor trips over it."""

from collections.abc import Callable
from decimal import Decimal
from inspect import Parameter, formatannotation
from typing import NamedTuple

from airflow_provider_flows.errors import ConfigError


class _Shape(NamedTuple):
    description: str
    fits: Callable[[object], bool]


def _scalar(description: str, *types: type) -> _Shape:
    return _Shape(description, lambda value: type(value) in types)


def _pairs(description: str, item: _Shape) -> _Shape:
    return _Shape(description, lambda value: isinstance(value, dict) and all(map(item.fits, value.values())))


_TEXT = _scalar("text", str)
_INTEGER = _scalar("a whole number", int)
_TEXT_PAIRS = _pairs("`name: text` pairs", _TEXT)
_PAIRS_BY_TABLE = _pairs("`column: text` pairs for each table", _TEXT_PAIRS)

# Annotations are matched as text, because some name types that are imported only for type checkers.
_SHAPES = {
    "str": _TEXT,
    "int": _INTEGER,
    "float": _scalar("a number", int, Decimal),
    "bool": _scalar("true or false", bool),
    "Literal[False]": _Shape("false", lambda value: value is False),
    "Sequence[str]": _Shape("a list of texts", lambda value: isinstance(value, list) and all(map(_TEXT.fits, value))),
    "Mapping[str, object]": _scalar("`name: value` pairs", dict),
    "Mapping[str, str]": _TEXT_PAIRS,
    "Mapping[str, DataType]": _TEXT_PAIRS,
    "Mapping[str, Mapping[str, str]]": _PAIRS_BY_TABLE,
    "Mapping[str, Mapping[str, DataType]]": _PAIRS_BY_TABLE,
}
_NOT_IN_YAML = ("None", "RecordsFunction", "os.PathLike[str]", "ObjectStoragePath")
# The operators take these as text, whatever they are given.
_MAY_BE_NUMBERS = ("batch", "workspace", "dataset", "lakehouse")


def types_of(parameter: Parameter) -> list[str]:
    """Return the types of a parameter's union, as text."""
    annotation = parameter.annotation
    text = annotation if isinstance(annotation, str) else formatannotation(annotation)
    types = (text[len("InitVar[") : -1] if text.startswith("InitVar[") else text).split(" | ")
    return [*types, f"Sequence[{text}]"] if parameter.kind is parameter.VAR_POSITIONAL else types


def check_shape(parameter: Parameter, value: object) -> None:
    """An option that takes anything other than plain data, such as one of some words, is left to its constructor."""
    types = [each for each in types_of(parameter) if each not in _NOT_IN_YAML]
    if value is None or not all(each in _SHAPES for each in types):
        return
    shapes = [_SHAPES[each] for each in types]
    if any(shape.fits(value) for shape in shapes) or (parameter.name in _MAY_BE_NUMBERS and _INTEGER.fits(value)):
        return
    wanted = ", or ".join(shape.description for shape in shapes)
    advice = " Put quotes around a number or a flag that is meant as text." if "text" in wanted else ""
    raise ConfigError(f"`{parameter.name}` takes {wanted}, not {_as_written(value)}.{advice}")


def _as_written(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_as_written, value))}]"
    if isinstance(value, dict):  # It may be headers, with a secret among them.
        return f"pairs for {_as_written(list(value))}"
    return repr(value) if isinstance(value, str) else str(value).lower()
