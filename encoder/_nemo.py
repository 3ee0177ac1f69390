"""The names by which pickles from release 0.1 know our functions. Nothing else uses them."""

import sys

from dataurl_cache._default import default_encoder
from dataurl_cache._integrations import nemo_rl
from dataurl_cache._integrations.nemo_rl import (
    encode_images_in_examples,
    normalize_media_in_examples,
    patch_nemo_rl,
)

__all__ = [
    "default_encoder",
    "encode_images_in_examples",
    "normalize_media_in_examples",
    "patch_nemo_rl",
]

sys.modules[f"{__name__}.patch"] = nemo_rl
