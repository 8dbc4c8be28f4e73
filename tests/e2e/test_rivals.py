"""Two proxies on one engine."""

from tests.helpers import web
from tests.helpers.agent import Agent, is_same_state
from tests.helpers.cluster import PATIENT, start_valkey, through
from tests.helpers.edge import ask, key, tenant
from tests.models.scripted import FINAL_ANSWER

QUICK = {"health_interval": "50ms"}


def rival(lab, engine, name, **config):
    folder = lab.snapshots if name == "first" else lab.folder / name
    return lab.before([engine], snapshots={"dir": folder}, **{"timeouts": QUICK} | config)


def test_two_proxies_notice_each_other_and_stop_leasing(lab, reference):
    engine = lab.engine("hybrid")
    proxies = [rival(lab, engine, name) for name in ("first", "second")]
    agents = [Agent(name, 60, tools=(), step=20) for name in ("one", "two")]
    for _ in range(12):
        if all(proxy.metric("worker_contested") for proxy in proxies):
            break
        for agent, proxy in zip(agents, proxies, strict=True):
            agent.turn(proxy, **FINAL_ANSWER)
    for agent, proxy in zip(agents, proxies, strict=True):
        proxy.wait_for(lambda proxy=proxy: "something else uses its slots" in proxy.log, "safe mode")
        ordered = proxy.metric("ordered_prefill_tokens_total")
        agent.turn(proxy, **FINAL_ANSWER)
        expected = agent.sampled_state(reference("hybrid"))
        turn = agent.turn(proxy, **FINAL_ANSWER)
        assert is_same_state(turn.state, expected)
        assert proxy.report(turn.answer).get("slot") is None
        assert proxy.metric("ordered_prefill_tokens_total") == ordered
        # This aborts an engine that is left to reuse its slot.
        for _ in range(2):
            proxy.chat(ask(max_tokens=1)).ok()
    assert engine.alive


def test_tasks_in_an_idle_slot_give_a_rival_away_and_leases_return_once_it_has_left(lab):
    engine = lab.engine()
    proxy, agent = rival(lab, engine, "first", timeouts=QUICK | {"contention": "1s"}), Agent("patient", 60)
    assert [agent.turn(proxy).cache for _ in range(4)] == ["cold", "live", "live", "live"]
    assert "safe mode" not in proxy.log
    intrusion = {"prompt": "Hello", "n_predict": 1}
    web.until(lambda: engine.request("/completion", intrusion).ok() and "is in safe mode" in proxy.log, "safe mode")
    proxy.wait_for(lambda: "leaves safe mode" in proxy.log, "the end of safe mode")
    agent.turn(proxy)
    turn = agent.turn(proxy)
    assert (turn.cache, turn.is_warm, proxy.report(turn.answer)["slot"]) == ("live", True, 0)


def test_replicas_declare_their_engine_before_any_turn_and_keep_tenants_apart(lab):
    engine, valkey = lab.engine(), start_valkey(lab)
    config = {"cluster": {"valkey": valkey.url} | PATIENT, "tenants": [tenant("a"), tenant("b")]}
    first = rival(lab, engine, "first", **config)
    first.restart()
    assert first.metric("worker_contested") == 0
    second = rival(lab, engine, "second", **config)
    assert "another replica uses its slots" in second.log
    first.wait_for(lambda: first.metric("worker_contested"), "safe mode")
    assert [Agent("same", 100).turn(through(first, []), headers=key(name)).cached for name in "ab"] == [0, 0]
    second.stop()
    first.wait_for(lambda: not first.metric("worker_contested"), "the end of safe mode")
