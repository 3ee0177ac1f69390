"""From an input, be it a dataset, a folder or an image, to the images that it refers to."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from PIL import Image

from dataurl_cache._shapes import Slot, field_slots, row_slots
from dataurl_cache._sources import InlineSource, Resolver, Source, is_data_url
from dataurl_cache.tools.datasets import formats
from dataurl_cache.tools.datasets.folders import files_under
from dataurl_cache.tools.datasets.rows import BadRow, Row
from dataurl_cache.tools.datasets.skipped import Finder, Skipped
from dataurl_cache.tools.datasets.streams import READ_ERRORS, STDIN, open_text
from dataurl_cache.tools.datasets.text import read_rows

_NO_IMAGES_IN_ROWS = (
    "no image references; looked in the columns image and images, and for image parts in "
    "responses_create_params.input[].content[] (also under task_input), messages[].content[], "
    "prompt, body.messages and body.input. --field names another place"
)
_NO_IMAGES_IN_FOLDER = (
    "no image files; looked here and in every folder below, hidden ones aside, "
    "for .png, .jpg, .webp and other image extensions, and in .parquet and .arrow files"
)
_UNKNOWN = "not an image, JSON, JSON lines or a list of paths, nor a Parquet or Arrow file"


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
    skipped: list[Skipped] = field(default_factory=list)


class Reader:
    """`fields` are further places, with dots for nesting, in which rows hold images."""

    def __init__(self, resolver: Resolver, fields: Sequence[str] = ()) -> None:
        self.fields = fields
        self._resolver = resolver
        self._finder = Finder(resolver)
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
                yield Item(path, skipped=[Skipped(os.path.relpath(path, top), reason)])

    def _in_file(self, name: str) -> Iterator[Item]:
        try:
            with open_text(name) as (text, head, raw_head):
                if formats.starts_like_a_table(raw_head):
                    if not os.path.isfile(name):
                        raise OSError("a table must be a regular file, not a pipe")
                    yield from self._in_rows(formats.tables().read_table(name, raw_head), name)
                elif _is_image(name, head):
                    yield self._lone_image(name, name)
                elif "\0" in head:
                    yield _fatal(name, _UNKNOWN)
                else:
                    yield from self._in_rows(read_rows(text, name), name)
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
                slots = self._slots_in(item, row.value)
            except RecursionError:
                slots, item.error = [], "JSON nested too deeply"
            for slot in slots:
                self._has_found = True
                if not isinstance(source := self._resolver(slot[2]), str):
                    item.sources.append(source)
                    item.slots.append(slot)
                elif is_data_url(source):
                    item.inline.append(InlineSource(source))
            yield item

    def _slots_in(self, item: Item, value: object) -> list[Slot]:
        if not isinstance(value, dict):
            item.error = None if value else "the path is empty"
            return row_slots([{"image": value}])
        slots = row_slots([value])
        if self.fields:
            slots += field_slots(value, self.fields)
            slots = list({(id(slot[0]), slot[1]): slot for slot in slots}.values())
        item.skipped = self._finder.in_row(value, slots)
        return slots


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
    if start and formats.has_image_extension(start.splitlines()[0]):
        return False
    try:
        Image.open(name).close()
    except Exception:
        return formats.is_image_file(name)
    return True
