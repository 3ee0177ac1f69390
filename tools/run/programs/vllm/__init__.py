"""vLLM's front end: requests share the decode of an image or a video, and the processor's work.

vLLM still fetches and checks each request's image. Only then are the bytes looked up here, so a
request never gets what it could not have read, or what a file used to hold.
"""

import functools
import os
from types import ModuleType

from dataurl_cache.cache.interruptions import raise_if_interruption
from dataurl_cache.tools.run import tally
from dataurl_cache.tools.run.hook.dataurl_cache_messages import give_up
from dataurl_cache.tools.run.programs.vllm.connector import share_decodes
from dataurl_cache.tools.run.programs.vllm.processor import share_processing

_is_under_run = False


def patch(module: ModuleType) -> None:
    """Only the hook calls this, so without `run` the plugin does nothing."""
    global _is_under_run
    _is_under_run = True
    if "dataurl_cache" not in os.environ.get("VLLM_PLUGINS", "dataurl_cache").split(","):
        give_up("vLLM", "VLLM_PLUGINS does not list dataurl_cache")


def register() -> None:
    """The plugin's entry point."""
    if _is_under_run:
        _install()


@functools.cache
def _install() -> None:
    for part, share in (("vLLM", share_decodes), ("vLLM's processor", share_processing)):
        try:
            share()
        except Exception as error:
            raise_if_interruption(error)
            give_up(part, error)
            return
        tally.note_patched("vLLM")
