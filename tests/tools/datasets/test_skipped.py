"""No image is passed over in silence."""

import os
import shutil
from pathlib import Path

import pytest

from support import jsonl, part, row

pytestmark = pytest.mark.usefixtures("image")

CONTENT = "responses_create_params.input[0].content[0]"
EMPTY, ELSEWHERE = "empty or null source", "outside the places"


def write(*rows):
    Path("d.jsonl").write_text(jsonl([row("image.png"), *rows]))


@pytest.mark.parametrize(
    ("odd", "where", "reason"),
    [
        (row(part("")), CONTENT, EMPTY),
        (row({"type": "image", "image": None}), CONTENT, EMPTY),
        (row({"type": "image_url", "image_url": {"url": None}}), CONTENT, EMPTY),
        (row({"type": "image"}) | {"images": ["text"]}, CONTENT, EMPTY),
        (
            {"prompt": [{"content": [{"type": "image"}]}], "images": []},
            "prompt[0].content[0]",
            EMPTY,
        ),
        ({"images": ["image.png", None]}, "images[1]", EMPTY),
        ({"image": {"bytes": None, "path": None}}, "image", EMPTY),
        ({"image_path": "image.png"}, "image_path", ELSEWHERE),
        ({"extra": {"views": ["text", "./image.png"]}}, "extra.views[1]", ELSEWHERE),
        ({"picture": "blobs/0a1b"}, "picture", ELSEWHERE),
        (row("image.png") | {"image": "image.png"}, "image", ELSEWHERE),
        ({"chosen": [{"content": [part("gone.png")]}]}, "chosen[0].content[0]", ELSEWHERE),
        (row(part("image.png") | {"url": "image.png"}), f"{CONTENT}.url", ELSEWHERE),
    ],
)
@pytest.mark.parametrize(
    "subcommand", [["warm"], ["inline", "-o", "out.jsonl"]], ids=["warm", "inline"]
)
def test_it_is_listed_and_fails_only_a_strict_run(cli, subcommand, odd, where, reason):
    os.mkdir("blobs")
    shutil.copy("image.png", "blobs/0a1b")
    write(odd)
    assert f"skipped: d.jsonl:2: {where}: " in cli(*subcommand, "d.jsonl", "--strict", code=1)
    assert not os.path.exists("out.jsonl")
    [skipped] = cli.json(*subcommand, "d.jsonl")["skipped"]
    assert reason in skipped.pop("reason")
    assert skipped == {"file": "d.jsonl", "line": 2, "where": where}


def test_what_is_no_image_is_not_listed(cli):
    Path("notes.txt").write_text("text")
    write(
        {"messages": [{"content": [{"type": "image", "image": None}]}], "images": ["image.png"]},
        {"image": None, "text": "see image.png", "file": "./notes.txt"},
        {"image": "", "ratio": "1/2", "folder": "./cache", "odd": "a\0/b.png", "number": 1},
        row({"type": "input_image", "file_id": "file-1"}, "https://127.0.0.1:9/image.png"),
    )
    assert cli.json("warm", "d.jsonl", "--strict")["skipped"] == []


def test_files_in_a_folder_that_look_like_images(cli):
    os.mkdir("in")
    for name in ("a.png", "no extension"):
        shutil.copy("image.png", f"in/{name}")
    for name in ("b.JXL", "c.cr2", "labels.txt", "README", ".d.jxl"):
        Path("in", name).write_bytes(b"bytes")
    os.mkfifo("in/pipe")
    report = cli.json("warm", "in", "--strict", code=1)
    listed = [(each["file"], each["line"]) for each in report["skipped"]]
    assert listed == [("in/b.JXL", None), ("in/c.cr2", None), ("in/no extension", None)]
    assert (report["encoded"], report["failed"]) == (1, [])


def test_the_list_is_bounded_and_a_common_kind_does_not_hide_a_rare_one(cli):
    many_kinds = ({f"key {number}": "image.png"} for number in range(2000))
    write(*[{"common": "image.png"}] * 3000, {"rare": "image.png"}, *many_kinds)
    report = cli.json("warm", "d.jsonl")
    assert (len(report["skipped"]), report["skipped_total"]) == (1000, 5001)
    assert "rare" in {each["where"] for each in report["skipped"]}
    summary = cli("warm", "d.jsonl")
    assert "3,000  common" in summary
    assert "5,001 skipped" in summary
    assert len(summary.splitlines()) < 30


def test_shards_list_each_once(cli):
    write(*[{"elsewhere": "image.png"}] * 7)
    reports = [cli.json("warm", "d.jsonl", "--shard", f"{n}/3") for n in range(3)]
    assert sorted(each["line"] for report in reports for each in report["skipped"]) == [
        *range(2, 9)
    ]
