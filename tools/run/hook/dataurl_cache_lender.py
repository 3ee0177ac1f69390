"""Lend our package, and what it needs, to a Python that does not have them installed."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any


class OtherPython(ImportError):
    """Our packages were installed for another version of Python than this one."""


class Lender:
    """The last place to look for a module, so that the trainer's own packages always win.

    It offers our package to anyone. What is installed beside it, in `folders` and for the Python
    `version`, is offered only to our package and to what that has borrowed.
    """

    def __init__(self, version: str, package: str, *folders: str) -> None:
        self._package = package
        self._version = version
        self._folders = list(folders)
        self._borrowers = {"dataurl_cache"}
        self._here = ".".join(map(str, sys.version_info[:2]))

    def find_spec(self, name: str, path: object, target: object = None) -> "ModuleSpec | None":
        if name == "dataurl_cache":
            if self._here != self._version:
                raise OtherPython(
                    "dataurl-cache is installed for Python " + self._version + ", but "
                    + sys.executable + " is Python " + self._here + ". Install dataurl-cache with "
                    "Python " + self._here + ", and use that installation's `dataurl-cache run`."
                )  # fmt: skip
            from importlib.util import spec_from_file_location

            return spec_from_file_location(name, os.path.join(self._package, "__init__.py"))
        if path is not None or self._here != self._version or _importer() not in self._borrowers:
            return None
        from importlib.machinery import PathFinder

        self._borrowers.add(name)
        return PathFinder.find_spec(name, self._folders)

    def find_distributions(self, context: "Any") -> "Any":
        """Show our metadata, and so our entry points, to whoever searches this Python's path."""
        wanted = (context.name or "dataurl_cache").lower().replace("-", "_")
        if wanted != "dataurl_cache" or context.path != sys.path or self._here != self._version:
            return []
        from importlib.machinery import PathFinder

        return PathFinder.find_distributions(type(context)(name=wanted, path=self._folders))


def _importer() -> str:
    """The top-level package whose import statement is being carried out."""
    frame: Any = sys._getframe(2)
    while frame and "importlib" in str(frame.f_globals.get("__name__")):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")).partition(".")[0] if frame else ""
