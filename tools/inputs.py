"""From an input, be it a dataset, a folder or an image, to the images that it refers to."""

import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from PIL import Image

from dataurl_cache._parts import Slot, example_parts, image_slots, is_remote, message_parts
from dataurl_cache._sources import absolute, locate, working_directory
from dataurl_cache.tools.rows import BadRow, Row, has_image_extension, read_rows
from dataurl_cache.tools.streams import READ_ERRORS, STDIN, open_text

NO_IMAGES_IN_ROWS = (
    "no image references; looked for parts of type input_image, image or image_url in "
    "responses_create_params.input[].content[] (also under task_input) and messages[].content[]"
)
_NO_IMAGES_IN_FOLDER = (
    "no image files; looked here and in every folder below, hidden ones aside, "
    "for .png, .jpg, .webp and other image extensions"
)
NOT_TEXT = "not an image, JSON, JSON lines or a list of paths (only gzip is unpacked)"


class Reference(NamedTuple):
    source: str
    path: str
    file: str
    line: int | None


class Failure(NamedTuple):
    source: str | None
    """None if the fault is in the line or the file itself."""
    file: str
    line: int | None
    error: str


def references(name: str, root: str) -> Iterator[Reference | Failure]:
    """Every local image in an input, and every fault in it. `root` anchors a dataset's paths."""
    try:
        if name != STDIN and os.path.isdir(name):
            yield from _in_folder(name)
            return
        with open_text(name) as (text, head):
            if _is_image(name, head):
                yield _literal(name, name)
            elif "\0" in head:
                yield Failure(None, name, None, NOT_TEXT)
            else:
                yield from _in_rows(read_rows(text, name).rows, name, root)
    except READ_ERRORS as error:
        yield unreadable(name, error)


def row_slots(row: object) -> tuple[list[Slot], list[Slot]]:
    """The image slots of a NeMo Gym row, and those of a row of `messages`."""
    messages = row.get("messages") if isinstance(row, dict) else None
    return image_slots(example_parts([row])), image_slots(message_parts(messages))


def unreadable(name: str, error: Exception) -> Failure:
    return Failure(None, name, None, f"cannot be read: {getattr(error, 'strerror', 0) or error}")


def _in_rows(rows: Iterable[Row | BadRow], name: str, root: str) -> Iterator[Reference | Failure]:
    found = False
    for row in rows:
        if isinstance(row, BadRow):
            found = True
            yield Failure(None, name, row.line, row.error)
            continue
        if isinstance(row.value, str):
            sources = [row.value]
        else:
            sources = [source for slots in row_slots(row.value) for _, _, source in slots]
        for source in sources:
            found = True
            if not is_remote(source):
                yield Reference(source, locate(source, root), name, row.line)
    if not found:
        yield Failure(None, name, None, NO_IMAGES_IN_ROWS)


def _in_folder(top: str) -> Iterator[Reference | Failure]:
    found = False
    errors: list[OSError] = []
    for folder, folders, files in os.walk(top, onerror=errors.append, followlinks=True):
        folders[:] = sorted(
            name for name in folders if not name.startswith(".") and not _loops(top, folder, name)
        )
        for name in sorted(files):
            if not name.startswith(".") and has_image_extension(name):
                found = True
                yield _literal(os.path.join(folder, name), top)
    yield from (unreadable(error.filename, error) for error in errors)
    if not found and not errors:
        yield Failure(None, top, None, _NO_IMAGES_IN_FOLDER)


def _loops(top: str, folder: str, name: str) -> bool:
    """Whether `name` is a link back to a folder on the way from `top`, or to one above that."""
    link = os.path.join(folder, name)
    if not os.path.islink(link):
        return False
    target = os.path.join(os.path.realpath(link), "")
    while not os.path.join(os.path.realpath(folder), "").startswith(target):
        if len(folder) <= len(top):
            return False
        folder = os.path.dirname(folder)
    return True


def _literal(path: str, file: str) -> Reference:
    return Reference(path, absolute(path, working_directory()), file, None)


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
        return has_image_extension(name)
    return True
