"""The trainer's side: an image's pixels, decoded once however many rollouts ask for them."""

from collections import OrderedDict
from collections.abc import Callable

from PIL import Image

from dataurl_cache._imaging.opening import check_pixel_limit
from dataurl_cache._imaging.reading import file_in, pixels_in
from dataurl_cache._sources import InlineSource, ReferenceSource, Source
from dataurl_cache.cache.memory import Memory

_MOST_SEEN = 4096


class Decoder:
    """`count` is told of each image, as "decoded" or as one of the "decode_hits"."""

    def __init__(self, memory: Memory, count: Callable[[str], None]) -> None:
        self._memory = memory
        self._count = count
        self._seen = OrderedDict[object, None]()

    def decode(self, source: Source, recipe: str) -> Image.Image:
        """The pixels of a URL, a reference or a file, as an image that the caller may change."""
        if isinstance(source, InlineSource):
            url = source.url
            return self._pixels(("pixels", source.identity, recipe), lambda: file_in(url))
        if isinstance(source, ReferenceSource):
            return self._pixels(("pixels", source.digest, recipe), source.read_bytes)
        # Many trainers read each file only once an epoch. Holding on to its pixels would make that
        # slower than Pillow is, so they are kept only from the second time.
        content, digest, _ = source.read()
        assert isinstance(content, bytes)
        key = "pixels", digest, recipe
        is_repeat = key in self._seen
        self._seen[key] = None
        if len(self._seen) > _MOST_SEEN:
            self._seen.popitem(last=False)
        return self._pixels(key, lambda: content, keep=is_repeat)

    def _pixels(self, key: object, read: Callable[[], bytes], *, keep: bool = True) -> Image.Image:
        outcome = "decode_hits"

        def find_or_decode() -> tuple[Image.Image, bool]:
            nonlocal outcome
            if image := self._memory.get(key):
                check_pixel_limit(image.width * image.height)
                return image, True
            outcome, image = "decoded", pixels_in(read())
            self._memory.note_repeat(key)
            size = 4 * image.width * image.height  # Pillow pads each RGB pixel
            return image, keep and self._memory.put(key, image, size)

        (image, is_kept), is_shared = self._memory.share(key, find_or_decode)
        self._count(outcome)
        return image.copy() if is_kept or is_shared else image
