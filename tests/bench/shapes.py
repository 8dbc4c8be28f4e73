"""The requests that benchmarks send. Each is a template, in which the sender puts a new number in place of SERIAL."""

import functools
import json
import random
import string
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

SERIAL = "@" * 12

Messages = list[dict[str, Any]]


@dataclass
class Shape:
    templates: list[bytes]  # sent in rotation
    first_served: bytes | None = None  # the spelling that the templates have drifted from
    most_per_round: int = 10**9


@functools.cache
def corpus() -> str:
    """One word in six begins a line, so that its JSON has an escape every 32 bytes or so, as source code does."""
    rng = random.Random(1)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 7))) for _ in range(6000)]
    return "".join(rng.choices([("\n" if at % 6 == 0 else " ") + word for at, word in enumerate(words)], k=400_000))


def text(rng: random.Random, size: int) -> str:
    start = rng.randrange(len(corpus()) - size)
    return f"A{corpus()[start : start + size - 2]}."


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def template(history: Messages, **fields: object) -> bytes:
    """The history, with a last message that is new each time."""
    messages = [*history, {"role": "user", "content": f"Go on with step {SERIAL}."}]
    return compact({"model": "m", "messages": messages, **fields}).encode()


def numbered(body: bytes, serial: int) -> bytes:
    return body.replace(SERIAL.encode(), b"%0*d" % (len(SERIAL), serial))


def rendering(prompt: bytes) -> bytes:
    """An answer of vLLM's render route, with a token for every four bytes."""
    words = memoryview(prompt[: len(prompt) // 4 * 4]).cast("I")
    return compact({"token_ids": [word % 99_991 for word in words]}).encode()


def chat(count: int, size: int, seed: int = 0, opening: str = "") -> Messages:
    rng = random.Random(seed)
    return [{"role": ("user", "assistant")[at % 2], "content": opening + text(rng, size)} for at in range(count)]


def tool_loop(drifted: bool = False) -> bytes:
    """A drifted one has its replies trimmed, its arguments serialized anew and its call ids rewritten."""
    rng = random.Random(0)
    schema = {"type": "object", "properties": {"path": {"type": "string"}, "line": {"type": "integer"}}}
    functions = [{"name": f"tool{at}", "description": text(rng, 400), "parameters": schema} for at in range(12)]
    history: Messages = [{"role": "system", "content": text(rng, 8000)}, {"role": "user", "content": text(rng, 500)}]
    for at in range(100):
        arguments = {"path": f"src/file{at}.cpp", "line": rng.randrange(999)}
        spelled = compact(dict(sorted(arguments.items()))) if drifted else json.dumps(arguments)
        name = f"call{at}" if drifted else f"call_{at}"
        call = {"id": name, "type": "function", "function": {"name": f"tool{at % 12}", "arguments": spelled}}
        said = text(rng, 200) + ("" if drifted else "\n")
        history.append({"role": "assistant", "content": said, "tool_calls": [call]})
        history.append({"role": "tool", "tool_call_id": name, "content": text(rng, 3400)})
    return template(history, tools=[{"type": "function", "function": function} for function in functions])


def trimmed_replies() -> Shape:
    replayed = chat(200, 2000)
    sampled = [said | {"content": said["content"] + "\n"} if said["role"] == "assistant" else said for said in replayed]
    return Shape([template(replayed)], template(sampled))


SHAPES: dict[str, Callable[[], Shape]] = {
    "turn": lambda: Shape([template(chat(200, 2000))]),
    "small": lambda: Shape([template(chat(4, 500))]),
    "tools": lambda: Shape([tool_loop()]),
    "many": lambda: Shape([template(chat(200, 2000, seed)) for seed in range(100)]),
    # A round must fit warmline's write buffer, or it would store less on a slow disk, and look cheaper.
    "new": lambda: Shape([template(chat(200, 2000 - len(SERIAL), opening=SERIAL))], most_per_round=400),
    "drift": trimmed_replies,
    "tool-drift": lambda: Shape([tool_loop(drifted=True)], tool_loop()),
}
