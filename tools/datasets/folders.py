"""Walk a folder of any depth, following its links, and visiting each folder once."""

import os
import re
from collections import deque
from collections.abc import Iterator

from dataurl_cache.cache.directory import holds_records
from dataurl_cache.cache.keys import path_hash
from dataurl_cache.tools.datasets.formats import is_table_file

_SPLIT = re.compile(r"(?<![a-z])(train|test|validation|valid|val|dev)(?![a-z])")


def files_under(top: str) -> Iterator[str | OSError]:
    """The path of each file that is not hidden or a cache's, in order, or the error of a folder.

    Links to folders are followed last, so that a folder goes by its own name if it has one here.
    A link to `top` or to a folder above it is not followed.
    """
    real_top = os.path.realpath(top)
    seen: set[int] = set()
    links = deque([(top, real_top)])
    while links:
        stack = [links.popleft()]
        while stack:
            folder, real = stack.pop()
            key = path_hash(real)
            if key in seen:
                continue
            seen.add(key)
            try:
                with os.scandir(folder) as listing:
                    children = sorted(
                        (each.name, _is_folder(each), each.is_symlink()) for each in listing
                    )
            except OSError as error:
                yield error
                continue
            below = []
            for name, is_folder, is_link in children:
                path = os.path.join(folder, name)
                if name.startswith(".") or holds_records(os.path.join(real, name)):
                    continue
                if not is_folder:
                    yield path
                elif not is_link:
                    below.append((path, os.path.join(real, name)))
                elif os.path.commonpath([target := os.path.realpath(path), real_top]) != target:
                    links.append((path, target))
            stack += reversed(below)


def _is_folder(child: os.DirEntry[str]) -> bool:
    try:
        return child.is_dir()
    except OSError:  # a link that leads to itself
        return False


def splits_under(top: str) -> set[str]:
    """The splits, such as train and test, that the tables in a folder belong to."""
    tables = (path for path in files_under(top) if isinstance(path, str) and is_table_file(path))
    names = [os.path.relpath(path, top) for path in tables]
    if os.path.exists(os.path.join(top, "dataset_dict.json")):
        return {name.partition("/")[0] for name in names}
    return {split[1] for name in names if (split := _SPLIT.search(name))}
