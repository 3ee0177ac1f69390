"""Importing this installs the hook, in a Python process under `dataurl-cache run`.

There are two ways here. Where dataurl-cache is installed, `dataurl_cache.pth` leads here. Any other
Python comes through `sitecustomize.py`, since `run` puts this folder on PYTHONPATH.

The process may be of any Python 3 and have none of our packages. So the files here use old syntax
and the standard library alone, and import nothing else of ours until a known program is imported.
"""

import os
import sys

import dataurl_cache_pillow
import dataurl_cache_ray
from dataurl_cache_lender import Lender, OtherPython
from dataurl_cache_patching import disabled, give_up
from dataurl_cache_table import INTEGRATIONS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_PART_OF_THE_HOOK = {"pillow": dataurl_cache_pillow, "ray": dataurl_cache_ray}
_INTEGRATION_OF = {module: key for key, (_, modules) in INTEGRATIONS.items() for module in modules}


class _Watcher:
    """A finder that finds nothing itself, but wraps the loaders of the modules in the table."""

    def find_spec(self, name: str, path: "Any", target: "Any" = None) -> "ModuleSpec | None":
        key = _INTEGRATION_OF.get(name)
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
    if key in disabled():  # the integration gave up during this very import
        return
    try:
        (_PART_OF_THE_HOOK.get(key) or _import(key)).patch(module)
    except Exception as error:
        give_up(INTEGRATIONS[key][0], error, key)


def _import(key: str) -> "ModuleType":
    try:
        return __import__("dataurl_cache.tools.run.programs." + key, fromlist=["patch"])
    except OtherPython:
        raise
    except Exception as error:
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
