"""The kinds of source, and the way to one from what a payload holds."""

from dataurl_cache._sources.base import Snapshot, Source
from dataurl_cache._sources.file import FileSource
from dataurl_cache._sources.paths import absolute, locate, working_directory

__all__ = ["FileSource", "Snapshot", "Source", "absolute", "source_of", "working_directory"]


def source_of(given: str, root: str) -> Source:
    """Relative paths start at `root`."""
    return FileSource(locate(given, root), given)
