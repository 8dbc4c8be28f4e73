"""Drains under load, crashes, returning hosts and orders that reach every replica, on real engines."""

import os
import signal

import pytest

from tests.helpers import cli, web
from tests.helpers.agent import Agent, filler
from tests.helpers.cluster import await_valkey, name_of, start_fronts, start_host, start_valkey, through
from tests.helpers.edge import CHAT, Gate, ask, key, tenant
from tests.helpers.launching import EXACT, checked_turn, engines_of, is_warm, launched, launching
from tests.helpers.recorded_engines import Recorded
from tests.helpers.stand_in import StandIn

ENDLESS = {"ignore_eos": True, "logit_bias": {"97": 100}, "max_tokens": 15000, "stream": True}


def apart(lab, kind="attention", slots=1):
    """A proxy before two engines that share no snapshots, with the second drained."""
    old, new = (lab.engine(kind, slots=slots, snapshots=None) for _ in range(2))
    proxy = lab.before([old, new])
    cli.tell(proxy, "workers", "drain", new.url)
    return proxy, old, new


@pytest.mark.parametrize("kind", ["attention", "hybrid"])
def test_a_drain_uses_the_spare_slots_of_a_busy_worker(lab, reference, kind):
    proxy, old, new = apart(lab, kind, slots=3)
    agents = [Agent("long", 5000), Agent("short")]
    for agent in agents:
        checked_turn(proxy, agent, "m", reference(kind))
    cli.tell(proxy, "workers", "resume", new.url)
    busy = web.begin(proxy.port, CHAT, ask("Count", **ENDLESS))
    assert busy.getresponse().headers["X-Warmline-Worker"] == name_of(new)
    assert "Conversations handed over: 2 of 2." in cli.tell(proxy, "workers", "drain", old.url)
    assert proxy.metric("worker_requests", worker=name_of(new)) == 1
    busy.close()
    assert all(is_warm(checked_turn(proxy, agent, "m", reference(kind))) for agent in agents)


def test_a_drain_beside_one_request_in_a_batch_prefills(lab):
    gate, (old, new) = Gate(), (lab.adopt(Recorded("vllm")) for _ in range(2))
    proxy = lab.before([old, new])
    cli.tell(proxy, "workers", "drain", new.url)
    Agent("a").turn(proxy, logprobs=False, top_logprobs=None)
    cli.tell(proxy, "workers", "resume", new.url)
    new.behave = lambda call: gate(call) if b"hold" in call.raw and call.path == CHAT else new.answer(call)
    old.behave = lambda call: call.send_json({}, 503) if call.path == CHAT else old.answer(call)
    held = gate.hold(proxy)
    assert "Conversations handed over: 1 of 1." in cli.tell(proxy, "workers", "drain", old.url)
    assert len(new.served[-1]) > 700
    gate.finish(held).ok()


def test_a_drain_says_what_it_could_not_hand_over(lab):
    proxy, old, _ = apart(lab)
    Agent("a").turn(proxy)
    assert "Conversations handed over: 0 of 1." in cli.tell(proxy, "workers", "drain", old.url)


def test_a_drain_counts_what_it_saved_for_the_others(lab):
    proxy = lab.fleet(engines=2)
    worker = Agent("a").turn(proxy).worker
    assert "Conversations handed over: 1 of 1." in cli.tell(proxy, "workers", "drain", worker)


@pytest.mark.parametrize("kind", ["attention", "hybrid"])
def test_after_a_crash_the_conversations_are_prefilled_during_their_pause(lab, reference, kind):
    proxy, old, new = apart(lab, kind, slots=2)
    agents = [Agent(f"agent {number}") for number in range(2)]
    for agent in agents * 2:
        agent.turn(proxy)
    cli.tell(proxy, "workers", "resume", new.url)
    old.kill()
    proxy.wait_for(lambda: proxy.metric("prefills_ahead_total", reason="crash") == 2, "the prefills")
    assert all(is_warm(checked_turn(proxy, agent, "m", reference(kind))) for agent in agents)


def test_a_sole_engine_that_crashes_gets_its_unsaved_conversation_back(lab, reference):
    proxy, agent = launching(lab, [launched("m", lab.models("hybrid"))]), Agent("a")
    for _ in range(2):
        checked_turn(proxy, agent, "m", reference("hybrid"))
    proxy.settle()
    os.kill(*engines_of(proxy), signal.SIGKILL)
    proxy.wait_for(lambda: proxy.metric("prefills_ahead_total", reason="crash") == 1, "the prefill")
    assert is_warm(checked_turn(proxy, agent, "m", reference("hybrid")))


@pytest.mark.parametrize("how", ["restart", "reload"])
def test_after_an_upgrade_on_demand_the_conversations_are_prefilled_once_the_model_loads(lab, reference, how):
    proxy = launching(lab, [launched("m", lab.models("hybrid"))], loading={})
    agents = [Agent(f"agent {number}") for number in range(3)]
    for agent in agents:
        checked_turn(proxy, agent, "m", reference("hybrid"))
    proxy.config["models"][0]["launch"]["args"] = [*EXACT, "--no-repack"]  # which voids every snapshot
    if how == "restart":
        proxy.restart()
    else:
        cli.tell(proxy, "models", "unload", "m")
        proxy.write_config()
        proxy.admin("/api/reload", {}).ok()
    checked_turn(proxy, agents[0], "m", reference("hybrid"))
    proxy.wait_for(lambda: proxy.metric("prefills_ahead_total", reason="upgrade") == 2, "the prefills")
    assert all(is_warm(checked_turn(proxy, agent, "m", reference("hybrid"))) for agent in agents[1:])


def crowded_and_returned(lab, returned_slots, valkey=None):
    crowded, returned = start_host(lab, slots=4), start_host(lab, slots=returned_slots)
    front, agents = (
        start_fronts(lab, [crowded, returned], 1, valkey)[0],
        [Agent(f"agent {number}") for number in range(6)],
    )
    cli.tell(front, "workers", "drain", returned.url)
    for agent in agents * 2:
        agent.turn(through(front, [crowded]))
    cli.tell(front, "workers", "resume", returned.url)
    return front, agents, returned


def test_a_host_that_returns_gets_its_share_of_the_conversations_warm(lab, reference):
    front, agents, returned = crowded_and_returned(lab, 4)
    turns = [checked_turn(front, agent, "m", reference("attention")) for agent in agents * 4]
    assert all(map(is_warm, turns))
    assert [turn.worker for turn in turns[-6:]].count(name_of(returned)) == 3
    assert front.metric("moves_total", reason="balance", outcome="snapshot") == 3


def test_a_stored_response_follows_its_conversation_to_the_host_that_has_returned(lab):
    front, _, returned = crowded_and_returned(lab, 4, start_valkey(lab))
    cli.tell(front, "workers", "drain", returned.url)
    body = {"model": "m", "input": filler(700, "stored"), "temperature": 0}
    answer = front.request("/v1/responses", body).ok()
    cli.tell(front, "workers", "resume", returned.url)
    for _ in range(3):
        answer = front.request("/v1/responses", body | {"input": "On.", "previous_response_id": answer.json()["id"]})
    assert answer.ok().headers["X-Warmline-Worker"] == name_of(returned)
    assert front.metric("moves_total", reason="balance") == 1


def test_conversations_stay_on_a_crowded_host_if_their_state_cannot_move(lab, reference):
    front, agents, returned = crowded_and_returned(lab, 3)  # whose files differ
    turns = [checked_turn(front, agent, "m", reference("attention")) for agent in agents * 2]
    assert all(map(is_warm, turns)) and name_of(returned) not in {turn.worker for turn in turns}
    assert front.metric("moves_total", reason="balance") == 1


def states(proxy):
    return [worker["state"] for worker in proxy.admin("/api/workers").json()["workers"]]


def replicas(lab, workers, **config):
    valkey = start_valkey(lab)
    fronts = start_fronts(lab, workers, 2, valkey, **config)
    await_valkey(fronts, 1)
    web.until(lambda: ":2\r\n" in valkey.run(f"HLEN {valkey.run('KEYS warmline:replicas:*').split()[-2]}"), "both")
    return valkey, *fronts


def test_a_drain_holds_on_every_replica_and_waits_for_their_turns(lab):
    gate = Gate()
    old, new = lab.adopt(StandIn(gate)), lab.adopt(StandIn())
    valkey, first, second = replicas(lab, [old, new])
    cli.tell(first, "workers", "drain", new.url)
    assert states(second) == ["up", "drained"]
    held = gate.hold(second)
    cli.tell(second, "workers", "resume", new.url)
    assert states(first) == ["up", "up"]
    first.admin(f"/api/workers/{old.name}/drain", {})
    assert states(first) == states(second) == ["draining", "up"]
    gate.finish(held).ok()
    first.wait_for(lambda: states(first)[0] == "drained", "the other's turn to end")

    late = start_fronts(lab, [old, new], 1, valkey)[0]
    late.wait_for(lambda: states(late) == ["drained", "up"], "a new replica to learn of it")


def test_a_purge_reaches_every_replica_and_one_that_was_down(lab):
    _, first, second = replicas(lab, [lab.adopt(StandIn())], tenants=[tenant("a"), tenant("b")])

    def holders():
        return {entry["tenant"] for entry in second.admin("/api/cache").json()["cache"]}

    for name in "ab":
        second.chat(ask(), key(name)).ok()
    second.wait_for(lambda: holders() == {"a", "b"}, "the records")
    assert "Other replicas that have purged too: 1." in cli.tell(first, "cache", "purge", "--tenant", "a")
    assert holders() == {"b"}
    second.stop()
    assert cli.ask(first, "cache", "purge", "--tenant", "b")["other_replicas"] == 0
    second.start()
    second.wait_for(lambda: not holders(), "the purge that it missed")


def test_an_order_that_the_others_cannot_hear_is_an_error(lab):
    worker = lab.adopt(StandIn())
    valkey, first, _ = replicas(lab, [worker])
    valkey.kill()
    for order in (("workers", "drain", worker.url), ("cache", "purge", "--all")):
        assert "Valkey does not answer" in cli.tell(first, *order, status=1)
