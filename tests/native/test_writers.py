"""Both PNG writers against Pillow and zlib. `check.sh` runs these on other builds of the C."""

import importlib.util
import io
import os
import subprocess
import zlib

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from dataurl_cache._imaging import native
from dataurl_cache._imaging.png_reuse import chunks_in
from dataurl_cache._imaging.png_writer import looks_flat, without_alpha, write_png
from dataurl_cache.cache.records import PLAIN_COPIER
from support import noise, photo, pixels, pngs, saved

DRIVER = os.environ.get("DATAURL_CACHE_TEST_DRIVER", "").split()
if path := os.environ.get("DATAURL_CACHE_TEST_MODULE"):
    native.compiled = importlib.util.module_from_spec(
        spec := importlib.util.spec_from_file_location("_native", path)
    )
    spec.loader.exec_module(native.compiled)
needs_module = pytest.mark.skipif(not native.IS_COMPILED, reason="nothing was compiled")


def rare_where_counted(random, shape):
    """Bytes that get the longest codes, since the words that the writer counts have none."""
    size = shape[0] * (1 + 3 * shape[1])
    stream = np.where(
        np.arange(size) % 64 < 8, random.geometric(0.4, size), random.integers(30, 256, size)
    )
    return np.cumsum(stream.reshape(shape[0], -1)[:, 1:].reshape(shape), axis=0)


CONTENTS = {
    "noise": lambda random, shape: random.integers(0, 256, shape),
    "flat": lambda random, shape: np.full(shape, 255),
    "two colours": lambda random, shape: random.integers(0, 2, (*shape[:2], 1)).repeat(3, 2) * 255,
    "grey noise": lambda random, shape: random.integers(0, 256, (*shape[:2], 1)).repeat(3, 2),
    "very uneven counts": lambda random, shape: np.cumsum(random.geometric(0.5, shape), axis=0),
    "the most matches": lambda random, shape: np.cumsum(
        random.integers(0, 256, (40, 2, 1))[random.integers(0, 40, shape[0] * shape[1])]
        .reshape(-1, 1)[: shape[0] * shape[1]]
        .reshape(*shape[:2], 1)
        .repeat(3, 2),
        axis=0,
    ),
    "rare where counted": rare_where_counted,
    "stripes of each": lambda random, shape: (
        random.integers(0, 256, shape)
        * (np.arange(shape[0])[:, None, None] * shape[1] // 50_000 % 2)
    ),
}
SIZES = st.one_of(
    st.tuples(st.integers(1, 40), st.integers(1, 40)),
    st.tuples(st.integers(80, 700), st.integers(60, 300)),
    st.tuples(st.sampled_from([2047, 2049, 10_922, 10_923, 43_690, 43_691]), st.integers(1, 5)),
    st.tuples(st.integers(1, 3), st.sampled_from([32_768, 32_769, 70_000])),
)


def samples_of(content, size, seed):
    return CONTENTS[content](np.random.default_rng(seed), (size[1], size[0], 3)).astype(np.uint8)


def deflate(source, *numbers):
    if not DRIVER:
        return native.compiled.deflate(source, *numbers)
    output = subprocess.check_output([*DRIVER, *(str(int(each)) for each in numbers)], input=source)
    line, _, blocks = output.partition(b"\n")
    return blocks, *map(int, line.split())


def inflated(blocks, adler):
    return zlib.decompress(b"\x78\x9c" + blocks + b"\x03\0" + adler.to_bytes(4))


@needs_module
@pytest.mark.parametrize("content", CONTENTS)
@settings(max_examples=12)
@given(SIZES, st.integers(0, 9), st.integers(0, 99))
@example((700, 300), 0, 0)
def test_rows_of_pixels_with_any_stride_give_pillow_the_same_pixels(content, size, padding, seed):
    samples = samples_of(content, size, seed)
    rows = np.random.default_rng(seed).integers(0, 256, (size[1], 4 * size[0] + padding), np.uint8)
    for channel in range(3):
        rows[:, channel : 4 * size[0] : 4] = samples[..., channel]
    blocks, adler, _ = deflate(rows.tobytes(), *size, rows.shape[1], False, 1)
    stream = zlib.compress(inflated(blocks, adler), 0)
    assert Image.frombytes("RGB", size, stream, "zip", "RGB").tobytes() == samples.tobytes()


@needs_module
@settings(max_examples=40)
@given(st.sampled_from(sorted(CONTENTS)), SIZES, st.integers(0, 99))
def test_filtered_rows_lose_their_alpha_and_nothing_else(content, size, seed):
    rows = np.random.default_rng(seed).integers(0, 256, (size[1], 1 + 4 * size[0]), np.uint8)
    for channel in range(3):
        rows[:, 1 + channel :: 4] = samples_of(content, size, seed)[..., channel]
    blocks, adler, _ = deflate(rows.tobytes(), *size, rows.shape[1], True, 1)
    assert inflated(blocks, adler) == np.delete(rows, np.s_[4::4], axis=1).tobytes()


@needs_module
@pytest.mark.parametrize(
    "numbers",
    [(0, 1, 4), (1, 0, 4), (2, 1, 7), (1, 3, 4), (1, 1, -4), (1 << 62, 1, 8), (1, 1 << 62, 4)],
)
def test_a_buffer_that_is_too_short_is_refused(numbers):
    with pytest.raises(ValueError, match="does not hold"):
        native.compiled.deflate(bytes(8), *numbers, False, 1)


@pytest.fixture(params=["compiled", "Python"])
def writer(request, monkeypatch):
    if request.param == "compiled" and not native.IS_COMPILED:
        pytest.skip("nothing was compiled")
    monkeypatch.setattr(native, "IS_COMPILED", request.param == "compiled")
    monkeypatch.setattr("dataurl_cache._imaging.png_writer._LEAST_PIXELS", 0)


@pytest.mark.parametrize("content", CONTENTS)
@pytest.mark.parametrize("size", [(1, 1), (301, 200)])
def test_a_png_has_the_images_pixels(writer, content, size):
    image = Image.fromarray(samples_of(content, size, 0))
    assert Image.open(io.BytesIO(write_png(image, "encode"))).tobytes() == image.tobytes()


@pytest.mark.parametrize(("setting", "value"), [("block_size", 1 << 16), ("alignment", 32)])
def test_so_has_one_of_an_image_in_several_blocks_or_with_padded_lines(writer, setting, value):
    change, before = getattr(Image.core, f"set_{setting}"), getattr(Image.core, f"get_{setting}")()
    change(value)
    try:
        png = write_png(image := photo((301, 200)), "encode")
    finally:
        change(before)
    assert Image.open(io.BytesIO(png)).tobytes() == image.tobytes()


@pytest.mark.parametrize("kind", range(5))
@pytest.mark.parametrize("place", [None, (0, 0), (0, 39), (1, 0), (2, 17)])
def test_one_pixel_that_is_not_opaque_is_seen_through_every_filter(writer, kind, place):
    samples = np.array(photo((40, 3)).convert("RGBA"))
    if place:
        samples[(*place, 3)] = 254
    png = pngs.build(samples, [kind])
    raw = zlib.decompress(b"".join(data for name, data in chunks_in(png) if name == b"IDAT"))
    rgb, was_opaque = without_alpha((40, 3), np.frombuffer(raw, np.uint8).reshape(3, -1), "flat")
    assert Image.open(io.BytesIO(rgb)).tobytes() == samples[..., :3].tobytes()
    assert was_opaque == (place is None)


def page():
    ImageDraw.Draw(image := Image.new("RGB", (900, 600), "white")).text(
        (9, 9), "\n".join(f"Line {n} of a page says {n**9}, and {7**n}" for n in range(30)), "black"
    )
    return image


def photo_above_text():
    (image := page()).paste(photo((900, 300)))
    return image


@pytest.mark.parametrize(
    "make", [page, photo_above_text, photo, lambda: photo((600, 400)).convert("L").convert("RGB")]
)
def test_no_kind_of_content_is_much_larger_than_pillow_makes_it(writer, make):
    image = make()
    assert len(write_png(image, "flat" if looks_flat(image) else "encode")) < 1.3 * len(
        saved(image)
    )


@pytest.mark.parametrize("length", [0, 1, 2, 300_000])
def test_copies_are_exact(writer, length):
    body = (b"abc" * length)[:length]
    text_of, buffer_of = PLAIN_COPIER
    if native.IS_COMPILED:  # that may be a build with sanitizers
        text_of, buffer_of = native.compiled.text_of, native.compiled.buffer_of
    assert {text_of(b"", body): 1}[body.decode()]
    assert text_of(b"head,", memoryview(body)) == "head," + body.decode()
    assert native.joined(body, b"", memoryview(body)[1:]) == body + body[1:]
    assert repr(buffer_of("é", body, b"")) == repr(bytearray("é".encode() + body))
    with pytest.raises(ValueError):
        text_of(b"", body + b"\xff")
    with pytest.raises(TypeError):
        native.joined(body, 1)


def test_no_chunk_is_so_large_that_libpng_warns_of_it(writer):
    png = write_png(image := noise(size=(1800, 1800)), "encode")
    Image.open(io.BytesIO(png)).verify()
    lengths = [len(data) for kind, data in chunks_in(png) if kind == b"IDAT"]
    assert (len(lengths), max(lengths) < 8_000_000, pixels(png)) == (2, True, pixels(image))
