"""What a process under `run` can say even if our package cannot be imported there."""

import os
import sys

_DISABLE = "DATAURL_CACHE_DISABLE"


def tell(news: str) -> None:
    """Print one line for whoever started the job. Trainers often silence other programs' logs."""
    line = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in news)
    try:
        sys.stderr.write("dataurl-cache: " + line + "\n")
    except (AttributeError, OSError, ValueError) as error:  # standard error is closed
        raise_if_interruption(error)


def give_up(program: str, reason: object, key: str = "") -> None:
    """Say that a program is not patched. With a `key`, child processes leave it alone too."""
    news = program + " is NOT patched, because " + (str(reason) or repr(reason))
    if os.environ.get("DATAURL_CACHE_REQUIRE"):
        raise SystemExit("dataurl-cache: " + news)  # no `except Exception` swallows this
    if key:
        os.environ[_DISABLE] = ",".join([*disabled(), key])
    tell(news)


def disabled() -> "list[str]":
    return os.environ.get(_DISABLE, "").lower().replace("-", "_").replace(",", " ").split()


def raise_if_interruption(error: Exception) -> None:
    """Let the error of a job's signal handler pass, in a process that has loaded our package."""
    interruptions = sys.modules.get("dataurl_cache.cache.interruptions")
    if interruptions:
        interruptions.raise_if_interruption(error)
