"""Imports run one way: from the tools to the encoder, and to the cache."""

import ast
from pathlib import Path

ROOT = Path(__file__).parent.parent


def our_imports(folder):
    nodes = (
        node
        for file in (ROOT / folder).rglob("*.py")
        if file.name != "__main__.py"
        for node in ast.walk(ast.parse(file.read_text()))
    )
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    return {f"{module}.".split(".")[1] for module in modules if module.startswith("dataurl_cache")}


def test_no_layer_imports_from_one_above_it():
    assert our_imports("cache") == {"cache"}
    assert "tools" not in our_imports("encoder")
