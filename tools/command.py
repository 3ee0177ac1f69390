"""What makes a function a subcommand: flags for its settings, and errors without a traceback."""

import functools
import inspect
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import fields
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand

from dataurl_cache._settings import Settings
from dataurl_cache.cache import guard
from dataurl_cache.cache.errors import CacheError, describe, explain
from dataurl_cache.tools.output import say

Text = str | None

app = typer.Typer(
    help="Do a training job's work on images once, check its dataset, and cache data URLs.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def grouped_by(headings: dict[str, tuple[str, ...]]) -> type[TyperCommand]:
    """A command whose help lists its flags under these headings. The rest go under the first."""
    heading_of = {name: heading for heading, names in headings.items() for name in names}

    class Grouped(TyperCommand):
        def format_options(self, ctx: Any, formatter: Any) -> None:
            groups: dict[str, list[tuple[str, str]]] = {heading: [] for heading in headings}
            for each in self.get_params(ctx):
                if each.param_type_name == "option" and (line := each.get_help_record(ctx)):
                    groups[heading_of.get(each.name or "", next(iter(headings)))].append(line)
            for heading, lines in groups.items():
                with formatter.section(heading):
                    formatter.write_dl(lines)

    return Grouped


def flag(name: str, metavar: str, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help, show_default=False)


def switch(name: str, help: str) -> Any:
    return typer.Option(name, help=help)


def subcommand(*names: str, **command: Any) -> Callable[[Callable[..., None]], object]:
    """Register a function whose first argument is the settings. Each of `names` gets a flag."""

    uses_cache = "cache_dir" in names

    def register(function: Callable[..., None]) -> object:
        @functools.wraps(function)
        def call(**arguments: Any) -> None:
            settings = load_settings(**{name: arguments.pop(name) for name in names})
            try:
                try:
                    with _saying_when_hung(settings.cache_dir) if uses_cache else nullcontext():
                        function(settings, **arguments)
                finally:
                    sys.stdout.flush()
            except BrokenPipeError:  # `| head` has seen enough
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                raise typer.Exit(141) from None
            except CacheError as error:
                fail(describe(error, settings.cache_dir))
            except OSError as error:
                fail(explain(error))

        _, *own = inspect.signature(function).parameters.values()
        parameters = [*own, *(_flag_for(each) for each in fields(Settings) if each.name in names)]
        call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        call.__annotations__ = {each.name: each.annotation for each in parameters}
        return app.command(**command)(call)

    return register


def load_settings(**flags: object) -> Settings:
    try:
        return Settings.load(**flags)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def fail(message: str, code: int = 1) -> NoReturn:
    say(f"Error: {message}", stderr=True)
    raise typer.Exit(code)


@contextmanager
def _saying_when_hung(cache_dir: str) -> Iterator[None]:
    """A subcommand waits for its cache for as long as it takes. Meanwhile, a thread says why."""
    over = threading.Event()
    news = f"Waiting for the cache {cache_dir}, which does not answer"
    guard.watch(cache_dir, over, lambda: say(news, stderr=True))
    try:
        yield
    finally:
        over.set()


def _flag_for(setting: Any) -> inspect.Parameter:
    name = "--" + setting.name.replace("_", "-")
    about = setting.metadata
    option: object = Annotated[Text, flag(name, about["metavar"], about["help"])]
    if setting.type is bool:
        option = Annotated[bool | None, switch(name, about["help"])]
    keyword = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(setting.name, keyword, default=None, annotation=option)
