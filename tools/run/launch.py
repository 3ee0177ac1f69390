"""`run`: become another command, with a hook that patches each program that we know."""

import errno
import os
import shutil
import signal
import sys
import sysconfig
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from importlib import resources
from typing import NoReturn

from dataurl_cache._settings import RECIPE_SETTINGS, Settings, variable_of
from dataurl_cache.tools.run import tally, unused_settings
from dataurl_cache.tools.run.reporter import Reporter


def run(
    command: list[str], settings: Settings, route: str | None, share: list[str], *, require: bool
) -> NoReturn:
    """Replace this process by the command, which thereby gets its streams and signals."""
    hook = str(resources.files("dataurl_cache.tools.run") / "hook")
    package = str(resources.files("dataurl_cache"))
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    chosen = {
        "DATAURL_CACHE_ROUTE": route,
        "DATAURL_CACHE_SHARE": ",".join(share),
        "DATAURL_CACHE_REQUIRE": "1" if require else None,
        unused_settings.PIXEL_FLAGS: ":".join(_flags_that_change_pixels(settings)),
    }
    environment = {
        **os.environ,
        **_variables(settings),
        # An outer `run` keeps its other choices.
        **{name: value for name, value in chosen.items() if value},
        "PYTHONPATH": os.pathsep.join(filter(None, [hook, os.environ.get("PYTHONPATH")])),
        "DATAURL_CACHE_RUN": os.pathsep.join([version, package, *_package_folders()]),
    }
    with ExitStack() as on_failure:
        # Under another `run`, that one reports. Without /proc or a temporary folder, none does.
        if tally.LOCAL not in environment and sys.stderr and os.path.exists("/proc/self"):
            with suppress(OSError):
                flags = unused_settings.Flags(_encoding_flags(settings), route, share)
                reporter = Reporter(settings, flags)
                on_failure.callback(reporter.cancel)
                environment |= reporter.start()
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        _execute(command, environment)


def _execute(command: list[str], environment: dict[str, str]) -> NoReturn:
    """As `env` does it, which gives a script without a `#!` line to the shell."""
    if not command[0]:
        raise OSError(errno.ENOENT, os.strerror(errno.ENOENT))
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        if error.errno != errno.ENOEXEC or not (script := shutil.which(command[0])):
            raise
        os.execve("/bin/sh", ["/bin/sh", script, *command[1:]], environment)


def _variables(settings: Settings) -> dict[str, str]:
    """The settings that were given, with paths made absolute, since an actor may run elsewhere."""
    defaults = asdict(Settings())
    return {
        variable_of(name): str(value)
        for name, value in asdict(settings).items()
        if value != defaults[name] or os.environ.get(variable_of(name))
    }


def _encoding_flags(settings: Settings) -> list[str]:
    """The flags that were given, of those that only an encoder obeys."""
    names = (*RECIPE_SETTINGS, "send", "root", "fetch")
    defaults = Settings()
    return [_flag(name) for name in names if getattr(settings, name) != getattr(defaults, name)]


def _flags_that_change_pixels(settings: Settings) -> list[str]:
    plain = Settings().recipe
    given = asdict(settings.recipe).items()
    return [
        _flag(name) for name, value in given if not replace(plain, **{name: value}).keeps_pixels
    ]


def _flag(setting: str) -> str:
    return "--" + setting.replace("_", "-")


def _package_folders() -> list[str]:
    """Where this process finds the packages that a trainer's venv may lack."""
    installed = {sysconfig.get_path("purelib"), sysconfig.get_path("platlib")}
    installed.update(os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return [
        os.path.abspath(folder)
        for folder in sys.path
        if folder and (folder in installed or folder.endswith("-packages"))
    ]
