"""Runs at the start of every Python process under `dataurl-cache run`.

That command puts this folder on PYTHONPATH, which Ray's actors inherit. The process may be of any
Python 3 and have none of our packages. So this file uses old syntax and the standard library
alone, and imports nothing else of ours until NeMo RL is imported.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_VARIABLE = "DATAURL_CACHE_RUN"
_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = os.path.dirname(os.path.dirname(_HERE))
_NAMES = ("encode_images_in_examples", "normalize_media_in_examples", "resolve_to_image")
_CALLER = "nemo_rl.environments.nemo_gym"


class _OtherPython(ImportError):
    pass


class _Lender:
    """The last place to look for a module, so that the trainer's own packages always win.

    It offers our package, and to our package alone whatever else is installed beside it.
    """

    def __init__(self, version: str, folders: "list[str]") -> None:
        self._folders = folders
        self._borrowers = {"dataurl_cache"}
        here = ".".join(map(str, sys.version_info[:2]))
        self.mismatch = here != version and (
            "dataurl-cache is installed for Python " + version + ", but " + sys.executable
            + " is Python " + here + ". Install dataurl-cache with Python " + here
            + ", and use that installation's `dataurl-cache run`."
        )  # fmt: skip

    def find_spec(self, name: str, path: object, target: object = None) -> "ModuleSpec | None":
        if path is not None:
            return None
        if name == "dataurl_cache":
            if self.mismatch:
                raise _OtherPython(self.mismatch)
            from importlib.util import spec_from_file_location

            return spec_from_file_location(name, os.path.join(_PACKAGE, "__init__.py"))
        if self.mismatch or _importer() not in self._borrowers:
            return None
        from importlib.machinery import PathFinder

        self._borrowers.add(name)
        return PathFinder.find_spec(name, self._folders)


class _Watcher:
    """Finds nothing itself, but has each module of NeMo RL patched as soon as it has run."""

    is_dataurl_cache_hook = True
    _has_failed = False

    def find_spec(self, name: str, path: "Any", target: "Any" = None) -> "ModuleSpec | None":
        if self._has_failed or name.partition(".")[0] != "nemo_rl":
            return None
        for finder in sys.meta_path:
            if finder is not self and hasattr(finder, "find_spec"):
                spec = finder.find_spec(name, path, target)
                if spec is not None:
                    self._watch(spec)
                    return spec
        return None

    def _watch(self, spec: "Any") -> None:
        run = getattr(spec.loader, "exec_module", None)

        def run_and_patch(module: "ModuleType") -> None:
            if run:
                run(module)
            if not self._has_failed:
                self._patch(module)

        if spec.name == "nemo_rl" and not _is_known(spec.submodule_search_locations or ()):
            self._give_up(
                "this NeMo RL is unknown: its nemo_gym.py calls neither " + _NAMES[0] + " nor "
                + _NAMES[1] + ". Upgrade NeMo RL or dataurl-cache, or train on the output of "
                "`dataurl-cache inline`."
            )  # fmt: skip
        elif run:
            spec.loader.exec_module = run_and_patch

    def _patch(self, module: "ModuleType") -> None:
        if any(name in vars(module) for name in _NAMES):
            try:
                from dataurl_cache._nemo.patch import patch_loaded_modules
            except _OtherPython as error:
                self._give_up(str(error))
            except Exception as error:
                self._give_up(
                    "dataurl_cache cannot be imported (" + str(error) + "). The trainer's own "
                    "packages come first. Upgrade or remove that package in its environment."
                )  # fmt: skip
            else:
                patch_loaded_modules()

    def _give_up(self, reason: str) -> None:
        """For this process and all that it starts, or they would see different pixels."""
        self._has_failed = True
        os.environ[_VARIABLE] = ""
        sys.stderr.write("dataurl-cache: NeMo RL is NOT patched, because " + reason + "\n")


def _is_known(folders: "Any") -> bool:
    for folder in folders:
        path = os.path.join(folder, *_CALLER.split(".")[1:]) + ".py"
        if os.path.isfile(path):
            with open(path, "rb") as file:
                text = file.read()
            return any(name.encode() in text for name in _NAMES[:2])
    return False


def _importer() -> str:
    """The top-level package whose import statement is being carried out."""
    frame: Any = sys._getframe(2)
    while frame and "importlib" in str(frame.f_globals.get("__name__")):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")).partition(".")[0] if frame else ""


def _install() -> None:
    settings = os.environ.get(_VARIABLE)
    if settings and not any(hasattr(each, "is_dataurl_cache_hook") for each in sys.meta_path):
        version, *folders = settings.split(os.pathsep)
        sys.meta_path.insert(0, _Watcher())
        sys.meta_path.append(_Lender(version, folders))


def _run_the_hidden_sitecustomize() -> None:
    sys.path[:] = [each for each in sys.path if os.path.abspath(each) != _HERE]
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


if __name__ == "sitecustomize":
    _install()
    _run_the_hidden_sitecustomize()
