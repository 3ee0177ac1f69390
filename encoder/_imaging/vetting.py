"""Check a URL that was made earlier, perhaps by another process or another release."""

from contextlib import ExitStack

import numpy as np
import pybase64
from PIL import Image

from dataurl_cache._imaging.jpeg import may_hold_a_thumbnail, without_metadata, write_jpeg
from dataurl_cache._imaging.notes import alpha_of
from dataurl_cache._imaging.opening import decoder_of, open_bytes
from dataurl_cache._imaging.pixels import decode, load
from dataurl_cache._imaging.png_reuse import with_true_header
from dataurl_cache._imaging.png_writer import assemble
from dataurl_cache._imaging.reading import file_in, pixels_in
from dataurl_cache._imaging.recipe import Recipe
from dataurl_cache._imaging.render import render
from dataurl_cache._imaging.scaling import Size, resized, with_long_side
from dataurl_cache.cache.records import Entry, Facts

_PNG_PREFIX = "data:image/png;base64,"
_JPEG_PREFIX = "data:image/jpeg;base64,"
# Where release 0.1's PNGs have their zlib stream.
_STREAM_START = 41
_STREAM_END = -16


def is_ours_to_serve(facts: Facts) -> bool:
    """Whether an entry may be served: some formats' pixels depend on the decoder's version."""
    return decoder_of(facts.source_format) in (facts.decoder, None)


def vetted(entry: Entry) -> Entry | None:
    """A stored entry without the faults of earlier releases. None if we must not serve it."""
    if not is_ours_to_serve(entry.facts):
        return None
    url = entry.url
    if url.startswith(_JPEG_PREFIX):
        url = _without_thumbnail(url)
    elif entry.facts.source_format == "PNG" and url.startswith(_PNG_PREFIX):
        url = _with_true_zlib_header(url, entry.facts)
    return entry if url is entry.url else entry._replace(url=url)


def confirmed(old: Entry, content: object) -> Entry | None:
    """The entry with our decoder's version, if it had none and our decoder gives its pixels."""
    if old.facts.decoder or not isinstance(content, bytes):
        return None
    if not holds_pixels_of(None, content, old.key.recipe, old.payload()):
        return None
    return Entry(old.key, old.url, old.facts._replace(decoder=decoder_of(old.facts.source_format)))


def _without_thumbnail(url: str) -> str:
    if not may_hold_a_thumbnail(
        pybase64.b64decode(url[len(_JPEG_PREFIX) : len(_JPEG_PREFIX) + 2048])
    ):
        return url
    return _JPEG_PREFIX + pybase64.b64encode_as_string(without_metadata(file_in(url)))


def _with_true_zlib_header(url: str, facts: Facts) -> str:
    """Release 0.1 passed on the zlib header of a PNG, even one that libpng would refuse."""
    start = pybase64.b64decode(url[len(_PNG_PREFIX) : len(_PNG_PREFIX) + 60])
    header = start[_STREAM_START:]
    if not start[:_STREAM_START].endswith(b"IDAT") or with_true_header(header) is header:
        return url
    stream = pybase64.b64decode(url[len(_PNG_PREFIX) :])[_STREAM_START:_STREAM_END]
    png = assemble((facts.width, facts.height), [with_true_header(stream)])
    return _PNG_PREFIX + pybase64.b64encode_as_string(png)


def holds_pixels_of(path: str | None, data: bytes, recipe_name: str, payload: bytes) -> bool | None:
    """Whether `payload` has the pixels of the file, or None if this process cannot tell.

    `data` is the file's bytes. The expected pixels come from `Image.open(path)`, as a trainer's do,
    and not from any of our own shortcuts.
    """
    with ExitStack() as images:
        try:
            recipe = Recipe.from_name(recipe_name)
            if recipe_name not in recipe.names().accepted:  # Pillow's switches were different then
                return None
            if recipe.pixels == "original":  # its pixels depend on the reader, so compare bytes
                return file_in(render(data, recipe)[0]) == payload or None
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


def is_one_colour(url: str, facts: Facts) -> bool:
    """Whether the image is blank. A blank one compresses well, so a long URL is not decoded."""
    if len(url) > 4096 + facts.width * facts.height // 8:
        return False
    return _is_flat(pixels_in(file_in(url)))


def shows_a_picture(data: bytes) -> bool:
    """Whether a viewer shows more than one colour, on a light or on a dark background."""
    with ExitStack() as images:
        image = open_bytes(data, images)
        if (alpha := alpha_of(image, None)) is None:
            return not _is_flat(image)
        image.info.pop("transparency", None)
        grounds = (Image.new("RGB", image.size, colour) for colour in ("white", "black"))
        return not all(_is_flat(Image.composite(image.convert("RGB"), g, alpha)) for g in grounds)


def _is_flat(image: Image.Image) -> bool:
    samples = np.asarray(image)
    return bool((samples == samples[0, 0]).all())


def _expected(
    path: str | None, data: bytes, recipe: Recipe, images: ExitStack
) -> tuple[Image.Image, Size]:
    image = open_bytes(data, images)  # this also refuses what is not safe to open
    if path is None or recipe.pixels == "displayed" or image.format == "HEIF":
        return decode(image, data, recipe, images)[:2]
    image = images.enter_context(Image.open(path))
    size = load(image, recipe)
    image.info.pop("transparency", None)
    return image.convert("RGB"), size
