"""Pillow's decode and `resize`, through which every trainer passes for each of a prompt's samples.

On a hit, Pillow's own `load` still runs, with a decoder that replays what the real one did. So the
file is read and closed, and the chunks after a PNG's data are parsed, exactly as without us.

This file is imported while Pillow is, so it imports no part of Pillow itself.
"""

import io
import sys
from collections.abc import Hashable
from typing import Any, NamedTuple

from dataurl_cache._imaging.borrowed import load_borrowed, memory_of
from dataurl_cache.cache.computing import is_computing
from dataurl_cache.cache.keys import digest_of
from dataurl_cache.tools.run.patching import CannotPatch, Original, around, install
from dataurl_cache.tools.run.sharing import Unshareable
from dataurl_cache.tools.run.sharing.content_keys import (
    hint_of,
    hint_of_bytes,
    hint_of_file,
    pixel_digest,
)
from dataurl_cache.tools.run.sharing.work import SharedTask, Work

_PROGRAM = "Pillow"
_DECODES = Work(_PROGRAM, "decodes")
_RESIZES = Work(_PROGRAM, "resizes")

_LEAST_PIXELS = 256 * 256  # below this, a look-up would cost much of what a hit saves
_CODEC = "dataurl_cache"
_FORMATS = ("PIL.PngImagePlugin.PngImageFile", "PIL.JpegImagePlugin.JpegImageFile")
_PLAIN_FILES = (io.BufferedReader, io.BytesIO)
# Pillow resizes RGBA and LA by way of RGBa and La, and a palette by its nearest pixels.
_RESAMPLED_MODES = ("RGB", "L", "RGBa", "La")
_FILTERS = range(1, 6)  # all but the nearest pixel


def patch(module: Any) -> None:
    if module.__name__ == "PIL.Image":
        has_private_names = hasattr(module, "_getdecoder") and hasattr(module.Image, "_new")
        if not has_private_names or "_im" not in vars(module.Image()):
            raise CannotPatch("this version is not as we know it. Use Pillow 11 or later.")
        install(_PROGRAM, module.Image, "resize", _resize, only_if=_is_a_plain_resize)
    elif module.__name__ == "PIL.ImageFile":
        install(_PROGRAM, module.ImageFile, "load", _load, only_if=_is_a_plain_decode)
    elif hasattr(getattr(module, "_webp", None), "WebPAnimDecoder"):
        install(_PROGRAM, module._webp, "WebPAnimDecoder", _open_webp, only_if=_is_a_large_webp)


def _load(original: Original, image: Any) -> Any:
    return _DECODES.share(_Decode(original, image))


def _is_a_plain_decode(image: Any) -> bool:
    """Whether it is a single frame's first decode, by Pillow's own decoder from a plain file."""
    if not image.tile or image.width * image.height < _LEAST_PIXELS or is_computing():
        return False
    kind = type(image)
    if f"{kind.__module__}.{kind.__name__}" not in _FORMATS or type(image.fp) not in _PLAIN_FILES:
        return False
    if image._im is not None or len(image.tile) != 1 or getattr(image, "is_animated", False):
        return False
    has_own_codec = image.tile[0].codec_name not in sys.modules["PIL.Image"].DECODERS
    reads_as_released = image.load_read.__globals__["__name__"] == kind.__module__
    return has_own_codec and reads_as_released


class _Recording(NamedTuple):
    pixels: Any
    answers: list[tuple[int, int]]
    """What the decoder returned for each piece of the file."""


class _Decode(SharedTask[Any]):
    """One call of `load`. The file is read once for its key, and once by Pillow."""

    def __init__(self, load: Original, image: Any) -> None:
        self.size = memory_of(image.size)
        self.hint = image.size, hint_of_file(image.fp)
        self._load = load
        self._image = image
        self._recorder: _Recorder | None = None

    def key(self) -> Hashable:
        image = self._image
        file = self._image.fp
        position = file.tell()
        try:
            if file.seek(0, io.SEEK_END) > 4 * memory_of(image.size):
                raise Unshareable("a file is far longer than its pixels")
            file.seek(0)
            content = file.read()
        finally:
            file.seek(position)
        self._recorder = _Recorder(image, content)
        settings = image.decoderconfig, image.decodermaxblock, bool(image.info.get("interlace"))
        is_lenient = sys.modules["PIL.ImageFile"].LOAD_TRUNCATED_IMAGES
        return digest_of(content), image.mode, image.size, *image.tile, settings, is_lenient

    def run(self) -> Any:
        return self._load_with(self._recorder) if self._recorder else self._load()

    def copy(self, result: Any) -> _Recording:
        if not (self._recorder and self._recorder.is_faithful):
            raise Unshareable("a file is damaged, or changed while it was read")
        return _Recording(self._image.im.copy(), self._recorder.answers)

    def restore(self, kept: _Recording) -> Any:
        return self._load_with(_Replayer(kept))

    def _load_with(self, decoder: "_Recorder | _Replayer") -> Any:
        sys.modules["PIL.Image"].register_decoder(_CODEC, _start_decoder)
        image = self._image
        [tile] = image.tile
        try:
            image.tile = [tile._replace(codec_name=_CODEC, args=(decoder,))]
            return self._load()
        finally:
            if image.tile:  # the load has failed
                image.tile = [tile]


def _start_decoder(mode: str, decoder: "_Recorder | _Replayer", *config: Any) -> Any:
    return decoder.start(config)


class _Recorder:
    """Pillow's decoder. It notes what that does, and checks that it is fed the file's `content`."""

    pulls_fd = False

    def __init__(self, image: Any, content: bytes) -> None:
        self.answers: list[tuple[int, int]] = []
        self.is_faithful = False
        """Whether it has ended without an error, and has had nothing but that content."""
        self._mode = image.mode
        self._tile = image.tile[0]
        self._file = image.fp
        self._content = content
        self._has_had_other_bytes = False
        self._left_over = 0

    def start(self, config: tuple[Any, ...]) -> "_Recorder":
        codec, _, _, arguments = self._tile
        self._decoder = sys.modules["PIL.Image"]._getdecoder(self._mode, codec, arguments, config)
        self.setimage = self._decoder.setimage
        self.cleanup = self._decoder.cleanup
        return self

    def decode(self, piece: bytes) -> tuple[int, int]:
        """A piece is what was left over from the last one, and then what has just been read."""
        just_read = memoryview(piece)[self._left_over :]
        if not self._content.startswith(just_read, self._file.tell() - len(just_read)):
            self._has_had_other_bytes = True
        consumed, error = self._decoder.decode(piece)
        self.answers.append((consumed, error))
        self._left_over = len(piece) - consumed
        self.is_faithful = consumed < 0 <= error and not self._has_had_other_bytes
        return consumed, error


class _Replayer:
    """A decoder that gives the pixels and the answers that a `_Recorder` has noted."""

    pulls_fd = False

    def __init__(self, recording: _Recording) -> None:
        self._pixels = recording.pixels
        self._answers = iter(recording.answers)

    def start(self, config: tuple[Any, ...]) -> "_Replayer":
        return self

    def setimage(self, pixels: Any, extents: object) -> None:
        pixels.paste(self._pixels, (0, 0, *pixels.size))

    def decode(self, piece: bytes) -> tuple[int, int]:
        """A file that is rewritten meanwhile may have more pieces. The picture is whole anyway."""
        return next(self._answers, (-1, 0))

    def cleanup(self) -> None:
        pass


def _is_a_large_webp(data: bytes) -> bool:
    """Its size in pixels is not known yet, but a small file is quick to decode."""
    return type(data) is bytes and len(data) >= _LEAST_PIXELS // 16 and not is_computing()


def _open_webp(original: Original, data: bytes) -> Any:
    """Pillow gives a WebP's bytes to its decoder when it opens the file, and not at `load`."""
    decoder = original()
    _, _, _, frames, _ = decoder.get_info()
    return _StillWebP(decoder, data) if frames == 1 else decoder


class _StillWebP:
    """The decoder of a WebP with one frame, which is shared when it is first asked for."""

    def __init__(self, decoder: Any, data: bytes) -> None:
        self.get_info = decoder.get_info
        self.get_chunk = decoder.get_chunk
        self._decoder = decoder
        self._data = data
        self._is_at_the_start = True
        self._is_behind = False  # whether the real decoder was spared the frame that we gave

    def reset(self) -> None:
        self._decoder.reset()
        self._is_at_the_start = True
        self._is_behind = False

    def get_next(self) -> Any:
        if self._is_at_the_start:
            return around(_PROGRAM, self._first_frame, self._decoder.get_next)()
        if self._is_behind:
            self._is_behind = False
            self._decoder.get_next()
        return self._decoder.get_next()

    def _first_frame(self, original: Original) -> Any:
        self._is_at_the_start = False
        task = _WebPFrame(original, self._data, self.get_info()[0])
        frame = _DECODES.share(task)
        self._is_behind = not task.was_computed
        return frame


class _WebPFrame(SharedTask[Any]):
    """The frame is bytes and a number, which nobody can change."""

    def __init__(self, decode: Original, data: bytes, size: tuple[int, int]) -> None:
        self.size = memory_of(size)
        self.hint = hint_of_bytes(data)
        self._decode = decode
        self._data = data

    def key(self) -> Hashable:
        return digest_of(self._data)

    def run(self) -> Any:
        return self._decode()

    def copy(self, result: Any) -> Any:
        return result

    def restore(self, kept: Any) -> Any:
        return kept


def _resize(
    original: Original,
    image: Any,
    size: Any,
    resample: Any = None,
    box: Any = None,
    reducing_gap: Any = None,
) -> Any:
    load_borrowed(image)
    request = image.mode, image.size, tuple(size), resample, box, reducing_gap
    return _RESIZES.share(_Resize(original, image, request, memory_of(size)))


def _is_a_plain_resize(
    image: Any, size: Any, resample: Any = None, box: Any = None, reducing_gap: Any = None
) -> bool:
    """Whether Pillow will accept the arguments, and has more to do than to pick or copy pixels."""
    if type(size) not in (tuple, list) or [type(side) for side in size] != [int, int]:
        return False
    pixels = max(image.width * image.height, size[0] * size[1])
    if pixels < _LEAST_PIXELS or tuple(size) == image.size or is_computing():
        return False
    is_box = box is None or (type(box) is tuple and {*map(type, box)} <= {int, float})
    is_gap = reducing_gap is None or (type(reducing_gap) in (int, float) and reducing_gap >= 1)
    is_filter = resample is None or (isinstance(resample, int) and resample in _FILTERS)
    # A load changes the size of some other formats, and Pillow's `resize` reads it beforehand.
    keeps_size = image.format in (None, "PNG", "JPEG", "MPO", "WEBP")
    has_pixels = min(*size, *image.size) > 0
    is_valid = is_box and is_gap and is_filter and keeps_size and has_pixels
    return is_valid and image.mode in _RESAMPLED_MODES


class _Resize(SharedTask[Any]):
    def __init__(self, resize: Original, image: Any, request: Hashable, size: int) -> None:
        self.size = size
        self.hint = request, hint_of(image)
        self._resize = resize
        self._image = image
        self._request = request
        self._digest = b""

    def key(self) -> Hashable:
        self._digest = pixel_digest(self._image)
        return self._request, self._digest

    def run(self) -> Any:
        return self._resize()

    def copy(self, result: Any) -> Any:
        if pixel_digest(self._image) != self._digest:
            raise Unshareable("another thread changed an image while it was resized")
        return result.im.copy()

    def restore(self, kept: Any) -> Any:
        return self._image._new(kept.copy())
