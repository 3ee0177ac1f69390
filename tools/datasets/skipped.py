"""Find the images in a row that will not be encoded, so that none is passed over in silence."""

import functools
import re
import shlex
from collections.abc import Sequence
from typing import Any, NamedTuple

from dataurl_cache._shapes import COLUMNS, IMAGE_KEYS, IMAGE_PARTS, Slot, image_slots, is_gym_row
from dataurl_cache._sources import LONGEST_PATH, FileSource, Resolver
from dataurl_cache.tools.datasets.formats import (
    has_image_extension,
    is_image_file,
    starts_like_an_image,
)

_NO_SOURCE = "an image with an empty or null source"
_BARE_PATH = re.compile(r"\S*/\S+")

Steps = tuple[Any, ...]
"""The keys and indices that lead from a row to one of its values."""


class Skipped(NamedTuple):
    where: str
    reason: str


class Finder:
    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self._names_an_image = functools.lru_cache(4096)(self._look_for)

    def in_row(self, row: dict[str, Any], slots: Sequence[Slot]) -> list[Skipped]:
        """`slots` are the places that do get encoded."""
        taken = {(id(holder), key) for holder, key, _, _ in slots}
        stack: list[tuple[Any, Steps]] = [(row, ())]
        found = []
        for holder, steps in stack:
            for key, value in holder.items() if type(holder) is dict else enumerate(holder):
                if (id(holder), key) in taken:
                    continue
                here = (*steps, key)
                if reason := self._reason(value, here, row, taken):
                    found.append(Skipped(_spelled(here), reason))
                elif type(value) is dict or type(value) is list:
                    stack.append((value, here))
        return sorted(found)

    def _reason(self, value: object, steps: Steps, row: Any, taken: set[Any]) -> str | None:
        if type(value) is str and value:
            is_image = _may_be_a_path(value) and self._names_an_image(value)
            return _elsewhere(steps) if is_image else None
        if type(value) is bytes:
            return _elsewhere(steps) if starts_like_an_image(value) else None
        in_column = steps[0] in COLUMNS and not is_gym_row(row)
        if type(value) is not dict:
            is_empty_cell = in_column and type(steps[-1]) is int and value in (None, "")
            return _NO_SOURCE if is_empty_cell else None
        if any((id(value), key) in taken for key in IMAGE_KEYS):
            return None
        if in_column and value.keys() & {"bytes", "path", *IMAGE_KEYS}:
            return _NO_SOURCE
        if value.keys() == {"bytes", "path"}:
            is_image = any(self._reason(each, steps, row, taken) for each in value.values())
            return _elsewhere(steps) if is_image else None
        if not (isinstance(kind := value.get("type"), str) and kind in IMAGE_PARTS):
            return None
        for _, key, given, _ in image_slots([value]):
            return None if isinstance(self._resolver(given), str) else _elsewhere((*steps, key))
        return None if value.get("file_id") or _has_image_column(row) else _NO_SOURCE

    def _look_for(self, text: str) -> bool:
        """Whether the text names an image. A remote one is judged by its name, with no request."""
        source = self._resolver(text)
        if isinstance(source, FileSource):
            return is_image_file(source.name)
        return not isinstance(source, str) and " " not in text and has_image_extension(text)


def _elsewhere(steps: Steps) -> str:
    field = ".".join(step for step in steps if isinstance(step, str))[:300]
    return f"an image outside the places that are encoded; try --field {shlex.quote(field)}"


def _has_image_column(row: dict[str, Any]) -> bool:
    """In such a row, a part with no source only marks the place of a column's image."""
    return any(row.get(column) for column in COLUMNS) and not is_gym_row(row)


def _may_be_a_path(text: str) -> bool:
    """Asking the filesystem about every question and answer would take too long."""
    if len(text) > LONGEST_PATH:
        return False
    return has_image_extension(text) or bool(_BARE_PATH.fullmatch(text))


def _spelled(steps: Steps) -> str:
    text = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
    return text.removeprefix(".")[:300]
