"""A cache on a real FUSE mount whose server stops, as a hung NFS server would."""

import json
import os
import re
import select
import shutil
import signal
import subprocess
import threading
from collections import Counter
from pathlib import Path

import pytest

from dataurl_cache import Encoder
from support import (
    assert_right,
    command,
    counts,
    finish,
    fresh_run,
    make_images,
    mixed_images,
    run_python,
    start_python,
    until,
    until_it_hits,
)


class Server:
    """bindfs, serving the folder `server` at `point`."""

    def __init__(self, point, *options):
        self.point = point
        self.process = subprocess.Popen(
            ["bindfs", "-f", "--no-allow-other", *options, "server", point]
        )
        until(lambda: os.path.ismount(point) or self.process.poll() is not None)
        if not os.path.ismount(point):
            pytest.skip("cannot mount here")

    def hang(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)


@pytest.fixture
def serve(tmp_path, monkeypatch):
    if not shutil.which("bindfs"):
        pytest.skip("bindfs is not installed")
    os.mkdir("server")
    os.mkdir("mount")
    monkeypatch.setenv("DATAURL_CACHE_DIR", str(tmp_path / "mount" / "cache"))
    monkeypatch.setenv("DATAURL_CACHE_TIMEOUT", "1")
    servers = []
    yield lambda *options: servers.append(Server(tmp_path / "mount", *options)) or servers[-1]
    for server in servers:
        server.resume()
        server.process.terminate()
        server.process.wait()


@pytest.mark.parametrize("when", ["before opening", "in mid-run"])
def test_a_hung_store_costs_one_wait_and_comes_back_by_itself(serve, when, warnings):
    server = serve()
    old, during, later, after = (make_images("images", 20, 16, first) for first in (0, 20, 40, 60))
    fresh_run(old)
    with Encoder(memory_size=0) as encoder:
        if when == "in mid-run":
            encoder.encode(old[0])
        for _ in range(2):
            server.hang()
            assert_right(encoder.encode_many(old + during), old + during)
            assert encoder.stats.store_errors

            threads = set(threading.enumerate())
            for path in later:
                assert_right([encoder.encode(path)], [path])
            assert not [
                each for each in set(threading.enumerate()) - threads if "guard" in each.name
            ]

            server.resume()
            until_it_hits(encoder, old[0])
        encoder.encode_many(after)
        assert fresh_run(after) == {"disk_hits": 20}
    [warning] = warnings()
    assert "has not answered for 1 seconds" in warning


def test_a_store_that_hangs_in_a_write_loses_no_image_and_encodes_none_twice(serve, gate):
    server, paths = serve(), make_images("images", 8)
    with Encoder(memory_size=0) as encoder:
        prefetch = encoder.prefetch([{"images": paths[:7]}])
        gate.wait_for(7)
        server.hang()
        gate.open.set()
        prefetch.result()
        assert counts(encoder) == {"encoded": 7}
        assert len(gate.arrived) == 7


def test_memory_still_serves_while_the_store_is_hung(serve, image):
    serve().hang()
    with Encoder() as encoder:
        assert encoder.encode(image) == encoder.encode(image)
        assert counts(encoder) == {"encoded": 1, "memory_hits": 1}


@pytest.mark.parametrize("first", ["encode", "close", "fork", "exit"])
def test_close_fork_exit_and_other_encoders_go_on(serve, store, first):
    paths = mixed_images("images")
    fresh_run(paths[:4], cache_dir="server/cache")
    server = serve()
    script = f"""
        import signal
        encoder = Encoder(memory_size=0)
        encoder.encode_many(paths[:6])
        os.kill({server.process.pid}, signal.SIGSTOP)
        until(lambda: ") T " in Path("/proc/{server.process.pid}/stat").read_text())

        def fork():
            if not (child := os.fork()):
                assert_right(encoder.encode_many(paths), paths)
                for _ in range(2):
                    routes = fresh_run(paths, cache_dir="child's", store="diskcache")
                assert routes == {{"disk_hits": 8}}
                sys.exit()
            assert os.waitpid(child, 0)[1] == 0

        steps = dict(encode=lambda: encoder.encode_many(paths), close=encoder.close, fork=fork)
        steps.get({first!r}, sys.exit)()
        for route in ("encoded", "disk_hits"):
            assert fresh_run(paths, cache_dir="healthy", store="diskcache") == {{route: 8}}
        for step in steps.values():
            step()
    """
    assert "Traceback" not in run_python(script, *paths)[1]


def test_a_reference_in_memory_does_not_wait_for_a_hung_store(serve, image):
    server = serve("-o", "attr_timeout=0,entry_timeout=0")
    with Encoder(send="reference") as encoder:
        assert encoder.encode(image).startswith("file:")
        server.hang()
        assert_right([encoder.encode(image)], [image])
        assert encoder.stats.sent_inline == 1


def test_a_large_write_to_a_busy_store_is_no_hang(serve, warnings):
    serve("--write-rate=1M")
    paths = make_images("images", 1, 800)  # a URL of 2.5 MB, which takes several timeouts to write
    assert fresh_run(paths) == {"encoded": 1}
    assert fresh_run(paths) == {"disk_hits": 1}
    assert warnings() == []


@pytest.mark.parametrize(
    "subcommand", [["warm", "images"], ["info"], ["prune"]], ids=lambda v: v[0]
)
def test_a_verb_waits_and_says_for_what(serve, subcommand):
    server = serve()
    paths = make_images("images", 3)
    server.hang()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command(*subcommand, "--json"), **pipes) as process:
        try:
            line = process.stderr.readline()
            assert not select.select([process.stdout], [], [], 0)[0]
        finally:
            server.resume()
        assert json.loads(process.stdout.read())
    assert f"Waiting for the cache {server.point}/cache" in line
    assert process.returncode == 0
    assert fresh_run(paths) == {"disk_hits" if subcommand[0] == "warm" else "encoded": 3}


def test_with_a_timeout_of_0_it_waits(serve, image):
    server = serve()
    server.hang()
    with Encoder(timeout=0) as encoder:
        prefetch = encoder.prefetch([{"image": image}])
        with pytest.raises(TimeoutError):
            prefetch.result(0.2)
        server.resume()
        prefetch.result()
        assert encoder.stats.store_errors == 0
    assert fresh_run([image]) == {"disk_hits": 1}


@pytest.mark.parametrize("can_delete", [True, False])
def test_a_mount_without_rename(serve, can_delete, warnings):
    serve("--rename-deny", *([] if can_delete else ["--delete-deny"]))
    paths = mixed_images("images", 40)
    assert fresh_run(paths, workers=1) == {"encoded": 40}
    assert fresh_run(paths) == {"disk_hits": 40}
    left = Counter(
        re.sub("[0-9a-f-]{16,}", "", each.name) for each in Path("server").rglob("*.tmp")
    )
    of_records = left.pop("s..tmp", 0) + left.pop("v..tmp", 0)
    assert of_records == (0 if can_delete else 1)  # the write that found out
    assert left <= Counter(
        [] if can_delete else ["CACHEDIR.TAG..tmp", "max_size..tmp", "usage..tmp"]
    )
    assert warnings() == []


def test_the_files_store_on_a_fuse_mount(mount, monkeypatch, cli):
    """Two mounts of one folder stand for two hosts."""
    os.mkdir("server")
    hosts = [mount("bindfs", "--no-allow-other", "server") for _ in range(2)]
    paths = mixed_images("images", 40)
    writers = []
    for host in hosts * 2:
        monkeypatch.setenv("DATAURL_CACHE_DIR", str(host / "cache"))
        writers.append(start_python("fresh_run(paths)", *paths))
    assert [finish(writer) for writer in writers] == [(None, "")] * 4
    assert cli.json("info")["store"] == "files"
    assert fresh_run(paths) == {"disk_hits": 40}
    assert cli.json("verify", "--deep") == {
        "checked": 80,
        "damaged": 0,
        "unchecked": 0,
        "problems": [],
    }
