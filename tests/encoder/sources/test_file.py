"""How a source is spelled, and the errors for one that cannot be used."""

import gc
import json
import os
import pickle
import tracemalloc
from pathlib import Path
from warnings import catch_warnings

import pytest
from PIL import Image, UnidentifiedImageError

from dataurl_cache import Encoder
from support import counts, noise, pixels, pngs, row, saved


@pytest.mark.parametrize(
    "spelling",
    [
        "café 1.png",
        "./café 1.png",
        "../{name}/café 1.png",
        "{folder}/café 1.png",
        "file://{folder}/café 1.png",
        "file://{folder}/caf%C3%A9%201.png",
        "file://localhost{folder}/caf%C3%A9%201.png",
        "file:{folder}/café 1.png",
        "~/café 1.png",
    ],
)
def test_spellings_of_a_local_source(encoder, tmp_path, monkeypatch, spelling):
    monkeypatch.setenv("HOME", str(tmp_path))
    noise().save("café 1.png")
    source = spelling.format(folder=tmp_path, name=tmp_path.name)
    assert pixels(encoder.encode(source)) == pixels(noise())


def test_relative_paths_start_at_the_root_as_they_do_for_warm(cli, monkeypatch):
    for seed, version in enumerate(("v1", "v2")):
        os.mkdir(version)
        noise(seed).save(f"{version}/a.png")
    os.symlink("v1", "current")
    monkeypatch.setenv("DATAURL_CACHE_ROOT", "current")
    cli("warm", "-", input="a.png\n")
    with Encoder() as encoder:
        assert pixels(encoder.encode("a.png")) == pixels("v1/a.png")
        assert counts(encoder) == {"disk_hits": 1}
        os.unlink("current")
        os.symlink("v2", "current")
        monkeypatch.chdir("/")
        assert pixels(encoder.encode("a.png")) == pixels(noise(1))


def test_the_literal_reading_wins_as_soon_as_it_exists(encoder):
    noise(1).save("a b.png")
    assert pixels(encoder.encode("a%20b.png")) == pixels(noise(1))
    noise(2).save("a%20b.png")
    assert pixels(encoder.encode("a%20b.png")) == pixels(noise(2))


def test_dots_after_a_symlink_lead_where_the_system_says(encoder):
    os.makedirs("deep/inner")
    os.symlink("deep/inner", "link")
    noise(1).save("a.png")
    noise(2).save("deep/a.png")
    assert pixels(encoder.encode("link/../a.png")) == pixels(noise(2))


def test_a_name_that_is_not_utf8(encoder, store):
    name = os.fsdecode(b"caf\xe9.png")
    noise().save(name)
    assert pixels(encoder.encode(name)) == pixels(noise())
    assert encoder.stats.store_errors == 0


def huge(path):
    with open(path, "wb") as file:
        file.truncate((1 << 30) + 1)


def containing(data):
    return lambda path: Path(path).write_bytes(data)


BOMB = pngs.join([pngs.header(20_000, 20_000), (b"IDAT", b""), (b"IEND", b"")])
IPTC_FIELDS = {(3, 60): b"\1\0", (3, 20): b"\1", (3, 30): b"\1", (3, 120): b"\1", (8, 10): b"\0"}
IPTC = b"".join(bytes([0x1C, *tag, 0, len(data)]) + data for tag, data in IPTC_FIELDS.items())


@pytest.mark.parametrize(
    ("make", "kind", "cause"),
    [
        (lambda path: None, FileNotFoundError, "No such file"),
        (os.mkdir, IsADirectoryError, "Is a directory"),
        (os.mkfifo, OSError, "not a regular file"),
        (huge, OSError, "limit of 1 GiB"),
        (containing(b""), UnidentifiedImageError, "it is empty"),
        (containing(b"<html>404</html>"), UnidentifiedImageError, "cannot identify"),
        (containing(saved(noise())[:500]), OSError, "truncated"),
        (containing(saved(noise(size=(99, 99)), "JPEG")[:2000]), OSError, "truncated"),
        (containing(saved(noise(), "EPS")), OSError, "EPS is refused"),
        (containing(IPTC), OSError, "IPTC is refused"),
        (containing(BOMB), Image.DecompressionBombError, "exceeds limit"),
    ],
)
def test_an_error_names_the_file_and_the_cause_and_pickles(encoder, tmp_path, make, kind, cause):
    make("bad.png")
    with pytest.raises(kind) as raised:
        encoder.encode("bad.png")
    error = pickle.loads(pickle.dumps(raised.value))
    assert type(error) is kind
    assert str(tmp_path / "bad.png") in str(error)
    assert cause in str(error)


def test_another_scheme_is_named(encoder):
    with pytest.raises(OSError, match=r"unsupported scheme s3://.*s3://bucket/a\.png"):
        encoder.encode("s3://bucket/a.png")


def test_base64_without_its_prefix_gives_a_short_error(encoder):
    with pytest.raises(OSError, match="too long") as raised:
        encoder.encode("iVBOR" * 100_000)
    assert len(str(raised.value)) < 500


@pytest.mark.parametrize("call", ["encode", "prefetch", "bytes"])
@pytest.mark.parametrize("start", [b"junk", saved(noise())[:41], b"II*\0\x08\0\0\0\0\0"], ids=len)
def test_an_error_does_not_keep_its_files_bytes_alive(encoder, call, start):
    Path("bad").write_bytes(start + b"\xff" * (4 << 20))
    calls = {
        "encode": lambda: encoder.encode("bad"),
        "prefetch": lambda: encoder.prefetch([{"image": Path("bad").read_bytes()}]).result(),
        "bytes": lambda: encoder.encode(Path("bad").read_bytes()),
    }
    gc.disable()
    tracemalloc.start()
    try:
        for _ in range(6):
            with pytest.raises(OSError), catch_warnings(action="ignore"):
                calls[call]()
        assert tracemalloc.get_traced_memory()[0] < 9 << 20
    finally:
        tracemalloc.stop()
        gc.enable()


@pytest.mark.parametrize("source", ["~\ud800/a.png", "~\0/a.png", "file://\ud800%41", "\ud800.png"])
def test_a_source_that_no_file_could_be_called_fails_alone(encoder, cli, image, source):
    with pytest.raises((OSError, ValueError), match=r"%41|\.png"):
        encoder.encode(source)
    rows = "".join(json.dumps(each) + "\n" for each in (row(source) | {"a": source}, row(image)))
    report = cli.json("warm", "-", input=rows, code=1)
    assert (report["encoded"], [each["line"] for each in report["failed"]]) == (1, [1])
