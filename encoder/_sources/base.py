"""What every kind of source can do."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from PIL import Image

from dataurl_cache.cache.interruptions import ignoring
from dataurl_cache.cache.records import SourceRecord

MAX_SOURCE_BYTES = 1 << 30
LONGEST_PATH = 4096


def check_size(size: int) -> None:
    if size > MAX_SOURCE_BYTES:
        raise OSError(f"{size} bytes is over the limit of 1 GiB for a source")


class Snapshot(NamedTuple):
    """What a source held when it was read."""

    content: bytes | Image.Image
    digest: str
    stamp: str | None
    """What to put in its record, or None if it is to have none."""

    def record_for(self, name: str) -> SourceRecord | None:
        return SourceRecord(name, self.stamp, self.digest) if self.stamp else None


class Input(ABC):
    """An image in a payload, with the names by which we file it and speak of it."""

    name: str
    """Its name, whatever the spelling. Its record is filed under it."""

    @property
    def given(self) -> str:
        """The source as the payload spells it, without any secret."""
        return self.name

    @property
    def label(self) -> str:
        """What messages call it."""
        return self.name

    @property
    def origin(self) -> str:
        """Tells sources apart. A `name` may not, since that of an image in memory is a label."""
        return self.name

    def detach(self) -> None:  # noqa: B027
        """Copy any object of the caller's, who may change it before a prefetch has read it."""

    def named(self, error: Exception) -> Exception:
        """A copy of `error` that names this source. It keeps its class, if that can be pickled."""
        # A longer name is most likely an image's base64, without its `data:` prefix.
        name = self.label
        name = name if len(name) <= LONGEST_PATH else name[:200] + "..."
        if isinstance(error, OSError) and error.errno:
            return OSError(error.errno, error.strerror, name)
        message = f"{name}: {str(error) or type(error).__name__}"
        with ignoring(TypeError):  # some classes need other arguments
            return type(error)(message)
        return OSError(message)


class Source(Input):
    """An image that is still to be encoded. Whether it has changed is decided here alone."""

    is_held = False
    """Whether it is in the caller's memory, so that it cannot be read again later."""
    has_stamp = False
    """Whether it may have a stamp, so that a look-up by its name can be of use."""
    has_quick_stamp = False
    """Whether `stamp` is usually quick enough to be asked on the caller's own thread."""

    def stamp(self) -> str | None:
        """A token that changes whenever the content does, or None if only a read can tell."""
        return None

    def stamp_covers(self, image_format: str | None) -> bool:
        """Whether the stamp can be relied on for an image of this format."""
        return True

    @abstractmethod
    def read(self, *, settle: bool = False) -> Snapshot:
        """The whole content. With `settle`, wait for a new file to be old enough for a stamp."""

    def is_deleted(self) -> bool:
        """True only if it is certainly gone, and not merely out of reach."""
        return False
