import re

from tests.docs import DOCS


def test_each_promise_names_tests_that_exist():
    promises = (DOCS / "guarantees.md").read_text().split("\n## ")[1:]
    assert len(promises) == 7
    for promise in promises:
        named = re.findall(r"\| `(\S+\.py)` \| `(\w+)` \|", promise)
        assert len(named) == promise.count("`test_") > 0
        for file, test in named:
            assert f"\ndef {test}(" in (DOCS.parent / "tests" / file).read_text(), f"{file} has no {test}"
