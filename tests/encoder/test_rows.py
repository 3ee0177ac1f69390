"""`encode_rows` takes what loops have, and `to_messages` makes a request of any row."""

import copy
from collections import UserDict, deque
from pathlib import Path

import datasets
import numpy as np
import openai
import pandas
import pydantic
import pytest

from dataurl_cache import Encoder, Stats, encode_images_in_examples
from support import counts, displayed, jsonl, make_images, noise, payload_of, pixels, row, urls_in
from support.openai_stand_in import echo_server


@pytest.fixture
def url(image):
    return Encoder("elsewhere").encode(image)


def test_fields_take_what_warm_has_warmed(cli, encoder, url):
    rows = [{"extra": {"views": ["image.png"]}, "photo": "image.png"}]
    cli("warm", "-", "--field", "photo", input=jsonl(rows))
    encoder.prefetch(rows, fields="photo").result()
    assert counts(encoder) == {"disk_hits": 1}
    assert encoder.encode_rows(rows, fields=["extra.views", "photo"]) is rows
    assert (rows, encoder.stats.skipped) == ([{"extra": {"views": [url]}, "photo": url}], 0)


class Turn(pydantic.BaseModel):
    content: list


@pytest.mark.parametrize(
    "make",
    [
        row,
        lambda source: {"images": [source]},
        lambda source: {"images": (source,)},
        lambda source: {"images": np.array([source], object)},
        lambda source: UserDict(images=[source]),
        lambda source: {"messages": [Turn(content=[{"image_url": {"url": source}}])]},
    ],
)
def test_copies_leave_the_dataset_alone_and_share_what_has_not_changed(encoder, url, make):
    (original := make("image.png"))["tools"] = [{"name": "zoom"}]
    before = repr(original)
    copies = encoder.encode_rows([dict(original), original], in_place=False)
    assert repr(original) == before
    assert [repr(dict(each)) for each in copies] == [
        repr(dict(make(url)) | {"tools": original["tools"]})
    ] * 2
    assert all(each["tools"] is original["tools"] for each in copies)


def test_an_error_names_its_row_and_can_take_its_place(encoder, url):
    Path("junk.png").write_text("junk")
    rows = [{"images": ["image.png", name]} for name in ("image.png", "gone.png", "junk.png")]
    before = copy.deepcopy(rows)
    with pytest.raises(FileNotFoundError, match=r"row 1: No such file.*gone\.png"):
        encoder.encode_rows(rows)
    assert rows == before
    good, gone, junk = encoder.encode_rows(rows, return_exceptions=True)
    assert (good, rows) == ({"images": [url, url]}, [good, *before[1:]])
    assert (type(gone), str(junk)[:6]) == (FileNotFoundError, "row 2:")


@pytest.mark.parametrize("decode", [True, False])
def test_a_dict_of_columns_is_a_batch(encoder, decode):
    paths = make_images("images", 3)
    rows = datasets.Dataset.from_dict({"image": paths, "number": [0, 1, 2]})
    rows = rows.cast_column("image", datasets.Image(decode=decode)).with_transform(
        encoder.encode_rows
    )
    assert list(map(pixels, rows[:]["image"])) == list(map(pixels, paths))
    assert (pixels(rows[2]["image"]), rows[2]["number"]) == (pixels(paths[2]), 2)
    columns = {"images": [paths], "number": np.zeros(1)}
    copied = encoder.encode_rows(columns, in_place=False)
    assert (columns["images"], copied["number"]) == ([paths], columns["number"])
    assert list(map(pixels, copied["images"][0])) == list(map(pixels, paths))


@pytest.mark.parametrize(
    "hold", [iter, tuple, deque, np.array, lambda rows: dict(enumerate(rows)).values()]
)
def test_a_container_is_encoded(encoder, url, hold):
    for encode in (encoder.encode_rows, encode_images_in_examples):
        assert urls_in(encode(hold([row("image.png")]))) == [url]


@pytest.mark.parametrize(
    "rows",
    [
        pandas.DataFrame({"image": ["a.png"]}),
        datasets.Dataset.from_dict({"image": ["a.png"]}),
        ["a.png"],
        "a.png",
        {"images": ["a.png"], "prompt": "a row"},
        {"images": ["a.png"], "messages": [{"content": "a row"}]},
    ],
    ids=lambda rows: type(rows).__name__,
)
def test_or_it_is_refused(encoder, rows):
    of_messages = [] if isinstance(rows, str) else [encoder.encode_messages]  # text is a prompt
    for encode in (encoder.encode_rows, encoder.encode_examples, *of_messages):
        with pytest.raises(TypeError, match=r"rows|row in a list"):
            encode(rows)


def test_stats_can_be_added_and_subtracted():
    first, second = Stats(disk_hits=1, encoded=1, seconds=0.5), Stats(memory_hits=1, content_hits=1)
    assert ((first + second).hit_rate, first + second - first) == (0.75, second)
    assert Stats().hit_rate == 1


@pytest.mark.parametrize("source", ["image.png", "bytes"])
def test_misses_on_what_was_warmed_otherwise_get_one_warning(cli, source, warnings):
    paths = make_images("images", 40)
    cli("warm", "images", "--format", "auto", "--max-side", 99)
    Encoder().encode_many(make_images("new", 3, first=50))
    assert warnings() == []
    Encoder().encode_many(
        paths if source != "bytes" else [Path(each).read_bytes() for each in paths]
    )
    [warning] = warnings()
    assert "format is auto there, and png here; max_side is 99 there, and unset here" in warning


def user(*content):
    return {"role": "user", "content": list(content)}


def text(words):
    return {"type": "text", "text": words}


ROWS = {
    "marks": {"prompt": [{"role": "user", "content": "<image>Why?"}], "images": ["a.png"]},
    "placeholders": {
        "prompt": [user({"type": "image", "text": None}, text("Why?"))],
        "image": "a.png",
    },
    "no marks": {"prompt": "Why?", "images": [{"path": "a.png", "bytes": None}]},
    "EasyR1": {"problem": "<image>Why?", "images": np.array(["a.png"])},
    "LLaVA": {"image": "a.png", "conversations": [{"from": "human", "value": "<image>Why?"}]},
    "Qwen": {"messages": [user({"type": "image", "image": "a.png"}, text("Why?"))]},
    "Gym": row("a.png", {"type": "input_text", "text": "Why?"}),
    "Ollama": {"messages": [{"role": "user", "content": "Why?", "images": ["a.png"]}]},
    "Anthropic": {
        "params": {"messages": [user({"type": "image", "source": {"url": "a.png"}}, text("Why?"))]}
    },
    "Gemini": {"contents": [{"parts": [{"file_data": {"file_uri": "a.png"}}, {"text": "Why?"}]}]},
    "Oumi": {
        "messages": [
            user({"type": "image_path", "content": "a.png"}, {"type": "text", "content": "Why?"})
        ]
    },
}


@pytest.mark.parametrize("given", ROWS.values(), ids=ROWS)
def test_any_row_reaches_a_server_with_its_image_and_stays_as_it_is(encoder, given):
    noise(mode="RGBA").save("a.png")
    before = repr(given)
    with echo_server() as requests:
        openai.OpenAI().chat.completions.create(model="m", messages=encoder.to_messages(given))
    url = requests[0]["messages"][0]["content"][0]["image_url"]["url"]
    assert requests[0]["messages"] == [
        user({"type": "image_url", "image_url": {"url": url}}, text("Why?"))
    ]
    assert displayed(payload_of(url)) == displayed(Path("a.png").read_bytes())
    assert (repr(given), encoder.stats.skipped) == (before, 0)


def test_a_conversation_keeps_its_roles_its_order_and_its_calls(encoder, url):
    [other] = make_images("images", 1)
    turns = [("system", "Be brief"), ("human", "<image> or"), ("gpt", "Or?"), ("human", "<image>")]
    given = {
        "conversations": [{"from": a, "value": b} for a, b in turns],
        "image": ["image.png", other],
    }
    first, second = (
        {"type": "image_url", "image_url": {"url": each}} for each in (url, encoder.encode(other))
    )
    assert encoder.to_messages(given) == [
        {"role": "system", "content": "Be brief"},
        user(first, text(" or")),
        {"role": "assistant", "content": "Or?"},
        user(second),
    ]
    items = [
        user({"type": "input_image", "image_url": "image.png", "detail": "low"}),
        {"type": "function_call", "call_id": "1", "name": "zoom", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": "<image> is a tag"},
    ]
    call = {"id": "1", "type": "function", "function": {"name": "zoom", "arguments": "{}"}}
    assert encoder.to_messages(
        {"responses_create_params": {"instructions": "Go", "input": items}}
    ) == [
        {"role": "system", "content": "Go"},
        user({"type": "image_url", "image_url": {"url": url, "detail": "low"}}),
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "<image> is a tag"},
    ]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (
            {"prompt": "<image><image>", "images": ["a.png"]},
            "2 placeholders for images, but 1 images",
        ),
        ({"prompt": "<image>", "images": ["a.png", "b.png"]}, "1 placeholders"),
        ({"prompt": [user({"type": "image"})]}, "but 0 images"),
        ({"prompt": "Why?", "videos": ["a.mp4"]}, "a video"),
        ({"messages": [user({"type": "input_image", "file_id": "1"})]}, "no form for this part"),
        ({"image": "a.png"}, "no messages"),
    ],
)
def test_what_would_lose_an_image_is_an_error(encoder, given, cause):
    with pytest.raises(ValueError, match=cause):
        encoder.to_messages(given)
