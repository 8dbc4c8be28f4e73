"""Streamed replies: workers that send one token an event, and clients that check for every one of them."""

import contextlib
import functools
import random
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from tests.bench.nginx import MODELS
from tests.bench.peers import AUTHORIZATION
from tests.bench.shapes import chat, compact, corpus, numbered, rendering, template
from tests.helpers import web
from tests.helpers.edge import CHAT
from tests.helpers.stand_in import Call, StandIn, chunk

BURST_STREAMS, BURST_EVENTS = 8, 2000
PACED_STREAMS, GAP_S = 100, 0.02
ENVELOPE = {"id": f"chatcmpl-{'5f' * 16}", "created": 1_700_000_000, "system_fingerprint": "b1000-0a1b2c3"}


@functools.cache
def tokens(count: int) -> list[str]:
    return re.findall(r"\s\w+", corpus()[: 9 * count])[:count]


def token_event(token: str) -> str:
    return compact(chunk({"content": token}) | ENVELOPE)


def http_chunk(data: str) -> bytes:
    event = f"data: {data}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(event), event)


@functools.cache
def http_chunks(count: int) -> list[bytes]:
    return [http_chunk(token_event(token)) for token in tokens(count)]


@contextlib.contextmanager
def workers(count: int, paced: bool) -> Iterator[list[str]]:
    """Their URLs. Paced ones write each event by itself, as engines do, and others a whole reply at once."""

    def answer(call: Call) -> None:
        call.open_stream()
        events = http_chunks(call.body["max_tokens"])
        for data in events if paced else [b"".join(events)]:
            call.wfile.write(data)
            time.sleep(GAP_S * random.uniform(0.9, 1.1) if paced else 0)
        call.end_stream()

    with contextlib.ExitStack() as stack:
        yield [stand_in(stack, answer).url for _ in range(count)]


def stand_in(stack: contextlib.ExitStack, answer: Callable[[Call], None]) -> StandIn:
    """One that every router takes for a healthy worker."""

    def behave(call: Call) -> None:
        call.server.worker.calls.clear()
        if call.path == CHAT:
            answer(call)
        else:
            assert call.path == f"{CHAT}/render", call.path
            call.send_json(rendering("".join(message["content"] for message in call.body["messages"]).encode()))

    worker = StandIn(behave)
    stack.callback(worker.kill)
    worker.server.socket.listen(4096)
    worker.pages = {"/v1/models": MODELS, "/health": {}}
    return worker


def receive(port: int, seed: int, serial: int, events: int) -> web.Answer:
    body = template(chat(4, 500, seed), stream=True, max_tokens=events, stream_options={"include_usage": True})
    return web.request(port, CHAT, numbered(body, serial), AUTHORIZATION).ok()


def relay(port: int, paced: bool, first_serial: int, seconds: float) -> int:
    """Returns the number of token events that the clients got."""
    streams, events = (PACED_STREAMS, round(seconds / GAP_S)) if paced else (BURST_STREAMS, BURST_EVENTS)
    deadline, waves = time.monotonic() + seconds, 0
    with ThreadPoolExecutor(streams) as pool:
        while waves == 0 or (not paced and time.monotonic() < deadline):
            wave = [pool.submit(receive, port, seed, first_serial + waves, events) for seed in range(streams)]
            for answer in [future.result() for future in wave]:
                deltas = (choice["delta"].get("content") for event in answer.events() for choice in event["choices"])
                assert [delta for delta in deltas if delta] == tokens(events), "a stream lost, joined or changed events"
            waves += 1
    return waves * streams * events
