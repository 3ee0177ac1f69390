"""PNGs built chunk by chunk, with filters and faults that Pillow's writer never makes."""

import struct
import zlib

import numpy as np

SIGNATURE = b"\x89PNG\r\n\x1a\n"
CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by colour type


def join(chunks):
    return SIGNATURE + b"".join(
        len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4)
        for kind, data in chunks
    )


def split(png):
    """The chunks, as far as their lengths lead. CRCs are not checked."""
    chunks, position = [], len(SIGNATURE)
    while position + 8 <= len(png):
        length, kind = struct.unpack_from(">I4s", png, position)
        chunks.append((kind, png[position + 8 : position + 8 + length]))
        position += 12 + length
    return chunks


def header(width, height, colour=2, depth=8):
    return b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, 0)


def filtered(rows, filters, step):
    """Scanlines for `rows` of bytes with `step` bytes a pixel. The filters repeat."""
    padded = np.pad(rows.astype(int), ((1, 0), (step, 0)))
    left, up, corner = padded[1:, :-step], padded[:-1, step:], padded[:-1, :-step]
    near = np.stack([left, up, corner])
    paeth = np.choose(abs(left + up - corner - near).argmin(axis=0), near)
    predictions = (0 * up, left, up, (left + up) // 2, paeth)
    lines = []
    for number, samples in enumerate(rows):
        kind = filters[number % len(filters)]
        lines.append(bytes([kind, *(samples - predictions[kind][number]) % 256]))
    return b"".join(lines)


def build(samples, filters=(0, 1, 2, 3, 4), before=(), after=(), level=6, piece=1 << 20):
    """An 8-bit RGB or RGBA PNG of an array, with more chunks `before` and `after` the pixels."""
    height, width, channels = samples.shape
    stream = zlib.compress(filtered(samples.reshape(height, -1), filters, channels), level)
    data = [(b"IDAT", stream[start : start + piece]) for start in range(0, len(stream), piece)]
    colour = 2 if channels == 3 else 6
    return join([header(width, height, colour), *before, *data, *after, (b"IEND", b"")])


def zeroed(png):
    """With 512 bytes of its data zeroed. Pillow's first `load` fails, and its second does not."""
    start = len(png) // 4
    return png[:start] + bytes(512) + png[start + 512 :]


def with_chunks_at_the_end(png, *chunks):
    packed = (
        len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4)
        for kind, data in chunks
    )
    return png[:-12] + b"".join(packed) + png[-12:]
