"""A client of Responses over WebSocket."""

import contextlib
import json

from websockets.sync.client import connect

ENDS = ("response.completed", "response.incomplete", "response.failed", "error")


class Socket:
    def __init__(self, proxy, headers=None, scheme="ws", **options):
        url = f"{scheme}://127.0.0.1:{proxy.port}/v1/responses"
        self.stack = contextlib.ExitStack()
        self.link = self.stack.enter_context(
            connect(url, additional_headers=headers, proxy=None, max_size=None, **options)
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stack.close()

    def send(self, **fields):
        self.link.send(json.dumps({"type": "response.create", "model": "m", "store": False} | fields))

    def event(self):
        return json.loads(self.link.recv(60))

    def events(self):
        """Up to the end of the next response."""
        events = [self.event()]
        while events[-1]["type"] not in ENDS:
            events.append(self.event())
        return events

    def create(self, **fields):
        self.send(**fields)
        last = self.events()[-1]
        assert last["type"] == "response.completed", last
        return last["response"]

    def refusal(self, **fields):
        self.send(**fields)
        (error,) = self.events()
        return error["status"], error["error"]["code"]


def fresh_tokens(response):
    usage = response["usage"]
    return usage["input_tokens"] - usage["input_tokens_details"]["cached_tokens"]
