"""Trainers put a column's images where the text has marks for them, and insist on as many."""

from array import array
from collections.abc import Iterator
from typing import Any

from dataurl_cache._shapes import (
    COLUMNS,
    IMAGE_PARTS,
    OTHER_MESSAGES,
    TEXT_COLUMNS,
    image_slots,
    is_gym_row,
)
from dataurl_cache._shapes.chat import MARK
from dataurl_cache.tools.datasets.items import Finding, Item

_TEXTS = (*(path[0] for path in OTHER_MESSAGES if len(path) == 1), *TEXT_COLUMNS)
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
        column, images = "", 0
        for name in COLUMNS:
            if name in row:
                column = name
                images += len(cell) if isinstance(cell := row[name], list) else bool(cell)
        if not column and (item.sources or item.inline or not self._has_marks):
            return
        if is_gym_row(row):
            return
        key, marks = _first_marked(row)
        if marks and marks != images:
            more = "more" if marks > images else "fewer"
            reason = f"it has {more} {MARK} marks or placeholders than there are images"
            item.warnings.append(Finding(key, reason))
        elif images and not marks and self._has_marks:
            item.warnings.append(Finding(column, _UNMARKED))
        elif images and not marks:
            self._unmarked.append(item.line or 0)
        if marks and images and not self._has_marks:
            self._has_marks = True
            for line in self._unmarked:
                yield Item(self._file, line, warnings=[Finding(column, _UNMARKED)])


def _first_marked(row: dict[str, Any]) -> tuple[str, int]:
    for key in _TEXTS:
        if key in row and (marks := _marks_in(row[key])):
            return key, marks
    return "", 0


def _marks_in(value: object) -> int:
    if isinstance(value, str):
        return value.count(MARK)
    if not isinstance(value, dict):
        return sum(map(_marks_in, value)) if isinstance(value, list) else 0
    if isinstance(kind := value.get("type"), str) and kind in IMAGE_PARTS:
        return not (image_slots([value]) or value.get("file_id"))
    return sum(map(_marks_in, value.values()))
