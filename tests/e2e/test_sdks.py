"""The official OpenAI and Anthropic SDKs, in Python and TypeScript, against a real engine."""

import contextlib
import threading

import anthropic
import openai
import pytest

from tests.e2e.sdks.node import Node, SdkError
from tests.e2e.sdks.python import CONVERSATIONS, anthropic_client, openai_client
from tests.helpers import web
from tests.helpers.agent import FRAMING, filler
from tests.helpers.lab import Lab
from tests.helpers.stand_in import StandIn, chunk
from tests.models.scripted import ARGUMENTS, FINAL_ANSWER, REASONING, TEXT

CONTEXT = 4096
DIALECTS = ("chat", "messages", "responses")
# After a call, and after an answer.
ENDINGS = {"chat": ("tool_calls", "stop"), "messages": ("tool_use", "end_turn")}


@pytest.fixture(scope="module")
def proxy(tmp_path_factory, models):
    """Its model cannot rewind, so any drift would cost a whole reply."""
    with contextlib.closing(Lab(tmp_path_factory.mktemp("sdks"), models)) as lab:
        yield lab.before([lab.engine("hybrid", context=CONTEXT)], snapshots={"enabled": False})


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with contextlib.closing(Node(tmp_path_factory.mktemp("node"))) as node:
        yield node


@pytest.fixture(params=["python", "typescript"])
def converse(request):
    """Gives a new conversation: converse(dialect, url)."""
    if request.param == "typescript":
        return request.getfixturevalue("node").open
    return lambda dialect, url: CONVERSATIONS[dialect](url)


@pytest.mark.parametrize("dialect", CONVERSATIONS)
def test_a_tool_loop_prefills_only_what_is_new(request, proxy, converse, dialect):
    conversation, held = converse(dialect, proxy.url), None
    steps = [(True, False), (False, False), (True, True), (True, False), (False, True), (True, False)]
    for step, (stream, answers) in enumerate(steps):
        before = proxy.prefilled()
        turn = conversation.turn(filler(100, (request.node.name, step)), stream, FINAL_ANSWER if answers else {})
        prefilled = proxy.prefilled() - before
        assert turn["text"].strip() == TEXT
        if isinstance(conversation, Node) and dialect == "chat" and stream:
            assert turn["reasoning"] is None  # this helper could keep only its last piece
        else:
            assert turn["reasoning"].strip() == REASONING
        assert turn["call"] == (None if answers else ["read", ARGUMENTS])
        assert turn["ending"] == ENDINGS.get(dialect, ("completed", "completed"))[answers]
        prompt, cached, sampled = turn["usage"]
        if held:
            assert held - 1 <= cached <= held  # the end of a turn is read only if there is time to settle
            assert 100 < prompt - cached <= prefilled <= 100 + FRAMING
        held = prompt + sampled


@pytest.mark.parametrize("runner", ["openaiRunner", "anthropicRunner"])
def test_a_typescript_tool_runner_prefills_only_what_is_new(proxy, node, runner):
    run = node.open(runner, proxy.url).turn(filler(500, runner), True, {})
    assert run["asked"][:2] == [ARGUMENTS] * 2
    assert [tokens <= len("Result 1.") + FRAMING for tokens in run["uncached"]] == [False, True, True]


def test_anthropics_python_tool_runner_prefills_only_what_is_new(proxy):
    asked = []

    @anthropic.beta_tool
    def read(path: str, limit: int) -> str:
        """Reads a file."""
        asked.append({"path": path, "limit": limit})
        return filler(100, len(asked))

    request = {"model": "m", "max_tokens": 1024, "messages": [{"role": "user", "content": filler(500, "runner")}]}
    runner = anthropic_client(proxy.url).beta.messages.tool_runner(
        **request, tools=[read], stream=True, max_iterations=3
    )
    usages = [events.get_final_message().usage for events in runner]
    assert asked[:2] == [ARGUMENTS] * 2
    assert [100 < usage.input_tokens <= 100 + FRAMING for usage in usages] == [False, True, True]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("dialect", "field"),
    [
        ("chat", "max_tokens"),
        ("chat", "max_completion_tokens"),
        ("messages", "max_tokens"),
        ("responses", "max_output_tokens"),
    ],
)
def test_an_output_limit_above_the_context_is_no_error(proxy, dialect, field, stream):
    turn = CONVERSATIONS[dialect](proxy.url).turn("Go on.", stream, {field: 128000})
    assert turn["call"] == ["read", ARGUMENTS]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_an_overflow_has_the_form_on_which_clients_compact(proxy, converse, dialect, stream):
    conversation, before = converse(dialect, proxy.url), proxy.prefilled()
    as_event = dialect == "responses" and stream
    if as_event and not isinstance(conversation, Node):
        # This SDK's list of error codes lacks the one that Codex needs.
        api = openai_client(proxy.url, strict=False).responses
        events = list(api.create(model="m", input=filler(CONTEXT, "long"), stream=True))
        assert [event.type for event in events] == ["response.created", "response.in_progress", "response.failed"]
        assert events[-1].response.error.code == "context_length_exceeded"
    else:
        with pytest.raises(
            (openai.BadRequestError, anthropic.BadRequestError, SdkError),
            match=rf"prompt is too long: \d+ tokens > {CONTEXT - 1} maximum",
        ) as caught:
            conversation.turn(filler(CONTEXT, "long"), stream, {})
        assert caught.value.status_code == (None if as_event else 400)
        assert dialect == "messages" or caught.value.code == "context_length_exceeded"
    assert proxy.prefilled() == before


def test_count_tokens_tells_the_next_prompts_size_and_costs_no_prefill(proxy):
    client = anthropic_client(proxy.url)
    request = {"model": "m", "system": "Count.", "messages": [{"role": "user", "content": filler(300, "count")}]}
    request["tools"] = [{"name": "read", "input_schema": {"type": "object"}}]
    for step in range(3):
        before = proxy.prefilled()
        counts = {api.count_tokens(**request).input_tokens for api in (client.messages, client.beta.messages)}
        assert proxy.prefilled() == before
        reply = client.messages.create(**request, max_tokens=1024, extra_body=FINAL_ANSWER)
        assert counts == {reply.usage.input_tokens + reply.usage.cache_read_input_tokens}
        assert step == 0 or reply.usage.input_tokens < FRAMING
        request["messages"] += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": "More."}]


def test_count_tokens_counts_past_the_context(proxy):
    messages = [{"role": "user", "content": filler(2 * CONTEXT, "long")}]
    count = anthropic_client(proxy.url).messages.count_tokens(model="m", messages=messages).input_tokens
    assert 2 * CONTEXT < count < 2 * CONTEXT + FRAMING


def test_both_sdks_list_the_models(proxy):
    for client in (openai_client(proxy.url), anthropic_client(proxy.url)):
        assert [model.id for model in client.models.list()] == ["m"]
        assert client.models.retrieve("m").id == "m"


# A request, the mark of a keep-alive before the reply, and of one inside it.
WAITS = {
    "chat": ("/v1/chat/completions", "messages", b": keep-alive", b": keep-alive"),
    "messages": ("/v1/messages", "messages", b"event: ping", b"event: ping"),
    "responses": ("/v1/responses", "input", b"event: response.in_progress", b'"delta":""'),
}


def lines_up_to(mark, response):
    for line in response:
        yield line
        if mark in line:
            return
    pytest.fail(f"the stream ended before {mark}")


def record_a_slow_stream(lab, dialect):
    """The worker stays silent, before its reply and inside it, until three keep-alives have reached the client."""
    go_on = threading.Semaphore(0)

    def dawdle(call):
        go_on.acquire(timeout=60)
        call.open_stream()
        call.send_event(chunk({"role": "assistant", "content": "Slow"}))
        go_on.acquire(timeout=60)
        call.send_event(chunk({"content": " reply."}))
        call.end_stream()

    path, member, before, inside = WAITS[dialect]
    proxy = lab.before([lab.adopt(StandIn(dawdle))], timeouts={"stream_silence": "20ms"})
    body = {"model": "m", member: [{"role": "user", "content": "Hello."}], "stream": True}
    body |= {"stream_options": {"include_usage": True}} if dialect == "chat" else {}
    with contextlib.closing(web.begin(proxy.port, path, body)) as connection:
        response, lines = connection.getresponse(), []
        assert (response.status, response.headers.get_content_type()) == (200, "text/event-stream")
        for marks in ([before] * 3, [b"Slow", *[inside] * 3]):
            for mark in marks:
                lines += lines_up_to(mark, response)
            go_on.release()
        return b"".join(lines) + response.read()


@pytest.mark.parametrize("dialect", DIALECTS)
def test_keep_alives_fill_a_long_wait_and_the_sdks_read_past_them(lab, converse, dialect):
    stream = record_a_slow_stream(lab, dialect)
    replay = lab.adopt(StandIn(lambda call: call.send_json(stream, **{"Content-Type": "text/event-stream"})))
    assert converse(dialect, replay.url).turn("Hello.", True, {})["text"] == "Slow reply."
