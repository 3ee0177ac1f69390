"""Importing this installs the hook, in a Python process under `dataurl-cache run`.

There are two ways here. Where dataurl-cache is installed, `dataurl_cache.pth` leads here. Any other
Python comes through `sitecustomize.py`, since `run` puts this folder on PYTHONPATH.

The process may be of any Python 3 and have none of our packages. So the files here use old syntax
and the standard library alone, and import nothing else of ours until a known program is imported.
"""

import os
import sys

import dataurl_cache_pillow
import dataurl_cache_ray
from dataurl_cache_lender import Lender
from dataurl_cache_table import INTEGRATIONS
from dataurl_cache_watcher import Watcher

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_LOADED = {"pillow": dataurl_cache_pillow, "ray": dataurl_cache_ray}

sys.meta_path.insert(0, Watcher(INTEGRATIONS, _LOADED))
sys.meta_path.append(Lender(_PACKAGE, *os.environ["DATAURL_CACHE_RUN"].split(os.pathsep)))
