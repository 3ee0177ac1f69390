"""Write PNGs with no metadata."""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray
from PIL import Image
from zlib_ng import zlib_ng

Rows = NDArray[np.uint8]
"""Scanlines: on each row a filter byte, then the filtered samples."""
Bytes = bytes | memoryview

Style = Literal["encode", "decode", "flat"]
_COMPRESSORS: dict[Style, Callable[[], Any]] = {
    # By far the quickest to write a photo.
    "encode": lambda: isal_zlib.compressobj(1),
    # The quickest to decode. It looks only for runs, which spares the decoder many short copies.
    "decode": lambda: zlib_ng.compressobj(1, memLevel=9, strategy=zlib_ng.Z_RLE),
    # ISA-L would make a chart half as large again.
    "flat": lambda: zlib_ng.compressobj(2),
}

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_UP = 2
_STRIP_BYTES = 1 << 19  # stays in a core's cache, and spares two copies of a large image


def write_png(image: Image.Image, style: Style) -> bytes:
    return assemble(image.size, deflate(_up_filtered(image), style))


def looks_flat(image: Image.Image) -> bool:
    """Whether, in a sample of rows, nearly every pixel repeats its neighbour, as a chart's do."""
    sample = np.asarray(image.resize((image.width, 16), Image.Resampling.NEAREST))
    return 4 * int(np.count_nonzero(sample[:, 1:] != sample[:, :-1])) < sample.size


def deflate(strips: Iterable[Rows], style: Style) -> list[bytes]:
    compressor = _COMPRESSORS[style]()
    return [*(compressor.compress(strip.data) for strip in strips), compressor.flush()]


def assemble(
    size: tuple[int, int],
    stream: Sequence[Bytes],
    depth: int = 8,
    colour: int = 2,
    palette: bytes = b"",
) -> bytes:
    """A PNG around the pieces of a zlib stream of scanlines. By default it is 8-bit RGB."""
    header = chunk(b"IHDR", [struct.pack(">IIBBBBB", *size, depth, colour, 0, 0, 0)])
    header += chunk(b"PLTE", [palette]) if palette else []
    return b"".join((SIGNATURE, *header, *chunk(b"IDAT", stream), *chunk(b"IEND", [])))


def chunk(kind: bytes, pieces: Sequence[Bytes]) -> list[Bytes]:
    crc = isal_zlib.crc32(kind)
    for piece in pieces:
        crc = isal_zlib.crc32(piece, crc)
    return [sum(map(len, pieces)).to_bytes(4), kind, *pieces, crc.to_bytes(4)]


def _up_filtered(image: Image.Image) -> Iterator[Rows]:
    """The scanlines in strips, each row minus the one above it (PNG's Up filter).

    That takes one subtraction, and compresses to within a tenth of the best choice of filters.
    """
    width, height = image.size
    step = max(1, _STRIP_BYTES // (3 * width))
    above = np.zeros(3 * width, np.uint8)
    for top in range(0, height, step):
        strip = image.crop((0, top, width, min(top + step, height)))
        pixels = np.frombuffer(strip.tobytes(), np.uint8).reshape(-1, 3 * width)
        rows = np.empty((len(pixels), 1 + 3 * width), np.uint8)
        rows[:, 0] = _UP
        np.subtract(pixels[0], above, out=rows[0, 1:])
        np.subtract(pixels[1:], pixels[:-1], out=rows[1:, 1:])
        above = pixels[-1]
        yield rows
