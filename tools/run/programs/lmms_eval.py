"""lmms-eval's clients for model servers. Any format but PNG is left to it."""

import math
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from PIL import Image

from dataurl_cache._encoder import Encoder
from dataurl_cache.tools.run.patching import Original
from dataurl_cache.tools.run.programs.png_savers import as_rgb, is_plain_rgb, replace

KNOWN = {
    "encode_image_to_base64": "56571ee5fee9d5f0",
    "encode_image_to_bytes": "caeb55c4468cfd24",
    "_encode_pil_image_to_bytes": "bdb64806ee6c1f8d",
}
KNOWN_WITH_LIMIT = {
    "encode_image_to_base64_with_size_limit": "ea8f56d580b5ff96",
    "_encode_pil_image_to_bytes": KNOWN["_encode_pil_image_to_bytes"],
}
_OPTIONS = {"image_format", "convert_rgb", "quality", "copy_if_pil", "cache", "use_path_cache"}
_SCALING = {"max_size_bytes", "resize_factor", "min_side", "resample"}


def patch(module: ModuleType) -> None:
    replace("lmms-eval", module, KNOWN, partial(_replacement, _OPTIONS, False))
    accepted = _OPTIONS - {"cache", "use_path_cache"} | _SCALING
    replace("lmms-eval", module, KNOWN_WITH_LIMIT, partial(_replacement, accepted, True))


def _replacement(
    accepted: set[str],
    converts: bool,
    encoder: Encoder,
    original: Original,
    image: Any,
    **options: Any,
) -> Any:
    """`converts` is the function's default for `convert_rgb`."""
    if options.get("image_format", "PNG").upper() != "PNG" or not options.keys() <= accepted:
        return original()
    with Image.open(image) if isinstance(image, str) else nullcontext(image) as pixels:
        is_converted = options.get("convert_rgb", converts) and pixels.mode != "RGB"
        rgb = as_rgb(pixels) if is_converted else pixels
        # Its PNGs keep a colour profile, which a provider's server may apply.
        if not is_plain_rgb(rgb) or rgb.info.get("icc_profile"):
            return original()
        # It resizes by the size of Pillow's own PNG, so we take only what fits uncompressed.
        limit = options.get("max_size_bytes", math.inf)
        if 1.01 * (3 * rgb.width + 1) * rgb.height + 1024 > limit:
            return original()
        text = encoder.encode_base64(Path(image).absolute() if isinstance(image, str) else rgb)[1]
    return text if 0.75 * len(text) <= limit else original()
