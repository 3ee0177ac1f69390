"""Describe a value by its content, so that equal descriptions mean equal results."""

import ctypes
import dataclasses
import enum
import numbers
import os
import sys
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import xxhash
from PIL import ExifTags, Image

from dataurl_cache._imaging.recipe import switches_now
from dataurl_cache._sources.file import FileSource
from dataurl_cache.cache.keys import digest_of
from dataurl_cache.tools.run.sharing import Unshareable

_PLAIN = (type(None), bool, int, float)
_SAMPLES = 64  # a hint samples this many pixels along each side
_STRIP_PIXELS = 1 << 16  # a strip of this size stays in a core's cache


class _ArrowArray(ctypes.Structure):
    """The start of the struct by that name in Arrow's C data interface."""


_ArrowArray._fields_ = [
    *((name, ctypes.c_int64) for name in ("length", "nulls", "offset", "n_buffers", "n_children")),
    ("buffers", ctypes.POINTER(ctypes.c_void_p)),
    ("children", ctypes.POINTER(ctypes.POINTER(_ArrowArray))),
]
_array_in_capsule = ctypes.PYFUNCTYPE(
    ctypes.POINTER(_ArrowArray), ctypes.py_object, ctypes.c_char_p
)(("PyCapsule_GetPointer", ctypes.pythonapi))


def key_of(*values: object) -> str:
    """Any PIL image among them must have been loaded."""
    return digest_of(repr(_described(values)).encode())


def key_of_file(path: str) -> str:
    """The bytes that `open(path)` gives, and the switches under which Pillow would decode them."""
    if not os.path.isfile(path):
        raise Unshareable("an image is a URL, or names no file")
    try:
        digest = FileSource(path).read().digest
    except OSError:  # the original has its own error for that
        raise Unshareable("a file cannot be read") from None
    return key_of(digest, switches_now(), Image.MAX_IMAGE_PIXELS)


def hint_of(image: Any) -> Hashable:
    """A rough hash that is equal for equal images, at a small part of the cost of a key."""
    if type(image) is str:
        return image
    if isinstance(image, Image.Image) and all(image.size):
        sample = image.im.resize((_SAMPLES, _SAMPLES), Image.Resampling.NEAREST)
        return image.size, pixel_digest(image._new(sample))
    if (array := _array_in(image)) is None or array.ndim not in (2, 3):
        raise Unshareable("the input is a video, or is of a type that we do not know")
    steps = tuple(slice(None, None, 1 + side // _SAMPLES) for side in array.shape)
    return array.shape, digest_of(array[steps].tobytes())


def traits_of(image: Image.Image) -> str:
    """All but the pixels that a reader of a loaded image may go by."""
    palette = image.palette and (image.palette.mode, image.getpalette(None))
    # `getexif` keeps what it has read, and a program may have changed that.
    exif = vars(image).get("_exif") or {}
    return repr((image.mode, image.size, palette, image.info, exif.get(ExifTags.Base.Orientation)))


def pixel_digest(image: Image.Image, new_hash: Callable[[], Any] = xxhash.xxh3_128) -> bytes:
    """A hash of a loaded image's pixels.

    `tobytes` packs RGB into three bytes a pixel, which takes six times as long as the hash.
    Pillow's Arrow view shows the four bytes as they lie. It fails on a large or a mapped image, so
    it is taken of copies of strips.
    """
    digest, (width, height) = new_hash(), image.size
    core: Any = image.im
    alignment = Image.core.get_alignment()  # type: ignore[attr-defined]
    has_view = hasattr(core, "__arrow_c_array__") and alignment <= 4
    if image.mode != "RGB" or not has_view or not 0 < width <= _STRIP_PIXELS:
        digest.update(image.tobytes())
        return bytes(digest.digest())
    for top in range(0, height, step := _STRIP_PIXELS // width):
        strip = core.crop((0, top, width, min(top + step, height)))
        capsule = strip.__arrow_c_array__()  # it owns the bytes that are read below
        samples = _array_in_capsule(capsule, b"arrow_array").contents.children[0].contents
        digest.update((ctypes.c_char * samples.length).from_address(samples.buffers[1]))
    return bytes(digest.digest())


def is_tensor(value: object) -> bool:
    """Whether it is a plain tensor. One on a GPU, or one that needs gradients, is unshareable."""
    tensor: Any = value
    if type(value) is not getattr(sys.modules.get("torch"), "Tensor", None):
        return False
    if tensor.requires_grad or tensor.device.type != "cpu":
        raise Unshareable("a tensor is on a GPU, or needs gradients")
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
        return kind, _described(traits_of(value)), pixel_digest(value)
    if (array := _array_in(value)) is not None:
        # Its axes are hashed in the order in which they lie in memory, which spares a copy.
        in_order = array.transpose(np.argsort(array.strides)[::-1])
        digest = xxhash.xxh3_128_hexdigest(np.ascontiguousarray(in_order).data)
        return kind, str(value.dtype), array.shape, array.strides, digest
    raise Unshareable(f"a setting or an argument is a {kind.__name__}, which we cannot compare")


def _array_in(value: Any) -> Any:
    if is_tensor(value):
        torch = sys.modules["torch"]
        try:  # numpy has no bfloat16
            return (value.view(torch.int16) if value.dtype is torch.bfloat16 else value).numpy()
        except TypeError:
            raise Unshareable(f"a tensor is of the type {value.dtype}") from None
    return value if type(value) is np.ndarray and value.dtype.kind in "biuf" else None


def _is_torch_setting(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.dtype | torch.device)
