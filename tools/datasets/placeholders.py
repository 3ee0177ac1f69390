"""Trainers put a column's images and videos at placeholders in the text, and insist on as many."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from dataurl_cache._shapes import is_gym_row
from dataurl_cache._shapes.layouts import (
    COLUMNS,
    IMAGE_PARTS,
    IMAGE_PLACEHOLDER,
    OTHER_MESSAGES,
    TEXT_COLUMNS,
    VIDEO_COLUMNS,
    VIDEO_PLACEHOLDER,
)
from dataurl_cache._shapes.parts import image_slots, is_keyed_by_placeholders
from dataurl_cache.tools.datasets.rows import Finding, Item
from dataurl_cache.tools.datasets.video_files import is_frame

_TEXTS = (*(path[0] for path in OTHER_MESSAGES if len(path) == 1), *TEXT_COLUMNS)
_NONE = "it has an image but no <image> placeholder, although other rows have them"


class Placeholders:
    """For the rows of one file. Many datasets have none at all, and that is no fault."""

    def __init__(self, file: str) -> None:
        self.are_used = False
        self._file = file
        self._held_back = defaultdict[Finding, "array[int]"](lambda: array("Q"))
        """The lines that have each fault if the file turns out to use placeholders."""

    def check(self, item: Item) -> Iterator[Item]:
        """Add warnings to the item, if need be. Yields those for earlier rows."""
        row = item.view
        if is_gym_row(row):
            return
        columns = [name for name in COLUMNS if name in row]
        images = sum(_images_in(row[column]) for column in columns)
        videos = sum(_videos_in(row.get(column)) for column in VIDEO_COLUMNS)
        video_key, for_videos = _first_with(row, VIDEO_PLACEHOLDER)
        if for_videos and for_videos != videos:
            finding = _mismatch(video_key, for_videos > videos, "video")
            has_video_columns = any(name in row for name in VIDEO_COLUMNS)
            # Without them, the text may be about HTML's tag.
            self._warn(item, finding, is_certain=has_video_columns)
        key, for_images = _first_with(row, IMAGE_PLACEHOLDER)
        # Such a row keeps its images elsewhere, or is LLaVA's, with `<image>` for a video.
        has_others = not columns and item.all_slots
        if not images and (has_others or (videos and not for_videos)):
            return
        if for_images and for_images != images:
            self._warn(item, _mismatch(key, for_images > images, "image"), is_certain=bool(columns))
        elif images and not for_images:
            self._warn(item, Finding(columns[-1], _NONE), is_certain=False)
        if (for_images and images) or (for_videos and videos):
            self.are_used = True
            while self._held_back:
                finding, lines = self._held_back.popitem()
                yield from (Item(self._file, line, warnings=[finding]) for line in lines)

    def start_again(self) -> None:
        """For a second reading of the file, which knows from its first row on if they are used."""
        self._held_back.clear()

    def _warn(self, item: Item, finding: Finding, *, is_certain: bool) -> None:
        if is_certain or self.are_used:
            item.warnings.append(finding)
        else:
            self._held_back[finding].append(item.line or 0)


def _mismatch(key: str, has_more: bool, kind: str) -> Finding:
    more = "more" if has_more else "fewer"
    return Finding(key, f"it has {more} <{kind}> placeholders than there are {kind}s")


def _images_in(cell: object) -> int:
    if isinstance(cell, list) or (isinstance(cell, dict) and is_keyed_by_placeholders(cell)):
        return len(cell)
    return 1 if cell else 0


def _videos_in(cell: object) -> int:
    if not isinstance(cell, list):
        return 1 if cell else 0
    is_frames = all(isinstance(each, str) and is_frame(each) for each in cell)
    return min(len(cell), 1) if is_frames else len(cell)


def _first_with(row: dict[str, Any], placeholder: re.Pattern[str]) -> tuple[str, int]:
    """The first key whose text has this placeholder, and how often it has it."""
    for key in _TEXTS:
        if key in row and (count := _count_in(row[key], placeholder)):
            return key, count
    return "", 0


def _count_in(value: object, placeholder: re.Pattern[str]) -> int:
    """An image part without a source is a placeholder too."""
    if isinstance(value, str):
        return len(placeholder.findall(value))
    if isinstance(value, list):
        return sum(_count_in(each, placeholder) for each in value)
    if not isinstance(value, dict):
        return 0
    kind = value.get("type")
    if isinstance(kind, str) and kind in IMAGE_PARTS:
        has_source = image_slots([value]) or value.get("file_id")
        return 1 if placeholder is IMAGE_PLACEHOLDER and not has_source else 0
    return sum(_count_in(each, placeholder) for each in value.values())
