"""Send the data URL in place of a reference, to a server that cannot read our files."""

import asyncio
import copy
import functools
import re
from typing import Any

from dataurl_cache._encoder import Encoder, encoder_for
from dataurl_cache._shapes import fill
from dataurl_cache._shapes.layouts import Slot
from dataurl_cache._shapes.parts import image_slots, message_parts
from dataurl_cache._sources.encoded import is_reference
from dataurl_cache._sources.urls import redacted
from dataurl_cache.cache import clock
from dataurl_cache.tools.run.programs import falling_back, nothing, tell

_METHODS = ("create_chat_completion", "create_response", "create_tokenize")
_FIELDS = ("messages", "input")
_TOO_LONG = (b"context length", b"max_tokens")  # Gym knows an overlong prompt by these words
_ABOUT_A_FILE = re.compile(rb"file:|local.(file|media)|no such file|/v1/images/", re.IGNORECASE)
_PAUSE = 600  # seconds
_REFUSED = (
    "{} refused a reference, so it is sent data URLs, and a reference again every ten minutes. A "
    "vLLM must run under `dataurl-cache run --send reference`, with the cache directory mounted at "
    "the same path. For a server that reads no files, such as Megatron's, use `--send inline`."
)

Body = dict[str, Any]


class _Server:
    """What one server has shown of its taking references."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._paused_until = 0.0
        self.is_suspect = False
        """Whether a reference has just failed for no stated reason, where a data URL did not."""

    def may_be_sent_one(self) -> bool:
        return clock.now() >= self._paused_until

    def note_refusal(self) -> None:
        self._paused_until, self.is_suspect = clock.now() + _PAUSE, False
        tell(_REFUSED.format(redacted(self._address)), once=self._address)


def guard_references(client_class: Any, *, is_vllm: bool) -> None:
    """A provider is never sent a reference. A request that may have failed on one is sent again."""
    server_at = functools.cache(_Server)
    encoder = functools.cache(lambda: encoder_for("NeMo Gym", send="inline"))
    find = falling_back("NeMo Gym", _references_in, nothing)
    inline = falling_back("NeMo Gym", lambda body: _inlined(body, encoder()), lambda body: body)

    def guarded(send: Any) -> Any:
        @functools.wraps(send)
        async def guarded_send(client: Any, **body: Any) -> Any:
            if not find(body):
                return await send(client, **body)
            server = server_at(str(getattr(client, "base_url", "a server")))
            if not (is_vllm and server.may_be_sent_one()):
                return await send(client, **await asyncio.to_thread(inline, body))
            was_suspect = server.is_suspect
            try:
                answer = await send(client, **body)
            except Exception as error:
                if not _may_be_a_refusal(error):
                    raise
                names_it = _ABOUT_A_FILE.search(getattr(error, "response_content", b""))
            else:
                server.is_suspect = False
                return answer
            answer = await send(client, **await asyncio.to_thread(inline, body))
            # Some versions of vLLM give no reason. That counts only if it happens again, to a
            # request that was sent after the server had proved healthy.
            if names_it or was_suspect:
                server.note_refusal()
            else:
                server.is_suspect = True
            return answer

        return guarded_send

    for method in _METHODS:
        if hasattr(client_class, method):
            setattr(client_class, method, guarded(getattr(client_class, method)))


def _may_be_a_refusal(error: Exception) -> bool:
    """Any other status, such as the 409 of a router without a backend, is not about the request."""
    answer = getattr(error, "response_content", b"")
    is_about_the_request = getattr(error, "status", None) in (400, 403, 404, 415, 422, 500)
    return is_about_the_request and not any(words in answer for words in _TOO_LONG)


def _references_in(body: Body) -> list[Slot]:
    messages = [each for key in _FIELDS if isinstance(body.get(key), list) for each in body[key]]
    return [slot for slot in image_slots(message_parts(messages)) if is_reference(slot[2])]


def _inlined(body: Body, encoder: Encoder) -> Body:
    slots = _references_in(body := copy.deepcopy(body))
    for slot, url in zip(slots, encoder.encode_many([str(slot[2]) for slot in slots]), strict=True):
        fill([slot], url, keep_shape=True)
    return body
