"""Other trainers' rows, and the shapes that messages come in."""

import asyncio
import copy
import json
from collections import UserDict
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pydantic
import pytest

from dataurl_cache import encode_images_in_examples, normalize_media_in_examples
from support import assert_right, counts, jsonl, noise, part, row
from support.clips import clip


def message(*parts):
    return {"role": "user", "content": list(parts)}


def chat(source):
    return message({"type": "image_url", "image_url": {"url": source, "detail": "low"}})


def gym(*items):
    return {"responses_create_params": {"input": list(items)}}


GYM_ROWS = {
    "null keys": lambda a: row({"type": "image", "image_url": None, "image": a, "text": None}),
    "null struct": lambda a: row({"type": "image", "image_url": {"url": None}, "image": a}),
    "both places": lambda a: row(a) | {"task_input": row(a)},
    "function output": lambda a: gym({"type": "function_call_output", "output": [part(a)]}),
    "computer output": lambda a: gym(
        {"type": "computer_call_output", "output": {"type": "computer_screenshot", "image_url": a}}
    ),
}
ROWS = GYM_ROWS | {
    "messages": lambda a: {"messages": [chat(a)], "responses_create_params": None},
    "prompt": lambda a: {"prompt": [message({"type": "image", "image": a})]},
    "batch of chats": lambda a: {"custom_id": "1", "body": {"messages": [chat(a)]}},
    "batch of responses": lambda a: {"body": {"input": [message(part(a))]}},
    "frames": lambda a: {"messages": [message({"type": "video", "video": [a, a], "fps": 2})]},
    "tool result": lambda a: {"messages": [message({"type": "tool_result", "content": [part(a)]})]},
    "image": lambda a: {"image": a, "conversations": [{"from": "human", "value": "<image>"}]},
    "list under image": lambda a: {"image": [a, "https://127.0.0.1:9/b.png"]},
    "images": lambda a: {"images": [a, a], "messages": [message(*[{"type": "image"}] * 2)]},
    "transformers' path": lambda a: {"messages": [message({"type": "image", "path": a})]},
    "no type": lambda a: {"messages": [message({"image_url": a}, {"image": a}, {"text": "?"})]},
    "videos": lambda a: {"videos": [[a, a], "film.mp4"]},
    "video": lambda a: {"video": [a, a]},
    "films": lambda a: {"video": ["film.mp4"], "videos": "dir/film.mp4", "image": a},
    "verl's frames": lambda a: {"videos": [{"video": [a, a], "fps": 1}]},
    "verl's cells": lambda a: {"prompt": "text", "images": [{"image": a, "max_pixels": 9}]},
}


@pytest.mark.parametrize("shape", ROWS)
def test_every_kind_of_row_in_the_library_and_the_command(encoder, image, cli, shape):
    rows = [ROWS[shape]("image.png")]
    Path("in.jsonl").write_text(jsonl(rows))
    Path("dir").mkdir()
    for film in ("film.mp4", "dir/film.mp4"):
        Path(film).write_bytes(clip())
    assert cli.json("warm", "in.jsonl", "--strict")["encoded"] == 1
    encoder.prefetch(rows).result()
    assert counts(encoder) == {"disk_hits": 1}
    expected = ROWS[shape](encoder.encode(image))
    assert encoder.encode_rows(rows) is rows
    assert rows == [expected]
    cli("inline", "in.jsonl", "-o", "out.jsonl", "--strict")
    assert json.loads(Path("out.jsonl").read_text()) == expected


@pytest.mark.parametrize("shape", GYM_ROWS)
def test_nemo_rls_function_finds_the_same_in_gym_rows(encoder, image, warnings, shape):
    rows = encode_images_in_examples([GYM_ROWS[shape]("image.png")])
    assert rows == [GYM_ROWS[shape](encoder.encode(image))]
    assert warnings() == []


def test_a_gym_row_is_walked_only_under_its_own_keys(encoder, image):
    others = {"image": "missing.png", "messages": [chat("missing.png")]}
    assert encoder.encode_rows([row(image) | others]) == [row(encoder.encode(image)) | others]


def test_normalize_drops_null_keys_and_only_encodes_a_tools_output(encoder, image):
    foreign = gym({"output": [{"type": "image", "data": "AAAA"}]})
    rows = [GYM_ROWS["null keys"]("image.png"), GYM_ROWS["computer output"]("image.png"), foreign]
    url = encoder.encode(image)
    assert normalize_media_in_examples(copy.deepcopy(rows)) == [
        row({"type": "input_image", "image_url": url, "text": None}),
        GYM_ROWS["computer output"](url),
        foreign,
    ]


@pytest.mark.parametrize("function", [encode_images_in_examples, normalize_media_in_examples])
def test_nemo_rls_functions_say_once_that_other_rows_need_encode_rows(image, warnings, function):
    for _ in range(2):
        assert function([{"image": "image.png"}]) == [{"image": "image.png"}]
    [warning] = warnings()
    assert "encode_rows" in warning


def test_tuples_arrays_and_other_mappings_keep_their_types(encoder, image):
    frames = {"type": "video", "video": ("image.png", Path("image.png"))}
    messages = ({"content": (frames, first := part("image.png"))},)
    pandas_row = UserDict(prompt=np.array([chat("image.png")]), images=np.array(["image.png"]))
    assert asyncio.run(encoder.aencode_messages(messages)) is messages
    encoder.encode_rows([pandas_row])
    url = encoder.encode(image)
    assert (frames["video"], first) == ((url, url), part(url))
    assert (pandas_row["prompt"].tolist(), pandas_row["images"].tolist()) == ([chat(url)], [url])


class Url(pydantic.BaseModel):
    url: str


class Part(pydantic.BaseModel):
    type: str
    image_url: Url | str


class Message(pydantic.BaseModel):
    content: str | list[Part | dict]


class LazyMessage(pydantic.BaseModel):
    content: Iterable[dict]


def test_message_objects(encoder, image):
    def messages(source):
        nested = Part(type="image_url", image_url=Url(url=source))
        other = {"type": "image", "image": source}
        return [Message(content="text"), Message(content=[Part(**part(source)), nested, other])]

    url = encoder.encode(image)
    assert encoder.encode_messages(messages("image.png")) == messages(url)
    [lazy] = encoder.encode_messages([LazyMessage(content=[part("image.png")])])
    assert list(lazy.content) == [part(url)]


def test_malformed_rows_are_left_alone(encoder, cache_dir):
    odd = [None, 3, [], {}, [None, 3, [4], {}], {"bytes": None, "path": None}, ""]
    keys = ("messages", "prompt", "body", "image", "images")
    rows = [*odd, "text", *({key: each} for key in keys for each in odd)]
    assert encoder.encode_rows(copy.deepcopy(rows)) == rows
    assert not cache_dir.exists()
    with pytest.raises(TypeError, match="several rows"):
        encoder.encode_rows({"image": "a.png"})


def test_a_failure_changes_no_row(encoder, image):
    rows = [{"images": ("image.png",)}, {"image": "missing.png"}]
    with pytest.raises(FileNotFoundError):
        encoder.encode_rows(rows)
    assert rows == [{"images": ("image.png",)}, {"image": "missing.png"}]


def test_a_gym_row_without_input_is_still_a_gym_row(encoder, image):
    rows = [{"responses_create_params": {}, "image": "image.png"}]
    assert encoder.encode_rows(rows)[0]["image"] == "image.png"


def test_vllms_pillow_part_and_ollamas_images(encoder, image):
    messages = [message({"type": "image_pil", "image_pil": noise()}), {"images": ["image.png"]}]
    first, second = encoder.encode_messages(messages)
    assert first == message({"type": "image_url", "image_url": {"url": encoder.encode(noise())}})
    assert second == {"images": [encoder.encode_base64(image)[1]]}
    assert encoder.stats.skipped == 0


@pytest.mark.parametrize("shape", ["video", "videos", "frames"])
def test_a_folder_of_frames_becomes_their_list_in_order(encoder, cli, shape):
    def shaped(video):
        in_part = {"messages": [message({"type": "video", "video": video})]}
        return {"video": {"video": video}, "videos": {"videos": [video]}}.get(shape, in_part)

    Path("clip").mkdir()
    paths = [f"clip/frame{number}.png" for number in (1, 2, 10)]
    for number, path in enumerate(paths):
        noise(number).save(path)
    Path("clip/notes.txt").touch()
    assert_right(urls := encoder.encode_many(paths), paths)
    assert encoder.encode_rows([shaped("clip")]) == [shaped(urls)]
    cli("inline", "-", "-o", "out", "--strict", input=jsonl([shaped("clip")]))
    assert json.loads(Path("out").read_text()) == shaped(urls)

    Path(paths[1]).write_bytes(Path(paths[1]).read_bytes()[:500])
    for video, cause in (("clip", "truncated"), ([paths[0], "clip/gone.png"], "No such file")):
        assert cause in cli("warm", "-", "--strict", input=jsonl([shaped(video)]), code=1)
