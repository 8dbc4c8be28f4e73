"""`continuation: live` on real engines."""

import json

import pytest

from tests.helpers import web
from tests.helpers.agent import FRAMING, Agent, filler, is_same_state
from tests.helpers.tap import Tap
from tests.models.scripted import FINAL_ANSWER, KINDS, REASONING, TEMPLATE


@pytest.mark.parametrize("kind", KINDS)
def test_sampled_tokens_stay_after_calls_and_answers(lab, reference, kind):
    proxy, agent = lab.fleet(kind), Agent(kind)
    assert agent.turn(proxy, stream=True).cache == "cold"
    for fields in ({}, FINAL_ANSWER, FINAL_ANSWER, {}, {}):
        expected = agent.sampled_state(reference(kind))
        turn = agent.turn(proxy, **fields)
        assert (turn.cache, turn.miss) == ("live", None)
        assert turn.is_warm
        assert is_same_state(turn.state, expected)
        assert ("tool_calls" in turn.message) == (not fields)


@pytest.mark.parametrize("kind", KINDS)
def test_states_differ_when_prompts_do(reference, kind):
    agent = Agent("sensitive")
    before = agent.plain_state(reference(kind))
    agent.messages[1]["content"] += " And then some more words."
    assert not is_same_state(agent.plain_state(reference(kind)), before)


def test_thinking_without_tools_is_continued(lab, reference):
    proxy, agent = lab.fleet("hybrid"), Agent("thinker", tools=())
    agent.turn(proxy, **FINAL_ANSWER)
    for _ in range(3):
        expected = agent.sampled_state(reference("hybrid"))
        turn = agent.turn(proxy, **FINAL_ANSWER)
        assert turn.is_warm
        assert is_same_state(turn.state, expected)


def test_a_long_tool_loop_prefills_little_but_its_new_tokens(lab):
    proxy, agent = lab.fleet("hybrid"), Agent("loop")
    engine = proxy.engines[0]
    last = agent.turn(proxy).answer.json()["usage"]
    new = prefilled = 0
    for _ in range(20):
        turn = agent.turn(proxy)
        usage = turn.answer.json()["usage"]
        new += usage["prompt_tokens"] - last["total_tokens"]
        prefilled, last = prefilled + turn.prefilled, usage
    print(f"prefilled {prefilled} tokens for {new} new ones")
    assert 20 * agent.step < new <= 20 * (agent.step + FRAMING)
    assert prefilled <= 1.05 * new
    assert engine.slots()[0]["prompt"].count(REASONING) == 21


def test_a_turn_that_comes_at_once_still_finds_the_frontier(lab):
    proxy, agent = lab.fleet("hybrid", slots=2), Agent("eager")
    for step in range(8):
        answer = proxy.chat(agent.body()).ok()
        usage = answer.json()["usage"]
        assert step == 0 or usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"] <= 100 + FRAMING
        agent.hear(answer.json()["choices"][0]["message"])


def test_a_long_conversation_goes_on_and_is_restored_without_being_settled(lab):
    engine, cold = (lab.engine("recurrent", context=1 << 15) for _ in range(2))
    proxy, agent = lab.before([engine]), Agent("long", 17_000)
    assert agent.turn(proxy).waited_for > 16_384
    for source in ("live", "live", "snapshot"):
        if source == "snapshot":
            assert proxy.metric("ordered_prefill_tokens_total", purpose="settle") == 0
            Agent("other").turn(proxy)
        expected = agent.sampled_state(cold)
        turn = agent.turn(proxy)
        assert (turn.cache, turn.miss) == (source, None)
        assert turn.waited_for <= turn.new + FRAMING
        assert is_same_state(turn.state, expected)


def test_text_that_encodes_to_other_tokens_is_paid_for_once_while_idle(lab, reference):
    model = lab.models("hybrid", retokenizes=False)
    proxy, agent = lab.before([lab.engine(model)]), Agent("respelled")
    agent.turn(proxy)
    for _ in range(3):
        expected = agent.sampled_state(reference(model))
        turn = agent.turn(proxy)
        assert turn.waited_for <= turn.new + FRAMING
        assert turn.prefilled < turn.new + FRAMING + 600  # one reply, a byte per token
        assert is_same_state(turn.state, expected)
    settled = proxy.metric("ordered_prefill_tokens_total", purpose="settle")
    assert settled > 4 * 400
    assert proxy.metric("cached_tokens_total") < proxy.metric("reported_reuse_tokens_total") - 3 * 400


def test_the_model_reads_the_same_text_once_the_frontier_is_gone(lab, reference):
    proxy, agent = lab.fleet("hybrid", snapshots={"enabled": False}), Agent("lost")
    agent.turn(proxy)
    agent.turn(proxy, **FINAL_ANSWER)
    proxy.restart(engines_too=True)
    expected = agent.sampled_state(reference("hybrid"))
    turn = agent.turn(proxy)
    assert (turn.cache, turn.miss) == ("cold", "worker_lost")
    assert is_same_state(turn.state, expected)


def test_an_edit_reaches_the_model_and_keeps_what_came_before(lab, reference):
    proxy, agent = lab.fleet("attention"), Agent("editor")
    for _ in range(3):
        agent.turn(proxy)
    agent.messages[5]["content"] = "Another result."
    del agent.messages[6:]
    expected = agent.sampled_state(reference("attention"))
    turn = agent.turn(proxy)
    assert (turn.miss, turn.answer.headers["X-Warmline-Miss-Message"]) == ("message_edited", "5")
    assert turn.is_warm
    assert is_same_state(turn.state, expected)


def change_tools(agent):
    agent.tools.pop()


def change_system(agent):
    agent.messages[0]["content"] += " Be terse."


def change_reply(agent):
    agent.messages[2]["content"] = "Something else."


@pytest.mark.parametrize(
    ("change", "reason", "message"),
    [(change_tools, "tools_changed", 0), (change_system, "system_changed", 0), (change_reply, "reply_edited", 2)],
)
def test_a_miss_is_explained_in_the_header_the_log_and_the_metrics(lab, reference, change, reason, message):
    proxy, agent = lab.fleet("hybrid"), Agent("changer")
    agent.turn(proxy)
    change(agent)
    expected = agent.plain_state(reference("hybrid"))
    turn = agent.turn(proxy)
    assert is_same_state(turn.state, expected)
    assert turn.miss == reason
    report = proxy.report(turn.answer)
    assert (report["miss"], report["miss_message"], report["reported_tokens"]) == (reason, message, turn.cached)
    assert proxy.metric("cache_misses_total") == proxy.metric("cache_misses_total", reason=reason) == 1


def test_a_slot_used_behind_the_proxys_back_is_a_named_miss(lab, reference):
    proxy, agent = lab.fleet("hybrid"), Agent("victim")
    agent.turn(proxy)
    proxy.engines[0].request("/completion", {"prompt": filler(300, "other"), "n_predict": 1}).ok()
    expected = agent.sampled_state(reference("hybrid"))
    turn = agent.turn(proxy)
    assert (turn.cache, turn.miss) == ("cold", "engine_reused_less")
    assert is_same_state(turn.state, expected)
    assert agent.turn(proxy).is_warm


def test_a_prompt_that_the_engine_reads_otherwise_is_counted_and_not_built_on(lab):
    def with_a_word_more(body):
        if "id_slot" in body and "messages" in body and agent.messages[2:]:
            body["messages"][-1]["content"] += " more"
        return body

    agent = Agent("misread", tools=())
    proxy = lab.before([lab.adopt(Tap(lab.engine(), rewrite=with_a_word_more))])
    agent.turn(proxy, **FINAL_ANSWER)
    assert proxy.metric("cache_failures_total", step="prompt") == 0
    agent.turn(proxy, **FINAL_ANSWER)
    assert proxy.metric("cache_failures_total", step="prompt") == 1
    proxy.stop()
    assert not any(lab.snapshots.iterdir())


def test_forks_of_one_reply_each_read_their_own_branch(lab, reference):
    proxy, agent = lab.fleet("hybrid", slots=2), Agent("trunk")
    agent.turn(proxy)
    fork = Agent("fork")
    fork.messages = [*agent.messages[:-1], agent.messages[-1] | {"content": "The other way."}]
    for branch in (agent, fork, agent, fork):
        expected = branch.sampled_state(reference("hybrid"))
        assert is_same_state(branch.turn(proxy).state, expected)


@pytest.mark.parametrize("replays_the_part", [False, True])
def test_a_cut_reply_is_not_continued_but_its_prompt_is_resumed(lab, reference, replays_the_part):
    proxy, agent = lab.fleet("hybrid"), Agent("cut", 2000)
    cut = proxy.chat(agent.body(max_tokens=40)).ok().json()["choices"][0]
    assert cut["finish_reason"] == "length"
    if replays_the_part:
        agent.hear(cut["message"])
    expected = agent.plain_state(reference("hybrid"))
    turn = agent.turn(proxy)
    assert turn.miss == ("reply_incomplete" if replays_the_part else None)
    assert turn.prefilled < 400
    assert is_same_state(turn.state, expected)


@pytest.mark.parametrize("is_lost", [False, True])
def test_a_replayed_cut_reply_is_a_miss_only_for_what_is_prefilled_again(lab, is_lost):
    proxy, agent = lab.fleet(snapshots={"enabled": False}), Agent("brief", tools=(), replay=None, step=300)
    body = agent.body(max_tokens=1)
    cut = proxy.chat(body).ok().json()
    assert cut["choices"][0]["finish_reason"] == "length"
    agent.hear(cut["choices"][0]["message"] | {"content": "So"})
    if is_lost:
        Agent("other").turn(proxy)
    turn = agent.turn(proxy)
    assert turn.miss == ("reply_incomplete" if is_lost else None)
    assert proxy.report(turn.answer).get("lost_tokens") == (
        cut["usage"]["total_tokens"] - turn.cached if is_lost else None
    )


def test_a_regenerated_reply_resumes_at_the_end_of_the_history(lab):
    proxy, agent = lab.fleet("hybrid"), Agent("again", 2000)
    agent.turn(proxy)
    first = agent.turn(proxy)
    del agent.messages[-2:]
    again = agent.turn(proxy)
    assert again.miss is None
    assert again.prefilled < FRAMING
    assert is_same_state(again.state, first.state)
    assert agent.turn(proxy).is_warm


def test_a_resend_finds_the_part_that_was_prefilled_before_the_client_gave_up(lab):
    engine = lab.engine("hybrid", context=32768, args=["--batch-size", 512])
    proxy, agent = lab.before([engine], snapshots={"enabled": False}), Agent("impatient", 14000)
    connection = web.begin(proxy.port, "/v1/chat/completions", agent.body(stream=True, return_progress=True))
    for line in connection.getresponse():
        if line.startswith(b"data:") and json.loads(line[5:])["prompt_progress"]["processed"] >= 2000:
            break
    connection.close()
    proxy.wait_for(lambda: proxy.metric("requests_total", status=499), "the proxy to notice")
    turn = agent.turn(proxy)
    assert turn.miss == "reply_incomplete"
    assert proxy.report(turn.answer)["reported_tokens"] >= 2000


def test_no_repeated_prompt_aborts_an_engine_that_cannot_rewind(lab):
    proxy, agent = lab.fleet("hybrid"), Agent("trap", 600)
    text = filler(900, "trap")
    # The shorter text ends at the checkpoint that the longer one leaves.
    completions = [("/v1/completions", {"prompt": prompt}) for prompt in (text, text, text[:-4], [97] * 90, [97] * 90)]
    prefilled = agent.body(messages=[*agent.messages, {"role": "assistant", "content": "Well"}])
    chats = [("/v1/chat/completions", body) for body in (agent.body(), prefilled, agent.body(n=1))]
    for path, body in [*completions, *(chat for chat in chats for _ in range(2))]:
        proxy.request(path, body | {"max_tokens": 1}).ok()
    proxy.kill()
    proxy.start()
    proxy.chat(agent.body(max_tokens=1)).ok()
    assert proxy.engines[0].alive


def test_hidden_tokens_give_way_when_the_context_is_full(lab, reference):
    proxy, agent = lab.before([lab.engine("hybrid", context=2048)]), Agent("tight", 600, tools=(), step=20)
    turns = []
    while not any(turn.miss for turn in turns):
        expected = agent.plain_state(reference("hybrid"), **FINAL_ANSWER)
        turns.append(agent.turn(proxy, **FINAL_ANSWER))
    assert turns[-1].miss == "context_full"
    assert is_same_state(turns[-1].state, expected)


def test_a_system_message_stays_in_place_or_is_folded_the_same_way_each_time(lab):
    template = lab.models("hybrid").with_name("strict.jinja")
    refusal = "{%- for m in messages[1:] if m.role == 'system' -%}{{ raise_exception('late system') }}{%- endfor -%}"
    template.write_text(refusal + TEMPLATE)
    for args in ([], ["--chat-template-file", template]):
        proxy, agent = lab.before([lab.engine("hybrid", args=args)]), Agent("reminded")
        agent.turn(proxy)
        agent.messages.append({"role": "system", "content": "Mind the gap."})
        assert agent.turn(proxy).prefilled < 100 + 2 * FRAMING
        assert agent.turn(proxy).is_warm
        prompt = proxy.engines[0].slots()[0]["prompt"]
        assert prompt.index("Mind the gap.") > prompt.index(agent.messages[3]["content"])
