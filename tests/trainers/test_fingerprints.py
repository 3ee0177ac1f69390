"""The functions that we replace are, in the real programs, the ones that we know.

`PROGRAMS_SOURCE` lists more folders to look in, such as checkouts of slime and NeMo RL.
"""

import ast
import importlib
import os
import sys
from pathlib import Path

import pytest

from dataurl_cache.tools.run.hook.dataurl_cache_table import PROGRAMS
from dataurl_cache.tools.run.programs.png_savers import fingerprint_of

NOT_ON_PYPI = ("slime", "nemo_rl_datasets")


@pytest.mark.parametrize("key", ["trl", "areal", "lmms_eval", *NOT_ON_PYPI])
def test_each_fingerprint_is_the_real_functions(key):
    module = PROGRAMS[key][1][0]
    folders = [*os.environ.get("PROGRAMS_SOURCE", "").split(os.pathsep), *sys.path]
    paths = [Path(folder, *module.split(".")).with_suffix(".py") for folder in folders]
    if not (found := list(filter(Path.exists, paths))) and key in NOT_ON_PYPI:
        pytest.skip(f"PROGRAMS_SOURCE has no {module}")
    functions = {
        each.name: each
        for each in ast.parse(found[0].read_text()).body
        if isinstance(each, ast.FunctionDef)
    }
    integration = importlib.import_module(f"dataurl_cache.tools.run.programs.{key}")
    known = integration.KNOWN | getattr(integration, "KNOWN_WITH_LIMIT", {})
    assert {name: fingerprint_of(functions[name]) for name in known} == known
