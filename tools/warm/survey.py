"""Go through a dataset to learn what the cache has of it, and store nothing."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from dataurl_cache.cache.keys import path_hash
from dataurl_cache.tools.datasets.rows import Item
from dataurl_cache.tools.warm.findings import Report
from dataurl_cache.tools.workers.batching import BatchExecutor, Outcome, mark_new, outcomes_of

_DIGEST_BYTES = 16


@dataclass
class Survey:
    """The report has the faults of the dataset itself. No image is decoded, so none is judged."""

    report: Report = field(default_factory=Report)
    sources: int = 0
    would_hit: int = 0
    would_encode: int = 0
    names: set[int] | None = None
    """The hashes of the sources' names, if they are wanted."""
    _digests: defaultdict[str, bytearray] = field(default_factory=lambda: defaultdict(bytearray))
    """Packed, by their first two characters, which takes a sixth of the memory of a set."""

    def take(self, items: Iterable[Item], executor: BatchExecutor) -> None:
        """Look up each source. The executor's task must be one that `only_probes`."""
        without_videos = (replace(item, videos=[]) if item.videos else item for item in items)
        for item, outcomes in outcomes_of(mark_new(without_videos), executor):
            if item.error:
                self.report.fail(item, item.error)
            for source in item.new:
                self.sources += 1
                if self.names is not None:
                    self.names.add(path_hash(source.name))
                outcome = outcomes[source.origin]
                if error := outcome.error:
                    self.report.fail(item, error, source.given)
                else:
                    self.would_hit += not outcome.encoded
                    self.would_encode += outcome.encoded
            for source in (*item.new, *item.inline):
                self._add_digest(outcomes[source.origin])
            self.report.advance(len(item.new) + len(item.inline))

    def fields(self) -> dict[str, object]:
        """The fields that `--json` prints."""
        counts = {name: getattr(self, name) for name in ("sources", "would_hit", "would_encode")}
        return counts | {"failed": self.report.failed}

    def digests(self) -> Iterator[set[str]]:
        """Its images' digests, in sets that each start with the same two characters."""
        for packed in self._digests.values():
            starts = range(0, len(packed), _DIGEST_BYTES)
            yield {packed[start : start + _DIGEST_BYTES].hex() for start in starts}

    def _add_digest(self, outcome: Outcome) -> None:
        if outcome.digest:
            self._digests[outcome.digest[:2]] += bytes.fromhex(outcome.digest)
