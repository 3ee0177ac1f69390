"""Open an input as people really save it: piped, gzipped, with a BOM, in UTF-16."""

import codecs
import io
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from gzip import GzipFile
from typing import Any, TextIO

STDIN = "-"
READ_ERRORS = (OSError, EOFError, UnicodeError, zlib.error)

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_BY_ZERO_BYTES = {"x0x0": "utf-16-le", "0x0x": "utf-16-be"}


@contextmanager
def open_text(name: str) -> Iterator[tuple[TextIO, str]]:
    """The text, and a preview of its start. Bytes that are not UTF-8 become lone surrogates."""
    with ExitStack() as files:
        file: Any = sys.stdin.buffer if name == STDIN else files.enter_context(open(name, "rb"))
        stream = _Peeked(file)
        if stream.head.startswith(b"\x1f\x8b"):
            stream = _Peeked(files.enter_context(GzipFile(fileobj=io.BufferedReader(stream))))
        encoding = _encoding(stream.head)
        head = stream.head.decode(encoding, "replace")
        errors = "surrogateescape" if encoding == "utf-8" else "strict"
        yield io.TextIOWrapper(io.BufferedReader(stream), encoding, errors), head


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
        while len(self.head) < 4 and (more := file.read1(4096)):
            self.head += more
        self._unread = self.head

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._unread or self._file.read1(len(buffer))
        data, self._unread = data[: len(buffer)], data[len(buffer) :]
        buffer[: len(data)] = data
        return len(data)
