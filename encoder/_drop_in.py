"""The two functions that take the place of NeMo RL's own."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

import pybase64

from dataurl_cache._encoder import Encoder, Payload, default_encoder, engine_of
from dataurl_cache._shapes import gym_parts
from dataurl_cache._shapes.containers import check_container
from dataurl_cache._shapes.layouts import IMAGE_KEYS, IMAGE_PARTS, VIDEO_KEYS, VIDEO_PARTS, Slot
from dataurl_cache._shapes.parts import source_in
from dataurl_cache._sources import Resolver, is_url
from dataurl_cache._sources.base import Source
from dataurl_cache.cache.interruptions import raise_if_interruption

_SUBTYPES = {
    ".mp4": "mp4",
    ".m4v": "mp4",
    ".mov": "quicktime",
    ".webm": "webm",
    ".mkv": "x-matroska",
    ".avi": "x-msvideo",
}


def encode_images_in_examples(nemo_gym_examples: Payload) -> Payload:
    """Replace every local image in the rows by its data URL, in place, and return the rows."""
    return default_encoder().encode_examples(nemo_gym_examples)


def normalize_media_in_examples(nemo_gym_examples: Payload) -> Payload:
    """Also inline local videos, and give every image and video part its canonical form."""
    rows: Any = nemo_gym_examples
    if isinstance(rows, Iterator):
        rows = list(rows)
    normalize(rows, default_encoder())
    return rows  # type: ignore[no-any-return]


def normalize(rows: Iterable[object], encoder: Encoder) -> None:
    """Changes nothing unless every part is valid. A tool's output is only encoded."""
    check_container(rows)
    examples = list(rows)
    resolver = engine_of(encoder).settings.resolver()
    parts = gym_parts(examples, [], ("content",))
    images = []
    videos = []
    for part in parts:
        kind = part.get("type") if isinstance(part, dict) else None
        if not isinstance(kind, str):
            continue
        if kind in VIDEO_PARTS:
            videos.append(_only_slot(part, VIDEO_KEYS))
        elif kind in IMAGE_PARTS and not _is_uploaded(part):
            images.append(_only_slot(part, IMAGE_KEYS))
    distinct = dict.fromkeys(str(slot.source) for slot in videos)
    video_urls = {given: _video_url(given, resolver) for given in distinct}
    details = [_detail_in(slot.holder[slot.key]) for slot in images]
    encoder.encode_examples(examples)
    for slot, detail in zip(images, details, strict=True):
        part = slot.holder
        if detail is not None:
            part.setdefault("detail", detail)
        url = part.get(slot.key) or part["image_url"]
        _canonicalize(part, source_in(url), "image", IMAGE_KEYS)
    for slot in videos:
        _canonicalize(slot.holder, video_urls[str(slot.source)], "video", VIDEO_KEYS)


def _detail_in(source: object) -> object:
    return source.get("detail") if isinstance(source, dict) else None


def _is_uploaded(part: dict[str, Any]) -> bool:
    has_source = any(part.get(key) is not None for key in IMAGE_KEYS)
    return part["type"] == "input_image" and "file_id" in part and not has_source


def _only_slot(part: dict[str, Any], keys: tuple[str, ...]) -> Slot:
    """The part's one source. Null keys are ignored, since Arrow gives every row all the keys."""
    present = [key for key in keys if part.get(key) is not None]
    if not present:
        present = [key for key in keys if key in part]
    if len(present) != 1:
        raise ValueError(
            f"{part['type']} requires exactly one of {', '.join(keys)}; it has {list(part)}"
        )
    given = source_in(part[present[0]])
    if given and (keys is IMAGE_KEYS or isinstance(given, str)):
        return Slot(part, present[0], given)
    raise ValueError(f"{part['type']} requires a non-empty media URL under {present[0]}")


def _canonicalize(part: dict[str, Any], url: object, medium: str, keys: tuple[str, ...]) -> None:
    for key in keys:
        part.pop(key, None)
    part["type"] = f"input_{medium}"
    part[f"{medium}_url"] = url


def _video_url(given: str, resolver: Resolver) -> str:
    """A local video is inlined as it is, and not cached."""
    if is_url(given):
        return given
    source = resolver(given)
    if not isinstance(source, Source):
        return given
    extension = os.path.splitext(source.name)[1].lower()
    try:
        if extension not in _SUBTYPES:
            raise ValueError(
                f"unsupported video extension {extension!r}; expected {', '.join(_SUBTYPES)}"
            )
        content = source.read().content
    except (OSError, ValueError) as error:
        raise_if_interruption(error)
        raise source.named(error) from None
    assert isinstance(content, bytes)
    return f"data:video/{_SUBTYPES[extension]};base64,{pybase64.b64encode_as_string(content)}"
