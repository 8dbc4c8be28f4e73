"""What the comparisons of prompts and replies let pass, on written examples."""

import re

import pytest

from tests.differential import prompts, replies
from tests.differential.allowed import Allowed
from tests.helpers.lab import ROOT

HEAD = "<|im_start|>system\nTools: read<|im_end|>\n<|im_start|>user\nBa1x Count. Ea1x"
OPENING = "<|im_end|>\n<|im_start|>assistant\n"
SAMPLED = '<think>Hm.</think><tool_call>{"limit":4711}</tool_call>'
RENDERED = '<tool_call>{"limit": 4711}</tool_call>'
RESULT = "<|im_end|>\n<|im_start|>tool\nResult 1: Ba2x Nine. Ea2x"
ALONE = HEAD + OPENING + RENDERED + RESULT + OPENING
LIVE = HEAD + OPENING + SAMPLED + RESULT + OPENING


def model_reply(prompt=HEAD + OPENING, sampled=SAMPLED):
    message = {"content": "", "tool_calls": [{"function": {"arguments": '{"limit":4711}'}}]}
    return prompts.ModelReply.after(prompt, message, sampled, ("<|im_end|>",))


def test_a_reply_may_stand_as_it_was_sampled():
    verdict = prompts.compare(ALONE, LIVE, [model_reply()])
    assert (verdict.difference, verdict.excuses) == (None, {Allowed.SAMPLED_REPLY})


@pytest.mark.parametrize("own_replies", [[], [model_reply(sampled=None)]], ids=["edited or faithful", "cut off"])
def test_only_a_whole_and_unedited_reply_may_stand_as_it_was_sampled(own_replies):
    assert prompts.compare(ALONE, LIVE, own_replies).difference


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("Tools: read", "Tools: scan"),
        ("Count.", "Count. "),
        ("Hm.", "Ha."),
        ("</tool_call><|im_end|>", "</tool_call>"),
        ("</tool_call><|im_end|>", "</tool_call><|im_end|><|im_end|>"),
        ("Result 1", "Result 0"),
        ("Ba2x Nine. Ea2x", ""),
        ("Ea2x" + OPENING, "Ea2x" + OPENING + "<think>"),
    ],
)
def test_any_other_change_beside_a_sampled_reply_is_a_difference(right, wrong):
    assert prompts.compare(ALONE, LIVE.replace(right, wrong), [model_reply()]).difference


def test_what_a_template_adds_to_the_last_question_alone_may_not_stay():
    reply = model_reply(f"{HEAD} /think{OPENING}")
    assert prompts.compare(ALONE, LIVE.replace("Ea1x", "Ea1x /think"), [reply]).difference


def test_a_reply_may_be_rendered_with_the_reasoning_that_the_client_dropped():
    reply, whole = model_reply(), ALONE.replace(RENDERED, f"<think>\nHm.\n</think>{RENDERED}")
    assert prompts.compare(ALONE, whole, [reply]).difference
    reply.note_rendering(whole)
    assert prompts.compare(ALONE, whole, [reply]).excuses == {Allowed.RESTORED_REPLY}
    assert prompts.compare(ALONE, whole.replace("Result 1", "Result 0"), [reply]).difference


def differing(alone, served, same_prompt=True):
    return [
        path for path, *_ in replies.differences(*(replies.comparable(one, same_prompt) for one in (alone, served)))
    ]


def test_ids_times_and_timings_may_differ_but_must_be_there():
    alone = {"id": "a", "created": 1, "timings": {"cache_n": 3}}
    assert differing(alone, {"id": "b", "created": 2, "timings": {"cache_n": 9}}) == []
    assert differing(alone, {"created": "2", "timings": {}, "more": None}) == [".id", ".created", ".timings", ".more"]


def test_logprobs_may_differ_only_by_rounding_or_after_another_prompt():
    assert differing({"logprob": -20.0}, {"logprob": -20.001}) == []
    assert differing({"logprob": -20.0}, {"logprob": -20.1}) == [".logprob"]
    assert differing({"logprob": -20.0, "token": "a"}, {"logprob": -20.1, "token": "b"}, False) == [".token"]


def test_a_stream_is_put_together_by_choice():
    whole = {}
    for index, text, finish in ((1, "b", None), (0, "a", None), (0, "c", "stop"), (1, None, "length")):
        replies.merge(whole, {"choices": [{"index": index, "delta": {"content": text}, "finish_reason": finish}]})
    said = [(choice["delta"]["content"], choice["finish_reason"]) for choice in whole["choices"]]
    assert said == [("ac", "stop"), ("b", "length")]


@pytest.mark.parametrize("allowed", Allowed)
def test_the_manual_states_each_allowed_difference(allowed):
    page, words = allowed.value
    assert words in re.sub(r"\s+", " ", (ROOT / "docs" / page).read_text())
