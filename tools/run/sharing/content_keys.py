"""Describe a value by its content, so that equal descriptions mean equal results.

It imports neither Pillow, numpy nor torch. A value can be of theirs only if they are loaded.
"""

import ctypes
import dataclasses
import enum
import numbers
import sys
from collections.abc import Callable, Hashable
from typing import Any

import xxhash

from dataurl_cache.cache.keys import digest_of
from dataurl_cache.tools.run.sharing import Unshareable, tensors

_PLAIN = (type(None), bool, int, float)
_SAMPLES = 48  # a hint samples this many pixels along each side of an image
_VIDEO_SAMPLES = 12
_SAMPLE_BYTES = 64  # a hint takes this many bytes from the middle of a file
_STRIP_PIXELS = 1 << 16  # a strip of this size stays in a core's cache
_NEAREST = 0  # Pillow's filter
_ORIENTATION = 0x0112  # the EXIF tag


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


def hint_of(image: Any) -> Hashable:
    """A rough hash of a loaded image, an array or a tensor, at a small part of a key's cost."""
    if is_pil_image(image) and all(image.size):
        sample = image.im.resize((_SAMPLES, _SAMPLES), _NEAREST)
        return image.size, pixel_digest(image._new(sample))
    if not (_is_array(image) or tensors.is_tensor(image)):
        raise Unshareable(f"an input is a {type(image).__name__}, which we cannot compare")
    samples = _SAMPLES if image.ndim <= 3 else _VIDEO_SAMPLES
    sample = image[tuple(slice(None, None, 1 + side // samples) for side in image.shape)]
    data = sample.tobytes() if _is_array(image) else tensors.bytes_of(sample)
    return tuple(image.shape), digest_of(data)


def hint_of_bytes(data: bytes) -> Hashable:
    middle = len(data) // 2
    return len(data), data[middle : middle + _SAMPLE_BYTES]


def hint_of_file(file: Any) -> Hashable:
    """`hint_of_bytes` for an open file, whose position stays as it is."""
    position = file.tell()
    try:
        length = file.seek(0, 2)
        file.seek(length // 2)
        return length, file.read(_SAMPLE_BYTES)
    finally:
        file.seek(position)


def is_pil_image(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("PIL.Image"), "Image", ()))


def traits_of(image: Any) -> str:
    """All but the pixels that a reader of a loaded image may go by."""
    palette = image.palette and (image.palette.mode, image.getpalette(None))
    # `getexif` keeps what it has read, and a program may have changed that.
    exif = vars(image).get("_exif")
    orientation = None if exif is None else exif.get(_ORIENTATION)
    return repr((image.mode, image.size, image.format, palette, image.info, orientation))


def pixel_digest(image: Any, new_hash: Callable[[], Any] = xxhash.xxh3_128) -> bytes:
    """A hash of a loaded image's pixels.

    `tobytes` packs RGB into three bytes a pixel, which takes six times as long as the hash.
    Pillow's Arrow view shows the four bytes as they lie. It fails on a large or a mapped image, so
    it is taken of copies of strips.
    """
    digest = new_hash()
    width, height = image.size
    alignment = sys.modules["PIL.Image"].core.get_alignment()
    has_view = hasattr(image.im, "__arrow_c_array__") and alignment <= 4
    if image.mode != "RGB" or not has_view or not 0 < width <= _STRIP_PIXELS:
        digest.update(image.tobytes())
        return bytes(digest.digest())
    rows = _STRIP_PIXELS // width
    for top in range(0, height, rows):
        strip = image.im.crop((0, top, width, min(top + rows, height)))
        capsule = strip.__arrow_c_array__()  # it owns the bytes that are read below
        samples = _array_in_capsule(capsule, b"arrow_array").contents.children[0].contents
        digest.update((ctypes.c_char * samples.length).from_address(samples.buffers[1]))
    return bytes(digest.digest())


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
    if isinstance(value, enum.Enum | numbers.Number) or _is_scalar_of_a_library(value):
        return kind, repr(value)
    if dataclasses.is_dataclass(kind):
        return kind, _described(vars(value))
    if is_pil_image(value):
        return kind, _described(traits_of(value)), pixel_digest(value)
    if _is_array(value):
        return kind, _described_array(value)
    if tensors.is_tensor(value):
        form = value.dtype, value.shape, value.stride(), value.untyped_storage().resizable()
        return kind, form, digest_of(tensors.bytes_of(value))
    raise Unshareable(f"a setting or an argument is a {kind.__name__}, which we cannot compare")


def _described_array(array: Any) -> object:
    numpy = sys.modules["numpy"]
    # Its axes are hashed in the order in which they lie in memory, which spares a copy.
    in_order = array.transpose(numpy.argsort(array.strides)[::-1])
    digest = digest_of(numpy.ascontiguousarray(in_order).data)
    return str(array.dtype), array.shape, array.strides, array.flags.writeable, digest


def _is_array(value: Any) -> bool:
    is_numpys = type(value) is getattr(sys.modules.get("numpy"), "ndarray", None)
    return is_numpys and value.dtype.kind in "biuf"


def _is_scalar_of_a_library(value: object) -> bool:
    kind = type(value)
    name = f"{kind.__module__}.{kind.__name__}"
    return name in ("numpy.bool", "numpy.bool_", "torch.dtype", "torch.device")
