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

from dataurl_cache._imaging import png_reuse, png_writer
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


def _decode(path):
    with Image.open(path) as image:
        image.load()


baseline = partial(grouped, _pillow)
pillow_level_1 = partial(grouped, partial(_pillow, compress_level=1))
opencv = partial(grouped, _opencv)


def codecs_alone(paths):
    """Only the calls of zlib-ng, libjpeg and ISA-L that a first encode makes, a thread a core."""
    calls = {path: _codec_calls(path) for path in paths}
    threads = len(os.sched_getaffinity(0))
    return partial(grouped, lambda path: _make(calls[path]), threads=threads)


def _make(calls):
    for call in calls:
        call()


def _codec_calls(path):
    data = Path(path).read_bytes()
    with Image.open(path) as image:
        stream = image.format == "PNG" and png_reuse._image_data(data, len(data))
        if not stream or image.mode not in ("RGB", "RGBA"):
            strips = list(png_writer._up_filtered(image.convert("RGB")))
            return [partial(_decode, path), partial(png_writer.deflate, strips, "encode")]
        stride = 1 + image.width * len(image.mode)
        inflate = partial(png_reuse._inflate, stream, image.height, stride)
        if image.mode == "RGB":
            return [inflate]
        return [inflate, partial(png_writer.deflate, [png_reuse._without_alpha(inflate())], "flat")]


def write_plain_files(paths, urls, folder):
    files = {path: folder / f"{number}.url" for number, path in enumerate(paths)}
    for file, url in zip(files.values(), urls, strict=True):
        file.write_text(url)
    return files


def plain_files(files, threads):
    """Reads each source's URL from the file that `files` names for it."""
    return partial(grouped, lambda path: files[path].read_bytes().decode("ascii"), threads=threads)
