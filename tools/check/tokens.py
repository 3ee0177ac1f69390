"""Ask a Hugging Face processor how many tokens an image of some size becomes."""

import functools
from collections import Counter
from contextlib import suppress
from typing import Any

from PIL import Image

from dataurl_cache._imaging.scaling import Size

_TRIAL_SIZES = ((640, 480), (90, 1300), (2100, 1500), (33, 57))


class Refused(Exception):
    """The processor takes no image of that size. The message is its own."""


class TokenCounter:
    """Runs the processor on a blank image, unless its own formula has proved to give the same."""

    def __init__(self, name: str, *, trust_remote_code: bool) -> None:
        from transformers import AutoProcessor

        load: Any = AutoProcessor.from_pretrained
        self._processor = load(name, trust_remote_code=trust_remote_code)
        self._answer_for = functools.cache(self._answer)
        if not getattr(self._processor, "image_token", None):
            raise ValueError("it is no processor with a token for images")
        self._has_formula = False
        self._mark = str(self._processor.image_token)
        if isinstance(self._answer(_TRIAL_SIZES[0]), str):  # in version 4, Gemma 3 has another mark
            self._mark = str(getattr(self._processor, "boi_token", self._mark))
        with suppress(Exception):  # some processors have no formula that we can call
            self._has_formula = all(
                self._by_formula(s) == self._by_running(s) for s in _TRIAL_SIZES
            )

    def tokens(self, size: Size) -> int:
        if isinstance(answer := self._answer_for(size), str):
            raise Refused(answer)
        return answer

    def _answer(self, size: Size) -> int | str:
        # A formula skips the checks that a processor makes of a very small or thin image.
        if self._has_formula and min(size) >= 32:
            with suppress(Exception):
                return self._by_formula(size)
        try:
            return self._by_running(size)
        except Exception as error:
            return str(error) or type(error).__name__

    def _by_formula(self, size: Size) -> int:
        counts = self._processor._get_num_multimodal_tokens(image_sizes=[size[::-1]])
        return int(counts["num_image_tokens"][0])

    def _by_running(self, size: Size) -> int:
        """The mark becomes a run of one token, which in Gemma 3 is not the mark's own."""
        blank = Image.new("RGB", size)
        [ids] = self._processor(text=[self._mark], images=[[blank]])["input_ids"]
        return max(Counter(map(int, ids)).values())
