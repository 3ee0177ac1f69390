"""Copy a result with all its types and attributes, so that nothing that can change is shared."""

import copy
import enum
import io
import sys
from collections import UserDict
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from dataurl_cache._integrations.sharing.keys import Unshareable, is_tensor

T = TypeVar("T")

_UNCHANGING = (type(None), int, float, str, bytes, enum.Enum, np.generic)


def copy_of(result: T) -> T:
    value: Any = result
    if isinstance(value, _UNCHANGING):
        return result
    if type(value) in (list, tuple):
        value = type(value)(map(copy_of, value))
    elif type(value) is dict:
        value = {key: copy_of(item) for key, item in value.items()}
    elif type(value) is np.ndarray and value.dtype != object and min(value.strides, default=0) >= 0:
        value = value.copy(order="K")
    elif is_tensor(value):
        value = value.clone()
    elif isinstance(value, UserDict):  # as transformers' `BatchFeature` is
        value = _rebuilt(value, copy_of(vars(value)))
    elif isinstance(value, Image.Image):
        value = _copy_of_image(value)
    else:
        raise Unshareable
    return value  # type: ignore[no-any-return]


def joined(parts: list[Any], *, as_tensor: bool) -> Any:
    """Arrays or lists end to end, in new memory. A list of tensors becomes one if `as_tensor`."""
    if is_tensor(parts[0]):
        return sys.modules["torch"].cat(parts)
    if type(parts[0]) is np.ndarray:
        return np.concatenate(parts)
    if type(parts[0]) is not list:
        raise Unshareable
    items = [item for part in parts for item in part]
    return (
        sys.modules["torch"].stack(items) if as_tensor and is_tensor(items[0]) else copy_of(items)
    )


def size_of(value: Any) -> int:
    if isinstance(value, Image.Image):
        return 4 * value.width * value.height + size_of(vars(value))
    if isinstance(value, dict | UserDict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return sys.getsizeof(value) + sum(map(size_of, value))
    return int(getattr(value, "nbytes", 0)) or sys.getsizeof(value)


def _copy_of_image(image: Image.Image) -> Image.Image:
    """`Image.copy` would lose the class, the format and all else that its file's plugin has set.

    An image whose file is still open, so that it can seek to another frame, is unshareable.
    """
    attributes = vars(image).values()
    copies: dict[int, Any] = {id(each): each for each in attributes if _is_closed_file(each)}
    copies[id(image.im)] = image.im.copy()
    try:
        return _rebuilt(image, copy.deepcopy(vars(image), copies))
    except Exception:  # each kind of object has its own way to refuse
        raise Unshareable from None


def _is_closed_file(value: object) -> bool:
    return isinstance(value, io.IOBase) and value.closed


def _rebuilt(original: T, attributes: dict[str, Any]) -> T:
    rebuilt = object.__new__(type(original))
    vars(rebuilt).update(attributes)
    return rebuilt
