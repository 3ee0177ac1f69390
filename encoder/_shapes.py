"""Where each kind of row, message and part keeps its images, and the walk through them. No I/O.

The walk goes from rows to messages, to parts, to slots. Each step takes the whole batch, because a
function call for every row would be most of what a memory hit costs.
"""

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
# The keys under which a part may hold its source. The first key that has one is used.
IMAGE_KEYS = ("image_url", "image", "url")
VIDEO_KEYS = ("video_url", "video", "url")
# The values of a part's `type`.
IMAGE_PARTS = {"input_image", "image", "image_url", "computer_screenshot"}
VIDEO_PARTS = {"input_video", "video", "video_url"}
_TOOL_RESULT = "tool_result"  # Anthropic's, which has parts of its own
_MEDIA_PARTS = {*IMAGE_PARTS, *VIDEO_PARTS, _TOOL_RESULT}

Keys = tuple[str, ...]
Slot = tuple[Any, Any, Given, bool]
"""A place that holds an image: `(holder, key, source, keep_dict)`, at `holder[key]`.

`keep_dict` says that if the source is inside a dict, as in `{"url": ..., "detail": ...}`, the URL
should go inside it too. This is a plain tuple because a batch has thousands.
"""

_SEQUENCES = (list, tuple, np.ndarray)  # pandas gives arrays for Parquet's lists


def gym_parts(rows: Iterable[object], others: list[Any], under: Keys = PARTS) -> list[Any]:
    """The parts of NeMo Gym rows. Rows of any other kind are added to `others`."""
    (params, key), (other_root, *_) = GYM_MESSAGES
    messages: list[Any] = []
    for row in rows:
        # Nearly every row is plain dicts along the first path, which needs no loop to follow.
        if (
            type(row) is dict
            and other_root not in row
            and type(holder := row.get(params)) is dict
            and type(usual := holder.get(key)) is list
        ):
            messages += usual
        elif not _add_messages_at(GYM_MESSAGES, row, messages):
            others.append(row)
    return message_parts(messages, under)


def row_slots(rows: Iterable[object]) -> list[Slot]:
    """The images of any trainer's rows."""
    others: list[Any] = []
    slots = image_slots(gym_parts(rows, others))
    for row in others:
        messages: list[Any] = []
        _add_messages_at(OTHER_MESSAGES, row, messages)
        slots += image_slots(message_parts(messages))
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
    return _add_messages_at(GYM_MESSAGES, row, [])


def message_parts(messages: Iterable[Any], under: Keys = PARTS) -> list[Any]:
    """The parts of Chat Completions messages or Responses items."""
    parts: list[Any] = []
    for message in messages:
        if type(message) is not dict:
            message = _fields(message)
        for key in under:
            content = message.get(key)
            if type(content) is list:
                parts += content
            elif content is not None:
                parts.extend(_unusual_content(message, key))
    return parts


def image_slots(parts: Iterable[Any]) -> list[Slot]:
    """The images of these parts, local or not. A video's list of frames counts as images."""
    slots: list[Slot] = []
    usual_key = IMAGE_KEYS[0]
    for part in parts:
        if type(part) is not dict:
            part = _fields(part)
        kind = part.get("type")
        if not isinstance(kind, str) or kind not in _MEDIA_PARTS:
            continue
        if kind in IMAGE_PARTS:
            if type(given := part.get(usual_key)) is str and given:
                slots.append((part, usual_key, given, True))
            else:
                _add_source(part, IMAGE_KEYS, slots)
        elif kind == _TOOL_RESULT:
            slots += image_slots(message_parts([part]))
        else:
            for key in VIDEO_KEYS:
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
        if given := source_in(value):
            return slots.append((part, key, given, True))
        if type(part) is _Attributes and hasattr(value, "url"):  # a model inside a model
            return _add_source(_Attributes(value), ("url",), slots)
    return None


def _add_messages_at(paths: Iterable[Keys], row: Any, messages: list[Any]) -> bool:
    """Returns whether the row has any of these paths. It may lack a path's last key."""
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
            if isinstance(value, _SEQUENCES):
                messages.extend(value)
    return found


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
