"""The `dataurl-cache` command: flags in, one verb's result out, and an exit code."""

import errno
import io
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, fields
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Literal

import typer

from dataurl_cache import _inspect as inspection
from dataurl_cache._settings import RECIPE_SETTINGS, Settings
from dataurl_cache._sources import Resolver
from dataurl_cache.cache import pruning, upkeep
from dataurl_cache.cache.directory import Directory
from dataurl_cache.cache.stores import Store
from dataurl_cache.tools import display, options
from dataurl_cache.tools import estimate as estimating
from dataurl_cache.tools import run as running
from dataurl_cache.tools import warm as warming
from dataurl_cache.tools.command import Text, app, fail, flag, load_settings, switch, verb
from dataurl_cache.tools.datasets.inputs import Reader
from dataurl_cache.tools.datasets.writer import is_same_file
from dataurl_cache.tools.output import print_json, progress_bar, say
from dataurl_cache.tools.sheet import MOST_TILES, contact_sheet
from dataurl_cache.tools.warm import inline as inlining
from dataurl_cache.tools.warm.jobs import local_workforce
from dataurl_cache.tools.warm.report import Report
from dataurl_cache.tools.warm.work import Workforce

_ALL = tuple(setting.name for setting in fields(Settings))
_LOOKING = ("cache_dir", "fetch", *RECIPE_SETTINGS)
_ENCODING = (*_LOOKING, "root", "check", "max_size", "store", "workers")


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

        say(f"dataurl-cache {metadata.version('dataurl-cache')}")
        raise typer.Exit


@app.callback()
def _before_any_verb(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@verb(*_ALL, context_settings={"allow_interspersed_args": False})
def run(
    settings: Settings,
    command: Annotated[list[str], typer.Argument(metavar="COMMAND")],
    route: Annotated[
        Literal["session", "prompt"] | None,
        flag("--route", "session|prompt", "What NeMo Gym keeps together on one replica."),
    ] = None,
    require: Annotated[
        bool, switch("--require", "Fail if a known program cannot be patched.")
    ] = False,
) -> None:
    """Run a training command with its trainer and its servers patched.

    Every Python process under the command is patched, and so are its Ray actors.

    For example: dataurl-cache run --format auto -- uv run examples/run_grpo.py
    """
    options.check_root(settings)
    try:
        running.run(command, settings, route, require=require)
    except OSError as error:
        fail(f"{command[0]}: {error.strerror}", 127 if error.errno == errno.ENOENT else 126)


@verb(*_ENCODING, "send")
def warm(
    settings: Settings,
    inputs: Annotated[list[str], typer.Argument(metavar="INPUT")],
    field: options.Fields = None,
    good_rows: Annotated[Text, flag("--good-rows", "OUT", "Write the rows without faults.")] = None,
    strict: options.Strict = False,
    shard: Annotated[Text, flag("--shard", "I/N", "Do part I of N (I starts at 0).")] = None,
    jobs: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Processes. Default: one for each CPU.")
    ] = None,
    ray: Annotated[bool, switch("--ray", "Spread the work over a Ray cluster.")] = False,
    json: options.Json = False,
) -> None:
    """Fill the cache, and check a dataset.

    An INPUT is JSON lines, a JSON array, TSV, CSV, a tar file or a list of paths (compressed or
    not, or - for standard input), a Parquet or Arrow file, an image, or a folder.
    """
    options.check_inputs(*inputs)
    options.check_root(settings)
    share = options.parse_shard(shard)
    if good_rows is not None:
        options.check_dataset_output(good_rows, "--good-rows", inputs)
        if share.of > 1:
            raise typer.BadParameter("a shard checks too few images", param_hint="--good-rows")
    job = (inputs, Reader(settings.resolver(), field or (), exact=bool(good_rows)), share)
    hire = _ray_workforce() if ray else partial(local_workforce, jobs=jobs)
    report = Report(strict, drops_rows=good_rows is not None)
    count = partial(warming.count_sources, *job)
    with (
        _reporting(report, settings, json, good_rows, share.of),
        hire(settings) as workforce,
        progress_bar(count, "encoding", "images") as report.advance,
    ):
        warming.warm(warming.shard_items(*job), workforce, report, good_rows)
    raise typer.Exit(0 if report.is_clean() and not report.write_trouble else 1)


@verb(*_ENCODING)
def inline(
    settings: Settings,
    dataset: Annotated[str, typer.Argument(metavar="IN")],
    output: Annotated[str, typer.Option("-o", "--output", metavar="OUT", help="The new dataset.")],
    field: options.Fields = None,
    skip_bad: Annotated[bool, switch("--skip-bad", "Leave out the rows with faults.")] = False,
    strict: options.Strict = False,
    json: options.Json = False,
) -> None:
    """Write a dataset with data URLs in place of its images.

    OUT is replaced in one step, and only if every row is good or --skip-bad is given.
    """
    options.check_inputs(dataset)
    options.check_root(settings)
    options.check_dataset_output(output, "--output", [dataset])
    reader = Reader(settings.resolver(), field or (), exact=True, stands_in=True)
    report = Report(strict, drops_rows=skip_bad)
    count = partial(warming.count_sources, [dataset], reader, warming.Shard())
    with (
        _reporting(report, settings, json, output),
        progress_bar(count, "encoding", "images") as report.advance,
    ):
        inlining.inline(reader.items(dataset), reader.fields, output, settings, report)
    raise typer.Exit(0 if report.may_write() else 1)


@verb("root", "fetch")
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
    items = warming.shard_items(inputs, Reader(settings.resolver(), field or ()), warming.Shard())
    result = estimating.estimate(items, sample, seed)
    print_json(asdict(result)) if json else display.print_estimate(result)


@verb("cache_dir")
def info(settings: Settings, json: options.Json = False) -> None:
    """Say where the cache is, and how full."""
    with progress_bar() as advance:
        result = inspection.info(_directory(settings), advance)
    print_json(asdict(result)) if json else display.print_info(result)


@verb(*_LOOKING)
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
    with upkeep.opened(_directory(settings)) as store:
        if sheet is not None:
            _check_image_output(store, sheet, "--sheet")
        order = "bytes" if sort == "size" else sort
        resolver, recipe = _resolver(settings), settings.recipe.names().own
        with progress_bar() as advance:
            listed = inspection.ls(
                store, resolver, recipe, advance, glob=glob, sort=order, limit=limit
            )
        if sheet is not None:
            drawn = list(islice(listed, MOST_TILES))
            contact_sheet(store, drawn).save(sheet, "PNG")
            say(f"Drew the first {len(drawn)} in {sheet}", stderr=True)
            listed = chain(drawn, listed)
        entries = (entry for entry, _ in listed)
        print_json(map(vars, entries)) if json else display.print_entries(entries)


@verb(*_LOOKING, "root", "check")
def show(
    settings: Settings,
    path: Annotated[str, typer.Argument(metavar="PATH")],
    save: Annotated[Text, flag("--save", "FILE", "Write the image that the model gets.")] = None,
    json: options.Json = False,
) -> None:
    """Say whether an image would hit, and if not, why."""
    options.check_root(settings)
    source = settings.resolver()(path)
    if isinstance(source, str):
        source = settings.resolver().file(path)  # whose error says that it is not fetched
    with upkeep.opened(_directory(settings)) as store:
        if save is not None:
            _check_image_output(store, save, "--save", source.name)
        shown, entry = inspection.show(store, settings, source)
        print_json(asdict(shown)) if json else display.print_shown(shown)
        if save is not None:
            if entry is None:
                fail(f"{save} was not written: {shown.reason}")
            Path(save).write_bytes(entry.payload())


@verb("cache_dir", "fetch")
def verify(
    settings: Settings,
    deep: Annotated[bool, switch("--deep", "Also compare pixels with the sources.")] = False,
    repair: Annotated[bool, switch("--repair", "Remove what is damaged.")] = False,
    json: options.Json = False,
) -> None:
    """Check every record's checksum."""
    directory = _directory(settings, writing=repair)
    look_deeper = partial(inspection.compare_with_source, _resolver(settings)) if deep else None
    with progress_bar() as advance:
        result = upkeep.verify(directory, advance, repair=repair, look_deeper=look_deeper)
    if json:
        problems = [damage._asdict() for damage in result.damage]
        counts = {"checked": result.checked, "damaged": len(problems)}
        print_json(counts | {"unchecked": result.unchecked, "problems": problems})
    else:
        display.print_verified(result, repaired=repair)
    raise typer.Exit(1 if result.damage and not repair else 0)


@verb("cache_dir", "fetch")
def prune(
    settings: Settings,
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
    is_deleted = partial(inspection.is_deleted, _resolver(settings))
    rules = pruning.Rules(is_deleted, options.parse_duration(unused_for), limit)
    directory = _directory(settings, writing=not dry_run)
    with progress_bar() as advance:
        result = pruning.prune(directory, rules, advance, dry_run=dry_run)
    print_json(asdict(result)) if json else display.print_removal(result, dry_run)


@verb("cache_dir")
def clear(settings: Settings, json: options.Json = False) -> None:
    """Empty the cache."""
    result = upkeep.clear(_directory(settings, writing=True))
    print_json(asdict(result)) if json else display.print_removal(result)


def _ray_workforce() -> Callable[[Settings], AbstractContextManager[Workforce]]:
    try:
        from dataurl_cache.tools.warm.cluster import ray_workforce
    except ImportError as error:
        fail(f"--ray needs Ray ({error}). Install the extra dataurl-cache[ray], or just ray.", 2)
    return ray_workforce


@contextmanager
def _reporting(
    report: Report, settings: Settings, json: bool, output: str | None, shards: int = 1
) -> Iterator[None]:
    """Print the report once the block has filled it, or Ctrl-C has stopped it."""
    started = time.monotonic()
    try:
        yield
    except KeyboardInterrupt:
        report.interrupted = True
    report.seconds = round(time.monotonic() - started, 2)
    report.max_size_needed = warming.size_to_hold(report, settings, shards)
    print_json(report.fields()) if json else display.print_report(report)
    if output and (report.interrupted or not report.may_write()):
        cause = ", since no image of it would be left" * report.has_lost_everything()
        say(f"{output} was not written{cause}.", stderr=True)
    if report.interrupted:
        raise typer.Exit(130)


def _check_image_output(store: Store, name: str, option: str, *sources: str) -> None:
    options.check_output(name, option)
    if any(is_same_file(name, each) for each in sources) or inspection.is_a_source(store, name):
        raise typer.BadParameter(f"that would overwrite the source {name}", param_hint=option)


def _resolver(settings: Settings) -> Resolver:
    """A resolver for the names in records. They are absolute, so it needs no root."""
    return Resolver(None, fetch=settings.fetch)


def _directory(settings: Settings, *, writing: bool = False) -> Directory:
    if writing and settings.read_only:
        fail("DATAURL_CACHE_READ_ONLY is set, so the cache is left as it is", 2)
    return Directory(settings.cache_dir)
