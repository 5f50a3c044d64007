"""The operator that loads files into a table."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, Unpack

from airflow.sdk.log import mask_secret

from airflow_provider_flows.destinations.postgres.options import WriteMode, WriteOptions
from airflow_provider_flows.errors import ConfigError
from airflow_provider_flows.formats.options import DecimalMark, FormatOptions
from airflow_provider_flows.formats.registry import format_named, format_of
from airflow_provider_flows.normalize.naming import (
    LOAD_ID,
    ROW_ID,
    SYSTEM_COLUMNS,
    VALID_FROM,
    VALID_TO,
    path_of,
    shorten,
)
from airflow_provider_flows.operators.arguments import ExtractArguments
from airflow_provider_flows.operators.lineage import LineageItem, dataset_at
from airflow_provider_flows.operators.write import ExtractOperator
from airflow_provider_flows.sources.files.urls import FileUrl
from airflow_provider_flows.steps.definitions import Select, hidden_fields
from airflow_provider_flows.templates import is_literal

if TYPE_CHECKING:
    from airflow.sdk import ObjectStoragePath

    from airflow_provider_flows.operators.base import TaskContext
    from airflow_provider_flows.sources.base import Source
    from airflow_provider_flows.sources.files.storage import Storage

SOURCE_FILE = "_source_file"


class ExtractFileOperator(ExtractOperator):
    """Read CSV, Excel, JSON, JSON Lines, XML or Parquet into a table, also from gzip and zip.

    :param path: A path, a glob, a URL that `ObjectStoragePath` opens, or an http(s) address. After the name of a
        zip it can go on with a glob of the files inside.
    :param format: `csv`, `tsv`, `excel`, `json`, `jsonl`, `xml` or `parquet`. By default, what the extension says.
    :param delimiter: By default whichever of comma, semicolon, tab and pipe fits the first rows.
    :param quote: The character that encloses a cell, by default a double quote. False means that quotes are text.
    :param escape: The character that escapes a quote or a delimiter, in a file that does not double its quotes.
    :param decimal: `.` or `,`. Needed only where the values leave it open, as `1,234` does.
    :param dayfirst: Whether `03/04/2026` is the 3rd of April. Needed only where a whole column leaves it open.
    :param header_row: The header's line or row, from 1, or False for none. By default titles above it are skipped.
    :param skip_footer: How many rows to leave out at the end, not counting blank ones. By default a last row of totals
        is a bad row, and 0 says that the last row is data.
    :param sheet: A sheet's name, or its index from 0. By default the first that is visible and not empty.
    :param records: JMESPath to the records in an XML or JSON file.
    :param conn_id: The connection to the storage that a URL names. For an http(s) address, a `flows_rest` one.
    :param only_new: Read only the files that are new or changed since the last run. A changed file replaces its own
        rows, or with `key` is merged.
    :param file_column: A column for the path of each row's file.
    """

    template_fields: Sequence[str] = (*ExtractOperator.template_fields, "path", "conn_id", "sheet", "encoding")

    def __init__(
        self,
        *,
        path: str | os.PathLike[str] | ObjectStoragePath,
        format: str | None = None,
        encoding: str = "utf-8",
        delimiter: str | None = None,
        quote: str | Literal[False] | None = None,
        escape: str | None = None,
        decimal: DecimalMark | None = None,
        dayfirst: bool | None = None,
        header_row: int | Literal[False] | None = None,
        skip_footer: int | None = None,
        sheet: str | int | None = None,
        records: str | None = None,
        conn_id: str | None = None,
        only_new: bool = False,
        file_column: str | None = None,
        **kwargs: Unpack[ExtractArguments],
    ) -> None:
        super().__init__(**kwargs)
        _check_one_path(path)
        # Airflow renders templates in text and in an ObjectStoragePath, but not in a pathlib path.
        self.path = os.fspath(path) if isinstance(path, os.PathLike) and not hasattr(path, "conn_id") else path
        self.conn_id = conn_id
        self.sheet = sheet
        self.encoding = encoding
        self.format = format_named(format) if format else None
        self.format_options = FormatOptions(
            encoding=encoding if is_literal(encoding) else "utf-8",
            delimiter=delimiter,
            quote=quote,
            escape=escape,
            decimal=decimal,
            dayfirst=dayfirst,
            header_row=header_row,
            skip_footer=skip_footer,
            sheet=sheet,
            records=records,
        )
        self.only_new = only_new
        self.file_column = file_column
        _check_file_column(file_column, self.options)
        if only_new:
            self._read_only_new(kwargs.get("write_mode"))
        known_path = str(self.path) if is_literal(self.path) else ""
        self._check_path(known_path, conn_id)
        if known_format := self.format or format_of(known_path):
            known_format.check_options(self.format_options)

    def source(self, context: TaskContext) -> Source:
        from airflow_provider_flows.sources.files.drop_folder import DropFolderSource
        from airflow_provider_flows.sources.files.source import FileSource, Reading

        _check_one_path(self.path)
        conn_id = self.conn_id or getattr(self.path, "conn_id", None)
        self._check_path(str(self.path), conn_id)
        storage = _storage_for(str(self.path), conn_id, hides_values=bool(hidden_fields(self.options.steps)))
        reading = Reading(
            format=self.format,
            options=replace(self.format_options, sheet=self.sheet, encoding=self.encoding),
            allow_empty=self.options.allow_empty,
            file_column=self.file_column,
        )
        if self.only_new:
            return DropFolderSource(storage, reading, conn_id, has_key=bool(self.options.key))
        return FileSource(storage, reading, conn_id)

    @contextmanager
    def while_rendering(self) -> Iterator[None]:
        """Mask the credentials in an http(s) address, since Airflow shows it under Rendered Templates."""
        with super().while_rendering():
            yield
        url = FileUrl.parse(str(self.path))
        for secret in url.secrets if url else ():
            mask_secret(secret)

    def lineage_inputs(self) -> list[LineageItem]:
        return [dataset_at(str(self.path))]

    def _read_only_new(self, write_mode: str | None) -> None:
        if write_mode == WriteMode.REPLACE or self.batch is not None:
            raise ConfigError(
                "only_new keeps the rows of the files that it does not read, so it goes with neither "
                "write_mode='replace' nor batch. Leave those out."
            )
        self.options = self.options.for_partial_reads()
        if self.options.key:
            return
        # Without a key, this column is all that tells which rows a changed file replaces.
        self.file_column = column = self.file_column or SOURCE_FILE
        steps = [
            Select(*dict.fromkeys([*step.columns, column])) if isinstance(step, Select) else step
            for step in self.options.steps
        ]
        if column in hidden_fields(steps):
            raise ConfigError(f"only_new needs key=, or the column {column!r} as it is. No step may hide it.")
        self.options = replace(self.options, steps=steps)

    def _check_path(self, path: str, conn_id: str | None) -> None:
        url = FileUrl.parse(path)
        if url is None:
            return
        url.check_credentials(conn_id)
        if self.only_new and url.is_http and "?" in url.rest and not (self.options.key or self.partition):
            raise ConfigError(
                "only_new tells files apart by their paths, and an address's query is never stored. Set key= or "
                "partition=, so that the file of one query does not replace the rows of another."
            )


def _check_one_path(path: object) -> None:
    if isinstance(path, list | tuple | set):
        raise ConfigError("path takes one path, not several. Match them with a pattern, such as '/data/*.csv'.")


def _check_file_column(name: str | None, options: WriteOptions) -> None:
    if name is None:
        return
    if not (isinstance(name, str) and name and name == shorten(name)) or "\0" in name or path_of(name) is not None:
        raise ConfigError(f"file_column is a column's name of 1 to 63 bytes, such as 'source_file'. Not {name!r}.")
    if name in (*SYSTEM_COLUMNS, LOAD_ID, ROW_ID, VALID_FROM, VALID_TO, *options.partition):
        raise ConfigError(f"file_column={name!r} is a column that the table has for another purpose. Choose another.")


def _storage_for(path: str, conn_id: str | None, *, hides_values: bool) -> Storage:
    from airflow_provider_flows.hooks.storage import object_storage
    from airflow_provider_flows.sources.files.storage import FileSystemStorage

    url = FileUrl.parse(path)
    if url is None:
        return FileSystemStorage.local(path)
    return _web_storage(url, conn_id, hides_values) if url.is_http else object_storage(url, conn_id)


def _web_storage(url: FileUrl, conn_id: str | None, hides_values: bool) -> Storage:
    from airflow_provider_flows.hooks.api import ApiConnection
    from airflow_provider_flows.sources.files.download import ApiStorage, HttpStorage

    if not conn_id:
        return HttpStorage(url)
    client = ApiConnection(conn_id).client
    client.hides_bodies = hides_values
    return ApiStorage(url, client)
