"""`qwen_vl_utils.fetch_video`, with which verl decodes and resizes a video for every sample.

ms-swift wraps this module's readers in code that replaces the path in the caller's dict by an open
file. A hit could not repeat that, so there the decoder and the resize are shared instead.
"""

import sys
from collections.abc import Hashable
from typing import Any

from dataurl_cache.cache.computing import is_computing
from dataurl_cache.tools.run.patching import CannotPatch, Original, install
from dataurl_cache.tools.run.sharing import Unshareable
from dataurl_cache.tools.run.sharing.calls import Call
from dataurl_cache.tools.run.sharing.code import code_of
from dataurl_cache.tools.run.sharing.content_keys import key_of
from dataurl_cache.tools.run.sharing.tensors import is_tensor
from dataurl_cache.tools.run.sharing.work import Work

_PROGRAM = "qwen_vl_utils"
_VIDEOS = Work(_PROGRAM, "videos")
_RESIZES = Work(_PROGRAM, "video resizes")


def patch(module: Any) -> None:
    if not hasattr(module, "fetch_video") or not hasattr(module, "get_video_reader_backend"):
        raise CannotPatch("this version has no fetch_video that we know.")
    install(_PROGRAM, module, "fetch_video", _fetch_video, only_if=_names_a_file)
    functional = sys.modules["torchvision.transforms.functional"]
    theirs = functional.resize
    install(_PROGRAM, functional, "resize", _resize, only_if=_is_a_video)
    # TorchScript calls this to get the function that it is to compile.
    functional.resize.__prepare_scriptable__ = lambda: theirs


def _names_a_file(ele: Any, *more: Any, **options: Any) -> bool:
    """A list of frames is decoded by Pillow, and is shared there."""
    return type(ele) is dict and type(ele["video"]) is str and not is_computing()


def _fetch_video(original: Original, ele: dict[str, Any], *more: Any, **options: Any) -> Any:
    def conditions() -> Hashable:
        """The key of the code covers the module's constants, which trainers change."""
        backend = original.function.__globals__["get_video_reader_backend"]()
        settings = {name: value for name, value in ele.items() if name != "video"}
        return code_of(original.function).known(), backend, key_of(settings, more, options)

    call = Call(original, ele["video"].removeprefix("file://"), conditions, (ele, more, options))
    try:
        # A decode takes seconds, so here the code is checked first. If it is unknown, the call must
        # not count as ours, or the steps inside it would not be shared either.
        conditions()
        call.find_hints()
    except Unshareable:
        return original()
    return _VIDEOS.share(call)


def _is_a_video(img: Any, *more: Any, **options: Any) -> bool:
    return not is_computing() and is_tensor(img) and img.ndim == 4 and img.element_size() == 1


def _resize(original: Original, img: Any, *more: Any, **options: Any) -> Any:
    def conditions() -> Hashable:
        return code_of(original.function).known(), key_of(more, options)

    call = Call(original, img, conditions, (more, options))
    call.find_hints()
    return _RESIZES.share(call)
