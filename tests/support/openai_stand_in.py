"""An OpenAI-compatible server on loopback, which answers with the request that it got."""

import json
import os
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest import mock


class _Echo(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        choices = [{"message": {"role": "assistant", "content": "Look closer."}}]
        answer = {"id": self.path, "request": request, "choices": choices}
        self.wfile.write(json.dumps(answer).encode())


@contextmanager
def echo_server():
    """Meanwhile the environment leads the `openai` client to it. Yields its requests."""
    with HTTPServer(("127.0.0.1", 0), _Echo) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        try:
            with mock.patch.dict(os.environ, OPENAI_BASE_URL=url, OPENAI_API_KEY="-", no_proxy="*"):
                yield server.requests
        finally:
            server.shutdown()
