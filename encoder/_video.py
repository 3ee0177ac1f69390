"""Local videos, inlined as they are."""

import os

import pybase64

from dataurl_cache._sources import locate, naming_errors, working_directory
from dataurl_cache.cache.snapshot import read_source

_SUBTYPES = {
    ".mp4": "mp4",
    ".m4v": "mp4",
    ".mov": "quicktime",
    ".webm": "webm",
    ".mkv": "x-matroska",
    ".avi": "x-msvideo",
}


def video_url(source: str) -> str:
    path = locate(source, working_directory())
    with naming_errors(source, path):
        extension = os.path.splitext(path)[1].lower()
        if extension not in _SUBTYPES:
            raise ValueError(
                f"unsupported video extension {extension!r}; expected {', '.join(_SUBTYPES)}"
            )
        encoded = pybase64.b64encode_as_string(read_source(path).data)
    return f"data:video/{_SUBTYPES[extension]};base64,{encoded}"
