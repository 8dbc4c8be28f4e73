"""The two ways to an engine that are compared, and what the engine itself shows of a request on each."""

from dataclasses import dataclass

from tests.differential.dialects import CHAT, COMPLETIONS
from tests.helpers.tap import Tap
from tests.helpers.web import Answer

SLOTS = 2


@dataclass
class Observation:
    answer: Answer
    prompts: list  # one for each result, sorted. Empty if the request did not reach the engine
    sampled: list  # in the same order
    prefilled: int  # tokens, from the request's arrival until the engine had answered


def newest_tasks(slots, count):
    newest = sorted(slots, key=lambda slot: slot.get("id_task", -1))[-count:]
    tasks = sorted((slot.get("prompt", ""), slot.get("generated", "")) for slot in newest)
    return [prompt for prompt, _ in tasks], [sampled for _, sampled in tasks]


class Alone:
    def __init__(self, engine):
        self.engine = engine

    def send(self, path, body, results):
        before = self.engine.prefilled()
        answer = self.engine.request(path, body)
        return Observation(answer, *newest_tasks(self.engine.slots(), results), self.engine.prefilled() - before)

    def render(self, body):
        answer = self.engine.request("/apply-template", body)
        return answer.json()["prompt"] if answer.status == 200 else ""

    def tokenize(self, text):
        return self.engine.request("/tokenize", {"content": text, "parse_special": True}).ok().json()["tokens"]


class Proxied:
    """A tap reads the slots as soon as the engine has answered, before warmline's idle work can change them."""

    def __init__(self, lab, engine, continuation, rewrite=lambda body: body):
        self.engine, self.seen = engine, None
        self.tap = lab.adopt(Tap(engine, self.look, rewrite))
        self.proxy = lab.before([self.tap], {"continuation": continuation})

    def look(self, path):
        if path in (CHAT, COMPLETIONS):
            self.seen = self.engine.slots(), self.engine.prefilled()

    def send(self, path, body, results):
        self.proxy.settle()
        self.seen, before = None, self.engine.prefilled()
        answer = self.proxy.request(path, body)
        slots, after = self.seen or ([], before)
        return Observation(answer, *newest_tasks(slots, results), after - before)
