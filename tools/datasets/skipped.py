"""Find what looks like an image in a row, but is in no place from which we encode."""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from dataurl_cache._shapes import COLUMNS, IMAGE_KEYS, IMAGE_PARTS, Slot, image_slots, is_gym_row
from dataurl_cache._sources import Resolver, is_url
from dataurl_cache.tools.datasets.formats import (
    has_image_extension,
    is_image_file,
)

NO_SOURCE = "an image with an empty or null source"
ELSEWHERE = "an image outside the places that are encoded"

_BARE_PATH = re.compile(r"\S*/\S+")
_LONGEST_PATH = 4096

Steps = tuple[Any, ...]
"""The keys and indices that lead from a row to one of its values."""


class Skipped(NamedTuple):
    where: str
    reason: str


class Finder:
    def __init__(self, resolver: Resolver) -> None:
        self._names_an_image = functools.lru_cache(4096)(
            lambda text: is_image_file(resolver.file(text).name)
        )

    def in_row(self, row: dict[str, Any], slots: Sequence[Slot]) -> Iterator[Skipped]:
        """`slots` are the places that do get encoded."""
        taken = {(id(holder), key) for holder, key, _, _ in slots}
        stack: list[tuple[Any, Steps]] = [(row, ())]
        found = []
        while stack:
            holder, steps = stack.pop()
            for key, value in holder.items() if type(holder) is dict else enumerate(holder):
                if (id(holder), key) in taken:
                    continue
                here = (*steps, key)
                if reason := self._reason(value, here, row, taken):
                    found.append(Skipped(_spelled(here), reason))
                elif type(value) is dict or type(value) is list:
                    stack.append((value, here))
        return iter(sorted(found))

    def _reason(self, value: object, steps: Steps, row: Any, taken: set[Any]) -> str | None:
        in_column = steps[0] in COLUMNS and not is_gym_row(row)
        if type(value) is str and value:
            return ELSEWHERE if _may_be_a_path(value) and self._names_an_image(value) else None
        if type(value) is not dict:
            is_empty_cell = in_column and type(steps[-1]) is int and value in (None, "")
            return NO_SOURCE if is_empty_cell else None
        if any((id(value), key) in taken for key in IMAGE_KEYS):
            return None
        if in_column and value.keys() & {"bytes", "path", *IMAGE_KEYS}:
            return NO_SOURCE
        if not (isinstance(kind := value.get("type"), str) and kind in IMAGE_PARTS):
            return None
        if slots := image_slots([value]):
            return None if is_url(slots[0][2]) else ELSEWHERE
        return None if value.get("file_id") or _has_image_column(row) else NO_SOURCE


def _has_image_column(row: dict[str, Any]) -> bool:
    """In such a row, a part with no source only marks the place of a column's image."""
    return any(row.get(column) for column in COLUMNS) and not is_gym_row(row)


def _may_be_a_path(text: str) -> bool:
    """Asking the filesystem about every question and answer would take too long."""
    if len(text) > _LONGEST_PATH or is_url(text):
        return False
    return has_image_extension(text) or bool(_BARE_PATH.fullmatch(text))


def _spelled(steps: Steps) -> str:
    text = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
    return text.removeprefix(".")[:300]
