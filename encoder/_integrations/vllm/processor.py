"""vLLM's processor, whose result requests with the same prompt and images share.

Each request keeps its own `mm_hashes`. The engine holds embeddings by those, so a shared one could
serve an embedding from old weights.
"""

import array
import copy
import dataclasses
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from dataurl_cache import _tally
from dataurl_cache._integrations import CannotPatch, falling_back
from dataurl_cache._integrations.vllm.connector import described, serial_of
from dataurl_cache._memory import process_memory

_PER_REQUEST = ("prompt", "mm_data_items", "mm_uuid_items", "mm_hashes_override")
_TOKEN_BYTES = 40  # an `int`, and its place in a list

Hashes = Callable[[Any, Any], Any]


class _Key(NamedTuple):
    """All that the result depends on. A model may choose an image's size by its prompt's."""

    processor: object
    prompt: str | bytes
    images: tuple[int | None, ...]
    options: str


def share_processing() -> None:
    from vllm.multimodal import processing

    base = processing.BaseMultiModalProcessor
    if list(inspect.signature(base.apply).parameters)[1:2] != ["inputs"]:
        raise CannotPatch("this version's is not as we know it. Decodes are still shared.")
    ours = _processing_once(base.apply, _way_to_hashes(base, processing.ProcessorInputs))
    base.apply = falling_back("vLLM", ours, base.apply)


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


def _processing_once(apply: Callable[..., Any], hashes: Hashes) -> Callable[..., Any]:
    def apply_once(processor: Any, inputs: Any, *more: Any, **options: Any) -> Any:
        if (key := _key_of(processor, inputs)) is None:
            return apply(processor, inputs, *more, **options)
        own_hashes = hashes(processor, inputs)

        def process() -> tuple[Any, bool]:
            result = apply(processor, inputs, *more, **options)
            return result, result["mm_hashes"] == own_hashes  # a model may make them otherwise

        (result, may_share), is_new, _ = process_memory().find_or_make(
            key, process, lambda made: _size_of(key, made[0]) if made[1] else None
        )
        if not may_share:
            return result if is_new else apply(processor, inputs, *more, **options)
        _tally.add("vLLM", {"processor runs saved": not is_new})
        # A request gets its own of everything but the tensors, which vLLM's cache shares too.
        spared = {id(each): each for each in _tensors_in(result)}
        spared[id(result["prompt_token_ids"])] = copy.copy(result["prompt_token_ids"])
        return copy.deepcopy(result, spared) | {"mm_hashes": own_hashes}

    return apply_once


def _key_of(processor: Any, inputs: Any) -> _Key | None:
    """None unless each item is an image that we have decoded, and vLLM's own cache is off."""
    if getattr(processor, "cache", None) is not None or set(inputs.mm_data_items) != {"image"}:
        return None
    serials = tuple(map(serial_of, inputs.mm_data_items["image"].get_all()))
    names = (each.name for each in dataclasses.fields(inputs) if each.name not in _PER_REQUEST)
    options = described({name: getattr(inputs, name) for name in names})
    if None in serials or options is None:
        return None
    prompt = inputs.prompt
    return _Key(
        processor,
        prompt if isinstance(prompt, str) else array.array("i", prompt).tobytes(),
        serials,
        options,
    )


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
