"""Turns that one user message cannot carry as it is. What came before them is still served as it was."""

import re

import pytest

from tests.helpers.agent import FRAMING, Agent, filler, is_same_state, signature
from tests.helpers.edge import key, tenant
from tests.models.scripted import FINAL_ANSWER, TEMPLATE

# As in Ministral's template, a prompt ends otherwise after a tool result than after a user message.
RESULTS_IN_THE_REPLY = TEMPLATE.replace(
    '{{- "<|im_start|>user\\n<tool_response>\\n" -}}{{- message.content -}}{{- "\\n</tool_response><|im_end|>\\n" -}}',
    '{{- "<tool_response>\\n" -}}{{- message.content -}}{{- "\\n</tool_response>" -}}',
)


@pytest.mark.parametrize("kind", ["attention", "hybrid"])
@pytest.mark.parametrize("prefill", ["", "So, to sum up: "])
def test_a_prefill_and_the_turn_after_it_wait_only_for_their_new_tokens(lab, reference, kind, prefill):
    proxy, agent = lab.fleet(kind), Agent("prefill")
    for _ in range(2):
        agent.turn(proxy, **FINAL_ANSWER)
    sampled, before = agent.sampled_prompt(reference(kind)), proxy.prefilled()
    messages = [*agent.body()["messages"], {"role": "assistant", "content": prefill}]
    answer = proxy.chat(agent.body(messages=messages, **FINAL_ANSWER)).ok()
    assert proxy.prefilled() - before <= agent.step + len(prefill) + FRAMING
    served = proxy.engines[0].slots()[0]["prompt"]
    assert served.startswith(sampled.removesuffix("<|im_start|>assistant\n"))
    assert prefill in served[len(sampled) :]

    reply = answer.json()["choices"][0]["message"]
    agent.hear(reply | {"content": prefill + reply["content"].removeprefix(prefill)})
    turn = agent.turn(proxy)
    assert (turn.cache, turn.miss, turn.is_warm) == ("live", None, True)


def test_a_prefill_over_messages_is_continued_on_the_next_turn(lab):
    proxy = lab.fleet("hybrid")

    def ask(*messages):
        body = {"model": "m", "max_tokens": 120, "temperature": 0, "messages": messages}
        return proxy.request("/v1/messages", body).ok().json()

    question, prefill = {"role": "user", "content": filler(900, 1)}, {"type": "text", "text": "Well, "}
    first = ask(question, {"role": "assistant", "content": [prefill]})
    whole = {"role": "assistant", "content": [prefill, *first["content"]]}
    assert ask(question, whole, {"role": "user", "content": "Why?"})["usage"]["input_tokens"] <= FRAMING


@pytest.mark.parametrize("continuation", ["live", "faithful"])
def test_text_that_looks_like_warmlines_own_costs_nothing(lab, continuation):
    proxy, agent = lab.fleet("hybrid", model={"continuation": continuation}), Agent("a", replay=None)
    lookalikes = f"WarmlineMarkQx7A WarmlineMarkQx7B <__part_{'0' * 32}__> "
    for message in agent.messages:
        message["content"] = lookalikes + message["content"]
    agent.turn(proxy, then=lookalikes)
    for _ in range(2):
        Agent("other", 10, tools=()).turn(proxy)
        turn = agent.turn(proxy, then=lookalikes)
        assert (turn.cache, turn.miss) == ("snapshot", None)
        assert turn.waited_for <= turn.new + FRAMING


def test_a_turn_whose_carrier_is_refused_is_served_plainly(lab):
    check = (
        "{%- for m in messages if m.role == 'user' and 'Spell' in m.content and 'Pondering' in m.content -%}"
        "{{- raise_exception('No thoughts in a question.') -}}{%- endfor -%}"
    )
    model = lab.models("attention", template=check + TEMPLATE)
    proxy, agent = lab.before([lab.engine(model)]), Agent("a")
    agent.messages[1]["content"] += " Spell it."
    agent.turn(proxy, **FINAL_ANSWER)
    expected = agent.plain_state(lab.engine(model))
    turn = agent.turn(proxy)
    assert is_same_state(turn.state, expected)
    assert turn.miss == "continuation_failed"
    assert (proxy.metric("cache_failures_total", step="splice"), proxy.metric("worker_ejections_total")) == (1, 0)


def test_a_template_that_ends_otherwise_after_a_result_is_continued_too(lab):
    assert RESULTS_IN_THE_REPLY != TEMPLATE
    model = lab.models("hybrid", template=RESULTS_IN_THE_REPLY)
    proxy, agent, cold = lab.before([lab.engine(model)]), Agent("a"), lab.engine(model)
    assert "faithful" not in proxy.log
    for _ in range(2):  # the first reply with calls is rendered once more, as this model spells calls in its own way
        agent.turn(proxy)
    for number, fields in enumerate(({}, FINAL_ANSWER, {}, {}, {}), 2):
        turn = agent.turn(proxy, **fields)
        assert (turn.cache, turn.miss, turn.is_warm) == ("live", None, True)
        assert proxy.report(turn.answer)["spliced"]
        served = proxy.engines[0].slots()[0]["prompt"].rpartition("assistant\n")
        assert served[0].count("Pondering") == number
    body = {"prompt": served[0] + served[1], "n_predict": 40, "n_probs": 2, "temperature": 0}
    assert is_same_state(turn.state, signature(cold.request("/completion", body).json()["completion_probabilities"]))


def counting(since):
    """As in Kimi K2's template, a result tells the number of its call. Here, only from call `since` on."""
    numbered = (
        f'{{{{- ("Call " ~ state.calls ~ ": ") if state.calls >= {since} else "" -}}}}{{{{- message.content -}}}}'
    )
    template = TEMPLATE.replace("question=-1", "question=-1, calls=0")
    template = template.replace("tool_calls or [] -%}", "tool_calls or [] -%}{%- set state.calls = state.calls + 1 -%}")
    return template.replace('response>\\n" -}}{{- message.content -}}', 'response>\\n" -}}' + numbered)


# A result is left out once this many messages have followed it.
FORGETS_OLD_RESULTS = TEMPLATE.replace(
    'response>\\n" -}}{{- message.content -}}',
    'response>\\n" -}}{{- message.content if loop.revindex0 < 10 else "" -}}',
)
# As in Mistral's older templates.
MOVES_THE_SYSTEM_TEXT = TEMPLATE.replace(
    "{%- if opens_with_system -%}{{- messages[0].content -}}{%- endif -%}", ""
).replace(
    '{{- "\\n" -}}{{- message.content -}}',
    '{{- "\\n" -}}{{- messages[0].content if loop.index0 == state.question else "" -}}{{- message.content -}}',
)


def served(proxy):
    return proxy.engines[0].slots()[0]["prompt"]


def without_replies(prompt):
    return re.sub(r"(?s)<\|im_start\|>assistant\n.*?(<\|im_end\|>|$)", "", prompt)


def reads_as_alone(proxy, agent, **fields):
    """Holds a turn, and tells whether the engine read what it would alone, replies aside."""
    alone = proxy.engines[0].request("/apply-template", agent.body()).ok().json()["prompt"]
    agent.turn(proxy, **fields)
    return without_replies(served(proxy)).startswith(without_replies(alone))


def is_served_plainly(proxy, agent, cold, **fields):
    expected = agent.plain_state(cold, **fields)
    return is_same_state(agent.turn(proxy, **fields).state, expected)


@pytest.mark.parametrize(
    ("template", "fields"), [(counting(1), {}), (MOVES_THE_SYSTEM_TEXT, FINAL_ANSWER)], ids=["calls", "system"]
)
def test_a_template_that_is_seen_to_depend_on_the_history_is_never_spliced(lab, template, fields):
    proxy, agent = lab.before([lab.engine(lab.models("attention", template=template))]), Agent("a", 100)
    assert "faithful continuation" in proxy.log
    cold = lab.engine(proxy.engines[0].model)
    assert [is_served_plainly(proxy, agent, cold, **fields) for _ in range(4)] == [True] * 4
    assert proxy.metric("cache_failures_total") == 0


def test_a_dependence_that_no_probe_reaches_is_found_before_it_is_served_and_is_remembered(lab):
    engine = lab.engine(lab.models("attention", template=counting(6)))
    proxy, agent = lab.before([engine], tenants=[tenant("a"), tenant("b")]), Agent("a", 100)
    assert "faithful continuation" not in proxy.log
    assert [reads_as_alone(proxy, agent, headers=key("a")) for _ in range(9)] == [True] * 9
    assert re.findall(r"Call (\d+)", served(proxy)) == ["6", "7", "8"]
    assert proxy.metric("cache_failures_total", step="splice_check") == 1
    assert agent.turn(proxy, headers=key("a")).waited_for <= agent.step + 2 * FRAMING

    proxy.restart()
    spliced = {}
    for name in "ab":
        other = Agent(f"other of {name}", 100)
        spliced[name] = [proxy.report(other.turn(proxy, headers=key(name)).answer)["spliced"] for _ in range(2)]
    assert spliced == {"a": [False, False], "b": [False, True]}


def test_a_template_that_rewrites_old_messages_is_found_while_it_serves(lab):
    proxy, agent = lab.before([lab.engine(lab.models("attention", template=FORGETS_OLD_RESULTS))]), Agent("a", 100)
    assert "faithful continuation" not in proxy.log
    for _ in range(7):
        agent.turn(proxy)
    proxy.wait_for(lambda: proxy.metric("cache_failures_total", step="splice_check") == 1, "the check")
    assert is_served_plainly(proxy, agent, lab.engine(proxy.engines[0].model))
