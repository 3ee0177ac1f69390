"""NeMo Gym's model servers: route by prompt, and let no reference fail a request."""

import functools
import os
from types import ModuleType
from typing import Any

from dataurl_cache import _tally
from dataurl_cache._integrations import CannotPatch, give_up
from dataurl_cache._integrations.nemo_gym.references import guard_references
from dataurl_cache._integrations.nemo_gym.routing import route_by_prompt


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
        route_by_prompt(server, NeMoGymAsyncOpenAI)
    _tally.add("NeMo Gym", {})
