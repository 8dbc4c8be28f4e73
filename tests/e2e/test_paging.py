"""Paging through the whole proxy. Its rules are tested one by one in tests/transcript."""

import json
import re

import pytest

from tests.helpers.agent import Agent, filler
from tests.helpers.stand_in import Call, StandIn
from tests.models.scripted import FINAL_ANSWER

HEADER = "X-Warmline-Paging"
QUESTION, ANSWER = "What is the quota of the billing queue?", "the billing queue has a quota of 812"
FOLLOW_UP, ASIDE = "Who holds the cellar key?", "the cellar key is with Ondine"
FACTS = {50: ANSWER, 130: ASIDE}
NOTES = "\n".join(FACTS.get(at) or filler(50, at) for at in range(200))
PASTE = f"{NOTES}\n\n{QUESTION}"


def paging(**settings):
    return {"paging": {"enabled": True, "min_tokens": 1500} | settings}


def outcome(answer):
    return answer.headers.get(HEADER, "").partition(";")[0]


def counts(answer):
    return {name: int(count) for name, count in re.findall(r"(\w+)=(\d+)", answer.headers[HEADER])}


def chat(*texts):
    """A user's messages, with the stand-in's reply after each but the last."""
    pairs = (({"role": "user", "content": text}, {"role": "assistant", "content": "Fine.\n"}) for text in texts)
    return {"model": "m", "max_tokens": 20, "messages": [message for pair in pairs for message in pair][:-1]}


def served(worker):
    return [message["content"] for message in worker.calls[-1].body["messages"]]


@pytest.fixture
def worker(lab):
    return lab.adopt(StandIn())


@pytest.mark.parametrize("kind", ["attention", "hybrid"])
def test_a_view_stays_warm_and_recalls_after_a_restart(lab, kind):
    proxy, agent = lab.fleet(kind, model=paging(min_tokens=8000)), Agent(kind)
    agent.messages[1]["content"] = QUESTION
    assert HEADER not in agent.turn(proxy, then=NOTES).answer.headers
    paged = agent.turn(proxy)
    assert (outcome(paged.answer), counts(paged.answer)["sent"]) == ("paged", len(NOTES))
    assert paged.prefilled < 0.35 * len(NOTES)
    later = agent.turn(proxy, then=FOLLOW_UP, **FINAL_ANSWER)
    assert (outcome(later.answer), later.is_warm) == ("continued", True)
    prompt = proxy.engines[0].slots()[0]["prompt"]
    assert ANSWER in prompt
    assert ASIDE not in prompt

    proxy.restart(engines_too=True)
    asked = agent.turn(proxy, **FINAL_ANSWER)
    assert (outcome(asked.answer), asked.cache) == ("recalled", "snapshot")
    assert asked.prefilled < counts(asked.answer)["recalled"] + 100
    assert ASIDE in proxy.engines[0].slots()[0]["prompt"]
    assert agent.turn(proxy).is_warm


@pytest.mark.parametrize("evicted", [False, True])
def test_a_paste_that_a_slot_or_a_snapshot_holds_is_not_paged_for_another_question(lab, evicted):
    proxy, notes = lab.fleet(model=paging()), NOTES[:4300]
    proxy.chat(chat(f"{notes}\n\n{QUESTION}") | {"max_tokens": 120}, {HEADER: "off"}).ok()
    if evicted:
        Agent("other").turn(proxy)
    before = proxy.prefilled()
    assert outcome(proxy.chat(chat(f"{notes}\n\nIs the billing queue full?")).ok()) == "cached"
    assert proxy.prefilled() - before < 300


def test_a_paste_that_overflows_the_context_fits_as_a_view(lab):
    proxy = lab.before([lab.engine(context=4096)], paging())
    assert proxy.chat(chat(PASTE), {HEADER: "off"}).status == 400
    assert proxy.chat(chat(PASTE)).ok().json()["usage"]["prompt_tokens"] < 2200


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages", "/v1/responses"])
def test_every_dialect_is_paged_and_recalls(lab, worker, path, stream):
    proxy = lab.before([worker], paging())

    def send(*texts):
        body = chat(*texts) | {"stream": stream}
        if path == "/v1/responses":
            body["input"] = body.pop("messages")
        return proxy.request(path, body).ok()

    first = send(PASTE)
    (view,) = served(worker)
    assert ANSWER in view
    assert ASIDE not in view
    second = send(PASTE, FOLLOW_UP)
    assert served(worker)[0] == view
    assert ASIDE in served(worker)[2]
    assert (outcome(first), outcome(second)) == ("paged", "recalled")
    assert {kind: proxy.metric("paging_tokens_total", kind=kind) for kind in counts(second)} == counts(second)
    assert proxy.metric("paging_turns_total", outcome="paged") == 1
    assert proxy.report(second)["paging"] == second.headers[HEADER]


def test_a_stored_response_continues_its_view(lab, worker):
    proxy = lab.before([worker], paging())
    first = proxy.request("/v1/responses", {"input": PASTE}).ok()
    (view,) = served(worker)
    proxy.request("/v1/responses", {"input": FOLLOW_UP, "previous_response_id": first.json()["id"]}).ok()
    assert served(worker)[0] == view
    assert ASIDE in served(worker)[2]


def test_off_opted_out_and_handed_back_the_worker_gets_the_same_bytes(lab, worker):
    body = json.dumps(chat("Hello.", PASTE), separators=(",", ":")).encode()
    for model, headers, expected in (
        ({}, {}, ""),
        (paging(), {HEADER: "off"}, "opted_out"),
        (paging(), {}, "cold_history"),
    ):
        answer = lab.before([worker], model).chat(body, headers).ok()
        assert outcome(answer) == expected
        assert worker.calls[-1].raw == body


def test_a_header_that_is_neither_on_nor_off_is_refused(lab, worker):
    answer = lab.before([worker], paging()).chat(chat(PASTE), {HEADER: "maybe"})
    assert (answer.status, worker.calls) == (400, [])
    assert HEADER in answer.json()["error"]["message"]


def rerank(call):
    scores = [5 if ASIDE in document else -8 for document in call.body["documents"]]
    results = [{"index": index, "relevance_score": score} for index, score in enumerate(scores)]
    call.send_json({"results": sorted(results, key=lambda result: -result["relevance_score"])})


def test_a_reranker_scores_in_batches(lab, worker):
    reranker = lab.adopt(StandIn(rerank))
    proxy = lab.before([worker], paging(reranker={"url": reranker.url, "model": "r", "api_key": "made-up"}))
    proxy.chat(chat("\n".join([*(filler(50, -at) for at in range(300)), NOTES, "", "Who can let me in?"]))).ok()
    assert ASIDE in served(worker)[0]
    assert ANSWER not in served(worker)[0]
    first, second = reranker.calls
    assert (first.path, first.body["model"], first.body["query"]) == ("/v1/rerank", "r", "Who can let me in?")
    assert (len(first.body["documents"]), second.headers["Authorization"]) == (64, "Bearer made-up")


FAULTS = {
    "refuses": lambda call: call.send_json({}, 500),
    "hangs up": Call.hang_up,
    "stalls": Call.wait_for_hang_up,
    "talks nonsense": lambda call: call.send_json(b"<html>"),
    "skips passages": lambda call: call.send_json({"results": [{"index": 0, "relevance_score": 1}]}),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_failed_reranker_hands_back_for_good(lab, worker, fault):
    reranker = lab.adopt(StandIn(rerank))
    proxy = lab.before([worker], paging(reranker={"url": reranker.url, "timeout": "2s"}))
    assert outcome(proxy.chat(chat(PASTE)).ok()) == "paged"
    reranker.behave = FAULTS[fault]
    assert outcome(proxy.chat(chat(PASTE, FOLLOW_UP)).ok()) == "scorer_failed"
    assert served(worker)[0] == PASTE
    reranker.behave = rerank
    proxy.chat(chat(PASTE, FOLLOW_UP, "Thanks.")).ok()
    assert served(worker)[0] == PASTE


def test_failing_closed_serves_nothing(lab, worker):
    reranker = lab.adopt(StandIn(FAULTS["refuses"]))
    answer = lab.before([worker], paging(reranker={"url": reranker.url}, fail_closed=True)).chat(chat(PASTE))
    assert (answer.status, worker.calls) == (503, [])
    assert "reranker" in answer.json()["error"]["message"]
