"""Installed outside the checkout, by each route, it does its main job."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

import pytest

from support import PROJECT
from support.nemo_stand_in import write_stand_in

OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def pip(subcommand, *arguments):
    run(sys.executable, "-m", "pip", subcommand, *OFFLINE, *arguments)


@pytest.fixture
def checkout(tmp_path):
    """A copy, since a build leaves files behind."""
    built = shutil.ignore_patterns("*.so")
    for folder in ("encoder", "cache", "tools", "tests", "docs"):
        shutil.copytree(
            PROJECT / folder, tmp_path / "checkout" / folder, symlinks=True, ignore=built
        )
    for file in ("pyproject.toml", "README.md", "CHANGELOG.md", "MANIFEST.in", ".gitignore"):
        shutil.copy(PROJECT / file, tmp_path / "checkout")
    return tmp_path / "checkout"


def modules_in(package):
    """setuptools leaves a sub-package that pyproject.toml does not list out, without a word."""
    return {
        os.path.relpath(f"{folder}/{name}", package)
        for folder, _, names in os.walk(package)
        for name in names
        if name.endswith(".py")
    }


def as_wheel(checkout):
    pip("wheel", "--wheel-dir", "wheels", checkout)
    return next(Path("wheels").glob("*-cp311-abi3-*.whl"))


def as_sdist(checkout):
    build = "import setuptools.build_meta as backend; backend.build_sdist('../sdists')"
    run(sys.executable, "-c", build, cwd=checkout)
    return next(Path("sdists").glob("*.tar.gz"))


def as_git_url(checkout):
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    for words in ("init", "add .", "-c user.name=test -c user.email=test@localhost commit -m all"):
        run("git", *words.split(), cwd=checkout)
    return f"git+{checkout.as_uri()}"


@pytest.mark.parametrize("route", [as_wheel, as_sdist, as_git_url])
def test_it_runs_beside_someone_elses_tools_package(route, checkout, tmp_path, monkeypatch):
    pip("install", "--target", "site", route(checkout))
    shutil.rmtree(checkout)
    assert modules_in(Path("site", "dataurl_cache")) == modules_in(PROJECT / "encoder") | {
        f"{folder}/{name}" for folder in ("cache", "tools") for name in modules_in(PROJECT / folder)
    }
    installed = {name for name in os.listdir("site") if not name.endswith(".dist-info")}
    assert installed == {"bin", "dataurl_cache", "dataurl_cache.pth"}
    for name in ("tools", "cache", "encoder"):
        Path("work", name).mkdir(parents=True)
        Path("work", name, "__init__.py").write_text("raise SystemExit('the wrong package')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.chdir("work")

    where = run(sys.executable, "-c", "import dataurl_cache.tools.cli as cli; print(cli.__file__)")
    assert where.startswith(str(tmp_path / "site"))
    example = PROJECT / "docs" / "example"
    job = ("warm", example / "rows.jsonl", "--root", example)
    output = run(tmp_path / "site" / "bin" / "dataurl-cache", *job)
    assert ("3 encoded" in output, "the compiled PNG writer" in output) == (True, True)
    assert "3 already cached" in run(sys.executable, "-m", "dataurl_cache", *job)


def test_it_installs_without_a_compiler_and_says_so(checkout, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "/bin/false")
    pip("install", "--target", "site", checkout)
    # Without `site`, so that the checkout's own install cannot lend its module.
    python = sys.executable, "-S", "-m", "dataurl_cache"
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}/site:{sysconfig.get_path('purelib')}")
    assert "PNG writer in Python" in run(*python, "--version")
    assert "3 encoded" in run(*python, "warm", PROJECT / "docs/example/images")


def test_run_works_from_an_installed_wheel(checkout, tmp_path, monkeypatch):
    pip("install", "--target", "site", checkout)
    write_stand_in("nemo", "encode_images_in_examples")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}/site:{tmp_path}/nemo")
    script = "from nemo_rl.data.multimodal_utils import *; print(resolve_to_image.__code__)"
    where = run(tmp_path / "site/bin/dataurl-cache", "run", sys.executable, "-c", script)
    assert f"{tmp_path}/site/dataurl_cache/tools/run/programs" in where


def test_the_sdist_holds_all_that_its_tests_need(checkout):
    with tarfile.open(as_sdist(checkout)) as sdist:
        packed = {name.partition("/")[2] for name in sdist.getnames()}
    needed = [*checkout.glob("tests/**/*"), *checkout.glob("docs/**/*"), checkout / ".gitignore"]
    files = {str(path.relative_to(checkout)) for path in needed if path.is_file()}
    assert {name for name in files - packed if not name.endswith(".pyc")} == set()
