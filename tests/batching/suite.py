"""warmline before real vLLM and SGLang. scripts/test-batching-engines.sh runs it."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from tests.batching.engines import BLOCK, CONTEXT, Sglang, Vllm
from tests.helpers import cli, web
from tests.helpers.agent import Agent, filler, is_same_state, signature
from tests.helpers.fuse import CHAT, MESSAGES, RESPONSES, Fuse, as_heard, busy_worker, long_reply, request_for
from tests.helpers.lab import Lab
from tests.helpers.tap import Tap
from tests.helpers.verifying import report_of, verdicts
from tests.models.script import THOUGHTS, WORDS, chatml
from tests.models.scripted import ARGUMENTS, FINAL_ANSWER, TEXT

KINDS = {
    "vllm": Vllm,
    "second": Vllm,
    "sglang": Sglang,
    "misled": lambda: Vllm(parser="deepseek_r1"),
    "ranks": lambda: Vllm(ranks=2),
    "prefiller": lambda: Vllm(splits=True),
    "decoder": lambda: Vllm(splits=True),
}
TENANTS = [{"name": "ann", "api_key": "ann-key-0123456789"}, {"name": "bob", "api_key": "bob-key-0123456789"}]


@pytest.fixture(scope="session")
def engines():
    """Gives running engines by name. Each takes 3 GB, so those that a test does not ask for are stopped."""
    running = {}

    def only(*names):
        for name in [name for name, engine in running.items() if name not in names or not engine.alive]:
            running.pop(name).kill()
        running.update({name: KINDS[name]().launch() for name in names if name not in running})
        for name in names:
            running[name].ready().reset_cache()
        return [running[name] for name in names]

    yield only
    only()


@pytest.fixture(scope="session", params=["sglang", "vllm"])
def kind(request):
    return request.param


@pytest.fixture
def engine(engines, kind):
    return engines(kind)[0]


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path, None)
    yield lab
    lab.close()


def before(lab, *workers, model=None, **config):
    """Each worker is an engine, or an engine and its further keys."""
    pairs = [worker if isinstance(worker, tuple) else (worker, {}) for worker in workers]
    listed = [{"url": engine.url} | keys for engine, keys in pairs]
    proxy = lab.before([], {"workers": listed} | (model or {}), **config)
    proxy.wait_for(lambda: proxy.metric("worker_up") == len(listed), "every worker")
    return proxy


def counts(answer):
    """Prompt, cached and completion tokens of a chat."""
    usage = answer.events()[-1]["usage"] if answer.text.startswith(("data:", ":")) else answer.json()["usage"]
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0)
    return usage["prompt_tokens"], cached, usage["completion_tokens"]


def step(agent, proxy, stream=False, **fields):
    mode = {"stream_options": {"include_usage": True}} if stream else {"logprobs": False, "top_logprobs": None}
    return agent.turn(proxy, stream=stream, **mode | fields)


def continues(later, earlier):
    """All whole blocks of the earlier prompt and reply were reused. The last sampled token has no KV."""
    prompt, _, completion = counts(earlier.answer)
    return counts(later.answer)[1] == (prompt + completion - 1) // BLOCK * BLOCK


def members(reply):
    """The names in a whole chat completion, its choice and its message."""
    choice = reply["choices"][0]
    return {*reply, *choice, *choice["message"]}


def last_chat(tap):
    """A check of the spliced prompt may call /tokenize after it."""
    return [call.body for call in tap.calls if call.path == "/v1/chat/completions"][-1]


def question(text, **fields):
    return {"model": "m", "temperature": 0, "max_tokens": 120, "messages": [{"role": "user", "content": text}]} | fields


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("ending", [{}, FINAL_ANSWER], ids=["calls", "answers"])
def test_a_forgetful_agent_continues_the_sampled_tokens(lab, engine, stream, ending):
    proxy, agent = before(lab, engine), Agent("loop")
    turns = [step(agent, proxy, stream, **ending) for _ in range(4)]
    assert all(continues(later, earlier) for earlier, later in pairwise(turns))
    assert [turn.cache for turn in turns] == ["cold", "live", "live", "live"]
    for turn in turns:
        assert turn.message["content"].strip() == TEXT
        calls = [json.loads(call["function"]["arguments"]) for call in turn.message.get("tool_calls") or ()]
        assert calls == ([] if ending else [ARGUMENTS])
        assert '_ids"' not in turn.answer.text
    assert proxy.metric("cache_failures_total") == 0


def test_the_served_prompt_is_the_sampled_one(lab, engine):
    tap = lab.adopt(Tap(engine))
    proxy, agent = before(lab, tap), Agent("served")
    first = agent.body()
    for _ in range(3):
        step(agent, proxy)
    body = last_chat(tap)
    ids = body.get("input_ids") or body["kv_transfer_params"]["prompt_token_ids"]
    opening = engine.request("/tokenize", {key: first[key] for key in ("model", "messages", "tools")}).json()["tokens"]
    reply = "".join(("<think>", *THOUGHTS, "</think>", *WORDS, *chatml().call, "<|im_end|>\n"))
    results = [message["content"] for message in agent.messages if message["role"] == "tool"][:2]
    wrapped = "<|im_start|>user\n<tool_response>\n{}\n</tool_response><|im_end|>\n<|im_start|>assistant\n"
    rest = "".join(reply + wrapped.format(result) for result in results)
    assert ids == opening + engine.request("/tokenize", {"model": "m", "prompt": rest}).json()["tokens"]


def test_a_warm_turn_has_the_logprobs_of_a_cold_one(lab, engine):
    proxy, agent = before(lab, engine), Agent("state")
    step(agent, proxy), step(agent, proxy)

    def state(server):
        answer = server.chat(agent.body(logprobs=True, top_logprobs=2)).ok()
        return counts(answer)[1], signature(answer.json()["choices"][0]["logprobs"]["content"])

    reused, warm = state(proxy)
    engine.reset_cache()
    none, cold = state(proxy)
    assert (reused > 1000, none) == (True, 0)
    assert is_same_state(warm, cold)
    assert not is_same_state(warm, state(engine)[1]), "the reasoning that the client dropped is part of the state"


def test_faithful_serves_what_a_direct_request_does(lab, engine):
    proxy, agent = before(lab, engine, model={"continuation": "faithful"}), Agent("faithful")
    step(agent, proxy)
    assert counts(proxy.chat(agent.body()).ok())[0] == counts(engine.chat(agent.body()).ok())[0]


def test_sampled_tokens_outlast_the_proxy(lab, engine):
    proxy, agent = before(lab, engine), Agent("restart")
    step(agent, proxy)
    last = step(agent, proxy)
    proxy.restart()
    assert continues(step(agent, proxy), last)


def test_an_engine_that_ignores_ids_is_served_messages(lab, engine):
    ignoring = Tap(
        engine, rewrite=lambda body: {k: v for k, v in body.items() if k not in ("input_ids", "kv_transfer_params")}
    )
    proxy, agent = before(lab, lab.adopt(ignoring)), Agent("ignored")
    turns = [step(agent, proxy) for _ in range(2)]
    assert counts(turns[1].answer)[1] >= counts(turns[0].answer)[0] // BLOCK * BLOCK
    assert "ignores the token ids" in proxy.log
    assert not {"input_ids", "kv_transfer_params"} & set(last_chat(ignoring))


def test_messages_with_reminders_in_mid_conversation(lab, engine):
    proxy = before(lab, engine)
    tools = [{"name": "read", "description": "Reads.", "input_schema": {"type": "object", "properties": {}}}]
    messages = [{"role": "user", "content": filler(700, "messages")}]
    body = {
        "model": "m",
        "max_tokens": 32000,
        "temperature": 0,
        "system": "Help.",
        "tools": tools,
        "messages": messages,
    }
    held = 0
    for _ in range(3):
        counted = proxy.request("/v1/messages/count_tokens", body).ok().json()["input_tokens"]
        reply = proxy.request("/v1/messages", body).ok().json()
        usage, call = reply["usage"], reply["content"][-1]
        assert (reply["stop_reason"], call["input"]) == ("tool_use", ARGUMENTS)
        assert usage["cache_read_input_tokens"] == held // BLOCK * BLOCK
        assert usage["input_tokens"] + usage["cache_read_input_tokens"] == counted
        held = counted + usage["output_tokens"] - 1
        messages.append({"role": "assistant", "content": [b for b in reply["content"] if b["type"] != "thinking"]})
        messages.append(
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call["id"], "content": "x"}]}
        )
        messages.append({"role": "system", "content": "Keep going."})
    late = [{"role": "user", "content": "a"}, {"role": "system", "content": "b"}]
    assert engine.chat(question("", messages=late)).status != 200


def test_responses_tool_loop(lab, engine):
    proxy = before(lab, engine)
    items = [{"role": "user", "content": filler(700, "responses")}]
    tools = [{"type": "function", "name": "read", "parameters": {"type": "object", "properties": {}}}]
    held = 0
    for _ in range(3):
        body = {"model": "m", "temperature": 0, "input": items, "tools": tools, "stream": True}
        response = proxy.request("/v1/responses", body).ok().events()[-1]["response"]
        usage, call = response["usage"], response["output"][-1]
        assert json.loads(call["arguments"]) == ARGUMENTS
        assert usage["input_tokens_details"]["cached_tokens"] == held // BLOCK * BLOCK
        held = usage["total_tokens"] - 1
        items += [item for item in response["output"] if item["type"] != "reasoning"]
        items.append({"type": "function_call_output", "call_id": call["call_id"], "output": "x"})


def test_tenants_share_no_blocks(lab, engine):
    proxy, body = before(lab, (engine, {"kv_events": "auto"}), tenants=TENANTS), question(filler(600, "tenants"))
    answers = [
        proxy.chat(body, {"Authorization": f"Bearer {name}-key-0123456789"}).ok() for name in ("ann", "bob", "ann")
    ]
    assert [counts(answer)[1] > 0 for answer in answers] == [False, False, True]


def test_a_clients_salt_narrows_its_cache(lab, engine):
    proxy, body = before(lab, (engine, {"kv_events": "auto"})), question(filler(600, "salts"))
    answers = [proxy.chat(body | {"cache_salt": salt}).ok() for salt in ("ann", "bob", None, "ann")]
    assert [counts(answer)[1] > 0 for answer in answers] == [False, False, False, True]


@pytest.mark.parametrize("name", ["m", "mistyped", "m:mistyped"])
def test_a_sole_model_answers_to_the_names_that_its_engine_does(lab, engine, name):
    body = question("Hi.", model=name, max_tokens=1)
    assert (before(lab, engine).chat(body).status == 200) == (engine.chat(body).status == 200)


def test_no_client_sets_control_fields(lab, engine):
    proxy, body = before(lab, engine), question(filler(200, "control"))
    control = {"kv_transfer_params": {"prompt_token_ids": [1, 2, 3]}, "input_ids": [1, 2, 3]}
    assert counts(engine.chat(body | control).ok())[0] == 3
    assert counts(proxy.chat(body | control).ok())[0] == counts(engine.chat(body).ok())[0]


@pytest.mark.parametrize("limit", [CONTEXT - 100, CONTEXT, 10**6])
def test_an_output_limit_beyond_the_context_is_clamped(lab, engine, limit):
    proxy, agent = before(lab, engine), Agent("limit")
    assert limit <= CONTEXT or engine.chat(agent.body(max_tokens=limit)).status == 400
    first = step(agent, proxy, max_tokens=limit)
    assert continues(step(agent, proxy, True, max_tokens=None, max_completion_tokens=limit), first)
    raw = {"model": "m", "temperature": 0, "prompt": filler(200, "raw"), "max_tokens": limit}
    assert proxy.request("/v1/completions", raw).ok().json()["choices"][0]["finish_reason"] == "stop"


def test_a_prompt_beyond_the_context_is_an_overflow(lab, engine):
    answer = before(lab, engine).chat(question(filler(CONTEXT + 1, "long")))
    assert (answer.status, answer.json()["error"]["code"]) == (400, "context_length_exceeded")


@pytest.mark.parametrize("start", ["Well:", ""])
def test_messages_continues_a_final_assistant_message(lab, engine, start):
    proxy, body = before(lab, engine), question("Hi.")
    plain = proxy.request("/v1/messages/count_tokens", body).ok().json()["input_tokens"]
    body["messages"].append({"role": "assistant", "content": start})
    usage = proxy.request("/v1/messages", body).ok().json()["usage"]
    # The template may open the reply with an empty thought.
    assert 0 <= usage["input_tokens"] + usage["cache_read_input_tokens"] - plain - len(start) <= 6


@pytest.mark.parametrize("flags", [{}, {"continue_final_message": True, "add_generation_prompt": False}])
def test_in_chat_the_clients_flags_decide(lab, engine, flags):
    body = question("Hi.", **flags)
    body["messages"].append({"role": "assistant", "content": "Well:"})
    assert counts(before(lab, engine).chat(body).ok())[0] == counts(engine.chat(body).ok())[0]


def test_the_stop_sequence_is_named(lab, engine):
    reply = before(lab, engine).request("/v1/messages", question("Hi.", stop_sequences=["item3,"])).ok().json()
    assert (reply["stop_reason"], reply["stop_sequence"]) == ("stop_sequence", "item3,")


def test_allowed_tools(lab, engine):
    allowed = {"mode": "auto", "tools": [{"type": "function", "function": {"name": "read"}}]}
    proxy, agent = before(lab, engine), Agent("allowed")
    for _ in range(2):
        turn = step(agent, proxy, tool_choice={"type": "allowed_tools", "allowed_tools": allowed})
        assert turn.message["tool_calls"][0]["function"]["name"] == "read"


@pytest.mark.parametrize(("events", "stream"), [(False, False), (True, False), (True, True)])
def test_a_reset_cache_is_not_called_live(lab, engine, events, stream):
    proxy, agent = before(lab, (engine, {"kv_events": "auto"} if events else {})), Agent("reset")
    step(agent, proxy)
    assert step(agent, proxy).cache == "live"
    if events:
        proxy.wait_for(lambda: cached_by_events(proxy) > 1000, "the stores")
    engine.reset_cache()
    if events:
        engine.chat(question("Hi.", max_tokens=1)).ok()  # an idle vLLM publishes nothing
        proxy.wait_for(lambda: cached_by_events(proxy) == 0, "the clear")
    turn = step(agent, proxy, stream)
    assert (turn.cache, counts(turn.answer)[1]) == ("cold", 0)


def cached_by_events(proxy):
    workers = proxy.admin("/api/status").json()["workers"]
    return sum(rank.get("cached_tokens") or 0 for worker in workers for rank in worker["ranks"])


def test_events_are_replayed_from_before_the_proxy_started(lab, engine):
    prompt, _, completion = counts(engine.chat(question(filler(900, "earlier"))).ok())
    proxy = before(lab, (engine, {"kv_events": f"tcp://127.0.0.1:{engine.events}"}))
    probed = 4 * BLOCK  # two prompts of two blocks
    held = (prompt + completion - 1) // BLOCK * BLOCK + probed
    proxy.wait_for(lambda: cached_by_events(proxy) == held, "the replay")
    assert proxy.metric("kv_events_total", kind="gap") == 0


def test_load_is_read_from_the_engine(lab, engine):
    proxy = before(lab, engine)
    busy = web.begin(
        engine.port, "/v1/chat/completions", question("Hi.", max_tokens=4000, ignore_eos=True, stream=True)
    )
    proxy.wait_for(lambda: proxy.metric("engine_running_requests") == 1, "a running request")
    assert proxy.metric("engine_kv_used_ratio") < 1
    busy.close()
    proxy.wait_for(lambda: proxy.metric("engine_running_requests") == 0, "an idle engine")


def with_a_fuse(lab, engine, **model):
    """Two workers that are one engine, which takes a minute to start. So the fuse cuts its stream and lets it live."""
    fuse = Fuse()
    fuse.blow = lambda engine: None
    workers = (lab.adopt(fuse.before(engine)) for _ in range(2))
    return fuse, before(lab, *workers, model=model, limits={"worker_failures": 0})


@pytest.mark.parametrize(("path", "continuation"), [(CHAT, "live"), (MESSAGES, "faithful"), (RESPONSES, "live")])
def test_a_reply_goes_on_wherever_its_stream_is_cut(lab, engine, path, continuation):
    fuse, proxy = with_a_fuse(lab, engine, continuation=continuation)

    def hear(name, *positions, **fields):
        fuse.light(*positions)
        return as_heard(path, proxy.request(path, request_for(path, Agent(name).body(**fields))).ok())

    short, whole = hear("short", max_tokens=20), hear("whole")
    assert "Pondering" in str(whole["reply"])
    positions = range(1, fuse.passed + 1, 1 if path == CHAT else 7)
    for position in positions:
        assert hear(f"at {position}", position) == whole, position
        for _ in range(4):  # a worker that lives spends the budget for retries, which five requests make up for
            proxy.chat(question("Hi.", max_tokens=1)).ok()
    assert hear("limited", 9, max_tokens=20) == short
    assert proxy.metric("resumed_replies_total", outcome="ok") == len(positions) + 1
    print(f"{engine.engine} {path}: {len(positions)} positions")


def test_the_turn_after_a_resumed_reply_is_warm(lab, engine):
    (fuse, proxy), agent = with_a_fuse(lab, engine), Agent("resumed")
    step(agent, proxy)
    fuse.light(len(THOUGHTS) + 5)
    resumed = step(agent, proxy, True)
    assert proxy.metric("resumed_replies_total", outcome="ok") == 1 and continues(step(agent, proxy), resumed)


def test_removed_blocks_are_followed(lab, engines):
    (engine,) = engines("vllm")
    proxy = before(lab, (engine, {"kv_events": "auto"}))
    for seed in range(40):
        proxy.chat(question(filler(4000, seed), max_tokens=1)).ok()
        if proxy.metric("kv_events_total", kind="removed") > 0:
            break
    assert proxy.metric("kv_events_total", kind="removed") > 0
    assert cached_by_events(proxy) <= proxy.admin("/api/status").json()["workers"][0]["ranks"][0]["kv_tokens"]


def test_chats_with_one_system_prompt_spread(lab, engines):
    pair = engines("vllm", "second")
    proxy = before(lab, *pair)
    start = sum(engine.prefilled() for engine in pair)
    agents = [Agent(f"spread {n}", 40, system=filler(3000, "shared"), step=20) for n in range(16)]
    with ThreadPoolExecutor(16) as pool:
        turns = list(pool.map(lambda agent: [step(agent, proxy, True) for _ in range(2)], agents))
    homes = [first.worker for first, _ in turns]
    assert all(homes.count(engine.name) >= 6 for engine in pair)
    system, own = 3500, 170  # with the tools; at most, of a conversation
    assert sum(engine.prefilled() for engine in pair) - start < 2 * system + 16 * own


def test_events_show_what_another_replica_sent(lab, engines):
    pair = engines("vllm", "second")
    proxy = before(lab, *((engine, {"kv_events": "auto"}) for engine in pair))
    for seed, engine in enumerate([pair[1], pair[1], pair[0], pair[0]]):
        body, known = question(filler(2000, ("other", seed))), cached_by_events(proxy)
        engine.chat(body).ok()
        proxy.wait_for(lambda known=known: cached_by_events(proxy) >= known + 2000, "the stores")
        answer = proxy.chat(body).ok()
        assert (answer.headers["X-Warmline-Worker"], counts(answer)[1] > 1900) == (engine.name, True)


def test_failover_and_restart(lab, engines):
    pair = engines("vllm", "second")
    proxy, agent = before(lab, *((engine, {"kv_events": "auto"}) for engine in pair)), Agent("failover")
    first = step(agent, proxy)
    home = next(engine for engine in pair if engine.name == first.worker)
    home.kill()
    moved = step(agent, proxy)
    prompt, _, completion = counts(first.answer)
    assert (moved.worker != first.worker, moved.cache, moved.miss) == (True, "cold", "worker_lost")
    assert counts(moved.answer)[0] > prompt + completion + 100, "the sampled tokens went along"
    assert continues(step(agent, proxy), moved)

    home.launch().ready()
    proxy.wait_for(lambda: proxy.metric("worker_up") == 2, "the restarted engine")
    body, known = question(filler(2000, "restarted")), cached_by_events(proxy)
    home.chat(body).ok()
    proxy.wait_for(lambda: cached_by_events(proxy) >= known + 2000, "its events")
    assert proxy.chat(body).ok().headers["X-Warmline-Worker"] == home.name


def test_a_worker_whose_core_is_stopped_loses_its_turns_until_it_goes_on(lab, engines):
    stopped, other = engines("vllm", "second")
    proxy = before(lab, stopped, other, timeouts={"progress": "5s"})
    with stopped.core_stopped(), ThreadPoolExecutor(4) as clients:
        answers = clients.map(lambda number: proxy.chat(question(f"Question {number}")).ok(), range(4))
        assert {answer.headers["X-Warmline-Worker"] for answer in answers} == {other.name}
        assert proxy.metric("worker_up") == 1
    proxy.wait_for(lambda: proxy.metric("worker_up") == 2, "it to return")


def test_a_prefiller_without_a_connector_leaves_turns_whole(lab, engines):
    prefiller, decoder = engines("vllm", "second")
    proxy = before(lab, (prefiller, {"role": "prefill"}), decoder)
    for seed in range(2):
        assert step(Agent(f"whole {seed}", 3000), proxy).message["content"].strip() == TEXT
    assert (proxy.metric("splits_total", outcome="failed"), proxy.metric("splits_total", outcome="ok")) == (1, 0)
    assert "--kv-transfer-config" in proxy.log


def test_reasoning_stays_reasoning_with_a_parser_that_reads_the_whole_prompt(lab, engines):
    proxy, agent = before(lab, *engines("misled")), Agent("misled")
    assert [step(agent, proxy, True).message["content"].strip() for _ in range(3)] == [TEXT] * 3
    assert "reasoning parser is misled" in proxy.log


def test_each_rank_is_a_cache(lab, engines):
    (engine,) = engines("ranks")
    proxy = before(lab, (engine, {"kv_events": "auto"}))
    agents = [Agent(f"rank {n}") for n in range(6)]
    with ThreadPoolExecutor(6) as pool:
        firsts = list(pool.map(lambda agent: step(agent, proxy), agents))
    assert all(continues(step(agent, proxy), first) for agent, first in zip(agents, firsts, strict=True))
    assert all(engine.prefilled(engine=rank) > 1500 for rank in (0, 1))
    ranks = proxy.admin("/api/status").json()["workers"][0]["ranks"]
    assert [rank["cached_tokens"] > 1500 for rank in ranks] == [True, True]


@pytest.mark.parametrize("stream", [False, True])
def test_only_long_prefills_are_split(lab, engines, stream):
    prefiller, decoder = engines("prefiller", "decoder")
    proxy, agent = before(lab, (prefiller, {"role": "prefill"}), decoder), Agent(f"split {stream}", 3000)

    def computed(**fields):
        start = prefiller.prefilled(), decoder.prefilled()
        turn = step(agent, proxy, stream, **fields)
        assert (turn.worker, turn.message["content"].strip()) == (decoder.name, TEXT)
        assert "remote_" not in turn.answer.text
        return counts(turn.answer)[0], prefiller.prefilled() - start[0], decoder.prefilled() - start[1]

    prompt, there, here = computed()
    assert (there >= prompt - BLOCK, here <= 1) == (True, True)
    _, there, here = computed(then=filler(2500, "long result"))
    assert (there, here < 200) == (0, True)
    _, there, here = computed()
    assert (2500 < there < 3200, here <= 1) == (True, True)
    assert (proxy.metric("splits_total", outcome="ok"), proxy.metric("splits_total", outcome="failed")) == (2, 0)


def test_an_unstreamed_split_turn_has_every_member_of_a_whole_one(lab, engines):
    prefiller, decoder = engines("prefiller", "decoder")
    proxy, body = before(lab, (prefiller, {"role": "prefill"}), decoder), question(filler(3000, "members"))
    split, whole = proxy.chat(body).ok().json(), decoder.chat(body).ok().json()
    assert proxy.metric("splits_total", outcome="ok") == 1
    assert members(split) >= members(whole)
    assert split["choices"][0]["message"]["content"] == whole["choices"][0]["message"]["content"]


def test_a_split_turn_has_the_logprobs_of_a_whole_one(lab, engines):
    prefiller, decoder = engines("prefiller", "decoder")
    proxy = before(lab, (prefiller, {"role": "prefill"}), decoder)
    body = question(filler(3000, "same"), logprobs=True, top_logprobs=2, stream=True)

    def state(server):
        choices = [choice for event in server.chat(body).ok().events() for choice in event["choices"]]
        return signature([token for choice in choices for token in (choice.get("logprobs") or {}).get("content", ())])

    whole = state(decoder)
    decoder.reset_cache()
    assert is_same_state(state(proxy), whole)
    assert proxy.metric("splits_total", outcome="ok") == 1


@pytest.mark.parametrize("stream", [False, True])
def test_a_failed_transfer_leaves_the_turn_whole(lab, engines, stream):
    def spoil(body):
        if "remote_engine_id" in body.get("kv_transfer_params", ()):
            body["kv_transfer_params"]["remote_engine_id"] = "gone"
        return body

    prefiller, decoder = engines("prefiller", "decoder")
    proxy = before(lab, (prefiller, {"role": "prefill"}), lab.adopt(Tap(decoder, rewrite=spoil)))
    for seed in range(4):
        assert step(Agent(f"failed {seed}", 3000), proxy, stream).message["content"].strip() == TEXT
    assert (proxy.metric("splits_total", outcome="failed"), proxy.metric("splits_total", outcome="ok")) == (3, 0)


def test_a_dead_prefiller_leaves_the_turn_whole(lab, engines):
    prefiller, decoder = engines("prefiller", "decoder")
    proxy = before(lab, (prefiller, {"role": "prefill"}), decoder, timeouts={"health_interval": "10m"})
    prefiller.kill()
    assert step(Agent("dead", 3000), proxy).message["content"].strip() == TEXT
    assert proxy.metric("splits_total", outcome="failed") == 1


def test_a_drained_workers_conversations_are_prefilled_on_the_other(lab, engines):
    old, new = engines("vllm", "second")
    proxy, agents = before(lab, old), [Agent(f"drained {number}") for number in range(3)]
    last = [step(agent, proxy) for agent in agents * 2][3:]
    cli.tell(proxy, "workers", "add", new.url)
    cli.tell(proxy, "workers", "drain", old.url)
    saved, turns = proxy.metric("cached_tokens_total"), [step(agent, proxy) for agent in agents]
    print("prompt and cached tokens after the drain:", [counts(turn.answer)[:2] for turn in turns])
    assert {turn.worker for turn in turns} == {new.name}
    assert all(counts(later.answer)[1] >= counts(earlier.answer)[0] for earlier, later in zip(last, turns, strict=True))
    # All that counts as saved is the tools, which the later ones found from the first.
    assert proxy.metric("cached_tokens_total") - saved < sum(counts(turn.answer)[1] for turn in turns) / 2
    assert all(continues(step(agent, proxy), turn) for agent, turn in zip(agents, turns, strict=True))


def test_verify_skips_sglang_whose_logprobs_name_no_token_ids(engines, tmp_path):
    report = report_of(tmp_path, "--worker", engines("sglang")[0].url, "--tokens", 600, status=3)
    assert verdicts(report) == ["skipped"] * 5


def test_verify_passes_what_one_engine_can_show(engines, tmp_path):
    report = report_of(tmp_path, "--worker", engines("vllm")[0].url, "--tokens", 600)
    assert verdicts(report) == ["passed", "skipped", "skipped", "passed", "passed"]


def test_verify_moves_a_conversation_to_the_other_engine(engines, tmp_path):
    old, new = engines("vllm", "second")
    report = report_of(tmp_path, "--worker", old.url, "--worker", new.url, "--tokens", 600)
    assert verdicts(report) == ["passed", "skipped", "passed", "passed", "passed"]


def test_a_drain_prefills_beside_a_running_request(lab, engines):
    old, new = engines("vllm", "second")
    proxy, agent = before(lab, old), Agent("beside")
    last = step(agent, proxy)
    cli.tell(proxy, "workers", "add", new.url)
    busy = web.begin(new.port, CHAT, question("Hi.", max_tokens=7000, ignore_eos=True, stream=True))
    proxy.wait_for(lambda: proxy.metric("engine_running_requests") == 1, "a running request")
    assert "Conversations handed over: 1 of 1." in cli.tell(proxy, "workers", "drain", old.url)
    assert new.metric("num_requests_running") >= 1
    busy.close()
    assert counts(step(agent, proxy).answer)[1] >= counts(last.answer)[0]


def test_a_reply_outlives_the_core_of_its_engine(lab, engines):
    pair = engines("vllm", "second")
    proxy = before(lab, *pair)
    # Reasoning would count the tag that opens it, which the bias keeps the model from writing.
    rest, busy = long_reply(proxy, 400, chat_template_kwargs={"enable_thinking": False}), busy_worker(proxy)
    victim = next(engine for engine in pair if engine.name == busy)
    victim.signal_cores(signal.SIGKILL)
    heard = rest()
    victim.kill()
    assert ("".join(heard["reply"][:2]), heard["usage"][1], heard["ids"]) == ("a" * 400, 400, (1, 0))
    assert proxy.metric("resumed_replies_total", outcome="ok") == 1
