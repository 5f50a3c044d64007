"""Keeps Python's garbage collector from spending a task's time on objects that will outlive it."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def older_objects_frozen() -> Iterator[None]:
    """Imports and reads make millions of objects, and the collector would walk all of Airflow's again and again."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
