"""Trainers put a column's images where the text has marks for them, and insist on as many."""

from array import array
from collections.abc import Iterator
from typing import Any

from dataurl_cache._for_tools.rows import (
    COLUMNS,
    IMAGE_PARTS,
    MARK,
    TEXT_COLUMNS,
    image_slots,
    is_gym_row,
)
from dataurl_cache.tools.datasets.items import Finding, Item

_TEXTS = ("conversations", "messages", "prompt", *TEXT_COLUMNS)
_UNMARKED = f"it has an image but no {MARK} mark, although other rows have them"


class Marks:
    """For the rows of one file. Many datasets have no marks at all, and that is no fault."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._has_marks = False
        self._unmarked = array("Q")
        """The lines with an image and no mark that came before the first with marks."""

    def check(self, row: dict[str, Any], item: Item) -> Iterator[Item]:
        """Add a warning to the item, if need be. Yields those for earlier rows."""
        column = next((each for each in reversed(COLUMNS) if each in row), None)
        if (column is None and (item.sources or item.inline or not self._has_marks)) or is_gym_row(
            row
        ):
            return
        images = sum(
            len(cell) if isinstance(cell, list) else bool(cell) for cell in map(row.get, COLUMNS)
        )
        key, marks = next(((key, n) for key in _TEXTS if (n := _marks_in(row.get(key)))), ("", 0))
        if marks and marks != images:
            more = "more" if marks > images else "fewer"
            reason = f"it has {more} {MARK} marks or placeholders than there are images"
            item.warnings.append(Finding(key, reason))
        elif images and not marks and self._has_marks:
            item.warnings.append(Finding(str(column), _UNMARKED))
        elif images and not marks:
            self._unmarked.append(item.line or 0)
        if marks and images and not self._has_marks:
            self._has_marks = True
            for line in self._unmarked:
                yield Item(self._file, line, warnings=[Finding(str(column), _UNMARKED)])


def _marks_in(value: object) -> int:
    if (
        isinstance(value, dict)
        and isinstance(value.get("type"), str)
        and value["type"] in IMAGE_PARTS
    ):
        return not (image_slots([value]) or value.get("file_id"))
    if isinstance(value, dict | list):
        return sum(map(_marks_in, value.values() if isinstance(value, dict) else value))
    return value.count(MARK) if isinstance(value, str) else 0
