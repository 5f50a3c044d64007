"""The places where files lie, and how their failures are told from those of a reader."""

import errno
import io
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import IO, TYPE_CHECKING

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from airflow_provider_flows.compat import strip_protocol
from airflow_provider_flows.errors import ConfigError, FlowsError, TransientError
from airflow_provider_flows.http.redaction import Secrets
from airflow_provider_flows.sources.files.globbing import FileInfo, find_files, has_folder
from airflow_provider_flows.sources.files.partitions import partition_values
from airflow_provider_flows.sources.files.urls import usual_spelling
from airflow_provider_flows.sources.files.versions import Version

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_PATH_INTO_ZIP = re.compile(r"(?P<archive>.*?\.zip)/(?P<members>.+)", re.IGNORECASE)


def _printable(path: str) -> str:
    """A name on a disk may be any bytes, which neither a log nor PostgreSQL takes."""
    return path.encode(errors="backslashreplace").decode()


@dataclass(frozen=True)
class StoredFile:
    """A file to read.

    :param path: Where it is. This holds no secret.
    :param address: The same as a whole URL or an absolute path, in one spelling whichever glob has found it.
    :param members: For a zip, a glob of the files inside.
    :param partition: The column values that the names of its folders stand for.
    """

    path: str
    address: str
    version: Version = field(default_factory=Version)
    members: str | None = None
    partition: Mapping[str, str | None] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """What messages call the file."""
        return _printable(self.path)

    def address_of(self, name: str) -> str:
        """Give the address of this file, or of the member of it that has this name."""
        return self.address + name.removeprefix(self.name)

    def columns_for(self, name: str) -> Mapping[str, str | None]:
        """Give the values that all rows of this file share, or all rows of the member of it that has this name."""
        member = name.removeprefix(self.name)
        return {**self.partition, **partition_values(self.members or "**", member)}


class Storage(ABC):
    """The files that one `path` option stands for.

    :ivar name: That option without its credentials, for messages.
    :ivar identity: Text that differs whenever the option asks for other data. It holds no credential either.
    """

    name: str
    identity: str

    @abstractmethod
    def list_files(self) -> list[StoredFile]:
        """List the files in the order in which they are read."""

    def has_folder(self) -> bool:
        """Say whether the place in which the files would lie is there."""
        return True

    def version_now(self, file: StoredFile) -> Version:
        return file.version

    @abstractmethod
    def open(self, file: StoredFile) -> AbstractContextManager[IO[bytes]]:
        """Open a stream that can seek. A failure of the storage, also during a read, raises a `FlowsError`."""


class FileSystemStorage(Storage):
    """The files that match a path or a glob on one of fsspec's file systems.

    :param origin: What a URL has before a path of the file system, such as `s3://` or `sftp://host`.
    """

    def __init__(
        self, filesystem: AbstractFileSystem, pattern: str, name: str, secrets: Secrets, origin: str = ""
    ) -> None:
        self._origin = origin
        self.name = self.identity = name
        self._filesystem = filesystem
        self._pattern = pattern
        self._secrets = secrets

    @classmethod
    def local(cls, pattern: str) -> "FileSystemStorage":
        return cls(LocalFileSystem(), pattern, pattern, Secrets())

    def list_files(self) -> list[StoredFile]:
        with translate_storage_errors(self.name, self._secrets):
            # Airflow keeps a file system for as long as the process lives, and some cache their listings as long.
            self._filesystem.invalidate_cache()
            files = self._find(self._pattern)
            if not files and (into_zip := _PATH_INTO_ZIP.fullmatch(self._pattern)):
                files = self._find(into_zip["archive"], into_zip["members"])
            if not files and self._filesystem.isdir(self._pattern):
                example = f"{self.name.rstrip('/')}/*.csv"
                raise ConfigError(f"{self.name} is a folder. Say which of its files to read, as in {example}.")
        return files

    def has_folder(self) -> bool:
        into_zip = _PATH_INTO_ZIP.fullmatch(self._pattern)
        with translate_storage_errors(self.name, self._secrets):
            return has_folder(self._filesystem, into_zip["archive"] if into_zip else self._pattern)

    def version_now(self, file: StoredFile) -> Version:
        with translate_storage_errors(file.name, self._secrets):
            return Version.of(self._filesystem.info(file.path))

    @contextmanager
    def open(self, file: StoredFile) -> Iterator[IO[bytes]]:
        with translate_storage_errors(file.name, self._secrets):
            stream = self._filesystem.open(file.path, "rb")
        try:
            yield io.BufferedReader(_StorageStream(stream, file.name, self._secrets))
        finally:
            with suppress(Exception):  # The file was only read, and this must not hide the error that ended the read.
                stream.close()

    def _find(self, pattern: str, members: str | None = None) -> list[StoredFile]:
        as_listed = strip_protocol(self._filesystem, pattern)

        def stored(path: str, info: FileInfo) -> StoredFile:
            is_own_name = path == pattern  # Then its brackets are no wildcards.
            address = _printable(usual_spelling(self._origin + (as_listed if is_own_name else path)))
            partition = {} if is_own_name else partition_values(as_listed, _printable(path))
            return StoredFile(path, address, Version.of(info), members, partition)

        return [stored(path, info) for path, info in find_files(self._filesystem, pattern).items()]


def changed_while_read(name: str) -> TransientError:
    return TransientError(
        f"{name} changed while it was read. Nothing was written. Run the task once the file is complete, "
        "or have it written under another name and then renamed."
    )


@contextmanager
def translate_storage_errors(name: str, secrets: Secrets) -> Iterator[None]:
    """Enclose calls of a storage library, and no others. Each has errors of its own, and some quote credentials."""
    try:
        yield
    except FlowsError:
        raise
    except Exception as error:
        cause = secrets.scrub(f"{type(error).__name__}: {error}")
        raise TransientError(f"Cannot read {name}: {cause}. Nothing was written.") from None


class _StorageStream(io.RawIOBase):
    """A storage library's file, whose failures are transient errors.

    It also fails if the file changes. Text has no end mark, so a file that is still being written would pass for whole.
    """

    def __init__(self, stream: IO[bytes], name: str, secrets: Secrets) -> None:
        self._stream = stream
        self._name = name
        self._secrets = secrets
        self._position = 0
        with translate_storage_errors(name, secrets):
            self._modified = _modification_time(stream)
            self._size = stream.seek(0, io.SEEK_END)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        if position < 0:  # zipfile counts on this error to notice a file that is too short.
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._position = position
        return position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        data = self._read(len(view))
        view[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        """The inherited method would ask a remote storage for a few kilobytes at a time."""
        return self._read(-1)

    def _read(self, size: int) -> bytes:
        with translate_storage_errors(self._name, self._secrets):
            self._stream.seek(self._position)
            data = self._stream.read(size)
            was_modified = _modification_time(self._stream) != self._modified
        self._position += len(data)
        has_changed_size = self._position > self._size if data else self._position < self._size
        if was_modified or has_changed_size:
            raise changed_while_read(self._name)
        return data


def _modification_time(stream: IO[bytes]) -> int | None:
    """Give None for a file that is not on one of the worker's disks."""
    try:
        return os.fstat(stream.fileno()).st_mtime_ns
    except (OSError, AttributeError):
        return None
