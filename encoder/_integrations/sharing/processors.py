"""All that an image processor's result depends on, besides its images."""

import functools
import inspect
import random
import re
import sys
from collections.abc import Hashable
from typing import Any

import numpy as np

from dataurl_cache._integrations.sharing.keys import Unshareable, key_of

_MAY_DRAW = re.compile(r"random|rand[a-z]*\(|rng|secrets|augment", re.IGNORECASE)


def settings_of(processor: Any, options: dict[str, Any]) -> Hashable:
    """Its class, its attributes and those of its classes as they are now, and torch's defaults."""
    classes = type(processor).__mro__[:-1]
    device = options.get("device") or getattr(processor, "device", None)
    if str(device or "cpu") != "cpu" or any(map(_may_draw_unseen, classes)):
        raise Unshareable
    inherited = [item for kind in classes for item in vars(kind).items() if _is_a_setting(*item)]
    torch = sys.modules.get("torch")
    defaults = torch and (
        torch.get_default_dtype(),
        torch.empty(0).device,
        torch.is_autocast_enabled("cpu"),
    )
    return classes[0], key_of(vars(processor), inherited, sorted(options.items()), defaults)


def random_states() -> object:
    """If these change during a run, the processor may have drawn random numbers."""
    torch = sys.modules.get("torch")
    numpys: Any = np.random.get_state()
    return (
        random.getstate(),
        (numpys[1].tobytes(), *numpys[2:]),
        torch and torch.get_rng_state().numpy().tobytes(),
    )


@functools.cache
def _may_draw_unseen(kind: type) -> bool:
    """Code from outside `transformers` may have a generator of its own, so its source is read."""
    if kind.__module__.startswith("transformers."):
        return False
    try:
        return bool(_MAY_DRAW.search(inspect.getsource(sys.modules[kind.__module__])))
    except (KeyError, OSError, TypeError):
        return True


def _is_a_setting(name: str, value: object) -> bool:
    return not (name.startswith("_") or callable(value) or hasattr(value, "__get__"))
