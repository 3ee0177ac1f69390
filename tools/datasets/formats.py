"""Tell what is an image, by its name or by its first bytes."""

import os
import re

_READABLE = (
    *(".png", ".apng", ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".webp", ".avif", ".gif"),
    *(".bmp", ".tif", ".tiff", ".jp2", ".pbm", ".pgm", ".ppm", ".pnm", ".qoi", ".tga", ".ico"),
)
_OTHERS = (
    *(".heic", ".heif", ".hif", ".jxl", ".jxr", ".svg", ".eps", ".exr", ".hdr", ".dcm", ".psd"),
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
    """Whether `name` ends as the images do that we take from a folder."""
    return name[-32:].rstrip(' \t\n"\x0c\x1a\ufeff').lower().endswith(_READABLE)


def has_other_image_extension(name: str) -> bool:
    """Whether it ends as images do that Pillow cannot read, or that are seldom meant for models."""
    return name[-8:].lower().endswith(_OTHERS)


def starts_like_an_image(data: bytes) -> bool:
    return bool(_MAGIC.match(data))


def is_image_file(path: str) -> bool:
    """Whether a regular file exists here, and is an image by its name or else by its content."""
    if path[-8:].lower().endswith(_NEVER_IMAGES) or not os.path.isfile(path):
        return False
    if has_image_extension(path) or has_other_image_extension(path):
        return True
    try:
        with open(path, "rb") as file:
            return starts_like_an_image(file.read(16))
    except OSError:
        return False
