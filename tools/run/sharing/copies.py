"""Copy a result with all its types and attributes, so that nothing that can change is shared."""

import ctypes
import dataclasses
import enum
import sys
from collections import Counter, UserDict
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from dataurl_cache.tools.run.sharing import Unshareable, tensors

T = TypeVar("T")

_UNCHANGING = (type(None), int, float, str, bytes, enum.Enum, np.generic)
_IS_A_VIEW = "its result is a view of its input"


class _Argument(NamedTuple):
    """Stands, in a kept result, for an object that the caller passed in and got back."""

    number: int


class Arguments:
    """The objects that a call was given, and that its result may hold or be a view of."""

    def __init__(self, *arguments: object) -> None:
        self._objects = list(_changeable_in(arguments))

    def copy_to_keep(self, result: object) -> Any:
        self.refuse_views_in(result)
        times_given = Counter(map(id, self._objects))
        stand_ins = {id(each): _Argument(number) for number, each in enumerate(self._objects)}
        if any(times_given[id(each)] > 1 for each in _changeable_in(result)):
            raise Unshareable("its result holds an object that it was given twice")
        return _Copier(stand_ins, []).copy(result)

    def copy_to_hand_out(self, kept: Any) -> Any:
        return _Copier({}, self._objects).copy(kept)

    def refuse_views_in(self, result: object) -> None:
        """A write to such a view would have to reach the caller's own array."""
        given = list(filter(None, map(_addresses_of, self._objects)))
        returned = map(_addresses_of, _changeable_in(result)) if given else ()
        for ours in filter(None, returned):
            if any(ours.start < theirs.stop and theirs.start < ours.stop for theirs in given):
                raise Unshareable(_IS_A_VIEW)


def copy_of(value: T) -> T:
    return _Copier({}, []).copy(value)  # type: ignore[no-any-return]


def size_of(value: Any) -> int:
    """About the bytes that a copy would take."""
    if isinstance(value, np.ndarray):
        return len(_addresses_of(value))
    if hasattr(value, "untyped_storage"):
        return int(value.nbytes)
    return sys.getsizeof(value) + sum(map(size_of, _members_of(value)))


def with_values(result: T, values: dict[str, Any]) -> T:
    """A `BatchFeature` like `result`, that holds `values`."""
    rebuilt = object.__new__(type(result))
    vars(rebuilt).update(vars(result), data=values)
    return rebuilt


class _Copier:
    """Makes one deep copy. What the original holds twice, the copy holds twice too."""

    def __init__(self, replacements: dict[int, Any], arguments: list[Any]) -> None:
        self._copies = replacements  # by the `id` of the original
        self._arguments = arguments
        self._storages: dict[range, Any] = {}

    def copy(self, value: Any) -> Any:
        if isinstance(value, _UNCHANGING):
            return value
        if type(value) is _Argument:
            return self._arguments[value.number]
        if id(value) not in self._copies:
            self._copies[id(value)] = self._new_copy(value)
        return self._copies[id(value)]

    def _new_copy(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self.copy, value))
        if type(value) is dict:
            return {key: self.copy(item) for key, item in value.items()}
        if type(value) is np.ndarray:
            return _copy_array(value)
        if tensors.is_tensor(value):
            return tensors.copy_tensor(value, self._storages)
        if _is_a_record(value):
            record = object.__new__(type(value))
            vars(record).update({name: self.copy(item) for name, item in vars(value).items()})
            return record
        raise Unshareable(f"its result holds a {type(value).__name__}, which we cannot copy")


def _copy_array(array: Any) -> Any:
    """It has the same strides and flags. Only an array that owns its memory can be resized."""
    if array.dtype.hasobject or min(array.strides, default=0) < 0:
        raise Unshareable("its result holds an array that we cannot copy")
    if array.flags.owndata:
        copy = array.copy(order="K")
    else:
        addresses = _addresses_of(array)
        memory = np.empty(len(addresses), np.uint8)
        ctypes.memmove(memory.ctypes.data, addresses.start, len(addresses))
        copy = np.ndarray(array.shape, array.dtype, memory, strides=array.strides)
    copy.flags.writeable = array.flags.writeable
    return copy


def _addresses_of(value: Any) -> range:
    """The memory that holds the values of an array or a tensor. It is empty for anything else."""
    if tensors.is_tensor(value):
        return tensors.addresses_of(value)
    if not isinstance(value, np.ndarray) or not value.size:
        return range(0)
    axes = zip(value.shape, value.strides, strict=True)
    extents = [(length - 1) * stride for length, stride in axes]
    start = value.__array_interface__["data"][0] + sum(min(each, 0) for each in extents)
    return range(start, start + sum(map(abs, extents)) + value.itemsize)


def _changeable_in(value: object) -> Iterator[Any]:
    """Each object in it that can be changed, in an order that is the same for equal values."""
    if not isinstance(value, _UNCHANGING):
        if type(value) is not tuple:
            yield value
        for member in _members_of(value):
            yield from _changeable_in(member)


def _members_of(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, dict):
        return value.values()
    return vars(value).values() if _is_a_record(value) else ()


def _is_a_record(value: object) -> bool:
    """Whether its attributes are all that it holds, as in transformers' `BatchFeature`."""
    has_fields = dataclasses.is_dataclass(type(value)) and hasattr(value, "__dict__")
    return has_fields or isinstance(value, UserDict)
