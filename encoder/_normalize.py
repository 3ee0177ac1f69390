"""The rules of NeMo RL's `normalize_media_in_examples`: one form for each medium."""

import os
from collections.abc import Iterable
from typing import Any

import pybase64

from dataurl_cache._encoder import default_encoder, engine_of
from dataurl_cache._shapes import gym_parts
from dataurl_cache._shapes.containers import check_container
from dataurl_cache._shapes.layouts import IMAGE_KEYS, IMAGE_PARTS, VIDEO_KEYS, VIDEO_PARTS, Slot
from dataurl_cache._shapes.parts import source_in
from dataurl_cache._sources import Resolver, is_url
from dataurl_cache._sources.base import Source

_SUBTYPES = {
    ".mp4": "mp4",
    ".m4v": "mp4",
    ".mov": "quicktime",
    ".webm": "webm",
    ".mkv": "x-matroska",
    ".avi": "x-msvideo",
}


def normalize(rows: Iterable[object]) -> None:
    """Changes nothing unless every part is sound. A tool's output is only encoded."""
    check_container(rows)
    examples, encoder = list(rows), default_encoder()
    resolver = engine_of(encoder).settings.resolver()
    parts = gym_parts(examples, [], ("content",))
    images, videos = [], []
    for part in parts:
        kind = part.get("type") if isinstance(part, dict) else None
        if not isinstance(kind, str):
            continue
        if kind in VIDEO_PARTS:
            videos.append(_only_slot(part, VIDEO_KEYS))
        elif kind in IMAGE_PARTS and not _is_uploaded(part):
            images.append(_only_slot(part, IMAGE_KEYS))
    distinct = dict.fromkeys(str(given) for _, _, given, _ in videos)
    video_urls = {given: _video_url(given, resolver) for given in distinct}
    nested: list[Any] = [
        part[key] if isinstance(part[key], dict) else {} for part, key, _, _ in images
    ]
    encoder.encode_examples(examples)
    for (part, key, _, _), old in zip(images, nested, strict=True):
        if old.get("detail") is not None:
            part.setdefault("detail", old["detail"])
        url = next(part[each] for each in (key, "image_url") if part.get(each))
        _canonicalize(part, source_in(url), "image", IMAGE_KEYS)
    for part, _, given, _ in videos:
        _canonicalize(part, video_urls[str(given)], "video", VIDEO_KEYS)


def _is_uploaded(part: dict[str, Any]) -> bool:
    has_source = any(part.get(key) is not None for key in IMAGE_KEYS)
    return part["type"] == "input_image" and "file_id" in part and not has_source


def _only_slot(part: dict[str, Any], keys: tuple[str, ...]) -> Slot:
    """The part's one source. Null keys are ignored, since Arrow gives every row all the keys."""
    present = [key for key in keys if part.get(key) is not None] or [k for k in keys if k in part]
    if len(present) != 1:
        raise ValueError(
            f"{part['type']} requires exactly one of {', '.join(keys)}; it has {list(part)}"
        )
    given = source_in(part[present[0]])
    if given and (keys is IMAGE_KEYS or isinstance(given, str)):
        return part, present[0], given, False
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
    if not isinstance(source := resolver(given), Source):
        return given
    extension = os.path.splitext(source.name)[1].lower()
    try:
        if extension not in _SUBTYPES:
            raise ValueError(
                f"unsupported video extension {extension!r}; expected {', '.join(_SUBTYPES)}"
            )
        content = source.read().content
    except (OSError, ValueError) as error:
        raise source.named(error) from None
    assert isinstance(content, bytes)
    return f"data:video/{_SUBTYPES[extension]};base64,{pybase64.b64encode_as_string(content)}"
