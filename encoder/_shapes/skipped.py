"""Find what looks like an image but will not be encoded, so that none is passed over in silence."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from dataurl_cache._imaging.sniffing import (
    EXTENSIONS,
    has_image_extension,
    is_bare_base64,
    starts_like_an_image,
)
from dataurl_cache._shapes import is_gym_row, request_in
from dataurl_cache._shapes.holders import fields_of, place_of
from dataurl_cache._shapes.layouts import COLUMNS, IMAGE_PARTS, PART_KEYS, VIDEO_COLUMNS, Slot
from dataurl_cache._shapes.parts import image_slots, source_in
from dataurl_cache._shapes.peeking import DEEPEST, LEAVES, items_of, own_dict_of, plain
from dataurl_cache._sources import Resolver, is_url
from dataurl_cache._sources.base import LONGEST_PATH
from dataurl_cache._sources.urls import redacted, scheme_of

NO_SOURCE = "an image with an empty or null source"
ELSEWHERE = "an image outside the places that are read"
IN_TEXT = "an image named inside a text, where it is not read"
NOT_AN_IMAGE = "an array that is not plainly an 8-bit image"

_NUMBERS = {int, float, bool}
_SOURCE_KEYS = {"bytes", "path", "image", "url", "image_url"}
_PART_KEYS = {*PART_KEYS, "source", "data", "content", "binary"}
_SHORT = 200
# These are no input to the model: what it may call, what it has called, and what it should answer.
_SCHEMAS = {"tools", "functions"}
_NO_INPUT = re.compile(
    r"tool_?calls?|function_?call|arguments|eval|ground_?truths?|reward_model|labels?|solutions?"
    r"|(\w+_)?answers?|expected(_\w+)?",
    re.IGNORECASE,
)
_ENDINGS = {extension[1:] for extension in EXTENSIONS}
_ENDING = rf"\.(?i:{'|'.join(_ENDINGS)})"
_MAY_NAME_ONE = re.compile(rf"{_ENDING}\b|/")
_NAME = rf"(?!https?:)[^\"'<>*\n]*[^\"'<>*\s/]{_ENDING}"
# Qwen-VL's tag, anywhere. Else the whole text is Markdown's or HTML's image, or a list or a dict.
_IN_TEXT = re.compile(rf"<img>{_NAME}</img>")
_WRAPPED = re.compile(
    rf"!\[[^\]]*]\({_NAME}\)\s*$|<img [^>]*src=[\"']{_NAME}[\"'][^>]*>\s*$"
    rf"|(?=[\[{{]\s*[\"'\[{{]).*?[\"'](?=[^\s\"']{{1,999}}[\"']){_NAME}[\"']",
    re.DOTALL,
)
_IMAGE_KEY = re.compile(
    r"(image|img|photo|picture|screenshot|frame|video)s?([_ -]?(path|file|filename|dir|\d+)s?)?$",
    re.IGNORECASE,
)
# "image" can also mean a Docker image.
_CONTAINER = re.compile(r"^\S*(docker|container|sandbox)|:[^/]*$", re.IGNORECASE)
_FILE_KEY = re.compile(r"(path|file|file_?name)s?$", re.IGNORECASE)

Trail = tuple[Any, Any] | None
"""The way from a row to one of its values: the trail to its holder, and its key."""


class TooDeep(ValueError):
    """A row is nested too deeply to be searched."""


class Skipped(NamedTuple):
    """A place in a row that looks like an image, and why it is not encoded."""

    steps: tuple[Any, ...]
    reason: str
    key: str = ""
    """Where a part has its source."""

    @property
    def where(self) -> str:
        text = "".join(
            f"[{step}]" if isinstance(step, int) else f".{redacted(str(step))}"
            for step in self.steps
        )
        return text.removeprefix(".")[:300]

    @property
    def field(self) -> str:
        names = (step for step in (*self.steps, self.key) if step and isinstance(step, str))
        return ".".join(map(redacted, names))[:300]


class Finder:
    """`slots` are the places that do get encoded.

    With `is_image_file`, a text that looks only a little like an image's name is looked up.
    """

    def __init__(
        self,
        slots: Iterable[Slot],
        resolver: Resolver,
        is_image_file: Callable[[str], bool] = lambda text: False,
    ) -> None:
        self._taken = {
            (id(holder), key) if type(holder) is dict else place_of(holder, key)
            for holder, key, _, _ in slots
        }
        self._resolver = resolver
        self._is_image_file = is_image_file
        self._harmless: set[str] = set()
        """Short texts that have been met. The rows of a batch repeat most of theirs."""

    def in_row(self, row: object) -> list[Skipped]:
        """The skipped images of one row. Each value in it is visited once.

        This runs on every call, so ordinary values are settled without a function call.
        """
        found = []
        taken = self._taken
        harmless = self._harmless
        seen = set[int]()
        stack: list[tuple[Any, Trail, int]] = [(row, None, 1)]
        for holder, trail, depth in stack:
            if depth > DEEPEST:
                raise TooDeep(f"the row is nested more than {DEEPEST} deep")
            for key, value in holder.items() if type(holder) is dict else _items_of(holder):
                kind = type(value)
                if kind is str:
                    if len(value) < _SHORT and value in harmless:
                        continue
                elif kind in _NUMBERS:
                    continue
                if type(key) is not str and type(key) is not int:
                    key = "?"
                if (id(holder), key) in taken or (kind is list and key in _SCHEMAS):
                    continue
                if kind is str and _is_plainly_no_image(value):
                    harmless.add(value if len(value) < _SHORT else "-")
                    continue
                is_plain = kind is list or (kind is dict and self._is_plain(value))
                if not is_plain and (skipped := self._skipped(value, (trail, key), row)):
                    found.append(skipped)
                elif kind not in LEAVES and id(value) not in seen:
                    seen.add(id(value))
                    stack.append((value, (trail, key), depth + 1))
        return found and sorted(
            (each for each in found if _may_be_input(each, row)), key=lambda each: each.where
        )

    def _is_plain(self, value: dict[Any, Any]) -> bool:
        """Whether a dict is itself no skipped image. What it holds may still be one."""
        kind = value.get("type")
        if _SOURCE_KEYS.isdisjoint(value) and not (type(kind) is str and kind in IMAGE_PARTS):
            return True
        return (id(value), PART_KEYS[0]) in self._taken or self._is_taken(value)

    def _skipped(self, value: Any, trail: Trail, row: Any) -> Skipped | None:
        if issubclass(type(value), dict) and self._is_taken(value):
            return None
        value = plain(value)
        if not (reason := self._reason(value, trail, row)):
            return None
        own = image_slots([value]) if isinstance(value, dict) else []
        return Skipped(_steps(trail), reason, own[0][1] if own else "")

    def _is_taken(self, part: object) -> bool:
        """Whether its own source is encoded."""
        return any((id(part), key) in self._taken for key in _PART_KEYS)

    def _reason(self, value: object, trail: Trail, row: Any) -> str | None:
        """Why this is skipped, or None. `value` must have been through `plain`."""
        if isinstance(value, dict):
            return None if self._is_plain(value) else self._reason_for_dict(value, trail, row)
        if value is None or (isinstance(value, str) and not value):
            is_item = trail and type(trail[1]) is int
            return NO_SOURCE if is_item and _is_in_column(trail, row) else None
        if isinstance(value, str):
            return self._reason_for_text(value, _last_name(trail))
        if isinstance(value, bytes | bytearray | memoryview):
            return ELSEWHERE if starts_like_an_image(bytes(value[:16])) else None
        if isinstance(value, np.ndarray):
            if value.ndim > 1 and _IMAGE_KEY.search(_last_name(trail)):
                return ELSEWHERE if source_in(value) else NOT_AN_IMAGE
            return None
        return ELSEWHERE if isinstance(value, Image.Image) else None

    def _reason_for_text(self, text: str, key: str) -> str | None:
        if is_bare_base64(text):
            return ELSEWHERE
        if _IN_TEXT.search(text) or _WRAPPED.match(text):
            return IN_TEXT
        name = text.strip()
        if len(name) > LONGEST_PATH or "\n" in name or "\0" in name:
            return None
        if self._is_for_the_server(name, key):
            return None
        is_one_word = " " not in name
        if has_image_extension(name.partition("?")[0] if scheme_of(name) else name):
            has_a_stem = "*" not in name and not os.path.basename(name).startswith(".")
            is_named = is_one_word or _IMAGE_KEY.search(key) or _FILE_KEY.search(key)
            return ELSEWHERE if (has_a_stem and is_named) or self._is_image_file(name) else None
        if is_one_word and "/" in name:
            is_bare = "." not in os.path.basename(name) and _IMAGE_KEY.search(key)
            is_picture = is_bare and not _CONTAINER.search(f"{key} {name}")
            return ELSEWHERE if is_picture or self._is_image_file(name) else None
        return None

    def _reason_for_dict(self, value: dict[Any, Any], trail: Trail, row: Any) -> str | None:
        kind = value.get("type")
        if type(kind) is str and kind in IMAGE_PARTS:
            for _, _, given, _ in image_slots([value]):
                return None if self._is_for_the_server(given) else ELSEWHERE
            is_uploaded = value.get("file_id") or fields_of(value.get("source")).get("file_id")
            return None if is_uploaded or _has_image_column(row) else NO_SOURCE
        if value.keys() == {"bytes", "path"} and any(map(source_in, value.values())):
            reasons = (self._reason(each, (trail, "path"), row) for each in value.values())
            return ELSEWHERE if any(reasons) else None
        is_empty = not any(source_in(each) for each in (value, *value.values()))
        return NO_SOURCE if is_empty and _is_in_column(trail, row) else None

    def _is_for_the_server(self, given: Any, key: str = "") -> bool:
        """Whether it is a URL with which we would have nothing to do, wherever it stood."""
        is_native = key in ("file_uri", "fileUri")  # Gemini reads gs:// by itself
        is_data = is_url(given) and given[:5].lower() == "data:"
        return is_data or ((is_native or is_url(given)) and self._resolver.passes_on(given))


def _may_be_input(skipped: Skipped, row: Any) -> bool:
    request = request_in(row)
    if request and skipped.steps[0] != request:
        return False
    for step in skipped.steps:
        if isinstance(step, str) and _NO_INPUT.fullmatch(step):
            return False
        kind = dict.get(own_dict_of(row), "type")
        if type(kind) is str and kind.endswith("tool_use"):  # Anthropic's call of a tool
            return False
        row = next(
            (value for key, value in items_of(row) if type(key) is type(step) and key == step), None
        )
    return True


def _is_plainly_no_image(text: str) -> bool:
    """A quick test, which settles nearly every text."""
    if "." not in text and "/" not in text:
        return text != "" if len(text) < 32 else not is_bare_base64(text)
    if len(text) < 32:
        return not _MAY_NAME_ONE.search(text)
    if " " not in text[:32] or text[0] in "[{<!" or "<img>" in text:
        return False
    return text[-7:].rstrip().rpartition(".")[2].lower() not in _ENDINGS


def _is_plainly_imageless(items: Sequence[Any]) -> bool:
    """Token ids, or tokens, are passed over without a step for each."""
    kinds = set(map(type, items))
    if kinds != {str} or "" in items:
        return kinds <= _NUMBERS
    return max(map(len, items)) < 32 and not _MAY_NAME_ONE.search(" ".join(items))


def _items_of(holder: Any) -> Iterable[tuple[Any, Any]]:
    if type(holder) is not list:
        return items_of(holder)
    return () if len(holder) > 8 and _is_plainly_imageless(holder) else enumerate(holder)


def _steps(trail: Trail) -> tuple[Any, ...]:
    steps = []
    while trail:
        trail, key = trail
        steps.append(key)
    return tuple(reversed(steps))


def _last_name(trail: Trail) -> str:
    while trail and not isinstance(trail[1], str):
        trail = trail[0]
    return trail[1] if trail else ""


def _is_in_column(trail: Trail, row: object) -> bool:
    return _steps(trail)[0] in (*COLUMNS, *VIDEO_COLUMNS) and not is_gym_row(
        plain(own_dict_of(row))
    )


def _has_image_column(row: Any) -> bool:
    """Whether a part with no source may be a placeholder for a column's image."""
    values = own_dict_of(row)
    cells = (dict.get(values, column) for column in COLUMNS)
    is_filled = any(
        cell is not None and (type(cell) not in (str, list, tuple) or cell) for cell in cells
    )
    return is_filled and not is_gym_row(plain(values))
