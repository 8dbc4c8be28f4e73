"""Bounds on memory, tokens and series that must hold when many requests come at once."""

import gzip
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.helpers import web
from tests.helpers.edge import CHAT, Gate, Wire, ask, code, head, key, tenant
from tests.helpers.stand_in import USAGE, StandIn
from tests.stress.process import memory_mib


@pytest.mark.skipif(sys.platform != "linux", reason="it looks into another process")
def test_a_body_that_would_not_fit_the_budget_once_parsed_is_refused_unparsed(lab):
    gate = Gate()
    proxy = lab.before([lab.adopt(StandIn(gate))], threads=1, limits={"buffered_bodies": "128MiB"})
    packed = gzip.compress(b'{"messages":[{"role":"user","content":"x"}],"x":[' + b"0," * 4_000_000 + b"0]}")
    held, before = gate.hold(proxy), memory_mib(proxy.process.pid, "VmHWM")
    for _ in range(2):
        assert code(proxy.chat(packed, {"Content-Encoding": "gzip"})) == (503, "out_of_buffers")
    assert memory_mib(proxy.process.pid, "VmHWM") - before < 128  # its outline alone would take 213
    proxy.chat(ask("Plain prose, and much of it. " * 200_000)).ok()
    gate.finish(held).ok()


def test_the_stored_responses_that_a_request_reads_count_against_the_budget(lab):
    gate = Gate()
    proxy = lab.before([lab.adopt(StandIn(gate))], limits={"body": "1MiB", "buffered_bodies": "1MiB"})
    item = {"role": "user", "content": "Hi", "extra": [0] * 50_000}
    stored = proxy.request("/v1/responses", {"model": "m", "input": [item]}).ok().json()["id"]
    held, going_on = gate.hold(proxy), {"model": "m", "input": "More", "previous_response_id": stored}
    assert code(proxy.request("/v1/responses", going_on)) == (503, "out_of_buffers")
    assert code(proxy.request(f"/v1/responses/{stored}/input_items")) == (503, "out_of_buffers")
    gate.finish(held).ok()
    web.until(lambda: proxy.request("/v1/responses", going_on).status == 200, "the budget to be given back")


@pytest.mark.parametrize("length", [200_000, 2_000_000])
def test_a_stalled_upload_counts_for_the_bytes_that_have_come(lab, length):
    proxy = lab.before([lab.adopt(StandIn())], threads=1, limits={"body": "4MiB", "buffered_bodies": "4MiB"})
    stalled = [Wire(proxy, head(f"Content-Length: {length}", "Expect: 100-continue") + b"{") for _ in range(40)]
    assert {wire.input.readline() for wire in stalled} == {b"HTTP/1.1 100 Continue\r\n"}
    proxy.chat(ask("word " * 400_000)).ok()
    for wire in stalled:
        wire.close()


def sampling(tokens, go_on):
    def behave(call):
        go_on.wait(60)
        call.reply(USAGE | {"prompt_tokens": 5, "completion_tokens": tokens})

    return behave


def test_requests_in_the_queue_are_refused_once_one_before_them_has_overdrawn(lab):
    go_on = threading.Event()
    worker = lab.adopt(StandIn(sampling(500_000, go_on)))
    model = {"workers": [{"url": worker.url, "max_concurrent": 1}]}
    proxy = lab.before([worker], model, tenants=[tenant("a", tokens_per_minute=100_000)], threads=1)
    sent = [web.begin(proxy.port, CHAT, ask(str(number), max_tokens=None), key("a")) for number in range(8)]
    proxy.wait_for(lambda: proxy.metric("queue_depth") == 7, "them to queue")
    go_on.set()
    refused = [answer for answer in map(web.finish, sent) if answer.status != 200]
    assert len(refused) >= 6 and {code(answer) for answer in refused} == {(429, "token_limit_exceeded")}
    assert all(int(answer.headers["Retry-After"]) > 200 for answer in refused)


@pytest.mark.parametrize(("sampled", "served"), [(600, range(2, 4)), (2, [12])])
def test_replies_that_run_side_by_side_keep_to_the_limit_and_short_ones_are_all_served(lab, sampled, served):
    go_on = threading.Event()
    worker = lab.adopt(StandIn(sampling(sampled, go_on)))
    proxy = lab.before([worker], tenants=[tenant("a", tokens_per_minute=1000)])
    sent = [web.begin(proxy.port, CHAT, ask(str(number), max_tokens=600), key("a")) for number in range(12)]
    proxy.wait_for(lambda: len(worker.calls) >= 2, "two to run at once")
    go_on.set()
    with ThreadPoolExecutor(12) as pool:
        statuses = [answer.status for answer in pool.map(web.finish, sent)]
    assert statuses.count(200) in served and set(statuses) <= {200, 429}


def test_a_tenant_with_a_choice_of_models_gets_its_series_by_use(lab):
    url = lab.adopt(StandIn()).url
    models = [{"name": name, "workers": [url]} for name in "mno"]
    proxy = lab.proxy({"models": models, "tenants": [tenant("any"), tenant("one", models=["n"])]})

    def pairs():
        lines = proxy.admin("/metrics").text.splitlines()
        return {line.split("{")[1].split("}")[0] for line in lines if line.startswith("warmline_tenant_prompt")}

    assert pairs() == {'model="n",tenant="one"'}
    proxy.chat(ask(), key("any")).ok()
    assert pairs() == {'model="n",tenant="one"', 'model="m",tenant="any"'}
