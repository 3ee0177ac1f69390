"""From an input, be it a dataset, a folder or an image, to the images that it refers to."""

import functools
import itertools
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any, TextIO

from PIL import Image

from dataurl_cache._imaging.sniffing import (
    BASE64_START,
    has_image_extension,
    impostor_in,
    starts_like_an_image,
)
from dataurl_cache._shapes import row_slots
from dataurl_cache._shapes.layouts import VIDEO_COLUMNS, Slot
from dataurl_cache._shapes.peeking import DEEPEST
from dataurl_cache._shapes.skipped import ELSEWHERE, NO_SOURCE, Finder, Skipped, TooDeep
from dataurl_cache._sources import Resolver, is_data_url
from dataurl_cache._sources.base import Source
from dataurl_cache._sources.encoded import DataUrl, Encoded
from dataurl_cache._sources.file import FileSource
from dataurl_cache._sources.held import BytesSource
from dataurl_cache.tools.datasets import formats
from dataurl_cache.tools.datasets.archives import COMPRESSED_IMAGE, images_in_tar, starts_like_a_tar
from dataurl_cache.tools.datasets.delimited import image_columns, labels_in
from dataurl_cache.tools.datasets.folders import files_under
from dataurl_cache.tools.datasets.placeholders import Placeholders
from dataurl_cache.tools.datasets.rows import DECODER, QUICK_DECODER, BadRow, Finding, Item, Row
from dataurl_cache.tools.datasets.streams import READ_ERRORS, STDIN, open_text
from dataurl_cache.tools.datasets.text import read_rows, rows_by_key
from dataurl_cache.tools.datasets.video_files import VideoFiles, is_frame
from dataurl_cache.tools.datasets.writer import is_same_file

STRAY_FRAMES = (
    "images lie directly in the list, so each would be opened as a video; "
    'nest the frames of one video, as in "videos": [["1.jpg", "2.jpg"]]'
)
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
_METADATA = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
_FILE_NAME = re.compile(r"(.*_)?file_names?")


class Reader:
    """`fields` are further places, with dots for nesting, in which rows hold images or videos.

    `exact` keeps each number as it was written, for rows that will be written again.
    """

    def __init__(
        self,
        resolver: Resolver,
        fields: Sequence[str] = (),
        *,
        exact: bool = False,
    ) -> None:
        self.fields = fields
        self.resolver = resolver
        self._decoder = DECODER if exact else QUICK_DECODER
        self._is_image_file = functools.lru_cache(4096)(
            lambda text: formats.is_image_file(resolver.file(text).name)
        )
        self._has_found = False
        self._placeholders: dict[str, Placeholders] = {}

    def items(self, names: Iterable[str]) -> Iterator[Item]:
        """The items of some inputs. One without an image is an error only if all are."""
        barren = []
        has_any = False
        for name in names:
            self._has_found = False
            is_folder = name != STDIN and os.path.isdir(name)
            for item in self._in_folder(name) if is_folder else self._in_file(name):
                self._has_found |= bool(item.sources or item.error)
                yield item
            has_any |= self._has_found
            if not self._has_found:
                barren.append((name, _NO_IMAGES_IN_FOLDER if is_folder else _NO_IMAGES_IN_ROWS))
        for name, cause in barren:
            yield Item(name, remark="it has no image") if has_any else self.barren(name, cause)

    def barren(self, name: str, cause: str) -> Item:
        """The finding for an input, when no input has an image or a video."""
        return _fatal(name, cause)

    def view_of(self, row: dict[str, Any]) -> dict[str, Any]:
        """The row as it is to be searched."""
        return row

    def look_ahead(self, name: str) -> None:
        """Learn whether a file uses placeholders, so that its first rows can be judged at once."""
        for item in self.items([name]):
            if (
                item.file == name
                and name in self._placeholders
                and self._placeholders[name].are_used
            ):
                return

    def _in_folder(self, top: str) -> Iterator[Item]:
        for path in files_under(top):
            if isinstance(path, OSError):
                yield _unreadable(path.filename, path)
            elif (reason := formats.why_not_taken(path)) is None:
                yield self._lone_image(path, top)
            elif os.path.basename(path) in _METADATA and os.path.isfile(path):
                yield from self._in_metadata(path)
            elif formats.is_table_file(path) and formats.is_installed("pyarrow"):
                yield from self._in_file(path)
            elif formats.is_table_file(path) or formats.is_image_file(path):
                yield Item(path, skipped=[Finding(os.path.relpath(path, top), reason)])
            else:
                yield from self._in_other_file(path, os.path.relpath(path, top))

    def _in_other_file(self, path: str, where: str) -> Iterator[Item]:
        """A file in a folder that is no image and no table may still hold images."""
        try:
            if not os.path.isfile(path):
                return
            with open_text(path) as opened:
                head = opened.unpacked_head
                text = opened.head
        except READ_ERRORS:
            head = b""
            text = ""
        if starts_like_a_tar(head) or re.search(r"\.(tgz|tar(\.\w+)?)$", path):
            yield from self._in_file(path)
        elif _HOLDS_IMAGES.search(text):
            yield Item(
                path, skipped=[Finding(where, "a file with images in it; name it as an input")]
            )
        elif starts_like_an_image(head):
            yield Item(path, skipped=[Finding(where, COMPRESSED_IMAGE)])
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
                elif impostor := impostor_in(unpacked_head):
                    yield _fatal(name, impostor)
                elif "\0" in head or formats.is_table_file(name):
                    yield _fatal(name, _UNKNOWN)
                else:
                    yield from self._in_text(text, name)
        except READ_ERRORS as error:
            yield _unreadable(name, error)

    def _lone_image(self, path: str, file: str) -> Item:
        row = Row(0, path, "paths", len(path), path)
        return Item(file, row=row, sources=[self.resolver.literal_file(path)])

    def _in_text(self, text: TextIO, name: str) -> Iterator[Item]:
        rows = read_rows(
            text, name, self._decoder, lambda cell: os.path.isfile(self.resolver.file(cell).name)
        )
        firsts = list(itertools.islice(rows, 1))
        if firsts and isinstance(first := firsts[0], Row) and _is_keyed(first, self.fields):
            if (second := next(rows, None)) is None:
                rows = rows_by_key(first, self._decoder)
                firsts = []
            else:
                firsts.append(second)
        return self._in_rows(itertools.chain(firsts, rows), name)

    def _in_metadata(self, path: str) -> Iterator[Item]:
        """Hugging Face's list of a folder's files. The walk finds all but those that are gone."""
        beside = Resolver(os.path.dirname(path) or ".")
        for item in Reader(beside)._in_file(path):
            row = item.row.value if item.row and isinstance(item.row.value, dict) else {}
            cells = (cell for key, cell in row.items() if _FILE_NAME.fullmatch(key))
            names = (
                each for cell in cells for each in (cell if isinstance(cell, list) else [cell])
            )
            files = (beside.file(name) for name in names if name and isinstance(name, str))
            gone: list[Source | Encoded] = [each for each in files if not os.path.exists(each.name)]
            held = [each for each in item.sources if not isinstance(each, FileSource)]
            if gone or held or item.error:
                yield Item(path, item.line, error=item.error, sources=gone + held)

    def _in_rows(self, rows: Iterable[Row | BadRow], name: str) -> Iterator[Item]:
        placeholders = self._placeholders.setdefault(name, Placeholders(name))
        placeholders.start_again()
        for row in rows:
            if isinstance(row, BadRow):
                yield Item(name, row.line, error=row.error, is_fatal=row.is_last)
                continue
            item = Item(name, row.line, row)
            try:
                self._add_sources(item, self._slots_in(item, row))
                yield from placeholders.check(item)
            except (RecursionError, TooDeep):
                item.error = f"the row is nested too deeply: the limit is {DEEPEST}"
            yield item

    def _add_sources(self, item: Item, slots: list[Slot]) -> None:
        item.all_slots = slots
        for slot in slots:
            self._has_found = True
            source = self.resolver(slot.source)
            if not isinstance(source, str):
                item.sources.append(source)
                item.slots.append(slot)
            elif is_data_url(source):
                item.inline.append(DataUrl(source))
            else:
                item.remote += 1

    def _slots_in(self, item: Item, row: Row) -> list[Slot]:
        if not isinstance(row.value, dict):
            item.error = None if row.value else "the path is empty"
            return row_slots([{"image": row.value}])
        value = item.view = self.view_of(row.value)
        fields = self.fields
        labels = []
        if row.form == "delimited":
            columns = image_columns(value)
            labels = labels_in(value)
            fields = [*fields, *(name for name in columns if name not in labels)]
            if columns and not any(map(value.get, columns)):
                item.skipped.append(Finding(columns[0], NO_SOURCE))
        videos = VideoFiles(self.resolver)
        slots = row_slots([value], videos, fields)
        self._add_videos(item, videos)
        for skipped in Finder(slots, self.resolver, self._is_image_file).in_row(value):
            if skipped.steps[0] not in labels and not _is_a_stray_frame(skipped.steps, value):
                item.skipped.append(_with_advice(skipped))
        return slots

    def _add_videos(self, item: Item, videos: VideoFiles) -> None:
        for column in VIDEO_COLUMNS:
            videos.add_embedded(item.view.get(column))
        item.videos = list({video.origin: video for video in videos.found}.values())
        item.unreachable_videos = videos.unreachable
        self._has_found |= bool(item.videos or item.unreachable_videos)
        cell = item.view.get("videos")
        for index in range(len(cell) if isinstance(cell, list) else 0):
            if _is_a_stray_frame(("videos", index), item.view):
                item.warnings.append(Finding("videos", STRAY_FRAMES))
                self._has_found = True
                break


def _is_a_stray_frame(steps: tuple[Any, ...], row: dict[str, Any]) -> bool:
    """Whether this place is an image's name that lies directly in the list of videos."""
    if len(steps) != 2 or steps[0] != "videos" or not isinstance(row["videos"], list):
        return False
    name = row["videos"][steps[1]]
    return isinstance(name, str) and is_frame(name)


def _with_advice(skipped: Skipped) -> Finding:
    if skipped.reason == ELSEWHERE:
        return Finding(skipped.where, f"{ELSEWHERE}; try --field {shlex.quote(skipped.field)}")
    return Finding(skipped.where, skipped.reason)


def sparing(output: str, items: Iterable[Item]) -> Iterator[Item]:
    """The items, unless `output` turns out to be one of their files under another name."""
    exists = os.path.exists(output)
    for item in items:
        if exists and any(is_same_file(output, each) for each in _files_of(item)):
            raise OSError(f"{output} would overwrite a file of the dataset, so it was not written")
        yield item


def _files_of(item: Item) -> list[str]:
    files = [*item.sources, *(video.content for video in item.videos)]
    return [item.file, *(each.name for each in files if isinstance(each, FileSource))]


def _in_tar(file: IO[bytes], name: str) -> Iterator[Item]:
    for member in images_in_tar(file):
        item = Item(name, member.number, Row(member.number, None, "tar", len(member.data), None))
        if member.skipped:
            item.skipped.append(Finding(member.name, member.skipped))
        else:
            item.sources.append(BytesSource(member.data, member.name))
        yield item


def _is_keyed(row: Row, fields: Sequence[str]) -> bool:
    """Whether this object is a whole dataset of rows by their ids, as MathVista's is."""
    whole = row.value
    if row.form != "lines" or not isinstance(whole, dict) or row_slots([whole], fields=fields):
        return False
    are_rows = all(isinstance(each, dict) for each in whole.values())
    has_ids = len(whole) > 1 or all(map(str.isdecimal, whole))
    return are_rows and has_ids and bool(row_slots(list(whole.values()), fields=fields))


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
