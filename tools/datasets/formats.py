"""Tell what is an image or a table, by its name or by its first bytes."""

import functools
import importlib.util
import os
import re
from typing import Any

from dataurl_cache._imaging.sniffing import (
    HEIF,
    READABLE,
    has_image_extension,
    starts_like_an_image,
)

TABLE_ENDINGS = (".parquet", ".pq", ".arrow", ".feather")
_NEEDS_PYARROW = "a Parquet or Arrow file needs the extra dataurl-cache[parquet]"
_NEVER_IMAGES = (".txt", ".json", ".jsonl", ".xml", ".csv", ".md", ".yaml", ".npy", ".mp4", ".py")


def why_not_taken(name: str) -> str | None:
    """Why a file by this name is not taken from a folder, or None if it is."""
    name = name.lower()
    if name.endswith(HEIF):
        has_extra = is_installed("pillow_heif")
        return None if has_extra else "a HEIC image, which needs the extra dataurl-cache[heif]"
    if name.endswith(TABLE_ENDINGS):
        return _NEEDS_PYARROW
    if name.endswith(READABLE):
        return None
    return "an image, but not with an extension that is read from folders or shards"


@functools.cache
def is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def is_table_file(path: str) -> bool:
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
