"""From an input, be it a dataset, a folder or an image, to the images that it refers to."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from PIL import Image

from dataurl_cache._shapes import Slot, row_slots
from dataurl_cache._sources import InlineSource, Resolver, Source, is_data_url
from dataurl_cache.tools.datasets.folders import files_under
from dataurl_cache.tools.datasets.formats import has_image_extension, is_image_file, why_not_taken
from dataurl_cache.tools.datasets.rows import BadRow, Row, read_rows
from dataurl_cache.tools.datasets.skipped import Finder, Skipped
from dataurl_cache.tools.datasets.streams import READ_ERRORS, STDIN, open_text

_NO_IMAGES_IN_ROWS = (
    "no image references; looked in the columns image and images, and for image parts in "
    "responses_create_params.input[].content[] (also under task_input), messages[].content[], "
    "prompt, body.messages and body.input"
)
_NO_IMAGES_IN_FOLDER = (
    "no image files; looked here and in every folder below, hidden ones aside, "
    "for .png, .jpg, .webp and other image extensions"
)
_NOT_TEXT = "not an image, JSON, JSON lines or a list of paths (only gzip is unpacked)"


@dataclass(slots=True)
class Item:
    """A row of a dataset, an image on its own, or a fault in the input."""

    file: str
    line: int | None = None
    row: Row | None = None
    error: str | None = None
    sources: list[Source] = field(default_factory=list)
    new: list[Source] = field(default_factory=list)
    """Those of `sources` that no earlier item had."""
    slots: list[Slot] = field(default_factory=list)
    """Where each of `sources` stands in the row."""
    inline: list[Source] = field(default_factory=list)
    """The data URLs that the row holds already."""
    skipped: list[Skipped] = field(default_factory=list)


def read_items(name: str, resolver: Resolver) -> Iterator[Item]:
    """All that an input holds."""
    try:
        if name != STDIN and os.path.isdir(name):
            yield from _in_folder(name, resolver)
            return
        with open_text(name) as (text, head):
            if _is_image(name, head):
                yield Item(name, sources=[resolver.literal_file(name)])
            elif "\0" in head:
                yield Item(name, error=_NOT_TEXT)
            else:
                yield from _in_rows(read_rows(text, name), name, resolver)
    except READ_ERRORS as error:
        yield _unreadable(name, error)


def _unreadable(name: str, error: Exception) -> Item:
    return Item(name, error=f"cannot be read: {getattr(error, 'strerror', 0) or error}")


def _in_rows(rows: Iterable[Row | BadRow], name: str, resolver: Resolver) -> Iterator[Item]:
    found, finder = False, Finder(resolver)
    for row in rows:
        if isinstance(row, BadRow):
            found = True
            yield Item(name, row.line, error=row.error)
            continue
        item = Item(name, row.line, row)
        try:
            slots = row_slots([row.value if isinstance(row.value, dict) else {"image": row.value}])
        except RecursionError:
            slots, item.error = [], "JSON nested too deeply"
        if isinstance(row.value, dict):
            item.skipped += finder.in_row(row.value, slots)
        elif not slots:
            item.error = "the path is empty"
        found = found or bool(slots)
        for slot in slots:
            if not isinstance(source := resolver(slot[2]), str):
                item.sources.append(source)
                item.slots.append(slot)
            elif is_data_url(source):
                item.inline.append(InlineSource(source))
        yield item
    if not found:
        yield Item(name, error=_NO_IMAGES_IN_ROWS)


def _in_folder(top: str, resolver: Resolver) -> Iterator[Item]:
    found = False
    for path in files_under(top):
        if isinstance(path, OSError):
            found = True
            yield _unreadable(path.filename, path)
        elif (reason := why_not_taken(path)) is None:
            found = True
            yield Item(top, sources=[resolver.literal_file(path)])
        elif is_image_file(path):
            yield Item(path, skipped=[Skipped(os.path.relpath(path, top), reason)])
    if not found:
        yield Item(top, error=_NO_IMAGES_IN_FOLDER)


def _is_image(name: str, head: str) -> bool:
    """By content. A name decides only for content that is nothing else, such as a bad download."""
    start = head.lstrip("\ufeff \t\r\n")
    if name == STDIN or not os.path.isfile(name) or start.startswith(("{", "[")):
        return False
    if start and has_image_extension(start.splitlines()[0]):
        return False
    try:
        Image.open(name).close()
    except Exception:
        return is_image_file(name)
    return True
