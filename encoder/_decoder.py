"""The trainer's side: an image's pixels, decoded once however many rollouts ask for them."""

from collections.abc import Callable

from PIL import Image

from dataurl_cache._imaging.opening import check_pixel_limit, memory_of
from dataurl_cache._imaging.reading import pixels_in
from dataurl_cache._memo import Memo, Meter
from dataurl_cache._sources import Source
from dataurl_cache._stats import Counts
from dataurl_cache.cache.memory import Memory


class Decoder:
    """Each image that it returns is the caller's to change."""

    def __init__(self, name: str, memory: Memory, counts: Counts) -> None:
        self._name = name
        self._memo = Memo(name, memory)
        self._counts = counts

    def of_file(self, source: Source, recipe: str) -> Image.Image:
        content, digest, _ = source.read()
        assert isinstance(content, bytes)
        return self.of_content(digest, recipe, lambda: content)

    def of_content(self, digest: str, recipe: str, read: Callable[[], bytes]) -> Image.Image:
        with Meter(self._name) as meter:
            self._memo.wants(digest)
            image, is_new, is_shared = self._memo.once(
                (digest, recipe),
                lambda: meter.run(lambda: pixels_in(read())),
                lambda image: memory_of(image.size),
            )
            if not is_new:
                check_pixel_limit(image.width * image.height)
            self._counts.add({"decoded" if is_new else "decode_hits": 1})
            return image.copy() if is_shared else image
