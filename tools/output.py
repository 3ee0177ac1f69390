"""Write lines of text, JSON of any length, and a progress bar."""

import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from dataurl_cache.cache.errors import printable


def say(line: str = "", *, stderr: bool = False) -> None:
    """Print one line as plain text, whatever a file's name has put in it."""
    if stream := sys.stderr if stderr else sys.stdout:  # a closed stream is None
        print(printable(line), file=stream)


def print_json(result: Mapping[str, Any] | Iterable[Any]) -> None:
    """Lists, spools and iterators are streamed, an item to a line."""
    sys.stdout.writelines(_json_pieces(result))
    print()


def _json_pieces(value: object) -> Iterator[str]:
    if isinstance(value, Mapping) and value:
        for number, (key, item) in enumerate(value.items()):
            yield f"{', ' if number else '{'}{json.dumps(key)}: "
            yield from _json_pieces(item)
        yield "}"
    elif isinstance(value, Iterable) and not isinstance(value, str | Mapping):
        opening = "["
        for item in value:
            yield f"{opening}\n  {json.dumps(item)}"
            opening = ","
        yield "[]" if opening == "[" else "\n]"
    else:
        yield json.dumps(value)


@contextmanager
def progress_bar(
    count: Callable[[], int | None] = lambda: None, doing: str = "reading", unit: str = "records"
) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances the bar. Off a terminal, `count` is never called."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    from rich import console, progress  # slow to import, and most subcommands have no bar

    columns: tuple[progress.ProgressColumn, ...] = (
        progress.TextColumn("{task.description}"),
        progress.BarColumn(bar_width=28),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.fields[rate]:,.0f} " + unit + "/s"),
    )
    if unit == "images":
        columns += progress.TimeRemainingColumn(), progress.TextColumn("left")
    terminal = console.Console(stderr=True)
    with progress.Progress(*columns, console=terminal, transient=True) as bar:
        task = bar.add_task("counting", total=None, rate=0)
        bar.reset(task, total=count(), description=doing, rate=0)
        pending = 0
        shown_at = 0.0

        def show() -> None:
            nonlocal pending, shown_at
            bar.update(task, advance=pending, rate=bar.tasks[0].speed or 0)
            pending = 0
            shown_at = time.monotonic()

        def advance(done: int) -> None:  # updating the bar for every row would be slow
            nonlocal pending
            pending += done
            if time.monotonic() > shown_at + 0.1:
                show()

        yield advance
        show()


class Spool:
    """A list of JSON objects that moves to a temporary file when it grows."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(1 << 20)  # noqa: SIM115
        self._length = 0

    def append(self, item: dict[str, Any]) -> None:
        self._file.write(json.dumps(item).encode() + b"\n")
        self._length += 1

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self._file.seek(0)
        return map(json.loads, self._file)

    def __del__(self) -> None:
        self._file.close()


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def location_of(finding: Mapping[str, Any]) -> str:
    """A finding's file and line, as editors read them."""
    return str(finding["file"]) + (f":{finding['line']}" if finding["line"] else "")
