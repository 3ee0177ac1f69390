"""Any row that we know, as Chat Completions messages whose parts still name their sources."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from dataurl_cache._shapes import gemini_messages, is_gym_row, message_slots
from dataurl_cache._shapes.holders import fields_of
from dataurl_cache._shapes.layouts import (
    COLUMNS,
    GYM_MESSAGES,
    IMAGE_PARTS,
    IMAGE_PLACEHOLDER,
    OTHER_MESSAGES,
    PARTS,
    TEXT_COLUMNS,
    VIDEO_COLUMNS,
    Slot,
)
from dataurl_cache._shapes.parts import add_cells, image_slots

_PLACES = (*GYM_MESSAGES, *OTHER_MESSAGES, *((each,) for each in TEXT_COLUMNS))
_SYSTEM_KEYS = ("instructions", "system", "system_instruction", "systemInstruction")
_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant"}
_KEPT_KEYS = ("name", "tool_calls", "tool_call_id", "refusal")
_TEXT_PARTS = (None, "text", "input_text", "output_text")
_KEPT_PARTS = ("input_audio", "file", "refusal")

Message = dict[str, Any]
Convert = Callable[[Any], Any]


def messages_of(row: Mapping[str, Any]) -> list[Message]:
    """New Chat Completions messages for a row. What they cannot hold is a `ValueError`."""
    if any(_is_filled(row.get(column)) for column in VIDEO_COLUMNS):
        raise ValueError("the row has a video, for which Chat Completions has no form")
    messages = conversation_of(row, chat_part)
    cells: list[Slot] = []
    for column in () if is_gym_row(row) else filter(row.__contains__, COLUMNS):
        add_cells(row, column, cells)
    _put_images_at_placeholders([_image_part(cell.source) for cell in cells], messages)
    for message in messages:
        message["content"] = _simplest(message["content"])
    return messages


def conversation_of(row: Mapping[str, Any], convert: Convert) -> list[Message]:
    """A row's messages, each with a list of parts that have been through `convert`."""
    messages: list[Message] = []
    for turn in _turns_in(*place_of_prompt(row)):
        _add_turn(fields_of(turn), convert, messages)
    return messages


def place_of_prompt(row: Mapping[str, Any]) -> tuple[Any, str]:
    """What holds the row's messages or its prompt, and under which key."""
    for *way, key in _PLACES:
        holder: Any = row
        for step in way:
            holder = fields_of(holder.get(step))
        if _is_filled(holder.get(key)):
            return holder, key
    raise ValueError(f"the row has no messages and no prompt; its keys are {list(row)}")


def _turns_in(holder: Any, key: str) -> list[Any]:
    system = [holder.get(each) for each in _SYSTEM_KEYS if _is_filled(holder.get(each))]
    first = [{"role": "system", "content": fields_of(each).get("parts") or each} for each in system]
    turns = holder.get(key)
    if isinstance(turns, str):
        return [*first, {"content": turns}]
    if key == "contents":
        return [*first, *gemini_messages(turns)]
    if isinstance(turns, Mapping):
        return [*first, turns]
    return [*first, *turns]


def _add_turn(turn: Any, convert: Convert, messages: list[Message]) -> None:
    """A turn is a message of any provider's, or an item of the Responses API."""
    kind = turn.get("type")
    if kind == "function_call":
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant", "content": []})
        function = {"name": turn.get("name"), "arguments": turn.get("arguments")}
        call = {"id": turn.get("call_id"), "type": "function", "function": function}
        messages[-1]["tool_calls"] = [*messages[-1].get("tool_calls", ()), call]
    elif kind == "function_call_output":
        content = list(map(convert, _parts_in(turn.get("output"))))
        messages.append({"role": "tool", "tool_call_id": turn.get("call_id"), "content": content})
    elif kind in (None, "message"):
        role = turn.get("role") or turn.get("from") or "user"
        contents = [each for key in PARTS if (each := turn.get(key)) is not None]
        kept = {key: turn.get(key) for key in _KEPT_KEYS if turn.get(key) is not None}
        if not (contents or kept):
            raise ValueError("a message has no content")
        ollamas = message_slots([{"images": turn.get("images")}], lambda text: [])
        parts = [
            *(_image_part(slot.source) for slot in ollamas),
            *_parts_in(contents[0] if contents else []),
        ]
        content = list(map(convert, parts))
        messages.append({"role": _ROLES.get(role, role), "content": content, **kept})
    elif kind != "reasoning":  # Chat Completions does not send reasoning back
        raise ValueError(f"Chat Completions has no form for an item of the type {kind!r}")


def _parts_in(content: Any) -> list[Any]:
    return [content] if isinstance(content, str | Mapping) else list(content)


def chat_part(part: Any) -> Any:
    """The Chat Completions form of a part, or None for a placeholder."""
    if isinstance(part, str):
        return _text_part(part)
    fields = fields_of(part)
    kind = fields.get("type")
    if kind in _TEXT_PARTS:
        for key in ("text", "content", "value"):
            if isinstance(fields.get(key), str):
                return _text_part(fields.get(key))
    if kind in _KEPT_PARTS:
        return dict(part)
    is_image = kind is None or "image" in kind or kind in IMAGE_PARTS
    if is_image and (slots := image_slots([part])):
        detail = fields.get("detail") or fields_of(fields.get("image_url")).get("detail")
        return _image_part(slots[0].source, detail)
    if kind in IMAGE_PARTS and not fields.get("file_id"):
        return None
    raise ValueError(f"Chat Completions has no form for this part of the type {kind!r}")


def _put_images_at_placeholders(images: list[Any], messages: list[Message]) -> None:
    """Without any placeholder, images go before the text of the first user's message, as in TRL."""
    has_own = any(part and "image_url" in part for each in messages for part in each["content"])
    for message in messages if images or not has_own else ():
        message["content"] = [piece for part in message["content"] for piece in _split(part)]
    placeholders = [
        (each["content"], n)
        for each in messages
        for n, part in enumerate(each["content"])
        if not part
    ]
    users = [message for message in messages if message["role"] == "user"]
    if not placeholders and users:
        users[0]["content"][:0] = images
    elif len(placeholders) != len(images):
        raise ValueError(
            f"the row has {len(placeholders)} placeholders for images, but {len(images)} images"
        )
    for (parts, index), image in zip(placeholders, images, strict=False):
        parts[index] = image


def _split(part: Any) -> Iterator[Any]:
    """A text's pieces, with None for each placeholder."""
    if not part or not IMAGE_PLACEHOLDER.search(part.get("text", "")):
        yield part
        return
    for index, text in enumerate(IMAGE_PLACEHOLDER.split(part["text"])):
        if index:
            yield None
        if text:
            yield _text_part(text)


def _simplest(parts: list[Any]) -> Any:
    return parts[0]["text"] if len(parts) == 1 and "text" in parts[0] else parts or None


def _text_part(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def _image_part(source: object, detail: object = None) -> dict[str, Any]:
    return {
        "type": "image_url",
        "image_url": {"url": source} | ({"detail": detail} if detail else {}),
    }


def _is_filled(value: Any) -> bool:
    return value is not None and (not hasattr(value, "__len__") or len(value) > 0)
