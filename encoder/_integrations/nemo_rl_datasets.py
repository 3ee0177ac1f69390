"""NeMo RL's datasets that make data URLs themselves, such as CLEVR and Geometry3K."""

from types import ModuleType
from typing import Any

from dataurl_cache._encoder import Encoder
from dataurl_cache._integrations.exact import is_plain_rgb, replace

KNOWN = {"pil_to_base64": "283d581f5521e0af"}


def patch(module: ModuleType) -> None:
    replace("NeMo RL's pil_to_base64", module, KNOWN, _replacement)


def _replacement(original: Any, encoder: Encoder) -> Any:
    def pil_to_base64(image: Any, format: Any = "PNG") -> Any:
        is_ours = format == "PNG" and is_plain_rgb(image)
        return encoder.encode(image) if is_ours else original(image, format)

    return pil_to_base64
