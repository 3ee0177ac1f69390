"""Group findings by their cause, so that forty files of one missing folder are one finding."""

import os
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dataurl_cache._sources import Resolver
from dataurl_cache._sources.base import Input
from dataurl_cache._sources.file import FileSource
from dataurl_cache.tools.datasets.rows import Item

_EXAMPLES = 3
_MOST_CAUSES = 1000
_OTHER = "other causes"


class Problem(NamedTuple):
    """What is wrong with a row, or is worth a remark."""

    cause: str
    """The same for all rows that need the same remedy."""
    detail: str = ""
    """What is particular to this row, such as a file's name."""
    advice: str = ""

    @property
    def text(self) -> str:
        return f"{self.cause}: {self.detail}" if self.detail else self.cause


@dataclass
class _Group:
    advice: str
    rows: int = 0
    examples: list[dict[str, Any]] = field(default_factory=list)


class Causes:
    """Counts the rows of each cause, and keeps the first few."""

    def __init__(self) -> None:
        self._groups: dict[str, _Group] = {}

    def add(self, item: Item, problems: list[Problem]) -> None:
        first_of_each: dict[str, Problem] = {}
        for problem in problems:
            has_room = problem.cause in self._groups or len(self._groups) < _MOST_CAUSES
            first_of_each.setdefault(problem.cause if has_room else _OTHER, problem)
        for cause, problem in first_of_each.items():
            group = self._groups.setdefault(cause, _Group(problem.advice))
            group.rows += 1
            if len(group.examples) < _EXAMPLES:
                group.examples.append(
                    {"file": item.file, "line": item.line, "detail": problem.detail}
                )

    def listed(self) -> list[dict[str, Any]]:
        """The commonest comes first."""
        groups = sorted(self._groups.items(), key=lambda pair: -pair[1].rows)
        return [
            {"cause": cause, "rows": group.rows, "advice": group.advice, "examples": group.examples}
            for cause, group in groups
        ]


def cause_of(error: Exception, thing: str, source: Input) -> str:
    """Why `thing`, such as "an image", cannot be loaded, in words that fit other files too."""
    if isinstance(error, FileNotFoundError):
        folder = _missing_folder(source)
        return f"the folder {folder} is missing" if folder else f"{thing} is missing"
    message = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return f"{thing} cannot be loaded: {in_general(message.replace(source.name, '...'))}"


def in_general(message: str) -> str:
    """An error's message without its numbers, and without asides that hold any."""
    without_asides = re.sub(r" \([^()]*\d.*\)", "", message.partition("\n")[0])
    return re.sub(r"(?<![\w-])\d+([.,]\d+)*", "N", without_asides)[:200]


def problem_of(message: str) -> Problem:
    """An error as a finding. The whole message is its detail if the cause leaves some out."""
    cause = in_general(message)
    return Problem(cause, "" if cause == message else message)


def root_hint(item: Item, source: Input) -> str:
    """Advice for a missing file that would be found from the dataset's own folder."""
    folder = os.path.dirname(item.file) or "."
    if item.line is None or not isinstance(source, FileSource) or os.path.exists(source.name):
        return ""
    if not os.path.exists(Resolver(folder).file(source.given).name):
        return ""
    return f"it exists beside the dataset: try --root {folder}"


def _missing_folder(source: Input) -> str | None:
    """The topmost folder on the way to a file that does not exist."""
    if not isinstance(source, FileSource) or source.label != source.name:
        return None  # it may be a URL, with secrets in it
    missing = None
    folder = os.path.dirname(source.name)
    while folder and not os.path.exists(folder):
        missing = folder
        folder = os.path.dirname(folder)
    return missing
