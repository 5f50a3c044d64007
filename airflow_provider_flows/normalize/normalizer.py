"""From a source's batches to the rows of a table and of its child tables: flattened, named, typed and spooled."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass, field, replace

import pyarrow as pa

from airflow_provider_flows.errors import DataError
from airflow_provider_flows.log import Progress
from airflow_provider_flows.normalize.batches import ALL_TEXT, BadRow, Records, cell_format
from airflow_provider_flows.normalize.children import array_elements, names_inside, with_lone_elements_as_arrays
from airflow_provider_flows.normalize.drift import fields_of_null_objects, object_paths, refuse_changing_keys
from airflow_provider_flows.normalize.excerpts import errors_without_excerpts, without_excerpts
from airflow_provider_flows.normalize.flatten import flatten
from airflow_provider_flows.normalize.naming import (
    INDEX,
    PARENT_ROW_ID,
    ROW_ID,
    NameStyle,
    Path,
    assign_names,
    lies_within,
    natural_name,
    path_of,
)
from airflow_provider_flows.normalize.null_values import apply_null_values
from airflow_provider_flows.normalize.rejects import Rejects
from airflow_provider_flows.normalize.spool import SourceSpool, Spool

log = logging.getLogger(__name__)

# Runs a load's steps over the spooled rows, given each field's stored name.
ApplySteps = Callable[[Spool, Mapping[str, str], Rejects], Iterable[pa.Table]]


@dataclass(frozen=True, kw_only=True)
class Target:
    """What the normalize stage needs to know of the table that the rows are bound for.

    :param stored_names: The column that each field was given by earlier loads.
    :param reserved_names: The columns that the provider adds, which no field may get.
    :param columns_for_steps: The columns that the steps read.
    :param hides_values: Whether a step hides a field, whose values must then be stored nowhere.
    :param adds_columns: Whether a new field gets a new column.
    :param pinned_columns: The columns that `types=` names.
    :param json_columns: The columns whose fields stay whole and are not flattened.
    :param text_columns: The columns that are stored as text whatever their values look like.
    :param expected_types: The type of each column that is pinned to, or stored as, something other than text.
    :param children: The arrays that become child tables, by stored name, or True for all.
    :param stored_children: The columns whose arrays earlier loads put in child tables.
    :param keeps_arrays: Whether an array that becomes a child table also stays a column.
    :param child: Gives the target for the child table of a column.
    """

    name: str
    name_style: NameStyle
    stored_names: Mapping[str, str]
    reserved_names: Sequence[str]
    key: Sequence[str]
    null_values: Sequence[str]
    columns_for_steps: frozenset[str]
    hides_values: bool
    adds_columns: bool
    pinned_columns: frozenset[str]
    json_columns: frozenset[str]
    text_columns: frozenset[str]
    expected_types: Mapping[str, str]
    children: bool | tuple[str, ...]
    stored_children: Sequence[str]
    keeps_arrays: bool
    child: Callable[[str], "Target"]

    @property
    def listed_children(self) -> tuple[str, ...]:
        return () if isinstance(self.children, bool) else self.children

    def keeps_whole(self, path: Path) -> bool:
        name = natural_name(path, self.name_style)
        is_child = name in self.listed_children or (self.children is True and name in self.stored_children)
        return is_child or name in self.json_columns


@dataclass(frozen=True)
class NormalizedTable:
    """The rows for one table.

    :param columns: The stored name of each of the spool's columns that is to be written.
    :param names: The stored name of each of the source's fields, before any step.
    :param rows_read: The source's rows, with those that were rejected or filtered out.
    :param filtered_out: For a merge, the key and the version of each row that a `Filter` step left out.
    :param tombstones: The key and the version of each record that `deleted_when` is true of.
    :param unsent: The fields that earlier loads had and this one lacks, and that no column of the table would show
        to be missing: those that steps got as nulls, and arrays with a child table.
    :param children: The rows of each child table, by column. Row ids count from 1, until the load shifts them.
    """

    spool: Spool
    columns: Mapping[str, str]
    names: Mapping[str, str]
    rejects: Rejects
    rows_read: int
    unsent: tuple[str, ...] = ()
    children: Mapping[str, "NormalizedTable"] = field(default_factory=dict)
    filtered_out: Spool | None = None
    tombstones: Spool | None = None


class Normalizer:
    """Holds one load's rows on disk. Their files close with `resources`.

    :param refuses_new_lists: Whether an XML element that stored rows have once may not begin to repeat.
    """

    def __init__(
        self, resources: ExitStack, rejects: Rejects, *, loose_names: bool, refuses_new_lists: bool = False
    ) -> None:
        self._resources = resources
        self._rejects = rejects
        self._loose_names = loose_names
        self._refuses_new_lists = refuses_new_lists
        self._source_rows = self._new_spool()
        self._unsent_fields: set[str] = set()
        self._is_xml = False

    def read(self, batches: Iterable[Records | pa.Table | BadRow], target: Target, progress: Progress | None) -> None:
        """Flatten and spool every batch, and so learn the types of the columns."""
        # Only all rows together show which fields hold arrays, so with `children=True` or XML the pages may be
        # needed again.
        pages = self._resources.enter_context(closing(SourceSpool[Records]()))
        has_every_batch = True

        def good_batches() -> Iterator[Records | pa.Table]:
            nonlocal has_every_batch
            for batch in batches:
                if isinstance(batch, BadRow):
                    self._rejects.add(_without_values(batch) if target.hides_values else batch)
                    continue
                if isinstance(batch, pa.Table) and not self._loose_names:
                    # Only its response shows that an endpoint without a `format` gives cells under a header.
                    self._loose_names = bool(batch.num_columns and cell_format(batch.field(0)))
                self._is_xml |= isinstance(batch, Records) and ALL_TEXT in (batch.types or ())
                if isinstance(batch, Records) and (target.children is True or self._is_xml):
                    pages.add(batch)
                else:
                    has_every_batch = False
                yield batch

        with errors_without_excerpts() if target.hides_values else nullcontext():
            self._source_rows = self._flatten(good_batches(), target, progress=progress)
        if has_every_batch:
            self._source_rows = self._with_whole_arrays(self._source_rows, pages, target)

    def normalize(self, target: Target, apply_steps: ApplySteps | None) -> NormalizedTable:
        """Name the columns, run the steps and split off the child tables. It can be called again for a new target."""
        spool, rejects = self._source_rows, self._rejects.fork()
        rows_read = spool.rows + len(rejects.rows)
        _add_fields_of_null_objects(spool, target)
        if apply_steps and spool.rows and not self._loose_names:
            self._add_fields_for_steps(target)
        names = columns = _assign_names(spool, target, loose=self._loose_names)
        unsent = tuple(name for field_id, name in names.items() if field_id in self._unsent_fields)
        if apply_steps and names:
            spool = self._new_spool().extend(apply_steps(spool, names, rejects))
            columns = {name: name for name in spool.profiles}
            if target.hides_values:
                _refuse_unhidden_twins(names, columns, target)
        return self._finish(NormalizedTable(spool, columns, names, rejects, rows_read, unsent), target)

    def _add_fields_for_steps(self, target: Target) -> None:
        """A field that every record of this load lacks is still there, as nulls, for the steps that read it."""
        for field_id, name in target.stored_names.items():
            is_read = any(lies_within(column, name) for column in target.columns_for_steps)
            if is_read and field_id not in self._source_rows.profiles:
                self._source_rows.profile(field_id)
                self._unsent_fields.add(field_id)

    def _flatten(
        self,
        batches: Iterable[Records | pa.Table],
        target: Target,
        arrays: Collection[Path] = (),
        progress: Progress | None = None,
    ) -> Spool:
        spool = self._new_spool()

        def keeps_whole(path: Path) -> bool:
            was_list = self._is_xml and target.expected_types.get(natural_name(path, target.name_style)) == "jsonb"
            return was_list or path in arrays or target.keeps_whole(path)

        def is_pinned(field_id: str) -> bool:
            return natural_name(path_of(field_id) or (), target.name_style) in target.json_columns

        for flat in flatten(batches, keeps_whole):
            batch = with_lone_elements_as_arrays(flat, is_pinned) if self._is_xml else flat
            spool.add(apply_null_values(batch, target.null_values))
            if progress:
                progress.advance(batch.num_rows)
        return spool

    def _with_whole_arrays(self, spool: Spool, pages: Iterable[Records], target: Target) -> Spool:
        """Flatten the pages again if a field has arrays in some records and other values in the rest."""
        objects, mixed = object_paths(spool.profiles), set()
        for field_id, profile in spool.profiles.items():
            path = path_of(field_id)
            if not path or natural_name(path, target.name_style) in target.pinned_columns:
                continue
            if profile.has_arrays and (profile.type != "jsonb" or path in objects):
                mixed.add(path)
        return self._flatten(pages, target, mixed) if mixed else spool

    def _finish(self, table: NormalizedTable, target: Target) -> NormalizedTable:
        """Compare the named rows with the stored table, and split off their children."""
        if self._is_xml and self._refuses_new_lists:
            _refuse_new_lists(table, target)
        if target.adds_columns:
            written = set(table.columns.values()) - target.pinned_columns
            new = [each for each, name in table.names.items() if name in written and each not in target.stored_names]
            refuse_changing_keys(target.name, target.stored_names, table.names, new, target.name_style)
        for column, name in table.columns.items():
            profile = table.spool.profiles[column]
            if name in target.key and name not in target.text_columns:
                profile.use_as_key(table.spool.column(column))
            if name in target.expected_types:
                profile.expect(target.expected_types[name], table.spool.column(column))
        if target.children and (table.columns or table.spool.rows):
            return self._with_children(table, target)
        return table

    def _with_children(self, table: NormalizedTable, target: Target) -> NormalizedTable:
        arrays = _array_columns(table, target)
        table.spool.number_rows(1)
        children = {name: self._child(table.spool, column, target.child(name)) for column, name in arrays.items()}
        for name in target.stored_children:
            if name not in children:
                children[name] = self._child(table.spool, None, target.child(name))
        present = {*table.names.values(), *table.columns.values()}
        columns = {
            column: name
            for column, name in table.columns.items()
            if name != ROW_ID and (column not in arrays or target.keeps_arrays)
        }
        return replace(
            table,
            columns={**columns, ROW_ID: ROW_ID},
            unsent=(*table.unsent, *(name for name in target.stored_children if name not in present)),
            children=children,
        )

    def _child(self, parents: Spool, column: str | None, target: Target) -> NormalizedTable:
        """Make rows of the elements of a column's arrays. A child table with no `column` in this load has none."""
        spool = self._flatten(array_elements(parents, column) if column else (), target)
        if column and (target.children is True or self._is_xml):
            spool = self._with_whole_arrays(spool, array_elements(parents, column), target)
        for link in (PARENT_ROW_ID, INDEX):
            spool.profile(link).observe(pa.field(link, pa.int64()), pa.arange(0, 0))
        _add_fields_of_null_objects(spool, target)
        names = _assign_names(spool, target, loose=False)
        # Leaving out a child row would make its parent wrong, so none is set aside.
        rejects = Rejects(0, lambda row: f"element {row + 1:,} of {target.name}")
        return self._finish(NormalizedTable(spool, names, names, rejects, spool.rows), target)

    def _new_spool(self) -> Spool:
        return self._resources.enter_context(Spool())


def _without_values(row: BadRow) -> BadRow:
    """A row that could not be read has no fields, so a hidden value may be anywhere in it."""
    return replace(row, value=None, reason=without_excerpts(row.reason), record=None)


def _refuse_unhidden_twins(names: Mapping[str, str], written: Collection[str], target: Target) -> None:
    """When a source renames `email` to `Email`, that becomes `email_2`, which a step that hides `email` would miss."""
    for field_id, name in names.items():
        natural = natural_name(path_of(field_id) or (name,), target.name_style)
        if natural in target.columns_for_steps and name not in target.columns_for_steps and name in written:
            raise DataError(
                f"The source has a second field that is named like {natural!r}. As the column {name!r}, it would pass "
                f"the steps in the clear. Nothing was written. Give {name!r} a step too, such as Hash or Rename."
            )


def _refuse_new_lists(table: NormalizedTable, target: Target) -> None:
    """XML writes a list of one as a single value. The rows that were stored so would have it in other columns."""
    objects = object_paths(target.stored_names)
    named = {*target.pinned_columns, *target.listed_children, *target.stored_children}
    for column, name in table.columns.items():
        stored_type = "text" if name in target.text_columns else target.expected_types.get(name)
        if not table.spool.profiles[column].has_arrays or name in named or stored_type == "jsonb":
            continue
        if stored_type or any(path_of(each) in objects for each, own in table.names.items() if own == name):
            raise DataError(
                f"The XML element {name!r} now repeats, but the rows in {target.name} have it as a single value. "
                f"Nothing was written. Say that it is a list, in `children` or with types={{{name!r}: 'jsonb'}}, and "
                "load the stored rows again, such as into a new table."
            )


def _add_fields_of_null_objects(spool: Spool, target: Target) -> None:
    for field_id in fields_of_null_objects(spool.profiles, target.stored_names):
        spool.profile(field_id)


def _assign_names(spool: Spool, target: Target, *, loose: bool) -> dict[str, str]:
    objects = object_paths([*target.stored_names, *spool.profiles])
    reserved = [*target.reserved_names, ROW_ID] if target.children else target.reserved_names
    fields = [
        field_id
        for field_id, profile in spool.profiles.items()
        # A null in the place of an object is no column of its own.
        if (profile.type or path_of(field_id) not in objects) and not (target.children and field_id == ROW_ID)
    ]
    return assign_names(fields, target.stored_names, target.name_style, reserved=reserved, loose=loose)


def _array_columns(table: NormalizedTable, target: Target) -> dict[str, str]:
    """Return those of `table.columns` that become child tables."""
    types = {name: table.spool.profiles[column].type for column, name in table.columns.items()}
    arrays = {column: name for column, name in table.columns.items() if _is_child(name, types[name], target)}
    for listed in target.listed_children:
        if not any(lies_within(listed, name) for name in (*target.stored_children, *arrays.values())):
            present = ", ".join(name for name, type_ in types.items() if type_ == "jsonb") or "none"
            log.warning("children= names %r, which no row of %s has. Its arrays are: %s.", listed, target.name, present)
    return arrays


def _is_child(name: str, type_: str | None, target: Target) -> bool:
    was_child = name in target.stored_children
    if target.children is True:
        return (type_ == "jsonb" and name not in target.pinned_columns) or (type_ is None and was_child)
    if name in target.listed_children:
        return True
    return (type_ == "jsonb" or was_child) and bool(names_inside(name, target.listed_children))
