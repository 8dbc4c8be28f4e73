"""Checks that input past a limit is refused cheaply under a memory cap, and that cost grows in step with input.

It needs Linux. Usage: python -m tests.stress.limits
"""

import contextlib
import json
import resource
import sys
import tempfile
from pathlib import Path

from tests.helpers.edge import CHAT, Wire, ask, head
from tests.helpers.lab import Lab
from tests.helpers.stand_in import StandIn
from tests.stress import process

MEMORY_CAP = 1 << 30
MAX_GROWTH = 25  # for ten times the input; larger input falls out of the CPU's caches
MIB = 1 << 20


def sized(payload):
    return head(f"Content-Length: {len(payload)}") + payload


def with_extra(value):
    return sized(json.dumps(ask())[:-1].encode() + b', "extra": ' + value + b"}")


def talk(count):
    return [{"role": ("user", "assistant")[at % 2], "content": f"Message {at}"} for at in range(count + 1)]


def chat_calls(count):
    calls = [{"id": f"c{at}", "function": {"name": "read", "arguments": "{}"}} for at in range(count)]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "Done"} for call in reversed(calls)]
    return ask(messages=[*talk(0), {"role": "assistant", "tool_calls": calls}, *results])


def messages_calls(count):
    calls = [{"type": "tool_use", "id": f"c{at}", "name": "read", "input": {}} for at in range(count)]
    results = [{"type": "tool_result", "tool_use_id": call["id"], "content": "Done"} for call in reversed(calls)]
    return ask(messages=[*talk(0), {"role": "assistant", "content": calls}, {"role": "user", "content": results}])


def responses_calls(count):
    calls = [{"type": "function_call", "call_id": f"c{at}", "name": "read", "arguments": "{}"} for at in range(count)]
    results = [{"type": "function_call_output", "call_id": call["call_id"], "output": "Done"} for call in calls]
    return {"input": [*talk(0), *calls, *reversed(results)]}


def tools(count, **fields):
    return [{"name": f"tool{at}"} | fields for at in range(count)]


REFUSED = {
    "1 MiB of headers": (431, lambda: head("X: " + "x" * MIB)),
    "a declared body of 1 TiB": (413, lambda: head(f"Content-Length: {1 << 40}")),
    "33 MiB in chunks": (413, lambda: head("Transfer-Encoding: chunked") + (b"100000\r\n%s\r\n" % bytes(MIB)) * 33),
    "8 million levels": (400, lambda: with_extra(b"[" * (8 * MIB) + b"]" * (8 * MIB))),
    "15 million values": (400, lambda: with_extra(b"[" + b"0," * (15 * MIB) + b"0]")),
    "200,000 messages": (400, lambda: sized(json.dumps(ask(messages=talk(200_000))).encode())),
}

SCALED = {
    "one long text": (CHAT, lambda n: ask("A line of text.\n" * 100 * n)),
    "escapes": (CHAT, lambda n: ask("\u00e9\ud83d" * 100 * n)),
    "unknown fields": (CHAT, lambda n: ask() | {f"field{at}": at for at in range(5 * n)}),
    "messages": (CHAT, lambda n: ask(messages=talk(n))),
    "parallel calls": (CHAT, chat_calls),
    "tools": (CHAT, lambda n: ask(tools=[{"type": "function", "function": tool} for tool in tools(n)])),
    "Messages: messages": ("/v1/messages", lambda n: ask(messages=talk(n))),
    "Messages: parallel calls": ("/v1/messages", messages_calls),
    "Messages: tools": ("/v1/messages", lambda n: ask(tools=tools(n, input_schema={}))),
    "Responses: items": ("/v1/responses", lambda n: {"input": talk(n)}),
    "Responses: parallel calls": ("/v1/responses", responses_calls),
    "Responses: tools": ("/v1/responses", lambda n: {"input": "Hi", "tools": tools(n, type="function")}),
}


def cost(proxy, send, *arguments):
    before = process.cpu_seconds(proxy.process.pid)
    answer = send(*arguments)
    return answer, 1000 * (process.cpu_seconds(proxy.process.pid) - before)


def check_refusals(lab, worker):
    for name, (status, make) in REFUSED.items():
        proxy = lab.before([worker])
        resource.prlimit(proxy.process.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        answer, cpu_ms = cost(proxy, lambda to, data: Wire(to, data).answer(), proxy, make())
        peak = process.memory_mib(proxy.process.pid, "VmHWM")
        print(f"{name:28} {answer.status}, {cpu_ms:6.0f} ms of CPU, peak {peak:4.0f} MiB")
        yield answer.status == status and proxy.chat(ask()).status == 200
        proxy.stop()


def check_scaling(lab, worker):
    proxy = lab.before([worker])
    for name, (path, make) in SCALED.items():
        costs = []
        for size in (1000, 10_000):
            body = json.dumps(make(size)).encode()
            costs.append(
                min(cost(proxy, lambda *request: proxy.request(*request).ok(), path, body)[1] for _ in range(3))
            )
            worker.calls.clear()
        print(
            f"{name:28} {costs[0]:6.1f} ms, and for ten times as much {costs[1]:7.1f} ms: {costs[1] / costs[0]:4.1f}x"
        )
        yield costs[1] <= MAX_GROWTH * costs[0]


def main():
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Lab(Path(folder), None)) as lab:
        worker = lab.adopt(StandIn())
        results = [*check_refusals(lab, worker), *check_scaling(lab, worker)]
    sys.exit(None if all(results) else f"{results.count(False)} checks failed")


if __name__ == "__main__":
    main()
