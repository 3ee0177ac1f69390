"""The one `Encoder` that a process's patched functions share."""

import os
import sys
from contextlib import suppress
from dataclasses import asdict

from dataurl_cache._encoder import Encoder
from dataurl_cache._engine import Stats
from dataurl_cache._settings import Settings
from dataurl_cache.cache.trouble import printable

_default: Encoder | None = None
_announced_in: int | None = None


def default_encoder() -> Encoder:
    """This process's shared `Encoder`, made from the environment at first use."""
    global _default
    made = _default or Encoder()
    _default = _default or made  # another thread may have been quicker
    return _default


def default_settings() -> Settings:
    return default_encoder().__getstate__()


def figures_of(encoder: Encoder | None) -> dict[str, float]:
    """An encoder's work, in the words of `run`'s report."""
    stats = encoder.stats if encoder else Stats()
    hits = stats.memory_hits + stats.disk_hits + stats.content_hits
    return {
        "sources": hits + stats.encoded,
        "hits": hits,
        "sent inline": stats.sent_inline,
        "skipped": stats.skipped,
        "store errors": stats.store_errors,
        "decodes": stats.decoded,
        "decodes saved": stats.decode_hits,
        "seconds": stats.seconds,
    }


def default_figures() -> dict[str, float]:
    return figures_of(_default)


def announce() -> None:
    """Print the directory and the settings, once in each process."""
    global _announced_in
    if _announced_in != os.getpid():
        _announced_in = os.getpid()
        settings = asdict(default_settings())
        directory = settings.pop("cache_dir")
        listed = " ".join(f"{name}={value}" for name, value in settings.items() if value)
        tell(f"caching in {directory} ({listed})")


def tell(news: str) -> None:
    """Print one line for whoever started the job. Trainers often silence other programs' logs."""
    with suppress(OSError, ValueError):
        print(printable(f"dataurl-cache: {news}"), file=sys.stderr)
