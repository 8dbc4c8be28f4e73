"""What the number of stored conversations costs: start-up, lookups and memory. It needs Linux.

Usage: python -m tests.bench.stored_conversations [--sizes N...] [--rounds N] [--lookups N] [--cold]

Each store is filled through the server, with conversations of three messages and a reply. In each round, every store's
server is started, left to finish its start-up work, and sent turns that continue random conversations, one at a time.
No conversation is used twice, so none is in the server's memory. The lookup time is warmline_overhead_seconds, which
runs from a request's last byte through parsing, keys and the index.
"""

import argparse
import contextlib
import http.client
import json
import random
import sys
import time
from collections import defaultdict
from collections.abc import Iterable

from tests.bench import nginx, wrk
from tests.bench.routers import warmline
from tests.bench.scratch import drop_from_page_cache, print_table, spread
from tests.bench.shapes import SERIAL, chat, numbered, template
from tests.helpers.edge import CHAT
from tests.helpers.lab import Proxy
from tests.stress import process

BATCH = 100_000
OPENINGS = [template(chat(2, 250, seed, opening=SERIAL)) for seed in range(1000)]

Figures = dict[str, float]


def continuation(serial: int) -> bytes:
    opening = json.loads(numbered(OPENINGS[serial % len(OPENINGS)], serial))
    return numbered(template([*opening["messages"], nginx.REPLY]), serial)


def count_found(proxy: Proxy, serials: Iterable[int]) -> int:
    found = 0
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", proxy.port, timeout=60)) as connection:
        for serial in serials:
            connection.request("POST", CHAT, continuation(serial), {"Content-Type": "application/json"})
            response = connection.getresponse()
            text = response.read()
            assert response.status == 200, text
            found += response.headers["X-Warmline-Cache"] == "live"
    return found


def fill(proxy: Proxy, size: int) -> Figures:
    for first in range(0, size, BATCH):
        wrk.send(proxy.url, OPENINGS, first, count=min(BATCH, size - first))
        print(f"stored {min(first + BATCH, size):,} of {size:,}", file=sys.stderr)
    process.wait_until_quiet(proxy.process.pid)
    assert proxy.metric("index_errors_total") == 0, proxy.log
    peak = process.memory_mib(proxy.process.pid, "VmHWM")
    proxy.stop()
    on_disk = sum(file.stat().st_size for file in proxy.data_dir.rglob("*") if file.is_file())
    return {"peak memory while it was filled, MiB": peak, "on disk, MiB": on_disk / 2**20}


def restart_and_continue(proxy: Proxy, serials: list[int], unknown: int) -> Figures:
    began = time.monotonic()
    pid = proxy.start().process.pid
    ready_s = time.monotonic() - began
    start_up_s = process.wait_until_quiet(pid)
    assert count_found(proxy, serials) == len(serials), "a stored conversation was not found"
    used_s = process.wait_until_quiet(pid) - start_up_s
    figures = {
        "lookup, µs": 1e6 * proxy.metric("overhead_seconds_sum") / proxy.metric("overhead_seconds_count"),
        "CPU per request, µs": 1e6 * used_s / len(serials),
        "until ready, ms": 1e3 * ready_s,
        "CPU until idle after the start, ms": 1e3 * start_up_s,
        "peak memory after the start, MiB": process.memory_mib(pid, "VmHWM"),
    }
    assert count_found(proxy, [unknown]) == 0, "a conversation that was never stored counts as found"
    proxy.stop()
    return figures


def report(samples: dict[int, list[Figures]]) -> None:
    series: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for size, rounds in samples.items():
        for figures in rounds:
            for name, value in figures.items():
                series[name][size].append(value)
    least, most, rows = min(samples), max(samples), []
    for name, by_size in series.items():
        ratios = [large / small for large, small in zip(by_size[most], by_size[least], strict=True)]
        rows.append([name, *(spread(values, 0) for values in by_size.values()), spread(ratios, 2)])
    print_table(["stored conversations", *(f"{size:,}" for size in samples), "most ÷ least"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 1_000_000])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--lookups", type=int, default=2000, help="in each round")
    parser.add_argument("--cold", action="store_true", help="drops the store from the page cache before each start")
    options = parser.parse_args()
    if options.rounds * options.lookups > min(options.sizes):
        parser.error("--rounds times --lookups must not exceed the least of --sizes")
    with contextlib.ExitStack() as stack:
        workers = stack.enter_context(nginx.instant_workers(1))
        proxies = {size: stack.enter_context(warmline(workers, index={"max_size": "1TiB"})) for size in options.sizes}
        samples = {size: [fill(proxy, size)] for size, proxy in proxies.items()}
        chosen = {size: random.Random(1).sample(range(size), options.rounds * options.lookups) for size in proxies}
        for number in range(options.rounds):
            for size, proxy in proxies.items():
                if options.cold:
                    drop_from_page_cache(proxy.data_dir)
                samples[size].append(restart_and_continue(proxy, chosen[size][number :: options.rounds], size + number))
    report(samples)


if __name__ == "__main__":
    main()
