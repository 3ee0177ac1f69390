"""Hits and upkeep in a cache of a million sources."""

import statistics
import subprocess
import sys
import time
from contextlib import closing

from PIL import Image

from dataurl_cache import Encoder
from dataurl_cache._settings import Settings
from dataurl_cache.cache.directory import Directory
from dataurl_cache.cache.keys import ContentKey, digest_of, source_name
from dataurl_cache.cache.records import Entry, Facts, SourceRecord, pack_entry, pack_source
from images import save_all
from race import settle, timed_on

FEW, MANY = 10_000, 1_000_000
SUBCOMMANDS = ("info", "ls --limit 10", "prune", "verify")


def add_sources(cache_dir, store, group, count):
    """Sound records of made-up files, each with an entry of its own."""
    recipe, records = Settings().recipe.names().own, {}
    facts = Facts(bytes=200, width=4, height=4, source_pixels=16)
    for path in (f"/made-up/{group}/{number}.png" for number in range(count)):
        name, key = source_name(path), ContentKey(digest_of(path.encode()), recipe)
        records[name] = pack_source(SourceRecord(path, key.digest, key.digest))
        records[key.name] = pack_entry(Entry(key, "A" * facts.bytes, facts))
    with closing(Directory(str(cache_dir)).open(store, read_only=False)) as opened:
        opened.put(records, time.time())


def fill(work, store):
    """Make the caches `work/FEW` and `work/MANY`. Returns the 2,000 sources that are real files."""
    dots = (Image.new("RGB", (4, 4), number) for number in range(2000))
    paths = save_all(work / "dots", 2000, dots, "png")
    settle()
    for size in (FEW, MANY):
        with Encoder(work / str(size), store=store) as encoder:
            for start in range(100):  # interleaved, so that the real records are scattered
                encoder.encode_many(paths[start::100])
                add_sources(work / str(size), store, start, (size - len(paths)) // 100)
    settle()
    return paths


def hit_slowdown(paths, work, repeats):
    """The time of a disk hit among many sources, over that among few."""
    samples = {FEW: [], MANY: []}
    for _ in range(3 * repeats):
        for size, seconds in samples.items():
            with Encoder(work / str(size)) as encoder:
                seconds.append(timed_on("disk_hits", encoder, paths)[0])
    return statistics.median(samples[MANY]) / statistics.median(samples[FEW])


def seconds_of(subcommand, work):
    """On the large cache, with start-up."""
    command = [sys.executable, "-m", "dataurl_cache", *subcommand.split(), "--cache-dir", str(MANY)]
    started = time.perf_counter()
    subprocess.run(command, cwd=work, check=True, capture_output=True)
    return time.perf_counter() - started
