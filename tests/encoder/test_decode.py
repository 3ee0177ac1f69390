"""`decode`, `optimize="decode"`, and the data URLs that datasets hold already."""

import base64
import json
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

from dataurl_cache import Encoder
from support import jsonl, noise, oriented, part, payload_of, photo, pixels, pngs, row, saved


def url_of(data, kind="png"):
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


@pytest.mark.parametrize(
    "settings",
    [{}, {"format": "auto"}, {"format": "jpeg"}, {"pixels": "displayed"}, {"max_pixels": 96}],
    ids=str,
)
def test_it_gives_the_servers_pixels_for_every_kind_of_source(settings):
    noise(mode="RGBA").save("a.png", exif=oriented(6))
    data = saved(noise(mode="L"), "JPEG", exif=oriented(6))
    foreign = url_of(Path("a.png").read_bytes())
    wrapped = "data:image/jpeg;base64," + base64.encodebytes(data).decode()
    with Encoder(**settings) as encoder:
        for source in ("a.png", data, noise(mode="P"), {"bytes": data}, foreign, wrapped):
            image = encoder.decode(source)
            assert (image.mode, image.info) == ("RGB", {})
            assert pixels(image) == pixels(encoder.encode(source).replace("\n", ""))


@pytest.mark.parametrize(
    ("kind", "memory_size", "expected"), [("url", "1MB", 1), ("path", "1MB", 1), ("url", "2kB", 4)]
)
def test_repeats_come_from_memory_and_each_is_the_callers_own(image, kind, memory_size, expected):
    with Encoder(memory_size=memory_size) as encoder:
        source = encoder.encode(image) if kind == "url" else image
        for _ in range(4):
            decoded = encoder.decode(source)
            assert pixels(decoded) == pixels(image)
            decoded.paste("red", (0, 0, 9, 9))
            decoded.close()
        assert (encoder.stats.decoded, encoder.stats.decode_hits) == (expected, 4 - expected)


def test_a_file_whose_pixels_are_kept_is_decoded_without_the_cache(encoder, corpus, cache_dir):
    for path in corpus:
        assert pixels(encoder.decode(path)) == pixels(path)
    assert not cache_dir.exists()


def test_a_changed_file_and_the_hosts_pixel_limit_are_seen(encoder, image, monkeypatch):
    encoder.decode(image)
    noise(5, (9, 9)).save(image)
    assert pixels(encoder.decode(image)) == pixels(image)
    url = encoder.encode(image)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    with pytest.raises(Image.DecompressionBombError):
        encoder.decode(url)


BAD_URLS = {
    "data:image/png;base64,AAAA": "cannot identify image file",
    "data:image/png;base64,AAAAA": "not valid base64",
    "data:image/png;base64,é\ud800": "not valid base64",
    "data:image/png,raw": "must have the form",
    url_of(saved(noise())[:500]): "truncated",
}


@pytest.mark.parametrize("url", BAD_URLS, ids=range(len(BAD_URLS)))
def test_a_bad_data_url_fails_with_its_line_and_is_not_quoted(encoder, cli, url):
    with pytest.raises((OSError, ValueError), match=f"<data URL of .*{BAD_URLS[url]}"):
        encoder.decode(url)
    rows = "".join(json.dumps(row(each)) + "\n" for each in (url_of(saved(noise())), url, url))
    for subcommand in (["warm"], ["inline", "-o", "out.jsonl"]):
        report = cli.json(*subcommand, "-", input=rows, code=1)
        assert [failure["line"] for failure in report["failed"]] == [2, 3]
        assert "base64," not in json.dumps(report).replace("png;base64,...", "")


def test_a_decode_that_hits_obeys_the_limit_on_pixels(encoder, image, monkeypatch):
    encoder.decode(image)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    with pytest.raises(Image.DecompressionBombError):
        encoder.decode(image)


def test_a_remote_url_is_not_fetched(encoder):
    with pytest.raises(ValueError, match="remote URL"):
        encoder.decode("https://127.0.0.1:9/a.png")


def test_warm_counts_data_urls_and_stores_none(cli):
    urls = [url_of(saved(noise(seed, (30 + seed, 30)))) for seed in range(40)]
    Path("d.jsonl").write_text(jsonl(map(row, urls)))
    report = cli.json("warm", "d.jsonl")
    assert (report["sources"], report["inline"], report["not_stored"]) == (0, 40, 0)
    assert report["longest_side"] == {"source": "d.jsonl:40", "pixels": 69}
    assert sum(cli.json("warm", "d.jsonl", "--shard", f"{n}/3")["inline"] for n in range(3)) == 40
    assert "40 data URLs" in cli("inline", "d.jsonl", "-o", "out.jsonl")
    assert Path("out.jsonl").read_text() == Path("d.jsonl").read_text()
    assert cli.json("info")["entries"] == 0


def test_inline_leaves_video_frames_as_paths_and_says_so(cli, encoder, image):
    frame = part("image.png") | {"_is_video_frame": True}
    Path("d.jsonl").write_text(jsonl([row(frame, frame), row("image.png")]))
    assert "2 parts marked _is_video_frame" in cli("inline", "d.jsonl", "-o", "out", "--strict")
    assert Path("out").read_text() == jsonl([row(frame, frame), row(encoder.encode(image))])


def test_optimizing_for_decoding_rewrites_a_photo_but_not_a_chart_or_a_jpeg():
    chart = Image.new("RGB", (300, 200), "white")
    ImageDraw.Draw(chart).ellipse((20, 20, 180, 180), "red")
    sources = [saved(photo()), saved(chart), saved(photo(), "JPEG")]
    with Encoder(format="auto", optimize="decode") as quick, Encoder(format="auto") as usual:
        urls, usual_urls = quick.encode_many(sources), usual.encode_many(sources)
    assert list(map(pixels, urls)) == list(map(pixels, sources))
    assert [ours == theirs for ours, theirs in zip(urls, usual_urls, strict=True)] == [0, 1, 1]
    rows = np.frombuffer(zlib.decompress(pngs.split(payload_of(urls[0]))[1][1]), np.uint8)
    assert set(rows.reshape(photo().height, -1)[:, 0]) == {2}  # the filter that is quickest to undo


def test_optimizing_for_decoding_drops_a_charts_opaque_alpha():
    with Encoder(format="auto", optimize="decode") as encoder:
        png = payload_of(encoder.encode(saved(Image.new("RGBA", (300, 200), "white"))))
    assert pngs.split(png)[0] == pngs.header(300, 200)


def test_optimizing_for_decoding_does_not_blow_up_an_image_that_repeats_itself():
    tiled = saved(Image.fromarray(np.tile(np.asarray(noise(size=(40, 200))), (1, 8, 1))))
    with Encoder(optimize="decode") as encoder:
        assert len(payload_of(encoder.encode(tiled))) < 1.2 * len(tiled)
