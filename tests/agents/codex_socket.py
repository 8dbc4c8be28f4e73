"""What is asked of Codex over WebSocket, beyond a warm tool loop: a warm first turn, no retries and a compaction."""

import json
import subprocess

from tests.models import scripted

# The question for a summary, with its framing.
QUESTION_TOKENS = 500


def check_first_turn(agent, proxy, prompter):
    first = prompter.requests[0]
    lines = map(json.loads, proxy.stdout.read_text().splitlines())
    warmed = next(lines).get("prompt_tokens", 0)
    cached = next(lines)["reported_tokens"]
    print(f"  its warm-up prefilled {warmed} tokens, and the first turn reused {cached} of its {first.prompt}")
    is_warm = cached >= warmed > first.prompt / 2
    return [] if is_warm or not agent.model else ["its first turn was not warm"]


def check_compaction(agent, prompter, env, seconds):
    """Resumes the conversation with a limit that it is over already."""
    last, before = prompter.requests[-1], len(prompter.requests)
    prompter.calls_left = 0
    prompter.ordered.clear()  # the warm-up, if the first turn has left its slot to others
    command = [*agent.command("Go on.", resume=True), "-c", f"model_auto_compact_token_limit={last.prompt - 100}"]
    done = subprocess.run(
        command, cwd=agent.project, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=seconds
    )
    (agent.home / "round-compaction.log").write_text(done.stdout + done.stderr)
    requests = prompter.requests[before:]
    if done.returncode != 0 or scripted.TEXT not in done.stdout or len(requests) != 2:
        return [f"it did not go on through a compaction:\n{(done.stdout + done.stderr)[-2000:]}"]
    summary, after = requests
    print(f"  the summary prefilled {summary.prefilled} of {summary.prompt} tokens")
    print(f"  the turn after it prefilled {after.prefilled} of {after.prompt}")
    faults = [] if summary.prefilled < QUESTION_TOKENS else ["the summary was not written from the cache"]
    if after.prefilled > after.prompt / 2:
        faults.append("the turn after the compaction lost the instructions and tools")
    messages = json.loads(after.request)["messages"]
    is_compacted = scripted.TEXT in str(messages[-1]) and all(message["role"] != "tool" for message in messages)
    return faults + ([] if is_compacted else ["the turn after the compaction did not read the summary"])


def check(agent, proxy, prompter, env, seconds):
    faults = check_first_turn(agent, proxy, prompter) + check_compaction(agent, prompter, env, seconds)
    output = "".join(log.read_text() for log in agent.home.glob("round-*.log")).lower()
    if proxy.metric("errors_total") or "reconnecting" in output or "falling back" in output:
        faults.append("it had to retry")
    return faults
