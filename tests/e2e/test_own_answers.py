"""Requests whose answer through warmline must be the engine's own."""

import pytest

from tests.helpers.agent import Agent, filler, is_same_state, signature, tool
from tests.helpers.edge import CHAT, ask
from tests.helpers.stand_in import Call, StandIn, chunk
from tests.models import adapter
from tests.models.script import CALL_TOKEN

FILL_IN = ",".join(f"tokenizer.ggml.fim_{part}_token_id=int:{CALL_TOKEN}" for part in ("pre", "suf", "mid"))
TOO_LONG = {"error": {"message": "This model's maximum context length is 100 tokens.", "code": 400}}


@pytest.mark.parametrize("start", [None, "", "Well, "])
def test_an_unstreamed_reply_has_all_that_the_engines_own_has(lab, reference, start):
    body = ask(max_tokens=90, temperature=0)
    body["messages"] += [] if start is None else [{"role": "assistant", "content": start}]
    through, alone = (server.request(CHAT, body).ok().json() for server in (lab.fleet(), reference("attention")))
    assert (through["choices"], set(through)) == (alone["choices"], set(alone))


@pytest.mark.parametrize("exposes_text", [False, True])
def test_an_unstreamed_reply_keeps_text_in_which_the_engine_found_no_message(lab, reference, exposes_text):
    proxy, body = lab.before([lab.engine(exposes_text=exposes_text)]), ask(max_tokens=1, temperature=0)
    through, alone = (server.request(CHAT, body).ok().json()["choices"] for server in (proxy, reference("attention")))
    assert through == alone and alone[0]["message"]["content"] == "<think>"


def results(answer):
    """Each result's text, and whether it has ended."""
    found = {}
    for part in (part for event in answer.ok().events() if event for part in event.get("choices", [event])):
        piece = part.get("text") or part.get("content") or part.get("delta", {}).get("reasoning_content") or ""
        found[part["index"]] = (
            found.get(part["index"], [""])[0] + piece,
            bool(part.get("finish_reason") or part.get("stop")),
        )
    return found


def test_a_stream_goes_on_until_all_its_results_have_ended(lab):
    engines = [lab.engine(slots=3, args=["--override-kv", FILL_IN]) for _ in range(2)]
    servers = lab.before(engines[:1]), engines[1]
    for path, count, body in (
        ("/infill", 3, {"input_prefix": "a", "input_suffix": "b", "n_cmpl": 3}),
        ("/v1/completions", 5, {"prompt": [f"{number}\n" for number in range(5)]}),
        (CHAT, 3, ask(n=3)),
    ):
        fields = {"stream": True, "temperature": 0, "max_tokens": 6}
        through, alone = (results(server.request(path, body | fields)) for server in servers)
        assert "prompt_progress" not in servers[0].request(path, body | fields).text
        assert through == alone and [ended for _, ended in through.values()] == [True] * count


@pytest.mark.parametrize("ended", [1, 40])
def test_a_stream_that_ends_before_one_of_its_results_is_an_error(lab, ended):
    def part(index, delta, finish=None):
        return chunk({}) | {"choices": [{"index": index, "delta": delta, "finish_reason": finish}]}

    def several(call):
        call.open_stream()
        for index in range(40):
            call.send_event(part(index, {"role": "assistant"}))
        for index in range(ended):
            call.send_event(part(index, {"content": "Yes."}, "stop"))
        call.wfile.write(b"0\r\n\r\n")

    events = lab.before([lab.adopt(StandIn(several))]).chat(ask(n=40, stream=True)).ok().events()
    assert len(events) == 40 + ended + (ended < 40)
    assert ("error" in events[-1]) == (ended < 40)


@pytest.mark.parametrize("kind", ["attention", "hybrid"])
def test_a_client_can_refuse_the_cache_for_one_turn(lab, reference, kind):
    proxy, agent = lab.fleet(kind), Agent("a")
    for evicts in (False, False, True):
        if evicts:
            Agent("other", 10, tools=()).turn(proxy)
        expected, turn = agent.sampled_state(reference(kind)), agent.turn(proxy, cache_prompt=False)
        assert (turn.cached, turn.cache, turn.miss) == (0, "cold", None) and is_same_state(turn.state, expected)
    assert proxy.metric("snapshot_operations_total", operation="restore") == 0
    expected, turn = agent.sampled_state(reference(kind)), agent.turn(proxy)
    assert turn.is_warm and is_same_state(turn.state, expected)


@pytest.mark.parametrize("fields", [{}, {"cache_prompt": False}])
def test_no_adapters_cache_answers_for_another(lab, fields):
    lora = adapter.write(lab.folder / "adapter.gguf", lab.models("attention"))
    proxy = lab.before([lab.engine(slots=None, snapshots=None, args=["--lora", lora])])

    def state(scale):
        body = ask(filler(600, 1), logprobs=True, top_logprobs=2, temperature=0, lora=[{"id": 0, "scale": scale}])
        return signature(proxy.chat(body | fields).ok().json()["choices"][0]["logprobs"]["content"])

    states = [state(scale) for scale in (1, 0, 1, 0)]
    assert is_same_state(states[0], states[2]) and is_same_state(states[1], states[3])
    assert not is_same_state(states[0], states[1])


@pytest.mark.parametrize("place", ["worker", "model"])
def test_an_output_limit_that_overflowed_on_one_worker_holds_on_the_next(lab, place):
    def overflows_and_dies(call):
        return call.send_json(TOO_LONG, 400) if "max_tokens" in call.body else call.hang_up()

    def once(call):
        for worker in workers:
            worker.behave = Call.reply
        call.server.worker.behave = overflows_and_dies
        overflows_and_dies(call)

    workers = [lab.adopt(StandIn(once)) for _ in range(2)]
    models = [{"name": "m", "workers": [worker.url for worker in workers]}]
    if place == "model":
        models = [
            {"name": "m", "workers": [workers[0].url], "fallback": "b"},
            {"name": "b", "workers": [workers[1].url]},
        ]
    lab.proxy({"models": models}).chat(ask(max_tokens=77)).ok()
    limits = sorted(([call.body.get("max_tokens") for call in worker.calls] for worker in workers), key=len)
    assert (limits[0], limits[1][:2]) == ([77], [77, None])


def test_a_removed_tool_cannot_be_called_and_the_conversation_stays_cached(lab):
    proxy = lab.fleet()
    tools = [{"name": name, "input_schema": tool(name)["function"]["parameters"]} for name in ("read", "search")]
    messages = [{"role": "user", "content": filler(600, 1)}]

    def turn(**fields):
        return proxy.request(
            "/v1/messages", {"max_tokens": 120, "temperature": 0, "tools": tools, "messages": messages} | fields
        )

    first = turn().ok().json()["content"]
    assert first[-1]["name"] == "read"
    removals = [{"type": "tool_removal", "tool": {"type": "tool_reference", "name": each["name"]}} for each in tools]
    messages += [
        {"role": "assistant", "content": first},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": first[-1]["id"], "content": "Done."}]},
        {"role": "system", "content": removals},
    ]
    second = turn().ok().json()
    assert "tool_use" not in [block["type"] for block in second["content"]]
    assert second["usage"]["cache_read_input_tokens"] > 600
    assert turn(tool_choice={"type": "tool", "name": "read"}).status == 400
