"""Installs the hook by way of PYTHONPATH, and then runs the `sitecustomize` that this one hides."""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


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
    if os.environ.get("DATAURL_CACHE_RUN"):
        import dataurl_cache_installer  # noqa: F401
    _run_the_hidden_sitecustomize()
