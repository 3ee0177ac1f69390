"""Importing this installs the hook, in a Python process under `dataurl-cache run`.

There are two ways here. Where dataurl-cache is installed, `dataurl_cache.pth` leads here. Any other
Python comes through `sitecustomize.py`, since `run` puts this folder on PYTHONPATH.

The process may be of any Python 3 and have none of our packages. So the files here use old syntax
and the standard library alone, and import nothing else of ours until a known program is imported.
"""

import os
import sys

from dataurl_cache_lender import Lender, OtherPython
from dataurl_cache_messages import disabled, give_up, raise_if_interruption
from dataurl_cache_table import PROGRAMS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_KEY_OF = {module: key for key, (_, modules) in PROGRAMS.items() for module in modules}


class _Watcher:
    """A finder that finds nothing itself, but wraps the loaders of the modules in the table."""

    def find_spec(self, name: str, path: "Any", target: "Any" = None) -> "ModuleSpec | None":
        key = _KEY_OF.get(name)
        if key is None or key in disabled():
            return None
        for finder in sys.meta_path:
            if finder is not self and hasattr(finder, "find_spec"):
                spec: Any = finder.find_spec(name, path, target)
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _Loader(spec.loader, lambda module: _patch(key, module))
                    return spec  # type: ignore[no-any-return]
        return None


def _patch(key: str, module: "ModuleType") -> None:
    if key in disabled():  # we gave up on this program during this very import
        return
    try:
        _import_patches(key).patch(module)
    except Exception as error:
        raise_if_interruption(error)
        give_up(PROGRAMS[key][0], error, key)


def _import_patches(key: str) -> "ModuleType":
    """All that a patch needs is imported now, with its program, and never in the middle of work."""
    try:
        import dataurl_cache.cache.interruptions  # noqa: F401
        from dataurl_cache.cache.imports import import_between_forks

        return import_between_forks("dataurl_cache.tools.run.programs." + key)
    except OtherPython:
        raise
    except Exception as error:
        raise_if_interruption(error)
        raise ImportError(
            "dataurl_cache cannot be imported (" + str(error) + "). The trainer's own "
            "packages come first. Upgrade or remove that package in its environment."
        ) from None  # fmt: skip


class _Loader:
    """Stands in for a module's loader until the module runs, and then puts the real one back."""

    def __init__(self, loader: "Any", then: "Callable[[ModuleType], None]") -> None:
        self._loader = loader
        self._then = then

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._then(module)


sys.meta_path.insert(0, _Watcher())
sys.meta_path.append(Lender(*os.environ["DATAURL_CACHE_RUN"].split(os.pathsep)))
