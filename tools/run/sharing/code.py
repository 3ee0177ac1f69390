"""Tell whether a function would run only the code of its own library, as that was released.

Its bytecode names all that it can call. Those names are followed through the globals of modules
and the attributes of classes. Each binding that is met is noted, so that a later replacement shows
in a check of some microseconds.
"""

import base64
import copy
import functools
import hashlib
import importlib.metadata
import os
import sys
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from PIL import Image

from dataurl_cache.cache.interruptions import ignoring
from dataurl_cache.tools.run.sharing import Unshareable

# The files of these libraries are compared with the hashes that their wheels list.
_LIBRARIES = ("transformers", "qwen_vl_utils")
# The names in these packages are followed, because trainers replace their helpers.
_FOLLOWED = (*_LIBRARIES, "torchvision")
# What comes from these is taken at its word. The clients for HTTP serve only URLs, which are never
# shared. Whatever is not listed, such as `random`, `time` or a user's own module, is unknown code.
_TRUSTED = frozenset(
    """
    PIL av decord httpx httpx2 huggingface_hub numpy packaging requests scipy torch torchcodec
    typing_extensions _abc _collections _functools _io _operator _thread _warnings abc base64
    builtins collections concurrent contextlib copy dataclasses enum fractions functools genericpath
    heapq importlib inspect io itertools json logging math numbers operator os pathlib platform
    posix posixpath re sys textwrap threading types typing urllib warnings
    """.split()  # noqa: SIM905
)
# qwen_vl_utils reads the clock only to log how long a decode took.
_TRUSTED_IN = {"qwen_vl_utils.vision_process": "time"}
_OUR_PATCHES = "dataurl_cache.tools.run.patching"
_DRAWS = ("rand", "bernoulli", "multinomial", "normal_", "uniform_")  # torch's random functions


class _Binding(NamedTuple):
    """What a name stood for in a module's globals, or in a class."""

    namespace: Mapping[str, Any]
    name: str
    value: object
    items: object
    """A copy of the value, if that is a list, a dict or a set."""


_latest: dict[tuple[object, type], "Code"] = {}


def code_of(function: Any, kind: type = object, vouched: Collection[str] = ()) -> "Code":
    """A key for the code as it is now. After any change, it is another object."""
    code = _latest.get((function, kind))
    if code is not None:
        if code.is_unchanged():
            return code
        _latest.pop((function, kind), None)
    # Threads that come at once must all get the same object, or they could share nothing.
    return _latest.setdefault((function, kind), Code(function, kind, vouched))


class Code:
    """All the code and the globals that `function` can reach, when it is called on a `kind`.

    `vouched` are modules whose code the user has declared to depend on its input alone.
    """

    def __init__(self, function: Any, kind: type = object, vouched: Collection[str] = ()) -> None:
        self.unknown: str | None = None
        """The name of the first thing that is not the library's own, if any."""
        self._vouched = vouched
        self._bindings: dict[tuple[int, str], _Binding] = {}
        self._functions: dict[FunctionType, CodeType] = {}
        self._classes: dict[type, dict[str, Any]] = {Image.Image: dict(vars(Image.Image))}
        self._names = {"__init__"}
        self._visit(kind, by="")
        self._visit(function, by="")
        # Any name may be an attribute of any class, so go on until neither has a new member.
        while True:
            found_so_far = len(self._names), len(self._classes)
            for each in list(self._classes):
                self._bind_in_class(each, is_the_callers=each in kind.__mro__)
            if found_so_far == (len(self._names), len(self._classes)):
                break

    def known(self) -> "Code":
        if self.unknown:
            raise Unshareable(f"it runs {self.unknown}, which is not its library's released code")
        return self

    def is_unchanged(self) -> bool:
        with ignoring(ValueError, RuntimeError):  # a changed value is an array, which has no `==`
            return (
                all(vars(kind) == attributes for kind, attributes in self._classes.items())
                and all(function.__code__ is code for function, code in self._functions.items())
                and all(
                    namespace.get(name) is value and (items is None or value == items)
                    for namespace, name, value, items in self._bindings.values()
                )
            )
        return False

    def _bind_in_class(self, kind: type, *, is_the_callers: bool) -> None:
        """Operators use special methods without naming them, so those are followed too.

        Skip the processor's own special methods: they are our callers.
        """
        special = [] if is_the_callers else filter(_is_special, vars(kind))
        self._bind(kind, self._names.union(special), by="")

    def _bind(self, owner: Any, names: set[str], by: str) -> None:
        """Note and visit what these names stand for in a class, or in a module's globals."""
        namespace = vars(owner) if isinstance(owner, type) else owner
        for name in sorted(names & namespace.keys()):
            if (id(owner), name) not in self._bindings:
                value = namespace[name]
                items = copy.copy(value) if type(value) in (list, dict, set) else None
                self._bindings[id(owner), name] = _Binding(namespace, name, value, items)
                self._visit(value, by)

    def _visit(self, value: Any, by: str) -> None:
        """`by` is the module whose code refers to the value."""
        if isinstance(value, staticmethod | classmethod):
            self._visit(value.__func__, by)
        elif isinstance(value, property):
            self._visit(value.fget, by)
        elif isinstance(value, functools.partial | functools.partialmethod):
            for each in (value.func, *value.args, *value.keywords.values()):
                self._visit(each, by)
        elif hasattr(type(value), "cache_info"):  # what `functools.lru_cache` makes
            self._visit(value.__wrapped__, by)
        elif type(value) is dict:  # a table of functions, such as the readers of videos
            for each in value.values():
                if isinstance(each, FunctionType | functools.partial | MethodType):
                    self._visit(each, by)
        elif isinstance(value, ModuleType) or callable(value):
            self._visit_code(value, by)

    def _visit_code(self, value: Any, by: str) -> None:
        module = _module_of(value)
        package = module.partition(".")[0]
        is_vouched = module in self._vouched or by in self._vouched
        if module == _OUR_PATCHES and hasattr(value, "__wrapped__"):
            self._visit(value.__wrapped__, by)
        elif not (is_vouched or _TRUSTED_IN.get(by) == module or _is_known(value, module)):
            name = getattr(value, "__qualname__", type(value).__name__)
            is_module = isinstance(value, ModuleType)
            self.unknown = self.unknown or (module if is_module else f"{module}.{name}")
        elif package in _FOLLOWED or module in self._vouched:
            if isinstance(value, type):
                for base in value.__mro__[:-1]:
                    if base not in self._classes:
                        self._classes[base] = dict(vars(base))
                        self._visit_code(base, by)
            elif isinstance(value, FunctionType) and value not in self._functions:
                self._follow(value, module)

    def _follow(self, function: FunctionType, module: str) -> None:
        self._functions[function] = function.__code__
        names = set(_names_in(function.__code__))
        self._names |= names
        namespace = function.__globals__
        self._bind(namespace, names, module)
        for cell in function.__closure__ or ():
            with ignoring(ValueError):  # a cell may be empty
                self._visit(cell.cell_contents, module)
        # The same names may be attributes of the modules that it uses or imports.
        imported = (name for name in names if name.partition(".")[0] in (*_FOLLOWED, "torch"))
        found = [*map(namespace.get, names), *map(sys.modules.get, imported)]
        for each in found:
            if isinstance(each, ModuleType):
                self._bind(vars(each), names, module)
                found += [value for value in map(vars(each).get, names) if _is_inside(value, each)]


def _module_of(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    value = getattr(value, "__func__", value) if not isinstance(value, type) else value
    if isinstance(value, FunctionType):  # `functools.wraps` falsifies `__module__`
        return str(value.__globals__.get("__name__"))
    if isinstance(value, BuiltinFunctionType):
        return value.__module__ or type(value.__self__).__module__
    return (value if isinstance(value, type) else type(value)).__module__


def _is_known(value: Any, module: str) -> bool:
    package = module.partition(".")[0]
    if package in _LIBRARIES and isinstance(value, FunctionType):
        is_generated = value.__name__.startswith("__") and value.__code__.co_filename[0] == "<"
        return is_generated or _is_as_released(package, value.__code__.co_filename)
    if package == "torch" and isinstance(value, BuiltinFunctionType):
        return not value.__name__.startswith(_DRAWS)
    return (package in _FOLLOWED or package in _TRUSTED) and "random" not in module.split(".")


def _is_special(name: str) -> bool:
    return name.startswith("__") and name not in ("__dict__", "__weakref__")


def _is_inside(value: object, module: ModuleType) -> bool:
    return isinstance(value, ModuleType) and value.__name__.startswith(f"{module.__name__}.")


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


@functools.cache
def _is_as_released(library: str, file: str) -> bool:
    """Whether the file has the hash that the library's wheel lists for it."""
    with ignoring(OSError):
        digest = hashlib.sha256(Path(file).read_bytes()).digest()
        listed = base64.urlsafe_b64encode(digest).decode().rstrip("=")
        return f",sha256={listed}," in _wheel_record(library)
    return False


@functools.cache
def _wheel_record(library: str) -> str:
    folder = os.path.dirname(sys.modules[library].__path__[0])
    installed = importlib.metadata.distributions(name=library, path=[folder])
    return "".join(each.read_text("RECORD") or "" for each in installed)
