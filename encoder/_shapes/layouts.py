"""The table of layouts: where each kind of row, message and part keeps its images."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dataurl_cache._sources import Given

# The paths from a row to its messages. A NeMo Gym row is walked under its own keys alone.
GYM_MESSAGES = (
    ("responses_create_params", "input"),
    ("task_input", "responses_create_params", "input"),
)
OTHER_MESSAGES = (
    *(("messages",), ("prompt",), ("contents",), ("conversations",)),
    *(("body", "messages"), ("body", "input"), ("params", "messages"), ("request", "contents")),
)
# The keys of a row without messages that hold its prompt.
TEXT_COLUMNS = ("problem", "query", "question")
# The keys of a row that hold an image, or a list of them.
COLUMNS = ("image", "images")
# The keys of a row that hold a video, and a list of them.
VIDEO_COLUMNS = ("video", "videos")
# What stands in a text for an image of those columns, and for a video. MiniCPM-V numbers them.
IMAGE_PLACEHOLDER = re.compile(r"<image(?:_\d+)?>")
VIDEO_PLACEHOLDER = re.compile("<video>")
# The keys of a message that hold its parts. `output` is a tool's result, `parts` is Gemini's,
# and `value` is ShareGPT's.
GYM_PARTS = ("content", "output")
PARTS = (*GYM_PARTS, "parts", "value")
# The keys under which a part may hold its source. The first key that has one is used.
IMAGE_KEYS = ("image_url", "image", "url")
PART_KEYS = (*IMAGE_KEYS, "path", "base64", "value")
VIDEO_KEYS = ("video_url", "video", "url")
# Gemini's two spellings of the keys for a file, its address, inline bytes, and their media type.
GEMINI_KEYS = (
    ("file_data", "file_uri", "inline_data", "mime_type"),
    ("fileData", "fileUri", "inlineData", "mimeType"),
)
# The values of a part's `type`.
IMAGE_PARTS = {"input_image", "image", "image_url", "computer_screenshot"}
VIDEO_PARTS = {"input_video", "video", "video_url"}
TOOL_RESULT = "tool_result"  # Anthropic's, which has parts of its own
PILLOW_PART = "image_pil"  # vLLM's
DOCUMENT = "document"  # Anthropic's, whose source may have parts of its own
OUMI_PARTS = {"image_path", "image_binary"}
MEDIA_PARTS = {*IMAGE_PARTS, *VIDEO_PARTS, *OUMI_PARTS, TOOL_RESULT, DOCUMENT, PILLOW_PART}

Keys = tuple[str, ...]


class Slot(NamedTuple):
    """A place that holds an image, at `holder[key]`."""

    holder: Any
    key: Any
    source: Given
    keep_dict: bool = False
    """Whether the URL goes inside a dict that holds the source, such as `{"url": ...}`."""


FramesIn = Callable[[str], list[str]]
"""Gives the paths of the frames in a folder, and nothing for any other text.

It is asked about every text that names a video, and so also learns of the video files.
"""

SEQUENCES = (list, tuple, np.ndarray)  # pandas gives arrays for Parquet's lists
