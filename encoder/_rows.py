"""`encode_rows`: any trainer's batch, with each error traced back to its row."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dataurl_cache._engine import Engine
from dataurl_cache._job import Job
from dataurl_cache._shapes import FramesIn, Slot, row_slots
from dataurl_cache._shapes.batches import changed_columns, copy_for, rows_in_columns


def encode_rows(
    engine: Engine,
    rows: Iterable[Any],
    fields: Sequence[str],
    *,
    in_place: bool,
    return_exceptions: bool,
) -> list[Any]:
    job, slots_by_row = Job(engine), []
    is_lazy = not isinstance(rows, list | tuple)

    def walk(rows: list[Any], frames_in: FramesIn) -> list[Slot]:
        return row_slots(rows, frames_in, fields)

    for row in rows:
        if not in_place:
            row = dict(row) if isinstance(row, Mapping) and not isinstance(row, dict) else row
            row = copy_for(walk([row], job.resolver.frames_in), row)
        first = len(job.slots)
        job.add_rows(iter([row]) if is_lazy else [row], walk)
        slots_by_row.append(job.slots[first:])
    job.warn_of_strays()
    results = engine.fetch_many(job.sources(), fail_fast=not return_exceptions)
    failures, spared = job.failures(results), set[int]()
    for index, slots in enumerate(slots_by_row if failures else ()):
        if errors := [failures[id(slot)] for slot in slots if id(slot) in failures]:
            if not return_exceptions:
                raise _in_row(index, errors[0])
            job.rows[index] = _in_row(index, errors[0])
            spared.update(map(id, slots))
    job.finish(results, without=spared)
    return job.rows


def encode_columns(
    engine: Engine, columns: Mapping[str, Any], fields: Sequence[str]
) -> dict[str, Any]:
    """The columns that have changed, as new lists."""
    rows = rows_in_columns(columns)
    return changed_columns(
        rows, encode_rows(engine, rows, fields, in_place=False, return_exceptions=False)
    )


def _in_row(index: int, error: Exception) -> Exception:
    """`error` comes from `Source.named`, so its class takes these arguments."""
    if isinstance(error, OSError) and error.errno:
        return OSError(error.errno, f"row {index}: {error.strerror}", error.filename)
    return type(error)(f"row {index}: {error}")
