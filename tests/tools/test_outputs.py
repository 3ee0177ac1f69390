"""No output replaces an input or a source, and none is readable by others while it is written."""

import os
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dataurl_cache.tools.datasets.writer import open_writer
from support import jsonl, make_images, noise, row, saved, tree


@pytest.fixture
def data():
    """A folder that must stay as it is."""
    make_images("data", 2)
    noise().save("data/bare", "TGA")
    Path("data/rows.jsonl").write_text(jsonl(map(row, ["data/0000.png", "data/bare"])))
    pq.write_table(pa.table({"image": [saved(noise())]}), "data/train.parquet")
    os.symlink("data/train.parquet", "link.parquet")
    os.link("data/0001.png", "hard link")
    os.mkdir("snapshot")
    os.symlink("../data/train.parquet", "snapshot/train.parquet")
    before = tree("data")
    yield
    assert tree("data") == before


@pytest.mark.parametrize(
    "subcommand", ["inline {} -o", "inline {} --skip-bad -o", "warm {} --good-rows"]
)
@pytest.mark.parametrize(
    ("dataset", "output"),
    [
        ("data/train.parquet", "data/train.parquet"),
        ("data/train.parquet", "link.parquet"),
        ("snapshot", "data/train.parquet"),
        ("data/rows.jsonl", "data/rows.jsonl"),
        ("data/rows.jsonl", "data/0000.png"),
        ("data/rows.jsonl", "hard link"),
        ("data/rows.jsonl", "data/bare"),
    ],
)
def test_a_dataset_replaces_no_input_and_no_image(data, cli, subcommand, dataset, output):
    said = cli(*subcommand.format(dataset).split(), output, code=None)
    assert "would overwrite" in said or "that form is not written" in said


@pytest.mark.parametrize("subcommand", ["ls --sheet", "show data/0000.png --save"])
def test_a_picture_replaces_no_source_but_does_its_own_earlier_self(data, cli, subcommand):
    cli("warm", "data/0000.png", "data/0001.png", "--max-side", "8")
    for output in ("data/0000.png", "data/0001.png", "hard link"):
        assert "would overwrite" in cli(*subcommand.split(), output, code=2)
    for _ in range(2):
        cli(*subcommand.split(), "out.png", "--max-side", "8")


@pytest.mark.parametrize("subcommand", ["inline - --skip-bad -o out", "warm - --good-rows out"])
@pytest.mark.parametrize("more", ["", jsonl([{"text": "no image"}])])
def test_an_output_that_would_have_no_image_left_is_not_written(cli, subcommand, more):
    Path("out").write_text("earlier")
    said = cli(*subcommand.split(), input=jsonl([row("a.png"), row("b.png")]) + more, code=1)
    assert "out was not written, since no image" in said
    assert Path("out").read_text() == "earlier"


@pytest.mark.parametrize("earlier", [None, 0o640])
def test_an_output_is_private_until_it_is_whole(earlier):
    os.mkdir("out")
    Path("usual").touch()
    if earlier:
        Path(shutil.copy("usual", "out/rows")).chmod(earlier)
    with open_writer("out/rows", lambda: True):
        [temporary] = Path("out").glob("*.tmp")
        assert temporary.stat().st_mode & 0o777 == 0o600
    assert os.stat("out/rows").st_mode & 0o777 == (earlier or os.stat("usual").st_mode & 0o777)
