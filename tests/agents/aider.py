"""aider calls no tools, but ends each request with a reminder that it takes out of the next one."""

import itertools
import json
import subprocess

from tests.agents.agents import CONTEXT, KEY, TIMEOUT_SECONDS
from tests.helpers.agent import filler
from tests.helpers.lab import CACHE

QUESTIONS = [filler(900, number) for number in range(6)]
CHECKPOINT = 516
QUIET = ("analytics", "check-update", "show-release-notes", "show-model-warnings", "git", "pretty", "fancy-input")


def converse(home, project, proxy, seconds):
    """Returns what is wrong."""
    limits = {"max_input_tokens": CONTEXT, "max_output_tokens": 8192, "litellm_provider": "openai", "mode": "chat"}
    (home / ".aider.model.metadata.json").write_text(json.dumps({"openai/m": limits}))
    env = {"HOME": home, "PATH": "/usr/bin:/bin", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    env |= {"OPENAI_API_BASE": f"{proxy.url}/v1", "OPENAI_API_KEY": KEY}
    program = CACHE.expanduser() / "aider" / "bin" / "aider"
    recipe = ["--model", "openai/m", "--timeout", str(TIMEOUT_SECONDS)]
    done = subprocess.run(
        [program, *recipe, "--edit-format", "diff", *(f"--no-{name}" for name in QUIET), "note.txt"],
        cwd=project,
        env=env,
        input="\n".join([*QUESTIONS, "/exit\n"]),
        capture_output=True,
        text=True,
        timeout=seconds,
    )
    (home / "round-0.log").write_text(done.stdout + done.stderr)
    return [] if done.returncode == 0 else [f"it exited with {done.returncode}:\n{(done.stdout + done.stderr)[-2000:]}"]


def report(engine, turns):
    """Prints the turns beside the least that they could prefill, and returns what is wrong with them."""
    if len(turns) != len(QUESTIONS):
        return [f"it took {len(turns)} turns, not {len(QUESTIONS)}"]

    def tokens(turn):
        text = engine.request("/apply-template", turn.request).ok().json()["prompt"]
        return engine.request("/tokenize", {"content": text}).ok().json()["tokens"]

    faults = []
    print("  turn   prompt    least  prefilled")
    print(f"  {1:4} {turns[0].prompt:8} {turns[0].prompt:8} {turns[0].prefilled:10}")
    for number, (before, turn) in enumerate(itertools.pairwise(turns), 2):
        pairs = zip(tokens(before), tokens(turn), strict=False)
        least = turn.prompt - len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
        print(f"  {number:4} {turn.prompt:8} {least:8} {turn.prefilled:10}")
        if number > 2 and turn.prefilled > least + CHECKPOINT:  # the second turn shows where it edits
            faults.append(f"turn {number} prefilled {turn.prefilled} tokens, where {least} would do")
    return faults
