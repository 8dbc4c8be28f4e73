"""Random requests, reloads and kills, over four models and two places. It fails on a wrong answer, a leak or a hang.

Usage: python -m tests.stress.swaps [--seconds N] [--seed N]
"""

import argparse
import collections
import contextlib
import json
import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.bench.scratch import scratch_lab
from tests.helpers import web
from tests.helpers.agent import Agent, is_same_state, signature
from tests.helpers.edge import CHAT
from tests.helpers.launching import engines_of, launched, launching
from tests.stress.process import descriptors, family, memory_mib

KINDS = {"a": "hybrid", "b": "attention", "c": "sliding", "d": "attention"}
PLACES = 2
CLIENTS = 5
# A killed engine fails the turn that it holds, and a reload may remove a model.
CLEAR_ERRORS = {"worker_failed", "worker_unreachable", "no_worker", "request_kills_workers", "model_not_found"}


class Soak:
    def __init__(self, lab, seed):
        files = {name: lab.models(kind, seed=number) for number, (name, kind) in enumerate(KINDS.items())}
        self.references = {name: lab.engine(file, snapshots=None) for name, file in files.items()}
        self.models = [launched(name, file, slots=2) | {"continuation": "faithful"} for name, file in files.items()]
        self.proxy = launching(lab, self.models, loading={"max_models": PLACES, "max_wait": "2s"})
        self.seed, self.over, self.seen = seed, threading.Event(), collections.Counter()

    def turn(self, rng, agent, model):
        body = agent.body(model=model, logprobs=True, top_logprobs=2)
        if rng.random() < 0.1:
            with contextlib.closing(web.begin(self.proxy.port, CHAT, body)):
                time.sleep(rng.random() / 4)
            return "dropped by the client"
        expected, answer = agent.plain_state(self.references[model]), self.proxy.chat(body)
        if answer.status != 200:
            assert answer.json()["error"]["code"] in CLEAR_ERRORS, answer.text
            return answer.json()["error"]["code"]
        choice = answer.json()["choices"][0]
        assert answer.json()["model"] == model and is_same_state(signature(choice["logprobs"]["content"]), expected)
        agent.hear(choice["message"])
        return f"right, {answer.headers['X-Warmline-Cache']}"

    def client(self, number):
        rng, agents = random.Random(f"{self.seed} {number}"), {}
        while not self.over.is_set():
            model = rng.choice(list(KINDS))
            if model not in agents or len(agents[model].messages) > 16:
                agents[model] = Agent(f"{number} {rng.random()}")
            for _ in range(rng.randint(1, 3)):
                self.seen.update([self.turn(rng, agents[model], model)])

    def disturb(self, rng):
        what = rng.choice(["kill", "reload", "unload"])
        if what == "kill":
            with contextlib.suppress(IndexError, ProcessLookupError):
                os.kill(rng.choice(list(engines_of(self.proxy))), signal.SIGKILL)
        elif what == "unload":
            self.proxy.admin(f"/api/models/{rng.choice(list(KINDS))}/unload", {})
        else:
            rng.choice(self.models)["launch"]["context"] = rng.choice([8192, 12288])
            self.reload(rng.sample(self.models, rng.choice([3, 4, 4, 4])))
        self.seen.update([what])

    def reload(self, models):
        self.proxy.file.write_text(json.dumps(self.proxy.config | {"models": models}, default=str))
        self.proxy.admin("/api/reload", {}).ok()

    def at_rest(self):
        self.reload(self.models)
        for model in KINDS:
            self.proxy.chat(Agent("check").body(model=model)).ok()
            self.proxy.admin(f"/api/models/{model}/unload", {})
        pid = self.proxy.process.pid
        self.proxy.wait_for(
            lambda: family(pid) == [pid] and not self.proxy.admin("/api/workers").json()["workers"], "rest"
        )
        status = self.proxy.admin("/api/status").json()
        assert status["open_requests"] == status["queued"] == sum(model["requests"] for model in status["models"]) == 0
        time.sleep(5)  # for idle connections to close
        threads = len(list(Path(f"/proc/{pid}/task").iterdir()))
        return {"descriptors": descriptors(pid), "threads": threads, "MiB": round(memory_mib(pid))}

    def run(self, seconds):
        rng, before, end = random.Random(self.seed), self.at_rest(), time.monotonic() + seconds
        with ThreadPoolExecutor(CLIENTS) as pool:
            clients = [pool.submit(self.client, number) for number in range(CLIENTS)]
            try:
                while time.monotonic() < end and not any(client.done() for client in clients):
                    time.sleep(0.1)
                    # Twice, since a listing takes long enough to see an engine and its successor.
                    assert len(engines_of(self.proxy).keys() & engines_of(self.proxy).keys()) <= PLACES
                    if rng.random() < 0.05:
                        self.disturb(rng)
            finally:
                self.over.set()
            for client in clients:
                client.result()
        after = self.at_rest()
        print(dict(sorted(self.seen.items())), f"loads: {self.proxy.metric('model_loads_total'):.0f}")
        print(f"before: {before}; after: {after}")
        assert after["descriptors"] <= before["descriptors"] + 10 and self.seen["right, snapshot"] > 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=120)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with scratch_lab() as lab:
        soak = Soak(lab, options.seed)
        try:
            soak.run(options.seconds)
        except BaseException:
            print(soak.proxy.log[-4000:])
            raise


if __name__ == "__main__":
    main()
