"""What the tests of limits and faults share: raw connections, held requests and scripted failures."""

import http.client
import json
import signal
import socket
import threading

from tests.helpers import web
from tests.helpers.stand_in import chunk

CHAT = "/v1/chat/completions"


def ask(text="Hello", **fields):
    return {"model": "m", "messages": [{"role": "user", "content": text}], "max_tokens": 50} | fields


def key(name):
    return {"Authorization": f"Bearer key-of-{name}"}


def tenant(name, **limits):
    return {"name": name, "api_key": f"key-of-{name}"} | limits


def code(answer):
    return answer.status, answer.json()["error"]["code"]


def head(*lines, start=f"POST {CHAT} HTTP/1.1"):
    return "\r\n".join((start, "Host: test", *lines, "", "")).encode()


def framed(body, *lines):
    payload = json.dumps(body).encode()
    return head(f"Content-Length: {len(payload)}", *lines) + payload


class Wire:
    """A client's connection, byte by byte."""

    def __init__(self, proxy, data=b"", window=None):
        self.socket = socket.socket()
        if window:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, window)
        self.socket.settimeout(60)
        self.socket.connect(("127.0.0.1", proxy.port))
        self.input = self.socket.makefile("rb")
        self.send(data)

    def send(self, data):
        self.socket.sendall(data)

    def answer(self):
        """The next response, which must not be a stream."""
        status = int(self.input.readline().split()[1])
        headers = http.client.parse_headers(self.input)
        return web.Answer(status, headers, self.input.read(int(headers["Content-Length"] or 0)).decode())

    def rest(self):
        """All that comes until the proxy closes."""
        try:
            return self.input.read()
        except ConnectionResetError:
            return b""

    def close(self):
        self.input.close()
        self.socket.close()


class Gate:
    """A stand-in's behaviour: a request that says "hold" waits until the gate opens, mid-stream if it streams."""

    def __init__(self):
        self.opened = threading.Event()
        self.held = []

    def __call__(self, call):
        if b"hold" not in call.raw:
            return call.reply()
        if call.body.get("stream"):
            call.open_stream()
            call.send_event(chunk({"role": "assistant", "content": "Before."}))
        self.held.append(call)
        self.opened.wait(60)
        if not call.body.get("stream"):
            return call.reply()
        call.send_event(chunk({"content": " After."}))
        return call.end_stream()

    def hold(self, proxy, headers=None, **fields):
        """Returns the connection of a request that has reached the worker."""
        before = len(self.held)
        connection = web.begin(proxy.port, CHAT, ask("hold", **fields), headers)
        web.until(lambda: len(self.held) > before, "the request to reach its worker")
        return connection

    def finish(self, connection):
        self.opened.set()
        return web.finish(connection)


def reload(proxy, text=None):
    """Writes `proxy.config`, or `text`, and sends SIGHUP. Returns what that added to the log."""
    before = len(proxy.log)
    proxy.file.write_text(text or json.dumps(proxy.config, indent=1, default=str))
    proxy.process.send_signal(signal.SIGHUP)
    proxy.wait_for(lambda: "reload" in proxy.log[before:].replace(str(proxy.file), ""), "the reload")
    return proxy.log[before:]
