"""JPEGs without metadata: passed on as they are, or newly written."""

import io
import re

from PIL import Image

# Any marker but a stuffed zero, a restart or padding.
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
LONGEST_SIDE = 65_500
_END = 0xD9
_START_OF_SCAN = 0xDA
_FRAMES = (0xC0, 0xC1, 0xC2)
_FRAMES_AND_TABLES = (*_FRAMES, 0xC4, 0xDB, 0xDD)
_METADATA = (*range(0xE0, 0xF0), 0xFE)
_COLOUR_SPACE = {0xE0: b"JFIF\0", 0xEE: b"Adobe"}  # metadata that changes the decoded pixels
_OVERLONG = re.compile(rb"\xff\xe0(?!\0\x10)..JFIF\0|\xff\xee(?!\0\x0e)..Adobe", re.DOTALL)


def reuse_jpeg(data: bytes, image: Image.Image) -> bytes | None:
    """The JPEG without its metadata, or None if it is unusual or damaged."""
    segments = _segments(data) if image.mode in ("RGB", "L") else None
    if segments is None:
        return None
    jpeg = _joined(segments)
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
    file = io.BytesIO()
    rgb.save(file, "JPEG", quality=quality)
    return file.getvalue()


def may_hold_a_thumbnail(head: bytes) -> bool:
    return bool(_OVERLONG.search(head))


def without_metadata(jpeg: bytes) -> bytes:
    return _joined(_segments(jpeg) or [(jpeg, b"")])


def with_exif(jpeg: bytes, exif: bytes) -> bytes:
    """Add EXIF to a JPEG without metadata. It must come first, or second after JFIF."""
    place = 4 + int.from_bytes(jpeg[4:6]) if jpeg[3] == 0xE0 else 2
    return b"".join((jpeg[:place], b"\xff\xe1", (2 + len(exif)).to_bytes(2), exif, jpeg[place:]))


def _joined(segments: list[tuple[bytes, bytes]]) -> bytes:
    return b"".join(piece for segment in segments for piece in segment)


def _segments(data: bytes) -> list[tuple[bytes, bytes]] | None:
    """The first image's segments, without metadata. Each is a header and any scan data after it."""
    kept = [(data[:2], b"")]
    position = 2
    while marker := _MARKER.search(data, position):
        start = marker.start()
        kind = marker[0][1]
        if kind == _END:
            return [*kept, (marker[0], b"")]
        position = end = start + 2 + int.from_bytes(data[start + 2 : start + 4])
        if end < start + 4:
            return None
        if kind == _START_OF_SCAN:
            following = _MARKER.search(data, position)
            position = following.start() if following else len(data)
        elif kind in _METADATA:
            if kind in _COLOUR_SPACE and data.startswith(_COLOUR_SPACE[kind], start + 4):
                kept.append((_fixed_fields_of(data[start:end]), b""))
            continue
        elif kind not in _FRAMES_AND_TABLES:
            return None
        kept.append((data[start:end], data[end:position]))
    return None


def _fixed_fields_of(segment: bytes) -> bytes:
    """A segment's fixed fields alone. JFIF's thumbnail can show what was cropped out."""
    fields = segment[4:16] + b"\0\0" if segment[1] == 0xE0 else segment[4:16]
    if len(segment) <= 4 + len(fields):
        return segment
    return segment[:2] + (2 + len(fields)).to_bytes(2) + fields


def _one_pixel_high(header: bytes) -> bytes:
    """The frame header with a height of 1, unless libjpeg would refuse the true height."""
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
