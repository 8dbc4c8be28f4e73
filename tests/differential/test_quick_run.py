"""A short differential run, and faults that it must notice. `python -m tests.differential` is the long one."""

import json

import pytest

from tests.bench.scratch import scratch_lab
from tests.differential.trial import Plan, run
from tests.helpers.lab import Engine
from tests.models.scripted import TEMPLATE

# As in Kimi K2's and Command R7B's templates, a result says which of the conversation's calls it answers.
NUMBERED_RESULTS = (
    TEMPLATE.replace("question=-1", "question=-1, results=0")
    .replace('"tool" -%}', '"tool" -%}{%- set state.results = state.results + 1 -%}')
    .replace('<tool_response>\\n" -}}', '<tool_response>\\nResult " -}}{{- state.results -}}{{- ": " -}}')
)
TOOL_LOOP = Plan(live=1, faithful=0, completions=0, turns=4)


@pytest.fixture
def lab():
    with scratch_lab() as lab:
        yield lab


def engine_alone(lab):
    return next(service for service in lab.services if isinstance(service, Engine) and service.alive)


def assert_no_findings(tally):
    lines = [f"{one.kind}: {one.where}: {one.alone!r} alone, but {one.served!r}" for one in tally.findings]
    assert not lines, "\n".join(lines)


@pytest.mark.parametrize("seed", [1, 2])
def test_random_conversations_differ_only_as_the_manual_says(lab, seed):
    tally = run(lab, TEMPLATE, seed, Plan(live=5, faithful=2, completions=1))
    assert_no_findings(tally)
    assert tally.counts["replies: equal"] >= 30
    assert tally.counts["live turns after calls"] and tally.counts["live turns after an answer"]


def test_results_keep_the_numbers_that_the_whole_history_gives_them(lab):
    tally = run(lab, NUMBERED_RESULTS, 1, TOOL_LOOP)
    assert_no_findings(tally)
    assert tally.counts["replies: equal"] == TOOL_LOOP.turns
    assert any("Result 3: " in slot.get("prompt", "") for slot in engine_alone(lab).slots())


def test_without_a_fault_the_tool_loop_has_no_findings(lab):
    assert_no_findings(run(lab, TEMPLATE, 1, TOOL_LOOP))


def replacing(right, wrong):
    return lambda body: json.loads(json.dumps(body).replace(right, wrong))


def in_clients_requests(**fields):
    """warmline's probes and its idle work pass unchanged."""
    return lambda body: body | fields if "Ea1x" in json.dumps(body.get("messages")) and "stream" in body else body


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (replacing(" Ea1x", "  Ea1x"), "prompt"),
        (in_clients_requests(max_tokens=3), "reply"),
        (in_clients_requests(top_logprobs=2, logprobs=False), "status"),
        (in_clients_requests(cache_prompt=False), "prefill"),
    ],
    ids=["a space is added", "the reply is cut", "the request is refused", "the cache is off"],
)
def test_a_fault_between_warmline_and_its_engine_is_found(lab, fault, kind):
    assert any(finding.kind.startswith(kind) for finding in run(lab, TEMPLATE, 1, TOOL_LOOP, fault).findings)
