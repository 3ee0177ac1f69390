"""The compiled module, whose source is in `_c`. Its functions free the GIL."""

def deflate(
    source: object, width: int, height: int, stride: int, is_filtered: bool, adler: int, /
) -> tuple[bytes, int, bool]:
    """The blocks, the checksum and the opacity that `deflate.h` describes.

    `source` is a buffer, or the capsule with the Arrow array of an RGB image of Pillow's.
    """

def text_of(head: bytes, body: bytes | memoryview, /) -> str:
    """The two as one string. They must be ASCII."""

def joined(*pieces: str | bytes | memoryview) -> bytes:
    """Their bytes, end to end. Those of a string are its UTF-8."""

def buffer_of(*pieces: str | bytes | memoryview) -> bytearray:
    """`joined`, for a caller that will change the result."""
