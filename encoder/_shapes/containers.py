"""The containers in which rows come, and copies of rows that can take URLs."""

import copy
import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from dataurl_cache._shapes.holders import place_of
from dataurl_cache._shapes.layouts import OTHER_MESSAGES, Slot
from dataurl_cache._shapes.peeking import LEAVES, items_of, own_dict_of
from dataurl_cache._sources import as_given


def check_container(rows: Any, *, in_place: bool = True) -> None:
    """Refuse what would come back unchanged, or without its images, and with no word of that."""
    if type(rows) is list and rows and type(rows[0]) is dict:
        return
    kind = type(rows).__name__
    if isinstance(rows, Mapping):
        raise TypeError("this takes several rows or messages; put a single one in a list")
    if isinstance(rows, Iterator):
        return
    firsts = [row for _ in range(2) for row in itertools.islice(rows, 1)]
    if len(firsts) < 2:
        return
    if type(firsts[0]) is not dict and all(map(_is_no_row, rows)):
        raise TypeError(
            f"this {kind} holds no rows. For bare images use encode_many, and for a DataFrame its "
            "to_dict('records')"
        )
    if in_place and firsts[0] is not firsts[1]:
        raise TypeError(
            f"a {kind} makes its rows anew each time, so it cannot be changed in place. Pass a "
            "list of them, or for Hugging Face's datasets use with_transform(encoder.encode_rows)"
        )


def rows_in_columns(columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    lengths = {len(each) if _is_column(each) else None for each in columns.values()}
    firsts = (
        next(iter(columns[key]), None)
        for key, *more in OTHER_MESSAGES
        if not more and key in columns
    )
    if len(lengths) > 1 or None in lengths or any(isinstance(each, Mapping) for each in firsts):
        raise TypeError(
            "encode_rows takes several rows, or a dict of columns of one length; "
            "put a single row in a list"
        )
    cells = [_cells_of(each) for each in columns.values()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True)]


def changed_columns(before: list[dict[str, Any]], after: list[dict[str, Any]]) -> dict[str, Any]:
    pairs = list(zip(before, after, strict=True))
    names = {name for old, new in pairs for name in old if old[name] is not new[name]}
    return {name: [row[name] for row in after] for name in names}


def copy_for(slots: Iterable[Slot], row: Any) -> Any:
    """A copy of the row that shares all with it but the containers on the way to these slots."""
    holders = {id(row), *(place_of(slot.holder, slot.key)[0] for slot in slots)}
    copies: dict[int, Any] = {}

    def copied(value: Any) -> Any:
        if id(value) not in copies:
            copies[id(value)] = value  # a cycle then ends here
            inner = ((key, item) for key, item in items_of(value) if type(item) not in LEAVES)
            changes = {key: new for key, item in inner if (new := copied(item)) is not item}
            if changes or id(value) in holders:
                copies[id(value)] = _with(changes, value)
        return copies[id(value)]

    return copied(row)


def _with(changes: dict[Any, Any], holder: Any) -> Any:
    if isinstance(holder, tuple):
        return tuple(changes.get(index, item) for index, item in enumerate(holder))
    new = copy.copy(holder)
    target = new if isinstance(new, list | np.ndarray) else own_dict_of(new)
    for key, item in changes.items():
        target[key] = item
    return new


def _is_no_row(value: object) -> bool:
    return not isinstance(value, Mapping) and as_given(value) is not None


def _is_column(value: object) -> bool:
    is_sized = isinstance(value, Collection) or hasattr(value, "shape")
    return (
        is_sized and not isinstance(value, str | bytes | Mapping) and getattr(value, "ndim", 1) > 0
    )


def _cells_of(column: Any) -> Any:
    return column.to_pylist() if hasattr(column, "to_pylist") else column
