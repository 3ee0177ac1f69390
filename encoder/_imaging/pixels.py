"""Decode with Pillow: as the trainer does, or as a viewer would."""

from contextlib import ExitStack
from typing import NamedTuple

from PIL import Image
from PIL.PngImagePlugin import PngImageFile

from dataurl_cache._imaging.notes import (
    NOTES,
    alpha_of,
    exif_rotation,
    has_clipped_floats,
    has_more_frames,
    scaled_to_8_bits,
)
from dataurl_cache._imaging.opening import as_from_a_path, open_bytes
from dataurl_cache._imaging.recipe import Recipe
from dataurl_cache._imaging.scaling import Size, fitted

_QUARTER_ROTATIONS = (
    *(Image.Transpose.ROTATE_90, Image.Transpose.ROTATE_270),
    *(Image.Transpose.TRANSPOSE, Image.Transpose.TRANSVERSE),
)


class Decoded(NamedTuple):
    """A source's pixels, before any resizing."""

    rgb: Image.Image
    size: Size
    """What `rgb` must be resized to, to be within the recipe's limits on pixels and sides."""
    notes: list[str]


def decode(image: Image.Image, data: bytes, recipe: Recipe, images: ExitStack) -> Decoded:
    """`image` is `data`, opened, unless it came from no file. `images` closes all that is made."""

    def made(new: Image.Image) -> Image.Image:
        images.callback(new.close)
        return new

    raw_mode = image.tile[0].args if isinstance(image, PngImageFile) and image.tile else None
    displayed = recipe.pixels == "displayed"
    # From a path, Pillow scrambles some EXIF-rotated TIFFs. Only a trainer sees that.
    if not (displayed and image.format == "TIFF" and exif_rotation(image) is not None):
        image = as_from_a_path(image, data, images)
    # To count a GIF's frames Pillow must seek, and a damaged later frame would spoil the first.
    frames = has_more_frames(open_bytes(data, images) if image.format == "GIF" else image)
    size = load(image, recipe)
    rotation = exif_rotation(image)
    alpha = alpha_of(image, raw_mode)
    narrowed = scaled_to_8_bits(image)
    found = (rotation is not None, alpha, narrowed or has_clipped_floats(image), frames)

    image.info.pop("transparency", None)  # no pixel depends on it, but `convert` can choke on it
    rgb = made(narrowed) if displayed and narrowed else image
    if rgb.mode != "RGB":
        rgb = made(rgb.convert("RGB"))
    if displayed and alpha:
        rgb = made(Image.composite(rgb, Image.new("RGB", rgb.size, "white"), made(alpha)))
    if displayed and rotation is not None:
        rgb = made(rgb.transpose(rotation))
        size = size[::-1] if rotation in _QUARTER_ROTATIONS else size
    return Decoded(rgb, size, [note for note, is_so in zip(NOTES, found, strict=True) if is_so])


def load(image: Image.Image, recipe: Recipe) -> Size:
    """Decode the pixels, and return the size that they must be resized to.

    libjpeg can decode at a half, a quarter or an eighth of the size, which is much quicker. Those
    are not the pixels that resizing gives, so it is done only where the output is lossy anyway.
    """
    if recipe.format == "jpeg" and image.format in ("JPEG", "MPO"):
        size = fitted(image.size, recipe.max_pixels, recipe.max_side)
        image.draft(None, size)
        image.load()
        return size
    image.load()  # for a few formats, this changes the size
    return fitted(image.size, recipe.max_pixels, recipe.max_side)
