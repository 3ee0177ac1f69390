"""Each step's figures, for the timing metrics that NeMo RL's actor sends to its loggers."""

from dataurl_cache import _nemo
from dataurl_cache._engine import Stats

_reported = Stats()


def add_metrics(item: object) -> None:
    """`item` is what `run_rollouts` yields. Only a step's last has metrics, as its third value."""
    global _reported
    match item:
        case (_, _, dict() as metrics) if all(isinstance(v, int | float) for v in metrics.values()):
            before, _reported = _reported, _nemo.default_encoder().stats
            step = {name: now - getattr(before, name) for name, now in vars(_reported).items()}
            hits = step["memory_hits"] + step["disk_hits"] + step["content_hits"]
            step["hit_rate"] = hits / (hits + step["encoded"]) if step["encoded"] else 1.0
            for name in ("hit_rate", "encoded", "seconds", "store_errors"):
                metrics[f"dataurl_cache/{name}"] = step[name]
