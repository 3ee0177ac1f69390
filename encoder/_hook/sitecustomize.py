"""Runs at the start of every Python process under `dataurl-cache run`.

That command puts this folder on PYTHONPATH, which Ray's actors inherit. The process may be of any
Python 3 and have none of our packages. So the files here use old syntax and the standard library
alone, and import nothing else of ours until a program in the table is imported.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _install() -> None:
    from dataurl_cache_lender import Lender
    from dataurl_cache_table import INTEGRATIONS
    from dataurl_cache_watcher import Watcher

    lender = Lender(os.path.dirname(_HERE), *os.environ["DATAURL_CACHE_RUN"].split(os.pathsep))
    sys.meta_path.insert(0, Watcher(INTEGRATIONS))
    sys.meta_path.append(lender)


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
    if os.environ.get("DATAURL_CACHE_RUN") and "dataurl_cache_watcher" not in sys.modules:
        _install()
    _run_the_hidden_sitecustomize()
