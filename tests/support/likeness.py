"""All that a caller can tell of a result, and a way to spoil all of it."""

from collections.abc import Mapping

import numpy as np
from PIL import Image


def likeness(value):
    kind = type(value)
    if isinstance(value, Mapping):
        extra = sorted(getattr(value, "__dict__", ()))
        return kind, extra, [(key, likeness(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return kind, list(map(likeness, value))
    if isinstance(value, Image.Image):
        traits = [getattr(value, name, None) for name in ("format", "filename", "text", "layers")]
        content = (
            value.mode,
            value.size,
            value.getpalette(),
            dict(value.info),
            hash(value.tobytes()),
        )
        return kind, traits, content, dict(value.getexif())
    if hasattr(value, "dtype") and value.dtype != object:
        array = np.asarray(value.float() if "bfloat16" in str(value.dtype) else value)
        return kind, value.dtype, array.shape, array.flags.c_contiguous, hash(array.tobytes())
    return kind, likeness(list(value)) if isinstance(value, np.ndarray) else repr(value)


def spoil(value):
    if isinstance(value, Image.Image):
        value.paste(0, (0, 0, 9, 9))
        value.info["spoilt"] = value.getexif()[0x010F] = "yes"
        value.close()
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            spoil(item)
        value.clear()
    elif getattr(value, "ndim", 0) and getattr(getattr(value, "flags", None), "writeable", True):
        value[...] = 1
        getattr(value, "squeeze_", bool)()
