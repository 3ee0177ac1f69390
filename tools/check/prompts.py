"""From a row to what a processor is given: messages, tools, and the sizes of images and videos."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from dataurl_cache._imaging.scaling import Size
from dataurl_cache._shapes.chat import Message, chat_part, conversation_of, place_of_prompt
from dataurl_cache._shapes.holders import place_of
from dataurl_cache._shapes.layouts import (
    IMAGE_PLACEHOLDER,
    VIDEO_KEYS,
    VIDEO_PARTS,
    VIDEO_PLACEHOLDER,
    Slot,
)
from dataurl_cache._shapes.parts import add_frames, image_slots, places_in
from dataurl_cache._sources import Given, Resolver, is_data_url
from dataurl_cache._sources.base import Input
from dataurl_cache._sources.encoded import DataUrl
from dataurl_cache.tools.datasets.rows import Item, Number
from dataurl_cache.tools.datasets.video_files import Clip, VideoFiles

Kind = Literal["image", "video"]
KINDS: tuple[Kind, ...] = ("image", "video")

PART_OPTIONS = (
    *("min_pixels", "max_pixels", "resized_height", "resized_width", "total_pixels"),
    *("fps", "nframes", "min_frames", "max_frames", "video_start", "video_end"),
    *("sample_fps", "raw_fps"),
)
"""What `qwen_vl_utils` reads of a part."""
_PLACEHOLDER = re.compile(f"({IMAGE_PLACEHOLDER.pattern}|{VIDEO_PLACEHOLDER.pattern})")
_NOT_COUNTED = ("audio", "audios", "history")


class Uncountable(Exception):
    """We cannot tell how long the row is, although it may well train. The message says why."""


class Refused(Exception):
    """The processor or the model would fail on the row. The message says why."""


class Medium(NamedTuple):
    """An image or a video, as far as the count of its tokens depends on it."""

    kind: Kind
    sizes: tuple[Size, ...] = ()
    """Of the image, or of each frame in a list of frames."""
    clip: Clip | None = None
    """What a video file holds."""
    options: tuple[tuple[str, Any], ...] = ()


class Prompt(NamedTuple):
    """Its media are in the order of their parts, which have only a `type`."""

    media: list[Medium]
    messages: list[Message] | None = None
    tools: list[Any] | None = None
    why_no_messages: str = ""


class PromptReader:
    """Reads one row. `shape_of` gives the size of an image, or the clip of a video file."""

    def __init__(self, item: Item, resolver: Resolver, shape_of: Callable[[Input], Any]) -> None:
        self._item = item
        self._row = item.view
        self._resolver = resolver
        self._shape_of = shape_of
        self._used: set[object] = set()
        """The places of the images, and the origins of the videos, that have been taken."""

    def prompt(self, own_placeholders: Sequence[str]) -> Prompt:
        """A text that has the model's `own_placeholders` is taken to be laid out already."""
        if not self._row:  # a bare image
            images = [*self._item.sources, *self._item.inline]
            media = [Medium("image", (self._shape_of(each),)) for each in images]
            return Prompt(media, why_no_messages="it has no prompt")
        try:
            messages = self._messages()
        except (ValueError, TypeError, AttributeError) as error:
            self._used.clear()
            return Prompt(self._loose_media(), why_no_messages=str(error).partition(";")[0])
        unplaced = _place(self._loose_media(), messages, own_placeholders)
        media = []
        for message in messages:
            parts = message["content"]
            media += [part for part in parts if isinstance(part, Medium)]
            message["content"] = [
                {"type": it.kind} if isinstance(it, Medium) else it for it in parts
            ]
        return Prompt(media + unplaced, _with_plain_numbers(messages), self._tools())

    def _messages(self) -> list[Message]:
        for key in _NOT_COUNTED:
            if self._row.get(key):
                raise ValueError(f"its column {key} is not counted")
        return conversation_of(self._row, self._part)

    def _part(self, part: Any) -> dict[str, Any] | Medium | Kind:
        """A text part, a medium, or the kind of medium for which this part keeps a place."""
        fields = part if isinstance(part, dict) else {}
        if fields.get("type") in VIDEO_PARTS or (fields.get("video") and not fields.get("type")):
            keys = [key for key in (*VIDEO_KEYS, "path") if fields.get(key)]
            if not keys:
                return "video"
            [video] = self._videos_at(part, keys[0])
            return video
        converted = chat_part(part)
        if converted is None:
            return "image"
        if "text" in converted:
            return dict(converted)
        if "image_url" not in converted:
            raise ValueError(f"a part of the type {converted['type']} is not counted")
        return self._image_at(image_slots([part])[0])

    def _loose_media(self) -> list[Medium]:
        """Those that are in no part, and so go where the placeholders are."""
        videos = []
        if self._row.get("video"):
            videos += self._videos_at(self._row, "video")
        if isinstance(self._row.get("videos"), list):
            for holder, index in places_in(self._row, "videos"):
                videos += self._videos_at(holder, index)
        elif self._row.get("videos"):
            videos += self._videos_at(self._row, "videos")
        for video in self._item.videos:  # those that only `--field` names
            if video.origin not in self._used:
                videos.append(Medium("video", clip=self._shape_of(video)))
        slots = self._item.all_slots
        loose = [slot for slot in slots if place_of(slot.holder, slot.key) not in self._used]
        return [*map(self._image_at, loose), *videos]

    def _image_at(self, slot: Slot) -> Medium:
        self._used.add(place_of(slot.holder, slot.key))
        options = self._options_at(slot.holder, slot.key)
        return Medium("image", (self._size_of(slot.source),), options=options)

    def _videos_at(self, holder: Any, key: Any) -> list[Medium]:
        frames: list[Slot] = []
        files = VideoFiles(self._resolver)
        add_frames(holder, key, files, frames)
        files.add_embedded(holder[key])
        if files.unreachable:
            raise Uncountable("a video is not a local file")
        self._used.update(place_of(slot.holder, slot.key) for slot in frames)
        self._used.update(video.origin for video in files.found)
        options = self._options_at(holder, key)
        if frames:
            sizes = tuple(self._size_of(slot.source) for slot in frames)
            return [Medium("video", sizes, options=options)]
        return [Medium("video", clip=self._shape_of(it), options=options) for it in files.found]

    def _size_of(self, given: Given) -> Size:
        source = self._resolver(given)
        if isinstance(source, str) and not is_data_url(source):
            raise Uncountable("an image is remote, and was not fetched")
        size: Size = self._shape_of(DataUrl(source) if isinstance(source, str) else source)
        return size

    def _options_at(self, holder: Any, key: Any) -> tuple[tuple[str, Any], ...]:
        """They stand beside the source in its part, or in the dict that is the source."""
        options: dict[str, Any] = {}
        for place in (holder, holder[key]):
            if isinstance(place, dict) and place is not self._row:
                options |= {
                    name: place[name] for name in PART_OPTIONS if place.get(name) is not None
                }
        # As JSON, so that a list or a dict in the wrong place can still be hashed.
        return tuple(
            (name, json.dumps(_with_plain_numbers(it), default=str)) for name, it in options.items()
        )

    def _tools(self) -> list[Any] | None:
        holder, _ = place_of_prompt(self._row)
        tools = holder.get("tools")
        try:
            tools = json.loads(tools) if isinstance(tools, str) and tools else tools
        except ValueError:
            raise Uncountable("its tools are not JSON") from None
        return _with_plain_numbers(tools) if isinstance(tools, list) and tools else None


def _place(loose: list[Medium], messages: list[Message], own: Sequence[str]) -> list[Medium]:
    """Put media at their placeholders, or else before the first user's text, as TRL does.

    Returns those for which the text has the model's own placeholders, or no place at all.
    """
    waiting = {kind: [each for each in loose if each.kind == kind] for kind in KINDS}
    for message in messages:
        pieces = [piece for part in message["content"] for piece in _split(part, waiting)]
        message["content"] = pieces
    parts = [part for message in messages for part in message["content"]]
    for message in messages:
        message["content"] = [_filled(part, waiting) for part in message["content"]]
    rest = [medium for kind in KINDS for medium in waiting[kind] if kind not in parts]
    if rest and [each.sizes for each in rest] == [
        it.sizes for it in parts if isinstance(it, Medium)
    ]:
        return []  # the column only repeats what the parts hold
    texts = [part["text"] for part in parts if isinstance(part, dict)]
    users = [message for message in messages if message["role"] == "user"]
    if users and not any(placeholder in text for placeholder in own for text in texts):
        users[0]["content"][:0] = rest
        rest = []
    return rest + [medium for kind in KINDS for medium in waiting[kind] if kind in parts]


def _split(part: Any, loose: dict[Kind, list[Medium]]) -> list[Any]:
    """A text's pieces, with the kind of each placeholder. With no media for it, one is text."""
    if not isinstance(part, dict) or not any(loose.values()):
        return [part]
    pieces: list[Any] = []
    for piece in filter(None, _PLACEHOLDER.split(part["text"])):
        if not _PLACEHOLDER.fullmatch(piece):
            pieces.append({"type": "text", "text": piece})
        elif IMAGE_PLACEHOLDER.fullmatch(piece) and loose["image"]:
            pieces.append("image")
        elif loose["video"]:  # LLaVA writes `<image>` for a video too
            pieces.append("video")
        else:
            pieces.append({"type": "text", "text": piece})
    return pieces


def _filled(part: Any, waiting: dict[Kind, list[Medium]]) -> Any:
    """A placeholder that is left over stays as a part, which the counter then finds."""
    if part not in KINDS:
        return part
    return waiting[part].pop(0) if waiting[part] else {"type": part}


def _with_plain_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_plain_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_plain_numbers, value))
    return json.loads(value.text) if isinstance(value, Number) else value
