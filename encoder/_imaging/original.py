"""Rewrite a file whose pixels depend on its reader, so that every reader sees what it saw before.

Some readers put transparency on white, apply the EXIF orientation, or rescale 16 bits, and some do
not. So the samples, the transparency and the orientation are all kept, and only the other metadata
is left out.
"""

import io

from PIL import Image

from dataurl_cache._imaging.jpeg import reuse_jpeg, with_exif
from dataurl_cache._imaging.notes import orientation_alone
from dataurl_cache._imaging.png_reuse import chunks_in
from dataurl_cache._imaging.png_writer import SIGNATURE, Bytes, chunk

_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT")
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16", "I;16B")


def as_original(image: Image.Image, data: bytes) -> tuple[str, bytes]:
    """A media subtype and a file. `image` is `data`, opened, unless it came from no file."""
    image.load()
    exif = orientation_alone(image)
    if image.format in ("JPEG", "MPO") and (jpeg := reuse_jpeg(data, image)):
        return "jpeg", with_exif(jpeg, exif) if exif else jpeg
    if image.format == "PNG" and (png := _pixel_chunks_of(data, exif)):
        return "png", png
    bare = image.copy()
    bare.info = {key: value for key, value in image.info.items() if key == "transparency"}
    file = io.BytesIO()
    if bare.mode in ("I", "F", "PA", "I;16L"):  # no PNG can hold these
        bare.save(file, "TIFF", exif=exif)
        return "tiff", file.getvalue()
    bare = bare if bare.mode in _PNG_MODES else bare.convert("RGB")
    bare.save(file, "PNG", exif=exif, compress_level=1)
    return "png", file.getvalue()


def _pixel_chunks_of(data: bytes, exif: bytes) -> bytes | None:
    """The chunks that decide a PNG's pixels, or None if the file is cut off."""
    kept: list[Bytes] = [SIGNATURE]
    for kind, content in chunks_in(data):
        if kind == b"IEND":
            return b"".join([*kept, *chunk(kind, [])])
        if kind == b"IDAT" and exif:
            kept += chunk(b"eXIf", [exif.removeprefix(b"Exif\0\0")])
            exif = b""
        if kind in _PIXEL_CHUNKS:
            kept += chunk(kind, [content])
    return None
