"""Resize an image down to a number of pixels, a length of side, or a number of bytes."""

import math
from collections.abc import Callable
from typing import TypeVar

from PIL import Image

T = TypeVar("T")
Size = tuple[int, int]

# The shares of `max_bytes` that a resized image must fill, and that each guess aims for.
_LEAST_SHARE = 0.7
_AIM = 0.88
_GUESSES = 5  # after this many, the search only halves its interval


def fitted(size: Size, max_pixels: int, max_side: int = 0) -> Size:
    """The largest size of this aspect within both limits. A limit of 0 is none."""
    width, height = with_long_side(size, max_side) if 0 < max_side < max(size) else size
    if not max_pixels or width * height <= max_pixels:
        return width, height
    return (
        max(1, min(width, max_pixels, math.isqrt(max_pixels * size[0] // size[1]))),
        max(1, min(height, max_pixels, math.isqrt(max_pixels * size[1] // size[0]))),
    )


def with_long_side(size: Size, side: int) -> Size:
    width, height = (max(1, round(each * side / max(size))) for each in size)
    return width, height


def resized(image: Image.Image, size: Size) -> Image.Image:
    if size == image.size:
        return image
    return image.resize(size, Image.Resampling.LANCZOS, reducing_gap=3)


def largest_within(
    budget: int, longest: int, length: int, write: Callable[[int], tuple[T, int]]
) -> T:
    """Search for the size whose output best fills `budget`. At full size it takes `length`.

    `length` is what the image took, perhaps in another format, with a long side of `longest`.
    `write` is given a long side, and returns its output and that output's length.

    A length grows as a power of the side: about the square for a photo, and less for a chart. Each
    guess takes that power from the last two tries, and stays between the largest side known to fit
    and the smallest known not to.
    """
    fits = 0
    too_large = longest + 1
    best = None
    side = longest
    power = 2.0
    tries = 0
    while too_large - fits > 1:
        guess = side * (_AIM * budget / length) ** (1 / power)
        if tries >= _GUESSES:
            guess = (fits + too_large) / 2
        last_side = side
        last_length = length
        side = min(max(int(guess), fits + 1), too_large - 1)
        output, length = write(side)
        if length > budget:
            too_large = side
        elif length >= _LEAST_SHARE * budget:
            return output
        else:
            fits = side
            best = output
        tries += 1
        if tries > 1:
            power = min(max(math.log(length / last_length) / math.log(side / last_side), 0.5), 3)
    if best is None:
        raise ValueError(f"even as one pixel its URL takes {length} bytes, over max_bytes={budget}")
    return best
