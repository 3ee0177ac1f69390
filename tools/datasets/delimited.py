"""Split TSV or CSV with a header into rows."""

import ast
import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from dataurl_cache._sources.looks import has_image_extension
from dataurl_cache.tools.datasets import rows
from dataurl_cache.tools.datasets.rows import BadRow, Number, Row

_DELIMITERS = "\t,;|"
_IMAGE_COLUMN = re.compile(
    r"(images?|img)([_ ]?(\d+|paths?|files?|url|base64))?|(file_?)?path|file_?name", re.IGNORECASE
)
_LIST = re.compile(r"\[\s*['\"\]]")


class Header(NamedTuple):
    position: int
    """Among the first lines, of which those before it are titles or comments."""
    delimiter: str


def header_in(lines: Sequence[str], *, is_named_so: bool) -> Header | None:
    """The first line with a column of images. In a file named as a table, else the first line."""
    for index, line in enumerate(lines):
        if has_image_extension(line):
            break
        delimiter = max(_DELIMITERS, key=line.count)
        cells = [cell.strip(' "\ufeff') for cell in line.split(delimiter)]
        if any(map(_IMAGE_COLUMN.fullmatch, cells)) and (is_named_so or len(cells) > 1):
            return Header(index, delimiter)
    if is_named_so and lines and not has_image_extension(lines[0]):
        return Header(0, max(_DELIMITERS, key=lines[0].count))
    return None


def image_columns(row: dict[str, object]) -> list[str]:
    """Where a table has no `image` column, its images are in those that are named like one."""
    if "image" in row or "images" in row:
        return []
    return [name for name in row if _IMAGE_COLUMN.fullmatch(name)]


def read_delimited(lines: Iterable[str], delimiter: str, first: int) -> Iterator[Row | BadRow]:
    """`lines` start with the header, which is line number `first`."""
    csv.field_size_limit(rows.MAX_ROW)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    names: list[str] = []
    while True:
        line = first + reader.line_num
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            yield BadRow(line, f"not valid CSV: {error}", is_last="end of data" in str(error))
            continue
        if not names:
            names = [name.strip(" \ufeff") for name in cells]
            if repeated := [name for name in names if name and names.count(name) > 1]:
                yield BadRow(line, f"the header names {repeated[0]} twice", is_last=True)
                return
        elif not "".join(cells).strip(" \x1a"):
            continue
        elif len(cells) < len(names) or any(cells[len(names) :]):
            yield BadRow(line, f"it has {len(cells)} cells, but the header has {len(names)}")
        else:
            value = {name: _value(name, cell) for name, cell in zip(names, cells, strict=False)}
            yield Row(line, value, "delimited", sum(map(len, cells)), None)


def _value(column: str, cell: str) -> object:
    """Only a column of images is interpreted, in the two ways that VLMEvalKit fills one."""
    if not _IMAGE_COLUMN.fullmatch(column):
        return cell
    if (cell := cell.strip()).isascii() and cell.isdecimal():
        return Number(str(int(cell[:99])))  # the index of the row that has the image
    if _LIST.match(cell):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            if isinstance(items := ast.literal_eval(cell), list):
                return items
    return cell
