"""AReaL, which encodes each image again for every sample."""

from types import ModuleType
from typing import Any

from PIL import Image

from dataurl_cache._encoder import Encoder
from dataurl_cache._integrations.exact import is_plain_rgb, replace

KNOWN = {"image2base64": "c8a4c8cbb2625b84"}


def patch(module: ModuleType) -> None:
    replace("AReaL", module, KNOWN, _replacement)


def _replacement(original: Any, encoder: Encoder) -> Any:
    def image2base64(images: Any) -> Any:
        if not isinstance(images, Image.Image | list | tuple):  # it could be read only once
            return original(images)
        return [
            encoder.encode_base64(image)[1] if is_plain_rgb(image) else original([image])[0]
            for image in ([images] if isinstance(images, Image.Image) else images)
        ]

    return image2base64
