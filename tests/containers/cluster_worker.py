"""Usage: python -m tests.containers.cluster_worker

A pod's stand-in for vLLM, on port 8000. It plays the recorded reply at a model's pace, and reports its load.

It ends as vLLM 0.32 was seen to after SIGTERM: it answers with errors for a moment, and then closes its port. The
requests that were running get nothing more, and keep the process alive until it is killed.
"""

import contextlib
import os.path
import re
import signal
import socket
import threading
import time

from tests.helpers.recorded_engines import BLOCK, Recorded, tokenize
from tests.helpers.stand_in import Call, StandIn
from tests.helpers.web import Answer
from tests.models.script import chatml

PORT = 8000
SECONDS_PER_TOKEN = 0.04
SEATS = 8
KV_TOKENS = 1 << 19  # a handover fills at most half of a cache, and all of a test's conversations must fit in that
REPLY_BEGINS = tokenize("<|im_start|>assistant\n")
DEAD = {"error": {"message": "EngineCore encountered an issue.", "type": "InternalServerError", "code": 500}}


class PacedCall(Call):
    def send_json(self, body, status=200, **headers):
        worker = self.server.worker
        if self.path != "/v1/chat/completions" or status != 200:
            return super().send_json(body, status, **headers)
        with worker.running_on(self.connection):
            if not self.body.get("stream"):
                worker.sample(min(self.body.get("max_tokens") or len(worker.sampled), len(worker.sampled)))
                return super().send_json(body, status, **headers)
            self.open_stream()
            for event in re.findall(r"data: (.*)", body.decode()):
                if '"delta"' in event:
                    worker.sample(1)
                self.send_event(event)
            return self.wfile.write(b"0\r\n\r\n")


class Reachable(StandIn):
    handler = PacedCall

    def __init__(self, behave, port):
        super().__init__(behave, port, host="0.0.0.0")


class Worker(Recorded, Reachable):
    def __init__(self):
        self.running, self.is_stopped = set(), False
        super().__init__("vllm", PORT)
        self.idle_metrics = re.sub(r'(size_tokens=)"\d+"', rf'\1"{KV_TOKENS}"', self.pages["/metrics"].decode())
        self.pages["/health"] = b""
        self.report_load()
        script = chatml()
        self.pieces = dict(zip(self.sampled, (*script.pieces, *script.call, *script.ends), strict=True))

    def answer(self, call):
        del self.calls[:], self.served[:]
        return call.send_json(DEAD, 500) if self.is_stopped else super().answer(call)

    def reused(self, ids):
        """As the recording's, but quick enough for hundreds of turns."""
        shared = max((len(os.path.commonprefix([held, ids[:-1]])) for held in self.cache), default=0)  # noqa: RUF071
        return shared // BLOCK * BLOCK

    def reply_to(self, ids, form):
        """A prompt that ends in a part of the reply gets the rest."""
        text = super().reply_to(ids, form)
        starts = [at for at in range(len(ids)) if ids[at : at + len(REPLY_BEGINS)] == REPLY_BEGINS]
        if form != "stream" or not starts:
            return text
        said = "".join(self.pieces.get(token) or chr(token) for token in ids[starts[-1] + len(REPLY_BEGINS) :])
        opening, *events = text.split("\n\n")
        for piece in self.pieces.values():
            if not said.startswith(piece):
                break
            said = said.removeprefix(piece)
            del events[0]
        return "\n\n".join([opening, *events])

    def report_load(self):
        page = re.sub(r"(requests_running\{.*\}) 0.0", rf"\1 {len(self.running)}", self.idle_metrics)
        self.pages["/metrics"] = re.sub(r"(usage_perc\{.*\}) 0.0", rf"\1 {len(self.running) / SEATS}", page).encode()

    @contextlib.contextmanager
    def running_on(self, connection):
        self.running.add(connection)
        self.report_load()
        try:
            yield
        finally:
            self.running.remove(connection)
            self.report_load()

    def sample(self, tokens):
        time.sleep(tokens * SECONDS_PER_TOKEN)
        if self.is_stopped:
            threading.Event().wait()

    def stop(self):
        self.is_stopped, self.pages["/health"] = True, Answer(503, None, "")
        time.sleep(0.1)
        self.server.shutdown()
        self.server.socket.close()
        for connection in set(self.connections) - self.running:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        while self.running:
            time.sleep(1)


if __name__ == "__main__":
    told = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: told.set())
    worker = Worker()
    told.wait()
    worker.stop()
