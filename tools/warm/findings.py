"""What `warm` and `inline` found, in memory that does not grow with the number of faults."""

import os
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from cachetools import FIFOCache

from dataurl_cache._sources.base import LONGEST_PATH, Input
from dataurl_cache.cache.errors import Notices
from dataurl_cache.cache.keys import digest_in, path_hash
from dataurl_cache.tools.check.causes import root_hint
from dataurl_cache.tools.check.lengths import NO_LENGTHS, RowLengths
from dataurl_cache.tools.datasets.rows import Finding, Item
from dataurl_cache.tools.output import Spool
from dataurl_cache.tools.warm.row_sizes import RowSizes
from dataurl_cache.tools.workers.batching import Outcome

_JSON_FIELDS = (
    *("sources", "cached", "encoded", "not_stored", "max_size_needed", "interrupted", "inline"),
    *("video_frames", "largest_url", "longest_side", "failed", "notes", "dropped", "retyped"),
    *("stored_bytes", "seconds", "formats", "auto_would_keep", "remarks", "copies", "unchecked"),
    "unchecked_videos",
)
RECORD_OVERHEAD = 500  # two checksums and two headers, less the path
_EXAMPLES_OF_A_KIND = 100
_MOST_EXAMPLES = 1000


@dataclass
class Findings:
    """Skipped images, or warnings. All are counted, and the first few of each kind are listed."""

    total: int = 0
    listed: list[dict[str, Any]] = field(default_factory=list)
    kinds: Counter[Finding] = field(default_factory=Counter)
    """Counts by kind, where `where` is a pattern such as `messages[].content[]` or `*.heic`."""

    def add(self, item: Item, finding: Finding) -> None:
        self.total += 1
        if item.line is None or (item.row and item.row.form == "tar"):
            pattern = "*" + os.path.splitext(finding.where)[1].lower()
        else:
            pattern = re.sub(r"\[\d+]", "[]", finding.where)
        kind = Finding(pattern, finding.reason)
        if kind in self.kinds or len(self.kinds) < _MOST_EXAMPLES:
            self.kinds[kind] += 1
            if self.kinds[kind] <= _EXAMPLES_OF_A_KIND and len(self.listed) < _MOST_EXAMPLES:
                self.listed.append({"file": item.file, "line": item.line, **finding._asdict()})


@dataclass
class Report:
    """What a run of `warm` or `inline` has found so far."""

    strict: bool = False
    """Whether a skipped image or a warning counts as a failure."""
    drops_rows: bool = False
    """Whether an output is written without the bad rows, rather than not at all."""
    is_incomplete: bool = False
    sources: int = 0
    good_rows: int = 0
    inline: int = 0
    unchecked: int = 0
    """The http(s) URLs that were not fetched."""
    unchecked_videos: int = 0
    copies: int = 0
    """The sources that have the same bytes as an earlier one."""
    first_copy: str = ""
    contents: set[int] = field(default_factory=set)
    sizes: RowSizes | None = field(default_factory=RowSizes)
    """None if rows are not seen whole, as in a shard."""
    lengths: RowLengths | None = None
    cached: int = 0
    encoded: int = 0
    not_stored: int = 0
    unstored_bytes: int = 0
    stored_bytes: int = 0
    """The length of the URLs that this run has added to the cache."""
    seconds: float = 0
    formats: Counter[str] = field(default_factory=Counter)
    auto_would_keep: int = 0
    """JPEGs that were made into PNGs for no reason but the format."""
    write_error: str | None = None
    max_size_needed: int | None = None
    interrupted: bool = False
    video_frames: int = 0
    largest_url: dict[str, Any] | None = None
    longest_side: dict[str, Any] | None = None
    failed: Spool = field(default_factory=Spool)
    notes: Spool = field(default_factory=Spool)
    dropped: Spool = field(default_factory=Spool)
    notices: Notices = field(default_factory=Notices)
    bad_sources: set[int] = field(default_factory=set)
    bad_videos: dict[int, Finding] = field(default_factory=dict)
    lately_encoded: FIFOCache[str, None] = field(default_factory=lambda: FIFOCache(1 << 16))
    skipped: Findings = field(default_factory=Findings)
    warnings: Findings = field(default_factory=Findings)
    remarks: list[dict[str, str]] = field(default_factory=list)
    may_have_resized: bool = False
    retyped: list[str] = field(default_factory=list)
    advance: Callable[[int], None] = lambda done: None
    """Called with the number of sources done since its last call, to show progress."""

    def fields(self) -> dict[str, object]:
        """The fields that `--json` prints."""
        fields = {name: getattr(self, name) for name in _JSON_FIELDS}
        for name, findings in (("skipped", self.skipped), ("warnings", self.warnings)):
            fields |= {name: findings.listed, f"{name}_total": findings.total}
        fields |= (self.sizes or RowSizes()).fields()
        return fields | (self.lengths.fields() if self.lengths else NO_LENGTHS)

    def is_clean(self) -> bool:
        return not self.failed and not self._has_strict_findings() and self.may_write()

    def may_write(self) -> bool:
        return self.may_go_on() and not self.has_lost_everything()

    def has_lost_everything(self) -> bool:
        """Whether every row or every image is bad, as when `--root` has been forgotten."""
        has_no_image = self.bad_sources and not self.largest_url
        return bool(self.dropped and (has_no_image or not self.good_rows))

    def may_go_on(self) -> bool:
        """Whether the output is still wanted. Part of an input is never passed off as the whole."""
        if self.drops_rows:
            return not self.is_incomplete
        return not self.failed and not self._has_strict_findings()

    def _has_strict_findings(self) -> bool:
        return self.strict and bool(self.skipped.total or self.warnings.total)

    def fail(self, item: Item, error: str, source: str | None = None) -> None:
        """Without a `source`, the fault is in the line or the file itself."""
        self.is_incomplete |= item.is_fatal
        self.failed.append({"source": source, "file": item.file, "line": item.line, "error": error})

    def add(self, item: Item, outcomes: dict[str, Outcome]) -> bool:
        """Returns whether the item is good. A bad source is listed only where it first comes."""
        findings_before = self.skipped.total + self.warnings.total
        self._add_findings(item)
        for source in item.new:
            self._add_source(item, source, outcomes[source.origin])
        self._add_videos(item, outcomes)
        are_valid = [self._is_valid(item, each, outcomes.get(each.origin)) for each in item.sources]
        are_valid += [self._add_data_url(item, each, outcomes[each.origin]) for each in item.inline]
        is_good = not item.error and all(are_valid) and self._is_short_enough(item)
        if self.strict and self.skipped.total + self.warnings.total > findings_before:
            is_good = False
            # A finding without a row, such as one about an earlier row, cannot be left out.
            self.is_incomplete |= item.row is None
        if self.drops_rows and not is_good and not item.is_fatal:
            self.dropped.append({"file": item.file, "line": item.line})
        self.good_rows += is_good and item.row is not None
        self.advance(len(item.new) + len(item.inline) + len(item.new_videos))
        return is_good

    def _add_findings(self, item: Item) -> None:
        """Those of the reader, which has opened no image."""
        self.unchecked += item.remote
        if item.error:
            self.fail(item, item.error)
        if item.remark:
            self.remarks.append({"file": item.file, "remark": item.remark})
        for skipped in item.skipped:
            self.skipped.add(item, skipped)
        for warning in item.warnings:
            self.warnings.add(item, warning)

    def _add_videos(self, item: Item, outcomes: dict[str, Outcome]) -> None:
        """A bad video is only a warning, since `warm` has nothing to store of it."""
        self.unchecked_videos += item.unreachable_videos
        for video in item.new_videos:
            outcome = outcomes[video.origin]
            if outcome.error:
                self.bad_videos[path_hash(video.origin)] = Finding(video.name, outcome.cause)
            elif outcome.clip is None:
                self.unchecked_videos += 1
            elif self.lengths:
                self.lengths.note(video, outcome)
        for video in item.videos:
            if finding := self.bad_videos.get(path_hash(video.origin)):
                self.warnings.add(item, finding)

    def _is_short_enough(self, item: Item) -> bool:
        if self.sizes:
            self.sizes.add_row(item)
        problems = self.lengths.judge(item).problems if self.lengths and item.row else []
        for problem in problems:
            self.fail(item, problem.text)
        return not problems

    def _is_valid(self, item: Item, source: Input, outcome: Outcome | None) -> bool:
        """A source that an earlier batch has tried has no `outcome` in this one."""
        if self.bad_sources and path_hash(source.origin) in self.bad_sources:
            return False
        if outcome and outcome.error:
            self.bad_sources.add(path_hash(source.origin))
            hint = root_hint(item, source)
            error = f"{outcome.error} ({hint})" if hint else outcome.error
            self.fail(item, error, source.given[:LONGEST_PATH])
            return False
        return True

    def _add_data_url(self, item: Item, url: Input, outcome: Outcome) -> bool:
        """Returns whether it is valid."""
        self.inline += 1
        if outcome.error:
            self.fail(item, outcome.error, url.given)
            return False
        self._add_image(url, f"{item.file}:{item.line}", outcome)
        for fault in outcome.faults:
            self.warnings.add(item, Finding("a data URL", fault))
        return True

    def _add_source(self, item: Item, source: Input, outcome: Outcome) -> None:
        self.sources += 1
        if outcome.error:
            return
        content = hash(digest_in(outcome.entry_name))
        if content in self.contents:
            self.copies += 1
            self.first_copy = self.first_copy or source.given
        self.contents.add(content)
        # If two workers encode equal files at once, the second counts as cached, as in one process.
        encoded = outcome.encoded and outcome.entry_name not in self.lately_encoded
        if encoded and outcome.stored:
            self.lately_encoded[outcome.entry_name] = None
            self.stored_bytes += outcome.entry_bytes
        self.formats[outcome.source_format] += 1
        self.auto_would_keep += outcome.is_jpeg_as_png
        self.encoded += encoded
        self.cached += not encoded
        self._add_image(source, source.given, outcome)
        for fault in outcome.faults:
            self.warnings.add(item, Finding(source.given, fault))

    def _add_image(self, image: Input, name: str, outcome: Outcome) -> None:
        if self.sizes:
            self.sizes.add_image(image, outcome.url_bytes)
        if self.lengths:
            self.lengths.note(image, outcome)
        self._note_storing(image, outcome)
        self._describe(name, outcome)

    def _note_storing(self, source: Input, outcome: Outcome) -> None:
        if not outcome.stored:
            self.not_stored += 1
            self.unstored_bytes += outcome.entry_bytes + len(source.name) + RECORD_OVERHEAD
        for remedy, message in outcome.cache_errors:
            self.notices.give(message, kind=remedy)
        self.write_error = outcome.write_error or self.write_error

    def _describe(self, source: str, outcome: Outcome) -> None:
        for note in outcome.notes:
            self.notes.append({"source": source, "note": note})
        if not self.largest_url or outcome.url_bytes > self.largest_url["bytes"]:
            self.largest_url = {"source": source, "bytes": outcome.url_bytes}
        if not self.longest_side or max(outcome.size) > self.longest_side["pixels"]:
            self.longest_side = {"source": source, "pixels": max(outcome.size)}
