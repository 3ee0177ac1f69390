"""`warm` and `inline`."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Annotated

import typer

from dataurl_cache._settings import Settings
from dataurl_cache.cache import upkeep
from dataurl_cache.tools import display, options, processor_options
from dataurl_cache.tools import warm as warming
from dataurl_cache.tools.command import Text, fail, flag, subcommand, switch
from dataurl_cache.tools.datasets.inputs import Reader
from dataurl_cache.tools.output import print_json, progress_bar, say
from dataurl_cache.tools.warm import inline as inlining
from dataurl_cache.tools.warm.findings import Report
from dataurl_cache.tools.warm.row_sizes import RowSizes
from dataurl_cache.tools.warm.survey import Survey
from dataurl_cache.tools.warm.tasks import Task, local_executor
from dataurl_cache.tools.workers.batching import BatchExecutor


@subcommand(*options.ENCODING, "send")
def warm(
    settings: Settings,
    inputs: Annotated[list[str], typer.Argument(metavar="INPUT")],
    field: options.Fields = None,
    good_rows: options.GoodRows = None,
    strict: options.Strict = False,
    processor: processor_options.Processor = None,
    processor_option: processor_options.ProcessorOptions = None,
    max_tokens: processor_options.MaxTokens = None,
    max_image_tokens: processor_options.MaxImageTokens = None,
    trust_remote_code: processor_options.TrustRemoteCode = False,
    shard: Annotated[Text, flag("--shard", "I/N", "Do part I of N (I starts at 0).")] = None,
    jobs: options.Jobs = None,
    ray: Annotated[bool, switch("--ray", "Spread the work over a Ray cluster.")] = False,
    dry_run: Annotated[bool, switch("--dry-run", "Only say how much would hit.")] = False,
    json: options.Json = False,
) -> None:
    """Fill the cache with a dataset's images.

    An INPUT is JSON lines, a JSON array, TSV, CSV, a tar file or a list of paths (compressed or
    not, or - for standard input), a Parquet or Arrow file, an image, or a folder.
    """
    options.check_inputs(*inputs)
    options.check_root(settings)
    part = options.parse_shard(shard)
    if processor is not None and (dry_run or part.of > 1):
        raise typer.BadParameter("it needs whole rows, and their sizes", param_hint="--processor")
    lengths = processor_options.row_lengths(
        settings, processor, processor_option, max_tokens, max_image_tokens, trust_remote_code
    )
    if dry_run:
        if ray or good_rows is not None:
            raise typer.BadParameter(
                "it goes with neither --ray nor --good-rows", param_hint="--dry-run"
            )
        survey = survey_of(settings, inputs, field, Survey(), part, jobs)
        if json:
            print_json(survey.fields())
        else:
            display.print_survey(survey)
        raise typer.Exit(1 if survey.report.failed else 0)
    if good_rows is not None:
        options.check_dataset_output(good_rows, "--good-rows", inputs)
        if part.of > 1:
            raise typer.BadParameter("a shard checks too few images", param_hint="--good-rows")
    job = (inputs, Reader(settings.resolver(), field or (), exact=bool(good_rows)), part)
    open_executor = _ray_executor() if ray else partial(local_executor, jobs=jobs)
    sizes = RowSizes() if part.of == 1 else None
    report = Report(strict, drops_rows=good_rows is not None, sizes=sizes, lengths=lengths)
    count = _counting(partial(warming.count_sources, *job), report)
    with (
        _reporting(report, settings, json, good_rows, part.of),
        open_executor(Task(settings)) as executor,
        progress_bar(count, "encoding", "images") as report.advance,
    ):
        warming.warm(warming.shard_items(*job), executor, report, good_rows)
    raise typer.Exit(0 if report.is_clean() and not report.write_error else 1)


@subcommand(*options.ENCODING)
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
    reader = Reader(settings.resolver(), field or (), exact=True)
    report = Report(strict, drops_rows=skip_bad)
    count = _counting(partial(warming.count_sources, [dataset], reader, warming.WHOLE), report)
    with (
        _reporting(report, settings, json, output),
        progress_bar(count, "encoding", "images") as report.advance,
    ):
        inlining.inline(reader.items([dataset]), reader.fields, output, settings, report)
    raise typer.Exit(0 if report.may_write() else 1)


def survey_of(
    settings: Settings,
    inputs: list[str],
    fields: list[str] | None,
    survey: Survey,
    shard: warming.Shard = warming.WHOLE,
    jobs: int | None = None,
) -> Survey:
    options.check_inputs(*inputs)
    options.check_root(settings)
    with upkeep.opened(options.directory_of(settings)):  # this raises if the cache cannot be read
        pass
    job = (inputs, Reader(settings.resolver(), fields or ()), shard)
    with (
        local_executor(Task(settings, only_probes=True), jobs) as executor,
        progress_bar(unit="sources") as survey.report.advance,
    ):
        survey.take(warming.shard_items(*job), executor)
    return survey


def _counting(count: Callable[[], int | None], report: Report) -> Callable[[], int | None]:
    """If rows with warnings are to be left out, read the input now: a late row can show up one."""
    if not (report.strict and report.drops_rows):
        return count
    total = count()
    return lambda: total


def _ray_executor() -> Callable[[Task], AbstractContextManager[BatchExecutor]]:
    try:
        from dataurl_cache.tools.warm.cluster import ray_executor
    except ImportError as error:
        fail(f"--ray needs Ray ({error}). Install the extra dataurl-cache[ray], or just ray.", 2)
    return ray_executor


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
    if json:
        print_json(report.fields())
    else:
        display.print_report(report)
    if output and (report.interrupted or not report.may_write()):
        cause = ", since no image of it would be left" if report.has_lost_everything() else ""
        say(f"{output} was not written{cause}.", stderr=True)
    if report.interrupted:
        raise typer.Exit(130)
