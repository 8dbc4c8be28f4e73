"""Respelled histories, and `continuation: faithful`."""

import json

import pytest

from tests.helpers.agent import FRAMING, Agent, forgetful, is_same_state
from tests.helpers.stand_in import USAGE, StandIn
from tests.models.script import CHATML_SPECIALS, Script
from tests.models.scripted import FINAL_ANSWER, TEMPLATE

FAITHFUL = {"continuation": "faithful"}


def replies(body):
    return [message for message in body["messages"] if message["role"] == "assistant"]


def inlines_reasoning(body):
    for reply in replies(body):
        reply["content"] = "<think>" + reply.pop("reasoning_content") + "</think>" + reply["content"]


def respells_everything(body):
    if not replies(body):
        return
    forgetful(body)
    body["tools"].reverse()
    for message in body["messages"]:
        message["content"] = [{"type": "text", "text": message["content"], "cache_control": {"type": "ephemeral"}}]
        if "tool_call_id" in message:
            message["tool_call_id"] = message["tool_call_id"][::-1]
        for call in message.get("tool_calls", ()):
            call["id"] = call["id"][::-1]
            call["function"]["arguments"] = json.dumps(
                json.loads(call["function"]["arguments"]), sort_keys=True, indent=2
            )


@pytest.mark.parametrize("replay", [None, inlines_reasoning, respells_everything])
def test_an_engine_continues_however_the_history_is_respelled(lab, reference, replay):
    proxy, agent = lab.fleet("hybrid"), Agent("drifter", replay=replay)
    agent.turn(proxy)
    for _ in range(2):
        expected = agent.sampled_state(reference("hybrid"))
        turn = agent.turn(proxy)
        assert turn.is_warm
        assert is_same_state(turn.state, expected)
        proxy.restart()


def test_any_worker_gets_the_transcript_as_first_served_across_a_restart(lab):
    function = {"name": "read", "arguments": '{"path": "é",  "limit":1}'}
    said = {"reasoning_content": "Hm.", "tool_calls": [{"id": "call_1", "type": "function", "function": function}]}
    worker = lab.adopt(StandIn(lambda call: call.reply(**said)))
    proxy, agent = lab.before([worker]), Agent("drifter", replay=respells_everything)
    for _ in range(3):
        agent.turn(proxy)
        proxy.restart()
    first, second, third = (call.body for call in worker.calls)
    assert first["tools"] == second["tools"] == third["tools"]
    assert third["messages"][:4] == second["messages"]
    assert second["messages"][:3] == [*first["messages"], {"role": "assistant", "content": "Fine.\n"} | said]
    assert third["messages"][5]["tool_call_id"] == "call_1"


def test_hidden_reasoning_gives_way_when_a_worker_finds_the_context_full(lab):
    def cramped(call):
        if b"Hmm" in call.raw:
            call.send_json({"error": {"message": "This model's maximum context length is 9 tokens."}}, 400)
        else:
            call.reply(reasoning_content="Hmm.", usage=USAGE | {"prompt_tokens_details": {"cached_tokens": 0}})

    proxy, agent = lab.before([lab.adopt(StandIn(cramped))]), Agent("cramped")
    agent.turn(proxy)
    assert agent.turn(proxy).miss == "context_full"


def test_the_opt_in_rules_keep_an_engine_warm(lab):
    def restless(body):
        body["messages"][0]["content"] += f"\nToday's date is 2031-01-{len(body['messages']):02}"
        body["messages"][-1]["content"] += "\n<env>ready</env>"
        for call in (call for reply in replies(body) for call in reply["tool_calls"]):
            call["function"]["arguments"] = '{"path": "tidied.py"}'

    rules = {"date_lines": True, "moving_reminders": ["<env>.*?</env>"], "tidied_calls": True}
    for drift in (rules, {}):
        proxy, agent = lab.fleet("hybrid", model={"drift": drift}), Agent("restless", replay=restless)
        agent.turn(proxy)
        for _ in range(2):
            assert (agent.turn(proxy).prefilled < 100 + 2 * FRAMING) == bool(drift)
        assert ("tidied.py" in proxy.engines[0].slots()[0]["prompt"]) == (not drift)


@pytest.mark.parametrize(
    ("kind", "replay"),
    [("hybrid", None), ("hybrid", forgetful), ("hybrid", inlines_reasoning), ("attention", forgetful)],
)
def test_faithful_turns_read_the_clients_history_and_wait_only_for_new_tokens(lab, reference, kind, replay):
    proxy, agent = lab.fleet(kind, model=FAITHFUL), Agent("faithful", replay=replay)
    agent.turn(proxy)
    for number, fields in enumerate(({}, {}, FINAL_ANSWER, {})):
        expected = agent.plain_state(reference(kind), **fields)
        turn = agent.turn(proxy, **fields)
        assert is_same_state(turn.state, expected)
        if number == 0 and replay:  # this replay is what shows the client's habit
            assert turn.miss == "template_drift"
        else:
            assert (turn.cache, turn.miss) == ("live", None)
            assert turn.waited_for <= turn.new + FRAMING


def test_a_model_that_ends_its_reply_at_once_is_not_taken_for_an_engine_that_hides_its_text(lab):
    mute = lab.models("hybrid", script=Script(("<|im_end|>",), specials=CHATML_SPECIALS))
    proxy = lab.before([lab.engine(mute)])
    proxy.stop()
    assert "faithful" not in proxy.log


def test_idle_work_gives_way_to_a_request(lab):
    # After the answer, this template renders the whole conversation differently, which is a long settle.
    template = lab.folder / "moody.jinja"
    template.write_text("{%- if messages | length > 2 -%}Later. {% endif -%}" + TEMPLATE)
    engine = lab.engine("hybrid", context=32768, args=["--chat-template-file", template, "--batch-size", 512])
    proxy = lab.before([engine], FAITHFUL, snapshots={"enabled": False})
    proxy.chat(Agent("long", 8000).body(**FINAL_ANSWER)).ok()
    engine.wait_for(lambda: engine.slots()[0]["is_processing"], "the settle to start")
    proxy.chat(Agent("urgent", 50).body(**FINAL_ANSWER)).ok()
    assert proxy.metric("ordered_prefill_tokens_total", purpose="settle") < 2000


@pytest.mark.parametrize("obstacle", ["slots", "template"])
def test_faithful_is_the_fallback_where_the_splice_cannot_be_verified(lab, obstacle):
    template = lab.folder / "escaping.jinja"
    template.write_text(
        TEMPLATE.replace('"\\n" -}}{{- message.content -}}', '"\\n" -}}{{- message.content | replace("<", "&lt;") -}}')
    )
    options = {"exposes_text": False} if obstacle == "slots" else {"args": ["--chat-template-file", template]}
    proxy, agent = lab.before([lab.engine("hybrid", **options)]), Agent("fallback")
    cold = lab.engine("hybrid", **options)
    agent.turn(proxy)
    agent.turn(proxy)
    expected = agent.plain_state(cold)
    turn = agent.turn(proxy)
    assert is_same_state(turn.state, expected)
    assert turn.waited_for <= turn.new + FRAMING
    assert proxy.log.count("faithful continuation") == 1
