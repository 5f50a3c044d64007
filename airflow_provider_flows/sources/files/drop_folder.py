"""`only_new`: reads the files that are new or changed. Its state has an entry for each file that was ever loaded.

It compares each file with its own entry and never with a watermark, so a late file with an old time is found too.
"""

import json
import logging
import time
from collections.abc import Generator, Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import IO, Self, cast

from airflow_provider_flows.errors import ConfigError
from airflow_provider_flows.log import pluralize
from airflow_provider_flows.normalize.normalizer import NormalizedTable
from airflow_provider_flows.sources.base import Extract, LoadedRows
from airflow_provider_flows.sources.files.source import Batch, FileSource, Reading
from airflow_provider_flows.sources.files.storage import Storage, StoredFile, changed_while_read
from airflow_provider_flows.sources.files.versions import DigestingStream
from airflow_provider_flows.state.coverage import Coverage
from airflow_provider_flows.state.source_state import SourceState, StateEntry, StateKey

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _LoadedFile:
    """A file as it was loaded. One without a version and a digest is read again.

    :param addresses: What its rows have in the file column: its own address, or those of the members of a zip.
    """

    version: str = ""
    digest: str = ""
    addresses: tuple[str, ...] = ()

    @classmethod
    def of(cls, entry: StateEntry | None) -> Self:
        if entry is None:
            return cls()
        addresses = tuple(json.loads(entry.details["addresses"]))
        if "resync" in entry.details:
            return cls(addresses=addresses)
        return cls(entry.details["version"], entry.details["digest"], addresses)

    def entry(self, address: str) -> StateEntry:
        details = {"version": self.version, "digest": self.digest, "addresses": json.dumps(self.addresses)}
        return StateEntry(address, details)


class DropFolderSource(FileSource):
    """:param has_key: Whether rows are merged by their key. Otherwise a file replaces the rows that it gave before."""

    def __init__(self, storage: Storage, reading: Reading, conn_id: str | None, *, has_key: bool) -> None:
        super().__init__(storage, reading, conn_id)
        options = {name: value for name, value in asdict(reading.options).items() if value is not None}
        context = json.dumps([options, reading.format and reading.format.name, reading.file_column], sort_keys=True)
        self.state_key = StateKey(str(self.request), "file", context)
        self._has_key = has_key
        self._read: dict[str, _LoadedFile] = {}
        self._covered: set[str] = set()

    def extract(self, state: SourceState) -> Extract:
        inspect = None if self._has_key else self._require_file_column
        return replace(super().extract(state), inspect=inspect, next_state=partial(self._next_state, state))

    def coverage(self) -> Coverage:
        if self._has_key:
            return Coverage()
        return Coverage.of_parts([str(self._reading.file_column)], [(address,) for address in sorted(self._covered)])

    def _batches(self, state: SourceState) -> Generator[Batch, None, None]:
        files = self._storage.list_files()
        listed_at = time.monotonic()
        # An empty folder is usual where files are moved away. A missing one is a wrong path, or a disk that is gone.
        if not (files or self._reading.allow_empty or self._storage.has_folder()):
            raise self._nothing_matches()
        changed = []
        for file in files:
            saved = _LoadedFile.of(state.get((file.address,)))
            if not (saved.version and saved.version == file.version.text):
                changed.append((file, saved))
        log.info("%s: %s, %s new or changed.", self._storage.name, pluralize(len(files), "file"), f"{len(changed):,}")
        for file, saved in changed:
            # After this, any write gives the file another version than the one that is saved.
            time.sleep(max(0, listed_at + file.version.tick - time.monotonic()))
            yield from self._read_file(file, saved)

    def _read_file(self, file: StoredFile, saved: _LoadedFile) -> Iterator[Batch]:
        version_before, addresses = self._storage.version_now(file), list(saved.addresses)
        with self._storage.open(file) as opened:
            stream = DigestingStream(opened)
            # A file that was only touched or sent again must not put its rows over those of later files.
            if saved.digest and saved.digest == stream.digest():
                log.info("%s has the same content as before.", file.name)
            else:
                addresses = []
                yield from self._decode(file, cast("IO[bytes]", stream), addresses)
                self._covered.update(saved.addresses, addresses)
            digest = stream.digest()
        if self._storage.version_now(file) != version_before:
            raise changed_while_read(file.name)
        self._read[file.address] = _LoadedFile(file.version.text, digest, tuple(addresses))

    def _require_file_column(self, rows: NormalizedTable) -> None:
        """The load checks this column only against stored rows, which would be too late to save a table's first."""
        column = self._reading.file_column
        if rows.spool.rows and column not in rows.columns.values():
            raise ConfigError(
                f"Without key=, a file's rows are replaced by their value in {column!r}, and a step has removed that "
                "column. Nothing was written. Have the step keep it."
            )

    def _next_state(self, at_start: SourceState, current: SourceState, rows: LoadedRows) -> SourceState:
        entries: dict[tuple[str, ...], StateEntry] = {}
        for address, loaded in self._read.items():
            other = _LoadedFile.of(current.get((address,)))
            if current.get((address,)) not in (None, at_start.get((address,))) and other.digest != loaded.digest:
                # Another run has loaded another version meanwhile. Reading the file once more settles which is right.
                loaded = _LoadedFile(addresses=tuple(sorted({*loaded.addresses, *other.addresses})))
            entries[address,] = loaded.entry(address)
        return entries
