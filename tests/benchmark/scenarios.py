"""Measurements that are no race: prefetch, memory, a slow filesystem, and the GIL."""

import io
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from PIL import Image

import peers
from dataurl_cache import Encoder
from dataurl_cache.cache.directory import Directory
from images import batch, photos, save_all
from race import check, settle, timed_on
from scale import add_sources
from slow_mount import slow_mount
from support.web_server import WebServer


def prefetch_wait(paths, work, step):
    """Seconds waited for each image in a first epoch of 8 batches. None prefetches the first."""
    groups = [paths[start::8] for start in range(8)]
    batches = list(map(batch, groups))
    waited = 0
    with Encoder(work / "prefetch") as encoder:
        for rows, following in zip(batches, [*batches[1:], []], strict=True):
            started = time.perf_counter()
            encoder.encode_examples(rows)
            encoder.prefetch(following)
            waited += time.perf_counter() - started
            time.sleep(step)
    for rows, group in zip(batches, groups, strict=True):
        check(rows, group)
    return waited / len(paths)


def peak_memory(work):
    """Peak resident bytes on 24 JPEGs of 12 megapixels: the baseline's, and ours."""
    paths = save_all(work / "large", 24, photos((4000, 3000)), "jpg", quality=90)
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as processes:
        return list(processes.map(_peak, [paths] * 2, [None, work / "peak"]))


def _peak(paths, cache_dir):
    rows = batch(paths)
    (Encoder(cache_dir).encode_examples if cache_dir else peers.baseline)(rows)
    status = Path("/proc/self/status").read_text()
    check(rows, paths)
    return int(status.partition("VmHWM:")[2].split()[0]) << 10


def _serve(paths, urls):
    with WebServer(delay=0.02) as server:
        server.files = {f"/{number}": Path(path).read_bytes() for number, path in enumerate(paths)}
        urls.put([server.url + name for name in server.files])
        server.serve_forever()


def remote_speedup(paths):
    """A cold batch over one at a time, from a web server that takes 20 ms a request."""
    spawn = multiprocessing.get_context("spawn")
    server = spawn.Process(target=_serve, args=(paths, ready := spawn.Queue()), daemon=True)
    server.start()
    with tempfile.TemporaryDirectory() as work:
        urls = ready.get()
        seconds = []
        for run, workers in enumerate((8, 1, 8)):  # the first only imports and connects
            with Encoder(f"{work}/{run}", fetch="http", format="auto", workers=workers) as encoder:
                started = time.perf_counter()
                encoder.encode_many(urls)
                seconds.append(time.perf_counter() - started)
    server.terminate()
    return seconds[1] / seconds[2]


def scaling_speedup(work):
    """On 12-megapixel JPEGs scaled to 2,000 pixels, over Pillow's `open`, `resize` and `save`."""
    paths = save_all(work / "phone", 8, photos((4032, 3024)), "jpg", quality=90)
    started = time.perf_counter()
    for path in paths:
        with Image.open(path) as image:
            scaled = image.resize((2000, 1500), Image.Resampling.LANCZOS)
            scaled.save(io.BytesIO(), "JPEG", quality=90)
    middle = time.perf_counter()
    with Encoder(work / "scaled", format="jpeg", max_side=2000) as encoder:
        for path in paths:
            encoder.encode(path)
    return (middle - started) / (time.perf_counter() - middle)


def warm_rate(work, count):
    """Tiny images a second, start-up included."""
    dots = (Image.new("RGB", (32, 32), number) for number in range(count))
    save_all(work / "tiny", count, dots, "png")
    settle()
    command = [sys.executable, "-m", "dataurl_cache", "warm", "tiny", "--cache-dir", "warmed"]
    started = time.perf_counter()
    subprocess.run(command, cwd=work, check=True, capture_output=True)
    return count / (time.perf_counter() - started)


class OnSlowMount(NamedTuple):
    cold_over_local: float
    operations_a_miss: float
    operations_a_hit: float


def on_slow_mount(paths, work, entries, repeats):
    """A cold batch into a `files` store that holds `entries`, and that no process has measured."""
    server = work / "server"
    Directory(str(server)).create("files", None)
    add_sources(server, "files", 0, entries)
    before = set(server.rglob("*"))

    def cold(cache_dir):
        for added in set(server.rglob("[sv]*")) - before:
            if added.is_file():
                added.unlink()
        (server / "v1" / "files" / "usage").unlink(missing_ok=True)
        settle()
        operations.value = 0
        with Encoder(cache_dir) as encoder:
            return timed_on("encoded", encoder, paths)[0], operations.value / len(paths)

    with slow_mount(server, work / "mount") as operations:
        runs = [(cold(server), cold(work / "mount")) for _ in range(repeats)]
        settle()
        operations.value = 0
        with Encoder(work / "mount") as encoder:
            timed_on("disk_hits", encoder, paths)
        return OnSlowMount(
            statistics.median(slow[0] / local[0] for local, slow in runs),
            statistics.median(slow[1] for _, slow in runs),
            operations.value / len(paths),
        )


def gil_shares(paths, work):
    """For a first encode, for disk hits, and for reading plain files, which is a hit's floor."""
    shares = []
    for _ in ("cold", "disk hits"):
        with Encoder(work / "gil", workers=1) as encoder:
            shares.append(_gil_share(encoder.encode_examples, paths))
    with Encoder(work / "gil") as encoder:
        files = peers.write_plain_files(paths, encoder.encode_many(paths), work)
    return [*shares, _gil_share(peers.plain_files(files, threads=0), paths)]


def _gil_share(encode, paths):
    """The share of one worker's time for which a spinning thread is shut out.

    An upper bound, since it includes each handover of the GIL.
    """
    rows, interval = batch(paths), sys.getswitchinterval()
    caller = threading.Thread(target=encode, args=[rows])
    sys.setswitchinterval(0.001)
    wall, spun, used = time.perf_counter(), time.thread_time(), time.process_time()
    caller.start()
    while caller.is_alive():
        pass
    spun = time.thread_time() - spun
    share = (time.perf_counter() - wall - spun) / (time.process_time() - used - spun)
    sys.setswitchinterval(interval)
    check(rows, paths)
    return share
