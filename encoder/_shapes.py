"""Find the media in a payload, and write URLs in its place. No I/O."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

Part = dict[str, Any]

_IMAGE_TYPES = ("input_image", "image", "image_url")
_IMAGE_KEYS = ("image_url", "image", "url")
_VIDEO_TYPES = ("input_video", "video", "video_url")
_VIDEO_KEYS = ("video_url", "video", "url")


Slot = tuple[Part, str, str]
"""A part, the key under which it names its source, and that source."""


def is_remote(source: str) -> bool:
    return source[:8].lower().startswith(("http://", "https://", "data:"))


def example_parts(examples: Iterable[object]) -> Iterator[Part]:
    """The content parts of NeMo Gym rows, with or without the `task_input` envelope."""
    for example in examples:
        if isinstance(example, dict):
            for row in (example, example.get("task_input")):
                params = row.get("responses_create_params") if isinstance(row, dict) else None
                if isinstance(params, dict):
                    yield from _parts_under("content", params.get("input"))


def message_parts(messages: object) -> list[Part]:
    """The content parts of Chat Completions messages or Responses items, tool outputs included."""
    return _parts_under("content", messages) + _parts_under("output", messages)


def image_slots(parts: Iterable[Part]) -> list[Slot]:
    """Of the image parts that have a source, local or not."""
    slots = []
    for part in parts:
        if part.get("type") in _IMAGE_TYPES:
            for key in _IMAGE_KEYS:
                if key in part:
                    if source := _source_in(part[key]):
                        slots.append((part, key, source))
                    break
    return slots


def local_sources(slots: Iterable[Slot]) -> list[str]:
    """Each once, in order."""
    distinct = dict.fromkeys(source for _, _, source in slots if not source.startswith("data:"))
    return [source for source in distinct if not is_remote(source)]


def fill(slots: Iterable[Slot], urls: Mapping[str, str], *, keep_shape: bool = False) -> None:
    """Write each source's URL. With `keep_shape`, a source that was a dict stays one."""
    for part, key, source in slots:
        if not source.startswith("data:") and source in urls:  # spares hashing an inline image
            old = part[key]
            if keep_shape and isinstance(old, dict):
                part[key] = {k: v for k, v in old.items() if k != "path"} | {"url": urls[source]}
            else:
                part[key] = urls[source]


def media_slots(parts: Iterable[Part]) -> tuple[list[Slot], list[Slot]]:
    """Images and videos, under the stricter rules of `normalize_media_in_examples`."""
    images, videos = [], []
    for part in parts:
        if part.get("type") in _VIDEO_TYPES:
            videos.append(_only_slot(part, _VIDEO_KEYS))
        elif part.get("type") in _IMAGE_TYPES and not _is_uploaded(part):
            images.append(_only_slot(part, _IMAGE_KEYS))
    return images, videos


def canonicalize(slots: Iterable[Slot], urls: Mapping[str, str], medium: str) -> None:
    """Give each part the one type and the one key of its medium, `image` or `video`."""
    for part, key, source in slots:
        old = part.pop(key, None)  # already gone if this very dict stands in the payload twice
        if medium == "image" and isinstance(old, dict) and old.get("detail") is not None:
            part.setdefault("detail", old["detail"])
        part["type"] = f"input_{medium}"
        part[f"{medium}_url"] = source if is_remote(source) else urls[source]


def _parts_under(key: str, items: object) -> list[Part]:
    parts = []
    for item in items if isinstance(items, list) else ():
        if isinstance(item, dict) and isinstance(content := item.get(key), list):
            for part in content:
                if isinstance(part, dict):
                    parts.append(part)
    return parts


def _source_in(value: object) -> str:
    if isinstance(value, dict):
        value = value.get("url") or value.get("path")
    return value if isinstance(value, str) else ""


def _is_uploaded(part: Part) -> bool:
    has_source = any(part.get(key) is not None for key in _IMAGE_KEYS)
    return part["type"] == "input_image" and "file_id" in part and not has_source


def _only_slot(part: Part, keys: tuple[str, ...]) -> Slot:
    present = [key for key in keys if key in part]
    if len(present) != 1:
        raise ValueError(
            f"{part['type']} requires exactly one of {', '.join(keys)}; it has {list(part)}"
        )
    if source := _source_in(part[present[0]]):
        return part, present[0], source
    raise ValueError(f"{part['type']} requires a non-empty media URL under {present[0]}")
