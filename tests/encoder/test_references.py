"""`send="reference"`: short URLs of image files in the cache."""

import base64
import os
import shutil
import threading
from pathlib import Path

import pybase64
import pytest

from dataurl_cache import Encoder, encode_images_in_examples
from dataurl_cache import _references as references
from dataurl_cache.cache import pruning
from dataurl_cache.cache.directory import Directory
from dataurl_cache.cache.size_limit import SizeLimit
from dataurl_cache.cache.tiers import Cache
from support import (
    counts,
    fresh_run,
    jsonl,
    make_images,
    noise,
    payload_of,
    pixels,
    row,
    saved,
    urls_in,
)

pytestmark = pytest.mark.usefixtures("store")


def file_of(url):
    assert url.startswith("file:///")
    return Path(url.removeprefix("file://"))  # as Gym's `image_tools` reads it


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
    monkeypatch.setenv("DATAURL_CACHE_DIR", "a b@é")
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
    monkeypatch.setattr(references, "shared_filesystem", lambda path: "nfs4")
    with Encoder(send="reference", timeout=0.2) as encoder:
        file_of(encoder.encode(image))
        monkeypatch.setattr(Directory, "stamp_of", lambda *given: answer.wait() and None)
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
            Encoder().decode(reference)
        assert encoder.encode(image) == reference
    assert file_of(reference).read_bytes() == whole
    file_of(reference).write_bytes(damage(whole))
    assert cli.json("warm", image, "--send", "reference")["not_stored"] == 0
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
    file, plan = file_of(refer(image)), pruning._Selection
    clock.advance(days=8)
    monkeypatch.setattr(pruning, "_Selection", lambda *given: (plan(*given), refer(image))[0])
    cli("prune", "--unused-for", "1d")
    assert file.exists()


def test_the_limit_counts_them_and_idle_ones_make_room(cli, clock):
    old, new = (make_images("images", 3, 128, first) for first in (0, 10))
    files = [file_of(refer(path, max_size=160_000)) for path in old]
    assert refer(new[0]).startswith("data:")
    clock.advance(days=8)
    for path in new * 2:  # a write that waits for room may be too late for its own call
        reference = refer(path)
    assert file_of(reference).exists()
    assert not any(file.exists() for file in files)
    assert cli.json("info")["bytes"] <= 160_000


def test_warm_makes_them_and_the_other_verbs_cover_them(cli, cache_dir, monkeypatch):
    paths = make_images("images", 4)
    monkeypatch.setenv("DATAURL_CACHE_SEND", "reference")
    assert cli.json("warm", "images")["not_stored"] == 0
    files = [file_of(refer(path, read_only=True)) for path in paths]
    assert (cli.json("info")["references"], cli.json("verify")["checked"]) == (4, 12)
    cli("inline", "-", "-o", "out", input=jsonl([row(paths[0])]))
    assert "data:image/png" in Path("out").read_text()
    assert cli.json("clear", "--force")["removed"] == 12
    assert not any(map(os.path.exists, files))
    assert (cache_dir / "v1/images").is_dir()


@pytest.mark.parametrize("was_inline", [False, True])
def test_an_image_is_stored_once_and_serves_both_ways(cli, cache_dir, was_inline):
    paths = make_images("images", 10, 128)
    if was_inline:
        fresh_run(paths)
    files = [file_of(refer(path)) for path in paths]
    assert cli.json("info")["bytes"] < 1.02 * sum(file.stat().st_size for file in files)
    assert {file for file in cache_dir.glob("v1/*/???/*") if file.stat().st_size > 999} == {*files}
    assert fresh_run(paths) == {"disk_hits": 10}
    assert cli.json("verify", "--deep") == {
        "checked": 30,
        "damaged": 0,
        "unchecked": 0,
        "problems": [],
    }
    files[0].unlink()
    assert [each["state"] for each in cli.json("ls")] == ["uncached", *["fresh"] * 9]
    assert fresh_run(paths) == {"disk_hits": 9, "encoded": 1}


def test_a_repeat_reads_nothing(image, monkeypatch):
    with Encoder(send="reference") as encoder:
        reference = encoder.encode(image)
        monkeypatch.setattr(Cache, "_read", None)
        monkeypatch.setattr(pybase64, "b64decode", None)
        assert encoder.encode(image) == reference
        assert counts(encoder) == {"encoded": 1, "memory_hits": 1}


def test_the_limit_that_warm_advises_holds_them_all(cli):
    make_images("images", 60, 128)
    flags = "warm", "images", "--send", "reference", "--max-size"
    report = cli.json(*flags, "1MB")
    assert 39 <= report["not_stored"] <= 41
    assert cli.json(*flags, report["max_size_needed"])["not_stored"] == 0


def test_an_entry_whose_file_does_not_fit_is_not_stored(cli):
    make_images("images", 3, 128)
    cli("warm", "images", "--max-size", "210kB")
    assert cli.json("warm", "images", "--send", "reference")["not_stored"] == 3


def test_prune_keeps_the_idle_file_of_a_source_that_is_still_there(cli, clock):
    kept, deleted = make_images("images", 2)
    files = [file_of(refer(path)) for path in (kept, deleted)]
    os.unlink(deleted)
    clock.advance(days=30)
    assert cli.json("prune")["removed"] == 3
    assert [file.exists() for file in files] == [True, False]


def test_prune_frees_what_helps_and_says_what_must_stay(cli, clock):
    old, in_use = (make_images("images", 4, 128, first) for first in (0, 10))
    for paths in (old, in_use):
        clock.advance(days=2)
        list(map(refer, paths))
    removal = cli.json("prune", "--max-size", "100kB")
    assert (removal["removed"], removal["kept_bytes"]) == (12, cli.json("info")["bytes"] - 100_000)
    assert removal["kept_until"] == pytest.approx(clock() + 25 * 3600, abs=600)
    assert "more must stay until" in cli("prune", "--max-size", "100kB")
    assert fresh_run(in_use) == {"disk_hits": 4}


def test_eviction_spares_a_file_that_is_handed_out_after_it_was_listed(image, clock, monkeypatch):
    file = file_of(refer(image, max_size=2500))
    clock.advance(days=8)
    sweep = SizeLimit._sweep

    def listed_before_its_use(budget):
        listed = [each for each in sweep(budget) if each.name == file.name]
        refer(image)
        return iter(listed)

    monkeypatch.setattr(SizeLimit, "_sweep", listed_before_its_use)
    fresh_run(make_images("images", 1))
    assert file.exists()


@pytest.mark.parametrize("method", ["decode", "encode"])
@pytest.mark.parametrize("memory_size", [0, "1MB"])
def test_a_reference_is_made_again_if_the_cache_is_deleted(image, cache_dir, method, memory_size):
    with Encoder(send="reference", memory_size=memory_size) as encoder:
        reference = encoder.encode(image)
        shutil.rmtree(cache_dir)
        result = getattr(encoder, method)(reference)
        assert pixels(result if method == "decode" else file_of(result)) == pixels(image)
        assert file_of(reference).exists()


def test_a_lost_reference_is_never_made_of_a_changed_source(image, cache_dir):
    with Encoder(send="reference", memory_size=0) as encoder:
        reference = encoder.encode(image)
        shutil.rmtree(cache_dir)
        noise(5).save(image)
        with pytest.raises(FileNotFoundError):
            encoder.decode(reference)


@pytest.mark.parametrize("name", ["a%20b", "a?b", "a#b"])
def test_a_directory_that_no_url_can_name_for_every_reader_is_refused(name):
    with pytest.raises(ValueError, match="for references it may not hold"):
        Encoder(name, send="reference")


def url_of(data, label="png"):
    return f"data:image/{label};base64,{base64.b64encode(data).decode()}"


@pytest.mark.parametrize("format", ["PNG", "JPEG", "WEBP"])
def test_a_data_url_becomes_a_reference_to_its_own_bytes(format, monkeypatch):
    url = url_of(data := saved(noise(mode="RGB" if format == "JPEG" else "RGBA"), format))
    with Encoder(send="reference", max_side=9) as encoder:
        [reference] = urls_in(encoder.encode_examples([row(url)]))
        assert file_of(reference).read_bytes() == data
        assert file_of(reference).suffix == f".{format.lower()}"
        assert pixels(encoder.decode(reference)) == pixels(Encoder().decode(url))
    monkeypatch.setattr(pybase64, "b64decode", None)
    with Encoder(send="reference") as encoder:
        assert encoder.encode_many([url, "".join(url)]) == [reference] * 2
        assert encoder.encode_rows([{"image": url}]) == [{"image": reference}]
        assert encoder.stats.encoded == 0


def test_a_data_url_stays_if_it_is_unsound_or_its_place_takes_no_url_or_there_is_no_room(image):
    sound, cut = url_of(data := image.read_bytes()), url_of(image.read_bytes()[:500])
    block = {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": sound[22:]},
    }
    with Encoder(send="reference") as encoder:
        urls = encoder.encode_many([cut, "data:,text", sound])
        assert (urls[:2], file_of(urls[2]).read_bytes()) == ([cut, "data:,text"], data)
        encoder.prefetch([row(cut)]).result()
        assert encoder.encode_messages([{"content": [dict(block)]}]) == [{"content": [block]}]
    assert refer(mislabelled := url_of(data, "jpeg"), cache_dir="full", max_size=9) == mislabelled


def test_warm_makes_the_references_of_data_urls(cli, image):
    rows = jsonl([row(url := url_of(image.read_bytes()))])
    flags = "warm", "-", "--send", "reference"
    assert cli.json(*flags, "--max-size", 9, input=rows)["not_stored"] == 1
    assert cli.json(*flags, "--max-size", "1MB", input=rows)["not_stored"] == 0
    assert file_of(refer(url, read_only=True)).read_bytes() == image.read_bytes()


def test_clear_spares_a_file_that_is_in_use_and_says_so(cli, clock, image):
    idle = file_of(refer(make_images("images", 1)[0]))
    file = file_of(refer(url := url_of(image.read_bytes())))
    clock.advance(days=2)
    refer(url)
    assert "must stay until" in cli("clear")
    cli("clear"), clock.advance(3600), cli("prune")
    assert (file.exists(), idle.exists()) == (True, False)
    cli("clear", "--force")
    assert not file.exists()


def test_prune_removes_the_leftover_of_an_image_file(cli, clock, image):
    (leftover := Path(f"{file_of(refer(image))}.{'0' * 16}.tmp")).write_bytes(b"half")
    clock.advance(3600)
    assert [cli.json("prune")["removed"] for _ in range(2)] == [1, 0]
    assert not leftover.exists()
