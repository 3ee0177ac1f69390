"""Tell what is an image, by its name or by its first bytes."""

import functools
import importlib.util
import os
import re

_READABLE = (
    *(".png", ".apng", ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".webp", ".avif", ".gif"),
    *(".bmp", ".tif", ".tiff", ".jp2", ".pbm", ".pgm", ".ppm", ".pnm", ".qoi", ".tga", ".ico"),
)
_HEIF = (".heic", ".heif", ".hif")
_OTHERS = (
    *_HEIF,
    *(".jxl", ".jxr", ".svg", ".eps", ".exr", ".hdr", ".dcm", ".psd"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"),
    *(".j2k", ".jpx", ".pcx", ".dds", ".sgi", ".fits", ".dib", ".pfm"),
)
_NEVER_IMAGES = (".txt", ".json", ".jsonl", ".xml", ".csv", ".md", ".yaml", ".npy", ".mp4", ".py")
_MAGIC = re.compile(
    rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|BM....\0\0\0\0|\xff\x0a"
    rb"|....ftyp(avi[fs]|hei[cxms]|m[is]f1)|\0\0\0\x0c(jP  |JXL )",
    re.DOTALL,
)


def has_image_extension(name: str) -> bool:
    """Whether `name` ends as the file of any image does, readable or not."""
    return name[-32:].rstrip(' \t\n"\x0c\x1a\ufeff').lower().endswith(_READABLE + _OTHERS)


def why_not_taken(name: str) -> str | None:
    """Why a file by this name is not taken from a folder, or None if it is."""
    name = name.lower()
    if name.endswith(_HEIF):
        return None if _has_heif() else "a HEIC image, which needs the extra dataurl-cache[heif]"
    if name.endswith(_READABLE):
        return None
    return "an image, but not with an extension that is read from folders"


@functools.cache
def _has_heif() -> bool:
    return importlib.util.find_spec("pillow_heif") is not None


def starts_like_an_image(data: bytes) -> bool:
    return bool(_MAGIC.match(data))


def is_image_file(path: str) -> bool:
    """Whether a regular file exists here, and is an image by its name or else by its content."""
    if path[-8:].lower().endswith(_NEVER_IMAGES) or not os.path.isfile(path):
        return False
    if has_image_extension(path):
        return True
    try:
        with open(path, "rb") as file:
            return starts_like_an_image(file.read(16))
    except OSError:
        return False
