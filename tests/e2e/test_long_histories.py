"""Long histories: those known by their bytes, those that are rewritten, and those that an open stream lets go."""

import json

import pytest

from tests.helpers import web
from tests.helpers.edge import CHAT, Gate, ask, code
from tests.helpers.stand_in import StandIn, chunk


def history(count, ending=""):
    roles = ("user", "assistant")
    return [{"role": roles[at % 2], "content": f"{at} café " * 300 + "." + ending * (at % 2)} for at in range(count)]


@pytest.fixture
def worker(lab):
    return lab.adopt(StandIn())


@pytest.mark.parametrize(
    ("path", "member"), [(CHAT, "messages"), ("/v1/messages", "messages"), ("/v1/responses", "input")]
)
def test_an_edit_of_one_letter_anywhere_in_a_known_history_reaches_the_worker(lab, worker, path, member):
    proxy = lab.before([worker])
    for edited in (None, None, 20, 0, 11, None, 38):
        messages = history(39)
        if edited is not None:
            messages[edited]["content"] = messages[edited]["content"].replace("f", "g", 1)
        proxy.request(path, {"model": "m", "max_tokens": 9, member: messages}).ok()
        assert worker.calls[-1].body["messages"] == messages


def test_a_history_of_hundreds_of_drifted_replies_is_served_as_it_first_was(lab, worker):
    proxy = lab.before([worker])
    first = history(601, "\n")
    for messages in (first, history(601), history(601)):
        proxy.chat(ask(messages=messages)).ok()
        assert worker.calls[-1].body["messages"] == first


def test_no_byte_of_an_earlier_body_shows_in_a_later_one(lab, worker):
    proxy = lab.before([worker])
    for letter, size in zip("abcdef", (300_000, 200_000, 290_000, 310_000, 70_000, 69_000), strict=True):
        proxy.chat(ask(letter * size)).ok()
        assert worker.calls[-1].body["messages"] == ask(letter * size)["messages"]


def test_a_stream_gives_its_share_of_the_budget_back_at_its_first_output(lab):
    gate = Gate()
    proxy = lab.before([lab.adopt(StandIn(gate))], limits={"body": 100_000, "buffered_bodies": 100_000})
    stream = gate.hold(proxy, stream=True, user="x" * 60_000)
    web.until(lambda: proxy.chat(ask("x" * 60_000)).status == 200, "the stream's share")
    waiting = gate.hold(proxy, user="x" * 60_000)
    assert code(proxy.chat(ask("x" * 60_000))) == (503, "out_of_buffers")
    assert " After." in gate.finish(stream).ok().text
    web.finish(waiting).ok()


def test_a_streamed_call_is_recorded_with_the_defaults_of_its_tool(lab):
    pieces = ('{"path"', ': "a"', ', "deep"', ": false}")

    def call_in_pieces(call):
        call.open_stream()
        call.send_event(chunk({"tool_calls": [{"index": 0, "id": "c1", "function": {"name": "read"}}]}))
        for piece in pieces:
            call.send_event(chunk({"tool_calls": [{"index": 0, "function": {"arguments": piece}}]}))
        call.end_stream()

    worker = lab.adopt(StandIn(call_in_pieces))
    proxy = lab.before([worker])
    parameters = {"type": "object", "properties": {"path": {}, "deep": {"default": False}}}
    body = ask(stream=True, tools=[{"type": "function", "function": {"name": "read", "parameters": parameters}}])
    proxy.chat(body).ok()
    replayed = {"id": "c1", "type": "function", "function": {"name": "read", "arguments": json.dumps({"path": "a"})}}
    body["messages"] += [
        {"role": "assistant", "tool_calls": [replayed]},
        {"role": "tool", "tool_call_id": "c1", "content": "Done."},
    ]
    assert proxy.chat(body).ok().headers["X-Warmline-Cache"] == "live"
    assert worker.calls[-1].body["messages"][1]["tool_calls"][0]["function"]["arguments"] == "".join(pieces)
