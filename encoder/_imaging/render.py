"""Image bytes to a data URL, by the quickest route that gives the right pixels."""

from contextlib import ExitStack
from typing import NamedTuple, NotRequired, TypedDict

import pybase64
from PIL import Image, PngImagePlugin

from dataurl_cache._imaging.jpeg import reuse_jpeg
from dataurl_cache._imaging.opening import decoder_of, open_bytes
from dataurl_cache._imaging.pixels import decode, fitted, turn_upright
from dataurl_cache._imaging.png_reuse import reuse_png
from dataurl_cache._imaging.png_writer import looks_flat, write_png
from dataurl_cache._imaging.recipe import Recipe


class Facts(TypedDict):
    bytes: int
    width: int
    height: int
    source_format: str | None
    source_pixels: int
    notes: list[str]
    decoder: NotRequired[str]


class _Output(NamedTuple):
    subtype: str
    data: bytes
    size: tuple[int, int]
    notes: list[str]


def render(content: bytes | Image.Image, recipe: Recipe) -> tuple[str, Facts]:
    """`content` is an image file's bytes, or pixels that are ours to change."""
    with ExitStack() as images:
        pixels, flat, output = 0, False, None  # Pillow's limit on pixels concerns only files
        data = content if isinstance(content, bytes) else b""
        image = open_bytes(data, images) if isinstance(content, bytes) else content
        if isinstance(content, bytes):
            pixels = image.width * image.height
            # A lossless file under a twelfth of its raw size is a chart or a screenshot.
            flat = image.format in ("PNG", "GIF") and len(content) < pixels // 4
            output = _reuse(content, image, recipe, flat)
        if output is None:
            rgb, notes = decode(image, data, recipe, images)
            flat = flat or (not pixels and looks_flat(rgb))
            output = _Output("png", write_png(rgb, flat=flat), rgb.size, notes)
    url = f"data:image/{output.subtype};base64,{pybase64.b64encode_as_string(output.data)}"
    facts = Facts(
        bytes=len(url),
        width=output.size[0],
        height=output.size[1],
        source_format=image.format,
        source_pixels=pixels,
        notes=output.notes,
    )
    if decoder := decoder_of(image.format):
        facts["decoder"] = decoder
    return url, facts


def _reuse(data: bytes, image: Image.Image, recipe: Recipe, flat: bool) -> _Output | None:
    """The source's own compressed data, if no pixel has to change."""
    if fitted(image.size, recipe.max_pixels) != image.size:
        return None
    if isinstance(image, PngImagePlugin.PngImageFile):
        png, transparent = reuse_png(data, image, flat=flat) or (None, False)
        subtype, reused, notes = "png", png, ["transparency"] * transparent
    elif recipe.format == "auto" and image.format in ("JPEG", "MPO"):
        subtype, reused, notes = "jpeg", reuse_jpeg(data, image), []
    else:
        return None
    if reused and turn_upright(image) is not None:
        notes.insert(0, "orientation")
    if reused is None or (notes and recipe.pixels == "displayed"):
        return None
    return _Output(subtype, reused, image.size, notes)
