"""Runs `warmline bench` on two real vLLMs through each router. Usage: scripts/test-batching-engines.sh compare"""

import argparse
import contextlib
import itertools
import json
import statistics
import subprocess

from tests.batching.engines import smollm
from tests.bench import peers
from tests.bench.scratch import scratch_lab
from tests.helpers.lab import WARMLINE

# The conversations grow to about twice what both caches hold.
KV_TOKENS = 4096
WORKLOAD = "--conversations 12 --concurrency 12 --turns 6 --system-size 2KB --message-size 800B --max-tokens 16"


@contextlib.contextmanager
def warmline(workers, own_keys=(), **keys):
    """`own_keys` has further keys for each worker."""
    listed = [{"url": url} | keys | own for url, own in itertools.zip_longest(workers, own_keys, fillvalue={})]
    with scratch_lab() as lab:
        proxy = lab.proxy({"models": [{"name": "m", "workers": listed}]})
        proxy.wait_for(lambda: proxy.metric("worker_up") == len(workers), "every worker")
        yield proxy


ROUTERS = {
    "warmline": warmline,
    "warmline-events": lambda workers: warmline(workers, kv_events="auto"),
    "smg": peers.smg,
    "vllm-router": peers.vllm_router,
    "nginx": lambda workers: peers.nginx(workers, hash_header="X-Conversation"),
}


def run(name, engines, seed):
    def totals():
        return [(engine.prefilled(), engine.metric("request_success_total")) for engine in engines]

    with ROUTERS[name]([engine.url for engine in engines]) as router:
        for engine in engines:
            engine.reset_cache()
        start = totals()
        flags = f"{WORKLOAD} --no-tools --seed {seed} --run-id run{seed} --conversation-header X-Conversation"
        command = [WARMLINE, "bench", "--json", "--url", router.url, "--model", "m", *flags.split()]
        report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        done = [(tokens - t, int(turns - n)) for (tokens, turns), (t, n) in zip(totals(), start, strict=True)]
    waits = sorted(turn["first_token_s"] for turn in report["turns"])
    assert len(waits) == report["planned"]
    times = {"mean": statistics.mean(waits), "p50": statistics.median(waits), "p90": waits[len(waits) * 9 // 10]}
    figures = times | {"longest": waits[-1], "total": report["total_s"], "prefilled": sum(t for t, _ in done)}
    return figures, ":".join(str(turns) for _, turns in done)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("routers", nargs="*", default=list(ROUTERS))
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    engines = [smollm(KV_TOKENS, args=("--enable-scale-out",)).launch() for _ in range(2)]  # vllm-router needs that
    for engine in engines:
        engine.ready()
    runs = {name: [] for name in options.routers}
    for seed in range(1, options.seeds + 1):
        for name, results in runs.items():
            results.append(run(name, engines, seed))
            print(name, seed, *results[-1], flush=True)
    for name, results in runs.items():
        medians = {key: round(statistics.median(figures[key] for figures, _ in results), 1) for key in results[0][0]}
        print(name, "median", medians, [split for _, split in results])


if __name__ == "__main__":
    main()
