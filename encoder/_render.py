"""Image bytes to a data URL, by the quickest route that gives the right pixels."""

from contextlib import ExitStack
from typing import NamedTuple, TypedDict

import pybase64
from PIL import ImageFile, PngImagePlugin

from dataurl_cache._jpeg import reuse_jpeg
from dataurl_cache._pixels import decode, fitted, open_image, turn_upright
from dataurl_cache._png_reuse import reuse_png
from dataurl_cache._png_writer import write_png
from dataurl_cache._recipe import Recipe


class Facts(TypedDict):
    bytes: int
    width: int
    height: int
    source_format: str | None
    source_pixels: int
    notes: list[str]


class _Output(NamedTuple):
    subtype: str
    data: bytes
    size: tuple[int, int]
    notes: list[str]


def render(data: bytes, recipe: Recipe) -> tuple[str, Facts]:
    with ExitStack() as images:
        image = open_image(data)
        images.callback(image.close)
        pixels = image.width * image.height
        # A lossless file under a twelfth of its raw size is a chart or a screenshot.
        flat = image.format in ("PNG", "GIF") and len(data) < pixels // 4
        output = _reuse(data, image, recipe, flat)
        if output is None:
            rgb, notes = decode(image, recipe, images)
            output = _Output("png", write_png(rgb, flat=flat), rgb.size, notes)
    url = f"data:image/{output.subtype};base64,{pybase64.b64encode_as_string(output.data)}"
    return url, Facts(
        bytes=len(url),
        width=output.size[0],
        height=output.size[1],
        source_format=image.format,
        source_pixels=pixels,
        notes=output.notes,
    )


def payload_of(url: str) -> bytes:
    """The image file inside a data URL."""
    return pybase64.b64decode(url.partition(",")[2], validate=True)


def _reuse(data: bytes, image: ImageFile.ImageFile, recipe: Recipe, flat: bool) -> _Output | None:
    """The source's own compressed data, if no pixel has to change."""
    if fitted(image.size, recipe.max_pixels) != image.size:
        return None
    if isinstance(image, PngImagePlugin.PngImageFile):
        reused = reuse_png(data, image, flat=flat)
        if reused is None:
            return None
        output = _Output("png", reused.png, image.size, ["transparency"] * reused.transparent)
    elif recipe.format == "auto" and image.format in ("JPEG", "MPO"):
        jpeg = reuse_jpeg(data, image)
        if jpeg is None:
            return None
        output = _Output("jpeg", jpeg, image.size, [])
    else:
        return None
    if turn_upright(image) is not None:
        output.notes.insert(0, "orientation")
    return None if output.notes and recipe.pixels == "displayed" else output
