"""Our own PNG and JPEG readers agree with Pillow, on sound files and damaged ones."""

import random
import tracemalloc
import zlib

import numpy as np
import pytest
from isal import isal_zlib

from dataurl_cache._imaging import render as _render
from dataurl_cache._imaging.recipe import Recipe
from support import noise, oriented, payload_of, pixels, pngs, saved

pytestmark = pytest.mark.filterwarnings("ignore::Warning:PIL")

AUTO = Recipe("auto", "stored", 0)
RGB, RGBA = (np.asarray(noise(1, (9, 7), mode)) // 64 * 85 for mode in ("RGB", "RGBA"))
PROFILE = (b"iCCP", b"name\0\0" + zlib.compress(bytes(300)))
TEXT = (b"tEXt", b"Software\0a camera")
PNGS = [
    pngs.build(RGB),
    pngs.build(RGBA),
    pngs.build(RGB, before=[PROFILE, TEXT, (b"pHYs", bytes(9))], after=[TEXT], piece=20),
    pngs.build(RGBA, level=0, piece=100),
]
JPEGS = [
    saved(noise(size=(40, 24)), "JPEG", exif=oriented(1), comment="text"),
    saved(noise(size=(40, 24)), "JPEG", progressive=True),
    saved(noise(size=(40, 24), mode="L"), "JPEG", restart_marker_blocks=2),
    saved(noise(size=(40, 24)), "JPEG", keep_rgb=True),
]


def agrees_with_pillow(data):
    """Returns whether the file was accepted."""
    try:
        expected = pixels(data)
    except Exception as error:
        with pytest.raises(type(error)):
            _render.render(data, AUTO)
        return False
    assert pixels(_render.render(data, AUTO)[0]) == expected
    return True


def changed(data, seed):
    chance, data = random.Random(seed), bytearray(data)
    for _ in range(chance.choice([1, 1, 1, 2, 4])):
        flip = chance.choice([1 << chance.randrange(8), chance.randrange(1, 256)])
        data[chance.randrange(len(data))] ^= flip
    return bytes(data)


@pytest.fixture(autouse=True)
def small_images_only(monkeypatch):
    """A changed header may promise a huge image, which is slow to compare."""
    monkeypatch.setattr("PIL.Image.MAX_IMAGE_PIXELS", 100_000)


@pytest.fixture
def no_decoding(monkeypatch):
    def decode(*arguments):
        raise RuntimeError("left to Pillow")

    monkeypatch.setattr(_render, "decode", decode)


@pytest.mark.parametrize("data", PNGS + JPEGS, ids=range(8))
def test_sound_files_take_the_fast_path(data, no_decoding):
    assert agrees_with_pillow(data)


@pytest.mark.parametrize("position", [-17, -13], ids=["data", "crc"])
def test_a_png_with_a_wrong_crc_is_left_to_pillow(position, no_decoding):
    png = bytearray(pngs.build(RGB, piece=20))
    png[position] ^= 1
    with pytest.raises(RuntimeError, match="left to Pillow"):
        _render.render(bytes(png), AUTO)


def test_an_rgb_png_keeps_its_compressed_data():
    url, _ = _render.render(PNGS[2], AUTO)
    assert payload_of(url) == PNGS[0]


@pytest.mark.parametrize("filters", [[0], [1], [2], [3], [4], [4, 3, 2, 1, 0]])
def test_one_transparent_pixel_is_seen_through_every_filter(filters, no_decoding):
    for place in (None, (0, 0), (0, 4), (3, 0), (6, 8)):
        samples = RGBA.copy()
        samples[..., 3] = 255
        if place:
            samples[(*place, 3)] = 254
        _, facts = _render.render(pngs.build(samples, filters), AUTO)
        assert facts.notes == (["transparency"] if place else [])


@pytest.mark.parametrize("data", PNGS + JPEGS, ids=range(8))
def test_every_truncation(data):
    accepted = [agrees_with_pillow(data[:length]) for length in range(len(data) + 1)]
    assert set(accepted) == {True, False}


@pytest.mark.parametrize("data", PNGS + JPEGS, ids=range(8))
def test_changed_bytes(data):
    assert {agrees_with_pillow(changed(data, seed)) for seed in range(300)} == {True, False}


@pytest.mark.parametrize(("height", "is_sound"), [(1, True), (65_500, True), (65_501, False)])
def test_a_jpeg_is_refused_for_its_height_only_if_libjpeg_refuses_it(height, is_sound, monkeypatch):
    monkeypatch.setattr("PIL.Image.MAX_IMAGE_PIXELS", None)
    place = JPEGS[0].index(b"\xff\xc0") + 5
    jpeg = JPEGS[0][:place] + height.to_bytes(2) + JPEGS[0][place + 2 :]
    assert agrees_with_pillow(jpeg) == is_sound


def test_a_progressive_jpeg_whose_only_fault_is_in_its_scan_data(monkeypatch):
    """Each of its 65,792 blocks adds 32,767 to the one before, until libjpeg's sum overflows."""

    def segment(kind, body):
        return bytes([0xFF, kind]) + (2 + len(body)).to_bytes(2) + body

    monkeypatch.setattr("PIL.Image.MAX_IMAGE_PIXELS", None)
    pieces = [
        b"\xff\xd8",
        segment(0xDB, b"\0" + b"\1" * 64),
        segment(0xC2, b"\x08" + (2056).to_bytes(2) + (2048).to_bytes(2) + b"\1\1\x11\0"),
        segment(0xC4, b"\0\1" + bytes(15) + b"\x0f"),
        segment(0xDA, b"\1\1\0\0\0\0"),
    ]
    for blocks, is_sound in ((10, True), (65_792, False)):
        jpeg = b"".join([*pieces, b"\x7f\xff\0" * blocks, b"\xff\xd9"])
        assert agrees_with_pillow(jpeg) == is_sound


@pytest.mark.parametrize("data", PNGS, ids=range(4))
def test_changed_bytes_with_repaired_crcs(data):
    files = (pngs.join(pngs.split(changed(data, seed))) for seed in range(600))
    assert set(map(agrees_with_pillow, files)) == {True, False}


@pytest.mark.parametrize("samples", [RGB, RGBA], ids=["RGB", "RGBA"])
def test_changed_scanlines_in_a_sound_stream(samples):
    header, (_, stream), end = pngs.split(pngs.build(samples))
    lines = zlib.decompress(stream)
    variants = [lines[:-1], lines + b"\0", lines * 2, *(changed(lines, n) for n in range(300))]
    files = (pngs.join([header, (b"IDAT", zlib.compress(each)), end]) for each in variants)
    assert set(map(agrees_with_pillow, files)) == {True, False}


@pytest.mark.parametrize("where", ["before", "after"])
@pytest.mark.parametrize(
    "chunk",
    [
        (b"iCCP", b"name\0\0" + zlib.compress(bytes(2 << 20))),
        (b"zTXt", b"name\0\0" + zlib.compress(bytes(2 << 20))),
        (b"pHYs", b"\0"),
        (b"tEXt", b"interlace\0yes"),
        (b"tEXt", b"bbox\0all"),
        (b"tEXt", b"transparency\0none"),
        (b"IDAT", b""),
        (b"IDAT", b"more"),
        (b"ABCD", b""),
        pngs.header(3, 3),
    ],
    ids=lambda chunk: chunk[0].decode(),
)
def test_unusual_chunks(chunk, where):
    refused = chunk[0] in (b"iCCP", b"zTXt", b"pHYs")
    for samples in (RGB, RGBA):
        accepted = agrees_with_pillow(pngs.build(samples, **{where: [chunk]}))
        assert not (accepted and refused)


def test_no_more_is_inflated_than_the_header_allows():
    stream = zlib.compress(bytes(64 << 20), 1)
    png = pngs.join([pngs.header(9, 7), (b"IDAT", stream), (b"IEND", b"")])
    tracemalloc.start()
    try:
        assert agrees_with_pillow(png)
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


def with_stream(stream, width=9, height=7):
    return pngs.join([pngs.header(width, height), (b"IDAT", stream), (b"IEND", b"")])


def test_an_incomplete_huffman_table_is_refused_as_pillow_refuses_it():
    """ISA-L accepts this stream: one black pixel, in a code that leaves one pattern unused."""
    lengths_of_lengths = {18: 1, 1: 2, 2: 2}
    order = (16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1)

    def number(value, bits):
        return f"{value:0{bits}b}"[::-1]

    bits = "1" + number(2, 2) + number(0, 5) + number(0, 5) + number(len(order) - 4, 4)
    bits += "".join(number(lengths_of_lengths.get(symbol, 0), 3) for symbol in order)
    bits += "10" + "0" + number(138 - 11, 7) + "0" + number(117 - 11, 7) + "11" + "10"
    bits += "0000" + "10"  # four zero bytes, and the end of the block
    block = int(bits[::-1], 2).to_bytes(-(-len(bits) // 8), "little")
    stream = b"\x78\x9c" + block + zlib.adler32(bytes(4)).to_bytes(4)
    assert isal_zlib.decompress(stream) == bytes(4)
    assert not agrees_with_pillow(with_stream(stream, 1, 1))


@pytest.mark.parametrize("fault", ["no checksum", "trailing bytes", "more rows"])
def test_a_stream_that_only_pillow_forgives_is_not_sent_on(fault):
    lines = pngs.filtered(RGB.reshape(7, -1), [0], 3)
    stream = {
        "no checksum": zlib.compress(lines)[:-4],
        "trailing bytes": zlib.compress(lines) + b"tail",
        "more rows": zlib.compress(lines * 2),
    }[fault]
    url, _ = _render.render(with_stream(stream), AUTO)
    inflater = zlib.decompressobj()
    assert len(inflater.decompress(pngs.split(payload_of(url))[1][1])) == len(lines)
    assert (inflater.eof, inflater.unused_data) == (True, b"")
