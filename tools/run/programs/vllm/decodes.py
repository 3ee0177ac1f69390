"""The decodes that vLLM's connector asks for. `options` are the attributes of its `media_io`."""

import dataclasses
import hashlib
import itertools
import json
from collections.abc import Hashable
from typing import Any, NamedTuple

from PIL import Image

from dataurl_cache._imaging.borrowed import load_borrowed, memory_of
from dataurl_cache.cache.interruptions import ignoring
from dataurl_cache.cache.keys import digest_of
from dataurl_cache.tools.run.patching import Original
from dataurl_cache.tools.run.sharing import Unshareable
from dataurl_cache.tools.run.sharing.content_keys import hint_of_bytes
from dataurl_cache.tools.run.sharing.copies import copy_of, size_of
from dataurl_cache.tools.run.sharing.work import SharedTask, Work

_IMAGES = Work("vLLM", "decodes")
_VIDEOS = Work("vLLM", "video decodes")
_serials = itertools.count()


def load_image(options: dict[str, Any], original: Original, data: bytes) -> Any:
    task = _ImageDecode(original, data, options)
    result = _IMAGES.share(task)
    return task.own_view or result


def load_video(options: dict[str, Any], original: Original, data: bytes) -> Any:
    """A loader that is not vLLM's own might choose its frames at random, so it is always run."""
    if not _is_vllms_own(type(options["video_loader"])):
        return original()
    return _VIDEOS.share(_VideoDecode(original, data, options))


def serial_of(image: object) -> int | None:
    """Images with one serial have the same pixels. None unless this is an unchanged view."""
    return getattr(image, "dataurl_cache_serial", None) if getattr(image, "readonly", 0) else None


def described(options: dict[str, Any]) -> str:
    """It raises if they hold an object, such as a cache, whose effect we cannot know."""
    with ignoring(TypeError, ValueError):
        return json.dumps(options)
    raise Unshareable("a request has options that we cannot compare")


class _Decoded(NamedTuple):
    """vLLM's record of an image and its bytes, under a number of its own."""

    serial: int
    record: Any

    def view(self) -> Any:
        """A record with the same pixels, which Pillow copies before any change."""
        image = self.record.media
        view = image._new(image.im)
        view.readonly = 1
        view.dataurl_cache_serial = self.serial
        return dataclasses.replace(self.record, media=view)


class _ImageDecode(SharedTask[Any]):
    def __init__(self, decode: Original, data: bytes, options: dict[str, Any]) -> None:
        self.hint = hint_of_bytes(data)
        self.own_view: Any = None
        """If the result is kept, its first caller too gets a view, and not the image itself."""
        self._decode = decode
        self._data = data
        self._options = dict(options)
        self._budget = self._options.pop("decoded_budget", None)

    def key(self) -> Hashable:
        return digest_of(self._data), described(self._options)

    def run(self) -> Any:
        record = self._decode()
        if isinstance(record.media, Image.Image):
            load_borrowed(record.media)  # up to version 0.19, vLLM leaves it lazy
        return record

    def size_of(self, result: Any) -> int:
        is_an_image = isinstance(result.media, Image.Image)
        return len(self._data) + (memory_of(result.media.size) if is_an_image else 0)

    def copy(self, result: Any) -> _Decoded:
        if not isinstance(result.media, Image.Image):
            raise Unshareable("vLLM decodes to tensors")
        decoded = _Decoded(next(_serials), result)
        self.own_view = decoded.view()
        return decoded

    def restore(self, kept: _Decoded) -> Any:
        # Our digests are not proof against an attacker, so the bytes themselves must be equal.
        if kept.record.original_bytes != self._data:
            return self.compute()
        if self._budget:  # a decode charges this, so a hit must too
            self._budget.charge(memory_of(kept.record.media.size))
        return kept.view()


class _VideoDecode(SharedTask[Any]):
    def __init__(self, decode: Original, data: bytes, options: dict[str, Any]) -> None:
        self.hint = hint_of_bytes(data)
        self._decode = decode
        self._data = data
        self._options = options

    def key(self) -> Hashable:
        """A server's videos may come from anyone, so they get a hash that nobody can forge."""
        options = dict(self._options)
        loader: object = type(options.pop("video_loader"))
        options.pop("image_io", None)  # it serves only videos that come as lists of JPEGs
        return hashlib.sha256(self._data).digest(), loader, described(options)

    def run(self) -> Any:
        return self._decode()

    def size_of(self, result: Any) -> int:
        return size_of(result)

    def copy(self, result: Any) -> Any:
        return copy_of(result)

    def restore(self, kept: Any) -> Any:
        return copy_of(kept)


def _is_vllms_own(loader: type) -> bool:
    """Whether each of its methods was written in vLLM, and not put there by someone else."""
    classes = loader.__mro__[:-1]
    attributes = (value for kind in classes for value in vars(kind).values())
    homes = {_home_of(getattr(each, "__func__", each)) for each in attributes}
    return all(name.startswith("vllm.") for name in (*filter(None, homes), loader.__module__))


def _home_of(function: Any) -> str | None:
    """The module in which it was written, or None if it is no function."""
    module: str | None = getattr(function, "__globals__", {}).get("__name__")
    if module == "contextlib":  # it has been through `contextmanager`
        return _home_of(function.__wrapped__)
    return module
