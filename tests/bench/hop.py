"""The CPU time that each router spends on a request and on a streamed event. It needs Linux.

Usage: python -m tests.bench.hop [--routers NAME...] [--shapes NAME...] [--rounds N] [--seconds S] [--perf FOLDER]

  turn        a known history of 400 KB, in 200 messages, and a new last message
  small       the same with 2 KB
  tools       the same with 400 KB of tool calls and results
  many        100 such histories of 400 KB, in rotation
  new         400 KB in which every message is new
  drift       `turn` with every reply trimmed, which warmline has to rewrite
  tool-drift  `tools` with trimmed replies, other call ids, and arguments serialized anew
  burst       events of 8 streams, each of which the worker writes at once
  paced       events of 100 streams, each written by itself, 20 ms after the last

Routers are started anew for each shape, in front of two workers, and take turns in each round. The time is that of all
their threads and processes, until they are idle again.
"""

import argparse
import contextlib
import itertools
import signal
import statistics
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from tests.bench import nginx, streams, wrk
from tests.bench.routers import CACHE_AWARE_PEERS, ROUTERS
from tests.bench.scratch import print_table, spread
from tests.bench.shapes import SHAPES, Shape, numbered, rendering
from tests.helpers.edge import CHAT
from tests.helpers.lab import Proxy, Service
from tests.stress import process

WORKERS = 2  # with one, a policy has nothing to decide
STREAM_SHAPES = ("burst", "paced")
WARM_UP_S = 0.3
serials = itertools.count(10**7, 10**7)

Costs = dict[str, list[float]]  # microseconds by router, for each round


class Requests:
    def __init__(self, shape: Shape) -> None:
        self.shape = shape

    def workers(self) -> contextlib.AbstractContextManager[list[str]]:
        return nginx.instant_workers(WORKERS, rendering(self.shape.templates[0]))

    def introduce(self, router: Service) -> None:
        known = [self.shape.first_served] if self.shape.first_served else self.shape.templates
        wrk.send(router.url, known, next(serials), count=len(known))

    def send(self, router: Service, seconds: float) -> int:
        return wrk.send(router.url, self.shape.templates, next(serials), self.shape.most_per_round, seconds)

    def check(self, proxy: Proxy) -> None:
        if first := self.shape.first_served:
            replay = numbered(self.shape.templates[0], next(serials))
            forwarded = int(proxy.request(CHAT, replay).ok().json()["id"])
            assert forwarded == len(first) != len(replay), "warmline did not rewrite the replay"


class Events:
    def __init__(self, paced: bool) -> None:
        self.paced = paced

    def workers(self) -> contextlib.AbstractContextManager[list[str]]:
        return streams.workers(WORKERS, self.paced)

    def introduce(self, router: Service) -> None:
        pass

    def send(self, router: Service, seconds: float) -> int:
        return streams.relay(router.port, self.paced, next(serials), seconds)

    def check(self, proxy: Proxy) -> None:
        pass


@contextlib.contextmanager
def profiled(pid: int, file: Path, flags: str) -> Iterator[None]:
    file.parent.mkdir(parents=True, exist_ok=True)
    perf = subprocess.Popen(["perf", "record", "--quiet", *flags.split(), "--pid", str(pid), "--output", file])
    try:
        yield
    finally:
        perf.send_signal(signal.SIGINT)
        perf.wait()


def cost_us(load: Requests | Events, router: Service, seconds: float) -> float:
    before = process.family_cpu_seconds(router.process.pid)
    count = load.send(router, seconds)
    return (process.wait_until_quiet(router.process.pid) - before) * 1e6 / count


def measure(shape: str, options: argparse.Namespace) -> Costs:
    load = Events(shape == "paced") if shape in STREAM_SHAPES else Requests(SHAPES[shape]())
    with contextlib.ExitStack() as stack:
        workers = stack.enter_context(load.workers())
        routers = {name: stack.enter_context(ROUTERS[name](workers)) for name in options.routers}
        for router in routers.values():
            load.introduce(router)
            cost_us(load, router, WARM_UP_S)
        proxy = routers.get("warmline")
        if proxy and options.perf:
            stack.enter_context(profiled(proxy.process.pid, options.perf / f"{shape}.data", options.perf_flags))
        costs: Costs = {name: [] for name in routers}
        for number in range(options.rounds):
            for name in list(routers)[:: -1 if number % 2 else 1]:
                costs[name].append(cost_us(load, routers[name], options.seconds))
            print(f"{shape}:", ", ".join(f"{name} {us[-1]:.2f}" for name, us in costs.items()), "µs", file=sys.stderr)
        if isinstance(proxy, Proxy):
            load.check(proxy)
            assert proxy.metric("index_errors_total") == 0, f"warmline did not store all that it served:\n{proxy.log}"
    return costs


def ratio(costs: Costs, above: str, below: str) -> str:
    """Of the same round, since the machine's speed wanders."""
    if above not in costs or below not in costs:
        return ""
    return spread([a / b for a, b in zip(costs[above], costs[below], strict=True)], 2)


def lead(costs: Costs) -> str:
    peers = [name for name in CACHE_AWARE_PEERS if name in costs]
    if not peers or "warmline" not in costs:
        return ""
    best = min(peers, key=lambda name: statistics.median(costs[name]))
    return f"{ratio(costs, best, 'warmline')}, {best}"


def report(results: dict[str, Costs], routers: Sequence[str], per: str, digits: int) -> None:
    heads = [f"µs of CPU per {per}", *routers, "warmline ÷ nginx", "best peer ÷ warmline"]
    rows = [
        [shape, *(spread(costs[name], digits) for name in routers), ratio(costs, "warmline", "nginx"), lead(costs)]
        for shape, costs in results.items()
    ]
    if rows:
        print_table(heads, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    shapes = [*SHAPES, *STREAM_SHAPES]
    parser.add_argument("--routers", nargs="+", choices=ROUTERS, default=[*ROUTERS])
    parser.add_argument("--shapes", nargs="+", choices=shapes, default=shapes)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=3, help="of load on one router in one round")
    parser.add_argument("--perf", type=Path, metavar="FOLDER", help="records warmline's profile in FOLDER/SHAPE.data")
    parser.add_argument("--perf-flags", default="-g", help="for `perf record`, as in --perf-flags='-F 999'")
    options = parser.parse_args()
    results: dict[str, Costs] = {}
    try:
        for shape in options.shapes:
            results[shape] = measure(shape, options)
    finally:
        report({shape: results[shape] for shape in SHAPES if shape in results}, options.routers, "request", 0)
        report({shape: results[shape] for shape in STREAM_SHAPES if shape in results}, options.routers, "event", 2)


if __name__ == "__main__":
    main()
