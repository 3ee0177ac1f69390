"""`verify`, `prune` and `clear`."""

import os
from dataclasses import asdict, replace
from functools import partial
from typing import Annotated

import typer

from dataurl_cache._settings import Settings
from dataurl_cache.cache import pruning, upkeep
from dataurl_cache.cache.keys import path_hash
from dataurl_cache.tools import display, options
from dataurl_cache.tools.command import Text, fail, flag, load_settings, subcommand, switch
from dataurl_cache.tools.datasets.streams import STDIN
from dataurl_cache.tools.inspect import comparing
from dataurl_cache.tools.output import print_json, progress_bar, say
from dataurl_cache.tools.subcommands.warming import survey_of
from dataurl_cache.tools.warm.survey import Survey


@subcommand("cache_dir", "fetch")
def verify(
    settings: Settings,
    deep: Annotated[bool, switch("--deep", "Also compare pixels with the sources.")] = False,
    repair: Annotated[bool, switch("--repair", "Remove what is damaged.")] = False,
    json: options.Json = False,
) -> None:
    """Check every record's checksum."""
    directory = options.directory_of(settings, writing=repair)
    look_deeper = (
        partial(comparing.compare_with_source, options.resolver_for_records(settings))
        if deep
        else None
    )
    with progress_bar() as advance:
        result = upkeep.verify(directory, advance, repair=repair, look_deeper=look_deeper)
    if json:
        problems = [damage._asdict() for damage in result.damage]
        counts = {"checked": result.checked, "damaged": len(problems)}
        print_json(counts | {"unchecked": result.unchecked, "problems": problems})
    else:
        display.print_verified(result, repaired=repair)
    raise typer.Exit(1 if result.damage and not repair else 0)


@subcommand("cache_dir", "fetch", "root")
def prune(
    settings: Settings,
    dataset: Annotated[
        list[str] | None, flag("--dataset", "DATASET", "Also remove its images.")
    ] = None,
    field: options.Fields = None,
    unused_for: Annotated[
        Text, flag("--unused-for", "TIME", "Also remove what is unused this long, such as 30d.")
    ] = None,
    max_size: Annotated[
        Text, flag("--max-size", "SIZE", "Make this the limit, and shrink to it.")
    ] = None,
    dry_run: Annotated[bool, switch("--dry-run", "Only say what would be removed.")] = False,
    json: options.Json = False,
) -> None:
    """Remove what is no longer needed.

    That is: the records of deleted sources, entries unused for 7 days that no source names, and
    the leftovers of interrupted writes.
    """
    # Only the flag may shrink the cache, never the variable.
    limit = None if max_size is None else load_settings(max_size=max_size).max_size
    is_deleted = partial(comparing.is_deleted, options.resolver_for_records(settings))
    rules = pruning.Rules(is_deleted, options.parse_duration(unused_for), limit)
    directory = options.directory_of(settings, writing=not dry_run)
    if dataset:
        rules = _dropping(dataset, field, rules, settings)
    with progress_bar() as advance:
        result = pruning.prune(directory, rules, advance, dry_run=dry_run)
    print_json(asdict(result)) if json else display.print_removal(result, dry_run)


@subcommand("cache_dir")
def clear(
    settings: Settings,
    force: Annotated[bool, switch("--force", "Also remove the references in use.")] = False,
    json: options.Json = False,
) -> None:
    """Empty the cache, but for the files of references that a job may still name."""
    result = upkeep.clear(options.directory_of(settings, writing=True), spare_in_use=not force)
    print_json(asdict(result)) if json else display.print_removal(result)


def _dropping(
    datasets: list[str], fields: list[str] | None, rules: pruning.Rules, settings: Settings
) -> pruning.Rules:
    """A folder stands for all that was cached under it, even once it is gone."""
    present = [each for each in datasets if each == STDIN or os.path.exists(each)]
    folders = tuple(
        os.path.join(spell(each), "")
        for each in datasets
        if each not in present or os.path.isdir(each)
        for spell in (os.path.abspath, os.path.realpath)
    )
    names = set[int]()
    survey = survey_of(settings, present, fields, Survey(names=names))
    if any(
        each["source"] is None and not os.path.isdir(each["file"]) for each in survey.report.failed
    ):
        display.print_failures(survey.report)
        fail("nothing was removed, since not all of the dataset could be read")
    for gone in set(datasets).difference(present):
        say(f"{gone} does not exist, so it is taken for a folder that is gone", stderr=True)
    return replace(
        rules,
        is_dropped=lambda name: name.startswith(folders) or path_hash(name) in names,
        dropped_digests=set[str]().union(*survey.digests()),
    )
