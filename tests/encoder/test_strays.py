"""One rule, for the library and the command: an image is encoded, or it is reported."""

import base64
import copy
import json
from pathlib import Path

import numpy as np
import pydantic
import pytest

from dataurl_cache import Encoder
from support import jsonl, noise, row, saved

BARE = base64.b64encode(saved(noise())).decode()
URL = f"data:image/png;base64,{BARE}"
STRAYS = {
    "picture": {"picture": "gone.png"},
    "meta.views[0][0]": {"meta": {"views": [["dir/GONE.JPG "]]}},
    "image_path": {"image_path": "my photos/a b.png"},
    "source": {"source": "s3://bucket/a.png?versionId=1"},
    "screenshot": {"screenshot": "blobs/0a1b"},
    "video": {"video": "clips/no-such-folder"},
    "videos[0]": {"videos": ["animation.gif"]},
    "blob": {"blob": BARE},
    "arguments": {"arguments": json.dumps({"files": ["a.png"]})},
    "listed": {"listed": "['a.png', 'b.png']"},
    "value": {"value": "Picture 1: <img>dir/a.jpg</img>\nWhat is it, and why is it so long?"},
    "text": {"text": "![a cat](cats/a.png)"},
    "html": {"html": '<img alt="" src="a.png">'},
    "names[20]": {"names": ["word"] * 20 + ["a.png"]},
    "mixed[20]": {"mixed": [1] * 20 + ["a.png"]},
}
PROSE = [
    "see cat.png",
    "What is in cat.png?",
    "Save it as cat.png",
    "./convert.sh in.jpg out.png",
    "*.png",
    ".png",
    "and/or",
    "image/png",
    "https://127.0.0.1:9/a.png",
    "First line\ncat.png",
    "[1] cites the file cat.png, among others that are named in the appendix.",
    'Use ![alt](cat.png) in Markdown, or <img src="cat.png"> in HTML.',
    URL,
]


@pytest.mark.parametrize("where", STRAYS)
def test_a_reference_is_reported_although_its_file_is_missing(where, encoder, cli, image, warnings):
    rows = [STRAYS[where] | {"image": URL} for _ in range(3)]
    assert encoder.encode_rows(copy.deepcopy(rows)) == rows
    [warning] = warnings()
    assert warning.startswith(f"skipped {where.partition('[')[0]}")
    assert encoder.stats.skipped == 3
    report = cli.json("warm", "-", "--strict", input=jsonl(rows), code=1)
    assert [each["where"] for each in report["skipped"]] == [where] * 3


def test_prose_is_not(encoder, cli, warnings):
    rows = [{"image": URL, "text": text, "tokens": text.split("x") * 9} for text in PROSE]
    encoder.encode_rows(rows)
    assert (warnings(), encoder.stats.skipped) == ([], 0)
    cli("warm", "-", "--strict", input=jsonl(rows))


def test_a_containers_image_is_not(encoder):
    encoder.encode_rows([{"docker_image": "team/app", "job": {"image": "team/app:2026"}}])
    assert encoder.stats.skipped == 0
    encoder.encode_rows([{"job": {"image": "team/app"}}])
    assert encoder.stats.skipped == 1


def test_a_field_in_a_part_does_not_hide_the_parts_own_image(cli, image):
    rows = [{"extra": {"type": "image", "image": "blob7", "thumb": str(image)}}]
    report = cli.json("warm", "-", "--field", "extra.thumb", input=jsonl(rows))
    assert (report["sources"], [each["where"] for each in report["skipped"]]) == (1, ["extra"])


class Sample(pydantic.BaseModel):
    photo: str


@pytest.mark.parametrize(
    "held",
    [
        {"extra": noise()},
        {"extra": (Path("a.png"),)},
        {"extra": bytearray(saved(noise()))},
        {"extra": np.array(["a.png"])},
        {"extra": Sample(photo="a.png")},
        {"image": np.zeros((3, 8, 8), np.float32)},
    ],
)
def test_the_library_sees_through_its_own_wrappers_and_cycles(encoder, held):
    cyclic = dict(held)
    cyclic["self"] = [cyclic, cyclic]
    encoder.encode_rows([cyclic])
    assert encoder.stats.skipped in (1, 2)


def test_a_row_nested_past_the_limit_is_a_bad_row(cli, encoder, warnings):
    lines = [f'{{"image": "{URL}", "a": {"[" * depth}{"]" * depth}}}\n' for depth in (99, 100)]
    [failure] = cli.json("warm", "-", input="".join(lines), code=1)["failed"]
    assert (failure["line"], "the limit is 100" in failure["error"]) == (2, True)
    encoder.encode_rows(list(map(json.loads, lines)))
    assert warnings() == ["skipped a row: the row is nested more than 100 deep"]


JPEG = base64.b64encode(saved(noise(), "JPEG")).decode()


@pytest.mark.parametrize(
    ("odd", "flags", "reason"),
    [
        (row(f"data:image/None;base64,{BARE}"), [], "labelled image/none, but holds image/png"),
        (row(f"data:image/png;base64,{JPEG}"), [], "labelled image/png, but holds image/jpeg"),
        (row(URL), ["--max-bytes", "1kB"], "is over max_bytes=1000"),
        (row(URL), ["--max-side", "23"], "is over max_side=23"),
        (row(URL), ["--max-pixels", "383"], "is over max_pixels=383"),
        ({"images": [URL], "prompt": [{"content": "<image><image>"}]}, [], "more <image> marks"),
        ({"image": [URL] * 2, "conversations": [{"value": "<image>"}]}, [], "fewer <image> marks"),
    ],
)
def test_what_would_be_refused_is_a_warning_and_stays_unchanged(cli, odd, flags, reason):
    sound = {"images": [URL], "problem": "<image>", "prompt": "<image>"}
    cli("warm", "-", "--strict", "--max-side", "24", input=jsonl([sound]))
    assert reason in cli("warm", "-", "--strict", *flags, input=jsonl([odd]), code=1)
    assert cli.json("inline", "-", "-o", "out", *flags, input=jsonl([odd]))["warnings_total"] == 1
    assert Path("out").read_text() == jsonl([odd])


def test_the_library_warns_of_a_data_url_over_a_limit(warnings):
    with Encoder(max_side=23) as encoder:
        assert encoder.encode_many([URL, URL + "="]) == [URL, URL + "="]
    assert warnings() == ["a data URL is over max_side=23, and is sent as it is"]
