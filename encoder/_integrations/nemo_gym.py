"""NeMo Gym's model servers: route by prompt, and keep references from leaving for other hosts."""

import asyncio
import functools
import itertools
import json
import os
import tempfile
from collections import Counter
from types import ModuleType
from typing import Any

import xxhash

from dataurl_cache import _tally
from dataurl_cache._default import figures_of
from dataurl_cache._encoder import Encoder
from dataurl_cache._integrations import CannotPatch, give_up
from dataurl_cache._router import Router
from dataurl_cache._settings import Settings
from dataurl_cache._shapes import fill, image_slots, message_parts
from dataurl_cache._sources import is_reference

_PREPARE = "_preprocess_chat_completion_create_params"
_REPLICA = "dataurl_cache_replica"


def patch(module: ModuleType) -> None:
    """A server's own module runs as `__main__`, so its class is met only as the server starts."""
    base: Any = getattr(module, "SimpleResponsesAPIModel", None)
    if (set_up := getattr(base, "setup_webserver", None)) is None:
        raise CannotPatch("it has no SimpleResponsesAPIModel.setup_webserver.")

    @functools.wraps(set_up)
    def setup_webserver(server: Any, *arguments: Any, **options: Any) -> Any:
        try:
            if not any(kind.__name__ == "VLLMModel" for kind in type(server).__mro__):
                _inline_references()
            elif os.environ.get("DATAURL_CACHE_ROUTE") == "prompt":
                _route_by_prompt(server)
        except Exception as error:
            give_up(f"NeMo Gym's {type(server).__name__}", error)
        return set_up(server, *arguments, **options)

    base.setup_webserver = setup_webserver


def _route_by_prompt(server: Any) -> None:
    from nemo_gym.server_utils import SESSION_ID_KEY

    for name in (_PREPARE, "_clients", "_session_id_to_client"):
        if not hasattr(server, name):
            raise CannotPatch(f"this version has no {name}")
    # The first process makes the file, and uvicorn's workers inherit the variable.
    variable = f"DATAURL_CACHE_ROUTER_{server.config.port}"
    if variable not in os.environ:
        with tempfile.TemporaryFile() as nameless:
            os.environ[variable] = f"/proc/{os.getpid()}/fd/{os.dup(nameless.fileno())}"
    router, prepare = Router(os.environ[variable]), getattr(type(server), _PREPARE)
    done = Counter[str]()
    _tally.took_hold("NeMo Gym", done.copy)

    @functools.wraps(prepare)
    def prepare_and_route(self: Any, request: Any, body_dict: dict[str, Any]) -> Any:
        # The choice goes into the session's cookie, so any worker follows it on later turns.
        session, clients = request.session, self._clients
        if _REPLICA not in session:
            session[_REPLICA] = router.choose(_prompt_of(body_dict["messages"]), len(clients))
            done["sessions routed by prompt"] += 1
        client = clients[session[_REPLICA] % len(clients)]
        self._session_id_to_client[session[SESSION_ID_KEY]] = client
        return prepare(self, request, body_dict)

    setattr(type(server), _PREPARE, prepare_and_route)


def _prompt_of(messages: list[dict[str, Any]]) -> int:
    """A hash of all up to the last user's message, which leaves out the turns of an agent."""
    turns = itertools.dropwhile(lambda message: message.get("role") != "user", reversed(messages))
    return xxhash.xxh3_64_intdigest(json.dumps(list(turns), default=str).encode())


def _inline_references() -> None:
    """Any model server but vLLM's sends its requests to a provider, which cannot read our files."""
    if Settings.load().send != "reference":
        return
    from nemo_gym.openai_utils import NeMoGymAsyncOpenAI

    encoder = Encoder(send="inline")
    _tally.took_hold("NeMo Gym", lambda: figures_of(encoder))
    for method, field in (("create_chat_completion", "messages"), ("create_response", "input")):
        sending = _sending_inline(getattr(NeMoGymAsyncOpenAI, method), field, encoder)
        setattr(NeMoGymAsyncOpenAI, method, sending)


def _sending_inline(send: Any, field: str, encoder: Encoder) -> Any:
    @functools.wraps(send)
    async def send_inline(client: Any, **body: Any) -> Any:
        messages = body[field] if isinstance(body.get(field), list) else []
        slots = [slot for slot in image_slots(message_parts(messages)) if is_reference(slot[2])]
        urls = await asyncio.to_thread(lambda: encoder.encode_many(str(slot[2]) for slot in slots))
        for slot, url in zip(slots, urls, strict=True):
            fill([slot], url, keep_shape=True)
        return await send(client, **body)

    return send_inline
