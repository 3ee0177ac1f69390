"""`send="reference"`: short URLs of image files in the cache."""

import os
import shutil
import threading
from pathlib import Path
from urllib.parse import unquote

import pytest

from dataurl_cache import Encoder, encode_images_in_examples
from dataurl_cache.cache import upkeep
from dataurl_cache.cache.stores.shards import Shards
from support import counts, fresh_run, jsonl, make_images, noise, payload_of, pixels, row, urls_in

pytestmark = pytest.mark.usefixtures("store")


def file_of(url):
    assert url.startswith("file:///")
    return Path(unquote(url.removeprefix("file://")))


def refer(source, **settings):
    with Encoder(send="reference", **settings) as encoder:
        url = encoder.encode(source)
    assert encoder.stats.sent_inline == url.startswith("data:")
    return url


@pytest.mark.parametrize("settings", [{}, {"format": "jpeg"}, {"max_side": 9}], ids=str)
def test_the_file_holds_the_data_urls_bytes_and_is_named_by_them(image, cache_dir, cli, settings):
    reference = refer(image, **settings)
    with Encoder(**settings) as inline:
        url = inline.encode(image)
        assert counts(inline) == {"disk_hits": 1}
        assert inline.encode(reference) == url
        assert pixels(inline.decode(reference)) == pixels(url)
    assert file_of(reference).read_bytes() == payload_of(url)
    assert file_of(reference).parents[1] == Path(cli.json("info")["references_directory"])
    assert refer(shutil.copy(image, "copy"), **settings) == reference
    assert list((cache_dir / "v1/images").rglob("*.*")) == [file_of(reference)]


def test_a_changed_source_gets_another_file_and_the_old_one_stays(image):
    old, before = refer(image), pixels(image)
    noise(5).save(image)
    assert (pixels(file_of(refer(image))), pixels(file_of(old))) == (pixels(image), before)


def test_nemo_rls_function_leaves_a_reference_one(image, monkeypatch):
    monkeypatch.setenv("DATAURL_CACHE_SEND", "reference")
    monkeypatch.setenv("DATAURL_CACHE_DIR", "a b")
    [once] = urls_in(rows := encode_images_in_examples([row(image)]))
    assert urls_in(encode_images_in_examples(rows)) == [once]
    assert pixels(file_of(once)) == pixels(image)


def test_a_full_cache_gives_the_data_url(image):
    assert pixels(refer(image, max_size=100)) == pixels(image)


def test_a_read_only_cache_gives_the_references_that_it_has(image):
    has, lacks = make_images("images", 2)
    reference, _ = refer(has), fresh_run([lacks])
    assert refer(has, read_only=True) == reference
    assert pixels(refer(lacks, read_only=True)) == pixels(lacks)


@pytest.mark.parametrize("days", [0.5, 8])
def test_a_file_whose_use_cannot_be_recorded_is_not_handed_out(image, clock, days, warnings):
    refer(image)
    clock.advance(days=days)
    assert pixels(refer(image, read_only=True)) == pixels(image)
    assert "data URLs in place of references" in warnings()[0]


def test_a_silent_cache_gives_the_data_url(image, monkeypatch):
    answer = threading.Event()
    with Encoder(send="reference", timeout=0.2) as encoder:
        file_of(encoder.encode(image))
        monkeypatch.setattr(Shards, "read", lambda *given: answer.wait() and None)
        assert pixels(encoder.encode(image)) == pixels(image)
        assert encoder.stats.sent_inline == 1
    answer.set()


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-1] + b"!"])
def test_a_damaged_file_is_not_handed_out_or_decoded_and_is_made_again(image, cli, damage):
    with Encoder(send="reference") as encoder:
        reference = encoder.encode(image)
        whole = file_of(reference).read_bytes()
        file_of(reference).write_bytes(damage(whole))
        assert cli.json("verify", code=1)["problems"][0]["record"] == file_of(reference).name
        with pytest.raises(OSError, match="is damaged"):
            encoder.decode(reference)
        assert payload_of(encoder.encode(image)) == whole
        assert encoder.encode(image) == reference
    assert file_of(reference).read_bytes() == whole


@pytest.mark.parametrize("flags", [["--max-size", "0"], ["--unused-for", "0s"]])
def test_a_file_outlives_prune_for_a_day_from_when_it_was_last_handed_out(image, cli, clock, flags):
    with Encoder(send="reference") as encoder:
        encoder.encode(image)
        clock.advance(days=0.5)
        file = file_of(encoder.encode(image))
    clock.advance(days=0.999)
    cli("prune", *flags)
    assert file.exists()
    clock.advance(days=0.1)
    cli("prune", *flags)
    assert not file.exists()


def test_prune_spares_a_file_that_is_handed_out_while_it_runs(image, cli, clock, monkeypatch):
    file, plan = file_of(refer(image)), upkeep._plan_prune
    clock.advance(days=8)
    monkeypatch.setattr(upkeep, "_plan_prune", lambda *given: (plan(*given), refer(image))[0])
    cli("prune")
    assert file.exists()


def test_the_limit_counts_them_and_idle_ones_make_room(cli, clock):
    old, new = (make_images("images", 3, 128, first) for first in (0, 10))
    files = [file_of(refer(path, max_size=360_000)) for path in old]
    assert refer(new[0]).startswith("data:")
    clock.advance(days=8)
    for path in new * 2:  # a write that waits for room may be too late for its own call
        reference = refer(path)
    assert file_of(reference).exists()
    assert not any(file.exists() for file in files)
    assert cli.json("info")["bytes"] <= 360_000


def test_warm_makes_them_and_the_other_verbs_cover_them(cli, cache_dir, monkeypatch):
    paths = make_images("images", 4)
    monkeypatch.setenv("DATAURL_CACHE_SEND", "reference")
    assert cli.json("warm", "images")["not_stored"] == 0
    files = [file_of(refer(path, read_only=True)) for path in paths]
    assert (cli.json("info")["references"], cli.json("verify")["checked"]) == (4, 12)
    cli("inline", "-", "-o", "out", input=jsonl([row(paths[0])]))
    assert "data:image/png" in Path("out").read_text()
    assert cli.json("clear")["removed"] == 12
    assert not any(map(os.path.exists, files))
    assert (cache_dir / "v1/images").is_dir()
