"""One look-up serves every method and verb, and each gets the entry that suits it."""

import io
import threading
import time
from pathlib import Path

import pytest
from PIL import Image

from dataurl_cache import Encoder, _engine
from dataurl_cache._memo import Once
from dataurl_cache._sources.file import FileSource
from dataurl_cache.tools.datasets.rows import Item
from dataurl_cache.tools.warm.report import Outcome, Report
from support import counts, jsonl, make_images, noise, payload_of, photo, pixels, saved, until
from support.pngs import zeroed

FILES = {
    "plain.png": (saved(noise()), 1),
    "grey.png": (saved(noise(mode="L")), 1),
    "clear.png": (saved(noise(mode="RGBA")), 2),
    "photo.jpg": (saved(noise(), "JPEG"), 2),
}
"""Each with the number of entries that rows and messages need together."""


def sent_in_a_message(encoder, path):
    [message] = encoder.to_messages({"prompt": "?", "image": path})
    return message["content"][0]["image_url"]["url"]


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("way", ["warm", "prefetch"])
def test_what_has_been_warmed_hits_for_every_method(name, way, cli):
    Path(name).write_bytes(FILES[name][0])
    rows = [{"prompt": "?", "image": name}]
    with Encoder() as first:
        cli("warm", "-", input=jsonl(rows)) if way == "warm" else first.prefetch(rows).result()
    assert cli.json("warm", name, "--dry-run")["would_hit"] == 1
    with Encoder(memory_size=0) as encoder:
        sent_in_a_message(encoder, name), encoder.encode_rows(rows)
        assert counts(encoder) == {"disk_hits": 2}
    assert cli.json("info")["entries"] == FILES[name][1]


@pytest.mark.parametrize("name", FILES)
def test_a_cold_call_stores_only_what_it_needs_and_a_dry_run_knows(name, cli, encoder):
    Path(name).write_bytes(FILES[name][0])
    url = sent_in_a_message(encoder, name)
    assert cli.json("info")["entries"] == 1
    assert cli.json("warm", name, "--dry-run")["would_hit"] == (name == "plain.png")
    cli("show", name, "--messages", "--save", "sent")
    assert Path("sent").read_bytes() == payload_of(url)
    assert ("--messages saves" in cli("show", name, "--save", "other")) == (name == "clear.png")


@pytest.mark.parametrize(("format", "kind"), [(None, "jpeg"), ("auto", "jpeg"), ("png", "png")])
def test_messages_carry_a_jpeg_as_it_is_unless_a_format_is_set(format, kind):
    noise().save("a.jpg")
    with Encoder(format=format) as encoder:
        assert encoder.encode("a.jpg").startswith(
            "data:image/" + ("jpeg" if format == "auto" else "png")
        )
        assert sent_in_a_message(encoder, "a.jpg").startswith(f"data:image/{kind}")
        assert pixels(sent_in_a_message(encoder, "a.jpg")) == pixels("a.jpg")


def test_a_generator_may_call_the_encoder_that_it_feeds(encoder, image, monkeypatch):
    monkeypatch.setattr(_engine.Engine, "__init__", None)
    rows = [{"prompt": "?", "image": image}] * 5
    encoder.encode_rows({"messages": encoder.to_messages(each)} for each in rows)
    assert counts(encoder) == {"encoded": 1, "memory_hits": 4}


def test_parts_under_conversations_are_encoded_and_not_called_skipped(encoder, image, warnings):
    row = {"conversations": [{"from": "human", "value": [{"type": "image", "image": image}]}]}
    encoder.to_messages(row), encoder.encode_rows([row])
    assert pixels(row["conversations"][0]["value"][0]["image"]) == pixels(image)
    assert (encoder.stats.skipped, warnings()) == (0, [])


@pytest.mark.parametrize("kind", ["TIFF", "changed"])
def test_slow_stamps_that_do_not_hit_are_left_to_the_pool(encoder, kind, monkeypatch):
    paths, threads, stamp = make_images("images", 10), [], FileSource.stamp
    for path in paths if kind == "TIFF" else ():
        Image.open(path).copy().save(path, "TIFF")
    encoder.encode_many(paths)

    def slow_stamp(source):
        threads.append(threading.current_thread())
        monkeypatch.setattr(time, "perf_counter", lambda: len(threads))
        return stamp(source) + kind

    monkeypatch.setattr(time, "perf_counter", lambda: 0)
    monkeypatch.setattr(FileSource, "stamp", slow_stamp)
    encoder.encode_many(paths)
    assert threads.count(threading.current_thread()) == (0 if kind == "TIFF" else 2)


def test_no_source_is_tried_after_one_has_failed():
    with Encoder(workers=1) as encoder, pytest.raises(FileNotFoundError):
        encoder.encode_many(["missing.png", *make_images("images", 5)])
    assert counts(encoder) == {}


def test_a_dry_run_does_not_trust_the_stamp_of_a_raw_format(cli, rewrite_unseen):
    noise(1).save("a.bmp")
    cli("warm", "a.bmp")
    rewrite_unseen("a.bmp", saved(noise(2), "BMP"))
    assert cli.json("warm", "a.bmp", "--dry-run")["would_encode"] == 1


def test_a_decode_that_hits_obeys_the_limit_on_pixels(encoder, image, monkeypatch):
    encoder.decode(image)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    with pytest.raises(Image.DecompressionBombError):
        encoder.decode(image)


def test_a_damaged_image_fails_its_call_although_a_prefetch_has_tried_it(encoder):
    rows = [{"image": Image.open(io.BytesIO(zeroed(saved(photo((400, 300))))))}]
    assert isinstance(encoder.prefetch(rows).exception(), OSError)
    with pytest.raises(OSError):
        encoder.encode_rows(rows)


def test_the_maker_of_a_result_is_told_that_another_thread_has_it():
    once = Once()
    other = threading.Thread(target=once.do, args=["key", object])

    def make():
        other.start()
        until(lambda: once._under_way["key"].is_awaited)

    assert (once.do("key", make).is_shared, once.do("key", object).is_shared) == (True, False)
    other.join()


def test_equal_files_that_two_workers_encode_at_once_count_as_one_encode():
    report, sources = Report(), [FileSource("a"), FileSource("b")]
    report.add(
        Item("rows", new=sources), dict.fromkeys("ab", Outcome(entry_name="v", encoded=True))
    )
    assert (report.encoded, report.cached) == (1, 1)
