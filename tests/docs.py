"""The examples in the docs, for tests to run."""

import re
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"


def code_blocks(page, language="python"):
    """The fenced blocks of one language in `docs/<page>`, in order."""
    return re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL | re.M)


def run_example(page, index=0, **names):
    """Execute one Python block, and return its globals."""
    exec(compile(code_blocks(page)[index], page, "exec"), names)
    return names
