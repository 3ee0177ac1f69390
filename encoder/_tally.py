"""What the integrations have done in this process, written where `run` can add it up.

Ray kills its workers without a word, and a shared directory may hang. So a background thread writes
the figures whenever they have changed.
"""

import atexit
import json
import os
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

VARIABLE = "DATAURL_CACHE_TALLY"
"""Two folders. The first exists on the node that started the job, and the second is shared."""

Figures = Callable[[], Mapping[str, float]]

_figures: dict[str, Figures] = {}


def took_hold(program: str, figures: Figures) -> None:
    is_first = not _figures
    _figures[program] = figures
    if is_first:
        _start()


def _start() -> None:
    if _figures and os.environ.get(VARIABLE):
        exiting = threading.Event()
        writer = threading.Thread(target=_keep_writing, args=[exiting], daemon=True)
        writer.start()
        atexit.register(writer.join, 1)
        atexit.register(exiting.set)


def _keep_writing(exiting: threading.Event) -> None:
    local, _, shared = os.environ[VARIABLE].partition(os.pathsep)
    folder = local if os.path.isdir(local) else shared
    draft, written, is_last = Path(folder, f"{os.urandom(8).hex()}.tmp"), "", False
    while folder and not is_last:
        is_last = exiting.is_set()
        text = json.dumps({program: figures() for program, figures in list(_figures.items())})
        if text != written:
            with suppress(OSError):
                draft.parent.mkdir(exist_ok=True)
                draft.write_text(text)
                draft.replace(draft.with_suffix(".json"))
                written = text
        exiting.wait(0.5)


os.register_at_fork(after_in_child=_start)
