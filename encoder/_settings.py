"""Every setting, declared once. Its argument, its variable and its flag all come from here."""

import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, Self

import platformdirs

from dataurl_cache._imaging.recipe import Recipe
from dataurl_cache._sources import Resolver
from dataurl_cache._sources.paths import absolute, working_directory
from dataurl_cache._sources.remote import SCHEMES
from dataurl_cache._sources.urls import is_whole, redacted, scheme_of, without_secrets
from dataurl_cache.cache.interruptions import ignoring, raise_if_interruption
from dataurl_cache.cache.sizes import parse_size
from dataurl_cache.cache.tiers import CacheSettings

NEMO_GYM_IMAGE_ENCODE_MAX_WORKERS = 8
_SPOILS_A_URL = re.compile(r"[%?#\\\x00-\x1f\ud800-\udfff]")
_SHORTEST_URL = 114  # a PNG of one pixel


def _default_directory() -> str:
    try:
        path = platformdirs.user_cache_dir("dataurl-cache")
    except RuntimeError:
        path = ""
    # A container's user may have no home. Docker's answer to that is `/`.
    return path if os.path.isabs(path) else "/.cache/dataurl-cache"


def _directory(value: Any) -> str:
    path = os.fsdecode(value)
    if not path or "\0" in path:
        raise ValueError("expected the path of a directory")
    return os.path.abspath(os.path.expanduser(path))


def _root(value: Any) -> str:
    if isinstance(value, str) and scheme_of(value):
        root = without_secrets(value)
        if not is_whole(root):
            raise ValueError("a remote root can have neither a password nor a query")
        return root
    _directory(value)
    return absolute(os.path.expanduser(os.fsdecode(value)), working_directory())


def _schemes(value: Any) -> str:
    words = value.replace(",", " ").split() if isinstance(value, str) else value
    return ",".join(_one_of(*SCHEMES)(word.removesuffix("://")) for word in map(str, words))


def _whole_number(least: int, most: float = math.inf) -> Callable[[object], int]:
    def parse(value: object) -> int:
        text = str(value).strip()
        if not text.isdecimal() or not least <= int(text) <= most:
            bounds = f"{least} or more" if most == math.inf else f"from {least} to {most}"
            raise ValueError(f"expected a whole number, {bounds}")
        return int(text)

    return parse


def _url_size(value: object) -> int:
    size = parse_size(value)
    if 0 < size < _SHORTEST_URL:
        raise ValueError(f"no image fits in under {_SHORTEST_URL} bytes; did you mean {size}MB?")
    return size


def _seconds(value: object) -> float:
    with ignoring(ValueError):
        seconds = float(str(value))
        if 0 <= seconds <= 1e6:
            return seconds
    raise ValueError("expected a number of seconds, or 0 to wait for ever")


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


def _setting(default: object, parse: Callable[[Any], object], metavar: str, help: str) -> Any:
    about = {"parse": parse, "metavar": metavar, "help": help}
    if callable(default):
        return field(default_factory=default, metadata=about)
    return field(default=default, metadata=about)


def _choice(help: str, default: str, *others: str) -> Any:
    return _setting(default, _one_of(default, *others), "|".join((default, *others)), help)


@dataclass(frozen=True)
class Settings:
    """An unset `format` or `pixels` has one default for rows, and another for messages."""

    cache_dir: str = _setting(_default_directory, _directory, "DIR", "The cache's directory.")
    root: str | None = _setting(None, _root, "DIR", "Where relative paths start.")
    fetch: str = _setting("", _schemes, "SCHEMES", "Download such URLs: s3,gs,http,https.")
    workers: int = _setting(NEMO_GYM_IMAGE_ENCODE_MAX_WORKERS, _whole_number(1), "N", "Threads.")
    max_size: int | None = _setting(None, parse_size, "SIZE", "Set or raise the cache's limit.")
    memory_size: int | None = _setting(None, parse_size, "SIZE", "How much to keep in memory.")
    store: str = _choice("The kind of store for a new cache.", "auto", "diskcache", "files")
    read_only: bool = _setting(False, _switch, "", "Serve hits, and write nothing.")
    timeout: float = _setting(2.0, _seconds, "SECONDS", "Go on without a cache that is this late.")
    check: str = _choice("How a changed file is noticed.", "stat", "content")
    format: str | None = _setting(
        None,
        _one_of("png", "auto", "jpeg"),
        "png|auto|jpeg",
        "auto sends a JPEG as it is; jpeg is lossy.",
    )
    pixels: str | None = _setting(
        None,
        _one_of("stored", "displayed"),
        "stored|displayed",
        "Send pixels as a trainer or a viewer sees them.",
    )
    max_pixels: int = _setting(0, _whole_number(0), "N", "Resize larger images to N pixels.")
    max_side: int = _setting(0, _whole_number(0), "N", "Resize until no side is over N.")
    max_bytes: int = _setting(0, _url_size, "SIZE", "Resize until the URL is within SIZE.")
    quality: int = _setting(
        90, _whole_number(1, 100), "N", "JPEG quality for --format jpeg, 1 to 100."
    )
    optimize: str = _choice("Make PNGs quickest to encode, or to decode.", "encode", "decode")
    send: str = _choice("Send data URLs, or short file:// URLs.", "inline", "reference")

    @property
    def recipe(self) -> Recipe:
        chosen: dict[str, Any] = {name: getattr(self, name) for name in RECIPE_SETTINGS}
        chosen |= {"format": self.format or "png", "pixels": self.pixels or "stored"}
        return Recipe(**chosen)

    @property
    def cache(self) -> CacheSettings:
        return CacheSettings(*(getattr(self, name) for name in CacheSettings._fields))

    def resolver(self) -> Resolver:
        return Resolver(self.root, self.check, self.fetch)

    @classmethod
    def load(cls, **arguments: object) -> Self:
        """An argument that is None, like a variable that is empty, counts as left out."""
        values = {}
        for setting in fields(cls):
            name = setting.name
            value = arguments.get(name)
            origin = name
            if value is None:
                value = os.environ.get(variable_of(name)) or None
                origin = f"{name} (from {variable_of(name)})"
            if value is not None:
                try:
                    values[name] = setting.metadata["parse"](value)
                except (TypeError, ValueError) as error:
                    raise_if_interruption(error)
                    if isinstance(value, str | os.PathLike):
                        value = redacted(os.fsdecode(value))
                    raise ValueError(f"bad {origin} {value!r}: {error}") from None
        settings = cls(**values)
        if settings.send == "reference" and _SPOILS_A_URL.search(settings.cache_dir):
            raise ValueError(
                f"bad cache_dir {settings.cache_dir!r}: for references it may not hold %, ?, #, a "
                "backslash or a control character, which servers read in different ways"
            )
        return settings


RECIPE_SETTINGS = tuple(each.name for each in fields(Recipe))
"""The settings that decide what URL comes out."""


def variable_of(setting: str) -> str:
    return "DATAURL_CACHE_" + setting.removeprefix("cache_").upper()
