"""Runs agentperf-local and AgentX through warmline, nginx and SMG, and on the engine alone, with real llama-servers.

Usage: python -m tests.bench.public --model FILE.gguf --trace WEKA.jsonl --out FOLDER [--rounds 2]
Each run is added to FOLDER/runs.jsonl, with warmline's logs beside it. The tables cover all runs in that file.
"""

import argparse
import contextlib
import dataclasses
import itertools
import json
import math
import shutil
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tests.bench import peers
from tests.bench.public_tools import REPLY_TOKENS, AgentPerf, AgentX, Tool, read_lines
from tests.bench.scratch import print_table, scratch_lab, spread
from tests.helpers import web
from tests.helpers.lab import Engine, Lab, Proxy, Service

Run = dict[str, Any]

WORKERS, CONTEXT, RAM_CACHE_MIB = 2, 40_960, 8192
ENGINE_FLAGS = ["--alias", "m", "--flash-attn", "auto", "--n-gpu-layers", 99, "--fit", "off"]


@dataclasses.dataclass(frozen=True)
class Scenario:
    slots: int  # of each worker
    ram_cache_flags: tuple[object, ...]
    kills: bool = False


# With a slot for each conversation, copies of idle slots in RAM would only cost time. With too few, choosing slots by
# similarity lets conversations that share a system prompt overwrite each other before the RAM cache has them.
SCENARIOS = {
    "calm": Scenario(8, ("--no-cache-idle-slots",)),
    "short": Scenario(2, ("--slot-prompt-similarity", 0)),
    "killed": Scenario(8, ("--no-cache-idle-slots",), kills=True),
}
TOOLS = ("agentperf", "agentx")
ROUTERS = ("warmline", "alone", "nginx", "smg")
BEFORE_PEERS_ENGINES = "warmline-ram"  # shows what is owed to snapshots, and what to routing


def start_engines(lab: Lab, model: Path, scenario: Scenario, router: str) -> list[Engine]:
    """The engine alone has the slots and the RAM cache of all workers together."""
    count = 1 if router == "alone" else WORKERS
    slots, ram = scenario.slots * WORKERS // count, RAM_CACHE_MIB * WORKERS // count
    options: dict[str, Any] = {"slots": slots, "context": CONTEXT, "args": ENGINE_FLAGS, "snapshots": lab.snapshots}
    if router != "warmline":
        flags = [*ENGINE_FLAGS, "--parallel", slots, "--cache-ram", ram, *scenario.ram_cache_flags]
        options = {"slots": None, "context": slots * CONTEXT, "args": flags}
        options["exposes_text"] = router == BEFORE_PEERS_ENGINES

    def start(engine: Engine) -> Engine:
        # A GPU's first prompt loads kernels. Otherwise only warmline's probes would take that out of the run.
        engine.start().request("/completion", {"prompt": "one " * 600, "n_predict": 4}).ok()
        return engine

    with ThreadPoolExecutor() as pool:
        return list(pool.map(start, [lab.adopt(Engine(lab.folder, model, **options)) for _ in range(count)]))


@contextlib.contextmanager
def routed(router: str, lab: Lab, engines: list[Engine], header: str) -> Iterator[Service]:
    urls = [engine.url for engine in engines]
    if router == "alone":
        yield engines[0]
    elif router in ("nginx", "smg"):
        with peers.smg(urls) if router == "smg" else peers.nginx(urls, header, pooled=False) as daemon:
            yield daemon
    else:
        proxy = lab.before(engines)
        proxy.wait_for(lambda: proxy.log.count(" is up: ") == len(engines), "every worker")
        proxy.settle()
        try:
            yield proxy
        finally:
            proxy.kill()  # a stop would save every slot first


def generated(engine: Engine) -> int:
    return int(web.sample(engine.request("/metrics").text, "llamacpp:tokens_predicted_total"))


def kill_halfway(engines: list[Engine], turns: int, ended: threading.Event) -> int:
    """Kills the engine that has generated most. It starts again only if it is alone. Returns what it had prefilled."""
    before = list(map(generated, engines))
    while not ended.wait(0.05):
        counts = [generated(engine) - start for engine, start in zip(engines, before, strict=True)]
        if sum(counts) >= turns * REPLY_TOKENS / 2:
            engine = engines[counts.index(max(counts))]
            tokens = engine.prefilled()
            engine.kill()
            if len(engines) == 1:
                engine.start()
            return tokens
    raise AssertionError("the run ended before half of its replies were generated")


def written(proxy: Proxy) -> int:
    chunks = sum(proxy.metric("snapshot_stored_bytes_total", outcome=outcome) for outcome in ("written", "rewritten"))
    return int(chunks) + sum(path.stat().st_size for path in proxy.data_dir.rglob("*") if path.is_file())


def keep_logs(front: Service, engines: list[Engine], folder: Path) -> None:
    folder.mkdir()
    for service in {front, *engines}:
        shutil.copy(service.stderr, folder)
    if isinstance(front, Proxy) and front.alive:
        shutil.copy(front.stdout, folder / "requests.jsonl")
        (folder / "metrics.txt").write_text(front.admin("/metrics").text)


def measure(tool: Tool, scenario: Scenario, router: str, options: argparse.Namespace, logs: Path) -> Run:
    with scratch_lab() as lab, contextlib.ExitStack() as stack:
        engines = start_engines(lab, options.model, scenario, router)
        front = stack.enter_context(routed(router, lab, engines, tool.header))
        stack.callback(keep_logs, front, engines, logs)
        prefilled, ended = -sum(engine.prefilled() for engine in engines), threading.Event()
        with ThreadPoolExecutor() as pool:
            killer = pool.submit(kill_halfway, engines, tool.turns, ended) if scenario.kills else None
            try:
                turns, total_s = tool.play(f"http://127.0.0.1:{front.port}", options.limit)
            finally:
                ended.set()
            prefilled += killer.result() if killer else 0
        assert not all(turn.error for turn in turns), f"every turn failed: {turns[:1]}"
        if isinstance(front, Proxy):
            front.settle()
        return {
            "turns": list(map(dataclasses.asdict, turns)),
            "failed": tool.turns - sum(not turn.error for turn in turns),
            "total_s": total_s,
            "prefilled": prefilled + sum(engine.prefilled() for engine in engines if engine.alive),
            "written": written(front) if isinstance(front, Proxy) else 0,
        }


def figures(run: Run) -> list[tuple[float, int]]:
    """Each with the digits to print. The waits are those of the turns that were answered in full."""
    answered = [turn for turn in run["turns"] if not turn["error"]]
    waits = sorted(turn["first_token_s"] for turn in answered)
    later = [turn["first_token_s"] for turn in answered if turn["index"]] or [math.nan]
    times = [statistics.mean(waits), waits[len(waits) * 9 // 10], statistics.mean(later)]
    counts = [run["failed"], run["prefilled"] / 1000, run["written"] / 1e6]
    return [*((time_s, 2) for time_s in times), (run["total_s"], 1), *((count, 0) for count in counts)]


def print_tables(runs: list[Run]) -> None:
    heads = ["router", "runs", "mean first token, s", "p90, s", "mean of later turns, s", "total, s", "failed"]
    heads += ["prefilled, thousands", "written, MB"]
    for tool in TOOLS:
        rows = []
        for scenario, router in itertools.product(SCENARIOS, (*ROUTERS, BEFORE_PEERS_ENGINES)):
            if same := [figures(run) for run in runs if run["case"] == [tool, scenario, router]]:
                cells = [spread([value for value, _ in column], column[0][1]) for column in zip(*same, strict=True)]
                rows.append([scenario, router, len(same), *cells])
        if rows:
            print_table([tool, *heads], rows)


def play_rounds(options: argparse.Namespace, folder: Path) -> bool:
    """Whether every run could be measured. One that could not does not stop the others."""
    tools: dict[str, Tool] = {}
    if "agentperf" in options.tools:
        tools["agentperf"] = AgentPerf(folder, options.turns)
    if "agentx" in options.tools:
        tools["agentx"] = AgentX(folder, options.turns, options.trace)
    complete = True
    for _, *case in itertools.product(range(options.rounds), options.scenarios, options.tools, options.routers):
        scenario, tool, router = case
        began, logs = time.monotonic(), options.out / f"{tool}-{scenario}-{router}-{time.time():.0f}"
        try:
            run = {"case": [tool, scenario, router]} | measure(tools[tool], SCENARIOS[scenario], router, options, logs)
            outcome = " ".join(f"{value:.{digits}f}" for value, digits in figures(run))
            with (options.out / "runs.jsonl").open("a") as file:
                print(json.dumps(run), file=file)
        except (AssertionError, OSError) as error:
            complete, outcome = False, f"not measured: {error}"
        print(f"{logs.name}, after {time.monotonic() - began:.0f} s: {outcome}", file=sys.stderr)
    return complete


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, required=True, help="tests.bench.shaped_model writes one")
    parser.add_argument("--trace", type=Path, help="for AgentX: WEKA's traces, with a conversation on each line")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--routers", nargs="+", choices=(*ROUTERS, BEFORE_PEERS_ENGINES), default=ROUTERS)
    parser.add_argument("--rounds", type=int, default=1, help="with 0, only print the tables")
    parser.add_argument("--turns", type=int, help="of each conversation, to try the benchmark with fewer")
    parser.add_argument("--limit", type=float, default=600, metavar="SECONDS", help="for each run of a tool")
    options = parser.parse_args()
    if "agentx" in options.tools and not options.trace:
        parser.error("AgentX needs --trace")
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "runs.jsonl").touch()
    with tempfile.TemporaryDirectory() as folder:
        complete = play_rounds(options, Path(folder))
    print_tables(read_lines(options.out / "runs.jsonl"))
    sys.exit(not complete)


if __name__ == "__main__":
    main()
