"""Compare the image processors of `transformers`, as we patch them, with stock's."""

import importlib
import random
import sys
import warnings
from contextlib import suppress

import numpy as np

from dataurl_cache.tools.run.hook.dataurl_cache_table import PROGRAMS
from dataurl_cache.tools.run.programs import transformers as integration
from support.likeness import likeness, spoil


def patch_transformers():
    """The original of `__call__` is then its `__wrapped__`."""
    base = importlib.import_module("transformers.image_processing_utils").BaseImageProcessor
    for name in () if hasattr(base.__call__, "__wrapped__") else PROGRAMS["transformers"][1]:
        with suppress(ModuleNotFoundError):
            integration.patch(importlib.import_module(name))


def outcome(call, *arguments, seed=0, **options):
    random.seed(seed), np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
    try:
        with warnings.catch_warnings(action="ignore"):
            result = call(*arguments, **options)
    except Exception as error:
        return type(error)
    seen = likeness(result)
    spoil(result)
    return seen


def assert_as_stock(processor, make_images, times=3, **options):
    """Each caller spoils what it gets. Stock's first call may change the processor's settings."""
    stock = getattr(type(processor).__call__, "__wrapped__", type(processor).__call__)
    expected = outcome(stock, processor, make_images(), **options)
    for _ in range(times):
        assert outcome(processor, make_images(), **options) == expected
    return expected
