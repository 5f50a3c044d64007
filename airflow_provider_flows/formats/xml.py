"""Parses XML into the same tree as JSON, and hands out its records as they end.

An element is a member that is named without its namespace, and one that repeats is a list. Attributes are members too.
All values are text, and an empty element is null. No entity is expanded, and no DTD is read.
"""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import TypeAlias, cast

from lxml import etree

from airflow_provider_flows.errors import DataError
from airflow_provider_flows.formats.base import CutShort, NamedStream
from airflow_provider_flows.formats.text import MAX_RECORD_BYTES, TextBuffer
from airflow_provider_flows.normalize.batches import ELEMENT_TEXT
from airflow_provider_flows.normalize.json_shape import MAX_COLUMNS

Value: TypeAlias = "str | list[Value] | dict[str, Value] | None"

BLOCK_BYTES = 32 << 10  # The tree of one block stays in the processor's cache until its records have been taken.
# Each tag or attribute takes a few hundred bytes of memory, however short it is. The parser itself limits the depth to
# 256, and one text to 10 MB.
MAX_MARKUP = 1_500_000

_SCHEMA_INSTANCE = "{http://www.w3.org/2001/XMLSchema-instance}"
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# .NET declares UTF-16 in text that it then sends as UTF-8. If it were true, it would not be written in single bytes.
_FALSE_DECLARATION = re.compile(rb"<\?xml[^>]*utf-16", re.IGNORECASE)
_UNKNOWN_ENTITY_ERRORS = "WAR_UNDECLARED_ENTITY", "ERR_UNDECLARED_ENTITY"


class XmlParser:
    """Parses one document. Go through `records()`, and then `document` has all that lies around them.

    :param encoding: With UTF-8, the document's own declaration decides. A byte-order mark always does.
    :param path: The names that lead to the records, from the root's on. Without any, the document stays whole.
    """

    def __init__(self, file: NamedStream, encoding: str = "utf-8", path: Sequence[str] = ()) -> None:
        self.document: dict[str, Value] = {}
        self._file = file
        self._path = list(path)
        file.stream.seek(0)
        head = file.stream.read(100)
        is_stated = not codecs.lookup(encoding).name.startswith("utf-8") or _FALSE_DECLARATION.match(head)
        self._encoding = encoding if is_stated and not head.startswith(_BYTE_ORDER_MARKS) else None
        self._parser = etree.XMLPullParser(
            events=("end",) if path else (),
            tag=f"{{*}}{path[-1]}" if path else None,
            encoding="utf-8" if self._encoding else None,
            resolve_entities=False,
            load_dtd=False,
            no_network=True,
            remove_comments=True,
            remove_pis=True,
        )
        self._last_record: etree._Element | None = None
        self._measured_at: etree._Element | None = None
        self._holder: etree._Element | None = None

    def records(self) -> Iterator[list[Value]]:
        """Yield the records of each block. In `document`, an empty list takes their place."""
        held_bytes = held_markup = 0
        for block in self._blocks():
            held_bytes += len(block)
            held_markup += block.count(b"<") + block.count(b"=")
            if held_bytes > MAX_RECORD_BYTES or held_markup > MAX_MARKUP:
                held_bytes, held_markup = self._measure()
            self._feed(block)
            if records := self._ended_records():
                yield records
        root = self._close()
        if records := self._ended_records():
            yield records
        self._refuse_entities(root)
        if self._last_record is None:
            self.document = {_local_name(root.tag): self._value_of(root)}
        else:
            self.document = self._around(self._last_record)

    def _measure(self) -> tuple[int, int]:
        """Return how much text and markup is still in memory, after the records have gone. Raise if it is too much."""
        if self._last_record is not None and self._last_record is not self._measured_at:
            self._measured_at = self._last_record
            tree = self._last_record.getroottree()
            markup = int(tree.xpath("count(//*) + count(//@*)"))  # type: ignore[arg-type]
            if markup < MAX_MARKUP // 2 and (size := len(etree.tostring(tree))) < MAX_RECORD_BYTES // 2:
                return size, markup
        raise DataError(
            f"{self._file.name} has over {MAX_RECORD_BYTES >> 21} MB or {MAX_MARKUP // 2:,} tags in one record, or "
            "outside its records. Only a plain path in `records`, such as 'Orders.Order', reads any size."
        )

    def _blocks(self) -> Iterator[bytes]:
        if self._encoding:
            text = TextBuffer(self._file, self._encoding)
            while not text.at_end:
                yield text.data
                text.consume(len(text.data))
                text.read_more()
            return
        stream = self._file.stream
        stream.seek(0)
        block = stream.read(BLOCK_BYTES).lstrip()  # Templates often leave a blank line above the declaration.
        while block:
            yield block
            block = stream.read(BLOCK_BYTES)

    def _feed(self, block: bytes) -> None:
        try:
            self._parser.feed(block)
        except etree.XMLSyntaxError as error:
            raise DataError(self._describe(error)) from None
        self._refuse_unknown_entities()

    def _close(self) -> etree._Element:
        try:
            root: etree._Element = self._parser.close()
        except etree.XMLSyntaxError as error:
            raise CutShort(self._describe(error)) from None
        self._refuse_unknown_entities()
        return root

    def _describe(self, error: etree.XMLSyntaxError) -> str:
        # The parser's advice names its own options, which a user cannot set.
        cause = " ".join(str(error.msg).split()).replace(", use XML_PARSE_HUGE option", "")
        return (
            f"{self._file.name} is not whole, well-formed XML: {cause.replace(', try XML_PARSE_HUGE', '')}. Nothing "
            "was written. If it does not declare its encoding, give that with encoding=."
        )

    def _refuse_entities(self, element: etree._Element) -> None:
        dtd = element.getroottree().docinfo.internalDTD
        if dtd is not None and dtd.entities():  # type: ignore[attr-defined]
            raise self._entity_error("its DTD declares one")

    def _refuse_unknown_entities(self) -> None:
        """The parser leaves out an entity that it does not know, and only notes that."""
        for entry in self._parser.feed_error_log:
            if entry.type_name in _UNKNOWN_ENTITY_ERRORS:
                raise self._entity_error(f"line {entry.line:,}: {entry.message.strip()}")

    def _entity_error(self, sign: str) -> DataError:
        return DataError(
            f"{self._file.name} uses an XML entity ({sign}), and entities are never expanded. Nothing was written. "
            "Have the source write the text itself, or a number such as &#160;."
        )

    def _ended_records(self) -> list[Value]:
        records = []
        for _, element in cast("Iterator[tuple[str, etree._Element]]", self._parser.read_events()):
            if not self._is_record(element):
                continue
            if self._last_record is None:
                self._refuse_entities(element)
            else:
                self._remove(self._last_record, element)
            records.append(self._value_of(element))
            # The parser may still be writing the text after this element, so it stays until the next has ended.
            element.clear(keep_tail=True)  # type: ignore[call-arg]
            self._last_record = element
        return records

    def _is_record(self, element: etree._Element) -> bool:
        holder = element.getparent()
        if holder is not None and holder is self._holder:
            return True
        if [_local_name(each.tag) for each in element.iterancestors()] != self._path[-2::-1]:
            return False
        self._holder = holder
        return True

    @staticmethod
    def _remove(record: etree._Element, following: etree._Element) -> None:
        """Remove a record. Where the elements above it repeat too, those that have ended go with it."""
        while (holder := record.getparent()) is not following.getparent():
            record, following = holder, following.getparent()  # type: ignore[assignment]
        holder.remove(record)  # type: ignore[union-attr]

    def _around(self, record: etree._Element) -> dict[str, Value]:
        element, value = record, list[Value]()
        members: dict[str, Value] = {_local_name(record.tag): value}
        for holder in record.iterancestors():
            element.clear()
            own = self._value_of(holder)
            assert isinstance(own, dict), "it has an element"
            element, members = holder, {_local_name(holder.tag): {**own, **members}}
        return members

    def _value_of(self, element: etree._Element) -> Value:
        """This runs for every element, so the common case of plain text is settled without a call."""
        members: dict[str, Value] = {}
        text = element.text or ""
        for child in element:
            value: Value
            if len(child) or child.keys():
                value = self._value_of(child)
            else:
                value = child.text
                if value and value[0] <= " ":
                    value = _without_layout(value)
            name = _local_name(child.tag)
            if name not in members:
                members[name] = value
            elif isinstance(earlier := members[name], list):
                earlier.append(value)
            else:
                members[name] = [earlier, value]
            if (tail := child.tail) and not tail.isspace():
                text += tail
        if element.keys():
            members = {**self._attributes(element, members), **members}
        own_text = _without_layout(text)
        if not members:
            return own_text
        if own_text:
            members[ELEMENT_TEXT] = own_text
        return members

    def _attributes(self, element: etree._Element, children: dict[str, Value]) -> dict[str, Value]:
        if len(element.attrib) > MAX_COLUMNS:
            raise DataError(f"{self._file.name} has an element with over {MAX_COLUMNS:,} attributes.")
        attributes: dict[str, Value] = {}
        for key, value in element.items():
            name = _local_name(key)
            if str(key).startswith(_SCHEMA_INSTANCE):
                # These speak to a validator. Only the type of a whole object tells something that its values do not.
                if name != "type" or not children:
                    continue
                name = "xsi_type"
            while name in children or name in attributes:
                name = f"@{name}"
            attributes[name] = str(value) or None
        return attributes


def parse_xml(file: NamedStream, encoding: str = "utf-8") -> dict[str, Value]:
    """Return the tree of a whole document."""
    parser = XmlParser(file, encoding)
    list(parser.records())
    return parser.document


@lru_cache(maxsize=4096)
def _local_name(tag: str) -> str:
    return tag.rpartition("}")[2].rpartition(":")[2]


def _without_layout(text: str) -> str | None:
    """Text keeps its spaces, unless it stands on lines of its own between indented tags."""
    if text.startswith("\n") and text.rstrip(" \t").endswith("\n"):
        return text.strip(" \t\n") or None
    return text if text.strip(" \t\r\n") else None
