"""`info`, `ls` and `show`."""

from dataclasses import asdict
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Literal

import typer

from dataurl_cache._imaging.notes import READERS_DIFFER
from dataurl_cache._request import Request
from dataurl_cache._settings import Settings
from dataurl_cache.cache import upkeep
from dataurl_cache.cache.stores import Store
from dataurl_cache.tools import display, options
from dataurl_cache.tools.command import Text, fail, flag, subcommand, switch
from dataurl_cache.tools.datasets.writer import is_same_file
from dataurl_cache.tools.inspect import comparing, contents, states
from dataurl_cache.tools.output import print_json, progress_bar, say
from dataurl_cache.tools.sheet import MOST_TILES, contact_sheet
from dataurl_cache.tools.subcommands.warming import survey_of
from dataurl_cache.tools.warm.survey import Survey

_OTHER_PIXELS = "That is the picture in rows. In messages it is another, which --messages saves."


@subcommand(*options.LOOKING, "root")
def info(
    settings: Settings,
    inputs: Annotated[list[str] | None, typer.Argument(metavar="DATASET")] = None,
    field: options.Fields = None,
    json: options.Json = False,
) -> None:
    """Say where the cache is and how full, or how much of it a dataset takes."""
    if inputs:
        survey = survey_of(settings, inputs, field, Survey())
        with upkeep.opened(options.directory_of(settings)) as store:
            usages = contents.usage_by_recipe(store, survey.digests())
        totals = {
            name: sum(getattr(each, name) for each in usages) for name in ("entries", "bytes")
        }
        about = survey.fields() | totals | {"settings": list(map(asdict, usages))}
        print_json(about) if json else display.print_survey(survey, usages)
        raise typer.Exit(1 if survey.report.is_incomplete else 0)
    with progress_bar() as advance:
        result = contents.info(options.directory_of(settings), advance)
    print_json(asdict(result)) if json else display.print_info(result)


@subcommand(*options.LOOKING)
def ls(
    settings: Settings,
    glob: Annotated[Text, typer.Argument(metavar="GLOB")] = None,
    sort: Annotated[
        Literal["source", "bytes", "size", "pixels", "used"],
        flag("--sort", "KEY", "source, or the most first: bytes, pixels, used."),
    ] = "source",
    limit: Annotated[int | None, typer.Option(metavar="N", min=0, help="Only the first N.")] = None,
    sheet: Annotated[Text, flag("--sheet", "OUT.png", "Also draw a contact sheet.")] = None,
    json: options.Json = False,
) -> None:
    """List the cached sources.

    GLOB selects by name, path or folder, such as '*.jpg' or images/train.
    """
    directory = options.directory_of(settings)
    with upkeep.opened(directory) as store, states.looking_engine(settings) as engine:
        if sheet is not None:
            _check_image_output(store, sheet, "--sheet")
        order = "bytes" if sort == "size" else sort
        with progress_bar() as advance:
            totals = contents.ListTotals()
            listed = states.ls(
                store,
                engine,
                options.resolver_for_records(settings),
                advance,
                totals,
                glob=glob,
                sort=order,
                limit=limit,
            )
        if sheet is not None:
            drawn = list(islice(listed, MOST_TILES))
            contact_sheet(store, drawn).save(sheet, "PNG")
            say(f"Drew the first {len(drawn)} in {sheet}", stderr=True)
            listed = chain(drawn, listed)
        entries = (entry for entry, _ in listed)
        if json:
            print_json(map(vars, entries))
        else:
            totals.count_pathless(store)
            display.print_entries(entries, totals)


@subcommand(*options.LOOKING, "root", "check")
def show(
    settings: Settings,
    path: Annotated[str, typer.Argument(metavar="PATH")],
    save: Annotated[Text, flag("--save", "FILE", "Write the image that the model gets.")] = None,
    messages: Annotated[
        bool, switch("--messages", "Ask about its URL in messages, and not in rows.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Say whether an image would hit, and if not, why."""
    options.check_root(settings)
    source = settings.resolver()(path)
    if isinstance(source, str):
        source = settings.resolver().file(path)  # reading it will say that URLs are not fetched
    directory = options.directory_of(settings)
    with upkeep.opened(directory) as store, states.looking_engine(settings) as engine:
        if save is not None:
            _check_image_output(store, save, "--save", source.name)
        shown, entry = states.show(
            engine, Request(source, engine.messages if messages else engine.rows)
        )
        print_json(asdict(shown)) if json else display.print_shown(shown)
        if save is not None:
            if entry is None:
                fail(f"{save} was not written: {shown.reason}")
            Path(save).write_bytes(entry.payload())
            if not messages and engine.messages.original and READERS_DIFFER & {*shown.notes}:
                say(_OTHER_PIXELS, stderr=True)


def _check_image_output(store: Store, name: str, option: str, *sources: str) -> None:
    options.check_output(name, option)
    if any(is_same_file(name, each) for each in sources) or comparing.is_a_source(store, name):
        raise typer.BadParameter(f"that would overwrite the source {name}", param_hint=option)
