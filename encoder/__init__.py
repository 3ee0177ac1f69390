"""A cached, content-addressed encoder of local images to base64 data URLs.

Each name is loaded at its first use, so that importing a part of this package loads no more.
"""

import os
from typing import TYPE_CHECKING

if not hasattr(os, "register_at_fork"):
    raise ImportError("dataurl-cache does not support Windows. Use Linux, for example under WSL.")

from dataurl_cache.cache.imports import import_between_forks as _import

__all__ = [
    "NEMO_GYM_IMAGE_ENCODE_MAX_WORKERS",
    "Encoder",
    "Stats",
    "default_encoder",
    "encode_images_in_examples",
    "normalize_media_in_examples",
    "patch_nemo_rl",
]

if TYPE_CHECKING:
    from dataurl_cache._drop_in import encode_images_in_examples, normalize_media_in_examples
    from dataurl_cache._encoder import Encoder, default_encoder
    from dataurl_cache._settings import NEMO_GYM_IMAGE_ENCODE_MAX_WORKERS
    from dataurl_cache._stats import Stats
else:
    _HOMES = {
        "NEMO_GYM_IMAGE_ENCODE_MAX_WORKERS": "_settings",
        "Encoder": "_encoder",
        "Stats": "_stats",
        "default_encoder": "_encoder",
        "encode_images_in_examples": "_drop_in",
        "normalize_media_in_examples": "_drop_in",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(_import(f"{__name__}.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


def patch_nemo_rl() -> list[str]:
    """Make NeMo RL call our functions. Call it before its actors are created.

    Returns the dotted names patched, and raises `RuntimeError` if there were none.
    """
    patched: list[str] = _import("dataurl_cache.tools.run.programs.nemo_rl").patch_now()
    return patched
