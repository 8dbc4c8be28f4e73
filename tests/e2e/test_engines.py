"""Engines that manage their own cache, on stand-ins, and what llama-server's detection and probes tell apart."""

import re

import pytest

from tests.e2e.test_paging import PASTE
from tests.helpers import web
from tests.helpers.agent import Agent, filler
from tests.helpers.engine_stand_ins import CONTEXT, ENGINES, Ds4, Generic, Lucebox, Ollama, Sglang, TensorFold, Vllm
from tests.helpers.tap import Pages, Tap

QUICK = {"timeouts": {"health_interval": "20ms"}}
TENANTS = [{"name": name, "api_key": f"key-{name}"} for name in "ab"]


def chat(*texts, **fields):
    """A user's messages, with the stand-in's reply, trimmed, after each but the last."""
    pairs = (({"role": "user", "content": text}, {"role": "assistant", "content": "Fine."}) for text in texts)
    return {"model": "m", "messages": [message for pair in pairs for message in pair][:-1]} | fields


def as_tenant(name):
    return {"Authorization": f"Bearer key-{name}"}


def front(lab, worker, ready=True, model=None, config=None, **settings):
    """A proxy before one worker that has these settings."""
    return lab.before([], {"workers": [{"url": worker.url} | settings]} | (model or {}), ready, **config or {})


def test_an_engine_that_the_config_names_is_not_detected(lab):
    workers = [lab.adopt(Generic()) for _ in ENGINES]
    named = [{"url": worker.url, "engine": kind.engine} for worker, kind in zip(workers, ENGINES, strict=True)]
    proxy = lab.before([], {"workers": named})
    proxy.stop()
    for worker, kind in zip(workers, ENGINES, strict=True):
        assert f"worker {worker.name} is up: {kind.engine}," in proxy.log


@pytest.mark.parametrize("kind", ENGINES)
def test_a_conversation_is_continued_and_its_cached_tokens_are_read(lab, kind):
    worker, opening = lab.adopt(kind()), filler(600, "opening")
    proxy = front(lab, worker)
    name = "m" if kind is Ds4 else kind.served
    limit = f" up to {CONTEXT} tokens" if kind.context_field else ""
    proxy.wait_for(lambda: f'{kind.engine}, with a cache of its own, serving "{name}"{limit}\n' in proxy.log, "news")

    proxy.chat(chat(opening)).ok()
    answer = proxy.chat(chat(opening, "And then?", stream=True)).ok()
    assert worker.calls[-1].body["model"] == name
    assert worker.calls[-1].body["messages"][1]["content"] == "Fine.\n"
    assert not any("usage" in event for event in answer.events())
    report = proxy.report(answer)
    assert (report["cache"], report.get("miss")) == ("live", None)
    assert report["reported_tokens"] > 600 if kind.counts else report.get("reported_tokens") is None


@pytest.mark.parametrize("kind", [Vllm, Sglang, Ds4, Lucebox, TensorFold])
def test_each_refusal_of_a_long_prompt_reaches_the_client_as_an_overflow(lab, kind):
    proxy = front(lab, lab.adopt(kind()))
    for stream in (False, True):
        answer = proxy.chat(chat("x" * CONTEXT, stream=stream))
        assert (answer.status, answer.json()["error"]["code"]) == (400, "context_length_exceeded")


@pytest.mark.parametrize("stream", [False, True])
def test_a_limit_that_tensorfold_counts_against_its_context_is_dropped(lab, stream):
    worker = lab.adopt(TensorFold())
    answer = front(lab, worker).chat(chat(filler(3000, "limit"), max_tokens=CONTEXT - 100, stream=stream)).ok()
    assert "Fine." in answer.text and "max_tokens" not in worker.calls[-1].body


@pytest.mark.parametrize(
    ("kind", "route", "sick"),
    [
        (Vllm, "/health", 503),
        (Sglang, "/ready", 503),
        (TensorFold, "/health", 503),
        (Lucebox, "/health", 503),
        (Ollama, "/api/version", 500),
        (Ds4, "/v1/models", 500),
    ],
)
def test_a_worker_follows_its_own_health_route(lab, kind, route, sick):
    worker = lab.adopt(kind())
    proxy = front(lab, worker, config=QUICK)
    well, worker.pages[route] = worker.pages[route], sick
    proxy.wait_for(lambda: proxy.admin("/readyz").status == 503, "the worker to go down")
    worker.pages[route] = well
    proxy.wait_for(lambda: proxy.admin("/readyz").status == 200, "the worker to return")
    proxy.chat(chat("Hello")).ok()


def test_an_older_sglang_is_never_asked_for_the_health_that_generates_a_token(lab):
    worker = lab.adopt(Sglang())
    del worker.pages["/ready"]
    proxy = front(lab, worker, config=QUICK)
    proxy.wait_for(lambda: worker.gets.count("/ready") > 2, "a few checks")
    proxy.chat(chat("Hello")).ok()
    assert "/health" not in worker.gets


def test_a_server_without_a_model_list_must_be_named_openai(lab):
    worker = lab.adopt(Generic())
    worker.takes_any_name, worker.pages = True, {}
    unsure = front(lab, worker, ready=False)
    unsure.wait_for(lambda: "is down: /v1/models answered 404" in unsure.log, "the cause")
    front(lab, worker, engine="openai").chat(chat("Hello")).ok()


def test_another_engine_at_the_same_address_is_detected_anew(lab):
    worker = lab.adopt(Vllm())
    proxy = front(lab, worker, config=QUICK)
    worker.kill()
    proxy.wait_for(lambda: proxy.admin("/readyz").status == 503, "the worker to go down")
    lab.adopt(Ollama(port=worker.port))
    proxy.wait_for(lambda: "is up: ollama" in proxy.log, "the other engine")
    proxy.chat(chat("Hello")).ok()


def test_each_worker_of_a_model_gets_its_own_name_and_key(lab):
    first, second = lab.adopt(Ollama(key="one")), lab.adopt(Vllm(key="two"))
    first.list_models("gemma:4b", "qwen3:8b")
    second.list_models("base", "an-adapter")
    workers = [{"url": first.url, "model": "qwen3:8b", "api_key": "one"}, {"url": second.url, "api_key": "two"}]
    proxy = lab.before([], {"workers": workers}, tenants=TENANTS, **QUICK)
    for worker, name, route in ((first, "qwen3:8b", "/api/version"), (second, "base", "/health")):
        other, its_route = (second, "/health") if worker is first else (first, "/api/version")
        worker.pages[route], other.pages[its_route] = 200, 503
        for state, which in ((1, worker), (0, other)):
            proxy.wait_for(lambda s=state, w=which: proxy.metric("worker_up", worker=w.name) == s, "a health check")
        proxy.chat(chat(name), as_tenant("a")).ok()
        assert worker.calls[-1].body["model"] == name
        assert worker.calls[-1].headers["Authorization"] == f"Bearer {worker.key}"


def test_a_name_is_never_guessed_among_several_models(lab):
    worker = lab.adopt(Ollama())
    worker.list_models("gemma:4b", "qwen3:latest")
    front(lab, worker, model={"name": "qwen3"}).chat(chat("Hello", model="qwen3")).ok()
    assert worker.calls[-1].body["model"] == "qwen3:latest"
    proxy = front(lab, worker)
    assert proxy.chat(chat("Hello", model="gemma:4b")).status == 404
    proxy.wait_for(lambda: 'not list "m" among its models ("gemma:4b", "qwen3:latest")' in proxy.log, "the advice")


@pytest.mark.parametrize("engine", ["detect", "vllm"])
def test_a_wrong_key_keeps_a_worker_down_though_its_health_route_is_open(lab, engine):
    proxy = front(lab, lab.adopt(Vllm(key="right")), ready=False, engine=engine, api_key="hunter2")
    proxy.wait_for(lambda: "answered 401: check the worker's api_key" in proxy.log, "the cause")
    assert proxy.admin("/readyz").status == 503
    assert "hunter2" not in proxy.log


def test_a_key_that_a_worker_stops_taking_is_not_blamed_on_the_client_or_shown_to_it(lab):
    worker = lab.adopt(Vllm(key="hunter2"))
    proxy = front(lab, worker, api_key="hunter2")
    worker.key = "rotated"
    answer = proxy.chat(chat("Hello"))
    assert answer.status == 502
    assert "hunter2" not in answer.text


def test_a_llama_server_with_another_key_is_not_taken_for_a_plain_server(lab):
    engine = lab.engine(args=["--api-key", "right"])
    proxy = front(lab, engine, ready=False, api_key="wrong")
    proxy.wait_for(lambda: "answered 401: check the worker's api_key" in proxy.log, "the cause")
    assert front(lab, engine, api_key="right").chat(chat("Hello", max_tokens=1)).ok().json()["choices"]


class OlderBuild(Pages):
    """As llama-server 7880 answers: with no text once a reply has ended."""

    def get(self, path):
        page = super().get(path)
        return web.Answer(
            page.status, page.headers, re.sub(r'"generated":"(\\.|[^"\\])*"', '"generated":""', page.text)
        )


def test_a_llama_server_that_hides_text_and_restarts_stays_warm_and_the_log_says_so(lab, monkeypatch):
    monkeypatch.setenv("LLAMA_MEDIA_MARKER", "<fixed>")
    engine, agent = lab.engine(), Agent("older", replay=None)
    tap = lab.adopt(Tap(engine))
    tap.pages = OlderBuild(engine)
    proxy = lab.before([tap])
    agent.turn(proxy)
    turn = agent.turn(proxy)
    assert (turn.cache, turn.miss) == ("live", None)
    assert "faithful continuation: it hides its slots' text" in proxy.log
    assert "no snapshots: it does not show its restarts" in proxy.log


@pytest.mark.parametrize("kind", [Vllm, Sglang])
def test_each_tenant_has_a_lasting_salt_that_no_client_can_choose(lab, kind):
    worker, secret = lab.adopt(kind()), filler(600, "secret")
    proxy = front(lab, worker, config={"tenants": TENANTS})

    def ask(tenant, **fields):
        usage = proxy.chat(chat(secret, **fields), as_tenant(tenant)).ok().json()["usage"]
        return worker.calls[-1].body["cache_salt"], (usage["prompt_tokens_details"] or {}).get("cached_tokens", 0)

    salt, _ = ask("a")
    other, cached = ask("b", cache_salt=salt)
    assert (other != salt, cached) == (True, 0)
    proxy.restart()
    again, cached = ask("a")
    assert (again, cached > 600) == (salt, True)
    assert "Tenants share its cache" not in proxy.log


def test_replicas_give_a_tenant_the_same_salt_and_other_deployments_do_not(lab):
    worker = lab.adopt(Vllm())

    def salt(**config):
        front(lab, worker, config={"tenants": TENANTS} | config).chat(chat("Hello"), as_tenant("a")).ok()
        return worker.calls[-1].body["cache_salt"]

    first, second, other = (salt(cluster={"secret": secret}) for secret in ("ours", "ours", "theirs"))
    assert first == second
    assert len({first, other, salt(), salt()}) == 4


def test_the_flag_that_turns_on_cached_tokens_is_named_once(lab):
    worker, texts = lab.adopt(Vllm()), [filler(600, "uncounted")]
    worker.counts = False
    proxy = front(lab, worker)
    for _ in range(3):
        assert proxy.report(proxy.chat(chat(*texts)).ok()).get("miss") is None
        texts.append("More.")
    proxy.stop()
    assert proxy.log.count("--enable-prompt-tokens-details") == 1


@pytest.mark.parametrize("pages_itself", [False, True])
def test_a_prompt_is_paged_by_warmline_or_by_lucebox_but_never_by_both(lab, pages_itself):
    worker = lab.adopt(Lucebox())
    worker.pages["/props"]["pflash"]["enabled"] = pages_itself
    front(lab, worker, model={"paging": {"enabled": True, "min_tokens": 1500}}).chat(chat(PASTE)).ok()
    assert (worker.calls[-1].body["messages"][0]["content"] == PASTE) == pages_itself


def test_ollama_gets_the_output_limit_under_the_name_that_it_reads(lab):
    worker = lab.adopt(Ollama())
    front(lab, worker).chat(chat("Hello", max_completion_tokens=7)).ok()
    assert worker.calls[-1].body["max_tokens"] == 7


def test_ds4_gets_its_own_call_ids_back_when_a_client_replaces_them(lab):
    worker = lab.adopt(Ds4())
    call = {"id": "call_ds4", "type": "function", "function": {"name": "read", "arguments": "{}"}}
    worker.message = {"role": "assistant", "content": "", "tool_calls": [call]}
    proxy, body = front(lab, worker), chat("Read it.")
    proxy.chat(body).ok()
    body["messages"].append(worker.message | {"tool_calls": [call | {"id": "theirs"}]})
    body["messages"].append({"role": "tool", "tool_call_id": "theirs", "content": "Done."})
    proxy.chat(body).ok()
    _, reply, result = worker.calls[-1].body["messages"]
    assert reply["tool_calls"][0]["id"] == result["tool_call_id"] == "call_ds4"
