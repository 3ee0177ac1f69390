"""The compiled module if there is one, and the copies of a URL that it makes with the GIL free."""

import sysconfig
from typing import TYPE_CHECKING

from dataurl_cache.cache.records import PLAIN_COPIER, Copier

__all__ = ["COPIER", "IS_COMPILED", "compiled", "joined", "writer_in_use"]

IS_COMPILED = False
# A module for the stable ABI would turn the GIL of a free-threaded Python back on.
if TYPE_CHECKING or not sysconfig.get_config_var("Py_GIL_DISABLED"):
    try:
        import dataurl_cache._native as compiled

        IS_COMPILED = True
    except ImportError:  # there was no compiler when the package was installed
        pass

COPIER = Copier(compiled.text_of, compiled.buffer_of) if IS_COMPILED else PLAIN_COPIER


def writer_in_use() -> str:
    if IS_COMPILED:
        return "the compiled PNG writer"
    return "the slower PNG writer in Python (for the compiled one, install again with a C compiler)"


def joined(*pieces: bytes | memoryview) -> bytes:
    return compiled.joined(*pieces) if IS_COMPILED else b"".join(pieces)
