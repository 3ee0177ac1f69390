"""One verdict for each row: it is bad if `datasets`, Pillow or the processor would fail on it."""

import json
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from dataurl_cache._shapes.skipped import NO_SOURCE
from dataurl_cache._sources.base import Input
from dataurl_cache.cache.keys import path_hash
from dataurl_cache.tools.check.causes import Causes, Problem, problem_of, root_hint
from dataurl_cache.tools.check.lengths import NO_LENGTHS, Judgement, RowLengths
from dataurl_cache.tools.datasets.inputs import sparing
from dataurl_cache.tools.datasets.rows import Finding, Item, Row, to_json
from dataurl_cache.tools.datasets.video_files import Video
from dataurl_cache.tools.datasets.writer import open_writer
from dataurl_cache.tools.output import Spool
from dataurl_cache.tools.workers.batching import BatchExecutor, Outcome, mark_new, outcomes_of

_INLINE = (
    "Loaders differ on such images. To give them all what a viewer shows, train on the output of "
    "`dataurl-cache inline --pixels displayed`."
)
_NOTES = {
    "orientation": Problem("an image is EXIF-rotated", advice=_INLINE),
    "transparency": Problem("an image has transparent pixels", advice=_INLINE),
    "clipped": Problem("an image has over 8 bits a sample, which are clipped", advice=_INLINE),
    "frames": Problem("an image has several frames or pages, of which only the first is used"),
    "heif": Problem("an image is HEIC", advice="The trainer must register pillow-heif."),
    "tiny": Problem("an image has a side under 28 pixels, which some processors refuse"),
    "thin": Problem("an image has an aspect ratio over 200, which Qwen-VL's processors refuse"),
}


@dataclass
class Verdicts:
    """What `check` has found so far."""

    lengths: RowLengths | None = None
    rows: int = 0
    good: int = 0
    images: int = 0
    videos: int = 0
    unchecked_images: int = 0
    unchecked_videos: int = 0
    is_incomplete: bool = False
    """Whether an input could not be read to its end, or a row was found bad too late."""
    interrupted: bool = False
    seconds: float = 0
    bad_rows: Spool = field(default_factory=Spool)
    causes: Causes = field(default_factory=Causes)
    remarks: Causes = field(default_factory=Causes)
    advance: Callable[[int], None] = lambda done: None
    _failures: dict[int, Problem] = field(default_factory=dict)
    """By the hash of each file that has failed, since it is read only for its first row."""

    def judge(self, item: Item, outcomes: dict[str, Outcome]) -> list[Problem]:
        """Returns what makes the row bad."""
        problems, remarks = _in_the_row_itself(item)
        for medium in (*item.new, *item.inline, *item.new_videos):
            remarks += self._note(item, medium, outcomes[medium.origin])
        for medium in (*item.sources, *item.inline, *item.videos):
            if failure := self._failures.get(path_hash(medium.origin)):
                problems.append(failure)
        if self.lengths and item.row and not problems:
            problems, more_remarks = self.lengths.judge(item)
            remarks += more_remarks
        self._count(item, problems)
        self.causes.add(item, problems)
        self.remarks.add(item, remarks)
        return problems

    def may_write_good_rows(self) -> bool:
        """A part of an input is never passed off as the whole."""
        return self.good > 0 and not self.is_incomplete

    def fields(self) -> dict[str, Any]:
        """The fields that `--json` prints."""
        counts = ("rows", "good", "images", "videos", "unchecked_images", "unchecked_videos")
        return {
            **{name: getattr(self, name) for name in (*counts, "interrupted", "seconds")},
            "bad": self.rows - self.good,
            "causes": self.causes.listed(),
            "remarks": self.remarks.listed(),
            **(self.lengths.fields() if self.lengths else NO_LENGTHS),
            "bad_rows": self.bad_rows,
        }

    def _note(self, item: Item, medium: Input, outcome: Outcome) -> list[Problem]:
        """Take in the outcome of a file that is new. Returns the remarks on it."""
        self.advance(1)
        if isinstance(medium, Video):
            self.videos += 1
            self.unchecked_videos += not (outcome.clip or outcome.error)
        else:
            self.images += 1
        if outcome.error:
            file = medium.content if isinstance(medium, Video) else medium
            advice = root_hint(item, file) if isinstance(file, Input) else ""
            self._failures[path_hash(medium.origin)] = Problem(outcome.cause, outcome.error, advice)
            return []
        if self.lengths:
            self.lengths.note(medium, outcome)
        remarks = [_NOTES[note]._replace(detail=medium.given) for note in outcome.notes]
        return remarks + [Problem(f"an image in base64 {fault}") for fault in outcome.faults]

    def _count(self, item: Item, problems: list[Problem]) -> None:
        self.unchecked_images += item.remote
        self.unchecked_videos += item.unreachable_videos
        # In a pipe, only a later row may show that an earlier one lacks its placeholder.
        is_too_late = item.row is None and bool(item.warnings)
        self.is_incomplete |= item.is_fatal or is_too_late
        if item.row or (item.error and item.line):
            self.rows += 1
            self.good += not problems
        elif is_too_late:
            self.good = max(self.good - 1, 0)
        if problems:
            self.bad_rows.append(_record_of(item, problems))


def check(
    items: Iterable[Item],
    executor: BatchExecutor,
    verdicts: Verdicts,
    good_rows: str | None,
    bad_rows: str | None,
) -> None:
    """Judge every row, and write the good and the bad ones to the files that are named."""
    with ExitStack() as outputs:
        good = bad = None
        if good_rows:
            good = outputs.enter_context(open_writer(good_rows, verdicts.may_write_good_rows))
            items = sparing(good_rows, items)
        if bad_rows:
            bad = outputs.enter_context(open_writer(bad_rows, lambda: True))
            items = sparing(bad_rows, items)
        for item, outcomes in outcomes_of(mark_new(items), executor):
            problems = verdicts.judge(item, outcomes)
            if good and item.row:
                good.note(item.row)
                if not problems:
                    good.write(item.row)
            if bad and problems:
                line = _line_for(item, problems)
                bad.note(line)
                bad.write(line)


def _in_the_row_itself(item: Item) -> Judgement:
    """What the reader has found, before any file was opened."""
    problems = list(map(_problem_from, item.warnings))
    remarks = [Problem(item.remark)] if item.remark else []
    if item.error:
        problems.append(problem_of(item.error))
    for skipped in item.skipped:
        # An empty cell of a CSV file is how that form writes a row of text alone.
        if skipped.reason == NO_SOURCE and item.row and item.row.form != "delimited":
            problems.append(Problem(NO_SOURCE, skipped.where))
        else:
            remark = _problem_from(skipped)
            remarks.append(remark._replace(cause=f"not checked: {remark.cause}"))
    return Judgement(problems, remarks)


def _problem_from(finding: Finding) -> Problem:
    cause, _, advice = finding.reason.partition("; ")
    return Problem(cause, finding.where, advice)


def _record_of(item: Item, problems: list[Problem]) -> dict[str, Any]:
    causes = list(dict.fromkeys(problem.text for problem in problems))
    return {"file": item.file, "line": item.line, "causes": causes}


def _line_for(item: Item, problems: list[Problem]) -> Row:
    """A line of `--bad-rows`. Of a table's values, those that JSON lacks are only described."""
    value = item.row.value if item.row else None
    if item.row and item.row.form == "table":
        value = json.loads(json.dumps(value, default=_described))
    record = _record_of(item, problems) | {"row": value}
    text = to_json(record)
    return Row(item.line or 0, record, "lines", len(text), text)


def _described(value: object) -> str:
    return f"<{len(value):,} bytes>" if isinstance(value, bytes) else str(value)
