"""The second half of the walk: from messages to their parts, and from parts to slots."""

from collections.abc import Iterable, Iterator
from typing import Any

import pybase64

from dataurl_cache._imaging.sniffing import (
    has_image_extension,
    is_bare_base64,
    starts_like_an_image,
)
from dataurl_cache._shapes.holders import (
    AnthropicBlock,
    Attributes,
    Frames,
    GeminiPart,
    McpBlock,
    OumiItem,
    PillowPart,
    Rebuilt,
    fields_of,
)
from dataurl_cache._shapes.layouts import (
    DOCUMENT,
    GEMINI_KEYS,
    IMAGE_KEYS,
    IMAGE_PARTS,
    IMAGE_PLACEHOLDER,
    MEDIA_PARTS,
    OUMI_PARTS,
    PART_KEYS,
    PARTS,
    PILLOW_PART,
    SEQUENCES,
    TOOL_RESULT,
    VIDEO_KEYS,
    FramesIn,
    Keys,
    Slot,
)
from dataurl_cache._sources import Embedded, Given, as_given
from dataurl_cache._sources.urls import scheme_of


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
            _add_untyped(part, frames_in, slots)
        elif not isinstance(kind, str) or kind not in MEDIA_PARTS:
            continue
        elif kind in IMAGE_PARTS:
            given = part.get(usual_key)
            if type(given) is str and given:
                slots.append(Slot(part, usual_key, given, keep_dict=True))
            elif not add_source(part, PART_KEYS, slots):
                _add_anthropic(part, slots)
                _add_mcp(part, slots)
                _add_oumi(part, slots)
        elif kind in OUMI_PARTS:
            _add_oumi(part, slots)
        elif kind == DOCUMENT:
            slots += image_slots(message_parts([part.get("source")]), frames_in)
        elif kind == TOOL_RESULT:
            slots += image_slots(message_parts([part]), frames_in)
        elif kind == PILLOW_PART:
            if given := as_given(part.get(kind)):
                slots.append(Slot(PillowPart(part), kind, given))
        else:
            for key in (*VIDEO_KEYS, "path"):
                if part.get(key) is not None:
                    add_frames(part, key, frames_in, slots)
    return slots


def add_cells(holder: Any, key: Any, slots: list[Slot]) -> None:
    """Add the image at `holder[key]`, or each image of a list there."""
    value = holder[key]
    if isinstance(value, SEQUENCES) and getattr(value, "ndim", 1) == 1:
        for cells, index in places_in(holder, key):
            add_cells(cells, index, slots)
    elif given := source_in(value):
        slots.append(Slot(holder, key, given, keep_dict=bool(_url_in(value))))
    elif isinstance(value, dict) and is_keyed_by_placeholders(value):
        for placeholder in value:
            add_cells(value, placeholder, slots)
    elif isinstance(value, dict):  # verl's `{"image": "a.png", "max_pixels": 100}`
        add_source(value, IMAGE_KEYS, slots)


def is_keyed_by_placeholders(cell: dict[Any, Any]) -> bool:
    """Whether it is MiniCPM-V's `{"<image_00>": "a.png", "<image_01>": "b.png"}`."""
    return bool(cell) and all(
        isinstance(key, str) and IMAGE_PLACEHOLDER.fullmatch(key) for key in cell
    )


def add_frames(holder: Any, key: Any, frames_in: FramesIn, slots: list[Slot]) -> None:
    """Add the frames of the video at `holder[key]`. A video file has none."""
    video = holder[key]
    if isinstance(video, str):
        paths = frames_in(video)
        frames = Frames(holder, key, paths)
        slots += [Slot(frames, index, path) for index, path in enumerate(paths)]
    elif isinstance(video, dict) and "video" in video:  # verl's `{"video": [...], "fps": 2}`
        add_frames(video, "video", frames_in, slots)
    elif isinstance(video, dict) and isinstance(name := source_in(video), str):
        frames_in(name)
    elif isinstance(video, SEQUENCES):
        cells: list[Slot] = []
        add_cells(holder, key, cells)
        for cell in cells:
            if _is_frame(cell.source):
                slots.append(cell)
            elif isinstance(cell.source, str):
                frames_in(cell.source)


def _is_frame(given: Given) -> bool:
    if isinstance(given, str):
        name = given.partition("?")[0] if scheme_of(given) else given
        return has_image_extension(name) or is_bare_base64(given) or given[:11] == "data:image/"
    data = given.data if isinstance(given, Embedded) else given
    return not isinstance(data, bytes) or starts_like_an_image(data)


def places_in(holder: Any, key: Any) -> list[tuple[Any, int]]:
    """A holder and a key for each item of the sequence at `holder[key]`."""
    items = holder[key] if isinstance(holder[key], list) else Rebuilt(holder, key)
    return [(items, index) for index in range(len(holder[key]))]


def _add_anthropic(block: Any, slots: list[Slot]) -> None:
    source = fields_of(block.get("source"))
    given = _labelled(source.get("data"), source.get("media_type")) or as_given(source.get("url"))
    if given:
        slots.append(Slot(AnthropicBlock(block), "source", given))


def _add_mcp(block: Any, slots: list[Slot]) -> None:
    if given := _labelled(block.get("data"), block.get("mimeType")):
        slots.append(Slot(McpBlock(block), "data", given))


def _add_oumi(item: Any, slots: list[Slot]) -> None:
    if isinstance(item, dict) and (given := as_given(item.get("binary") or item.get("content"))):
        slots.append(Slot(OumiItem(item), "binary" if item.get("binary") else "content", given))


def _labelled(data: object, media_type: object) -> Given | None:
    """Base64 that is where it belongs becomes a data URL, which is only checked."""
    if isinstance(data, str) and data and not has_image_extension(data):
        return f"data:{media_type};base64,{data}"
    return as_given(data)


def _add_untyped(part: Any, frames_in: FramesIn, slots: list[Slot]) -> None:
    """Gemini's parts have no type, and vLLM and Qwen allow one to be left out."""
    for file_key, uri_key, inline_key, type_key in GEMINI_KEYS:
        file = fields_of(part.get(file_key))
        inline = fields_of(part.get(inline_key))
        label = str(file.get(type_key) or inline.get(type_key) or "")
        uri = file.get(uri_key)
        if isinstance(uri, str) and not scheme_of(uri):
            if label.startswith("image/") or (not label and has_image_extension(uri)):
                slots.append(Slot(GeminiPart(part), file_key, uri))
        elif label.startswith("image/") and isinstance(data := inline.get("data"), str | bytes):
            if isinstance(data, bytes):
                data = pybase64.b64encode_as_string(data)
            url = f"data:{label};base64,{data.replace('-', '+').replace('_', '/')}"
            slots.append(Slot(GeminiPart(part), inline_key, url))  # it is only checked
    for key in ("function_response", "functionResponse"):
        if (response := part.get(key)) is not None:
            slots += image_slots(message_parts([response], ("parts",)))
    add_source(part, ("image_url", "image"), slots)
    if part.get("video") is not None:
        add_frames(part, "video", frames_in, slots)


def source_in(value: object) -> Given | None:
    return _url_in(value) or (None if value is None else as_given(value))


def _url_in(value: object) -> Given | None:
    url = value.get("url") if isinstance(value, dict) else None
    return None if url is None else as_given(url)


def add_source(part: Any, keys: Keys, slots: list[Slot]) -> bool:
    """Returns whether the part has one."""
    for key in keys:
        value = part.get(key)
        if given := source_in(value):
            slots.append(Slot(part, key, given, keep_dict=True))
            return True
        if type(part) is Attributes and hasattr(value, "url"):  # a model inside a model
            return add_source(Attributes(value), ("url",), slots)
    return False


def _unusual_content(message: Any, key: str) -> Iterable[object]:
    content = message.get(key)
    if isinstance(content, Iterator):  # pydantic's `Iterable` fields can be read only once
        content = message[key] = list(content)
    if isinstance(content, SEQUENCES):
        return content
    return () if isinstance(content, str) else [content]
