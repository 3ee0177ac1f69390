"""A row of a dataset, whatever the form of its file, and what reading it has found."""

import json
import re
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from dataurl_cache._shapes.layouts import Slot
from dataurl_cache._sources.base import Source
from dataurl_cache._sources.encoded import DataUrl, Encoded
from dataurl_cache.tools.datasets.video_files import Video

Form = Literal["lines", "array", "paths", "table", "delimited", "tar", "keyed"]
MAX_ROW = 256 << 20
NOT_UTF8 = "not UTF-8 text, but perhaps Windows-1252; save the file as UTF-8"
UNREAD = "; the rest of the file was not read"


class Line(NamedTuple):
    """A line of a text file, counted from 1."""

    number: int
    text: str


class Row(NamedTuple):
    """A row that has been parsed."""

    line: int
    """Counted from 1. In a table, this is the row's number."""
    value: object
    """A dict, or a string that is a path."""
    form: Form
    size: int
    original: Any
    """Its text, or its place in a table, so that it can be written again exactly."""
    key: str | None = None
    """Its key, if the file is one object of rows."""


class BadRow(NamedTuple):
    """A row that could not be parsed. If it `is_last`, the rest of the file was not read."""

    line: int
    error: str
    is_last: bool = False


@dataclass(slots=True)
class Number:
    """JSON text that stays as it was written, so that no number is too long, or is changed."""

    text: str


DECODER = json.JSONDecoder(parse_int=Number, parse_float=Number, parse_constant=Number)
"""For rows that will be written again."""


class _QuickDecoder(json.JSONDecoder):
    def raw_decode(self, s: str, idx: int = 0) -> tuple[Any, int]:
        try:
            return super().raw_decode(s, idx)
        except ValueError:  # a number may just be too long for `int`
            return DECODER.raw_decode(s, idx)


QUICK_DECODER = _QuickDecoder()
"""For rows that are only searched. On lists of numbers it is many times quicker."""


def is_not_utf8(text: str) -> bool:
    return not text.isascii() and bool(re.search("[\udc80-\udcff]", text))


def too_long() -> str:
    return f"the row is over the limit of {MAX_ROW >> 20} MiB"


def to_json(value: object, *, ascii_only: bool = False) -> str:
    """One line of JSON for a row's value. A `TypeError` names what JSON cannot hold."""
    if isinstance(value, dict):
        items = (
            f"{to_json(key, ascii_only=ascii_only)}: {to_json(item, ascii_only=ascii_only)}"
            for key, item in value.items()
        )
        return f"{{{', '.join(items)}}}"
    if isinstance(value, list):
        return f"[{', '.join(to_json(item, ascii_only=ascii_only) for item in value)}]"
    if isinstance(value, Number):
        return value.text
    return json.dumps(value, ensure_ascii=ascii_only)


class Finding(NamedTuple):
    """A skipped image or a warning, with its place in the row."""

    where: str
    reason: str


@dataclass(slots=True)
class Item:
    """A row of a dataset, an image on its own, or a fault in the input."""

    file: str
    line: int | None = None
    row: Row | None = None
    error: str | None = None
    is_fatal: bool = False
    """Whether the fault has kept us from reading the whole input."""
    sources: list[Source | Encoded] = field(default_factory=list)
    new: list[Source | Encoded] = field(default_factory=list)
    """The sources that no earlier item had."""
    slots: list[Slot] = field(default_factory=list)
    """Where each of `sources` stands in the row."""
    inline: list[DataUrl] = field(default_factory=list)
    """The data URLs that the row holds already."""
    remote: int = 0
    """The number of its http(s) URLs that are not fetched, and so not checked."""
    view: dict[str, Any] = field(default_factory=dict)
    """The row as it was searched."""
    all_slots: list[Slot] = field(default_factory=list)
    """Where each image stands in `view`, whether it is a source, a data URL or remote."""
    videos: list[Video] = field(default_factory=list)
    new_videos: list[Video] = field(default_factory=list)
    unreachable_videos: int = 0
    skipped: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)
    """What a trainer or a server is likely to refuse."""
    remark: str | None = None
    """What is worth saying about a file, but is no fault."""
