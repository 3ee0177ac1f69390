"""Split text into rows: JSON lines, a JSON document, TSV or CSV, or a list of paths."""

import io
import itertools
import json
import re
from collections.abc import Callable, Iterator
from typing import TextIO

from dataurl_cache._imaging.sniffing import has_image_extension
from dataurl_cache.tools.datasets import rows
from dataurl_cache.tools.datasets.compression import split_name
from dataurl_cache.tools.datasets.delimited import header_in, read_delimited
from dataurl_cache.tools.datasets.rows import DECODER, BadRow, Form, Line, Row

PIECE = 1 << 18
_DOCUMENT = re.compile(r'\[\s*([{"\]]|$)|\{\r?$')
# Besides white space, this has DOS's end-of-file mark, and the BOM of a joined file.
_BLANK = " \t\r\n\x0c\x1a\ufeff"
_SPACE = re.compile(f"[{_BLANK}]*")
_LINE_ENDS = ("\n", "\r")
_YAML = re.compile(r"(#.*\n|---\n)*\w+:\n- \w+: ")


def read_rows(
    text: TextIO, name: str, decoder: json.JSONDecoder, is_file: Callable[[str], bool]
) -> Iterator[Row | BadRow]:
    """Tell the form from the first lines. No more than one row is in memory at a time."""
    number = 1
    while (start := text.readline(1 << 16)) and not start.lstrip(_BLANK):
        number += start.endswith(_LINE_ENDS)
    if _DOCUMENT.match(start.lstrip(_BLANK)):
        return _Document(text, start, number, decoder).rows()
    raw = _lines(text, start, number)
    sample = list(itertools.islice(raw, 1 if _looks_like_json(start) else 9))
    lines = itertools.chain(sample, raw)
    stem = split_name(name)[0]
    texts = [line.text.strip(_BLANK) for line in sample if isinstance(line, Line)]
    is_json = any(map(_looks_like_json, [start, *texts]))
    is_named_a_table = stem.endswith((".csv", ".tsv"))
    # After a header, what looks like JSON is in a cell.
    before_json = list(itertools.takewhile(lambda each: not _looks_like_json(each), texts))
    header = header_in(before_json, is_named_so=is_named_a_table)
    if header and not _looks_like_json(start):
        return read_delimited(itertools.islice(lines, header.position, None), header, is_file)
    if stem.endswith((".jsonl", ".ndjson", ".json")):
        is_json = is_json or not any(map(has_image_extension, texts))
    elif not is_json and (stem.endswith((".yaml", ".yml")) or _YAML.match("\n".join(texts))):
        raise OSError("it is YAML, and not a dataset; name the files that it lists")
    return _line_rows(lines, decoder if is_json else None)


def rows_by_key(whole: Row, decoder: json.JSONDecoder) -> Iterator[Row | BadRow]:
    """The values of an object that is a whole dataset."""
    return _Document(io.StringIO(), whole.original, whole.line, decoder).members()


def _lines(text: TextIO, start: str, first: int) -> Iterator[Line | BadRow]:
    """The lines of the text. `start`, which begins the first, has been read already."""
    if start and not start.endswith(_LINE_ENDS):
        start += text.readline(rows.MAX_ROW + 1 - len(start))
    others = iter(lambda: text.readline(rows.MAX_ROW + 1), "")
    for number, line in enumerate(itertools.chain([start], others), first):
        if len(line) - line.endswith(_LINE_ENDS) <= rows.MAX_ROW:
            yield Line(number, line)
            continue
        # A small compressed file can hold a line of terabytes, whose end is not worth waiting for.
        for _ in range(3 * rows.MAX_ROW // PIECE):
            line = text.readline(PIECE)
            if not line or line.endswith(_LINE_ENDS):
                yield BadRow(number, rows.too_long())
                break
        else:
            yield BadRow(number, rows.too_long() + rows.UNREAD, is_last=True)
            return


def _looks_like_json(line: str) -> bool:
    return line.lstrip(_BLANK).startswith(("{", "[[")) and not has_image_extension(line)


def _line_rows(
    lines: Iterator[Line | BadRow], decoder: json.JSONDecoder | None
) -> Iterator[Row | BadRow]:
    for line in lines:
        if isinstance(line, BadRow):
            yield line
            continue
        number = line.number
        text = line.text.strip(_BLANK)
        if not text:
            continue
        if decoder:
            try:
                yield _checked(Row(number, decoder.decode(text), "lines", len(text), text))
            except json.JSONDecodeError as error:
                yield BadRow(number, _invalid(error, error.colno))
            except RecursionError:
                yield BadRow(number, "JSON nested too deeply")
        elif not text.startswith("# "):
            path = text[1:-1] if text[0] == text[-1] == '"' else text
            yield Row(number, path, "paths", len(text), text)


class _Document:
    """The items of an array, or a run of indented objects, read through a moving window."""

    def __init__(
        self, text: TextIO, start: str, line: int, decoder: json.JSONDecoder = DECODER
    ) -> None:
        self._decoder = decoder
        self._text = text
        self._window = start
        self._at = 0
        self._line_end = "\r" if start.endswith("\r") else "\n"
        self._line = line  # this and the column are those of the character at `_at`
        self._column = 1
        self._last_row = 0

    def rows(self) -> Iterator[Row | BadRow]:
        try:
            while self._peek():
                yield from self._array() if self._take("[") else [self._row("lines")]
        except json.JSONDecodeError as error:
            self._move_to(error.pos)
            yield BadRow(self._line, _invalid(error, self._column) + rows.UNREAD, is_last=True)
        except RecursionError:
            yield BadRow(self._line, "JSON nested too deeply" + rows.UNREAD, is_last=True)
        except OverflowError:
            yield BadRow(self._line, rows.too_long() + rows.UNREAD, is_last=True)

    def members(self) -> Iterator[Row | BadRow]:
        """The text must be a valid object."""
        while self._take("{") or self._take(","):
            key = self._row("keyed")
            self._take(":")
            row = self._row("keyed")
            yield (
                row._replace(key=str(key.value))
                if isinstance(row, Row) and isinstance(key, Row)
                else row
            )

    def _array(self) -> Iterator[Row | BadRow]:
        if self._take("]"):
            return
        yield self._row("array")
        while self._take(","):
            yield self._row("array")
        if not self._take("]"):
            raise json.JSONDecodeError("Expecting ',' or ']'", self._window, self._at)

    def _row(self, form: Form) -> Row | BadRow:
        self._peek()
        value, end = self._decode()
        if end - self._at > rows.MAX_ROW:
            raise OverflowError
        # Rows that share a line, as `json.dump` writes them, are told apart by their numbers.
        if form != "keyed" or isinstance(value, dict):
            self._last_row = max(self._line, self._last_row + 1)
        row = Row(self._last_row, value, form, end - self._at, self._window[self._at : end])
        self._move_to(end)
        return row if isinstance(value, str) else _checked(row)

    def _decode(self) -> tuple[object, int]:
        """Parse one value. A result or an error near the window's end is tried with more text."""
        while True:
            near_end = len(self._window) - len("-Infinity \\ud800")
            try:
                value, end = self._decoder.raw_decode(self._window, self._at)
                if end < near_end or not self._read_more():
                    return value, end
            except json.JSONDecodeError as error:
                may_be_cut = error.pos >= near_end or error.msg.startswith("Unterminated")
                if not (may_be_cut and self._read_more()):
                    raise

    def _peek(self) -> str:
        """The next character that is not blank, or nothing at the end of the text."""
        while True:
            blanks = _SPACE.match(self._window, self._at)
            self._move_to(blanks.end() if blanks else self._at)
            if self._at < len(self._window) or not self._read_more():
                return self._window[self._at : self._at + 1]

    def _take(self, character: str) -> bool:
        if found := self._peek() == character:
            self._move_to(self._at + 1)
        return found

    def _move_to(self, position: int) -> None:
        if breaks := self._window.count(self._line_end, self._at, position):
            self._line += breaks
            self._column = position - self._window.rindex(self._line_end, self._at, position)
        else:
            self._column += position - self._at
        self._at = position

    def _read_more(self) -> bool:
        """Double the window, so that a long row is not parsed many times over."""
        held = len(self._window) - self._at
        if held > rows.MAX_ROW + PIECE:
            raise OverflowError
        if more := self._text.read(max(PIECE, min(held, rows.MAX_ROW - held))):
            self._window = self._window[self._at :] + more
            self._at = 0
        return bool(more)


def _checked(row: Row) -> Row | BadRow:
    if rows.is_not_utf8(row.original):
        return BadRow(row.line, rows.NOT_UTF8)
    if not isinstance(row.value, dict):
        return BadRow(row.line, "the row is not a JSON object")
    return row


def _invalid(error: json.JSONDecodeError, column: int) -> str:
    return f"not valid JSON at column {column}: {error.msg.removesuffix(' at')}"
