"""Every contender on one set of images, interleaved, with the pixels of every result checked."""

import base64
import functools
import gc
import io
import os
import random
import shutil
import statistics
import time
from collections import defaultdict
from typing import NamedTuple

import xxhash
from PIL import Image

import peers
from dataurl_cache import Encoder
from images import batch, image_parts

STORES = ("diskcache", "files")
_url_pixels = {}


class Result(NamedTuple):
    seconds: float
    """For each distinct image: the median of the repeats."""
    spread: float
    """Their median absolute deviation, over their median."""
    size: float
    """Of a URL, on average."""


def _pixels(file):
    with Image.open(file) as image:
        return image.size, xxhash.xxh3_128_digest(image.convert("RGB").tobytes())


_source_pixels = functools.cache(_pixels)


def check(rows, paths):
    """Each distinct URL is decoded once. Returns the mean size of the URLs."""
    parts = zip(image_parts(rows), image_parts(batch(paths)), strict=True)
    pairs = {(part["image_url"], source["image_url"]) for part, source in parts}
    for url, path in pairs:
        key = xxhash.xxh3_128_digest(url.encode())
        if key not in _url_pixels:
            _url_pixels[key] = _pixels(io.BytesIO(base64.b64decode(url.partition(",")[2])))
        if _url_pixels[key] != _source_pixels(path):
            raise SystemExit(f"wrong pixels for {path}")
    return statistics.mean(len(url) for url, _ in pairs)


def timed(encode, paths):
    """The seconds for each image of a batch, and the mean size of its URLs."""
    rows = batch(paths)
    gc.collect()
    started = time.perf_counter()
    encode(rows)
    seconds = time.perf_counter() - started
    return seconds / len(paths), check(rows, paths)


def timed_on(route, encoder, paths):
    """`timed`, for an encoder that must serve every image by `route`."""
    before = getattr(encoder.stats, route)
    result = timed(encoder.encode_examples, paths)
    if getattr(encoder.stats, route) - before != len(paths) or encoder.stats.store_errors:
        raise SystemExit(f"expected only {route}, but got {encoder.stats}")
    return result


def settle():
    """Let new files get 2 seconds old, and their writing end."""
    os.sync()
    time.sleep(2.1)


def race(paths, work, repeats):
    """By contender. Ours opens its store inside the timed call, as in a new process."""

    def cold(**settings):
        with Encoder(work / "cold", **settings) as encoder:
            result = timed(encoder.encode_examples, paths)
        shutil.rmtree(work / "cold")
        return result

    def disk_hits(store):
        with Encoder(work / store) as encoder:
            return timed_on("disk_hits", encoder, paths)

    for store in STORES:
        with Encoder(work / store, store=store) as encoder:
            encoder.encode_many(paths)
    in_memory = Encoder(work / "files", memory_size="64GiB")
    files = peers.write_plain_files(paths, in_memory.encode_many(paths), work)
    codecs = peers.codecs_alone(paths)

    contenders = {
        "baseline": lambda: timed(peers.baseline, paths),
        "Pillow level 1": lambda: timed(peers.pillow_level_1, paths),
        "OpenCV": lambda: timed(peers.opencv, paths),
        "our codecs alone": lambda: timed(codecs, paths),
        "cold, diskcache": lambda: cold(store="diskcache"),
        "cold, files": lambda: cold(store="files"),
        "cold, auto": lambda: cold(format="auto"),
        "plain files, 8 threads": lambda: timed(peers.plain_files(files, 8), paths),
        "plain files, serial": lambda: timed(peers.plain_files(files, 0), paths),
        "disk hits, diskcache": lambda: disk_hits("diskcache"),
        "disk hits, files": lambda: disk_hits("files"),
        "memory hits": lambda: timed_on("memory_hits", in_memory, paths),
    }
    slow = ("baseline", "Pillow level 1", "OpenCV")
    turns = [name for name in contenders for _ in range(1 if name in slow else 3)]
    samples = defaultdict(list)
    for repeat in range(repeats):
        for name in random.Random(repeat).sample(turns, len(turns)):
            samples[name].append(contenders[name]())
    in_memory.close()
    return {name: _summary(samples[name]) for name in contenders}


def _summary(samples):
    seconds = [each for each, _ in samples]
    median = statistics.median(seconds)
    deviation = statistics.median(abs(each - median) for each in seconds)
    return Result(median, deviation / median, samples[0][1])
