"""Tell what looks like an image, by its name or by its first bytes. No I/O."""

import re

READABLE = (
    *(".png", ".apng", ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".webp", ".avif", ".gif"),
    *(".bmp", ".tif", ".tiff", ".jp2", ".pbm", ".pgm", ".ppm", ".pnm", ".qoi", ".tga", ".ico"),
)
HEIF = (".heic", ".heif", ".hif")
EXTENSIONS = (
    *READABLE,
    *HEIF,
    *(".jxl", ".jxr", ".svg", ".eps", ".exr", ".hdr", ".dcm", ".psd"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"),
    *(".j2k", ".jpx", ".pcx", ".dds", ".sgi", ".fits", ".dib", ".pfm"),
)
VIDEO_EXTENSIONS = (
    ".mp4",
    ".m4v",
    ".mov",
    ".webm",
    ".mkv",
    ".avi",
    ".mpg",
    ".mpeg",
    ".flv",
    ".wmv",
    ".3gp",
)
BASE64_START = r"iVBORw0KGg|[/_]9j[/_]|R0lGOD[dl]|UklGR.{6}XRUJQ|SUkqA|TU0AK|Qk.{6}AAAAA"

_BASE64 = re.compile(rf"(?:{BASE64_START})[A-Za-z0-9+/_-]{{24}}")
_MAGIC = re.compile(
    rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|BM....\0\0\0\0|\xff\x0a"
    rb"|....ftyp(avi[fs]|hei[cxms]|m[is]f1)|\0\0\0\x0c(jP  |JXL )",
    re.DOTALL,
)


def has_image_extension(name: str) -> bool:
    """Whether `name` ends as the file of any image does, readable or not."""
    return name[-32:].rstrip(' \t\n"\x0c\x1a\ufeff').lower().endswith(EXTENSIONS)


def starts_like_an_image(data: bytes) -> bool:
    return bool(_MAGIC.match(data))


def impostor_in(head: bytes) -> str | None:
    """What a download has left in place of the file, if that is a well-known case."""
    start = head[:200].lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    if start.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer, and not the file itself; run `git lfs pull`"
    if start.startswith((b"<!doctype html", b"<html", b"<head")):
        return "it is an HTML page, as a failed download leaves"
    return None


def is_bare_base64(text: str) -> bool:
    """Whether this is an image file in base64, without a `data:` prefix."""
    return bool(_BASE64.match(text)) and "." not in text[-8:]
