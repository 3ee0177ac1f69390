"""Patch Pillow's decode and `resize`, and load the code that shares them only once that may pay.

Nearly every program imports Pillow, and most never meet an image twice. So a small image goes
straight to Pillow, and so does every image until a large one seems to have come again.
"""

import sys

from dataurl_cache_patching import CannotPatch, tell

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Hashable
    from typing import Any

_LEAST_PIXELS = 256 * 256  # below this, a look-up would cost much of what a hit saves
_MOST_TRAITS = 4096
_SHARING = "dataurl_cache.tools.run.programs.pillow"

_traits = set()  # type: set[Hashable]


def patch(module: "Any") -> None:
    if module.__name__ == "PIL.Image":
        private = hasattr(module, "_getdecoder") and hasattr(module.Image, "_new")
        if not private or "_im" not in vars(module.Image()):
            raise CannotPatch("this version is not as we know it. Use Pillow 11 or later.")
        module.Image.resize = _sharing_later("resize", module.Image.resize, _trait_of_resize)
    elif module.__name__ == "PIL.ImageFile":
        module.ImageFile.load = _sharing_later("load", module.ImageFile.load, _trait_of_load)
    elif hasattr(getattr(module, "_webp", None), "WebPAnimDecoder"):
        theirs = module._webp.WebPAnimDecoder
        module._webp.WebPAnimDecoder = _sharing_later("open_webp", theirs, _trait_of_webp)


def _sharing_later(
    name: str, theirs: "Callable[..., Any]", trait_of: "Callable[..., Hashable]"
) -> "Callable[..., Any]":
    """`trait_of` gives what a repeat of a call would have too, or None if the call is too small."""
    import functools

    shared = []  # type: list[Callable[..., Any]]

    @functools.wraps(theirs)
    def patched(*arguments: "Any", **options: "Any") -> "Any":
        try:
            trait = trait_of(*arguments, **options)
        except Exception:  # Pillow has its own error for such a call
            trait = None
        if trait is None:
            return theirs(*arguments, **options)
        if not shared and _may_pay((name, trait)):
            shared.append(_load(name, theirs))
        return (shared[0] if shared else theirs)(*arguments, **options)

    return patched


def _may_pay(trait: "Hashable") -> bool:
    if trait in _traits or "dataurl_cache.tools.run.programs" in sys.modules:
        return True
    if len(_traits) == _MOST_TRAITS:
        _traits.clear()
    _traits.add(trait)
    return False


def _load(name: str, theirs: "Callable[..., Any]") -> "Any":
    """This happens in the middle of the job, so not even `--require` makes a failure an error."""
    try:
        return __import__(_SHARING, fromlist=["shared"]).shared(name, theirs)
    except Exception as error:
        tell("Pillow is NOT patched, because " + str(error), once=_SHARING)
        return theirs


def _trait_of_load(image: "Any") -> "Hashable":
    if not image.tile or image.width * image.height < _LEAST_PIXELS:
        return None
    if image.format not in ("PNG", "JPEG") or type(image.fp).__module__ != "_io":
        return None
    position, length = image.fp.tell(), image.fp.seek(0, 2)
    image.fp.seek(position)
    return image.size, length


def _trait_of_resize(image: "Any", size: "Any", *more: "Any", **options: "Any") -> "Hashable":
    pixels = max(image.width * image.height, size[0] * size[1])
    return (image.size, int(size[0]), int(size[1])) if pixels >= _LEAST_PIXELS else None


def _trait_of_webp(data: bytes) -> "Hashable":
    """Its size in pixels is not known yet, but a small file is quick to decode."""
    return len(data) if len(data) >= _LEAST_PIXELS // 16 else None
