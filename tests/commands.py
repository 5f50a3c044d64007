"""Fixtures that run `airflow flows` in the test's own process."""

import json
import shutil
import textwrap
from dataclasses import dataclass

import pytest


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def flows(capfd):
    """flows("status") runs `airflow flows status` through Airflow's own parser."""
    from airflow.cli.cli_parser import get_parser

    def run(*arguments):
        parser, code = get_parser(), 0
        capfd.readouterr()
        try:
            args = parser.parse_args(["flows", *map(str, arguments)])
            args.func(args)
        except SystemExit as exit_:
            code = exit_.code
        return Done(code, *capfd.readouterr())

    return run


@pytest.fixture
def dag_file(tmp_path):
    """Writes the DAG `shop` around the given tasks."""

    def write(tasks):
        path = tmp_path / "dags" / "shop.py"
        path.parent.mkdir(exist_ok=True)
        # Python would take a file of the same size, written in the same second, for the one that it has compiled.
        shutil.rmtree(path.with_name("__pycache__"), ignore_errors=True)
        head = """from airflow.sdk import DAG, Param, task
from airflow_provider_flows import *
print("noise from the DAG's file")
with DAG("shop", params={"least": Param(1, type="integer")}):
"""
        path.write_text(head + textwrap.indent(textwrap.dedent(tasks), "    "))
        return path

    return write
