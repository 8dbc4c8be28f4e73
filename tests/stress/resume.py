"""Kills the engine at every position of a scripted reply, and compares each stream with an unbroken one.

Usage: python -m tests.stress.resume [--front] [--kind KIND] [chat|messages|responses...]
"""

import argparse
import functools
import statistics
import sys
import tempfile
from pathlib import Path

from tests.helpers import fuse as fusing
from tests.helpers.agent import Agent
from tests.helpers.cluster import start_fronts, start_host
from tests.helpers.lab import Lab
from tests.models import scripted

PATHS = {"chat": fusing.CHAT, "messages": fusing.MESSAGES, "responses": fusing.RESPONSES}


class Pair:
    """A proxy before two engines that a fuse can kill, directly or through a host for each."""

    def __init__(self, lab, kind="attention", has_front=False, count=2, **config):
        self.fuse, self.engines = fusing.Fuse(), [lab.engine(kind) for _ in range(count)]
        self.workers = [lab.adopt(self.fuse.before(engine)) for engine in self.engines]
        self.hosts = [start_host(lab, worker) for worker in self.workers] if has_front else []
        self.proxy = start_fronts(lab, self.hosts, **config)[0] if has_front else lab.before(self.workers, **config)

    def revive(self):
        def count_up(up):
            self.proxy.wait_for(lambda: self.proxy.metric("worker_up") == up, f"{up} workers")

        count_up(sum(engine.alive for engine in self.engines))
        for engine in self.engines:
            if not engine.alive:
                engine.start()
        count_up(len(self.engines))

    def hear(self, path, name, *positions, **fields):
        """Each name of the same length gives a new conversation with as many tokens."""
        self.fuse.light(*positions)
        answer = self.proxy.request(path, fusing.request_for(path, Agent(name).body(**fields))).ok()
        assert len(self.fuse.killed) == len(positions)
        return fusing.as_heard(path, answer)


def run(pair, name):
    whole = pair.hear(PATHS[name], f"{name} whole")
    positions, survived, errors, pauses = range(1, pair.fuse.passed + 1), 0, [], []
    for position in positions:
        heard = pair.hear(PATHS[name], f"{name} {position}", position)
        if heard and heard["reply"] == whole["reply"] and heard.get("ids") == whole.get("ids"):
            survived += 1
            errors.append(abs(heard["usage"][0] - whole["usage"][0]) + abs(heard["usage"][1] - whole["usage"][1]))
        else:
            print(f"{name}, position {position}: {heard}")
        if pair.fuse.resumed_at:
            pauses.append(1000 * (pair.fuse.resumed_at - pair.fuse.killed_at))
        pair.revive()
    print(
        f"{name}: {survived} of {len(positions)} positions survive, {errors.count(0)} with the same usage and the rest "
        f"within {max(errors)} tokens; pause {statistics.median(pauses):.0f} ms, at most {max(pauses):.0f} ms"
    )
    return survived == len(positions)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("apis", nargs="*", default=list(PATHS))
    parser.add_argument("--front", action="store_true")
    parser.add_argument("--kind", choices=scripted.KINDS, default="attention")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder), functools.cache(lambda kind: scripted.write(Path(folder) / f"{kind}.gguf", kind)))
        try:
            pair = Pair(lab, options.kind, options.front, limits={"worker_failures": 0})
            results = [run(pair, name) for name in options.apis]
        finally:
            lab.close()
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
