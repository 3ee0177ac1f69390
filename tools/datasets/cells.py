"""Split the lines of a TSV or CSV file into cells, as its writer meant them.

pandas and spreadsheets quote a cell that holds a quote, a delimiter or a line break. Many TSV files
quote nothing, and a quote in them is just text. So in a TSV file, a line with the right number of
cells is taken as it stands, unless its quotes are exactly as such a writer would have put them.
"""

import csv
import re
from collections.abc import Iterator
from typing import NamedTuple

from dataurl_cache.tools.datasets import rows
from dataurl_cache.tools.datasets.rows import BadRow, Line

_QUOTED = r'"(?:[^"]++|"")*+'  # all of a quoted cell but its closing quote


class Cells(NamedTuple):
    """The cells of one row, and the line on which it starts."""

    line: int
    cells: list[str]


class Splitter:
    """Yields each row's cells. The first line is the header, unless `width` is given."""

    def __init__(self, lines: Iterator[Line | BadRow], delimiter: str, width: int = 0) -> None:
        self._lines = lines
        self._next = next(lines, None)
        self._delimiter = delimiter
        self._width = width
        header = self._next.text if isinstance(self._next, Line) and not width else ""
        self._is_padded = f"{delimiter} " in header
        self._quotes_all = header.lstrip("\ufeff").startswith('"')
        self._quotes_nothing = False
        start = " *+" if self._is_padded else ""
        stop = re.escape(delimiter)
        cell = rf'{start}(?:{_QUOTED}"|(?!")[^{stop}]*+)'
        self._ends_in_quotes = re.compile(rf"(?:{cell}{stop})*+{start}{_QUOTED}").fullmatch
        self._is_well_quoted = re.compile(rf"(?:{cell}{stop})*{cell}").fullmatch

    def __iter__(self) -> Iterator[Cells | BadRow]:
        csv.field_size_limit(rows.MAX_ROW)
        while line := self._take():
            split = (
                self._cells_from(line) if isinstance(line, Line) else line._replace(is_last=True)
            )
            yield split
            if isinstance(split, Cells):
                self._width = self._width or len(split.cells)
            elif split.is_last:
                return

    def _take(self) -> Line | BadRow | None:
        line = self._next
        self._next = next(self._lines, None)
        return line

    def _cells_from(self, first: Line) -> Cells | BadRow:
        text = first.text.rstrip("\r\n")
        if '"' not in text or self._stands_as_it_is(text):
            cells = text.split(self._delimiter)
            return Cells(
                first.number, [each.lstrip(" ") for each in cells] if self._is_padded else cells
            )
        texts = [first.text]
        size = len(first.text)
        is_open = self._ends_in_quotes(first.text)
        while is_open:
            if (line := self._take()) is None:
                return BadRow(first.number, "not valid CSV: a quote is never closed", is_last=True)
            if isinstance(line, BadRow) or (size := size + len(line.text)) > rows.MAX_ROW:
                return BadRow(first.number, rows.too_long() + rows.UNREAD, is_last=True)
            texts.append(line.text)
            is_open = is_open if '"' not in line.text else self._ends_in_quotes('"' + line.text)
        reader = csv.reader(
            texts, delimiter=self._delimiter, skipinitialspace=self._is_padded, strict=True
        )
        try:
            return Cells(first.number, next(reader))
        except csv.Error as error:
            return BadRow(first.number, f"not valid CSV: {error}")

    def _stands_as_it_is(self, text: str) -> bool:
        if self._delimiter != "\t" or self._quotes_all or not self._is_whole(text):
            return False
        # An open quote in the last cell may start a cell of several lines.
        if self._ends_in_quotes(text):
            following = self._next.text if isinstance(self._next, Line) else None
            is_in_last_cell = not self._ends_in_quotes(text.rpartition("\t")[0])
            if is_in_last_cell and following is not None and not self._is_whole(following):
                return self._quotes_nothing
        elif self._is_well_quoted(text) and all(map(_needed_any_quotes, text.split("\t"))):
            return self._quotes_nothing
        self._quotes_nothing = True
        return True

    def _is_whole(self, text: str) -> bool:
        return text.count("\t") + 1 == self._width


def _needed_any_quotes(cell: str) -> bool:
    """Excel quotes a cell with a comma in a TSV file too, and pandas an empty one that is alone."""
    return not cell.startswith('"') or any(mark in cell[1:-1] for mark in '",;') or cell == '""'
