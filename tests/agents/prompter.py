"""Stands between warmline and an engine. It tells the scripted model when to stop calling, and notes the counts.

The agents thus talk to warmline itself, and no figure comes from warmline.
"""

import contextlib
import http.client
import json
import threading
from collections import Counter
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.agents.agents import CONTEXT
from tests.models.scripted import FINAL_ANSWER

OVERFLOW = {
    "message": "too long",
    "type": "exceed_context_size_error",
    "n_prompt_tokens": CONTEXT + 9,
    "n_ctx": CONTEXT,
}


@dataclass
class Counts:
    """Of one chat request, in tokens."""

    is_side_request: bool  # it offers no tools, as a request for a title does
    prompt: int
    prefilled: int  # with the work that warmline ordered in its slot since the request before
    sampled: int
    request: bytes


class Passage(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.forward(None)

    def do_POST(self):
        prompter = self.server.prompter
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path not in ("/v1/chat/completions", "/completion"):
            self.forward(raw)
            return
        body = json.loads(raw)
        if body.get("tools") and prompter.take_overflow():
            self.refuse()
            return
        if "messages" in body and not (body.get("tools") and prompter.take_call(body)):
            raw = json.dumps(body | FINAL_ANSWER).encode()
        self.forward(raw, lambda reply: prompter.note(body, raw, reply))

    def refuse(self):
        self.send_response(400)
        self.end_headers()
        self.wfile.write(json.dumps({"error": OVERFLOW}).encode())

    def forward(self, raw, on_counts=None):
        engine = http.client.HTTPConnection("127.0.0.1", self.server.prompter.engine.port, timeout=900)
        with contextlib.closing(engine), contextlib.suppress(ConnectionError):
            engine.request(self.command, self.path, raw, {"Content-Type": "application/json"})
            response = engine.getresponse()
            self.send_response(response.status)
            self.send_header("Content-Type", response.headers["Content-Type"])
            self.end_headers()
            for line in response:
                if on_counts and b'"timings":' in line:
                    on_counts(json.loads(line.removeprefix(b"data:")))
                self.wfile.write(line)


class Prompter:
    def __init__(self, engine):
        self.engine = engine
        self.calls_left = 0
        self.on_turn = lambda: None
        self.overflows_left = 0  # requests to refuse, once the calls are made
        self.overflowed_at = 0
        self.requests = []
        self.ordered = Counter()  # by slot
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Passage)
        self.server.prompter = self
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def take_call(self, body):
        if not body.get("continue_final_message"):  # which resumes the reply before
            self.calls_left -= 1
            self.on_turn()
        return self.calls_left >= 0

    def take_overflow(self):
        if self.calls_left > 0 or not self.overflows_left:
            return False
        self.overflows_left -= 1
        self.overflowed_at = len(self.requests)
        return True

    def note(self, body, raw, reply):
        timings, slot = reply["timings"], body.get("id_slot")
        if "messages" not in body:
            self.ordered[slot] += timings["prompt_n"]
        elif not reply["choices"] or reply["choices"][0]["finish_reason"]:
            prompt = timings["cache_n"] + timings["prompt_n"]
            prefilled = timings["prompt_n"] + self.ordered.pop(slot, 0)
            self.requests.append(Counts(not body.get("tools"), prompt, prefilled, timings["predicted_n"], raw))

    def kill(self):
        self.server.shutdown()
        self.server.server_close()
