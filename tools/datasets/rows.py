"""Split text into rows: JSON lines, a JSON document, or a list of paths."""

import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, TextIO

from dataurl_cache.tools.datasets.formats import has_image_extension

MAX_LINE = 256 << 20


@dataclass(slots=True)
class _Number:
    """A number stays as it was written, so that none is too long, or comes out changed."""

    text: str


_DECODER = json.JSONDecoder(parse_int=_Number, parse_float=_Number, parse_constant=_Number)
_DOCUMENT = re.compile(r'\[\s*([{"\]]|$)|\{$')
_SPACE = re.compile(r"[ \t\n]*")
_NOT_UTF8 = re.compile("[\udc80-\udcff]")
_BLANK = " \t\n\x0c\x1a\ufeff"  # with DOS's end-of-file mark, and the BOMs that `cat` strands


class Row(NamedTuple):
    line: int
    value: object
    """Parsed JSON. A string is a path."""
    text: str
    in_array: bool = False


class BadRow(NamedTuple):
    line: int
    error: str


def read_rows(text: TextIO, name: str) -> Iterator[Row | BadRow]:
    """Tell the format from the first lines. Only a JSON document is read whole."""
    lines = _lines(text)
    first = next(lines, None)
    if first is None:
        return iter(())
    if _DOCUMENT.match(first.text.lstrip(_BLANK)):
        document = (first.text + text.read()).strip(_BLANK)
        return _document_rows(document, first.number)
    sample = [first]
    if not _looks_like_json(first.text):
        sample += itertools.islice(lines, 8)
    is_json = any(_looks_like_json(line.text) for line in sample) or (
        name.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson", ".json"))
        and not any(has_image_extension(line.text) for line in sample)
    )
    return _line_rows(itertools.chain(sample, lines), is_json)


def to_json(value: object, *, ascii_only: bool) -> str:
    """One line of JSON for a row's value."""
    if isinstance(value, dict):
        items = (
            f"{to_json(key, ascii_only=ascii_only)}: {to_json(item, ascii_only=ascii_only)}"
            for key, item in value.items()
        )
        return f"{{{', '.join(items)}}}"
    if isinstance(value, list):
        return f"[{', '.join(to_json(item, ascii_only=ascii_only) for item in value)}]"
    if isinstance(value, _Number):
        return value.text
    return json.dumps(value, ensure_ascii=ascii_only)


class _Line(NamedTuple):
    number: int
    text: str


def _lines(text: TextIO) -> Iterator[_Line]:
    """Those that are not blank. Of one over the limit, only the start is ever in memory."""
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE + 1), ""), 1):
        if line.lstrip(_BLANK):
            yield _Line(number, line)
        while line and not line.endswith("\n"):
            line = text.readline(1 << 20)


def _looks_like_json(line: str) -> bool:
    return line.lstrip(_BLANK).startswith(("{", "[[")) and not has_image_extension(line)


def _line_rows(lines: Iterator[_Line], is_json: bool) -> Iterator[Row | BadRow]:
    for number, line in lines:
        if len(line) - line.endswith("\n") > MAX_LINE:
            yield BadRow(number, f"the line is over the limit of {MAX_LINE >> 20} MiB")
            continue
        line = line.strip(_BLANK)
        if is_json:
            try:
                yield _checked(Row(number, _DECODER.decode(line), line))
            except (json.JSONDecodeError, RecursionError) as error:
                yield BadRow(number, _cause(error))
        elif not line.startswith("# "):
            yield Row(number, line[1:-1] if line[0] == line[-1] == '"' else line, line)


def _document_rows(document: str, first_line: int) -> Iterator[Row | BadRow]:
    """The items of an array, or a run of indented objects, each with its line."""
    line, counted = first_line, 0
    try:
        for start, end, value in _values(document):
            line, counted = line + document.count("\n", counted, start), start
            row = Row(line, value, document[start:end], in_array=document[0] == "[")
            yield row if isinstance(value, str) else _checked(row)
    except (json.JSONDecodeError, RecursionError) as error:
        if isinstance(error, json.JSONDecodeError):
            line = first_line + error.lineno - 1
        yield BadRow(line, f"{_cause(error)}; the rest of the file was not read")


def _values(document: str) -> Iterator[tuple[int, int, object]]:
    def after_space(position: int) -> int:
        space = _SPACE.match(document, position)
        return space.end() if space else position

    position = 0
    while position < len(document):
        in_array = document[position] == "["
        position = after_space(position + in_array)
        more = not (in_array and document.startswith("]", position))
        while more:
            value, end = _DECODER.raw_decode(document, position)
            yield position, end, value
            position = after_space(end)
            if more := in_array and document.startswith(",", position):
                position = after_space(position + 1)
        if in_array and not document.startswith("]", position):
            raise json.JSONDecodeError("Expecting ',' or ']'", document, position)
        position = after_space(position + in_array)


def _checked(row: Row) -> Row | BadRow:
    if not row.text.isascii() and _NOT_UTF8.search(row.text):
        return BadRow(row.line, "not UTF-8 text; save the file as UTF-8")
    if not isinstance(row.value, dict):
        return BadRow(row.line, "the row is not a JSON object")
    return row


def _cause(error: json.JSONDecodeError | RecursionError) -> str:
    if isinstance(error, RecursionError):
        return "JSON nested too deeply"
    return f"not valid JSON at column {error.colno}: {error.msg.removesuffix(' at')}"
