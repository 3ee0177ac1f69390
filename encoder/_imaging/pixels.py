"""Decode with Pillow: as the trainer does, or as a viewer would."""

import io
import math
import tempfile
import warnings
from contextlib import ExitStack

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError
from PIL.PngImagePlugin import PngImageFile
from PIL.TiffImagePlugin import TiffImageFile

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
_POSTSCRIPT = (b"%!PS", b"\xc5\xd0\xd3\xc6")


def load_plugins() -> None:
    """Pillow would import them on a pool thread, whose import lock a fork would leave held."""
    Image.preinit()
    Image.init()


def open_image(data: bytes) -> ImageFile.ImageFile:
    """Read the header. The caller closes the image."""
    if data.startswith(_POSTSCRIPT):
        raise OSError("EPS is refused, because decoding it starts another program")
    try:
        image = Image.open(io.BytesIO(data))
    except UnidentifiedImageError:
        raise UnidentifiedImageError(
            "cannot identify image file" + ("" if data else " (it is empty)")
        ) from None
    if image.format == "IPTC":
        image.close()
        raise OSError("IPTC is refused, because it can wrap an EPS, which starts another program")
    return image


def check_pixel_limit(pixels: int) -> None:
    """Pillow's decompression-bomb check, for an image that is served without being opened."""
    limit = Image.MAX_IMAGE_PIXELS
    if limit is not None and pixels > limit:
        message = f"Image size ({pixels} pixels) exceeds limit of {{}} pixels (MAX_IMAGE_PIXELS)"
        if pixels > 2 * limit:
            raise Image.DecompressionBombError(message.format(2 * limit))
        warnings.warn(message.format(limit), Image.DecompressionBombWarning, stacklevel=2)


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


def decode(image: Image.Image, recipe: Recipe, images: ExitStack) -> tuple[Image.Image, list[str]]:
    """The RGB pixels that `recipe` asks for, and the notes. `images` closes all that is made."""

    def made(new: Image.Image) -> Image.Image:
        images.callback(new.close)
        return new

    raw_mode = image.tile[0].args if isinstance(image, PngImageFile) and image.tile else None
    displayed = recipe.pixels == "displayed"
    if isinstance(image, TiffImageFile) and not displayed and turn_upright(image) is not None:
        _load_as_from_a_path(image)
    image.load()
    turn = turn_upright(image)
    alpha = _alpha(image, raw_mode)
    scaled = _scaled_to_8_bits(image)
    found = zip(NOTES, (turn, alpha, scaled), strict=True)
    notes = [note for note, difference in found if difference is not None]

    image.info.pop("transparency", None)  # no pixel depends on it, but `convert` can choke on it
    rgb = made(scaled) if displayed and scaled else image
    if rgb.mode != "RGB":
        rgb = made(rgb.convert("RGB"))
    if displayed and alpha:
        rgb = made(Image.composite(rgb, Image.new("RGB", rgb.size, "white"), made(alpha)))
    if displayed and turn is not None:
        rgb = made(rgb.transpose(turn))
    if (size := fitted(rgb.size, recipe.max_pixels)) != rgb.size:
        rgb = made(rgb.resize(size, Image.Resampling.LANCZOS, reducing_gap=3))
    return rgb, notes


def _load_as_from_a_path(image: ImageFile.ImageFile) -> None:
    """Given a path, Pillow maps an uncompressed TIFF, and lays out a turned one differently."""
    assert isinstance(image.fp, io.BytesIO)
    with tempfile.NamedTemporaryFile() as file:
        file.write(image.fp.getvalue())
        file.flush()
        image.filename = file.name
        image.load()


def _alpha(image: Image.Image, raw_mode: object) -> Image.Image | None:
    """The alpha channel, unless every pixel is opaque."""
    key = image.info.get("transparency")
    if image.mode in ("RGBA", "LA", "PA"):
        alpha = image.getchannel("A")
    elif image.mode == "P" and image.has_transparency_data and not isinstance(key, str):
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
