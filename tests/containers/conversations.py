"""Agents that talk to a scripted model through a deployment. They never retry, and record every turn."""

import http.client
import json
import threading
import time
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from tests.helpers import web
from tests.helpers.agent import FRAMING, Agent, signature
from tests.models.script import WORDS

ANSWER = "".join(WORDS).strip()


@dataclass
class Turn:
    agent: str
    number: int  # of answered turns before this one
    began: float  # by time.monotonic
    status: int = 0  # 0 if no response came
    answer: str = field(default="", repr=False)
    error: str = ""
    prompt: int = 0
    cached: int = 0
    new: int = 0  # tokens of the message that it added
    worker: str | None = None
    cache: str | None = None
    miss: str | None = None
    state: list | None = field(default=None, repr=False)  # if logprobs were asked for; see Agent.sampled_state

    @property
    def is_right(self):
        return self.status == 200 and self.answer.strip() == ANSWER

    @property
    def is_warm(self):
        return self.status == 200 and self.prompt - self.cached <= self.new + FRAMING


class Conversation:
    """`fields` go into each request. `agent` are the arguments of Agent, such as `size` and `step`."""

    def __init__(self, name, url, key=None, fields=None, **agent):
        self.agent = Agent(name, **agent)
        self.url, self.fields = urlsplit(url), fields or {}
        self.headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})
        self.turns = []

    def send(self):
        connection = http.client.HTTPConnection(self.url.netloc, timeout=300)
        connection.request("POST", "/v1/chat/completions", json.dumps(self.agent.body(**self.fields)), self.headers)
        return web.finish(connection)

    def turn(self):
        """A turn that fails adds nothing to the history, so the next one sends the same."""
        answered = sum(turn.status == 200 for turn in self.turns)
        turn = Turn(self.agent.name, answered, time.monotonic(), new=len(self.agent.messages[-1]["content"]))
        try:
            answer = self.send()
        except (OSError, http.client.HTTPException) as error:
            turn.error = repr(error)
        else:
            self.record(turn, answer)
        self.turns.append(turn)
        return turn

    def record(self, turn, answer):
        turn.status = answer.status
        turn.worker, turn.cache, turn.miss = (answer.headers[f"X-Warmline-{h}"] for h in ("Worker", "Cache", "Miss"))
        if answer.status != 200:
            turn.error = answer.text[:300]
            return
        choice, usage = answer.json()["choices"][0], answer.json()["usage"]
        message = choice["message"]
        turn.state = signature(choice["logprobs"]["content"]) if choice.get("logprobs") else None
        turn.answer, turn.prompt = message["content"] or "", usage["prompt_tokens"]
        turn.cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0)
        self.agent.hear(message)


class Traffic:
    """Inside `with`, each conversation takes turns in a thread of its own, with `pause` seconds between them."""

    def __init__(self, conversations, pause=2):
        self.conversations, self.pause = conversations, pause
        self.began, self.over = time.monotonic(), threading.Event()
        self.threads = [threading.Thread(target=self.talk, args=(each,), daemon=True) for each in conversations]

    def talk(self, conversation):
        while not self.over.is_set():
            conversation.turn()
            self.over.wait(self.pause)

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self.over.set()
        for thread in self.threads:
            thread.join()

    @property
    def turns(self):
        return [turn for each in self.conversations for turn in each.turns if turn.began >= self.began]

    def await_answers(self, count=1, seconds=300):
        """Waits until every conversation has had so many answers to turns that began from now on."""
        now = time.monotonic()

        def answers(conversation):
            return sum(turn.status == 200 and turn.began >= now for turn in conversation.turns)

        try:
            web.until(lambda: min(map(answers, self.conversations)) >= count, "answers", seconds)
        except TimeoutError as error:
            raise AssertionError([each.turns[-1:] for each in self.conversations]) from error
