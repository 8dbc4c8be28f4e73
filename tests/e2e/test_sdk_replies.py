"""Replies that a scripted model cannot give, as the Python SDKs read them under strict validation."""

import contextlib
import json

import anthropic
import openai
import pydantic
import pytest

from tests.e2e.sdks.python import CONVERSATIONS, SCHEMA, TOOL, anthropic_client, openai_client
from tests.helpers.lab import Lab
from tests.helpers.stand_in import USAGE, StandIn, chunk

HELLO = [{"role": "user", "content": "Hello."}]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, models):
    with contextlib.closing(Lab(tmp_path_factory.mktemp("replies"), models)) as lab:
        worker = lab.adopt(StandIn())
        yield lab.before([worker]).url, worker


@pytest.fixture
def url(fleet):
    return fleet[0]


@pytest.fixture
def worker(fleet):
    return fleet[1]


def streaming(*deltas, finish):
    def behave(call):
        call.open_stream()
        for delta in deltas:
            call.send_event(chunk(delta))
        for event in (chunk({}, finish), chunk({}) | {"choices": [], "usage": USAGE}, "[DONE]"):
            call.send_event(event)
        call.wfile.write(b"0\r\n\r\n")

    return behave


def calling(*calls):
    """Each call is a name and its arguments, which come in two pieces."""
    parts = []
    for index, (name, arguments) in enumerate(calls):
        text = json.dumps(arguments)
        parts.append({"index": index, "id": f"c{index}", "function": {"name": name, "arguments": text[:4]}})
        parts.append({"index": index, "function": {"arguments": text[4:]}})
    return streaming({"reasoning_content": "Hm."}, *({"tool_calls": [part]} for part in parts), finish="tool_calls")


def test_parallel_calls_come_as_blocks_and_their_results_go_back_in_order(url, worker):
    worker.behave = calling(("read", {"path": "a"}), ("read", {"path": "é"}))
    request = {"model": "m", "max_tokens": 99, "tools": [TOOL | {"input_schema": SCHEMA}]}
    with anthropic_client(url).messages.stream(**request, messages=HELLO) as events:
        reply = events.get_final_message()
    assert [block.input for block in reply.content[1:]] == [{"path": "a"}, {"path": "é"}]
    results = [{"type": "tool_result", "tool_use_id": block.id, "content": block.id} for block in reply.content[:0:-1]]
    history = [*HELLO, {"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
    with anthropic_client(url).messages.stream(**request, messages=history) as events:
        events.until_done()
    assert [message["content"] for message in worker.calls[-1].body["messages"][2:]] == ["c0", "c1"]


def test_custom_and_namespaced_calls_come_as_their_own_items(url, worker):
    worker.behave = calling(("patch", {"input": "a\nb"}), ("files__read", {"path": "a"}))
    function = TOOL | {"type": "function", "parameters": SCHEMA}
    group = {"type": "namespace", "name": "files", "description": "Files.", "tools": [function]}
    request = {"model": "m", "input": HELLO, "tools": [{"type": "custom", "name": "patch"}, group]}
    with openai_client(url).responses.stream(**request, reasoning={"summary": "auto"}) as events:
        numbers = [event.sequence_number for event in events]
        thought, custom, named = events.get_final_response().output
    assert numbers == list(range(len(numbers)))
    assert thought.summary[0].text == "Hm."
    assert (custom.type, custom.name, custom.input) == ("custom_tool_call", "patch", "a\nb")
    assert (named.namespace, named.name, json.loads(named.arguments)) == ("files", "read", {"path": "a"})


class Place(pydantic.BaseModel):
    city: str


def test_structured_output_is_asked_for_and_parsed(url, worker):
    worker.behave = lambda call: call.reply(content='{"city": "Oslo"}')
    parsed = [
        openai_client(url).responses.parse(model="m", input=HELLO, text_format=Place).output_parsed,
        anthropic_client(url)
        .messages.parse(model="m", max_tokens=99, messages=HELLO, output_format=Place)
        .parsed_output,
    ]
    assert parsed == [Place(city="Oslo")] * 2
    for call in worker.calls[-2:]:
        assert call.body["response_format"]["json_schema"]["schema"]["required"] == ["city"]


def test_a_cut_reply_says_so(url, worker):
    worker.behave = streaming({"content": "Half a"}, finish="length")
    turn = CONVERSATIONS["messages"](url).turn("Go on.", True, {})
    assert (turn["text"], turn["ending"]) == ("Half a", "max_tokens")
    *_, last = openai_client(url).responses.create(model="m", input="Go on.", stream=True)
    assert (last.type, last.response.output_text) == ("response.incomplete", "Half a")
    assert last.response.incomplete_details.reason == "max_output_tokens"


def test_a_stream_that_breaks_is_never_taken_for_a_whole_reply(url, worker):
    def break_off(call):
        call.open_stream()
        call.send_event(chunk({"role": "assistant", "content": "Half a"}))
        call.hang_up()

    worker.behave = break_off
    for dialect in ("chat", "messages"):
        with pytest.raises((openai.APIError, anthropic.APIStatusError), match="worker"):
            CONVERSATIONS[dialect](url).turn(f"Break in {dialect}.", True, {})
    *_, last = openai_client(url).responses.create(model="m", input="Break.", stream=True)
    assert (last.type, last.response.error.code) == ("response.failed", "server_error")


def test_a_thread_is_refused_with_the_code_that_makes_a_tool_runner_go_on(url):
    with pytest.raises(anthropic.BadRequestError, match="'thread'") as caught:
        anthropic_client(url).beta.messages.create(model="m", max_tokens=9, messages=HELLO, thread={"type": "create"})
    assert caught.value.body["error"]["details"] == {"error_code": "thread_unsupported_request"}
