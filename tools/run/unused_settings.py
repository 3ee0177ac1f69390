"""Tell the user of each flag of `run` that has changed nothing."""

import os
from collections.abc import Collection, Iterator
from typing import NamedTuple

from dataurl_cache.tools.run import tally

PIXEL_FLAGS = "DATAURL_CACHE_PIXEL_FLAGS"
"""The variable with the flags that are to change pixels, with a colon between them."""
_NEMO_RL_IS_PATCHED = "DATAURL_CACHE_PATCHED"

# What a process adds under `tally.SETTINGS`, once it has acted on those flags.
ENCODING = "encoding"
ROUTE = "--route"

_WHO_USES_THEM = "only NeMo RL's Gym recipes and an Encoder of your own use such settings"
_REMEDY = "To change the images, train on the output of `dataurl-cache inline`."


def share_flag(name: str) -> str:
    return f"--share {name}"


def announce_at_first_image() -> None:
    """NeMo RL's own patch knows better which of its images the flags reach."""
    flags = os.environ.get(PIXEL_FLAGS)
    if flags and not os.environ.get(_NEMO_RL_IS_PATCHED):
        tally.announce(
            f"the images that this job loads for itself are NOT changed by "
            f"{flags.replace(':', ', ')}: {_WHO_USES_THEM}. {_REMEDY}",
            kind=PIXEL_FLAGS,
        )


class Flags(NamedTuple):
    """What `run` was given, of the flags that may come to nothing."""

    for_encoders: list[str]
    route: str | None
    share: list[str]

    def lines_about_unused(self, used: Collection[str]) -> Iterator[str]:
        """The report's lines. `used` are the figures of `tally.SETTINGS`."""
        if self.for_encoders and ENCODING not in used:
            yield f"{', '.join(self.for_encoders)} did nothing: {_WHO_USES_THEM}. {_REMEDY}"
        if self.route == "prompt" and ROUTE not in used:
            yield "--route prompt did nothing: no model server of NeMo Gym routed a request by it."
        for name in self.share:
            if share_flag(name) not in used:
                yield f"{share_flag(name)} did nothing: no processor of that class met a repeat."
