"""A reader gets from our URL what it got without us."""

import asyncio
import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from dataurl_cache import Encoder
from dataurl_cache._imaging import jpeg
from support import (
    counts,
    displayed,
    fresh_run,
    jsonl,
    noise,
    oriented,
    payload_of,
    photo,
    pixels,
    row,
    saved,
    urls_in,
)


def diagram(ink="black"):
    image = Image.new("RGBA", (64, 48), (*Image.new("RGB", (1, 1), ink).getpixel((0, 0)), 0))
    ImageDraw.Draw(image).line((0, 0, 64, 48), ink, 3)
    return image


def private(orientation=1):
    exif = oriented(orientation)
    exif[0x010F] = "SECRET"
    return exif


DEEP = np.arange(64 * 48).reshape(48, 64) * 20 + 300
FILES = {
    "RGBA": saved(diagram(), exif=private()),
    "LA": saved(diagram().convert("LA")),
    "palette": saved(noise().convert("P"), transparency=bytes(range(256))),
    "key": saved(noise(), transparency=noise().getpixel((0, 0))),
    "GIF": saved(noise(mode="L"), "GIF", transparency=noise(mode="L").getpixel((0, 0))),
    "WebP": saved(diagram(), "WEBP", exif=private(3)),
    "TIFF": saved(diagram(), "TIFF"),
    "turned JPEG": saved(photo(), "JPEG", exif=private(6)),
    "turned CMYK": saved(photo().convert("CMYK"), "JPEG", exif=private(8)),
    "turned PNG": saved(noise(), exif=private(5)),
    "16 bits": saved(Image.fromarray(DEEP.astype("u2"))),
    "16-bit TIFF": saved(Image.fromarray(DEEP.astype("u2")), "TIFF"),
    "32 bits": saved(Image.fromarray(DEEP.astype("i4")), "TIFF"),
    "floats": saved(Image.fromarray((DEEP / DEEP.max()).astype("f4")), "TIFF"),
}


def readings(data):
    """What NeMo RL, vLLM, Qwen's loader and a reader of raw samples each make of a file."""
    image = Image.open(io.BytesIO(data))
    qwen = Image.new("RGB", image.size, "white")
    qwen.paste(image.convert("RGB"), mask=image.getchannel("A") if image.mode == "RGBA" else None)
    upright = ImageOps.exif_transpose(image)
    raw = np.asarray(upright).tolist() if image.mode[0] in "IF" else None
    return pixels(data), displayed(data), pixels(qwen), raw


def message(source):
    return {"role": "user", "content": [{"type": "image_url", "image_url": {"url": source}}]}


def url_in(message):
    return message["content"][0]["image_url"]["url"]


def sent(source, **settings):
    with Encoder(**settings) as encoder:
        return payload_of(url_in(encoder.encode_messages([message(source)])[0]))


@pytest.mark.filterwarnings("ignore:Palette images")
@pytest.mark.parametrize("format", ["png", "auto"])
@pytest.mark.parametrize("data", FILES.values(), ids=FILES)
def test_a_message_stands_in_for_the_file_without_its_metadata(data, format, cli, warnings):
    Path("a").write_bytes(data)
    assert readings(ours := sent("a", format=format)) == readings(data)
    assert b"SECRET" not in ours
    assert sent("a", format=format) == ours
    assert warnings() == []
    assert cli.json("verify", "--deep") == {
        "checked": 2, "damaged": 0, "unchecked": 0, "problems": []
    }  # fmt: skip
    assert fresh_run(["a"], format=format) == {"encoded": 1}  # rows get other pixels


@pytest.mark.filterwarnings("ignore:Palette images")
def test_the_corpus(corpus):
    with Encoder() as encoder:
        messages = encoder.encode_messages([message(str(path)) for path in corpus])
    for path, each in zip(corpus, messages, strict=True):
        assert readings(payload_of(url_in(each)))[:3] == readings(path.read_bytes())[:3], path


def test_so_does_the_async_form_from_memory_and_for_an_image_in_memory(encoder):
    Path("a").write_bytes(FILES["RGBA"])
    for source in ("a", "a", diagram()):
        [done] = asyncio.run(encoder.aencode_messages([message(source)]))
        assert readings(payload_of(url_in(done))) == readings(FILES["RGBA"])
    assert counts(encoder) == {"encoded": 2, "memory_hits": 1}


def test_an_ordinary_image_needs_no_second_entry(encoder, image, cli):
    assert sent(str(image)) == payload_of(encoder.encode(image))
    assert cli.json("info")["entries"] == 1


@pytest.mark.parametrize("name", ["RGBA", "turned PNG", "16 bits"])
@pytest.mark.parametrize("change", [{"max_side": 20}, {"format": "jpeg"}])
def test_what_must_be_scaled_or_made_a_jpeg_is_as_a_viewer_shows_it(name, change):
    viewers = Encoder(pixels="displayed", **change).encode(FILES[name])
    assert pixels(sent(FILES[name], **change)) == pixels(viewers)


def test_so_is_what_is_over_a_limit_in_bytes():
    small = Image.open(io.BytesIO(sent(FILES["RGBA"], max_bytes=250)))
    assert (small.mode, small.getpixel((small.width - 1, 0))) == ("RGB", (255, 255, 255))


def test_a_choice_of_pixels_is_obeyed():
    assert displayed(sent(FILES["RGBA"], pixels="stored")) == pixels(FILES["RGBA"])
    assert pixels(sent(FILES["RGBA"], pixels="displayed")) == displayed(FILES["RGBA"])


def test_inline_gives_gym_the_trainers_pixels_and_any_other_row_the_file(cli):
    Path("a.png").write_bytes(data := FILES["RGBA"])
    cli("inline", "-", "-o", "out", input=jsonl([row("a.png"), {"images": ["a.png"]}]))
    gym, verl = map(json.loads, Path("out").read_text().splitlines())
    assert displayed(payload_of(*urls_in([gym]))) == pixels(data)
    assert readings(payload_of(*verl["images"])) == readings(data)


@pytest.mark.parametrize("name", ["RGBA", "LA", "16 bits"])
def test_warm_fails_an_image_that_would_be_one_flat_colour(name, cli):
    Path("a").write_bytes(FILES[name])
    for _ in range(2):
        [failure] = cli.json("warm", "a", code=1)["failed"]
        assert "one flat colour" in failure["error"]
        assert "--pixels displayed" in failure["error"]
    cli("warm", "a", "--pixels", "displayed")


def test_white_strokes_are_lost_on_white_too_and_a_blank_file_is_no_failure(cli):
    diagram("white").save("white.png")
    assert "on a background" in cli("warm", "white.png", "--pixels", "displayed", code=1)
    Image.new("RGBA", (40, 40)).save("blank.png")
    cli("warm", "blank.png")


@pytest.mark.parametrize("format", ["auto", "jpeg"])
@pytest.mark.parametrize("stored_by_an_earlier_release", [False, True])
def test_a_jfif_thumbnail_is_not_sent(format, stored_by_an_earlier_release, monkeypatch):
    plain = saved(photo(), "JPEG")
    fields = plain[6:18] + b"\2\1SECRET"
    data = plain[:4] + (2 + len(fields)).to_bytes(2) + fields + plain[20:]
    if stored_by_an_earlier_release:
        with monkeypatch.context() as patch, Encoder(format=format) as earlier:
            patch.setattr(jpeg, "_fixed_fields_of", lambda segment: segment)
            assert payload_of(earlier.encode(data)) == data
    with Encoder(format=format) as encoder:
        assert payload_of(encoder.encode(data)) == plain
        assert encoder.stats.encoded != stored_by_an_earlier_release
