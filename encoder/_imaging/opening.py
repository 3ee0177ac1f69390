"""Open an image's bytes so that Pillow decodes them exactly as it would the file."""

import functools
import io
import os
import re
import tempfile
import warnings
from contextlib import ExitStack
from typing import IO, Any

import PIL
from PIL import Image, ImageFile, UnidentifiedImageError

from dataurl_cache._imaging.sniffing import impostor_in
from dataurl_cache.cache.interruptions import ignoring

# These decode alike from a path and from memory, and in every release of Pillow that we support.
_STABLE_FORMATS = ("PNG", "JPEG", "MPO", "GIF", "WEBP")
_HEIF = re.compile(rb"....ftyp(hei[cxms]|hev[cxms]|m[is]f1)", re.DOTALL)
_POSTSCRIPT = (b"%!PS", b"\xc5\xd0\xd3\xc6")


def load_plugins() -> None:
    """Import Pillow's plugins now. A fork during their import on a pool thread would deadlock."""
    Image.preinit()
    Image.init()


def open_bytes(data: bytes, images: ExitStack) -> ImageFile.ImageFile:
    """Read the header. `images` closes what is opened."""
    if data.startswith(_POSTSCRIPT):
        raise OSError("EPS is refused, because decoding it starts another program")
    file = images.enter_context(io.BytesIO(data))
    try:
        image = Image.open(file)
    except UnidentifiedImageError:
        if not _HEIF.match(data):
            cause = impostor_in(data) if data else "it is empty"
            message = f"cannot identify image file{f' ({cause})' if cause else ''}"
            raise UnidentifiedImageError(message) from None
        image = _open_heif(file)
        check_pixel_limit(image.width * image.height)
    images.callback(image.close)
    if image.format == "IPTC":
        raise OSError("IPTC is refused, because it can wrap an EPS, which starts another program")
    return image


def as_from_a_path(image: Image.Image, data: bytes, images: ExitStack) -> Image.Image:
    """Open `data` again from a path, as a trainer would, if that can make a difference.

    Given a path, Pillow maps some files into memory and hands others to libtiff. For an odd file,
    that gives other pixels than reading the same bytes does.
    """
    if image.format in (None, "HEIF", *_STABLE_FORMATS):
        return image
    reopened = Image.open(_path_holding(data, images), formats=[str(image.format)])
    images.callback(reopened.close)
    return reopened


def decoder_of(source_format: str | None) -> str | None:
    """What decodes this format here, if another version of it might give other pixels."""
    if source_format is None or source_format in _STABLE_FORMATS:
        return None
    if source_format == "HEIF":
        return _heif_plugin() and f"pillow-heif {_heif_plugin().__version__}"
    return f"Pillow {PIL.__version__}"


def check_pixel_limit(pixels: int) -> None:
    """Pillow's decompression-bomb check, for an image that is served without being opened."""
    limit = Image.MAX_IMAGE_PIXELS
    if limit is not None and pixels > limit:
        message = f"Image size ({pixels} pixels) exceeds limit of {{}} pixels (MAX_IMAGE_PIXELS)"
        if pixels > 2 * limit:
            raise Image.DecompressionBombError(message.format(2 * limit))
        warnings.warn(message.format(limit), Image.DecompressionBombWarning, stacklevel=2)


def _path_holding(data: bytes, files: ExitStack) -> str:
    """A temporary file, in memory if possible, since a container's /tmp may be unwritable."""
    with ignoring(AttributeError, OSError):
        file = files.enter_context(os.fdopen(os.memfd_create("image"), "wb"))
        path = f"/proc/self/fd/{file.fileno()}"
        if os.path.exists(path):
            file.write(data)
            file.flush()
            return path
    temporary = files.enter_context(tempfile.NamedTemporaryFile())  # noqa: SIM115
    temporary.write(data)
    temporary.flush()
    return temporary.name


def _open_heif(file: IO[bytes]) -> ImageFile.ImageFile:
    """The plugin is not registered, so that the program's own `Image.open` stays as it is."""
    if _heif_plugin() is None:
        raise UnidentifiedImageError(
            "it is a HEIC image, which needs the extra dataurl-cache[heif]"
        )
    file.seek(0)
    try:
        image: ImageFile.ImageFile = _heif_plugin().HeifImageFile(file)
    except SyntaxError as error:  # a plugin's way to say that it cannot read a file
        raise UnidentifiedImageError(f"cannot identify image file ({error})") from None
    return image


@functools.cache
def _heif_plugin() -> Any:
    try:
        import pillow_heif
    except ImportError:
        return None
    return pillow_heif
