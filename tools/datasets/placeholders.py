"""Trainers put a column's images and videos at marks in the text, and insist on as many."""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from dataurl_cache._imaging.sniffing import has_image_extension
from dataurl_cache._shapes import is_gym_row
from dataurl_cache._shapes.chat import MARK
from dataurl_cache._shapes.layouts import (
    COLUMNS,
    IMAGE_PARTS,
    OTHER_MESSAGES,
    TEXT_COLUMNS,
    VIDEO_COLUMNS,
)
from dataurl_cache._shapes.parts import image_slots
from dataurl_cache.tools.datasets.rows import Finding, Item

_VIDEO_MARK = "<video>"
_TEXTS = (*(path[0] for path in OTHER_MESSAGES if len(path) == 1), *TEXT_COLUMNS)
_UNMARKED = f"it has an image but no {MARK} mark, although other rows have them"


class Marks:
    """For the rows of one file. Many datasets have no marks at all, and that is no fault."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._has_marks = False
        self._held_back = defaultdict[Finding, "array[int]"](lambda: array("Q"))
        """The lines that have each fault if the file turns out to use marks."""

    def check(self, row: dict[str, Any], item: Item) -> Iterator[Item]:
        """Add warnings to the item, if need be. Yields those for earlier rows."""
        if is_gym_row(row):
            return
        columns = [name for name in COLUMNS if name in row]
        images = sum(len(it) if isinstance(it := row[c], list) else bool(it) for c in columns)
        videos = sum(_videos_in(row.get(column)) for column in VIDEO_COLUMNS)
        video_key, video_marks = _first_marked(row, _VIDEO_MARK)
        if video_marks and video_marks != videos:
            item.warnings.append(_mismatch(video_key, video_marks > videos, _VIDEO_MARK, "videos"))
        key, marks = _first_marked(row, MARK)
        # Such a row keeps its images elsewhere, or has LLaVA's mark for a video.
        has_others = not columns and (item.sources or item.inline or item.remote)
        if not images and (has_others or (videos and not video_marks)):
            return
        if marks and marks != images:
            finding = _mismatch(key, marks > images, MARK, "images")
            self._warn(item, finding, is_certain=bool(columns))
        elif images and not marks:
            self._warn(item, Finding(columns[-1], _UNMARKED), is_certain=False)
        if marks and images:
            self._has_marks = True
            while self._held_back:
                finding, lines = self._held_back.popitem()
                yield from (Item(self._file, line, warnings=[finding]) for line in lines)

    def _warn(self, item: Item, finding: Finding, *, is_certain: bool) -> None:
        if is_certain or self._has_marks:
            item.warnings.append(finding)
        else:
            self._held_back[finding].append(item.line or 0)

    def start_again(self) -> None:
        """For a second reading of the file, which knows from its first row on if marks are used."""
        self._held_back.clear()


def _mismatch(key: str, has_more: bool, mark: str, things: str) -> Finding:
    more = "more" if has_more else "fewer"
    return Finding(key, f"it has {more} {mark} marks or placeholders than there are {things}")


def _videos_in(cell: object) -> int:
    if not isinstance(cell, list):
        return bool(cell)
    is_frames = all(isinstance(each, str) and has_image_extension(each) for each in cell)
    return min(len(cell), 1) if is_frames else len(cell)


def _first_marked(row: dict[str, Any], mark: str) -> tuple[str, int]:
    for key in _TEXTS:
        if key in row and (marks := _marks_in(row[key], mark)):
            return key, marks
    return "", 0


def _marks_in(value: object, mark: str) -> int:
    if isinstance(value, str):
        return value.count(mark)
    if not isinstance(value, dict):
        return sum(_marks_in(each, mark) for each in value) if isinstance(value, list) else 0
    if isinstance(kind := value.get("type"), str) and kind in IMAGE_PARTS:
        return mark == MARK and not (image_slots([value]) or value.get("file_id"))
    return sum(_marks_in(each, mark) for each in value.values())
