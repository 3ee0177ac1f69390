"""Send the data URL in place of a reference, to a server that cannot read our files."""

import asyncio
import copy
import functools
from typing import Any

from dataurl_cache._encoder import Encoder, encoder_for
from dataurl_cache._integrations import falling_back, nothing, tell
from dataurl_cache._shapes import Slot, fill, image_slots, message_parts
from dataurl_cache._sources import is_reference, redacted

_METHODS = ("create_chat_completion", "create_response", "create_tokenize")
_FIELDS = ("messages", "input")
_TOO_LONG = (b"context length", b"max_tokens")  # as Gym itself tells such an answer
_REFUSED = (
    "{} refused a reference, so it is sent data URLs from now on. Start it under `dataurl-cache "
    "run --send reference` with the same cache directory, and mount that on its node."
)

Body = dict[str, Any]


def guard_references(client_class: Any, *, is_vllm: bool) -> None:
    """A vLLM is sent references until it refuses one. A provider is never sent any."""
    refusing: set[str] = set()
    encoder = functools.cache(lambda: encoder_for("NeMo Gym", send="inline"))
    find = falling_back("NeMo Gym", _references_in, nothing)
    inline = falling_back("NeMo Gym", lambda body: _inlined(body, encoder()), lambda body: body)

    def guarded(send: Any) -> Any:
        @functools.wraps(send)
        async def guarded_send(client: Any, **body: Any) -> Any:
            if not find(body):
                return await send(client, **body)
            server = str(getattr(client, "base_url", "a server"))
            if is_vllm and server not in refusing:
                try:
                    return await send(client, **body)
                except Exception as error:
                    if not _may_be_a_refusal(error):
                        raise
            answer = await send(client, **await asyncio.to_thread(inline, body))
            if is_vllm and server not in refusing:
                refusing.add(server)
                tell(_REFUSED.format(redacted(server)))
            return answer

        return guarded_send

    for method in _METHODS:
        if hasattr(client_class, method):
            setattr(client_class, method, guarded(getattr(client_class, method)))


def _may_be_a_refusal(error: Exception) -> bool:
    """Versions of vLLM answer 400 or 500, and some do not say why."""
    answer = getattr(error, "response_content", b"")
    is_an_answer = isinstance(getattr(error, "status", None), int)
    return is_an_answer and not any(words in answer for words in _TOO_LONG)


def _references_in(body: Body) -> list[Slot]:
    messages = [each for key in _FIELDS if isinstance(body.get(key), list) for each in body[key]]
    return [slot for slot in image_slots(message_parts(messages)) if is_reference(slot[2])]


def _inlined(body: Body, encoder: Encoder) -> Body:
    slots = _references_in(body := copy.deepcopy(body))
    for slot, url in zip(slots, encoder.encode_many([str(slot[2]) for slot in slots]), strict=True):
        fill([slot], url, keep_shape=True)
    return body
