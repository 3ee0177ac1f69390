"""Write rows again, in the form that the output's name asks for."""

import os
import stat
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from dataurl_cache._imaging.sniffing import has_image_extension
from dataurl_cache.tools.datasets.compression import compressing, split_name
from dataurl_cache.tools.datasets.formats import TABLE_ENDINGS, tables
from dataurl_cache.tools.datasets.rows import NOT_UTF8, Row, is_not_utf8, to_json

_LINES = (".jsonl", ".ndjson")
_NOT_WRITTEN = (
    *(".csv", ".tsv", ".xlsx", ".xls", ".orc", ".avro", ".pkl", ".pickle", ".pt", ".npy", ".npz"),
    *(".h5", ".hdf5", ".lance", ".db", ".sqlite", ".tfrecord", ".yaml", ".yml", ".xml", ".msgpack"),
    *(".zip", ".tar", ".tgz", ".7z", ".rar", ".lz4", ".br", ".lzma", ".sz", ".snappy", ".z"),
)


def refusal_of(name: str) -> str | None:
    """Why no dataset can be written under this name, if it says a form that we do not write."""
    stem, compression = split_name(name)
    is_another_form = stem.endswith(_NOT_WRITTEN) or has_image_extension(stem)
    if is_another_form or (compression and stem.endswith(TABLE_ENDINGS)):
        return "use .jsonl or .json (also with .gz, .zst, .xz or .bz2), .parquet or .arrow"
    return None


def is_same_file(one: str, other: str) -> bool:
    try:
        return os.path.samefile(one, other)
    except (OSError, ValueError):
        return False


class Writer:
    """`url_columns` names the columns that hold new URLs. It is None if the rows are unchanged."""

    def __init__(self, file: Any, name: str, url_columns: Collection[str] | None) -> None:
        self._file = file
        self._name = name
        self._first: Row | None = None
        self._is_begun = False
        self._table = None
        if name.endswith(TABLE_ENDINGS):
            self._table = tables().TableWriter(file, name, url_columns)

    def note(self, row: Row) -> None:
        """Call this for every row, even one that is not written. The first decides the form."""
        self._first = self._first or row
        if row.form == "tar":
            raise OSError("a tar file has no rows to write; `warm` alone reads one")
        if self._table and row.form != "table":
            raise OSError("only Parquet or Arrow can be written as a table; name the output .jsonl")
        if row.form == "table" and not self._table and not self._name.endswith((*_LINES, ".json")):
            raise OSError("name the output .parquet, .arrow, .jsonl or .json, to choose its form")
        if isinstance(row.value, str) != isinstance(self._first.value, str):
            raise OSError("rows and bare paths cannot be written to one file")
        if (row.key is not None) != (self._brackets() == "{}"):
            raise OSError("rows that have keys can be written only by themselves, and as .json")

    def write(self, row: Row, added_bytes: int = 0) -> None:
        """`added_bytes` is the length of the URLs that have been put into the row's value."""
        if self._table:
            self._table.write(row, added_bytes)
            return
        text = self._text(row, is_changed=added_bytes > 0)
        if row.form == "delimited" and is_not_utf8(text):
            raise OSError(f"line {row.line} of the input is {NOT_UTF8}")
        if row.key is not None:
            text = f"{to_json(row.key)}: {text}"
        if brackets := self._brackets():
            text = f"{',' if self._is_begun else brackets[0]}\n{text}"
            self._is_begun = True
        else:
            text += "\n"
        # A lone surrogate stands for a file name's byte in a path, and has an escape in JSON.
        errors = "surrogateescape" if row.form == "paths" else "backslashreplace"
        self._file.write(text.encode(errors=errors))

    @property
    def retyped(self) -> list[str]:
        """The places in a table that held images' bytes or cells, and now hold strings."""
        return sorted(self._table.retyped) if self._table else []

    def close(self) -> None:
        if self._table:
            self._table.close()
        elif self._is_begun:
            self._file.write(f"\n{self._brackets()[1]}\n".encode())

    def _brackets(self) -> str:
        """An array or an object stays one, unless the name asks for lines."""
        if self._first is None or self._name.endswith(_LINES):
            return ""
        return {"array": "[]", "table": "[]", "keyed": "{}"}.get(self._first.form, "")

    def _text(self, row: Row, *, is_changed: bool) -> str:
        if isinstance(row.value, str):
            if self._brackets():
                return to_json(row.value)
            return str(row.original) if row.form == "paths" else row.value
        is_json = row.form in ("lines", "array", "keyed")
        if is_json and not is_changed and not any(end in row.original for end in "\r\n"):
            return str(row.original)
        try:
            return to_json(row.value, ascii_only=is_json and row.original.isascii())
        except (TypeError, RecursionError) as error:
            remedy = "; name the output .parquet" if row.form == "table" else ""
            raise OSError(f"row {row.line} cannot be written as JSON ({error}){remedy}") from None


@contextmanager
def open_writer(
    path: str, is_wanted: Callable[[], bool], url_columns: Collection[str] | None = None
) -> Iterator[Writer]:
    """`path` is replaced in one step, if the block ends well and `is_wanted` then says so."""
    name, compression = split_name(path)
    path = os.path.realpath(path)
    temporary = f"{path}.{os.urandom(4).hex()}.tmp"
    umask = os.umask(0o077)
    os.umask(umask)  # the umask can be read only by setting it
    try:
        with open(temporary, "xb", opener=partial(os.open, mode=0o600)) as file:
            with ExitStack() as stack:
                sink = stack.enter_context(compressing(file, compression)) if compression else file
                writer = Writer(sink, name, url_columns)
                try:
                    yield writer
                except BaseException:
                    with suppress(OSError):
                        writer.close()
                    raise
                writer.close()
            file.flush()
            os.fsync(file.fileno())
        if is_wanted():
            with suppress(PermissionError):  # some mounts have no modes
                mode = os.stat(path).st_mode if os.path.exists(path) else 0o666 & ~umask
                os.chmod(temporary, stat.S_IMODE(mode))
            os.replace(temporary, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)
