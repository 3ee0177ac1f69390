"""`Encoder.decode`, as a task whose result can be reused."""

from collections.abc import Callable, Hashable

from PIL import Image

from dataurl_cache._imaging.borrowed import memory_of
from dataurl_cache._imaging.opening import check_pixel_limit
from dataurl_cache._stats import Counts
from dataurl_cache.cache.computing import timed
from dataurl_cache.cache.reuse import Task


class Decoding(Task[Image.Image]):
    """`identity` tells this image, and this way to read it, from all others."""

    def __init__(
        self, identity: Hashable, decode: Callable[[], Image.Image], counts: Counts
    ) -> None:
        self.hint = identity
        self._decode = decode
        self._counts = counts

    def key(self) -> Hashable:
        return self.hint

    def compute(self) -> Image.Image:
        image, nanoseconds = timed(self._decode)
        self._counts.add({"decoded": 1, "decode_cpu_seconds": nanoseconds / 1e9})
        return image

    def size_of(self, result: Image.Image) -> int:
        return memory_of(result.size)

    def keep(self, result: Image.Image) -> Image.Image:
        return result.copy()

    def hand_out(self, kept: Image.Image) -> Image.Image:
        check_pixel_limit(kept.width * kept.height)
        self._counts.add({"decode_hits": 1})
        return kept.copy()
