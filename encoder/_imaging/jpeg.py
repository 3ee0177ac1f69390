"""JPEGs without metadata: passed on as they are, or newly written."""

import io
import re

from PIL import Image

_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # not stuffing, a restart or padding
LONGEST_SIDE = 65_500
_END, _START_OF_SCAN = 0xD9, 0xDA
_FRAMES = (0xC0, 0xC1, 0xC2)
_FRAMES_AND_TABLES = (*_FRAMES, 0xC4, 0xDB, 0xDD)
_METADATA = (*range(0xE0, 0xF0), 0xFE)
_COLOUR_SPACE = {0xE0: b"JFIF\0", 0xEE: b"Adobe"}  # metadata that changes the decoded pixels


def reuse_jpeg(data: bytes, image: Image.Image) -> bytes | None:
    """`image` is `data`, opened. None if it is unusual or damaged, and so is left to Pillow."""
    segments = _segments(data) if image.mode in ("RGB", "L") else None
    if segments is None:
        return None
    jpeg = b"".join(piece for segment in segments for piece in segment)
    if "progressive" in image.info:
        return jpeg if _decodes(jpeg, image.mode, image.size) else None
    # In a sequential JPEG that is complete, libjpeg refuses nothing but bad headers and tables. It
    # meets them all in an image that has no scan data and is only one pixel high.
    headers = b"".join(_one_pixel_high(header) for header, _ in segments)
    return jpeg if _decodes(headers, image.mode, (image.width, 1)) else None


def write_jpeg(rgb: Image.Image, quality: int) -> bytes:
    if max(rgb.size) > LONGEST_SIDE:
        raise ValueError(f"a JPEG's side is at most {LONGEST_SIDE:,} pixels; set max_side")
    rgb.info.clear()
    rgb.save(file := io.BytesIO(), "JPEG", quality=quality)
    return file.getvalue()


def _segments(data: bytes) -> list[tuple[bytes, bytes]] | None:
    """The first image's segments, without metadata. Each is a header and any scan data after it."""
    kept = [(data[:2], b"")]
    position = 2
    while marker := _MARKER.search(data, position):
        start, kind = marker.start(), marker[0][1]
        if kind == _END:
            return [*kept, (marker[0], b"")]
        position = end = start + 2 + int.from_bytes(data[start + 2 : start + 4])
        if end < start + 4:
            return None
        if kind == _START_OF_SCAN:
            following = _MARKER.search(data, position)
            position = following.start() if following else len(data)
        elif kind in _METADATA:
            if kind not in _COLOUR_SPACE or not data.startswith(_COLOUR_SPACE[kind], start + 4):
                continue
        elif kind not in _FRAMES_AND_TABLES:
            return None
        kept.append((data[start:end], data[end:position]))
    return None


def _one_pixel_high(header: bytes) -> bytes:
    """A height that libjpeg refuses is left for it to refuse."""
    if header[1] in _FRAMES and 0 < int.from_bytes(header[5:7]) <= LONGEST_SIDE:
        return header[:5] + b"\0\1" + header[7:]
    return header


def _decodes(jpeg: bytes, mode: str, size: tuple[int, int]) -> bool:
    """Decode at an eighth of the size, which meets the same errors sooner.

    `draft` and `load` would do the same, but in a lenient process they swallow the errors.
    """
    eighth = (-(-size[0] // 8), -(-size[1] // 8))
    try:
        Image.frombytes(mode, eighth, jpeg, "jpeg", mode, "", 8, 0).close()
    except (OSError, ValueError):
        return False
    return True
