"""Add the encoder's figures for each step to those that NeMo RL logs."""

import functools
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

from dataurl_cache._encoder import default_encoder
from dataurl_cache._stats import Stats
from dataurl_cache.tools.run.patching import tolerating

_METRICS = (
    "hit_rate",
    "encoded",
    "seconds",
    "store_errors",
    "sent_inline",
    "decoded",
    "decode_hits",
)

_reported = Stats()


def with_metrics(
    original: Callable[..., AsyncGenerator[Any]], prepare: Callable[[], None]
) -> Callable[..., AsyncGenerator[Any]]:
    # The wrapper keeps its own qualified name, or pickle would take it for NeMo RL's method.
    @functools.wraps(original, assigned=("__name__", "__doc__"))
    async def run_rollouts(*arguments: Any, **options: Any) -> AsyncGenerator[Any]:
        with tolerating("NeMo RL"):
            prepare()
        async with aclosing(original(*arguments, **options)) as items:
            async for item in items:
                with tolerating("NeMo RL"):
                    add_metrics(item)
                yield item

    return run_rollouts


def add_metrics(item: object) -> None:
    """`item` is what `run_rollouts` yields. Only a step's last has metrics, as its last value."""
    global _reported
    match item:
        case (_, _, *_, dict() as metrics) if all(
            isinstance(value, int | float) for value in metrics.values()
        ):
            stats = default_encoder().stats
            step = stats - _reported
            _reported = stats
            metrics.update({f"dataurl_cache/{name}": getattr(step, name) for name in _METRICS})
