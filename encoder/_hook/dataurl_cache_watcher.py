"""Call an integration as soon as one of its modules has been imported."""

import os
import sys

from dataurl_cache_lender import OtherPython

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_DISABLE = "DATAURL_CACHE_DISABLE"


class Watcher:
    """A finder that finds nothing itself, but wraps the loaders of the modules in the table."""

    def __init__(self, table: "dict[str, tuple[str, list[str]]]") -> None:
        self._table = table
        self._integration_of = {module: key for key in table for module in table[key][1]}

    def find_spec(self, name: str, path: "Any", target: "Any" = None) -> "ModuleSpec | None":
        key = self._integration_of.get(name)
        if key is None or key in _disabled():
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
        if key in _disabled():  # it failed while this module was being run
            return
        try:
            integration = __import__("dataurl_cache._integrations." + key, fromlist=["patch"])
        except OtherPython as error:
            self._give_up(key, str(error))
        except Exception as error:
            self._give_up(
                key,
                "dataurl_cache cannot be imported (" + str(error) + "). The trainer's own "
                "packages come first. Upgrade or remove that package in its environment.",
            )  # fmt: skip
        else:
            try:
                integration.patch(module)
            except Exception as error:
                self._give_up(key, str(error) or repr(error))

    def _give_up(self, key: str, reason: str) -> None:
        """For this process and all that it starts, or they might see different pixels."""
        news = "dataurl-cache: " + self._table[key][0] + " is NOT patched, because " + reason
        if os.environ.get("DATAURL_CACHE_REQUIRE"):
            raise SystemExit(news)  # which no `except Exception` around an import can swallow
        os.environ[_DISABLE] = ",".join([*_disabled(), key])
        sys.stderr.write(news + "\n")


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


def _disabled() -> "list[str]":
    return os.environ.get(_DISABLE, "").lower().replace("-", "_").replace(",", " ").split()
