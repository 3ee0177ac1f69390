"""torchcodec's decode of chosen frames. It is exact whoever has chosen them, and however.

ms-swift's readers and NeMo RL's loader for vLLM are code that we do not know, and both end here.
"""

import hashlib
import io
import os
import weakref
from collections.abc import Hashable
from typing import Any

from dataurl_cache.cache.computing import is_computing
from dataurl_cache.cache.interruptions import ignoring
from dataurl_cache.tools.run.patching import CannotPatch, Original, install
from dataurl_cache.tools.run.sharing import Unshareable
from dataurl_cache.tools.run.sharing.content_keys import hint_of_bytes, key_of
from dataurl_cache.tools.run.sharing.copies import copy_of, size_of
from dataurl_cache.tools.run.sharing.file_keys import NamedFile
from dataurl_cache.tools.run.sharing.tensors import is_tensor
from dataurl_cache.tools.run.sharing.work import SharedTask, Work

_PROGRAM = "torchcodec"
_DECODES = Work(_PROGRAM, "video decodes")
_PLAIN_OPTIONS = {"stream_index", "dimension_order", "num_ffmpeg_threads", "seek_mode", "device"}
_HAS_CHANGED = "a video has changed since its decoder was made, or is too new to tell"


class _InMemory:
    """A video that a decoder was given as bytes, or as a `BytesIO`."""

    def __init__(self, source: bytes | io.BytesIO) -> None:
        self._source = source
        self._data = self._data_now()

    def hint(self) -> Hashable:
        return hint_of_bytes(self._data)

    def check_unchanged(self) -> None:
        if self._data_now() != self._data:
            raise Unshareable(_HAS_CHANGED)

    def key(self) -> Hashable:
        """A server's videos may come from anyone, so they get a hash that nobody can forge."""
        return hashlib.sha256(self._data).digest()

    def _data_now(self) -> bytes:
        source = self._source
        if isinstance(source, bytes):
            return source
        if source.closed:
            raise Unshareable(_HAS_CHANGED)
        return source.getvalue()  # which makes no copy


class _OnDisk(NamedFile):
    """A video that a decoder has opened by its path."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._opened_with = self.trusted_stamp()

    def check_unchanged(self) -> None:
        if self._opened_with is None or self.trusted_stamp() != self._opened_with:
            raise Unshareable(_HAS_CHANGED)


_Video = _InMemory | _OnDisk
_opened = weakref.WeakKeyDictionary[Any, tuple[_Video, str]]()
"""Each decoder's video, and the key of its options."""


def patch(module: Any) -> None:
    decoder = getattr(module, "VideoDecoder", None)
    if not hasattr(decoder, "get_frames_at"):
        raise CannotPatch("this version has no VideoDecoder.get_frames_at.")
    install(_PROGRAM, decoder, "__init__", _open)
    install(_PROGRAM, decoder, "get_frames_at", _get_frames_at, only_if=_is_known)


def _open(original: Original, decoder: Any, source: Any, *more: Any, **options: Any) -> Any:
    _opened.pop(decoder, None)
    is_its_own = type(decoder).__module__.startswith("torchcodec.")
    if is_its_own and not more and options.keys() <= _PLAIN_OPTIONS and not is_computing():
        with ignoring(Unshareable):
            _opened[decoder] = _video_in(source), key_of(options)
    return original()


def _video_in(source: Any) -> _Video:
    if type(source) in (bytes, io.BytesIO):
        return _InMemory(source)
    if isinstance(source, str | os.PathLike):
        return _OnDisk(os.fsdecode(source))
    raise Unshareable


def _is_known(decoder: Any, indices: Any) -> bool:
    return decoder in _opened and (type(indices) is list or is_tensor(indices))


def _get_frames_at(original: Original, decoder: Any, indices: Any) -> Any:
    try:
        task = _Frames(original, *_opened[decoder], key_of(indices))
    except Unshareable:  # its file is gone, though the decoder may still read it
        return original()
    return _DECODES.share(task)


class _Frames(SharedTask[Any]):
    def __init__(self, decode: Original, video: _Video, options: str, indices: str) -> None:
        self.hint = video.hint(), indices
        self._decode = decode
        self._video = video
        self._request = options, indices

    def key(self) -> Hashable:
        key = self._video.key(), self._request
        self._video.check_unchanged()
        return key

    def run(self) -> Any:
        return self._decode()

    def size_of(self, result: Any) -> int:
        return size_of(result)

    def copy(self, result: Any) -> Any:
        """Frames on a GPU are refused by the copy."""
        self._video.check_unchanged()
        return copy_of(result)

    def restore(self, kept: Any) -> Any:
        return copy_of(kept)
