"""Containers that hide images, files that are not what their names say, and the real cause."""

import io
import json
import os
import tarfile
import unicodedata
from pathlib import Path

import datasets
import pandas
import pytest

from support import jsonl, make_images, noise, pixels, row, saved

LFS = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


def tar_of(members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as tar:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(data, str):
                info.type, info.linkname, data = tarfile.SYMTYPE, data, b""
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return file.getvalue()


def test_what_a_tar_holds_unopened_is_named(cli):
    inner = {"inner": tar_of({"a.png": b"a"}), "b.zip": b"PK", "c": b"PAR1", "link.png": "a.png"}
    Path("d.tar").write_bytes(tar_of({"a.png": saved(noise()), "a.txt": b"text", **inner}))
    assert [each["where"] for each in cli.json("warm", "d.tar")["skipped"]] == list(inner)


@pytest.mark.parametrize("form", ["jsonl", "csv", "parquet"])
def test_a_folders_metadata_may_name_a_file_that_is_gone(cli, form):
    make_images("data/train", 2)
    table = pandas.DataFrame({"file_name": ["0000.png", "gone.png"], "text": "a"})
    options = {"orient": "records", "lines": True} if form == "jsonl" else {"index": False}
    getattr(table, f"to_{form.removesuffix('l')}")(f"data/train/metadata.{form}", **options)
    report = cli.json("warm", "data", code=1)
    [failure] = report["failed"]
    assert (failure["source"], failure["line"]) == ("gone.png", 2 + (form == "csv"))
    assert (report["encoded"], report["skipped"]) == (2, [])


@pytest.mark.parametrize("indent", [None, 1])
def test_one_object_of_rows_by_their_ids(cli, image, indent):
    rows = {
        key: {"image": name, "answer": 1.5} for key, name in (("1", "image.png"), ("é", "gone.png"))
    }
    Path("d.json").write_text(json.dumps(rows, indent=indent))
    report = cli.json("inline", "d.json", "-o", "out.json", "--skip-bad", "--strict")
    assert report["dropped"] == [{"file": "d.json", "line": 6 if indent else 2}]
    [(key, kept)] = json.loads(Path("out.json").read_text()).items()
    assert (key, pixels(kept["image"]), kept["answer"]) == ("1", pixels(image), 1.5)
    assert "only by themselves, and as .json" in cli("inline", "d.json", "-o", "out.jsonl", code=1)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("train.parquet", LFS, "Git LFS pointer"),
        ("train.jsonl", LFS, "Git LFS pointer"),
        ("a.png", LFS, "Git LFS pointer"),
        ("a.png", "\n<!DOCTYPE html>", "an HTML page"),
        ("train.parquet", "Entry not found", "nor a table"),
        ("mix.yaml", "- a.json\n", "it is YAML"),
        ("mix", "datasets:\n  - json_path: a.json\n", "it is YAML"),
    ],
)
def test_a_file_that_is_something_else_is_called_that(cli, name, text, cause):
    Path(name).write_text(text)
    [failure] = cli.json("warm", name, code=1)["failed"]
    assert cause in failure["error"]


def test_splits_are_not_joined(cli, image):
    split = datasets.Dataset.from_dict({"image": ["image.png"]})
    datasets.DatasetDict(fit=split, held_out=split).save_to_disk("saved")
    for name in ("train-00000", "test-00000"):
        split.to_parquet(f"hub/data/{name}.parquet")
    for folder in ("saved", "hub"):
        cli("warm", folder)
        assert "holds the splits" in cli("inline", folder, "-o", "out.parquet", code=2)
    cli("inline", "saved/fit", "-o", "out.parquet")


def test_a_file_of_text_alone_is_a_failure_only_if_all_are(cli, image):
    Path("text.jsonl").write_text(jsonl([{"text": "a"}]))
    Path("images.jsonl").write_text(jsonl([row(image)]))
    said = cli("warm", "text.jsonl", "images.jsonl", "--strict")
    assert "note: text.jsonl: it has no image" in said
    assert "no image references" in cli("warm", "text.jsonl", "text.jsonl", code=1)


@pytest.mark.parametrize(
    "spelling",
    ["Photos/CAFÉ.png", "photos\\café.png", unicodedata.normalize("NFD", "photos/café.png")],
)
def test_a_near_miss_is_named_and_not_taken(encoder, spelling):
    os.mkdir("photos")
    noise().save("photos/café.png")
    with pytest.raises(FileNotFoundError, match=r"but there is .*photos/caf.*which differs"):
        encoder.encode(spelling)
    with pytest.raises(FileNotFoundError, match="No such file or directory"):
        encoder.encode(spelling + "x")
