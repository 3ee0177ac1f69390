"""Read a dataset as a trainer does, which may be more than `warm` could encode."""

import json
import re
from contextlib import suppress
from typing import Any

from dataurl_cache.tools.datasets.inputs import Reader
from dataurl_cache.tools.datasets.rows import Item

_MESSAGES_AS_TEXT = re.compile(r'\s*\[\s*\{\s*"(role|content)"')


class TrainersReader(Reader):
    """Rows of text alone are valid, and messages may come as JSON text, as in lmm-r1."""

    has_rows = False

    def barren(self, name: str, cause: str) -> Item:
        if not self.has_rows:
            return super().barren(name, cause)
        return Item(name, remark="it has no image and no video; --field names another place")

    def view_of(self, row: dict[str, Any]) -> dict[str, Any]:
        self.has_rows = True
        for key in ("message", "messages", "prompt"):
            text = row.get(key)
            if isinstance(text, str) and _MESSAGES_AS_TEXT.match(text):
                with suppress(ValueError):
                    others = {name: value for name, value in row.items() if name != key}
                    return others | {"messages": json.loads(text)}
        return row
