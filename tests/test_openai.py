"""`encode_messages` with the real `openai` client, against a server on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import openai
import pytest

from support import pixels


class Echo(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"id": self.path, "request": request}).encode())


@pytest.fixture
def client(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield openai.OpenAI(base_url=f"http://127.0.0.1:{server.server_port}/v1", api_key="none")
        server.shutdown()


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
