"""What `warm` and `inline` found, in memory that does not grow with the number of faults."""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dataurl_cache._engine import Engine, Fetched
from dataurl_cache._sources import locate
from dataurl_cache.cache.snapshot import wait_until_settled
from dataurl_cache.tools.inputs import Failure, Reference

_RECORD_OVERHEAD = 500  # two checksums and two headers, less the path


class Outcome(NamedTuple):
    """What became of one source. Small, since Ray workers send it to the driver."""

    error: str | None = None
    encoded: bool = False
    notes: tuple[str, ...] = ()
    unstored_bytes: int = 0
    write_trouble: str | None = None


def attempt(engine: Engine, reference: Reference) -> tuple[Fetched | None, Outcome]:
    """Unlike a trainer, a tool can wait until a new file is old enough to be remembered."""
    with suppress(OSError, ValueError):  # `fetch` will say what is wrong
        wait_until_settled(os.stat(reference.path))
    try:
        fetched = engine.fetch(reference.source, reference.path)
    except Exception as error:
        return None, Outcome(error=explain(error))
    value = fetched.value
    outcome = Outcome(encoded=fetched.route == "encoded", notes=tuple(value.facts["notes"]))
    if not value.stored:
        size = len(value.url) + len(reference.path) + _RECORD_OVERHEAD
        outcome = outcome._replace(unstored_bytes=size, write_trouble=engine.cache.write_trouble)
    return fetched, outcome


def explain(error: Exception) -> str:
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

    def fields(self) -> dict[str, object]:
        """Those that `--json` prints."""
        counts = ("sources", "cached", "encoded", "not_stored", "max_size_needed", "interrupted")
        return {name: getattr(self, name) for name in (*counts, "failed", "notes")}

    def fail(self, failure: Failure) -> None:
        self.failed.append(failure._asdict())

    def add(self, reference: Reference, outcome: Outcome) -> None:
        self.sources += 1
        if outcome.error:
            source, _, file, line = reference
            self.fail(Failure(source[:4096], file, line, outcome.error + _root_hint(reference)))
            return
        self.encoded += outcome.encoded
        self.cached += not outcome.encoded
        self.not_stored += bool(outcome.unstored_bytes)
        self.unstored_bytes += outcome.unstored_bytes
        self.write_trouble = outcome.write_trouble or self.write_trouble
        for note in outcome.notes:
            self.notes.append({"source": reference.source, "note": note})


def _root_hint(reference: Reference) -> str:
    folder = os.path.dirname(reference.file) or "."
    if reference.line is None or os.path.exists(reference.path):
        return ""
    if not os.path.exists(locate(reference.source, os.path.realpath(folder))):
        return ""
    return f" (it exists beside the dataset: try --root {folder})"
