"""One look-up serves every method and subcommand, and each gets the entry that suits it."""

import io
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image

from dataurl_cache import Encoder, _engine
from dataurl_cache._encoder import engine_of
from dataurl_cache._request import Request
from dataurl_cache._settings import Settings
from dataurl_cache._sources import stamps
from dataurl_cache._sources.file import FileSource
from dataurl_cache.cache import tiers
from dataurl_cache.cache.executor import PriorityExecutor
from dataurl_cache.cache.guard import Guard
from dataurl_cache.cache.keys import source_name
from dataurl_cache.cache.size_limit import SizeLimit
from dataurl_cache.cache.tiers import Cache, Miss
from dataurl_cache.tools.datasets.rows import Item
from dataurl_cache.tools.warm.findings import Outcome, Report
from support import counts, fresh_run, jsonl, make_images, noise, payload_of, photo, pixels, saved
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


def test_a_dry_run_does_not_trust_the_stamp_of_a_raw_format(cli, rewrite_unseen):
    noise(1).save("a.bmp")
    cli("warm", "a.bmp")
    rewrite_unseen("a.bmp", saved(noise(2), "BMP"))
    assert cli.json("warm", "a.bmp", "--dry-run")["would_encode"] == 1


def test_a_damaged_image_fails_its_call_although_a_prefetch_has_tried_it(encoder):
    rows = [{"image": Image.open(io.BytesIO(zeroed(saved(photo((400, 300))))))}]
    assert isinstance(encoder.prefetch(rows).exception(), OSError)
    with pytest.raises(OSError):
        encoder.encode_rows(rows)


def test_equal_files_that_two_workers_encode_at_once_count_as_one_encode():
    report, sources = Report(), [FileSource("a"), FileSource("b")]
    report.add(
        Item("rows", new=sources), dict.fromkeys("ab", Outcome(entry_name="v", encoded=True))
    )
    assert (report.encoded, report.cached) == (1, 1)


def test_show_says_when_a_file_must_be_read_each_time(cli, image, clock):
    is_read = Miss.NO_STAMP.value
    assert is_read not in cli.json("show", image)["reason"]
    assert is_read not in cli.json("show", image, "--check", "content")["reason"]
    clock.ahead = os.stat(image).st_ctime - time.time()
    assert is_read in cli.json("show", image)["reason"]


@pytest.mark.parametrize(
    ("stamp", "miss"), [("another", Miss.CHANGED), (None, Miss.NO_STAMP)], ids=str
)
def test_a_look_up_that_may_not_read_gives_the_reason_of_the_stamp(image, stamp, miss, monkeypatch):
    fresh_run([image])
    monkeypatch.setattr(FileSource, "stamp", lambda source: stamp)
    monkeypatch.setattr(FileSource, "read", None)
    with _engine.Engine(Settings.load()) as engine:
        request = Request(FileSource(str(image)), engine.rows)
        assert engine.fetcher.look_ups.look_up(request, may_read=False).misses == (miss,)


def test_warming_reads_a_jpeg_once_for_both_of_its_forms(encoder, cli, monkeypatch):
    noise().save("a.jpg")
    reads, read = [], FileSource.read
    monkeypatch.setattr(FileSource, "read", lambda it, **how: reads.append(it) or read(it, **how))
    encoder.prefetch([{"image": "a.jpg"}]).result()
    assert (len(reads), cli.json("info")["entries"]) == (1, 2)


def test_a_data_url_is_checked_without_the_store_unless_references_are_on(image, cli, cache_dir):
    url = Encoder().encode(image, keep=False)
    assert cli.json("warm", "-", input=jsonl([{"image": url}]))["inline"] == 1
    assert not cache_dir.exists()


def test_a_jpeg_that_was_warmed_as_it_is_is_not_encoded_again_in_silence(cli, encoder, warnings):
    noise().save("a.jpg"), noise(1).save("b.jpg")
    sent_in_a_message(encoder, "b.jpg"), encoder.encode("b.jpg")
    assert warnings() == []
    cli("warm", "a.jpg", "--format", "auto")
    encoder.encode("a.jpg")
    [warning] = warnings()
    assert "format is auto there, and png here" in warning


def test_rows_and_messages_do_not_share_an_encode_of_one_image(encoder, gate):
    noise().save("a.jpg")
    with ThreadPoolExecutor(2) as threads:
        for_messages = threads.submit(sent_in_a_message, encoder, "a.jpg")
        gate.wait_for(1)
        for_rows = threads.submit(encoder.encode, "a.jpg")
        gate.wait_for(2)
        gate.open.set()
    assert for_messages.result().startswith("data:image/jpeg")
    assert for_rows.result().startswith("data:image/png")


def test_a_memory_hit_does_not_wait_for_another_calls_writes(encoder, image, monkeypatch):
    url = encoder.encode(image)
    with monkeypatch.context() as patches:
        patches.setattr(PriorityExecutor, "submit", None)
        assert encoder.encode(image) is url
        assert url.endswith(encoder.encode_base64(image)[1])


def test_the_store_is_asked_about_a_calls_images_together(monkeypatch):
    first, *paths = make_images("images", 65)
    with Encoder(workers=1) as encoder:
        encoder.encode(first)
        questions, ask = [], Guard.ask
        monkeypatch.setattr(Guard, "ask", lambda *given: questions.append(1) or ask(*given))
        monkeypatch.setattr(tiers, "_LONGEST_QUESTION", 60)
        encoder.encode_many(paths)
        assert len(questions) <= 20
        assert fresh_run(paths) == {"disk_hits": 64}


def test_a_question_that_takes_long_is_answered_in_parts(store, monkeypatch):
    fresh_run(paths := make_images("images", 20))
    monkeypatch.setattr(tiers, "_LONGEST_QUESTION", -1)
    assert fresh_run(paths, workers=1) == {"disk_hits": 20}


def test_a_record_that_cannot_be_read_costs_no_other_image_its_hit(monkeypatch):
    fresh_run(paths := make_images("images", 10))
    unreadable, read = source_name(os.path.abspath(paths[4])), Cache._read

    def failing_read(cache, store, name, unpack):
        if name == unreadable:
            raise PermissionError(name)
        return read(cache, store, name, unpack)

    monkeypatch.setattr(Cache, "_read", failing_read)
    assert fresh_run(paths, workers=1) == {"disk_hits": 9, "content_hits": 1}


def test_a_small_write_that_fails_is_made_again_at_the_next_use(encoder, image, monkeypatch):
    data = image.read_bytes()
    with monkeypatch.context() as patches:
        patches.setattr(SizeLimit, "write", lambda it, new: False)
        encoder.encode(data)
    encoder.encode(data)
    assert fresh_run([image]) == {"content_hits": 1}


def test_a_close_in_the_middle_of_a_call_is_carried_out_when_the_call_ends(image, monkeypatch):
    """The read stands for a signal handler, which also runs on the thread of the call."""
    closes, read = [], FileSource.read

    def interrupted_read(source):
        encoder.close()
        assert closes == []
        return read(source)

    monkeypatch.setattr(FileSource, "read", interrupted_read)
    monkeypatch.setattr(Cache, "close", lambda cache: closes.append(cache))
    (encoder := Encoder()).decode(image)
    assert closes == [engine_of(encoder).cache]


def test_a_new_source_is_not_asked_for_its_stamp(image, monkeypatch):
    monkeypatch.setattr(FileSource, "stamp", None)
    assert fresh_run([image]) == {"encoded": 1}


@pytest.mark.parametrize(("name", "filesystem"), [("a.bmp", "ext4"), ("a.png", "fuse")])
def test_a_source_that_is_read_each_time_is_found_in_memory_without_the_store(
    name, filesystem, encoder, monkeypatch
):
    monkeypatch.setattr(stamps, "filesystem_of", lambda path: filesystem)
    noise().save(name)
    url = encoder.encode(name)
    monkeypatch.setattr(Cache, "ask", None)
    assert encoder.encode(name) is url
