"""Requests other than a growing chat cost no more prefill than on the engine alone, and get a cold engine's answer."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.differential.scripting import shared_length
from tests.helpers import web
from tests.helpers.agent import FRAMING, Agent, filler, is_same_state, signature
from tests.helpers.cluster import start_fronts
from tests.helpers.stand_in import Call, StandIn
from tests.models.scripted import FINAL_ANSWER, TEMPLATE

CHAT, RAW = "/v1/chat/completions", "/v1/completions"
MARKERS = ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>")
THINKING_OFF = {"chat_template_kwargs": {"enable_thinking": False}}
IS_OFF = "enable_thinking is defined and not enable_thinking"
SWITCH_AT_END = TEMPLATE + f"{{%- if add_generation_prompt and {IS_OFF} %}}{{{{- '<think>' }}}}{{%- endif %}}"
# As in GLM-4.5's template, every user message shows the switch.
SWITCH_IN_HISTORY = (
    f"{{%- if {IS_OFF} %}}{{%- set all = namespace(list=[]) %}}{{%- for m in messages %}}"
    "{%- set all.list = all.list + [{'role': 'user', 'content': m.content + '/nothink'} if m.role == 'user' else m] %}"
    "{%- endfor %}{%- set messages = all.list %}{%- endif %}"
) + TEMPLATE


def cost(proxy, path, body):
    before = proxy.prefilled()
    answer = proxy.request(path, {"model": "m", "temperature": 0} | body).ok()
    return proxy.prefilled() - before, answer


def state(answer):
    return signature(answer.json()["completion_probabilities"])


def cold_state(engine, path, body):
    return state(engine.request(path, body | {"temperature": 0, "cache_prompt": False}).ok())


@pytest.mark.parametrize("kind", ["attention", "hybrid"])
def test_an_option_that_changes_only_the_prompts_end_costs_only_that(lab, kind):
    proxy, agent = lab.before([lab.engine(lab.models(kind, template=SWITCH_AT_END))]), Agent("switch")
    agent.turn(proxy)
    for fields in (THINKING_OFF, {}, THINKING_OFF):
        turn = agent.turn(proxy, **fields)
        assert (turn.cache, turn.miss, turn.is_warm) == ("live", None, True)
    proxy.restart()
    assert agent.turn(proxy).is_warm


def test_an_option_that_changes_earlier_messages_reaches_them_all(lab):
    engine = lab.engine(lab.models("attention", template=SWITCH_IN_HISTORY))
    proxy, agent = lab.before([engine]), Agent("history", tools=())
    agent.turn(proxy, **FINAL_ANSWER)
    for fields, switches in ((THINKING_OFF, 2), ({}, 0)):
        turn = agent.turn(proxy, **FINAL_ANSWER | fields)
        assert turn.miss == "options_changed"
        assert engine.slots()[0]["prompt"].count("/nothink") == switches
    assert agent.turn(proxy, **FINAL_ANSWER).is_warm


def test_a_templates_own_system_text_goes_once_the_conversation_has_one(lab):
    own = "{%- if not messages | selectattr('role', 'equalto', 'system') | list %}{{- 'Own text.' }}{%- endif %}"
    engine = lab.engine(lab.models("attention", template=own + TEMPLATE))
    proxy, agent = lab.before([engine]), Agent("late", tools=())
    del agent.messages[0]
    agent.turn(proxy, **FINAL_ANSWER)
    assert "Own text." in engine.slots()[0]["prompt"]
    agent.messages.insert(-1, {"role": "system", "content": "Be brief."})
    agent.turn(proxy, **FINAL_ANSWER)
    assert "Own text." not in engine.slots()[0]["prompt"]


def test_a_twin_conversation_never_gets_the_text_that_other_options_rendered(lab):
    engine = lab.engine(lab.models("attention", template=SWITCH_IN_HISTORY))
    proxy = lab.before([engine])
    for fields, switches in ((THINKING_OFF, 3), ({}, 0)):
        twin = Agent("twin", tools=())
        for _ in range(3):
            twin.turn(proxy, **FINAL_ANSWER | fields)
        assert engine.slots()[0]["prompt"].count("/nothink") == switches


@pytest.mark.parametrize("kind", ["attention", "hybrid"])
def test_the_continue_button_goes_on_in_the_conversations_slot(lab, kind):
    proxy, agent = lab.fleet(kind, slots=2), Agent("continued", tools=())
    agent.turn(proxy, **FINAL_ANSWER)
    cut = agent.turn(proxy, max_tokens=35, **FINAL_ANSWER)
    agent.messages.pop()
    body = agent.body(continue_final_message=True, add_generation_prompt=False, **FINAL_ANSWER)
    prefilled, answer = cost(proxy, CHAT, body)
    assert prefilled < 100
    assert answer.json()["choices"][0]["message"]["content"].startswith(cut.message["content"].strip())


@pytest.mark.parametrize("shape", ["text", "list", "ids", "list of ids", "mixed"])
def test_a_raw_prompt_keeps_its_slot_and_its_snapshot_in_any_shape(lab, reference, shape):
    proxy, text = lab.fleet(), filler(900, "story")

    def body():
        ids = proxy.request("/tokenize", {"content": text}).ok().json()["tokens"]
        shapes = {"text": text, "list": [text], "ids": ids, "list of ids": [ids], "mixed": [*ids[:50], text[50:]]}
        return {"prompt": shapes[shape], "n_predict": 8, "n_probs": 2}

    cost(proxy, "/completion", body())
    for source in ("live", "snapshot"):
        text += "\n" + filler(59, source)
        prefilled, answer = cost(proxy, "/completion", body())
        assert prefilled <= 60 + FRAMING
        assert answer.headers["X-Warmline-Cache"] == source
        assert is_same_state(state(answer), cold_state(reference("attention"), "/completion", body()))
        cost(proxy, RAW, {"prompt": filler(600, "another"), "max_tokens": 1})


def test_a_batch_of_prompts_reuses_what_the_engine_has(lab):
    proxy, examples = lab.fleet(slots=2), filler(900, "examples")
    costs = [cost(proxy, RAW, {"prompt": [examples + a, examples + b], "max_tokens": 1})[0] for a, b in ("ab", "cd")]
    assert costs[1] <= FRAMING


@pytest.mark.parametrize("kind", ["attention", "hybrid"])
def test_two_choices_cost_one_turn_and_only_the_slots_that_they_take(lab, kind):
    proxy = lab.before([lab.engine(kind, slots=3, snapshots=None)])
    asker, others = Agent("asker"), [Agent("first other"), Agent("second other")]
    for agent in (asker, *others):
        agent.turn(proxy)
    several = asker.turn(proxy, n=2)
    assert len(several.answer.json()["choices"]) == 2
    assert several.prefilled <= 2 * (several.new + FRAMING)  # some builds count the copy too
    assert asker.turn(proxy).prefilled < 700
    assert sorted(agent.turn(proxy).is_warm for agent in others) == [False, True]


def infill(editor, typed, files=("a", "b")):
    extra = [{"filename": f"{name}.py", "text": filler(601, (editor, name))} for name in files]
    text = {"input_prefix": filler(100, editor) + "x" * typed, "input_suffix": "\n"}
    return text | {"input_extra": extra, "n_predict": 8, "n_probs": 2}


def test_editors_keep_their_slots_and_come_back_from_snapshots(lab, reference):
    model = lab.models("attention", specials=MARKERS)
    proxy = lab.before([lab.engine(model, slots=2)])
    costs = [cost(proxy, "/infill", infill(editor, typed))[0] for typed in range(3) for editor in "ab"]
    assert max(costs[2:]) <= 8
    assert proxy.metric("snapshot_bytes") == 0  # no keystroke causes a save
    for editor in "cd":
        cost(proxy, "/infill", infill(editor, 0))
    prefilled, answer = cost(proxy, "/infill", infill("a", 3))
    assert (answer.headers["X-Warmline-Cache"], prefilled <= FRAMING) == ("snapshot", True)
    assert is_same_state(state(answer), cold_state(reference(model), "/infill", infill("a", 3)))


def test_an_editor_that_drops_its_oldest_file_has_the_rest_shifted(lab):
    engine = lab.engine(lab.models("attention", specials=MARKERS), slots=2, args=["--cache-reuse", 256])
    proxy = lab.before([engine])
    cost(proxy, "/infill", infill("a", 0, "abc"))
    assert cost(proxy, "/infill", infill("a", 0, "bcd"))[0] < 900


@pytest.mark.parametrize("by_client", [False, True])
def test_a_sliding_window_is_shifted_and_never_saved_so(lab, reference, by_client):
    engine = lab.engine(slots=2, args=[] if by_client else ["--cache-reuse", 256])
    proxy = lab.before([engine])
    head, pages = filler(600, "head"), [f"\n{page}" + filler(398, page) for page in range(4)]
    wish = {"n_cache_reuse": 256} if by_client else {}
    windows = [{"prompt": head + "".join(pages[at : at + 3]), "n_predict": 8, "n_probs": 2} for at in range(2)]
    cost(proxy, "/completion", windows[0] | wish)
    prefilled, shifted = cost(proxy, "/completion", windows[1] | wish)
    assert prefilled <= 400 + FRAMING
    exact = cold_state(reference("attention"), "/completion", windows[1])
    assert state(shifted) != pytest.approx(exact, abs=1e-4)

    proxy.restart(engines_too=True)
    _, again = cost(proxy, "/completion", windows[1])
    assert again.json()["timings"]["cache_n"] <= len(head) + 2
    assert state(again) == pytest.approx(exact, abs=1e-4)


def test_a_shifted_state_does_not_reach_a_snapshot_through_the_ram_cache(lab, reference):
    proxy = lab.before([lab.engine(slots=2, args=["--cache-ram", 64, "--no-cache-idle-slots"])])
    head, pages = filler(600, "head"), [f"\n{page}" + filler(398, page) for page in range(4)]
    windows = [head + "".join(pages[at : at + 3]) for at in range(2)]
    for window in windows:
        cost(proxy, "/completion", {"prompt": [window, "a\n"], "n_predict": 1, "n_cache_reuse": 256})
    body = {"prompt": windows[1], "n_predict": 8, "n_probs": 2}
    cost(proxy, "/completion", body)
    proxy.restart(engines_too=True)
    exact = cold_state(reference("attention"), "/completion", body)
    assert state(cost(proxy, "/completion", body)[1]) == pytest.approx(exact, abs=1e-4)


def test_an_idle_engine_sleeps_and_its_conversation_resumes(lab):
    engine = lab.engine(args=["--sleep-idle-seconds", 2])
    proxy, agent = lab.before([engine], timeouts={"health_interval": "20ms"}), Agent("sleeper")

    def await_sleep():
        web.until(lambda: engine.request("/props").json()["is_sleeping"], "the engine to sleep")
        proxy.wait_for(lambda: proxy.metric("slots", state="empty") == 1, "the slot to count as empty")

    def turn():  # Agent.turn would wake some builds, by reading their counters
        answer = proxy.chat(agent.body()).ok()
        agent.hear(answer.json()["choices"][0]["message"])
        return answer

    # The first sleep shows how soon a slot has to be saved.
    for _ in range(2):
        turn()
        await_sleep()
    answer = turn()
    usage = answer.json()["usage"]
    assert answer.headers["X-Warmline-Cache"] == "snapshot"
    assert usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"] <= agent.step + FRAMING


def caching(call):
    """Reports what a prefix cache would have reused, at four bytes a token."""
    worker = call.server.worker
    texts = [json.dumps(one.body.get("prompt") or one.body["messages"]) for one in worker.calls]
    cached = max((shared_length(texts[-1], text) for text in texts[:-1]), default=0)
    usage = {"prompt_tokens": len(texts[-1]) // 4, "completion_tokens": 1}
    Call.reply(call, usage | {"prompt_tokens_details": {"cached_tokens": cached // 4}})


def raw_turns(name):
    for turn in range(8):
        yield RAW, {"prompt": filler(6000, name) + "".join(filler(300, (name, at)) for at in range(turn))}


def turns_with_a_last_word(name, keeps_it):
    """As in public benchmarks, the history has recorded replies, and its last message is dropped or rewritten."""
    history = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": filler(6000, name)}]
    for turn in range(8):
        yield CHAT, {"messages": [*history, {"role": "user", "content": f"Turn {turn}."}]}
        history += [{"role": "user", "content": "Turn."}] if keeps_it else []
        history += [{"role": "assistant", "content": f"Step {turn}."}, {"role": "user", "content": filler(300, turn)}]


@pytest.mark.parametrize("has_front", [False, True])
@pytest.mark.parametrize(
    "turns",
    [raw_turns, lambda name: turns_with_a_last_word(name, False), lambda name: turns_with_a_last_word(name, True)],
    ids=["raw", "last message dropped", "last message rewritten"],
)
def test_a_conversation_stays_on_its_worker(lab, turns, has_front):
    workers = [lab.adopt(StandIn(caching)) for _ in range(3)]
    proxy = start_fronts(lab, [lab.before([worker]) for worker in workers])[0] if has_front else lab.before(workers)

    def workers_of(name):
        answers = [proxy.request(path, {"model": "m"} | body).ok() for path, body in turns(name)]
        return {answer.headers["X-Warmline-Worker"] for answer in answers}

    with ThreadPoolExecutor(3) as pool:
        used = list(pool.map(workers_of, range(6)))
    assert [len(names) for names in used] == [1] * 6


def test_a_chat_that_replaces_its_last_message_at_once_finds_its_slot(lab):
    proxy = lab.fleet(engines=2, slots=2)
    before = proxy.prefilled()
    for path, body in turns_with_a_last_word("quick", False):
        usage = proxy.request(path, {"model": "m", "max_tokens": 80} | FINAL_ANSWER | body).ok().json()["usage"]
    assert proxy.prefilled() - before < 1.3 * usage["prompt_tokens"]
