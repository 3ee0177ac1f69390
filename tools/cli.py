"""The `dataurl-cache` command: flags in, one verb's result out, and an exit code."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Literal, NoReturn

import typer

from dataurl_cache._render import payload_of
from dataurl_cache._settings import Settings
from dataurl_cache._sources import locate
from dataurl_cache.cache import upkeep
from dataurl_cache.cache.directory import Directory
from dataurl_cache.cache.trouble import CacheError, describe
from dataurl_cache.tools import display, inspection, options
from dataurl_cache.tools import inline as inlining
from dataurl_cache.tools import warm as warming
from dataurl_cache.tools.options import Text, flag, switch
from dataurl_cache.tools.report import Report, explain
from dataurl_cache.tools.sheet import MOST_TILES, contact_sheet

app = typer.Typer(
    help="Warm and inspect a cache of images encoded as base64 data URLs.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def main() -> None:
    app(prog_name="dataurl-cache")


@app.command()
def warm(
    inputs: Annotated[list[str], typer.Argument(metavar="INPUT")],
    root: options.Root = None,
    shard: Annotated[Text, flag("--shard", "I/N", "Do only share I of N, from 0.")] = None,
    ray: Annotated[bool, switch("--ray", "Spread the work over a Ray cluster.")] = False,
    cache_dir: options.CacheDir = None,
    max_size: options.MaxSize = None,
    store: options.StoreKind = None,
    workers: options.Workers = None,
    format: options.Format = None,
    pixels: options.Pixels = None,
    max_pixels: options.MaxPixels = None,
    json: options.Json = False,
) -> None:
    """Fill the cache, and check a dataset.

    An INPUT is JSON lines, a JSON array or a list of paths (gzipped or not, or - for standard
    input), an image, or a folder of images.
    """
    settings = options.load_settings(locals())
    options.check_inputs(*inputs)
    job = (inputs, options.parse_root(root), share := options.parse_shard(shard))
    hire = _ray_workforce() if ray else warming.local_workforce
    with (
        _reporting(settings, json, shards=share.of) as report,
        hire(settings) as workforce,
        display.progress_bar(lambda: warming.count_work(*job)) as advance,
    ):
        warming.warm(warming.work_list(*job), workforce, report, advance)


@app.command()
def inline(
    dataset: Annotated[str, typer.Argument(metavar="IN")],
    output: Annotated[str, typer.Option("-o", "--output", metavar="OUT", help="The new dataset.")],
    root: options.Root = None,
    cache_dir: options.CacheDir = None,
    max_size: options.MaxSize = None,
    store: options.StoreKind = None,
    workers: options.Workers = None,
    format: options.Format = None,
    pixels: options.Pixels = None,
    max_pixels: options.MaxPixels = None,
    json: options.Json = False,
) -> None:
    """Write a dataset with data URLs in place of its paths.

    OUT is replaced in one step, and only if every row and every image is good.
    """
    settings = options.load_settings(locals())
    options.check_inputs(dataset)
    options.check_output(output, "--output")
    base = options.parse_root(root)
    with (
        _reporting(settings, json, output=output) as report,
        display.progress_bar(lambda: warming.count_work([dataset], base, warming.Shard())) as step,
    ):
        inlining.inline(dataset, output, base, settings, report, step)


@app.command()
def info(cache_dir: options.CacheDir = None, json: options.Json = False) -> None:
    """Say where the cache is, and how full."""
    with _directory(options.load_settings(locals())) as directory:
        result = inspection.info(directory)
        display.print_json(asdict(result)) if json else display.print_info(result)


@app.command()
def ls(
    glob: Annotated[Text, typer.Argument(metavar="GLOB")] = None,
    sort: Annotated[
        Literal["source", "bytes", "size", "pixels", "used"],
        flag("--sort", "KEY", "source, or the most first: bytes, pixels, used."),
    ] = "source",
    limit: Annotated[int | None, typer.Option(metavar="N", min=0, help="Only the first N.")] = None,
    sheet: Annotated[Text, flag("--sheet", "OUT.png", "Also draw a contact sheet.")] = None,
    cache_dir: options.CacheDir = None,
    format: options.Format = None,
    pixels: options.Pixels = None,
    max_pixels: options.MaxPixels = None,
    json: options.Json = False,
) -> None:
    """List the cached sources.

    GLOB selects by name, path or folder, such as '*.jpg' or images/train.
    """
    settings = options.load_settings(locals())
    if sheet is not None:
        options.check_output(sheet, "--sheet")
    with _directory(settings) as directory, upkeep.opened(directory) as store:
        order = "bytes" if sort == "size" else sort
        listed = inspection.ls(store, settings.recipe, glob, order, limit)
        if sheet is not None:
            drawn = list(islice(listed, MOST_TILES))
            contact_sheet(store, drawn).save(sheet, "PNG")
            display.say(f"Drew the first {len(drawn)} in {sheet}", stderr=True)
            listed = chain(drawn, listed)
        entries = (entry for entry, _ in listed)
        display.print_json(map(vars, entries)) if json else display.print_entries(entries)


@app.command()
def show(
    source: Annotated[str, typer.Argument(metavar="PATH")],
    save: Annotated[Text, flag("--save", "FILE", "Write the image that the model gets.")] = None,
    root: options.Root = None,
    cache_dir: options.CacheDir = None,
    format: options.Format = None,
    pixels: options.Pixels = None,
    max_pixels: options.MaxPixels = None,
    json: options.Json = False,
) -> None:
    """Say whether an image would hit, and if not, why."""
    settings = options.load_settings(locals())
    path = locate(source, options.parse_root(root))
    if save is not None:
        options.check_output(save, "--save")
        if os.path.realpath(save) == os.path.realpath(path):
            raise typer.BadParameter("that would overwrite the source", param_hint="--save")
    with _directory(settings) as directory, upkeep.opened(directory) as store:
        shown, url = inspection.show(store, settings.recipe, source, path)
        display.print_json(asdict(shown)) if json else display.print_shown(shown)
        if save is not None:
            if url is None:
                _fail(f"{save} was not written: {shown.reason}")
            Path(save).write_bytes(payload_of(url))


@app.command()
def verify(
    deep: Annotated[bool, switch("--deep", "Also compare pixels with the sources.")] = False,
    repair: Annotated[bool, switch("--repair", "Remove what is damaged.")] = False,
    cache_dir: options.CacheDir = None,
    json: options.Json = False,
) -> None:
    """Check every record's checksum."""
    with _directory(options.load_settings(locals()), writing=repair) as directory:
        look_deeper = inspection.compare_with_source if deep else None
        result = upkeep.verify(directory, repair=repair, look_deeper=look_deeper)
        if json:
            problems = [damage._asdict() for damage in result.damage]
            display.print_json(
                {"checked": result.checked, "damaged": len(problems), "problems": problems}
            )
        else:
            display.print_verified(result, repaired=repair)
    raise typer.Exit(1 if result.damage and not repair else 0)


@app.command()
def prune(
    unused_for: Annotated[
        Text, flag("--unused-for", "TIME", "Also remove all unused for this long, such as 30d.")
    ] = None,
    max_size: Annotated[
        Text, flag("--max-size", "SIZE", "Make this the limit, and shrink to it.")
    ] = None,
    dry_run: Annotated[bool, switch("--dry-run", "Only say what would be removed.")] = False,
    cache_dir: options.CacheDir = None,
    json: options.Json = False,
) -> None:
    """Remove what is no longer needed.

    That is: the records of deleted sources, entries unused for 7 days that no source names, and
    the leftovers of interrupted writes.
    """
    settings = options.load_settings(locals())
    with _directory(settings, writing=not dry_run) as directory:
        result = upkeep.prune(
            directory,
            unused_for=options.parse_duration(unused_for),
            max_size=None if max_size is None else settings.max_size,  # never the variable's
            dry_run=dry_run,
        )
        display.print_json(asdict(result)) if json else display.print_removal(result, dry_run)


@app.command()
def clear(cache_dir: options.CacheDir = None, json: options.Json = False) -> None:
    """Empty the cache."""
    with _directory(options.load_settings(locals()), writing=True) as directory:
        result = upkeep.clear(directory)
        display.print_json(asdict(result)) if json else display.print_removal(result)


def _ray_workforce() -> Callable[[Settings], AbstractContextManager[warming.Workforce]]:
    try:
        from dataurl_cache.tools.cluster import ray_workforce
    except ImportError as error:
        _fail(f"--ray needs Ray ({error}). Install the extra dataurl-cache[ray], or just ray.", 2)
    return ray_workforce


@contextmanager
def _reporting(
    settings: Settings, json: bool, *, shards: int = 1, output: str | None = None
) -> Iterator[Report]:
    """Print the report once the block has filled it, or Ctrl-C has stopped it."""
    report = Report()
    with _directory(settings):
        try:
            yield report
        except KeyboardInterrupt:
            report.interrupted = True
        report.max_size_needed = warming.size_to_hold(report, settings, shards)
        display.print_json(report.fields()) if json else display.print_report(report)
    if output and (report.failed or report.interrupted):
        display.say(f"{output} was not written.", stderr=True)
    failed = report.failed or (report.write_trouble and not output)
    raise typer.Exit(130 if report.interrupted else 1 if failed else 0)


@contextmanager
def _directory(settings: Settings, *, writing: bool = False) -> Iterator[Directory]:
    """The cache directory. What goes wrong in the block ends the command without a traceback."""
    if writing and settings.read_only:
        _fail("DATAURL_CACHE_READ_ONLY is set, so the cache is left as it is", 2)
    try:
        yield Directory(settings.cache_dir)
        sys.stdout.flush()
    except BrokenPipeError:  # `| head` has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(141) from None
    except CacheError as error:
        _fail(describe(error, settings.cache_dir))
    except OSError as error:
        _fail(explain(error))


def _fail(message: str, code: int = 1) -> NoReturn:
    display.say(f"Error: {message}", stderr=True)
    raise typer.Exit(code)
