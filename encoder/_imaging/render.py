"""An image to a data URL, by the quickest route that gives the right pixels."""

from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

import pybase64
from PIL import Image, PngImagePlugin

from dataurl_cache._imaging.jpeg import LONGEST_SIDE, reuse_jpeg, write_jpeg
from dataurl_cache._imaging.native import COPIER
from dataurl_cache._imaging.notes import exif_rotation, faults_of, has_more_frames
from dataurl_cache._imaging.opening import decoder_of, open_bytes
from dataurl_cache._imaging.original import as_original
from dataurl_cache._imaging.pixels import decode
from dataurl_cache._imaging.png_reuse import reuse_png
from dataurl_cache._imaging.png_writer import Style, looks_flat, write_png
from dataurl_cache._imaging.recipe import Recipe
from dataurl_cache._imaging.scaling import Size, fitted, largest_within, resized, with_long_side
from dataurl_cache.cache.records import Facts


class _Output(NamedTuple):
    subtype: str
    data: bytes
    size: Size
    notes: list[str]

    @property
    def url_length(self) -> int:
        return len(f"data:image/{self.subtype};base64,") + -(-len(self.data) // 3) * 4


def render(content: bytes | Image.Image, recipe: Recipe) -> tuple[str, Facts]:
    """`content` is an image file's bytes, or pixels that are ours to change."""
    image: Image.Image
    with ExitStack() as images:
        if isinstance(content, bytes):
            data = content
            image = open_bytes(content, images)
            pixels = image.width * image.height
            # A lossless file under a twelfth of its raw size is a chart or a screenshot.
            is_flat = image.format in ("PNG", "GIF") and len(data) < pixels // 4
        else:
            data = b""
            image = content
            is_flat = looks_flat(content)
            pixels = 0  # Pillow's limit on pixels concerns only files
        style: Style = "decode" if recipe.optimize == "decode" else "encode"
        if is_flat:
            style = "flat"
        if recipe.pixels == "original":
            output = _original(data, image, recipe, images)
            # This applies only if it is rewritten below.
            recipe = replace(recipe, pixels="displayed")
        else:
            output = _reuse(data, image, recipe, style)
        if output is None or 0 < recipe.max_bytes < output.url_length:
            output = _rewrite(data, image, recipe, style, images, too_large=output)
        faults = faults_of(image) if data else []
    url = COPIER.data_url(output.subtype, output.data)
    facts = len(url), *output.size, image.format, pixels, output.notes, decoder_of(image.format)
    return url, Facts(*facts, faults=faults)


def is_rgb_png(url: str) -> bool:
    """Whether a URL of ours holds an 8-bit RGB PNG."""
    header, _, text = url[:58].partition(",")
    return header == "data:image/png;base64" and pybase64.b64decode(text)[24:26] == b"\x08\x02"


def _original(data: bytes, image: Image.Image, recipe: Recipe, images: ExitStack) -> _Output | None:
    """The image with its alpha, orientation and depth, if the limits and format allow that."""
    if fitted(image.size, recipe.max_pixels, recipe.max_side) != image.size:
        return None
    if recipe.format == "jpeg" and image.format not in ("JPEG", "MPO"):
        return None
    own = open_bytes(data, images) if data else image  # `image` stays unread, in case it is needed
    subtype, file = as_original(own, data)
    if recipe.format == "jpeg" and subtype != "jpeg":
        return None
    return _Output(subtype, file, own.size, [])


def _reuse(data: bytes, image: Image.Image, recipe: Recipe, style: Style) -> _Output | None:
    """The source's own compressed data, if no pixel has to change."""
    if fitted(image.size, recipe.max_pixels, recipe.max_side) != image.size:
        return None
    if isinstance(image, PngImagePlugin.PngImageFile):
        if recipe.format == "jpeg" or style == "decode":
            return None
        # An alpha channel that is kept saves the encoder time, and costs every decoder some.
        must_be_rgb = recipe.format == "png" or (recipe.optimize == "decode" and "A" in image.mode)
        kept = reuse_png(data, image, style, must_be_rgb=must_be_rgb)
        png, transparent = kept or (None, False)
        subtype = "png"
        reused = png
        notes = ["transparency"] if transparent else []
    elif recipe.format != "png" and image.format in ("JPEG", "MPO"):
        subtype = "jpeg"
        reused = reuse_jpeg(data, image)
        notes = []
    else:
        return None
    if reused and exif_rotation(image) is not None:
        notes.insert(0, "orientation")
    if reused is None or (notes and recipe.pixels == "displayed"):
        return None
    if has_more_frames(image):
        notes.append("frames")
    return _Output(subtype, reused, image.size, notes)


def _rewrite(
    data: bytes,
    image: Image.Image,
    recipe: Recipe,
    style: Style,
    images: ExitStack,
    too_large: _Output | None,
) -> _Output:
    """Decode, resize and write. `too_large` is the source as it is, if that was over the limit."""
    rgb, size, notes = decode(image, data, recipe, images)

    def write(long_side: int) -> tuple[_Output, int]:
        scaled = resized(rgb, with_long_side(size, long_side))
        if recipe.format == "jpeg":
            output = _Output("jpeg", write_jpeg(scaled, recipe.quality), scaled.size, notes)
        else:
            png = write_png(scaled, style)
            if style == "decode" and image.format == "PNG" and len(png) > 1.5 * len(data):
                png = write_png(scaled, "flat")  # text has repeats that the "decode" style misses
            output = _Output("png", png, scaled.size, notes)
        return output, output.url_length

    longest = max(size)
    if recipe.format == "jpeg" and recipe.max_bytes:  # a limit in bytes permits resizing
        longest = min(longest, LONGEST_SIDE)
    output = too_large or write(longest)[0]
    if 0 < recipe.max_bytes < output.url_length:
        return largest_within(recipe.max_bytes, longest, output.url_length, write)
    return output
