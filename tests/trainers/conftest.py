"""These tests need torch and the real libraries. `docs/contributing.md` has their command."""

import importlib
from collections import Counter
from contextlib import suppress

import pytest

from dataurl_cache import _tally
from dataurl_cache._hook import dataurl_cache_patching
from dataurl_cache._hook.dataurl_cache_table import INTEGRATIONS
from dataurl_cache._memory import Admission

SHARED = ("transformers", "qwen_vl_utils")


def integration(key):
    return importlib.import_module(f"dataurl_cache._integrations.{key}")


@pytest.fixture(autouse=True, scope="session")
def patched():
    """Each patched function has its original as `__wrapped__`."""
    for key in SHARED:
        for name in INTEGRATIONS[key][1]:
            with suppress(ModuleNotFoundError):
                integration(key).patch(importlib.import_module(name))


@pytest.fixture(autouse=True)
def figures(monkeypatch):
    """What the test's calls have reported. No test may pass by falling back after an error."""
    counted, failed = Counter(), set()
    monkeypatch.setattr(_tally, "add", lambda program, amounts: counted.update(amounts))
    monkeypatch.setattr(dataurl_cache_patching, "_have_failed", failed)
    for key in SHARED:
        monkeypatch.setattr(integration(key)._sharer, "_admission", Admission(credit=2))
    counted.failed = failed
    yield counted
    assert not failed
