"""`max_side`, `max_bytes` and `format="jpeg"`."""

import io
import itertools
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from dataurl_cache import Encoder, _request
from dataurl_cache._imaging import render
from dataurl_cache._imaging.scaling import fitted
from support import counts, displayed, noise, oriented, payload_of, photo, pixels, saved


def encode(source, **settings):
    with Encoder(read_only=True, **settings) as encoder:
        return encoder.encode(source)


def chart():
    image = Image.new("RGB", (900, 600), "white")
    ImageDraw.Draw(image).line(np.random.default_rng(0).integers(0, 900, 80).tolist(), "blue")
    return image


@given(*[st.integers(1, 50_000)] * 3, st.integers(0, 10**7))
def test_a_size_is_within_both_limits(width, height, side, area):
    across, down = fitted((width, height), area, side)
    assert 1 <= across <= min(width, side)
    assert 1 <= down <= min(height, side)
    assert across * down <= (area or width * height)
    if not area:
        assert max(across, down) == min(side, max(width, height))
        assert abs(across * height - down * width) <= max(width, height)


def test_max_side_scales_with_lanczos_and_leaves_a_smaller_image_alone():
    data = saved(noise(), "JPEG", exif=oriented(6))
    upright = Image.frombytes("RGB", *displayed(data))
    url = encode(data, max_side=12, pixels="displayed", format="auto")
    assert pixels(url) == pixels(upright.resize((8, 12), Image.Resampling.LANCZOS))
    assert encode(data, max_side=24, format="auto") == encode(data, format="auto")


SOURCES = {
    "photo": saved(photo((900, 600))),
    "jpeg": saved(photo((900, 600)), "JPEG", quality=95),
    "noise": saved(noise(size=(900, 600)), compress_level=1),
    "chart": saved(chart()),
}


@pytest.mark.parametrize("share", [0.99, 0.5, 0.1])
@pytest.mark.parametrize("format", ["png", "auto", "jpeg"])
@pytest.mark.parametrize("kind", SOURCES)
def test_max_bytes_is_met_closely_in_few_encodes_and_always_alike(kind, format, share, monkeypatch):
    whole = encode(SOURCES[kind], format=format)
    assert encode(SOURCES[kind], format=format, max_bytes=len(whole)) == whole
    budget, scalings, resized = int(share * len(whole)), [], render.resized
    monkeypatch.setattr(render, "resized", lambda *given: scalings.append(1) or resized(*given))
    url = encode(SOURCES[kind], format=format, max_bytes=budget)
    width, height = pixels(url)[0]
    assert len(url) <= budget
    assert len(url) >= 0.7 * budget or width == 900
    assert abs(width / 1.5 - height) <= 0.5
    assert len(scalings) <= 5
    assert encode(SOURCES[kind], format=format, max_bytes=budget) == url


def test_a_budget_that_this_format_cannot_meet_names_the_file(image):
    with pytest.raises(ValueError, match=r"image\.png: even as one pixel .* max_bytes=500"):
        encode(image, format="jpeg", max_bytes=500)
    assert len(encode(image, max_bytes=114)) <= 114


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_jpeg_sends_a_jpeg_that_needs_no_change_as_it_is(mode):
    data = saved(noise(mode=mode), "JPEG", quality=30)
    assert payload_of(encode(data, format="jpeg")) == data


@pytest.mark.parametrize("quality", [None, 20])
@pytest.mark.parametrize(("format", "mode"), [("PNG", "RGB"), ("PNG", "RGBA"), ("JPEG", "CMYK")])
def test_jpeg_writes_all_else_with_no_metadata(format, mode, quality):
    metadata = {"exif": oriented(6), "icc_profile": bytes(200), "comment": "hi", "xmp": b"<x/>"}
    data = saved(noise(mode=mode), format, **metadata)
    url = encode(data, format="jpeg", quality=quality)
    assert url.startswith("data:image/jpeg;base64,")
    bare = Image.frombytes("RGB", *pixels(data))
    assert payload_of(url) == saved(bare, "JPEG", quality=quality or 90)


@pytest.mark.parametrize("side", [450, 440, 100])
def test_a_jpeg_that_is_decoded_small_looks_like_one_scaled_with_lanczos(side):
    data = saved(photo((901, 603)), "JPEG", quality=95, exif=oriented(6))
    url = encode(data, format="jpeg", max_side=side, pixels="displayed")
    got = Image.open(io.BytesIO(payload_of(url)))
    assert got.size == (round(side * 603 / 901), side)
    expected = Image.frombytes("RGB", *displayed(data)).resize(got.size, Image.Resampling.LANCZOS)
    assert np.abs(np.asarray(got, int) - expected).mean() < 5


def test_a_side_too_long_for_jpeg_names_the_remedy():
    with pytest.raises(ValueError, match="set max_side"):
        encode(Image.new("RGB", (70_000, 1)), format="jpeg")


COMBINATIONS = [
    {"format": format, "pixels": which, **limits}
    for format, which, limits in itertools.product(
        ("png", "auto", "jpeg"),
        ("stored", "displayed"),
        (
            {"max_side": 50, "optimize": "decode"},
            {"max_bytes": 2500, "quality": 70},
            {"max_side": 100, "max_pixels": 5000, "max_bytes": 6000},
        ),
    )
]


@pytest.mark.parametrize("settings", COMBINATIONS, ids=lambda each: str([*each.values()]))
def test_the_settings_combine_and_hold_for_every_verb(settings, cli, monkeypatch):
    photo((201, 120)).save("a.jpg", exif=oriented(6), quality=95)
    Image.merge("RGBA", [*photo((90, 130)).split(), photo((90, 130)).getchannel(0)]).save("b.png")
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    cli("warm", "a.jpg", "b.png", *flags)
    with Encoder(**settings) as encoder:
        for path in ("a.jpg", "b.png"):
            url = encoder.encode(path)
            width, height = encoder.decode(path).size
            assert len(url) <= settings.get("max_bytes", len(url))
            assert max(width, height) <= settings.get("max_side", 201)
            assert width * height <= settings.get("max_pixels", 201 * 130)
            cli("show", path, "--save", "saved", *flags)
            assert Path("saved").read_bytes() == payload_of(url)
        assert counts(encoder) == {"disk_hits": 2, "memory_hits": 2}
    cli("verify", "--deep")

    wrong = saved(photo((201, 120)).rotate(180), "JPEG", exif=oriented(6), quality=95)
    monkeypatch.setattr(_request, "render", lambda data, recipe: render.render(wrong, recipe))
    cli("warm", "a.jpg", "--cache-dir", "wrong", *flags)
    cli("verify", "--deep", "--cache-dir", "wrong", code=1)


@pytest.mark.parametrize("size", [(70_000, 2), (2, 70_000)])
@pytest.mark.parametrize("budget", [20_000, 20_000_000])
def test_with_a_budget_such_a_side_is_scaled(size, budget):
    url = encode(Image.new("RGB", size), format="jpeg", max_bytes=budget)
    assert len(url) <= budget
    assert 1000 < max(pixels(url)[0]) <= 65_500
