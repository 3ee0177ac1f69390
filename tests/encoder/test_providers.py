"""`encode_messages` with the providers' own clients, against a server on loopback."""

import base64
import os
from pathlib import Path

import anthropic
import ollama
import openai
import pytest
from google import genai

from dataurl_cache import Encoder
from support import jsonl, pixels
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


@pytest.fixture
def address():
    with echo_server() as requests:
        yield os.environ["OPENAI_BASE_URL"], requests


@pytest.mark.parametrize("send", ["inline", "reference"])
def test_anthropic(address, image, send):
    def block():
        return {"type": "image", "source": {"type": "url", "url": "image.png"}}

    remote = {"type": "image", "source": {"type": "url", "url": "https://127.0.0.1:9/a.png"}}
    content = [block(), {"type": "tool_result", "tool_use_id": "1", "content": [block()]}, remote]
    with Encoder(send=send) as encoder:
        messages = encoder.encode_messages([{"role": "user", "content": content}])
        encoder.encode_messages(messages)
        assert encoder.stats.skipped == 0
    client = anthropic.Anthropic(base_url=address[0], api_key="made-up")
    client.messages.create(model="model", max_tokens=1, messages=messages)
    first, result, last = address[1][0]["messages"][0]["content"]
    for source in (first["source"], result["content"][0]["source"]):
        assert pixels(base64.b64decode(source.pop("data"))) == pixels(image)
        assert source == {"type": "base64", "media_type": "image/png"}
    assert last["source"]["type"] == "url"


@pytest.mark.parametrize(
    "part",
    [
        lambda uri: {"file_data": {"file_uri": uri, "mime_type": "image/jpeg"}},
        lambda uri: {"fileData": {"fileUri": uri, "mimeType": "image/jpeg"}},
        lambda uri: genai.types.Part.from_uri(file_uri=uri, mime_type="image/jpeg"),
    ],
)
def test_gemini(address, encoder, image, part):
    contents = [{"role": "user", "parts": [part("image.png"), part("gs://bucket/a.png")]}]
    encoder.encode_messages(encoder.encode_messages(contents))
    assert encoder.stats.skipped == 0
    client = genai.Client(vertexai=False, api_key="made-up", http_options={"base_url": address[0]})
    client.models.generate_content(model="model", contents=contents)
    local, remote = map(genai.types.Part.model_validate, address[1][0]["contents"][0]["parts"])
    assert (local.file_data, local.inline_data.mime_type) == (None, "image/png")
    assert pixels(local.inline_data.data) == pixels(image)
    assert remote.file_data.file_uri == "gs://bucket/a.png"


def test_the_other_forms_that_the_sdks_take(encoder, image):
    path = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": image}}
    document = {"type": "document", "source": {"type": "content", "content": [path]}}
    file = {"file_data": {"file_uri": "image.png"}}
    result = {"function_response": {"name": "zoom", "parts": [file]}}
    encoder.encode_rows(
        [{"messages": [{"content": [document]}]}, {"contents": {"parts": [result]}}]
    )
    for text in (path["source"]["data"], file["inline_data"]["data"]):
        assert pixels(base64.b64decode(text)) == pixels(image)
    assert encoder.stats.skipped == 0


def test_ollama_gets_bare_base64_in_any_form(encoder, image):
    url = encoder.encode(image)
    messages = [
        {"images": (url, image)},
        ollama.Message(role="user", images=[ollama.Image(value=url)]),
    ]
    encoder.encode_messages(messages)
    assert [*messages[0]["images"], *messages[1].model_dump()["images"]] == [url[22:]] * 3


def test_the_parts_of_llama_factory_mcp_and_oumi(encoder, image, cli):
    text = (url := encoder.encode(image))[22:]
    question = {"type": "text", "content": "Which hue?"}
    pairs = [
        ({"type": "image_url", "value": "image.png"}, {"type": "image_url", "value": url}),
        ({"type": "image", "data": text, "mimeType": "image/png"},) * 2,
        (
            {"type": "image", "data": "image.png"},
            {"type": "image", "data": text, "mimeType": "image/png"},
        ),
        ({"type": "image_path", "content": "image.png"}, {"type": "image_binary", "binary": text}),
        (question, question),
    ]
    before, after = (
        jsonl([{"messages": [{"content": parts}]}]) for parts in zip(*pairs, strict=True)
    )
    cli("inline", "-", "-o", "out", "--strict", input=before)
    assert Path("out").read_text() == after
