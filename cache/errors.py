"""What can go wrong with a cache, and what its user can do about it."""

import errno
import logging
import re
import shlex
from collections.abc import Callable
from typing import NamedTuple

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """One line that cannot steer a terminal, whatever a file's name has put in it."""
    return _UNPRINTABLE.sub(lambda character: ascii(character[0])[1:-1], text)


def _make_printable(record: logging.LogRecord) -> bool:
    record.msg = printable(record.getMessage())
    record.args = ()
    return True


log = logging.getLogger("dataurl_cache")
log.addFilter(_make_printable)

MOVE = "set DATAURL_CACHE_DIR to a directory that this user can write"
FREE_SPACE = "free some space, or run `dataurl-cache prune --max-size SIZE --cache-dir {dir}`"
REPAIR = "run `dataurl-cache verify --repair --cache-dir {dir}`"
CLEAR = "run `dataurl-cache clear --cache-dir {dir}`"
UNWRITABLE = (
    f"what can be read is still served; set DATAURL_CACHE_READ_ONLY=1 if that is enough, or {MOVE}"
)

_MOST_NOTICES = 100  # a payload can have any number of skipped places to warn of
_REMEDIES = {
    errno.ENOSPC: FREE_SPACE,
    errno.EDQUOT: FREE_SPACE,
    errno.EACCES: UNWRITABLE,
    errno.EPERM: UNWRITABLE,
    errno.EROFS: UNWRITABLE,
}


class Policy(NamedTuple):
    """How a caller waits, and how it is told of errors."""

    waits: bool
    """For a slow cache, for room in it, and for a new file to settle, so that all is stored."""
    logs: bool
    """If not, the caller collects the warnings itself."""


TRAINING = Policy(waits=False, logs=True)
COMMAND = Policy(waits=True, logs=False)


class Notices:
    """Says the first message of each kind: in the log, or else by calling `say`."""

    def __init__(self, policy: Policy = TRAINING, say: Callable[[str], None] | None = None) -> None:
        self.given: dict[str, str] = {}
        self._logs = policy.logs
        self._say = say

    def give(self, message: str, kind: str = "", level: int = logging.WARNING) -> None:
        """A message without a `kind` is a kind of its own, and only so many of those are said."""
        if not kind and len(self.given) >= _MOST_NOTICES:
            return
        kind = kind or message
        # Of two threads that come at once, only the one whose message is kept says it.
        if kind in self.given or self.given.setdefault(kind, message) is not message:
            return
        if self._say:
            self._say(message)
        elif self._logs:
            log.log(level, "%s", message)


class CacheError(OSError):
    """An error with a known remedy, in which `{dir}` stands for the cache directory."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause)
        self.remedy = remedy


class DamagedRecord(CacheError):
    """A record is unreadable or fails its checksum, and so counts as a miss."""

    def __init__(self, name: str, fault: str) -> None:
        super().__init__(
            f"record {name} is damaged: {fault}",
            f"damaged records are never served; to drop them all, {REPAIR}",
        )
        self.fault = fault


def explain(error: Exception | None) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)


def remedy_for(error: Exception) -> str:
    if isinstance(error, CacheError):
        return error.remedy
    return _REMEDIES.get(getattr(error, "errno", 0), f"check the directory, or {MOVE}")


def describe(error: Exception, directory: str) -> str:
    remedy = remedy_for(error).format(dir=shlex.quote(directory))
    return f"cache {directory}: {error}. {remedy[0].upper()}{remedy[1:]}."


class ErrorLog:
    """Warns once of each kind of a cache's errors. Errors with one remedy are one kind."""

    def __init__(self, directory: str, policy: Policy = TRAINING) -> None:
        self.on_error: Callable[[], None] = lambda: None
        self.last: CacheError | None = None
        self.notices = Notices(policy)
        self._directory = directory

    def report(self, error: Exception) -> None:
        self.on_error()
        # The error itself would keep its frames alive.
        self.last = CacheError(str(error), remedy_for(error))
        self.warn(error)

    def warn(self, error: Exception) -> None:
        self.notices.give(self.describe(error), kind=remedy_for(error))

    def describe(self, error: Exception) -> str:
        return describe(error, self._directory)
