"""Where each kind of row, message and part keeps its images, and the walk through them. No I/O."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from dataurl_cache._sources import Given, as_given

# The paths from a row to its messages. A NeMo Gym row is walked under its own keys alone.
GYM_MESSAGES = (
    ("responses_create_params", "input"),
    ("task_input", "responses_create_params", "input"),
)
OTHER_MESSAGES = (("messages",), ("prompt",), ("body", "messages"), ("body", "input"))
# The keys of a row that hold an image, or a list of them.
COLUMNS = ("image", "images")
# The keys of a message that hold its parts. `output` is a tool's result.
PARTS = ("content", "output")
# By a part's type, the keys that may hold its source. The first that does is the one.
IMAGE_KEYS = ("image_url", "image", "url")
VIDEO_KEYS = ("video_url", "video", "url")
IMAGE_PARTS = dict.fromkeys(
    ("input_image", "image", "image_url", "computer_screenshot"), IMAGE_KEYS
)
VIDEO_PARTS = dict.fromkeys(("input_video", "video", "video_url"), VIDEO_KEYS)

Keys = tuple[str, ...]
Slot = tuple[Any, Any, Given, bool]
"""A dict or list, the key at which it holds a source, that source, and whether a dict around the
source is worth keeping. It is a plain tuple because a batch has thousands."""

_SEQUENCES = (list, tuple, np.ndarray)  # pandas gives arrays for Parquet's lists


def gym_parts(rows: Iterable[object], others: list[Any], under: Keys = PARTS) -> list[Any]:
    """The parts of NeMo Gym rows. Rows of any other kind are added to `others`."""
    parts: list[Any] = []
    for row in rows:
        if not _add_parts_at(GYM_MESSAGES, row, parts, under):
            others.append(row)
    return parts


def message_parts(messages: object) -> list[Any]:
    """The parts of Chat Completions messages or Responses items."""
    parts: list[Any] = []
    _add_parts(messages, parts)
    return parts


def row_slots(rows: Iterable[object]) -> list[Slot]:
    """The images of any trainer's rows."""
    others: list[Any] = []
    slots = image_slots(gym_parts(rows, others))
    for row in others:
        parts: list[Any] = []
        _add_parts_at(OTHER_MESSAGES, row, parts)
        slots += image_slots(parts)
        if isinstance(row, Mapping):
            for column in COLUMNS:
                if column in row:
                    add_cells(row, column, slots)
    return slots


def field_slots(row: object, fields: Iterable[str]) -> list[Slot]:
    """The images at these places, such as `views.front`. A list on the way is gone through."""
    slots: list[Slot] = []
    stack = [(row, field) for field in fields]
    for value, field in stack:
        if isinstance(value, list):
            stack += [(item, field) for item in value]
        elif isinstance(value, dict) and field in value:  # a key may have dots in it
            add_cells(value, field, slots)
        elif isinstance(value, dict):
            dots = [index for index, character in enumerate(field) if character == "."]
            stack += [(value.get(field[:dot]), field[dot + 1 :]) for dot in dots]
    return slots


def is_gym_row(row: object) -> bool:
    return _add_parts_at(GYM_MESSAGES, row, [])


def image_slots(parts: Iterable[Any]) -> list[Slot]:
    """Of the image parts that have a source, local or not, and of videos' lists of frames."""
    slots: list[Slot] = []
    for part in parts:
        kind = part.get("type")
        if not isinstance(kind, str):
            continue
        if kind in IMAGE_PARTS:
            _add_source(part, IMAGE_PARTS[kind], slots)
        elif kind == "tool_result":  # Anthropic's, which has parts of its own
            slots += image_slots(message_parts([part]))
        elif kind in VIDEO_PARTS:
            for key in VIDEO_PARTS[kind]:
                if isinstance(part.get(key), _SEQUENCES):
                    add_cells(part, key, slots)
    return slots


def add_cells(holder: Any, key: Any, slots: list[Slot]) -> None:
    """Add the image at `holder[key]`, or each image of a list there."""
    value = holder[key]
    if isinstance(value, _SEQUENCES):
        if getattr(value, "ndim", 1) == 1:  # or it is an array of pixels, which is no source
            cells = value if isinstance(value, list) else _Rebuilt(holder, key)
            for index in range(len(value)):
                add_cells(cells, index, slots)
    elif given := source_in(value):
        slots.append((holder, key, given, isinstance(value, dict) and bool(value.get("url"))))
    elif isinstance(value, dict):  # verl's `{"image": "a.png", "max_pixels": 100}`
        _add_source(value, IMAGE_KEYS, slots)


def source_in(value: object) -> Given | None:
    if isinstance(value, dict) and (url := value.get("url")):
        value = url
    return None if value is None else as_given(value)


def fill(slots: Iterable[Slot], url: object, *, keep_shape: bool) -> None:
    """Write one URL in these places. With `keep_shape`, a source in a dict stays in one."""
    for holder, key, _, keep_dict in slots:
        if keep_shape and keep_dict and isinstance(old := holder[key], dict):
            holder[key] = {k: old[k] for k in old if k not in ("path", "bytes")} | {"url": url}
        else:
            holder[key] = url


def _add_source(part: Any, keys: Keys, slots: list[Slot]) -> None:
    for key in keys:
        value = part.get(key)
        if type(value) is str:
            if value:
                return slots.append((part, key, value, True))
        elif given := source_in(value):
            return slots.append((part, key, given, True))
        elif type(part) is _Attributes and hasattr(value, "url"):  # a model inside a model
            return _add_source(_Attributes(value), ("url",), slots)
    return None


def _add_parts_at(paths: Iterable[Keys], row: Any, parts: list[Any], under: Keys = PARTS) -> bool:
    """Returns whether the row has any of these paths, but for their last key."""
    found = False
    for path in paths:
        value = row
        for key in path:
            if type(value) is not dict and not isinstance(value, Mapping):
                break
            value = value.get(key)
            if value is None:
                found = found or key == path[-1]
                break
        else:
            found = True
            _add_parts(value, parts, under)
    return found


def _add_parts(messages: object, parts: list[Any], under: Keys = PARTS) -> None:
    for message in messages if isinstance(messages, _SEQUENCES) else ():
        if type(message) is not dict:
            message = _fields(message)
        for key in under:
            content = message.get(key)
            if content is None:
                continue
            for part in content if type(content) is list else _unusual_content(message, key):
                parts.append(part if type(part) is dict else _fields(part))


def _unusual_content(message: Any, key: str) -> Iterable[object]:
    content = message.get(key)
    if isinstance(content, Iterator):  # pydantic's `Iterable` fields can be read only once
        content = message[key] = list(content)
    if isinstance(content, _SEQUENCES):
        return content
    return () if isinstance(content, str) else [content]


def _fields(thing: object) -> Any:
    return thing if isinstance(thing, Mapping | _Attributes) else _Attributes(thing)


class _Attributes:
    """An object, such as a pydantic model, read and written as if it were a dict."""

    def __init__(self, thing: object) -> None:
        self._thing = thing

    def get(self, key: str) -> object:
        return getattr(self._thing, key, None)

    def __getitem__(self, key: str) -> object:
        return getattr(self._thing, key)

    def __setitem__(self, key: str, value: object) -> None:
        setattr(self._thing, key, value)


class _Rebuilt:
    """A tuple or an array at `holder[key]`. Writing an item puts a changed copy in its place."""

    def __init__(self, holder: Any, key: Any) -> None:
        self._holder, self._key = holder, key

    def __getitem__(self, index: int) -> object:
        return self._holder[self._key][index]

    def __setitem__(self, index: int, value: object) -> None:
        old = self._holder[self._key]
        if isinstance(old, tuple):
            self._holder[self._key] = (*old[:index], value, *old[index + 1 :])
        else:
            new = old.astype(object)  # an array of strings would cut the URL short
            new[index] = value
            self._holder[self._key] = new
