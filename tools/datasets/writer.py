"""Write a dataset in the form that its name asks for."""

import gzip
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import BufferedIOBase


@contextmanager
def replacing(path: str, is_wanted: Callable[[], bool]) -> Iterator[BufferedIOBase]:
    """A new file, which replaces `path` in one step if the block ends and `is_wanted` says so."""
    path = os.path.realpath(path)
    temporary = f"{path}.{os.urandom(4).hex()}.tmp"
    try:
        with open(temporary, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if is_wanted():
            with suppress(FileNotFoundError):
                shutil.copymode(path, temporary)
            os.replace(temporary, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)


@contextmanager
def json_writer(file: BufferedIOBase, name: str) -> Iterator[Callable[[str, bool], None]]:
    """Yields `write(text, in_array)`. An array stays one, unless `name` asks for lines."""
    as_lines = name.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson"))
    opening = "["

    def write(text: str, in_array: bool) -> None:
        nonlocal opening
        if in_array and not as_lines:
            text, opening = f"{opening}\n{text}", ","
        else:
            text += "\n"
        file.write(text.encode(errors="backslashreplace"))  # which is JSON's own escape

    with ExitStack() as stack:
        if name.lower().endswith(".gz"):
            file = stack.enter_context(gzip.GzipFile("", "wb", 1, file, mtime=0))
        yield write
        if opening == ",":
            file.write(b"\n]\n")
