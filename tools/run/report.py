"""The words of `run`'s report."""

from collections import Counter
from collections.abc import Iterator, Mapping

ENCODER = "Encoder"
"""The name of the work that a job's own code asked for."""

_HITS = ("memory_hits", "disk_hits", "content_hits")
_WORDS = {"decoded": "decodes", "decode_hits": "decodes saved"}
_NOTHING = (
    "no process had reported any work {}. A process reports nothing if it imports no program that "
    "we know, starts later in the background, runs with -I or -S, or cannot reach the cache "
    "directory from another node or container."
)
_LIKELY_REASONS = {
    "NeMo RL": "Only its Gym recipes send images in this way",
    "TRL": "It encodes only in its vLLM server mode",
    "transformers": "No image processor was called",
    "datasets": "No image was decoded: the rows may hold paths, or `decode` is off",
    "vLLM": "It may have been given decoded images, and no URLs",
}


def lines_of(totals: Mapping[str, Counter[str]], when: str) -> Iterator[str]:
    yield f"work reported {when}:" if totals else _NOTHING.format(when)
    for program, figures in sorted(totals.items()):
        reason = _LIKELY_REASONS.get(program, "It may have met no image")
        work = ", ".join(_phrases(figures))
        if figures["runs"] and not figures["runs saved"]:
            work += ". None was saved, most likely because no process met an image twice."
        yield f"{program}: {work or f'patched, but no work was reported. {reason}.'}"


def _phrases(figures: Counter[str]) -> Iterator[str]:
    hits = sum(figures[each] for each in _HITS)
    if sources := hits + figures["encoded"]:
        yield f"{sources:,} sources, {hits:,} hits"
    for name, value in figures.items():
        if value and name not in (*_HITS, "encoded", "seconds"):
            yield f"{value:,} {_WORDS.get(name, name.replace('_', ' '))}"
    if figures["seconds"]:
        yield f"{figures['seconds']:,.1f} seconds"
