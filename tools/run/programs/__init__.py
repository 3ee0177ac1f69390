"""One file for each outside program that we speed up, and what those files share.

An integration is a row in the hook's table, and a module here by the same name. Its function
`patch(module)` is called as soon as each module in that row has been imported.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any

from dataurl_cache.tools.run import tally
from dataurl_cache.tools.run.hook.dataurl_cache_patching import (
    CannotPatch,
    Original,
    around,
    falling_back,
    give_up,
    nothing,
    tell,
)

__all__ = [
    "CannotPatch",
    "Original",
    "around",
    "falling_back",
    "give_up",
    "install",
    "namespaces",
    "nothing",
    "replace_everywhere",
    "tell",
]


def namespaces() -> dict[str, dict[str, Any]]:
    """The globals of each module that has been imported."""
    found = {}
    for name, module in list(sys.modules.items()):
        with suppress(AttributeError):  # a plain `vars` would make a lazy module load itself
            found[name] = object.__getattribute__(module, "__dict__")
    return found


def install(program: str, owner: Any, name: str, ours: Callable[..., Any]) -> None:
    """Put `ours` around a class's method or a module's function, and report the program patched.

    `ours` takes the `Original` call before the function's own arguments.
    """
    patched = around(program, ours, theirs := getattr(owner, name))
    setattr(owner, name, patched)
    if isinstance(owner, ModuleType):
        replace_everywhere(name, theirs, patched)
    tally.add(program, {})


def replace_everywhere(name: str, theirs: object, ours: object) -> None:
    """Replace a function in its own module, and in all that have imported it by name."""
    for namespace in namespaces().values():
        if namespace.get(name) is theirs:
            namespace[name] = ours
