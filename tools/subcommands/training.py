"""`run` and `estimate`."""

import errno
from dataclasses import asdict, fields
from typing import Annotated, Literal

import typer

from dataurl_cache._settings import RECIPE_SETTINGS, Settings
from dataurl_cache.tools import display, options
from dataurl_cache.tools import estimate as estimating
from dataurl_cache.tools import warm as warming
from dataurl_cache.tools.command import fail, flag, grouped_by, subcommand, switch
from dataurl_cache.tools.datasets.inputs import Reader
from dataurl_cache.tools.output import print_json
from dataurl_cache.tools.run import launch

_ALL = tuple(setting.name for setting in fields(Settings))
_HEADINGS = {
    "For any job (TRL, verl and the like need none of these)": ("share", "require", "memory_size"),
    "For NeMo RL and NeMo Gym": ("send", "route", "root", "fetch"),
    "For the form and size of the images that NeMo RL or your own loop sends": RECIPE_SETTINGS,
    "For jobs that make data URLs, which are cached on disk": (
        *("cache_dir", "max_size", "store", "read_only", "timeout", "check", "workers"),
    ),
}


@subcommand(*_ALL, cls=grouped_by(_HEADINGS), context_settings={"allow_interspersed_args": False})
def run(
    settings: Settings,
    command: Annotated[list[str], typer.Argument(metavar="COMMAND")],
    route: Annotated[
        Literal["session", "prompt"] | None,
        flag("--route", "session|prompt", "What NeMo Gym keeps together on one replica."),
    ] = None,
    share: Annotated[
        list[str] | None,
        flag("--share", "CLASS", "Share the work of this image processor of your own."),
    ] = None,
    require: Annotated[
        bool, switch("--require", "Fail if a known program cannot be patched.")
    ] = False,
) -> None:
    """Run a training command with its trainer and its servers patched.

    Every Python process under the command is patched, and so are its Ray actors.

    For example: dataurl-cache run -- python train.py
    """
    options.check_root(settings)
    try:
        launch.run(command, settings, route, share or [], require=require)
    except OSError as error:
        fail(f"{command[0]}: {error.strerror}", 127 if error.errno == errno.ENOENT else 126)


@subcommand("root", "fetch")
def estimate(
    settings: Settings,
    inputs: Annotated[list[str], typer.Argument(metavar="DATASET")],
    field: options.Fields = None,
    sample: Annotated[int, typer.Option(metavar="N", min=1, help="Images to try.")] = 24,
    seed: Annotated[int, typer.Option(metavar="N", help="Chooses the sample.")] = 0,
    json: options.Json = False,
) -> None:
    """Say what each setting would gain on a dataset, and write nothing."""
    options.check_inputs(*inputs)
    options.check_root(settings)
    items = warming.shard_items(inputs, Reader(settings.resolver(), field or ()), warming.WHOLE)
    result = estimating.estimate(items, sample, seed)
    print_json(asdict(result)) if json else display.print_estimate(result)
