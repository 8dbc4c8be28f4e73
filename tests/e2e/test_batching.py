"""vLLM's and SGLang's protocols, on stand-ins that replay recordings. tests/batching has the real engines."""

import json
import re
import threading

import pytest

from tests.batching.suite import before, cached_by_events, continues, members, question, step
from tests.helpers.agent import Agent, filler
from tests.helpers.recorded_engines import Publisher, Recorded, render, tokenize

EVENTS = {"kv_events": "auto"}


@pytest.fixture(params=["vllm", "sglang"])
def kind(request):
    return request.param


@pytest.fixture
def engine(lab, kind):
    return lab.adopt(Recorded(kind))


def test_the_stand_in_tokenizes_as_the_engine_did(engine):
    assert tokenize(render(engine.recording["request"])) == engine.recording["tokens"]


@pytest.mark.parametrize("stream", [False, True])
def test_sampled_tokens_are_continued_over_a_restart(lab, engine, stream):
    proxy, agent = before(lab, engine), Agent("loop")
    first, second = step(agent, proxy, stream), step(agent, proxy, stream)
    held = engine.served[-1] + engine.sampled
    proxy.restart()
    third = step(agent, proxy, stream)
    assert continues(second, first) and continues(third, second)
    assert engine.served[-1][: len(held)] == held
    assert '_ids"' not in third.answer.text


def test_a_changed_system_prompt_is_never_served_the_old_one(lab, engine):
    proxy, agent = before(lab, engine), Agent("changed")
    step(agent, proxy)
    agent.messages[0]["content"] = "Other."
    body = agent.body()
    step(agent, proxy)
    assert engine.served[-1][:20] == tokenize(render(body))[:20]


def test_an_engine_that_stops_taking_ids_is_sent_no_more(lab, engine):
    proxy, agent = before(lab, engine), Agent("ignored")
    step(agent, proxy)
    engine.takes_ids = False
    step(agent, proxy)
    proxy.wait_for(lambda: "ignores the token ids" in proxy.log, "the probe")
    step(agent, proxy)
    assert not {"input_ids", "kv_transfer_params"} & set(engine.chats[-1].body)


@pytest.mark.parametrize("field", ["return_prompt_text", "ignores_ids"])
def test_one_request_whose_ids_are_ignored_costs_nobody_else_their_continuation(lab, engine, field):
    proxy, odd, other = before(lab, engine), Agent("odd"), Agent("other")
    step(odd, proxy)
    calls = len(engine.chats)
    step(odd, proxy, **{field: True})
    proxy.wait_for(lambda: len(engine.chats) == calls + 1 + (field == "ignores_ids"), "the probe")
    first = step(other, proxy)
    assert continues(step(other, proxy), first)


def numbering(since):
    """Renders each result with the number of its call, from call `since` on."""

    def numbered(body):
        messages, calls = [], 0
        for message in body["messages"]:
            calls += len(message.get("tool_calls") or ())
            tells = message["role"] == "tool" and calls >= since
            messages.append(message | {"content": f"Call {calls}: {message['content']}"} if tells else message)
        return render(body | {"messages": messages})

    return numbered


def numbers(engine):
    text = bytes(token for token in engine.served[-1] if token < 256).decode(errors="replace")
    return [int(number) for number in re.findall(r"Call (\d+)", text)]


@pytest.mark.parametrize("since", [1, 6])
def test_results_keep_their_numbers_in_a_template_that_counts_calls(lab, engine, since):
    engine.render = numbering(since)
    proxy, agent = before(lab, engine), Agent("counted")
    assert ("depends on earlier calls" in proxy.log) == (since == 1)
    for turn in range(9):
        step(agent, proxy)
        assert numbers(engine) == list(range(since, turn + 1))


def test_a_long_history_is_checked_beside_its_turn(lab, engine):
    engine.render = numbering(6)
    engine.pages["/v1/models"] = engine.pages["/v1/models"].replace(b"8192", b"131072")
    proxy, agent = before(lab, engine), Agent("long", 70_000)
    whole_histories = threading.Event()

    def answer(call):
        if call.path == "/tokenize" and len(call.raw) > 70_000:
            whole_histories.wait(60)
        engine.answer(call)

    engine.behave = answer
    turns = [step(agent, proxy) for _ in range(2)]
    assert proxy.report(turns[1].answer)["spliced"]
    whole_histories.set()
    while not proxy.metric("cache_failures_total", step="splice_check"):
        assert len(agent.messages) < 100
        step(agent, proxy)
    step(agent, proxy)
    assert numbers(engine) == list(range(6, len(agent.messages) // 2 - 1))


@pytest.mark.parametrize("field", ["watermarking", "watermark"])
def test_no_client_switches_off_the_watermark(lab, engine, field):
    before(lab, engine).chat(question("Hi.", **{field: False})).ok()
    assert field not in engine.chats[-1].body


def test_a_failing_tokenizer_leaves_a_plain_turn(lab, engine):
    proxy, agent = before(lab, (engine, EVENTS)), Agent("plain")
    step(agent, proxy)
    engine.tokenizes = False
    step(agent, proxy)
    assert engine.served[-1] == tokenize(render(engine.chats[-1].body))


def test_a_client_that_asks_for_ids_gets_them(lab, engine, kind):
    flag = "return_token_ids" if kind == "vllm" else "return_input_ids_in_sglext"
    assert '_ids":[' in before(lab, engine).chat(question("Hi.", **{flag: True})).ok().text


def test_tokens_are_counted_exactly(lab, engine):
    body = question(filler(500, 1))
    counted = before(lab, engine).request("/v1/messages/count_tokens", body).ok().json()
    assert counted["input_tokens"] == len(tokenize(render(body)))


@pytest.mark.parametrize("tokenizes", [True, False])
def test_a_late_system_message_is_folded(lab, engine, tokenizes):
    engine.tokenizes = tokenizes
    proxy, body = before(lab, engine), question("Hi.")
    body["messages"].append({"role": "system", "content": "Late."})
    proxy.chat(body).ok()
    sent = len(engine.chats)
    proxy.chat(body).ok()
    assert [call.body["messages"] for call in engine.chats[sent:]] == [[{"role": "user", "content": "Hi.\n\nLate."}]]


def test_control_fields_are_dropped_and_limits_clamped(lab, engine):
    control = {"kv_transfer_params": {"prompt_token_ids": [1]}, "input_ids": [1], "priority": -9, "bootstrap_host": "a"}
    before(lab, engine).chat(question("Hi.", max_tokens=10**6, top_k=3, **control), {"X-Data-Parallel-Rank": "1"}).ok()
    assert {*control, "max_tokens", "top_k"} & set(engine.chats[-1].body) == {"top_k"}
    assert "X-Data-Parallel-Rank" not in engine.chats[-1].headers


@pytest.mark.parametrize("start", ["Well:", ""])
def test_messages_continues_a_final_assistant_message(lab, engine, start):
    body = question("Hi.")
    wanted = tokenize(render(body) + start)
    body["messages"].append({"role": "assistant", "content": start})
    before(lab, engine).request("/v1/messages", body).ok()
    assert engine.served[-1] == wanted


def test_allowed_tools_become_the_only_tools(lab, engine):
    allowed = {"mode": "required", "tools": [{"type": "function", "function": {"name": "search"}}]}
    before(lab, engine).chat(Agent("a").body(tool_choice={"type": "allowed_tools", "allowed_tools": allowed})).ok()
    body = engine.chats[-1].body
    assert ([tool["function"]["name"] for tool in body["tools"]], body["tool_choice"]) == (["search"], "required")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("reason", "shown"), [("abort", '"api_error"'), ("repetition", '"max_tokens"')])
def test_an_unusual_end_is_not_a_normal_one(lab, engine, reason, shown, stream):
    proxy = before(lab, engine)
    engine.edit = lambda text: text.replace('"finish_reason":"tool_calls"', f'"finish_reason":"{reason}"')
    assert shown in proxy.request("/v1/messages", question("Hi.", stream=stream)).text


def test_no_count_after_a_reset_is_a_miss(lab, engine):
    proxy, agent = before(lab, engine), Agent("reset")
    step(agent, proxy)
    assert step(agent, proxy).cache == "live"
    engine.edit = lambda text: re.sub(r'"prompt_tokens_details":\{.*?\}', '"prompt_tokens_details":null', text)
    assert step(agent, proxy).cache == "cold"


def test_a_reset_after_a_cut_reply_is_a_miss(lab, engine):
    proxy, agent = before(lab, engine), Agent("cut")
    engine.edit = lambda text: text.replace('"finish_reason":"tool_calls"', '"finish_reason":"length"')
    step(agent, proxy)
    engine.cache.clear()
    assert step(agent, proxy).cache == "cold"


def test_events_survive_losses_and_a_restart(lab, engine):
    events = lab.adopt(Publisher(engine))
    events.store([1] * 64, lost=True)
    proxy = before(lab, (engine, EVENTS))
    events.wait_for_subscriber()

    def holds(tokens):
        proxy.wait_for(lambda: cached_by_events(proxy) == tokens, f"{tokens} cached tokens")

    holds(64)
    events.store([2] * 64, lost=True)
    hashes = events.store([3] * 64)
    holds(192)
    events.publish({"type": "BlockRemoved", "block_hashes": hashes[1:], "medium": "GPU"}, lost=True)
    holds(160)
    assert proxy.metric("kv_events_total", kind="gap") == 0
    events.batches.clear()
    events.store([4] * 32)
    holds(32)


def test_a_prompt_goes_where_events_say_that_it_is(lab, kind):
    engines = [lab.adopt(Recorded(kind)) for _ in range(3)]
    publishers = [lab.adopt(Publisher(engine)) for engine in engines]
    proxy = before(lab, *((engine, EVENTS) for engine in engines))
    for seed, holder in enumerate([2, 2, 0]):
        body, known = question(filler(4000, seed)), cached_by_events(proxy)
        publishers[holder].store(tokenize(render(body)))
        proxy.wait_for(lambda known=known: cached_by_events(proxy) > known, "the store")
        assert proxy.chat(body).ok().headers["X-Warmline-Worker"] == engines[holder].name


def test_a_vllm_rank_is_named_by_its_place_among_the_servers_own(lab):
    """Under --data-parallel-hybrid-lb, the metrics have global ranks, and the header takes local ones."""
    engine = lab.adopt(Recorded("vllm"))
    page = engine.pages["/metrics"]
    engine.pages["/metrics"] = b"".join(page.replace(b'engine="0"', b'engine="%d"' % rank) for rank in (2, 3))
    proxy = before(lab, engine)
    for seed in range(4):
        proxy.chat(question(filler(100, seed))).ok()
    assert sorted(call.headers["X-Data-Parallel-Rank"] for call in engine.chats[-4:]) == ["0", "0", "1", "1"]


def test_a_warm_turn_is_not_split(lab):
    prefiller, decoder = lab.adopt(Recorded("vllm")), lab.adopt(Recorded("vllm"))
    proxy, agent = before(lab, (prefiller, {"role": "prefill"}), decoder), Agent("warm", 4000)
    prefiller.edit = lambda text: text.replace('"kv_transfer_params":null', '"kv_transfer_params":{"a":1}')
    for _ in range(3):
        step(agent, proxy)
    assert proxy.metric("splits_total") == 1


@pytest.mark.parametrize("fails", [None, "prefill", "decode"])
def test_a_split_uses_its_parameters_once_and_falls_back_to_a_whole_turn(lab, fails):
    prefiller, decoder = lab.adopt(Recorded("vllm")), lab.adopt(Recorded("vllm"))
    proxy = before(lab, (prefiller, {"role": "prefill"}), decoder)
    parameters = {"do_remote_prefill": True, "remote_block_ids": [[3, 4]]}
    prefiller.edit = lambda text: text.replace(
        '"kv_transfer_params":null', f'"kv_transfer_params":{json.dumps(parameters)}'
    )
    if fails == "prefill":
        prefiller.behave = lambda call: prefiller.answer(call) if call.path == "/tokenize" else call.hang_up()
    if fails == "decode":
        error = 'data: {"error": {"message": "Internal server error", "code": 500}}\n\ndata: [DONE]\n\n'
        decoder.edit = lambda text: text.partition("\n\n")[0] + "\n\n" + error if text.startswith("data:") else text
    sent = len(decoder.chats)
    answer = proxy.chat(question(filler(4000, "long"))).ok()
    assert answer.json()["choices"][0]["finish_reason"] == "tool_calls"
    assert members(answer.json()) >= members(json.loads(decoder.recording["whole"])) - {"token_ids", "prompt_token_ids"}
    legs = [call.body.get("kv_transfer_params") for call in decoder.chats[sent:]]
    assert legs == {None: [parameters], "prefill": [None], "decode": [parameters, None]}[fails]
    assert prefiller.chats[-1].body["max_tokens"] == 1
    assert proxy.metric("splits_total", outcome="failed" if fails else "ok") == 1


def reason(proxy, answer):
    return proxy.report(answer).get("miss")


def test_a_request_that_is_resent_after_a_crash_has_lost_its_worker(lab, kind):
    engines = [lab.adopt(Recorded(kind)) for _ in range(2)]
    proxy, agent = before(lab, *engines, limits={"retries": 0}, handover={"prefill": False}), Agent("crash", 3000)
    home = next(engine for worker in [step(agent, proxy).worker] for engine in engines if engine.name == worker)

    def crash(call):
        if call.path == "/tokenize":
            return home.answer(call)
        call.open_stream()
        return home.kill()

    home.behave = crash
    assert proxy.chat(agent.body()).status == 502
    assert step(agent, proxy).miss == "worker_lost"


@pytest.mark.parametrize("loses_worker", [False, True])
def test_a_lost_conversation_is_a_miss_though_its_replies_are_the_clients_own(lab, kind, loses_worker):
    engines = [lab.adopt(Recorded(kind)) for _ in range(2)]
    proxy, body = before(lab, *engines, handover={"prefill": False}), question(filler(3000, "own"))
    body["messages"].append({"role": "assistant", "content": "Made up."})

    def ask(text):
        return proxy.chat(body | {"messages": [*body["messages"], {"role": "user", "content": text}]}).ok()

    body["messages"] += [{"role": "user", "content": "First."}]
    worker = proxy.chat(body).ok().headers["X-Warmline-Worker"]
    home = next(engine for engine in engines if engine.name == worker)
    assert reason(proxy, ask("Second.")) is None
    home.kill() if loses_worker else home.cache.clear()
    assert reason(proxy, ask("Third.")) == ("worker_lost" if loses_worker else "engine_reused_less")


@pytest.mark.parametrize("events", [False, True])
def test_a_forced_call_that_is_rendered_again_was_not_evicted(lab, engine, events):
    publisher = lab.adopt(Publisher(engine))
    engine.edit = lambda text: re.sub(r'"completion_tokens":\d+', '"completion_tokens":3000', text)
    proxy, agent = before(lab, (engine, EVENTS if events else {})), Agent("forced")
    step(agent, proxy, tool_choice="required")
    if events:
        publisher.store(engine.served[-1])
        proxy.wait_for(lambda: cached_by_events(proxy) > 700, "the store")
    assert step(agent, proxy).miss == "continuation_failed"


def test_a_partial_loss_of_sampled_tokens_is_not_blamed_on_their_continuation(lab, engine):
    proxy, agent = before(lab, engine), Agent("partial", 3000)
    step(agent, proxy)
    engine.cache = [engine.served[-1][:2500]]
    assert step(agent, proxy).miss == "engine_reused_less"


def test_a_prompt_that_fills_no_block_misses_nothing(lab):
    engine = lab.adopt(Recorded("vllm"))
    engine.pages["/metrics"] = engine.pages["/metrics"].replace(b',block_size="32"', b',block_size="128"')
    engine.reused = lambda ids: 0
    proxy = before(lab, engine)
    for size, missed in ((20, None), (300, "regenerated")):
        assert [reason(proxy, proxy.chat(question(filler(size, size))).ok()) for _ in range(2)] == [None, missed]
