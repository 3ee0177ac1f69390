"""The report of `warm`, its shards, and the command as a process in a terminal."""

import json
import os
import pty
import re
import signal
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import pytest

from dataurl_cache._imaging import native
from support import (
    command,
    fresh_run,
    jsonl,
    make_images,
    mixed_images,
    noise,
    oriented,
    records_in,
    row,
    run_python,
)


def test_new_files_are_disk_hits_for_a_trainer_right_afterwards(store):
    paths = mixed_images("images")
    done = subprocess.run(command("warm", "images"), capture_output=True, text=True, check=True)
    assert "\n8 sources: 0 already cached, 8 encoded; 0 failures\n" in done.stdout
    assert done.stderr == ""
    assert fresh_run(paths) == {"disk_hits": 8}


def test_the_report_is_the_same_on_a_second_run(cli, store, tmp_path):
    noise(1, (50, 30)).save("good.png")
    noise(2, (30, 30)).save("turned.jpg", exif=oriented(6))
    Path("bad.png").write_text("<html>")
    Path("d.jsonl").write_text(jsonl([row("good.png"), row("bad.png", "turned.jpg", "good.png")]))
    error = f"{tmp_path}/bad.png: cannot identify image file"
    error += " (it is an HTML page, as a failed download leaves)"
    for encoded in (2, 0):
        assert cli.json("warm", "d.jsonl", code=1) == {
            "sources": 3,
            "cached": 2 - encoded,
            "encoded": encoded,
            "not_stored": 0,
            "max_size_needed": None,
            "interrupted": False,
            "failed": [{"source": "bad.png", "file": "d.jsonl", "line": 2, "error": error}],
            "notes": [{"source": "turned.jpg", "note": "orientation"}],
            "dropped": [],
            "inline": 0,
            "video_frames": 0,
            "largest_url": {"source": "good.png", "bytes": 6154},
            "longest_side": {"source": "good.png", "pixels": 50},
            "remarks": [],
            "copies": 0,
            "unchecked": 0,
            "unchecked_videos": 0,
            "tokens": None,
            "uncounted": 0,
            "largest_row": {"bytes": 6154, "file": "d.jsonl", "line": 1},
            "most_images": {"images": 1, "file": "d.jsonl", "line": 1},
            "image_tokens": None,
            "skipped": [],
            "skipped_total": 0,
            "warnings": [],
            "warnings_total": 0,
            "retyped": [],
            "stored_bytes": 11627 if encoded else 0,
            "formats": {"PNG": 1, "JPEG": 1},
            "auto_would_keep": 1,
        }
    output = cli("warm", "d.jsonl", code=1)
    assert f"failed: d.jsonl:2: {error}\n" in output
    assert "note: turned.jpg: orientation\n" in output


def test_a_path_that_exists_beside_the_dataset_gets_a_hint(cli):
    [path] = make_images("data", 1)
    Path("data/d.jsonl").write_text(jsonl([row("0000.png")]))
    assert "try --root data" in cli("warm", "data/d.jsonl", code=1)
    cli("warm", "data/d.jsonl", "--root", "data")
    assert fresh_run([path]) == {"disk_hits": 1}


def test_it_says_what_limit_would_hold_the_dataset(cli, store):
    make_images("images", 40, 128)
    assert cli.json("warm", "images", "--max-size", "1MB")["not_stored"] == 25
    [advice] = re.findall(r"did not fit.* (--max-size \w+) would", cli("warm", "images"))
    assert cli.json("warm", "images", *advice.split())["not_stored"] == 0
    assert cli.json("warm", "images")["cached"] == 40


def test_a_cache_that_cannot_be_written_fails_the_run(cli, cache_dir, image):
    cache_dir.touch()
    assert "1 not stored: cache " in cli("warm", image, code=1)


def test_a_rerun_trusts_no_damaged_entry(cli, store, cache_dir):
    mixed_images("images")
    cli("warm", "images")
    max(records_in(cache_dir), key=os.path.getsize).write_bytes(b"torn")
    assert cli.json("warm", "images")["encoded"] == 1


def test_the_options_are_flags(cli):
    noise().save("a.jpg")
    cli("warm", "a.jpg", "--format", "auto", "--pixels", "displayed", "--max-pixels", "500")
    options = {"format": "auto", "pixels": "displayed", "max_pixels": 500}
    assert fresh_run(["a.jpg"], **options) == {"disk_hits": 1}
    assert fresh_run(["a.jpg"]) == {"encoded": 1}


def test_shards_add_up_to_the_whole(cli, store):
    paths = make_images("images", 30)
    Path("d.jsonl").write_text(jsonl(map(row, [*paths, *paths, "missing.png"])) + "bad line\n")
    reports = [cli.json("warm", "d.jsonl", "--shard", f"{n}/3", code=None) for n in range(3)]
    assert all(0 < report["sources"] < 31 for report in reports)
    assert sum(report["encoded"] for report in reports) == 30
    whole = cli.json("warm", "d.jsonl", code=1)
    assert sum(report["sources"] for report in reports) == whole["sources"]
    failed = [failure for report in reports for failure in report["failed"]]
    assert sorted(failed, key=lambda failure: failure["line"]) == whole["failed"]
    assert whole["cached"] == 30


def test_an_empty_shard_is_no_failure(cli, image):
    assert {cli.json("warm", image, "--shard", f"{n}/2")["sources"] for n in (0, 1)} == {0, 1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("warm nothing.jsonl", "nothing.jsonl: no such file"),
        ("warm . --shard 3/3", "expected I/N"),
        ("warm . --root nowhere", "nowhere is not a folder"),
        ("warm . --max-size lots", "bad max_size 'lots'"),
        ("inline . -o nowhere/out.jsonl", "its folder does not exist"),
        ("prune --unused-for 30", "expected a time"),
        ("ls --sort colour", "colour"),
    ],
)
def test_a_usage_mistake_exits_2(cli, cache_dir, arguments, message):
    assert message in cli(*arguments.split(), code=2)
    assert not cache_dir.exists()


def test_the_version(cli):
    version = metadata.version("dataurl-cache")
    assert cli("--version") == f"dataurl-cache {version}, with {native.writer_in_use()}\n"


def test_without_ray_it_says_what_to_install(image):
    script = """
        from dataurl_cache.tools.cli import app
        print(app(["warm", "--ray", *paths], standalone_mode=False))
    """
    code, stderr = run_python(script, image, first="import sys; sys.modules['ray'] = None")
    assert code == 2
    assert "dataurl-cache[ray]" in stderr


def test_ctrl_c_ends_with_a_summary_and_a_rerun_resumes(cli):
    paths = make_images("images", 200)
    process = subprocess.Popen(
        command("warm", "-", "--json"),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    with process:
        # More blank lines than a pipe holds: once they are written, the paths have been read.
        process.stdin.write("\n".join(paths).encode() + (b"\n" + b" " * 1023) * 1024)
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
        report = json.load(process.stdout)
    assert (process.returncode, report["interrupted"]) == (130, True)
    assert 0 < report["encoded"] <= cli.json("warm", "images")["cached"] < 200


def test_a_terminal_gets_a_bar_with_rate_and_time_left():
    make_images("images", 40)
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "80"}
    shown = b""
    with subprocess.Popen(command("warm", "images"), stderr=theirs, env=environment):
        os.close(theirs)
        with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while more := terminal.read(4096):
                shown += more
    assert re.search(rb"40/40.*images/s.*\d:\d\d.*left", shown)


def test_it_says_what_it_stored_and_info_splits_that_by_settings(cli, store):
    noise(size=(40, 40)).save("a.jpg")
    assert "1 JPEG became PNG. --format auto" in cli("warm", "a.jpg")
    noise(1, size=(40, 40)).save("b.jpg")
    output = cli("warm", "b.jpg", "--format", "auto")
    assert re.search(
        r"Stored 2\.\d KiB in [\d.]+ s. Formats: 1 JPEG\nEncoded with .*\nLargest", output
    )
    shares = cli.json("info")["settings"]
    assert [(each["settings"], each["entries"]) for each in shares] == [
        ("format=png pixels=stored", 1),
        ("format=auto pixels=stored", 2),  # of which one is what messages get of a.jpg
    ]
    assert "format=auto pixels=stored" in cli("info")
