"""Turn a plain RGB or RGBA PNG into ours without decoding it.

Nothing here refuses a file. Whatever is unusual or damaged gets None, and is left to Pillow.
"""

import struct

import numpy as np
from isal import isal_zlib
from PIL import PngImagePlugin
from zlib_ng import zlib_ng

from dataurl_cache._imaging.png_writer import SIGNATURE, Rows, Style, assemble, deflate

_CHANNELS = {b"\x08\x02\0\0\0": 3, b"\x08\x06\0\0\0": 4}  # by the last five bytes of IHDR
_CHANGE_DECODING = (b"IHDR", b"acTL", b"fcTL", b"fdAT", b"tRNS")
_ORIENTING_TEXT = (b"exif", b"xmp", b"Raw profile type exif", b"XML:com.adobe.xmp")
_SHORT_TEXT = 4096
_IDAT_CRC = isal_zlib.crc32(b"IDAT")
_LARGEST_WINDOW = b"\x78\x9c"
_UNCOMPRESSED = b"\x78\x01"  # zlib's header for levels 0 and 1

# What each of the five filters makes of an alpha of 255: in the first pixel of a row and in the
# others, for the top row and for the rest.
_OPAQUE_TOP = np.array([[255, 255], [255, 0], [255, 255], [255, 128], [255, 0]], np.uint8)
_OPAQUE_BELOW = np.array([[255, 255], [255, 0], [0, 0], [128, 0], [0, 0]], np.uint8)


Reused = tuple[bytes, bool]
"""Our PNG, and whether the source had transparent pixels."""


def reuse_png(data: bytes, image: PngImagePlugin.PngImageFile, style: Style) -> Reused | None:
    """`image` is `data`, opened: Pillow has thereby checked everything before the first IDAT."""
    channels = _CHANNELS.get(data[24:29])
    if not channels or data[8:16] != b"\0\0\0\x0dIHDR":
        return None
    if "interlace" in image.info or "bbox" in image.info:  # Pillow obeys text with these keywords
        return None
    assert image.png is not None
    stream = _image_data(data, PngImagePlugin.MAX_TEXT_MEMORY - image.png.text_memory)
    if stream is None:
        return None
    rows = _inflate(stream, image.height, 1 + channels * image.width)
    if rows is None:
        return None
    if channels == 4:
        png = assemble(image.size, deflate([_without_alpha(rows)], style))
        return png, not _is_opaque(rows)
    if stream.startswith(_UNCOMPRESSED) and len(stream) > rows.size:
        return None  # worth compressing
    return assemble(image.size, [with_true_header(stream)]), False


def with_true_header(stream: bytes) -> bytes:
    """A zlib header may understate how far back the data refers. libpng minds; Pillow does not."""
    return stream if stream[0] == _LARGEST_WINDOW[0] else _LARGEST_WINDOW + stream[2:]


def _image_data(data: bytes, text_allowance: int) -> bytes | None:
    """The IDAT chunks joined, if they are sound and only short text follows them."""
    view = memoryview(data)
    pieces: list[memoryview] = []
    crc = _IDAT_CRC
    text_follows = False
    position = len(SIGNATURE) + 25  # past IHDR
    while position + 12 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, position)
        start, end = position + 8, position + 8 + length
        position = end + 4
        stored_crc = int.from_bytes(data[end:position])
        if kind == b"IDAT" and not text_follows:
            # Their CRCs are folded into that of one chunk. Checking each would hand over the GIL
            # for each, and libpng writes one for every 8 KiB.
            crc = zlib_ng.crc32_combine(crc ^ _IDAT_CRC, stored_crc, length)
            pieces.append(view[start:end])
        elif isal_zlib.crc32(view[start - 4 : end]) != stored_crc:
            return None
        elif kind == b"IEND":
            stream = b"".join(pieces)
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

    ISA-L is a third quicker here, but it accepts incomplete Huffman tables, which Pillow refuses.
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


def _without_alpha(rows: Rows) -> Rows:
    """Filters work on each channel alone, so the other three stay valid as they are."""
    rgb = np.empty((len(rows), 1 + rows.shape[1] // 4 * 3), np.uint8)
    rgb[:, 0] = rows[:, 0]
    for channel in (1, 2, 3):
        rgb[:, channel::3] = rows[:, channel::4]
    return rgb


def _is_opaque(rows: Rows) -> bool:
    expected = _OPAQUE_BELOW[rows[:, 0]]
    expected[0] = _OPAQUE_TOP[rows[0, 0]]
    alpha = rows[:, 4::4]
    return bool((alpha[:, 0] == expected[:, 0]).all() and (alpha[:, 1:] == expected[:, 1:]).all())
