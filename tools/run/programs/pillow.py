"""Pillow's decode and `resize`, through which every trainer passes for each of a prompt's samples.

On a hit, Pillow's own `load` still runs, with a decoder that replays what the real one did. So the
file is read and closed, and the chunks after a PNG's data are parsed, exactly as without us.
"""

import functools
import io
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, NamedTuple

from PIL import Image, ImageFile, JpegImagePlugin, PngImagePlugin

from dataurl_cache._imaging.opening import load_borrowed, memory_of
from dataurl_cache.cache.keys import digest_of
from dataurl_cache.cache.reuse import Meter, is_inside_work, memo_for
from dataurl_cache.tools.run.programs import Original, around
from dataurl_cache.tools.run.sharing.content_keys import hint_of, pixel_digest
from dataurl_cache.tools.run.tally import work_of

_DECODES, _RESIZES = work_of("Pillow", "decodes"), work_of("Pillow", "resizes")
_CODEC = "dataurl_cache"
_FORMATS = (PngImagePlugin.PngImageFile, JpegImagePlugin.JpegImageFile)
_PLAIN_FILES = (io.BufferedReader, io.BytesIO)
# Pillow resizes RGBA and LA by way of RGBa and La, and a palette by its nearest pixels.
_RESAMPLED_MODES = ("RGB", "L", "RGBa", "La")
_FILTERS = set(Image.Resampling) - {Image.Resampling.NEAREST}

Image.register_decoder(_CODEC, lambda mode, make, *config: make(config))  # type: ignore[arg-type]


def shared(name: str, theirs: Callable[..., Any]) -> Callable[..., Any]:
    """The replacement for the function that the hook knows by this name."""
    ours: dict[str, Any] = {"load": _load, "resize": _resize, "open_webp": _open_webp}
    return around("Pillow", ours[name], theirs)


class _Recording(NamedTuple):
    pixels: Any
    answers: list[tuple[int, int]]
    """What the decoder returned for each piece of the file."""


def _load(original: Original, image: Any) -> Any:
    if is_inside_work() or not _is_a_plain_decode(image):
        return original()
    with Meter(_DECODES) as meter:
        memo = memo_for(_DECODES)
        if not memo.wants(_hint_of_file(image)) or (digest := _digest_of_file(image)) is None:
            return meter.run(original)
        settings = image.decoderconfig, image.decodermaxblock, bool(image.info.get("interlace"))
        key = digest, image.mode, image.size, *image.tile, settings, ImageFile.LOAD_TRUNCATED_IMAGES

        def decode() -> _Recording | None:
            recorder = _Recorder(image, digest)
            meter.run(lambda: _load_with(recorder.start, image, original))
            return recorder.recording

        recording, is_new, _ = memo.once(
            key, decode, lambda each: memory_of(image.size) if each else None
        )
        if recording is None or is_new:
            return original()
        return _load_with(_Replayer(recording).start, image, original)


def _is_a_plain_decode(image: Any) -> bool:
    """Whether it is a single frame's first decode, by Pillow's own decoder from a plain file."""
    if type(image) not in _FORMATS or type(image.fp) not in _PLAIN_FILES or image._im is not None:
        return False
    if len(image.tile) != 1 or image.tile[0].codec_name in Image.DECODERS:
        return False
    reads_as_released = image.load_read.__globals__["__name__"] == type(image).__module__
    return reads_as_released and not getattr(image, "is_animated", False)


def _hint_of_file(image: Any) -> Hashable:
    position, length = image.fp.tell(), image.fp.seek(0, io.SEEK_END)
    try:
        image.fp.seek(length // 2)
        return image.size, length, image.fp.read(32)
    finally:
        image.fp.seek(position)


def _digest_of_file(image: Any) -> str | None:
    """None if the file is far longer than its pixels, as when something else follows them."""
    position, length = image.fp.tell(), image.fp.seek(0, io.SEEK_END)
    try:
        image.fp.seek(0)
        return digest_of(image.fp.read()) if length < 4 * memory_of(image.size) else None
    finally:
        image.fp.seek(position)


def _load_with(make_decoder: Callable[[Any], object], image: Any, load: Original) -> Any:
    [tile] = image.tile
    image.tile = [tile._replace(codec_name=_CODEC, args=(make_decoder,))]
    try:
        return load()
    finally:
        if image.tile:  # the load has failed
            image.tile = [tile]


class _Recorder:
    """Pillow's decoder. It notes what that does, and sets `recording` if all went well."""

    pulls_fd = False

    def __init__(self, image: Any, digest: str) -> None:
        self.recording: _Recording | None = None
        self._image, self._digest, self._tile = image, digest, image.tile[0]
        self._answers: list[tuple[int, int]] = []

    def start(self, config: tuple[Any, ...]) -> "_Recorder":
        codec, _, _, arguments = self._tile
        self._decoder = Image._getdecoder(self._image.mode, codec, arguments, config)
        self.setimage, self.cleanup = self._decoder.setimage, self._decoder.cleanup
        return self

    def decode(self, piece: bytes) -> tuple[int, int]:
        self._answers.append(self._decoder.decode(piece))
        consumed, error = self._answers[-1]
        if consumed < 0 <= error:
            # Nothing of ours may fail inside Pillow's `load`, which cannot be tried again.
            with suppress(OSError, MemoryError):
                if _digest_of_file(self._image) == self._digest:  # it may have been rewritten
                    self.recording = _Recording(self._image.im.copy(), self._answers)
        return consumed, error


class _Replayer:
    """A decoder that gives the pixels and the answers that a `_Recorder` has noted."""

    pulls_fd = False

    def __init__(self, recording: _Recording) -> None:
        self._pixels, self._answers = recording.pixels, iter(recording.answers)

    def start(self, config: tuple[Any, ...]) -> "_Replayer":
        return self

    def setimage(self, pixels: Any, extents: object) -> None:
        pixels.paste(self._pixels, (0, 0, *pixels.size))

    def decode(self, piece: bytes) -> tuple[int, int]:
        return next(self._answers)

    def cleanup(self) -> None:
        pass


def _open_webp(original: Original, data: bytes) -> Any:
    """Pillow gives a WebP's bytes to its decoder when it opens the file, and not at `load`."""
    decoder = original()
    _, _, _, frames, _ = decoder.get_info()
    return decoder if is_inside_work() or frames != 1 else _StillWebP(decoder, digest_of(data))


class _StillWebP:
    """The decoder of a WebP with one frame, which is shared when it is first asked for."""

    def __init__(self, decoder: Any, digest: str) -> None:
        self._decoder, self._digest = decoder, digest
        self.get_info, self.get_chunk = decoder.get_info, decoder.get_chunk
        self._frames_given = 0
        self._is_behind = False  # whether the real decoder was spared the frame that we gave

    def reset(self) -> None:
        self._decoder.reset()
        self._frames_given, self._is_behind = 0, False

    def get_next(self) -> Any:
        self._frames_given += 1
        if self._frames_given == 1:
            return around("Pillow", self._first_frame, self._decoder.get_next)()
        if self._is_behind:
            self._is_behind = False
            self._decoder.get_next()
        return self._decoder.get_next()

    def _first_frame(self, original: Original) -> Any:
        with Meter(_DECODES) as meter:
            decode = functools.partial(meter.run, original)
            if not (memo := memo_for(_DECODES)).wants(self._digest):
                return decode()
            frame, is_new, _ = memo.once(self._digest, decode, lambda each: each and len(each[0]))
            self._is_behind = not is_new
            return frame


def _resize(
    original: Original,
    image: Any,
    size: Any,
    resample: Any = None,
    box: Any = None,
    reducing_gap: Any = None,
) -> Any:
    if is_inside_work() or not _is_a_plain_resize(image, size, resample, box, reducing_gap):
        return original()
    load_borrowed(image)
    with Meter(_RESIZES) as meter:
        request = image.mode, image.size, tuple(size), resample, box and tuple(box), reducing_gap
        if not (memo := memo_for(_RESIZES)).wants((request, hint_of(image))):
            return meter.run(original)
        pixels, is_new, _ = memo.once(
            (request, pixel_digest(image)),
            lambda: meter.run(original).im.copy(),
            lambda pixels: memory_of(pixels.size),
        )
        return original() if is_new else image._new(pixels.copy())


def _is_a_plain_resize(image: Any, size: Any, resample: Any, box: Any, gap: Any) -> bool:
    """Whether Pillow will accept the arguments, and has more to do than to pick or copy pixels."""
    is_size = type(size) in (tuple, list) and [type(side) for side in size] == [int, int]
    is_box = box is None or (type(box) is tuple and {*map(type, box)} <= {int, float})
    is_gap = gap is None or (type(gap) in (int, float) and gap >= 1)
    is_filter = resample is None or (isinstance(resample, int) and resample in _FILTERS)
    # A load changes the size of some other formats, and Pillow's `resize` reads it beforehand.
    keeps_size = image.format in (None, "PNG", "JPEG", "MPO", "WEBP")
    is_valid = keeps_size and is_size and is_box and is_gap and is_filter
    return is_valid and image.mode in _RESAMPLED_MODES and tuple(size) != image.size
