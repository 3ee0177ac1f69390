"""Copy a result with all its types and attributes, so that nothing that can change is shared."""

import copy
import ctypes
import enum
import io
import mmap
import sys
from collections import UserDict
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from dataurl_cache._integrations.sharing.keys import Unshareable, is_tensor

T = TypeVar("T")

_UNCHANGING = (type(None), int, float, str, bytes, enum.Enum, np.generic)
_LARGE = 4 << 20
_libc = ctypes.CDLL(None)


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
        value = _on_huge_pages(sys.modules["torch"].empty_like(value)).copy_(value)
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
        whole = parts[0].new_empty((sum(map(len, parts)), *parts[0].shape[1:]))
        return sys.modules["torch"].cat(parts, out=_on_huge_pages(whole))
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


def _on_huge_pages(tensor: Any) -> Any:
    """Ask for huge pages, as numpy does, since filling new memory is mostly page faults."""
    if tensor.nbytes >= _LARGE and hasattr(mmap, "MADV_HUGEPAGE"):
        first_page = ctypes.c_void_p(tensor.data_ptr() // mmap.PAGESIZE * mmap.PAGESIZE)
        _libc.madvise(first_page, ctypes.c_size_t(tensor.nbytes), mmap.MADV_HUGEPAGE)
    return tensor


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
