"""Split TSV or CSV with a header into rows."""

import ast
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from dataurl_cache._imaging.sniffing import has_image_extension, is_bare_base64
from dataurl_cache.tools.datasets.cells import Splitter
from dataurl_cache.tools.datasets.rows import BadRow, Line, Number, Row

_DELIMITERS = "\t,;|"
_IMAGE_COLUMN = re.compile(
    r"(images?|img)([_ ]?(\d+|paths?|files?|url|base64))?|(file_?)?path|file_?name", re.IGNORECASE
)
_LIST = re.compile(r"\[\s*['\"\]]")
_INDEX = re.compile(r"[^/\\:]{1,64}")


class Header(NamedTuple):
    """Where a table starts in its file, and how its cells are separated."""

    position: int
    """Among the first lines, of which those before it are titles or comments."""
    delimiter: str
    names: tuple[str, ...] = ()
    """Made up, for a table that has no header."""


def header_in(lines: Sequence[str], *, is_named_so: bool) -> Header | None:
    """The first line with a column of images. In a file named as a table, else the first line."""
    for index, line in enumerate(lines):
        delimiter = max(_DELIMITERS, key=line.count)
        cells = [cell.strip(' "\ufeff') for cell in line.split(delimiter)]
        if index == 0 and len(cells) > 1 and (names := _made_up_names(cells, delimiter)):
            return Header(0, delimiter, names)
        if has_image_extension(line):
            break
        if any(map(_IMAGE_COLUMN.fullmatch, cells)) and (is_named_so or len(cells) > 1):
            return Header(index, delimiter)
    if is_named_so and lines and not (has_image_extension(lines[0]) or is_bare_base64(lines[0])):
        return Header(0, max(_DELIMITERS, key=lines[0].count))
    return None


def _made_up_names(cells: list[str], delimiter: str) -> tuple[str, ...]:
    """If these cells hold an image, they are no header. A path may have a comma, but not a tab."""
    names = [f"column_{n}" for n in range(1, len(cells) + 1)]
    images = 0
    for index, cell in enumerate(cells):
        if is_bare_base64(cell) or (delimiter == "\t" and has_image_extension(cell)):
            names[index] = f"image_{images + 1}" if images else "image"
            images += 1
    return tuple(names) if images else ()


def image_columns(row: dict[str, Any]) -> list[str]:
    return [name for name in row if _IMAGE_COLUMN.fullmatch(name)]


def labels_in(row: dict[str, Any]) -> list[str]:
    """The columns that only name an image which another column has.

    Such is `file_name` beside any column that is named for images, and `image_path` beside an image
    that the table holds itself.
    """
    cell = row.get("image")
    cell = cell[0] if isinstance(cell, list) and cell else cell
    is_held = isinstance(cell, Number) or (isinstance(cell, str) and is_bare_base64(cell))
    columns = image_columns(row)
    if is_held:
        return [name for name in columns if re.search("path|file", name.lower())]
    general = [name for name in columns if not name.lower().startswith("im")]
    return general if any(row[name] for name in columns if name not in general) else []


def read_delimited(
    lines: Iterator[Line | BadRow], header: Header, is_file: Callable[[str], bool]
) -> Iterator[Row | BadRow]:
    """`lines` start with the header."""
    names = list(header.names)
    indexes = _Indexes(is_file)
    for split in Splitter(lines, header.delimiter, len(names)):
        if isinstance(split, BadRow):
            yield split
            if split.is_last:
                return
        elif not names:
            names = [name.strip(" \ufeff") for name in split.cells]
            if repeated := [name for name in names if name and names.count(name) > 1]:
                yield BadRow(split.line, f"the header names {repeated[0]} twice", is_last=True)
                return
        elif any(cell.strip(" \x1a") for cell in split.cells):
            cells = split.cells
            if len(cells) < len(names) or any(cells[len(names) :]):
                yield BadRow(
                    split.line, f"it has {len(cells)} cells, but the header has {len(names)}"
                )
                continue
            value = {name: _value(name, cell) for name, cell in zip(names, cells, strict=False)}
            indexes.note(value, split.line)
            yield Row(split.line, value, "delimited", sum(map(len, cells)), None)
    yield from indexes.unknown()


class _Indexes:
    """In VLMEvalKit's tables, an image cell may name the `index` of the row that has the image."""

    def __init__(self, is_file: Callable[[str], bool]) -> None:
        self._is_file = is_file
        self._with_images: set[str] = set()
        self._awaited: list[tuple[int, str]] = []

    def note(self, row: dict[str, Any], line: int) -> None:
        if "index" not in row or not (cell := row.get("image")):
            return
        is_short = isinstance(cell, str) and _INDEX.fullmatch(cell)
        if not is_short or has_image_extension(cell) or is_bare_base64(cell) or self._is_file(cell):
            self._with_images.add(row["index"].strip())
            return
        row["image"] = Number(cell if re.fullmatch("0|[1-9][0-9]*", cell) else json.dumps(cell))
        if cell not in self._with_images:
            self._awaited.append((line, cell))

    def unknown(self) -> Iterator[BadRow]:
        """An error for each index that no row had. It ends the input, so no output is written."""
        for line, index in self._awaited:
            if index not in self._with_images:
                error = f"its image {index} is neither a file nor the index of a row with an image"
                yield BadRow(line, error, is_last=True)


def _value(column: str, cell: str) -> object:
    """Only a column of images is interpreted: VLMEvalKit may put a list in it."""
    if not _IMAGE_COLUMN.fullmatch(column):
        return cell
    stripped = cell.strip()
    if _LIST.match(stripped):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            items = ast.literal_eval(stripped)
            if isinstance(items, list):
                return items
    return stripped if column == "image" or has_image_extension(stripped) else cell
