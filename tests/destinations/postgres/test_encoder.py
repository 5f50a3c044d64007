"""Values that the binary and the CSV form of COPY both have to carry exactly."""

import random
import uuid

import pyarrow as pa
import pytest
from airflow.sdk.exceptions import AirflowFailException

from airflow_provider_flows.normalize.batches import typed_field
from airflow_provider_flows.normalize.naming import field_id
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


def test_narrow_integers_and_floats_keep_their_values(db):
    columns = {
        "a": pa.array([-128, None, 127], pa.int8()),
        "b": pa.array([0, None, 65535], pa.uint16()),
        "c": pa.array([0.1, None, float("-inf")], pa.float32()),
        "d": pa.array([0.1 + 0.2, None, float("nan")]),
    }
    load(pa.table({field_id(name): values for name, values in columns.items()}))
    assert db.column("SELECT t::text FROM raw.t") == [
        "(-128,0,0.1,0.30000000000000004)",
        "(,,,)",
        "(127,65535,-Infinity,NaN)",
    ]


@pytest.mark.parametrize("odd_one", [None, "1234567890123456789.5", "1e1000", "+1", "NaN", "-Infinity"])
def test_a_number_is_stored_as_postgres_would_read_its_text(db, odd_one):
    """Any odd one makes the load go as CSV."""
    chance = random.Random(0)
    texts = ["0", "-0.0", "0e5", "0E-8", ".5", "-.5", "5.", "1.50e1", "1E+3", "1e-999", "9" * 18 + "e999", odd_one]
    for _ in range(4000):
        digits = str(chance.randrange(10 ** chance.randint(1, 18))).zfill(chance.randint(1, 24))
        point, exponent = chance.randint(1, len(digits)), chance.choice(["", f"e{chance.randint(-30, 30):+03}"])
        texts.append(f"{chance.choice(['', '-'])}{digits[:point]}.{digits[point:]}".rstrip(".") + exponent)
    schema = pa.schema([typed_field(field_id("number"), "numeric"), typed_field(field_id("text"), "text")])
    load(pa.table([texts, texts], schema=schema))
    assert db.rows("SELECT * FROM raw.t WHERE number::text IS DISTINCT FROM text::numeric::text") == []
    assert db.value("SELECT count(*) FROM raw.t") == len(texts)


def test_a_real_beside_doubles_gains_no_digits(db):
    load(*(pa.table({field_id("x"): pa.array([0.1], type_)}) for type_ in (pa.float32(), pa.float64())))
    assert db.column("SELECT x::text FROM raw.t") == ["0.1", "0.1"]


def test_text_survives_a_copy_as_csv(db):
    texts = ["", "\\N", "\\.", "a,b", "a\r\nb", "\\", '"', " x ", None]
    load([{"text": text, "ip": "::1"} for text in texts], types={"ip": "inet"}, write_mode="append")
    assert db.column("SELECT text FROM raw.t") == texts


def test_a_row_that_postgres_refuses_is_found_behind_line_breaks_and_bad_rows(db):
    records = [{"n": n, "note": "a\r\nb\nc", "ip": ip} for n, ip in [(1, "::1"), (2, "::1"), ("x", "::1"), (4, "x")]]
    with pytest.raises(AirflowFailException, match="row at record 4, column ip"):
        load([*records, records[0]], types={"ip": "inet", "n": "bigint"}, max_bad_rows=1)


def test_the_lowest_bigint_goes_into_a_numeric_column(db):
    load([{"n": 1.5}])
    load([{"n": -(2**63)}, {"n": 2**63 - 1}])
    assert db.column("SELECT n FROM raw.t ORDER BY 1") == [-(2**63), 2**63 - 1]
