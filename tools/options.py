"""The flags that subcommands share, and the parsers of their values."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from dataurl_cache._settings import RECIPE_SETTINGS, Settings
from dataurl_cache._sources import Resolver
from dataurl_cache._sources.urls import redacted, scheme_of
from dataurl_cache.cache.directory import Directory
from dataurl_cache.tools.command import fail, flag, switch
from dataurl_cache.tools.datasets.folders import splits_under
from dataurl_cache.tools.datasets.formats import is_image_file, is_table_file
from dataurl_cache.tools.datasets.streams import STDIN
from dataurl_cache.tools.datasets.writer import is_same_file, refusal_of
from dataurl_cache.tools.warm import Shard

LOOKING = ("cache_dir", "fetch", *RECIPE_SETTINGS)
"""The settings that a subcommand needs to look an image up."""
ENCODING = (*LOOKING, "root", "check", "max_size", "store", "workers")

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


Json = Annotated[bool, switch("--json", "Print the result as JSON.")]
Fields = Annotated[
    list[str] | None, flag("--field", "NAME", "Another place with images or videos.")
]
GoodRows = Annotated[str | None, flag("--good-rows", "OUT", "Write the rows without faults.")]
Jobs = Annotated[
    int | None, typer.Option(metavar="N", min=1, help="Processes. Default: one for each CPU.")
]
Strict = Annotated[bool, switch("--strict", "Fail on any skipped image or warning.")]


def check_root(settings: Settings) -> None:
    try:
        settings.resolver()
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--root") from None
    if settings.root and not scheme_of(settings.root) and not os.path.isdir(settings.root):
        raise typer.BadParameter(f"{redacted(settings.root)} is not a folder", param_hint="--root")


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
            if scheme_of(name):
                raise typer.BadParameter("a dataset must be local; only its images can be remote")
            raise typer.BadParameter(f"{redacted(name)}: no such file or folder")


def check_dataset_output(name: str, option: str, inputs: Sequence[str]) -> None:
    """The output must neither replace an input or an image, nor join a folder's tables."""
    check_output(name, option)
    if refusal := refusal_of(name):
        raise typer.BadParameter(f"{name}: that form is not written; {refusal}", param_hint=option)
    if is_image_file(name):
        raise typer.BadParameter(f"{name} would overwrite an image", param_hint=option)
    for each in inputs:
        if each == STDIN:
            clashes = _is_standard_input(name)
        elif os.path.isdir(each):
            splits = sorted(splits_under(each))
            if len(splits) > 1:
                raise typer.BadParameter(
                    f"{each} holds the splits {', '.join(splits)}, which one output would join; "
                    "name one of them"
                )
            clashes = is_table_file(name) and Path(name).resolve().is_relative_to(
                Path(each).resolve()
            )
        else:
            clashes = is_same_file(name, each)
        if clashes:
            raise typer.BadParameter(f"{name} would overwrite the input", param_hint=option)


def _is_standard_input(name: str) -> bool:
    with suppress(OSError):
        return os.path.samestat(os.stat(name), os.fstat(0))
    return False


def check_output(name: str, option: str) -> None:
    if not os.path.isdir(os.path.dirname(name) or "."):
        raise typer.BadParameter(f"{name}: its folder does not exist", param_hint=option)
    if name in ("", STDIN) or (os.path.exists(name) and not os.path.isfile(name)):
        raise typer.BadParameter(f"{name} is not a regular file", param_hint=option)


def resolver_for_records(settings: Settings) -> Resolver:
    """Records name their sources by absolute paths, so this resolver has no root."""
    return Resolver(None, fetch=settings.fetch)


def directory_of(settings: Settings, *, writing: bool = False) -> Directory:
    if writing and settings.read_only:
        fail("DATAURL_CACHE_READ_ONLY is set, so the cache is left as it is", 2)
    return Directory(settings.cache_dir)
