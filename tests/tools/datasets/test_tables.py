"""Parquet and Arrow, as `datasets` itself writes them."""

import datetime
import json
import os
from pathlib import Path

import datasets
import pyarrow as pa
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
    assert "splits test, train" in cli("inline", "saved", "-o", "out.parquet", code=2)
    cli("inline", "saved/train", "-o", "out.parquet")
    assert [each["answer"] for each in READERS["out.parquet"]("out.parquet")] == [*range(40)]
    inside = "saved/train/out.parquet"
    assert "overwrite the input" in cli("inline", "saved/train", "-o", inside, code=2)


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


@pytest.mark.parametrize("bad", [[0, 33], range(39)], ids=["two", "all but one"])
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


CELL = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
STRINGS = [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())]
LISTS = [pa.list_, pa.large_list, pa.list_view, pa.large_list_view, lambda kind: pa.list_(kind, 1)]


def inlined(cli, table, *flags):
    with pa.ipc.new_stream("d.arrow", table.schema) as writer:
        writer.write_table(table)
    report = cli.json("inline", "d.arrow", "-o", "out.arrow", *flags)
    return pa.ipc.open_stream("out.arrow").read_all(), report


def test_whatever_holds_no_image_that_we_encode_comes_out_as_it_went_in(cli, image):
    others = {
        "video": pa.array([{"bytes": b"\0\0\0\x18ftypmp42", "path": "film.mp4"}, None], CELL),
        "videos": pa.array([[{"bytes": None, "path": "film.mp4"}], []], pa.list_(CELL)),
        "url": [{"host": "a", "path": "/b"}, None],
        "extra": [{"image": saved(noise(1)), "url": b"?"}, None],
        "map": pa.array([[("image", b"?")], []], pa.map_(pa.string(), pa.binary())),
    }
    beside = pa.StructArray.from_arrays(
        [pa.array(["image.png"] * 2), pa.array([1, 2], pa.timestamp("us"))], ["image", "when"]
    )
    table = pa.table(others | {"image": beside})
    after, report = inlined(cli, table)
    assert after.schema == table.schema
    assert after.select(list(others)) == table.select(list(others))
    assert after["image"].combine_chunks().field("when") == beside.field("when")
    assert (report["encoded"], report["retyped"]) == (1, [])


@pytest.mark.parametrize("listed", LISTS)
@pytest.mark.parametrize(
    "kind", [*STRINGS, pa.binary(), pa.large_binary(), pa.binary_view(), "fixed", CELL], ids=str
)
def test_every_type_of_string_binary_and_list(cli, encoder, image, kind, listed):
    data = image.read_bytes()
    kind = pa.binary(len(data)) if isinstance(kind, str) else kind
    value = "image.png" if kind in STRINGS else {"bytes": data} if kind == CELL else data
    table = pa.table({"images": pa.array([[value], None, [value]], listed(kind))})
    after, report = inlined(cli, table, "--strict")
    url = encoder.encode(image)
    assert after["images"].to_pylist() == [[url], None, [url]]
    assert report["retyped"] == ([] if kind in STRINGS else ["images"])


def test_a_providers_block_gains_its_fields(cli, encoder, image):
    block = {"type": "image", "source": {"type": "url", "url": "image.png"}}
    after, _ = inlined(cli, pa.table({"messages": [[{"content": [block]}]]}))
    media_type, data = encoder.encode_base64(image)
    expected = {"type": "base64", "url": None, "media_type": media_type, "data": data}
    assert after["messages"].to_pylist()[0][0]["content"][0]["source"] == expected


def test_images_that_come_late_are_written_or_refused_but_never_dropped(cli, image, monkeypatch):
    monkeypatch.setattr("dataurl_cache.tools.datasets.tables._BYTES_WRITTEN", 1)
    cell = {"bytes": image.read_bytes()}
    after, _ = inlined(cli, pa.table({"image": pa.array([None, cell, None], CELL)}))
    assert pixels(after["image"][1].as_py()) == pixels(image)
    pyarrow.parquet.write_table(pa.table({"video": pa.array([[], [cell]], pa.list_(CELL))}), "late")
    assert "come too late" in cli("inline", "late", "-o", "out.parquet", code=1)
