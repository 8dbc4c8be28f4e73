"""Public load generators, each with the part of its workload that it plays."""

import contextlib
import itertools
import json
import subprocess
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from tests.bench.daemon import Daemon, install, scratch_daemon
from tests.bench.peers import OFFLINE

REPLY_TOKENS = 32
CUT_SHORT = "the stream ended without its usage"


@dataclass(frozen=True)
class Turn:
    conversation: str
    index: int
    first_token_s: float | None
    prompt_tokens: int | None
    error: str | None


class Tool(Protocol):
    header: str  # the request header that tells its conversations apart
    turns: int

    def play(self, url: str, limit_s: float) -> tuple[list[Turn], float]:
        """Every turn, and the seconds from the first request to the last reply."""


def read_lines(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def run_all(
    stack: contextlib.ExitStack, commands: Iterable[tuple[Sequence[object], Mapping[str, str]]], limit_s: float
) -> list[Daemon]:
    """Runs the commands at once, to their end. Their home folders last as long as the stack."""
    give_up, daemons = time.monotonic() + limit_s, []
    for command, env in commands:
        daemons.append(stack.enter_context(scratch_daemon()))
        daemons[-1].start(command, OFFLINE | dict(env))
    for daemon in daemons:
        try:
            daemon.process.wait(give_up - time.monotonic())
        except subprocess.TimeoutExpired:
            raise TimeoutError(f"the tool did not end in {limit_s:.0f} s:\n{daemon.log[-2000:]}") from None
    return daemons


def output_of(daemon: Daemon, name: str) -> Path:
    path = daemon.home / "out" / name
    assert path.exists(), f"the tool wrote no {name}:\n{daemon.log[-3000:]}"
    return path


class AgentPerf:
    """agentperf-local plays one task after another, so each of its eight tasks gets a process, and all run at once."""

    header = "Authorization"
    TURNS = 8

    def __init__(self, folder: Path, turns: int | None) -> None:
        self.home = install("agentperf") / "agentperf"
        (replay,) = self.home.glob("lib/*/site-packages/agentperf_local/data/replays/agentperf-default-v1")
        manifest = json.loads((replay / "manifest-x86_64.json").read_text())
        self.manifests, self.turns = [], 0
        for task in manifest["tasks"]:
            rows = read_lines(replay / task["trace"])[: turns or self.TURNS]
            trace = folder / f"{task['task_id']}.jsonl"
            trace.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
            calls = sum(len(row["recorded_tool_calls_after"]) for row in rows)
            shortened = task | {"trace": trace.name, "model_calls": len(rows), "tool_calls": calls}
            self.manifests.append(trace.with_suffix(".json"))
            self.manifests[-1].write_text(json.dumps(manifest | {"tasks": [shortened]}))
            self.turns += len(rows)

    def play(self, url: str, limit_s: float) -> tuple[list[Turn], float]:
        program = self.home / "bin" / "agentperf-local"
        flags = ["--base-url", f"{url}/v1", "--model", "m", "--output-dir", "out", "--api-key-env", "KEY", "--no-power"]
        # The default policy sends ignore_eos, which a current llama-server refuses in a request with tools.
        flags += ["--output-token-policy", "fixed", "--max-output-tokens", str(REPLY_TOKENS)]
        flags += ["--tool-mode", "fixed_delay", "--cache-namespace", "0"]  # the tasks of a usual run share theirs too
        env = {"TIKTOKEN_CACHE_DIR": str(self.home / "tiktoken")}
        commands = [([program, "run", path, *flags], env | {"KEY": path.stem}) for path in self.manifests]
        with contextlib.ExitStack() as stack:
            daemons = run_all(stack, commands, limit_s)
            rows = [row for daemon in daemons for row in read_lines(output_of(daemon, "turns.jsonl"))]
            summaries = [json.loads(output_of(daemon, "summary.json").read_text()) for daemon in daemons]
        return list(map(self.turn, rows)), max(summary["wall_duration_ms"] for summary in summaries) / 1000

    @staticmethod
    def turn(row: Any) -> Turn:
        wait_ms, tokens = row["timing"]["time_to_first_token_ms"], row["tokens"]["server_prompt_tokens"]
        error = row["error"] or (None if row["tokens"]["server_output_tokens"] else CUT_SHORT)
        return Turn(row["task_id"], row["conversation_idx"], wait_ms and wait_ms / 1000, tokens, error)


class AgentX:
    """Plays the start of the first six conversations of a WEKA trace that stay short enough, all at once."""

    header = "X-Correlation-ID"
    CONVERSATIONS, TURNS, LONGEST_PROMPT, LONGEST_PAUSE_S = 6, 6, 30_000, 0.25

    def __init__(self, folder: Path, turns: int | None, trace: Path) -> None:
        self.home, self.folder, self.turns = install("agentx") / "agentx", folder, 0
        starts = (talk | {"requests": talk["requests"][: turns or self.TURNS]} for talk in read_lines(trace))
        chosen = list(itertools.islice(filter(self.fits, starts), self.CONVERSATIONS))
        if len(chosen) < self.CONVERSATIONS:
            raise SystemExit(f"Only {len(chosen)} conversations of {trace} stay under {self.LONGEST_PROMPT} tokens.")
        (folder / "traces").mkdir()
        for number, talk in enumerate(chosen):
            (folder / "traces" / f"{number}.json").write_text(json.dumps(talk))
            self.turns += len(talk["requests"])

    @classmethod
    def fits(cls, talk: Any) -> bool:
        """A subagent's entry has no size."""
        return all("in" in request and request["in"] <= cls.LONGEST_PROMPT for request in talk["requests"])

    def play(self, url: str, limit_s: float) -> tuple[list[Turn], float]:
        command = [
            *(self.home / "bin" / "aiperf", "profile", "--url", url, "--model", "m", "--tokenizer", "builtin"),
            *("--endpoint-type", "chat", "--streaming", "--use-server-token-count", "--random-seed", 42),
            *("--custom-dataset-type", "weka_trace", "--input-file", self.folder / "traces", "--no-fixed-schedule"),
            *("--concurrency", self.CONVERSATIONS, "--num-conversations", self.CONVERSATIONS),
            *("--use-think-time-only", "--inter-turn-delay-cap-seconds", self.LONGEST_PAUSE_S),
            *("--synthesis-max-osl", REPLY_TOKENS, "--extra-inputs", "ignore_eos:true"),
            *("--workers-max", 1, "--record-processors", 1, "--no-gpu-telemetry", "--no-server-metrics"),
            *("--ui", "none", "--output-artifact-dir", "out"),
        ]
        env = {"TIKTOKEN_CACHE_DIR": str(self.home / "tiktoken")}
        env |= {"AIPERF_DATASET_MMAP_CACHE_DIR": str(self.folder / "prompts")}
        with contextlib.ExitStack() as stack:
            (daemon,) = run_all(stack, [(command, env)], limit_s)
            rows = read_lines(output_of(daemon, "profile_export.jsonl"))
        times = [row["metadata"][name] for row in rows for name in ("request_start_ns", "request_end_ns")]
        return list(map(self.turn, rows)), (max(times) - min(times)) / 1e9

    @staticmethod
    def turn(row: Any) -> Turn:
        values = {name: metric["value"] for name, metric in row["metrics"].items()}
        wait_ms, error = values.get("time_to_first_token"), row.get("error") and row["error"]["message"]
        if not error and not values.get("usage_completion_tokens"):
            error = CUT_SHORT
        place = row["metadata"]["conversation_id"], row["metadata"]["turn_index"]
        return Turn(*place, wait_ms and wait_ms / 1000, values.get("usage_prompt_tokens"), error)
