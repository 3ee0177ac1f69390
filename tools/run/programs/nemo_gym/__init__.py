"""NeMo Gym's model servers: route by prompt, and let no reference fail a request."""

import itertools
import json
import os
import tempfile
from types import ModuleType
from typing import Any

import xxhash

from dataurl_cache.cache.interruptions import raise_if_interruption
from dataurl_cache.tools.run import tally, unused_settings
from dataurl_cache.tools.run.hook.dataurl_cache_messages import give_up
from dataurl_cache.tools.run.patching import CannotPatch, Original, install, tolerating
from dataurl_cache.tools.run.programs.nemo_gym.refusals import guard_references
from dataurl_cache.tools.run.programs.nemo_gym.router import Router

_PROGRAM = "NeMo Gym"
_PREPARE = "_preprocess_chat_completion_create_params"
_REPLICA = "dataurl_cache_replica"
_ONE_REPLICA = (
    "--route prompt does nothing, because Gym sees only one server. If that is NeMo RL's router "
    "(async_rl.generation_router.enabled), turn it off to route by prompt."
)


def patch(module: ModuleType) -> None:
    """A server's own module runs as `__main__`, so its class is met only as the server starts."""
    base: Any = getattr(module, "SimpleResponsesAPIModel", None)
    if not hasattr(base, "setup_webserver"):
        raise CannotPatch("it has no SimpleResponsesAPIModel.setup_webserver.")
    install(_PROGRAM, base, "setup_webserver", _set_up)


def _set_up(original: Original, server: Any, *more: Any, **options: Any) -> Any:
    try:
        _patch_server(server)
    except Exception as error:
        raise_if_interruption(error)
        give_up(f"NeMo Gym's {type(server).__name__}", error)
    return original()


def _patch_server(server: Any) -> None:
    from nemo_gym.openai_utils import NeMoGymAsyncOpenAI

    is_vllm = any(kind.__name__ == "VLLMModel" for kind in type(server).__mro__)
    guard_references(NeMoGymAsyncOpenAI, is_vllm=is_vllm)
    if is_vllm and os.environ.get("DATAURL_CACHE_ROUTE") == "prompt":
        _route_by_prompt(server, NeMoGymAsyncOpenAI)
    tally.note_patched(_PROGRAM)


def _route_by_prompt(server: Any, client_class: Any) -> None:
    """Have the server ask the router, and tell the router which requests are under way."""
    from nemo_gym.server_utils import SESSION_ID_KEY

    for name in (_PREPARE, "_clients", "_session_id_to_client"):
        if not hasattr(server, name):
            raise CannotPatch(f"this version has no {name}")
    if len(server._clients) < 2:
        tally.announce(_ONE_REPLICA)
        return
    router = _router_of(server)

    def route(original: Original, self: Any, request: Any, body_dict: dict[str, Any]) -> Any:
        # The choice goes into the session's cookie, so any worker follows it on later turns.
        session = request.session
        clients = self._clients
        if _REPLICA not in session:
            session[_REPLICA] = router.choose(_prompt_of(body_dict["messages"]), len(clients))
            tally.add(_PROGRAM, {"sessions routed by prompt": 1})
            tally.add(tally.SETTINGS, {unused_settings.ROUTE: 1})
        client = clients[session[_REPLICA] % len(clients)]
        self._session_id_to_client[session[SESSION_ID_KEY]] = client
        return original()

    def add_load(client: Any, requests: int) -> None:
        with tolerating(_PROGRAM):
            for replica, each in enumerate(server._clients):
                if each is client:
                    router.add_load(replica, requests)

    async def count_load(original: Original, client: Any, /, *more: Any, **body: Any) -> Any:
        add_load(client, 1)
        try:
            return await original()
        finally:
            add_load(client, -1)

    install(_PROGRAM, type(server), _PREPARE, route)
    install(_PROGRAM, client_class, "create_chat_completion", count_load)


def _router_of(server: Any) -> Router:
    """The first process makes the file, and uvicorn's workers inherit the variable."""
    variable = f"DATAURL_CACHE_ROUTER_{server.config.port}"
    if variable not in os.environ:
        with tempfile.TemporaryFile() as nameless:
            os.environ[variable] = f"/proc/{os.getpid()}/fd/{os.dup(nameless.fileno())}"
    return Router(os.environ[variable])


def _prompt_of(messages: list[dict[str, Any]]) -> int:
    """A hash of all up to the last user's message, which leaves out the turns of an agent."""
    turns = itertools.dropwhile(lambda message: message.get("role") != "user", reversed(messages))
    return xxhash.xxh3_64_intdigest(json.dumps(list(turns), default=str).encode())
