"""Parquet and Arrow, as `datasets` itself writes them."""

import datetime
import json
import os
from pathlib import Path

import datasets
import pyarrow.feather
import pyarrow.parquet
import pytest

from dataurl_cache import Encoder
from support import counts, jsonl, make_images, noise, pixels, row, run_python, saved

WRITERS = {
    "d.parquet": lambda data, name: data.to_parquet(name, batch_size=7),
    "d.feather": lambda data, name: pyarrow.feather.write_feather(data.data.table, name),
    "saved": lambda data, name: data.save_to_disk(name, num_shards=1),
}
READERS = {
    "out.parquet": lambda name: datasets.Dataset.from_parquet(name, cache_dir="hf").to_list(),
    "out.arrow": lambda name: datasets.Dataset.from_file(name).to_list(),
    "out.json": lambda name: json.loads(Path(name).read_text()),
    "out.jsonl": lambda name: list(map(json.loads, Path(name).read_text().splitlines())),
}


def embedded(count=40, bad=()):
    """As verl and EasyR1 keep theirs."""
    rows = [
        {
            "prompt": [{"role": "user", "content": "<image>?"}],
            "images": [
                {"bytes": b"junk" if n in bad else saved(noise(n, (30, 30))), "path": "a.png"}
            ],
            "answer": n,
        }
        for n in range(count)
    ]
    return datasets.Dataset.from_list(rows).cast_column("images", datasets.List(datasets.Image()))


def without_file(report):
    return json.loads(json.dumps(report).replace("saved/data-00000-of-00001.arrow", "saved"))


@pytest.mark.parametrize("name", WRITERS)
def test_the_report_is_that_of_the_same_rows_as_json_lines(cli, name):
    paths = make_images("images", 50)
    text = {"type": "input_text", "text": "?"}
    rows = [row(path, text) | {"also": None} for path in [*paths, "missing.png", "", paths[0]]]
    rows[3]["also"] = paths[0]
    WRITERS[name](datasets.Dataset.from_list(rows), name)
    Path("d.jsonl").write_text(jsonl(rows))
    expected = json.dumps(cli.json("warm", "d.jsonl", "--cache-dir", "other", code=1))
    assert without_file(cli.json("warm", name, code=1)) == json.loads(
        expected.replace("d.jsonl", name)
    )


@pytest.mark.parametrize("name", WRITERS)
def test_what_warm_stores_hits_when_a_loop_hands_over_the_cell(cli, name):
    noise(99).save("a.png")
    WRITERS[name](embedded(), name)
    reports = [cli.json("warm", name, "--shard", f"{n}/2", "--strict") for n in range(2)]
    assert sum(report["encoded"] for report in reports) == 40
    rows = embedded().cast_column("images", datasets.List(datasets.Image(decode=False))).to_list()
    with Encoder() as encoder:
        encoder.encode_rows(rows)
        assert counts(encoder) == {"content_hits": 40}


def test_a_folder_of_shards_or_splits_is_one_input(cli):
    datasets.DatasetDict(train=embedded(), test=embedded(5)).save_to_disk(
        "saved", num_shards={"train": 3, "test": 1}
    )
    datasets.load_from_disk("saved")["train"].map(lambda row: {"images": [{"bytes": b"x"}]})
    assert list(Path("saved").rglob("cache-*.arrow"))
    assert cli.json("warm", "saved", "--strict")["sources"] == 40
    cli("inline", "saved", "-o", "out.parquet")
    assert [each["answer"] for each in READERS["out.parquet"]("out.parquet")] == [
        *range(5),
        *range(40),
    ]
    assert "overwrite the input" in cli("inline", "saved", "-o", "saved/out.parquet", code=2)


@pytest.mark.parametrize("output", READERS)
def test_inline_writes_what_the_name_says(cli, output):
    embedded(bad=[7]).to_parquet("d.parquet")
    assert cli.json("inline", "d.parquet", "-o", output, "--skip-bad")["dropped"] == [
        {"file": "d.parquet", "line": 8}
    ]
    rows = READERS[output](output)
    assert [each["answer"] for each in rows] == [n for n in range(40) if n != 7]
    for each in rows:
        assert pixels(*each["images"]) == pixels(noise(each["answer"], (30, 30)))
        assert each["prompt"] == [{"role": "user", "content": "<image>?"}]


@pytest.mark.parametrize("output", READERS)
def test_rows_of_mixed_types_that_datasets_keeps_as_json(cli, encoder, image, output):
    def rows(source):
        part = {"type": "image_url", "image_url": {"url": source}}
        return [{"messages": [{"content": "text"}, {"content": [part]}]}]

    data = datasets.Dataset.from_list(rows("image.png"), on_mixed_types="use_json")
    data.to_parquet("d.parquet")
    cli("inline", "d.parquet", "-o", output, "--strict")
    if output in ("out.parquet", "out.arrow"):
        assert cli.json("warm", output)["inline"] == 1
    else:
        assert READERS[output](output) == rows(encoder.encode(image))


@pytest.mark.parametrize("bad", [[0, 33], range(40)], ids=["two", "all"])
def test_good_rows_keeps_every_type_and_value(cli, bad):
    when = [datetime.datetime(2020, 1, 1)] * 40
    embedded(bad=bad).add_column("when", when).to_parquet("d.parquet")
    cli("warm", "d.parquet", "--good-rows", "good.parquet", code=1)
    before, after = map(pyarrow.parquet.read_table, ("d.parquet", "good.parquet"))
    assert after.schema == before.schema
    assert after.schema.metadata[b"huggingface"] == before.schema.metadata[b"huggingface"]
    assert after.to_pylist() == [each for each in before.to_pylist() if each["answer"] not in bad]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("inline d.jsonl -o out.parquet", "only Parquet or Arrow can be written as a table"),
        ("inline d.parquet -o out", "to choose its form"),
        ("warm d.parquet --good-rows out.jsonl", "row 1 cannot be written as JSON"),
        ("inline d.parquet -o out.parquet.gz", "that form is not written"),
        ("inline d.jsonl -o out.csv", "that form is not written"),
    ],
)
def test_what_cannot_be_written_is_refused(cli, image, arguments, message):
    embedded(2).to_parquet("d.parquet")
    Path("d.jsonl").write_text(jsonl([row(image)]))
    assert message in cli(*arguments.split(), code=2 if "that form" in message else 1)
    assert not list(Path().glob("out*"))


def test_an_unknown_column_is_reported_and_a_field_takes_it(cli):
    embedded(3).rename_column("images", "pictures").to_parquet("d.parquet")
    [reason] = {each["reason"] for each in cli.json("warm", "d.parquet", code=1)["skipped"]}
    assert reason.endswith("try --field pictures")
    cli("inline", "d.parquet", "-o", "out.parquet", "--field", "pictures", "--strict")
    assert pixels(*READERS["out.parquet"]("out.parquet")[2]["pictures"]) == pixels(
        noise(2, (30, 30))
    )


@pytest.mark.parametrize("name", WRITERS)
def test_a_cut_off_file_is_an_error_and_never_a_shorter_dataset(cli, name):
    WRITERS[name](embedded(3), name)
    whole = (Path(name) if os.path.isfile(name) else next(Path(name).glob("*.arrow"))).read_bytes()
    for length in [*range(20, len(whole), 997), len(whole) - 8, len(whole) - 1]:
        Path("cut").write_bytes(whole[:length])
        assert "cannot be read" in cli("inline", "cut", "-o", "out.parquet", "--skip-bad", code=1)
        assert not os.path.exists("out.parquet")


def test_without_pyarrow_the_extra_is_named():
    os.mkdir("shards")
    embedded(1).to_parquet("shards/d.parquet")
    script = """
        from dataurl_cache.tools.cli import app
        sys.stdout = sys.stderr
        assert [app(["warm", path], standalone_mode=False) for path in paths] == [1, 1]
    """
    first = "import sys; sys.modules['pyarrow'] = None"
    _, output = run_python(script, "shards", "shards/d.parquet", first=first)
    assert output.count("dataurl-cache[parquet]") == 2


def test_inline_does_not_drop_skipped_bytes_to_make_a_column_of_urls(cli, image):
    rows = [{"image": "image.png", "extra": {"image": saved(noise(1))}}]
    datasets.Dataset.from_list(rows).to_parquet("d.parquet")
    assert "bytes that were skipped" in cli("inline", "d.parquet", "-o", "out.parquet", code=1)
    assert not Path("out.parquet").exists()
