"""Plays one made-up trace on two real engines and in the simulator, and prints both results.

Usage: python -m tests.bench.real_fleet [--load 0.3]
The simulator is given only speeds that were measured on one engine beforehand.
"""

import argparse
import json
import random
import statistics
import string
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.helpers import web
from tests.helpers.lab import WARMLINE, Engine, Lab, Proxy
from tests.models import scripted

WORKERS, SLOTS, BLOCK = 2, 2, 512


def make_trace(conversations: int = 12) -> list[dict]:
    rng, requests = random.Random(1), []
    for talk in range(conversations):
        blocks, at = [0], talk * 10_000
        for _ in range(rng.randint(2, 5)):
            blocks = blocks + [talk * 100 + len(blocks) + i for i in range(rng.randint(1, 2))]
            sizes = {"input_length": BLOCK * len(blocks), "output_length": rng.randint(50, 250)}
            requests.append({"timestamp": at, **sizes, "hash_ids": blocks})
            at += rng.randint(15_000, 40_000)
    return sorted(requests, key=lambda request: request["timestamp"])


def body(blocks: list[int], output: int) -> dict:
    """The scripted model reads one token per letter, and the bias makes it write until the limit."""
    text = "".join("".join(random.Random(block).choices(string.ascii_letters, k=BLOCK)) for block in blocks)
    return {"prompt": text, "max_tokens": output, "logit_bias": [["a", 100]], "temperature": 0}


def calibrate(engine: Engine) -> list[str]:
    def sample(start: int) -> tuple[float, ...]:
        blocks = list(range(start, start + 8))
        early, late = (engine.request("/v1/completions", body(blocks[:n], 150) | {"id_slot": 0}).ok() for n in (4, 8))
        began = time.monotonic()
        saved = engine.request("/slots/0?action=save", {"filename": "probe"}).ok().json()
        file_speed = saved["n_written"] / (time.monotonic() - began)
        early, late = early.json()["timings"], late.json()["timings"]
        per_token = (timings["prompt_per_token_ms"] / 1000 for timings in (early, late))
        return *per_token, late["predicted_per_second"], saved["n_written"] / saved["n_saved"], file_speed

    samples = [sample(start) for start in range(10_000, 10_030, 10)]
    early, late, decode, kv_size, file_speed = map(statistics.median, zip(*samples, strict=True))
    first = max(early - (late - early) / 2, early / 100)  # the two were measured around tokens 2 * BLOCK and 6 * BLOCK
    half_speed_at = round(first * 4 * BLOCK / (late - early)) if late > early else 0
    speeds = f"--prefill {1 / first:.0f} --half-speed-at {half_speed_at} --decode {decode:.0f}"
    return f"{speeds} --kv-size {kv_size:.0f} --ssd-speed {file_speed:.0f}".split()


def replay(proxy: Proxy, trace: list[dict], speed: float) -> dict:
    start = time.monotonic()

    def send(request: dict) -> dict:
        payload = body(request["hash_ids"], request["output_length"]) | {"stream": True}
        time.sleep(max(start + request["timestamp"] / 1000 / speed - time.monotonic(), 0))
        sent = time.monotonic()
        connection = web.begin(proxy.port, "/v1/completions", payload)
        events = [(time.monotonic() - sent, line) for line in connection.getresponse() if line.startswith(b"data: {")]
        connection.close()
        assert events and b'"timings"' in events[-1][1], f"a request failed: {events[-1:]}\n{proxy.log[-2000:]}"
        return {"ttft": events[0][0], "latency": events[-1][0], **json.loads(events[-1][1][5:])["timings"]}

    with ThreadPoolExecutor(len(trace)) as pool:
        replies = list(pool.map(send, trace))
    ordered = proxy.metric("ordered_prefill_tokens_total", purpose="mark")
    waits = sorted(reply["ttft"] for reply in replies)
    return {
        "hit_rate": (sum(reply["cache_n"] for reply in replies) - ordered) / sum(r["input_length"] for r in trace),
        "ttft_mean_s": statistics.mean(waits),
        "ttft_p50_s": statistics.median(waits),
        "ttft_p90_s": waits[len(waits) * 9 // 10],
        "latency_mean_s": statistics.mean(reply["latency"] for reply in replies),
    }


def compare(lab: Lab, load: str) -> None:
    trace, file = make_trace(), lab.folder / "trace.jsonl"
    file.write_text("\n".join(map(json.dumps, trace)))
    engines = [lab.engine(scripted.write(lab.folder / "model.gguf", "attention"), slots=SLOTS)]
    engines += [lab.engine(engines[0].model, slots=SLOTS) for _ in range(WORKERS - 1)]
    flags = [*calibrate(engines[0]), *f"--workers {WORKERS} --slots {SLOTS} --shared-ssd --load {load}".split()]
    command = [WARMLINE, "simulate", "--json", "--policy", "warmline", "--trace", file, *flags]
    simulated = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    print(f"{len(trace)} requests in {trace[-1]['timestamp'] / 1000 / simulated['speed']:.0f} s:", *flags, flush=True)
    for name, real in replay(lab.before(engines), trace, simulated["speed"]).items():
        predicted = simulated["policies"]["warmline"][name]
        print(f"{name:16} real {real:.3f}  simulated {predicted:.3f}  error {predicted / real - 1:+.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--load", default="0.3")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder), None)
        try:
            compare(lab, options.load)
        finally:
            lab.close()


if __name__ == "__main__":
    main()
