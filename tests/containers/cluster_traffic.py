"""Conversations as an SDK holds them: on a kept connection, streamed or not, and without retries."""

import http.client
import itertools
import json
import select
from concurrent.futures import ThreadPoolExecutor

from tests.containers.conversations import Conversation
from tests.helpers.agent import Agent, assemble
from tests.helpers.web import Answer

AGENT = {"size": 1500, "step": 20}
LONGEST = 6500  # tokens, after which an agent starts afresh


class Client(Conversation):
    def __init__(self, name, release, model, streams):
        fields = {"model": model} | ({"stream": True, "stream_options": {"include_usage": True}} if streams else {})
        super().__init__(name, f"http://{release.api}", release.secret["API_KEY"], fields, **AGENT)
        self.connection = http.client.HTTPConnection(release.api, timeout=300)

    def send(self):
        connection = self.connection
        if connection.sock and select.select([connection.sock], [], [], 0)[0]:  # the server has closed it
            connection.close()
        try:
            connection.request("POST", "/v1/chat/completions", json.dumps(self.agent.body(**self.fields)), self.headers)
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read().decode())
        except (OSError, http.client.HTTPException):
            connection.close()
            raise

    def record(self, turn, answer):
        if answer.status == 200 and self.fields.get("stream"):
            answer = as_whole(answer)
        turn.number = len(self.agent.messages) // 2 - 1
        super().record(turn, answer)
        if turn.prompt > LONGEST:
            self.agent = Agent(f"{self.agent.name}'", **AGENT)


def as_whole(answer):
    """A stream that does not end well counts as a 502."""
    events = answer.events()
    if not answer.text.rstrip().endswith("[DONE]") or not events[-1].get("usage"):
        return Answer(502, answer.headers, answer.text[-300:])
    whole = {"choices": [{"message": assemble(events)}], "usage": events[-1]["usage"]}
    return Answer(200, answer.headers, json.dumps(whole))


def clients(name, release, model, workers=2):
    """For each worker, a streamed conversation and one that is not. Each has had its first turn."""
    found = {}
    with ThreadPoolExecutor() as pool:
        for batch in range(20):
            tried = [Client(f"{name} {batch} {n}", release, model, streams=n % 2) for n in range(2 * workers)]
            for client, turn in zip(tried, pool.map(Client.turn, tried), strict=True):
                assert turn.is_right, turn
                found.setdefault((turn.worker, "stream" in client.fields), client)
            if len(found) == 2 * workers:
                return list(found.values())
    raise AssertionError(f"new conversations do not reach every worker: {list(found)}")


def history(conversations):
    return [turn for conversation in conversations for turn in conversation.turns]


def uncached(turns, block):
    """Those that did not find their conversation's last prompt in the cache, which keeps whole blocks of tokens."""
    pairs = itertools.pairwise(sorted(turns, key=lambda turn: (turn.agent, turn.began)))
    return [turn for last, turn in pairs if last.agent == turn.agent and turn.cached <= last.prompt - block]


def summary(turns):
    """Checks that all were answered rightly, and says how they went."""
    assert [turn for turn in turns if not turn.is_right] == []
    later = [turn for turn in turns if turn.number]
    reused = sum(turn.cached for turn in later) / sum(turn.prompt for turn in later)
    return f"{len(turns)} turns were right. After the first ones, {reused:.1%} of the prompt tokens were cached."
