"""Values and tables for which the binary COPY has to give way to text."""

import uuid

import pyarrow as pa
import pytest
from airflow.sdk.exceptions import AirflowFailException

from airflow_provider_flows.records.names import field_id
from tests.loading import load


@pytest.mark.parametrize(("value", "unit"), [(2**63 - 1, "us"), (1 - 2**63, "us"), (10**15, "s")])
def test_a_timestamp_that_stands_for_infinity_is_refused(db, value, unit):
    with pytest.raises(AirflowFailException, match="record 2, column at"):
        load(pa.table({field_id("at"): pa.array([0, value], pa.timestamp(unit))}))


def test_an_append_to_a_table_whose_load_id_is_text(db):
    db.execute("CREATE SCHEMA raw; CREATE TABLE raw.t (id bigint, _load_id text)")
    for _ in range(2):
        load([{"id": 1}], write_mode="append", batch="monday")
    [stored] = db.column("SELECT _load_id FROM raw.t")
    assert stored == str(uuid.UUID(stored))
