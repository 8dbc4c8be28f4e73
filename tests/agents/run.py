"""Runs coding agents through a tool loop and a resumed one, and reports what the engine prefilled for each turn.

scripts/test-agents.sh starts this, in a network namespace of its own.
"""

import argparse
import contextlib
import itertools
import json
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from tests.agents import aider, codex_socket
from tests.agents.agents import AGENTS, CONTEXT, KEY, NOTE, USUAL, CodexBuiltIn, Setup
from tests.agents.prompter import Prompter
from tests.helpers.fuse import Fuse
from tests.helpers.lab import CACHE, Lab
from tests.models import scripted

# What the user says, and how many calls the model makes before it answers.
ROUNDS = (("Read the note.", 3), ("Read it once more.", 1))
# 26 hours apart, so their dates always differ.
TIME_ZONES = ("Etc/GMT+12", "Etc/GMT-14")
# After so many chunks, in each turn: in the reasoning, in the call, not at all, and in the text of the answer.
KILLS = ((5,), (53,), (), (30,))
AGENT_SECONDS = 900
NAMES = ("aider", *AGENTS)


def environment(agent, proxy):
    env = {"HOME": agent.home, "PATH": f"{CACHE.expanduser()}/node/bin:/usr/bin:/bin", "TMPDIR": agent.home}
    return env | agent.configure(proxy.url)


def converse(agent, proxy, prompter, options):
    env = environment(agent, proxy)
    for resume, (prompt, calls) in enumerate(ROUNDS):
        prompter.calls_left = calls
        if resume:
            agent.pause()
        done = subprocess.run(
            agent.command(prompt, resume),
            cwd=agent.project,
            env=env | {"TZ": TIME_ZONES[resume and options.next_day]},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=AGENT_SECONDS,
        )
        (agent.home / f"round-{resume}.log").write_text(done.stdout + done.stderr)
        answered = done.returncode == 0 and scripted.TEXT in done.stdout
        if options.overflow and not resume:
            print(f"  the turn that overflowed {'was finished' if answered else 'ended in an error'}")
        elif not answered:
            return [f"it exited with {done.returncode} and no answer:\n{(done.stdout + done.stderr)[-2000:]}"]
    return []


def report_overflow(agent, requests):
    """Takes the requests that followed the refusal."""
    asked = str(json.loads(requests[0].request)["messages"][-1]).rpartition(NOTE)[2] if requests else ""
    compacted = "summar" in asked.lower()
    print(f"  it {'compacted' if compacted else 'did not compact'}; prompts: {[turn.prompt for turn in requests]}")
    recognized = compacted or agent.names_overflow((agent.home / "round-0.log").read_text())
    return [] if recognized else ["it did not recognize the overflow"]


def report(agent, requests):
    """Prints the turns, and returns what is wrong with them."""
    turns = [request for request in requests if not request.is_side_request]
    calls = sum(calls for _, calls in ROUNDS)
    if len(turns) != calls + len(ROUNDS):
        return [f"it took {len(turns)} turns, not {calls + len(ROUNDS)}"]
    faults = [] if agent.holds_results(turns[-1].request, calls) else ["the last prompt lacks tool results"]
    print("  turn   prompt      new  prefilled")
    print(f"  {1:4} {turns[0].prompt:8} {turns[0].prompt:8} {turns[0].prefilled:10}")
    for number, (before, turn) in enumerate(itertools.pairwise(turns), 2):
        # The end of a turn is sampled, but not read until the next.
        new = turn.prompt - (before.prompt + before.sampled - 1)
        print(f"  {number:4} {turn.prompt:8} {new:8} {turn.prefilled:10}")
        if turn.prefilled > new:
            faults.append(f"turn {number} prefilled {turn.prefilled} tokens for {new} new ones")
    reused = 1 - sum(turn.prefilled for turn in turns[1:]) / sum(turn.prompt for turn in turns[1:])
    print(f"  reused after the first turn: {reused:.1%}; side requests: {len(requests) - len(turns)}")
    return faults


def killing(lab, engine):
    """A prompter whose engine is killed in mid-reply, and started again."""
    fuse, kills = Fuse(), iter(KILLS)
    prompter = Prompter(lab.adopt(fuse.before(engine)))
    prompter.on_turn = lambda: fuse.light(*next(kills, ()))

    def restart(killed):
        killed.kill()
        threading.Timer(1, killed.start).start()

    fuse.blow = restart
    return prompter


def report_kills(agent, proxy, requests):
    turns, calls = [turn for turn in requests if not turn.is_side_request], sum(calls for _, calls in ROUNDS)
    resumed, errors = proxy.metric("resumed_replies_total", outcome="ok"), proxy.metric("errors_total")
    print(
        f"  {len(turns)} turns, {resumed:.0f} resumed, {errors:.0f} errors; prefilled: {[t.prefilled for t in turns]}"
    )
    is_whole = len(turns) == calls + len(ROUNDS) and agent.holds_results(turns[-1].request, calls)
    return [] if is_whole and resumed == sum(map(len, KILLS)) and not errors else ["it noticed a death"]


def run(name, folder, options):
    agent = AGENTS.get(name, Setup)(folder / "home", folder / "project")
    for path in (agent.home, agent.project):
        path.mkdir(parents=True)
    (agent.project / "note.txt").write_text(NOTE + "\n")
    script = scripted.chatml(*(agent.call() if name in AGENTS else ()))
    model = scripted.write(folder / "model.gguf", options.kind, script=script, joins_letters=True)
    with contextlib.closing(Lab(folder, None)) as lab:
        engine = lab.engine(model, slots=2, context=CONTEXT, args=["--flash-attn", "on"])
        prompter = lab.adopt(killing(lab, engine) if options.kill else Prompter(engine))
        drift = {"agents": options.drift}
        proxy = lab.before([prompter], {"drift": drift}, tenants=[{"name": "agent", "api_key": KEY}])
        proxy.settle()
        prompter.ordered.clear()  # the probe's
        prompter.requests.clear()
        if name == "aider":
            faults = aider.converse(agent.home, agent.project, proxy, AGENT_SECONDS)
            return faults or aider.report(engine, prompter.requests)
        prompter.overflows_left = 2 if options.overflow else 0  # warmline tries once more, without hidden text
        faults = converse(agent, proxy, prompter, options)
        for number, request in enumerate(prompter.requests):
            (folder / f"request-{number}.json").write_bytes(request.request)
        if options.kill:
            return faults or report_kills(agent, proxy, prompter.requests)
        if options.overflow:
            return faults or report_overflow(agent, prompter.requests[prompter.overflowed_at :])
        faults = faults or report(agent, prompter.requests)
        if isinstance(agent, CodexBuiltIn):
            faults = faults or codex_socket.check(agent, proxy, prompter, environment(agent, proxy), AGENT_SECONDS)
        return faults


def main():
    parser = argparse.ArgumentParser(prog="scripts/test-agents.sh", description=__doc__.partition("\n")[0])
    parser.add_argument("agents", nargs="*", metavar="AGENT", help=f"of {', '.join(NAMES)}; default: the first five")
    parser.add_argument("--kind", choices=scripted.KINDS, default="hybrid", help="the kind of scripted model")
    parser.add_argument("--drift", metavar="RULE", action="append", default=[], help="the name of a ready drift rule")
    parser.add_argument("--next-day", action="store_true", help="resume on a later date")
    parser.add_argument("--overflow", action="store_true", help="refuse one turn as too long for the context")
    parser.add_argument("--kill", action="store_true", help="kill the engine in the middle of three replies")
    parser.add_argument("--keep", type=Path, help="a new folder for the logs and the requests")
    options = parser.parse_args()
    if unknown := set(options.agents) - set(NAMES):
        parser.error(f"unknown agent: {', '.join(unknown)}")
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} exists already")
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        parser.error("agents run only where loopback is the sole network interface")

    failed = False
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.agents or ["aider", *USUAL]:
            print(name, flush=True)
            for fault in run(name, (options.keep or Path(scratch)).resolve() / name, options):
                print(f"  FAILED: {fault}")
                failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
