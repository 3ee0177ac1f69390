"""`estimate`: what each setting would gain on a dataset, from a sample. Nothing is written."""

import base64
import io
import math
import os
import random
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dataurl_cache._imaging.opening import load_plugins
from dataurl_cache._imaging.reading import file_in, pixels_in
from dataurl_cache._imaging.recipe import Recipe
from dataurl_cache._imaging.render import render
from dataurl_cache._sources.base import Source
from dataurl_cache._sources.held import BytesSource
from dataurl_cache.cache.directory import DEFAULT_MAX_SIZE
from dataurl_cache.cache.errors import explain
from dataurl_cache.cache.machine import usable_cpus
from dataurl_cache.tools.datasets.rows import Item
from dataurl_cache.tools.warm.findings import RECORD_OVERHEAD
from dataurl_cache.tools.workers.batching import mark_new

_GENERATIONS = 16
_RECIPE = "--format auto --send reference"  # with these, each server decodes an image once
_FILE_SHARE = 3 / 4  # a reference stores the file, which is this share of its base64
_WEIGHED = 1024  # the sample is drawn from this many sources, by their sizes
_MOST_HELD = 512 << 20
_PLAIN = Recipe("png", "stored", 0)
_RECIPES = {
    "": _PLAIN,
    "--format auto": replace(_PLAIN, format="auto"),
    "--optimize decode": replace(_PLAIN, optimize="decode"),
    "--format auto --optimize decode": replace(_PLAIN, format="auto", optimize="decode"),
}


@dataclass(frozen=True)
class Choice:
    """What one choice of settings would cost on the dataset."""

    flags: str | None
    """None for the baseline, which is Pillow's PNG with no cache."""
    request_bytes: int
    encode_ms: float
    decode_ms: float
    cache_bytes: int


@dataclass(frozen=True)
class Estimate:
    """What `estimate` prints."""

    sources: int
    sampled: int
    failed: list[str]
    choices: list[Choice]
    flags: str
    reference_flags: str


class _Counted(NamedTuple):
    pool: list[Source]
    """A fair sample of the distinct sources."""
    sources: int
    per_request: float
    failed: list[str]


def estimate(items: Iterable[Item], sample: int, seed: int) -> Estimate:
    chance = random.Random(seed)
    pool, sources, per_request, failed = _count(items, max(sample, _WEIGHED), chance)
    weights = _draw(pool, sample, chance)
    load_plugins()
    with ThreadPoolExecutor(usable_cpus()) as threads:
        trials = dict(zip(weights, threads.map(_trial, weights), strict=True))
    failed += [trial for trial in trials.values() if isinstance(trial, str)]
    good = {source: trial for source, trial in trials.items() if not isinstance(trial, str)}
    if not good:
        raise OSError(failed[0] if failed else "there is no image to encode")
    # A drawn image that is bad is left out, and the others stand for it.
    means = np.average(list(good.values()), axis=0, weights=[weights[each] for each in good])
    means *= sum(weights.values()) / len(pool)
    choices = [
        Choice(
            flags,
            request_bytes=round(size * per_request),
            encode_ms=round(encode * per_request, 1),
            decode_ms=round(decode * per_request, 1),
            cache_bytes=0 if flags is None else round(sources * (size + RECORD_OVERHEAD)),
        )
        for flags, (size, encode, decode) in zip([None, *_RECIPES], means.tolist(), strict=True)
    ]
    by_flags = {choice.flags: choice for choice in choices}
    inline = _quickest_inline(choices[1:])
    return Estimate(
        sources,
        len(good),
        failed[:100],
        choices,
        flags=f"{inline.flags}{_limit_for(inline.cache_bytes)}".strip(),
        reference_flags=_RECIPE + _limit_for(_FILE_SHARE * by_flags["--format auto"].cache_bytes),
    )


def _quickest_inline(choices: list[Choice]) -> Choice:
    """The first that is nearly the quickest, for a server that decodes every request."""
    costs = [each.encode_ms + _GENERATIONS * each.decode_ms for each in choices]
    return next(each for each, cost in zip(choices, costs, strict=True) if cost <= 1.1 * min(costs))


def _limit_for(cache_bytes: float) -> str:
    """The flag for a limit with a quarter to spare, if the default limit is too low."""
    needed = 1.25 * cache_bytes
    return f" --max-size {math.ceil(needed / (1 << 30))}GiB" if needed > DEFAULT_MAX_SIZE else ""


def _count(items: Iterable[Item], most: int, chance: random.Random) -> _Counted:
    """Read the whole dataset, and keep a random sample of its sources."""
    lots: dict[float, Source] = {}
    sources = images = requests = held = 0
    failed = list[str]()
    highest = 1.0
    for item in mark_new(items):
        if item.error and len(failed) < 100:
            failed.append(f"{item.file}{f':{item.line}' if item.line else ''}: {item.error}")
        images += len(item.sources)
        requests += bool(item.sources)
        sources += len(item.new)
        for source in item.new:
            if isinstance(source, Source) and (lot := chance.random()) < highest:
                lots[lot] = source
                held += _held_by(source)
            while len(lots) > most or (held > _MOST_HELD and len(lots) > 1):
                highest = max(lots)
                held -= _held_by(lots.pop(highest))
    return _Counted(list(lots.values()), sources, images / max(requests, 1), failed)


def _draw(pool: list[Source], sample: int, chance: random.Random) -> dict[Source, float]:
    """Sources, each with the number of the pool's that it stands for.

    A few large images can be most of a cache. So the pool is laid out by kind and size, and is cut
    at even steps, half by count and half by bytes.
    """
    if len(pool) <= sample:
        return dict.fromkeys(pool, 1)
    sizes = {source: _size_of(source) for source in pool}
    mean = statistics.fmean(sizes.values())
    laid_out = sorted(pool, key=lambda each: (os.path.splitext(each.name)[1].lower(), sizes[each]))
    widths = np.array([sizes[source] + mean for source in laid_out])
    step = widths.sum() / sample
    weights = defaultdict[Source, float](float)
    for index in np.searchsorted(widths.cumsum(), step * (chance.random() + np.arange(sample))):
        weights[laid_out[index]] += step / widths[index]
    return weights


def _held_by(source: Source) -> int:
    return source.size if isinstance(source, BytesSource) else 0


def _size_of(source: Source) -> int:
    with suppress(OSError, ValueError):
        return _held_by(source) or os.path.getsize(source.name) or 1
    return 1


def _trial(source: Source) -> NDArray[np.float64] | str:
    """For the baseline and each recipe: the URL's length, and the ms to encode and to decode."""
    try:
        content = source.read().content
        assert isinstance(content, bytes)
        encoders: list[Callable[[bytes], str]] = [
            _baseline,
            *(partial(_url_by, recipe) for recipe in _RECIPES.values()),
        ]
        return np.array([_timed(encode, content) for encode in encoders])
    except Exception as error:
        return explain(source.named(error))


def _timed(encode: Callable[[bytes], str], content: bytes) -> tuple[float, float, float]:
    started = time.thread_time()
    url = encode(content)
    encoded = time.thread_time()
    pixels_in(file_in(url))
    return len(url), 1000 * (encoded - started), 1000 * (time.thread_time() - encoded)


def _url_by(recipe: Recipe, content: bytes) -> str:
    return render(content, recipe)[0]


def _baseline(content: bytes) -> str:
    png = io.BytesIO()
    pixels_in(content).save(png, "PNG")
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
