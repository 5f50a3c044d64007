"""The manual stays in step with the code, and its links lead somewhere."""

import inspect
import json
import re

import pytest

import airflow_provider_flows
from airflow_provider_flows.operators.options import options_of
from tests.docs import DOCS, run_example

README = DOCS.parent / "README.md"
PAGES = [README, DOCS.parent / "CONTRIBUTING.md", *sorted(DOCS.rglob("*.md"))]
REFERENCE = (DOCS / "operators.md").read_text(encoding="utf-8")
OPERATORS = [name for name in airflow_provider_flows.__all__ if name.endswith("Operator")]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.M)


def anchor(heading):
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def links(page):
    """The file and the anchor of each relative link."""
    for path, place in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / path).resolve() if path else page, place


def documented_options(section):
    """The default of each option and whether it is templated, with those of the sections that this one links to."""
    sections = {anchor(title): text for title, text in re.findall(r"^### (.+)\n((?:(?!#).*\n)*)", REFERENCE, re.M)}
    own = sections[anchor(section)]
    shared = [sections[name] for name in ("every-operator", *re.findall(r"\]\(#(.+?)\)", own))]
    rows = re.findall(r"^\| `(\w+)` (†?) ?\|(.*?)\|", "".join([*shared, own]), re.M)
    return {name: (default.strip("` "), bool(mark)) for name, mark, default in rows}


def constructor_options(operator):
    return {
        name: (format_default(option.default), name in operator.template_fields)
        for name, option in options_of(operator).items()
    }


def format_default(default):
    if default is inspect.Parameter.empty:
        return "required"
    if default in (None, ()):
        return ""
    return json.dumps(default) if isinstance(default, str) else repr(default)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for target, place in links(page):
        assert target.exists()
        if place:
            assert place in map(anchor, re.findall(r"^#+ (.+)", prose(target), re.M)), target


def test_the_readme_lists_every_page():
    assert set(PAGES) - {target for target, _ in links(README)} == {README}


@pytest.mark.parametrize("name", OPERATORS)
def test_the_reference_has_each_option_with_its_default(name):
    assert documented_options(name) == constructor_options(getattr(airflow_provider_flows, name))


def test_the_reference_has_every_public_name():
    assert [name for name in airflow_provider_flows.__all__ if not re.search(rf"[` ]{name}[`\n]", REFERENCE)] == []


@pytest.mark.parametrize(
    ("page", "index"),
    [
        ("../README.md", 0),
        ("files.md", 1),
        ("incremental.md", 1),
        ("steps.md", 1),
        ("writing.md", 0),
        ("writing.md", 1),
    ],
)
def test_the_examples_that_no_other_test_runs_have_valid_options(page, index):
    run_example(page, index)  # A wrong option raises as the task is made.
