"""Read a data URL as a server does."""

from contextlib import ExitStack
from typing import Any

import pybase64
from PIL import Image

from dataurl_cache._imaging.opening import open_bytes


def pixels_in(url: str) -> Image.Image:
    """The RGB pixels in a data URL, with no metadata."""
    header, comma, text = url.partition(",")
    if not comma or not header.lower().rstrip().endswith(";base64"):
        raise ValueError("a data URL must have the form data:image/png;base64,...")
    try:
        data = pybase64.b64decode(text)
    except ValueError as error:
        raise ValueError(f"it is not valid base64 ({error})") from None
    with ExitStack() as images:
        image = open_bytes(data, images)
        image.load()
        image.info.clear()
        return image.convert("RGB")


def facts_of(url: str) -> dict[str, Any]:
    """The facts of a URL that we did not make. Raises unless its whole image decodes."""
    width, height = pixels_in(url).size
    return {"bytes": len(url), "width": width, "height": height, "source_pixels": 0, "notes": []}
