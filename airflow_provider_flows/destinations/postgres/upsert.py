"""The upsert: compares staged rows with stored ones by key, and then writes only those that differ."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from psycopg import sql

from airflow_provider_flows.destinations.postgres.catalog import StoredTable
from airflow_provider_flows.destinations.postgres.removal import DELETION, Removal
from airflow_provider_flows.destinations.postgres.schema import ORDER, PlannedColumn
from airflow_provider_flows.destinations.postgres.scope import (
    WHOLE_TABLE,
    Scope,
    joins_planned,
    prefers_index,
    refused_by_policy,
)
from airflow_provider_flows.destinations.postgres.staging import StagedRows
from airflow_provider_flows.normalize.naming import PARENT_ROW_ID, ROW_ID
from airflow_provider_flows.normalize.types import INTEGER_TYPES, TEMPORAL_TYPES, base_type, is_text
from airflow_provider_flows.pg.connection import column_list, execute
from airflow_provider_flows.pg.identifiers import temporary_table

# Equal values of these types are also the same, unlike 1.0 and 1.00.
TYPES_WITH_EXACT_EQUALITY = (*INTEGER_TYPES, *TEMPORAL_TYPES, "boolean", "uuid", "text", "character varying")


class Action(StrEnum):
    """What the comparison found for one key."""

    INSERT = "insert"
    UPDATE = "update"
    DELETE = "delete"
    UNCHANGED = "unchanged"
    # The row is unchanged, but it was stored before the table had child tables, so it needs a row id.
    LINK = "link"
    # The row is unchanged, but the rows of its child tables are not.
    CHILDREN_CHANGED = "children changed"
    # The stored row, or its absence, is newer than what this load has.
    SKIP = "skip"


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """How a write mode compares rows.

    :param scope: The stored rows that the load answers for. With None it answers only for the keys that it brings.
    :param covered: Without a `scope`, the stored rows that are gone unless the load brings their keys.
    :param removal: What becomes of a row that is gone.
    :param mends: Whether `newest_by` counts only for the protected keys, since the source is right about all others.
    :param newest_by: A stored row with a higher value in this column stays.
    :param null_ties: Whether an incoming row with no `newest_by` ties with any stored row, as a tombstone does.
    :param protected_keys: A table of the keys whose stored rows stay, unless `newest_by` is higher in the new ones.
    :param cleared: Stored columns that this load does not bring, and that go back to their defaults.
    :param ignored: Columns that may differ without making the row a changed one.
    :param always_differs: Whether every row counts as a changed one, whatever its values.
    :param new_versions: Whether a changed row becomes a new row beside the stored one.
    """

    key: tuple[str, ...]
    scope: Scope | None
    covered: Scope | None = None
    removal: Removal = DELETION
    mends: bool = False
    null_ties: bool = False
    newest_by: str | None = None
    cursor_format: str | None = None
    protected_keys: sql.Identifier | None = None
    cleared: Sequence[str] = ()
    ignored: Sequence[str] = ()
    always_differs: bool = False
    new_versions: bool = False


_COMPARE = """
CREATE TEMPORARY TABLE {changes} ON COMMIT DROP AS
SELECT * FROM (
  SELECT CASE
      WHEN incoming.{order} IS NULL THEN CASE WHEN {is_protected} THEN 'skip' ELSE 'delete' END
      WHEN stored.{first_key} IS NULL THEN CASE WHEN {is_protected} THEN 'skip' ELSE 'insert' END
      WHEN NOT {wins} THEN 'skip'
      WHEN NOT {is_same} THEN 'update'
      WHEN {lacks_row_id} THEN 'link'
      ELSE 'unchanged' END AS _flows_action, {values}
  FROM {rows} AS incoming {join} AS stored ON {same_key} {join_protected}) AS _
WHERE {is_kept}"""


class Changes:
    """The result of a comparison, in a temporary table that has an action and the incoming values for each key.

    For a table with child tables it also maps each incoming row id to the id under which the row is stored.
    """

    def __init__(self, table: StoredTable, rows: StagedRows, comparison: Comparison) -> None:
        self.comparison = comparison
        self.has_row_ids = any(column.name == ROW_ID and column.indexed for column in rows.planned)
        self._table = table
        self._rows = rows
        self._connection = rows.connection
        self._changes = temporary_table()
        self._compare()
        if comparison.covered:
            self._add_gone(comparison.covered & comparison.removal.remaining)
        self.counts = self._count()

    def count(self, *actions: Action) -> int:
        return sum(self.counts[action] for action in actions)

    def stored_rows(self, *actions: Action) -> Scope:
        """Return the stored rows whose keys have one of these actions."""
        key = self.comparison.key
        return Scope.among(key, self._select(column_list(key), actions), self.count(*actions))

    def incoming_rows(self, *actions: Action) -> StagedRows:
        relation = sql.SQL("({})").format(self._select(self._final_values(), actions))
        return replace(self._rows, relation=relation, count=self.count(*actions))

    def row_ids(self) -> sql.Composable:
        """Return a SELECT of the incoming id and the stored id of each row whose children this load answers for."""
        values = sql.SQL("{} AS incoming_id, {} AS stored_id").format(sql.Identifier(ROW_ID), self._final_row_id())
        return self._select(values, [action for action in Action if action not in (Action.DELETE, Action.SKIP)])

    def skip(self, action: Action, among: StagedRows | None = None, columns: Sequence[str] = ()) -> None:
        """Leave alone the rows that have this action: all of them, or those that are `among` others in `columns`."""
        if not self.counts[action]:
            return
        template = "UPDATE {changes} SET _flows_action = 'skip' WHERE _flows_action = {action}"
        if among:
            template += " AND ({columns}) IN (SELECT {columns} FROM {among} AS _)"
        with joins_planned(self._connection, by_index=False):
            skipped = execute(
                self._connection,
                template,
                changes=self._changes,
                action=sql.Literal(action.value),
                columns=column_list(columns),
                among=among.relation if among else sql.SQL(""),
            ).rowcount
        self.counts[action] -= skipped
        self.counts[Action.SKIP] += skipped

    def update(self, action: Action, columns: Sequence[str], cleared: Sequence[str] = ()) -> None:
        """Give the stored rows that have this action their incoming values in `columns`."""
        rows = self.incoming_rows(action)
        if not rows.count:
            return
        settings = [sql.SQL("{0} = incoming.{0}").format(sql.Identifier(name)) for name in columns]
        settings += [sql.SQL("{} = DEFAULT").format(sql.Identifier(name)) for name in cleared]
        template = "UPDATE {table} AS stored SET {settings} FROM {rows} AS incoming WHERE {same_key}"
        if self.comparison.new_versions:
            template += " AND stored.valid_to IS NULL"
        stored_rows = self.stored_rows(action)
        if self._table.has_unique_key(self.comparison.key):
            # An update visits the key's index anyway, and a hash join would visit it in a random order.
            stored_rows = replace(stored_rows, lookups=1)
        with joins_planned(self._connection, by_index=prefers_index(self._connection, self._table, stored_rows)):
            updated = execute(
                self._connection,
                template,
                table=self._table.name.identifier,
                settings=sql.SQL(", ").join(settings),
                rows=rows.relation,
                same_key=self._same_key(),
            ).rowcount
        if self._table.row_security and updated < rows.count:
            raise refused_by_policy(self._table)

    def note_changed_children(self, children: "Changes") -> None:
        """Count a row as changed when its rows in a child table have changed."""
        changed = [action for action in Action if action is not Action.UNCHANGED]
        if not (self.count(Action.UNCHANGED) and children.count(*changed)):
            return
        with joins_planned(self._connection, by_index=False):
            marked = execute(
                self._connection,
                """UPDATE {changes} SET _flows_action = 'children changed'
                   WHERE _flows_action = 'unchanged' AND _flows_stored_id IN ({parents})""",
                changes=self._changes,
                parents=children._select(sql.Identifier(PARENT_ROW_ID), changed),
            ).rowcount
        self.counts[Action.UNCHANGED] -= marked
        self.counts[Action.CHILDREN_CHANGED] += marked

    def _compare(self) -> None:
        comparison, key = self.comparison, self.comparison.key
        stored_rows = comparison.scope or Scope(columns=key, lookups=self._rows.count)
        by_index = prefers_index(self._connection, self._table, stored_rows)
        if comparison.scope is None:
            versions = comparison.removal.remaining if comparison.new_versions else WHOLE_TABLE
            join = sql.SQL("LEFT JOIN ({})").format(versions.select(self._table.name))
        else:
            # OFFSET 0 has the scope's lookups planned apart from the join, which cannot be a loop.
            template = "FULL JOIN ({} OFFSET 0)" if by_index else "FULL JOIN ({})"
            join = sql.SQL(template).format(comparison.scope.select(self._table.name))
        is_protected: sql.Composable = sql.SQL("false")
        join_protected: sql.Composable = sql.SQL("")
        if comparison.protected_keys:
            is_protected = sql.SQL("{} IS NOT NULL").format(sql.Identifier("protected", key[0]))
            join_protected = sql.SQL("LEFT JOIN {} AS protected ON ({}) = ({})").format(
                comparison.protected_keys, column_list(key, "protected"), sql.SQL(", ").join(map(_either_side, key))
            )
        in_order = self._rows.lie_in_order_like(self._table, key[0])
        with joins_planned(self._connection, by_index=by_index, in_order=in_order):
            execute(
                self._connection,
                _COMPARE,
                changes=self._changes,
                order=sql.Identifier(ORDER),
                first_key=sql.Identifier(key[0]),
                is_protected=is_protected,
                wins=self._incoming_wins(is_protected),
                is_same=self._is_same(),
                lacks_row_id=sql.SQL("stored._row_id IS NULL" if self.has_row_ids else "false"),
                values=self._compared_values(),
                rows=self._rows.relation,
                join=join,
                same_key=self._same_key(),
                join_protected=join_protected,
                # The children of an unchanged row may have changed, so their comparison needs its id.
                is_kept=sql.SQL("true" if self.has_row_ids else "_flows_action <> 'unchanged'"),
            )

    def _add_gone(self, covered: Scope) -> None:
        key = self.comparison.key
        template = """INSERT INTO {changes} (_flows_action, _flows_is_incoming, {key})
                      SELECT 'delete', false, {key} FROM ({stored}) AS stored
                      WHERE NOT EXISTS (SELECT FROM {keys} AS incoming WHERE {same_key})"""
        with joins_planned(self._connection, by_index=prefers_index(self._connection, self._table, covered)):
            stored = covered.select(self._table.name, key)
            if covered.lookups is not None:  # Finding these rows and joining them each want a plan of their own.
                found = temporary_table()
                create = "CREATE TEMPORARY TABLE {found} ON COMMIT DROP AS {stored}"
                execute(self._connection, create, found=found, stored=stored)
                stored = sql.SQL("TABLE {}").format(found)
        kept = [each for each in (self._rows.relation, self.comparison.protected_keys) if each]
        keys = (sql.SQL("SELECT {} FROM {} AS _").format(column_list(key), each) for each in kept)
        with joins_planned(self._connection, by_index=False):
            execute(
                self._connection,
                template,
                changes=self._changes,
                key=column_list(key),
                stored=stored,
                keys=sql.SQL("({})").format(sql.SQL(" UNION ALL ").join(keys)),
                same_key=self._same_key(),
            )

    def _count(self) -> Counter[Action]:
        template = "SELECT _flows_action, _flows_is_incoming, count(*) FROM {changes} GROUP BY 1, 2"
        counts: Counter[Action] = Counter()
        incoming = 0
        for action, came, rows in execute(self._connection, template, changes=self._changes):
            counts[Action(action)] += rows
            incoming += rows if came else 0
        counts[Action.UNCHANGED] += self._rows.count - incoming
        return counts

    def _compared_values(self) -> sql.Composable:
        key = self.comparison.key
        values: list[sql.Composable] = [
            sql.SQL("incoming.{} IS NOT NULL AS _flows_is_incoming").format(sql.Identifier(ORDER))
        ]
        for name in self._rows.columns:
            value = _either_side(name) if name in key else sql.Identifier("incoming", name)
            values.append(sql.SQL("{} AS {}").format(value, sql.Identifier(name)))
        if self.has_row_ids:
            values.append(sql.SQL("stored._row_id AS _flows_stored_id"))
        return sql.SQL(", ").join(values)

    def _incoming_wins(self, is_protected: sql.Composable) -> sql.Composable:
        """Return whether the incoming row is at least as new as the stored one. A null `newest_by` is the oldest."""
        wins_a_tie = sql.SQL("(NOT {})").format(is_protected)
        newest_by, text_format = self.comparison.newest_by, self.comparison.cursor_format
        if not newest_by:
            return wins_a_tie
        template = (
            "(CASE WHEN {new} IS NOT DISTINCT FROM {old} THEN {tie} ELSE coalesce({new} > {old}, {old} IS NULL) END)"
        )
        if self.comparison.null_ties:
            template = f"(CASE WHEN {{new}} IS NULL THEN {{tie}} ELSE {template} END)"
        if self.comparison.mends:
            template = f"({{tie}} OR {template})"
        return sql.SQL(template).format(
            new=self._rows.sort_value("incoming", newest_by, text_format),
            old=self._rows.sort_value("stored", newest_by, text_format),
            tie=wins_a_tie,
        )

    def _is_same(self) -> sql.Composable:
        if self.comparison.always_differs:
            return sql.SQL("false")
        skipped = {*self.comparison.key, *self.comparison.ignored, *([ROW_ID] if self.has_row_ids else [])}
        compared = [column for column in self._rows.planned if column.name not in skipped]
        # A cleared column that has a default never becomes null, so it would make the row differ in every load.
        nulled = [name for name in self.comparison.cleared if not self._table.columns[name].has_default]
        conditions = [
            *map(_is_same_value, compared),
            *(sql.SQL("{} IS NULL").format(sql.Identifier("stored", name)) for name in nulled),
        ]
        return sql.SQL("({})").format(sql.SQL(" AND ").join(conditions or [sql.SQL("true")]))

    def _same_key(self) -> sql.Composable:
        key = self.comparison.key
        return sql.SQL("({}) = ({})").format(column_list(key, "stored"), column_list(key, "incoming"))

    def _final_values(self) -> sql.Composable:
        return sql.SQL(", ").join(
            sql.SQL("{} AS _row_id").format(self._final_row_id())
            if name == ROW_ID and self.has_row_ids
            else sql.Identifier(name)
            for name in self._rows.columns
        )

    def _final_row_id(self) -> sql.Composable:
        """A stored row keeps its id, so that its children can stay. A new version gets the incoming one."""
        kept = "coalesce(_flows_stored_id, _row_id)"
        if self.comparison.new_versions:
            return sql.SQL(f"CASE _flows_action WHEN 'update' THEN _row_id ELSE {kept} END")
        return sql.SQL(kept)

    def _select(self, values: sql.Composable, actions: Sequence[Action]) -> sql.Composable:
        listed = sql.SQL(", ").join(sql.Literal(action.value) for action in actions)
        return sql.SQL("SELECT {} FROM {} WHERE _flows_action IN ({})").format(values, self._changes, listed)


def _is_same_value(column: PlannedColumn) -> sql.Composable:
    """Equal is not enough: 1.0 is not 1.00, a collation may ignore case, and json has no `=` at all."""
    type_ = base_type(column.type)
    if type_ == "numeric":
        template = "({old}, scale({old})) IS NOT DISTINCT FROM ({new}, scale({new}))"
    elif type_ in TYPES_WITH_EXACT_EQUALITY:
        template = "{old} IS NOT DISTINCT FROM {new}" + ' COLLATE "C"' * is_text(type_)
    else:
        template = "record_image_eq(ROW({old}), ROW({new}))"  # This compares bytes, and is several times slower.
    # The cast takes a value of a domain down to its base type, which is what the staging table has.
    old = sql.SQL("CAST({} AS {})").format(sql.Identifier("stored", column.name), sql.SQL(column.type))
    return sql.SQL(template).format(old=old, new=sql.Identifier("incoming", column.name))


def _either_side(key_column: str) -> sql.Composable:
    return sql.SQL("coalesce(incoming.{0}, stored.{0})").format(sql.Identifier(key_column))
