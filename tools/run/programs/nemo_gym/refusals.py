"""Send the data URL in place of a reference, to a server that cannot read our files."""

import asyncio
import copy
import functools
import re
from typing import Any

from dataurl_cache._encoder import Encoder
from dataurl_cache._shapes import fill
from dataurl_cache._shapes.layouts import Slot
from dataurl_cache._shapes.parts import image_slots, message_parts
from dataurl_cache._sources.encoded import is_reference
from dataurl_cache._sources.urls import redacted
from dataurl_cache.cache import clock
from dataurl_cache.tools.run import tally
from dataurl_cache.tools.run.patching import Original, install, tolerating
from dataurl_cache.tools.run.programs.encoder import encoder_for

_PROGRAM = "NeMo Gym"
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
        self._paused_until = clock.now() + _PAUSE
        self.is_suspect = False
        tally.announce(_REFUSED.format(redacted(self._address)), kind=self._address)


_server_at = functools.cache(_Server)


@functools.cache
def _encoder() -> Encoder:
    return encoder_for(_PROGRAM, send="inline")


def guard_references(client_class: Any, *, is_vllm: bool) -> None:
    """A provider is never sent a reference. A request that may have failed on one is sent again."""
    for method in _METHODS:
        if hasattr(client_class, method):
            install(_PROGRAM, client_class, method, functools.partial(_send, is_vllm))


async def _send(is_vllm: bool, original: Original, client: Any, /, **body: Any) -> Any:
    async def send_inlined() -> Any:
        return await original.function(client, **await asyncio.to_thread(_inlined, body))

    if not _has_references(body):
        return await original()
    server = _server_at(str(getattr(client, "base_url", "a server")))
    if not (is_vllm and server.may_be_sent_one()):
        return await send_inlined()
    was_suspect = server.is_suspect
    try:
        answer = await original()
    except Exception as error:
        if not _may_be_a_refusal(error):
            raise
        names_a_file = _ABOUT_A_FILE.search(getattr(error, "response_content", b""))
    else:
        server.is_suspect = False
        return answer
    answer = await send_inlined()
    # Some versions of vLLM give no reason. That counts only if it happens again, to a request that
    # was sent after the server had proved healthy.
    if names_a_file or was_suspect:
        server.note_refusal()
    else:
        server.is_suspect = True
    return answer


def _may_be_a_refusal(error: Exception) -> bool:
    """Any other status, such as the 409 of a router without a backend, is not about the request."""
    answer = getattr(error, "response_content", b"")
    is_about_the_request = getattr(error, "status", None) in (400, 403, 404, 415, 422, 500)
    return is_about_the_request and not any(words in answer for words in _TOO_LONG)


def _has_references(body: Body) -> bool:
    with tolerating(_PROGRAM):
        return bool(_references_in(body))
    return False


def _references_in(body: Body) -> list[Slot]:
    messages = [each for key in _FIELDS if isinstance(body.get(key), list) for each in body[key]]
    return [slot for slot in image_slots(message_parts(messages)) if is_reference(slot.source)]


def _inlined(body: Body) -> Body:
    with tolerating(_PROGRAM):
        inlined = copy.deepcopy(body)
        slots = _references_in(inlined)
        urls = _encoder().encode_many([str(slot.source) for slot in slots])
        for slot, url in zip(slots, urls, strict=True):
            fill([slot], url, keep_shape=True)
        return inlined
    return body
