"""One rule, for the library and the command: an image is encoded, or it is reported."""

import base64
import copy
import functools
import io
import json
import os
import random
from collections import UserDict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pydantic
import pytest

from dataurl_cache import Encoder, encode_images_in_examples
from dataurl_cache._shapes.peeking import runs_of_repeats
from dataurl_cache._shapes.skipped import Finder
from dataurl_cache._sources import Resolver
from support import jsonl, noise, row, saved, urls_in

BARE = base64.b64encode(saved(noise())).decode()
URL = f"data:image/png;base64,{BARE}"
SKIPPED = {
    "picture": {"picture": "gone.png"},
    "meta.views[0][0]": {"meta": {"views": [["dir/GONE.JPG "]]}},
    "image_path": {"image_path": "my photos/a b.png"},
    "source": {"source": "s3://bucket/a.png?versionId=1"},
    "screenshot": {"screenshot": "blobs/0a1b"},
    "video": {"video": "clips/no-such-folder"},
    "videos[0]": {"videos": ["animation.gif"]},
    "blob": {"blob": BARE},
    "packed": {"packed": json.dumps({"files": ["a.png"]})},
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


@pytest.mark.parametrize("where", SKIPPED)
def test_a_reference_is_reported_although_its_file_is_missing(where, encoder, cli, image, warnings):
    rows = [SKIPPED[where] | {"image": URL} for _ in range(3)]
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


@pytest.mark.parametrize(
    "more",
    [
        {"messages": [{"tool_calls": [{"function": {"arguments": '{"file": "a.png"}'}}]}]},
        {"messages": [{"type": "function_call", "arguments": '{"file": "a.png"}'}]},
        {"messages": [{"content": [{"type": "tool_use", "input": {"path": "a.png"}}]}]},
        {"contents": [{"parts": [{"functionCall": {"args": {"path": "a.png"}}}]}]},
        {"tools": [{"parameters": {"default": "a.png"}}]},
        {"eval": {"page_image_query": [{"eval_fuzzy_image_match": "pages/a.png"}]}},
        *({key: "a.png"} for key in ("answer", "expected_answer", "ground_truth", "label")),
    ],
    ids=str,
)
def test_nor_is_what_is_no_input_to_the_model(more, encoder, cli):
    encoder.encode_rows([more | {"image": URL}])
    assert encoder.stats.skipped == 0
    cli("warm", "-", "--strict", input=jsonl([more | {"image": URL}]))


def test_a_skipped_image_in_only_one_of_a_prompts_repeats_is_found(encoder, image):
    rows = [row(image) | {"extra": {"view": None}} for _ in range(16)]
    rows[9]["extra"]["view"] = "a.png"
    encoder.encode_examples(rows)
    assert encoder.stats.skipped == 1


def test_a_prompts_repeats_are_searched_once_and_counted_each(encoder, image):
    rows = [row(image) | {"_rowidx": index, "view": "a.png"} for index in range(70)]
    for each in rows[:40]:
        each["responses_create_params"]["tools"] = [{"name": str(each["_rowidx"])}]
    assert [length for _, length in runs_of_repeats(rows)] == [40, 24, 6]
    encoder.encode_examples(rows)
    assert encoder.stats.skipped == 70


def test_repeats_too_deep_to_compare_are_still_encoded(encoder, image):
    rows = [row(image) for _ in range(64)]
    for each in rows[:2]:
        each["deep"] = functools.reduce(lambda inner, _: [inner], range(20_000), [])
    encoder.encode_examples(rows)
    assert (encoder.stats.encoded, encoder.stats.skipped) == (1, 2)


TOUCHED = []


def hostile(base):
    """An object that notes, and refuses, any attempt to learn something of it."""

    def refuse(*given):
        TOUCHED.append(base)
        raise RuntimeError

    names = "getattribute getitem iter len bool eq contains fspath array str repr call"
    methods = [*(f"__{name}__" for name in names.split()), "get", "items", "keys", "values"]
    return type("Hostile", (base,), dict.fromkeys(methods, refuse))()


def closed_archive():
    np.savez(file := io.BytesIO(), a=np.zeros(3))
    with np.load(io.BytesIO(file.getvalue())) as archive:
        return archive


def odd_value(chance, depth=0):
    keys = ["bytes", "path", "type", "image", "url", "source", "file_id", "x", 3, None]
    kind = chance.randrange(4 if depth < 4 else 2)
    if kind == 0:
        return hostile(chance.choice([object, dict, list, tuple, Mapping, os.PathLike]))
    if kind == 1:
        arrays = np.zeros(3), np.zeros((2, 2)), np.array(None)
        return chance.choice([None, "image", "a.png", b"", *arrays, UserDict(a=1)])
    items = [odd_value(chance, depth + 1) for _ in range(chance.choice([1, 2, 2, 3, 9]))]
    return items if kind == 2 else dict(zip(chance.sample(keys, len(items)), items, strict=True))


def test_the_search_never_raises_and_runs_no_objects_code(image, warnings):
    url, chance = Encoder().encode(image), random.Random(0)
    known = [closed_archive(), {"bytes": np.zeros(3), "path": None}]
    for value in [*known, *(odd_value(chance) for _ in range(1000))]:
        key = chance.choice(["extra", "image"])
        rows = [row(image) | {key: each} for each in ("plain", value)]
        Finder([], Resolver(None)).in_row(rows[1])  # which has no `except` around it
        assert urls_in(encode_images_in_examples(rows)) == [url, url]
        assert TOUCHED == []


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
        (row(URL.replace(",", ", ")), [], "which vLLM refuses"),
        (row(URL[:99] + "\n" + URL[99:]), [], "which vLLM refuses"),
        ({"images": [URL], "prompt": [{"content": [{"type": "image"}] * 2}]}, [], "more <image>"),
        (row(URL), ["--max-bytes", "1kB"], "is over max_bytes=1000"),
        (row(URL), ["--max-side", "23"], "is over max_side=23"),
        (row(URL), ["--max-pixels", "383"], "is over max_pixels=383"),
        ({"images": [URL], "prompt": [{"content": "<image><image>"}]}, [], "more <image> place"),
        ({"image": [URL] * 2, "conversations": [{"value": "<image>"}]}, [], "fewer <image> place"),
    ],
)
def test_what_would_be_refused_is_a_warning_and_stays_unchanged(cli, odd, flags, reason):
    sound = {"images": [URL], "problem": "<image>", "prompt": "<image>"}
    cli("warm", "-", "--strict", "--max-side", "24", input=jsonl([sound]))
    assert reason in cli("warm", "-", "--strict", *flags, input=jsonl([odd]), code=1)
    assert cli.json("inline", "-", "-o", "out", *flags, input=jsonl([odd]))["warnings_total"] == 1
    assert Path("out").read_text() == jsonl([odd])


def test_a_row_without_a_mark_is_named_only_among_rows_that_have_them(cli):
    marked, bare = ({"image": URL, "conversations": [{"value": text}]} for text in ("<image>", "a"))
    text_only = [{"conversations": [{"value": text}]} for text in ("<image>", "a")]
    cli("warm", "-", "--strict", input=jsonl([bare, bare]))
    report = cli.json("warm", "-", input=jsonl([bare, marked, bare, marked, *text_only]))
    assert [each["line"] for each in report["warnings"]] == [1, 3, 5]


def test_the_library_warns_of_a_data_url_over_a_limit(warnings):
    with Encoder(max_side=23) as encoder:
        assert encoder.encode_many([URL, URL + "="]) == [URL, URL + "="]
    assert warnings() == ["a data URL is over max_side=23, and is sent as it is"]
