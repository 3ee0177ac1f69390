"""Everything but the source's content that decides what URL comes out."""

import functools
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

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
_PIXEL_SWITCHES = {
    "read_libtiff": False,
    "use_raw_alpha": False,
    "loading_strategy": GifImagePlugin.LoadingStrategy.RGB_AFTER_FIRST,
    "decode_codec_choice": "auto",
}
DEFAULT_SWITCHES = (*_PIXEL_SWITCHES.values(), False, *_PILLOW_TEXT_LIMITS)

Switches = tuple[Any, ...]


class RecipeNames(NamedTuple):
    """What a recipe is called in the cache, under Pillow's switches as they were."""

    accepted: tuple[str, ...]
    """The recipes whose entries this process may serve."""
    own: str
    """The recipe under which it stores new entries."""


def switches_now() -> Switches:
    """Pillow's switches that decide the pixels of some files, and which damaged ones it accepts."""
    return (
        getattr(TiffImagePlugin, "READ_LIBTIFF", False),
        getattr(BmpImagePlugin, "USE_RAW_ALPHA", False),
        GifImagePlugin.LOADING_STRATEGY,
        AvifImagePlugin.DECODE_CODEC_CHOICE,
        bool(ImageFile.LOAD_TRUNCATED_IMAGES),
        PngImagePlugin.MAX_TEXT_CHUNK,
        PngImagePlugin.MAX_TEXT_MEMORY,
    )


@dataclass(frozen=True)
class Recipe:
    """The settings that decide what URL comes out."""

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

    def names(self, switches: Switches | None = None) -> RecipeNames:
        """What this recipe is called in the cache.

        A process that has changed Pillow's switches stores under a name of its own. If it has only
        loosened what is accepted, it may use strict entries too.
        """
        name = self._name
        switches = switches or switches_now()
        if switches == DEFAULT_SWITCHES:
            return RecipeNames((name,), name)
        for (switch, default), value in zip(_PIXEL_SWITCHES.items(), switches, strict=False):
            if value != default:
                name += f" {switch}={value}"
        if switches[-3:] == DEFAULT_SWITCHES[-3:]:
            return RecipeNames((name,), name)
        truncated, chunk, total = switches[-3:]
        own = f"{name} truncated={truncated} text={chunk},{total}"
        is_looser = chunk >= _PILLOW_TEXT_LIMITS[0] and total >= _PILLOW_TEXT_LIMITS[1]
        return RecipeNames((name, own) if is_looser else (own,), own)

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
    here = _settings_in(ours)
    there = _settings_in(theirs)
    return "; ".join(
        f"{name} is {there.get(name, 'unset')} there, and {here.get(name, 'unset')} here"
        for name in here | there
        if here.get(name) != there.get(name)
    )


def _settings_in(name: str) -> dict[str, str]:
    return dict(word.partition("=")[::2] for word in name.split())
