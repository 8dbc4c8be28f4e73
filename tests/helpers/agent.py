"""A client that holds a tool loop with a scripted model, and what a cold engine makes of its prompts."""

import copy
import random
import string
from dataclasses import dataclass

from tests.helpers.web import Answer
from tests.models.script import THOUGHTS, WORDS, chatml

# The template's tokens around a new message and before the reply, and one to clear a slot.
FRAMING = 32


def filler(size, seed):
    """Text of `size` tokens: the scripted models read a byte as one."""
    rng = random.Random(f"filler {seed}")
    return "".join(" " if at % 8 == 5 and at < size - 1 else rng.choice(string.ascii_lowercase) for at in range(size))


def tool(name):
    fields = {"path": {"type": "string"}, "limit": {"type": "integer"}}
    schema = {"type": "object", "properties": fields, "required": ["path"]}
    return {"type": "function", "function": {"name": name, "description": f"Does a {name}.", "parameters": schema}}


def assemble(events):
    message = {"role": "assistant", "content": "", "reasoning_content": ""}
    calls = {}
    for delta in (choice["delta"] for event in events for choice in event["choices"]):
        message["content"] += delta.get("content") or ""
        message["reasoning_content"] += delta.get("reasoning_content") or ""
        for part in delta.get("tool_calls", ()):
            if part["index"] in calls:
                calls[part["index"]]["function"]["arguments"] += part["function"].get("arguments", "")
            else:
                calls[part["index"]] = {key: part[key] for key in ("id", "type", "function")}
                part["function"].setdefault("arguments", "")
    return message | ({"tool_calls": list(calls.values())} if calls else {})


def forgetful(body):
    """Replays as many agents do: without reasoning, and trimmed."""
    for message in body["messages"]:
        if message["role"] == "assistant":
            message.pop("reasoning_content", None)
            message["content"] = message["content"].strip()


def signature(tokens):
    """The runner-up's logprob at each of a reply's first tokens. It depends on all that the model has read."""
    return [token["top_logprobs"][1]["logprob"] for token in tokens[:40]]


def is_same_state(a, b):
    return sum(abs(x - y) for x, y in zip(a, b, strict=True)) < 0.001 * len(a)


@dataclass
class Turn:
    answer: Answer
    message: dict
    new: int  # tokens of the message that it added
    prefilled: int  # by the engines' own count, with the idle work that followed

    @property
    def cache(self):
        return self.answer.headers["X-Warmline-Cache"]

    @property
    def miss(self):
        return self.answer.headers["X-Warmline-Miss"]

    @property
    def worker(self):
        return self.answer.headers["X-Warmline-Worker"]

    @property
    def cached(self):
        return self.answer.json()["usage"]["prompt_tokens_details"]["cached_tokens"]

    @property
    def waited_for(self):
        return self.answer.json()["usage"]["prompt_tokens"] - self.cached

    @property
    def state(self):
        return signature(self.answer.json()["choices"][0]["logprobs"]["content"])

    @property
    def is_warm(self):
        return self.prefilled <= self.new + FRAMING


class Agent:
    def __init__(self, name, size=700, *, system=None, replay=forgetful, tools=("read", "search"), step=100):
        self.name, self.replay, self.step = name, replay, step
        self.tools = [tool(name) for name in tools]
        self.messages = [
            {"role": "system", "content": system or filler(80, f"{name} system")},
            {"role": "user", "content": filler(size, name)},
        ]

    def body(self, **fields):
        body = {"model": "m", "temperature": 0, "max_tokens": 120, "messages": self.messages}
        body = copy.deepcopy(body | ({"tools": self.tools} if self.tools else {}))
        if self.replay:
            self.replay(body)
        return body | fields

    def hear(self, message, then=None):
        call = message.get("tool_calls", [None])[0]
        speaker = {"role": "tool", "tool_call_id": call["id"]} if call else {"role": "user"}
        self.messages += [message, speaker | {"content": then or filler(self.step, (self.name, len(self.messages)))}]

    def turn(self, proxy, *, stream=False, then=None, headers=None, **fields):
        """Sends the history, and adds the reply and a result or a question to it."""
        new, before = len(str(self.messages[-1]["content"]).encode()), proxy.prefilled()
        mode = {"stream": True} if stream else {"logprobs": True, "top_logprobs": 2}
        answer = proxy.chat(self.body(**mode | fields), headers).ok()
        message = assemble(answer.events()) if stream else answer.json()["choices"][0]["message"]
        self.hear(message, then)
        return Turn(answer, message, new, proxy.prefilled() - before)

    def plain_state(self, engine, **fields):
        """Of the next request, sent straight to a cold engine."""
        body = self.body(logprobs=True, top_logprobs=2, cache_prompt=False, **fields)
        return signature(engine.request("/v1/chat/completions", body).ok().json()["choices"][0]["logprobs"]["content"])

    def sampled_prompt(self, engine):
        """The next prompt with every reply as the script has it."""
        opening = {"messages": self.messages[:2]} | ({"tools": self.tools} if self.tools else {})
        prompt = engine.request("/apply-template", opening).ok().json()["prompt"]
        for message in self.messages[2:]:
            if message["role"] == "assistant":
                call = chatml().call if message.get("tool_calls") else ()
                prompt += "".join(("<think>", *THOUGHTS, "</think>", *WORDS, *call, "<|im_end|>\n"))
            else:
                wrapper = "<tool_response>\n{}\n</tool_response>" if message["role"] == "tool" else "{}"
                prompt += f"<|im_start|>user\n{wrapper.format(message['content'])}<|im_end|>\n<|im_start|>assistant\n"
        return prompt

    def sampled_state(self, engine):
        body = {"prompt": self.sampled_prompt(engine), "n_predict": 40, "n_probs": 2, "temperature": 0}
        return signature(
            engine.request("/completion", body | {"cache_prompt": False}).json()["completion_probabilities"]
        )
