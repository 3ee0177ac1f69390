"""From a source, as a payload spells it, to an absolute path."""

import functools
import os
import re
import unicodedata
from pathlib import PurePath
from urllib.parse import unquote

_FILE_URL = re.compile(r"file:(//|(?=/))", re.IGNORECASE)
_LEADING_DOTS = re.compile(r"(\.\.?/+)*")


def working_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:  # it was deleted, which absolute sources do not mind
        return ""


def locate(source: str, root: str) -> str:
    """The absolute path that `source` means. `root` must be free of symlinks.

    A source with `%20`, `~` or `localhost` in it can be read in several ways. The first reading
    that exists is taken, or else the literal one. Any other source costs no I/O.
    """
    url = _FILE_URL.match(source) if ":" in source else None
    literal = source[url.end() :] if url else source
    if url or "%" in literal or literal.startswith("~"):
        readings = [literal]
        if url and literal.lower().startswith("localhost/"):
            readings.append(literal[len("localhost") :])
        readings += [unquote(reading, errors="surrogateescape") for reading in readings]
        readings += [_expanded(reading) for reading in readings]
        paths = dict.fromkeys(absolute(reading, root) for reading in readings)
        if len(paths) > 1:
            return next(filter(os.path.lexists, paths), next(iter(paths)))
    return absolute(literal, root)


def _expanded(path: str) -> str:
    try:
        return os.path.expanduser(path)
    except ValueError:  # a user's name with a NUL or a lone surrogate in it
        return path


def absolute(path: str, root: str) -> str:
    joined = path if path.startswith("/") else os.path.join(root, path)
    if ".." in path and ".." in _LEADING_DOTS.sub("", path, count=1).split("/"):
        return str(PurePath(joined))  # `link/..` is not the folder that holds `link`
    return os.path.normpath(joined)


def near_miss(path: str) -> str | None:
    """A file that `path` would name, but for case, Unicode form, spaces or backslashes."""
    found = "/"
    try:
        for name in filter(None, path.replace("\\", "/").split("/")):
            if not os.path.lexists(os.path.join(found, name)):
                name = _names_in(found, os.stat(found).st_mtime_ns)[_folded(name)]
            found = os.path.join(found, name)
    except (OSError, KeyError, ValueError):
        return None
    return found if os.path.isfile(found) else None


@functools.lru_cache(8)
def _names_in(folder: str, version: int) -> dict[str, str]:
    """A folder's names. They are cached, as a dataset with one bad path usually has thousands."""
    return {_folded(name): name for name in os.listdir(folder)}


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().strip()
