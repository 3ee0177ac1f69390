"""`warm` and `inline`."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Annotated

import typer

from dataurl_cache._settings import Settings
from dataurl_cache.cache import upkeep
from dataurl_cache.tools import display, options
from dataurl_cache.tools import warm as warming
from dataurl_cache.tools.check.tokens import TokenCounter
from dataurl_cache.tools.command import Text, fail, flag, switch, verb
from dataurl_cache.tools.datasets.inputs import Reader
from dataurl_cache.tools.output import print_json, progress_bar, say
from dataurl_cache.tools.warm import inline as inlining
from dataurl_cache.tools.warm.batching import BatchExecutor, Task
from dataurl_cache.tools.warm.findings import Report
from dataurl_cache.tools.warm.jobs import local_executor
from dataurl_cache.tools.warm.row_sizes import RowSizes
from dataurl_cache.tools.warm.survey import Survey


@verb(*options.ENCODING, "send")
def warm(
    settings: Settings,
    inputs: Annotated[list[str], typer.Argument(metavar="INPUT")],
    field: options.Fields = None,
    good_rows: Annotated[Text, flag("--good-rows", "OUT", "Write the rows without faults.")] = None,
    strict: options.Strict = False,
    processor: Annotated[
        Text, flag("--processor", "NAME_OR_FOLDER", "Count image tokens with this processor.")
    ] = None,
    max_image_tokens: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="A row with more is a bad row.")
    ] = None,
    trust_remote_code: Annotated[
        bool, switch("--trust-remote-code", "Run code that comes with the processor.")
    ] = False,
    shard: Annotated[Text, flag("--shard", "I/N", "Do part I of N (I starts at 0).")] = None,
    jobs: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Processes. Default: one for each CPU.")
    ] = None,
    ray: Annotated[bool, switch("--ray", "Spread the work over a Ray cluster.")] = False,
    dry_run: Annotated[bool, switch("--dry-run", "Only say how much would hit.")] = False,
    json: options.Json = False,
) -> None:
    """Fill the cache, and check a dataset.

    An INPUT is JSON lines, a JSON array, TSV, CSV, a tar file or a list of paths (compressed or
    not, or - for standard input), a Parquet or Arrow file, an image, or a folder.
    """
    options.check_inputs(*inputs)
    options.check_root(settings)
    part = options.parse_shard(shard)
    if processor is None and (max_image_tokens or trust_remote_code):
        raise typer.BadParameter("it is needed to count tokens", param_hint="--processor")
    if processor is not None and (dry_run or part.of > 1):
        raise typer.BadParameter("it needs whole rows, and their sizes", param_hint="--processor")
    if dry_run:
        if ray or good_rows is not None:
            raise typer.BadParameter(
                "it goes with neither --ray nor --good-rows", param_hint="--dry-run"
            )
        survey = survey_of(settings, inputs, field, Survey(), part, jobs)
        print_json(survey.fields()) if json else display.print_survey(survey)
        raise typer.Exit(1 if survey.report.failed else 0)
    if good_rows is not None:
        options.check_dataset_output(good_rows, "--good-rows", inputs)
        if part.of > 1:
            raise typer.BadParameter("a shard checks too few images", param_hint="--good-rows")
    job = (inputs, Reader(settings.resolver(), field or (), exact=bool(good_rows)), part)
    open_executor = _ray_executor() if ray else partial(local_executor, jobs=jobs)
    counter = None if processor is None else _token_counter(processor, trust_remote_code)
    sizes = RowSizes(counter, max_image_tokens) if part.of == 1 else None
    report = Report(strict, drops_rows=good_rows is not None, sizes=sizes)
    count = _counting(partial(warming.count_sources, *job), report)
    with (
        _reporting(report, settings, json, good_rows, part.of),
        open_executor(Task(settings)) as executor,
        progress_bar(count, "encoding", "images") as report.advance,
    ):
        warming.warm(warming.shard_items(*job), executor, report, good_rows)
    raise typer.Exit(0 if report.is_clean() and not report.write_error else 1)


@verb(*options.ENCODING)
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


def _token_counter(name: str, trust_remote_code: bool) -> TokenCounter:
    try:
        return TokenCounter(name, trust_remote_code=trust_remote_code)
    except ImportError as error:
        fail(f"--processor needs the extra dataurl-cache[processor] ({str(error).strip()})", 2)
    except Exception as error:
        fail(f"the processor {name} cannot be used: {error}", 2)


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
    print_json(report.fields()) if json else display.print_report(report)
    if output and (report.interrupted or not report.may_write()):
        cause = ", since no image of it would be left" if report.has_lost_everything() else ""
        say(f"{output} was not written{cause}.", stderr=True)
    if report.interrupted:
        raise typer.Exit(130)
