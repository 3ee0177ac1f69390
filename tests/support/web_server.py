"""A web server on loopback whose answers a test chooses, and which also speaks a little GCS."""

import hashlib
import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


class WebServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, delay=0):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.delay = delay
        self.files = {}
        """By path, with or without its query: bytes, or the text of a redirect."""
        self.headers = lambda data: {"ETag": f'"{hashlib.md5(data).hexdigest()}"'}
        self.faults = []
        """For the next requests: a status, or a function that answers in the handler's place."""
        self.requests = []

    def handle_error(self, *arguments):
        """A client that hangs up is no error."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server = self.server
        server.requests.append((self.command, self.path))
        time.sleep(server.delay)
        with suppress(IndexError):
            fault = server.faults.pop(0)
            return fault(self) if callable(fault) else self.answer(fault)
        path, _, query = unquote(self.path).partition("?")
        data = server.files.get(self.path, server.files.get(path))
        if data is None:
            return self.answer(404)
        if isinstance(data, str):
            return self.answer(302, headers={"Location": data})
        if path.startswith("/storage/v1/") and "alt=media" not in query:
            about = {"generation": int(hashlib.md5(data).hexdigest(), 16), "size": len(data)}
            return self.answer(200, json.dumps(about).encode())
        if self.headers.get("Range") == "bytes=0-0":
            return self.answer(206, data[:1], server.headers(data))
        return self.answer(200, data, server.headers(data))

    do_HEAD = do_GET

    def answer(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextmanager
def web_server(delay=0):
    with WebServer(delay) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
