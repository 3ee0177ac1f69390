"""Hugging Face's `datasets`, which decodes an image again each time that its row is read."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from dataurl_cache._integrations import CannotPatch
from dataurl_cache._integrations.sharing import Sharer
from dataurl_cache._integrations.sharing.keys import (
    Unshareable,
    key_of,
    key_of_file,
    pillows_switches,
)

_sharer = Sharer("datasets")


def patch(module: ModuleType) -> None:
    feature: Any = getattr(module, "Image", None)
    if not hasattr(feature, "decode_example"):
        raise CannotPatch("this version has no Image.decode_example.")
    feature.decode_example = _sharer.patched(_decode_example, feature.decode_example)


def _decode_example(
    decode: Callable[..., Any], feature: Any, value: Any, *more: Any, **options: Any
) -> Any:
    """The other arguments are tokens for remote files, and those go to the original."""
    if type(value) is not dict:
        raise Unshareable
    path = value.get("path") if value.get("bytes") is None else None
    if path is not None and (type(path) is not str or "://" in path):
        raise Unshareable
    cell = key_of(value, feature, pillows_switches())
    if not _sharer.expects_repeats([cell]):
        return decode(feature, value, *more, **options)
    content = path and key_of_file(path)
    return _sharer.once(
        (cell, content),
        lambda: decode(feature, value, *more, **options),
        lambda: not path or key_of_file(path) == content,
    )
