"""`info`, `ls`, `show` and `verify`."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from PIL import Image

from dataurl_cache import Encoder, _request
from dataurl_cache.tools.inspect import comparing
from support import (
    command,
    fresh_run,
    make_images,
    mixed_images,
    noise,
    payload_of,
    pixels,
    records_in,
    saved,
    tree,
)

pytestmark = pytest.mark.usefixtures("store")

QUESTIONS = [["info"], ["ls"], ["show", "image.png"], ["verify", "--deep"], ["prune", "--dry-run"]]


def test_no_verb_but_warming_creates_a_cache(cli, cache_dir, image):
    for subcommand in [*QUESTIONS, ["prune"], ["clear"], ["verify", "--repair"]]:
        cli(*subcommand)
        cli.json(*subcommand)
    assert not cache_dir.exists()


def test_questions_change_nothing(cli, cache_dir, image, clock):
    fresh_run([image, *mixed_images("images")])
    before = tree(cache_dir)
    clock.advance(days=30)
    for subcommand in QUESTIONS:
        cli(*subcommand)
    assert tree(cache_dir) == before


def test_info(cli, cache_dir, store, encoder):
    paths = mixed_images("images")
    urls = encoder.encode_many([*paths, shutil.copy(paths[0], "copy.png")])
    info = cli.json("info")
    assert (info["directory"], info["store"]) == (str(cache_dir), store)
    assert (info["sources"], info["entries"]) == (9, 8)
    assert 0 < info["bytes"] - sum(map(len, set(urls))) < 9 * 600
    filled = {each["below_bytes"]: each["entries"] for each in info["histogram"] if each["entries"]}
    assert filled == {2048: 4, 131072: 4}
    assert "under 128 KiB          4  ####" in cli("info")


def test_ls_gives_each_sources_state(cli, encoder, tmp_path):
    noise(mode="RGBA").save("z.png")
    changed, missing, fresh = make_images("images", 3)
    url = encoder.encode_many(["z.png", changed, missing, fresh])[0]
    os.utime(changed, (1, 1))
    os.unlink(missing)
    listed = cli.json("ls")
    assert [entry["state"] for entry in listed] == ["changed", "missing", "fresh", "fresh"]
    assert listed[-1] == {
        "source": str(tmp_path / "z.png"),
        "state": "fresh",
        "bytes": len(url),
        "width": 24,
        "height": 16,
        "notes": ["transparency", "tiny"],
    }
    assert cli.json("ls", "z.png", "--max-pixels", "9")[0]["state"] == "uncached"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("*.jpg", ["b/wide.jpg"]),
        ("b", ["b/noisy.png", "b/wide.jpg"]),
        ("b/n*", ["b/noisy.png"]),
        ("noisy.png", ["b/noisy.png"]),
        ("--limit 1", ["a/0000.png"]),
        ("--sort bytes --limit 1", ["b/noisy.png"]),
        ("--sort pixels --limit 1", ["b/wide.jpg"]),
        ("--sort used --limit 1", ["b/noisy.png"]),
    ],
)
def test_ls_selects_and_sorts(cli, clock, arguments, expected):
    os.mkdir("b")
    Image.new("RGB", (300, 50)).save("b/wide.jpg")
    noise(size=(64, 64)).save("b/noisy.png")
    fresh_run([*make_images("a", 1), "b/wide.jpg"])
    clock.advance(60)
    fresh_run(["b/noisy.png"])
    listed = cli.json("ls", *arguments.split())
    assert [os.path.relpath(entry["source"]) for entry in listed] == expected


def test_names_are_printed_as_text(cli):
    names = ["[bold]a:smile:.png", "b\x1b[2J\n.png", os.fsdecode(b"c\xe9.png")]
    for name in names:
        noise().save(name)
    cli("warm", ".")
    printed = [line.split()[-1] for line in cli("ls").splitlines()[1:-1]]
    assert printed == [names[0], r"b\x1b[2J\n.png", r"c\udce9.png"]
    assert [os.path.basename(entry["source"]) for entry in cli.json("ls")] == names


def test_ls_into_a_closed_pipe_ends_quietly():
    fresh_run(make_images("images", 3))
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(command("ls"), stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_the_contact_sheet_shows_each_image(cli):
    colours = {(255, 0, 0), (0, 255, 0), (0, 0, 255)}
    for colour in colours:
        Image.new("RGB", (400, 200), colour).save(f"é{colour}.png")
    cli("warm", ".")
    cli("ls", "--sheet", "sheet.png")
    with Image.open("sheet.png") as sheet:
        assert {(192 * 96, colour) for colour in colours} <= set(sheet.getcolors(10_000))


def test_show_says_why_a_source_would_miss(cli, cache_dir):
    def check(state, reason, *flags):
        shown = cli.json("show", path, *flags)
        assert (shown["state"], reason in shown["reason"]) == (state, True), shown

    [path] = make_images("images", 1, 128)
    check("uncached", "has no record")
    fresh_run([path])
    check("fresh", "would hit")
    check("uncached", "only with other options", "--pixels", "displayed")
    records_in(cache_dir)[0].write_bytes(b"torn")
    check("uncached", "damaged")
    fresh_run([path])
    os.utime(path, (1, 1))
    check("changed", "read but not encoded")
    Path(path).write_text("text")
    check("changed", "cannot be encoded")
    os.unlink(path)
    check("missing", "No such file")


def test_show_saves_what_the_model_gets(cli, encoder, image):
    cli("show", image, "--save", "before.png")
    payload = payload_of(encoder.encode(image))
    cli("show", image, "--save", "after.png")
    assert Path("before.png").read_bytes() == Path("after.png").read_bytes() == payload
    assert "overwrite the source" in cli("show", image, "--save", image, code=2)
    assert "was not written" in cli("show", "missing.png", "--save", "no.png", code=1)


def test_verify_finds_damage_and_repair_drops_only_that(cli, cache_dir):
    paths = mixed_images("images")
    fresh_run(paths)
    damaged = max(records_in(cache_dir), key=os.path.getsize)
    damaged.write_bytes(damaged.read_bytes()[:-1] + b"!")
    problems = [{"record": damaged.name, "error": "wrong checksum"}]
    assert cli.json("verify", code=1) == {
        "checked": 16,
        "damaged": 1,
        "unchecked": 0,
        "problems": problems,
    }
    assert "has been removed" in cli("verify", "--repair")
    assert cli.json("verify") == {"checked": 15, "damaged": 0, "unchecked": 0, "problems": []}
    assert fresh_run(paths) == {"disk_hits": 7, "encoded": 1}


def test_verify_goes_on_after_a_damaged_record(cli, cache_dir):
    fresh_run(mixed_images("images"))
    for damaged in sorted(records_in(cache_dir), key=os.path.getsize)[-2:]:
        damaged.write_bytes(damaged.read_bytes()[:-1] + b"!")
    assert cli.json("verify", code=1)["damaged"] == 2


def test_deep_finds_wrong_pixels_under_a_right_checksum(cli, image, monkeypatch):
    render = _request.render
    with monkeypatch.context() as faulty, Encoder() as encoder:
        faulty.setattr(_request, "render", lambda data, recipe: render(saved(noise(9)), recipe))
        assert pixels(encoder.encode(image)) != pixels(image)
    cli("warm", image, "--max-pixels", "50")
    cli("verify")
    assert cli.json("verify", "--deep", code=1)["damaged"] == 1
    cli("verify", "--deep", "--repair")
    assert fresh_run([image]) == {"encoded": 1}


def test_deep_does_not_blame_the_entry_for_a_source_rewritten_meanwhile(cli, image, monkeypatch):
    compare = comparing.holds_pixels_of

    def rewrite_and_compare(*arguments):
        noise(9).save(image)
        return compare(*arguments)

    fresh_run([image])
    monkeypatch.setattr(comparing, "holds_pixels_of", rewrite_and_compare)
    assert cli.json("verify", "--deep")["damaged"] == 0
    assert pixels(image) == pixels(noise(9))


def test_deep_finds_a_source_that_changed_without_stat_showing_it(cli, rewrite_unseen):
    noise(1).save("a.bmp")
    fresh_run(["a.bmp"])
    rewrite_unseen("a.bmp", saved(noise(2), "BMP"))
    [problem] = cli.json("verify", "--deep", "--repair")["problems"]
    assert "has changed, but its times and size have not" in problem["error"]
    assert fresh_run(["a.bmp"]) == {"encoded": 1}


@pytest.mark.parametrize("sort", ["source", "bytes", "used"])
def test_a_limit_gives_the_start_of_the_whole_list(cli, sort):
    fresh_run(make_images("imagés", 150, 3) + make_images("images", 150, 4))
    assert cli.json("ls", "--sort", sort, "--limit", 3) == cli.json("ls", "--sort", sort)[:3]
