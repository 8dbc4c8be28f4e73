"""A small HTTP client for loopback, and waiting on conditions."""

import contextlib
import http.client
import itertools
import json
import os
import socket
import time
from dataclasses import dataclass


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    text: str

    def json(self):
        return json.loads(self.text)

    def ok(self):
        assert self.status == 200, self.text
        return self

    def events(self):
        payloads = (line.removeprefix("data:").strip() for line in self.text.split("\n") if line.startswith("data:"))
        return [json.loads(payload) for payload in payloads if payload != "[DONE]"]


def begin(port, path, body=None, headers=None, method=None, timeout=120):
    """Sends a request, and returns the connection with its response unread."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=timeout)
    payload = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    method = method or ("GET" if payload is None else "POST")
    connection.request(method, path, payload, {"Content-Type": "application/json"} | (headers or {}))
    return connection


def finish(connection):
    try:
        response = connection.getresponse()
        return Answer(response.status, response.headers, response.read().decode())
    finally:
        connection.close()


def request(port, path, body=None, headers=None, method=None):
    return finish(begin(port, path, body, headers, method))


# Below the ports that the system hands out, which any connection might take before the server has started. Each of
# pytest's processes has its own thousand.
FIRST_PORT = 22000 + int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 10 * 1000
PORTS = itertools.cycle(range(FIRST_PORT, FIRST_PORT + 1000))


def unused_port():
    for port in itertools.islice(PORTS, 1000):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError(f"no port from {FIRST_PORT} on is free")


def until(condition, what, seconds=60):
    """Returns the condition's first true value. A refused connection counts as false."""
    give_up = time.monotonic() + seconds
    while time.monotonic() < give_up:
        try:
            if value := condition():
                return value
        except (ConnectionError, http.client.HTTPException):
            pass
        time.sleep(0.01)
    raise TimeoutError(f"waited {seconds} s for {what}")


def sample(exposition, name, **labels):
    """The sum of a Prometheus metric's series that have these labels."""
    wanted = [f'{label}="{value}"' for label, value in labels.items()]
    lines = (line for line in exposition.splitlines() if line.startswith((f"{name} ", f"{name}{{")))
    return sum(float(line.rpartition(" ")[2]) for line in lines if all(pair in line for pair in wanted))
