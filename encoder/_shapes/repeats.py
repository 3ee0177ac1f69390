"""Tell which rows only repeat the one before, so that a prompt's rows are searched once."""

import gc
import itertools
from collections.abc import Iterator
from typing import Any

from dataurl_cache._shapes import GYM_MESSAGES
from dataurl_cache._shapes.strays import DEEPEST

_PLAIN = {dict, list, tuple, str, int, float, bool, type(None)}
_ROWS_AT_ONCE = 64
_MOST_VALUES_A_ROW = 1000  # larger rows, such as those with token ids, are searched one by one
_PARAMS = GYM_MESSAGES[0][0]
_SAME_NUMBERS = dict.fromkeys(("_rowidx", "_ng_task_index", "_ng_rollout_index"), 0)
"""NeMo RL and Gym number a prompt's rows under these keys."""


def runs_of_repeats(rows: list[Any]) -> Iterator[list[Any]]:
    """The rows in order, in groups that are equal in all that the search for strays looks at."""
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[start : start + _ROWS_AT_ONCE]
        views = [row | _SAME_NUMBERS for row in some if type(row) is dict]
        if views and _has_tools(views[0]):
            views = list(map(_without_tools, views))
        if len(views) == len(some) > 1 and _is_plain_data(views):
            for _, run in itertools.groupby(range(len(some)), views.__getitem__):
                yield [some[index] for index in run]
        else:
            yield from ([row] for row in some)


def _has_tools(view: dict[str, Any]) -> bool:
    return "tools" in view or (type(params := view.get(_PARAMS)) is dict and "tools" in params)


def _without_tools(view: dict[str, Any]) -> dict[str, Any]:
    """Tools' schemas are most of an agent's row, and are never searched."""
    if type(view.get("tools")) is list:
        view["tools"] = []
    if type(params := view.get(_PARAMS)) is dict and type(params.get("tools")) is list:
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
