"""Everything but the source's bytes that decides what URL comes out."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from PIL import ImageFile, PngImagePlugin, features

_OUTPUT_VERSION = 1
"""Raise this only when stored URLs are found to be wrong: every image is then encoded again."""
_PILLOW_TEXT_LIMITS = (1 << 20, 64 << 20)
_JPEG_DECODER = "" if features.check_feature("libjpeg_turbo") else " jpeg=ijg"  # they round apart


class RecipeNames(NamedTuple):
    accepted: tuple[str, ...]
    """Of the entries that this process may serve."""
    own: str
    """Of those that it makes."""
    strict: bool


@dataclass(frozen=True)
class Recipe:
    format: str
    pixels: str
    max_pixels: int

    @classmethod
    def from_name(cls, name: str) -> Self:
        fields = dict(field.split("=") for field in name.split())
        return cls(fields["format"], fields["pixels"], int(fields["max_pixels"]))

    def names(self) -> RecipeNames:
        """What this recipe is called in the cache.

        Pillow's switches decide which damaged files it accepts. A process that has changed them
        stores under a name of its own; if it has only loosened them, it may use strict entries too.
        """
        strict = (
            f"version={_OUTPUT_VERSION} format={self.format} pixels={self.pixels} "
            f"max_pixels={self.max_pixels}{_JPEG_DECODER}"
        )
        chunk, total = limits = PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY
        if not ImageFile.LOAD_TRUNCATED_IMAGES and limits == _PILLOW_TEXT_LIMITS:
            return RecipeNames((strict,), strict, strict=True)
        own = f"{strict} truncated={bool(ImageFile.LOAD_TRUNCATED_IMAGES)} text={chunk},{total}"
        looser = chunk >= _PILLOW_TEXT_LIMITS[0] and total >= _PILLOW_TEXT_LIMITS[1]
        return RecipeNames((strict, own) if looser else (own,), own, strict=False)
