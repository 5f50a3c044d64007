"""Tells whether a file has changed: by what its storage lists, and where that differs, by its content."""

import hashlib
import io
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import IO, Self

_TAGS = ("ETag", "etag")
# On a Linux disk `created` is the inode's time of change, which a copy that keeps the file's times cannot set back.
_TIMES = ("mtime", "last_modified", "LastModified", "modify", "created")
# Even a disk that stores nanoseconds takes them from a clock that ticks only every few milliseconds.
_FINE_TICK_SECONDS = 0.02
_BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class Version:
    """What a listing shows of a file.

    :param text: Differs once the file has been written again. It is empty if the storage shows nothing of the kind.
    :param tick: For so many seconds after the listing, a write may still leave the text as it is.
    """

    text: str = ""
    tick: float = 0

    @classmethod
    def of(cls, info: Mapping[str, object]) -> Self:
        if tags := [info[key] for key in _TAGS if info.get(key)]:
            return cls(str(tags[0]))
        times = [_seconds(info[key]) for key in _TIMES if info.get(key) is not None]
        if not times:
            return cls()
        has_fraction = any(isinstance(time, float) and not time.is_integer() for time in times)
        return cls(" ".join(map(str, [info.get("size"), *times])), _FINE_TICK_SECONDS if has_fraction else 1)


def _seconds(time: object) -> object:
    return time.timestamp() if isinstance(time, datetime) else time


class DigestingStream(io.BufferedIOBase):
    """Hashes a file as it is read, so that one which is read from start to end has to be fetched only once."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._hash = hashlib.sha256()
        self._hashed = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._stream.seek(offset, whence)

    def digest(self) -> str:
        """Read whatever has not been hashed yet."""
        self._stream.seek(self._hashed)
        while self.read(_BLOCK_BYTES):
            pass
        self._stream.seek(0)
        return self._hash.hexdigest()

    def read(self, size: int | None = -1) -> bytes:
        start = self._stream.tell()
        data = self._stream.read(-1 if size is None else size)
        if start <= self._hashed < start + len(data):
            self._hash.update(memoryview(data)[self._hashed - start :])
            self._hashed = start + len(data)
        return data
