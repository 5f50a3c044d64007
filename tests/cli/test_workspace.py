import tempfile
import uuid
from pathlib import Path

import psycopg
import pytest
from psycopg.sql import SQL, Identifier


@pytest.fixture
def name(db, monkeypatch, tmp_path):
    """Roles belong to the whole server, so each test has a name of its own."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    db.execute("""CREATE SCHEMA raw; CREATE TABLE raw.orders AS SELECT generate_series(1, 50) AS id;
                  CREATE TABLE raw."it's" (id int); CREATE VIEW public.orders AS SELECT 1 AS id""")
    return f'My "%s:{uuid.uuid4().hex[:8]}'


def test_copies_samples_and_drop(flows, db, name):
    before = db.tables()
    made = flows("workspace", "create", name, "raw.orders", "public.orders", "raw.it's", "--sample", 10, "-o", "json")
    assert [(each["table"], each["rows"]) for each in made.json["tables"]] == [
        (f"{name}.raw__orders", 10),
        (f"{name}.public__orders", 1),
        (f"{name}.it's", 0),
    ]
    assert flows("workspace", "create", name).code == 1
    assert "Dropped the schema" in flows("workspace", "drop", name).out
    assert db.tables() == before
    assert flows("workspace", "drop", name).code == 1


def test_a_login_reaches_only_its_copies(flows, db, name):
    db.execute(f"REVOKE CONNECT ON DATABASE {db.name} FROM PUBLIC")
    done = flows("workspace", "create", name, "raw.orders", "--login", "-o", "json")
    login = done.json["login"]
    file = Path(login["password_file"])
    assert file.stat().st_mode & 0o77 == 0
    assert file.read_text().rpartition(":")[2].strip() not in done.out + done.err

    place = {"host": login["host"], "port": login["port"], "dbname": login["database"], "user": login["user"]}
    with psycopg.connect(**place, passfile=str(file), autocommit=True) as connection:
        assert connection.execute("DELETE FROM orders").rowcount == 50
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            connection.execute("TABLE raw.orders")
    assert flows("workspace", "drop", name, "-o", "json").json["role"] == login["user"]
    assert db.rows("SELECT FROM pg_roles WHERE rolname = %s", [login["user"]]) == []
    assert db.value("SELECT count(*) FROM raw.orders") == 50


@pytest.mark.parametrize(
    "statement", ["CREATE VIEW raw.mine AS TABLE {}.orders", "CREATE TABLE {}.mine ()", "CREATE SEQUENCE {}.mine"]
)
def test_drop_takes_nothing_else_with_it(flows, db, name, statement):
    flows("workspace", "create", name, "raw.orders")
    db.execute(SQL(statement).format(Identifier(name)))
    before = db.tables()
    done = flows("workspace", "drop", name)
    assert (done.code, "mine" in done.err, db.tables()) == (1, True, before)


def test_other_schemas_and_roles_are_never_touched(flows, db, name):
    before = db.tables()
    assert [flows("workspace", verb, "raw").code for verb in ("create", "drop")] == [1, 1]
    assert flows("workspace", "create", name, "raw.orders", "raw.missing").code == 1
    db.execute(SQL("CREATE ROLE {}").format(Identifier(f"{name}_login")))
    assert flows("workspace", "create", name, "raw.orders", "--login").code == 1
    assert db.tables() == before

    flows("workspace", "create", name)
    assert flows("workspace", "drop", name, "-o", "json").json == {"schema": name, "tables": [], "role": None}
