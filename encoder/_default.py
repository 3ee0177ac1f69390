"""The one `Encoder` that a process's functions share."""

from dataurl_cache._encoder import Encoder, encoder_for

_default: Encoder | None = None


def default_encoder() -> Encoder:
    """This process's shared `Encoder`, made from the environment at first use."""
    global _default
    made = _default or encoder_for("Encoder")
    _default = _default or made  # another thread may have been quicker
    return _default
