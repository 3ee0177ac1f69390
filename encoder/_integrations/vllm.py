"""vLLM's front end: requests for one image share its decode, and the processor's work on it.

vLLM still fetches and checks each request's image. Only then are the bytes looked up here, so a
request never gets what it could not have read, or what a file used to hold.
"""

import copy
import dataclasses
import functools
import itertools
import json
import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from PIL import Image

from dataurl_cache import _tally
from dataurl_cache._default import tell
from dataurl_cache._integrations import give_up
from dataurl_cache._settings import Settings
from dataurl_cache._sources import is_reference
from dataurl_cache.cache.directory import Directory
from dataurl_cache.cache.keys import digest_of
from dataurl_cache.cache.memory import Memory

# The versions whose processor we have run, with each one's way to a request's `mm_hashes`.
_HASHES: dict[str, Callable[[Any, Any], Any]] = {
    "0.25.1": lambda processor, inputs: inputs.get_mm_hashes(processor.info.model_id),
    "0.36.0": lambda processor, inputs: (
        inputs.mm_hashes_override or processor._get_mm_hashes(inputs)
    ),
}
_PER_REQUEST = ("prompt", "mm_data_items", "mm_uuid_items", "mm_hashes_override")

_is_under_run = False
_serials = itertools.count()
_done = Counter[str]()
os.register_at_fork(after_in_child=_done.clear)


def patch(module: ModuleType) -> None:
    """Only the hook calls this, so without `run` the plugin does nothing."""
    global _is_under_run
    _is_under_run = True
    if "dataurl_cache" not in os.environ.get("VLLM_PLUGINS", "dataurl_cache").split(","):
        give_up("vLLM", "VLLM_PLUGINS does not list dataurl_cache")


def register() -> None:
    """The plugin's entry point."""
    if _is_under_run:
        try:
            _install()
        except Exception as error:
            give_up("vLLM", error)


@functools.cache
def _install() -> None:
    import vllm
    from vllm.multimodal import media

    if (theirs := os.environ.get("VLLM_MEDIA_CONNECTOR", "http")) != "http":
        raise RuntimeError(f"VLLM_MEDIA_CONNECTOR chooses another connector, {theirs}")
    settings = Settings.load()
    memory = Memory(settings.memory_size)
    references = Directory(settings.cache_dir).references if settings.send == "reference" else None
    media.MEDIA_CONNECTOR_REGISTRY.register("http")(_connector(media, memory, references))
    _tally.took_hold("vLLM", _done.copy)

    if (hashes := _HASHES.get(vllm.__version__.partition("+")[0])) is None:
        tell(
            f"vLLM {vllm.__version__} shares its decodes, but NOT its processor's work, "
            f"which is patched only in {' and '.join(_HASHES)}."
        )
        return
    from vllm.multimodal.processing import BaseMultiModalProcessor

    BaseMultiModalProcessor.apply = _processing_once(BaseMultiModalProcessor.apply, hashes, memory)


def _connector(media: Any, memory: Memory, references: str | None) -> type:
    prefix = references and Path(references).as_uri() + "/"

    class Connector(media.MediaConnector):  # type: ignore[misc]
        def load_from_url(self, url: str, media_io: Any, **options: Any) -> Any:
            return self._stock_for(url, media_io).load_from_url(url, media_io, **options)

        async def load_from_url_async(self, url: str, media_io: Any, **options: Any) -> Any:
            stock = self._stock_for(url, media_io)
            return await stock.load_from_url_async(url, media_io, **options)

        def _stock_for(self, url: str, media_io: Any) -> Any:
            """vLLM's own connector. For a reference, that may read the folder of references."""
            if type(media_io) is not media.ImageMediaIO:
                return super()
            media_io.load_bytes = _decoding_once(copy.copy(media_io), memory)
            if prefix and url.startswith(prefix) and is_reference(url):
                return media.MediaConnector(allowed_local_media_path=references)
            return super()

    return Connector


def _decoding_once(media_io: Any, memory: Memory) -> Callable[[bytes], Any]:
    options = dict(vars(media_io))
    budget = options.pop("decoded_budget", None)  # the one thing that a decode does to its request

    def load_bytes(data: bytes) -> Any:
        if (described := _described(options)) is None:
            return media_io.load_bytes(data)
        key, is_mine = (digest_of(data), described), False

        def find_or_decode() -> tuple[int, Any]:
            nonlocal is_mine
            if not (found := memory.get(key)):
                is_mine, found = True, (next(_serials), media_io.load_bytes(data))
                if isinstance(image := found[1].media, Image.Image):
                    memory.note_repeat(key)
                    memory.put(key, found, len(data) + 4 * image.width * image.height)
            return found  # type: ignore[no-any-return]

        (serial, decoded), _ = memory.share(key, find_or_decode)
        # Our digests are not proof against an attacker, so the bytes themselves must be equal.
        if not isinstance(decoded.media, Image.Image) or decoded.original_bytes != data:
            return decoded if is_mine else media_io.load_bytes(data)
        _done.update({"images": 1, "decodes saved": not is_mine})
        if budget and not is_mine:
            budget.charge(4 * decoded.media.width * decoded.media.height)
        return dataclasses.replace(decoded, media=_view_of(decoded.media, serial))

    return load_bytes


def _view_of(image: Image.Image, serial: int) -> Image.Image:
    """The same pixels, which Pillow copies before any change. `serial` says whose they are."""
    view: Any = image._new(image.im) if hasattr(image, "_new") else image.copy()
    view.readonly, view.dataurl_cache_serial = 1, serial
    return view  # type: ignore[no-any-return]


def _processing_once(
    apply: Callable[..., Any], hashes: Callable[[Any, Any], Any], memory: Memory
) -> Callable[..., Any]:
    @functools.wraps(apply)
    def apply_once(processor: Any, inputs: Any, *more: Any, **options: Any) -> Any:
        if (key := _processor_key(processor, inputs)) is None:
            return apply(processor, inputs, *more, **options)
        own_hashes, is_mine = hashes(processor, inputs), False

        def find_or_process() -> tuple[Any, bool]:
            nonlocal is_mine
            if result := memory.get(key):
                return result, True
            is_mine, result = True, apply(processor, inputs, *more, **options)
            # A model that makes its hashes in a way of its own is left alone.
            if may_share := result["mm_hashes"] == own_hashes:
                size = 40 * len(result["prompt_token_ids"])
                memory.put(key, result, size + sum(each.nbytes for each in _tensors_in(result)))
            return result, may_share

        (result, may_share), _ = memory.share(key, find_or_process)
        if not may_share:
            return result if is_mine else apply(processor, inputs, *more, **options)
        _done.update({"processor runs saved": not is_mine})
        # A request gets its own of everything but the tensors, which vLLM's cache shares too.
        spared = {id(each): each for each in _tensors_in(result)}
        spared[id(result["prompt_token_ids"])] = list(result["prompt_token_ids"])
        return copy.deepcopy(result, spared) | {"mm_hashes": own_hashes}

    return apply_once


def _processor_key(processor: Any, inputs: Any) -> Hashable | None:
    """All that the result depends on. None unless each item is an unchanged view of ours.

    The prompt is part of it, since a model may choose an image's size by the room that is left.
    """
    if getattr(processor, "cache", None) is not None or set(inputs.mm_data_items) != {"image"}:
        return None
    items = inputs.mm_data_items["image"].get_all()
    serials = [getattr(each, "dataurl_cache_serial", None) for each in items]
    if None in serials or not all(each.readonly for each in items):
        return None
    names = (each.name for each in dataclasses.fields(inputs) if each.name not in _PER_REQUEST)
    described = _described({name: getattr(inputs, name) for name in names})
    prompt = inputs.prompt if isinstance(inputs.prompt, str) else tuple(inputs.prompt)
    return described and (processor, prompt, *serials, described)


def _described(options: dict[str, Any]) -> str | None:
    """None if they hold an object, such as a cache, whose effect we cannot know."""
    with suppress(TypeError, ValueError):
        return json.dumps(options)
    return None


def _tensors_in(result: Any) -> Iterator[Any]:
    stack = [field.data for item in result["mm_kwargs"]["image"] for field in item.values()]
    for data in stack:
        if isinstance(data, list | tuple):
            stack += data
        elif hasattr(data, "nbytes"):
            yield data
