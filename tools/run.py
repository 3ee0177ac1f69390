"""`run`: become another command, with a hook that patches each program that we know."""

import os
import signal
import sys
import sysconfig
from dataclasses import asdict
from importlib import resources
from typing import NoReturn

from dataurl_cache._settings import Settings, variable_of


def run(command: list[str], settings: Settings, route: str) -> NoReturn:
    """Replace this process by the command, which thereby gets its streams and signals."""
    hook = str(resources.files("dataurl_cache") / "_hook")
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    environment = {
        **os.environ,
        **_variables(settings),
        "DATAURL_CACHE_ROUTE": route,
        "PYTHONPATH": os.pathsep.join(filter(None, [hook, os.environ.get("PYTHONPATH")])),
        "DATAURL_CACHE_RUN": os.pathsep.join([version, *_package_folders()]),
    }
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvpe(command[0], command, environment)


def _variables(settings: Settings) -> dict[str, str]:
    """The settings that were given, with paths made absolute, since an actor may run elsewhere."""
    defaults = asdict(Settings())
    return {
        variable_of(name): str(value)
        for name, value in asdict(settings).items()
        if value != defaults[name] or os.environ.get(variable_of(name))
    }


def _package_folders() -> list[str]:
    """Where this process finds the packages that a trainer's venv may lack."""
    installed = {sysconfig.get_path("purelib"), sysconfig.get_path("platlib")}
    installed.update(os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return [
        os.path.abspath(folder)
        for folder in sys.path
        if folder and (folder in installed or folder.endswith("-packages"))
    ]
