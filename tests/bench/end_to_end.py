"""Runs `warmline bench` through warmline, nginx and SMG on real engines.

Usage: python -m tests.bench.end_to_end [--seeds 3] [--json FILE] [--chart docs/first-token.svg]
"""

import argparse
import contextlib
import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.bench import first_token_chart, peers
from tests.bench.scratch import drop_from_page_cache, scratch_lab, spread
from tests.helpers import web
from tests.helpers.lab import WARMLINE, Engine, Lab, Proxy, Service
from tests.models import real

Result = dict[str, Any]

WORKERS, SLOTS = 2, 2
HEADER = "X-Conversation"
ENGINE_FLAGS = ["--alias", "m", "--flash-attn", "auto"]
# The peers' engines keep their RAM cache, which suits a router that knows nothing of slots. With the default choice of
# slot by similarity, conversations that share a system prompt overwrite each other before that cache has them.
PEER_FLAGS = ["--parallel", SLOTS, "--slot-prompt-similarity", 0]
# With any higher load threshold, SMG keeps these few conversations on one worker, for their shared system prompt.
SMG_FLAGS = ["--balance-abs-threshold", 0, "--cache-threshold", 0.7]


@dataclass(frozen=True)
class Workload:
    title: str
    model: Callable[[Lab], Path]
    context: int
    flags: str
    restarts: bool = True


CHATS = "--conversations 6 --turns 4 --concurrency 3 --system-size 2300 --message-size 600 --max-tokens 16 --think 1s"
WORKLOADS = {
    "real": Workload("SmolLM2-135M, drift and a restart", lambda _: real.fetch(), 4096, CHATS),
    "calm": Workload("SmolLM2-135M, neither", lambda _: real.fetch(), 4096, f"{CHATS} --no-drift", restarts=False),
    "hybrid": Workload(
        "Hybrid model, drift and a restart",
        lambda lab: lab.models("hybrid"),
        8192,
        "--conversations 8 --turns 10 --concurrency 3 --system-size 600 --message-size 250 --think 100ms",
    ),
}
ROUTERS = ("warmline", "nginx hash", "SMG")


@contextlib.contextmanager
def routed(name: str, lab: Lab, engines: list[Engine]) -> Iterator[Service]:
    urls = [engine.url for engine in engines]
    if name == "warmline":
        yield lab.before(engines, listen=f"127.0.0.1:{web.unused_port()}")
    else:
        # nginx answers 502 when the engine closes a pooled connection just as it is used again.
        with peers.smg(urls, SMG_FLAGS) if name == "SMG" else peers.nginx(urls, HEADER, pooled=False) as daemon:
            yield daemon


def prefilled(router: Service, engines: list[Engine]) -> int:
    if isinstance(router, Proxy) and router.alive:
        router.settle()
    return sum(engine.prefilled() for engine in engines)


def restart(router: Service, lab: Lab, engines: list[Engine]) -> int:
    """A planned restart. Returns what the old engines had prefilled. The peers hold nothing to save, and stay up."""
    if isinstance(router, Proxy):
        router.stop()
    tokens = prefilled(router, engines)
    drop_from_page_cache(lab.snapshots)
    for engine in engines:
        engine.kill()
        engine.start()
    if isinstance(router, Proxy):
        router.start()
    return tokens


def bench(router: Service, flags: list[str], midway: Callable[[], None] | None) -> Result:
    """The --midway command tells this process, and waits for its answer."""
    command = [str(WARMLINE), "bench", "--json", "--url", f"127.0.0.1:{router.port}", "--model", "m", *flags]
    command += ["--conversation-header", HEADER, *(["--midway", "echo midway; read resumed"] if midway else [])]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as process:
        assert process.stderr
        try:
            said = process.stderr.readline() if midway else ""
            if midway and said == "midway\n":
                midway()
            out, errors = process.communicate("\n")
        finally:
            process.kill()
    result: Result = json.loads(out or "{}")
    failures = [turn["error"] for turn in result.get("turns", ()) if "error" in turn]
    assert process.returncode == 0, f"{said}{errors}{failures}"
    return result


def run(workload: Workload, name: str, seed: int) -> Result:
    with scratch_lab() as lab:
        options: dict[str, Any] = {"slots": SLOTS, "context": workload.context, "args": ENGINE_FLAGS}
        if name != "warmline":
            options = {"slots": None, "context": SLOTS * workload.context, "args": ENGINE_FLAGS + PEER_FLAGS}
            options |= {"snapshots": None, "exposes_text": False}
        engines = [lab.engine(workload.model(lab), **options) for _ in range(WORKERS)]
        with routed(name, lab, engines) as router:
            counts = [-prefilled(router, engines)]
            flags = [*workload.flags.split(), "--seed", str(seed), "--run-id", f"run{seed}"]
            midway = (lambda: counts.append(restart(router, lab, engines))) if workload.restarts else None
            result = bench(router, flags, midway)
            counts.append(prefilled(router, engines))
    last = result["shared_request"]  # it follows the conversations, and only measures their system prompt
    return result | {"engine_prefilled_tokens": sum(counts) - (last["prompt_tokens"] - last["cached_tokens"])}


def print_table(title: str, routers: dict[str, list[Result]]) -> None:
    # Each run works out the new tokens from its own usage. All are held to the lowest count for their seed.
    new = [min(result["new_tokens"] for result in results) for results in zip(*routers.values(), strict=True)]
    print(f"\n{title}: {spread(new, 0)} new tokens\n")
    print("| router | first token p50, s | p95, s | total, s | tokens prefilled | per new token |")
    print("|---|---|---|---|---|---|")
    for name, results in routers.items():
        columns = {"first_token_p50_s": 2, "first_token_p95_s": 2, "total_s": 1, "engine_prefilled_tokens": 0}
        cells = [spread([result[key] for result in results], digits) for key, digits in columns.items()]
        ratios = [result["engine_prefilled_tokens"] / tokens for result, tokens in zip(results, new, strict=True)]
        print("|", " | ".join([name, *cells, spread(ratios, 2)]), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--routers", nargs="+", choices=ROUTERS, default=list(ROUTERS))
    parser.add_argument("--seeds", type=int, default=3, choices=range(1, 100), metavar="N")
    parser.add_argument("--json", type=Path, help="write every run here")
    parser.add_argument("--chart", type=Path, help="write the chart here")
    options = parser.parse_args()
    results: dict[str, dict[str, list[Result]]] = {}
    for workload in (WORKLOADS[name] for name in options.workloads):
        routers = results[workload.title] = {name: [] for name in options.routers}
        for seed in range(1, options.seeds + 1):
            first = seed % len(routers)  # so that no router always runs first
            for name in options.routers[first:] + options.routers[:first]:
                routers[name].append(run(workload, name, seed))
                print(f"{workload.title}, seed {seed}, {name}: {routers[name][-1]['total_s']:.1f} s", file=sys.stderr)
                if options.json:
                    options.json.write_text(json.dumps(results))
        print_table(workload.title, routers)
    if options.chart:
        options.chart.write_text(first_token_chart.draw(results))


if __name__ == "__main__":
    main()
