"""`warm --jobs` behaves as one process does."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from dataurl_cache._settings import Settings
from dataurl_cache.cache.size_limit import SizeLimit
from dataurl_cache.tools.warm import tasks
from dataurl_cache.tools.workers import batching, jobs
from support import command, fresh_run, jsonl, make_images, row

# Run in every worker. Each leaves a mark, and those that open a chosen image are killed.
WATCHER = """
import os, signal, sys

def watch(event, arguments):
    name = str(arguments[0]) if event == "open" else ""
    if name.endswith(".png") and "--multiprocessing-fork" in sys.orig_argv:
        open(f"worker {os.getpid()}", "w").close()
        if "poison" in name or ("fatal" in name and not os.path.exists("killed")):
            open("killed", "w").close()
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(watch)
"""


@pytest.fixture(autouse=True)
def workers(cache_dir, tmp_path, monkeypatch):
    Path("sitecustomize.py").write_text(WATCHER)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(jobs, "SMALL_INPUT", 16)
    return lambda: [int(path.name.split()[1]) for path in Path().glob("worker *")]


def test_the_report_is_that_of_one_process(cli, store, workers):
    paths = make_images("images", 100) + make_images("images", 10, 128, first=100)
    copies = [shutil.copy(paths[-1], f"copy {number}.png") for number in range(40)]
    Path("d.jsonl").write_text(jsonl(map(row, [*paths, "gone.png", *copies, *paths])) + "{bad\n")
    alone = cli.json("warm", "d.jsonl", "--jobs", 1, "--cache-dir", "alone", code=1)
    assert workers() == []
    assert cli.json("warm", "d.jsonl", "--jobs", 3, code=1) == alone
    assert len(workers()) > 1
    assert fresh_run(paths) == {"disk_hits": 110}


def test_a_small_input_starts_no_process(cli, workers):
    make_images("images", 16)
    assert cli.json("warm", "images", "--jobs", 4)["encoded"] == 16
    assert workers() == []


def test_a_killed_worker_is_replaced_and_an_image_that_kills_all_fails_alone(cli):
    paths = make_images("images", 60)
    shutil.move(paths[20], "images/0020 fatal.png")
    shutil.move(paths[58], "images/0058 poison.png")
    report = cli.json("warm", "images", "--jobs", 2, code=1)
    [failure] = report["failed"]
    assert "poison.png: its worker failed 3 times" in failure["error"]
    assert report["cached"] + report["encoded"] == 59


def test_it_stops_if_every_image_kills_its_worker(cli, monkeypatch):
    monkeypatch.setattr(batching, "_MOST_DEATHS", 3)
    make_images("poison", 100)
    assert "workers fail whatever" in cli("warm", "poison", "--jobs", 2, code=1)


def test_without_a_python_to_start_the_work_is_done_here(cli, monkeypatch):
    monkeypatch.setattr("multiprocessing.spawn._python_exe", b"/no/such/python")
    make_images("images", 50)
    assert cli.json("warm", "images", "--jobs", 2)["encoded"] == 50


@pytest.mark.parametrize("side", [16, 128])
def test_the_size_limit_holds_with_one_warning(cli, store, warnings, side):
    make_images("images", 200, side)
    limit = 100 * (1500 if side == 16 else 66_500)
    report = cli.json("warm", "images", "--jobs", 4, "--workers", 1, "--max-size", limit)
    info = cli.json("info")
    assert 0.9 * limit <= info["bytes"] <= 1.04 * limit  # one more entry for each worker
    assert report["not_stored"] == 200 - info["entries"]
    assert len(warnings()) == 1


def test_ctrl_c_ends_with_a_summary_and_leaves_no_worker(workers):
    paths = make_images("images", 600, 4)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        command("warm", "-", "--json", "--jobs", "2"),
        preexec_fn=lambda: (os.setpgid(0, 0), signal.signal(signal.SIGINT, signal.SIG_DFL)),
        **pipes,
    ) as process:
        process.stdin.write("\n".join(paths).encode() + (b"\n" + b" " * 1023) * 1024)
        process.stdin.flush()
        os.killpg(process.pid, signal.SIGINT)
        report, stderr = json.load(process.stdout), process.stderr.read()
    assert (process.returncode, report["interrupted"], stderr) == (130, True, b"")
    assert workers()
    assert not any(os.path.exists(f"/proc/{pid}") for pid in workers())


@pytest.mark.parametrize(("limit", "records_at_once"), [("1GB", 16), ("100KB", 2)])
def test_a_worker_joins_its_writes_only_far_from_the_limit(limit, records_at_once, monkeypatch):
    task = tasks.Task(Settings.load(max_size=limit, store="diskcache", workers=1))
    first, *others = map(task.settings.resolver(), make_images("images", 9, 16))
    tasks.warm_in_worker(task, [first])
    writes, write = [], SizeLimit.write
    monkeypatch.setattr(
        SizeLimit, "write", lambda it, new: writes.append(len(new)) or write(it, new)
    )
    assert all(each.stored for each in tasks.warm_in_worker(task, others))
    tasks._worker_engine(task, cpus=1).close()
    assert set(writes) == {records_at_once}
