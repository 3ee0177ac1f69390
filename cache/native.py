"""The compiled module if there is one, and the copies of a URL that it makes with the GIL free."""

import sysconfig
from typing import TYPE_CHECKING

__all__ = ["IS_COMPILED", "compiled", "joined", "text_of", "writer_in_use"]

IS_COMPILED = False
# A module for the stable ABI would turn the GIL of a free-threaded Python back on.
if TYPE_CHECKING or not sysconfig.get_config_var("Py_GIL_DISABLED"):
    try:
        import dataurl_cache._native as compiled

        IS_COMPILED = True
    except ImportError:  # there was no compiler when the package was installed
        pass


def writer_in_use() -> str:
    if IS_COMPILED:
        return "the compiled PNG writer"
    return "the slower PNG writer in Python (for the compiled one, install again with a C compiler)"


def text_of(head: bytes, body: bytes | memoryview) -> str:
    return compiled.text_of(head, body) if IS_COMPILED else head.decode() + str(body, "ascii")


def joined(*pieces: str | bytes | memoryview) -> bytes:
    if IS_COMPILED:
        return compiled.joined(*pieces)
    return b"".join(each.encode() if isinstance(each, str) else each for each in pieces)
