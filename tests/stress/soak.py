"""Holds conversations on real engines while it kills and pauses them, drops clients, reloads and fills the disk.

Every request must get the right answer or a clear error, and memory, descriptors and leases must return to base.
It needs Linux with user namespaces: the disk that it fills is a tmpfs that only it can see.
Usage: python -m tests.stress.soak [--seconds 120] [--kind hybrid] [--continuation live] [--seed 1]
"""

import argparse
import collections
import contextlib
import itertools
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.helpers import web
from tests.helpers.agent import Agent, assemble, is_same_state, signature
from tests.helpers.edge import CHAT, key, reload, tenant
from tests.helpers.lab import Lab
from tests.models import scripted
from tests.stress import process

CLIENTS = 5  # more than there are slots
SPARE_DESCRIPTORS = 8  # pooled connections, and the store's new files
SPARE_MIB = 64  # the store's write buffer, and the caches, which are still filling


class Soak:
    def __init__(self, lab, disk, options):
        self.disk, self.options = disk, options
        self.counts = collections.Counter()
        self.ending = threading.Event()
        lab.snapshots = disk / "kv"
        lab.snapshots.mkdir()
        self.reference = lab.engine(options.kind, snapshots=None)
        self.reference_lock = threading.Lock()
        self.proxy = lab.fleet(
            options.kind,
            engines=2,
            slots=2,
            model={"continuation": options.continuation},
            data_dir=disk / "data",
            snapshots={"max_size": "32MiB"},
            tenants=[tenant("a"), tenant("b")],
            timeouts={"health_check": "1s", "health_interval": "200ms", "ejection": "1s"},
        )

    def check_state(self, agent, completion):
        """The logprobs must be those of a cold engine that reads the same prompt."""
        with self.reference_lock:
            if self.options.continuation == "faithful":
                expected = agent.plain_state(self.reference)
            else:
                prompt = {"content": agent.sampled_prompt(self.reference), "add_special": True}
                tokens = self.reference.request("/tokenize", prompt).json()["tokens"]
                if len(tokens) != completion["usage"]["prompt_tokens"]:
                    return "right text, on a prompt that lacks some sampled text"
                expected = agent.sampled_state(self.reference)
        assert is_same_state(signature(completion["choices"][0]["logprobs"]["content"]), expected), agent.name
        return "right text and logprobs"

    def turn(self, agent, headers, rng):
        stream = rng.random() < 0.4
        body = agent.body(**{"stream": True} if stream else {"logprobs": True, "top_logprobs": 2})
        connection = web.begin(self.proxy.port, CHAT, body, headers)
        if rng.random() < 0.1:
            time.sleep(rng.random() * 0.2)
            connection.close()
            return "dropped by the client"
        answer = web.finish(connection)
        streamed = stream and answer.status == 200
        if error := (answer.events()[-1] if streamed else answer.json()).get("error"):
            assert error["message"] and error["code"] != "internal_error" and "[DONE]" not in answer.text, error
            assert streamed or answer.status in (502, 503, 504), error
            time.sleep(0.5)
            return f"error {error['code']}"
        message = assemble(answer.events()) if stream else answer.json()["choices"][0]["message"]
        assert message["content"].strip() == scripted.TEXT and message["tool_calls"], message
        assert not stream or answer.text.endswith("data: [DONE]\n\n")
        outcome = "right text, streamed" if stream else self.check_state(agent, answer.json())
        agent.hear(message)
        return outcome

    def client(self, number):
        rng = random.Random(f"{self.options.seed} {number}")
        try:
            for conversation in itertools.count():
                agent, headers = Agent(f"{number} {conversation}", size=300), key(rng.choice("ab"))
                for _ in range(rng.randint(2, 6)):
                    if self.ending.is_set():
                        return
                    self.counts[self.turn(agent, headers, rng)] += 1
        finally:
            self.ending.set()

    def kill(self, engine, _):
        engine.kill()
        engine.start()

    def pause(self, engine, seconds):
        engine.process.send_signal(signal.SIGSTOP)
        time.sleep(seconds)
        engine.process.send_signal(signal.SIGCONT)

    def fill_disk(self, engine, seconds):
        ballast = self.disk / "ballast"
        with ballast.open("wb", buffering=0) as file, contextlib.suppress(OSError):
            while True:
                file.write(bytes(1 << 20))
        if self.counts["fault: fill_disk"] % 3 == 2:  # its next process is probed without room
            self.kill(engine, seconds)
        time.sleep(seconds)
        ballast.unlink()

    def reload(self, _, seconds):
        self.proxy.config["limits"] = {"queue": 100 + int(seconds * 100)}
        reload(self.proxy)

    def disturb(self):
        rng = random.Random(self.options.seed)
        faults, end = [self.kill, self.pause, self.fill_disk, self.reload], time.monotonic() + self.options.seconds
        while time.monotonic() < end and not self.ending.wait(rng.uniform(0.5, 3)):
            fault = rng.choice(faults)
            fault(rng.choice(self.proxy.engines), rng.uniform(0.5, 5))
            self.counts[f"fault: {fault.__name__}"] += 1

    def all_get_snapshots(self):
        status = self.proxy.admin("/api/status").json()
        return all(worker["snapshots"] and worker["state"] == "up" for worker in status["workers"])

    def at_rest(self, name):
        """Checks that the fleet is whole, idle and caching, and returns what the process holds."""
        proxy = self.proxy
        proxy.wait_for(lambda: proxy.metric("worker_up") == 2, "both workers")
        proxy.wait_for(self.all_get_snapshots, "snapshots")
        agent = Agent(name)
        assert [agent.turn(proxy, headers=key("a")).cache for _ in range(3)][-1] == "live"
        assert proxy.metric("worker_requests") == proxy.metric("queue_depth") == 0
        time.sleep(6)  # idle connections close
        return process.memory_mib(proxy.process.pid), process.descriptors(proxy.process.pid)

    def run(self):
        memory, descriptors = self.at_rest("before")
        with ThreadPoolExecutor(CLIENTS) as pool:
            clients = [pool.submit(self.client, number) for number in range(CLIENTS)]
            try:
                self.disturb()
            finally:
                self.ending.set()
        for outcome, count in sorted(self.counts.items()):
            print(f"{count:6} {outcome}")
        for client in clients:
            client.result()
        memory_after, descriptors_after = self.at_rest("after")
        print(
            f"memory: {memory:.0f} MiB, then {memory_after:.0f}; descriptors: {descriptors}, then {descriptors_after}"
        )
        print(f"failed writes of the index: {self.proxy.metric('index_errors_total'):.0f}")
        assert memory_after <= memory + SPARE_MIB and descriptors_after <= descriptors + SPARE_DESCRIPTORS

        body = {"input": "Is the store written again?", "max_output_tokens": 2}
        stored = self.proxy.request("/v1/responses", body, key("a")).ok().json()["id"]
        self.proxy.restart()
        self.proxy.request(f"/v1/responses/{stored}", None, key("a")).ok()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--kind", choices=scripted.KINDS, default="hybrid")
    parser.add_argument("--continuation", choices=("live", "faithful"), default="live")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--in-namespace", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.in_namespace:
        os.execvp("unshare", ["unshare", "--map-root-user", "--mount", *sys.orig_argv, "--in-namespace"])

    folder = Path(tempfile.mkdtemp(prefix="warmline-soak-"))
    print(f"logs: {folder}", flush=True)
    disk = folder / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=160m", "soak", disk], check=True)
    model = scripted.write(folder / "model.gguf", options.kind)
    with contextlib.closing(Lab(folder, lambda _: model)) as lab:
        Soak(lab, disk, options).run()
    print("passed")


if __name__ == "__main__":
    main()
