"""Find the ways in which the pixels that a trainer gets differ from what a viewer shows."""

import re

import numpy as np
from PIL import ExifTags, Image

from dataurl_cache.cache.interruptions import ignoring, raise_if_interruption
from dataurl_cache.cache.records import Facts

NOTES = {
    "orientation": "has an orientation tag, which viewers apply",
    "transparency": "has transparent pixels, which viewers show on white",
    "clipped": "has more than 8 bits a sample, which are clipped rather than scaled",
    "frames": "has several frames or pages, of which only the first is used",
}

READERS_DIFFER = frozenset(("orientation", "transparency", "clipped"))
"""With one of these notes, it depends on the reader which pixels a file gives."""

_ROTATIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_MPO_ENTRIES = 0xB002
_EXIF_HEADER = re.compile(rb"(Exif\0\0)*(II|MM)(\0[*+]|[*+]\0).{4}", re.DOTALL)


def exif_rotation(image: Image.Image) -> Image.Transpose | None:
    """The rotation or flip that EXIF or XMP asks for, from as much of the file as has been read."""
    try:
        # The base class's method, because the PNG plugin's would decode the image.
        return _ROTATIONS.get(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))
    except Exception as error:
        raise_if_interruption(error)
        # The trainer never reads these tags, so bad ones must not fail the image.
        return None


def faults_of(image: Image.Image) -> list[str]:
    """What we accept in an image file, although a trainer may not."""
    exif = image.info.get("exif")
    if isinstance(exif, bytes) and exif and not _EXIF_HEADER.match(exif):
        return ["has damaged EXIF data, on which `datasets` can raise an error"]
    return []


def orientation_alone(image: Image.Image) -> bytes:
    """EXIF data with the image's orientation and nothing else. Empty if it has none."""
    if (rotation := exif_rotation(image)) is None:
        return b""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = next(tag for tag in _ROTATIONS if _ROTATIONS[tag] == rotation)
    return exif.tobytes()


def has_more_frames(image: Image.Image) -> bool:
    """Call this before the image is loaded. A camera's preview does not count as a frame."""
    with ignoring(Exception):
        if image.format == "MPO":
            entries = image.mpinfo[_MPO_ENTRIES][1:]  # type: ignore[attr-defined]
            return any("Thumbnail" not in entry["Attribute"]["MPType"] for entry in entries)
        return bool(getattr(image, "is_animated", False))
    return False


def alpha_of(image: Image.Image, raw_mode: object) -> Image.Image | None:
    """The alpha channel, unless every pixel is opaque."""
    key = image.info.get("transparency")
    try:
        if image.mode in ("RGBA", "LA", "PA"):
            alpha = image.getchannel("A")
        elif image.mode == "P":
            if isinstance(key, str) or (key is None and not image.has_transparency_data):
                return None
            alpha = image.convert("RGBA").getchannel("A")
        elif isinstance(key, int | tuple):
            alpha = _alpha_from_key(image, key, raw_mode)
        else:
            return None
    except Exception as error:
        raise_if_interruption(error)
        # The trainer never reads transparency, so bad data must not fail the image.
        return None
    return alpha if alpha.getextrema() != (255, 255) else None


def scaled_to_8_bits(image: Image.Image) -> Image.Image | None:
    """A 16-bit grey image as a viewer shows it, unless clipping comes to the same."""
    if not image.mode.startswith("I"):
        return None
    samples = np.asarray(image).clip(0, 0xFFFF)
    if image.mode == "I" and samples.max() <= 255:  # 8-bit values in a wider file
        return None
    scaled = (samples >> 8).astype(np.uint8)
    return None if np.array_equal(scaled, samples.clip(0, 255)) else Image.fromarray(scaled)


def has_clipped_floats(image: Image.Image) -> bool:
    """Whether floats lose their picture: Pillow expects 0 to 255, so 0 to 1 comes out black."""
    if image.mode != "F":
        return False
    samples = np.asarray(image)
    out_of_range = (samples < 0).any() or (samples > 255).any()
    return bool(out_of_range or ((samples > 0).any() and not (samples > 1).any()))


def _alpha_from_key(image: Image.Image, key: object, raw_mode: object) -> Image.Image:
    # Pillow brings a PNG's samples to 8 bits, but not the colour that stands for "transparent".
    colour = np.array(key) * {"L;2": 85, "L;4": 17}.get(str(raw_mode), 1)
    colour >>= 8 if raw_mode == "RGB;16B" else 0
    samples = np.atleast_3d(np.asarray(image.convert("L") if image.mode == "1" else image))
    return Image.fromarray((samples != colour).any(axis=2)).convert("L")


def notes_of(facts: Facts) -> list[str]:
    return [*facts.notes, *notes_of_size(facts.width, facts.height)]


def notes_of_size(width: int, height: int) -> list[str]:
    """Qwen-VL refuses such images."""
    short, long = sorted((width, height))
    notes = []
    if short < 28:
        notes.append("tiny")
    if long > 200 * short:
        notes.append("thin")
    return notes
