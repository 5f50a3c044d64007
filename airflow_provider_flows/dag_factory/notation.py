"""Turns YAML values into what the package's constructors take.

The constructors name the options and validate them, so a new option that is plain data needs no change here.
"""

import re
from collections.abc import Collection, Iterator
from datetime import timedelta
from decimal import Decimal
from inspect import Parameter
from typing import Any

import airflow_provider_flows as package
from airflow_provider_flows.dag_factory.shapes import check_shape, types_of
from airflow_provider_flows.destinations.postgres.checks import Check
from airflow_provider_flows.destinations.powerbi.options import Measure, Relationship
from airflow_provider_flows.errors import ConfigError
from airflow_provider_flows.incremental import Incremental
from airflow_provider_flows.operators.extract_rest import Endpoint
from airflow_provider_flows.operators.options import options_of
from airflow_provider_flows.sources.rest.paginators import Paginator
from airflow_provider_flows.steps.base import Step

Options = dict[str, Any]  # The values are as YAML gave them, and the constructor that takes each one validates it.

AIRFLOW_DURATIONS = {"retry_delay", "execution_timeout"}
_LISTS_OF_SUBCLASSES = {"steps": Step, "checks": Check}
_LISTS_OF_ONE_CLASS = {"relationships": Relationship, "measures": Measure}

_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_DURATION = re.compile(
    r"((?P<days>[0-9]{1,6})d ?)?((?P<hours>[0-9]{1,6})h ?)?((?P<minutes>[0-9]{1,6})m ?)?((?P<seconds>[0-9]{1,6})s ?)?"
)
_TIME_OF_DAY = re.compile(r"(?P<hours>[01]?[0-9]|2[0-3]):(?P<minutes>[0-5][0-9])")


def convert(owner: type, given: Options) -> Options:
    """Turn YAML values into what the constructor of `owner` takes for those options."""
    return {option: _convert(owner, option, value) for option, value in given.items()}


def _convert(owner: type, option: str, value: object) -> object:
    if option == "paginate":
        return build(*typed(option, value, _public_subclasses(Paginator)))
    if option in _LISTS_OF_SUBCLASSES:
        kinds = _public_subclasses(_LISTS_OF_SUBCLASSES[option])
        return [build(*typed(option, item, kinds)) for item in as_list(value)]
    if option in _LISTS_OF_ONE_CLASS:
        return [build(_LISTS_OF_ONE_CLASS[option], as_options(f"`{option}`", item)) for item in as_list(value)]
    if option == "incremental":
        return build(Incremental, as_options("`incremental`", value))
    if option in AIRFLOW_DURATIONS:
        return parse_duration(option, value)
    parameter = options_of(owner).get(option)
    return _convert_by_type(parameter, value) if parameter else value


def _convert_by_type(parameter: Parameter, value: object) -> object:
    types = {each.rpartition(".")[2] for each in types_of(parameter)}
    if isinstance(value, str) and "timedelta" in types:
        return parse_duration(parameter.name, value)
    if isinstance(value, dict) and "Endpoint" in types:
        return build(Endpoint, value)
    # The file keeps `no` as text, which an option that expects a bool would take for true.
    if isinstance(value, str) and types & {"bool", "Literal[False]"}:
        value = _FLAGS.get(value.lower(), value)
    check_shape(parameter, value)
    return float(value) if isinstance(value, Decimal) and "float" in types else value


def build(kind: type, given: Options) -> object:
    """Call a constructor. A parameter such as `*columns` is given as `columns`, with one value or a list."""
    parameters = options_of(kind)
    keywords = convert(kind, as_options(kind.__name__, given, parameters))
    require_options(kind, keywords)
    starred = [name for name, parameter in parameters.items() if parameter.kind is parameter.VAR_POSITIONAL]
    positional = as_list(keywords.pop(starred[0], [])) if starred else []
    return kind(*positional, **keywords)


def require_options(kind: type, given: Collection[str]) -> None:
    for name, parameter in options_of(kind).items():
        if (
            parameter.default is parameter.empty
            and parameter.kind is not parameter.VAR_POSITIONAL
            and name not in given
        ):
            raise ConfigError(f"{kind.__name__} needs `{name}`. Add it.")


def typed(option: str, value: object, names: Collection[str]) -> tuple[type, Options]:
    """Return the class and the options that `{type: OffsetPages, size: 100}`, or a bare `SinglePage`, describes.

    :param names: The public names that `type` may be.
    """
    options = {"type": value} if isinstance(value, str) else dict(as_options(f"`{option}`", value))
    name = options.pop("type", None)
    if not isinstance(name, str) or name not in names:
        problem = "needs a `type`" if name is None else f"has no type {name!r}"
        raise ConfigError(f"`{option}` {problem}. {suggest(name, names)}")
    return getattr(package, name), options


def public_operators() -> list[str]:
    return [name for name in dir(package) if name.endswith("Operator")]


def _public_subclasses(base: type) -> set[str]:
    """Leave out a user's subclasses, so that the file means the same whatever else the process has imported."""
    return {kind.__name__ for kind in _subclasses(base) if getattr(package, kind.__name__, None) is kind}


def _subclasses(base: type[object]) -> Iterator[type]:
    for kind in base.__subclasses__():
        yield kind
        yield from _subclasses(kind)


def parse_duration(option: str, text: object) -> timedelta:
    match = _DURATION.fullmatch(text) if isinstance(text, str) and text else None
    if not match:
        raise ConfigError(f"`{option}` takes a length of time, such as 45s, 15m, 1h30m or 7d. Not {text!r}.")
    return timedelta(**{unit: int(count) for unit, count in match.groupdict("0").items()})


def parse_time_of_day(option: str, text: object) -> timedelta:
    match = _TIME_OF_DAY.fullmatch(str(text))
    if not match:
        raise ConfigError(f"`{option}` takes a time of day in UTC, such as 02:30. Not {text!r}.")
    return timedelta(hours=int(match["hours"]), minutes=int(match["minutes"]))


def as_options(subject: str, value: object, known: Collection[str] | None = None) -> Options:
    """Check that a value is a mapping, and that it has only `known` keys. `subject` begins the error message."""
    if not isinstance(value, dict):
        raise ConfigError(f"{subject} takes `name: value` pairs, not {value!r}.")
    for key in value:
        if known is not None and key not in known:
            raise ConfigError(f"{subject} has no option {key!r}. {suggest(key, known)}")
    return value


def as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def suggest(wrong: object, known: Collection[str]) -> str:
    import difflib  # Only a mistake needs it.

    by_lower_case = {name.lower(): name for name in known}
    close = difflib.get_close_matches(str(wrong).lower(), by_lower_case, n=1, cutoff=0.7)
    if close:
        return f"Did you mean `{by_lower_case[close[0]]}`?"
    return f"Use one of: {', '.join(sorted(known))}."
