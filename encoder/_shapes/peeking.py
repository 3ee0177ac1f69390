"""Look into a payload without running any code of its objects, which may be lazy, or closed.

Even `isinstance` can run a proxy's code, so only an object's true type is asked here.
"""

import dataclasses
from collections import UserDict
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

import numpy as np
from PIL import Image

LEAVES = {str, bytes, bytearray, memoryview, int, float, bool, type(None)}
_OPAQUE = object()


def items_of(holder: Any) -> Iterable[tuple[Any, Any]]:
    """The keys and values of a container. Anything else has none."""
    kind = type(holder)
    for base in (list, tuple):
        if issubclass(kind, base):
            return enumerate(base.__iter__(holder))
    if kind is np.ndarray:
        return enumerate(holder) if holder.ndim == 1 and holder.dtype.kind in "OU" else ()
    return dict.items(own_dict_of(holder))


def own_dict_of(holder: Any) -> dict[Any, Any]:
    """The dict in which a mapping, a pydantic model or a dataclass keeps its values."""
    if issubclass(kind := type(holder), dict):
        return holder  # type: ignore[no-any-return]
    is_mapping = issubclass(kind, UserDict)
    if not (is_mapping or hasattr(kind, "model_fields_set") or dataclasses.is_dataclass(kind)):
        return {}
    attributes = object.__getattribute__(holder, "__dict__") if kind.__dictoffset__ else {}
    return own_dict_of(attributes.get("data")) if is_mapping else attributes


def plain(value: Any, depth: int = 3) -> Any:
    """The value in plain types, which any code may touch. What has no such form is left blank."""
    kind = type(value)
    if kind in LEAVES or kind is np.ndarray or issubclass(kind, Image.Image):
        return value
    if issubclass(kind, str):
        return str.__str__(value)
    if issubclass(kind, PurePath):
        return PurePath.__str__(value)
    if depth and issubclass(kind, dict):
        return {key: plain(item, depth - 1) for key, item in dict.items(value) if type(key) is str}
    return _OPAQUE
