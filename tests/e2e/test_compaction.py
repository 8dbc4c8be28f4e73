"""The model summarizes a Responses conversation from its cache, and goes on from the summary."""

import openai

from tests.helpers.agent import filler
from tests.helpers.edge import code
from tests.helpers.sockets import Socket, fresh_tokens
from tests.helpers.stand_in import StandIn
from tests.models.scripted import FINAL_ANSWER, TEXT

TOOLS = [{"type": "function", "name": "read", "description": filler(500, "tool"), "parameters": {"type": "object"}}]
TRIGGER = {"type": "compaction_trigger"}
QUESTION_TOKENS = 450
HELLO = [{"role": "user", "content": "Hello."}]


def converse(proxy, sizes, **fields):
    """A tool loop whose results have these sizes. The last has not been read."""
    items = [{"role": "user", "content": "Read the note."}]
    for number, size in enumerate(sizes):
        output = proxy.request("/v1/responses", {"input": items, "store": False} | fields).ok().json()["output"]
        result = {"type": "function_call_output", "call_id": output[-1]["call_id"], "output": filler(size, number)}
        items += [*output, result]
    return items


def test_a_request_without_the_tools_is_summarized_from_the_cache(lab):
    proxy = lab.fleet("hybrid")
    settings = {"model": "m", "instructions": filler(600, "rules")}
    items = converse(proxy, [1200, 10], tools=TOOLS, **settings)
    before = proxy.prefilled()
    compacted = proxy.request("/v1/responses/compact", {"input": items} | settings | FINAL_ANSWER).ok().json()
    assert compacted["usage"]["input_tokens"] > 3000
    assert fresh_tokens(compacted) <= proxy.prefilled() - before < QUESTION_TOKENS + 100
    assert [item["type"] for item in compacted["output"]] == ["message", "compaction"]

    # This model calls a tool whenever it can, so it has to be asked again.
    items = converse(proxy, [1000, 10], tools=TOOLS, **settings)
    before = proxy.prefilled()
    with Socket(proxy) as socket:
        response = socket.create(input=[*items, TRIGGER], tools=TOOLS, **settings)
        assert proxy.prefilled() - before < 2 * (QUESTION_TOKENS + 100)
        (summary,) = response["output"]
        assert TEXT in summary["encrypted_content"]
        later = socket.create(input="Go on.", previous_response_id=response["id"], tools=TOOLS, **settings)
    assert later["usage"]["input_tokens"] < response["usage"]["input_tokens"] - 1000


def test_a_history_beyond_the_context_is_still_compacted(lab):
    proxy = lab.before([lab.engine(context=4096)])
    items = converse(proxy, [1200, 7000], model="m", tools=TOOLS)
    assert code(proxy.request("/v1/responses", {"input": items, "tools": TOOLS})) == (400, "context_length_exceeded")
    body = {"input": [*items, TRIGGER], "tools": TOOLS, "stream": True} | FINAL_ANSWER
    response = proxy.request("/v1/responses", body).ok().events()[-1]["response"]
    assert (response["status"], response["output"][0]["type"]) == ("completed", "compaction")
    assert response["usage"]["input_tokens_details"]["cached_tokens"] > 1800

    unknown = [{"role": role, "content": filler(900, n)} for n in range(6) for role in ("user", "assistant")]
    kept = proxy.request("/v1/responses/compact", {"model": "m", "input": unknown} | FINAL_ANSWER).ok().json()
    proxy.request("/v1/responses", {"input": kept["output"] + HELLO}).ok()


def test_a_model_that_calls_or_only_thinks_is_asked_again(lab):
    def stubborn(call):
        if call.body.get("tool_choice") != "none":
            function = {"name": "read", "arguments": "{}"}
            return call.reply(content="Let me see.", tool_calls=[{"id": "a", "type": "function", "function": function}])
        thinks = call.body.get("chat_template_kwargs", {}).get("enable_thinking", True)
        return call.reply(content="", reasoning_content="Hm.") if thinks else call.reply(content="All is well.")

    worker = lab.adopt(StandIn())
    proxy = lab.before([worker])
    responses = openai.OpenAI(base_url=f"{proxy.url}/v1", api_key="any").responses
    earlier = responses.create(model="m", input="Hello.", instructions="Be brief.", tools=TOOLS)
    worker.behave = stubborn
    compacted = responses.compact(model="m", previous_response_id=earlier.id)
    assert len(worker.calls) == 4
    for member in ("tools", "parallel_tool_calls"):
        assert worker.calls[1].body[member] == worker.calls[0].body[member]
    assert worker.calls[1].body["messages"][:2] == worker.calls[0].body["messages"]

    responses.create(model="m", input=[compacted.output[-1], *HELLO])
    (message,) = worker.calls[-1].body["messages"]
    assert message["content"].endswith("Summary:\nAll is well.\nHello.")

    worker.behave = lambda call: call.reply(content="")
    assert code(proxy.request("/v1/responses/compact", {"model": "m", "input": HELLO})) == (502, "compaction_failed")
    assert code(proxy.request("/v1/responses/compact", {"input": HELLO})) == (400, "invalid_request")


def compacted(proxy, items, **fields):
    return proxy.request("/v1/responses/compact", {"model": "m", "input": items} | fields).ok().json()["output"]


def test_what_was_changed_or_taken_back_stays_so_after_a_compaction(lab):
    worker = lab.adopt(StandIn())
    proxy = lab.before([worker])
    said = [{"role": "assistant", "content": filler(200, "reply")}]
    removal = {"type": "configuration_update", "tools": {"remove": [{"type": "function", "name": "read"}]}}
    later_tools = {"type": "additional_tools", "tools": [{"type": "apply_patch"}]}
    items = [{"role": "user", "content": "Use port 80."}, *said, removal, later_tools]
    items += [{"role": "user", "content": "No, use 443. " + filler(900, "why")}, *said]
    output = compacted(proxy, items, tools=TOOLS)
    assert [item["type"] for item in output] == ["configuration_update", "additional_tools", "compaction"]
    proxy.request("/v1/responses", {"model": "m", "input": output[1:] + HELLO}).ok()


def test_a_hosted_tools_credentials_are_neither_kept_nor_shown_to_a_compaction(lab):
    worker = lab.adopt(StandIn())
    proxy, secret = lab.before([worker]), filler(40, "secret")
    tools = [*TOOLS, {"type": "mcp", "server_label": "a", "authorization": secret}]
    proxy.request("/v1/responses", {"model": "m", "input": HELLO, "tools": tools, "store": False}).ok()
    answer = proxy.request("/v1/responses", {"model": "m", "input": [*HELLO, TRIGGER], "store": False}).ok()
    assert (answer.json()["tools"], len(worker.calls[-1].body["tools"])) == ([], 1)
    proxy.stop()
    stored = b"".join(file.read_bytes() for file in proxy.data_dir.rglob("*") if file.is_file())
    assert secret.encode() not in stored


def test_a_socket_compacts_by_the_previous_response_alone(lab):
    worker = lab.adopt(StandIn())
    with Socket(lab.before([worker])) as socket:
        first = socket.create(input=HELLO, instructions="Be brief.", tools=TOOLS)
        socket.create(input=[TRIGGER], previous_response_id=first["id"])
    turn, summary = (call.body for call in worker.calls[-2:])
    assert (summary["messages"][0], summary["tools"]) == (turn["messages"][0], turn["tools"])
