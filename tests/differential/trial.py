"""Holds seeded conversations with one chat template."""

import http.client
import random
from dataclasses import dataclass

from tests.differential.conversations import Chatter, Completer
from tests.differential.dialects import CHAT
from tests.differential.judge import Judge, Tally
from tests.differential.scripting import BLANK, TOOLS, Manner, speech_for
from tests.differential.sides import SLOTS, Alone, Proxied
from tests.helpers import web


@dataclass(frozen=True)
class Plan:
    live: int = 3  # chats under `continuation: live`, of which the first is a tool loop
    faithful: int = 1  # the same under `faithful`
    completions: int = 1  # series of requests to /v1/completions
    turns: int = 5


class UnloadableTemplateError(Exception):
    pass


def parses_calls(lab, model):
    engine = lab.engine(model)
    body = {"messages": [{"role": "user", "content": "Go."}], "tools": TOOLS, "temperature": 0, "max_tokens": 80}
    try:
        answer = engine.request(CHAT, body)
    except (ConnectionError, http.client.HTTPException):
        return False
    finally:
        engine.kill()
    return answer.status == 200 and "tool_calls" in answer.json()["choices"][0]["message"]


def script_model(lab, template, rng):
    """A parser may need each marker as a token of its own, and a scripted model can say that token only once.

    So if the engine parses no calls from a random manner, the model gets ever plainer ones, and at last makes none.
    """
    blank = lab.models("attention", template=template, script=BLANK)
    try:
        renderer = lab.engine(blank, context=512, args=["--no-prefill-assistant"])
    except AssertionError as error:
        raise UnloadableTemplateError(str(error)) from error
    chosen = Manner(calls=rng.choice((1, 1, 2)), aside=rng.random() < 0.3, compact=rng.random() < 0.3)
    kind, retokenizes = rng.choice(("attention", "attention", "hybrid")), rng.random() < 0.7
    for manner in (chosen, Manner(), Manner(thinks=False), Manner(calls=0)):
        speech = speech_for(renderer, manner)
        model = lab.models(kind, template=template, script=speech.script, retokenizes=retokenizes, joins_letters=True)
        if not speech.has_calls or parses_calls(lab, model):
            break
    renderer.kill()
    return speech, model, kind


def converse(judge, client, turns):
    """False if warmline or its engine ended."""
    try:
        for _ in range(turns):
            findings = len(judge.tally.findings)
            if reply := judge.turn(client.ask()):
                client.hear(reply)
            if any(finding.kind.startswith("prompt") for finding in judge.tally.findings[findings:]):
                break  # later turns would only repeat it
    except (ConnectionError, http.client.HTTPException):
        ended = wait_for_an_end(judge)
        if ended is not judge.alone.engine:
            judge.find("crash", None, ended.log[-600:])
            return False
        judge.count("not compared: the engine alone ended")
        ended.start()
    return True


def wait_for_an_end(judge):
    services = (judge.alone.engine, judge.proxied.engine, judge.proxied.proxy)
    return web.until(lambda: next((service for service in services if not service.alive), None), "a process to end")


def run(lab, template, seed, plan, rewrite=lambda body: body):
    """The same template, seed and plan give the same requests. `rewrite` changes what warmline sends its engine."""
    tally = Tally()
    speech, model, kind = script_model(lab, template, random.Random(f"{seed} {template}"))
    alone, engine = Alone(lab.engine(model, slots=SLOTS)), lab.engine(model, slots=SLOTS)
    for continuation, chats, series in (("live", plan.live, plan.completions), ("faithful", plan.faithful, 0)):
        if not chats + series:
            continue
        proxied = Proxied(lab, engine, continuation, rewrite)
        for number in range(chats + series):
            rng = random.Random(f"{seed} {template} {continuation} {number}")
            client = Chatter(rng, speech, eager=number == 0) if number < chats else Completer(rng, alone.tokenize)
            name = f"{kind} model, {continuation} conversation {number + 1}"
            judge = Judge(alone, proxied, speech, continuation == "live", tally, name)
            if not converse(judge, client, plan.turns):
                return tally
        proxied.proxy.stop()
    return tally
