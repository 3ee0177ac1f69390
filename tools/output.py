"""Write lines of text, and JSON of any length."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from dataurl_cache.cache.trouble import printable
from dataurl_cache.tools.verbs.spool import Spool


def say(line: str = "", *, stderr: bool = False) -> None:
    """Print one line as plain text, whatever a file's name has put in it."""
    stream = sys.stderr if stderr else sys.stdout
    line = printable(line)
    print(line.encode(stream.encoding, "backslashreplace").decode(stream.encoding), file=stream)


def print_json(result: Mapping[str, Any] | Iterable[Any]) -> None:
    """Lists, spools and iterators are streamed, an item to a line."""
    sys.stdout.writelines(_json_pieces(result))
    print()


def _json_pieces(value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        for number, (key, item) in enumerate(value.items()):
            yield f"{', ' if number else '{'}{json.dumps(key)}: "
            yield from _json_pieces(item)
        yield "}"
    elif isinstance(value, list | Spool | Iterator):
        opening = "["
        for item in value:
            yield f"{opening}\n  {json.dumps(item)}"
            opening = ","
        yield "[]" if opening == "[" else "\n]"
    else:
        yield json.dumps(value)
