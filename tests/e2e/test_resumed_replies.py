"""Streamed replies whose real engine is killed. `python -m tests.stress.resume` tries every position."""

import functools
import os
import signal
import threading

import pytest

from tests.helpers import web
from tests.helpers.agent import FRAMING, Agent, assemble, is_same_state
from tests.helpers.cluster import name_of, start_fronts, through
from tests.helpers.fuse import CHAT, MESSAGES, RESPONSES, as_heard, busy_worker, long_reply, read_until, request_for
from tests.helpers.launching import engines_of, launched, launching
from tests.helpers.recorded_engines import Recorded
from tests.helpers.stand_in import StandIn, chunk
from tests.models.script import THOUGHTS, WORDS
from tests.models.scripted import FINAL_ANSWER, chatml, write
from tests.stress.resume import Pair

IN_REASONING, END_OF_REASONING, IN_TEXT = 5, len(THOUGHTS), len(THOUGHTS) + 5
IN_CALL = len(THOUGHTS) + len(WORDS) + 1


@pytest.mark.parametrize(("path", "has_front"), [(CHAT, False), (MESSAGES, True), (RESPONSES, False)])
def test_the_client_gets_the_unbroken_reply(lab, path, has_front):
    pair = Pair(lab, has_front=has_front, limits={"worker_failures": 0})
    whole = pair.hear(path, "whole")
    for position in (IN_REASONING, END_OF_REASONING, IN_TEXT, IN_CALL):
        assert pair.hear(path, f"at {position}", position) == whole
        pair.revive()
    assert pair.proxy.metric("resumed_replies_total", outcome="ok") == 4


@pytest.mark.parametrize(("kind", "has_front"), [("hybrid", False), ("attention", True)])
def test_the_turn_after_a_resumed_reply_is_warm_and_right(lab, reference, kind, has_front):
    pair, agent = Pair(lab, kind, has_front), Agent("a")

    def prefilled():
        for proxy in pair.hosts or [pair.proxy]:
            proxy.settle()
        return sum(engine.prefilled() for engine in pair.engines if engine.alive)

    client = through(pair.proxy, [])
    client.prefilled = prefilled
    if not has_front:  # a host takes its earlier sampled text with it
        agent.turn(client)
    pair.fuse.light(IN_TEXT)
    agent.turn(client, stream=True)
    assert pair.fuse.killed
    expected, turn = agent.sampled_state(reference(kind)), agent.turn(client)
    assert is_same_state(turn.state, expected) and turn.waited_for <= turn.new + FRAMING


def test_the_output_limit_holds_for_both_parts_together(lab):
    pair = Pair(lab)
    whole = pair.hear(CHAT, "whole", max_tokens=40)
    assert pair.hear(CHAT, "broken", IN_TEXT, max_tokens=40) == whole
    assert whole["usage"][1] == 40 and whole["reply"][-1] == ["length"]


def test_a_reply_under_a_grammar_is_written_again_and_compared(lab):
    pair, fields = Pair(lab), {"tools": [], "grammar": 'root ::= "one " "two " "three " "four"'}
    whole = pair.hear(CHAT, "whole", **fields)
    assert pair.hear(CHAT, "broken", 6, **fields) == whole and whole["reply"][1] == "one two three four"


def test_a_call_that_is_sampled_differently_ends_in_the_error(lab):
    pair = Pair(lab)
    other = lab.engine(write(lab.folder / "other.gguf", "attention", script=chatml("search")))
    for worker in pair.workers:
        worker.behave = lambda call, own=worker.behave: (
            pair.fuse.relay(other, call) if pair.fuse.killed and call.path == CHAT else own(call)
        )
    pair.fuse.light(IN_CALL)
    events = pair.proxy.chat(Agent("a").body(stream=True)).ok().events()
    assert events[-1]["error"]["code"] == "worker_failed"
    assert [call["function"]["name"] for call in assemble(events[:-1])["tool_calls"]] == ["read"]
    assert pair.proxy.metric("resumed_replies_total", outcome="failed") == 1


def test_a_reply_that_kills_two_engines_is_not_taken_to_a_third(lab):
    pair = Pair(lab, count=3)
    assert pair.hear(CHAT, "deadly", IN_REASONING, 3) is None
    assert sum(engine.alive for engine in pair.engines) == 1 and pair.proxy.metric("worker_attempts_total") == 2


def test_with_no_retries_a_reply_is_not_resumed(lab):
    pair = Pair(lab, limits={"retries": 0})
    assert pair.hear(CHAT, "broken", IN_TEXT) is None
    assert pair.proxy.metric("resumed_replies_total", outcome="failed") == 1


@pytest.mark.parametrize("has_died", [False, True])
def test_an_error_in_a_vllms_stream_is_taken_for_a_death_only_if_its_health_fails(lab, has_died):
    engines, failed = [lab.adopt(Recorded("vllm")) for _ in range(2)], []

    def fail_first(engine, call):
        if failed or not call.body.get("stream") or not call.body.get("tools"):
            return engine.answer(call)
        failed.append(engine)
        call.open_stream()
        call.send_event(chunk({"content": "Begun"}))
        if has_died:
            del engine.pages["/health"]
        call.send_event({"error": {"message": "EngineCore encountered an issue.", "code": 500}})
        return call.hang_up()

    for engine in engines:
        engine.behave = functools.partial(fail_first, engine)
    proxy = lab.before(engines, timeouts={"health_interval": "1h"})
    proxy.chat(Agent("a").body(stream=True)).ok()
    (other,) = set(engines) - set(failed)
    assert (other.served[-1][-5:] == list(b"Begun")) == has_died


def test_a_reply_waits_with_keep_alives_for_its_only_engine_to_restart(lab):
    pair = Pair(lab, count=1, timeouts={"stream_silence": "50ms"})
    whole = pair.hear(CHAT, "whole")
    pair.fuse.light(IN_TEXT)
    response = web.begin(pair.proxy.port, CHAT, request_for(CHAT, Agent("broken").body())).getresponse()
    text = read_until(response, lambda text: pair.fuse.killed_at and text.endswith(": keep-alive\n"))
    pair.engines[0].start()
    assert as_heard(CHAT, web.Answer(200, response.headers, text + response.read().decode())) == whole


def test_a_reply_goes_on_at_the_launched_engine_once_that_is_back(lab):
    proxy = launching(lab, [launched("m", lab.models("attention"))])
    (engine,) = engines_of(proxy)
    rest = long_reply(proxy, 1500)
    os.kill(engine, signal.SIGKILL)
    heard = rest()
    assert heard["reply"][1] == "a" * 1500 and heard["usage"][1] == 1500
    assert proxy.metric("resumed_replies_total", outcome="ok") == 1


def test_a_reply_leaves_a_machine_that_has_gone_silent(lab):
    proxy = lab.fleet(engines=2, timeouts={"health_interval": "100ms", "health_check": "500ms"})
    rest = long_reply(proxy, 1500)
    busy = busy_worker(proxy)
    next(engine for engine in proxy.engines if name_of(engine) == busy).process.send_signal(signal.SIGSTOP)
    assert rest()["reply"][1] == "a" * 1500 and proxy.metric("resumed_replies_total", outcome="ok") == 1


@pytest.mark.parametrize("fields", [{}, {"grammar": 'root ::= "a"+'}])
def test_a_drain_past_its_time_moves_a_reply_that_is_sure_to_go_on(lab, fields):
    pair = Pair(lab, timeouts={"drain": "100ms"})
    rest = long_reply(pair.proxy, 4000, **fields)
    pair.proxy.admin(f"/api/workers/{busy_worker(pair.proxy)}/drain", {})
    heard = rest()
    assert heard["reply"][1] == "a" * 4000 and heard["usage"][1] == 4000
    assert pair.proxy.metric("resumed_replies_total", outcome="ok") == (not fields)
    assert not pair.proxy.metric("worker_errors_total")


def test_a_host_that_is_stopped_past_its_time_leaves_its_reply_to_another(lab):
    pair = Pair(lab, has_front=True)
    for host in pair.hosts:
        host.config["timeouts"] = {"drain": "100ms"}
        host.restart()
    pair.revive()
    rest = long_reply(pair.proxy, 4000)
    next(host for host in pair.hosts if host.metric("worker_requests")).stop()
    assert rest()["reply"][1] == "a" * 4000 and pair.proxy.metric("resumed_replies_total", outcome="ok") == 1


def test_a_host_of_an_earlier_release_writes_the_reply_again_and_nothing_is_doubled(lab):
    first = threading.Event()

    def behave(call):
        call.open_stream()
        call.send_event(chunk({"content": "one "}))
        if not first.is_set():
            return first.set() or call.hang_up()
        call.send_event(chunk({"content": "two"}))
        return call.end_stream()

    hosts = [lab.adopt(StandIn(behave)) for _ in range(2)]
    for host in hosts:
        models = [{"id": "m", "load": 0, "capacity": 1}]
        host.pages["/v1/warmline/host"] = {"host": host.name, "process": "p", "models": models}
    workers = [{"url": host.url, "engine": "warmline"} for host in hosts]
    front = start_fronts(lab, [], model={"workers": workers})[0]
    assert assemble(front.chat(Agent("a").body(stream=True)).ok().events())["content"] == "one two"


def test_a_client_cannot_plant_a_begun_reply(lab):
    pair = Pair(lab, has_front=True)
    planted = {"warmline_begun": {"content": "Planted"}}
    assert pair.hear(CHAT, "other", **FINAL_ANSWER | planted) == pair.hear(CHAT, "whole", **FINAL_ANSWER)
