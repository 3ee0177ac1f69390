"""The sizes to which `qwen_vl_utils` brings images and videos, without touching any pixel.

Its rounding and its choice of frames are called. The few sums between those are repeated here, and
the tests compare the whole with its `process_vision_info`.
"""

import json
from typing import Any, NamedTuple

import torch
from qwen_vl_utils import vision_process as qwen

from dataurl_cache._imaging.scaling import Size
from dataurl_cache.tools.check.prompts import Medium

VIDEO_OPTIONS = ("fps", "nframes", "min_frames", "max_frames", "total_pixels")
"""These may be given for all video files at once, with `--processor-option`."""


class Frames(NamedTuple):
    """Those that have been picked from a video, and what a processor is told about the whole."""

    size: Size
    indices: tuple[int, ...]
    total: float
    fps: float


class Qwen:
    """Its methods raise whatever `qwen_vl_utils` would."""

    def __init__(self, patch_size: int, video_options: dict[str, Any]) -> None:
        self._factor: int = patch_size * qwen.SPATIAL_MERGE_SIZE
        self._video_options = video_options

    def size_of(self, image: Medium) -> Size:
        return _resized(image.sizes[0], _options_of(image), self._factor)

    def frames_of(self, video: Medium) -> Frames:
        options = _options_of(video)
        if video.clip:
            has_its_own_rate = "fps" in options or "nframes" in options
            for name, value in self._video_options.items():
                if not (has_its_own_rate and name in ("fps", "nframes")):
                    options.setdefault(name, value)
            frames = _picked(video, options)
        else:
            frames = self._listed(video, options)
        limits = self._limits_of_a_frame(len(frames.indices), options)
        return frames._replace(size=_resized(frames.size, options | limits, self._factor))

    def _listed(self, video: Medium, options: dict[str, Any]) -> Frames:
        """It resizes each frame of a list as an image first, and takes the factor for a patch."""
        factor = self._factor * qwen.SPATIAL_MERGE_SIZE
        sizes = {_resized(size, options, factor) for size in video.sizes}
        if len(sizes) > 1:
            raise ValueError("the frames of a video differ in size")
        count = qwen.ceil_by_factor(len(video.sizes), qwen.FRAME_FACTOR)
        sample_fps = options.get("sample_fps", 2.0)
        fps = options.get("raw_fps", sample_fps)
        return Frames(sizes.pop(), tuple(range(count)), count / sample_fps * fps, fps)

    def _limits_of_a_frame(self, frames: int, options: dict[str, Any]) -> dict[str, Any]:
        token = self._factor**2
        least = options.get("min_pixels", qwen.VIDEO_MIN_TOKEN_NUM * token)
        total = options.get("total_pixels", qwen.MODEL_SEQ_LEN * token * 0.9)
        most = min(qwen.VIDEO_MAX_TOKEN_NUM * token, total / frames * qwen.FRAME_FACTOR)
        most = max(most, int(least * 1.05))
        return {"min_pixels": least, "max_pixels": min(options.get("max_pixels", most), most)}


def _options_of(medium: Medium) -> dict[str, Any]:
    return {name: json.loads(value) for name, value in medium.options}


def _picked(video: Medium, options: dict[str, Any]) -> Frames:
    assert video.clip is not None
    size, length, fps = video.clip
    first, last, total = qwen.calculate_video_frame_range(options, length, fps)
    count = qwen.smart_nframes(options, total_frames=total, video_fps=fps)
    indices = torch.linspace(first, last, count).round().long().tolist()
    return Frames(size, tuple(indices), total, fps)


def _resized(size: Size, options: dict[str, Any], factor: int) -> Size:
    if "resized_height" in options and "resized_width" in options:
        height, width = qwen.smart_resize(
            options["resized_height"], options["resized_width"], factor
        )
    else:
        limits = options.get("min_pixels"), options.get("max_pixels")
        height, width = qwen.smart_resize(size[1], size[0], factor, *limits)
    return width, height
