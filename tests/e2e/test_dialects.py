"""Stored responses, hosted tools and refusals, as the Python SDKs meet them."""

import contextlib

import anthropic
import openai
import pytest

from tests.e2e.sdks.python import SCHEMA, TOOL, anthropic_client, openai_client
from tests.helpers import web
from tests.helpers.agent import FRAMING, filler
from tests.helpers.lab import Lab
from tests.helpers.stand_in import StandIn

FUNCTION = TOOL | {"type": "function", "parameters": SCHEMA, "strict": False}
HELLO = [{"role": "user", "content": "Hello."}]
# In one group, so that the worker gets their prompts with no line of their own.
TENANTS = [{"name": name, "api_key": f"key-of-{name}", "cache_group": "all"} for name in "ab"]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, models):
    with contextlib.closing(Lab(tmp_path_factory.mktemp("dialects"), models)) as lab:
        worker = lab.adopt(StandIn())
        yield lab.before([worker], tenants=TENANTS), worker


@pytest.fixture
def proxy(fleet):
    return fleet[0]


@pytest.fixture
def worker(fleet):
    fleet[1].calls.clear()
    return fleet[1]


@pytest.fixture
def responses(proxy):
    return openai_client(proxy.url, "key-of-a").responses


def said(call):
    return [message["content"] for message in call.body["messages"]]


def assert_is_gone(responses, response_id):
    for use in (responses.retrieve, responses.delete):
        with pytest.raises(openai.NotFoundError, match=response_id):
            use(response_id)
    with pytest.raises(openai.BadRequestError) as caught:
        responses.create(model="m", input="More.", previous_response_id=response_id)
    assert (caught.value.code, caught.value.param) == ("previous_response_not_found", "previous_response_id")


def test_a_stored_chain_goes_on_warm_after_everything_restarts(lab):
    proxy = lab.fleet("hybrid")

    def after(previous):
        result = {"type": "function_call_output", "call_id": previous.output[-1].call_id, "output": filler(100, "out")}
        return {"input": [result], "previous_response_id": previous.id}

    def create(**request):
        return openai_client(proxy.url).responses.create(model="m", tools=[FUNCTION], **request)

    first = create(input=filler(800, "stored"))
    second = create(**after(first))
    proxy.restart(engines_too=True)
    assert [openai_client(proxy.url).responses.retrieve(kept.id) for kept in (first, second)] == [first, second]
    before = proxy.prefilled()
    third = create(**after(second))
    assert third.usage.input_tokens_details.cached_tokens >= second.usage.total_tokens - 1
    assert proxy.prefilled() - before <= 100 + FRAMING


@pytest.mark.parametrize("stream", [False, True])
def test_a_response_and_its_deletion_each_outlast_a_kill_right_after_the_answer(lab, stream):
    proxy = lab.before([lab.adopt(StandIn())])

    def killed_after(method, path, body=None):
        answer = web.request(proxy.port, path, body, method=method)
        proxy.kill()
        return answer.ok(), openai_client(proxy.start().url).responses

    answer, responses = killed_after("POST", "/v1/responses", {"model": "m", "input": "Keep.", "stream": stream})
    kept = answer.events()[-1]["response"] if stream else answer.json()
    assert responses.with_raw_response.retrieve(kept["id"]).http_response.json() == kept
    _, responses = killed_after("DELETE", f"/v1/responses/{kept['id']}")
    assert_is_gone(responses, kept["id"])


def test_a_tenant_cannot_reach_anothers_response(proxy, worker, responses):
    own = responses.create(model="m", input="A secret.")
    other = openai_client(proxy.url, "key-of-b").responses
    assert_is_gone(other, own.id)
    with pytest.raises(openai.BadRequestError, match="names no stored item"):
        other.create(model="m", input=[{"type": "item_reference", "id": own.output[0].id}])
    with pytest.raises(openai.AuthenticationError):
        openai_client(proxy.url, "no-key").responses.retrieve(own.id)
    assert len(worker.calls) == 1
    assert responses.retrieve(own.id) == own


def test_a_response_that_is_not_to_be_stored_is_not(responses):
    assert_is_gone(responses, responses.create(model="m", input="Passing.", store=False).id)


def test_a_streamed_response_is_stored_before_its_last_event(responses):
    for event in responses.create(model="m", input="Streamed.", stream=True):
        if event.type == "response.completed":
            assert responses.retrieve(event.response.id) == event.response
    assert event.type == "response.completed"


def test_a_chain_forks_and_takes_its_instructions_from_the_request(worker, responses):
    trunk = responses.create(model="m", instructions="Old rules.", input="Trunk.")
    responses.create(model="m", instructions="New rules.", input="Left.", previous_response_id=trunk.id)
    responses.create(model="m", input="Right.", previous_response_id=trunk.id)
    assert [said(call) for call in worker.calls[1:]] == [
        ["New rules.", "Trunk.", "Fine.\n", "Left."],
        ["Trunk.", "Fine.\n", "Right."],
    ]


def test_a_chain_with_a_deleted_link_is_refused_not_shortened(responses):
    first = responses.create(model="m", input="First.")
    second = responses.create(model="m", input="Second.", previous_response_id=first.id)
    responses.delete(first.id)
    with pytest.raises(openai.BadRequestError, match=first.id):
        responses.create(model="m", input="Third.", previous_response_id=second.id)


def test_an_item_reference_stands_for_the_stored_item(worker, responses):
    first = responses.create(model="m", input=HELLO)
    reference = {"type": "item_reference", "id": first.output[0].id}
    responses.create(model="m", input=[*HELLO, reference, {"role": "user", "content": "Again."}])
    assert said(worker.calls[-1]) == ["Hello.", "Fine.\n", "Again."]


def test_what_cannot_be_done_with_a_stored_response_is_refused_by_name(responses):
    stored = responses.create(model="m", input="Stored.")
    with pytest.raises(openai.BadRequestError) as caught:
        responses.retrieve(stored.id, stream=True)
    assert caught.value.param == "stream"
    with pytest.raises(openai.NotFoundError, match=r"there is no route POST .*/cancel"):
        responses.cancel(stored.id)
    for query in ({"limit": 101}, {"order": "up"}, {"after": "nothing"}):
        with pytest.raises(openai.BadRequestError) as caught:
            responses.input_items.list(stored.id, **query)
        assert [caught.value.param] == list(query)
    with pytest.raises(openai.NotFoundError):
        responses.input_items.list("resp_none")


def test_the_input_items_of_a_chain_are_listed_in_pages(responses):
    first = responses.create(model="m", input="One.")
    second = responses.create(model="m", input=[{"role": "user", "content": "Two."}], previous_response_id=first.id)
    page = responses.input_items.list(second.id, limit=2, order="asc")
    assert (len(page.data), page.has_more, page.data[-1].id) == (2, True, first.output[-1].id)
    said = [item.content[0].text.strip() for item in page]
    assert said == ["One.", first.output_text.strip(), "Two."]
    assert [item.content[0].text.strip() for item in responses.input_items.list(second.id)] == said[::-1]


def test_a_hosted_tool_is_left_out_with_one_log_line(proxy, worker, responses):
    messages = anthropic_client(proxy.url, "key-of-a").messages
    tools = [{"type": "web_search_20250305", "name": "web_search"}, TOOL | {"input_schema": SCHEMA}]
    for _ in range(2):
        responses.create(model="m", input=HELLO, tools=[{"type": "web_search"}, FUNCTION])
        messages.create(model="m", max_tokens=9, messages=HELLO, tools=tools)
    assert [[tool["function"]["name"] for tool in call.body["tools"]] for call in worker.calls] == [["read"]] * 4
    proxy.wait_for(lambda: "web_search_20250305" in proxy.log, "the log")
    assert [proxy.log.count(f'hosted tool "{name}"') for name in ("web_search", "web_search_20250305")] == [1, 1]


def saying(*parts):
    return [*HELLO, {"role": "user", "content": list(parts)}]


PDF = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "AAAA"}}
REFUSALS = [
    ("messages", {"messages": saying(PDF)}, "messages[1].content[0].source"),
    ("messages", {"messages": []}, "messages"),
    ("messages", {"tools": [{"type": "bash_20250124", "name": "bash"}]}, "tools[0].type"),
    ("messages", {"tool_choice": {"type": "tool", "name": "missing"}}, "tool_choice.name"),
    ("messages", {"max_tokens": -1}, "max_tokens"),
    ("responses", {"input": saying({"type": "input_file", "file_id": "f"})}, "input[1].content[0].type"),
    ("responses", {"input": [{"type": 7}]}, "input[0].type"),
    ("responses", {"tools": [{"type": "local_shell"}]}, "tools[0].type"),
    ("responses", {"background": True}, "background"),
    ("responses", {"conversation": "conv_1"}, "conversation"),
    ("chat", {"messages": "Hello."}, "messages"),
    ("chat", {"messages": [*HELLO, {"content": "Who?"}]}, "messages[1].role"),
]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("dialect", "fields", "name"), REFUSALS, ids=[f"{row[0]}-{row[2]}" for row in REFUSALS])
def test_what_cannot_be_translated_gets_a_400_that_names_the_field(proxy, worker, dialect, fields, name, stream):
    path, member = {"chat": ("chat/completions", "messages"), "responses": ("responses", "input")}.get(
        dialect, ("messages", "messages")
    )
    body = {"model": "m", member: HELLO, "stream": stream} | fields
    answer = proxy.request(f"/v1/{path}", body, {"x-api-key": "key-of-a"})
    error = answer.json()["error"]
    assert (answer.status, error["type"]) == (400, "invalid_request_error")
    assert f"'{name}'" in error["message"]
    assert answer.json()["type"] == "error" if dialect == "messages" else error["param"] == name
    assert not worker.calls


def test_anthropics_sdk_knows_a_refusal_and_its_request(proxy):
    with pytest.raises(anthropic.AuthenticationError) as caught:
        anthropic_client(proxy.url, "no-key").messages.create(model="m", max_tokens=9, messages=HELLO)
    assert caught.value.body["error"]["type"] == "authentication_error"
    assert caught.value.request_id == caught.value.response.headers["X-Request-Id"]
    reply = anthropic_client(proxy.url, "key-of-a").messages.create(model="m", max_tokens=9, messages=HELLO)
    assert reply.id == f"msg_{reply._request_id}"


def test_a_responses_stream_carries_the_engines_progress_and_timings(lab):
    body = {"input": "Hello.", "stream": True, "return_progress": True, "timings_per_token": True}
    proxy = lab.fleet()
    events = proxy.request("/v1/responses", body).ok().events()
    progress = [event for event in events if "prompt_progress" in event]
    assert {event["type"] for event in progress} == {"response.in_progress"}
    deltas = [event for event in events if event["type"] == "response.output_text.delta"]
    assert events[-1]["timings"]["predicted_n"] > deltas[0]["timings"]["predicted_n"] > 0
    named = proxy.request("/v1/responses", body, {"OpenResponses-Version": "latest"}).ok().events()
    assert {event["type"] for event in events} - {event["type"] for event in named} == {
        "response.reasoning_text.delta",
        "response.reasoning_text.done",
    }
    assert "response.reasoning.delta" in {event["type"] for event in named}
