"""A front before hosts."""

import json
import signal

from tests.helpers import web
from tests.helpers.agent import Agent, filler, is_same_state
from tests.helpers.cluster import HOST_KEY, name_of, start_fronts, start_host, through
from tests.helpers.edge import CHAT, ask, code, key, tenant
from tests.helpers.stand_in import Call, StandIn


def test_a_host_continues_the_sampled_tokens_and_the_front_tells_its_verdict(lab, reference):
    host = start_host(lab, kind="hybrid")
    (front,) = start_fronts(lab, [host])
    agent, other, route = Agent("first"), Agent("second", 50), through(front, [host])
    assert agent.turn(route, stream=True).cache == "cold"
    expected = agent.sampled_state(reference("hybrid"))
    turn = agent.turn(route)
    assert (turn.cache, turn.is_warm, turn.worker) == ("live", True, name_of(host))
    assert is_same_state(turn.state, expected)
    assert turn.answer.headers["X-Warmline-Engine"] == name_of(host.engines[0])
    assert host.report(turn.answer)["spliced"]

    other.turn(route)
    assert agent.turn(route, stream=True).cache == "snapshot"
    agent.messages[3]["content"] += " edited"
    assert agent.turn(route).miss == "message_edited"
    for source in ("live", "snapshot"):
        assert (
            front.metric("cached_tokens_total", source=source) == host.metric("cached_tokens_total", source=source) > 0
        )

    counted = {"model": "m", "messages": [{"role": "user", "content": filler(300, "count")}]}
    direct = host.request("/v1/messages/count_tokens", counted, {"x-api-key": HOST_KEY}).ok()
    assert front.request("/v1/messages/count_tokens", counted).json() == direct.json()
    assert code(front.chat(ask(filler(9000, "long")))) == (400, "context_length_exceeded")


def test_a_front_changes_nothing_in_a_transcript_and_only_the_host_pages(lab):
    worker, paging = lab.adopt(StandIn()), {"paging": {"enabled": True, "min_tokens": 1500}}
    host = start_host(lab, worker, paging)
    (front,) = start_fronts(lab, [host], model=paging)
    body = ask("\n".join(filler(50, at) for at in range(200)) + f"\n\nWhat is {filler(50, 7)}?", custom={"kept": 1})

    assert front.chat(body, {"X-Warmline-Paging": "off"}).headers["X-Warmline-Paging"].startswith("opted_out")
    assert worker.calls[-1].body == body
    body["messages"][0]["content"] = "Again.\n" + body["messages"][0]["content"]
    assert front.chat(body).headers["X-Warmline-Paging"].startswith("paged")
    assert len(worker.calls[-1].raw) < len(json.dumps(body)) / 2
    assert (front.metric("paging_turns_total"), host.metric("paging_turns_total", outcome="paged")) == (0, 1)


def test_every_dialect_reaches_the_engine_as_it_would_without_a_front(lab):
    worker = lab.adopt(StandIn())
    host = start_host(lab, worker)
    (front,) = start_fronts(lab, [host], model={"workers": [{"url": host.url, "api_key": HOST_KEY}]})
    assert "warmline, with a cache of its own" in front.log
    schema = {"type": "object", "properties": {}}
    found = {"type": "tool_result", "tool_use_id": "t", "content": [{"type": "tool_reference", "tool_name": "late"}]}
    loading = {
        "tools": [
            {"name": "find", "input_schema": schema},
            {"name": "late", "input_schema": schema, "defer_loading": True},
        ],
        "messages": [
            {"role": "user", "content": "Go."},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "find", "input": {}}]},
            {"role": "user", "content": [found]},
        ],
    }
    requests = {
        "/v1/messages": ask(stream=True) | loading,
        "/v1/responses": {"model": "m", "input": "Hello"},
        "/v1/completions": {"model": "m", "prompt": "Hello"},
        "/v1/embeddings": {"model": "m", "input": ["Hello"]},
    }
    for path, body in requests.items():
        front.request(path, body).ok()
        host.request(path, body, key("front")).ok()
        assert (worker.calls[-2].path, worker.calls[-2].body) == (worker.calls[-1].path, worker.calls[-1].body)


def test_tenants_stay_apart_on_a_host_and_only_a_front_names_one(lab):
    host = start_host(lab, slots=2, tenants=[tenant("front", front=True), tenant("direct")])
    (front,) = start_fronts(lab, [host], tenants=[tenant("a"), tenant("b")])
    body = Agent("same", 300).body()
    answers = [front.chat(body, key(name)).ok() for name in "aba"]
    assert [host.report(answer)["tenant"] for answer in answers] == list("aba")
    # The usage would also count the prefill of a mark, which is the turn's own.
    cached = [host.report(answer)["reported_tokens"] for answer in answers]
    assert max(cached[:2]) <= 1 < 300 < cached[2]

    claim = {"X-Warmline-Front": "1", "X-Warmline-Tenant": "a"}
    assert (
        code(front.chat(body, key("b") | claim)) == code(host.chat(body, key("direct") | claim)) == (403, "not_a_front")
    )
    assert host.chat(body, key("front") | claim | {"X-Warmline-Tenant": "a b"}).status == 400

    workers = [{"url": host.url, "engine": "warmline", "api_key": "key-of-direct"}]
    untrusted = lab.proxy({"tenants": [tenant("a")], "models": [{"name": "m", "workers": workers}]}, ready=False)
    untrusted.wait_for(lambda: "front: true" in untrusted.log, "the advice")
    assert untrusted.chat(body, key("a")).status == 503


def test_a_request_that_kills_engines_is_not_taken_to_every_host(lab):
    workers = [lab.adopt(StandIn(Call.hang_up)) for _ in range(3)]
    (front,) = start_fronts(lab, [start_host(lab, worker) for worker in workers])
    assert code(front.chat(ask()))[1] == "worker_failed"
    assert sum(len(worker.calls) for worker in workers) == 2
    # Its resend is tried on one more.
    assert code(front.chat(ask()))[1] == "worker_failed"
    assert code(front.chat(ask()))[1] == "request_kills_workers"
    assert sum(len(worker.calls) for worker in workers) == 3


def test_new_conversations_avoid_a_host_that_others_keep_busy(lab):
    stuck = lab.adopt(StandIn(Call.wait_for_hang_up))
    stuck.server.socket.listen(64)
    busy, idle = start_host(lab, stuck), start_host(lab, lab.adopt(StandIn()))
    held = [web.begin(busy.port, CHAT, ask(f"held {number}"), key("front")) for number in range(16)]
    busy.wait_for(lambda: len(stuck.calls) == len(held), "a full host")
    (front,) = start_fronts(lab, [busy, idle])
    assert {front.chat(ask(str(number))).ok().headers["X-Warmline-Worker"] for number in range(12)} == {name_of(idle)}
    for connection in held:
        connection.close()


def test_a_conversation_follows_its_host_to_a_new_address_and_leaves_one_that_stops(lab):
    stays = {"enabled": False}  # or a host that stops would hand its conversations over
    hosts, listed = [start_host(lab, lab.adopt(StandIn()), handover=stays) for _ in range(2)], lab.folder / "hosts.txt"
    listed.write_text("\n".join(host.url for host in hosts))
    source = {"file": listed, "interval": "30ms", "engine": "warmline", "api_key": HOST_KEY}
    (front,) = start_fronts(lab, [], model={"discovery": [source]})
    agents = [Agent(str(number), 20) for number in range(24)]

    def turns():
        front.wait_for(lambda: all(front.metric("worker_up", worker=name_of(h)) for h in hosts if h.alive), "hosts")
        return [agent.turn(through(front, [])) for agent in agents]

    on_first = [turn.worker == name_of(hosts[0]) for turn in turns()]
    hosts[0].config["listen"] = web.unused_port()
    hosts[0].restart()
    listed.write_text("\n".join(host.url for host in hosts))
    assert [turn.worker == name_of(hosts[0]) for turn in turns()] == on_first

    hosts[0].process.send_signal(signal.SIGTERM)
    assert hosts[0].process.wait(60) == 0
    assert [turn.miss == "worker_lost" for turn in turns()] == on_first
