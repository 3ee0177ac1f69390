"""The flags that verbs share, and the parsers of their values."""

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any

import typer

from dataurl_cache._settings import Settings
from dataurl_cache._sources import working_directory
from dataurl_cache.tools.streams import STDIN
from dataurl_cache.tools.warm import Shard

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def flag(name: str, metavar: str, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help, show_default=False)


def switch(name: str, help: str) -> Any:
    return typer.Option(name, help=help)


Text = str | None
CacheDir = Annotated[Text, flag("--cache-dir", "DIR", "The cache. Default: DATAURL_CACHE_DIR.")]
Json = Annotated[bool, switch("--json", "Print the result as JSON.")]
Root = Annotated[Text, flag("--root", "DIR", "Where a dataset's relative paths start.")]
Workers = Annotated[Text, flag("--workers", "N", "Threads. Default: 8.")]
MaxSize = Annotated[Text, flag("--max-size", "SIZE", "Set or raise the limit, such as 200GiB.")]
StoreKind = Annotated[Text, flag("--store", "KIND", "For a new cache: auto, diskcache or files.")]
Format = Annotated[Text, flag("--format", "FORMAT", "png, or auto to pass JPEGs through.")]
Pixels = Annotated[Text, flag("--pixels", "WHICH", "stored, or displayed as by a viewer.")]
MaxPixels = Annotated[Text, flag("--max-pixels", "N", "Scale larger images down to N pixels.")]


def load_settings(flags: Mapping[str, object]) -> Settings:
    """From a verb's arguments, of which those named like a setting are that setting."""
    try:
        return Settings.load(flags)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def parse_root(root: str | None) -> str:
    """Without symlinks, as the trainer's working directory will be."""
    if root is None:
        return working_directory()
    if not os.path.isdir(root):
        raise typer.BadParameter(f"{root} is not a folder", param_hint="--root")
    return os.path.realpath(root)


def parse_shard(shard: str | None) -> Shard:
    match = re.fullmatch(r"(\d+)/(\d+)", "0/1" if shard is None else shard)
    if not match or int(match[1]) >= int(match[2]):
        raise typer.BadParameter("expected I/N, with I from 0 to N-1", param_hint="--shard")
    return Shard(int(match[1]), int(match[2]))


def parse_duration(duration: str | None) -> float | None:
    if duration is None:
        return None
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", duration.lower())
    if not match:
        raise typer.BadParameter(
            "expected a time such as 12h, 30d or 4w", param_hint="--unused-for"
        )
    return float(match[1]) * _SECONDS[match[2]]


def check_inputs(*names: str) -> None:
    for name in names:
        if name != STDIN and not os.path.exists(name):
            raise typer.BadParameter(f"{name}: no such file or folder")


def check_output(name: str, option: str) -> None:
    if not os.path.isdir(os.path.dirname(name) or "."):
        raise typer.BadParameter(f"{name}: its folder does not exist", param_hint=option)
    if name in ("", STDIN) or (os.path.exists(name) and not os.path.isfile(name)):
        raise typer.BadParameter(f"{name} is not a regular file", param_hint=option)
