"""Read an image as a server or a trainer does."""

from contextlib import ExitStack
from typing import Any

import pybase64
from PIL import Image

from dataurl_cache._imaging.opening import as_from_a_path, open_bytes


def file_in(url: str) -> bytes:
    """The bytes in a data URL."""
    header, comma, text = url.partition(",")
    if not comma or not header.lower().rstrip().endswith(";base64"):
        raise ValueError("a data URL must have the form data:image/png;base64,...")
    try:
        return pybase64.b64decode(text)
    except ValueError as error:
        raise ValueError(f"it is not valid base64 ({error})") from None


def pixels_in(data: bytes) -> Image.Image:
    """The RGB pixels of an image file, with no metadata."""
    with ExitStack() as images:
        image = as_from_a_path(open_bytes(data, images), data, images)
        image.load()
        image.info.clear()
        return image.convert("RGB")


def facts_of(url: str) -> dict[str, Any]:
    """The facts of a URL that we did not make. Raises unless its whole image decodes."""
    width, height = pixels_in(file_in(url)).size
    return {"bytes": len(url), "width": width, "height": height, "source_pixels": 0, "notes": []}
