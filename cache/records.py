"""The bytes of a record: a checksum, one line of JSON, and a body."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pybase64
import xxhash

from dataurl_cache.cache.errors import DamagedRecord
from dataurl_cache.cache.keys import (
    IMAGE_PATTERN,
    IMAGES,
    ContentKey,
    digest_in,
    digest_of,
    source_name,
)

_CHECKSUM_BYTES = 16
_MOST_STAMPS = 32
HEAD_BYTES = 1024
"""Enough of an entry to hold its line of JSON."""
NO_STAMP = "none"
"""Recorded for a file whose stamp is not trusted, so that `ls` and `prune` still know of it."""

_parse = json.JSONDecoder().raw_decode


class SourceRecord(NamedTuple):
    """While the source at `path` has one of these stamps, its content has this digest."""

    path: str
    stamp: str
    digest: str
    other_stamps: tuple[str, ...] = ()
    """Hosts may see different inodes for one file, and must not replace each other's stamps."""

    def matches(self, stamp: str | None) -> bool:
        return stamp == self.stamp or stamp in self.other_stamps

    def says_as_much_as(self, other: "SourceRecord") -> bool:
        return self.digest == other.digest and self.matches(other.stamp)

    def after(self, old: "SourceRecord | None") -> "SourceRecord":
        """This record, with those stamps of the one that it replaces that are still true."""
        stamps = (old.stamp, *old.other_stamps) if old and old.digest == self.digest else ()
        others = tuple(stamp for stamp in stamps if stamp != self.stamp)
        return self._replace(other_stamps=others[: _MOST_STAMPS - 1])


class ReferenceFile(NamedTuple):
    """A file that a reference can name, as it was when it was last found to be valid."""

    name: str
    used: float = 0
    stamp: object = None


class Facts(NamedTuple):
    """What is known of an entry without reading its URL."""

    bytes: int
    """The length of the URL."""
    width: int
    height: int
    source_format: str | None = None
    source_pixels: int = 0
    notes: Sequence[str] = ()
    decoder: str | None = None
    """Its version, for a format whose pixels may differ between versions."""
    faults: Sequence[str] = ()
    """What a server or a trainer may refuse in its source, although we do not."""


class Entry(NamedTuple):
    """The URL that one recipe makes of one content."""

    key: ContentKey
    url: str
    facts: Facts
    stored: bool = False
    """Whether the store has it too."""
    file: ReferenceFile | None = None
    """The file of its reference. With one, the store holds no URL, and makes it from this file."""

    @property
    def subtype(self) -> str:
        return self.url[len("data:image/") : self.url.index(";")]

    def payload(self) -> bytes:
        """The bytes that the URL holds in base64."""
        return pybase64.b64decode(self.url.partition(",")[2])


def _text_of(head: bytes, body: bytes | memoryview) -> str:
    return head.decode() + str(body, "ascii")


def _buffer_of(*pieces: str | bytes) -> bytearray:
    return bytearray().join(each.encode() if isinstance(each, str) else each for each in pieces)


class Copier(NamedTuple):
    """The copies of a URL's megabytes. A caller may have ways to make them with the GIL free."""

    text_of: Callable[[bytes, bytes | memoryview], str] = _text_of
    """Two pieces of ASCII as one string."""
    buffer_of: Callable[..., bytearray] = _buffer_of
    """Strings and bytes, end to end."""

    def data_url(self, subtype: str, image: bytes) -> str:
        return self.text_of(f"data:image/{subtype};base64,".encode(), pybase64.b64encode(image))


PLAIN_COPIER = Copier()


def pack_source(record: SourceRecord) -> bytearray:
    header = {key: value for key, value in record._asdict().items() if value}
    return _pack(source_name(record.path), header)


def unpack_source(name: str, record: bytes) -> SourceRecord:
    header, _ = _unpack(name, record)
    others = tuple(header.get("other_stamps", ()))
    return SourceRecord(header["path"], header["stamp"], header["digest"], others)


def pack_entry(entry: Entry, copier: Copier = PLAIN_COPIER) -> bytearray:
    name = entry.key.name
    header = entry.key._asdict()
    facts = entry.facts._asdict()
    for optional in ("decoder", "faults"):
        if not facts[optional]:
            del facts[optional]
    if entry.file:
        return _pack(name, header | {"file": {"name": entry.file.name, "facts": facts}})
    return _pack(name, header | {"facts": facts}, entry.url, copier)


def unpack_entry(name: str, record: bytes, copier: Copier = PLAIN_COPIER) -> Entry:
    """Check and parse an entry. If its image is in a file, `with_image` must add the URL."""
    header, body = _unpack(name, record)
    return _entry_in(header, copier.text_of(b"", body))


def with_image(
    entry: Entry, file: ReferenceFile, image: bytes, copier: Copier = PLAIN_COPIER
) -> Entry:
    subtype = file.name.rpartition(".")[2]
    return entry._replace(url=copier.data_url(subtype, image), file=file)


def check(name: str, record: bytes) -> bytes:
    """The record, if it is valid. An image file has no header, since its name is its checksum."""
    if name.startswith(IMAGES):
        is_sound = digest_of(record) == digest_in(name)
    else:
        is_sound = record[:_CHECKSUM_BYTES] == _checksum(name, memoryview(record)[_CHECKSUM_BYTES:])
    if not is_sound:
        raise DamagedRecord(name, "wrong checksum")
    return record


def unpack_head(name: str, head: bytes) -> Entry:
    """An entry without its URL, from its first `HEAD_BYTES`. Unchecked, so only for listings."""
    try:
        return _entry_in(_split(head)[0], "")
    except (ValueError, KeyError, TypeError):
        raise DamagedRecord(name, "its header is unreadable") from None


def _entry_in(header: dict[str, Any], url: str) -> Entry:
    key = ContentKey(str(header["digest"]), str(header["recipe"]))
    if file := header.get("file"):
        if not re.fullmatch(IMAGE_PATTERN, file["name"]):
            raise DamagedRecord(key.name, "it names no image file")
        return Entry(key, url, _facts_in(file["facts"]), True, ReferenceFile(file["name"]))
    return Entry(key, url, _facts_in(header["facts"]), True)


def _facts_in(fields: dict[str, Any]) -> Facts:
    """Parse the facts, and ignore any field that a later release has added."""
    return Facts(**{name: fields[name] for name in fields.keys() & Facts._fields})


def _pack(
    name: str, header: dict[str, Any], body: str = "", copier: Copier = PLAIN_COPIER
) -> bytearray:
    """The checksum is filled in last, so that the body is copied only once."""
    record = copier.buffer_of(bytes(_CHECKSUM_BYTES), json.dumps(header), "\n", body)
    record[:_CHECKSUM_BYTES] = _checksum(name, memoryview(record)[_CHECKSUM_BYTES:])
    return record


def _unpack(name: str, record: bytes) -> tuple[Any, memoryview]:
    check(name, record)
    return _split(record)


def _split(record: bytes) -> tuple[Any, memoryview]:
    end = record.index(b"\n", _CHECKSUM_BYTES)
    return _parse(record[_CHECKSUM_BYTES:end].decode())[0], memoryview(record)[end + 1 :]


def _checksum(name: str, content: memoryview) -> bytes:
    """The name is hashed too, so that a valid record in the wrong place is refused."""
    checksum = xxhash.xxh3_128(name.encode())
    checksum.update(content)
    return checksum.digest()
