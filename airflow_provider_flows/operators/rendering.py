"""Renders an endpoint's templates so that values keep their type and cannot change the request's structure."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

from airflow.sdk.log import mask_secret
from jinja2 import Environment, Undefined, nodes

from airflow_provider_flows.compat import redact, undefined_message
from airflow_provider_flows.errors import ConfigError
from airflow_provider_flows.http.escaping import Language, escaped_values
from airflow_provider_flows.http.urls import as_text, content_type_in
from airflow_provider_flows.operators.templating import refuse_printed_params
from airflow_provider_flows.sources.rest.endpoint import TEMPLATED, Endpoint
from airflow_provider_flows.sources.rest.placeholders import Languages, Location
from airflow_provider_flows.templates import JINJA, RenderedText, as_plain, is_template

# This Unicode noncharacter separates the printed values from the template's own text.
_MARK = "\ufdd0"
# This one stands for a brace in a value that is printed as it is, so that the value cannot be a placeholder.
_BRACE = "\ufdd1"
_PRINT = "_flows_print"
_JOIN = "_flows_join"
_UNTYPED: tuple[Language, ...] = ("plain", "text")
# The filters with which an author has escaped a value already.
_ESCAPING_FILTERS: dict[Language, tuple[str, ...]] = {
    "xml": ("e", "escape", "forceescape"),
    "json": ("tojson",),
    "inner_json": ("tojson",),
    "graphql": ("tojson",),
}


class Renderer:
    """Renders with one task's context. Airflow's own rendering would print every value as unquoted text."""

    def __init__(self, environment: Environment, context: Mapping[str, object]) -> None:
        self._environment = environment
        self._context = context

    def endpoint(self, endpoint: Endpoint) -> Endpoint:
        path = self._at(("path",), endpoint.path, Languages())
        values = {"path": path, "headers": self._at(("headers",), endpoint.headers, Languages(path))}
        languages = Languages(path, content_type_in(values["headers"]) or endpoint.content_type())
        for name in TEMPLATED:
            if name not in values:
                values[name] = self._at((name,), getattr(endpoint, name), languages)
        if endpoint.for_each and is_template(endpoint.for_each):
            refuse_printed_params(endpoint.for_each, self._environment)
            values["for_each"] = str(self._environment.from_string(endpoint.for_each).render(self._context))
        return endpoint.with_rendered(values)

    def path(self, path: object) -> object:
        """Render a path that stands in place of an endpoint."""
        return as_plain(self._at(("path",), path, Languages()))

    def value(self, value: object) -> object:
        """Render nested values. A text that is exactly one expression gives that expression's value."""
        return self._at((), value, Languages())

    def _at(self, location: Location, value: object, languages: Languages) -> object:
        if hasattr(value, "iter_references") and hasattr(value, "resolve"):  # It is the output of an upstream task.
            return value.resolve(self._context)
        if isinstance(value, Mapping):
            return {key: self._at((*location, key), item, languages) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._at((*location, index), item, languages) for index, item in enumerate(value)]
        if not (isinstance(value, str) and is_template(value)):
            return value
        if expression := self._lone_expression(value):
            return self._evaluate(expression)
        return self._text(value, location, languages.at(location, JINJA.sub("", value)))

    def _text(self, text: str, location: Location, language: Language) -> object:
        what = "A template in the path" if language == "path" else f"A template in `{'.'.join(map(str, location))}`"
        # Outside a path, a `$filter` and `data`, a value is spelt as Jinja spells it.
        is_printed = language in _UNTYPED or (language not in ("path", "odata") and location[0] != "data")
        pieces = self._pieces(text, language, _printed if is_printed else partial(as_text, what=what))
        values = escaped_values(pieces, language, what)
        for given, escaped in zip(pieces[1::2], values, strict=True):
            if escaped != given and redact(given) != given:  # Airflow would not know its secret in this form.
                mask_secret(escaped)
        pieces[1::2] = values
        rendered = RenderedText("".join(pieces).replace(_BRACE, "{"))
        rendered.own_text = "".join(" " * len(piece) if index % 2 else piece for index, piece in enumerate(pieces))
        return rendered if "{" in rendered else as_plain(rendered)

    def _lone_expression(self, text: str) -> nodes.Expr | None:
        match self._environment.parse(text).body:
            case [nodes.Output(nodes=[expression])] if not isinstance(expression, nodes.TemplateData):
                return expression
        return None

    def _evaluate(self, expression: nodes.Expr) -> object:
        tree = nodes.Template([nodes.Assign(nodes.Name("result", "store"), expression)]).set_lineno(1)
        module = self._environment.from_string(tree).make_module(dict(self._context))  # type: ignore[arg-type]
        return _defined(vars(module)["result"])

    def _pieces(self, text: str, language: Language, to_text: Callable[[object], str]) -> list[str]:
        """Return the template's own text and the values that it prints, alternating."""
        tree = self._environment.parse(text)
        for output in list(tree.find_all(nodes.Output)):
            output.nodes = [_printing(node, language) for node in output.nodes]

        def mark(value: object, is_quoted: bool) -> str:
            if is_quoted:
                return str(value).replace("{", _BRACE)
            return _MARK + to_text(_defined(value)).replace(_MARK, "").replace(_BRACE, "{") + _MARK

        def join(values: Iterable[object], separator: str) -> str:
            return separator.join(mark(str(value), is_quoted=False) for value in values)

        template = self._environment.from_string(tree.set_lineno(1))  # type: ignore[arg-type]
        return "".join(map(str, template.generate({**self._context, _PRINT: mark, _JOIN: join}))).split(_MARK)


def _printing(node: nodes.Expr, language: Language) -> nodes.Expr:
    match node:
        case nodes.TemplateData():
            return node
        case nodes.Filter(name="join", node=nodes.Expr() as values, args=[nodes.Const(value=str(text))], kwargs=[]) if (
            language not in ("plain", "path", "odata", "form")
        ):
            # The separator is the author's own text, as in `('{{ names | join("', '") }}')`, and each item is a value.
            return nodes.Call(nodes.Name(_JOIN, "load"), [values, nodes.Const(text)], [], None, None)
    return nodes.Call(nodes.Name(_PRINT, "load"), [node, nodes.Const(_is_quoted(node, language))], [], None, None)


def _is_quoted(node: nodes.Node, language: Language) -> bool:
    """Return whether a node is a value that its author has quoted or marked safe."""
    match node:
        case nodes.Filter(name="safe" | "urlencode"):
            return True
        case nodes.Filter(name="replace", args=[nodes.Const(value="'"), nodes.Const(value="''")]):
            return language in (*_UNTYPED, "path", "odata", "sql")
        case nodes.Filter(name="replace", args=[nodes.Const(value="'"), nodes.Const(value="\\'")]):
            return language in (*_UNTYPED, "sql", "soql")
        case nodes.Filter(name=name):
            return name in _ESCAPING_FILTERS.get(language, ())
    return False


def _printed(value: object) -> str:
    if value is None:
        raise ConfigError("A template gave None inside a longer text. Give it a default with `or`.")
    return str(value)


def _defined(value: object) -> object:
    if isinstance(value, Undefined):
        raise ConfigError(f"A template cannot be rendered: {undefined_message(value)}.")
    return value
