"""Which parts of a payload are found, and what is written in their place."""

import copy
import pickle
from pathlib import Path

import pytest

from dataurl_cache import default_encoder, encode_images_in_examples, normalize_media_in_examples
from support import counts, noise, part, parts_of, payload_of, pixels, row, urls_in

both_functions = pytest.mark.parametrize(
    "function", [encode_images_in_examples, normalize_media_in_examples]
)
REMOTE = ["http://127.0.0.1:9/a.png", "HTTPS://127.0.0.1:9/a.png", "data:image/png;base64,AAAA"]


@pytest.mark.parametrize("kind", ["input_image", "image", "image_url"])
@pytest.mark.parametrize("key", ["image_url", "image", "url"])
@pytest.mark.parametrize("nested", [None, "url", "path"])
def test_every_shape_of_part(image, kind, key, nested):
    source = {nested: str(image)} if nested else str(image)
    plain, canonical = ({"type": kind, key: source, "id": 7} for _ in range(2))
    encode_images_in_examples([row(plain)])
    normalize_media_in_examples([row(canonical)])
    assert pixels(plain[key]) == pixels(image)
    assert plain == {"type": kind, key: plain[key], "id": 7}
    assert canonical == {"type": "input_image", "image_url": plain[key], "id": 7}


@both_functions
def test_rows_are_changed_in_place_also_inside_the_envelope(image, function):
    examples = [row(image), {"task_input": row(image)}]
    assert function(nemo_gym_examples=examples) is examples
    assert pixels(urls_in([examples[1]["task_input"]])[0]) == pixels(image)
    assert examples[1]["task_input"] == examples[0]


def test_the_first_key_that_has_a_source_is_the_one(image):
    first = {"type": "image", "url": "unread.png", "image": {"url": str(image), "path": "unread"}}
    empty = {"type": "image", "image_url": None, "image": str(image)}
    encode_images_in_examples([row(first, empty)])
    assert pixels(first["image"]) == pixels(image)
    assert first["url"] == "unread.png"
    assert empty == {"type": "image", "image_url": None, "image": first["image"]}


def test_remote_and_malformed_things_are_left_alone(cache_dir):
    odd = [None, 3, "text", [], {}, {"url": None}, {"url": 4}, ""]
    examples = [
        *odd,
        *({"responses_create_params": each, "task_input": each} for each in odd),
        *({"responses_create_params": {"input": each}} for each in [*odd, odd]),
        *({"responses_create_params": {"input": [{"content": each}]}} for each in [*odd, odd]),
        row(*({"type": "input_image", "image_url": each} for each in odd if each != "text")),
        row({"type": ["input_image"]}, {"type": "input_text", "url": "a.png"}),
        row(*REMOTE, {"type": "image_url", "image_url": {"url": REMOTE[0], "detail": "low"}}),
    ]
    assert encode_images_in_examples(copy.deepcopy(examples)) == examples
    assert not cache_dir.exists()


@both_functions
def test_a_source_is_encoded_once_and_its_parts_share_one_string(image, function):
    first, *others = urls_in(function([row(image, image) for _ in range(16)]))
    assert all(url is first for url in others)
    assert counts(default_encoder()) == {"encoded": 1}
    assert len(pickle.dumps(others)) < 2 * len(first)


@both_functions
def test_one_dict_may_stand_in_the_payload_many_times(image, function):
    examples = function([row({"type": "image", "image_url": {"url": str(image)}})] * 3)
    assert [pixels(url) for url in urls_in(examples)] == [pixels(image)] * 3


@both_functions
def test_a_failure_changes_nothing_but_what_was_encoded_stays_cached(image, function):
    examples = [row(image, {"type": "image", "url": REMOTE[0]}), row("missing.png")]
    before = copy.deepcopy(examples)
    with pytest.raises(FileNotFoundError, match=r"missing\.png"):
        function(examples)
    assert examples == before
    function(examples[:1])
    assert counts(default_encoder()) == {"encoded": 1, "memory_hits": 1}


def test_encode_many_keeps_order_repeats_and_remote_sources(encoder, image):
    noise(1).save("other.png")
    urls = encoder.encode_many(iter([image, REMOTE[0], "other.png", str(image)]))
    assert urls == [encoder.encode(image), REMOTE[0], encoder.encode("other.png"), urls[0]]
    assert pixels(urls[2]) == pixels("other.png")
    with pytest.raises(TypeError, match="use encode"):
        encoder.encode_many("other.png")


def test_messages_keep_their_shapes(encoder, image):
    def messages(source, key):
        chat = {"type": "image_url", "image_url": {key: source, "detail": "low"}}
        return [
            {"role": "system", "content": "text"},
            {"role": "user", "content": [chat, part(source), part(REMOTE[0])]},
            {"type": "function_call_output", "output": [part(source)]},
        ]

    for key in ("url", "path"):
        given = messages(str(image), key)
        assert encoder.encode_messages(given) is given
        assert given == messages(encoder.encode(image), "url")


def test_normalize_canonicalises_remote_parts_and_lifts_detail():
    nested = {"url": REMOTE[0], "detail": "low"}
    example = row(
        {"type": "image_url", "image_url": nested},
        {"type": "image", "image": nested, "detail": "high"},
        {"type": "video", "url": REMOTE[0], "fps": 2},
        {"type": "input_image", "file_id": "file-1"},
    )
    normalize_media_in_examples([example])
    assert parts_of(example) == [
        {"type": "input_image", "image_url": REMOTE[0], "detail": "low"},
        {"type": "input_image", "image_url": REMOTE[0], "detail": "high"},
        {"type": "input_video", "video_url": REMOTE[0], "fps": 2},
        {"type": "input_image", "file_id": "file-1"},
    ]


@pytest.mark.parametrize(
    ("name", "subtype"),
    [
        ("a.mp4", "mp4"),
        ("a.M4V", "mp4"),
        ("a.Mov", "quicktime"),
        ("a.webm", "webm"),
        ("a.mkv", "x-matroska"),
        ("a.avi", "x-msvideo"),
    ],
)
def test_normalize_inlines_a_video_as_it_is_and_uncached(name, subtype, cache_dir):
    Path(name).write_bytes(bytes(range(256)))
    video = {"type": "video_url", "video": {"path": name}}
    normalize_media_in_examples([row(video)])
    assert video.keys() == {"type", "video_url"}
    assert video["type"] == "input_video"
    assert video["video_url"].startswith(f"data:video/{subtype};base64,")
    assert payload_of(video["video_url"]) == bytes(range(256))
    assert not cache_dir.exists()


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"type": "input_image"}, "requires exactly one"),
        ({"type": "image", "image": "a.png", "url": "b.png"}, "requires exactly one"),
        ({"type": "input_video", "file_id": "file-1"}, "requires exactly one"),
        ({"type": "image", "image": ""}, "requires a non-empty media URL"),
        ({"type": "video", "video": {"url": None}}, "requires a non-empty media URL"),
        ({"type": "video", "video": "clip.flv"}, r"clip\.flv: unsupported video extension"),
    ],
)
def test_normalize_refuses_a_bad_part_and_changes_nothing(image, bad, message):
    examples = [row({"type": "image", "image": str(image)}, bad)]
    before = copy.deepcopy(examples)
    with pytest.raises(ValueError, match=message):
        normalize_media_in_examples(examples)
    assert examples == before
