"""Conversations that move between hosts, or are prefilled again, on real engines."""

import signal
import threading

import pytest

from tests.helpers import cli, web
from tests.helpers.agent import FRAMING, Agent, filler, is_same_state
from tests.helpers.cluster import HOST_KEY, name_of, start_fronts, start_host, start_valkey, through
from tests.helpers.edge import key, tenant
from tests.helpers.launching import EXACT, checked_turn, is_warm, launched, launching
from tests.helpers.stand_in import StandIn
from tests.helpers.tap import Tap
from tests.models.scripted import FINAL_ANSWER


def drain(front, host):
    cli.tell(front, "workers", "drain", host.url)


def only_on(front, old, new, agents, **options):
    """Each holds two turns on `old`."""
    drain(front, new)
    for agent in agents * 2:
        agent.turn(through(front, [old]), **options)
    cli.tell(front, "workers", "resume", new.url)


def two_hosts(lab, kind="hybrid", model=None, **front_config):
    old, new = (start_host(lab, kind=kind, model=model) for _ in range(2))
    return start_fronts(lab, [old, new], model=model and {"drift": model.get("drift")}, **front_config)[0], old, new


def go_on(front, host, agent, engine, **options):
    """The next turn is right, and has nothing old to prefill."""
    expected, turn = agent.sampled_state(engine), agent.turn(through(front, [host]), **options)
    assert is_same_state(turn.state, expected) and turn.is_warm, (turn.cache, turn.prefilled)
    return turn


@pytest.mark.parametrize("kind", ["hybrid", "attention", "sliding"])
def test_a_drained_hosts_conversations_go_on_elsewhere_and_back(lab, reference, kind):
    front, old, new = two_hosts(lab, kind)
    agents = [Agent(f"agent {number}") for number in range(3)]
    only_on(front, old, new, agents)
    drain(front, old)
    assert new.prefilled() < 1000 and front.metric("moves_total", outcome="snapshot") == 3
    old.stop()
    turns = [go_on(front, new, agent, reference(kind)) for agent in agents]
    assert f"handed over from {name_of(old)}" in cli.tell(front, "explain", turns[0].answer.headers["X-Request-Id"])
    old.start()
    cli.tell(front, "workers", "resume", old.url)
    front.wait_for(lambda: front.metric("worker_up") == 2, "the host")
    drain(front, new)
    for agent in agents:
        go_on(front, old, agent, reference(kind))


def test_a_conversation_that_moves_back_sends_only_what_it_has_gained(lab, reference):
    (front, old, new), agent = two_hosts(lab, "attention"), Agent("a", 3000)
    only_on(front, old, new, [agent])
    drain(front, old)
    whole = front.metric("moved_bytes_total")
    go_on(front, new, agent, reference("attention"))
    cli.tell(front, "workers", "resume", old.url)
    drain(front, new)
    assert front.metric("moves_total", outcome="snapshot") == 2
    assert 0 < front.metric("moved_bytes_total") - whole < whole / 10
    assert go_on(front, old, agent, reference("attention")).cache == "snapshot"


def test_a_snapshot_is_not_moved_to_an_engine_with_another_number_of_slots(lab, reference):
    old, new = start_host(lab, slots=1), start_host(lab, slots=2)
    (front,), agent = start_fronts(lab, [old, new]), Agent("a")
    only_on(front, old, new, [agent])
    drain(front, old)
    assert (front.metric("moves_total", outcome="snapshot"), front.metric("moved_bytes_total")) == (0, 0)
    new.wait_for(lambda: new.metric("prefills_ahead_total", reason="move") == 1, "the prefill")
    go_on(front, new, agent, reference("attention"))


def test_a_short_chat_under_a_long_system_prompt_moves(lab):
    front, old, new = two_hosts(lab)
    agent = Agent("short", 3, system=filler(2000, "long"), tools=())
    drain(front, new)
    agent.turn(through(front, [old]), max_tokens=2)
    cli.tell(front, "workers", "resume", new.url)
    drain(front, old)
    assert front.metric("moves_total", outcome="snapshot") == 1


def test_a_host_that_shuts_down_is_emptied_for_every_front(lab, reference):
    old, new = start_host(lab, kind="hybrid"), start_host(lab, kind="hybrid")
    first, second = start_fronts(lab, [old, new], 2, start_valkey(lab), cluster={"secret": "made-up"})
    agents = [Agent(f"agent {number}") for number in range(2)]
    only_on(first, old, new, agents)
    old.process.send_signal(signal.SIGTERM)
    early = checked_turn(second, agents[0], "m", reference("hybrid"))
    assert old.process.wait(60) == 0 and is_warm(early)
    for agent, front in zip(agents, (first, second), strict=True):
        go_on(front, new, agent, reference("hybrid"))


@pytest.mark.parametrize(
    ("model", "fields"),
    [
        ({"continuation": "faithful"}, {}),
        ({"drift": {"volatile_system": [r"Time \d"]}}, FINAL_ANSWER),
        (None, {"max_tokens": 9}),
    ],
    ids=["faithful", "drifting", "cut off"],
)
def test_other_kinds_of_conversation_move_too(lab, model, fields):
    front, old, new = two_hosts(lab, "attention", model)
    agent = Agent("other", system="Time 1", tools=())
    only_on(front, old, new, [agent], **fields)
    drain(front, old)
    if model and "drift" in model:
        agent.messages[0]["content"] = "Time 2"
    turn = agent.turn(through(front, [new]), **fields)
    assert turn.cache == "snapshot" and turn.waited_for <= turn.new + 3 * FRAMING


def test_a_conversation_follows_a_turn_that_leaves_a_swamped_host(lab, reference):
    front, old, new = two_hosts(lab)
    agent = Agent("pushed out")
    only_on(front, old, new, [agent])
    endless = {"prompt": "Go", "stream": True, "logit_bias": [["a", 1000]], "max_tokens": 8000}
    crowd = [web.begin(old.port, "/v1/completions", endless, key("front")) for _ in range(12)]
    old.wait_for(lambda: old.metric("queue_depth") > 8, "the crowd")
    # The front sees the load at its next health check, by which time it has seen that this host is gone too.
    marker = start_host(lab, lab.adopt(StandIn()))
    cli.tell(front, "workers", "add", marker.url, WARMLINE_WORKER_KEY=HOST_KEY)
    marker.kill()
    front.wait_for(lambda: front.metric("worker_up") == 2, "a round of health checks")
    turn = checked_turn(front, agent, "m", reference("hybrid"))
    for connection in crowd:
        connection.close()
    assert turn.worker == name_of(new) and is_warm(turn) and front.metric("moves_total", reason="busy") == 1


def test_tenants_stay_apart_and_a_purge_reaches_the_copies(lab, reference):
    front, old, new = two_hosts(lab, tenants=[tenant("ann"), tenant("bob")])
    ann, bob = Agent("same"), Agent("same")
    only_on(front, old, new, [ann], headers=key("ann"))
    drain(front, old)
    assert bob.turn(through(front, [new]), headers=key("bob")).cached == 0
    go_on(front, new, ann, reference("hybrid"), headers=key("ann"))
    assert cli.ask(front, "cache", "purge", "--tenant", "ann")["workers_not_cleared"] == []
    assert [[held["tenant"] for held in cli.ask(host, "cache", "ls")["cache"]] for host in (old, new)] == [[], ["bob"]]


def test_only_the_front_that_brought_a_conversation_can_take_it(lab):
    host = start_host(lab, tenants=[tenant("front", front=True), tenant("other")])
    (front,) = start_fronts(lab, [host])
    Agent("private").turn(through(front, [host]))
    guess = {"X-Warmline-Keys": "1" * 96}
    for verb in ("list", "export", "read", "import", "write", "purge"):
        assert host.request(f"/v1/warmline/handover/{verb}", b"", key("other") | guess).status == 403
    assert host.request("/v1/warmline/handover/list", b"", key("front") | guess).json()["conversations"] == []
    assert host.request("/v1/warmline/handover/list", b"", key("front") | guess | {"Origin": "null"}).status == 403
    assert host.request("/v1/warmline/handover/import", b"{}", key("front") | guess).status == 400


@pytest.mark.parametrize("fault", ["damaged file", "other weights"])
def test_where_the_state_cannot_move_it_is_prefilled_again_and_booked_as_no_saving(lab, reference, fault):
    model = lab.models("hybrid", seed=3 if fault == "other weights" else 0)
    old, new = (
        start_host(lab, kind="hybrid", snapshots={"dir": lab.snapshots}, worker=lab.engine("hybrid")),
        start_host(lab, kind=model),
    )
    # A health check during the drain below would find the host down, and one that is down hands nothing over.
    (front,), agent = start_fronts(lab, [old, new], timeouts={"health_interval": "1h"}), Agent("unmoved")
    only_on(front, old, new, [agent])
    for verb in ("drain", "resume"):  # which saves its slots
        cli.tell(old, "workers", verb, old.engines[0].url)
    for file in lab.snapshots.iterdir() if fault == "damaged file" else ():
        file.write_bytes(file.read_bytes()[:-8] + b"damaged!")
    drain(front, old)
    assert front.metric("moves_total", outcome="transcript") == 1
    new.wait_for(lambda: new.metric("prefills_ahead_total", reason="move") == 1, "the prefill")
    turn = go_on(front, new, agent, reference(model))
    assert turn.cache == "live"
    assert (
        new.report(turn.answer)["saved_tokens"] == 0
        and new.metric("ordered_prefill_tokens_total", purpose="ahead") > 1000
    )


@pytest.mark.parametrize("kind", ["hybrid", "attention"])
def test_after_an_upgrade_the_conversations_are_prefilled_in_idle_time(lab, reference, kind):
    proxy = launching(lab, [launched("m", lab.models(kind))])
    agents = [Agent(f"agent {number}") for number in range(3)]
    for agent in agents * 2:
        checked_turn(proxy, agent, "m", reference(kind))
    proxy.config["models"][0]["launch"]["args"] = [*EXACT, "--no-repack"]  # which voids every snapshot
    proxy.restart()
    proxy.wait_for(lambda: proxy.metric("prefills_ahead_total", reason="upgrade") == 3, "the prefills")
    turns = [checked_turn(proxy, agent, "m", reference(kind)) for agent in agents]
    assert all(map(is_warm, turns)) and proxy.metric("cached_tokens_total") == 0
    assert is_warm(checked_turn(proxy, agents[0], "m", reference(kind))) and proxy.metric("cached_tokens_total") > 1000
    proxy.restart()
    assert "prefilled again" not in proxy.log


def test_a_real_turn_does_not_wait_for_a_prefill_ahead(lab):
    armed, held, over = (threading.Event() for _ in range(3))

    def hold_the_first_long_prefill(body):
        if armed.is_set() and len(body.get("prompt", ())) > 1000 and not held.is_set():
            held.set()
            over.wait(100)
        return body

    old, new = (
        lab.engine(snapshots=None),
        lab.adopt(Tap(lab.engine(snapshots=None), rewrite=hold_the_first_long_prefill)),
    )
    proxy, agent = lab.before([old]), Agent("long")
    agent.turn(proxy)
    cli.tell(proxy, "workers", "add", new.url)
    armed.set()
    proxy.admin(f"/api/workers/{name_of(old)}/drain", {})
    assert held.wait(60)
    proxy.chat(Agent("short", 9, tools=()).body()).ok()
    assert proxy.metric("prefills_ahead_total") == 0
    over.set()


@pytest.mark.parametrize("as_host", [False, True])
def test_a_worker_that_joins_gets_the_common_system_prompts(lab, as_host):
    first, second = (start_host(lab) if as_host else lab.engine(snapshots=None) for _ in range(2))
    proxy, system = start_fronts(lab, [first])[0], filler(3000, "common")
    for number in range(2):
        proxy.chat(Agent(number, 50, system=system).body()).ok()
    cli.tell(proxy, "workers", "add", second.url, WARMLINE_WORKER_KEY=HOST_KEY)
    proxy.wait_for(
        lambda: proxy.metric("moves_total" if as_host else "prefills_ahead_total", reason="join"), "the prompt"
    )
    if as_host:
        second.wait_for(lambda: second.metric("snapshots"), "its snapshot")
        answer = second.chat(Agent("new", 50, system=system).body(), key("front"))
    else:
        answer = second.request("/v1/chat/completions", Agent("new", 50, system=system).body())
    assert answer.ok().json()["usage"]["prompt_tokens_details"]["cached_tokens"] > 3000
