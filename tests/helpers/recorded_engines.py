"""Stand-ins for vLLM and SGLang that answer with what the real ones sent, as tests/batching/record.py kept it.

Only the prompt's ids and the counts are filled in. As with the scripted model, a byte is a token.
"""

import json
import re
import threading

import msgpack
import zmq

from tests.helpers.lab import ROOT
from tests.helpers.stand_in import StandIn
from tests.models.script import chatml, compile_script

VOCABULARY = compile_script(chatml(), retokenizes=True, specials=())
SPECIALS = {token: VOCABULARY.tokens.index(token) for token in (*chatml().specials, "<|im_end|>")}
BLOCK = 32


def tokenize(text):
    pieces = re.split(f"({'|'.join(map(re.escape, SPECIALS))})", text)
    return [token for piece in pieces for token in ([SPECIALS[piece]] if piece in SPECIALS else piece.encode())]


def render(body):
    """As tests/models/chatml.jinja does, for messages without reasoning."""
    messages, turns = list(body["messages"]), []
    system = messages.pop(0)["content"] if messages[0]["role"] == "system" else ""
    if body.get("tools"):
        system += "\n\nYou may call these functions:" + "".join(f"\n{json.dumps(tool)}" for tool in body["tools"])
    for message in ([{"role": "system", "content": system}] if system else []) + messages:
        role, text = message["role"], message.get("content") or ""
        for call in (call["function"] for call in message.get("tool_calls") or ()):
            text += f'\n<tool_call>\n{{"name": "{call["name"]}", "arguments": {call["arguments"]}}}\n</tool_call>'
        if role == "tool":
            role, text = "user", f"<tool_response>\n{text}\n</tool_response>"
        turns.append(f"<|im_start|>{role}\n{text}<|im_end|>\n")
    text = "".join(turns)
    return text.removesuffix("<|im_end|>\n") if body.get("continue_final_message") else text + "<|im_start|>assistant\n"


class Recorded(StandIn):
    def __init__(self, engine, port=0):
        self.recording = json.loads((ROOT / "tests/batching/recorded" / f"{engine}.json").read_text())
        self.served, self.cache = [], []
        self.takes_ids = self.tokenizes = True
        self.edit, self.render = lambda text: text, render
        super().__init__(self.answer, port)
        self.pages = {route: text.encode() for route, text in self.recording["pages"].items()}
        self.sampled = json.loads(re.search(r'"(?:token|output)_ids":\[?(\[.*?\])', self.recording["whole"])[1])

    @property
    def chats(self):
        return [call for call in self.calls if call.path != "/tokenize"]

    def answer(self, call):
        body = call.body
        if call.path == "/tokenize" and not self.tokenizes:
            return call.send_json({"detail": "Not Found"}, 404)
        if any(message["role"] == "system" for message in body.get("messages", ())[1:]):
            status, text = self.recording["refusals"]["late_system"]
            return call.send_json(text.encode(), status)
        ids = tokenize(body["prompt"] if "prompt" in body else self.render(body))
        if call.path == "/tokenize":
            return call.send_json({"tokens": ids, "count": len(ids)})
        if (body.get("max_tokens") or 0) > 8192:
            status, text = self.recording["refusals"]["output_limit"]
            return call.send_json(text.encode(), status)
        given = body.get("input_ids") or body.get("kv_transfer_params", {}).get("prompt_token_ids")
        # vLLM 0.36 does so for the first. The second stands for a field that a later release may add.
        given = None if body.get("return_prompt_text") or body.get("ignores_ids") else given
        text = self.reply_to(given if given and self.takes_ids else ids, "stream" if body.get("stream") else "whole")
        if not any(name.startswith("return_") for name in body):
            text = re.sub(r',"(\w*token_ids|sglext)":(\[[\d,]*\]|\{.*?\})', "", text)
        kind = "text/event-stream" if body.get("stream") else "application/json"
        return call.send_json(self.edit(text).encode(), **{"Content-Type": kind})

    def reused(self, ids):
        ends = range(0, len(ids), BLOCK)
        return max((end for held in self.cache for end in ends if held[:end] == ids[:end]), default=0)

    def reply_to(self, ids, form):
        cached = self.reused(ids)
        self.served.append(ids)
        self.cache.append(ids + self.sampled[:-1])
        listed = json.dumps(ids, separators=(",", ":"))
        text = re.sub(r'("(?:prompt_token|input)_ids":)\[.*?\]', lambda found: found[1] + listed, self.recording[form])
        text = re.sub(r'"prompt_tokens":\d+', f'"prompt_tokens":{len(ids)}', text)
        return re.sub(r'"cached_tokens":\d+', f'"cached_tokens":{cached}', text)


class Publisher:
    """KV events in the recorded shape, at ports that the engine's page then names."""

    def __init__(self, engine):
        batches = [msgpack.unpackb(bytes.fromhex(batch)) for batch in engine.recording["batches"]]
        self.example = next(event for batch in batches for event in batch[1] if event["type"] == "BlockStored")
        self.context, self.batches, self.stopping = zmq.Context(), [], threading.Event()
        self.live, self.replays = self.context.socket(zmq.XPUB), self.context.socket(zmq.ROUTER)
        ports = iter(socket.bind_to_random_port("tcp://127.0.0.1") for socket in (self.live, self.replays))
        route = next(route for route in ("/kv_event_sources", "/server_info") if route in engine.pages)
        engine.pages[route] = re.sub(rb"\b21\d{3}\b", lambda _: b"%d" % next(ports), engine.pages[route])
        self.thread = threading.Thread(target=self.serve_replays)
        self.thread.start()

    def serve_replays(self):
        while not self.stopping.is_set():
            if self.replays.poll(10):
                peer, _, start = self.replays.recv_multipart()
                for number, batch in list(enumerate(self.batches))[int.from_bytes(start, "big") :]:
                    self.replays.send_multipart([peer, b"", b"kv", number.to_bytes(8, "big"), batch])
                self.replays.send_multipart([peer, b"", b"", b"\xff" * 8, b""])

    def wait_for_subscriber(self):
        assert self.live.poll(60_000)

    def publish(self, event, lost=False):
        self.batches.append(msgpack.packb([1.5, [event], 0]))
        if not lost:
            self.live.send_multipart([b"kv", (len(self.batches) - 1).to_bytes(8, "big"), self.batches[-1]])

    def store(self, ids, **options):
        """Returns the blocks' hashes."""
        ids = ids[: len(ids) // BLOCK * BLOCK]
        hashes = [hash(tuple(ids[: end + BLOCK])) for end in range(0, len(ids), BLOCK)]
        unsalted = {key: value for key, value in self.example.items() if key not in ("cache_salt", "extra_keys")}
        self.publish(unsalted | {"block_hashes": hashes, "token_ids": ids}, **options)
        return hashes

    def kill(self):
        self.stopping.set()
        self.thread.join()
        self.context.destroy(linger=0)
