"""A fallback for a model whose queue is too slow."""

import pytest

from tests.helpers import web
from tests.helpers.edge import CHAT, Gate, ask, code, key, tenant
from tests.helpers.stand_in import StandIn


def busy(lab, after, **config):
    """The model "m" has one place, which a held request takes."""
    gate = Gate()
    main, spare = lab.adopt(StandIn(gate)), lab.adopt(StandIn())
    model = {"name": "m", "workers": [{"url": main.url, "max_concurrent": 1}], "fallback": "spare"}
    models = [model | {"fallback_after": after}, {"name": "spare", "workers": [{"url": spare.url, "model": "m"}]}]
    proxy = lab.proxy({"models": models} | config)
    return proxy, gate, gate.hold(proxy, key("a")), spare


@pytest.mark.parametrize("stream", [False, True])
def test_a_turn_that_has_waited_too_long_goes_to_the_fallback(lab, stream):
    proxy, gate, held, spare = busy(lab, "100ms")
    answer = proxy.chat(ask(stream=stream)).ok()
    assert answer.headers["X-Warmline-Worker"] == spare.name
    assert {part["model"] for part in (answer.events() if stream else [answer.json()])} == {"spare"}
    assert proxy.report(answer)["queue_ms"] >= 100
    assert (proxy.metric("fallbacks_total", model="m"), proxy.metric("queue_depth")) == (1, 0)
    gate.finish(held).ok()
    assert proxy.chat(ask()).ok().json()["model"] == "m"


@pytest.mark.parametrize("after", ["1h", None])
def test_a_full_queue_overflows_only_if_that_was_asked_for(lab, after):
    proxy, gate, held, _ = busy(lab, after, limits={"queue": 1})
    waiting = web.begin(proxy.port, CHAT, ask())
    proxy.wait_for(lambda: proxy.metric("queue_depth", model="m") == 1, "a full queue")
    assert proxy.metric("queue_depth", model="spare") == 0
    answer = proxy.chat(ask())
    assert answer.json()["model"] == "spare" if after else code(answer) == (429, "queue_full")
    gate.finish(held).ok()
    assert web.finish(waiting).ok().json()["model"] == "m"


@pytest.mark.parametrize("obstacle", ["down", "forbidden"])
def test_a_turn_keeps_its_place_if_the_fallback_could_not_serve_it(lab, obstacle):
    tenants = [tenant("a", models=["m"] if obstacle == "forbidden" else [])]
    proxy, gate, held, spare = busy(lab, "1ms", tenants=tenants)
    if obstacle == "down":
        spare.kill()
        proxy.wait_for(lambda: proxy.metric("worker_up", model="spare") == 0, "the fallback to be down")
    waiting = web.begin(proxy.port, CHAT, ask(), key("a"))

    def has_outwaited_its_limit():
        return any(turn["phase"] == "queued" and turn["elapsed_ms"] > 100 for turn in running(proxy))

    proxy.wait_for(has_outwaited_its_limit, "the turn to wait")
    gate.finish(held).ok()
    assert web.finish(waiting).ok().json()["model"] == "m"


def running(proxy):
    return proxy.admin("/api/turns/running").json()["turns"]
