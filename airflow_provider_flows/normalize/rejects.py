"""Bad rows. They are set aside up to a limit, and the first one past that limit fails the load."""

import copy
from collections.abc import Callable, Collection, Sequence

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_flows.errors import DataError
from airflow_provider_flows.log import quote_value
from airflow_provider_flows.normalize.arrow import as_text, contiguous
from airflow_provider_flows.normalize.batches import POSITION, BadRow
from airflow_provider_flows.normalize.conversion import scalar
from airflow_provider_flows.normalize.naming import replace_nul

MISSING = "the column is a key or NOT NULL, and the value is missing"


class Rejects:
    """The bad rows of one load.

    :param limit: The option `max_bad_rows`.
    :param locate: Describes the place in the source of the row with this `POSITION`.
    """

    def __init__(self, limit: int, locate: Callable[[int], str], rows: Sequence[BadRow] = ()) -> None:
        self.limit = limit
        self.locate = locate
        self.rows = list(rows)
        self._hidden: Collection[str] = ()

    def hiding(self, columns: Collection[str]) -> "Rejects":
        """Return a view that adds to the same rows, but never shows the values of these columns."""
        view = copy.copy(self)
        view._hidden = columns
        return view

    def fork(self) -> "Rejects":
        """Return a copy, for an attempt that may be rolled back."""
        return Rejects(self.limit, self.locate, self.rows)

    def add(self, row: BadRow) -> None:
        if len(self.rows) < self.limit:
            self.rows.append(row)
            return
        place = row.position
        if row.column:
            place += f", column {row.column!r}, value {quote_value(row.value)}"
        if self.limit:
            advice = f"That is more than max_bad_rows={self.limit:,}; fix the source or raise the limit"
        else:
            advice = "Fix the source, or set such rows aside with max_bad_rows"
        raise DataError(f"Bad row at {place}: {row.reason}. Nothing was written. {advice}.")

    def remove(
        self, batch: pa.Table, bad: pa.Array | pa.ChunkedArray, column: str | None, reason: str | Sequence[str]
    ) -> pa.Table:
        """Set aside the rows where `bad` is true and return the others. `reason` is one for all, or one for each."""
        bad = contiguous(bad).fill_null(scalar(False))
        if not bad.true_count:
            return batch
        # One row more than there is room for is enough to fail the load.
        rows = batch.filter(bad).slice(0, self.limit - len(self.rows) + 1)
        cells = {name: as_text(rows[name]).to_pylist() for name in rows.column_names if name != POSITION}
        for index, position in enumerate(rows[POSITION].to_pylist()):
            record = {name: self._shown(name, values[index]) for name, values in cells.items()}
            self.add(
                BadRow(
                    position=self.locate(position),
                    column=column,
                    value=record.get(column),
                    reason=reason if isinstance(reason, str) else reason[index],
                    record=msgspec.json.encode(record).decode(),
                )
            )
        return batch.filter(pc.invert(bad))

    def _shown(self, column: str, value: str | None) -> str | None:
        if value is None:
            return None
        return "***" if column in self._hidden else replace_nul(value)


def row_number(row: int) -> str:
    return f"row {row + 1:,} of the query"


class DiscardedRejects(Rejects):
    """Drops any number of bad rows without a record, where the rows are not being loaded anyway."""

    def __init__(self) -> None:
        super().__init__(0, str)

    def fork(self) -> Rejects:
        return self

    def remove(
        self, batch: pa.Table, bad: pa.Array | pa.ChunkedArray, column: str | None, reason: str | Sequence[str]
    ) -> pa.Table:
        return batch.filter(pc.invert(contiguous(bad).fill_null(scalar(False))))
