"""Compares routing policies in the simulator.

Usage: python -m tests.bench.routing_tables MOONCAKE.jsonl WEKA.jsonl

The weights were tuned on the first half of each trace, so all is measured on the second.
"""

import argparse
import functools
import json
import random
import statistics
import subprocess
import tempfile
from pathlib import Path

PEERS = "conversation-hash,sglang-thresholds,dynamo-block-cost,tokens-times-batch"
SEEDS = range(5)
FLEETS = {"Mooncake": "--workers 8", "WEKA": "--workers 4", "bursts": "--workers 8"}
LOADS = {"Mooncake": (0.3, 0.5, 0.7, 0.85), "WEKA": (0.2, 0.35, 0.5, 0.7)}
ENGINES = ("", "--self-managed", "--batching")
UNEQUAL = "--prefill 8000,2000 --half-speed-at 64k"
OTHER_FLEETS = [
    *((trace, flags) for flags in ("--ssd-size 0", "--ssd-size 20GB", "--shared-ssd", UNEQUAL) for trace in LOADS),
    ("bursts", ""),
    ("bursts", "--batching"),
]
TERMS = [
    ("later-work", "WEKA", ""),
    ("stalling", "bursts", "--batching"),
    ("waiting", "WEKA", ""),
    ("backlog", "Mooncake", ""),
    ("crowding", "WEKA", "--self-managed"),
    ("slowdown", "Mooncake", "--self-managed"),
    ("ordering", "Mooncake", ""),
    ("holding", "Mooncake", ""),
    ("lingering", "WEKA", ""),
    ("eviction", "WEKA", "--ssd-size 0"),
    ("working-set", "WEKA", "--batching --kv-tokens 256k"),
    ("learn-prefill", "Mooncake", UNEQUAL),
    ("learn-files", "Mooncake", "--shared-ssd --ssd-speed 3GB,100MB"),
    ("learn-hits", "Mooncake", "--self-managed --ssd-size 20GB"),
]


def bursts() -> list[str]:
    """Each minute, 24 conversations start within 2 s on one new system prompt of 16,384 tokens."""
    rng, lines = random.Random(1), []
    for burst in range(60):
        for talk in range(24):
            blocks = [burst * 10_000 + i for i in range(32)]
            blocks += [burst * 10_000 + 100 * (talk + 1) + i for i in range(rng.randint(1, 4))]
            sizes = {"input_length": 512 * len(blocks), "output_length": rng.randint(100, 500)}
            lines.append(json.dumps({"timestamp": burst * 60_000 + rng.randint(0, 2000), **sizes, "hash_ids": blocks}))
    return lines


def row(*values: object) -> None:
    print("|", " | ".join(map(str, values)), "|", flush=True)


class Tables:
    def __init__(self, program: str, folder: Path) -> None:
        self.program, self.folder = program, folder
        self.run = functools.cache(self.simulate)

    def simulate(self, trace: str, flags: str) -> dict:
        command = [
            self.program,
            "simulate",
            "--json",
            "--trace",
            self.folder / trace,
            *f"{FLEETS[trace]} {flags}".split(),
        ]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

    def seeds(self, trace: str, flags: str, load: float, more: str) -> list[dict]:
        """Each seed's policies, at the speed that gives this load."""
        speed = self.run(trace, f"{flags} --load {load} --policy round-robin")["speed"]
        return [self.run(trace, f"{flags} --speed {speed} --seed {seed} {more}")["policies"] for seed in SEEDS]

    def against_best(self, trace: str, flags: str, load: float) -> str:
        runs = self.seeds(trace, flags, load, f"--policy warmline,{PEERS}")

        def ratio(figure: str) -> float:
            best = (min(run[name][figure] for name in PEERS.split(",")) for run in runs)
            return statistics.median(run["warmline"][figure] / other for run, other in zip(runs, best, strict=True))

        return f"{ratio('ttft_mean_s'):.2f}, {ratio('ttft_p90_s'):.2f}"

    def print_policies(self, trace: str) -> None:
        report = self.run(trace, "--load 0.7")
        print(f"\n{trace}", {name: value for name, value in report.items() if name != "policies"})
        for name, policy in report["policies"].items():
            times = (
                f"{policy[figure]:.1f}" for figure in ("ttft_mean_s", "ttft_p90_s", "ttft_p99_s", "latency_mean_s")
            )
            row(f"`{name}`", f"{policy['share_of_ceiling']:.1%}", *times, policy["tuning"])

    def print_working_set(self) -> None:
        """All conversations are under way at once, and a conversation counts with the mean size of its prompts."""
        talks = [json.loads(line)["requests"] for line in (self.folder / "WEKA").read_text().splitlines()]
        tokens = sum(statistics.mean(turn["in"] for turn in talk if "in" in turn) for talk in talks)
        flags = f"--batching --kv-tokens {tokens / 2 / 4:.0f} --speed 1000 --by-throughput"
        print(f"\nWorking set: {flags}")
        runs = [self.run("WEKA", f"{flags} --seed {seed}")["policies"] for seed in SEEDS]
        for name in runs[0]:
            figures = ("turns_per_minute", "share_of_ceiling", "ttft_mean_s", "ttft_max_s")
            row(f"`{name}`", *(f"{statistics.median(run[name][figure] for run in runs):.3g}" for figure in figures))

    def print_all(self) -> None:
        for trace, loads in LOADS.items():
            for engine in ENGINES:
                row(trace, engine, *(self.against_best(trace, engine, load) for load in loads))
        self.print_working_set()
        for trace in LOADS:
            self.print_policies(trace)
        print("\nOther fleets")
        for trace, flags in OTHER_FLEETS:
            row(trace, flags, self.against_best(trace, flags, 0.5))
        print("\nTerms")
        for term, trace, flags in TERMS:
            runs = (self.seeds(trace, flags, 0.7, f"--policy warmline {more}") for more in ("", f"--without {term}"))
            means = (statistics.median(run["warmline"]["ttft_mean_s"] for run in seeds) for seeds in runs)
            row(f"`{term}`", trace, flags, *(f"{mean:.2f}" for mean in means))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("traces", type=Path, nargs=2)
    parser.add_argument("--warmline", default="build/warmline")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "bursts").write_text("\n".join(bursts()))
        for name, path in zip(LOADS, options.traces, strict=True):
            lines = path.read_text().splitlines()
            (Path(folder) / name).write_text("\n".join(lines[len(lines) // 2 :]))
        Tables(options.warmline, Path(folder)).print_all()


if __name__ == "__main__":
    main()
