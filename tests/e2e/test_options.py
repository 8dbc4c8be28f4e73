"""Reasoning effort, thinking budgets and other template options, on real engines."""

import pytest

from tests.helpers.agent import Agent, is_same_state
from tests.helpers.edge import ask
from tests.helpers.stand_in import StandIn
from tests.helpers.tap import Tap
from tests.models.scripted import REASONING, TEMPLATE

THREE_LEVELS = """
{%- set effort = reasoning_effort | default("medium") -%}
{%- if effort not in ["low", "medium", "xhigh"] -%}{{- raise_exception("no such effort") -}}{%- endif -%}
{{- "Effort: " + effort + "\\n" -}}
"""
THINKING_SWITCH = '{%- if enable_thinking is defined and not enable_thinking -%}{{- "No thinking.\\n" -}}{%- endif -%}'


def with_template(lab, head):
    file = lab.folder / "template.jinja"
    file.write_text(head + TEMPLATE)
    return lab.engine("hybrid", args=["--chat-template-file", file])


def reads_effort(engine):
    """Older builds ignore `reasoning_effort`."""
    return "Effort: low" in engine.request("/apply-template", ask(reasoning_effort="low")).json()["prompt"]


def in_each_dialect(effort):
    yield "/v1/chat/completions", ask(reasoning_effort=effort)
    yield "/v1/messages", ask(output_config={"effort": effort})
    yield "/v1/responses", {"model": "m", "input": "Hello", "max_output_tokens": 50, "reasoning": {"effort": effort}}


def test_an_effort_that_the_template_refuses_becomes_the_nearest_that_it_takes(lab):
    engine = with_template(lab, THREE_LEVELS)
    proxy, reads = lab.before([engine]), reads_effort(engine)
    for asked, served in {"minimal": "low", "low": "low", "high": "xhigh", "xhigh": "xhigh", "max": "xhigh"}.items():
        for path, body in in_each_dialect(asked):
            proxy.request(path, body).ok()
            proxy.settle()
            assert f"Effort: {served if reads else 'medium'}\n" in engine.slots()[0]["prompt"], (path, asked)
    proxy.request("/v1/messages/count_tokens", ask(output_config={"effort": "high"})).ok()


def test_efforts_share_a_conversation_only_if_they_give_the_same_prompt(lab):
    engine = with_template(lab, THREE_LEVELS)
    proxy, agent = lab.before([engine]), Agent("effort")
    agent.turn(proxy, reasoning_effort="high")
    same = agent.turn(proxy, reasoning_effort="max")
    assert (same.miss, same.is_warm) == (None, True)
    reads = reads_effort(engine)
    assert agent.turn(proxy, reasoning_effort="low").miss == ("options_changed" if reads else None)


def test_an_option_that_the_engine_ignores_causes_no_miss(lab, reference):
    proxy, agent = lab.fleet("hybrid"), Agent("fickle")
    agent.turn(proxy, reasoning_effort="low")
    for fields in (
        {"reasoning_effort": "high"},
        {},
        {"thinking": {"type": "enabled", "budget_tokens": 900}, "think": True},
        {"reasoning": {"effort": "low"}, "enable_thinking": False},
        {"chat_template_kwargs": {"enable_thinking": True, "reasoning_effort": "high"}},
    ):
        expected = agent.sampled_state(reference("hybrid"))
        turn = agent.turn(proxy, **fields)
        assert (turn.cache, turn.miss, turn.is_warm) == ("live", None, True), fields
        assert is_same_state(turn.state, expected)


def test_an_option_that_the_template_reads_reaches_the_model(lab):
    engine = with_template(lab, THINKING_SWITCH)
    proxy, agent = lab.before([engine]), Agent("switch", replay=None)
    agent.turn(proxy)
    off = {"chat_template_kwargs": {"enable_thinking": False}}
    expected = agent.plain_state(with_template(lab, THINKING_SWITCH), **off)
    turn = agent.turn(proxy, **off)
    assert turn.miss == "options_changed"
    assert is_same_state(turn.state, expected)


def thinking(budget):
    return ask(max_tokens=200, thinking={"type": "enabled", "budget_tokens": budget})


def test_a_thinking_budget_bounds_the_reasoning(lab):
    proxy = lab.fleet()

    def thoughts(budget):
        blocks = proxy.request("/v1/messages", thinking(budget)).ok().json()["content"]
        return "".join(block.get("thinking", "") for block in blocks).strip()

    assert thoughts(2**40) == REASONING
    assert 0 < len(thoughts(3)) < len(REASONING) / 2


@pytest.mark.parametrize("own", [None, 7])
def test_a_thinking_budget_goes_only_to_llama_server_and_gives_way_to_its_own_field(lab, own):
    tap, other = lab.adopt(Tap(lab.engine())), lab.adopt(StandIn())
    for worker in (tap, other):
        body = thinking(1024) | ({"thinking_budget_tokens": own} if own else {})
        lab.before([worker]).request("/v1/messages", body).ok()
    sent = [call.body for call in tap.calls if call.path == "/v1/chat/completions"][-1]
    assert (sent["thinking_budget_tokens"], other.calls[-1].body.get("thinking_budget_tokens")) == (own or 1024, own)


def test_a_client_that_calls_itself_a_front_cannot_get_round_a_cap_on_thinking(lab):
    tap = lab.adopt(Tap(lab.engine()))
    proxy = lab.before([tap], {"cap": {"thinking_budget_tokens": 7}})
    for headers in (None, {"X-Warmline-Front": "anyone"}):
        proxy.request("/v1/messages", thinking(1024), headers).ok()
        sent = [call.body for call in tap.calls if call.path == "/v1/chat/completions"][-1]
        assert sent["thinking_budget_tokens"] == 7
