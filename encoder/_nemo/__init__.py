"""NeMo RL's two functions, cached, and the patch that puts them in place of its own."""

import importlib
from collections.abc import Callable
from typing import Any

from dataurl_cache._encoder import Encoder, Payload
from dataurl_cache._nemo.media import normalize
from dataurl_cache.cache.trouble import log

_CALLER = "nemo_rl.environments.nemo_gym"
_DEFINERS = ("nemo_rl.data.multimodal_utils", "nemo_rl.environments.nemo_gym_multimodal")

_default: Encoder | None = None


def default_encoder() -> Encoder:
    """This process's shared `Encoder`, made from the environment at first use."""
    global _default
    made = _default or Encoder()
    _default = _default or made  # another thread may have been quicker
    return _default


def encode_images_in_examples(nemo_gym_examples: Payload) -> Payload:
    """Replace every local image in the rows by its data URL, in place, and return the rows."""
    return default_encoder().encode_examples(nemo_gym_examples)


def normalize_media_in_examples(nemo_gym_examples: Payload) -> Payload:
    """Also inline local videos, and give every image and video part its canonical form."""
    normalize(list(nemo_gym_examples), default_encoder())
    return nemo_gym_examples


def patch_nemo_rl() -> list[str]:
    """Make NeMo RL call our functions. Call it before its actors are created.

    Ray pickles the actor's class by value. So in the driver, only a patch of the name that
    `nemo_gym` imported reaches the actor; in a worker, only a patch of the defining module does.

    Returns the dotted names patched, and raises `RuntimeError` if there were none.
    """
    functions: list[Callable[[Any], Any]] = [encode_images_in_examples, normalize_media_in_examples]
    patched, failures = [], {}
    for name in (*_DEFINERS, _CALLER):
        try:
            module = importlib.import_module(name)
        except ImportError as error:
            failures[name] = error
            continue
        for function in functions:
            if hasattr(module, function.__name__):
                setattr(module, function.__name__, function)
                patched.append(f"{name}.{function.__name__}")
    cause = failures.get(_CALLER)
    if not patched:
        raise RuntimeError(
            "nothing was patched: no encode_images_in_examples or normalize_media_in_examples "
            f"was found in nemo_rl ({cause or 'is this release supported?'})"
        ) from cause
    if cause:
        log.warning("%s cannot be imported (%s), so its actors are not patched", _CALLER, cause)
    return patched
