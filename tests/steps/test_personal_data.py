"""`Drop` and a keyed `Hash` reach every place where a load stores a value."""

import hmac
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from airflow.sdk.exceptions import AirflowFailException

from airflow_provider_flows import (
    ConfigError,
    Drop,
    Duplicate,
    Endpoint,
    ExtractFileOperator,
    ExtractPythonOperator,
    ExtractRestOperator,
    Filter,
    Hash,
    Incremental,
    Rename,
    Replace,
    Select,
    ToNumber,
)
from tests.files import extract
from tests.loading import load
from tests.server import Response, Server
from tests.steps.test_redaction import EMAIL, everything, load_raw

KEY = "pepper-ü-7f3a9c"
LONG = "the_person_who_placed_the_order"


def keyed(text, key=KEY):
    return hmac.new(key.encode(), text.encode(), "sha256").hexdigest()


@pytest.fixture
def pepper(set_connection):
    set_connection("pepper", conn_type="generic", password=KEY)


@pytest.mark.parametrize(
    ("record", "steps"),
    [
        ({"Email": EMAIL}, [Drop("email")]),
        ({"customer": {"email": EMAIL}}, [Drop("customer__email")]),
        ({"customer": {"contact": {"email": EMAIL}, "all": [EMAIL]}}, [Drop("customer")]),
        ({"contacts": [{"email": EMAIL, "kind": "home"}, None]}, [Drop("contacts__email")]),
        ({"a": [{"b": [{"person": {"email": EMAIL}}]}]}, [Drop("a__b__person")]),
        ({"emails": [EMAIL]}, [Drop("emails__value")]),
        ({"mail": EMAIL}, [Rename("mail", "email"), Drop("email")]),
        ({"mail": EMAIL}, [Rename("mail", "user__mail"), Drop("user")]),
        ({"email": EMAIL}, [Filter("email", "!=", ""), Hash("email", into="person"), Drop("email")]),
        ({"email": EMAIL}, [Duplicate("email", "email2"), lambda rows: rows, Drop("email2", "email")]),
        ({LONG: {"address_at_which_they_like_to_be_reached": EMAIL}}, [Drop(LONG)]),
        (
            {LONG: [{"address_at_which_they_like_to_be_reached": EMAIL}]},
            [Drop(f"{LONG}__address_at_which_they_like_to_be_reached")],
        ),
    ],
)
@pytest.mark.parametrize(("loader", "children"), [(load, ()), (load, True), (load_raw, ())])
def test_no_table_holds_a_dropped_value(db, loader, children, record, steps):
    for _ in range(2):
        loader([{"id": 1, **record}], steps=steps, children=children)
    assert db.value("SELECT count(*) FROM raw.t") == 1
    assert EMAIL not in everything(db)


def test_a_raw_record_loses_the_member_and_keeps_the_rest_exactly(db):
    record = f'{{"n": 0.10, "email": "{EMAIL}", "email_verified": true, "to": [{{"phone": "1", "kind": "home"}}]}}'
    load_raw(f"[{record}]", [Hash("email", into="email"), Drop("email", "to__phone")])
    assert db.column("SELECT data::text FROM raw.t") == [
        '{"n": 0.10, "to": [{"kind": "home"}], "email_verified": true}'
    ]
    assert db.column("SELECT json_object_keys(to_json(t)) FROM raw.t t") == ["data"]


@pytest.mark.parametrize("step", [Drop("type"), Hash("type", into="type")])
def test_a_name_with_a_trailing_underscore_is_another_field(db, step):
    load([{"type": EMAIL, "type_": "kept"}], steps=[step])
    assert db.column("SELECT type_ FROM raw.t") == ["kept"]
    assert EMAIL not in everything(db)


def test_a_child_table_has_no_column_for_a_dropped_field(db):
    load([{"id": 1, "to": [{"email": EMAIL, "kind": "home"}]}], steps=[Drop("to__email")], children=["to"])
    assert db.column("SELECT json_object_keys(to_json(c)) FROM raw.t__to c") == ["kind", "_parent_row_id", "_index"]


def test_a_nested_parquet_field_is_dropped(db, tmp_path):
    rows = [{"id": 1, "user": {"email": EMAIL, "age": 3}, "to": [{"email": EMAIL, "kind": "home"}]}]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "t.parquet")
    steps = [Drop("user__email", "to__email")]
    ExtractFileOperator(task_id="t", path=tmp_path / "t.parquet", table="raw.t", steps=steps).execute({})
    assert db.value('SELECT "to" FROM raw.t') == [{"kind": "home"}]
    assert EMAIL not in everything(db)


@pytest.mark.parametrize(
    "steps", [[ToNumber("n"), Drop("user", "to__email")], [Drop("user", "to__email"), ToNumber("n")]]
)
@pytest.mark.parametrize("loader", [load, load_raw])
def test_rejected_rows_do_not_hold_a_dropped_value(db, loader, steps):
    records = [{"user": {"email": EMAIL}, "to": [{"email": EMAIL}], "n": n} for n in ("x", "1")]
    loader(records, steps=steps, max_bad_rows=1)
    assert db.column("SELECT value FROM _flows.rejected_rows") == ["x"]
    assert EMAIL not in everything(db)


@pytest.mark.parametrize(
    ("record", "name"),
    [
        ({"email": EMAIL}, "emial"),
        ({"EmailAddress": EMAIL}, "emailAddress"),
        ({"email_address": EMAIL}, "email"),
        ({"customer": {"email": EMAIL}}, "customer.email"),
        ({"customer": {"profile": {"email": EMAIL}}}, "customer__email"),
        ({"contacts": [{"email": EMAIL}]}, "email"),
    ],
)
@pytest.mark.parametrize("loader", [load, load_raw])
def test_a_wrong_name_fails_before_the_field_is_stored(db, loader, record, name):
    with pytest.raises(AirflowFailException, match=f"{name!r}.*The nearest are: .*email"):
        loader([record], steps=[Drop(name)])
    assert db.tables() == []


@pytest.mark.parametrize("loader", [load, load_raw])
def test_a_dropped_field_may_first_come_in_a_later_load(db, loader, caplog):
    steps = [Drop("ssn", "customer__email")]
    loader([{"id": 1, "customer": {"city": "Oslo"}}], steps=steps)
    assert "'ssn', which no record has" in caplog.text
    loader([{"id": 1, "ssn": EMAIL, "customer": {"email": EMAIL}}], steps=steps)
    assert EMAIL not in everything(db)


@pytest.mark.parametrize("loader", [load, load_raw])
def test_missing_ok_says_that_a_name_is_right_although_another_is_like_it(db, loader):
    record = {"id": 1, "email_verified": True}
    with pytest.raises(AirflowFailException, match="missing_ok=True"):
        loader([record], steps=[Drop("email")])
    for each in (record, {**record, "email": EMAIL}):
        loader([each], steps=[Drop("email", missing_ok=True)])
    assert "email_verified" in everything(db)
    assert EMAIL not in everything(db)


def test_a_hashed_field_that_is_an_object_in_some_records_is_not_stored_in_parts(db):
    records = [{"id": 1, "email": "a"}, {"id": 2, "email": {"work": EMAIL}}]
    steps = [Hash("email", into="email")]
    with pytest.raises(AirflowFailException, match="Hash or Drop 'email__work' too"):
        load(records, steps=steps)
    for further in (Drop("email__work"), Hash("email__work", into="email__work"), Select("id", "email")):
        load(records, steps=[*steps, further])
        assert db.column("SELECT id FROM raw.t") == [1, 2]
        assert EMAIL not in everything(db)


def test_the_keys_of_a_dropped_object_are_neither_counted_nor_stored(db):
    records = [{"id": n, "seen_by": {f"{n}.{EMAIL}": True}, "user": {"age": 3, "email": EMAIL}} for n in range(2000)]
    for _ in range(2):
        result = load(records, steps=[Duplicate("user__age", "age"), Drop("seen_by", "user")], missing_columns="fail")
    assert result["schema_changes"] == []
    assert db.dicts("TABLE raw.t") == [{"id": n, "age": 3} for n in range(2000)]
    assert EMAIL not in everything(db)


def test_a_later_file_may_lack_a_dropped_column_but_not_rename_it(db, tmp_path):
    def load_file(header):
        (tmp_path / "t.csv").write_text(f"phone1,{header}\n1,{EMAIL if 'phone' in header else 'x'}\n")
        ExtractFileOperator(task_id="t", path=tmp_path / "t.csv", table="raw.t", steps=[Drop("phone2")]).execute({})

    load_file("phone2")
    load_file("note")
    with pytest.raises(AirflowFailException, match=r"The nearest are: phone2_new\.$"):
        load_file("phone2_new")
    assert EMAIL not in everything(db)


def save_table(path, header, row):
    if path.suffix == ".csv":
        path.write_text(f"{','.join(header)}\n{','.join(row)}\n")
    elif path.suffix == ".parquet":
        pq.write_table(pa.table([[cell] for cell in row], names=header), path)
    else:
        book = openpyxl.Workbook()
        book.active.append(header)
        book.active.append(row)
        book.save(path)


@pytest.mark.parametrize(
    ("name", "label", "hide"),
    [("t.csv", "email", Drop), ("t.xlsx", "Email", lambda name: Hash(name, into=name)), ("t.parquet", "email", Drop)],
)
def test_a_hidden_field_that_a_header_repeats_needs_a_step_too(db, tmp_path, name, label, hide):
    save_table(tmp_path / name, ["id", label, label], ["a", EMAIL, EMAIL])
    with pytest.raises(AirflowFailException, match="Give 'email_2' a step too"):
        extract(tmp_path / name, steps=[hide("email")])
    extract(tmp_path / name, steps=[hide("email"), hide("email_2")])
    assert db.column("SELECT id FROM raw.t") == ["a"]
    assert EMAIL not in everything(db)


def test_a_numbered_header_is_a_field_of_its_own(db, tmp_path):
    save_table(tmp_path / "t.csv", ["email", "email_2", "note", "note"], [EMAIL, "b", "c", "d"])
    extract(tmp_path / "t.csv", steps=[Drop("email")])
    assert db.dicts("TABLE raw.t") == [{"email_2": "b", "note": "c", "note_2": "d"}]


@pytest.mark.parametrize(("records", "raw"), [(None, False), (None, True), ("[?id]", False)])
def test_a_response_may_not_repeat_a_hidden_field_either(db, set_connection, records, raw):
    with Server() as server:
        server.on("/t", Response(f"id,email,email\n1,{EMAIL},{EMAIL}\n", headers={"Content-Type": "text/csv"}))
        set_connection("api", conn_type="flows_rest", host=server.url)
        options = {"task_id": "t", "conn_id": "api", "endpoint": Endpoint("t", records=records), "table": "raw.t"}
        with pytest.raises(AirflowFailException, match="Give 'email_2' a step too"):
            ExtractRestOperator(**options, raw=raw, steps=[Drop("email")]).execute({})
        ExtractRestOperator(**options, raw=raw, steps=[Drop("email", "email_2")]).execute({})
    assert EMAIL not in everything(db)


def people(steps):
    def rows(start, end):
        yield from [] if start else [{"id": 1, "version": 1, "email": EMAIL}]

    options = {"key": "id", "incremental": Incremental("version"), "steps": steps}
    return ExtractPythonOperator(task_id="t", python_callable=rows, table="raw.t", **options).execute({})


def test_a_new_drop_clears_what_earlier_loads_stored(db):
    people([])
    people([Drop("email")])
    assert EMAIL not in everything(db)


def test_a_key_cannot_be_dropped():
    with pytest.raises(ConfigError, match="removes 'id'"):
        ExtractFileOperator(task_id="t", path="a.csv", table="raw.t", key="id", steps=[Drop("id")])
    ExtractFileOperator(task_id="t", path="a.csv", table="raw.t", key="id", steps=[Drop("id"), Rename("no", "id")])


def test_a_keyed_hash_is_the_same_in_columns_raw_records_and_children(db, pepper, caplog):
    steps = [Hash(name, into=name, key_conn_id="pepper") for name in ("email", "to__email")]
    records = [{"email": EMAIL, "to": [{"email": EMAIL}]}, {"email": None}]
    load(records, steps=steps, children=True)
    load_raw(records, steps, table="raw.whole")
    assert db.column("SELECT email FROM raw.t") == [keyed(EMAIL), None]
    assert db.column("SELECT email FROM raw.t__to") == [keyed(EMAIL)]
    assert db.column("SELECT data FROM raw.whole")[0] == {"email": keyed(EMAIL), "to": [{"email": keyed(EMAIL)}]}
    assert KEY not in everything(db) + caplog.text


def test_a_keyed_hash_of_several_columns_sees_the_earlier_steps(db, pepper):
    load([{"a": " x", "b": 7}], steps=[Replace("a", " ", ""), Hash("a", "b", into="h", key_conn_id="pepper")])
    assert db.value("SELECT h FROM raw.t") == keyed(json.dumps(["x", "7"], separators=(",", ":")))


def test_a_new_key_makes_an_incremental_load_hash_every_row_again(db, pepper, set_connection):
    steps = [Hash("email", into="email", key_conn_id="pepper")]
    assert [people(steps)["rows_read"] for _ in range(2)] == [1, 0]
    set_connection("pepper", conn_type="generic", password="another")
    people(steps)
    assert db.column("SELECT email FROM raw.t") == [keyed(EMAIL, "another")]


def test_errors_name_the_connection_and_not_its_key(db, pepper, set_connection):
    with pytest.raises(AirflowFailException, match="key_conn_id='pepper'") as error:
        load([{"id": 1}], steps=[Hash("email", into="h", key_conn_id="pepper")])
    assert "7f3a9c" not in str(error.value)
    set_connection("pepper", conn_type="generic")
    with pytest.raises(AirflowFailException, match="'pepper', which has none"):
        load([{"email": EMAIL}], steps=[Hash("email", into="h", key_conn_id="pepper")])
