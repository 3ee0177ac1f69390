"""The usual kind of task: a call that makes arrays or tensors of images, videos or their paths."""

import sys
import warnings
from collections.abc import Callable, Hashable
from types import SimpleNamespace
from typing import Any

from PIL import Image

from dataurl_cache._imaging.recipe import switches_now
from dataurl_cache.cache.interruptions import ignoring
from dataurl_cache.tools.run.sharing import Unshareable
from dataurl_cache.tools.run.sharing.content_keys import hint_of, key_of
from dataurl_cache.tools.run.sharing.copies import Arguments, size_of
from dataurl_cache.tools.run.sharing.file_keys import NamedFile
from dataurl_cache.tools.run.sharing.work import SharedTask


class Call(SharedTask[Any]):
    """A call whose result depends on nothing but its `media` and what `conditions` describes.

    `media` is an image, a video or a path, or lists of them. `others` are the other arguments.
    A hit cannot repeat what a call does besides giving its result. So a result is kept only if the
    call gave no warning, and left its arguments and its conditions as they were.
    """

    hint: tuple[Hashable, ...]

    def __init__(
        self,
        run: Callable[[], Any],
        media: Any,
        conditions: Callable[[], Hashable],
        others: object = None,
    ) -> None:
        self.media = media
        self.items = flattened(media)
        self.images = len(self.items)
        self._run = run
        self._conditions = conditions
        self._others = others
        self._files = {each: NamedFile(each) for each in self.items if type(each) is str}
        self._key: Hashable = None
        self._warnings: list[object] = []

    def find_hints(self) -> list[Hashable]:
        """Set the call's hint, and return that of each item. PIL images must have been loaded."""
        distinct = {id(each): each for each in self.items}
        by_id = {identity: self._hint_of(item) for identity, item in distinct.items()}
        hints = [by_id[id(each)] for each in self.items]
        self.hint = tuple(hints)
        return hints

    def key(self) -> Hashable:
        if self._key is None:
            self._key = self._describe()
        return self._key

    def run(self) -> Any:
        if self._key is None:  # the result will not be kept
            return self._run()
        # This filter matches no warning. It is only asked about each, before the job's own are.
        listener: Any = ("ignore", SimpleNamespace(match=self._warnings.append), Warning, None, 0)
        filters: Any = warnings.filters
        try:
            filters.insert(0, listener)
            return self._run()
        finally:
            with ignoring(ValueError):  # the job has reset its filters
                filters.remove(listener)

    def size_of(self, result: Any) -> int:
        return size_of(result)

    def copy(self, result: Any) -> Any:
        self._check_that_nothing_else_happened()
        return Arguments(self.media, self._others).copy_to_keep(result)

    def restore(self, kept: Any) -> Any:
        return Arguments(self.media, self._others).copy_to_hand_out(kept)

    def _check_that_nothing_else_happened(self) -> None:
        if self._warnings:
            raise Unshareable("the call gives a warning")
        if self._describe() != self._key:
            raise Unshareable("the call changes its arguments, or its input changed meanwhile")

    def _describe(self) -> Hashable:
        return self._conditions(), _state_of_the_process(), self._key_of(self.media, {})

    def _key_of(self, media: Any, known: dict[int, Hashable]) -> Hashable:
        """`known` has the keys so far, by `id`, since a batch often holds one object many times."""
        if type(media) in (list, tuple):
            return type(media), *(self._key_of(each, known) for each in media)
        if id(media) not in known:
            is_path = type(media) is str
            known[id(media)] = self._files[media].key() if is_path else key_of(media)
        return known[id(media)]

    def _hint_of(self, item: Any) -> Hashable:
        return self._files[item].hint() if type(item) is str else hint_of(item)


def flattened(media: Any) -> list[Any]:
    if type(media) not in (list, tuple):
        return [media]
    return [item for each in media for item in flattened(each)]


def _state_of_the_process() -> Hashable:
    """The switches of Python, Pillow and torch that may change what a call gives.

    Python shows a warning only once under one set of filters, so a silent call proves no more.
    """
    filters: Any = warnings.filters
    the_jobs_filters = tuple(each for each in filters if type(each[1]) is not SimpleNamespace)
    state: tuple[Any, ...] = the_jobs_filters, switches_now(), Image.MAX_IMAGE_PIXELS
    torch = sys.modules.get("torch")
    if torch is None:
        return state
    if torch.overrides.has_torch_function_unary(state):
        raise Unshareable("a mode of torch's, such as a default device, is active")
    autocast = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
    return *state, torch.get_default_dtype(), torch.get_num_threads(), autocast
