"""An encoder's warnings about its images. Each kind is logged once."""

import logging

from dataurl_cache._imaging.notes import NOTES
from dataurl_cache.cache.trouble import log

_MOST_WARNINGS = 100  # there is no limit to the keys that a payload may have


class Notices:
    def __init__(self, pixels: str, *, quiet: bool) -> None:
        self._pixels = pixels
        self._unlogged_notes = {} if quiet else dict(NOTES)
        self._warned: set[str] = set()

    def warn(self, message: str) -> None:
        if len(self._warned) < _MOST_WARNINGS and message not in self._warned:
            self._warned.add(message)
            log.warning("%s", message)

    def note(self, note: str, source: str) -> None:
        if difference := self._unlogged_notes.pop(note, None):
            log.log(
                logging.WARNING if self._pixels == "stored" else logging.INFO,
                "%s: %s %s. It is sent with pixels=%r; `dataurl-cache warm` lists such files.",
                *(note, source, difference, self._pixels),
            )
