"""Check a URL that was made earlier, perhaps by another process or another release."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import pybase64
from PIL import Image

from dataurl_cache._imaging.jpeg import write_jpeg
from dataurl_cache._imaging.opening import decoder_of, open_bytes
from dataurl_cache._imaging.pixels import decode, load
from dataurl_cache._imaging.png_reuse import with_true_header
from dataurl_cache._imaging.png_writer import assemble
from dataurl_cache._imaging.recipe import Recipe
from dataurl_cache._imaging.scaling import Size, resized, with_long_side

_PNG_PREFIX = "data:image/png;base64,"
_STREAM_START, _STREAM_END = 41, -16  # where release 0.1's PNGs have their zlib stream


def is_ours_to_serve(facts: Mapping[str, Any]) -> bool:
    """False if it was made by another version of a decoder whose pixels vary between versions."""
    made_by = facts.get("decoder")
    return made_by is None or decoder_of(facts.get("source_format")) in (made_by, None)


def corrected(url: str, facts: Mapping[str, Any]) -> str:
    """Release 0.1 passed on the zlib header of a PNG, even one that libpng would refuse."""
    if facts.get("source_format") != "PNG" or not url.startswith(_PNG_PREFIX):
        return url
    start = pybase64.b64decode(url[len(_PNG_PREFIX) : len(_PNG_PREFIX) + 60])
    header = start[_STREAM_START:]
    if not start[:_STREAM_START].endswith(b"IDAT") or with_true_header(header) is header:
        return url
    stream = pybase64.b64decode(url[len(_PNG_PREFIX) :])[_STREAM_START:_STREAM_END]
    png = assemble((facts["width"], facts["height"]), [with_true_header(stream)])
    return _PNG_PREFIX + pybase64.b64encode_as_string(png)


def holds_pixels_of(path: str | None, data: bytes, recipe_name: str, payload: bytes) -> bool | None:
    """Whether `payload` has the pixels of the file, or None if this process cannot tell.

    `data` is the file's bytes. The expected pixels come from `Image.open(path)`, as a trainer's do,
    and not from any of our own shortcuts.
    """
    with ExitStack() as images:
        try:
            recipe = Recipe.from_name(recipe_name)
            if recipe_name not in recipe.names().accepted:  # made under other switches of Pillow's
                return None
            rgb, size = _expected(path, data, recipe, images)
        except Exception:
            return None
        try:
            sent = open_bytes(payload, images)
            got = sent.convert("RGB").tobytes()
        except Exception:
            return False
        if recipe.max_bytes and max(sent.size) < max(size):
            size = with_long_side(size, max(sent.size))
        expected = resized(rgb, size)
        if sent.size == size and got == expected.tobytes():
            return True
        if sent.size != size or recipe.format != "jpeg":
            return False
        return got == open_bytes(write_jpeg(expected, recipe.quality), images).tobytes()


def _expected(
    path: str | None, data: bytes, recipe: Recipe, images: ExitStack
) -> tuple[Image.Image, Size]:
    image = open_bytes(data, images)  # which also refuses what is not safe to open
    if path is None or recipe.pixels == "displayed" or image.format == "HEIF":
        return decode(image, data, recipe, images)[:2]
    image = images.enter_context(Image.open(path))
    size = load(image, recipe)
    image.info.pop("transparency", None)
    return image.convert("RGB"), size
