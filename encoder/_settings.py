"""Settings, from arguments, then the environment, then defaults."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import platformdirs

from dataurl_cache._recipe import Recipe
from dataurl_cache.cache.sizes import parse_size

NEMO_GYM_IMAGE_ENCODE_MAX_WORKERS = 8


def _default_directory() -> str:
    try:
        path = platformdirs.user_cache_dir("dataurl-cache")
    except RuntimeError:
        path = ""
    # A container's user may have no home. Docker's answer to that is `/`.
    return path if os.path.isabs(path) else "/.cache/dataurl-cache"


@dataclass(frozen=True)
class Settings:
    cache_dir: str = field(default_factory=_default_directory)
    workers: int = NEMO_GYM_IMAGE_ENCODE_MAX_WORKERS
    max_size: int | None = None
    """None leaves the directory's own limit alone."""
    memory_size: int = 256 << 20
    store: str = "auto"
    read_only: bool = False
    format: str = "png"
    pixels: str = "stored"
    max_pixels: int = 0

    @property
    def recipe(self) -> Recipe:
        return Recipe(self.format, self.pixels, self.max_pixels)

    @classmethod
    def load(cls, arguments: Mapping[str, object]) -> Self:
        """An argument that is None, like a variable that is empty, counts as left out."""
        values = {}
        for name, parse in _PARSERS.items():
            value, origin = arguments.get(name), name
            if value is None:
                variable = "DATAURL_CACHE_" + name.removeprefix("cache_").upper()
                value, origin = os.environ.get(variable) or None, f"{name} (from {variable})"
            if value is not None:
                try:
                    values[name] = parse(value)
                except (TypeError, ValueError) as error:
                    raise ValueError(f"bad {origin} {value!r}: {error}") from None
        return cls(**values)


def _directory(value: Any) -> str:
    path = os.fsdecode(value)
    if not path or "\0" in path:
        raise ValueError("expected the path of a directory")
    return os.path.abspath(os.path.expanduser(path))


def _whole_number(least: int) -> Callable[[object], int]:
    def parse(value: object) -> int:
        text = str(value).strip()
        if not text.isdecimal() or int(text) < least:
            raise ValueError(f"expected a whole number, {least} or more")
        return int(text)

    return parse


def _one_of(*choices: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        choice = str(value).strip().lower()
        if choice not in choices:
            raise ValueError(f"expected one of {', '.join(choices)}")
        return choice

    return parse


def _switch(value: object) -> bool:
    on = ("1", "true", "yes", "on")
    return _one_of(*on, "0", "false", "no", "off")(value) in on


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "cache_dir": _directory,
    "workers": _whole_number(1),
    "max_size": parse_size,
    "memory_size": parse_size,
    "store": _one_of("auto", "diskcache", "files"),
    "read_only": _switch,
    "format": _one_of("png", "auto"),
    "pixels": _one_of("stored", "displayed"),
    "max_pixels": _whole_number(0),
}
