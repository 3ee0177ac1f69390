"""Open an input as people really save it: piped, compressed, with a BOM, in UTF-16."""

import io
import json
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, TextIO

from dataurl_cache.tools.datasets.compression import decompressing

STDIN = "-"
READ_ERRORS = (OSError, EOFError, UnicodeError, zlib.error)

_HEAD_BYTES = 263  # a tar file's signature ends at this byte


class Opened(NamedTuple):
    """An input that has been opened, and unpacked if it was compressed."""

    text: TextIO
    """Bytes that are not UTF-8 come out as lone surrogates, as in file names. Line ends stay."""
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
        buffered = io.BufferedReader(raw)
        if unpacked := decompressing(buffered, raw.head):
            stream = _Peeked(files.enter_context(unpacked))
            buffered = io.BufferedReader(stream)
        encoding = json.detect_encoding(stream.head)
        errors = "surrogateescape" if encoding.startswith("utf-8") else "strict"
        text = io.TextIOWrapper(buffered, encoding, errors, newline="")
        yield Opened(text, stream.head.decode(encoding, "replace"), raw.head, stream.head)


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
