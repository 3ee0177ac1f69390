"""Tell what is an image or a table, by its name or by its first bytes."""

import functools
import importlib.util
import os
import re
from typing import Any

_READABLE = (
    *(".png", ".apng", ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".webp", ".avif", ".gif"),
    *(".bmp", ".tif", ".tiff", ".jp2", ".pbm", ".pgm", ".ppm", ".pnm", ".qoi", ".tga", ".ico"),
)
_HEIF = (".heic", ".heif", ".hif")
_OTHERS = (
    *_HEIF,
    *(".jxl", ".jxr", ".svg", ".eps", ".exr", ".hdr", ".dcm", ".psd"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"),
    *(".j2k", ".jpx", ".pcx", ".dds", ".sgi", ".fits", ".dib", ".pfm"),
)
TABLE_ENDINGS = (".parquet", ".pq", ".arrow", ".feather")
_NEEDS_PYARROW = "a Parquet or Arrow file needs the extra dataurl-cache[parquet]"
_NEVER_IMAGES = (".txt", ".json", ".jsonl", ".xml", ".csv", ".md", ".yaml", ".npy", ".mp4", ".py")
_MAGIC = re.compile(
    rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|BM....\0\0\0\0|\xff\x0a"
    rb"|....ftyp(avi[fs]|hei[cxms]|m[is]f1)|\0\0\0\x0c(jP  |JXL )",
    re.DOTALL,
)


def has_image_extension(name: str) -> bool:
    """Whether `name` ends as the file of any image does, readable or not."""
    return name[-32:].rstrip(' \t\n"\x0c\x1a\ufeff').lower().endswith(_READABLE + _OTHERS)


def why_not_taken(name: str) -> str | None:
    """Why a file by this name is not taken from a folder, or None if it is."""
    name = name.lower()
    if name.endswith(_HEIF):
        has_extra = is_installed("pillow_heif")
        return None if has_extra else "a HEIC image, which needs the extra dataurl-cache[heif]"
    if name.endswith(TABLE_ENDINGS):
        return _NEEDS_PYARROW
    if name.endswith(_READABLE):
        return None
    return "an image, but not with an extension that is read from folders"


@functools.cache
def is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def is_shard(path: str) -> bool:
    """Whether this is a dataset's table, and not a `cache-*` file that `datasets` left there."""
    folder, name = os.path.split(path)
    is_a_leftover = name.startswith("cache-") and os.path.exists(os.path.join(folder, "state.json"))
    return name.lower().endswith(TABLE_ENDINGS) and not is_a_leftover


def starts_like_a_table(data: bytes) -> bool:
    return bool(re.match(rb"PAR1\x15|ARROW1\0|\xff\xff\xff\xff", data))


def tables() -> Any:
    """The module for tables, imported late because pyarrow is optional and slow to import."""
    try:
        return importlib.import_module("dataurl_cache.tools.datasets.tables")
    except ImportError:
        raise OSError(_NEEDS_PYARROW) from None


def starts_like_an_image(data: bytes) -> bool:
    return bool(_MAGIC.match(data))


def is_image_file(path: str) -> bool:
    """Whether a regular file exists here, and is an image by its name or else by its content."""
    if path[-8:].lower().endswith(_NEVER_IMAGES) or not os.path.isfile(path):
        return False
    if has_image_extension(path):
        return True
    try:
        with open(path, "rb") as file:
            return starts_like_an_image(file.read(16))
    except OSError:
        return False
