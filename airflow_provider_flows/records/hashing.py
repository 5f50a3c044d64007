"""The `Hash` step. Stored keys depend on its result, so that never changes."""

from collections.abc import Sequence
from hashlib import sha256

import msgspec
import pyarrow as pa

from airflow_provider_flows.records.arrays import as_text, with_column
from airflow_provider_flows.records.source import typed_field


def with_hash(batch: pa.Table, columns: Sequence[str], into: str) -> pa.Table:
    """One null gives null. Several columns are hashed as an array of strings and nulls: `["7","a",null]`."""
    texts = [as_text(batch[column]) for column in columns]
    if len(texts) == 1:
        inputs = texts[0].cast(pa.binary()).to_pylist()
    else:
        inputs = map(msgspec.json.encode, zip(*(text.to_pylist() for text in texts), strict=True))
    digests = [None if data is None else sha256(data).hexdigest() for data in inputs]
    return with_column(batch, typed_field(into, "text"), pa.array(digests, pa.string()))
