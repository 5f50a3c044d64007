"""Turns a page into the batches that are loaded."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import pyarrow as pa

from airflow_provider_flows.formats.exact_json import encode
from airflow_provider_flows.formats.rows import as_json_records
from airflow_provider_flows.http.redaction import Secrets
from airflow_provider_flows.normalize.arrow import columns_of, table_of, text_bytes
from airflow_provider_flows.normalize.batches import BadRow, Records
from airflow_provider_flows.sources.rest.content import Batch, row_count, take_rows
from airflow_provider_flows.sources.rest.page import Page

#: Gives the columns that go on this many rows.
ExtraColumns = Callable[[int], pa.Table]

_HOLDS_CREDENTIAL = "it holds a credential, which is never stored (`records` can leave the field out)"


def batches_of(
    page: Page, secrets: Secrets, extra_columns: ExtraColumns | None, rows_before: int, *, raw: bool
) -> Iterator[Batch]:
    """Yield a page's records. One that holds a credential can be neither stored nor altered, so it is a bad row.

    :param raw: Whether records are stored whole, so that the rows of a table have to become JSON.
    """
    for batch in _own_batches(page):
        if isinstance(batch, BadRow):
            record = batch.record and secrets.scrub_data(batch.record.encode()).decode()
            yield replace(batch, reason=secrets.scrub(batch.reason), record=record)
        else:
            masked = _masked_rows(batch, secrets)
            for index, record in masked.items():
                yield BadRow(f"record {rows_before + index + 1:,}", None, None, _HOLDS_CREDENTIAL, record)
            kept = take_rows(batch, [i for i in range(row_count(batch)) if i not in masked]) if masked else batch
            if row_count(kept) or isinstance(kept, pa.Table):  # A header without rows still names the columns.
                yield _with_columns(
                    as_json_records(kept) if raw and isinstance(kept, pa.Table) else kept, extra_columns
                )
        rows_before += row_count(batch)


def _own_batches(page: Page) -> Iterator[Batch]:
    if page.content is not None and page.is_selected:
        yield from page.content
    else:
        yield from (batch for batch in page.content or () if isinstance(batch, BadRow))
        yield Records(page.records, types=page.types)


def _masked_rows(batch: Records | pa.Table, secrets: Secrets) -> dict[int, str]:
    """Return the masked text of each row that holds a credential, by its index."""
    if isinstance(batch, Records):
        text = encode(batch.items)
    else:
        text = b"\n".join(text_bytes(values) for field, values in columns_of(batch) if field.type == pa.string())
    if secrets.scrub_data(text) == text:
        return {}
    records = map(bytes, (batch if isinstance(batch, Records) else as_json_records(batch)).items)
    pairs = ((record, secrets.scrub_data(record)) for record in records)
    return {index: masked.decode() for index, (record, masked) in enumerate(pairs) if masked != record}


def _with_columns(batch: Records | pa.Table, extra_columns: ExtraColumns | None) -> Records | pa.Table:
    if extra_columns is None:
        return batch
    rows = row_count(batch)
    if isinstance(batch, Records):
        return replace(batch, extra_columns=extra_columns(rows))
    return table_of(columns_of(batch) + columns_of(extra_columns(rows)), rows)
