"""Describe a value by its content, so that equal descriptions mean equal results."""

import dataclasses
import enum
import numbers
import os
import sys
from collections.abc import Hashable
from typing import Any

import numpy as np
import xxhash
from PIL import ExifTags, Image

from dataurl_cache._imaging.recipe import Recipe
from dataurl_cache._sources import FileSource
from dataurl_cache.cache.keys import digest_of

_PLAIN = (type(None), bool, int, float)
_SAMPLES = 64  # along each side of an image, for its hint
_ANY_RECIPE = Recipe("png", "stored", 0)


class Unshareable(Exception):
    """The result may depend on something that no key holds, or it cannot be copied."""


def key_of(*values: object) -> str:
    return digest_of(repr(_described(values)).encode())


def key_of_file(path: str) -> str:
    """Its bytes, and the switches under which Pillow would decode them."""
    try:
        return key_of(FileSource(os.path.abspath(path)).read().digest, pillows_switches())
    except (OSError, ValueError):  # the original has its own error for that
        raise Unshareable from None


def pillows_switches() -> tuple[str, int | None]:
    return _ANY_RECIPE.names().own, Image.MAX_IMAGE_PIXELS


def hint_of(image: object) -> Hashable:
    """A rough hash that is equal for equal images, at a fiftieth of the cost of a key."""
    if isinstance(image, Image.Image) and all(image.size):
        sample = image.resize((_SAMPLES, _SAMPLES), Image.Resampling.NEAREST)
        return image.size, digest_of(sample.tobytes())
    if (array := _array_in(image)) is None or array.ndim not in (2, 3):  # more may be a video
        raise Unshareable
    steps = tuple(slice(None, None, 1 + side // _SAMPLES) for side in array.shape)
    return array.shape, digest_of(array[steps].tobytes())


def is_tensor(value: object) -> bool:
    """Whether it is a plain tensor. One on a GPU, or one that needs gradients, is unshareable."""
    tensor: Any = value
    if type(value) is not getattr(sys.modules.get("torch"), "Tensor", None):
        return False
    if tensor.requires_grad or tensor.device.type != "cpu":
        raise Unshareable
    return True


def _described(value: Any) -> object:
    """Something with a short `repr` that tells it from any other value."""
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind is str or kind is bytes:
        data = value.encode(errors="surrogatepass") if kind is str else value
        return value if len(data) < 100 else (kind, digest_of(data))
    if kind is list or kind is tuple:
        return kind, [_described(item) for item in value]
    if kind is dict:
        return kind, [(_described(key), _described(item)) for key, item in value.items()]
    if isinstance(value, enum.Enum | numbers.Number | np.bool_) or _is_torch_setting(value):
        return kind, repr(value)
    if dataclasses.is_dataclass(kind):
        return kind, _described(vars(value))
    if isinstance(value, Image.Image):
        return kind, _described(_traits_of(value)), digest_of(value.tobytes())
    if (array := _array_in(value)) is not None:
        digest = xxhash.xxh3_128_hexdigest(np.ascontiguousarray(array).data)
        return kind, array.dtype.str, array.shape, array.strides, digest
    raise Unshareable


def _traits_of(image: Image.Image) -> tuple[object, ...]:
    image.load()  # which may add to its `info`
    palette = image.palette and (image.palette.mode, image.getpalette(None))
    orientation = image.getexif().get(ExifTags.Base.Orientation) if image.format == "TIFF" else None
    return image.mode, image.size, image.format, palette, image.info, orientation


def _array_in(value: Any) -> Any:
    if is_tensor(value):
        try:
            return value.numpy()
        except TypeError:  # numpy has no such type
            raise Unshareable from None
    return value if type(value) is np.ndarray and value.dtype.kind in "biuf" else None


def _is_torch_setting(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.dtype | torch.device)
