"""`check`."""

import os
import time
from functools import partial
from typing import Annotated

import typer

from dataurl_cache._settings import Settings
from dataurl_cache.tools import options, processor_options
from dataurl_cache.tools.check import verdicts as judging
from dataurl_cache.tools.check.examining import examining_executor
from dataurl_cache.tools.check.reader import TrainersReader
from dataurl_cache.tools.check.summary import print_summary
from dataurl_cache.tools.command import Text, flag, subcommand, switch
from dataurl_cache.tools.datasets.compression import split_name
from dataurl_cache.tools.datasets.formats import TABLE_ENDINGS
from dataurl_cache.tools.output import print_json, progress_bar, say
from dataurl_cache.tools.warm import WHOLE, can_be_read_twice, count_sources


@subcommand("root", "fetch")
def check(
    settings: Settings,
    inputs: Annotated[list[str], typer.Argument(metavar="DATASET")],
    field: options.Fields = None,
    good_rows: options.GoodRows = None,
    bad_rows: Annotated[
        Text, flag("--bad-rows", "OUT", "Write the bad rows with their causes, as JSON lines.")
    ] = None,
    processor: processor_options.Processor = None,
    processor_option: processor_options.ProcessorOptions = None,
    max_tokens: processor_options.MaxTokens = None,
    max_image_tokens: processor_options.MaxImageTokens = None,
    trust_remote_code: processor_options.TrustRemoteCode = False,
    deep: Annotated[bool, switch("--deep", "Decode every frame of each video.")] = False,
    jobs: options.Jobs = None,
    json: options.Json = False,
) -> None:
    """Find the rows that would crash a run, or that are too long.

    A DATASET is anything that `warm` reads. No cache is used.
    """
    options.check_inputs(*inputs)
    options.check_root(settings)
    _check_outputs(good_rows, bad_rows, inputs)
    started = time.monotonic()
    lengths = processor_options.row_lengths(
        settings, processor, processor_option, max_tokens, max_image_tokens, trust_remote_code
    )
    reader = TrainersReader(settings.resolver(), field or (), exact=bool(good_rows or bad_rows))
    verdicts = judging.Verdicts(lengths)
    try:
        for name in inputs:
            if can_be_read_twice([name]):
                reader.look_ahead(name)
        count = partial(count_sources, inputs, reader, WHOLE)
        with (
            examining_executor(jobs, deep=deep) as executor,
            progress_bar(count, "checking", "images") as verdicts.advance,
        ):
            judging.check(reader.items(inputs), executor, verdicts, good_rows, bad_rows)
    except KeyboardInterrupt:
        verdicts.interrupted = True
    verdicts.seconds = round(time.monotonic() - started, 2)
    if json:
        print_json(verdicts.fields())
    else:
        print_summary(verdicts.fields())
    if verdicts.interrupted:
        raise typer.Exit(130)
    if good_rows and not verdicts.may_write_good_rows():
        cause = "an input could not be judged whole" if verdicts.is_incomplete else "no row is good"
        say(f"{good_rows} was not written, since {cause}.", stderr=True)
    raise typer.Exit(1 if verdicts.bad_rows else 0)


def _check_outputs(good_rows: str | None, bad_rows: str | None, inputs: list[str]) -> None:
    if good_rows is not None:
        options.check_dataset_output(good_rows, "--good-rows", inputs)
    if bad_rows is not None:
        options.check_dataset_output(bad_rows, "--bad-rows", inputs)
        if split_name(bad_rows)[0].endswith(TABLE_ENDINGS):
            raise typer.BadParameter("it is JSON lines; name it .jsonl", param_hint="--bad-rows")
        if good_rows and os.path.realpath(good_rows) == os.path.realpath(bad_rows):
            raise typer.BadParameter("--good-rows names the same file", param_hint="--bad-rows")
