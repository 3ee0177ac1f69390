"""Count a prompt's tokens with a real Hugging Face processor. Importing this file loads torch.

No formula of a model's is trusted or repeated here. The processor runs on tensors that have shapes
and no pixels, or on blank images if it needs pixels, and once for all rows that are alike.
"""

import logging
import warnings
from collections.abc import Hashable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import torch
import transformers
from cachetools import LRUCache
from PIL import Image

from dataurl_cache._imaging.scaling import Size
from dataurl_cache.tools.check.prompts import KINDS, Kind, Medium, Prompt, Refused, Uncountable
from dataurl_cache.tools.check.qwen import VIDEO_OPTIONS, Frames, Qwen
from dataurl_cache.tools.datasets.video_files import Clip

_CONTEXT = 3  # the tokens on each side of a placeholder with which its replacement might merge
_MOST_BLANK_PIXELS = 1 << 28


class Count(NamedTuple):
    """`tokens` is None for a row with no prompt."""

    tokens: int | None
    image_tokens: int
    """What the placeholders of its images and videos become, separators included."""


class _Media(NamedTuple):
    """A row's images and videos, as they reach the processor."""

    images: tuple[Size, ...]
    videos: tuple[Frames | Medium, ...]


_ONE_IMAGE = _Media(((336, 336),), ())
_PLAIN_VIDEO = Medium("video", clip=Clip((224, 224), frames=40, fps=4.0))


class TokenCounter:
    """`options` are the trainer's settings of the processor, such as `max_pixels`."""

    def __init__(self, name: str, options: dict[str, Any], *, trust_remote_code: bool) -> None:
        transformers.logging.set_verbosity(logging.ERROR)
        load: Any = transformers.AutoProcessor.from_pretrained
        processor = self._processor = load(name, trust_remote_code=trust_remote_code, **options)
        self._tokenizer = getattr(processor, "tokenizer", None) or _no_processor()
        processor.chat_template = processor.chat_template or self._tokenizer.chat_template
        self.has_template = bool(processor.chat_template)
        self._qwen = None
        if type(processor).__name__.startswith("Qwen"):
            for_videos = {name: options[name] for name in VIDEO_OPTIONS if name in options}
            self._qwen = Qwen(processor.image_processor.patch_size, for_videos)
            options = {name: options[name] for name in options if name not in for_videos}
        self._call_options = _options_of_a_call(processor, options)
        self._special_ids = set(self._tokenizer.added_tokens_decoder)
        self._growths = LRUCache[Hashable, int](1 << 16)
        self._needs_pixels: set[bool] = set()
        """Whether it does so for rows with videos (True), and for those without (False)."""
        self.placeholders = self._find_placeholders()

    def count(self, prompt: Prompt) -> Count:
        """Raises `Refused` if the processor would raise."""
        has_messages = prompt.messages is not None and self.has_template
        try:
            text = self._text_of(prompt) if has_messages else self._placeholders_for(prompt.media)
            bos = self._tokenizer.bos_token
            adds_special_tokens = has_messages and not (bos and text.startswith(bos))
            ids = self._tokenizer(text, add_special_tokens=adds_special_tokens)["input_ids"]
            placeholders = self._check_placeholders(text, prompt.media)
            growth = self._growth(text, ids, self._as_given(prompt.media), adds_special_tokens)
        except (Refused, Uncountable):
            raise
        except Exception as error:
            raise Refused(f"the processor refuses it: {error or type(error).__name__}") from None
        return Count(len(ids) + growth if has_messages else None, placeholders + growth)

    def _text_of(self, prompt: Prompt) -> str:
        tools = {"tools": prompt.tools} if prompt.tools else {}
        return str(
            self._processor.apply_chat_template(
                prompt.messages, add_generation_prompt=True, tokenize=False, **tools
            )
        )

    def _placeholders_for(self, media: list[Medium]) -> str:
        return "".join(self.placeholders.get(medium.kind, "") for medium in media)

    def _find_placeholders(self) -> dict[Kind, str]:
        found: dict[Kind, str] = {"image": self._placeholder_of_an_image()}
        token = str(getattr(self._processor, "video_token", None) or "")
        if token and hasattr(self._processor, "video_processor"):
            with suppress(Exception):  # if it fails on a plain video, no row is to blame
                self._length(token, self._as_given([_PLAIN_VIDEO]), False)
                found["video"] = token
        return found

    def _placeholder_of_an_image(self) -> str:
        """Gemma 3 has two tokens for images. The placeholder is the one that grows the most."""
        growths = {}
        cause = "it has no token for images"
        for name in ("image_token", "boi_token"):
            token = str(getattr(self._processor, name, None) or "")
            if not token:
                continue
            try:
                ids = self._tokenizer(token, add_special_tokens=False)["input_ids"]
                growths[token] = self._length(token, _ONE_IMAGE, False) - len(ids)
            except Exception as error:
                cause = str(error)
        if not growths:
            raise ValueError(cause)
        return max(growths, key=growths.__getitem__)

    def _check_placeholders(self, text: str, media: list[Medium]) -> int:
        """Some processors accept a wrong number, which then fails in the model. Returns it."""
        for kind in KINDS:
            wanted = sum(medium.kind == kind for medium in media)
            placeholder = self.placeholders.get(kind)
            if placeholder is None and wanted:
                raise Uncountable(f"the processor cannot be tried on {kind}s")
            if placeholder and (found := text.count(placeholder)) != wanted:
                more = "more" if found > wanted else "fewer"
                raise Refused(f"its prompt has {more} {placeholder} tokens than there are {kind}s")
        return len(media)

    def _as_given(self, media: list[Medium]) -> _Media:
        images = [medium for medium in media if medium.kind == "image"]
        videos = [medium for medium in media if medium.kind == "video"]
        if self._qwen:
            return _Media(
                tuple(map(self._qwen.size_of, images)), tuple(map(self._qwen.frames_of, videos))
            )
        return _Media(tuple(image.sizes[0] for image in images), tuple(videos))

    def _growth(self, text: str, ids: list[int], media: _Media, adds_special_tokens: bool) -> int:
        """How many tokens the processor adds to `ids`, which are those of the text alone."""
        has_media = media.images or media.videos
        key = media, self._context_in(ids) if has_media else tuple(ids[:1] + ids[-1:])
        if key not in self._growths:
            self._growths[key] = self._length(text, media, adds_special_tokens) - len(ids)
        return self._growths[key]

    def _context_in(self, ids: list[int]) -> Hashable:
        """All of a text that can affect its growth: its ends, and its placeholders' neighbours."""
        own = set(self._tokenizer.convert_tokens_to_ids(list(self.placeholders.values())))
        places = [index for index, token in enumerate(ids) if token in own]
        if not places:  # the placeholder is no single token
            return tuple(ids)
        context = [tuple(ids[:1]), tuple(ids[-1:])]
        for index in places:
            before = ids[max(index - _CONTEXT, 0) : index]
            context.append(self._up_to_a_special_token(reversed(before)))
            context.append((ids[index],))
            context.append(self._up_to_a_special_token(ids[index + 1 : index + 1 + _CONTEXT]))
        return tuple(context)

    def _up_to_a_special_token(self, ids: Iterable[int]) -> tuple[int, ...]:
        """Nothing merges across one."""
        taken = []
        for token in ids:
            taken.append(token)
            if token in self._special_ids:
                break
        return tuple(taken)

    def _length(self, text: str, media: _Media, adds_special_tokens: bool) -> int:
        has_videos = bool(media.videos)
        if has_videos not in self._needs_pixels:
            with suppress(Exception):  # only a run on pixels can tell that the row is at fault
                return self._run(text, _inputs(media, "meta"), adds_special_tokens)
        length = self._run(text, _inputs(media, "cpu"), adds_special_tokens)
        self._needs_pixels.add(has_videos)
        return length

    def _run(self, text: str, inputs: dict[str, Any], adds_special_tokens: bool) -> int:
        options = self._call_options | inputs | {"add_special_tokens": adds_special_tokens}
        with warnings.catch_warnings(action="ignore"):  # they are about our call, not the row
            [ids] = self._processor(text=[text], **options)["input_ids"]
        return len(ids)


def _no_processor() -> Any:
    raise ValueError("it is no processor of a vision-language model")


def _options_of_a_call(processor: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Some settings work only in a call, and some only in loading, which ignores unknown names."""
    parts = [getattr(processor, name, None) for name in ("image_processor", "video_processor")]
    of_a_call: set[str] = set()
    for part in filter(None, parts):
        of_a_call.update(getattr(getattr(part, "valid_kwargs", None), "__annotations__", ()))
    for name in options:
        if name not in of_a_call and not any(hasattr(each, name) for each in (processor, *parts)):
            raise ValueError(f"it has no option {name}")
    return {name: value for name, value in options.items() if name in of_a_call}


def _inputs(media: _Media, device: str) -> dict[str, Any]:
    """Blank images and videos. On the device `meta` they have no pixels."""
    inputs: dict[str, Any] = {}
    if media.images and device == "meta":
        inputs["images"] = [[_blank(size, 1, device)[0] for size in media.images]]
    elif media.images:
        inputs["images"] = [[Image.new("RGB", size) for size in media.images]]
    if media.videos:
        videos, metadata = zip(*(_video(each, device) for each in media.videos), strict=True)
        inputs["videos"] = list(videos)
        if all(metadata):
            inputs["video_metadata"] = list(metadata)
        if isinstance(media.videos[0], Frames):
            inputs["do_sample_frames"] = False
    return inputs


def _video(video: Frames | Medium, device: str) -> tuple[Any, dict[str, Any] | None]:
    """Its frames, and its metadata. The processor picks from all the frames of a file."""
    if isinstance(video, Frames):
        metadata = {
            "fps": video.fps,
            "total_num_frames": video.total,
            "frames_indices": list(video.indices),
        }
        return _blank(video.size, len(video.indices), device), metadata
    if video.clip:
        size, frames, fps = video.clip
        metadata = {
            "fps": fps,
            "total_num_frames": frames,
            "frames_indices": list(range(frames)),
            "duration": frames / fps,
        }
        return _blank(size, frames, device), metadata
    if len(set(video.sizes)) > 1:
        raise ValueError("the frames of a video differ in size")
    return _blank(video.sizes[0], len(video.sizes), device), None


def _blank(size: Size, frames: int, device: str) -> Any:
    width, height = size
    if device != "meta" and frames * width * height > _MOST_BLANK_PIXELS:
        raise Uncountable("a video is too long for this processor to be tried on it")
    return torch.zeros(frames, 3, height, width, dtype=torch.uint8, device=device)
