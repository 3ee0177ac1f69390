"""A cached, content-addressed encoder of local images to base64 data URLs."""

import os

if not hasattr(os, "register_at_fork"):
    raise ImportError("dataurl-cache does not support Windows. Use Linux, for example under WSL.")

from dataurl_cache._encoder import Encoder, default_encoder
from dataurl_cache._settings import NEMO_GYM_IMAGE_ENCODE_MAX_WORKERS
from dataurl_cache._stats import Stats
from dataurl_cache.tools.run.programs.nemo_rl import (
    encode_images_in_examples,
    normalize_media_in_examples,
    patch_nemo_rl,
)

__all__ = [
    "NEMO_GYM_IMAGE_ENCODE_MAX_WORKERS",
    "Encoder",
    "Stats",
    "default_encoder",
    "encode_images_in_examples",
    "normalize_media_in_examples",
    "patch_nemo_rl",
]
