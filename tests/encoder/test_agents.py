"""What an agent's loop needs: images that are not kept, copies, and async forms."""

import asyncio
import copy

import pytest

from dataurl_cache import Encoder
from support import counts, fresh_run, noise, pixels


def message(source, kind="image_url"):
    return {"role": "user", "content": [{"type": kind, kind: {"url": source}}]}


def url_in(messages):
    return messages[0]["content"][0]["image_url"]["url"]


CALLS = {
    "encode": lambda it, image: it.encode(image, keep=False),
    "aencode": lambda it, image: asyncio.run(it.aencode(image, keep=False)),
    "many": lambda it, image: it.encode_many([image], keep=False)[0],
    "base64": lambda it, image: "data:{};base64,{}".format(*it.encode_base64(image, keep=False)),
    "rows": lambda it, image: it.encode_rows([{"image": image}], keep=False)[0]["image"],
    "messages": lambda it, image: url_in(it.encode_messages([message(image)], keep=False)),
    "amessages": lambda it, image: url_in(
        asyncio.run(it.aencode_messages([message(image)], keep=False))
    ),
    "ato_messages": lambda it, image: url_in(
        asyncio.run(it.ato_messages({"prompt": "?", "image": image}, keep=False))
    ),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("send", ["inline", "reference"])
def test_an_image_that_is_not_kept_uses_memory_and_writes_nothing(call, send, cache_dir):
    with Encoder(send=send) as encoder:
        assert [pixels(call(encoder, noise())) for _ in range(2)] == [pixels(noise())] * 2
        assert (counts(encoder), encoder.stats.sent_inline) == (
            {"encoded": 1, "content_hits": 1},
            0,
        )
    assert not cache_dir.exists()


def test_it_is_stored_once_a_later_call_keeps_it(encoder, image):
    encoder.encode(image, keep=False), encoder.encode(image)
    assert fresh_run([image]) == {"disk_hits": 1}


def test_a_history_can_stay_as_it_is(encoder, image):
    before = copy.deepcopy(history := [message(str(image))])
    assert pixels(url_in(encoder.encode_messages(history, in_place=False))) == pixels(image)
    copies = asyncio.run(encoder.aencode_messages(history, in_place=False))
    assert (pixels(url_in(copies)), history) == (pixels(image), before)


def test_a_local_film_in_a_message_gets_one_warning(encoder, warnings):
    for film in ("https://127.0.0.1:9/a.mp4", "a.mp4", "b.mp4"):
        encoder.encode_messages([message(film, "video_url")])
    assert (len(warnings()), encoder.stats.skipped) == (1, 2)
