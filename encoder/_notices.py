"""An encoder's warnings about its images. Each kind is logged once."""

import logging
from collections.abc import Iterable

from dataurl_cache._imaging.notes import NOTES
from dataurl_cache._imaging.recipe import differences_of
from dataurl_cache.cache.trouble import log

_MOST_WARNINGS = 100  # there is no limit to the keys that a payload may have


class Notices:
    def __init__(self, pixels: str, *, quiet: bool) -> None:
        self.is_quiet = quiet
        self._pixels = pixels
        self._has_named_settings = False
        self._unlogged_notes = {} if quiet else dict(NOTES)
        self._warned: set[str] = set()

    def warn(self, message: str) -> None:
        if len(self._warned) < _MOST_WARNINGS and message not in self._warned:
            self._warned.add(message)
            log.warning("%s", message)

    def cached_otherwise(self, ours: str, recipes: Iterable[str]) -> None:
        """Warn that an image is being encoded again, because it is cached under other recipes."""
        differences = [differences_of(ours, each) for each in recipes if "=original" not in each]
        if (differences := list(filter(None, differences))) and not self._has_named_settings:
            self._has_named_settings = True
            log.warning(
                "images are being encoded again, because they were cached with other settings: %s. "
                "Give `warm` and the job the same ones.",
                min(differences, key=len),
            )

    def note(self, note: str, source: str) -> None:
        if difference := self._unlogged_notes.pop(note, None):
            log.log(
                logging.WARNING if self._pixels == "stored" else logging.INFO,
                "%s: %s %s. It is sent with pixels=%r; `dataurl-cache warm` lists such files.",
                *(note, source, difference, self._pixels),
            )
