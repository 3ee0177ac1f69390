"""lmms-eval's clients for model servers. Any format but PNG is left to it."""

from contextlib import nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any

from PIL import Image

from dataurl_cache._encoder import Encoder
from dataurl_cache._integrations.exact import is_plain_rgb, replace

KNOWN = {
    "encode_image_to_base64": "56571ee5fee9d5f0",
    "encode_image_to_bytes": "caeb55c4468cfd24",
    "_encode_pil_image_to_bytes": "bdb64806ee6c1f8d",
}
_OPTIONS = {"image_format", "convert_rgb", "quality", "copy_if_pil", "cache", "use_path_cache"}


def patch(module: ModuleType) -> None:
    replace("lmms-eval", module, KNOWN, _replacement)


def _replacement(original: Any, encoder: Encoder) -> Any:
    def encode_image_to_base64(image: Any, **options: Any) -> Any:
        if options.get("image_format", "PNG").upper() != "PNG" or not options.keys() <= _OPTIONS:
            return original(image, **options)
        with Image.open(image) if isinstance(image, str) else nullcontext(image) as pixels:
            is_converted = options.get("convert_rgb") and pixels.mode != "RGB"
            rgb = pixels.convert("RGB") if is_converted else pixels
            # Its PNGs keep a colour profile, which a provider's server may apply.
            if not is_plain_rgb(rgb) or rgb.info.get("icc_profile"):
                return original(image, **options)
            source = Path(image).absolute() if isinstance(image, str) else rgb
            return encoder.encode_base64(source)[1]

    return encode_image_to_base64
