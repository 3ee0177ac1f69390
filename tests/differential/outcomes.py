"""All that a job can tell of a call: its result or error, and its warnings.

The generated programs print these. They import nothing of dataurl-cache's, so that the same files
run plain, under `run`, and under the `run` of an earlier commit.
"""

import dataclasses
import json
import random
import re
import signal
import sys
import time
import warnings
from collections.abc import Mapping

import numpy as np
import xxhash
from PIL import Image


def likeness(value):
    """Plain data that is equal only for values that a program could not tell apart."""
    kind = type(value).__name__
    if dataclasses.is_dataclass(value):
        return kind, likeness(vars(value))
    if isinstance(value, Mapping):
        attributes = sorted(getattr(value, "__dict__", ()))
        return kind, attributes, [(str(key), likeness(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return kind, list(map(likeness, value))
    if isinstance(value, Image.Image):
        return kind, *_of_image(value)
    if isinstance(value, np.ndarray):
        content = likeness(value.tolist()) if value.dtype == object else _digest(value.tobytes())
        form = _form(value.shape, value.strides)
        return kind, str(value.dtype), form, value.flags.writeable, content
    if kind == "Tensor":
        return kind, *_of_tensor(value)
    return kind, _without_addresses(repr(value))


def outcome(call):
    """The call's result or None, and what is to be compared of it."""
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", ResourceWarning)  # it comes when the collector chooses
        try:
            result = call()
            seen = likeness(result)
        except Exception as error:
            result, seen = None, ("error", type(error).__name__, _without_addresses(str(error)))
    return result, (seen, [f"{each.category.__name__}: {each.message}" for each in warned])


def record(name, seen):
    print(json.dumps([name, seen]), flush=True)


def picture(seed, size, mode="RGB"):
    noise = np.random.default_rng(seed).integers(256, size=(9, 12, 4), dtype=np.uint8)
    rows, columns = np.arange(size[1]) * 9 // size[1], np.arange(size[0]) * 12 // size[0]
    smooth = noise[rows][:, columns]
    grain = np.random.default_rng(seed).integers(8, size=smooth.shape, dtype=np.uint8)
    return Image.fromarray(smooth ^ grain).convert(mode)


class OutOfTime(Exception):
    pass


def alarms_lost(work, alarms, seed):
    """Interrupt `work` by a handler that raises, and count the errors that never reach us."""
    draw, raised, lost = random.Random(seed), [], 0

    def handler(number, frame):
        names = []
        while frame:
            names.append(frame.f_code.co_name)
            frame = frame.f_back
        # Python drops the errors of finalizers, and Pillow those of its parser of a JPEG's header.
        is_in_the_header = "APP" in names or "_read_dpi_from_exif" in names
        if names[0] in ("__del__", "remove", "_remove", "cb") or is_in_the_header:
            signal.setitimer(signal.ITIMER_REAL, 1e-4)
        else:
            raised.append(True)
            raise draw.choice([OutOfTime, TimeoutError, RuntimeError])

    started = time.perf_counter()
    work()
    seconds = time.perf_counter() - started
    previous = signal.signal(signal.SIGALRM, handler)
    for _ in range(alarms):
        raised.clear()
        try:
            signal.setitimer(signal.ITIMER_REAL, draw.uniform(1e-4, 1e-4 + seconds))
            while not raised:
                work()
            lost += 1
        except Exception:
            assert raised
    signal.signal(signal.SIGALRM, previous)
    return lost


def _of_image(image):
    try:
        pixels = _digest(image.tobytes())
    except ValueError as error:
        pixels = str(error)
    traits = [getattr(image, name, None) for name in ("format", "filename", "readonly")]
    return image.mode, image.size, traits, _without_addresses(repr(image.info)), pixels


def _of_tensor(tensor):
    """`numpy()` would leave a trace on the tensor itself, so it is called on a copy."""
    torch = sys.modules["torch"]
    flat = tensor.detach().clone(memory_format=torch.contiguous_format).reshape(-1)
    content = _digest(flat.view(torch.uint8).numpy())
    can_grow = tensor.untyped_storage().resizable()
    return str(tensor.dtype), _form(tensor.shape, tensor.stride()), can_grow, content


def _form(shape, strides):
    """The stride of an axis of length 1 means nothing."""
    axes = zip(shape, strides, strict=True)
    return list(shape), [stride for length, stride in axes if length > 1]


def _digest(data):
    return xxhash.xxh3_64_hexdigest(data)


def _without_addresses(text):
    return re.sub(r"0x[0-9a-fA-F]{6,}", "", text)
