"""Plays one made-up trace on a real vLLM and on the simulated one. Usage: scripts/test-batching-engines.sh simulator

The simulator is given only speeds that were measured beforehand.
"""

import json
import random
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from tests.batching.engines import smollm
from tests.bench.real_fleet import BLOCK, make_trace
from tests.helpers import web
from tests.helpers.lab import WARMLINE

KV_TOKENS, SEATS, LONGEST = 8192, 4, 4


def send(engine, blocks, output):
    prompt = [token for block in blocks for token in random.Random(block).choices(range(100, 40_000), k=BLOCK)]
    body = {"model": "m", "prompt": prompt, "max_tokens": output, "ignore_eos": True, "temperature": 0}
    sent = time.monotonic()
    connection = web.begin(
        engine.port, "/v1/completions", body | {"stream": True, "stream_options": {"include_usage": True}}, timeout=600
    )
    events = [(time.monotonic() - sent, line) for line in connection.getresponse() if line.startswith(b"data: {")]
    connection.close()
    details = json.loads(events[-1][1][5:])["usage"]["prompt_tokens_details"] or {}
    return {"ttft": events[0][0], "latency": events[-1][0], "cached": details.get("cached_tokens", 0)}


def calibrate(engine):
    def per_token(batch):
        with ThreadPoolExecutor(batch) as pool:
            replies = list(pool.map(lambda _: send(engine, [9000, 9001], 61), range(batch)))
        return statistics.median(reply["latency"] - reply["ttft"] for reply in replies) / 60

    send(engine, [9000, 9001], 8)
    prefill = statistics.median(3 * BLOCK / send(engine, [n, n + 1, n + 2], 1)["ttft"] for n in (9010, 9020, 9030))
    send(engine, [9000, 9001], 1)
    alone, together = per_token(1), per_token(SEATS)
    slowdown = min(max((together / alone - 1) / (SEATS - 1), 0), 1)
    return f"--prefill {prefill:.0f} --decode {1 / alone:.2f} --batch-slowdown {slowdown:.3f}".split()


def play(engine, trace, speed):
    engine.reset_cache()
    start = time.monotonic()

    def arrive(request):
        time.sleep(max(start + request["timestamp"] / 1000 / speed - time.monotonic(), 0))
        return send(engine, request["hash_ids"], request["output_length"])

    with ThreadPoolExecutor(len(trace)) as pool:
        replies = list(pool.map(arrive, trace))
    waits = sorted(reply["ttft"] for reply in replies)
    return {
        "hit_rate": sum(reply["cached"] for reply in replies) / sum(request["input_length"] for request in trace),
        "ttft_mean_s": statistics.mean(waits),
        "ttft_p90_s": waits[len(waits) * 9 // 10],
        "latency_mean_s": statistics.mean(reply["latency"] for reply in replies),
    }


def main():
    engine = smollm(KV_TOKENS, seats=SEATS).launch().ready()
    short = (request for request in make_trace() if len(request["hash_ids"]) <= LONGEST)
    trace = [request | {"output_length": request["output_length"] // 5} for request in short]
    file = engine.home / "trace.jsonl"
    file.write_text("\n".join(map(json.dumps, trace)))
    fleet = f"--batching --workers 1 --slots {SEATS} --kv-tokens {KV_TOKENS} --step-tokens 1024".split()
    fleet += calibrate(engine)
    for load in ("0.35", "0.7"):
        command = [WARMLINE, "simulate", "--json", "--policy", "round-robin", "--trace", file, "--load", load, *fleet]
        simulated = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        print(f"{len(trace)} requests at load {load}:", *fleet, flush=True)
        for name, real in play(engine, trace, simulated["speed"]).items():
            predicted = simulated["policies"]["round-robin"][name]
            print(f"{name:16} real {real:.3f}  simulated {predicted:.3f}  error {predicted / real - 1:+.0%}")


if __name__ == "__main__":
    main()
