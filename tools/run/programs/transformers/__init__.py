"""The image and video processors of `transformers`, which trainers run again for every sample."""

import functools
import os
import threading
from collections.abc import Hashable
from types import ModuleType
from typing import Any

from dataurl_cache._imaging.borrowed import load_borrowed
from dataurl_cache.cache.computing import is_computing
from dataurl_cache.cache.interruptions import ignoring
from dataurl_cache.cache.repeats import Repeats
from dataurl_cache.tools.run import tally
from dataurl_cache.tools.run.patching import Original, install
from dataurl_cache.tools.run.programs.transformers.batches import Batch
from dataurl_cache.tools.run.programs.transformers.conditions import Conditions
from dataurl_cache.tools.run.sharing import Unshareable
from dataurl_cache.tools.run.sharing.calls import Call
from dataurl_cache.tools.run.sharing.code import code_of
from dataurl_cache.tools.run.sharing.content_keys import is_pil_image
from dataurl_cache.tools.run.sharing.work import Work

_PROGRAM = "transformers"
_IMAGES = Work(_PROGRAM, "processors")
_VIDEOS = Work(_PROGRAM, "video processors")
_DECODES = Work(_PROGRAM, "decodes")


class _ImagesSeen:
    """Counts the repeats among the images of whole calls, which tells if a remedy would help."""

    def __init__(self) -> None:
        self.start_afresh()

    def start_afresh(self) -> None:
        self._repeats = Repeats()
        self._lock = threading.RLock()

    def repeats_among(self, hints: list[Hashable]) -> int:
        with self._lock:
            return sum(self._repeats.add(hash(hint)) for hint in hints)


_images_seen = _ImagesSeen()
os.register_at_fork(after_in_child=_images_seen.start_afresh)


def patch(module: ModuleType) -> None:
    """Which of these classes has a `__call__` of its own depends on the version.

    Version 5 decodes a path without Pillow, and may do so before it calls the processor.
    """
    classes: dict[str, Any] = {
        "BaseImageProcessor": _process_images,
        "BaseImageProcessorFast": _process_images,
        "BaseVideoProcessor": _process_videos,
        "VideoProcessorMixin": _process_videos,
    }
    for name, ours in classes.items():
        base: Any = vars(module).get(name)
        if base and base.__module__ == module.__name__ and "__call__" in vars(base):
            install(_PROGRAM, base, "__call__", ours, only_if=_is_outermost)
    if module.__name__.endswith(".image_utils") and hasattr(module, "load_image_as_tensor"):
        install(_PROGRAM, module, "load_image_as_tensor", _decode, only_if=_is_outermost)
    tally.note_patched(_PROGRAM)


def _is_outermost(*arguments: object, **options: object) -> bool:
    return not is_computing()


def _decode(original: Original, image: Any, *more: Any, **options: Any) -> Any:
    """Decode a path once. The function's other argument matters only for URLs."""
    call = Call(original, image, lambda: code_of(original.function).known())
    if type(image) is str:
        with ignoring(Unshareable):
            call.find_hints()
            return _DECODES.share(call)
    return original()


def _process_images(
    original: Original, processor: Any, /, images: Any, *more: Any, **options: Any
) -> Any:
    conditions = Conditions(original.function, processor, more, options)
    whole = Call(original, images, conditions.key, others=(more, options))
    try:
        hints = _hints_of(whole, conditions)
    except Unshareable as reason:
        return _IMAGES.pass_on(_UnsharedCall(original, images, conditions.key), str(reason))
    batch = Batch(whole, hints, conditions, functools.partial(original.function, processor))
    if batch.may_be_split():
        return batch.share_in_parts(_IMAGES)
    whole.repeats = _images_seen.repeats_among(hints)
    whole.reason = batch.reason_not_to_split
    return _IMAGES.share(whole)


def _process_videos(
    original: Original, processor: Any, /, videos: Any, *more: Any, **options: Any
) -> Any:
    conditions = Conditions(original.function, processor, more, options)
    call = Call(original, videos, conditions.key, others=(more, options))
    try:
        _hints_of(call, conditions)
    except Unshareable as reason:
        return _VIDEOS.pass_on(call, str(reason))
    return _VIDEOS.share(call)


def _hints_of(call: Call, conditions: Conditions) -> list[Hashable]:
    """An image is loaded here only if the processor would load it. Unknown code might not."""
    lazy = list(filter(_is_lazy, call.items))
    if lazy:
        conditions.code()
    for image in lazy:
        load_borrowed(image)
    return call.find_hints()


def _is_lazy(image: object) -> bool:
    return is_pil_image(image) and vars(image).get("_im") is None


class _UnsharedCall(Call):
    """The processor may load the images itself, and their repeats can then be counted."""

    def compute(self) -> Any:
        result = super().compute()
        if not any(map(_is_lazy, self.items)):
            with ignoring(Unshareable, ValueError):  # the second is for a closed image
                self.repeats = _images_seen.repeats_among(self.find_hints())
        return result
