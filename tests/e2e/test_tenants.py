"""Keys, limits and what tenants must not share."""

import contextlib
import os
import stat
import threading

from tests.helpers import web
from tests.helpers.agent import FRAMING, Agent, filler
from tests.helpers.cluster import start_fronts, start_host
from tests.helpers.edge import CHAT, Gate, ask, code, key, reload, tenant
from tests.helpers.stand_in import Call, StandIn

BOTH = [tenant("a"), tenant("b")]


def test_a_key_opens_the_api_and_reaches_no_worker_log_or_file(lab):
    worker = lab.adopt(StandIn())
    proxy = lab.before([worker], {"workers": [{"url": worker.url, "api_key": "for-the-worker"}]}, tenants=BOTH)
    answers = [proxy.chat(ask(), way).ok() for way in (key("a"), {"x-api-key": "key-of-b"})]
    assert [proxy.report(answer)["tenant"] for answer in answers] == ["a", "b"]
    for wrong in ({}, key("c"), key("a2"), key(""), {"Authorization": "key-of-a"}):
        answers += [proxy.chat(ask(), wrong), proxy.request("/v1/models?key=key-of-a", None, wrong)]
    assert {code(answer) for answer in answers[2:]} == {(401, "invalid_api_key")}
    proxy.request("/readyz").ok()

    assert [call.headers["Authorization"] for call in worker.calls] == ["Bearer for-the-worker"] * 2
    seen = [proxy.admin("/metrics").text, *(answer.text for answer in answers)]
    seen += [f"{call.headers} {call.raw}" for call in worker.calls]
    proxy.stop()
    files = [proxy.stdout, proxy.stderr, *filter(os.path.isfile, proxy.data_dir.rglob("*"))]
    assert not [text for text in seen + [file.read_text(errors="replace") for file in files] if "key-of" in text]


def test_a_tenant_past_its_concurrency_is_refused_until_a_request_ends_in_any_way(lab):
    gate = Gate()
    proxy = lab.before([lab.adopt(StandIn(gate))], tenants=[tenant("a", max_concurrent=2), tenant("b")])
    held, abandoned = gate.hold(proxy, key("a")), gate.hold(proxy, key("a"), stream=True)
    refused = proxy.chat(ask(), key("a"))
    assert code(refused) == (429, "concurrency_limit_exceeded") and refused.headers["Retry-After"] == "1"
    assert proxy.report(refused)["tenant"] == "a"
    proxy.chat(ask(), key("b")).ok()
    abandoned.close()
    web.until(lambda: proxy.chat(ask(), key("a")).status == 200, "the place to come free")
    assert [proxy.chat(body, key("a")).status for body in (b"{", ask()) * 5] == [400, 200] * 5
    gate.finish(held).ok()


def test_a_tenant_past_its_rate_is_told_how_long_to_wait_in_its_own_dialect(lab):
    tenants = [tenant("a", requests_per_minute=1, burst=2), tenant("b", requests_per_minute=1)]
    proxy = lab.before([lab.adopt(StandIn())], tenants=tenants)
    assert [proxy.chat(ask(), key(name)).status for name in "aaabb"] == [200, 200, 429, 200, 429]
    refused = proxy.request("/v1/messages", ask(), key("a"))
    assert refused.json()["error"]["type"] == "rate_limit_error"
    assert 1 < int(refused.headers["Retry-After"]) <= 60


class Forwarding(Call):
    def do_GET(self):  # noqa: N802
        self.forward(None)

    def forward(self, body):
        answer = self.server.worker.engine.request(self.path, body)
        self.send_json(answer.text.encode(), answer.status, **{"Content-Type": answer.headers["Content-Type"]})


class Turnstile(StandIn):
    """Stands before an engine, and keeps its only slot leased for as long as a test needs."""

    handler = Forwarding

    def __init__(self, engine):
        self.engine, self.held, self.opened = engine, threading.Event(), threading.Event()
        super().__init__(self.let_through)

    def let_through(self, call):
        if call.path == CHAT and call.body.get("user") == "holder":
            self.held.set()
            self.opened.wait(60)
        call.forward(call.raw)

    @contextlib.contextmanager
    def busy(self, proxy, headers=None):
        connection = web.begin(proxy.port, CHAT, ask(max_tokens=2, user="holder"), headers)
        assert self.held.wait(60)
        try:
            yield
        finally:
            self.opened.set()
        web.finish(connection).ok()


def enqueue(proxy, text, headers=None):
    depth = proxy.metric("queue_depth")
    connection = web.begin(proxy.port, CHAT, ask(text, max_tokens=2), headers)
    proxy.wait_for(lambda: proxy.metric("queue_depth") > depth, "a place in the queue")
    return connection


def test_a_tenant_that_floods_the_queue_neither_locks_another_out_nor_goes_first(lab):
    worker = lab.adopt(Turnstile(lab.engine()))
    proxy = lab.before([worker], tenants=BOTH, limits={"queue": 8})
    with worker.busy(proxy, key("a")):
        waiting = [enqueue(proxy, f"a{number}", key("a")) for number in range(4)]
        assert code(proxy.chat(ask(), key("a"))) == (429, "queue_full")
        waiting += [enqueue(proxy, f"b{number}", key("b")) for number in range(2)]
    reports = [proxy.report(web.finish(connection).ok()) for connection in waiting]
    log = proxy.stdout.read_text()
    assert "".join(report["tenant"] for report in sorted(reports, key=lambda r: log.index(r["id"]))) == "babaaa"


def test_the_queue_is_bounded_in_length_and_in_time(lab):
    worker = lab.adopt(Turnstile(lab.engine()))
    proxy = lab.before([worker], limits={"queue": 1})
    with worker.busy(proxy):
        left = enqueue(proxy, "first")
        full = proxy.chat(ask())
        left.close()
        proxy.wait_for(lambda: proxy.metric("queue_depth") == 0, "the client's place to be given up")
        proxy.config["timeouts"] = {"queue": "50ms"}
        reload(proxy)
        late = proxy.chat(ask())
    assert (code(full), code(late)) == ((429, "queue_full"), (503, "queue_timeout"))
    assert full.headers["Retry-After"] and late.headers["Retry-After"]


def test_one_tenants_prompt_is_never_warm_for_another_from_a_slot_or_a_snapshot(lab):
    proxy = lab.fleet(tenants=BOTH)
    first, copy, late_copy = Agent("same"), Agent("same"), Agent("same")
    first.turn(proxy, headers=key("a"))
    snooped = copy.turn(proxy, headers=key("b"))
    assert (snooped.cache, snooped.miss) == ("cold", None) and snooped.cached <= 1
    returned = first.turn(proxy, headers=key("a"))
    assert returned.cache == "snapshot" and returned.waited_for <= returned.new + FRAMING

    proxy.config["tenants"] = [*BOTH, tenant("c")]
    proxy.restart()
    assert late_copy.turn(proxy, headers=key("c")).cached <= 1
    texts = [filler(50, seed) for seed in range(2)]
    for text, snoop in zip(texts, ({"id_slot": 0, "cache_prompt": True}, {"prompt": [texts[1]]}), strict=True):
        body = {"prompt": text, "max_tokens": 2}
        proxy.request("/v1/completions", body, key("a")).ok()
        assert proxy.request("/v1/completions", body | snoop, key("b")).ok().json()["timings"]["cache_n"] <= 1

    proxy.settle()
    private = [proxy.data_dir, proxy.data_dir / "index", *lab.snapshots.iterdir()]
    assert len(private) > 2 and not [path for path in private if stat.S_IMODE(path.stat().st_mode) & 0o077]


def test_tenants_that_a_reload_brings_are_kept_apart_on_an_engine_that_was_left_to_its_own_cache(lab):
    engine = lab.engine(slots=None, snapshots=None, args=["--parallel", 1])
    proxy = lab.before([engine], timeouts={"health_interval": "50ms"})
    for name in ("one", "two"):
        Agent(name).turn(proxy)
    assert proxy.metric("slots") == 0
    proxy.config["tenants"] = BOTH
    reload(proxy)
    Agent("same").turn(proxy, headers=key("a"))
    assert Agent("same").turn(proxy, headers=key("b")).cached <= 1


def test_a_stored_response_belongs_to_its_tenant(lab):
    proxy = lab.before([lab.adopt(StandIn())], tenants=BOTH)
    stored = proxy.request("/v1/responses", {"model": "m", "input": "Secret"}, key("a")).ok().json()["id"]
    path, follow_up = f"/v1/responses/{stored}", {"model": "m", "input": "More", "previous_response_id": stored}
    assert [proxy.request(path, None, key("b"), method).status for method in ("GET", "DELETE")] == [404, 404]
    assert proxy.request("/v1/responses", follow_up, key("b")).status == 400
    proxy.request("/v1/responses", follow_up, key("a")).ok()


def test_control_routes_are_unreachable_however_they_are_spelled(lab):
    worker = lab.adopt(StandIn())
    proxy = lab.before([worker])
    engine = [
        "/slots",
        "/slots/0?action=erase",
        "/lora-adapters",
        "/reset_prefix_cache",
        "/metrics",
    ]
    disguised = [f"{CHAT}/../../../slots", "/v1/%2e%2e/slots", "//slots", "/v1/slots"]
    worker.pages |= dict.fromkeys(engine + disguised, "reached")
    for path in engine + disguised:
        assert [proxy.request(path, body).status for body in (None, ask())] == [404, 404], path
    assert proxy.request("/props", ask()).status == 404
    proxy.request(f"{CHAT}?action=erase", ask()).ok()
    assert [call.path for call in worker.calls] == [CHAT]


def test_a_key_is_rotated_without_a_refusal_or_a_second_quota(lab):
    proxy = lab.before([lab.adopt(StandIn())], tenants=[tenant("a", api_keys=["key-of-new"], requests_per_minute=3)])
    assert [proxy.report(proxy.chat(ask(), key(name)).ok())["tenant"] for name in ("a", "new")] == ["a", "a"]
    proxy.config["tenants"] = [{"name": "a", "api_keys": ["key-of-new"], "requests_per_minute": 3}]
    reload(proxy)
    assert [proxy.chat(ask(), key(name)).status for name in ("a", "new", "new")] == [401, 200, 429]


def test_a_tenant_sees_and_reaches_only_its_models(lab):
    gone, large = lab.adopt(StandIn()), lab.adopt(StandIn())
    models = [
        {"name": "m", "aliases": ["small"], "workers": [gone.url], "fallback": "large"},
        {"name": "large", "aliases": ["big"], "workers": [large.url]},
    ]
    proxy = lab.proxy(
        {"models": models, "default_model": "large", "tenants": [tenant("a", models="small", front=True), tenant("b")]}
    )
    listed = [[m["id"] for m in proxy.request("/v1/models", None, key(name)).json()["data"]] for name in "ab"]
    assert listed == [["m", "small"], ["m", "large", "small", "big"]]
    assert proxy.request("/v1/models/large", None, key("a")).status == 404
    assert "large" not in proxy.request("/v1/warmline/host", None, key("a")).ok().text
    as_front = key("a") | {"X-Warmline-Keys": "1" * 96}
    moves = [proxy.request(f"/v1/warmline/handover/list?model={name}", b"", as_front) for name in ("m", "large")]
    assert [answer.status for answer in moves] == [200, 400]
    for path in (CHAT, "/v1/messages", "/v1/responses", "/v1/embeddings", "/tokenize"):
        for name in ("large", "big", "unknown"):
            refused = proxy.request(path, ask(model=name, input="Hello"), key("a"))
            assert (refused.status, refused.json()["error"]["message"].split("; ")[1]) == (404, "the models are m")
    proxy.chat(ask(), key("a")).ok()
    gone.kill()
    assert proxy.chat(ask(), key("a")).status in (502, 503)
    assert large.calls == []
    proxy.chat(ask(), key("b")).ok()


def test_a_limit_on_tokens_counts_what_was_prefilled_and_sampled(lab):
    worker = lab.adopt(StandIn())
    tenants = [tenant("a", tokens_per_minute=600, cache_group="all"), tenant("b", cache_group="all")]
    proxy = lab.before([worker], tenants=tenants)
    usage = {"prompt_tokens": 50_000, "completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": 49_990}}
    worker.behave = lambda call: call.reply(usage)
    for _ in range(5):
        proxy.chat(ask(), key("a")).ok()
    worker.behave = lambda call: call.send_json({"error": {"message": "no"}}, 400)
    assert proxy.chat(ask("x" * 40_000), key("a")).status == 400  # which costs nothing
    worker.behave = lambda call: call.reply(usage | {"completion_tokens": 1490})
    proxy.chat(ask(stream=True), key("a")).ok()
    refused = proxy.chat(ask(), key("a"))
    assert code(refused) == (429, "token_limit_exceeded")
    assert 40 < int(refused.headers["Retry-After"]) <= 100
    proxy.chat(ask(), key("b")).ok()
    used = [proxy.metric(f"tenant_{kind}_tokens_total", tenant="a") for kind in ("prompt", "cached", "completion")]
    assert used == [300_000, 6 * 49_990, 1540]


def test_requests_that_come_together_cannot_all_pass_the_limit_on_tokens(lab):
    gate = Gate()
    proxy = lab.before([lab.adopt(StandIn(gate))], tenants=[tenant("a", tokens_per_minute=1000)])
    held = gate.hold(proxy, key("a"), messages=[{"role": "user", "content": "hold " * 2000}])
    assert code(proxy.chat(ask(), key("a"))) == (429, "token_limit_exceeded")
    gate.finish(held).ok()
    proxy.chat(ask(), key("a")).ok()  # the worker counted 302


def test_a_stream_that_is_abandoned_at_a_front_still_pays_for_its_prompt(lab):
    host = start_host(lab)
    (front,) = start_fronts(lab, [host], tenants=[tenant("a", tokens_per_minute=600)])
    body = Agent("long", 3000, tools=()).body(stream=True, logit_bias=[["a", 100]], max_tokens=4000)
    connection = web.begin(front.port, CHAT, body, key("a"))
    connection.getresponse().close()
    connection.close()
    front.wait_for(lambda: front.metric("requests_total", status="499"), "its end")
    assert int(front.chat(ask(), key("a")).headers["Retry-After"]) > 200


def test_batch_work_yields_to_interactive_work_and_still_gets_turns(lab):
    gate = Gate()
    worker = lab.adopt(StandIn(gate))
    tenants = [tenant("batch", priority="low"), tenant("person")]
    proxy = lab.before([worker], {"workers": [{"url": worker.url, "max_concurrent": 1}]}, tenants=tenants)
    held, waiting = gate.hold(proxy, key("batch")), []
    for name in ["batch"] * 3 + ["person"] * 18:
        waiting.append(web.begin(proxy.port, CHAT, ask(f"{name} {len(waiting)}"), key(name)))
        proxy.wait_for(lambda: proxy.metric("queue_depth") == len(waiting), "it to queue")
    gate.finish(held).ok()
    assert [web.finish(connection).status for connection in waiting] == [200] * 21
    order = "".join(call.body["messages"][0]["content"].splitlines()[-1][0] for call in worker.calls[1:])
    assert order == "ppppppppbppppppppbppb"
