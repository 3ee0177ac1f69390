"""Qwen's `fetch_image`, with which verl decodes and scales an image again for every sample."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from PIL import Image

from dataurl_cache._integrations import CannotPatch, replace_everywhere
from dataurl_cache._integrations.sharing import Sharer
from dataurl_cache._integrations.sharing.keys import (
    Unshareable,
    hint_of,
    key_of,
    key_of_file,
    pillows_switches,
)

_sharer = Sharer("qwen_vl_utils")


def patch(module: ModuleType) -> None:
    if (theirs := getattr(module, "fetch_image", None)) is None:
        raise CannotPatch("this version has no fetch_image.")

    def fetch_image(fetch: Callable[..., Any], ele: Any, *more: Any, **options: Any) -> Any:
        name = "image" if "image" in ele else "image_url"
        path = _path_in(source := ele.get(name))
        hint = hint_of(source) if isinstance(source, Image.Image) else hash(source)
        if not _sharer.expects_repeats([hint]):
            return fetch(ele, *more, **options)
        content = key_of_file(path) if path else key_of(source, pillows_switches())
        others = {key: value for key, value in ele.items() if key != name}
        limits = {key: value for key, value in vars(module).items() if _is_a_limit(key, value)}
        return _sharer.once(
            key_of(content, others, more, options, limits),
            lambda: fetch(ele, *more, **options),
            lambda: not path or key_of_file(path) == content,
        )

    replace_everywhere("fetch_image", theirs, _sharer.patched(fetch_image, theirs))


def _path_in(source: object) -> str | None:
    """None if the source is itself the image."""
    if isinstance(source, Image.Image):
        return None
    if type(source) is not str or source.startswith(("http://", "https://")):
        raise Unshareable
    return None if source.startswith("data:image") else source.removeprefix("file://")


def _is_a_limit(name: str, value: object) -> bool:
    """Trainers set such constants as `IMAGE_MAX_TOKEN_NUM`."""
    return name.isupper() and isinstance(value, int | float)
