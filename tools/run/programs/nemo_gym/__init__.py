"""NeMo Gym's model servers: route by prompt, and let no reference fail a request."""

import functools
import itertools
import json
import os
import tempfile
from types import ModuleType
from typing import Any

import xxhash

from dataurl_cache.tools.run import tally
from dataurl_cache.tools.run.programs import CannotPatch, falling_back, give_up, nothing, tell
from dataurl_cache.tools.run.programs.nemo_gym.refusals import guard_references
from dataurl_cache.tools.run.programs.nemo_gym.router import Router

_PREPARE = "_preprocess_chat_completion_create_params"
_REPLICA = "dataurl_cache_replica"
_ONE_REPLICA = (
    "--route prompt does nothing, because Gym sees only one server. If that is NeMo RL's router "
    "(async_rl.generation_router.enabled), turn it off to route by prompt."
)


def patch(module: ModuleType) -> None:
    """A server's own module runs as `__main__`, so its class is met only as the server starts."""
    base: Any = getattr(module, "SimpleResponsesAPIModel", None)
    if (set_up := getattr(base, "setup_webserver", None)) is None:
        raise CannotPatch("it has no SimpleResponsesAPIModel.setup_webserver.")

    @functools.wraps(set_up)
    def setup_webserver(server: Any, *arguments: Any, **options: Any) -> Any:
        try:
            _patch_server(server)
        except Exception as error:
            give_up(f"NeMo Gym's {type(server).__name__}", error)
        return set_up(server, *arguments, **options)

    base.setup_webserver = setup_webserver


def _patch_server(server: Any) -> None:
    from nemo_gym.openai_utils import NeMoGymAsyncOpenAI

    is_vllm = any(kind.__name__ == "VLLMModel" for kind in type(server).__mro__)
    guard_references(NeMoGymAsyncOpenAI, is_vllm=is_vllm)
    if is_vllm and os.environ.get("DATAURL_CACHE_ROUTE") == "prompt":
        _route_by_prompt(server, NeMoGymAsyncOpenAI)
    tally.add("NeMo Gym", {})


def _route_by_prompt(server: Any, client_class: Any) -> None:
    """Have the server ask the router, and tell the router which requests are under way."""
    from nemo_gym.server_utils import SESSION_ID_KEY

    for name in (_PREPARE, "_clients", "_session_id_to_client"):
        if not hasattr(server, name):
            raise CannotPatch(f"this version has no {name}")
    if len(server._clients) < 2:
        tell(_ONE_REPLICA)
        return
    router = _router_of(server)
    prepare, send = getattr(type(server), _PREPARE), client_class.create_chat_completion

    def route(self: Any, request: Any, body_dict: dict[str, Any]) -> None:
        # The choice goes into the session's cookie, so any worker follows it on later turns.
        session, clients = request.session, self._clients
        if _REPLICA not in session:
            session[_REPLICA] = router.choose(_prompt_of(body_dict["messages"]), len(clients))
            tally.add("NeMo Gym", {"sessions routed by prompt": 1})
        client = clients[session[_REPLICA] % len(clients)]
        self._session_id_to_client[session[SESSION_ID_KEY]] = client

    def begin(client: Any) -> int | None:
        replica = next((n for n, each in enumerate(server._clients) if each is client), None)
        if replica is not None:
            router.add_load(replica, 1)
        return replica

    try_routing, try_beginning, try_adding = (
        falling_back("NeMo Gym", step, nothing) for step in (route, begin, router.add_load)
    )

    @functools.wraps(prepare)
    def route_and_prepare(*arguments: Any, **options: Any) -> Any:
        try_routing(*arguments, **options)
        return prepare(*arguments, **options)

    @functools.wraps(send)
    async def count_and_send(client: Any, *arguments: Any, **body: Any) -> Any:
        replica = try_beginning(client)
        try:
            return await send(client, *arguments, **body)
        finally:
            if replica is not None:
                try_adding(replica, -1)

    setattr(type(server), _PREPARE, route_and_prepare)
    client_class.create_chat_completion = count_and_send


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
