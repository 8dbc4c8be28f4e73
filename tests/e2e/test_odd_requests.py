"""What clients really send, in all three dialects: old items that no worker reads, mistakes, and packed bodies."""

import gzip
import json
import subprocess
import zlib

import pytest

from tests.helpers.agent import FRAMING, Agent, filler, is_same_state, tool
from tests.helpers.stand_in import StandIn
from tests.models import projector

CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"
HELLO = [{"role": "user", "content": "Hello."}]
SMALL = {
    CHAT: {"model": "m", "temperature": 0, "messages": HELLO, "max_tokens": 120},
    MESSAGES: {"model": "m", "temperature": 0, "messages": HELLO, "max_tokens": 120},
    RESPONSES: {"model": "m", "temperature": 0, "input": HELLO, "max_output_tokens": 120},
}
URL = projector.image(1)["image_url"]["url"]


def after_call(path, arguments, result):
    """A history with one call and its result."""
    if path == RESPONSES:
        call = {"type": "function_call", "call_id": "c", "name": "read", "arguments": arguments}
        return [*HELLO, call, {"type": "function_call_output", "call_id": "c", "output": result}]
    if path == MESSAGES:
        call = {"type": "tool_use", "id": "c", "name": "read", "input": arguments}
        answer = {"type": "tool_result", "tool_use_id": "c", "content": result}
        return [*HELLO, {"role": "assistant", "content": [call]}, {"role": "user", "content": [answer]}]
    call = {"id": "c", "type": "function", "function": {"name": "read", "arguments": arguments}}
    return [
        *HELLO,
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": result},
    ]


def ask(proxy, path, history=HELLO, **fields):
    return proxy.request(path, SMALL[path] | {"input" if path == RESPONSES else "messages": history} | fields)


def go_on(history, path, answer):
    reply = answer.json()
    if path == RESPONSES:
        said = [item for item in reply["output"] if item["type"] != "function_call"]
    else:
        said = [reply["choices"][0]["message"] if path == CHAT else {"role": "assistant", "content": reply["content"]}]
    return [*history, *said, {"role": "user", "content": "Go on."}]


IMAGES = {
    CHAT: projector.image(1),
    MESSAGES: {"type": "image", "source": {"type": "url", "url": URL}},
    RESPONSES: {"type": "input_image", "image_url": URL},
}
FILES = {
    CHAT: {"type": "file", "file": {"file_data": "AAAA"}},
    MESSAGES: {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "AAAA"}},
    RESPONSES: {"type": "input_file", "file_data": "AAAA"},
}


@pytest.mark.parametrize("path", SMALL)
def test_an_old_item_never_ends_a_conversation_but_the_users_newest_is_refused(lab, path):
    proxy = lab.fleet(engines=2)
    histories = [after_call(path, arguments, "Done.") for arguments in ("", None, "null", "[1]", '{"path": "a')]
    for part in (IMAGES[path], FILES[path]):
        own = [{"role": "user", "content": [part]}]
        assert ask(proxy, path, own).status == 400
        histories += [after_call(path, {}, [part]), [*own, {"role": "assistant", "content": "No."}, *HELLO]]
    for history in histories:
        answer = ask(proxy, path, history).ok()
        again = ask(proxy, path, go_on(history, path, answer)).ok()
        assert (again.headers["X-Warmline-Cache"], proxy.report(again)["attempts"]) == ("live", 1), history
    assert sum("[Left out" in engine.slots()[0].get("prompt", "") for engine in proxy.engines) >= 1
    assert proxy.metric("worker_ejections_total") == proxy.metric("requests_total", status=500) == 0


@pytest.mark.parametrize(
    "member",
    [
        {"type": "string", "pattern": "[a-z]+"},
        {"type": "string", "pattern": r"^(?!tmp)\d{2}$"},
        {"type": "array", "items": {"type": "string", "maxLength": 100000}, "maxItems": 100000},
        {"$ref": "#/properties/nothing"},
        {"not": {"type": "null"}},
        {"anyOf": [{"description": "Any."}, True]},
    ],
)
def test_a_schema_that_the_grammar_cannot_take_is_loosened_but_shown_whole(lab, member):
    proxy, agent = lab.fleet("hybrid"), Agent("a")
    agent.tools.append(tool("remind"))
    agent.tools[-1]["function"]["parameters"]["properties"]["when"] = member
    assert agent.turn(proxy).message["tool_calls"][0]["function"]["name"] == "read"
    assert json.dumps(member) in proxy.engines[0].slots()[0]["prompt"]
    turn = agent.turn(proxy)
    assert (turn.cache, turn.is_warm, proxy.report(turn.answer)["attempts"]) == ("live", True, 1)


def test_no_mistake_of_a_client_is_a_server_error(lab):
    talker, embedder = lab.engine(), lab.engine(args=["--embeddings", "--pooling", "mean", "--ubatch-size", 64])
    models = [{"name": "m", "workers": [talker.url]}, {"name": "e", "workers": [embedder.url]}]
    proxy = lab.proxy({"models": models, "snapshots": {"dir": lab.snapshots}})
    mistakes = [
        ("/v1/embeddings", {"model": "e", "input": filler(2000, 1)}),
        ("/v1/embeddings", {"model": "e", "input": {"a": 1}}),
        ("/v1/embeddings", {"model": "e", "input": [10**6]}),
        ("/v1/embeddings", {"model": "m", "input": "a"}),
        ("/v1/rerank", {"model": "m", "query": "a", "documents": ["b"]}),
        ("/v1/completions", {"model": "m", "prompt": {"a": 1}}),
        ("/v1/completions", {"model": "m", "prompt": "a", "grammar": "root ::= ("}),
        ("/v1/completions", {"model": "m", "prompt": "a", "json_schema": {"type": "nothing"}}),
        *(
            (CHAT, SMALL[CHAT] | fields)
            for fields in (
                {"tools": [{"type": "function"}]},
                {"tools": [tool("read")], "tool_choice": "sometimes"},
                {"response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "nothing"}}}},
                {"grammar": "root ::= ("},
                {"messages": [{"role": "user", "content": [{"type": "text"}]}]},
                {"messages": [{"role": "user"}]},
                {"chat_template_kwargs": {"enable_thinking": "no"}},
                {"logprobs": False, "top_logprobs": 2},
                {"n": 99},
            )
        ),
    ]
    for path, body in mistakes:
        answer = proxy.request(path, body)
        direct = (embedder if body["model"] == "e" else talker).request(path, body).status
        assert answer.status == (200 if direct == 200 else 400), (body, answer.text)
        assert proxy.report(answer).get("attempts", 0) <= 1
    for path in SMALL:
        assert ask(proxy, path, model="e").status in (200, 400)  # some builds let an embedder talk
    assert proxy.metric("worker_ejections_total") == 0


def zstd(data):
    return subprocess.run(["zstd", "--stdout"], input=data, capture_output=True, check=True).stdout


@pytest.mark.parametrize(("coding", "pack"), [("gzip", gzip.compress), ("Deflate", zlib.compress), ("zstd", zstd)])
def test_a_packed_body_is_unpacked_within_the_limit(lab, coding, pack):
    worker = lab.adopt(StandIn())
    proxy = lab.before([worker], limits={"body": "1MiB"})

    def send(payload, name=coding):
        return proxy.request(CHAT, payload, {"Content-Encoding": name})

    text = filler(600_000, 1)
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": text}]}).encode()
    for payload in (pack(body), pack(body[:1000]) + pack(body[1000:])):
        send(payload).ok()
        assert worker.calls[-1].body["messages"][0]["content"] == text
    assert send(pack(b" " * 50_000_000)).status == 413
    for damaged in (pack(body)[:-9], body, pack(body) + b"rest", b""):
        answer = send(damaged)
        assert (answer.status, "the body is not valid" in answer.text) == (400, True)
    assert send(body, "br").status == 415
    send(body, "identity").ok()


def test_the_prompts_size_is_told_at_the_start_and_on_request(lab):
    proxy = lab.fleet("hybrid")
    front = lab.before([proxy])
    for number, server in enumerate((proxy, proxy, front)):
        events = ask(server, MESSAGES, system=filler(900, number // 2), stream=True).ok().events()
        start, end = events[0]["message"]["usage"], events[-2]["usage"]
        sizes = [usage["input_tokens"] + usage.get("cache_read_input_tokens", 0) for usage in (start, end)]
        assert sizes[0] == sizes[1] > 900

    first = ask(proxy, RESPONSES).ok().json()
    body = SMALL[RESPONSES] | {"previous_response_id": first["id"]}
    count = proxy.request(f"{RESPONSES}/input_tokens", body).ok().json()
    served = proxy.request(RESPONSES, body).ok().json()["usage"]["input_tokens"]
    assert count == {"object": "response.input_tokens", "input_tokens": served}


@pytest.mark.parametrize("stream", [False, True])
def test_a_context_that_fills_during_a_reply_is_not_taken_for_the_output_limit(lab, stream):
    proxy = lab.before([lab.engine(context=512)])

    def ending(path, size, limit):
        field = "max_output_tokens" if path == RESPONSES else "max_tokens"
        answer = ask(proxy, path, [{"role": "user", "content": filler(size, 1)}], stream=stream, **{field: limit}).ok()
        if path == CHAT:
            choice = (answer.events()[-1] if stream else answer.json())["choices"][0]
            return choice["finish_reason"], choice.get("stop_reason")
        if path == MESSAGES:
            return (answer.events()[-2]["delta"] if stream else answer.json())["stop_reason"]
        response = answer.events()[-1]["response"] if stream else answer.json()
        return response["status"], (response["error"] or {}).get("code")

    assert [ending(path, 100, 20) for path in SMALL] == [("length", None), "max_tokens", ("incomplete", None)]
    full = "model_context_window_exceeded"
    assert [ending(path, 470, 120) for path in SMALL] == [("length", full), full, ("failed", "context_length_exceeded")]


def test_kept_reminders_are_given_up_before_the_context_fills(lab):
    rules = {"drift": {"moving_reminders": ["(?s)<env>.*?</env>"]}}
    engine, cold = lab.engine(context=4096), lab.engine(context=4096)
    proxy, agent, misses = lab.before([engine], rules), Agent("a", 100, tools=()), []
    for number in range(6):
        body = agent.body()
        body["messages"][-1]["content"] += f"\n<env>{filler(1000, number)}</env>"
        expected = agent.plain_state(cold, **body)
        turn = agent.turn(proxy, **body)
        assert turn.answer.json()["choices"][0]["finish_reason"] == "stop"
        misses.append(turn.miss)
        assert turn.waited_for <= 1100 + 2 * FRAMING or number == 0 or is_same_state(turn.state, expected)
    assert misses == [None, None, None, "context_full", None, "context_full"]
