"""gzip, Zstandard, xz and bzip2. An input's first bytes choose the codec, or an output's name."""

import bz2
import gzip
import io
import lzma
import re
import sys
from collections.abc import Callable
from typing import Any, NamedTuple


class _Codec(NamedTuple):
    magic: bytes
    read: Callable[[Any], Any]
    write: Callable[[Any], Any]


def _zstd() -> Any:
    try:
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd
    except ImportError:
        raise OSError("Zstandard needs the extra dataurl-cache[zstd]") from None
    return zstd


_CODECS = {
    ".gz": _Codec(
        rb"\x1f\x8b",
        lambda file: gzip.GzipFile(fileobj=file),
        lambda file: gzip.GzipFile("", "wb", 1, file, mtime=0),
    ),
    ".zst": _Codec(
        rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
        lambda file: _zstd_reader(file),
        lambda file: _zstd().ZstdFile(file, "wb"),
    ),
    ".xz": _Codec(
        rb"\xfd7zXZ\0",
        lambda file: _Streams(file, lzma.LZMADecompressor),
        lambda file: lzma.LZMAFile(file, "wb", preset=0),  # noqa: SIM115
    ),
    ".bz2": _Codec(
        rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
        lambda file: _Streams(file, bz2.BZ2Decompressor),
        lambda file: bz2.BZ2File(file, "wb"),
    ),
}


def split_name(name: str) -> tuple[str, str]:
    """A name in lower case without the ending of its compression, and that ending."""
    name = re.sub(r"\.zstd$", ".zst", name.lower())
    ending = next((ending for ending in _CODECS if name.endswith(ending)), "")
    return name.removesuffix(ending), ending


def decompressing(file: Any, head: bytes) -> Any | None:
    """A reader of the unpacked bytes, or None if `head` does not start a compressed stream."""
    codec = next((each for each in _CODECS.values() if re.match(each.magic, head)), None)
    return codec and codec.read(file)


def compressing(file: Any, ending: str) -> Any:
    return _CODECS[ending].write(file)


def _zstd_reader(file: Any) -> Any:
    zstd = _zstd()  # `zstd --long`, which large datasets are often packed with, needs the option
    return zstd.ZstdFile(file, options={zstd.DecompressionParameter.window_log_max: 31})


class _Streams(io.BufferedIOBase):
    """Any number of compressed streams, one after another, as parallel compressors write them.

    `bz2.open` and `lzma.open` take a damaged later stream for trailing junk, and end in silence.
    """

    def __init__(self, file: Any, new_decompressor: Callable[[], Any]) -> None:
        self._file = file
        self._new_decompressor = new_decompressor
        self._decompressor = new_decompressor()

    def read1(self, size: int = -1) -> bytes:
        while True:
            packed = b""
            if self._decompressor.eof:
                packed = self._decompressor.unused_data
                while not (packed := packed.lstrip(b"\0")):  # xz may pad its streams
                    if not (packed := self._file.read1(1 << 16)):
                        return b""
                self._decompressor = self._new_decompressor()
            elif self._decompressor.needs_input and not (packed := self._file.read1(1 << 16)):
                raise EOFError("the compressed data is cut off")
            try:
                data: bytes = self._decompressor.decompress(packed, size)
            except Exception as error:  # each codec has a class of its own
                raise OSError(f"the compressed data is damaged ({error})") from None
            if data:
                return data
