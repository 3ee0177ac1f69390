"""What `warm` and `inline` found, in memory that does not grow with the number of faults."""

import json
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dataurl_cache._sources import Source, source_of
from dataurl_cache.tools.datasets.inputs import Item


class Outcome(NamedTuple):
    """What became of one source. Without the URL it is small, for Ray's workers to send."""

    error: str | None = None
    url: str = ""
    encoded: bool = False
    notes: tuple[str, ...] = ()
    unstored_bytes: int = 0
    write_trouble: str | None = None


def explain(error: Exception | None) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)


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


@dataclass
class Report:
    sources: int = 0
    cached: int = 0
    encoded: int = 0
    not_stored: int = 0
    unstored_bytes: int = 0
    write_trouble: str | None = None
    max_size_needed: int | None = None
    interrupted: bool = False
    failed: Spool = field(default_factory=Spool)
    notes: Spool = field(default_factory=Spool)
    advance: Callable[[int], None] = lambda done: None
    """Is told how many more sources are done."""

    def fields(self) -> dict[str, object]:
        """Those that `--json` prints."""
        counts = ("sources", "cached", "encoded", "not_stored", "max_size_needed", "interrupted")
        return {name: getattr(self, name) for name in (*counts, "failed", "notes")}

    def fail(self, item: Item, error: str, source: str | None = None) -> None:
        """Without a `source`, the fault is in the line or the file itself."""
        self.failed.append({"source": source, "file": item.file, "line": item.line, "error": error})

    def add(self, item: Item, outcomes: Mapping[str, Outcome]) -> None:
        if item.error:
            self.fail(item, item.error)
        for source in item.new:
            self._add_source(item, source, outcomes[source.name])
        for source in item.sources:  # one that was fine in an earlier row may have gone bad since
            if not self.failed and (error := outcomes.get(source.name, Outcome()).error):
                self.fail(item, error)
        self.advance(len(item.new))

    def _add_source(self, item: Item, source: Source, outcome: Outcome) -> None:
        self.sources += 1
        if outcome.error:
            self.fail(item, outcome.error + _root_hint(item, source), source.given[:4096])
            return
        self.encoded += outcome.encoded
        self.cached += not outcome.encoded
        self.not_stored += bool(outcome.unstored_bytes)
        self.unstored_bytes += outcome.unstored_bytes
        self.write_trouble = outcome.write_trouble or self.write_trouble
        for note in outcome.notes:
            self.notes.append({"source": source.given, "note": note})


def _root_hint(item: Item, source: Source) -> str:
    folder = os.path.dirname(item.file) or "."
    if item.line is None or os.path.exists(source.name):
        return ""
    if not os.path.exists(source_of(source.given, os.path.realpath(folder)).name):
        return ""
    return f" (it exists beside the dataset: try --root {folder})"
