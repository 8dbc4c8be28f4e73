"""Kills a real engine at a chosen place in its streamed reply."""

import json
import time

from tests.helpers import web
from tests.helpers.agent import Agent, assemble
from tests.helpers.stand_in import StandIn
from tests.helpers.tap import Pages

CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"


def has_output(event):
    deltas = (choice["delta"] for choice in event.get("choices", ()))
    return any(value for delta in deltas for name, value in delta.items() if name != "role")


class Fuse:
    """Once lit, it lets so many chunks of output pass, and then kills whichever engine is sending them."""

    def __init__(self):
        self.positions, self.killed, self.passed = [], [], 0
        self.killed_at = self.resumed_at = None
        self.blow = lambda engine: engine.kill()

    def light(self, *positions):
        self.positions, self.killed, self.resumed_at = list(positions), [], None

    def before(self, engine):
        worker = StandIn(lambda call: self.relay(engine, call))
        worker.pages = Pages(engine)
        return worker

    def relay(self, engine, call):
        call.hang_up()  # whatever becomes of the engine
        response = web.begin(engine.port, call.path, call.raw).getresponse()
        if "event-stream" not in response.headers["Content-Type"]:
            return call.send_json(response.read(), response.status, Connection="close")
        call.open_stream()
        self.passed = 0
        for data in (line[6:].strip().decode() for line in response if line.startswith(b"data: ")):
            call.send_event(data)
            if data == "[DONE]" or not has_output(json.loads(data)):
                continue
            self.passed += 1
            if self.killed and not self.resumed_at:
                self.resumed_at = time.monotonic()
            if self.positions and self.passed == self.positions[0]:
                self.positions.pop(0)
                self.killed.append(engine)
                self.blow(engine)
                self.killed_at, self.resumed_at = time.monotonic(), None
                return None
        return call.wfile.write(b"0\r\n\r\n")


def request_for(path, body):
    """A chat request of a system and a user message, streamed in one of the three APIs."""
    system, question = (message["content"] for message in body["messages"])
    tools = [tool["function"] for tool in body.get("tools", ())]
    common = {"model": "m", "stream": True, "temperature": 0}
    if path == MESSAGES:
        tools = [{"name": tool["name"], "input_schema": tool["parameters"]} for tool in tools]
        messages = [{"role": "user", "content": question}]
        return common | {"system": system, "messages": messages, "tools": tools, "max_tokens": body["max_tokens"]}
    if path == RESPONSES:
        tools = [{"type": "function"} | tool for tool in tools]
        limit = {"max_output_tokens": body["max_tokens"]}
        return common | limit | {"instructions": system, "input": question, "tools": tools}
    return body | common | {"stream_options": {"include_usage": True}}


def as_heard(path, answer):
    """What a client makes of a stream, without what differs from one request to the next. None if it failed."""
    events = answer.events()
    if any(event.get("error") or event.get("type") == "response.failed" for event in events):
        return None
    if path == CHAT:
        message, usage = assemble(events), events[-1]["usage"]
        calls = [call["function"] for call in message.get("tool_calls", ())]
        ends = [choice["finish_reason"] for event in events for choice in event["choices"] if choice["finish_reason"]]
        ids = [
            part["id"] for event in events for choice in event["choices"] for part in calls_in(choice) if part.get("id")
        ]
        deltas = (choice["delta"] for event in events for choice in event["choices"])
        reasoning = message["reasoning_content"] or "".join(delta.get("reasoning") or "" for delta in deltas)
        return {
            "reply": (reasoning, message["content"], calls, ends),
            "ids": (len({event["id"] for event in events}), len(ids)),
            "usage": (usage["prompt_tokens"], usage["completion_tokens"]),
        }
    outline, texts = [], {}
    for event in events:
        if event["type"].endswith("delta") and event["type"] != "message_delta":
            delta = event["delta"]
            text = delta if path == RESPONSES else "".join(value for name, value in delta.items() if name != "type")
            texts[len(outline)] = texts.get(len(outline), "") + text
        elif event["type"] not in ("ping", "keepalive"):
            outline.append(event["type"])
    usage = events[-1]["response"]["usage"] if path == RESPONSES else events[-2]["usage"]
    prompt = usage["input_tokens"] + usage.get("cache_read_input_tokens", 0)
    return {"reply": (outline, texts), "usage": (prompt, usage["output_tokens"])}


def read_until(response, is_enough):
    text = ""
    while not is_enough(text):
        line = response.readline().decode()
        assert line, f"the stream ended early: {text}"
        text += line
    return text


def long_reply(proxy, tokens, **fields):
    """Begins a reply of so many times "a". Returns a function that hears it to its end."""
    body = Agent("long", tools=()).body(stream=True, max_tokens=tokens, stream_options={"include_usage": True})
    response = web.begin(proxy.port, CHAT, body | {"logit_bias": {"97": 100}} | fields).getresponse()
    text = read_until(response, lambda text: text.count('"a"') >= 5)
    return lambda: as_heard(CHAT, web.Answer(200, response.headers, text + response.read().decode()))


def busy_worker(proxy):
    return next(worker["name"] for worker in proxy.admin("/api/workers").json()["workers"] if worker["requests"])


def calls_in(choice):
    return choice["delta"].get("tool_calls", ())
