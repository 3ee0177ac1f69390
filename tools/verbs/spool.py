"""A list of JSON objects that moves to a temporary file when it grows."""

import json
import tempfile
from collections.abc import Iterator
from typing import Any


class Spool:
    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(1 << 20)  # noqa: SIM115
        self._length = 0

    def append(self, item: dict[str, Any]) -> None:
        self._file.write(json.dumps(item).encode() + b"\n")
        self._length += 1

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self._file.seek(0)
        return map(json.loads, self._file)

    def __del__(self) -> None:
        self._file.close()
