"""Merges a generated model into the one that Power BI has, in which people may have changed anything.

It is a three-way merge, whose base is the manifest of the last deployment. Only what has changed in the DAG or the
warehouse is applied, and only where people have not changed it too.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from airflow_provider_flows.destinations.powerbi.model import consistency
from airflow_provider_flows.destinations.powerbi.model.definition import Definition
from airflow_provider_flows.destinations.powerbi.model.identity import (
    EXPRESSION,
    Manifest,
    digests_of,
    manifest_of,
    object_id,
    tag_of,
    write_manifest,
)
from airflow_provider_flows.destinations.powerbi.model.tmdl import Node
from airflow_provider_flows.errors import ConfigError

log = logging.getLogger(__name__)

# Power BI adds these by itself, so they are nobody's work.
_AUTOMATIC_PROPERTIES = ("sourcelineagetag", "sourceprovidertype", "changedproperty")
_AUTOMATIC_ANNOTATIONS = ("PBI_", "SummarizationSetBy", "UnderlyingDateTimeDataType")
_LISTED_CONFLICTS = 20


@dataclass
class _Stored:
    """An object of the existing model. TMDL lets a table be declared in several places, each with some children."""

    declarations: list[Node] = field(default_factory=list)
    parents: list[Node] = field(default_factory=list)

    @property
    def whole(self) -> Node:
        first = self.declarations[0]
        return Node(
            first.kind, first.name, first.value, [child for each in self.declarations for child in each.children]
        )


class Merge:
    """Edits `definition` in place. After an error it must be thrown away."""

    def __init__(self, definition: Definition, base: Manifest, generated: Sequence[Node]) -> None:
        self._definition = definition
        self._base = base
        self._generated = generated
        self._manifest = manifest_of(generated)
        # People can move a measure to another table.
        measures = [node for table in definition.objects("table") for node in table.objects("measure")]
        self._measures = {tag_of(node): _Stored([node]) for node in measures}
        self._changes: list[str] = []
        self._conflicts: list[str] = []
        self._removed: list[tuple[Node | None, Node]] = []

    def apply(self) -> list[str]:
        """Return a phrase for each change, or fail with all that would be lost."""
        self._merge_children(None, "", self._definition.scopes, self._generated)
        if self._changes:
            self._conflicts += consistency.problems(self._definition, self._removed)
        if self._conflicts:
            more = len(self._conflicts) - _LISTED_CONFLICTS
            listed = ". ".join(self._conflicts[:_LISTED_CONFLICTS]) + (f". And {more} more" if more > 0 else "")
            raise ConfigError(
                f"The model was not changed, because work that was done in Power BI would be lost or broken. {listed}. "
                "Undo or delete that in Power BI, or make the DAG and the warehouse agree with it."
            )
        if self._manifest != self._base:
            write_manifest(self._definition, self._manifest)
        return self._changes

    def _merge_children(self, table: Node | None, parent_id: str, scopes: list[Node], nodes: Sequence[Node]) -> None:
        stored = self._stored_children(scopes, parent_id)
        for node_id, each in stored.items():
            if node_id in self._base and node_id not in self._manifest:
                self._remove(table, node_id, parent_id, each)
        for node in (node for node in nodes if node.name is not None):
            node_id = object_id(node, parent_id)
            if counterpart := self._measures.get(node_id) or stored.get(node_id):
                self._update(table, node_id, counterpart, node)
                self._merge_children(table or node, node_id, counterpart.declarations, node.children)
            elif node_id not in self._base:
                self._add(table, scopes[0], node)
            elif _is_reported(node):
                log.warning("The %s was deleted in Power BI, and stays deleted.", consistency.label(table, node))

    def _stored_children(self, scopes: list[Node], parent_id: str) -> dict[str, _Stored]:
        """Return the objects by id. A generated one is known by its tag, or by its name if the tag is gone."""
        by_name: defaultdict[tuple[str, str], _Stored] = defaultdict(_Stored)
        for scope in scopes:
            for node in scope.children:
                if node.name is not None:
                    by_name[node.kind.lower(), node.name].declarations.append(node)
                    by_name[node.kind.lower(), node.name].parents.append(scope)
        tagged, untagged = {}, {}
        for each in by_name.values():
            if (tag := tag_of(each.whole)) in self._base:
                tagged[str(tag)] = each
            else:
                untagged[object_id(each.whole, parent_id)] = each
        return untagged | tagged

    def _add(self, table: Node | None, parent: Node, node: Node) -> None:
        if table is None:
            self._definition.add(node)
        else:
            siblings = parent.objects(node.kind)
            parent.children.insert(parent.children.index(siblings[-1]) + 1 if siblings else len(parent.children), node)
        self._record("added", table, node)

    def _update(self, table: Node | None, node_id: str, stored: _Stored, node: Node) -> None:
        base, wanted, present = self._base.get(node_id), self._manifest[node_id], digests_of(stored.whole)
        label = consistency.label(table, node)
        if base is None and present.get(EXPRESSION) != wanted.get(EXPRESSION):
            self._conflicts.append(f"The {label} that was made in Power BI would be replaced")
            return
        base = base or {}
        changed = [kind for kind in base | wanted if wanted.get(kind) not in (base.get(kind), present.get(kind))]
        for kind in changed:
            if present.get(kind) == base.get(kind):
                _copy_property(kind, node, stored.declarations)
            else:
                self._conflicts.append(f"The {kind} of the {label} was changed in Power BI, and would be replaced")
        if changed:
            self._record("changed", table, node)

    def _remove(self, table: Node | None, node_id: str, parent_id: str, stored: _Stored) -> None:
        node = stored.whole
        if work := list(self._work_of_people(node, node_id, parent_id)):
            self._conflicts.append(f"The {consistency.label(table, node)} would go, and with it {', '.join(work)}")
        for parent, declaration in zip(stored.parents, stored.declarations, strict=True):
            parent.children.remove(declaration)
        self._removed.append((table, node))
        self._record("removed", table, node)

    def _work_of_people(self, node: Node, node_id: str, parent_id: str) -> Iterator[str]:
        """Describe all that differs, in a generated object, from what was generated."""
        if not node.is_a("relationship") and object_id(node, parent_id) != node_id:
            yield f"the name {node.name!r}"
        for kind, digest in digests_of(node).items():
            if digest != self._base[node_id].get(kind) and kind not in _AUTOMATIC_PROPERTIES:
                yield f"the {kind} of {node.name!r}"
        stored = self._stored_children([node], node_id)
        known = [each.declarations[0] for child_id, each in stored.items() if child_id in self._base]
        for child_id, each in stored.items():
            if child_id in self._base:
                yield from self._work_of_people(each.whole, child_id, node_id)
        for child in node.children:
            is_automatic = child.is_a("annotation") and str(child.name).startswith(_AUTOMATIC_ANNOTATIONS)
            if child.name is not None and child not in known and not is_automatic:
                yield f"the {child.kind} {child.name!r}"

    def _record(self, verb: str, table: Node | None, node: Node) -> None:
        if _is_reported(node):
            self._changes.append(f"{verb} {consistency.label(table, node)}")


def _is_reported(node: Node) -> bool:
    """A `ref table` and an annotation only follow from other objects."""
    return not node.is_a("ref table") and not node.is_a("annotation")


def _copy_property(kind: str, source: Node, declarations: list[Node]) -> None:
    if kind == EXPRESSION:
        declarations[0].value, declarations[0].is_expression, declarations[0].lines = source.value, True, None
        return
    new = next((child for child in source.children if child.name is None and child.is_a(kind)), None)
    owner = next((each for each in declarations if each.get(kind) is not None), declarations[0])
    if new:
        owner.set_property(new)
    else:
        owner.children = [child for child in owner.children if child.name is not None or not child.is_a(kind)]
