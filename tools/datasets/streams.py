"""Open an input as people really save it: piped, compressed, with a BOM, in UTF-16."""

import codecs
import io
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, TextIO

from dataurl_cache.tools.datasets.compression import decompressing

STDIN = "-"
READ_ERRORS = (OSError, EOFError, UnicodeError, zlib.error)

_HEAD_BYTES = 263  # which reaches the mark of a tar file
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_BY_ZERO_BYTES = {"x0x0": "utf-16-le", "0x0x": "utf-16-be"}


class Opened(NamedTuple):
    text: TextIO
    """Bytes that are not UTF-8 come out as lone surrogates, as they do in file names."""
    head: str
    """The start of `text`, which has not been consumed."""
    raw_head: bytes
    """The start of the file itself."""
    unpacked_head: bytes


@contextmanager
def open_text(name: str) -> Iterator[Opened]:
    with ExitStack() as files:
        file: Any = sys.stdin.buffer if name == STDIN else files.enter_context(open(name, "rb"))
        raw = stream = _Peeked(file)
        if unpacked := decompressing(buffered := io.BufferedReader(raw), raw.head):
            stream = _Peeked(files.enter_context(unpacked))
            buffered = io.BufferedReader(stream)
        encoding = _encoding(stream.head)
        errors = "surrogateescape" if encoding == "utf-8" else "strict"
        text = io.TextIOWrapper(buffered, encoding, errors)
        yield Opened(text, stream.head.decode(encoding, "replace"), raw.head, stream.head)


def _encoding(head: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    return _BY_ZERO_BYTES.get("".join("x" if byte else "0" for byte in head[:4]), "utf-8")


class _Peeked(io.RawIOBase):
    """A stream whose first bytes can be looked at, although it may be a pipe."""

    def __init__(self, file: io.BufferedIOBase) -> None:
        self._file = file
        self.head = b""
        while len(self.head) < _HEAD_BYTES and (more := file.read1(4096)):
            self.head += more
        self._unread = self.head

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._unread or self._file.read1(len(buffer))
        data, self._unread = data[: len(buffer)], data[len(buffer) :]
        buffer[: len(data)] = data
        return len(data)
