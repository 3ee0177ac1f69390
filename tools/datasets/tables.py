"""Read and write Parquet and Arrow files, a few rows at a time. Needs the extra `parquet`."""

import itertools
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from dataurl_cache.tools.datasets.rows import DECODER, Row, to_json

Convert = Callable[[Any], Any]

_ROWS_READ = 32  # few are read at once, since each may hold megabytes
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
        for group in range(parquet.num_row_groups):  # asked for all, pyarrow keeps all in memory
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

    With `url_columns`, URLs have been put into the rows. Those binary or struct columns are
    converted to strings, even if a batch is all null.
    """

    def __init__(self, file: Any, name: str, url_columns: Collection[str] | None) -> None:
        self._file = file
        self._name = name
        self._url_columns = url_columns
        self._rows: list[Row] = []
        self._size = 0
        self._writer: Any = None
        self._schema: Any = None
        self.retyped: set[str] = set()

    def write(self, row: Row, added_bytes: int) -> None:
        self._rows.append(row)
        self._size += 1000 + row.size + added_bytes
        if self._size >= _BYTES_WRITTEN:
            self._flush()

    def close(self) -> None:
        self._flush()
        with _plain_errors():
            if self._writer:
                self._writer.close()

    def _flush(self) -> None:
        rows = self._rows
        self._rows = []
        self._size = 0
        with _plain_errors():
            for _, alike in itertools.groupby(rows, lambda row: row.original[0].schema):
                self._append(self._table(list(alike)))

    def _table(self, rows: list[Row]) -> Any:
        slices = (batch.slice(index, 1) for batch, index in (row.original for row in rows))
        table = pa.Table.from_batches(slices)
        for number, column in enumerate(table.schema if self._url_columns is not None else ()):
            values: list[Any] = [row.value for row in rows]
            values = [value[column.name] for value in values]
            array = self._changed(table[number].combine_chunks(), values, column.name)
            if array is not None:
                table = table.set_column(number, column.with_type(array.type), array)
        return table.combine_chunks()

    def _changed(self, old: Any, values: list[Any], place: str) -> Any | None:
        """`old` with these values, or None if it has them. What has not changed is not rebuilt."""
        kind = old.type
        if _is_json(kind):
            if values == [text and DECODER.decode(text) for text in old.storage.to_pylist()]:
                return None
            texts = [None if value is None else to_json(value) for value in values]
            return pa.ExtensionArray.from_storage(kind, pa.array(texts, kind.storage_type))
        if _is_list(kind):
            return self._changed_list(old, values, place)
        if pa.types.is_struct(kind) or _is_binary(kind):
            if self._becomes_text(old, values, place):
                self.retyped.add(place)
                return pa.array(map(_as_text, values), pa.string())
            return self._changed_struct(old, values, place) if pa.types.is_struct(kind) else None
        plain = kind.value_type if pa.types.is_dictionary(kind) else kind
        if not _is_string(plain) or values == old.to_pylist():
            return None
        if any(isinstance(value, list) for value in values):
            raise ValueError(f"{place} names folders of frames; name the output .jsonl")
        return pa.array(values, plain)

    def _becomes_text(self, old: Any, values: list[Any], place: str) -> bool:
        if place in self.retyped or any(isinstance(value, str) for value in values):
            return True
        is_cell = _is_binary(old.type) or {field.name for field in old.type} == {"bytes", "path"}
        is_for_images = place.rpartition(".")[2] in (self._url_columns or ())
        return is_cell and is_for_images and old.null_count == len(old)

    def _changed_list(self, old: Any, values: list[Any], place: str) -> Any | None:
        # `old.flatten()` fails for some types of item, such as `string_view`.
        flat = pa.concat_arrays([old.values[:0], *(each.values for each in old if each.is_valid)])
        items = self._changed(flat, [item for each in values for item in each or ()], place)
        if items is None:
            return None
        offsets = [0, *itertools.accumulate(len(each or ()) for each in values)]
        kind = pa.LargeListArray if pa.types.is_large_list(old.type) else pa.ListArray
        new = kind.from_arrays(offsets, items, mask=old.is_null())
        if pa.types.is_fixed_size_list(old.type):
            return pa.array(new.to_pylist(), pa.list_(items.type, old.type.list_size))
        return new

    def _changed_struct(self, old: Any, values: list[Any], place: str) -> Any | None:
        if not old.type.num_fields:
            return None
        fields = dict(zip((field.name for field in old.type), old.flatten(), strict=True))
        changed = {}
        for name in dict.fromkeys([*fields, *(key for value in values for key in value or ())]):
            children = [value and value.get(name) for value in values]
            if name not in fields or (pa.types.is_null(fields[name].type) and any(children)):
                changed[name] = pa.array(children)  # as when a provider's block gains its `data`
            elif (new := self._changed(fields[name], children, f"{place}.{name}")) is not None:
                changed[name] = new
        is_null = pa.array([value is None for value in values], pa.bool_())
        if not changed and is_null.equals(old.is_null()):
            return None
        fields |= changed
        return pa.StructArray.from_arrays(list(fields.values()), list(fields), mask=is_null)

    def _append(self, table: Any) -> None:
        if self._writer is None:
            self._schema = table.schema
            kinds = {".arrow": pa.ipc.new_stream, ".feather": pa.ipc.new_file}
            new = next((kinds[end] for end in kinds if self._name.endswith(end)), pq.ParquetWriter)
            self._writer = new(self._file, table.schema)
        if table.schema.names != self._schema.names:
            raise OSError("the input files do not all have the same columns")
        for new, first in zip(table.schema, self._schema, strict=True):
            if not _fits(new.type, first.type):
                cause = "its images come too late for its type to change"
                raise OSError(f"column {new.name}: {cause}; name the output .jsonl")
        self._writer.write_table(table.cast(self._schema))


def _fits(kind: Any, into: Any) -> bool:
    """Whether a cast keeps all. It would drop a field, or turn a URL into bytes, without a word."""
    if _is_list(kind) and _is_list(into):
        return _fits(kind.value_type, into.value_type)
    if pa.types.is_struct(kind) and pa.types.is_struct(into):
        known = {field.name: field.type for field in into}
        return all(field.name in known and _fits(field.type, known[field.name]) for field in kind)
    return not (_is_string(kind) and (_is_binary(into) or pa.types.is_struct(into)))


def _is_list(kind: Any) -> bool:
    views = pa.ListViewType, pa.LargeListViewType
    is_list = isinstance(kind, (pa.ListType, pa.LargeListType, pa.FixedSizeListType, *views))
    return is_list and not pa.types.is_map(kind)


def _is_string(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _is_binary(kind: Any) -> bool:
    is_fixed = pa.types.is_fixed_size_binary(kind)
    return is_fixed or kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def _is_json(kind: Any) -> bool:
    """`datasets` stores a value as JSON text where its type differs from row to row."""
    return bool(getattr(kind, "extension_name", None) == "arrow.json")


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


def _as_text(value: Any) -> str | None:
    if isinstance(value, dict):
        value = value.get("url") or value.get("bytes") or value.get("path")
    if isinstance(value, bytes):
        raise ValueError("a place that must hold URLs also has bytes that were skipped")
    return value  # type: ignore[no-any-return]


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, ValueError, OverflowError) as error:
        raise OSError(str(error)[:300]) from None
