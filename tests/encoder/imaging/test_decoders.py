"""Files whose pixels depend on how, or by which version, they are decoded."""

import os
import struct
import zlib
from pathlib import Path

import numpy as np
import PIL
import pytest
from PIL import GifImagePlugin

from dataurl_cache import Encoder
from dataurl_cache._imaging import pixels as decoding
from dataurl_cache._imaging import png_reuse, render, vetting
from support import counts, fresh_run, noise, payload_of, pixels, pngs, saved


def odd_tiff(mode):
    """One strip that holds every row, although RowsPerStrip says 4."""
    data = saved(noise(size=(16, 16), mode=mode), "TIFF")
    rows_per_strip = struct.pack("<HHI", 278, 4, 1)
    Path("odd.tif").write_bytes(data.replace(rows_per_strip + b"\x10", rows_per_strip + b"\x04"))
    assert pixels("odd.tif") != pixels(Path("odd.tif").read_bytes())
    return Path("odd.tif")


@pytest.mark.parametrize("mode", ["L", "RGBA", "CMYK"])
@pytest.mark.parametrize("has_memfd", [True, False])
def test_a_file_has_the_pixels_that_pillow_gives_its_path(encoder, monkeypatch, mode, has_memfd):
    if not has_memfd:
        monkeypatch.delattr(os, "memfd_create", raising=False)
    path = odd_tiff(mode)
    assert pixels(encoder.encode(path.read_bytes())) == pixels(encoder.encode(path)) == pixels(path)


def test_deep_does_not_share_the_encoders_way_of_opening(encoder, cli, monkeypatch):
    monkeypatch.setattr(decoding, "as_from_a_path", lambda image, *_: image)
    encoder.encode(odd_tiff("L"))
    assert cli.json("verify", "--deep", code=1)["damaged"] == 1


@pytest.mark.parametrize("format", ["BMP", "TIFF", "DDS", "PNG", "JPEG", "GIF", "WEBP"])
def test_another_version_of_pillow_misses_on_all_but_the_stable_formats(monkeypatch, cli, format):
    noise().save("a", format)
    fresh_run(["a"])
    is_stable = format in ("PNG", "JPEG", "GIF", "WEBP")
    monkeypatch.setattr(PIL, "__version__", "99.0.0")
    assert cli.json("ls")[0]["state"] == ("fresh" if is_stable else "uncached")
    assert ("another version" in cli.json("show", "a")["reason"]) != is_stable
    assert fresh_run(["a"]) == {"disk_hits" if is_stable else "encoded": 1}
    assert fresh_run(["a"]) == {"disk_hits" if is_stable else "content_hits": 1}


@pytest.mark.parametrize("format", ["TIFF", "QOI"])
@pytest.mark.parametrize("is_right", [True, False])
def test_an_entry_that_records_no_version_is_checked_once(monkeypatch, format, is_right):
    noise().save("a", format)
    with monkeypatch.context() as first_release, Encoder() as encoder:
        first_release.setattr(render, "decoder_of", lambda format: None)
        if not is_right:
            first_release.setattr(render, "resized", lambda *given: noise(1))
        encoder.encode("a")
    assert fresh_run(["a"]) == {"content_hits" if is_right else "encoded": 1}
    monkeypatch.setattr(vetting, "holds_pixels_of", None)
    assert "encoded" not in fresh_run(["a"])


@pytest.mark.parametrize(
    ("switch", "value"),
    [
        ("TiffImagePlugin.READ_LIBTIFF", True),
        ("BmpImagePlugin.USE_RAW_ALPHA", True),
        ("GifImagePlugin.LOADING_STRATEGY", GifImagePlugin.LoadingStrategy.RGB_ALWAYS),
        ("AvifImagePlugin.DECODE_CODEC_CHOICE", "dav1d"),
    ],
)
def test_pillows_switches_are_part_of_the_recipe(encoder, image, monkeypatch, switch, value):
    with monkeypatch.context() as changed:
        changed.setattr(f"PIL.{switch}", value)
        assert encoder.encode(image) == encoder.encode(image)
    encoder.encode(image)
    assert counts(encoder) == {"encoded": 2, "memory_hits": 1}


@pytest.mark.parametrize("stored_by_the_first_release", [False, True])
def test_the_zlib_header_that_is_sent_is_true(monkeypatch, stored_by_the_first_release):
    samples = np.tile(np.asarray(noise(size=(200, 1))), (4, 1, 1))  # rows repeat 601 bytes apart
    header, (_, stream), end = pngs.split(pngs.build(samples, [0]))
    Path("a.png").write_bytes(pngs.join([header, (b"IDAT", b"\x08\x1d" + stream[2:]), end]))
    if stored_by_the_first_release:
        with monkeypatch.context() as patch:
            patch.setattr(png_reuse, "with_true_header", lambda stream: stream)
            fresh_run(["a.png"])
    with Encoder() as encoder:
        png = payload_of(encoder.encode("a.png"))
        assert counts(encoder) == {"disk_hits" if stored_by_the_first_release else "encoded": 1}
    assert png == pngs.join([header, (b"IDAT", b"\x78\x9c" + stream[2:]), end])


@pytest.mark.parametrize("more", [[], [(b"tRNS", b"\0\x80")], [(b"PLTE", b"")]], ids=str)
@pytest.mark.parametrize("which", ["stored", "displayed"])
def test_a_palette_png_without_its_palette(more, which):
    rows = (b"IDAT", zlib.compress(b"\0\2\3" * 2))
    Path("a.png").write_bytes(pngs.join([pngs.header(2, 2, 3), *more, rows, (b"IEND", b"")]))
    assert fresh_run(["a.png"], pixels=which) == {"encoded": 1}


def test_checking_content_sees_what_stat_does_not(store, rewrite_unseen, cli):
    noise(1).save("a.png", compress_level=0)
    with Encoder(check="content") as careful, Encoder() as usual:
        stale = usual.encode("a.png")
        assert careful.encode("a.png") == careful.encode("a.png") == stale
        assert cli.json("show", "a.png", "--check", "content")["state"] == "fresh"
        rewrite_unseen("a.png", saved(noise(2), compress_level=0))
        assert usual.encode("a.png") == stale
        assert pixels(careful.encode("a.png")) == pixels(noise(2))
        assert counts(careful) == {"content_hits": 2, "encoded": 1}
    assert fresh_run(["a.png"]) == {"disk_hits": 1}
