"""Imports run one way: from the tools, through their door, to the encoder, and to the cache."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def our_imports(folder):
    nodes = (
        node
        for file in (ROOT / folder).rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
    )
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    return {f"{module}.".split(".")[1] for module in modules if module.startswith("dataurl_cache")}


@pytest.mark.parametrize(("folder", "used"), [("cache", {"cache"})])
def test_a_layer_uses_only_what_it_is_offered(folder, used):
    assert our_imports(folder) == used
