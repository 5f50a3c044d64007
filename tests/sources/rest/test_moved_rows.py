"""A resync deletes no row that changes during its read, and so moves to where it has already been."""

from datetime import timedelta

import pytest

from airflow_provider_flows import (
    CursorPages,
    Endpoint,
    ExtractRestOperator,
    Incremental,
    NumberedPages,
    TransientError,
)
from tests.server import Response

CURSORS = {"time": lambda number: f"2026-05-{number:02}T00:00:00Z", "counter": lambda number: number}


class NewestFirst:
    """Serves pages of three by a true cursor. `before` has what happens before the request of that number."""

    def __init__(self, cursor):
        self.cursor, self.before, self.requests = cursor, {}, 0
        self.rows = {id_: {"id": id_, "at": cursor(id_)} for id_ in range(1, 10)}

    def update(self, id_, number=20):
        self.rows[id_] = {"id": id_, "at": self.cursor(number)}

    def __call__(self, request):
        self.requests += 1
        if response := self.before.pop(self.requests, lambda: None)():
            return response
        bounds = {name: type(self.cursor(1))(text) for name, text in request.query.items()}
        rows = sorted(self.rows.values(), key=lambda row: row["at"], reverse=True)
        rows = [row for row in rows if row["at"] >= bounds.get("since", row["at"])]
        rows = [row for row in rows if "before" not in bounds or row["at"] < bounds["before"]]
        return {"items": rows[:3], "last": rows[2]["at"] if rows[3:] else None}


def resync(for_each=None, run=None, **options):
    query = {"shop": "{shop}"} if for_each else None
    endpoint = Endpoint(
        "items", headers=query, records="items", paginate=CursorPages("last", "before"), for_each=for_each
    )
    incremental = Incremental("at", resync=timedelta(0), **options)
    task = ExtractRestOperator(
        task_id="t", conn_id="api", endpoint=endpoint, incremental=incremental, table="raw.t", key="id"
    )
    return task.execute(run or {})


@pytest.mark.parametrize("cursor", CURSORS.values(), ids=CURSORS)
@pytest.mark.parametrize(
    "options", [{"param": "since"}, {"order": "desc"}, {"param": "since", "for_each": "SELECT 7 AS shop"}], ids=str
)
def test_a_row_that_moves_to_the_first_page_stays_and_one_that_is_gone_goes(api, db, cursor, options):
    api.on("/items", source := NewestFirst(cursor))
    resync(**options)
    del source.rows[5]
    source.before[source.requests + 2] = lambda: source.update(1)
    summary = resync(**options)
    assert [summary[f"rows_{name}"] for name in ("read", "updated", "deleted")] == [8, 1, 1]
    assert db.column("SELECT id FROM raw.t ORDER BY at") == [2, 3, 4, 6, 7, 8, 9, 1]


def test_a_row_that_moves_between_two_tries_stays(api, connect, db):
    connect(api.url, retries=0)
    api.on("/items", source := NewestFirst(CURSORS["time"]))
    resync(param="since")
    source.before[source.requests + 3] = lambda: source.update(1) or Response(status=503)
    with pytest.raises(TransientError):
        resync(param="since", run={"run_id": "monday"})
    assert resync(param="since", run={"run_id": "monday"})["rows_deleted"] == 0


def test_a_row_of_a_csv_response_counts_once(api, db):
    pages = {"1": "1,1,n/a\n2,2,5\n", "2": "3,3,n/a\n"}
    api.on("/items", lambda request: "id,at,n\n" + pages.get(request.query["page"], ""))
    task = ExtractRestOperator(
        task_id="t",
        conn_id="api",
        endpoint=Endpoint("items", format="csv", paginate=NumberedPages(2)),
        incremental=Incremental("at", param="since", resync=timedelta(0)),
        table="raw.t",
        key="id",
        types={"n": "bigint"},
        max_bad_rows=2,
    )
    first, second = task.execute({}), task.execute({})
    assert "since" in api.requests[-1].query
    assert [(each["rows_read"], each["rows_rejected"]) for each in (first, second)] == [(3, 2), (3, 2)]
