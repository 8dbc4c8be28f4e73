"""Front replicas that share placement and stored responses through a real Valkey."""

import http.client
import itertools
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.helpers import web
from tests.helpers.agent import Agent, assemble
from tests.helpers.cluster import (
    PATIENT,
    Valkey,
    await_valkey,
    name_of,
    start_fronts,
    start_host,
    start_valkey,
    through,
)
from tests.helpers.edge import CHAT, ask, code, key, tenant
from tests.helpers.engine_stand_ins import Vllm
from tests.helpers.recorded_engines import Recorded
from tests.helpers.stand_in import StandIn, chunk

DONE = "data: [DONE]\n\n"


class Spray:
    """Conversations that run side by side, and send each turn to a random replica."""

    def __init__(self, count):
        self.agents = [Agent(f"spray {number}", 60, tools=(), step=20) for number in range(count)]
        self.answers = [[] for _ in self.agents]
        self.rng = random.Random(1)

    def run(self, fronts, turns):
        def converse(agent, answers, route):
            for front in route:
                answers.append(front.chat(agent.body(stream=True)).ok())
                assert answers[-1].text.endswith(DONE)
                agent.hear(assemble(answers[-1].events()))

        routes = [self.rng.choices(fronts, k=turns) for _ in self.agents]
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(converse, self.agents, self.answers, routes))

    def share(self, holds):
        pairs = [pair for answers in self.answers for pair in itertools.pairwise(answers)]
        return sum(holds(before.headers, after.headers) for before, after in pairs) / len(pairs)


def test_sprayed_turns_stay_on_their_engine_while_a_replica_and_valkey_die(lab):
    valkey = start_valkey(lab)
    # With two slots for each conversation, none is moved to even the load.
    hosts = [start_host(lab, slots=12) for _ in range(2)]
    fronts, spray = start_fronts(lab, hosts, 3, valkey), Spray(6)
    spray.run(fronts, 5)
    assert sum(front.metric("placements_total", basis="valkey") for front in fronts) == 6 * 4
    assert valkey.calls("mget") == 6 * 5

    # The engines are paused, so that each front has a stream under way when the kills come.
    for host in hosts:
        host.engines[0].process.send_signal(signal.SIGSTOP)
    doomed, *spared = (web.begin(front.port, CHAT, ask(front.url, stream=True)) for front in fronts)
    for front in fronts:
        front.wait_for(lambda front=front: front.metric("worker_requests"), "its stream")
    fronts.pop(0).kill()
    valkey.kill()
    for host in hosts:
        host.engines[0].process.send_signal(signal.SIGCONT)
    with pytest.raises(ConnectionError):
        web.finish(doomed)
    assert all(web.finish(stream).ok().text.endswith(DONE) for stream in spared)
    await_valkey(fronts, 0)
    spray.run(fronts, 3)

    valkey.start()
    await_valkey(fronts, 1)
    fronts += start_fronts(lab, hosts, 1, valkey)
    spray.run(fronts[:2], 1)
    spray.run(fronts, 2)
    assert fronts[2].metric("placements_total") == fronts[2].metric("placements_total", basis="valkey") > 0

    stayed = spray.share(lambda before, after: before["X-Warmline-Engine"] == after["X-Warmline-Engine"])
    live = spray.share(lambda _, after: after["X-Warmline-Cache"] == "live")
    print(f"of 60 later turns, {stayed:.1%} stayed on their engine and {live:.1%} were live")
    assert min(stayed, live) >= 0.98


@pytest.fixture
def workers(lab):
    return [lab.adopt(StandIn()) for _ in range(4)]


def homes(agents, front):
    return [agent.turn(through(front, [])).worker for agent in agents]


def test_only_the_killed_replica_loses_a_stream_that_has_begun(lab):
    go_on = threading.Event()

    def in_two_parts(call):
        call.open_stream()
        call.send_event(chunk({"content": "Begun"}))
        go_on.wait(60)
        call.end_stream()

    valkey = start_valkey(lab)
    fronts = start_fronts(lab, [start_host(lab, lab.adopt(StandIn(in_two_parts)))], 2, valkey)
    body = {"model": "m", "input": "Hello", "stream": True}
    doomed, spared = (web.begin(front.port, "/v1/responses", body).getresponse() for front in fronts)
    fronts[0].kill()
    valkey.kill()
    go_on.set()
    with pytest.raises(http.client.IncompleteRead):
        doomed.read()
    assert b"event: response.completed" in spared.read()


def test_valkey_knows_a_home_that_hashing_would_not_choose(lab, workers):
    valkey = start_valkey(lab, password="p@ss")
    cluster = {"valkey": f"valkey://default:p%40ss@127.0.0.1:{valkey.port}/2"}
    (narrow,) = start_fronts(lab, workers[:1], 1, valkey, cluster=cluster)
    (wide,) = start_fronts(lab, workers, 1, valkey, cluster=cluster)
    agents = [Agent(str(number), 20) for number in range(16)]
    assert homes(agents, narrow) == homes(agents, wide) == [workers[0].name] * 16
    assert "db2" in valkey.info("keyspace")
    # What it learned is in its own index by now.
    valkey.kill()
    assert homes(agents, wide) == [workers[0].name] * 16
    assert wide.metric("placements_total", basis="index") == 16
    assert "p@ss" not in wide.log


def test_replicas_agree_by_hashing_until_valkey_first_comes_up(lab, workers):
    valkey = lab.adopt(Valkey(lab.folder))
    first, second = start_fronts(lab, workers, 2, valkey)
    agents = [Agent(str(number), 20) for number in range(16)]
    chosen = homes(agents, first)
    assert homes(agents, second) == chosen
    assert len(set(chosen)) > 1
    assert second.metric("placements_total", basis="hash") == 16
    valkey.start()
    await_valkey([first, second], 1)
    assert homes(agents, first) == homes(agents, second) == chosen
    assert second.metric("placements_total", basis="valkey") == 16


def test_a_valkey_that_hangs_delays_one_turn_by_the_timeout(lab, workers):
    valkey = start_valkey(lab)
    (front,) = start_fronts(lab, workers, 1, valkey, cluster={"timeout": "400ms"})
    agent = Agent("patient", 20)
    (home,) = homes([agent], front)
    valkey.process.send_signal(signal.SIGSTOP)
    turns = [agent.turn(through(front, [])) for _ in range(8)]
    assert {turn.worker for turn in turns} == {home}
    assert sum(front.report(turn.answer)["overhead_ms"] for turn in turns) < 3 * 400
    assert front.metric("cache_failures_total", step="valkey") == 8
    valkey.process.send_signal(signal.SIGCONT)
    await_valkey([front], 1)


def respond(front, text, previous=None, name="a", **fields):
    return front.request(
        "/v1/responses", {"model": "m", "input": text, "previous_response_id": previous} | fields, key(name)
    )


def asked(workers, answer):
    (worker,) = (worker for worker in workers if worker.name == answer.ok().headers["X-Warmline-Worker"])
    return [message["content"] for message in worker.calls[-1].body["messages"] if message["role"] == "user"]


def test_a_chain_of_responses_crosses_replicas_in_one_round_trip_a_turn(lab, workers):
    valkey = start_valkey(lab)
    fronts = start_fronts(lab, workers, 2, valkey, tenants=[tenant(name, cache_group="all") for name in "ab"])
    ids, served = [None], set()
    for number in range(6):
        streams = number % 3 == 0
        answer = respond(fronts[number % 2], str(number), ids[-1], stream=streams)
        assert asked(workers, answer) == [str(earlier) for earlier in range(number + 1)]
        ids.append((answer.events()[-1]["response"] if streams else answer.json())["id"])
        served.add(answer.headers["X-Warmline-Worker"])
    assert (len(served), valkey.calls("mget"), valkey.calls("eval")) == (1, 1, 5)

    path = f"/v1/responses/{ids[-1]}"
    assert fronts[0].request(path, None, key("a")).json() == answer.json()
    assert fronts[0].request(path, None, key("b")).status == 404
    assert code(respond(fronts[0], "mine", ids[-1], "b")) == (400, "previous_response_not_found")
    fronts[0].request(path, None, key("a"), "DELETE").ok()
    assert fronts[1].request(path, None, key("a")).status == 404
    assert fronts[0].admin("/api/cache/purge", {"tenant": "b"}).ok().json()["shared_responses"] == 0
    assert fronts[0].admin("/api/cache/purge", {"tenant": "a"}).ok().json()["shared_responses"] == 6
    assert fronts[0].request(f"/v1/responses/{ids[1]}", None, key("a")).status == 404


def test_a_replica_serves_the_responses_that_it_has_seen_without_valkey_and_puts_them_back(lab, workers):
    valkey = start_valkey(lab)
    first, second = fronts = start_fronts(lab, workers, 2, valkey)
    last = respond(second, "1", respond(first, "0").json()["id"]).json()["id"]
    valkey.kill()
    last = respond(second, "2", last).ok().json()["id"]
    refusal = respond(first, "3", last)
    assert (code(refusal), refusal.headers["Retry-After"]) == ((503, "valkey_unavailable"), "1")
    await_valkey(fronts, 0)
    valkey.start()
    await_valkey(fronts, 1)
    last = respond(second, "3", last).ok().json()["id"]
    assert asked(workers, respond(first, "4", last)) == list("01234")


def seen_by_all(fronts, text="Hello", **fields):
    path = "/v1/responses/" + respond(fronts[0], text, **fields).ok().json()["id"]
    assert statuses(fronts, path) == {200}
    respond(fronts[1], "More", path.rpartition("/")[2], store=False).ok()  # which leaves a copy there
    return path


def statuses(fronts, path):
    return {front.request(path).status for front in fronts}


@pytest.mark.parametrize("loss", ["emptied", "set back", "away"])
def test_a_deleted_response_does_not_return_when_valkey_loses_its_deletion(lab, workers, loss):
    valkey = start_valkey(lab)
    fronts = start_fronts(lab, workers, 2, valkey)
    deleted, kept = seen_by_all(fronts), seen_by_all(fronts)
    if loss == "set back":
        valkey.run("SAVE")
    fronts[0].request(deleted, method="DELETE").ok()
    name = deleted.rpartition("/")[2]
    await_heartbeats(fronts[1], valkey)
    valkey.kill()
    if loss != "away":
        valkey.start()
        await_valkey(fronts, 1)
        fronts[0].wait_for(lambda: "deleted" in valkey.run(f"GET warmline:response::{name}"), "its tombstone")
    fronts[1].restart()
    assert (statuses(fronts, deleted), statuses(fronts, kept)) == ({404}, {200})


def await_heartbeats(front, valkey):
    """Waits until every replica has read the deletions twice more."""

    def heartbeats():
        return [
            int(line)
            for line in valkey.run("ZRANGEBYSCORE warmline:deletions -inf 0 WITHSCORES").split()
            if line[0] == "-"
        ]

    before = heartbeats()
    front.wait_for(lambda: all(now <= then - 2 for now, then in zip(heartbeats(), before, strict=True)), "heartbeats")


def test_a_deletion_that_valkey_did_not_get_can_be_tried_again(lab, workers):
    valkey = start_valkey(lab)
    fronts = start_fronts(lab, workers, 2, valkey)
    path = seen_by_all(fronts)
    valkey.kill()
    assert code(fronts[0].request(path, method="DELETE")) == (503, "valkey_unavailable")
    await_valkey(fronts, 0)
    valkey.start()
    await_valkey(fronts, 1)
    fronts[0].request(path, method="DELETE").ok()
    assert statuses(fronts, path) == {404}


def test_a_purge_by_model_or_age_reaches_valkey_and_no_replica_refills_it(lab, workers):
    valkey = start_valkey(lab)
    models = [{"name": name, "workers": [workers[0].url]} for name in ("m", "m2")]
    fronts = [lab.proxy({"models": models, "cluster": {"valkey": valkey.url} | PATIENT}) for _ in range(2)]
    paths = [seen_by_all(fronts, model=name) for name in ("m", "m2")]

    def purge(**selection):
        return fronts[0].admin("/api/cache/purge", selection).ok().json()["shared_responses"]

    assert (purge(older_than="1h"), purge(model="m")) == (0, 1)
    assert [statuses(fronts[::-1], path) for path in paths] == [{404}, {200}]
    valkey.run(f"PEXPIRE warmline:response::{paths[1].rpartition('/')[2]} 600000")  # as if long unused
    assert (purge(older_than="1h"), statuses(fronts, paths[1])) == (1, {404})


def test_replicas_without_a_secret_draw_one_and_keep_it(lab):
    worker, valkey = lab.adopt(Vllm()), start_valkey(lab)

    def salt(front):
        front.chat(ask(), key("a")).ok()
        return worker.calls[-1].body["cache_salt"]

    def replicas(count, **cluster):
        return start_fronts(lab, [worker], count, valkey, tenants=[tenant("a"), tenant("b")], cluster=cluster)

    first, second = replicas(2)
    ours = salt(first)
    assert salt(second) == ours != salt(*replicas(1, valkey=f"{valkey.url}/1"))
    valkey.kill()
    first.restart()
    (lonely,) = replicas(1)
    assert salt(first) == ours != salt(lonely)
    lonely.stop()
    valkey.start()
    first.wait_for(lambda: ":1" in valkey.run("EXISTS warmline:secret"), "the secret")
    assert salt(*replicas(1)) == ours


def replicas_before_vllm(lab, **model):
    engine, replies = lab.adopt(Recorded("vllm")), itertools.count()
    engine.edit = lambda text: text.replace("item3,", f"item3x{next(replies)},")  # so that no two replies are equal
    return engine, start_fronts(lab, [engine], count=3, model=model, cluster={"secret": "s" * 32})


def prefilled_through(fronts, order):
    agent, prefilled = Agent("roaming", size=700, step=300), []
    for index in order:
        body = fronts[index].chat(agent.body()).ok().json()
        agent.hear(body["choices"][0]["message"])
        prefilled.append(body["usage"]["prompt_tokens"] - body["usage"]["prompt_tokens_details"]["cached_tokens"])
    return prefilled


def test_a_conversation_that_changes_replicas_prefills_as_on_the_engine_alone_once_each_has_seen_it(lab):
    order = [0, 0, 1, 1, 2, 0, 2, 2, 1, 0, 0, 1, 2, 1]
    alone = prefilled_through(replicas_before_vllm(lab, continuation="faithful")[1], order)
    roaming = prefilled_through(replicas_before_vllm(lab)[1], order)
    assert roaming[6:] == alone[6:]


def test_a_conversation_that_stays_with_its_next_replica_is_continued_from_its_sampled_tokens(lab):
    engine, fronts = replicas_before_vllm(lab)
    prefilled_through(fronts, [0, 0, 1, 1, 1])
    held = engine.served[-2] + engine.sampled
    assert engine.served[-1][: len(held)] == held


def test_replicas_find_a_handed_over_conversation_though_more_workers_have_joined(lab):
    old, heir, later = (lab.adopt(Recorded("vllm")) for _ in range(3))
    (front,) = start_fronts(lab, [old], valkey=start_valkey(lab))
    agents = [Agent(f"agent {n}", size=100) for n in range(8)]

    def turn(agent):
        answer = front.chat(agent.body()).ok()
        agent.hear(answer.json()["choices"][0]["message"])
        return answer.headers["X-Warmline-Worker"]

    def await_up(count):
        front.wait_for(
            lambda: [w["state"] for w in front.admin("/api/workers").json()["workers"]] == ["up"] * count, "workers"
        )

    for agent in agents:
        turn(agent)
    front.admin("/api/workers", {"url": heir.url, "model": "m"})
    await_up(2)
    front.admin(f"/api/workers/{name_of(old)}", method="DELETE")
    await_up(1)
    assert front.metric("prefills_ahead_total", reason="drain") == len(agents)
    front.admin("/api/workers", {"url": later.url, "model": "m"})
    await_up(2)
    assert [turn(agent) for agent in agents] == [name_of(heir)] * len(agents)
