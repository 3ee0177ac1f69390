"""Look into a payload without running any code of its objects, which may be lazy, or closed.

Even `isinstance` can run a proxy's code, so only an object's true type is asked here.
"""

import dataclasses
import gc
import itertools
from collections import UserDict
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Any

import numpy as np
from PIL import Image

from dataurl_cache._shapes.layouts import GYM_MESSAGES

LEAVES = {str, bytes, bytearray, memoryview, int, float, bool, type(None)}
_OPAQUE = object()
DEEPEST = 100
_PLAIN = {dict, list, tuple, str, int, float, bool, type(None)}
_ROWS_AT_ONCE = 64
_MOST_VALUES_A_ROW = 1000  # larger rows, such as those with token ids, are searched one by one
_PARAMS = GYM_MESSAGES[0][0]
_SAME_NUMBERS = dict.fromkeys(("_rowidx", "_ng_task_index", "_ng_rollout_index"), 0)
"""NeMo RL and Gym number a prompt's rows under these keys."""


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
    kind = type(holder)
    if issubclass(kind, dict):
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


def runs_of_repeats(rows: list[Any]) -> Iterator[tuple[Any, int]]:
    """The first row and the length of each run of rows that the search would find equal.

    So the rows of one prompt are searched only once.
    """
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[start : start + _ROWS_AT_ONCE]
        if len(some) > 1 and {*map(type, some)} == {dict} and _is_plain_data(views := _views(some)):
            first = 0
            for _, run in itertools.groupby(views):
                length = len([*run])
                yield some[first], length
                first += length
        else:
            yield from ((row, 1) for row in some)


def _views(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The rows without what differs between those of one prompt, or is never searched."""
    has_tools = _has_tools(rows[0])
    if not has_tools and _SAME_NUMBERS.keys().isdisjoint(rows[0]):
        return rows
    views = [row | _SAME_NUMBERS for row in rows]
    return list(map(_without_tools, views)) if has_tools else views


def _has_tools(view: dict[str, Any]) -> bool:
    return "tools" in view or (type(params := view.get(_PARAMS)) is dict and "tools" in params)


def _without_tools(view: dict[str, Any]) -> dict[str, Any]:
    """Tools' schemas are most of an agent's row, and are never searched."""
    if type(view.get("tools")) is list:
        view["tools"] = []
    params = view.get(_PARAMS)
    if type(params) is dict and type(params.get("tools")) is list:
        view[_PARAMS] = params | {"tools": []}
    return view


def _is_plain_data(values: list[Any]) -> bool:
    """Only such data can be compared without running any code of its own.

    `get_referents` lists what a whole level of containers holds, in one call.
    """
    allowance = _MOST_VALUES_A_ROW * len(values)
    for _ in range(DEEPEST):
        if not (values := gc.get_referents(*values)):
            return True
        allowance -= len(values)
        if allowance < 0 or not _PLAIN.issuperset(map(type, values)):
            break
    return False
