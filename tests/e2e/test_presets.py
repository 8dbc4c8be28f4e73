"""Presets, and a model's own `set`, `default` and `cap`."""

import json

import pytest

from tests.helpers import cli
from tests.helpers.cluster import start_fronts, start_host
from tests.helpers.edge import CHAT, ask, code, key, reload, tenant
from tests.helpers.launching import serving
from tests.helpers.sockets import Socket
from tests.helpers.stand_in import StandIn
from tests.models.scripted import FINAL_ANSWER

OFF = {"chat_template_kwargs": {"enable_thinking": False}}
PRESETS = {"m:fast": {"set": OFF | {"temperature": 0.25, "seed": None}}, "m:brief": {"cap": {"max_tokens": 3}}}
HELLO = [{"role": "user", "content": "Hello"}]


def sent(proxy, worker, name, headers=None):
    """What the worker gets of a chat for this name, which its reply must carry."""
    assert proxy.chat(ask(model=name), headers).ok().json()["model"] == name
    return worker.calls[-1].body


def listed(proxy, headers=None):
    return [model["id"] for model in proxy.request("/v1/models", None, headers).ok().json()["data"]]


def test_fields_reach_the_worker_from_every_api(lab):
    worker = lab.adopt(StandIn())
    proxy = lab.before([worker], {"presets": PRESETS, "default": {"top_p": 0.5}, "cap": {"max_tokens": 40}})
    common = {"model": "m:fast", "temperature": 1, "seed": 7, "chat_template_kwargs": {"style": "plain"}}
    response = {"input": "Hello", "max_output_tokens": 99, "reasoning": {"effort": "high"}}
    requests = {
        CHAT: {"messages": HELLO, "max_completion_tokens": 99, "reasoning_effort": "high"},
        "/v1/messages": {"messages": HELLO, "max_tokens": 99, "thinking": {"type": "adaptive"}},
        "/v1/completions": {"prompt": "Hello", "n_predict": -1},
        "/v1/responses": response,
    }
    replies = [proxy.request(path, common | body).ok().json() for path, body in requests.items()]
    with Socket(proxy) as socket:
        replies.append(socket.create(**common, **response))
    assert [reply["model"] for reply in replies] == ["m:fast"] * 5
    assert [(each["temperature"], each["max_output_tokens"]) for each in replies[-2:]] == [(0.25, 40)] * 2
    others = ("messages", "prompt", "stream", "stream_options")
    expected = {"model": "m", "temperature": 0.25, "top_p": 0.5, "max_tokens": 40}
    expected["chat_template_kwargs"] = {"style": "plain", "enable_thinking": False}
    assert [{k: v for k, v in call.body.items() if k not in others} for call in worker.calls] == [expected] * 5

    proxy.config["models"][0]["presets"] = {"m:new": {"set": {"temperature": 0}}}
    proxy.config["default_model"] = "m:new"
    reload(proxy)
    assert [sent(proxy, worker, name).get("temperature") for name in ("m:new", "unknown", "m")] == [0, 0, None]


def test_a_preset_is_counted_and_cached_as_if_the_client_had_sent_its_fields(lab):
    adding = {"m:prefill": {"set": {"add_generation_prompt": False}}}
    host = start_host(lab, model={"presets": PRESETS}, tenants=[])
    (front,) = start_fronts(lab, [host], model={"presets": adding})
    for path, body in (
        (f"{CHAT}/input_tokens", {"messages": HELLO}),
        ("/v1/messages/count_tokens", {"messages": HELLO}),
        ("/v1/responses/input_tokens", {"input": "Hello"}),
    ):
        variants = ({"model": "m:prefill"}, {"model": "m", "add_generation_prompt": False}, {"model": "m"})
        by_preset, by_client, plain = (
            front.request(path, body | each).ok().json()["input_tokens"] for each in variants
        )
        assert by_preset == by_client < plain
    assert host.request("/completion", {"model": "m:brief", "prompt": "Hi"}).ok().json()["tokens_predicted"] == 3

    history = [{"role": "system", "content": "Be brief. " * 60}, *HELLO]
    history += [front.chat(ask(messages=history, max_tokens=500, **FINAL_ANSWER)).ok().json()["choices"][0]["message"]]
    history += HELLO
    answer = front.chat(ask(model="m:brief", messages=history)).ok()
    assert (answer.headers["X-Warmline-Cache"], answer.json()["usage"]["completion_tokens"]) == ("live", 3)


def test_a_warmline_in_front_lists_and_passes_on_a_hosts_presets(lab):
    worker = lab.adopt(StandIn())
    host = lab.before([worker], {"aliases": ["small"], "presets": PRESETS})
    following = serving(lab, "--worker", host.url)
    assert listed(following) == listed(host) == ["m", "small", "m:fast", "m:brief"]
    assert len(cli.ask(following, "models", "ls")["models"]) == 1
    assert [sent(following, worker, name)["max_tokens"] for name in ("m:brief", "small")] == [3, 50]
    entry = host.request("/v1/models/m%3Afast").ok().json()
    assert (entry["id"], entry["root"], entry["state"]) == ("m:fast", "m", "loaded")

    pinned = lab.proxy({"models": [{"name": "x", "workers": [{"url": host.url, "model": "m:brief"}]}]})
    assert [sent(pinned, worker, name)["max_tokens"] for name in ("x", "m")] == [3, 3]
    plain = lab.proxy({"models": [{"name": "x", "workers": [{"url": host.url, "engine": "openai"}]}]})
    assert "shortcomings" not in cli.ask(plain, "workers", "ls")["workers"][0]


def test_a_tenant_with_only_a_preset_cannot_get_round_it(lab):
    gone, worker = lab.adopt(StandIn()), lab.adopt(StandIn())
    models = [
        {"name": "m", "aliases": ["small"], "presets": PRESETS, "workers": [worker.url]},
        {"name": "a", "workers": [gone.url], "fallback": "m:brief", "set": {"seed": 1}},
        {"name": "b", "workers": [gone.url], "fallback": "m"},
    ]
    tenants = [tenant("few", models=["m:brief", "a", "b"]), tenant("all", models=["small"])]
    proxy = lab.proxy({"models": models, "tenants": tenants, "default_model": "m"})
    assert listed(proxy, key("few")) == ["a", "b", "m:brief"]
    assert listed(proxy, key("all")) == ["m", "small", "m:fast", "m:brief"]
    assert sent(proxy, worker, "m:brief", key("few"))["max_tokens"] == 3
    assert sent(proxy, worker, "m:fast", key("all"))["temperature"] == 0.25
    for name in ("m", "small", "m:fast", "unknown"):
        assert code(proxy.chat(ask(model=name), key("few"))) == (404, "model_not_found")
        assert proxy.request(f"/v1/models/{name}", None, key("few")).status == 404
    gone.kill()
    assert proxy.chat(ask(model="b"), key("few")).status in (502, 503)
    proxy.chat(ask(model="a"), key("few")).ok()
    assert (worker.calls[-1].body["max_tokens"], "seed" in worker.calls[-1].body) == (3, False)


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"set": {"model": "x"}}, "models[0].set.model: is the client's"),
        ({"presets": {"p": {"set": {"stream": None}}}}, "models[0].presets.p.set.stream: is the client's"),
        ({"default": {"id_slot": 1}}, "default.id_slot: cannot be given"),
        ({"default": {"seed": None}}, "default.seed: needs a value"),
        ({"set": {"stop_sequences": ["a"]}}, "write stop,"),
        ({"cap": {"max_tokens": 2.5}}, "cap.max_tokens: must be a whole number"),
        ({"cap": {"n_predict": -1}}, "cap.n_predict: must not be negative"),
        ({"drift": {"agents": ["qwen"]}}, "drift.agents[0]: expected one of claude-code, continue, dates,"),
    ],
)
def test_what_makes_no_sense_is_refused(tmp_path, settings, error):
    file = tmp_path / "warmline.yaml"
    file.write_text(json.dumps({"models": [{"name": "m", "workers": ["127.0.0.1:1"]} | settings]}))
    assert error in cli.run("check", "--config", file, status=2)
