"""Read a video file's packets with PyAV, to find one that is missing, cut off or damaged."""

import errno
import io
import math
import os
import stat
from dataclasses import dataclass
from typing import Any

from dataurl_cache._imaging.sniffing import impostor_in
from dataurl_cache._sources.file import FileSource
from dataurl_cache.cache.errors import explain
from dataurl_cache.tools.check.causes import cause_of
from dataurl_cache.tools.datasets.formats import is_installed
from dataurl_cache.tools.datasets.video_files import Clip, Video
from dataurl_cache.tools.workers.batching import Outcome

WHY_UNCHECKED = "only local files are read, and only with the extra dataurl-cache[video]"

_SLACK = 0.25  # seconds by which the packets of a whole file may fall short of its header
_CUT_OFF = "it is cut off or damaged"
# A playlist may pose as a video file, and FFmpeg would then fetch whatever it names.
_LOCAL_ONLY = {"protocol_whitelist": "file"}


def examine_video(video: Video, *, deep: bool = False) -> Outcome:
    """Without PyAV, only the file's first bytes are read, and the outcome has no clip."""
    try:
        head = _head_of(video.content)
        if fault := impostor_in(head) if head else "it is empty":
            raise ValueError(fault)
        return Outcome(clip=_read(video.content, deep) if is_installed("av") else None)
    except Exception as error:
        named = video.content if isinstance(video.content, FileSource) else video
        return Outcome(error=explain(named.named(error)), cause=cause_of(error, "a video", named))


def _head_of(content: FileSource | bytes) -> bytes:
    if isinstance(content, bytes):
        return content[:200]
    mode = os.stat(content.name).st_mode
    if stat.S_ISDIR(mode):
        raise IsADirectoryError(errno.EISDIR, "it is a folder with no frames in it")
    if not stat.S_ISREG(mode):
        raise OSError("not a regular file")
    with open(content.name, "rb") as file:
        return file.read(200)


def _read(content: FileSource | bytes, deep: bool) -> Clip:
    import av

    file = io.BytesIO(content) if isinstance(content, bytes) else content.name
    try:
        with av.open(
            file, "r", container_options=_LOCAL_ONLY, metadata_errors="ignore"
        ) as container:
            return _clip_in(container, deep)
    except av.FFmpegError as error:
        raise ValueError(f"{_CUT_OFF}, or is no video ({error.strerror})") from None


@dataclass
class _Span:
    """The packets of one stream so far, and the times that they cover in its own unit."""

    packets: int = 0
    start: float = math.inf
    end: float = -math.inf

    def add(self, packet: Any) -> None:
        self.packets += 1
        time = packet.dts if packet.pts is None else packet.pts
        if time is not None:
            self.start = min(self.start, time)
            self.end = max(self.end, time + (packet.duration or 0))


def _clip_in(container: Any, deep: bool) -> Clip:
    stream = container.streams.best("video")
    if stream is None:
        raise ValueError("it has no video stream")
    spans = [_Span() for _ in container.streams]
    size = None
    for packet in container.demux():
        if packet.is_corrupt:
            raise ValueError(f"{_CUT_OFF} (a packet is incomplete)")
        if packet.size and not packet.is_discard:
            spans[packet.stream.index].add(packet)
        if packet.stream.index == stream.index and (deep or size is None):
            for frame in packet.decode():
                if frame.is_corrupt:
                    raise ValueError(f"{_CUT_OFF} (a frame has errors)")
                size = size or _displayed_size(frame)
    if size is None:
        raise ValueError(f"{_CUT_OFF} (no frame can be decoded)")
    _check_duration(container, spans)
    return Clip(size, spans[stream.index].packets, _rate_of(stream, spans[stream.index]))


def _displayed_size(frame: Any) -> tuple[int, int]:
    is_on_its_side = frame.rotation % 180 == 90
    return (frame.height, frame.width) if is_on_its_side else (frame.width, frame.height)


def _check_duration(container: Any, spans: list[_Span]) -> None:
    """A file that is cut between two packets shows only by ending before its header says."""
    pairs = zip(container.streams, spans, strict=True)
    ends = [span.end * stream.time_base for stream, span in pairs if math.isfinite(span.end)]
    if ends and container.duration:
        promised = container.duration / 1e6
        if max(ends) < promised - _SLACK:
            raise ValueError(
                f"{_CUT_OFF} (it ends after {float(max(ends)):.1f} of {promised:.1f} s)"
            )


def _rate_of(stream: Any, span: _Span) -> float:
    """It equals torchcodec's to the last bit, since a count of frames is rounded down from it."""
    if span.end <= span.start:
        return float(stream.average_rate or 0)
    unit = stream.time_base
    start, end = (time * unit.numerator / unit.denominator for time in (span.start, span.end))
    return float(span.packets / (end - start))
