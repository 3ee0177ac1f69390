"""Turn a plain PNG into ours without decoding it.

Nothing here refuses a file. Whatever is unusual or damaged gets None, and is left to Pillow.
"""

import struct
from collections.abc import Iterator

import numpy as np
from isal import isal_zlib
from PIL import PngImagePlugin
from zlib_ng import zlib_ng

from dataurl_cache._imaging import native
from dataurl_cache._imaging.png_writer import (
    SIGNATURE,
    Rows,
    Style,
    assemble,
    is_opaque,
    without_alpha,
)

# PNG's colour types.
_GREY = 0
_RGB = 2
_PALETTE = 3
_GREY_ALPHA = 4
_RGBA = 6
_CHANNELS = {_GREY: 1, _RGB: 3, _PALETTE: 1, _GREY_ALPHA: 2, _RGBA: 4}
_CHANGE_DECODING = (b"IHDR", b"acTL", b"fcTL", b"fdAT", b"tRNS")
_ORIENTING_TEXT = (b"exif", b"xmp", b"Raw profile type exif", b"XML:com.adobe.xmp")
_SHORT_TEXT = 4096
_IDAT_CRC = isal_zlib.crc32(b"IDAT")
_LARGEST_WINDOW = b"\x78\x9c"
_UNCOMPRESSED = b"\x78\x01"  # zlib's header for levels 0 and 1

Reused = tuple[bytes, bool]
"""Our PNG, and whether the source had transparent pixels."""


def reuse_png(
    data: bytes, image: PngImagePlugin.PngImageFile, style: Style, *, must_be_rgb: bool
) -> Reused | None:
    """`image` is `data`, opened: Pillow has thereby checked everything before the first IDAT.

    Unless the result `must_be_rgb`, a PNG that is grey, has a palette or is opaque everywhere keeps
    its type and its compressed data. Every decoder turns those into the same RGB.
    """
    depth, colour = data[24:26]
    if data[8:16] != b"\0\0\0\x0dIHDR" or data[26:29] != b"\0\0\0" or depth > 8:
        return None
    if colour not in ((_RGB, _RGBA) if must_be_rgb else _CHANNELS):
        return None
    if "interlace" in image.info or "bbox" in image.info:  # Pillow obeys text with these keywords
        return None
    assert image.png is not None
    stream = _image_data(data, PngImagePlugin.MAX_TEXT_MEMORY - image.png.text_memory)
    stride = 1 + -(-image.width * _CHANNELS[colour] * depth // 8)
    rows = None if stream is None else _inflate(stream, image.height, stride)
    if stream is None or rows is None:
        return None
    worth_compressing = stream.startswith(_UNCOMPRESSED) and len(stream) > rows.size
    if colour == _RGBA and (must_be_rgb or worth_compressing or not is_opaque(rows, 4)):
        png, was_opaque = without_alpha(image.size, rows, style)
        return png, not was_opaque
    transparent = colour == _GREY_ALPHA and not is_opaque(rows, 2)
    palette = _full_palette(image, depth) if colour == _PALETTE else b""
    if transparent or worth_compressing or palette is None:
        return None
    return assemble(image.size, [with_true_header(stream)], depth, colour, palette), False


def chunks_in(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """The kind and the content of each chunk of a PNG, unchecked."""
    position = len(SIGNATURE)
    while position + 12 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, position)
        yield kind, memoryview(data)[position + 8 : position + 8 + length]
        position += 12 + length


def _full_palette(image: PngImagePlugin.PngImageFile, depth: int) -> bytes | None:
    """Pad the palette with black, as Pillow does. Other decoders differ on a missing colour."""
    colours = bytes(image.palette.palette) if image.palette else b""
    if not colours or len(colours) % 3 or len(colours) > 3 << depth:
        return None
    return colours.ljust(3 << depth, b"\0")


def with_true_header(stream: bytes) -> bytes:
    """Mend a zlib header that understates its window, which only libpng would refuse."""
    return stream if stream[0] == _LARGEST_WINDOW[0] else _LARGEST_WINDOW + stream[2:]


def _image_data(data: bytes, text_allowance: int) -> bytes | None:
    """The IDAT chunks joined, if they are valid and only short text follows them."""
    view = memoryview(data)
    pieces: list[memoryview] = []
    crc = _IDAT_CRC
    text_follows = False
    position = len(SIGNATURE) + 25  # past IHDR
    while position + 12 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, position)
        start = position + 8
        end = position + 8 + length
        position = end + 4
        stored_crc = int.from_bytes(data[end:position])
        if kind == b"IDAT" and not text_follows:
            # The stored CRCs are combined, and checked once at the end. libpng writes a chunk for
            # every 8 KiB, and checking each on its own would hand over the GIL as many times.
            crc = zlib_ng.crc32_combine(crc ^ _IDAT_CRC, stored_crc, length)
            pieces.append(view[start:end])
        elif isal_zlib.crc32(view[start - 4 : end]) != stored_crc:
            return None
        elif kind == b"IEND":
            stream = native.joined(*pieces)
            return stream if isal_zlib.crc32(stream, _IDAT_CRC) == crc else None
        elif pieces:
            text_follows = True
            text_allowance -= length
            if kind != b"tEXt" or length > _SHORT_TEXT or text_allowance < 0:
                return None
            if data.startswith(_ORIENTING_TEXT, start):
                return None
        elif kind in _CHANGE_DECODING:
            return None
    return None


def _inflate(stream: bytes, height: int, stride: int) -> Rows | None:
    """Exactly the rows that the header promises, each with a valid filter byte.

    ISA-L and libdeflate are quicker, but each accepts streams that Pillow refuses: ISA-L those
    with incomplete Huffman tables, and libdeflate those with the unused length code 286.
    """
    inflater = zlib_ng.decompressobj()
    try:
        raw = inflater.decompress(stream, height * stride)
    except zlib_ng.error:  # type: ignore[misc, unused-ignore]  # its stub makes it an instance
        return None
    if len(raw) != height * stride or not inflater.eof or inflater.unused_data:
        return None
    rows = np.frombuffer(raw, np.uint8).reshape(height, stride)
    return rows if rows[:, 0].max() <= 4 else None
