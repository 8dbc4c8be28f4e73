"""Engines that hang or die, and the turns and models beside them."""

import os
import signal
import threading
from pathlib import Path

import pytest

from tests.helpers import web
from tests.helpers.agent import Agent
from tests.helpers.cluster import start_fronts, start_host
from tests.helpers.edge import CHAT, Gate, ask, key, tenant
from tests.helpers.launching import engines_of, launched, launching
from tests.helpers.recorded_engines import Recorded
from tests.helpers.stand_in import Call, StandIn

IMPATIENT = {"health_interval": "100ms", "health_check": "250ms"}
ENDLESS = {"ignore_eos": True, "logit_bias": {"97": 100}}


class SilencedCall(Call):
    def do_GET(self):  # noqa: N802 (the base class names it)
        return self.wait_for_hang_up() if self.server.worker.is_silent else super().do_GET()


class Silenced(StandIn):
    """It can be made to answer no health check."""

    handler, is_silent = SilencedCall, False


def frozen(lab, names="m", **config):
    """A proxy whose first model's engine holds a conversation, and has been stopped."""
    proxy = launching(lab, [launched(name, lab.models("attention")) for name in names], timeouts=IMPATIENT, **config)
    proxy.chat(Agent("a").body()).ok()
    proxy.settle()
    (engine,) = engines_of(proxy)
    os.kill(engine, signal.SIGSTOP)
    return proxy, engine


def test_a_hung_engine_is_started_again_for_the_turn_that_waits(lab):
    proxy, engine = frozen(lab)
    proxy.chat(ask()).ok()
    assert engine not in engines_of(proxy) and "stopped answering" in proxy.log


def test_a_hung_engine_holds_up_no_swap(lab):
    proxy, engine = frozen(lab, "mn", loading={"max_models": 1})
    proxy.chat(ask(model="n")).ok()
    assert engine not in engines_of(proxy)


def test_a_hung_engine_holds_up_no_stop(lab):
    proxy, engine = frozen(lab)
    proxy.stop()
    web.until(lambda: not Path(f"/proc/{engine}/fd/0").exists(), "the engine to end")


def test_an_engine_that_misses_checks_but_then_answers_is_left_alone(lab):
    proxy = launching(lab, [launched("m", lab.models("attention"))], timeouts=IMPATIENT | {"health_check": "2s"})
    (engine,) = engines_of(proxy)
    os.kill(engine, signal.SIGSTOP)
    proxy.wait_for(lambda: proxy.metric("worker_up") == 0, "it to miss its checks")
    os.kill(engine, signal.SIGCONT)
    proxy.chat(ask()).ok()
    assert list(engines_of(proxy)) == [engine]


def test_turns_without_output_wait_for_their_only_engine_to_restart(lab):
    proxy = launching(lab, [launched("m", lab.models("attention"))])
    (engine,) = engines_of(proxy)
    turns = [web.begin(proxy.port, CHAT, ask("Long", max_tokens=1500, **ENDLESS))]
    proxy.wait_for(lambda: proxy.metric("slots", state="serving") == 1, "the first turn")
    turns += [web.begin(proxy.port, CHAT, ask(f"Short {number}", max_tokens=5)) for number in range(3)]
    os.kill(engine, signal.SIGKILL)
    assert [web.finish(turn).status for turn in turns] == [200] * 4


def test_all_turns_of_a_lost_host_move_whatever_the_retry_budget(lab):
    gate = Gate()
    workers = [lab.adopt(StandIn(gate)), lab.adopt(StandIn(Call.reply))]
    lost, other = (
        start_host(lab, worker, {"workers": [{"url": worker.url, "max_concurrent": 1}]}) for worker in workers
    )
    front = start_fronts(lab, [lost, other])[0]
    front.admin(f"/api/workers/127.0.0.1:{other.port}/drain", {})
    turns = [web.begin(front.port, CHAT, ask(f"hold {number}")) for number in range(40)]
    lost.wait_for(lambda: lost.metric("queue_depth") == 39, "the turns to queue")
    front.admin(f"/api/workers/127.0.0.1:{other.port}/resume", {})
    lost.kill()
    assert [web.finish(turn).status for turn in turns] == [200] * 40


def with_turn_on(lab, first, second, **config):
    """A proxy before both workers, and the connection of a turn that the first has got."""
    proxy = lab.before([first, second], **config)
    proxy.admin(f"/api/workers/{second.name}/drain", {})
    turn = web.begin(proxy.port, CHAT, ask("hold"))
    web.until(lambda: any(b"hold" in call.raw and call.path == CHAT for call in first.calls), "the turn to arrive")
    proxy.admin(f"/api/workers/{second.name}/resume", {})
    return proxy, turn


@pytest.mark.parametrize("retries", [0, 2])
def test_a_turn_without_output_leaves_a_down_worker_if_it_has_a_try_left(lab, retries):
    gate = Gate()
    down, other = lab.adopt(Silenced(gate)), lab.adopt(StandIn())
    proxy, turn = with_turn_on(lab, down, other, timeouts=IMPATIENT, limits={"retries": retries})
    down.is_silent = True
    proxy.wait_for(lambda: proxy.metric("worker_up") == 1, "the worker to be found down")
    answer = web.finish(turn) if retries else gate.finish(turn)
    assert answer.ok().headers["X-Warmline-Worker"] == (other if retries else down).name


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_a_worker_whose_core_has_stopped_is_left_until_it_works_again(lab, engine):
    stopped, other, woken = lab.adopt(Recorded(engine)), lab.adopt(Recorded(engine)), threading.Event()

    def answer_when_woken(call):
        if b"hold" in call.raw and call.path == CHAT:
            woken.wait(60)
        stopped.answer(call)

    stopped.behave = answer_when_woken
    proxy, turn = with_turn_on(lab, stopped, other, timeouts=IMPATIENT | {"progress": "1s", "health_check": "5s"})
    assert web.finish(turn).ok().headers["X-Warmline-Worker"] == other.name
    assert "no progress" in proxy.log and proxy.metric("worker_up") == 1

    woken.set()
    route, idle, busy = {
        "vllm": ("/metrics", b"\n", b'\nvllm:generation_tokens_total{engine="0"} 7\n'),
        "sglang": ("/v1/loads", b'"total_received_reqs":0', b'"total_received_reqs":1'),
    }[engine]
    stopped.pages[route] = stopped.pages[route].replace(idle, busy, 1)
    proxy.wait_for(lambda: proxy.metric("worker_up") == 2, "it to return")


def test_a_turn_that_waits_for_one_model_keeps_no_other_from_saving(lab):
    gate = Gate()
    busy = {"name": "busy", "workers": [{"url": lab.adopt(StandIn(gate)).url, "max_concurrent": 1}]}
    proxy = launching(lab, [launched("m", lab.models("attention")), busy], snapshots={"save_idle": "100ms"})
    held = gate.hold(proxy, model="busy")
    waiting = web.begin(proxy.port, CHAT, ask(model="busy"))
    proxy.wait_for(lambda: proxy.metric("queue_depth") == 1, "the second turn to queue")
    proxy.chat(Agent("a").body()).ok()
    proxy.wait_for(lambda: proxy.metric("snapshot_operations_total", operation="save", outcome="ok"), "a save")
    assert [gate.finish(held).status, web.finish(waiting).status] == [200, 200]


def test_turns_for_a_hung_engine_take_no_threads_from_another_model(lab):
    proxy = launching(lab, [launched(name, lab.models("attention")) for name in "mn"], timeouts={"health_check": "1m"})
    engine = next(pid for pid, words in engines_of(proxy).items() if "m" in words)
    os.kill(engine, signal.SIGSTOP)
    waiting = [web.begin(proxy.port, CHAT, ask(f"Question {number}")) for number in range(600)]
    try:
        for _ in range(3):
            web.finish(web.begin(proxy.port, CHAT, ask(model="n"), timeout=30)).ok()
        proxy.admin("/api/status").ok()
        assert len(list(Path(f"/proc/{proxy.process.pid}/task").iterdir())) < 60 + os.cpu_count()
    finally:
        for connection in waiting:
            connection.close()
        os.kill(engine, signal.SIGCONT)


def test_a_tenant_that_waits_for_a_load_leaves_half_of_the_queue_to_the_others(lab):
    never = {"name": "slow", "launch": {"command": ["/bin/sh", "-c", "sleep 600", "${PORT}"]}}
    config = {"loading": {}, "limits": {"queue": 4}, "tenants": [tenant("a"), tenant("b")]}
    proxy = launching(lab, [never, launched("m", lab.models("attention"))], **config)
    waiting = [web.begin(proxy.port, CHAT, ask(model="slow"), key("a")) for _ in range(4)]
    proxy.wait_for(lambda: proxy.stdout.read_text().count("queue_full") == 2, "two of them to be refused")
    proxy.chat(ask(), key("b")).ok()
    for connection in waiting:
        connection.close()
