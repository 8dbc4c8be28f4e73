"""Workers that die, fail or hang, signals, and damaged stores."""

import http.client
import resource
import signal
import subprocess
import threading

import pytest

from tests.e2e.test_paging import PASTE, outcome, paging
from tests.helpers import web
from tests.helpers.agent import Agent, is_same_state
from tests.helpers.edge import CHAT, Gate, Wire, ask, code, framed
from tests.helpers.lab import WARMLINE
from tests.helpers.stand_in import Call, StandIn, chunk


def refuse(status):
    return lambda call: call.send_json({"error": {"message": "The worker's own words"}}, status)


def die_after(delta):
    def behave(call):
        call.open_stream()
        call.send_event(chunk(delta))
        call.hang_up()

    return behave


def once(failure):
    """Whichever worker is asked first fails."""
    failures = [failure]
    return lambda call: (failures.pop() if failures else Call.reply)(call)


def stand_ins(lab, count, behave=Call.reply):
    return [lab.adopt(StandIn(behave)) for _ in range(count)]


def calls(workers):
    return sum(len(worker.calls) for worker in workers)


def test_a_failure_before_the_first_output_is_retried_elsewhere_unnoticed(lab):
    workers = stand_ins(lab, 2)
    proxy = lab.before(workers, limits={"worker_failures": 0}, timeouts={"worker_idle": 0})
    failures = [Call.hang_up, die_after({"role": "assistant"}), refuse(500), refuse(503), lambda c: c.send_json(b"<p>")]
    for number, failure in enumerate(failures):
        workers[0].behave = workers[1].behave = once(failure)
        answer = proxy.chat(ask(f"Question {number}", stream=True)).ok()
        assert [event["choices"][0]["delta"] for event in answer.events()] == [
            {"role": "assistant", "content": "Fine.\n"},
            {},
        ]
        assert [len(worker.calls) for worker in workers] == [number + 1] * 2


def test_a_refusal_of_the_request_itself_is_passed_on_and_not_retried(lab):
    workers = stand_ins(lab, 2, refuse(400))
    answer = lab.before(workers).chat(ask())
    assert (answer.status, answer.json()["error"]["message"], calls(workers)) == (400, "The worker's own words", 1)


def test_retries_are_bounded_for_each_request_and_in_all(lab):
    workers = stand_ins(lab, 4, refuse(500))
    proxy = lab.before(workers)
    assert (proxy.chat(ask()).status, calls(workers)) == (500, 3)
    assert {proxy.chat(ask()).status for _ in range(49)} == {500}
    assert 50 + 20 <= calls(workers) <= 50 + 20 + 50 // 5
    assert proxy.metric("worker_up") == 4, "a request that fails everywhere is no worker's fault"


def test_a_request_that_kills_workers_gets_two_then_one_more_and_then_none(lab):
    def fragile(call):
        return call.server.worker.kill() if b"poison" in call.raw else call.reply()

    workers = stand_ins(lab, 5, fragile)
    proxy = lab.before(workers, threads=1)
    for number in range(10):  # so that the connections are pooled
        proxy.chat(ask(f"Question {number}")).ok()
    assert (code(proxy.chat(ask("poison"))), calls(workers)) == ((502, "worker_failed"), 10 + 2)
    assert (code(proxy.chat(ask("poison"))), calls(workers)) == ((502, "worker_failed"), 10 + 3)
    assert (code(proxy.chat(ask("poison", stream=True))), calls(workers)) == ((502, "request_kills_workers"), 10 + 3)
    proxy.chat(ask()).ok()


def test_a_paged_request_that_kills_workers_is_banned_too(lab):
    proxy = lab.before(stand_ins(lab, 1, Call.hang_up), paging())
    seen = []
    for _ in range(3):
        proxy.wait_for(lambda: proxy.metric("worker_up"), "the worker")
        seen.append(proxy.chat(ask(PASTE)))
    assert outcome(seen[0]) == "paged"
    assert [code(answer)[1] for answer in seen] == ["worker_failed", "worker_failed", "request_kills_workers"]


def test_a_request_that_met_two_deaths_by_chance_is_served_when_it_is_sent_again(lab):
    workers = stand_ins(lab, 2, Call.hang_up)
    proxy = lab.before(workers)
    assert code(proxy.chat(ask())) == (502, "worker_failed")
    workers[0].behave = workers[1].behave = Call.reply
    proxy.wait_for(lambda: proxy.metric("worker_up") == 2, "their return")
    proxy.chat(ask()).ok()


def test_one_death_under_two_equal_requests_bans_neither(lab):
    both = threading.Barrier(2, timeout=60)
    worker = lab.adopt(StandIn(lambda call: (both.wait(), call.hang_up())))
    proxy = lab.before([worker])
    twins = [web.begin(proxy.port, CHAT, ask()) for _ in range(2)]
    assert [code(web.finish(twin)) for twin in twins] == [(502, "worker_failed")] * 2
    worker.behave = Call.reply
    proxy.wait_for(lambda: proxy.metric("worker_up"), "its return")
    proxy.chat(ask()).ok()


def test_a_turn_that_finds_its_only_engine_restarted_is_served(lab, reference):
    proxy, agent = lab.fleet("hybrid", timeouts={"health_interval": "1h"}), Agent("a")
    agent.turn(proxy)
    Agent("b").turn(proxy)
    proxy.engines[0].kill()
    proxy.engines[0].start()
    expected = agent.sampled_state(reference("hybrid"))
    assert is_same_state(agent.turn(proxy).state, expected)


def test_a_request_is_not_blamed_for_workers_that_died_before_it_came(lab):
    workers = stand_ins(lab, 3)
    proxy = lab.before(workers, threads=1, timeouts={"health_interval": "1h"})
    for number in range(6):
        proxy.chat(ask(f"Question {number}")).ok()
    for worker in workers[:2]:
        worker.kill()
    assert {proxy.chat(ask(f"Later {number}")).ok().headers["X-Warmline-Worker"] for number in range(3)} == {
        workers[2].name
    }


def test_a_death_in_mid_stream_is_an_error_event_in_each_dialect_and_never_a_clean_end(lab):
    workers = stand_ins(lab, 2, die_after({"content": "Half"}))
    proxy = lab.before(workers)
    chat = proxy.chat(ask("one", stream=True))
    assert chat.events()[-1]["error"]["code"] == "worker_failed" and "[DONE]" not in chat.text
    messages = proxy.request("/v1/messages", ask("two", stream=True))
    assert messages.events()[-1]["type"] == "error" and "message_stop" not in messages.text
    responses = proxy.request("/v1/responses", {"model": "m", "input": "three", "stream": True})
    assert responses.events()[-1]["type"] == "response.failed" and "response.completed" not in responses.text
    assert calls(workers) == 3


def test_a_worker_that_fails_requests_but_passes_its_checks_is_ejected_and_returns(lab):
    bad, good = lab.adopt(StandIn(refuse(500))), lab.adopt(StandIn())
    proxy = lab.before([bad, good], timeouts={"ejection": "1h", "health_interval": "20ms"})
    for number in range(12):
        proxy.chat(ask(f"Question {number}")).ok()
    assert len(bad.calls) == 3 and proxy.metric("worker_up", worker=bad.name) == 0
    assert "ejected for 3600 s" in proxy.log
    good.kill()
    proxy.wait_for(lambda: proxy.metric("worker_up", worker=bad.name), "the last worker to be tried after all")

    bad.calls.clear()
    proxy = lab.before([bad, lab.adopt(StandIn())], timeouts={"ejection": "100ms"})
    numbers = iter(range(10**6))

    def serving():
        return proxy.chat(ask(f"Question {next(numbers)}")).ok().headers["X-Warmline-Worker"]

    proxy.wait_for(lambda: serving() and proxy.metric("worker_ejections_total"), "the ejection")
    bad.behave = Call.reply
    proxy.wait_for(lambda: serving() == bad.name, "its return")


def test_a_turn_leaves_a_paused_engine_which_serves_again_once_it_goes_on(lab):
    proxy = lab.fleet(engines=2, timeouts={"health_check": "500ms", "health_interval": "50ms"})
    agent = Agent("patient")
    home = agent.turn(proxy).worker
    paused = next(engine for engine in proxy.engines if engine.url.endswith(home))
    paused.process.send_signal(signal.SIGSTOP)
    try:
        moved = proxy.chat(agent.body()).ok()
        assert moved.headers["X-Warmline-Worker"] != home and proxy.metric("worker_up", worker=home) == 0
    finally:
        paused.process.send_signal(signal.SIGCONT)
    proxy.wait_for(lambda: proxy.metric("worker_up") == 2, "its return")
    proxy.settle()


def test_sigterm_lets_a_stream_finish_and_refuses_what_is_new(lab):
    gate = Gate()
    proxy = lab.before([lab.adopt(StandIn(gate))])
    stream, idle = gate.hold(proxy, stream=True), Wire(proxy, framed(ask()))
    idle.answer().ok()
    proxy.process.send_signal(signal.SIGTERM)
    proxy.wait_for(lambda: proxy.request("/readyz").status == 503, "the drain")
    refused = proxy.chat(ask())
    assert code(refused) == (503, "draining") and refused.headers["Retry-After"]
    assert gate.finish(stream).text.endswith("data: [DONE]\n\n")
    assert proxy.process.wait(60) == 0 and idle.rest() == b""


def test_a_drain_closes_each_kept_connection_so_that_its_client_finds_another_replica(lab):
    short, long = Gate(), Gate()
    proxy = lab.before([lab.adopt(StandIn(lambda call: (long if b"long" in call.raw else short)(call)))])
    keeps_it_running = long.hold(proxy, user="long")
    idle, whole, stream = (Wire(proxy, framed(body)) for body in (ask(), ask("hold"), ask("hold", stream=True)))
    idle.answer().ok()
    proxy.wait_for(lambda: len(short.held) == 2, "both turns to begin")
    proxy.process.send_signal(signal.SIGTERM)
    assert idle.rest() == b""
    assert Wire(proxy, framed(ask())).answer().headers["Connection"] == "close"
    short.opened.set()
    assert whole.answer().ok().headers["Connection"] == "close" and whole.rest() == b""
    assert stream.rest().endswith(b"data: [DONE]\n\n\r\n0\r\n\r\n") and proxy.alive
    long.finish(keeps_it_running).ok()
    assert proxy.process.wait(60) == 0


@pytest.mark.parametrize("impatient", [False, True], ids=["its time is up", "a second signal comes"])
def test_a_drain_cuts_a_stream_off_visibly_when(lab, impatient):
    gate = Gate()
    proxy = lab.before([lab.adopt(StandIn(gate))], timeouts={"drain": "1h" if impatient else "50ms"})
    response = gate.hold(proxy, stream=True).getresponse()
    proxy.process.send_signal(signal.SIGTERM)
    if impatient:
        proxy.wait_for(lambda: "draining" in proxy.log, "the drain")
        proxy.process.send_signal(signal.SIGINT)
    assert proxy.process.wait(60) == 0
    with pytest.raises(http.client.IncompleteRead):
        response.read()
    gate.opened.set()


def store(proxy, text="Remember"):
    return proxy.request("/v1/responses", {"model": "m", "input": text}).ok().json()["id"]


def test_the_store_opens_with_its_content_after_kill_9_under_load(lab):
    proxy = lab.before(stand_ins(lab, 1))
    kept = store(proxy)
    proxy.restart()

    def load(done):
        with pytest.raises((OSError, http.client.HTTPException)):
            while True:
                done.append(store(proxy, f"{len(done)} " * 5000))

    for requests in (0, 3, 15):
        done = []
        thread = threading.Thread(target=load, args=(done,))
        thread.start()
        web.until(lambda: len(done) >= requests, "load")  # noqa: B023
        proxy.kill()
        thread.join()
        proxy.start()
        assert "corrupt" not in proxy.log
        for acknowledged in (kept, *done):
            proxy.request(f"/v1/responses/{acknowledged}").ok()


@pytest.mark.parametrize(
    ("pattern", "content"),
    [("CURRENT", b"junk"), ("CURRENT", None), ("MANIFEST-*", b"junk" * 50), ("MANIFEST-*", None), ("*.sst", b"")],
    ids=["bad pointer", "no pointer", "bad manifest", "no manifest", "empty table"],
)
def test_a_corrupt_store_is_set_aside_and_serving_goes_on(lab, pattern, content):
    proxy = lab.before(stand_ins(lab, 1))
    store(proxy)
    proxy.restart()
    proxy.stop()
    for file in (proxy.data_dir / "index").glob(pattern):
        file.unlink() if content is None else file.write_bytes(content)
    proxy.start()
    assert f"set aside as {proxy.data_dir / 'index.corrupt'}" in proxy.log
    proxy.request(f"/v1/responses/{store(proxy)}").ok()


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="it limits another process")
def test_a_store_that_cannot_be_written_for_a_while_acknowledges_nothing_and_loses_nothing(lab):
    proxy = lab.before(stand_ins(lab, 1))
    kept, doomed = (f"/v1/responses/{store(proxy)}" for _ in range(2))
    resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))
    long = {"model": "m", "input": "Long " * 50_000}
    assert code(proxy.request("/v1/responses", long)) == (503, "store_failed")
    events = proxy.request("/v1/responses", long | {"stream": True}).events()
    assert events[-1]["type"] == "response.failed" and "response.completed" not in {e["type"] for e in events}
    assert proxy.request(f"/v1/responses/{events[-1]['response']['id']}").status == 404
    assert code(proxy.request(doomed, method="DELETE")) == (503, "store_failed")
    proxy.request("/v1/responses", long | {"store": False}).ok()
    proxy.wait_for(lambda: proxy.request(kept).status == 200, "the stored response")
    resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    proxy.wait_for(lambda: proxy.request("/v1/responses", long).status == 200, "the store to recover")
    proxy.restart()
    assert [proxy.request(path).status for path in (kept, doomed)] == [200, 404]


def test_a_store_that_is_in_use_or_newer_is_refused_untouched(lab):
    def refusal():
        ended = subprocess.run([WARMLINE, "serve", "--config", proxy.file], capture_output=True, text=True, timeout=60)
        assert ended.returncode == 1
        return ended.stderr

    def files():
        return {file: file.read_bytes() for file in proxy.data_dir.rglob("*") if file.is_file()}

    proxy = lab.before(stand_ins(lab, 1))
    assert "another warmline" in refusal()
    proxy.stop()
    (proxy.data_dir / "index" / "WARMLINE_FORMAT").write_text("99\n")
    before = files()
    assert "has format 99" in refusal() and files() == before
