"""slime, which encodes each image again for every sample."""

from types import ModuleType
from typing import Any

from PIL import Image

from dataurl_cache._encoder import Encoder
from dataurl_cache._integrations.exact import is_plain_rgb, replace

KNOWN = {"encode_image_for_rollout_engine": "22724539a84a5573"}


def patch(module: ModuleType) -> None:
    replace("slime", module, KNOWN, _replacement)


def _replacement(original: Any, encoder: Encoder) -> Any:
    def encode_image_for_rollout_engine(image: Any) -> Any:
        is_converted = isinstance(image, Image.Image) and image.mode != "RGB"
        rgb = image.convert("RGB") if is_converted else image
        return encoder.encode(rgb) if is_plain_rgb(rgb) else original(image)

    return encode_image_for_rollout_engine
