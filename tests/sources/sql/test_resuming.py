"""A read of a table goes on after the last key that the try before it had."""

import json
import os
import socket
import socketserver
import sqlite3
import threading
from contextlib import closing, contextmanager, suppress
from types import SimpleNamespace

import pytest
from airflow.sdk.exceptions import AirflowFailException

from airflow_provider_flows import Incremental, TransientError
from tests.sources.sql.extracting import extract

RUN = {"run_id": "monday"}
ROWS = 8000
# A row has about 1,000 bytes, so that there are several chunks.
FILL = f"SELECT n, md5(n::text), repeat('x', 1000) FROM generate_series({ROWS}, 1, -1) n"
AS_TEXT = {"null_values": "n/a"}


class Line(socketserver.ThreadingTCPServer):
    """Counts the bytes that a database sends, and hangs up after `limit` of them."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.received, self.limit, self._database_port = self.server_address[1], 0, None, port

    def finish_request(self, client, address):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._database_port)) as database:
            threading.Thread(target=self._ask, args=[client, database], daemon=True).start()
            while data := database.recv(1 << 16):
                self.received += len(data)
                if self.limit and self.received > self.limit:
                    self.limit = None
                    return
                client.sendall(data)

    def _ask(self, client, database):
        with suppress(OSError):
            while data := client.recv(1 << 16):
                database.sendall(data)
            database.shutdown(socket.SHUT_WR)

    def interrupt(self, *arguments, **options):
        self.received, self.limit = 0, ROWS * 800
        with pytest.raises(TransientError):
            extract(*arguments, context=RUN, **options)
        self.received = 0


@contextmanager
def line_to(port):
    with Line(port) as line:
        threading.Thread(target=line.serve_forever, args=[0.01], daemon=True).start()
        yield line
        line.shutdown()


@pytest.fixture
def line(source, set_connection):
    with line_to(source.server.port) as line:
        set_connection("source", **source.server.airflow_connection(source.name) | {"port": line.port})
        yield line


def assert_whole(db):
    assert db.rows("SELECT count(*), count(DISTINCT id), sum(length(note)) FROM raw.t") == [(ROWS, ROWS, ROWS * 1000)]


@pytest.mark.parametrize("options", [{}, AS_TEXT], ids=["binary", "text"])
@pytest.mark.parametrize(
    ("columns", "key"),
    [
        ("id integer PRIMARY KEY, code text, note text", "id"),
        ("id integer, code text, note text, PRIMARY KEY (id, code)", ["code", "id"]),
    ],
)
def test_postgresql_sends_only_the_rest(db, source, line, options, columns, key):
    source.execute(f"CREATE TABLE t ({columns}); INSERT INTO t {FILL}")
    line.interrupt("t", key=key, **options)
    assert db.tables() == []
    assert extract("t", RUN, key=key, **options)["rows_read"] == ROWS
    assert_whole(db)
    assert line.received < ROWS * 600


def test_a_query_on_a_partitioned_table_with_a_uuid_goes_on_too(db, source, line):
    source.execute(
        f"""CREATE TABLE t (id integer, "Code" uuid PRIMARY KEY, note text) PARTITION BY HASH ("Code");
            CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
            CREATE TABLE t1 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 1);
            INSERT INTO t {FILL.replace("::text)", "::text)::uuid")}"""
    )
    options = {"sql": "SELECT * FROM t WHERE note LIKE '%' || %(x)s", "parameters": {"x": "x"}, "key": "code"}
    line.interrupt(**options)
    extract(context=RUN, **options)
    assert_whole(db)
    assert line.received < ROWS * 600


@pytest.mark.parametrize("index", ["", "CREATE INDEX ON t (id)", "CREATE UNIQUE INDEX ON t (id)"])
def test_a_key_that_may_repeat_or_be_null_is_read_again_whole(db, source, line, index):
    source.execute(f"CREATE TABLE t (id integer, code text, note text); INSERT INTO t {FILL}; {index}")
    line.interrupt("t", key="id")
    assert db.rows("SELECT FROM _flows.checkpoints") == []
    extract("t", RUN, key="id")
    assert_whole(db)


def test_changed_columns_start_over(db, source, line, caplog):
    source.execute(f"CREATE TABLE t (id integer PRIMARY KEY, code text, note text); INSERT INTO t {FILL}")
    line.interrupt("t", key="id")
    source.execute("ALTER TABLE t ADD extra integer DEFAULT 7")
    extract("t", RUN, key="id")
    assert db.rows("SELECT extra, count(*) FROM raw.t GROUP BY 1") == [(7, ROWS)]
    assert "starts over, because the columns" in caplog.text


@pytest.mark.parametrize("read", ["t", "v"])
def test_a_table_that_was_filled_anew_starts_over(db, source, line, caplog, read):
    source.execute(f"CREATE TABLE t (id integer PRIMARY KEY, code text, note text); INSERT INTO t {FILL}")
    source.execute("CREATE VIEW v AS TABLE t")
    line.interrupt(read, key="id")
    source.execute(f"TRUNCATE t; INSERT INTO t {FILL.replace('md5(n::text)', repr('new'))}")
    extract(read, RUN, key="id")
    assert db.rows("SELECT code, count(*) FROM raw.t GROUP BY 1") == [("new", ROWS)]
    assert "has been rebuilt" in caplog.text


@pytest.mark.parametrize(
    ("id_", "try_number", "is_ordered"), [("md5(n::text)", 1, False), ("md5(n::text)", 2, True), ("-n", 1, True)]
)
def test_a_short_read_of_scattered_rows_is_in_key_order_only_in_a_retry(db, source, id_, try_number, is_ordered):
    source.execute(
        f"""CREATE TABLE t AS SELECT {id_} AS id, n FROM generate_series(1, 110000) n;
            ALTER TABLE t ADD PRIMARY KEY (id); ANALYZE t"""
    )
    extract("t", RUN | {"ti": SimpleNamespace(try_number=try_number, map_index=-1)}, key="id")
    first_stored = db.value("SELECT n FROM raw.t ORDER BY ctid LIMIT 1")
    assert first_stored == (source.value("SELECT n FROM t ORDER BY id LIMIT 1") if is_ordered else 1)


@pytest.mark.parametrize(("type_", "changed"), [("bigint", "nextval('v')"), ("timestamptz", "clock_timestamp()")])
def test_a_row_that_changed_behind_the_position_comes_with_the_next_run(db, source, line, type_, changed):
    source.execute(
        f"""CREATE SEQUENCE v;
            CREATE TABLE t (id integer PRIMARY KEY, code text, note text, v {type_} DEFAULT {changed});
            INSERT INTO t {FILL}"""
    )
    options = {"key": "id", "incremental": Incremental("v", lookback=0)}
    line.interrupt("t", **options)
    for id_ in (1, ROWS):
        source.execute(f"UPDATE t SET code = 'new', v = DEFAULT WHERE id = {id_}; SELECT pg_sleep(0.6)")
    for run_id, expected in (("monday", [ROWS]), ("tuesday", [1, ROWS])):
        extract("t", {"run_id": run_id}, **options)
        assert db.column("SELECT id FROM raw.t WHERE code = 'new' ORDER BY 1") == expected


def test_mariadb_sends_only_the_rest(db, mariadb, mariadb_server, set_connection):
    mariadb("CREATE TABLE t (id bigint PRIMARY KEY, weight float, note text)")
    mariadb(f"INSERT INTO t SELECT {2**62} + seq, 0.5, repeat('x', 1000) FROM seq_1_to_{ROWS}")
    with line_to(mariadb_server[1]["port"]) as line:
        set_connection("source", **json.loads(os.environ["AIRFLOW_CONN_SOURCE"]) | {"port": line.port})
        line.interrupt("t", key="id")
        extract("t", RUN, key="id")
    assert_whole(db)
    assert line.received < ROWS * 900


@pytest.mark.parametrize("table", ["t", "main.t"])
def test_sqlite_goes_on_and_numbers_its_bad_rows_through(db, set_connection, tmp_path, table):
    set_connection("source", conn_type="sqlite", host=str(tmp_path / "source.db"))
    with closing(sqlite3.connect(tmp_path / "source.db", isolation_level=None)) as source:
        source.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, note TEXT)")
        source.execute("INSERT INTO t SELECT value, 'old' FROM json_each(?)", [str(list(range(1, 30001)))])
        source.execute("UPDATE t SET note = 'fails' WHERE id = 29000")
        source.execute("ALTER TABLE t ADD n INTEGER AS (json(iif(note = 'fails', '{', '1')))")
        with pytest.raises(AirflowFailException, match="malformed JSON"):
            extract(table, RUN, key="id")
        source.execute("UPDATE t SET note = iif(id = 29000, CAST(x'ff' AS TEXT), 'new')")
    assert extract(table, RUN, key="id", max_bad_rows=1)["rows_inserted"] == 29999
    assert db.column("SELECT note FROM raw.t WHERE id IN (1, 30000) ORDER BY id") == ["old", "new"]
    assert db.value("SELECT position FROM _flows.rejected_rows") == "row 29,000 of the query"
