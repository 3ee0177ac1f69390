"""NeMo RL's datasets that make data URLs themselves, such as CLEVR and Geometry3K."""

from types import ModuleType
from typing import Any

from dataurl_cache._encoder import Encoder
from dataurl_cache.tools.run.patching import Original
from dataurl_cache.tools.run.programs.png_savers import is_plain_rgb, replace

KNOWN = {"pil_to_base64": "283d581f5521e0af"}


def patch(module: ModuleType) -> None:
    replace("NeMo RL's pil_to_base64", module, KNOWN, _replacement)


def _replacement(encoder: Encoder, original: Original, image: Any, format: Any = "PNG") -> Any:
    return encoder.encode(image) if format == "PNG" and is_plain_rgb(image) else original()
