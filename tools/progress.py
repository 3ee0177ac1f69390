"""The progress bar, which is drawn only on a terminal."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(
    count: Callable[[], int | None] = lambda: None, doing: str = "reading", unit: str = "records"
) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances the bar. Off a terminal, `count` is never called."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    from rich import console, progress  # slow to import, and most verbs have no bar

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
        pending, shown_at = 0, 0.0

        def show() -> None:
            nonlocal pending, shown_at
            bar.update(task, advance=pending, rate=bar.tasks[0].speed or 0)
            pending, shown_at = 0, time.monotonic()

        def advance(done: int) -> None:  # called for each row, while an update is slow
            nonlocal pending
            pending += done
            if time.monotonic() > shown_at + 0.1:
                show()

        yield advance
        show()
