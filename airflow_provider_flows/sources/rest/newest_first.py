"""`Incremental(order="desc")`: a feed that cannot be asked for a range is read only as far as the range's start."""

from collections.abc import Collection, Iterable, Iterator
from datetime import date, datetime, timedelta

import pyarrow as pa

from airflow_provider_flows.errors import DataError
from airflow_provider_flows.incremental import MICROSECOND, Watermark, to_instant
from airflow_provider_flows.log import quote_value
from airflow_provider_flows.normalize.arrow import as_text
from airflow_provider_flows.normalize.batches import BadRow, Records
from airflow_provider_flows.normalize.flatten import flatten
from airflow_provider_flows.normalize.naming import NameStyle, Path, lies_within, natural_name, path_of
from airflow_provider_flows.sources.rest.content import Batch, take_rows
from airflow_provider_flows.sources.rest.shifts import SourceShifted
from airflow_provider_flows.sources.watermarks import IncrementalRun
from airflow_provider_flows.sources.windows import Bound, Window, shifted

# The cursor's last value so far, and whether a value has been lower than the one before it.
Descent = tuple[str | None, bool]


class CursorField:
    """Reads the cursor from a source's batches, before they are normalized.

    :param names: What the cursor's column is called before the steps.
    """

    def __init__(self, run: IncrementalRun, names: Collection[str], style: NameStyle) -> None:
        self.incremental = run.incremental
        self.is_backfill = run.backfill is not None
        self._names = names
        self._style = style

    def texts(self, batch: Records | pa.Table) -> list[str | None]:
        texts: list[str | None] = []
        for table in flatten([batch], keep_whole=self._lies_aside):
            column = next((name for name in table.column_names if self._name_of(name) in self._names), None)
            texts += as_text(table[column]).to_pylist() if column else [None] * table.num_rows
        return texts

    def parse(self, text: str) -> Watermark:
        try:
            return self.incremental.parse(text)
        except ValueError:
            raise DataError(
                f"The cursor {self.incremental.cursor!r} has the value {quote_value(text)}, which order='desc' cannot "
                "compare. Set `format` to the way in which the API writes it."
            ) from None

    def rank(self, value: Watermark) -> tuple[bool, object]:
        return (True, to_instant(value, self.incremental.zone)) if isinstance(value, date) else (False, value)

    def _name_of(self, field_id: str) -> str:
        return natural_name(path_of(field_id) or (field_id,), self._style)

    def _lies_aside(self, path: Path) -> bool:
        field = natural_name(path, self._style)
        return not any(lies_within(name, field) for name in self._names)


class NewestFirst:
    """Follows the cursor down through the pages of one slice.

    :param window: The range that is wanted, as a request would state it.
    """

    def __init__(self, cursor: CursorField, window: Window, descent: Descent | None) -> None:
        self.descent: Descent = descent or (None, False)
        self._cursor = cursor
        self._start = self._parse_bound(window.start)
        self._end = self._parse_bound(window.end) if cursor.is_backfill else None

    @property
    def has_passed_start(self) -> bool:
        """Equal values prove no order, so it takes a lower one too."""
        last, has_fallen = self.descent
        return has_fallen and last is not None and self._is_before_start(self._cursor.parse(last))

    def follow(self, batches: Iterable[Batch], label: str) -> None:
        """Raise unless the rows of a page go on downwards."""
        (last, has_fallen), is_first_row = self.descent, True
        lowest = None if last is None else self._cursor.rank(self._cursor.parse(last))
        for batch in batches:
            texts = [] if isinstance(batch, BadRow) else self._cursor.texts(batch)
            for text in filter(None, texts):
                rank = self._cursor.rank(self._cursor.parse(text))
                if lowest is not None and rank > lowest:
                    # New rows at the front can push those of one page onto the next, and a retry gets past that.
                    raise (SourceShifted if is_first_row and has_fallen else DataError)(
                        f"{label} is not in the order newest first: {self._cursor.incremental.cursor!r} rises from "
                        f"{quote_value(last)} to {quote_value(text)}. Nothing was written. Have the API sort by it, "
                        "descending, or leave out order='desc'."
                    )
                has_fallen |= lowest is not None and rank < lowest
                last, lowest, is_first_row = text, rank, False
        self.descent = last, has_fallen

    def within_range(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            if isinstance(batch, BadRow) or (self._start is None and self._end is None):
                yield batch
                continue
            texts = enumerate(self._cursor.texts(batch))
            wanted = [index for index, text in texts if not text or self._is_wanted(self._cursor.parse(text))]
            if wanted or isinstance(batch, pa.Table):
                yield take_rows(batch, wanted)

    def _is_wanted(self, value: Watermark) -> bool:
        is_too_new = self._is_comparable(value, self._end) and not self._is_below(value, self._end)
        return not (is_too_new or self._is_before_start(value))

    def _is_before_start(self, value: Watermark) -> bool:
        if type(value) is date:  # A date stands for any time of its day.
            value = shifted(datetime.fromisoformat(value.isoformat()), timedelta(days=1) - MICROSECOND)
        return self._is_below(value, self._start)

    def _is_below(self, value: Watermark, bound: Watermark | None) -> bool:
        rank = self._cursor.rank
        return bound is not None and self._is_comparable(value, bound) and rank(value) < rank(bound)

    @staticmethod
    def _is_comparable(value: Watermark, bound: Watermark | None) -> bool:
        """A number beside a time fails the load later, with advice."""
        return bound is not None and isinstance(value, date) == isinstance(bound, date)

    def _parse_bound(self, bound: Bound | None) -> Watermark | None:
        return None if bound is None else self._cursor.parse(str(bound))
