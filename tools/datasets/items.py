"""What a reader makes of its input."""

from dataclasses import dataclass, field
from typing import NamedTuple

from dataurl_cache._shapes import Slot
from dataurl_cache._sources import DataUrl, Encoded, Source
from dataurl_cache.tools.datasets.rows import Row


class Finding(NamedTuple):
    where: str
    reason: str


@dataclass(slots=True)
class Item:
    """A row of a dataset, an image on its own, or a fault in the input."""

    file: str
    line: int | None = None
    row: Row | None = None
    error: str | None = None
    is_fatal: bool = False
    """Whether the fault has kept us from reading the whole input."""
    sources: list[Source | Encoded] = field(default_factory=list)
    new: list[Source | Encoded] = field(default_factory=list)
    """The sources that no earlier item had."""
    slots: list[Slot] = field(default_factory=list)
    """Where each of `sources` stands in the row."""
    inline: list[DataUrl] = field(default_factory=list)
    """The data URLs that the row holds already."""
    remote: int = 0
    """The number of its http(s) URLs that are not fetched, and so not checked."""
    skipped: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)
    """What a trainer or a server is likely to refuse."""
    remark: str | None = None
    """What is worth saying about a file, but is no fault."""
