"""Put a batch's result together from the results of its distinct samples.

Nothing says how a processor lays out a batch. So each way is first tried on a small batch of
made-up images, and is used only if it gives what the processor gives for that batch, bit for bit.
"""

import ctypes
import mmap
import sys
from collections import UserDict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from dataurl_cache.tools.run.sharing import Unshareable
from dataurl_cache.tools.run.sharing.content_keys import is_tensor, key_of
from dataurl_cache.tools.run.sharing.copies import to_hand_out, with_values

Process = Callable[[list[int]], Any]
"""Gives the processor's result for the distinct samples with these numbers."""
Way = Callable[[Process, Sequence[int]], Any]
"""Gives the result for a batch, which is a list of its samples' numbers, counted from 0."""

_FRESH_PAGES = 32 << 20  # glibc maps a block of this size anew each time
UNKNOWN_LAYOUT = "the processor lays out its batches in a way that we could not establish"


class BatchLayout(NamedTuple):
    """What the trial batch has shown."""

    exact_ways: list[Way]
    key: str
    """The key of the trial batch's result."""


def numbered(keys: Sequence[Hashable]) -> list[int]:
    """Equal samples get equal numbers, in the order of their first appearance."""
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(key, len(numbers)) for key in keys]


def end_to_end(process: Process, batch: Sequence[int]) -> Any:
    """Each sample is processed alone, and may own any number of rows, as in Qwen2-VL."""
    results = [process([number]) for number in range(max(batch) + 1)]
    if len({_form_of(result) for result in results}) > 1:  # together they might have been padded
        raise Unshareable(UNKNOWN_LAYOUT)
    values = {name: _joined([results[n][name] for n in batch]) for name in results[0]}
    return with_values(results[0], values)


def row_by_row(process: Process, batch: Sequence[int]) -> Any:
    """The distinct samples are processed together, and each owns one row, as in SmolVLM.

    Padding to the largest sample of a batch does not depend on how often each comes.
    """
    result = process(distinct := list(range(max(batch) + 1)))
    _form_of(result)
    if any(len(rows) != len(distinct) for rows in result.values()):
        raise Unshareable(UNKNOWN_LAYOUT)
    values = {name: _joined([rows[n : n + 1] for n in batch]) for name, rows in result.items()}
    return with_values(result, values)


def layout_of(process: Callable[[list[Any]], Any], images_a_sample: int) -> BatchLayout:
    """`images_a_sample` is 0 if the samples are bare images, and else 1, or 2 for any more."""
    noise = np.random.default_rng(0)
    wide, tall = (
        Image.frombytes("RGB", size, noise.bytes(3 * size[0] * size[1]))
        for size in ((960, 240), (90, 200))
    )
    forms: list[list[Any]] = [[wide, tall], [[wide], [tall]], [[wide, tall], [tall]]]
    samples, batch = forms[images_a_sample], [0, 1, 0]

    def process_some(numbers: list[int]) -> Any:
        return process([samples[number] for number in numbers])

    ways, expected = list[Way](), ""
    with suppress(Exception):  # this processor takes no such batch
        expected = key_of(dict(process_some(batch)))
        for way in (end_to_end, row_by_row):
            with suppress(Unshareable):
                if key_of(dict(way(process_some, batch))) == expected:
                    ways.append(way)
    return BatchLayout(ways, expected)


def _form_of(result: Any) -> Hashable:
    """The type and the shape of the rows of each of its values."""
    if not isinstance(result, UserDict):
        raise Unshareable(UNKNOWN_LAYOUT)
    return tuple((name, _form_of_rows(rows)) for name, rows in result.items())


def _form_of_rows(rows: Any) -> Hashable:
    if type(rows) in (list, tuple):
        return frozenset(map(_shape_of, rows))
    if (is_tensor(rows) or type(rows) is np.ndarray) and rows.ndim:
        return rows.dtype, rows.shape[1:]
    raise Unshareable(UNKNOWN_LAYOUT)


def _shape_of(row: Any) -> Hashable:
    return tuple(map(_shape_of, row)) if type(row) in (list, tuple) else getattr(row, "shape", ())


def _joined(parts: list[Any]) -> Any:
    """Rows end to end, in new memory."""
    if is_tensor(parts[0]):
        return _concatenated(parts)
    if type(parts[0]) is np.ndarray:
        return np.concatenate(parts)
    return type(parts[0])(to_hand_out(row) for part in parts for row in part)


def _concatenated(tensors: list[Any]) -> Any:
    """Filling a large new tensor is mostly page faults, which huge pages cut to a quarter."""
    torch, first = sys.modules["torch"], tensors[0]
    is_large = sum(each.nbytes for each in tensors) >= _FRESH_PAGES
    if not (is_large and hasattr(mmap, "MADV_HUGEPAGE") and first.is_contiguous()):
        return torch.cat(tensors)
    whole = first.new_empty((sum(map(len, tensors)), *first.shape[1:]))
    start = ctypes.c_void_p(whole.data_ptr() // mmap.PAGESIZE * mmap.PAGESIZE)
    ctypes.CDLL(None).madvise(start, ctypes.c_size_t(whole.nbytes), mmap.MADV_HUGEPAGE)
    return torch.cat(tensors, out=whole)
