"""Where each kind of row, message and part keeps its images, and the walk through them.

The walk goes from rows to messages, to parts, to slots. Each step takes the whole batch, because a
function call for every row would be most of what a memory hit costs. It does no I/O itself.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pybase64

from dataurl_cache._imaging.looks import (
    has_image_extension,
    is_bare_base64,
    starts_like_an_image,
)
from dataurl_cache._shapes.holders import (
    AnthropicBlock,
    Attributes,
    Base64Holder,
    Frames,
    GeminiPart,
    McpBlock,
    OumiItem,
    PillowPart,
    Rebuilt,
    fields_of,
    place_of,
)
from dataurl_cache._sources import Embedded, Given, as_given, scheme_of

# The paths from a row to its messages. A NeMo Gym row is walked under its own keys alone.
GYM_MESSAGES = (
    ("responses_create_params", "input"),
    ("task_input", "responses_create_params", "input"),
)
OTHER_MESSAGES = (
    *(("messages",), ("prompt",), ("contents",), ("conversations",)),
    *(("body", "messages"), ("body", "input"), ("params", "messages"), ("request", "contents")),
)
# The keys of a row without messages that hold its prompt.
TEXT_COLUMNS = ("problem", "query", "question")
# The keys of a row that hold an image, or a list of them.
COLUMNS = ("image", "images")
# The keys of a row that hold a video, and a list of them.
VIDEO_COLUMNS = ("video", "videos")
# The keys of a message that hold its parts. `output` is a tool's result, `parts` is Gemini's,
# and `value` is ShareGPT's.
GYM_PARTS = ("content", "output")
PARTS = (*GYM_PARTS, "parts", "value")
# The keys under which a part may hold its source. The first key that has one is used.
IMAGE_KEYS = ("image_url", "image", "url")
PART_KEYS = (*IMAGE_KEYS, "path", "base64", "value")
VIDEO_KEYS = ("video_url", "video", "url")
# Gemini's two spellings of the keys for a file, its address, inline bytes, and their media type.
_GEMINI_KEYS = (
    ("file_data", "file_uri", "inline_data", "mime_type"),
    ("fileData", "fileUri", "inlineData", "mimeType"),
)
# The values of a part's `type`.
IMAGE_PARTS = {"input_image", "image", "image_url", "computer_screenshot"}
VIDEO_PARTS = {"input_video", "video", "video_url"}
_TOOL_RESULT = "tool_result"  # Anthropic's, which has parts of its own
_PILLOW_PART = "image_pil"  # vLLM's
_DOCUMENT = "document"  # Anthropic's, whose source may have parts of its own
_OUMI_PARTS = {"image_path", "image_binary"}
_MEDIA_PARTS = {*IMAGE_PARTS, *VIDEO_PARTS, *_OUMI_PARTS, _TOOL_RESULT, _DOCUMENT, _PILLOW_PART}

Keys = tuple[str, ...]
Slot = tuple[Any, Any, Given, bool]
"""A place that holds an image: `(holder, key, source, keep_dict)`, at `holder[key]`.

`keep_dict` says that if the source is inside a dict, as in `{"url": ..., "detail": ...}`, the URL
should go inside it too. This is a plain tuple because a batch has thousands.
"""

FramesIn = Callable[[str], list[str]]
"""Gives the paths of the frames in a folder, and nothing for any other text.

It is asked about every text that names a video, and so also learns of the films.
"""

_SEQUENCES = (list, tuple, np.ndarray)  # pandas gives arrays for Parquet's lists


def gym_parts(rows: Iterable[object], others: list[Any], under: Keys = GYM_PARTS) -> list[Any]:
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


def gym_slots(rows: Iterable[object], frames_in: FramesIn) -> list[Slot]:
    return image_slots(gym_parts(rows, []), frames_in)


def row_slots(
    rows: Sequence[object], frames_in: FramesIn = lambda text: [], fields: Sequence[str] = ()
) -> list[Slot]:
    """The images of any trainer's rows, and those at `fields`."""
    others: list[Any] = []
    slots = image_slots(gym_parts(rows, others), frames_in)
    for row in others:
        messages: list[Any] = []
        _add_messages_at(OTHER_MESSAGES, row, messages)
        slots += message_slots(messages, frames_in)
        if isinstance(row, Mapping):
            for column in COLUMNS:
                if column in row:
                    add_cells(row, column, slots)
            if "video" in row:
                _add_frames(row, "video", frames_in, slots)
            if isinstance(row.get("videos"), _SEQUENCES):
                for videos, index in _items(row, "videos"):
                    _add_frames(videos, index, frames_in, slots)
            elif "videos" in row:
                _add_frames(row, "videos", frames_in, slots)
    if fields:
        named = {place_of(*slot[:2]): slot for row in rows for slot in _field_slots(row, fields)}
        places = {place_of(*slot[:2]) for slot in slots}
        slots += [slot for place, slot in named.items() if place not in places]
    return slots


def message_slots(messages: list[Any], frames_in: FramesIn) -> list[Slot]:
    slots = image_slots(message_parts(messages), frames_in)
    for message in messages:
        if isinstance((message := fields_of(message)).get("images"), _SEQUENCES):
            _add_ollama(message, slots)
    return slots


def _add_ollama(message: Any, slots: list[Slot]) -> None:
    """Its images must be bare base64, so a data URL loses its prefix."""
    place: Any
    key: Any
    for place, key in _items(message, "images"):
        if type(place[key]).__name__ == "Image" and hasattr(place[key], "value"):  # its SDK's own
            place, key = Attributes(place[key]), "value"
        if isinstance(given := as_given(place[key]), str) and given.startswith("data:image/"):
            given = given.partition(",")[2].strip()
        if given:
            slots.append((Base64Holder(place), key, given, False))


def _field_slots(row: object, fields: Iterable[str]) -> list[Slot]:
    """The images at these places, such as `views.front`. A list on the way is gone through."""
    slots: list[Slot] = []
    stack = [(row, field) for field in fields]
    for value, field in stack:
        if isinstance(value, _SEQUENCES):
            stack += [(item, field) for item in value]
        elif isinstance(value, dict) and (own := _slots_of_part(value, field)):
            slots += own
        elif isinstance(value, Mapping) and field in value:  # a key may have dots in it
            add_cells(value, field, slots)
        elif isinstance(value, Mapping):
            dots = [index for index, character in enumerate(field) if character == "."]
            stack += [(value.get(field[:dot]), field[dot + 1 :]) for dot in dots]
    return slots


def _slots_of_part(part: dict[str, Any], field: str) -> list[Slot]:
    """A part keeps its own form, even where only a field leads to it."""
    return [slot for slot in image_slots([part]) if slot[1] == field.partition(".")[0]]


def is_gym_row(row: object) -> bool:
    return _add_messages_at(GYM_MESSAGES, row, [])


def message_parts(messages: Iterable[Any], under: Keys = PARTS) -> list[Any]:
    """The parts of Chat Completions messages or Responses items."""
    parts: list[Any] = []
    for message in messages:
        if type(message) is not dict:
            message = fields_of(message)
        for key in under:
            content = message.get(key)
            if type(content) is list:
                parts += content
            elif content is not None:
                parts.extend(_unusual_content(message, key))
    return parts


def image_slots(parts: Iterable[Any], frames_in: FramesIn = lambda text: []) -> list[Slot]:
    """The images of these parts, local or not. A video's list of frames counts as images."""
    slots: list[Slot] = []
    usual_key = IMAGE_KEYS[0]
    for part in parts:
        if type(part) is not dict:
            part = fields_of(part)
        kind = part.get("type")
        if kind is None:
            _add_untyped(part, slots)
        elif not isinstance(kind, str) or kind not in _MEDIA_PARTS:
            continue
        elif kind in IMAGE_PARTS:
            if type(given := part.get(usual_key)) is str and given:
                slots.append((part, usual_key, given, True))
            elif not _add_source(part, PART_KEYS, slots):
                _add_anthropic(part, slots)
                _add_mcp(part, slots)
                _add_oumi(part, slots)
        elif kind in _OUMI_PARTS:
            _add_oumi(part, slots)
        elif kind == _DOCUMENT:
            slots += image_slots(message_parts([part.get("source")]), frames_in)
        elif kind == _TOOL_RESULT:
            slots += image_slots(message_parts([part]), frames_in)
        elif kind == _PILLOW_PART:
            if given := as_given(part.get(kind)):
                slots.append((PillowPart(part), kind, given, False))
        else:
            for key in (*VIDEO_KEYS, "path"):
                if part.get(key) is not None:
                    _add_frames(part, key, frames_in, slots)
    return slots


def add_cells(holder: Any, key: Any, slots: list[Slot]) -> None:
    """Add the image at `holder[key]`, or each image of a list there."""
    value = holder[key]
    if isinstance(value, _SEQUENCES) and getattr(value, "ndim", 1) == 1:
        for cells, index in _items(holder, key):
            add_cells(cells, index, slots)
    elif given := source_in(value):
        slots.append((holder, key, given, bool(_url_in(value))))
    elif isinstance(value, dict):  # verl's `{"image": "a.png", "max_pixels": 100}`
        _add_source(value, IMAGE_KEYS, slots)


def _add_frames(holder: Any, key: Any, frames_in: FramesIn, slots: list[Slot]) -> None:
    """Add the frames of the video at `holder[key]`. A film, or a list of films, has none."""
    video = holder[key]
    if isinstance(video, str):
        frames = Frames(holder, key, paths := frames_in(video))
        slots += [(frames, index, path, False) for index, path in enumerate(paths)]
    elif isinstance(video, dict) and "video" in video:  # verl's `{"video": [...], "fps": 2}`
        _add_frames(video, "video", frames_in, slots)
    elif isinstance(video, dict) and isinstance(url := video.get("url"), str):
        frames_in(url)
    elif isinstance(video, _SEQUENCES):
        cells: list[Slot] = []
        add_cells(holder, key, cells)
        for cell in cells:
            if _is_frame(cell[2]):
                slots.append(cell)
            elif isinstance(cell[2], str):
                frames_in(cell[2])


def _is_frame(given: Given) -> bool:
    if isinstance(given, str):
        name = given.partition("?")[0] if scheme_of(given) else given
        return has_image_extension(name) or is_bare_base64(given) or given[:11] == "data:image/"
    data = given.data if isinstance(given, Embedded) else given
    return not isinstance(data, bytes) or starts_like_an_image(data)


def _items(holder: Any, key: Any) -> list[tuple[Any, int]]:
    """A holder and a key for each item of the sequence at `holder[key]`."""
    items = holder[key] if isinstance(holder[key], list) else Rebuilt(holder, key)
    return [(items, index) for index in range(len(holder[key]))]


def _add_anthropic(block: Any, slots: list[Slot]) -> None:
    source = fields_of(block.get("source"))
    if given := _labelled(source.get("data"), source.get("media_type")) or as_given(
        source.get("url")
    ):
        slots.append((AnthropicBlock(block), "source", given, False))


def _add_mcp(block: Any, slots: list[Slot]) -> None:
    if given := _labelled(block.get("data"), block.get("mimeType")):
        slots.append((McpBlock(block), "data", given, False))


def _add_oumi(item: Any, slots: list[Slot]) -> None:
    if isinstance(item, dict) and (given := as_given(item.get("binary") or item.get("content"))):
        slots.append((OumiItem(item), "binary" if item.get("binary") else "content", given, False))


def _labelled(data: object, media_type: object) -> Given | None:
    """Base64 that is where it belongs becomes a data URL, which is only checked."""
    if isinstance(data, str) and data and not has_image_extension(data):
        return f"data:{media_type};base64,{data}"
    return as_given(data)


def _add_untyped(part: Any, slots: list[Slot]) -> None:
    """Gemini's parts have no type, and vLLM and Qwen allow one to be left out."""
    for file_key, uri_key, inline_key, type_key in _GEMINI_KEYS:
        file, inline = fields_of(part.get(file_key)), fields_of(part.get(inline_key))
        label = str(file.get(type_key) or inline.get(type_key) or "")
        if isinstance(uri := file.get(uri_key), str) and not scheme_of(uri):
            if label.startswith("image/") or (not label and has_image_extension(uri)):
                slots.append((GeminiPart(part), file_key, uri, False))
        elif label.startswith("image/") and isinstance(data := inline.get("data"), str | bytes):
            if isinstance(data, bytes):
                data = pybase64.b64encode_as_string(data)
            url = f"data:{label};base64,{data.replace('-', '+').replace('_', '/')}"
            slots.append((GeminiPart(part), inline_key, url, False))  # only to be checked
    for key in ("function_response", "functionResponse"):
        if (response := part.get(key)) is not None:
            slots += image_slots(message_parts([response], ("parts",)))
    _add_source(part, ("image_url", "image"), slots)


def source_in(value: object) -> Given | None:
    return _url_in(value) or (None if value is None else as_given(value))


def _url_in(value: object) -> Given | None:
    url = value.get("url") if isinstance(value, dict) else None
    return None if url is None else as_given(url)


def fill(slots: Iterable[Slot], url: object, *, keep_shape: bool) -> None:
    """Write one URL in these places. With `keep_shape`, a source in a dict stays in one."""
    for holder, key, _, keep_dict in slots:
        if keep_shape and keep_dict and isinstance(old := holder[key], dict):
            holder[key] = {k: old[k] for k in old if k not in ("path", "bytes")} | {"url": url}
        else:
            holder[key] = url


def _add_source(part: Any, keys: Keys, slots: list[Slot]) -> bool:
    """Returns whether the part has one."""
    for key in keys:
        value = part.get(key)
        if given := source_in(value):
            slots.append((part, key, given, True))
            return True
        if type(part) is Attributes and hasattr(value, "url"):  # a model inside a model
            return _add_source(Attributes(value), ("url",), slots)
    return False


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
            if key == "contents":
                messages += gemini_messages(value)
            elif isinstance(value, _SEQUENCES):
                messages.extend(value)
    return found


def gemini_messages(contents: Any) -> list[Any]:
    """Gemini takes messages or bare parts, and a single one of either."""
    items = list(contents) if isinstance(contents, _SEQUENCES) else [contents]
    are_messages = any(fields_of(each).get(key) is not None for each in items for key in PARTS)
    return items if are_messages else [{"parts": items}]


def request_in(row: Any) -> str | None:
    """In a line of a batch file, the key of the request. All else there is only its envelope."""
    paths = (path for path in OTHER_MESSAGES if len(path) > 1 and type(row) is dict)
    return next(
        (key for key, inner in paths if type(row.get(key)) is dict and inner in row[key]), None
    )


def _unusual_content(message: Any, key: str) -> Iterable[object]:
    content = message.get(key)
    if isinstance(content, Iterator):  # pydantic's `Iterable` fields can be read only once
        content = message[key] = list(content)
    if isinstance(content, _SEQUENCES):
        return content
    return () if isinstance(content, str) else [content]
