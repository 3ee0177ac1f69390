"""`encode_messages` with the real `openai` client, against a server on loopback."""

import openai
import pytest

from support import pixels
from support.openai_stand_in import echo_server


@pytest.fixture
def client():
    with echo_server():
        yield openai.OpenAI()


def test_chat_completions(client, encoder, image):
    part = {"type": "image_url", "image_url": {"url": str(image), "detail": "low"}}
    messages = encoder.encode_messages([{"role": "user", "content": [part]}])
    reply = client.chat.completions.create(model="model", messages=messages)
    received = reply.request["messages"][0]["content"][0]["image_url"]
    assert (reply.id, received["detail"]) == ("/v1/chat/completions", "low")
    assert pixels(received["url"]) == pixels(image)


def test_responses(client, encoder, image):
    part = {"type": "input_image", "image_url": str(image), "detail": "auto"}
    messages = encoder.encode_messages([{"role": "user", "content": [part]}])
    reply = client.responses.create(model="model", input=messages)
    received = reply.request["input"][0]["content"][0]
    assert (reply.id, received["detail"]) == ("/v1/responses", "auto")
    assert pixels(received["image_url"]) == pixels(image)
