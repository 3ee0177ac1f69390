"""These tests need torch and the real libraries. `docs/contributing.md` has their command."""

import pytest

from support.processors import patch_transformers


@pytest.fixture(autouse=True)
def patched(figures):
    patch_transformers()
