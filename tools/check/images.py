"""Load an image as a trainer does, and say what came of that."""

from contextlib import ExitStack

from PIL import ExifTags, Image, ImageOps

from dataurl_cache._imaging import notes
from dataurl_cache._imaging.opening import as_from_a_path, open_bytes
from dataurl_cache._imaging.reading import faults_of_url
from dataurl_cache._sources.base import Source
from dataurl_cache._sources.encoded import DataUrl, Encoded
from dataurl_cache.cache.errors import explain
from dataurl_cache.tools.check.causes import cause_of
from dataurl_cache.tools.workers.batching import Outcome


class DamagedExif(ValueError):
    """The pixels decode, but the orientation cannot be read or applied."""


def examine_image(image: Source | Encoded) -> Outcome:
    try:
        data = image.payload() if isinstance(image, Encoded) else image.read().content
        assert isinstance(data, bytes)
        outcome = _loaded(data)
    except Exception as error:
        return Outcome(error=explain(image.named(error)), cause=cause_of(error, "an image", image))
    if isinstance(image, DataUrl):
        return outcome._replace(faults=faults_of_url(image.url, len(data), outcome.source_format))
    return outcome


def _loaded(data: bytes) -> Outcome:
    """These are the steps of `datasets`, and then the conversion that every processor makes."""
    found = []
    with ExitStack() as images:
        opened = as_from_a_path(open_bytes(data, images), data, images)
        if notes.has_more_frames(opened):
            found.append("frames")
        opened.load()
        image = _with_its_orientation(opened)
        if image.mode != "RGB":
            image.convert("RGB")
        if notes.exif_rotation(opened) is not None:
            found.append("orientation")
        if notes.alpha_of(image, None):
            found.append("transparency")
        if notes.scaled_to_8_bits(image) or notes.has_clipped_floats(image):
            found.append("clipped")
        if opened.format == "HEIF":
            found.append("heif")
        found += notes.notes_of_size(*image.size)
        return Outcome(size=image.size, source_format=opened.format or "", notes=tuple(found))


def _with_its_orientation(image: Image.Image) -> Image.Image:
    try:
        if image.getexif().get(ExifTags.Base.Orientation, 1) == 1:
            return image
        return ImageOps.exif_transpose(image)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise DamagedExif(
            f"its EXIF data is damaged, on which `datasets` fails ({cause})"
        ) from None
