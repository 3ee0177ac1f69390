"""What `warm` makes of datasets, lists and folders, as people really save them."""

import bz2
import gzip
import json
import lzma
import os
import shutil
from pathlib import Path

import pytest

from support import jsonl, noise, part, row
from support.zstd import zstd

NAMES = ["a.png", "café 1.jpg", "[b].png"]
ROWS = [
    row(NAMES[0], "https://127.0.0.1:9/remote.png"),
    {"task_input": row(NAMES[1], NAMES[0]), "reward": float("nan"), "text": "a\u2028b\x85c"},
    {"messages": [{"content": [{"type": "image_url", "image_url": {"url": NAMES[2]}}]}]},
]
FORMS = {
    "json lines": jsonl(ROWS),
    "array": json.dumps(ROWS) + "\n",
    "indented array": json.dumps(ROWS, indent=2, ensure_ascii=False) + "\n",
    "indented rows": "".join(json.dumps(each, indent=2) + "\n" for each in ROWS),
    "array of paths": json.dumps(NAMES) + "\n",
    "paths": "".join(f"{name}\n" for name in reversed(NAMES)),
    "quoted paths": "".join(f'"{name}"\n' for name in NAMES),
}
SAVES = {
    "plain": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a bom": lambda text: text.encode("utf-16-be"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n  \n")).encode(),
    "no last newline": lambda text: text.rstrip("\n").encode(),
    "gzip": lambda text: gzip.compress(text.encode("utf-8-sig")),
    "zstd": lambda text: zstd.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode("utf-16")),
    "bz2 in two streams": lambda text: b"".join(map(bz2.compress, text.encode().partition(b"a"))),
}


@pytest.fixture(autouse=True)
def images(cache_dir):
    for seed, name in enumerate(NAMES):
        noise(seed).save(name)


def cached(cli):
    return sorted(os.path.relpath(entry["source"]) for entry in cli.json("ls"))


@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_however_it_is_saved(cli, form, save):
    data = SAVES[save](FORMS[form])
    assert cli.json("warm", "-", input=data)["encoded"] == 3
    assert cached(cli) == sorted(NAMES)
    Path("data.png").write_bytes(data)
    assert cli.json("warm", "data.png")["cached"] == 3


@pytest.mark.parametrize("form", FORMS)
def test_every_form_however_it_is_named(cli, form):
    cli("warm", *NAMES)
    for name in ("data.jsonl", "data.txt", "data.json.gz"):
        for save in ("plain", "gzip"):
            Path(name).write_bytes(SAVES[save](FORMS[form]))
            assert cli.json("warm", name)["cached"] == 3


def test_a_folder(cli):
    wanted = ["in/A.PNG", "in/deep/er/b.JpEg"]
    for name in [*wanted, "in/._A.PNG", "in/.hidden/c.png", "in/notes.txt"]:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy("a.png", name)
    os.symlink("..", "in/deep/loop")
    assert cli.json("warm", "in")["sources"] == 2
    assert cached(cli) == wanted


def test_images_are_told_by_content_and_each_source_counts_once(cli):
    shutil.copy(NAMES[1], "image.jsonl")
    assert cli.json("warm", "a.png", "./a.png", "image.jsonl")["sources"] == 2


@pytest.mark.parametrize(
    ("content", "where"),
    [
        (b'{"prompt": "text"}\n', "responses_create_params.input[].content[]"),
        (b"", "messages[].content[]"),
        (b"PAR1\0\0\0\0", "not an image, JSON, JSON lines or a list of paths"),
        (gzip.compress(FORMS["json lines"].encode())[:60], "cannot be read"),
    ],
    ids=["no images", "empty", "parquet", "cut gzip"],
)
def test_an_input_that_yields_nothing_says_why(cli, content, where):
    Path("data").write_bytes(content)
    [failure] = cli.json("warm", "data", code=1)["failed"]
    assert failure["file"] == "data"
    assert where in failure["error"]


def test_an_empty_folder_says_where_it_looked(cli):
    os.mkdir("empty")
    assert "empty: no image files; looked here and in every folder" in cli("warm", "empty", code=1)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"cut": "off', "not valid JSON at column 9"),
        (b"title", "not valid JSON"),
        (b"3", "not a JSON object"),
        (b'{"a": "caf\xe9"}', "not UTF-8"),
        (b'{"a": ' + b"[" * 200_000, "nested too deeply"),
        (b'{"a": "' + b"x" * (3 << 20) + b'"}', "over the limit of 1 MiB"),
        (json.dumps(row(part("a\0b"))).encode(), "null"),
    ],
    ids=["cut", "text", "number", "latin-1", "deep", "long", "nul"],
)
@pytest.mark.parametrize("number", [1, 3])
def test_a_bad_line_is_reported_and_the_rest_is_read(cli, monkeypatch, line, cause, number):
    monkeypatch.setattr("dataurl_cache.tools.datasets.rows.MAX_ROW", 1 << 20)
    lines = FORMS["json lines"].encode().split(b"\n")
    lines.insert(number - 1, line)
    Path("data.jsonl").write_bytes(b"\n".join(lines))
    report = cli.json("warm", "data.jsonl", code=1)
    [failure] = report["failed"]
    assert (report["encoded"], failure["file"], failure["line"]) == (3, "data.jsonl", number)
    assert cause in failure["error"]


def test_a_cut_array_is_read_as_far_as_it_goes(cli):
    text = FORMS["indented array"][:-40].rstrip()
    report = cli.json("warm", "-", input=text, code=1)
    assert (report["encoded"], report["failed"][0]["line"]) == (2, text.count("\n") + 1)


def test_folders_that_all_link_to_each_other_are_visited_once(cli):
    for number in range(9):
        os.makedirs(f"in/{number}")
        shutil.copy("a.png", f"in/{number}")
        for other in range(9):
            os.symlink(f"../{other}", f"in/{number}/to {other}")
    assert cli.json("warm", "in")["sources"] == 9
    assert cached(cli) == [f"in/{number}/a.png" for number in range(9)]
    assert cli.json("warm", "in/0")["sources"] == 9


def test_a_folder_of_any_depth(cli):
    folders = ["/".join("d" * depth) for depth in range(1, 1201)]
    for folder in folders:
        os.mkdir(folder)
    path = shutil.copy("a.png", folders[-1])
    try:
        assert cli.json("warm", "d")["encoded"] == 1
    finally:  # pytest's own cleaning recurses
        os.unlink(path)
        os.removedirs(folders[-1])
