"""Images, payloads and processes for the tests."""

import base64
import io
import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from dataurl_cache import Encoder

PROJECT = Path(__file__).parents[2]
TESTS = PROJECT / "tests"
STORES = ("diskcache", "files")
ROUTES = ("memory_hits", "disk_hits", "content_hits", "encoded")


class Clock:
    """The real time, moved ahead. It starts far enough ahead that new files have settled."""

    def __init__(self):
        self.ahead = 10

    def __call__(self):
        return time.time() + self.ahead

    def advance(self, seconds=0, days=0):
        self.ahead += seconds + days * 86400


def until(condition):
    """Wait for what another thread or process brings about without a signal."""
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "it never came about"
        time.sleep(0.01)


def until_it_hits(encoder, path):
    hits = encoder.stats.disk_hits
    until(lambda: encoder.encode(path) and encoder.stats.disk_hits > hits)


def noise(seed=0, size=(24, 16), mode="RGB"):
    bands = Image.getmodebands(mode)
    return Image.frombytes(mode, size, np.random.default_rng(seed).bytes(size[0] * size[1] * bands))


def photo(size=(200, 150)):
    """Smooth, with a little grain, so that it compresses as a photo does."""
    smooth = np.asarray(noise(size=(12, 9)).resize(size, Image.Resampling.BICUBIC), int)
    return Image.fromarray((smooth + np.asarray(noise(1, size)) // 64).clip(0, 255).astype("B"))


def saved(image, format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def oriented(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def make_images(folder, count, side=16, first=0):
    """Distinct PNGs. With a side of 128 an entry is over 32 KiB, and so a file of its own."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    paths = [f"{folder}/{number:04}.png" for number in range(first, first + count)]
    for number, path in enumerate(paths, first):
        noise(number, (side, side)).save(path, compress_level=2)
    return paths


def mixed_images(folder, count=8):
    """Half with entries that fit a row of diskcache, half with larger ones."""
    return make_images(folder, count // 2) + make_images(folder, count // 2, 128, first=count // 2)


def payload_of(url):
    return base64.b64decode(url.partition(";base64,")[2], validate=True)


def pixels(file):
    """What the trainer sees, given a path, a file's bytes, a data URL or an image."""
    if isinstance(file, str) and file.startswith("data:"):
        file = payload_of(file)
    if not isinstance(file, Image.Image):
        with Image.open(io.BytesIO(file) if isinstance(file, bytes) else file) as image:
            image.load()
            image.info.pop("transparency", None)  # it changes no pixel, but `convert` warns
            return pixels(image)
    return file.size, file.convert("RGB").tobytes()


def displayed(data):
    """What a reader sees that applies orientation and composites on white, as vLLM does."""
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGBA")
    white = Image.new("RGB", image.size, "white")
    white.paste(image, mask=image.getchannel("A"))
    return pixels(white)


def assert_right(urls, paths):
    assert [pixels(url) for url in urls] == [pixels(path) for path in paths]


def part(source):
    return {"type": "input_image", "image_url": str(source)}


def row(*parts):
    content = [part(each) if isinstance(each, str | Path) else each for each in parts]
    return {"responses_create_params": {"input": [{"role": "user", "content": content}]}}


def asking(text, **columns):
    return {"messages": [{"role": "user", "content": text}], **columns}


def parts_of(example):
    return example["responses_create_params"]["input"][0]["content"]


def urls_in(examples):
    return [each["image_url"] for example in examples for each in parts_of(example)]


def jsonl(rows):
    return "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in rows)


def counts(encoder):
    """The routes that were taken, and how often."""
    return {route: count for route in ROUTES if (count := getattr(encoder.stats, route))}


def fresh_run(paths, **settings):
    """The counts of a new encoder on `paths`, whose URLs must be right."""
    with Encoder(**settings) as encoder:
        assert_right(encoder.encode_many(paths), paths)
        return counts(encoder)


def records_in(cache_dir, kind="v"):
    """The files of entries (`v`) or source records (`s`)."""
    return sorted(Path(cache_dir).glob(f"v1/*/{kind}??/{kind}*"))


def tree(folder):
    """Every file's bytes. Closing `cache.db` drops SQLite's locks, so none may be in use."""
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


_PRELUDE = f"""
import json, os, sys, warnings
warnings.filterwarnings("ignore", "This process .* is multi-threaded")
sys.path.insert(0, {str(TESTS)!r})
from support import *
from dataurl_cache.cache import clock
clock.now = Clock()
paths = sys.argv[1:]
"""


def start_python(script, *arguments, first="", **options):
    """A new process with this module's names, a `Clock` and `paths`. `first` precedes imports."""
    command = [sys.executable, "-c", first + _PRELUDE + textwrap.dedent(script), *arguments]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(command, text=True, **pipes, **options)


def finish(process):
    """The JSON that a process prints last, if any, and its standard error. It must exit 0."""
    try:
        stdout, stderr = process.communicate(timeout=200)
    finally:
        process.kill()
    assert process.returncode == 0, stderr
    return json.loads(stdout.splitlines()[-1]) if stdout else None, stderr


def run_python(script, *arguments, **options):
    return finish(start_python(script, *arguments, **options))


def second_process(paths, **options):
    """`fresh_run` in another process, and its standard error."""
    return run_python("print(json.dumps(fresh_run(paths)))", *paths, **options)


def command(*arguments):
    return [sys.executable, "-m", "dataurl_cache", *map(os.fspath, arguments)]
