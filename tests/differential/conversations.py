"""Clients that hold random conversations. Each makes a request with `ask`, and is told the reply with `hear`."""

import copy
import itertools
import string
from dataclasses import dataclass, field

from tests.differential.allowed import KnownLoss
from tests.differential.dialects import CHAT, COMPLETIONS, MESSAGES, RESPONSES
from tests.differential.prompts import ModelReply, landmarked
from tests.differential.replies import parsed_arguments
from tests.differential.scripting import STOP_WORD, TOOLS, call, tool
from tests.models.scripted import FINAL_ANSWER

# What templates and JSON are known to strip, escape or encode.
ODD_TEXTS = ('"quoted"', "back\\slash", "two\n\nlines", "na\u00efve \U0001f600", "a < b & c", "{{ x }}", "tab\there")
OPTIONS = (
    {},
    {"chat_template_kwargs": {"enable_thinking": False}},
    {"chat_template_kwargs": {"enable_thinking": True}},
    {"reasoning_effort": "low"},
    {"reasoning_effort": "high"},
    {"reasoning_format": "none"},
)


def is_batch(body):
    prompt = body.get("prompt")
    return isinstance(prompt, list) and len(prompt) > 1 and isinstance(prompt[0], str)


@dataclass
class Request:
    path: str
    body: dict  # a chat request, unless the path is that of completions
    move: str = ""  # what the client did since its last request
    replies: list = field(default_factory=list)  # the model's own that the history holds unedited
    unabridged: list | None = None  # the messages with those replies as the model gave them
    stored_messages: int = 0  # how many of them the last Response stands for, if the client refers to that
    known_loss: KnownLoss | None = None

    @property
    def results(self):
        return self.body.get("n", 1) * (len(self.body["prompt"]) if is_batch(self.body) else 1)


@dataclass
class Entry:
    message: dict
    reply: ModelReply | None = None


class Client:
    def __init__(self, rng):
        self.rng = rng
        self.last = {}

    def chance(self, probability):
        return self.rng.random() < probability

    def words(self, count):
        words = ["".join(self.rng.choices(string.ascii_lowercase, k=self.rng.randint(3, 8))) for _ in range(count)]
        if self.chance(0.3):
            words.insert(0, self.rng.choice(ODD_TEXTS))
        return " ".join(words)

    def sampling(self, is_native):
        """Fields that hold for one turn. Only the engine's own routes take the last few."""
        fields = {"model": "m", "temperature": 0, "max_tokens": self.rng.randint(2, 6) if self.chance(0.1) else 80}
        fields |= {"stream": True} if self.chance(0.5) else {}
        fields |= {"stop": [STOP_WORD]} if self.chance(0.1) else {}
        fields |= {"cache_prompt": False} if self.chance(0.04) else {}
        if is_native:
            fields |= {"n": 2} if self.chance(0.12) else {}
            fields |= {"stream_options": {"include_usage": True}} if "stream" in fields and self.chance(0.5) else {}
        return fields


class Completer(Client):
    """Asks for completions of a text that mostly grows."""

    def __init__(self, rng, tokenize):
        super().__init__(rng)
        self.tokenize, self.text = tokenize, self.words(40)

    def ask(self):
        move = self.rng.choice(("extend", "extend", "cut back"))
        self.text = (self.text if move == "extend" else self.text[:-60]) + f" {self.words(12)}\n"
        ids = self.tokenize(self.text)
        shapes = (self.text, self.text, [self.text], [self.text, self.words(10)], ids, [ids])
        body = self.sampling(is_native=True) | {"prompt": self.rng.choice(shapes)}
        body |= {"logprobs": 2} if self.chance(0.3) else {}
        request = Request(COMPLETIONS, body, move)
        if request.results > 2:  # /slots shows one prompt for each slot
            del body["n"]
        if is_batch(body) or is_batch(self.last):
            request.known_loss = KnownLoss.BATCH
        elif move == "cut back":
            request.known_loss = KnownLoss.DEPARTURE
        self.last = body
        return request


class Chatter(Client):
    """An `eager` client keeps the model calling tools, and never disturbs the history.

    It starts with calls of its own. A template that numbers results by their ids needs them, since a scripted model
    that says its calls' ids always says the same.
    """

    def __init__(self, rng, speech, eager=False):
        super().__init__(rng)
        self.speech, self.eager = speech, eager
        self.path = rng.choice((CHAT, CHAT, MESSAGES, RESPONSES))
        self.tools = TOOLS if eager or self.chance(0.6) else []
        self.options = rng.choice(OPTIONS) if not eager and self.chance(0.4) else {}
        self.drops_reasoning, self.trims = self.chance(0.5), self.chance(0.5)
        self.chains = self.path == RESPONSES and self.chance(0.4)
        if self.chains:
            self.drops_reasoning = self.trims = False
        self.numbers = itertools.count(1)
        self.history = [self.entry("system")] if self.chance(0.7) else []
        self.history.append(self.entry("user"))
        self.heard = []
        self.prefill = None
        self.is_answered = False
        if eager or self.chance(0.4):
            self.write_reply()
            self.follow()

    def entry(self, role, **members):
        text = landmarked(next(self.numbers), self.words(self.rng.randint(3, 9)))
        padded = self.rng.choice((f" {text}", f"{text}\n")) if self.chance(0.15) else text
        return Entry({"role": role, "content": padded} | members)

    def write_reply(self):
        """As in a history that was begun with another model, or that holds examples."""
        message = {"role": "assistant", "content": f"Mine: {self.words(3)}."}
        if not self.eager and self.chance(0.3):
            message["reasoning_content"] = f"I think {self.words(3)}."
        if self.tools and self.speech.has_calls and (self.eager or self.chance(0.6)):
            numbers = [next(self.numbers) for _ in range(self.rng.randint(1, 2))]
            message |= {"content": "", "tool_calls": [call("scan", 900 + n, f"own{n:06}") for n in numbers]}
        self.history.append(Entry(message))

    def follow(self):
        calls = self.history[-1].message.get("tool_calls", ())
        self.history += [self.entry("tool", tool_call_id=made["id"]) for made in calls] or [self.entry("user")]

    def edit(self, role):
        """Makes the smallest of changes to a message. The replies after it are then no longer the model's own."""
        places = [
            at
            for at, entry in enumerate(self.history)
            if (entry.message["role"] == "assistant") == (role == "assistant")
        ]
        at = self.rng.choice([at for at in places if " " in self.history[at].message["content"].strip()] or [0])
        message = self.history[at].message
        head, _, tail = message["content"].rstrip().rpartition(" ")
        self.history[at] = Entry(message | {"content": head + self.rng.choice(("  ", "s ")) + tail})
        self.history[at:] = [Entry(entry.message) for entry in self.history[at:]]

    def move(self):
        """Goes on from a reply."""
        moves = {"go on": 12, "regenerate": 1, "edit": 2, "edit a reply": 1, "go back": 1}
        moves |= {"write a reply": 2, "change options": 2, "change tools": bool(self.tools) / 2, "interrupt": 1}
        moves |= {"add system text": self.speech.takes_late_system, "continue": self.path == CHAT}
        moves |= {"replace the last message": 1}
        move = "go on" if self.eager else self.rng.choices(list(moves), list(moves.values()))[0]
        last = self.history[-1].message
        if move == "replace the last message":
            self.history.pop()
            self.history[-1] = self.entry(**{k: v for k, v in self.history[-1].message.items() if k != "content"})
        elif move == "continue" and "tool_calls" not in last:
            self.prefill = self.history.pop().message
        elif move in ("regenerate", "go back"):
            replies = [at for at, entry in enumerate(self.history) if entry.message["role"] == "assistant"]
            del self.history[replies[-1] if move == "regenerate" else self.rng.choice(replies) :]
        else:
            self.follow()
        if move in ("edit", "edit a reply"):
            self.edit("user" if move == "edit" else "assistant")
        elif move == "write a reply":
            self.write_reply()
            self.follow()
        elif move == "change options":
            self.options = self.rng.choice([options for options in OPTIONS if options != self.options])
        elif move == "change tools":
            self.tools = [*TOOLS, tool("list", f"Lists {next(self.numbers)}.")]
        elif move == "interrupt" and "tool_calls" in last:
            self.history.append(self.entry("user"))
        elif move == "add system text" and "tool_calls" not in last:
            self.history.insert(-1, self.entry("system"))
        return move

    def fields(self):
        fields = self.sampling(is_native=self.path == CHAT) | self.options
        wants_call = self.tools and self.chance(0.85 if self.eager else 0.5)
        if self.tools:
            fields["tools"] = self.tools
            if self.chance(0.12):
                fields["tool_choice"] = self.rng.choice(("auto", "required" if wants_call else "none"))
        if not self.eager and self.chance(0.04):
            fields["thinking_budget_tokens"] = 1
        if not wants_call:
            fields |= FINAL_ANSWER
        if self.path == CHAT and self.chance(0.08 if self.tools and "stream" in fields else 0.5):
            fields |= {"logprobs": True, "top_logprobs": 2}
        return fields

    def ask(self):
        self.prefill = None
        known = [entry.message for entry in self.history] if self.is_answered else []
        move = self.move() if self.is_answered else "ask again" if self.last else "open"
        self.is_answered = False
        body = self.fields()
        if self.prefill:
            body |= {"continue_final_message": True, "add_generation_prompt": False}
        elif self.path != RESPONSES and not self.eager and self.chance(0.12):
            self.prefill = {"role": "assistant", "content": self.rng.choice(("Well,", "To sum up: "))}
        final = [self.prefill] if self.prefill else []
        body["messages"] = [entry.message for entry in self.history] + final
        # A reply that was sampled twice may stand as either.
        kept = [entry.reply for entry in self.history if entry.reply]
        replies = [reply for reply in self.heard if any(map(reply.reads_as, kept))]
        request = Request(self.path, copy.deepcopy(body), move, replies)
        request.unabridged = [entry.reply.message if entry.reply else entry.message for entry in self.history] + final
        if self.chains and known == body["messages"][: len(known)] == request.unabridged[: len(known)]:
            request.stored_messages = len(known)
        if move in ("regenerate", "ask again", "edit", "edit a reply", "go back"):
            request.known_loss = KnownLoss.DEPARTURE
        elif self.heard and self.heard[-1].sampled is None:
            request.known_loss = KnownLoss.CUT_REPLY
        self.last = body
        return request

    def hear(self, reply):
        """A client drops a reply that is empty or has a broken call, and asks again."""
        message = reply.message
        if self.prefill and (self.path != CHAT or "stream" in self.last):  # these hold only the continuation
            for name in self.prefill.keys() - {"role"}:
                message[name] = self.prefill[name] + message.get(name, "")
        calls = message.get("tool_calls", ())
        is_broken = any("limit" not in (parsed_arguments(made) or ()) for made in calls)
        if is_broken or not (message["content"].strip() or calls):
            return
        kept = {
            name: value for name, value in message.items() if name != "reasoning_content" or not self.drops_reasoning
        }
        if self.trims or not kept["content"].strip():
            kept["content"] = kept["content"].strip()
        self.history.append(Entry(kept, reply))
        self.heard.append(reply)
        self.is_answered = True
