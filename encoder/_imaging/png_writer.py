"""Write PNGs with no metadata."""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray
from PIL import Image
from zlib_ng import zlib_ng

from dataurl_cache._imaging import native
from dataurl_cache.cache.interruptions import ignoring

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
_LEAST_PIXELS = 128 * 128
_LARGEST_CHUNK = 7 << 20  # libpng warns of a chunk of over 8,000,000 bytes
_LAST_BLOCK = b"\x03\0"  # an empty deflate block, marked as the last
_STRIP_PIXELS = 1 << 18  # a strip of this size stays in a core's cache

# What each of the five filters makes of an alpha of 255: in the first pixel of a row and in the
# others, for the top row and for the rest.
_OPAQUE_TOP = np.array([[255, 255], [255, 0], [255, 255], [255, 128], [255, 0]], np.uint8)
_OPAQUE_BELOW = np.array([[255, 255], [255, 0], [0, 0], [128, 0], [0, 0]], np.uint8)


def write_png(image: Image.Image, style: Style) -> bytes:
    """`image` is RGB. The compiled writer needs no style, as it judges each band for itself."""
    if style == "decode" or not _is_for_compiled(image.size):
        return assemble(image.size, _deflate(_up_filtered(image), style))
    blocks = []
    adler = 1
    for pixels, height in _strips_of(image):
        some, adler, _ = native.compiled.deflate(
            pixels, image.width, height, 4 * image.width, False, adler
        )
        blocks.append(some)
    return assemble(image.size, _zlib_stream(blocks, adler))


def without_alpha(size: tuple[int, int], rows: Rows, style: Style) -> tuple[bytes, bool]:
    """An RGB PNG from the scanlines of an RGBA one, and whether that was opaque."""
    if _is_for_compiled(size):
        blocks, adler, was_opaque = native.compiled.deflate(rows, *size, rows.shape[1], True, 1)
        return assemble(size, _zlib_stream([blocks], adler)), was_opaque
    # Filters work on each channel alone, so the other three stay valid as they are.
    rgb = np.empty((len(rows), 1 + 3 * size[0]), np.uint8)
    rgb[:, 0] = rows[:, 0]
    for channel in (1, 2, 3):
        rgb[:, channel::3] = rows[:, channel::4]
    return assemble(size, _deflate([rgb], style)), is_opaque(rows, 4)


def looks_flat(image: Image.Image) -> bool:
    """Whether, in a sample of rows, nearly every pixel repeats its neighbour, as a chart's do."""
    sample = np.asarray(image.resize((image.width, 16), Image.Resampling.NEAREST))
    return 4 * int(np.count_nonzero(sample[:, 1:] != sample[:, :-1])) < sample.size


def _deflate(strips: Iterable[Rows], style: Style) -> list[bytes]:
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
    body = [piece for part in _in_parts(stream) for piece in chunk(b"IDAT", part)]
    return native.joined(SIGNATURE, *header, *body, *chunk(b"IEND", []))


def _in_parts(stream: Sequence[Bytes]) -> list[list[Bytes]]:
    """The pieces of the stream for each of its chunks. Nothing is copied."""
    parts: list[list[Bytes]] = [[]]
    room = _LARGEST_CHUNK
    for piece in stream:
        rest = memoryview(piece)
        while len(rest) > room:
            parts[-1].append(rest[:room])
            rest = rest[room:]
            parts.append([])
            room = _LARGEST_CHUNK
        parts[-1].append(rest)
        room -= len(rest)
    return parts


def chunk(kind: bytes, pieces: Sequence[Bytes]) -> list[Bytes]:
    crc = isal_zlib.crc32(kind)
    for piece in pieces:
        crc = isal_zlib.crc32(piece, crc)
    return [sum(map(len, pieces)).to_bytes(4), kind, *pieces, crc.to_bytes(4)]


def _is_for_compiled(size: tuple[int, int]) -> bool:
    """Whether to use the compiled writer, whose 170 bytes of tables are too much for an icon."""
    return native.IS_COMPILED and size[0] * size[1] >= _LEAST_PIXELS


def _zlib_stream(blocks: list[bytes], adler: int) -> list[bytes]:
    return [b"\x78\x9c", *blocks, _LAST_BLOCK + adler.to_bytes(4)]


def _strips_of(image: Image.Image) -> Iterator[tuple[object, int]]:
    """Its pixels, at four bytes each, and the number of their rows.

    Pillow's Arrow view copies nothing. It shows only an image that lies in one block of memory,
    so a larger one is copied in strips. The view is wrong if the rows are padded.
    """
    core: Any = Image.core  # type: ignore[attr-defined]
    is_one_block = 4 * image.width * (image.height + 1) <= core.get_block_size()
    step = image.height if is_one_block else max(1, _STRIP_PIXELS // image.width)
    for top in range(0, image.height, step):
        box = 0, top, image.width, min(top + step, image.height)
        strip = image if image.height <= step else image.crop(box)
        pixels: object = None
        if core.get_alignment() <= 4:
            with ignoring(ValueError):
                _, pixels = strip.__arrow_c_array__()
        yield pixels or strip.tobytes("raw", "RGBX"), strip.height


def _up_filtered(image: Image.Image) -> Iterator[Rows]:
    """The scanlines in strips, each row minus the one above it (PNG's Up filter).

    That takes one subtraction, and compresses to within a tenth of the best choice of filters.
    """
    width, height = image.size
    step = max(1, _STRIP_PIXELS // width)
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


def is_opaque(rows: Rows, channels: int) -> bool:
    """Whether every alpha is 255, told from the rows while they are still filtered."""
    expected = _OPAQUE_BELOW[rows[:, 0]]
    expected[0] = _OPAQUE_TOP[rows[0, 0]]
    if (rows[:, channels] != expected[:, 0]).any():
        return False
    # Read as one little-endian number, a pixel has its alpha in the highest byte. So a row's least
    # and greatest pixel, which numpy finds very quickly, have its least and greatest alpha.
    pixels = rows[:, 1 + channels :].view(f"<u{channels}")
    if not pixels.size:
        return True
    shift = 8 * (channels - 1)
    others = expected[:, 1]
    if (pixels.max(axis=1) >> shift != others).any():
        return False
    return bool((pixels[others > 0].min(axis=1) >> shift == others[others > 0]).all())
