"""TRL's client for a vLLM server. It keeps alpha, so such an image is left to it."""

from types import ModuleType
from typing import Any

from dataurl_cache._encoder import Encoder
from dataurl_cache.tools.run.patching import Original
from dataurl_cache.tools.run.programs.png_savers import is_plain_rgb, replace

KNOWN = {"pil_to_base64": "720af7d64c94ac28"}


def patch(module: ModuleType) -> None:
    replace("TRL", module, KNOWN, _replacement)


def _replacement(encoder: Encoder, original: Original, image: Any) -> Any:
    return encoder.encode_base64(image)[1] if is_plain_rgb(image) else original()
