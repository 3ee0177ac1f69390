"""The families of processors whose batches may be split, and how each lays out its result.

Nothing in a processor says that, and no trial can prove it. So each row here comes from reading the
family's code, and `tests/trainers` compares it with the unpatched processor.
"""

import enum
from collections import UserDict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from dataurl_cache.tools.run.sharing import Unshareable, tensors
from dataurl_cache.tools.run.sharing.copies import copy_of, with_values

_CANNOT_JOIN = "the results of a batch's images differ in their form"


class Layout(enum.Enum):
    """What the images of a batch have to do with each other."""

    INDEPENDENT = enum.auto()
    """Nothing. The batch's result is its images' results, end to end."""
    PADDED_IMAGES = enum.auto()
    """Each image has one row, which is padded to the largest in the batch."""
    PADDED_SAMPLES = enum.auto()
    """Each sample, which is a list of images, has one such row."""


FAMILIES = {
    "clip": Layout.INDEPENDENT,
    "ernie4_5_vl_moe": Layout.INDEPENDENT,
    "gemma3": Layout.INDEPENDENT,
    "gemma4": Layout.INDEPENDENT,
    "glm4v": Layout.INDEPENDENT,
    "got_ocr2": Layout.INDEPENDENT,
    "llama4": Layout.INDEPENDENT,
    "llava": Layout.INDEPENDENT,
    "paddleocr_vl": Layout.INDEPENDENT,
    "qwen2_vl": Layout.INDEPENDENT,
    "siglip": Layout.INDEPENDENT,
    "lfm2_vl": Layout.INDEPENDENT,
    "llava_next": Layout.PADDED_IMAGES,
    "llava_onevision": Layout.PADDED_IMAGES,
    "pixtral": Layout.PADDED_IMAGES,
    "idefics2": Layout.PADDED_SAMPLES,
    "idefics3": Layout.PADDED_SAMPLES,
    "smolvlm": Layout.PADDED_SAMPLES,
}
"""By the name of the family's folder in `transformers.models`."""


def layout_of(kind: type) -> Layout | None:
    package, _, module = kind.__module__.rpartition(".")
    models, _, family = package.rpartition(".")
    is_its_own = models == "transformers.models" and module.startswith("image_processing")
    return FAMILIES.get(family) if is_its_own else None


def end_to_end(results: Sequence[Any]) -> Any:
    """The result of a batch of independent images, from that of each image."""
    if len(set(map(_form_of, results))) > 1:  # together they might have been padded, or refused
        raise Unshareable(_CANNOT_JOIN)
    values = {name: _joined([each[name] for each in results]) for name in results[0]}
    return with_values(results[0], values)


def with_rows_repeated(result: Any, order: Sequence[int]) -> Any:
    """The result of a padded batch, from that of its distinct members.

    Padding to the largest member does not depend on how often each comes.
    """
    _form_of(result)
    if any(len(rows) != max(order) + 1 for rows in result.values()):
        raise Unshareable(_CANNOT_JOIN)
    values = {name: _joined([rows[n : n + 1] for n in order]) for name, rows in result.items()}
    return with_values(result, values)


def _form_of(result: Any) -> Hashable:
    """The type and the shape of the rows of each of its values."""
    if not isinstance(result, UserDict):
        raise Unshareable(_CANNOT_JOIN)
    return tuple((name, _form_of_rows(rows)) for name, rows in result.items())


def _form_of_rows(rows: Any) -> Hashable:
    if type(rows) in (list, tuple):
        return frozenset(map(_shape_of, rows))
    if (tensors.is_tensor(rows) or type(rows) is np.ndarray) and rows.ndim:
        return rows.dtype, rows.shape[1:]
    raise Unshareable(_CANNOT_JOIN)


def _shape_of(row: Any) -> Hashable:
    return tuple(map(_shape_of, row)) if type(row) in (list, tuple) else getattr(row, "shape", ())


def _joined(parts: list[Any]) -> Any:
    """Rows end to end, in new memory."""
    if tensors.is_tensor(parts[0]):
        return tensors.concatenated(parts)
    if type(parts[0]) is np.ndarray:
        return np.concatenate(parts)
    return type(parts[0])(copy_of(row) for part in parts for row in part)
