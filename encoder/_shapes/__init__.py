"""The walk that finds the images of rows, by the table in `layouts`.

The walk goes from rows to messages, to parts, to slots. Each step takes the whole batch, because a
function call for every row would be most of what a memory hit costs. It does no I/O itself.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dataurl_cache._imaging.sniffing import VIDEO_EXTENSIONS
from dataurl_cache._shapes.holders import Attributes, Base64Holder, fields_of, place_of
from dataurl_cache._shapes.layouts import (
    COLUMNS,
    GYM_MESSAGES,
    GYM_PARTS,
    OTHER_MESSAGES,
    PARTS,
    SEQUENCES,
    FramesIn,
    Keys,
    Slot,
)
from dataurl_cache._shapes.parts import add_cells, add_frames, image_slots, message_parts, places_in
from dataurl_cache._sources import as_given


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
                add_frames(row, "video", frames_in, slots)
            if isinstance(row.get("videos"), SEQUENCES):
                for videos, index in places_in(row, "videos"):
                    add_frames(videos, index, frames_in, slots)
            elif "videos" in row:
                add_frames(row, "videos", frames_in, slots)
    if fields:
        in_fields = [slot for row in rows for slot in _field_slots(row, fields, frames_in)]
        named = {place_of(slot.holder, slot.key): slot for slot in in_fields}
        places = {place_of(slot.holder, slot.key) for slot in slots}
        slots += [slot for place, slot in named.items() if place not in places]
    return slots


def message_slots(messages: list[Any], frames_in: FramesIn) -> list[Slot]:
    slots = image_slots(message_parts(messages), frames_in)
    for message in messages:
        message = fields_of(message)
        if isinstance(message.get("images"), SEQUENCES):
            _add_ollama(message, slots)
    return slots


def _add_ollama(message: Any, slots: list[Slot]) -> None:
    """Its images must be bare base64, so a data URL loses its prefix."""
    place: Any
    key: Any
    for place, key in places_in(message, "images"):
        if type(place[key]).__name__ == "Image" and hasattr(place[key], "value"):  # Ollama's class
            place = Attributes(place[key])
            key = "value"
        given = as_given(place[key])
        if isinstance(given, str) and given.startswith("data:image/"):
            given = given.partition(",")[2].strip()
        if given:
            slots.append(Slot(Base64Holder(place), key, given))


def _field_slots(row: object, fields: Iterable[str], frames_in: FramesIn) -> list[Slot]:
    """The images at these places, such as `views.front`. A list on the way is gone through."""
    slots: list[Slot] = []
    stack = [(row, field) for field in fields]
    for value, field in stack:
        if isinstance(value, SEQUENCES):
            stack += [(item, field) for item in value]
        elif isinstance(value, dict) and (own := _slots_of_part(value, field)):
            slots += own
        elif isinstance(value, Mapping) and field in value:  # a key may have dots in it
            add_cells(value, field, slots)
        elif isinstance(value, Mapping):
            dots = [index for index, character in enumerate(field) if character == "."]
            stack += [(value.get(field[:dot]), field[dot + 1 :]) for dot in dots]
    images = []
    for slot in slots:
        if isinstance(slot.source, str) and slot.source.lower().endswith(VIDEO_EXTENSIONS):
            frames_in(slot.source)
        else:
            images.append(slot)
    return images


def _slots_of_part(part: dict[str, Any], field: str) -> list[Slot]:
    """A part keeps its own form, even where only a field leads to it."""
    return [slot for slot in image_slots([part]) if slot.key == field.partition(".")[0]]


def is_gym_row(row: object) -> bool:
    return _add_messages_at(GYM_MESSAGES, row, [])


def fill(slots: Iterable[Slot], url: object, *, keep_shape: bool) -> None:
    """Write one URL in these places. With `keep_shape`, a source in a dict stays in one."""
    for holder, key, _, keep_dict in slots:
        if keep_shape and keep_dict and isinstance(old := holder[key], dict):
            holder[key] = {k: old[k] for k in old if k not in ("path", "bytes")} | {"url": url}
        else:
            holder[key] = url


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
            elif isinstance(value, SEQUENCES):
                messages.extend(value)
    return found


def gemini_messages(contents: Any) -> list[Any]:
    """Gemini takes messages or bare parts, and a single one of either."""
    items = list(contents) if isinstance(contents, SEQUENCES) else [contents]
    are_messages = any(fields_of(each).get(key) is not None for each in items for key in PARTS)
    return items if are_messages else [{"parts": items}]


def request_in(row: Any) -> str | None:
    """In a line of a batch file, the key of the request. All else there is only its envelope."""
    paths = (path for path in OTHER_MESSAGES if len(path) > 1 and type(row) is dict)
    return next(
        (key for key, inner in paths if type(row.get(key)) is dict and inner in row[key]), None
    )
