"""The cases of `against.py`. Each gives the seconds for one image, and uses public names only."""

import inspect
import json
import logging
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from dataurl_cache import Encoder
from images import batch, image_parts

TOOL = {
    "type": "function",
    "name": "look_up",
    "description": "Find the orders of a customer, newest first.",
    "parameters": {
        "type": "object",
        "properties": {name: {"type": "string", "description": "As typed."} for name in "abcde"},
        "required": ["a", "b"],
    },
}


def timed(encoder, batches):
    started = time.perf_counter()
    for rows in batches:
        encoder.encode_examples(rows)
    elapsed = time.perf_counter() - started
    for rows in batches:
        assert all(each["image_url"].startswith(("data:", "file:")) for each in image_parts(rows))
    return elapsed


def cold(paths, cache):
    with Encoder(cache) as encoder:
        return timed(encoder, [batch(paths)]) / len(paths)


def disk_hit(paths, cache):
    cold(paths, cache)
    return min(cold(paths, cache) for _ in range(5))


def memory_hit(paths, cache, tools=(), **settings):
    def groups():
        made = [batch([path]) for path in paths]
        for row in (row for rows in made for row in rows if tools):
            row["responses_create_params"]["tools"] = json.loads(json.dumps(tools))
        return made

    with Encoder(cache, memory_size=1 << 30, **settings) as encoder:
        encoder.encode_many(paths)
        return min(timed(encoder, groups()) for _ in range(5)) / len(paths)


def memory_hit_with_tools(paths, cache):
    return memory_hit(paths, cache, [TOOL] * 20)


def repeated_reference(paths, cache):
    if "send" not in inspect.signature(Encoder).parameters:
        return None
    with Encoder(cache, memory_size=1 << 30, send="reference") as encoder:
        encoder.encode_many(paths)
        started = time.perf_counter()
        references = [encoder.encode(path) for path in paths * 5]
        elapsed = time.perf_counter() - started
    assert all(reference.startswith("file:") for reference in references)
    return elapsed / len(references)


def warm(paths, cache):
    command = [sys.executable, "-m", "dataurl_cache", "warm", Path(paths[0]).parent]
    started = time.perf_counter()
    subprocess.run([*command, "--cache-dir", cache], check=True, capture_output=True)
    return (time.perf_counter() - started) / len(paths)


if __name__ == "__main__":
    logging.getLogger("dataurl_cache").setLevel(logging.ERROR)
    case, folder = sys.argv[1:]
    with tempfile.TemporaryDirectory(prefix="dataurl-cache-benchmark-") as cache:
        print(json.dumps(globals()[case](sorted(map(str, Path(folder).iterdir())), cache)))
