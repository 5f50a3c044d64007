"""Steps that users write."""

from decimal import Decimal

import pyarrow.compute as pc
import pytest
from airflow.sdk.exceptions import AirflowFailException

from airflow_provider_flows import Hash, Step, ToNumber
from airflow_provider_flows.errors import TransientError
from tests.loading import cells, load


class Positive(Step):
    def __init__(self, column):
        self.reads = [column]

    def apply(self, batch):
        [column] = self.reads
        self.reject([value is not None and value <= 0 for value in batch[column].to_pylist()], "not positive", column)
        return batch.select([column])


def test_a_step_gets_typed_values_and_only_the_sources_columns(db):
    seen = []

    class Watch(Step):
        def apply(self, batch):
            seen.extend(batch.to_pylist())
            return batch

    load(cells("likely", id=["1"], total=["1.234,50"]), steps=[Watch(), Hash("total", into="hash")])
    assert seen == [{"id": 1, "total": Decimal("1234.50")}]
    assert db.rows("SELECT id, total::text FROM raw.t") == [(1, "1234.50")]


def test_a_rejected_row_fails_the_load_with_its_place(db):
    with pytest.raises(AirflowFailException, match="record 2, column 'n', value '-1': not positive"):
        load([{"n": 1}, {"n": -1}], steps=[Positive("n")])
    assert db.tables() == []


def test_rejected_rows_are_set_aside_as_the_source_wrote_them(db):
    load(cells(n=["1.5", "-1.50", None, "0"], note=["a", "b", "c", "d"]), steps=[Positive("n")], max_bad_rows=2)
    assert db.column("TABLE raw.t") == [Decimal("1.5"), None]
    assert db.rows("SELECT position, record FROM _flows.rejected_rows ORDER BY 1") == [
        ("record 2", {"n": "-1.50", "note": "b"}),
        ("record 4", {"n": "0", "note": "d"}),
    ]


def test_a_step_may_reject_every_row_of_a_batch(db):
    load([{"n": 0}], steps=[Positive("n"), ToNumber("n")], max_bad_rows=1, allow_empty=True)
    assert db.value("SELECT count(*) FROM _flows.rejected_rows") == 1


def test_rejecting_after_dropping_rows_is_refused(db):
    class TooLate(Step):
        def apply(self, batch):
            self.reject(pc.equal(batch.slice(1)["n"], 2), "two")

    with pytest.raises(AirflowFailException, match="Reject rows before dropping"):
        load([{"n": 1}, {"n": 2}], steps=[TooLate()], max_bad_rows=5)


def test_a_missing_column_is_named_with_the_step(db):
    with pytest.raises(AirflowFailException, match=r"step Positive needs a column 'total'.*only: n"):
        load([{"n": 1}], steps=[Positive("total")])


def test_a_step_with_start_gets_source_text_and_the_rejects(db):
    class NoZeros(Step):
        reads = ("n",)

        def start(self, rejects):
            return lambda batch: rejects.remove(batch, pc.equal(batch["n"], "0.0"), "n", "zero")

    load(cells(n=["1.0", "0.0", "0"]), steps=[NoZeros()], max_bad_rows=1)
    assert db.column("SELECT n::text FROM raw.t") == ["1.0", "0"]


class Buggy(Step):
    def apply(self, batch):
        return 1 / 0


@pytest.mark.parametrize(("step", "name"), [(Buggy(), "Buggy"), (lambda batch: 1 / 0, "<lambda>")])
def test_a_bug_in_a_step_fails_without_a_retry_and_keeps_its_traceback(db, step, name):
    with pytest.raises(AirflowFailException, match=f"The step {name} raised ZeroDivisionError") as failure:
        load([{"n": 1}], steps=[step])
    assert failure.value.__cause__.__traceback__


def test_a_step_can_ask_for_a_retry(db):
    def look_up(batch):
        raise TransientError("The lookup service is down.")

    with pytest.raises(TransientError, match="lookup service"):
        load([{"n": 1}], steps=[look_up])


def test_a_step_changes_a_column_and_rejects_by_its_new_values(db):
    class CleanEmail(Step):
        reads = ("email",)

        def apply(self, batch):
            emails = pc.utf8_lower(pc.utf8_trim_whitespace(batch["email"]))
            self.reject(pc.invert(pc.match_substring(emails, "@")), "it has no @", column="email")
            return batch.set_column(batch.column_names.index("email"), "email", emails)

    step = CleanEmail()
    load([{"email": " Ann@Example.com"}, {"email": "none"}, {"email": None}], steps=[step], max_bad_rows=1)
    assert db.column("TABLE raw.t") == ["ann@example.com", None]
