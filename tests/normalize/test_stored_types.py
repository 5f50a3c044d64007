from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest
from airflow.sdk.exceptions import AirflowFailException

from airflow_provider_flows.normalize.naming import field_id
from tests.loading import cells, load


def test_each_kind_of_value_gets_its_type(db):
    load(
        """[{"flag": true, "n": 1, "price": 1.5, "day": "2026-01-02", "local": "2026-01-02T03:04:05",
             "zoned": "2026-01-02T03:04:05+09:00", "zip": "01234", "tags": ["a", 1], "who": {"firstName": "O'Neil"}}]"""
    )
    assert db.types("raw.t") == {
        "flag": "boolean",
        "n": "bigint",
        "price": "numeric",
        "day": "date",
        "local": "timestamp without time zone",
        "zoned": "timestamp with time zone",
        "zip": "text",
        "tags": "jsonb",
        "who__first_name": "text",
    }
    local, zoned = datetime(2026, 1, 2, 3, 4, 5), datetime(2026, 1, 1, 18, 4, 5, tzinfo=UTC)
    assert db.rows("TABLE raw.t") == [
        (True, 1, Decimal("1.5"), date(2026, 1, 2), local, zoned, "01234", ["a", 1], "O'Neil")
    ]


def test_a_field_that_changes_type_widens_in_place(db):
    options = {"write_mode": "merge", "key": "id", "type_changes": "widen"}
    load([{"id": 1, "kg": 2}], **options)
    assert load([{"id": 2, "kg": 2.25}], **options)["schema_changes"] == ["changed kg from bigint to numeric"]
    assert load([{"id": 3, "kg": "heavy"}], **options)["schema_changes"] == ["changed kg from numeric to text"]
    assert db.rows("SELECT * FROM raw.t ORDER BY id") == [(1, "2"), (2, "2.25"), (3, "heavy")]


def test_decimals_and_big_integers_are_exact_in_every_run(db):
    numbers = ["12345678901234567890.123456789012", "0.10", "4E+2", "98765432109876543210987654321"]
    for start in (0, 10):
        records = ",".join(f'{{"id": {start + index}, "v": {number}}}' for index, number in enumerate(numbers))
        load(f"[{records}]", write_mode="merge", key="id")
    assert db.column("SELECT v::text FROM raw.t ORDER BY id") == [numbers[0], "0.10", "400", numbers[3]] * 2


def test_an_integer_past_bigint_makes_the_column_numeric(db):
    load([{"n": 2**63 - 1}, {"n": None}, {"n": 2**63}])
    assert db.column("SELECT n FROM raw.t") == [2**63 - 1, None, 2**63]


@pytest.mark.parametrize("large", [2**63, -(2**63) - 1, 10**30])
def test_an_integer_past_bigint_may_come_after_many_that_fit(db, large):
    numbers = [*range(900), None, large, *range(300)]
    load([{"id": index, "n": number} for index, number in enumerate(numbers)])
    assert db.column("SELECT n FROM raw.t ORDER BY id") == numbers


def test_fields_may_appear_and_change_their_kind_anywhere_in_a_batch(db):
    records = [{"id": index, "o": {"s": f"東京{index}"} if index % 3 else None} for index in range(1500)]
    records[700]["o"] = {"s": "", "late": False}
    records[1200]["o"] = "none"
    load(records)
    objects = [each["o"] if isinstance(each["o"], dict) else {} for each in records]
    expected = [("none" if n == 1200 else None, each.get("s"), each.get("late")) for n, each in enumerate(objects)]
    assert db.rows("SELECT o, o__s, o__late FROM raw.t ORDER BY id") == expected


def test_nul_is_replaced_and_counted_in_text_and_in_jsonb(db):
    summary = load(
        r'[{"id": 1, "note": "a\u0000b", "meta": {"k": "\u0000"}, "path": "c:\\u0000", "list": ["\u0000", "\\u0000"]}]'
    )
    assert db.rows("TABLE raw.t") == [(1, "a\ufffdb", "\ufffd", "c:\\u0000", ["\ufffd", "\\u0000"])]
    assert summary["nul_characters"] == 3


def test_text_that_copy_treats_specially_survives(db):
    texts = ["", "\\N", "\\.", "a\tb", "a\r\nb", "\\", '"', "null", " x ", "%s {{ x }}", None]
    load([{"text": text} for text in texts])
    assert db.column("SELECT text FROM raw.t") == texts


@pytest.mark.parametrize("rows_before", [1, 9_000])
def test_a_timestamp_that_proves_to_be_text_keeps_its_source_text(db, rows_before):
    load([{"at": "2026-01-02T03:04:05+09:00", "n": 1}] * rows_before, '[{"at": "soon", "n": 1.50}, {"n": true}]')
    assert db.rows("SELECT at, n, count(*) FROM raw.t GROUP BY 1, 2 ORDER BY 1") == [
        ("2026-01-02T03:04:05+09:00", "1", rows_before),
        ("soon", "1.50", 1),
        (None, "true", 1),
    ]
    assert db.tables() == ["raw.t"]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["2026-02-30"], "text"),
        (["0000-01-01"], "text"),
        (["2026-01-02", "2026-01-02T00:00:00"], "text"),
        (["2026-01-02T00:00:00Z", "2026-01-02T00:00:00"], "text"),
        (["2026-01-02T00:00:00.1234560Z", "2026-01-02 00:00+0530"], "timestamp with time zone"),
        (["2026-01-02T00:00:00.123456789Z"], "text"),
        (["12", "13"], "text"),
        (["true"], "text"),
    ],
)
def test_strings_are_typed_only_when_nothing_is_lost(db, values, expected):
    load([{"v": value} for value in values])
    assert db.types("raw.t") == {"v": expected}


def test_a_column_of_nulls_stays_undecided(db):
    load([{"id": 1, "v": None}], write_mode="append")
    load([{"id": 2, "v": 5}], write_mode="append")
    load([{"id": 3, "v": None}], write_mode="append")
    assert db.column("SELECT v FROM raw.t ORDER BY id") == [None, 5, None]


def test_a_null_object_is_no_column(db):
    load([{"who": None}] * 5_000, [{"who": {"name": "a"}}] * 5_000)
    load([{"who": None}])
    assert db.dicts("TABLE raw.t") == [{"who__name": None}]


def test_a_field_that_is_sometimes_an_object_loses_nothing(db):
    load([{"v": {"a": 1}}, {"v": "x"}, {"v": [1]}, {"v": None}, {"v": {"b": {'"q"': 2}}}])
    assert db.rows("SELECT v, v__a, v__b__q FROM raw.t") == [
        (None, 1, None),
        ("x", None, None),
        ("[1]", None, None),
        (None, None, None),
        (None, None, 2),
    ]


def test_records_that_are_not_objects_land_in_value(db):
    load([3, 4])
    assert db.dicts("TABLE raw.t") == [{"value": 3}, {"value": 4}]


def test_an_object_pinned_to_jsonb_stays_whole(db):
    load([{"meta": {"a": {"b": 1}}}, {"meta": "x"}], types={"meta": "jsonb"})
    assert db.dicts("TABLE raw.t") == [{"meta": {"a": {"b": 1}}}, {"meta": "x"}]


def test_pinned_types_convert_exactly(db):
    load(
        '[{"zip": 1234, "n": "007", "m": 2.0, "p": "1.50"}]',
        types={"zip": "text", "n": "int", "m": "int2", "p": "decimal(5,1)"},
    )
    assert db.rows("TABLE raw.t") == [("1234", 7, 2, Decimal("1.5"))]


@pytest.mark.parametrize(
    ("type_", "value", "reason"),
    [
        ("integer", 1.5, "has a fraction"),
        ("integer", 2**31, "out of its range"),
        ("bigint", "heavy", "not a number"),
        ("numeric(5,2)", 1.234, "would be rounded"),
        ("numeric(5,2)", 1234, "out of its range"),
        ("date", "03/04/2026", "ToTimestamp"),
        ("date", "2026-01-02T03:00:00", "time of day"),
        ("timestamp", "2026-01-02T03:00:00+09:00", "offset"),
        ("timestamptz", "now", "ISO 8601"),
        ("varchar(3)", "abcd", "4 characters"),
        ("boolean", "maybe", "neither"),
        ("uuid", "x", "UUID"),
        ("inet", "x", "invalid input syntax"),
    ],
)
def test_a_value_that_a_pinned_type_would_change_is_refused(db, type_, value, reason):
    with pytest.raises(AirflowFailException, match=rf"record 2, column '?v.*{reason}"):
        load([{"v": None}, {"v": value}], types={"v": type_})
    assert db.tables() == []


def test_hand_made_columns_never_widen(db):
    db.execute("CREATE SCHEMA raw; CREATE TABLE raw.t (n bigint)")
    with pytest.raises(AirflowFailException, match="fraction"):
        load([{"n": 1.5}])


def test_a_table_made_again_by_hand_is_hand_made(db):
    load([{"n": 1}])
    db.execute("DROP TABLE raw.t; CREATE TABLE raw.t (n bigint)")
    with pytest.raises(AirflowFailException, match="fraction"):
        load([{"n": 1.5}])


def test_a_new_pin_retypes_the_column_unless_that_loses_data(db):
    load([{"id": 1, "v": 1.25}], write_mode="merge", key="id")
    with pytest.raises(AirflowFailException, match=r"lose part of the value '1\.25'"):
        load([{"id": 2, "v": 2}], write_mode="merge", key="id", types={"v": "integer"})
    load([{"id": 2, "v": 2}], types={"v": "integer"})
    assert db.types("raw.t")["v"] == "integer"


@pytest.mark.parametrize("type_name", ["strang", "text); DROP TABLE x; --"])
def test_an_unknown_type_is_refused(db, type_name):
    with pytest.raises(AirflowFailException, match="not a PostgreSQL type"):
        load([{"v": 1}], types={"v": type_name})


def test_bad_rows_are_set_aside_up_to_the_limit(db):
    records = [{"id": 1, "n": 1}, {"id": 2, "n": "x"}, {"id": None, "n": 3}]
    options = {"key": "id", "types": {"n": "bigint"}, "context": {"run_id": "r"}}
    with pytest.raises(AirflowFailException, match="max_bad_rows=1"):
        load(records, max_bad_rows=1, **options)
    for _ in range(2):
        summary = load(records, max_bad_rows=2, **options)
    assert (summary["rows_read"], summary["rows_written"], summary["rows_rejected"]) == (3, 1, 2)
    assert db.rows("SELECT position, column_name, value, record FROM _flows.rejected_rows ORDER BY 1") == [
        ("record 2", "n", "x", {"id": "2", "n": "x"}),
        ("record 3", "id", None, {"id": None, "n": "3"}),
    ]


@pytest.mark.parametrize(
    ("decimal_comma", "values", "expected"),
    [
        ("unlikely", ["1", " -2 "], [1, -2]),
        ("unlikely", ["007", "8"], ["007", "8"]),
        ("unlikely", ["+49", "8"], ["+49", "8"]),
        ("unlikely", ["TRUE", "false"], [True, False]),
        ("unlikely", ["1.234", "2"], [Decimal("1.234"), 2]),
        ("unlikely", ["1,234", "2"], ["1,234", "2"]),
        ("unlikely", ["1,2", "2"], ["1,2", "2"]),
        ("unlikely", ["1,234", "2.5"], [1234, Decimal("2.5")]),
        ("never", ["1,234", "2"], [1234, 2]),
        ("possible", ["1,5", "1.234,5"], [Decimal("1.5"), Decimal("1234.5")]),
        ("likely", ["1.234", "2"], ["1.234", "2"]),
        ("likely", ["1.234", "2,5"], [1234, Decimal("2.5")]),
        ("likely", ["1.234", "2.5"], [Decimal("1.234"), Decimal("2.5")]),
        ("always", ["1,234", "2"], [Decimal("1.234"), 2]),
        ("always", ["1,5", "n/a"], ["1,5", "n/a"]),
    ],
)
@pytest.mark.parametrize("repeats", [1, 4_000])
def test_cells_are_read_the_one_way_that_fits_them_all(db, decimal_comma, values, expected, repeats):
    load(*(cells(decimal_comma, v=[value] * repeats) for value in values))
    assert db.column("SELECT v FROM raw.t") == [value for value in expected for _ in range(repeats)]


def test_an_ambiguous_number_does_not_turn_a_numeric_column_to_text(db):
    load(cells(v=["1.5"]))
    with pytest.raises(AirflowFailException, match=r"'1,234'.*decimal="):
        load(cells(v=["1,234"]))


def test_arrow_types_map_to_their_twins(db):
    values = {
        "small": pa.array([1], pa.int8()),
        "double": pa.array([0.1]),
        "money": pa.array([Decimal("1.10")]),
        "kind": pa.array(["a"]).dictionary_encode(),
        "at": pa.array([datetime(2026, 1, 2, tzinfo=UTC)], pa.timestamp("ns", "Asia/Tokyo")),
        "blob": pa.array([b"\0\xff"]),
        "span": pa.array([timedelta(days=-1, microseconds=5)]),
        "list": pa.array([[Decimal("1.5")]]),
    }
    load(pa.table({field_id(name): column for name, column in values.items()}))
    assert db.rows("TABLE raw.t") == [tuple(column[0].as_py() for column in values.values())]


def test_too_many_fields_are_refused_with_the_way_out(db):
    with pytest.raises(AirflowFailException, match=r"over 1,600 .* in 'by_id'.*jsonb"):
        load([{"by_id": {str(number): 1}} for number in range(2_000)])


def test_dates_as_people_write_them_are_stored_as_dates(db):
    for _ in range(2):
        load(cells(day=["03.04.2026", "14.03.2026"], at=["3/14/2026 2:30 PM", None]))
        assert db.rows("TABLE raw.t") == [(date(2026, 4, 3), datetime(2026, 3, 14, 14, 30)), (date(2026, 3, 14), None)]


def test_a_stored_text_column_keeps_dates_as_they_were_written(db):
    load(cells(day=["03/04/2026"]))
    load(cells(day=["14/03/2026"]))
    assert db.column("TABLE raw.t") == ["14/03/2026"]
