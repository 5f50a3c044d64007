"""What a task's log shows: folded groups, progress on long work, and time by stage."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

log = logging.getLogger(__name__)

PROGRESS_SECONDS = 5.0


@contextmanager
def folded(title: str) -> Iterator[None]:
    """Fold the lines logged inside into one group of the Airflow UI."""
    log.info("::group::%s", title)
    try:
        yield
    finally:
        log.info("::endgroup::")


class Stages:
    """Times the stages of a task, and folds the log of each."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    @contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        with folded(name.capitalize()):
            yield
        self.seconds[name] = round(self.seconds.get(name, 0) + time.perf_counter() - began, 3)


class Progress:
    """Logs a line every few seconds. With a `total` of rows, the line has the time left."""

    def __init__(self, verb: str, total: int | None = None, every: float = PROGRESS_SECONDS) -> None:
        self.total = total
        self.rows = 0
        self.pages = 0
        self._verb = verb
        self._every = every
        self._began = self._logged = time.monotonic()

    def advance(self, rows: int, pages: int = 0) -> None:
        self.rows += rows
        self.pages += pages
        now = time.monotonic()
        if now - self._logged >= self._every:
            self._logged = now
            log.info("%s", self._line(self.rows / max(now - self._began, 1e-9)))

    def _line(self, rate: float) -> str:
        line = f"{self._verb} {self.rows:,}" + (f" of {self.total:,}" if self.total else "") + " rows"
        if self.pages:
            line += f" in {self.pages:,} pages"
        line += f", {rate:,.0f} rows/s"
        if self.total and rate and self.total > self.rows:
            line += f", about {timedelta(seconds=round((self.total - self.rows) / rate))} left"
        return line


def shown(value: object, limit: int = 80) -> str:
    """A value as a message quotes it: on one line, and cut to `limit` characters."""
    text = repr(value) if value is None or isinstance(value, str) else str(value)
    return text if len(text) <= limit else text[: limit - 1] + "…"
