"""Everything but the source's content that decides what URL comes out."""

import functools
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

from PIL import (
    AvifImagePlugin,
    BmpImagePlugin,
    GifImagePlugin,
    ImageFile,
    PngImagePlugin,
    TiffImagePlugin,
    features,
)

_OUTPUT_VERSION = 1
"""Raise this only when stored URLs are found to be wrong: every image is then encoded again."""
_PILLOW_TEXT_LIMITS = (1 << 20, 64 << 20)
# The original libjpeg rounds differently from libjpeg-turbo, which nearly every Pillow has.
_JPEG_DECODER = "" if features.check_feature("libjpeg_turbo") else " jpeg=ijg"
# Pillow's switches that can change pixels, each with its module and its default.
_PIXEL_SWITCHES = (
    (TiffImagePlugin, "READ_LIBTIFF", False),
    (BmpImagePlugin, "USE_RAW_ALPHA", False),
    (GifImagePlugin, "LOADING_STRATEGY", GifImagePlugin.LoadingStrategy.RGB_AFTER_FIRST),
    (AvifImagePlugin, "DECODE_CODEC_CHOICE", "auto"),
)


class RecipeNames(NamedTuple):
    recipe: "Recipe"
    accepted: tuple[str, ...]
    """The recipes whose entries this process may serve."""
    own: str
    """The recipe under which it stores new entries."""
    strict: bool
    """Whether Pillow's switches are at their defaults."""


@dataclass(frozen=True)
class Recipe:
    format: str
    pixels: str
    """Also `original`, which leaves it to each reader, as the file does."""
    max_pixels: int
    max_side: int = 0
    max_bytes: int = 0
    quality: int = 90
    optimize: str = "encode"

    @classmethod
    def from_name(cls, name: str) -> Self:
        given = _settings_in(name)
        return cls(**{f.name: f.type(given[f.name]) for f in fields(cls) if f.name in given})  # type: ignore[operator]

    @property
    def keeps_pixels(self) -> bool:
        """Whether its URLs hold exactly what Pillow makes of the file."""
        limits = self.max_pixels or self.max_side or self.max_bytes
        return self.pixels == "stored" and self.format != "jpeg" and not limits

    def names(self) -> RecipeNames:
        """What this recipe is called in the cache.

        Pillow's switches decide the pixels of some files, and which damaged ones it accepts. A
        process that has changed them stores under a name of its own. If it has only loosened what
        is accepted, it may use strict entries too.
        """
        name = self._name
        for module, switch, default in _PIXEL_SWITCHES:
            if (value := getattr(module, switch, default)) != default:
                name += f" {switch.lower()}={value}"
        chunk, total = limits = PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY
        if not ImageFile.LOAD_TRUNCATED_IMAGES and limits == _PILLOW_TEXT_LIMITS:
            return RecipeNames(self, (name,), name, strict=name == self._name)
        own = f"{name} truncated={bool(ImageFile.LOAD_TRUNCATED_IMAGES)} text={chunk},{total}"
        looser = chunk >= _PILLOW_TEXT_LIMITS[0] and total >= _PILLOW_TEXT_LIMITS[1]
        return RecipeNames(self, (name, own) if looser else (own,), own, strict=False)

    @functools.cached_property
    def _name(self) -> str:
        """An option that has no effect is left out, so that entries from before it still hit."""
        is_jpeg = self.format == "jpeg"
        newer = {
            "max_side": self.max_side,
            "max_bytes": self.max_bytes,
            "quality": is_jpeg and self.quality,
            "optimize": not is_jpeg and self.optimize != "encode" and self.optimize,
        }
        return (
            f"version={_OUTPUT_VERSION} format={self.format} pixels={self.pixels} "
            f"max_pixels={self.max_pixels}{_JPEG_DECODER}"
        ) + "".join(f" {name}={value}" for name, value in newer.items() if value)


def differences_of(ours: str, theirs: str) -> str:
    """In words, for two recipes' names. Empty if they are the same."""
    here, there = _settings_in(ours), _settings_in(theirs)
    return "; ".join(
        f"{name} is {there.get(name, 'unset')} there, and {here.get(name, 'unset')} here"
        for name in here | there
        if here.get(name) != there.get(name)
    )


def _settings_in(name: str) -> dict[str, str]:
    return dict(word.partition("=")[::2] for word in name.split())
