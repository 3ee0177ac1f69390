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
from typing import Any, NamedTuple

from PIL import Image

from dataurl_cache._imaging.opening import load_borrowed
from dataurl_cache.cache.reuse import Meter, memo_for
from dataurl_cache.tools.run import tally
from dataurl_cache.tools.run.programs import CannotPatch, Original, install
from dataurl_cache.tools.run.programs.vllm.connector import described, serial_of
from dataurl_cache.tools.run.sharing.content_keys import pixel_digest, traits_of

_RUNS = tally.work_of("vLLM", "processors")
_PER_REQUEST = ("prompt", "mm_data_items", "mm_uuid_items", "mm_hashes_override")
_TOKEN_BYTES = 40  # an `int`, and its place in a list

Hashes = Callable[[Any, Any], Any]


class _Key(NamedTuple):
    """All that the result depends on. A model may choose an image's size by its prompt's."""

    processor: object
    prompt: str | bytes
    images: tuple[Hashable, ...]
    options: str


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
    if (images := _images_in(processor, inputs)) is None:
        return original()
    with Meter(_RUNS, len(images)) as meter:
        if (key := _key_of(processor, inputs, images)) is None:
            meter.figures[tally.because("a request has options that we cannot compare")] += 1
            return meter.run(original, len(images))
        own_hashes = hashes(processor, inputs)

        def process() -> Any:
            result = meter.run(original, len(images))
            if result["mm_hashes"] != own_hashes:
                meter.figures[tally.because("the model makes its own hashes")] += len(images)
            elif any(getattr(each, "is_cpu", True) is False for each in _tensors_in(result)):
                meter.figures[tally.because("the results are on a GPU")] += len(images)
            else:
                return result
            return None

        (memo := memo_for(_RUNS)).wants(key)
        result, is_new, _ = memo.once(key, process, lambda made: made and _size_of(key, made))
        if result is None:
            return original() if is_new else meter.run(original, len(images))
        # A request gets its own of everything but the tensors, which vLLM's cache shares too.
        spared = {id(each): each for each in _tensors_in(result)}
        spared[id(result["prompt_token_ids"])] = copy.copy(result["prompt_token_ids"])
        return copy.deepcopy(result, spared) | {"mm_hashes": own_hashes}


def _images_in(processor: Any, inputs: Any) -> list[Image.Image] | None:
    """None unless each item is a PIL image, and vLLM's own cache is off."""
    if getattr(processor, "cache", None) is not None or set(inputs.mm_data_items) != {"image"}:
        return None
    images = list(inputs.mm_data_items["image"].get_all())
    return images if all(isinstance(image, Image.Image) for image in images) else None


def _key_of(processor: Any, inputs: Any, images: list[Image.Image]) -> _Key | None:
    names = (each.name for each in dataclasses.fields(inputs) if each.name not in _PER_REQUEST)
    if (options := described({name: getattr(inputs, name) for name in names})) is None:
        return None
    prompt = inputs.prompt
    return _Key(
        processor,
        prompt if isinstance(prompt, str) else array.array("i", prompt).tobytes(),
        tuple(map(_identity_of, images)),
        options,
    )


def _identity_of(image: Image.Image) -> Hashable:
    """A server's images may come from anyone, so pixels get a hash that nobody can forge."""
    if (serial := serial_of(image)) is not None:
        return serial
    load_borrowed(image)
    return traits_of(image), pixel_digest(image, hashlib.sha256)


def _size_of(key: _Key, result: Any) -> int:
    tensors: int = sum(each.nbytes for each in _tensors_in(result))
    return sys.getsizeof(key.prompt) + _TOKEN_BYTES * len(result["prompt_token_ids"]) + tensors


def _tensors_in(result: Any) -> Iterator[Any]:
    stack = [field.data for item in result["mm_kwargs"]["image"] for field in item.values()]
    for data in stack:
        if isinstance(data, list | tuple):
            stack += data
        elif hasattr(data, "nbytes"):
            yield data
