"""Images that are someone else's. This file imports nothing heavy, and not even Pillow."""

import copy
import os
import threading
from typing import TYPE_CHECKING

from dataurl_cache.cache.interruptions import raise_if_interruption

if TYPE_CHECKING:
    from PIL import Image

# Pillow decodes an image at its first use, which two threads must not do at once. Each image gets
# one of these locks, chosen by its `id`.
_loading: list[threading.RLock] = []


def _make_locks() -> None:
    _loading[:] = (threading.RLock() for _ in range(61))


_make_locks()
os.register_at_fork(after_in_child=_make_locks)


def load_borrowed(image: "Image.Image") -> None:
    """Decode the image. If that fails, its owner's next `load` fails alike.

    Left to itself, Pillow often succeeds at a second try, with a part of the picture.
    """
    with _loading[id(image) % len(_loading)]:
        try:
            image.load()
        except Exception as error:
            raise_if_interruption(error)
            failure = copy.copy(error)  # the copy has no traceback

            def fail_once() -> None:
                del vars(image)["load"]
                raise failure

            vars(image)["load"] = fail_once
            raise


def memory_of(size: tuple[int, int]) -> int:
    """The most bytes that Pillow takes for an image of this size. It pads RGB to four a pixel."""
    return 4 * size[0] * size[1]
