"""The docs' examples run, and their references are complete."""

import inspect
import re
import shutil
import subprocess
import sys

import pytest
import typer.main

import dataurl_cache
from dataurl_cache import Encoder
from dataurl_cache.tools.cli import app
from support import PROJECT
from support.nemo_stand_in import write_stand_in
from support.openai_stand_in import echo_server

PAGES = [*sorted(PROJECT.glob("*.md")), *sorted(PROJECT.glob("docs/*.md"))]
EXAMPLES = [
    pytest.param(code, id=f"{page.name}-{number}")
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
]
assert EXAMPLES


@pytest.mark.parametrize("code", EXAMPLES)
def test_a_python_example_runs(code, tmp_path):
    shutil.copytree(PROJECT / "docs" / "example", tmp_path, dirs_exist_ok=True)
    write_stand_in(tmp_path, "encode_images_in_examples")
    with echo_server():
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_every_flag_is_documented():
    subcommands = [top := typer.main.get_command(app), *top.commands.values()]
    names = {
        name
        for subcommand in subcommands
        for parameter in subcommand.params
        for name in parameter.opts
    }
    documented = set(re.findall(r"`(--?[a-z-]+)", (PROJECT / "docs" / "cli.md").read_text()))
    assert {name for name in names if name.startswith("-")} == documented


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_every_method_is_documented_with_its_own_signature():
    text = (PROJECT / "docs" / "api.md").read_text()
    documented = dict(re.findall(r"^\| `(\w+)\((.*?)\)` \|", text, re.MULTILINE))
    for name, method in inspect.getmembers(Encoder, inspect.isfunction):
        if not name.startswith("_"):
            plain_form = name.removeprefix("a") if inspect.iscoroutinefunction(method) else name
            assert f"`{name}" in text
            assert documented[plain_form] == parameters_of(method).partition(", ")[2]
    for name in documented.keys() - vars(Encoder).keys():
        assert documented[name] == parameters_of(getattr(dataurl_cache, name))


def parameters_of(function):
    """Its signature, without annotations and defaults."""
    bare = [
        each.replace(annotation=each.empty, default=each.empty)
        for each in inspect.signature(function).parameters.values()
    ]
    return str(inspect.Signature(bare))[1:-1]
