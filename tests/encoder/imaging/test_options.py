"""`format`, `pixels` and `max_pixels`."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from dataurl_cache import Encoder
from dataurl_cache._imaging.scaling import fitted
from support import counts, displayed, noise, oriented, payload_of, pixels, saved

COMBINATIONS = [
    {"format": format, "pixels": which, "max_pixels": limit}
    for format, which, limit in itertools.product(("png", "auto"), ("stored", "displayed"), (0, 96))
]


def encode(data, **options):
    Path("source").write_bytes(data)
    with Encoder(**options) as encoder:
        return encoder.encode("source")


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("progressive", [False, True])
def test_auto_sends_a_jpeg_as_it_is_less_its_metadata(mode, progressive):
    image = noise(mode=mode)
    metadata = {"exif": oriented(6), "xmp": b"<x/>", "icc_profile": bytes(200), "comment": "hi"}
    url = encode(saved(image, "JPEG", progressive=progressive, **metadata) + b"tail", format="auto")
    assert url.startswith("data:image/jpeg;base64,")
    assert payload_of(url) == saved(image, "JPEG", progressive=progressive)


def test_auto_sends_only_the_first_picture_of_an_mpo():
    url = encode(saved(noise(1), "MPO", save_all=True, append_images=[noise(2)]), format="auto")
    assert payload_of(url) == saved(noise(1), "JPEG")


@pytest.mark.parametrize(("format", "mode"), [("JPEG", "CMYK"), ("PNG", "RGB"), ("WEBP", "RGB")])
def test_auto_sends_everything_else_as_png(format, mode):
    data = saved(noise(mode=mode), format)
    url = encode(data, format="auto")
    assert url.startswith("data:image/png;base64,")
    assert pixels(url) == pixels(data)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("format", "mode"), [("JPEG", "RGB"), ("PNG", "RGB"), ("PNG", "RGBA")])
def test_displayed_is_upright_and_on_white(orientation, format, mode):
    data = saved(noise(mode=mode), format, exif=oriented(orientation))
    url = encode(data, pixels="displayed", format="auto")
    assert pixels(url) == displayed(payload_of(url)) == displayed(data)
    assert url.startswith("data:image/jpeg") == (format == "JPEG" and orientation == 1)


def test_displayed_scales_16_bits_where_stored_clips():
    data = saved(Image.fromarray(np.array([[0, 0x4040, 0xFFFF]], np.uint16)))
    assert pixels(encode(data, pixels="displayed"))[1][::3] == b"\0\x40\xff"
    assert pixels(encode(data))[1][::3] == b"\0\xff\xff"


@given(st.integers(1, 50_000), st.integers(1, 50_000), st.integers(1, 10**7))
def test_a_scaled_size_fits_and_keeps_its_aspect(width, height, limit):
    across, down = fitted((width, height), limit)
    assert 1 <= across * down <= limit
    if width * height <= limit:
        assert (across, down) == (width, height)
    elif min(across, down) > 1:
        assert (across + 1) * (down + 1) > limit
        assert abs(across * height - down * width) <= max(width, height)


def test_a_jpeg_is_turned_and_then_scaled():
    data = saved(noise(), "JPEG", exif=oriented(6))
    upright = Image.frombytes("RGB", *displayed(data))
    url = encode(data, format="auto", pixels="displayed", max_pixels=96)
    assert pixels(url) == pixels(upright.resize((8, 12), Image.Resampling.LANCZOS))


def test_each_combination_has_entries_of_its_own(store):
    noise().save("a.jpg", exif=oriented(6))
    urls = []
    for route in ("encoded", "disk_hits"):
        for options in COMBINATIONS:
            with Encoder(**options) as encoder:
                urls.append(encoder.encode("a.jpg"))
                assert counts(encoder) == {route: 1}
    assert urls[:8] == urls[8:]


@pytest.mark.parametrize("options", COMBINATIONS, ids=lambda each: str([*each.values()]))
def test_the_corpus(corpus, options):
    with Encoder(**options) as encoder:
        urls = encoder.encode_many(corpus)
    for path, url in zip(corpus, urls, strict=True):
        expected = Image.frombytes("RGB", *viewed(path, options["pixels"]))
        size = fitted(expected.size, options["max_pixels"])
        expected = expected.resize(size, Image.Resampling.LANCZOS, reducing_gap=3)
        assert pixels(url) == displayed(payload_of(url)) == pixels(expected), path


def viewed(path, which):
    """Pillow's own compositing, helped where it overlooks a PNG's bit depth."""
    if which == "stored":
        return pixels(path)
    data = path.read_bytes()
    with Image.open(path) as image:
        key = image.info.get("transparency")
        if image.mode == "I;16":
            samples = np.asarray(image)
            grey = np.where(samples == key, 255, samples >> 8).astype(np.uint8)
            return pixels(Image.fromarray(grey))
        if key is not None and image.mode in ("L", "RGB") and (depth := data[24]) != 8:
            key = tuple(k >> 8 for k in key) if depth == 16 else key * 255 // (2**depth - 1)
            data = saved(image, transparency=key)
    return displayed(data)


def test_auto_keeps_adobes_marker_where_it_decides_the_colours():
    plain = saved(noise(), "JPEG", subsampling=0)
    without_jfif = plain[20:]
    untransformed = b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0\0"
    data = plain[:2] + untransformed + without_jfif
    url = encode(data, format="auto")
    assert url.startswith("data:image/jpeg")
    assert pixels(url) == pixels(data) != pixels(plain)
