"""From an input, be it a dataset, a folder or an image, to the images that it refers to."""

import functools
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

from PIL import Image

from dataurl_cache._shapes import COLUMNS, Slot, field_slots, is_gym_row, row_slots
from dataurl_cache._shapes.holders import place_of
from dataurl_cache._shapes.strays import DEEPEST, ELSEWHERE, Finder, TooDeep
from dataurl_cache._sources import (
    BytesSource,
    FileSource,
    InlineSource,
    Resolver,
    Source,
    is_data_url,
)
from dataurl_cache._sources.looks import BASE64_START, has_image_extension
from dataurl_cache.tools.datasets import formats
from dataurl_cache.tools.datasets.archives import images_in_tar, starts_like_a_tar
from dataurl_cache.tools.datasets.delimited import image_columns
from dataurl_cache.tools.datasets.folders import files_under
from dataurl_cache.tools.datasets.rows import DECODER, QUICK_DECODER, BadRow, Row
from dataurl_cache.tools.datasets.streams import READ_ERRORS, STDIN, open_text
from dataurl_cache.tools.datasets.text import read_rows
from dataurl_cache.tools.datasets.writer import is_same_file

_NO_IMAGES_IN_ROWS = (
    "no image references; looked in the columns image, images, video and videos, "
    "and for image parts in "
    "responses_create_params.input[].content[] (also under task_input), messages[].content[], "
    "prompt, body.messages and body.input. --field names another place"
)
_NO_IMAGES_IN_FOLDER = (
    "no image files; looked here and in every folder below, hidden ones aside, "
    "for .png, .jpg, .webp and other image extensions, and in Parquet, Arrow and tar files"
)
_UNKNOWN = "not an image, JSON, JSON lines or a list of paths, nor a table or a tar file"
_HOLDS_IMAGES = re.compile(rf"data:image/|[\t,\"'](?:{BASE64_START})")
_MARKED_TEXTS = ("conversations", "messages", "prompt", "problem", "query", "question")


class Finding(NamedTuple):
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
    sources: list[Source] = field(default_factory=list)
    new: list[Source] = field(default_factory=list)
    """The sources that no earlier item had."""
    slots: list[Slot] = field(default_factory=list)
    """Where each of `sources` stands in the row."""
    inline: list[Source] = field(default_factory=list)
    """The data URLs that the row holds already."""
    skipped: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)
    """What a trainer or a server is likely to refuse."""


class Reader:
    """`fields` are further places, with dots for nesting, in which rows hold images.

    `exact` keeps each number as it was written, for rows that will be written again. With
    `stands_in`, URLs will take the place of the files themselves, in any row but NeMo Gym's.
    """

    def __init__(
        self,
        resolver: Resolver,
        fields: Sequence[str] = (),
        *,
        exact: bool = False,
        stands_in: bool = False,
    ) -> None:
        self._stands_in = stands_in
        self.fields = fields
        self._resolver = resolver
        self._decoder = DECODER if exact else QUICK_DECODER
        self._is_image_file = functools.lru_cache(4096)(
            lambda text: formats.is_image_file(resolver.file(text).name)
        )
        self._has_found = False

    def items(self, name: str) -> Iterator[Item]:
        """The items of one input. An input in which no image is found ends with an error."""
        self._has_found = False
        is_folder = name != STDIN and os.path.isdir(name)
        for item in self._in_folder(name) if is_folder else self._in_file(name):
            self._has_found |= bool(item.sources or item.error)
            yield item
        if not self._has_found:
            yield _fatal(name, _NO_IMAGES_IN_FOLDER if is_folder else _NO_IMAGES_IN_ROWS)

    def _in_folder(self, top: str) -> Iterator[Item]:
        for path in files_under(top):
            if isinstance(path, OSError):
                yield _unreadable(path.filename, path)
            elif (reason := formats.why_not_taken(path)) is None:
                yield self._lone_image(path, top)
            elif formats.is_shard(path) and formats.is_installed("pyarrow"):
                yield from self._in_file(path)
            elif formats.is_shard(path) or formats.is_image_file(path):
                yield Item(path, skipped=[Finding(os.path.relpath(path, top), reason)])
            else:
                yield from self._in_other_file(path, os.path.relpath(path, top))

    def _in_other_file(self, path: str, where: str) -> Iterator[Item]:
        """A file in a folder that is no image and no table may still hold images."""
        try:
            if not os.path.isfile(path):
                return
            with open_text(path) as opened:
                head, text = opened.unpacked_head, opened.head
        except READ_ERRORS:
            head, text = b"", ""
        if starts_like_a_tar(head) or re.search(r"\.(tgz|tar(\.\w+)?)$", path):
            yield from self._in_file(path)
        elif _HOLDS_IMAGES.search(text):
            yield Item(
                path, skipped=[Finding(where, "a file with images in it; name it as an input")]
            )
        elif head.startswith(b"PK\3\4") and path.lower().endswith(".zip"):
            yield Item(path, skipped=[Finding(where, "a zip file, which is not read")])

    def _in_file(self, name: str) -> Iterator[Item]:
        try:
            with open_text(name) as (text, head, raw_head, unpacked_head):
                if formats.starts_like_a_table(raw_head):
                    if not os.path.isfile(name):
                        raise OSError("a table must be a regular file, not a pipe")
                    yield from self._in_rows(formats.tables().read_table(name, raw_head), name)
                elif starts_like_a_tar(unpacked_head):
                    yield from _in_tar(text.buffer, name)
                elif _is_image(name, head):
                    yield self._lone_image(name, name)
                elif "\0" in head:
                    yield _fatal(name, _UNKNOWN)
                else:
                    yield from self._in_rows(read_rows(text, name, self._decoder), name)
        except READ_ERRORS as error:
            yield _unreadable(name, error)

    def _lone_image(self, path: str, file: str) -> Item:
        row = Row(0, path, "paths", len(path), path)
        return Item(file, row=row, sources=[self._resolver.literal_file(path)])

    def _in_rows(self, rows: Iterable[Row | BadRow], name: str) -> Iterator[Item]:
        for row in rows:
            if isinstance(row, BadRow):
                yield Item(name, row.line, error=row.error, is_fatal=row.is_last)
                continue
            item = Item(name, row.line, row)
            try:
                slots = self._slots_in(item, row)
            except (RecursionError, TooDeep):
                slots, item.error = [], f"the row is nested too deeply: the limit is {DEEPEST}"
            for slot in slots:
                self._has_found = True
                if not isinstance(source := self._resolver(slot[2]), str):
                    source.stands_in = self._stands_in and not is_gym_row(row.value)
                    item.sources.append(source)
                    item.slots.append(slot)
                elif is_data_url(source):
                    item.inline.append(InlineSource(source))
            yield item

    def _slots_in(self, item: Item, row: Row) -> list[Slot]:
        if not isinstance(value := row.value, dict):
            item.error = None if value else "the path is empty"
            return row_slots([{"image": value}])
        slots = row_slots([value], self._resolver.frames_in)
        if fields := [*self.fields, *(image_columns(value) if row.form == "delimited" else ())]:
            places = {place_of(*slot[:2]) for slot in slots}
            named = {place_of(*slot[:2]): slot for slot in field_slots(value, fields)}
            slots += [slot for place, slot in named.items() if place not in places]
        for stray in Finder(slots, self._resolver, self._is_image_file).in_row(value):
            advice = f"; try --field {shlex.quote(stray.field)}" * (stray.reason == ELSEWHERE)
            item.skipped.append(Finding(stray.where, stray.reason + advice))
        item.warnings += _unmatched_marks(value)
        return slots


def sparing(output: str, items: Iterable[Item]) -> Iterator[Item]:
    """The items, unless `output` turns out to be one of their files under another name."""
    exists = os.path.exists(output)
    for item in items:
        if exists and any(is_same_file(output, each) for each in _files_of(item)):
            raise OSError(f"{output} would overwrite a file of the dataset, so it was not written")
        yield item


def _files_of(item: Item) -> list[str]:
    return [item.file, *(each.name for each in item.sources if isinstance(each, FileSource))]


def _in_tar(file: IO[bytes], name: str) -> Iterator[Item]:
    for member in images_in_tar(file):
        item = Item(name, member.number, Row(member.number, None, "tar", len(member.data), None))
        if member.skipped:
            item.skipped.append(Finding(member.name, member.skipped))
        else:
            item.sources.append(BytesSource(member.data, member.name))
        yield item


def _unmatched_marks(row: dict[str, Any]) -> list[Finding]:
    """Trainers put the images of a column where the text has `<image>`, and insist on as many."""
    if (column := next((each for each in reversed(COLUMNS) if each in row), None)) is None:
        return []
    images = sum(
        len(cell) if isinstance(cell, list) else bool(cell) for cell in map(row.get, COLUMNS)
    )
    for key in _MARKED_TEXTS:
        if marks := _marks_in(row.get(key)):
            more = "more" if marks > images else "fewer"
            reason = f"it has {more} <image> marks than there are images in {column}"
            return [Finding(key, reason)] if marks != images else []
    return []


def _marks_in(value: object) -> int:
    if isinstance(value, dict | list):
        return sum(map(_marks_in, value.values() if isinstance(value, dict) else value))
    return value.count("<image>") if isinstance(value, str) else 0


def _fatal(name: str, error: str) -> Item:
    return Item(name, error=error, is_fatal=True)


def _unreadable(name: str, error: Exception) -> Item:
    return _fatal(name, f"cannot be read: {getattr(error, 'strerror', 0) or error}")


def _is_image(name: str, head: str) -> bool:
    """Whether an input is itself an image, judged by its content.

    If the content is neither an image nor a dataset, as after a bad download, the name decides.
    """
    start = head.lstrip("\ufeff \t\r\n")
    if name == STDIN or not os.path.isfile(name) or start.startswith(("{", "[")):
        return False
    if start and has_image_extension(start.splitlines()[0]):
        return False
    try:
        Image.open(name).close()
    except Exception:
        return formats.is_image_file(name)
    return True
