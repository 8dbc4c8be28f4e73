"""Kills one of two real vLLMs with LMCache, behind warmline and behind nginx's sticky hashing.

Usage: scripts/test-batching-engines.sh failure [TOKENS]

The two routers take turns on the same engines. Each run has new conversations, calm turns, a SIGKILL of one vLLM
between two turns, and one more turn of each conversation. TOKENS is the size of each engine's own cache.
"""

import contextlib
import http.client
import json
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.batching.compare import warmline
from tests.batching.engines import TEMPLATE, VllmWithLmcache
from tests.bench import nginx
from tests.bench.scratch import print_table
from tests.helpers.agent import Agent, assemble
from tests.models import checkpoint

ORDER = ("warmline", "nginx", "nginx", "warmline")
CONVERSATIONS, CALM_TURNS = 12, 3
OPENING, RESULT = (600, 1200), 60  # tokens
PAUSE = (2, 12)  # seconds, in which a client runs its tool
PADDING = 16384  # 13 million further weights, so that a prefill takes longer than a request's fixed costs
TOKEN_BYTES = 1024


def turn(router, agent):
    """Returns the seconds to the first token, and the tokens that the engine prefilled."""
    body = agent.body(stream=True, stream_options={"include_usage": True})
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", router.port, timeout=300)) as connection:
        start, first, events = time.perf_counter(), None, []
        headers = {"Content-Type": "application/json", "X-Conversation": agent.name}
        connection.request("POST", "/v1/chat/completions", json.dumps(body), headers)
        for line in connection.getresponse():
            if line.startswith(b"data: {"):
                events.append(json.loads(line[6:]))
                first = first or time.perf_counter() - start  # vLLM sends its first event with its first token
    agent.hear(assemble(events))
    usage = events[-1]["usage"]
    return first, usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"]


def run(router, victim, number):
    """Both routers get the same sizes and pauses, with other texts."""
    rng = random.Random(number // 2)
    agents = [Agent(f"{number} {n}", rng.randint(*OPENING), step=RESULT) for n in range(CONVERSATIONS)]

    def one_turn_each():
        def later(agent, pause):
            time.sleep(pause)
            return turn(router, agent)

        with ThreadPoolExecutor(CONVERSATIONS) as pool:
            return list(pool.map(later, agents, [rng.uniform(*PAUSE) for _ in agents]))

    one_turn_each()
    calm = [result for _ in range(CALM_TURNS) for result in one_turn_each()]
    victim.kill()
    return {"calm": calm, "after the kill": one_turn_each()}


def main(kv_tokens=16384):
    results = {}
    with tempfile.TemporaryDirectory() as name:
        model = checkpoint.write(Path(name) / "model", TEMPLATE, padding=PADDING)
        engines = [VllmWithLmcache(Path(name) / "store", model, kv_bytes=kv_tokens * TOKEN_BYTES) for _ in range(2)]
        urls = [engine.url for engine in engines]
        for number, kind in enumerate(ORDER):
            for engine in [engine.launch() for engine in engines if not engine.alive]:
                turn(engine.ready(), Agent(f"warm-up {number}"))
            caches = [{"cache": {"shared": "folder", "lmcache": engine.lmcache.url}} for engine in engines]
            with warmline(urls, caches) if kind == "warmline" else nginx.proxy(urls, "X-Conversation") as router:
                for phase, turns in run(router, engines[1], number).items():
                    results.setdefault((phase, kind), []).extend(turns)
                    print(kind, phase, [(round(wait, 2), tokens) for wait, tokens in turns], flush=True)
        engines[0].kill()
    rows = []
    for (phase, kind), turns in sorted(results.items()):
        waits, tokens = sorted(wait for wait, _ in turns), [tokens for _, tokens in turns]
        times = (f"{waits[len(waits) * share // 100]:.3f}" for share in (50, 90))
        rows.append((phase, kind, len(turns), *times, round(sum(tokens) / len(turns)), max(tokens)))
    print_table(("turns", "router", "count", "p50 s", "p90 s", "mean prefilled", "most prefilled"), rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
