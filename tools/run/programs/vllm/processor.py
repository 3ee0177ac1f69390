"""vLLM's processor, whose result requests with the same prompt and images share.

Each request keeps its own `mm_hashes`. The engine holds embeddings by those, so a shared one could
serve an embedding from old weights.
"""

import array
import copy
import dataclasses
import functools
import hashlib
import inspect
import sys
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from PIL import Image

from dataurl_cache._imaging.borrowed import load_borrowed
from dataurl_cache.tools.run.patching import CannotPatch, Original, install
from dataurl_cache.tools.run.programs.vllm.decodes import described, serial_of
from dataurl_cache.tools.run.sharing import Unshareable
from dataurl_cache.tools.run.sharing.content_keys import hint_of, pixel_digest, traits_of
from dataurl_cache.tools.run.sharing.work import SharedTask, Work

_RUNS = Work("vLLM", "processors")
_PER_REQUEST = ("prompt", "mm_data_items", "mm_uuid_items", "mm_hashes_override")
_TOKEN_BYTES = 40  # an `int`, and its place in a list

Hashes = Callable[[Any, Any], Any]


def share_processing() -> None:
    from vllm.multimodal import processing

    base = processing.BaseMultiModalProcessor
    if list(inspect.signature(base.apply).parameters)[1:2] != ["inputs"]:
        raise CannotPatch("this version's is not as we know it. Decodes are still shared.")
    hashes = _way_to_hashes(base, processing.ProcessorInputs)
    install("vLLM", base, "apply", functools.partial(_apply, hashes))


def _way_to_hashes(base: Any, inputs_class: Any) -> Hashes:
    """How this version gets a request's `mm_hashes`. Each new result is checked against that."""
    if hasattr(base, "_get_mm_hashes"):
        return lambda processor, inputs: (
            getattr(inputs, "mm_hashes_override", None) or processor._get_mm_hashes(inputs)
        )
    if "hash_algorithm" in inspect.signature(inputs_class.get_mm_hashes).parameters:
        return lambda processor, inputs: inputs.get_mm_hashes(
            processor.info.model_id, processor.info.ctx.get_mm_config().mm_hasher_algorithm
        )
    return lambda processor, inputs: inputs.get_mm_hashes(processor.info.model_id)


def _apply(
    hashes: Hashes, original: Original, processor: Any, inputs: Any, *more: Any, **options: Any
) -> Any:
    images = _images_in(processor, inputs)
    if images is None:
        return original()
    return _RUNS.share(_Run(original, processor, inputs, images, hashes(processor, inputs)))


class _Run(SharedTask[Any]):
    """One request's call of the processor. A model may choose an image's size by its prompt's."""

    def __init__(
        self, apply: Original, processor: Any, inputs: Any, images: list[Image.Image], hashes: Any
    ) -> None:
        for image in images:
            load_borrowed(image)
        prompt = inputs.prompt
        self._prompt = prompt if isinstance(prompt, str) else array.array("i", prompt).tobytes()
        self.hint = self._prompt, *map(hint_of, images)
        self.images = len(images)
        self._apply = apply
        self._processor = processor
        self._inputs = inputs
        self._images = images
        self._hashes = hashes

    def key(self) -> Hashable:
        inputs = self._inputs
        names = (each.name for each in dataclasses.fields(inputs) if each.name not in _PER_REQUEST)
        options = described({name: getattr(inputs, name) for name in names})
        return self._processor, self._prompt, tuple(map(_identity_of, self._images)), options

    def run(self) -> Any:
        return self._apply()

    def size_of(self, result: Any) -> int:
        tensors: int = sum(each.nbytes for each in _tensors_in(result))
        tokens = _TOKEN_BYTES * len(result["prompt_token_ids"])
        return sys.getsizeof(self._prompt) + tokens + tensors

    def copy(self, result: Any) -> Any:
        if result["mm_hashes"] != self._hashes:
            raise Unshareable("the model makes its own hashes")
        if any(getattr(each, "is_cpu", True) is False for each in _tensors_in(result)):
            raise Unshareable("the results are on a GPU")
        return _copy_of(result)

    def restore(self, kept: Any) -> Any:
        return _copy_of(kept) | {"mm_hashes": self._hashes}


def _copy_of(result: Any) -> Any:
    """A request gets its own of everything but the tensors, which vLLM's cache shares too."""
    spared = {id(each): each for each in _tensors_in(result)}
    spared[id(result["prompt_token_ids"])] = copy.copy(result["prompt_token_ids"])
    return copy.deepcopy(result, spared)


def _images_in(processor: Any, inputs: Any) -> list[Image.Image] | None:
    """None unless each item is a PIL image, and vLLM's own cache is off."""
    if getattr(processor, "cache", None) is not None or set(inputs.mm_data_items) != {"image"}:
        return None
    images = list(inputs.mm_data_items["image"].get_all())
    return images if all(isinstance(image, Image.Image) for image in images) else None


def _identity_of(image: Image.Image) -> Hashable:
    """A server's images may come from anyone, so pixels get a hash that nobody can forge."""
    if (serial := serial_of(image)) is not None:
        return serial
    return traits_of(image), pixel_digest(image, hashlib.sha256)


def _tensors_in(result: Any) -> Iterator[Any]:
    stack = [field.data for item in result["mm_kwargs"]["image"] for field in item.values()]
    for data in stack:
        if isinstance(data, list | tuple):
            stack += data
        elif hasattr(data, "nbytes"):
            yield data
