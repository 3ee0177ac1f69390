import functools
import json
import logging
import os
import subprocess
import threading
from collections import Counter, defaultdict
from pathlib import Path

import pytest
from hypothesis import settings
from typer.testing import CliRunner

from dataurl_cache import Encoder, _encoder, _request
from dataurl_cache._sources import stamps
from dataurl_cache.cache import claims, memory_budget
from dataurl_cache.cache.errors import Notices
from dataurl_cache.tools.cli import app
from dataurl_cache.tools.run import tally
from dataurl_cache.tools.run.sharing import work
from support import STORES, Clock, noise

os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_DISABLE_PROGRESS_BARS="1", no_proxy="*")

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each child would compile the project anew
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # or numpy's threads take a quarter of each child's start

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def cache_dir(tmp_path, tmp_path_factory, monkeypatch):
    """Each test has a working directory, an environment and a default encoder of its own."""
    for name in list(os.environ):
        if name.startswith("DATAURL_CACHE_") and not name.startswith("DATAURL_CACHE_TEST_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("DATAURL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(_encoder, "_default", None)
    monkeypatch.setattr(stamps, "_filesystems", {})
    monkeypatch.setattr(claims, "TABLE", str(tmp_path_factory.mktemp("memory") / "table"))
    memory_budget.forget_process_memory()
    work._reuse_of.clear()
    monkeypatch.setattr(tally, "_notices", Notices(say=tally._say_once_a_job))
    monkeypatch.chdir(tmp_path)
    yield tmp_path / "cache"
    if _encoder._default:
        _encoder._default.close()


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr("dataurl_cache.cache.clock.now", clock)
    return clock


@pytest.fixture(params=STORES)
def store(request, monkeypatch, cache_dir):
    """Runs a test once for each kind of store."""
    monkeypatch.setenv("DATAURL_CACHE_STORE", request.param)
    return request.param


@pytest.fixture
def encoder():
    with Encoder() as encoder:
        yield encoder


@pytest.fixture
def image(tmp_path):
    noise().save(tmp_path / "image.png")
    return tmp_path / "image.png"


@pytest.fixture
def warnings(caplog):
    """A function that lists our warnings so far."""
    return lambda: [
        record.getMessage()
        for record in caplog.records
        if record.name == "dataurl_cache" and record.levelno >= logging.WARNING
    ]


@pytest.fixture
def corpus():
    """Other people's test images, such as PngSuite, from a folder outside the project."""
    folder = os.environ.get("DATAURL_CACHE_TEST_IMAGES")
    if not folder:
        pytest.skip("DATAURL_CACHE_TEST_IMAGES names no folder of extra test images")
    paths = sorted(path for path in Path(folder).rglob("*") if path.suffix in (".png", ".jpg"))
    assert paths
    return paths


@pytest.fixture
def rewrite_unseen(monkeypatch):
    """A function that changes a file's bytes while `stat` goes on giving its old answer."""
    frozen = {}

    def stat(real, *arguments, **options):
        status = real(*arguments, **options)
        return frozen.get((status.st_dev, status.st_ino), status)

    for name in ("stat", "fstat"):
        monkeypatch.setattr(os, name, functools.partial(stat, getattr(os, name)))

    def rewrite(path, data):
        status = os.stat(path)
        frozen[status.st_dev, status.st_ino] = status
        Path(path).write_bytes(data)

    return rewrite


@pytest.fixture
def figures(monkeypatch, cache_dir):
    """What the test's calls report, by kind of work. No test may pass by falling back."""
    counted = Figures()
    monkeypatch.setattr(tally, "add", lambda name, amounts: counted[name].update(amounts))
    counted.failed = tally._notices.given
    yield counted
    assert not counted.failed


class Figures(defaultdict):
    def __init__(self):
        super().__init__(Counter)

    def of(self, work):
        """The images seen, and those done."""
        [figures] = [each for name, each in self.items() if name.endswith(work)] or [Counter()]
        return figures["seen"], figures["computed"]

    def reasons(self):
        named = (item for figures in self.values() for item in figures.items())
        return " ".join(name for name, count in named if name.startswith("unshared") and count)


class Gate:
    """Holds each encode until `open` is set."""

    def __init__(self, render):
        self.open = threading.Event()
        self.arrived = []
        self._render = render
        self._changed = threading.Condition()
        self.holds = lambda data: True

    def __call__(self, data, recipe):
        with self._changed:
            self.arrived.append(data)
            self._changed.notify_all()
        if self.holds(data):
            assert self.open.wait(60)
        return self._render(data, recipe)

    def wait_for(self, arrivals):
        with self._changed:
            assert self._changed.wait_for(lambda: len(self.arrived) >= arrivals, 60)


@pytest.fixture
def gate(monkeypatch):
    gate = Gate(_request.render)
    monkeypatch.setattr(_request, "render", gate)
    yield gate
    gate.open.set()


@pytest.fixture
def mount(tmp_path):
    """A function that runs a mount command on a new folder, or skips the test if it cannot."""
    mounted = []

    def mount(*command):
        point = tmp_path / f"mount {len(mounted)}"
        point.mkdir()
        try:
            subprocess.run([*command, point], check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"cannot mount here: {getattr(error, 'stderr', error)}")
        mounted.append(point)
        return point

    yield mount
    for point in reversed(mounted):
        if subprocess.run(["umount", "--lazy", point]).returncode:
            subprocess.run(["fusermount", "-uz", point], check=True)


@pytest.fixture
def small_disk(mount, monkeypatch, cache_dir):
    """An 8 MiB filesystem that holds the cache."""
    disk = mount("mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs")
    monkeypatch.setenv("DATAURL_CACHE_DIR", str(disk / "cache"))
    return disk


class Cli:
    """The command, in this process, so that it reads the injected clock."""

    def __call__(self, *arguments, code=0, input=None):
        result = CliRunner().invoke(
            app, list(map(str, arguments)), input=input, catch_exceptions=False
        )
        assert code in (result.exit_code, None), result.output
        return result.output

    def json(self, *arguments, **options):
        """Without the time taken, so that results can be compared."""
        result = json.JSONDecoder().raw_decode(self(*arguments, "--json", **options))[0]
        assert "seconds" not in result or result.pop("seconds") >= 0
        return result


@pytest.fixture
def cli():
    return Cli()
