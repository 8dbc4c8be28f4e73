"""Stand-ins for an LMCache server and a vLLM that uses it, with the answers that tests/batching/record.py kept.

As with the real ones, whole chunks of prompts are stored, under their salt and whatever the weights. Chunks that the
GPU has are neither looked up nor stored.
"""

import json
import threading

from tests.helpers.lab import ROOT
from tests.helpers.recorded_engines import Recorded
from tests.helpers.stand_in import Call, StandIn

RECORDING = json.loads((ROOT / "tests/batching/recorded/lmcache.json").read_text())
CHUNK = RECORDING["status"]["chunk_size"]


class CountedCall(Call):
    def do_GET(self):  # noqa: N802 (the base class names it)
        self.server.worker.polls += self.path == self.server.worker.job
        super().do_GET()


class Lmcache(StandIn):
    handler, polls = CountedCall, 0

    def __init__(self):
        super().__init__(lambda call: call.send_json(*reversed(RECORDING["submitted"])))
        self.job = f"/cache/prefetches/{RECORDING['completed']['request_id']}"
        self.pages = {"/status": RECORDING["status"], self.job: RECORDING["completed"]}
        self.chunks = {}  # the weights that computed each


class VllmWithLmcache(Recorded):
    def __init__(self, lmcache, weights=0.0, port=0):
        """`weights` shifts its logprobs, and with None it gives none."""
        self.lmcache, self.weights, self.stale, self.turn = lmcache, weights, 0, threading.local()
        super().__init__("vllm", port)
        self.pages["/metrics"] += f"{RECORDING['counter']}\n".encode()

    def restarted(self, weights=0.0):
        return VllmWithLmcache(self.lmcache, weights, self.port)

    def answer(self, call):
        self.turn.salt, prompt = call.body.get("cache_salt"), call.body.get("prompt")
        if isinstance(prompt, list):
            return call.send_json(self.reply_to(prompt, "whole").encode())
        if not call.body.get("echo"):
            return super().answer(call)
        if self.weights is None:
            return call.send_json({"error": {"message": "no logprobs"}}, 400)
        echo = json.loads(RECORDING["echo"])
        logprobs = echo["choices"][0]["logprobs"]["token_logprobs"]
        logprobs[1:] = [logprob - self.weights for logprob in logprobs[1:]]
        return call.send_json(echo)

    def reused(self, ids):
        on_gpu = super().reused(ids)
        stored = on_gpu // CHUNK * CHUNK
        for end in range(stored + CHUNK, len(ids) + 1, CHUNK):
            key = (self.turn.salt, *ids[:end])
            stored += CHUNK * (key in self.lmcache.chunks and stored + CHUNK == end < len(ids))
            self.stale += abs((self.lmcache.chunks.setdefault(key, self.weights) or 0) - (self.weights or 0)) > 0.01
        return max(stored, on_gpu)
