"""Copy a result with all its types and attributes, so that nothing that can change is shared."""

import enum
import sys
from collections import UserDict
from typing import Any, TypeVar

import numpy as np

from dataurl_cache.tools.run.sharing import Unshareable
from dataurl_cache.tools.run.sharing.content_keys import is_tensor

T = TypeVar("T")

_UNCHANGING = (type(None), int, float, str, bytes, enum.Enum, np.generic)
_LEAST_LAZY = 1 << 20  # bytes; a smaller tensor is copied about as quickly


def to_keep(result: T, *, may_be_a_view: bool) -> T:
    """A copy that no change to `result` reaches, nor one to an array that it may be a view of."""

    def copy_tensor(tensor: Any) -> Any:
        storage = tensor.untyped_storage()
        is_torchs_own = storage.resizable() and storage.nbytes() == tensor.nbytes
        # The first lazy clone of a tensor changes it, which two threads must not do at once.
        return _lazy_clone(tensor if is_torchs_own and not may_be_a_view else tensor.clone())

    return _copy(result, copy_tensor)


def to_hand_out(kept: T) -> T:
    """A caller's own copy of what `to_keep` gave. A tensor is copied only once it is written to."""
    return _copy(kept, _lazy_clone)


def size_of(value: Any) -> int:
    if isinstance(value, dict | UserDict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return sys.getsizeof(value) + sum(map(size_of, value))
    return int(getattr(value, "nbytes", 0)) or sys.getsizeof(value)


def with_values(result: T, values: dict[str, Any]) -> T:
    """A `BatchFeature` like `result`, that holds `values`."""
    rebuilt = object.__new__(type(result))
    vars(rebuilt).update(vars(result), data=values)
    return rebuilt


def _copy(result: T, copy_tensor: Any) -> T:
    value: Any = result
    if isinstance(value, _UNCHANGING):
        return result
    if type(value) in (list, tuple):
        value = type(value)(_copy(item, copy_tensor) for item in value)
    elif type(value) is dict:
        value = {key: _copy(item, copy_tensor) for key, item in value.items()}
    elif type(value) is np.ndarray and value.dtype != object and min(value.strides, default=0) >= 0:
        value = value.copy(order="K")
    elif is_tensor(value):
        value = copy_tensor(value)
    elif isinstance(value, UserDict):  # transformers' `BatchFeature` is one
        value = with_values(value, value.data)
        vars(value).update(_copy(vars(value), copy_tensor))
    else:
        raise Unshareable(f"its result holds a {type(value).__name__}, which we cannot copy")
    return value  # type: ignore[no-any-return]


def _lazy_clone(tensor: Any) -> Any:
    lazy_clone = getattr(sys.modules["torch"], "_lazy_clone", None)
    return lazy_clone(tensor) if lazy_clone and tensor.nbytes >= _LEAST_LAZY else tensor.clone()
