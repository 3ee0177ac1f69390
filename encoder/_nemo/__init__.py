"""Everything that knows NeMo RL. This file has the cached forms of its two functions."""

from dataurl_cache._encoder import Encoder, Payload
from dataurl_cache._nemo.media import normalize
from dataurl_cache._nemo.patch import on_use, patch_nemo_rl

__all__ = [
    "default_encoder",
    "encode_images_in_examples",
    "normalize_media_in_examples",
    "patch_nemo_rl",
]

_default: Encoder | None = None


def default_encoder() -> Encoder:
    """This process's shared `Encoder`, made from the environment at first use."""
    global _default
    made = _default or Encoder()
    _default = _default or made  # another thread may have been quicker
    return _default


def encode_images_in_examples(nemo_gym_examples: Payload) -> Payload:
    """Replace every local image in the rows by its data URL, in place, and return the rows."""
    on_use()
    return default_encoder().encode_examples(nemo_gym_examples)


def normalize_media_in_examples(nemo_gym_examples: Payload) -> Payload:
    """Also inline local videos, and give every image and video part its canonical form."""
    on_use()
    normalize(list(nemo_gym_examples), default_encoder())
    return nemo_gym_examples
