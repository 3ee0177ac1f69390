"""The words of `run`'s report."""

from collections import Counter
from collections.abc import Iterator, Mapping

from dataurl_cache.cache.sizes import format_size
from dataurl_cache.tools.run import tally

Totals = Mapping[str, Counter[str]]

ENCODER = "Encoder"
"""The program's name for the work that a job's own code asked for."""

_NOTHING = (
    "no process had reported any work {}. A process reports nothing if it imports no program that "
    "we know, starts later in the background, runs with -I or -S, or cannot reach the cache "
    "directory from another node or container."
)
_WHEN_IT_WORKS = {
    "NeMo RL": " Only its Gym recipes send images in this way.",
    "TRL": " It encodes only in its vLLM server mode.",
    "transformers": " No image processor was called.",
    "vLLM": " With its own cache on, only the images of URLs are shared.",
}


def programs_in(totals: Totals) -> set[str]:
    return set(map(_program_of, totals)) - {tally.PROCESS, tally.NOTICES, tally.SETTINGS}


def lines_of(totals: Totals, peak_memory: int, job_cpu: float, when: str) -> Iterator[str]:
    """`job_cpu` is the whole job's CPU time, in nanoseconds."""
    programs = programs_in(totals)
    if not programs:
        yield _NOTHING.format(when)
        return
    yield f"work reported {when}:"
    names = [name for name in sorted(totals) if _program_of(name) in programs]
    lines = [line for name in names for line in _lines_about(name, totals[name])]
    yield from lines
    if not lines:
        for program in sorted(programs):
            yield f"{program}: patched, but no work was reported.{_WHEN_IT_WORKS.get(program, '')}"
    if any(totals[name][tally.SEEN] for name in names):
        saved = sum(_saved(totals[name]) for name in names)
        yield (
            f"in all, {_verdict(saved)}. The whole job used {_seconds(job_cpu)} CPU seconds, and "
            f"our memory in it peaked at {format_size(peak_memory)}."
        )


def _program_of(name: str) -> str:
    return name.partition(", ")[0]


def _lines_about(name: str, figures: Counter[str]) -> Iterator[str]:
    if not figures[tally.SEEN]:
        counts = [f"{count:,} {each.replace('_', ' ')}" for each, count in figures.items() if count]
        if counts and not figures[tally.SPENT]:
            yield f"{name}: {', '.join(counts)}"
        return
    # Without one image computed, there is nothing to tell what a hit has saved.
    verdict = f"; {_verdict(_saved(figures))}" if figures[tally.COMPUTED] else ""
    things = "videos" if "video" in name else "images"
    yield (
        f"{name}: {figures[tally.SEEN]:,} {things}, {figures[tally.COMPUTED]:,} computed, "
        f"in {_seconds(figures[tally.SPENT])} CPU seconds{verdict}"
    )
    for figure, images in figures.items():
        if images and figure.startswith(tally.UNSHARED):
            yield f"  {images:,} of them could not be shared, {figure.removeprefix(tally.UNSHARED)}"


def _saved(figures: Counter[str]) -> float:
    """A hit saves what its result took to compute. The encoder knows only the average of that."""
    if not figures[tally.COMPUTED]:
        return 0
    at_the_average = figures[tally.SEEN] * figures[tally.SPENT] / figures[tally.COMPUTED]
    return (figures[tally.WITHOUT_US] or at_the_average) - figures[tally.SPENT]


def _verdict(saved: float) -> str:
    if saved < 0:
        return f"none were saved, and about {_seconds(-saved)} CPU seconds were added"
    return f"about {_seconds(saved)} CPU seconds were saved"


def _seconds(nanoseconds: float) -> str:
    return f"{nanoseconds / 1e9:,.1f}"
