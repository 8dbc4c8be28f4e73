"""What snapshots cost the disk, and how long a turn waits for them. It needs Linux, and a TMPDIR on a real disk.

Usage: python -m tests.bench.snapshots [large | long | many | start]... [--programs FILE...]

  large  three agents take 8 turns each over two slots, with states of 1.1 to 1.3 GB. Then come swaps without a pause,
         swaps beside another slot's stream with a fast and a stalling disk, and restores that are not in the page cache
  long   three agents take 160 turns each over two slots, at 4 KiB a token
  many   thirty agents take 16 turns each over two slots, at 4 KiB a token
  start  the time to start with as many tokens and chunks as 64 GiB have at 128 KiB a token

Agents share their system prompt, and each turn adds about 130 tokens.
"""

import argparse
import itertools
import os
import re
import tempfile
import threading
import time
from pathlib import Path

from tests.bench.scratch import drop_from_page_cache, print_table, scratch_lab, seconds_for, spread
from tests.helpers import web
from tests.helpers.agent import Agent, filler
from tests.helpers.disk_faults import disk_faults
from tests.helpers.edge import CHAT
from tests.helpers.lab import WARMLINE, Engine, Proxy
from tests.models import heavy
from tests.stress import process

SYSTEM_TOKENS = 4096
STALL_S = 5
FLAGS = ["--flash-attn", "on", "--cache-type-k", "f32", "--cache-type-v", "f32"]


def written_by(pid):
    counts = dict(re.findall(r"(\w+): (\d+)", Path(f"/proc/{pid}/io").read_text()))
    return int(counts["write_bytes"]) - int(counts["cancelled_write_bytes"])


class Run:
    def __init__(self, lab, program, layers, heads, context, threads=1):
        self.lab, self.program, self.token_bytes = lab, program, layers * heads * 128 * 4
        self.flag, self.tokens = lab.folder / "stalled", {}
        model = heavy.write(lab.folder / "heavy.gguf", layers, heads)
        self.engine = lab.adopt(
            Engine(
                lab.folder,
                model,
                slots=2,
                context=context,
                snapshots=lab.snapshots,
                args=[*FLAGS, "--threads", threads],
            )
        )
        config = {"snapshots": {"dir": lab.snapshots, "max_size": "24GiB"}}
        self.proxy = lab.adopt(
            Proxy(lab.folder, "proxy", config | {"models": [{"name": "m", "workers": [self.engine.url]}]})
        )
        self.start()

    def start(self, faults=None):
        self.engine.env |= faults or {}
        self.engine.start()
        self.proxy.start(command=[self.program, "serve", "--config", self.proxy.file], env=faults)

    def stop(self):
        self.proxy.stop()
        self.engine.kill()

    def turn(self, agent):
        answer = web.begin(self.proxy.port, CHAT, agent.body(), timeout=900).getresponse()
        answer = web.Answer(answer.status, answer.headers, answer.read().decode()).ok()
        agent.hear(answer.json()["choices"][0]["message"])
        self.tokens[agent.name] = answer.json()["usage"]["total_tokens"]
        return self.proxy.report(answer)

    def rest(self):
        """As between an agent's turns: warmline ends its work, and the kernel writes the files out."""
        self.proxy.settle()
        os.sync()

    def disk_cost(self, agents, turns):
        waits = []
        for agent in agents * turns:
            report = self.turn(agent)
            waits += [report["prepare_ms"] / 1000] if report["cache"] == "snapshot" and len(agent.messages) > 4 else []
            self.rest()
        self.proxy.admin(f"/api/workers/127.0.0.1:{self.engine.port}/drain", {})  # which saves its slots
        process.wait_until_quiet(self.engine.process.pid)
        self.rest()
        self.proxy.admin(f"/api/workers/127.0.0.1:{self.engine.port}/resume", {})
        distinct = self.token_bytes * (sum(self.tokens.values()) - (len(agents) - 1) * SYSTEM_TOKENS)
        files = [file for folder in (self.lab.snapshots, self.proxy.data_dir) for file in folder.rglob("*")]
        written = written_by(self.proxy.process.pid) + written_by(self.engine.process.pid)
        return {
            "distinct KV, GB": f"{distinct / 1e9:.2f}",
            "written ÷ distinct": f"{written / distinct:.2f}",
            "kept ÷ distinct": f"{sum(file.stat().st_size for file in files) / distinct:.2f}",
            "wait in a swap, s": spread(waits, 2),
            "peak memory, MiB": f"{process.memory_mib(self.proxy.process.pid, 'VmHWM'):.0f}",
        }

    def slot_call(self, action):
        return seconds_for(lambda: self.engine.request(f"/slots/0?action={action}", {"filename": "own"}).ok())

    def engines_own(self):
        """Its save and restore in memory, and a plain read of the file from the disk with its restore."""
        link, swaps, reads = self.lab.snapshots / "own", [], []
        for _ in range(5):
            with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
                link.symlink_to(file.name)
                swaps.append(self.slot_call("save") + self.slot_call("restore"))
                link.unlink()
        self.slot_call("save")

        def read():
            with link.open("rb", buffering=0) as source:
                piece = bytearray(256 << 10)
                while source.readinto(piece):
                    pass

        for _ in range(3):
            drop_from_page_cache(self.lab.snapshots)
            reads.append(seconds_for(read) + self.slot_call("restore"))
        link.unlink()
        return {"engine's own save and restore, s": spread(swaps, 2), "plain read and restore, s": spread(reads, 2)}

    def longest_gaps(self, agents):
        """Of a stream in one slot, while two agents swap in the other. The disk stalls as every second turn comes."""
        self.stop()
        self.start(disk_faults(self.lab.snapshots, self.flag))
        endless = Agent("stream", 10, tools=()).body(stream=True, ignore_eos=True, max_tokens=7000)
        connection, times, gaps = web.begin(self.proxy.port, CHAT, endless, timeout=900), [], ([], [])
        stream, done = connection.getresponse(), threading.Event()

        def listen():
            while not done.is_set() and (line := stream.readline()):
                times.extend([time.perf_counter()] if line.startswith(b"data:") else [])

        listener = threading.Thread(target=listen)
        listener.start()
        self.turn(agents[1])
        for number, agent in enumerate(agents[:2] * 3):
            self.rest_beside_stream()
            if number % 2:
                self.flag.touch()
                threading.Timer(STALL_S, self.flag.unlink).start()
            begun = time.perf_counter()
            end = begun + self.turn(agent)["prepare_ms"] / 1000
            # The turn's own prefill slows the stream too, so only the time until its slot was ready counts.
            gaps[number % 2].append(max(min(b, end) - max(a, begun) for a, b in itertools.pairwise(times)))
            web.until(lambda: not self.flag.exists(), "the stall's end")
        assert listener.is_alive(), "the stream ended too soon"
        done.set()
        listener.join()
        stream.close()
        connection.close()
        return {"longest gap, fast disk, s": spread(gaps[0], 2), "longest gap, stalling disk, s": spread(gaps[1], 2)}

    def rest_beside_stream(self):
        self.proxy.wait_for(lambda: not self.proxy.metric("snapshot_staged_bytes"), "the writes")
        os.sync()

    def cold_restores(self, agents):
        restores = []
        for agent in agents:
            self.stop()
            drop_from_page_cache(self.lab.snapshots)
            self.engine.env.pop("LD_PRELOAD", None)
            self.start()
            assert self.turn(agent)["cache"] == "snapshot"
            restores.append(self.proxy.metric("snapshot_seconds_sum", operation="restore"))
        return {"restore from the disk, s": spread(restores, 2)}


def agents_of(count):
    return [Agent(number, 100, system=filler(SYSTEM_TOKENS, "system"), tools=()) for number in range(count)]


def large(lab, program):
    run, agents = Run(lab, program, 32, 16, 8192, os.cpu_count()), agents_of(3)
    found = run.disk_cost(agents, 8)
    reports = [run.turn(agent) for agent in agents * 2]
    waits = [report["prepare_ms"] / 1000 for report in reports if report["cache"] == "snapshot"]
    found |= (
        {"wait in a swap without a pause, s": spread(waits, 2)} | run.longest_gaps(agents) | run.cold_restores(agents)
    )
    run.proxy.stop()
    return found | run.engines_own()


def long(lab, program):
    return Run(lab, program, 8, 1, 32768).disk_cost(agents_of(3), 160)


def many(lab, program):
    return Run(lab, program, 8, 1, 8192).disk_cost(agents_of(30), 16)


def start(lab, program):
    run = Run(lab, program, 1, 1, 4096)
    for number in range(256):
        run.turn(Agent(number, 2048 - 110, tools=()))
    starts = []
    for _ in range(5):
        run.proxy.stop()
        drop_from_page_cache(lab.folder)
        starts.append(seconds_for(lambda: run.proxy.start(command=[program, "serve", "--config", run.proxy.file])))
    return {"snapshots": int(run.proxy.metric("snapshots")), "until ready, s": spread(starts, 2)}


def main():
    workloads = {workload.__name__: workload for workload in (large, long, many, start)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=list(workloads))
    parser.add_argument("--programs", nargs="+", default=[WARMLINE])
    options = parser.parse_args()
    for name in options.workloads:
        columns = []
        for program in options.programs:
            with scratch_lab() as lab:
                columns.append(workloads[name](lab, program))
        print_table([name, *options.programs], [[row, *(column[row] for column in columns)] for row in columns[0]])


if __name__ == "__main__":
    main()
