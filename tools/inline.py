"""`inline`: write a dataset again with data URLs in place of its local images."""

import gzip
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial
from io import BufferedIOBase
from typing import NamedTuple

from dataurl_cache._engine import Engine
from dataurl_cache._parts import Slot, fill, local_sources
from dataurl_cache._settings import Settings
from dataurl_cache._sources import locate
from dataurl_cache.cache.keys import path_hash
from dataurl_cache.tools.inputs import (
    NO_IMAGES_IN_ROWS,
    NOT_TEXT,
    Failure,
    Reference,
    row_slots,
    unreadable,
)
from dataurl_cache.tools.report import Report, attempt
from dataurl_cache.tools.rows import BadRow, Row, read_rows, to_json
from dataurl_cache.tools.streams import READ_ERRORS, open_text

_WINDOW_SOURCES = 32  # enough to keep the pool busy; their URLs are in memory together
_WINDOW_TEXT = 4 << 20


class _Window(NamedTuple):
    rows: list[tuple[Row, list[Slot], list[Slot]]]
    references: dict[str, Reference]


def inline(
    name: str,
    output: str,
    root: str,
    settings: Settings,
    report: Report,
    advance: Callable[[int], None],
) -> None:
    """`output` is replaced in one step, and only if `report` has no failure."""
    output = os.path.realpath(output)
    temporary = f"{output}.{os.urandom(4).hex()}.tmp"
    try:
        with open(temporary, "xb") as file, closing(Engine(settings, log_notes=False)) as engine:
            with ExitStack() as stack:
                sink: BufferedIOBase = file
                if output.lower().endswith(".gz"):
                    sink = stack.enter_context(gzip.GzipFile("", "wb", 1, file, mtime=0))
                as_lines = output.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson"))
                for text in _Inliner(name, root, engine, report, advance).output(as_lines):
                    if not report.failed:
                        sink.write(text.encode(errors="backslashreplace"))  # JSON's own escape
            file.flush()
            os.fsync(file.fileno())
        if not report.failed:
            with suppress(FileNotFoundError):
                shutil.copymode(output, temporary)
            os.replace(temporary, output)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)


class _Inliner:
    def __init__(
        self, name: str, root: str, engine: Engine, report: Report, advance: Callable[[int], None]
    ) -> None:
        self._name = name
        self._root = root
        self._engine = engine
        self._report = report
        self._advance = advance
        self._seen: set[int] = set()

    def output(self, as_lines: bool) -> Iterator[str]:
        """The new dataset, in pieces. An array stays one, unless `as_lines`."""
        try:
            with open_text(self._name) as (text, head):
                if "\0" in head:
                    self._fail(None, NOT_TEXT)
                    return
                is_array, rows = read_rows(text, self._name)
                lines = (line for window in self._windows(rows) for line in self._lines(window))
                if is_array and not as_lines:
                    yield from (f"{',' if n else '['}\n{line}" for n, line in enumerate(lines))
                    yield "\n]\n"
                else:
                    yield from (f"{line}\n" for line in lines)
        except READ_ERRORS as error:
            self._report.fail(unreadable(self._name, error))

    def _windows(self, rows: Iterable[Row | BadRow]) -> Iterator[_Window]:
        window, size, found = _Window([], {}), 0, False
        for row in rows:
            if isinstance(row, BadRow):
                self._fail(row.line, row.error)
                continue
            if isinstance(row.value, str):
                self._fail(row.line, "inline needs JSON rows, and this is a list of paths")
                return
            gym, chat = row_slots(row.value)
            found = found or bool(gym or chat)
            window.rows.append((row, gym, chat))
            for source in local_sources(gym + chat):
                reference = Reference(source, locate(source, self._root), self._name, row.line)
                window.references.setdefault(source, reference)
            size += len(row.text)
            if len(window.references) >= _WINDOW_SOURCES or size >= _WINDOW_TEXT:
                yield window
                window, size = _Window([], {}), 0
        yield window
        if not found and not self._report.failed:
            self._fail(None, NO_IMAGES_IN_ROWS)

    def _lines(self, window: _Window) -> Iterator[str]:
        urls = self._urls(list(window.references.values()))
        for row, gym, chat in window.rows:
            if not local_sources(gym + chat) and "\n" not in row.text:
                yield row.text
                continue
            fill(gym, urls)
            fill(chat, urls, keep_shape=True)
            try:
                yield to_json(row.value, ascii_only=row.text.isascii())
            except RecursionError:
                self._fail(row.line, "JSON nested too deeply")

    def _urls(self, references: list[Reference]) -> dict[str, str]:
        results = self._engine.pool.run(partial(attempt, self._engine), references)
        urls = {}
        for reference, (fetched, outcome) in zip(references, results, strict=True):
            if fetched:
                urls[reference.source] = fetched.value.url
            key = path_hash(reference.path)
            if key not in self._seen:
                self._seen.add(key)
                self._report.add(reference, outcome)
                self._advance(1)
            elif outcome.error and not self._report.failed:  # it was fine in an earlier row
                self._fail(reference.line, outcome.error)
        return urls

    def _fail(self, line: int | None, error: str) -> None:
        self._report.fail(Failure(None, self._name, line, error))
