"""AReaL, which encodes each image again for every sample."""

from types import ModuleType
from typing import Any

from PIL import Image

from dataurl_cache._encoder import Encoder
from dataurl_cache._integrations import Original
from dataurl_cache._integrations.exact import is_plain_rgb, replace

KNOWN = {"image2base64": "c8a4c8cbb2625b84"}


def patch(module: ModuleType) -> None:
    replace("AReaL", module, KNOWN, _replacement)


def _replacement(encoder: Encoder, original: Original, images: Any) -> Any:
    each = [images] if isinstance(images, Image.Image) else images
    if not isinstance(each, list | tuple) or not all(map(is_plain_rgb, each)):
        return original()
    return [encoder.encode_base64(image)[1] for image in each]
