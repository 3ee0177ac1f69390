"""What the tools need to find the images in rows and files."""

from dataurl_cache._imaging.looks import (
    BASE64_START,
    HEIF,
    READABLE,
    has_image_extension,
    impostor_in,
    is_bare_base64,
    starts_like_an_image,
)
from dataurl_cache._shapes import (
    COLUMNS,
    IMAGE_PARTS,
    Slot,
    fill,
    image_slots,
    is_gym_row,
    row_slots,
)
from dataurl_cache._shapes.chat import MARK, TEXT_COLUMNS
from dataurl_cache._shapes.strays import DEEPEST, ELSEWHERE, NO_SOURCE, Finder, TooDeep
from dataurl_cache._sources import (
    LONGEST_PATH,
    BytesSource,
    FileSource,
    InlineSource,
    Resolver,
    Source,
    is_data_url,
    redacted,
    scheme_of,
    working_directory,
)
from dataurl_cache._sources.base import MAX_SOURCE_BYTES

__all__ = [
    "BASE64_START",
    "COLUMNS",
    "DEEPEST",
    "ELSEWHERE",
    "HEIF",
    "IMAGE_PARTS",
    "LONGEST_PATH",
    "MARK",
    "MAX_SOURCE_BYTES",
    "NO_SOURCE",
    "READABLE",
    "TEXT_COLUMNS",
    "BytesSource",
    "FileSource",
    "Finder",
    "InlineSource",
    "Resolver",
    "Slot",
    "Source",
    "TooDeep",
    "fill",
    "has_image_extension",
    "image_slots",
    "impostor_in",
    "is_bare_base64",
    "is_data_url",
    "is_gym_row",
    "redacted",
    "row_slots",
    "scheme_of",
    "starts_like_an_image",
    "working_directory",
]
