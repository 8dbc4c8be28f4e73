"""Names of models, and servers that have several."""

import shutil

import pytest

from tests.helpers import cli, web
from tests.helpers.agent import Agent
from tests.helpers.cluster import start_fronts, start_host
from tests.helpers.edge import CHAT, Gate, ask, code, reload
from tests.helpers.lab import ENGINE, Engine
from tests.helpers.launching import checked_turn, is_warm, launched, launching, loaded, serving, states
from tests.helpers.stand_in import Call, StandIn


def listing(lab, *entries, behave=Call.reply):
    worker = lab.adopt(StandIn(behave))
    offer(worker, *entries)
    return worker


def offer(worker, *entries):
    worker.pages["/v1/models"] = {"data": [{"id": entry} if isinstance(entry, str) else entry for entry in entries]}


def on(worker, *names, **keys):
    return [{"name": name, "workers": [{"url": worker.url} | keys]} for name in names]


def sent_as(proxy, worker, name):
    proxy.chat(ask(model=name)).ok()
    return worker.calls[-1].body["model"]


def test_aliases_and_the_default_name_a_model(lab):
    worker = listing(lab, "a", "b")
    models = on(worker, "a", "b")
    models[1]["aliases"] = ["gpt-4o-mini"]
    proxy = lab.proxy({"models": models})
    assert [sent_as(proxy, worker, name) for name in ("a", "b", "gpt-4o-mini")] == ["a", "b", "b"]
    assert code(proxy.chat(ask(model="other"))) == (404, "model_not_found")
    proxy.config["default_model"] = "b"
    reload(proxy)
    assert [sent_as(proxy, worker, name) for name in ("other", "a")] == ["b", "a"]


def test_load_and_a_drain_belong_to_the_server(lab):
    gate = Gate()
    worker = listing(lab, "a", "b", behave=gate)
    proxy = lab.proxy({"models": on(worker, "a", "b", max_concurrent=1)})
    held = gate.hold(proxy, model="a")
    waiting = web.begin(proxy.port, CHAT, ask(model="b"))
    proxy.wait_for(lambda: proxy.metric("queue_depth") == 1, "the other model's request to wait")
    gate.finish(held).ok()
    web.finish(waiting).ok()
    cli.tell(proxy, "workers", "drain", worker.url)
    assert [proxy.chat(ask(model=name)).status for name in "ab"] == [503, 503]
    proxy.admin(f"/api/workers/{worker.name}/resume?model=b", {})
    assert [proxy.admin(f"/readyz?model={name}").status for name in "ab"] == [503, 200]


def test_discovery_finds_one_server_for_two_models_and_follows_a_reload(lab):
    first, second = listing(lab, "a", "b"), listing(lab, "b")
    for name, worker in (("first", first), ("second", second)):
        (lab.folder / name).write_text(worker.url)
    proxy = lab.proxy({"models": [{"name": name, "discovery": [{"file": "first"}]} for name in "ab"]})
    assert [sent_as(proxy, first, name) for name in "ab"] == ["a", "b"]
    proxy.config["models"][1]["discovery"] = [{"file": "second"}]
    reload(proxy)
    proxy.wait_for(lambda: proxy.chat(ask(model="b")).headers["X-Warmline-Worker"] == second.name, "the new source")


def test_a_model_without_a_worker_falls_back(lab):
    main, spare = listing(lab, "a"), listing(lab, "b")
    models = on(main, "a") + on(spare, "b")
    models[0]["fallback"], models[1]["fallback"] = "b", "a"
    proxy = lab.proxy({"models": models})
    assert sent_as(proxy, main, "a") == "a"
    main.kill()
    assert [sent_as(proxy, spare, "a") for _ in range(2)] == ["b", "b"]
    proxy.request("/v1/messages", ask(model="a", stream=True)).ok()
    assert proxy.metric("fallbacks_total", model="a") == 3
    spare.kill()
    assert proxy.chat(ask(model="a")).status in (502, 503)


def test_a_worker_given_by_its_url_offers_all_its_models(lab):
    worker = listing(lab, "a:latest", "b")
    proxy = serving(lab, "--worker", f"{worker.url}/v1/models")
    assert list(states(proxy)) == ["a:latest", "b"]
    assert [sent_as(proxy, worker, name) for name in ("b", "a")] == ["b", "a:latest"]
    assert proxy.chat(ask(model="c")).status == 404
    offer(worker, "c", "b")
    proxy.wait_for(lambda: loaded(proxy) == {"b", "c"}, "the new list")
    assert sent_as(proxy, worker, "c") == "c"


def test_a_worker_with_one_model_and_its_adapters_still_answers_to_any_name(lab):
    worker = listing(lab, {"id": "base", "root": "w"}, {"id": "again", "root": "w"}, {"id": "lora", "parent": "base"})
    proxy = serving(lab, "--worker", worker.url)
    assert list(states(proxy)) == ["base", "lora", "again"]
    assert [sent_as(proxy, worker, name) for name in ("lora", "again", "default", "gpt-4")] == ["lora"] + 3 * ["base"]
    assert proxy.metric("requests_total", model="default") == 3


def vllm_with_an_adapter(lab):
    entries = [{"id": "base", "root": "w"}, {"id": "again", "root": "w"}, {"id": "lora", "parent": "base", "root": "a"}]
    return listing(lab, *(entry | {"owned_by": "vllm"} for entry in entries))


def statuses(proxy, *names):
    return [proxy.chat(ask(model=name)).status for name in names]


@pytest.mark.parametrize("through_a_front", [False, True])
def test_a_sole_model_refuses_the_names_that_its_engine_would_not_give_it(lab, through_a_front):
    proxy = start_host(lab, vllm_with_an_adapter(lab), tenants=[])
    proxy = start_fronts(lab, [proxy])[0] if through_a_front else proxy
    assert statuses(proxy, "m", "base", "again", None) == [200] * 4
    assert [code(proxy.chat(ask(model=name))) for name in ("lroa", "lora")] == [(404, "model_not_found")] * 2
    assert proxy.request("/v1/models/lroa").status == 404


def test_a_mistyped_adapter_gets_the_base_model_only_if_the_config_says_so(lab):
    worker = vllm_with_an_adapter(lab)
    assert statuses(serving(lab, "--worker", worker.url), "lora", "again", "default", "lroa") == [200, 200, 200, 404]
    assert sent_as(lab.before([worker], default_model="m"), worker, "lroa") == "base"


def test_a_front_serves_a_hosts_models_without_loading_them(lab, reference):
    files = {name: lab.models("attention", seed=seed) for seed, name in enumerate("ab")}
    host = launching(lab, [launched(name, file) for name, file in files.items()], loading={"max_models": 1})
    front, agents = serving(lab, "--worker", host.url), {name: Agent(name) for name in files}
    assert loaded(host) == set()
    turns = [checked_turn(front, agents[name], name, reference(files[name])) for name in "abab"]
    assert all(map(is_warm, turns[2:]))
    assert front.request("/tokenize", {"model": "a", "content": "Hi"}).ok().json()["tokens"]


def test_two_models_cannot_lease_the_same_slots(lab):
    proxy = lab.proxy({"models": on(lab.engine(), "a", "b")}, ready=False)
    proxy.wait_for(lambda: "aliases" in cli.tell(proxy, "workers", "ls") and loaded(proxy), "the refusal")
    assert sorted(states(proxy).values()) == ["down", "loaded"]


def test_the_models_of_an_engine_in_router_mode_are_driven_as_engines(lab, reference):
    folder, files = lab.folder / "models", {"a": lab.models("hybrid"), "b & c": lab.models("attention", seed=1)}
    folder.mkdir()
    for name, file in files.items():
        shutil.copy(file, folder / f"{name}.gguf")
    router = lab.adopt(Engine(lab.folder, None, slots=2, snapshots=lab.snapshots))
    hidden = {"HOME": str(lab.folder), "LLAMA_CACHE": str(lab.folder)}
    router.spawn([ENGINE, "--models-dir", folder, "--models-max", 1, *router.args], router.env | hidden)
    router.wait_for(lambda: router.request("/health").status == 200, "the router")
    proxy = lab.proxy({"models": on(router, *files), "snapshots": {"dir": lab.snapshots}})
    assert {model["status"]["value"] for model in router.request("/v1/models").json()["data"]} == {"unloaded"}

    agents = {name: Agent(name) for name in files}
    for round_ in range(2):
        for name, agent in agents.items():
            first, second = (checked_turn(proxy, agent, name, reference(files[name])) for _ in range(2))
            assert second.cache == "live" and is_warm(second) and (round_ == 0 or is_warm(first))
            # The router would unload it without a word, so its frontier is saved first.
            cli.tell(proxy, "workers", "drain", router.url)
            cli.tell(proxy, "workers", "resume", router.url)
    assert proxy.admin("/readyz").status == 200
