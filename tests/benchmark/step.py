"""All the image work of one training step: an encode, a JSON hop, and each side's decodes."""

import base64
import io
import shutil
import statistics
import time

import orjson  # as NeMo Gym does
from PIL import Image

import peers
from dataurl_cache import Encoder
from images import batch, image_parts
from race import check

RECOMMENDED = {"format": "auto", "optimize": "decode"}


def _pillow_decode(url):
    """As NeMo RL and a server do it."""
    return Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGB")


def _step(paths, encode, trainer_decode):
    """The CPU seconds of the whole step and of the server's decodes, and the size of a URL."""
    rows = batch(paths)
    started = time.process_time()
    encode(rows)
    urls = [part["image_url"] for part in image_parts(orjson.loads(orjson.dumps(rows)))]
    server = 0
    for url in urls:
        before = time.process_time()
        _pillow_decode(url)
        server += time.process_time() - before
        trainer_decode(url)
    return time.process_time() - started, server, check(rows, paths)


def step_rows(sets, work, repeats, count):
    def ours(paths, **settings):
        shutil.rmtree(work / "step", ignore_errors=True)
        with Encoder(work / "step", **settings) as encoder:
            return _step(paths, encoder.encode_examples, encoder.decode)

    for name in ("PNG photos", "JPEG photos", "RGBA charts"):
        paths, ratios = sets[name][:count], {"default": [], "recommended": []}
        for _ in range(repeats):
            baseline = _step(paths, peers.baseline, _pillow_decode)
            for label, settings in zip(ratios, ({}, RECOMMENDED), strict=True):
                ratios[label].append(
                    [a / b for a, b in zip(ours(paths, **settings), baseline, strict=True)]
                )
        for label, runs in ratios.items():
            step, server, size = map(statistics.median, zip(*runs, strict=True))
            yield f"{name}, {label}", f"{1 / step:.1f}x", f"{server:.2f}", f"{size:.2f}"
