"""The `dataurl-cache` command."""

import io
import signal
import sys
from typing import Annotated

import typer

from dataurl_cache._imaging.native import writer_in_use
from dataurl_cache.tools.command import app
from dataurl_cache.tools.output import say
from dataurl_cache.tools.subcommands import checking, inspecting, maintaining, training, warming  # noqa: F401


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the locale cannot spell
    for ending in (signal.SIGTERM, signal.SIGHUP):  # so that no temporary file is left
        if signal.getsignal(ending) is signal.SIG_DFL:
            signal.signal(ending, lambda number, frame: sys.exit(128 + number))
    app(prog_name="dataurl-cache")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib import metadata  # slow to import

        say(f"dataurl-cache {metadata.version('dataurl-cache')}, with {writer_in_use()}")
        raise typer.Exit


@app.callback()
def _before_any_verb(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass
