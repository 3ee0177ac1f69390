"""Call an integration as soon as one of its modules has been imported."""

import sys

from dataurl_cache_lender import OtherPython
from dataurl_cache_patching import disabled, give_up

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


class Watcher:
    """A finder that finds nothing itself, but wraps the loaders of the modules in the table.

    `loaded` has those integrations that are part of the hook, and need no import.
    """

    def __init__(
        self, table: "dict[str, tuple[str, list[str]]]", loaded: "dict[str, ModuleType]"
    ) -> None:
        self._table = table
        self._loaded = loaded
        self._integration_of = {module: key for key in table for module in table[key][1]}

    def find_spec(self, name: str, path: "Any", target: "Any" = None) -> "ModuleSpec | None":
        key = self._integration_of.get(name)
        if key is None or key in disabled():
            return None
        for finder in sys.meta_path:
            if finder is not self and hasattr(finder, "find_spec"):
                spec: Any = finder.find_spec(name, path, target)
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _Loader(spec.loader, lambda module: self._patch(key, module))
                    return spec  # type: ignore[no-any-return]
        return None

    def _patch(self, key: str, module: "ModuleType") -> None:
        if key in disabled():  # it failed while this module was being run
            return
        try:
            (self._loaded.get(key) or _import(key)).patch(module)
        except Exception as error:
            give_up(self._table[key][0], error, key)


def _import(key: str) -> "ModuleType":
    try:
        return __import__("dataurl_cache._integrations." + key, fromlist=["patch"])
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
