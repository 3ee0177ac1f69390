"""slime, which encodes each image again for every sample."""

from types import ModuleType
from typing import Any

from PIL import Image

from dataurl_cache._encoder import Encoder
from dataurl_cache.tools.run.patching import Original
from dataurl_cache.tools.run.programs.png_savers import as_rgb, is_plain_rgb, replace

KNOWN = {"encode_image_for_rollout_engine": "22724539a84a5573"}


def patch(module: ModuleType) -> None:
    replace("slime", module, KNOWN, _replacement)


def _replacement(encoder: Encoder, original: Original, image: Any) -> Any:
    rgb = as_rgb(image) if isinstance(image, Image.Image) else image
    return encoder.encode(rgb) if is_plain_rgb(rgb) else original()
