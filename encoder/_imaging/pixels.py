"""Decode with Pillow: as the trainer does, or as a viewer would."""

import math
from contextlib import ExitStack

import numpy as np
from PIL import ExifTags, Image
from PIL.PngImagePlugin import PngImageFile

from dataurl_cache._imaging.opening import as_from_a_path
from dataurl_cache._imaging.recipe import Recipe

NOTES = {
    "orientation": "has an orientation tag, which viewers apply",
    "transparency": "has transparent pixels, which viewers show on white",
    "clipped": "has more than 8 bits a sample, which are clipped rather than scaled",
}
"""How stored pixels can differ from displayed ones."""

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def turn_upright(image: Image.Image) -> Image.Transpose | None:
    """The turn that EXIF or XMP asks for, from as much of the file as has been read."""
    try:
        # The base class's method, because the PNG plugin's would decode the image.
        return _UPRIGHT.get(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))
    except Exception:  # the trainer never reads these tags, so bad ones must not fail the image
        return None


def fitted(size: tuple[int, int], max_pixels: int) -> tuple[int, int]:
    width, height = size
    if not max_pixels or width * height <= max_pixels:
        return size
    return (
        max(1, min(max_pixels, math.isqrt(max_pixels * width // height))),
        max(1, min(max_pixels, math.isqrt(max_pixels * height // width))),
    )


def scaled(image: Image.Image, recipe: Recipe) -> Image.Image:
    size = fitted(image.size, recipe.max_pixels)
    if size == image.size:
        return image
    return image.resize(size, Image.Resampling.LANCZOS, reducing_gap=3)


def decode(
    image: Image.Image, data: bytes, recipe: Recipe, images: ExitStack
) -> tuple[Image.Image, list[str]]:
    """The RGB pixels that `recipe` asks for, and the notes. `images` closes all that is made.

    `image` is `data`, opened, unless it came from no file.
    """

    def made(new: Image.Image) -> Image.Image:
        images.callback(new.close)
        return new

    raw_mode = image.tile[0].args if isinstance(image, PngImageFile) and image.tile else None
    displayed = recipe.pixels == "displayed"
    # From a path, Pillow scrambles some turned TIFFs. A trainer sees that, but a viewer does not.
    if not (displayed and image.format == "TIFF" and turn_upright(image) is not None):
        image = as_from_a_path(image, data, images)
    image.load()
    turn = turn_upright(image)
    try:
        alpha = _alpha(image, raw_mode)
    except Exception:  # the trainer never reads transparency, so a bad one must not fail the image
        alpha = None
    narrowed = _scaled_to_8_bits(image)
    found = zip(NOTES, (turn, alpha, narrowed), strict=True)
    notes = [note for note, difference in found if difference is not None]

    image.info.pop("transparency", None)  # no pixel depends on it, but `convert` can choke on it
    rgb = made(narrowed) if displayed and narrowed else image
    if rgb.mode != "RGB":
        rgb = made(rgb.convert("RGB"))
    if displayed and alpha:
        rgb = made(Image.composite(rgb, Image.new("RGB", rgb.size, "white"), made(alpha)))
    if displayed and turn is not None:
        rgb = made(rgb.transpose(turn))
    return made(scaled(rgb, recipe)), notes


def _alpha(image: Image.Image, raw_mode: object) -> Image.Image | None:
    """The alpha channel, unless every pixel is opaque."""
    key = image.info.get("transparency")
    if image.mode in ("RGBA", "LA", "PA"):
        alpha = image.getchannel("A")
    elif image.mode == "P":
        has_alpha = key is not None or (image.palette and image.palette.mode.endswith("A"))
        if isinstance(key, str) or not has_alpha:
            return None
        alpha = image.convert("RGBA").getchannel("A")
    elif isinstance(key, int | tuple):
        # Pillow brings a PNG's samples to 8 bits, but not the colour that stands for "transparent".
        colour = np.array(key) * {"L;2": 85, "L;4": 17}.get(str(raw_mode), 1)
        colour >>= 8 if raw_mode == "RGB;16B" else 0
        samples = np.atleast_3d(np.asarray(image.convert("L") if image.mode == "1" else image))
        alpha = Image.fromarray((samples != colour).any(axis=2)).convert("L")
    else:
        return None
    return alpha if alpha.getextrema() != (255, 255) else None


def _scaled_to_8_bits(image: Image.Image) -> Image.Image | None:
    """A 16-bit grey image as a viewer shows it, unless clipping comes to the same."""
    if not image.mode.startswith("I"):
        return None
    samples = np.asarray(image).clip(0, 0xFFFF)
    if image.mode == "I" and samples.max() <= 255:  # 8-bit values in a wider file
        return None
    scaled = (samples >> 8).astype(np.uint8)
    return None if np.array_equal(scaled, samples.clip(0, 255)) else Image.fromarray(scaled)
