"""Ways past bad rows, and `--field`."""

import gzip
import json
import os
from pathlib import Path

import pytest
from PIL import UnidentifiedImageError

from support import assert_right, jsonl, make_images, pixels, row, urls_in

ODD = '{"image" :"image.png",  "n": 1.10, "é": "\\u00e9"}\n'


@pytest.fixture
def dataset(image):
    """Lines 2, 43, 44 and 45 are bad, and the same image spoils 2 and 43."""
    Path("bad.png").write_text("<html>")
    good = jsonl(map(row, make_images("images", 40)))
    bad = jsonl([row(image, "bad.png"), row("data:image/png;base64,AAAA")]) + "{cut\n"
    Path("d.jsonl").write_text(ODD + jsonl([row("bad.png")]) + good + bad + '{"text": 1}\n')
    return ODD + good + '{"text": 1}\n'


def test_good_rows_writes_the_others_unchanged_and_still_exits_1(cli, dataset):
    report = cli.json("warm", "d.jsonl", "--good-rows", "good.jsonl", code=1)
    assert [each["line"] for each in report["dropped"]] == [2, 43, 44, 45]
    assert Path("good.jsonl").read_text() == dataset
    assert "Dropped 4 rows: d.jsonl:2, " in cli("warm", "d.jsonl", "--good-rows", "out", code=1)
    cli("warm", "good.jsonl", "--good-rows", "again.jsonl")
    assert Path("again.jsonl").read_text() == dataset


def test_skip_bad_leaves_them_out_and_exits_0(cli, dataset):
    report = cli.json("inline", "d.jsonl", "-o", "out.jsonl", "--skip-bad")
    assert [each["line"] for each in report["dropped"]] == [2, 43, 44, 45]
    _, *rows, last = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert_right(urls_in(rows), sorted(Path("images").iterdir()))
    assert last == {"text": 1}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("image.png\ngone.png\n", "image.png\n"),
        ('["image.png", "gone.png"]', '[\n"image.png"\n]\n'),
    ],
)
def test_good_rows_keeps_the_form(cli, image, text, expected):
    cli("warm", "-", "--good-rows", "out", input=text, code=1)
    assert Path("out").read_text() == expected


VERBS = [["warm", "--good-rows"], ["inline", "--skip-bad", "-o"]]


@pytest.mark.parametrize("subcommand", VERBS, ids=lambda subcommand: subcommand[0])
def test_neither_overwrites_its_input(cli, dataset, subcommand):
    os.symlink("d.jsonl", "link.jsonl")
    before = Path("d.jsonl").read_text()
    for name in ("./d.jsonl", "link.jsonl"):
        assert "overwrite the input" in cli(*subcommand, name, "d.jsonl", code=2)
    assert Path("d.jsonl").read_text() == before


@pytest.mark.parametrize("subcommand", VERBS, ids=lambda subcommand: subcommand[0])
def test_part_of_an_input_is_never_written_as_if_it_were_whole(cli, image, subcommand):
    rows = [row(image) | {"n": n} for n in range(5000)]
    for data in (gzip.compress(jsonl(rows).encode())[:-2000], json.dumps(rows).encode()[:-2000]):
        assert "out was not written" in cli(*subcommand, "out", "-", input=data, code=1)
        assert not os.path.exists("out")


def test_a_shard_cannot_tell_which_rows_are_good(cli, dataset):
    assert "too few" in cli("warm", "d.jsonl", "--good-rows", "out", "--shard", "0/2", code=2)


def test_a_loop_can_have_errors_in_place_of_urls(encoder, image):
    sources = ["gone.png", image, b"junk", 3, "gone.png", *make_images("images", 20)]
    results = encoder.encode_many(sources, return_exceptions=True)
    kinds = [FileNotFoundError, str, UnidentifiedImageError, TypeError, FileNotFoundError]
    assert list(map(type, results)) == kinds + [str] * 20
    assert pixels(results[1]) == pixels(image)


@pytest.mark.parametrize(
    "shape",
    [
        lambda a: {"photo": a},
        lambda a: {"extra": {"views": [{"front": a}, {"front": [a]}, {"back": 1}]}},
        lambda a: {"meta.data": {"a b": a}},
        lambda a: row(a) | {"images": [a]},
        lambda a: {"chosen": [{"content": "text"}, {"content": [{"type": "image", "url": a}]}]},
    ],
)
def test_the_field_that_the_report_suggests_takes_the_image(cli, encoder, image, shape):
    Path("d.jsonl").write_text(jsonl([shape("image.png")]))
    [reason] = {each["reason"] for each in cli.json("warm", "d.jsonl", code=None)["skipped"]}
    field = reason.partition("--field ")[2].strip("'")
    cli("inline", "d.jsonl", "-o", "out", "--strict", "--field", field, "--field", "images")
    assert json.loads(Path("out").read_text()) == shape(encoder.encode(image))
