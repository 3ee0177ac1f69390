"""`CACHEDIR.TAG`, which tells backup tools to skip a folder, and tells us that we made it."""

import os
from pathlib import Path

from dataurl_cache.cache.stores.writing import FileWriter

_TAG = "CACHEDIR.TAG"
_TEXT = b"Signature: 8a477f597d28d172789f06886806bc55\n# A cache made by dataurl-cache.\n"


def tag(folder: str) -> None:
    FileWriter().write(f"{folder}/{_TAG}", _TEXT)


def untag(folder: str) -> None:
    os.unlink(f"{folder}/{_TAG}")


def has_our_tag(folder: str) -> bool:
    try:
        return Path(folder, _TAG).read_bytes() == _TEXT
    except OSError:
        return False


def is_tag(name: str) -> bool:
    """This is also true of a tag that is still being written, under a temporary name."""
    return name.startswith(_TAG)
