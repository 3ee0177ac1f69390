"""The URL holds exactly the trainer's pixels, for every reader."""

import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageFile, PngImagePlugin

from dataurl_cache import Encoder
from dataurl_cache._imaging.recipe import Recipe
from dataurl_cache._imaging.render import render
from support import counts, displayed, noise, oriented, payload_of, pixels, pngs, saved

DEFAULT = Recipe("png", "stored", 0)
XMP = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
XMP_CHUNK = (b"iTXt", b"XML:com.adobe.xmp" + bytes(5) + XMP)
SAMPLES = np.asarray(noise())
sides = st.integers(1, 40)
seeds = st.integers(0, 1000)


def assert_exact(url, source):
    png = payload_of(url)
    chunks = pngs.split(png)
    assert url.startswith("data:image/png;base64,")
    assert pixels(png) == displayed(png) == pixels(source)
    assert [kind for kind, _ in chunks] == [b"IHDR", b"IDAT", b"IEND"]
    assert chunks[0] == pngs.header(*pixels(source)[0])
    assert pngs.join(chunks) == png  # Pillow does not check the CRC of IDAT, but others do
    assert zlib.decompress(chunks[1][1])


def test_the_corpus(encoder, corpus):
    for path, url in zip(corpus, encoder.encode_many(corpus), strict=True):
        assert_exact(url, path)
    with Encoder() as second:
        assert second.encode_many(corpus) == encoder.encode_many(corpus)
        assert counts(second) == {"disk_hits": len(corpus)}


@settings(max_examples=400)
@given(
    sides,
    sides,
    seeds,
    st.sampled_from(
        [(colour, depth) for colour in (0, 3) for depth in (1, 2, 4, 8)]
        + [(0, 16)]
        + [(colour, depth) for colour in (2, 4, 6) for depth in (8, 16)] * 2
    ),
    st.lists(st.integers(0, 4), min_size=1, max_size=6),
    st.booleans(),
)
def test_pngs_of_every_type_size_and_filter(width, height, seed, kind, filters, keyed):
    colour, depth = kind
    bits = pngs.CHANNELS[colour] * depth
    random = np.random.default_rng(seed)
    rows = random.integers(0, 256, (height, -(-width * bits // 8)), np.uint8)
    chunks = [pngs.header(width, height, colour, depth)]
    if colour == 3:
        chunks.append((b"PLTE", random.bytes(3 << depth)))
    if keyed and colour in (0, 2, 3):
        chunks.append((b"tRNS", b"\0\1" * pngs.CHANNELS[colour]))
    stream = zlib.compress(pngs.filtered(rows, filters, max(1, bits // 8)))
    png = pngs.join([*chunks, (b"IDAT", stream), (b"IEND", b"")])
    assert_exact(render(png, DEFAULT)[0], png)


MODES = {
    "JPEG": ["L", "RGB", "CMYK"],
    "TIFF": ["1", "L", "LA", "P", "PA", "RGB", "RGBA", "CMYK", "I", "I;16", "I;16B", "F"],
    "BMP": ["1", "P", "RGB", "RGBA"],
    "GIF": ["L", "P"],
    "WEBP": ["RGB", "RGBA"],
    "PPM": ["1", "L", "RGB"],
}


@pytest.mark.parametrize(("format", "mode"), [(f, mode) for f in MODES for mode in MODES[f]])
@settings(max_examples=8)
@given(sides, sides, seeds)
def test_every_mode_of_other_formats(format, mode, width, height, seed):
    samples = np.random.default_rng(seed).bytes(4 * width * height)
    image = Image.frombytes(mode, (width, height), samples)
    if mode.startswith("P"):
        image.putpalette(np.random.default_rng(seed).bytes(768))
    data = saved(image, format)
    assert_exact(render(data, DEFAULT)[0], data)


@pytest.mark.parametrize("size", [(700, 900), (200_000, 2), (1, 200_000)])
@pytest.mark.parametrize(("format", "mode"), [("BMP", "RGB"), ("PNG", "RGB"), ("PNG", "RGBA")])
def test_images_of_many_strips(size, format, mode):
    data = saved(noise(size=size, mode=mode), format, compress_level=2)
    assert_exact(render(data, DEFAULT)[0], data)


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "TIFF", "MPO"])
def test_an_animation_gives_its_first_frame(format):
    data = saved(noise(1), format, save_all=True, append_images=[noise(2)])
    assert_exact(render(data, DEFAULT)[0], data)


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("orientation", [3, 6])
@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
def test_a_tiff_is_turned_as_pillow_turns_it(encoder, mode, orientation, compression):
    noise(mode=mode).save("a.tif", exif=oriented(orientation), compression=compression)
    assert_exact(encoder.encode("a.tif"), "a.tif")


@pytest.mark.parametrize(
    ("data", "notes"),
    [
        (saved(noise(), exif=oriented(1)), []),
        (saved(noise(), exif=b"Exif\0\0garbage"), []),
        (saved(noise().convert("RGBA")), []),
        (saved(noise(), exif=oriented(6)), ["orientation"]),
        (saved(noise(), "JPEG", exif=oriented(3)), ["orientation"]),
        (saved(noise(), "JPEG", xmp=XMP), ["orientation"]),
        (pngs.build(SAMPLES, after=[(b"eXIf", oriented(6).tobytes()[6:])]), ["orientation"]),
        (pngs.build(SAMPLES, after=[XMP_CHUNK]), ["orientation"]),
        (saved(noise(mode="RGBA")), ["transparency"]),
        (saved(noise(), transparency=noise().getpixel((0, 0))), ["transparency"]),
        (saved(noise(mode="RGBA"), exif=oriented(8)), ["orientation", "transparency"]),
        (saved(Image.new("I;16", (4, 4), 0x8000), transparency=7), ["clipped"]),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, list) else "",
)
def test_notes_say_where_a_viewer_would_differ(data, notes):
    url, facts = render(data, DEFAULT)
    assert_exact(url, data)
    assert facts.notes == notes


def test_each_kind_of_note_is_logged_once_by_each_encoder(warnings):
    for seed in range(3):
        noise(seed, mode="RGBA").save(f"{seed}.png", exif=oriented(6))
    for run in (1, 2):
        with Encoder() as encoder:
            encoder.encode_many(["0.png", "1.png", "2.png"])
        kinds = sorted(message.partition(":")[0] for message in warnings())
        assert kinds == ["orientation"] * run + ["transparency"] * run


def test_the_format_comes_from_the_bytes(encoder):
    noise().save("really a.jpg.png", "JPEG")
    assert_exact(encoder.encode("really a.jpg.png"), "really a.jpg.png")


@pytest.mark.parametrize("format", ["png", "auto"])
@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_what_a_lenient_process_made_is_not_served_to_a_strict_one(monkeypatch, format, kind):
    Path("cut").write_bytes(saved(noise(size=(99, 99)), kind)[:3000])
    with Encoder(format=format) as encoder:
        with monkeypatch.context() as lenient:
            lenient.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
            assert_exact(encoder.encode("cut"), "cut")
        with pytest.raises(OSError, match="truncated"):
            encoder.encode("cut")


def test_a_lenient_process_hits_what_a_strict_one_warmed(encoder, image, monkeypatch):
    encoder.encode(image)
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    encoder.encode(image)
    assert counts(encoder) == {"encoded": 1, "memory_hits": 1}


def test_the_hosts_text_limit_holds_on_a_hit(encoder, monkeypatch):
    noise().save("a.png", icc_profile=bytes(5000))
    encoder.encode("a.png")
    monkeypatch.setattr(PngImagePlugin, "MAX_TEXT_CHUNK", 1000)
    with pytest.raises(ValueError, match=r"a\.png.*too large"):
        encoder.encode("a.png")


def test_the_hosts_pixel_limit_holds_on_every_route(encoder, image, monkeypatch):
    encoder.encode(image)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with Encoder() as from_disk, Encoder("empty") as cold:
        for each in (encoder, from_disk, cold):
            with pytest.raises(Image.DecompressionBombError, match=r"image\.png"):
                each.encode(image)


def test_images_are_closed_on_success_and_on_failure(encoder, monkeypatch):
    opened, open_image = [], Image.open
    monkeypatch.setattr(Image, "open", lambda file: opened.append(open_image(file)) or opened[-1])
    noise().save("good.jpg")
    Path("bad.png").write_bytes(saved(noise())[:500])
    encoder.encode("good.jpg")
    with pytest.raises(OSError, match="truncated"):
        encoder.encode("bad.png")
    assert len(opened) == 2
    for each in opened:
        with pytest.raises(ValueError, match="closed image"):
            each.im.size  # noqa: B018


def test_what_was_made_while_pillow_was_being_loosened_counts_as_lenient(
    encoder, gate, monkeypatch
):
    Path("cut.png").write_bytes(saved(noise(size=(99, 99)))[:3000])
    with monkeypatch.context() as lenient:
        gate.holds = lambda data: lenient.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
        encoder.encode("cut.png")
    gate.holds = lambda data: False
    with pytest.raises(OSError, match="truncated"):
        encoder.encode("cut.png")


@settings(max_examples=300)
@given(
    sides, sides, seeds, st.sampled_from([(0, 1), (0, 4), (0, 8), (3, 2), (3, 8), (4, 8), (6, 8)])
)
def test_auto_keeps_the_data_of_a_png_that_every_decoder_reads_alike(width, height, seed, kind):
    (colour, depth), random = kind, np.random.default_rng(seed)
    step = pngs.CHANNELS[colour]
    rows = random.integers(0, 4, (height, -(-width * step * depth // 8)), np.uint8) * 85
    is_opaque = step == 1 or seed % 3 > 0
    if step > 1:
        rows[:, step - 1 :: step] = 255
        rows[random.integers(height), step * random.integers(width) + step - 1] -= not is_opaque
    short_palette = [(b"PLTE", random.bytes(9))] * (colour == 3)
    data = (b"IDAT", zlib.compress(pngs.filtered(rows, random.integers(0, 5, 3), step)))
    png = pngs.join(
        [pngs.header(width, height, colour, depth), *short_palette, data, (b"IEND", b"")]
    )
    sent = payload_of(render(png, Recipe("auto", "stored", 0))[0])
    assert pixels(sent) == displayed(sent) == pixels(png)
    assert (data in pngs.split(sent)) == is_opaque
    assert all(len(body) == 3 << depth for name, body in pngs.split(sent) if name == b"PLTE")


@pytest.mark.parametrize("length", [0, 4, 15], ids=["empty", "cut in a colour", "too long"])
def test_auto_never_sends_a_palette_that_libpng_refuses(length):
    palette, data = (b"PLTE", bytes(range(length))), (b"IDAT", zlib.compress(b"\0\x1b"))
    png = pngs.join([pngs.header(4, 1, colour=3, depth=2), palette, data, (b"IEND", b"")])
    assert_exact(render(png, Recipe("auto", "stored", 0))[0], png)
