"""Our own encoders, whose counts go into `run`'s report like any other program's work."""

import weakref
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from dataurl_cache.tools.run import tally, unused_settings
from dataurl_cache.tools.run.patching import Original, install

if TYPE_CHECKING:
    from dataurl_cache._encoder import Encoder

_HITS = ("memory_hits", "disk_hits", "content_hits")
_FAULTS = ("store_errors", "sent_inline", "skipped")


class _Owner(NamedTuple):
    """The program for which an encoder works."""

    program: str
    obeys_the_settings: bool


_THE_JOB_ITSELF = _Owner("Encoder", obeys_the_settings=True)
_owners = weakref.WeakKeyDictionary[Any, _Owner]()


def patch(module: Any) -> None:
    install("Encoder", module.Counts, "add", _report)


def encoder_for(program: str, **settings: object) -> "Encoder":
    """An encoder with settings of a patch's own, which uses the memory of the process."""
    # The hook imports this file in the middle of the encoder's own import, so that cannot be above.
    from dataurl_cache._encoder import process_encoder

    encoder = process_encoder(**settings)
    report_as(program, encoder, obeys_the_settings=False)
    return encoder


def report_as(program: str, encoder: "Encoder", *, obeys_the_settings: bool) -> None:
    _owners[encoder._engine.counts] = _Owner(program, obeys_the_settings)


def _report(original: Original, counts: Any, amounts: Mapping[str, float]) -> Any:
    """`amounts` are what is added to the fields of an encoder's `Stats`."""
    program, obeys_the_settings = _owners.get(counts, _THE_JOB_ITSELF)
    hits = sum(amounts.get(name, 0) for name in _HITS)
    encodes = _figures(hits, amounts.get("encoded", 0), amounts.get("encode_cpu_seconds", 0))
    decodes = _figures(
        amounts.get("decode_hits", 0),
        amounts.get("decoded", 0),
        amounts.get("decode_cpu_seconds", 0),
    )
    for work, figures in ("encodes", encodes), ("decodes", decodes):
        if any(figures.values()):
            tally.add(tally.work_of(program, work), figures)
            _note_use_of_settings(obeys_the_settings)
    if faults := {name: int(amounts[name]) for name in _FAULTS if amounts.get(name)}:
        tally.add(program, faults)
    return original()


def _figures(hits: float, computed: float, cpu_seconds: float) -> dict[str, int]:
    return {
        tally.SEEN: int(hits + computed),
        tally.COMPUTED: int(computed),
        tally.SPENT: int(1e9 * cpu_seconds),
    }


def _note_use_of_settings(are_obeyed: bool) -> None:
    if are_obeyed:
        tally.add(tally.SETTINGS, {unused_settings.ENCODING: 1})
    else:
        unused_settings.announce_at_first_image()
