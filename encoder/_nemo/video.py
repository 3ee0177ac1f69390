"""Local videos, inlined as they are."""

import os

import pybase64

from dataurl_cache._sources import source_of, working_directory

_SUBTYPES = {
    ".mp4": "mp4",
    ".m4v": "mp4",
    ".mov": "quicktime",
    ".webm": "webm",
    ".mkv": "x-matroska",
    ".avi": "x-msvideo",
}


def video_url(given: str) -> str:
    source = source_of(given, working_directory())
    extension = os.path.splitext(source.name)[1].lower()
    try:
        if extension not in _SUBTYPES:
            raise ValueError(
                f"unsupported video extension {extension!r}; expected {', '.join(_SUBTYPES)}"
            )
        encoded = pybase64.b64encode_as_string(source.read().content)
    except (OSError, ValueError) as error:
        raise source.named(error) from None
    return f"data:video/{_SUBTYPES[extension]};base64,{encoded}"
