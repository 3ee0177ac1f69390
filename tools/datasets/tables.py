"""Read and write Parquet and Arrow files, a few rows at a time. Needs the extra `parquet`."""

import itertools
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from dataurl_cache._shapes import IMAGE_KEYS
from dataurl_cache.tools.datasets.rows import DECODER, Row, to_json

Convert = Callable[[Any], Any]

_ROWS_READ = 32  # at once; each may hold megabytes of images
_BYTES_WRITTEN = 32 << 20


def read_table(path: str, head: bytes) -> Iterator[Row]:
    line = 0
    with _plain_errors(), open(path, "rb") as file:
        for whole in _batches(file, head):
            parse = _json_converter(pa.struct(whole.schema), DECODER.decode)
            for start in range(0, whole.num_rows, _ROWS_READ):
                batch = whole.slice(start, _ROWS_READ)
                size = batch.nbytes // batch.num_rows
                for index, value in enumerate(batch.to_pylist()):
                    line += 1
                    yield Row(line, parse(value) if parse else value, "table", size, (batch, index))


def _batches(file: BinaryIO, head: bytes) -> Iterator[Any]:
    if head.startswith(b"PAR1"):
        parquet = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        for group in range(parquet.num_row_groups):  # all at once, pyarrow would hold on to each
            yield from parquet.iter_batches(_ROWS_READ, [group], use_threads=False)
    elif head.startswith(b"ARROW1"):
        reader = pa.ipc.open_file(file)
        yield from map(reader.get_batch, range(reader.num_record_batches))
    else:
        yield from pa.ipc.open_stream(file)
        file.seek(-8, 1)  # pyarrow takes a stream that is cut between two batches for a whole one
        if file.read(8) != b"\xff\xff\xff\xff\0\0\0\0":
            raise EOFError("the Arrow stream is cut off")


class TableWriter:
    """Writes rows that came from tables. Columns that have not changed are copied as they are.

    With `url_columns`, a place that held an image's bytes, or a `{bytes, path}` cell, becomes a
    string: in those columns, and under any key that may hold a part's source.
    """

    def __init__(self, file: Any, name: str, url_columns: Collection[str] | None) -> None:
        self._file, self._name, self._url_columns = file, name, url_columns
        self._rows: list[Row] = []
        self._size = 0
        self._writer: Any = None
        self._schema: Any = None

    def write(self, row: Row, added_bytes: int) -> None:
        self._rows.append(row)
        self._size += 1000 + row.size + added_bytes
        if self._size >= _BYTES_WRITTEN:
            self._flush()

    def close(self, example: Row | None) -> None:
        """`example` gives the columns, in case no row was written."""
        self._flush()
        with _plain_errors():
            if self._writer is None and example:
                self._append(self._table([example]).slice(0, 0))
            if self._writer:
                self._writer.close()

    def _flush(self) -> None:
        rows, self._rows, self._size = self._rows, [], 0
        with _plain_errors():
            for _, alike in itertools.groupby(rows, lambda row: row.original[0].schema):
                self._append(self._table(list(alike)))

    def _table(self, rows: list[Row]) -> Any:
        slices = (batch.slice(index, 1) for batch, index in (row.original for row in rows))
        table = pa.Table.from_batches(slices)
        for number, column in enumerate(table.schema if self._url_columns is not None else ()):
            if rewriter := self._rewriter(column):
                new_type, convert = rewriter
                values: list[Any] = [row.value for row in rows]
                array = _array([convert(value[column.name]) for value in values], new_type)
                table = table.set_column(number, column.with_type(new_type), array)
        return table.combine_chunks()

    def _rewriter(self, column: Any) -> tuple[Any, Convert] | None:
        """The new type of a column that may hold URLs, and what makes its values fit that."""
        names = {*IMAGE_KEYS, "video", *(self._url_columns or ())}
        if not _has_name_in(column, names) and not _json_converter(column.type, str):
            return None
        new_type, flatten = _for_urls(column.type, column.name in names, names)
        dump = _json_converter(new_type, to_json) or (lambda value: value)
        return new_type, lambda value: dump(flatten(value))

    def _append(self, table: Any) -> None:
        if self._writer is None:
            self._schema = table.schema
            kinds = {".arrow": pa.ipc.new_stream, ".feather": pa.ipc.new_file}
            new = next((kinds[end] for end in kinds if self._name.endswith(end)), pq.ParquetWriter)
            self._writer = new(self._file, table.schema)
        if table.schema.names != self._schema.names:
            raise OSError("the input files do not all have the same columns")
        self._writer.write_table(table.cast(self._schema))


def _is_list(kind: Any) -> bool:
    types = pa.types
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def _is_json(kind: Any) -> bool:
    """`datasets` stores a value as JSON text where its type differs from row to row."""
    return bool(getattr(kind, "extension_name", None) == "arrow.json")


def _has_name_in(field: Any, names: Collection[str]) -> bool:
    children = (field.type.field(number) for number in range(field.type.num_fields))
    return field.name in names or any(_has_name_in(child, names) for child in children)


def _each(convert: Convert) -> Convert:
    return lambda items: None if items is None else [convert(item) for item in items]


def _by_key(converts: dict[str, Convert]) -> Convert:
    return lambda item: item and item | {key: converts[key](item.get(key)) for key in converts}


def _json_converter(kind: Any, convert: Convert) -> Convert | None:
    """Applies `convert` wherever a value of this type holds JSON. None if it holds none."""
    if _is_json(kind):
        return lambda value: None if value is None else convert(value)
    if _is_list(kind) and (inner := _json_converter(kind.value_type, convert)):
        return _each(inner)
    if pa.types.is_struct(kind):
        found = {field.name: _json_converter(field.type, convert) for field in kind}
        if converts := {key: each for key, each in found.items() if each}:
            return _by_key(converts)
    return None


def _for_urls(kind: Any, holds_images: bool, names: Collection[str]) -> tuple[Any, Convert]:
    keys = {field.name for field in kind} if pa.types.is_struct(kind) else set()
    is_cell = keys & {"bytes", "path"} and not keys & set(IMAGE_KEYS)
    if holds_images and (is_cell or pa.types.is_binary(kind) or pa.types.is_large_binary(kind)):
        return pa.string(), _as_text
    if _is_list(kind):
        inner, convert = _for_urls(kind.value_type, holds_images, names)
        return kind if inner == kind.value_type else pa.list_(inner), _each(convert)
    if keys:
        parts = {field.name: _for_urls(field.type, field.name in names, names) for field in kind}
        new_type = pa.struct([field.with_type(parts[field.name][0]) for field in kind])
        return new_type, _by_key({key: convert for key, (_, convert) in parts.items()})
    return kind, lambda value: value


def _as_text(value: Any) -> str | None:
    if isinstance(value, dict):
        value = value.get("url") or value.get("bytes") or value.get("path")
    if isinstance(value, bytes):
        raise ValueError("a place that must hold URLs also has bytes that were skipped")
    return value  # type: ignore[no-any-return]


def _array(values: list[Any], kind: Any) -> Any:
    """pyarrow cannot build a nested array with JSON in it, but it can cast one of strings."""
    return pa.array(values, _without_json(kind)).cast(kind)


def _without_json(kind: Any) -> Any:
    if _is_json(kind):
        return kind.storage_type
    if _is_list(kind):
        return pa.list_(_without_json(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_without_json(field.type)) for field in kind])
    return kind


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, ValueError, OverflowError) as error:
        raise OSError(str(error)[:300]) from None
