"""An OpenAI-compatible worker whose behaviour a test sets. It is for faults and for what reaches a worker."""

import contextlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.helpers.web import Answer

USAGE = {"prompt_tokens": 300, "completion_tokens": 2, "total_tokens": 302}


def chunk(delta, finish=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}


class Call(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def setup(self):
        super().setup()
        self.server.worker.connections.append(self.connection)

    def do_GET(self):
        body = self.server.worker.pages.get(self.path)
        if isinstance(body, Answer):  # a real engine's, whose 503 while it loads is no missing route
            self.send_json(body.text.encode(), body.status)
            return
        self.send_json({"error": {"message": "no such route"}} if body is None else body, 404 if body is None else 200)

    def do_POST(self):
        self.raw = self.rfile.read(int(self.headers["Content-Length"]))
        self.body = json.loads(self.raw)
        self.server.worker.calls.append(Received(self))
        with contextlib.suppress(ConnectionError):
            self.server.worker.behave(self)

    def send_json(self, body, status=200, **headers):
        payload = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(payload), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(payload)

    def open_stream(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()

    def send_event(self, data):
        event = f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n".encode()
        self.wfile.write(f"{len(event):x}\r\n".encode() + event + b"\r\n")

    def end_stream(self, usage=USAGE):
        self.send_event(chunk({}, "stop"))
        if self.body.get("stream_options", {}).get("include_usage"):
            self.send_event(chunk({}) | {"choices": [], "usage": usage})
        self.send_event("[DONE]")
        self.wfile.write(b"0\r\n\r\n")

    def reply(self, usage=USAGE, **message):
        message = {"role": "assistant", "content": "Fine.\n"} | message
        if self.body.get("stream"):
            self.open_stream()
            self.send_event(chunk(message))
            self.end_stream(usage)
        else:
            choice = {"index": 0, "message": message, "finish_reason": "stop"}
            self.send_json(chunk({}) | {"object": "chat.completion", "choices": [choice], "usage": usage})

    def hang_up(self):
        self.close_connection = True

    def wait_for_hang_up(self):
        """True if the proxy closed the connection."""
        self.close_connection = True
        self.connection.settimeout(60)
        return self.connection.recv(1) == b""


class Received:
    def __init__(self, call):
        self.path, self.headers, self.raw, self.body = call.path, call.headers, call.raw, call.body
        self.peer = call.client_address


class StandIn:
    handler = Call

    def __init__(self, behave=Call.reply, port=0, tls=None, host="127.0.0.1"):
        self.behave = behave
        self.calls, self.connections = [], []
        self.pages = {"/v1/models": {"object": "list", "data": [{"id": "m", "object": "model"}]}}
        self.server = ThreadingHTTPServer((host, port), self.handler)
        if tls:
            self.server.socket = tls.wrap_socket(self.server.socket, server_side=True, do_handshake_on_connect=False)
        self.server.worker = self
        self.server.handle_error = lambda *_: None
        self.port = self.server.server_port
        self.name = f"{host}:{self.port}"
        self.url = f"{'https' if tls else 'http'}://{self.name}"
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()

    def kill(self):
        self.server.shutdown()
        self.server.server_close()
        for connection in self.connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
