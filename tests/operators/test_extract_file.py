import pytest

from airflow_provider_flows import ExtractFileOperator
from tests.docs import run_example


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "avro"}, "format is one of"),
        ({"encoding": "ansi-ish"}, "no text encoding"),
        ({"delimiter": "\\t"}, "one ASCII character"),
        ({"quote": "<<"}, "quote is one ASCII character"),
        ({"escape": ""}, "escape is one ASCII character"),
        ({"delimiter": "|", "quote": "|"}, "must differ"),
        ({"skip_footer": -1}, "number of rows"),
        ({"path": "a.xlsx", "quote": False}, "quote applies to csv, tsv"),
        ({"header_row": 0}, "from 1"),
        ({"sheet": "Orders"}, "sheet applies to excel"),
        ({"path": ["a.csv", "b.csv"]}, "one path, not several"),
        ({"path": "sftp://ann:secret@host/a.csv"}, "holds a password"),
    ],
)
def test_bad_options_are_refused_while_the_dag_is_parsed(options, message):
    with pytest.raises(ValueError, match=message):
        ExtractFileOperator(task_id="extract", table="raw.t", **{"path": "a.csv"} | options)


def test_the_example_in_the_docs(db, tmp_path):
    (tmp_path / "sales-2026-01-02.csv").write_bytes("Städte;Zip;Umsatz\nKöln;50667;1.234\n-;1;-\n".encode("cp1252"))
    task = run_example("files.md")["sales"]
    task.render_template_fields({"params": {"folder": tmp_path}, "ds": "2026-01-02"})
    task.execute({})
    assert db.rows("TABLE raw.sales") == [("Köln", "50667", 1234), (None, "1", None)]
