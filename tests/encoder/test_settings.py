import dataclasses
import inspect
import pickle

import pytest

from dataurl_cache import Encoder
from dataurl_cache._settings import Settings
from dataurl_cache.cache.sizes import parse_size
from support import counts


def test_defaults(monkeypatch):
    monkeypatch.setenv("DATAURL_CACHE_DIR", "")
    settings = Settings.load()
    assert settings.cache_dir.endswith("/dataurl-cache")
    assert dataclasses.asdict(settings) | {"cache_dir": ""} == {
        "cache_dir": "",
        "root": None,
        "fetch": "",
        "workers": 8,
        "max_size": None,
        "memory_size": None,
        "store": "auto",
        "read_only": False,
        "timeout": 2,
        "check": "stat",
        "format": None,
        "pixels": None,
        "max_pixels": 0,
        "max_side": 0,
        "max_bytes": 0,
        "quality": 90,
        "optimize": "encode",
        "send": "inline",
    }


def test_every_setting_is_an_argument():
    declared = [each.name for each in dataclasses.fields(Settings)]
    assert list(inspect.signature(Encoder).parameters) == declared


@pytest.mark.parametrize(
    ("name", "variable", "text", "parsed", "argument"),
    [
        ("cache_dir", "DIR", "/a/b/", "/a/b", "/c"),
        ("root", "ROOT", "/a/b/", "/a/b", "/c"),
        ("fetch", "FETCH", "S3, https://", "s3,https", ""),
        ("workers", "WORKERS", "3", 3, 8),
        ("max_size", "MAX_SIZE", "10GB", 10**10, 0),
        ("memory_size", "MEMORY_SIZE", "1.5GiB", 3 << 29, 0),
        ("store", "STORE", "Files", "files", "auto"),
        ("read_only", "READ_ONLY", "1", True, False),
        ("timeout", "TIMEOUT", "0.5", 0.5, 0.0),
        ("check", "CHECK", "content", "content", "stat"),
        ("format", "FORMAT", "auto", "auto", "png"),
        ("pixels", "PIXELS", "displayed", "displayed", "stored"),
        ("max_pixels", "MAX_PIXELS", " 100 ", 100, 0),
        ("max_side", "MAX_SIDE", "2000", 2000, 0),
        ("max_bytes", "MAX_BYTES", "5MB", 5_000_000, 0),
        ("quality", "QUALITY", "75", 75, 90),
        ("optimize", "OPTIMIZE", "decode", "decode", "encode"),
        ("send", "SEND", "reference", "reference", "inline"),
    ],
)
def test_an_argument_wins_over_its_variable(monkeypatch, name, variable, text, parsed, argument):
    monkeypatch.setenv(f"DATAURL_CACHE_{variable}", text)
    assert f"{name}={parsed!r}" in repr(Encoder())
    assert f"{name}={argument!r}" in repr(Encoder(**{name: argument}))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("workers", value) for value in (0, 1.5, True, "many")),
        *(("max_size", value) for value in (-1, "10 apples", "nan")),
        ("cache_dir", 3),
        ("memory_size", "1,5GB"),
        *(("fetch", value) for value in ("zip", "file", "simplecache::s3", 3)),
        ("store", "redis"),
        ("read_only", "maybe"),
        *(("timeout", value) for value in (-1, "nan", "inf", "2s", True)),
        ("check", "mtime"),
        ("format", "webp"),
        ("pixels", "all"),
        ("max_pixels", -1),
        ("max_side", "wide"),
        ("max_bytes", 5),
        *(("quality", value) for value in (0, 101)),
        ("optimize", True),
    ],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(ValueError, match=f"bad {name} "):
        Encoder(**{name: value})


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("DATAURL_CACHE_MAX_SIZE", "lots")
    with pytest.raises(ValueError, match=r"DATAURL_CACHE_MAX_SIZE.*'lots'"):
        Encoder()


@pytest.mark.parametrize(
    ("size", "expected"), [(1024, 1024), (1e9, 10**9), ("2 kib", 2048), ("5M", 5_000_000)]
)
def test_sizes(size, expected):
    assert parse_size(size) == expected


def test_an_encoder_pickles_as_its_settings(image, monkeypatch):
    with Encoder("relative", workers=2, max_pixels=50) as encoder:
        url = encoder.encode(image)
    monkeypatch.setenv("DATAURL_CACHE_FORMAT", "auto")
    monkeypatch.chdir("/")
    with pickle.loads(pickle.dumps(encoder)) as copy:
        assert repr(copy) == repr(encoder)
        assert copy.encode(image) == url
        assert counts(copy) == {"disk_hits": 1}


def test_stats_are_a_frozen_snapshot(encoder, image):
    before = encoder.stats
    encoder.encode(image)
    assert (before.encoded, before.seconds) == (0, 0)
    assert encoder.stats.encoded == 1
    assert encoder.stats.seconds > 0
    with pytest.raises(dataclasses.FrozenInstanceError):
        before.encoded = 1
