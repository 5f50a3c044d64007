"""Finds what a merge would break: names that collide, and objects that refer to something that is gone."""

import re
from collections.abc import Iterator, Sequence

from airflow_provider_flows.destinations.powerbi.model.definition import Definition
from airflow_provider_flows.destinations.powerbi.model.tmdl import Node, referenced_names
from airflow_provider_flows.destinations.powerbi.options import find_duplicate

# Text and comments are matched first, so that nothing inside them is taken for a name.
_DAX_TOKEN = re.compile(
    r"""  "(?:[^"]|"")*" | (?://|--)[^\n]* | /\*.*?\*/ | \w+\s*\(
        | (?=['\w\[]) (?:'(?P<quoted>(?:[^']|'')*)'|(?P<bare>\w+))? (?:\[(?P<field>(?:[^\]]|\]\])*)\])?""",
    re.VERBOSE | re.DOTALL,
)
_TABLE_SCOPES = ("table", "tablepermission", "perspectivetable")
_NAMED_AFTER_TARGET = (
    "tablepermission",
    "columnpermission",
    "perspectivetable",
    "perspectivecolumn",
    "perspectivemeasure",
)
_WITH_DAX = ("measure", "column", "tablepermission", "calculationitem", "function")


def problems(definition: Definition, removed: Sequence[tuple[Node | None, Node]]) -> Iterator[str]:
    """`removed` holds each object that the merge took out, with its table if it had one."""
    yield from duplicate_names(definition.objects("table", "expression"))
    tables = definition.objects("table")
    columns = {(table.name, column.name) for table in tables for column in table.objects("column")}
    for relationship in definition.objects("relationship"):
        for end in (relationship.get("fromColumn"), relationship.get("toColumn")):
            if tuple(referenced_names(end)) not in columns:
                yield f"The {label(None, relationship)} needs the column {end}, which the model would not have"
    if removed:
        yield from _broken_references(definition, removed)


def duplicate_names(nodes: Sequence[Node]) -> Iterator[str]:
    tables = [node for node in nodes if node.is_a("table")]
    groups = {
        # A table that is declared in several places counts once.
        "tables or parameters": list({(node.kind, node.name): node for node in nodes}.values()),
        "measures": [node for table in tables for node in table.objects("measure")],
        **{f"fields of table {table.name!r}": table.objects("column", "measure", "hierarchy") for table in tables},
    }
    for group, members in groups.items():
        if name := find_duplicate([str(node.name) for node in members]):
            yield f"Two {group} would be named {name!r}, as Power BI ignores case"


def label(table: Node | None, node: Node) -> str:
    if node.is_a("relationship"):
        return f"relationship from {node.get('fromColumn')} to {node.get('toColumn')}"
    if table and node.is_a("partition"):
        return f"query of table {table.name!r}"
    return f"{node.kind} {node.name!r}" + (f" of table {table.name!r}" if table else "")


def _broken_references(definition: Definition, removed: Sequence[tuple[Node | None, Node]]) -> Iterator[str]:
    gone = _names(removed)
    for name in _names([(None, table) for table in definition.objects("table")]):
        gone.pop(name, None)
    for owner in definition.objects("table", "role", "function", "perspective", "cultureInfo"):
        for node, home in _with_tables(owner):
            references = list(_references(node))
            if node.name and (node.kind.lower() in _NAMED_AFTER_TARGET or owner.is_a("cultureInfo")):
                references.append((home, "" if node.kind.lower() in _TABLE_SCOPES else node.name.lower()))
            used = {gone.get((table, name)) or gone.get((table or home, name)) for table, name in references}
            for target in sorted(filter(None, used)):
                place = "" if node is owner else f" in {owner.kind} {owner.name!r}"
                yield f"The {node.kind} {node.name!r}{place} uses the {target}, which would go"


def _with_tables(node: Node, table: str = "") -> Iterator[tuple[Node, str]]:
    """Yield the node and all below it, each with the table that a column without one belongs to."""
    if node.kind.lower() in _TABLE_SCOPES:
        table = str(node.name).lower()
    yield node, table
    for child in node.children:
        yield from _with_tables(child, table)


def _names(objects: Sequence[tuple[Node | None, Node]]) -> dict[tuple[str, str], str]:
    """Return each object's label under the table and field by which DAX can name it. Either may be empty."""
    names: dict[tuple[str, str], str] = {}
    for table, node in objects:
        name = str(node.name).lower()
        if node.is_a("table"):
            names |= {(name, ""): label(None, node), **_names([(node, child) for child in node.children])}
        elif table and node.name is not None and (node.is_a("column") or node.is_a("measure")):
            names[str(table.name).lower(), name] = label(table, node)
            if node.is_a("measure"):
                names["", name] = label(table, node)
    return names


def _references(node: Node) -> Iterator[tuple[str, str]]:
    if node.name is None:
        return
    for column in (node.get("column"), node.get("sortByColumn")):
        yield from (("", name.lower()) for name in referenced_names(column))
    is_calculated_table = node.is_a("partition") and node.value == "calculated"
    dax = node.get("source") if is_calculated_table else node.value if node.kind.lower() in _WITH_DAX else None
    for token in _DAX_TOKEN.finditer(dax or ""):
        table, field = (token["quoted"] or token["bare"] or "").replace("''", "'"), token["field"] or ""
        if table or field:
            yield table.lower(), field.replace("]]", "]").lower()
