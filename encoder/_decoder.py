"""The trainer's side: an image's pixels, decoded once however many rollouts ask for them."""

from collections.abc import Callable

from PIL import Image

from dataurl_cache._imaging.opening import check_pixel_limit
from dataurl_cache._imaging.reading import pixels_in
from dataurl_cache._memory import Admission
from dataurl_cache._sources import Source
from dataurl_cache._stats import Counts
from dataurl_cache.cache.memory import Memory

_PIXEL_BYTES = 4  # Pillow pads RGB


class Decoder:
    """Each image that it returns is the caller's to change."""

    def __init__(self, memory: Memory, counts: Counts) -> None:
        self._memory = memory
        self._counts = counts
        self._files = Admission(credit=64)

    def of_file(self, source: Source, recipe: str) -> Image.Image:
        """Pixels are kept only while repeats are seen, since many trainers read a file once."""
        content, digest, _ = source.read()
        assert isinstance(content, bytes)
        return self.of_content(digest, recipe, lambda: content, keep=self._files.admits(digest))

    def of_content(
        self, digest: str, recipe: str, read: Callable[[], bytes], *, keep: bool = True
    ) -> Image.Image:
        image, is_new, is_shared = self._memory.find_or_make(
            ("pixels", digest, recipe),
            lambda: pixels_in(read()),
            lambda image: _PIXEL_BYTES * image.width * image.height if keep else None,
        )
        if not is_new:
            check_pixel_limit(image.width * image.height)
        self._counts.add({"decoded" if is_new else "decode_hits": 1})
        return image.copy() if is_shared else image
