"""Steps: what happens to rows between their source and their table.

DAG files import this module, so each step loads its Arrow code only when it runs.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

from airflow_provider_flows.errors import ConfigError

if TYPE_CHECKING:
    import pyarrow as pa

    from airflow_provider_flows.records.rejects import Rejects


class Step(ABC):
    """Works on each row alone, so its result never depends on where batches split.

    Every batch of a load reaches a step with the same schema, whose columns are described in `records.source`.
    Its last column, `spool.POSITION`, stays with the rows.
    """

    @property
    @abstractmethod
    def reads(self) -> tuple[str, ...]:
        """The columns that must exist."""

    @abstractmethod
    def apply(self, batch: pa.Table, rejects: Rejects) -> pa.Table: ...


@dataclass(frozen=True, init=False)
class Hash(Step):
    """Adds `into`: the SHA-256, in hex, of a column's source text, or of a compact JSON array of several."""

    columns: tuple[str, ...]
    into: str

    def __init__(self, *columns: str, into: str) -> None:
        if not columns:
            raise ConfigError("Hash needs at least one column, as in Hash('order_id', into='id').")
        object.__setattr__(self, "columns", columns)
        object.__setattr__(self, "into", into)

    @property
    def reads(self) -> tuple[str, ...]:
        return self.columns

    def apply(self, batch: pa.Table, rejects: Rejects) -> pa.Table:
        from airflow_provider_flows.records.hashing import with_hash

        return with_hash(batch, self.columns, self.into)
