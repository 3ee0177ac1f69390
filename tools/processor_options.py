"""The flags with which `check` and `warm` count tokens."""

import json
from typing import Annotated, Any

import typer

from dataurl_cache._settings import Settings
from dataurl_cache.tools.check.lengths import RowLengths
from dataurl_cache.tools.command import Text, fail, flag, switch

Processor = Annotated[
    Text, flag("--processor", "NAME_OR_FOLDER", "Count tokens with this Hugging Face processor.")
]
ProcessorOptions = Annotated[
    list[str] | None,
    flag("--processor-option", "NAME=VALUE", "A setting of the trainer's, such as max_pixels."),
]
MaxTokens = Annotated[
    int | None, typer.Option(metavar="N", min=1, help="A row with a longer prompt is bad.")
]
MaxImageTokens = Annotated[
    int | None,
    typer.Option(metavar="N", min=1, help="A row whose images and videos take more is bad."),
]
TrustRemoteCode = Annotated[
    bool, switch("--trust-remote-code", "Run code that comes with the processor.")
]


def row_lengths(
    settings: Settings,
    processor: str | None,
    options: list[str] | None,
    max_tokens: int | None,
    max_image_tokens: int | None,
    trust_remote_code: bool,
) -> RowLengths | None:
    """What counts the rows, if a processor is named."""
    if processor is None:
        if options or max_tokens or max_image_tokens or trust_remote_code:
            raise typer.BadParameter("it is needed to count tokens", param_hint="--processor")
        return None
    parsed = dict(map(_parse_option, options or ()))
    try:
        from dataurl_cache.tools.check.tokens import TokenCounter

        counter = TokenCounter(processor, parsed, trust_remote_code=trust_remote_code)
    except ImportError as error:
        fail(f"--processor needs the extra dataurl-cache[processor] ({str(error).strip()})", 2)
    except Exception as error:
        fail(f"the processor {processor} cannot be used: {error}", 2)
    if max_tokens and not counter.has_template:
        fail(f"the processor {processor} has no chat template, which --max-tokens needs", 2)
    return RowLengths(counter, settings.resolver(), max_tokens, max_image_tokens)


def _parse_option(option: str) -> tuple[str, Any]:
    """A value is JSON, or Python's True, False or None, or else text."""
    name, equals, value = option.partition("=")
    if not (name and equals):
        raise typer.BadParameter(f"{option}: expected NAME=VALUE", param_hint="--processor-option")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, {"True": True, "False": False, "None": None}.get(value, value)
