"""The other contenders and the floors, as functions that encode a batch in place."""

import base64
import io
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from dataurl_cache._imaging.render import render
from dataurl_cache._settings import Settings
from images import image_parts


def grouped(encode, rows, threads=8):
    """What NeMo RL does: each distinct source once, on a new pool, written by the caller."""
    groups = {}
    for part in image_parts(rows):
        groups.setdefault(part["image_url"], []).append(part)
    with ThreadPoolExecutor(threads or 1) as pool:
        urls = list((pool.map if threads else map)(encode, groups))
    for parts, url in zip(groups.values(), urls, strict=True):
        for part in parts:
            part["image_url"] = url


def _url(png):
    return "data:image/png;base64," + base64.b64encode(png).decode()


def _pillow(path, **options):
    buffer = io.BytesIO()
    with Image.open(path) as image:
        image.convert("RGB").save(buffer, "PNG", **options)
    return _url(buffer.getvalue())


def _opencv(path):
    with Image.open(path) as image:
        bgr = cv2.cvtColor(np.asarray(image.convert("RGB")), cv2.COLOR_RGB2BGR)
    return _url(cv2.imencode(".png", bgr)[1])


baseline = partial(grouped, _pillow)
pillow_level_1 = partial(grouped, partial(_pillow, compress_level=1))
opencv = partial(grouped, _opencv)


def codecs_alone(paths):
    """From a file's bytes to its URL, with no cache around that, on a thread a core."""
    files = {path: Path(path).read_bytes() for path in paths}
    recipe, threads = Settings().recipe, len(os.sched_getaffinity(0))
    return partial(grouped, lambda path: render(files[path], recipe)[0], threads=threads)


def write_plain_files(paths, urls, folder):
    files = {path: folder / f"{number}.url" for number, path in enumerate(paths)}
    for file, url in zip(files.values(), urls, strict=True):
        file.write_text(url)
    return files


def plain_files(files, threads):
    """Reads each source's URL from the file that `files` names for it."""
    return partial(grouped, lambda path: files[path].read_bytes().decode("ascii"), threads=threads)
