"""HEIC photos, through the extra `heif`, without changing what the host's `Image.open` does."""

import functools
import re
from typing import IO, Any

from PIL import ImageFile, UnidentifiedImageError

_BRANDS = re.compile(rb"....ftyp(hei[cxms]|hev[cxms]|m[is]f1)", re.DOTALL)


def is_heif(data: bytes) -> bool:
    return bool(_BRANDS.match(data))


def open_heif(file: IO[bytes]) -> ImageFile.ImageFile:
    if _plugin() is None:
        raise UnidentifiedImageError(
            "it is a HEIC image, which needs the extra dataurl-cache[heif]"
        )
    file.seek(0)
    try:
        image: ImageFile.ImageFile = _plugin().HeifImageFile(file)
    except SyntaxError as error:  # a plugin's way to say that it cannot read a file
        raise UnidentifiedImageError(f"cannot identify image file ({error})") from None
    return image


def heif_decoder() -> str | None:
    return _plugin() and f"pillow-heif {_plugin().__version__}"


@functools.cache
def _plugin() -> Any:
    try:
        import pillow_heif
    except ImportError:
        return None
    return pillow_heif
