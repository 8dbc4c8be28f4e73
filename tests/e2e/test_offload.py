"""Engines whose KV outlives them, on stand-ins. tests/batching/offload_suite.py has the real vLLM and LMCache."""

import contextlib
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.batching.suite import before, counts, question, step
from tests.e2e.test_engines import QUICK, chat
from tests.helpers import web
from tests.helpers.agent import Agent, filler
from tests.helpers.cluster import start_valkey
from tests.helpers.engine_stand_ins import Ds4, Lucebox, SavingTensorFold, TensorFold
from tests.helpers.lab import ROOT
from tests.helpers.recorded_engines import Publisher, Recorded
from tests.helpers.recorded_lmcache import CHUNK, Lmcache, VllmWithLmcache

# What is tested here must not be done by prefilling ahead.
CONFIG = QUICK | {"handover": {"prefill": False}}


def down(proxy, engine):
    up = proxy.metric("worker_up")
    engine.kill()
    proxy.wait_for(lambda: proxy.metric("worker_up") < up, "the worker to go down")


def restart(lab, proxy, engine, *changes):
    down(proxy, engine)
    again = lab.adopt(engine.restarted(*changes))
    proxy.wait_for(lambda: proxy.metric("worker_up", worker=engine.name), "the worker to return")
    return again


def named(engines, name):
    return next(engine for engine in engines if engine.name == name)


def described(proxy, engine):
    return next(worker for worker in proxy.admin("/api/status").json()["workers"] if worker["name"] == engine.name)


@pytest.fixture
def lmcache(lab):
    return lab.adopt(Lmcache())


@pytest.mark.parametrize("kind", [Ds4, Lucebox, TensorFold])
@pytest.mark.parametrize("lasts", [True, False])
def test_whether_a_cache_outlives_its_engine_is_learned(lab, kind, lasts):
    engines = [lab.adopt(kind()) for _ in range(2)]
    proxy, openings = before(lab, *engines, **CONFIG), [filler(3000, seed) for seed in range(4)]
    homes = {opening: proxy.chat(chat(opening)).ok().headers["X-Warmline-Worker"] for opening in openings}
    home = restart(lab, proxy, engines[0], lasts)
    first, second = (
        proxy.chat(chat(opening, "And?", stream=True)).ok() for opening in openings if homes[opening] == home.name
    )
    assert (first.headers["X-Warmline-Worker"], first.headers["X-Warmline-Cache"]) == (home.name, "cold")
    assert second.headers["X-Warmline-Cache"] == ("snapshot" if lasts else "cold")
    assert [proxy.report(answer).get("miss") for answer in (first, second)] == [None if lasts else "worker_lost"] * 2
    assert described(proxy, home)["cache_lasts"] == lasts


def test_events_of_an_empty_gpu_do_not_send_a_turn_away_from_its_disk(lab):
    engines = [lab.adopt(VllmWithLmcache(lab.adopt(Lmcache()))) for _ in range(2)]
    publishers = [lab.adopt(Publisher(engine)) for engine in engines]
    proxy, agent = before(lab, *((engine, {"kv_events": "auto"}) for engine in engines), **CONFIG), Agent("disk", 3000)
    home = named(engines, step(agent, proxy).worker)
    page = home.pages["/kv_event_sources"]
    down(proxy, home)
    lab.adopt(home.restarted()).pages["/kv_event_sources"] = page
    proxy.wait_for(lambda: described(proxy, home)["state"] == "up", "the worker to return")
    publishers[engines.index(home)].store([1] * 32)
    proxy.wait_for(lambda: described(proxy, home)["ranks"][0].get("cached_tokens"), "its events")
    turn = step(agent, proxy)
    assert (turn.worker, turn.cached > 3000) == (home.name, True)


def with_longer_reply(text):
    text = text.replace('"token_ids":[', '"token_ids":[' + "97," * 2 * CHUNK)
    return re.sub(r'(?<="completion_tokens":)\d+', lambda count: str(int(count[0]) + 2 * CHUNK), text)


def test_after_a_kill_a_sibling_reads_all_but_one_chunk_the_reply_included(lab, lmcache):
    engines = [lab.adopt(VllmWithLmcache(lmcache)) for _ in range(2)]
    for engine in engines:
        engine.edit, engine.sampled = with_longer_reply, [97] * 2 * CHUNK + engine.sampled
    proxy = before(lab, *((engine, {"cache": {"lmcache": lmcache.url}}) for engine in engines), **CONFIG)
    first = step(agent := Agent("killed"), proxy)
    prompt, _, completion = counts(first.answer)
    proxy.wait_for(lambda: len(lmcache.chunks) == (prompt + completion) // CHUNK, "the reply to be stored")
    down(proxy, named(engines, first.worker))
    moved = step(agent, proxy)
    assert (moved.cache, moved.miss) == ("snapshot", None)
    assert completion > CHUNK > prompt + completion - moved.cached


@pytest.mark.parametrize(
    ("old", "new", "keeps"), [(0.0, 0.005, True), (0.0, 0.05, False), (0.0, None, False), (None, None, False)]
)
def test_new_weights_read_no_old_kv_though_nothing_is_declared(lab, lmcache, old, new, keeps):
    engine = lab.adopt(VllmWithLmcache(lmcache, old))
    proxy, agent = before(lab, engine, **CONFIG), Agent("weights")
    step(agent, proxy)
    engine = restart(lab, proxy, engine, new)
    assert (step(agent, proxy).cached > 700, engine.stale) == (keeps, 0)
    assert ("It gave no logprobs" in proxy.log) == (new is None)


def test_the_weights_keep_their_name_over_a_restart_of_warmline_and_a_rollback(lab, lmcache):
    engine = lab.adopt(VllmWithLmcache(lmcache))
    proxy, body = before(lab, engine, **CONFIG), question(filler(900, "rollback"))
    proxy.chat(body).ok()
    engine = restart(lab, proxy, engine, 1.0)
    proxy.restart()
    restart(lab, proxy, engine, 0.005)
    assert counts(proxy.chat(body).ok())[1] > 700


def salt_through(lab, worker, **config):
    before(lab, worker, **config).chat(question("Hi.")).ok()
    return (worker[0] if isinstance(worker, tuple) else worker).chats[-1].body["cache_salt"]


def test_replicas_agree_on_the_weights_by_valkey_or_by_their_declared_name(lab, lmcache):
    engine, blurred = (lab.adopt(VllmWithLmcache(lmcache, weights)) for weights in (0.0, 0.005))
    cluster = {"secret": "ours", "valkey": start_valkey(lab).url}
    assert salt_through(lab, engine, cluster=cluster) == salt_through(lab, blurred, cluster=cluster)
    first, second, other = (
        salt_through(lab, (worker, {"cache": {"weights": name}}), cluster={"secret": "ours"})
        for worker, name in ((engine, "v1"), (blurred, "v1"), (engine, "v2"))
    )
    assert first == second != other


@pytest.mark.parametrize(("continuation", "ending"), [("faithful", "tool_calls"), ("live", "length")])
@pytest.mark.parametrize("is_declared", [True, False])
def test_a_reply_that_is_not_continued_leaves_no_gap_in_the_store_either(
    lab, lmcache, continuation, ending, is_declared
):
    engine = lab.adopt(VllmWithLmcache(lmcache))
    engine.edit = lambda text: with_longer_reply(text).replace('_reason":"tool_calls"', f'_reason":"{ending}"')
    keys = {"cache": {"lmcache": lmcache.url}} if is_declared else {}
    proxy = before(lab, (engine, keys), model={"continuation": continuation})
    answer = step(Agent("gap"), proxy).answer
    prompt, _, completion = counts(answer)
    proxy.wait_for(lambda: len(lmcache.chunks) == (prompt + completion) // CHUNK, "the reply to be stored")
    assert '_ids"' not in answer.text


def test_a_vllm_without_a_connector_is_asked_for_no_logprobs_and_sent_no_salt(lab):
    engine = lab.adopt(Recorded("vllm"))
    engine.pages["/metrics"] += b'vllm:external_prefix_cache_queries_total{engine="0"} 0.0\n'
    before(lab, engine).chat(question("Hi.")).ok()
    assert not any({"echo", "cache_salt"} & set(call.body) for call in engine.chats)


def test_a_connector_that_the_probe_missed_is_found_by_a_later_check(lab, lmcache):
    engine = lab.adopt(VllmWithLmcache(lmcache))
    counted = engine.pages["/metrics"]
    engine.pages["/metrics"] = re.sub(rb"(?m)^vllm:external_prefix_cache_queries_total.*\n", b"", counted)
    proxy = before(lab, engine, **CONFIG)
    assert not any("echo" in call.body for call in engine.chats)
    engine.pages["/metrics"] = counted
    proxy.wait_for(
        lambda: proxy.chat(question("Hi.")).status == 200 and "cache_salt" in engine.chats[-1].body, "a salt"
    )


@pytest.mark.parametrize(
    ("name", "flags", "renames"),
    [
        ("ds4flash.gguf", ["--mtp", "draft.gguf", "--kv-disk-dir", "kv"], True),
        ("weights.bin", ["--kv-disk-dir", "kv", "--model", "weights.bin"], True),
        ("ds4flash.gguf", [], False),
    ],
)
def test_ds4_with_a_disk_cache_gets_other_prompts_once_its_model_file_has_changed(lab, name, flags, renames):
    port, file, disk = web.unused_port(), lab.folder / name, lab.folder / "disk"
    (lab.folder / "draft.gguf").write_text("draft")
    serve = f"""import json, os, sys; from tests.helpers.engine_stand_ins import Ds4
engine = Ds4(port={port}); engine.cache = json.load(open("{disk}")); print(flush=True)
sys.stdin.read(); json.dump(engine.cache, open("{disk}", "w"))"""
    disk.write_text("[]")
    proxy = lab.before([], {"workers": [f"http://127.0.0.1:{port}"]}, False, **CONFIG)

    def cached_in_a_new_process():
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(
            [sys.executable, "-c", serve, *flags], cwd=lab.folder, env={"PYTHONPATH": str(ROOT)}, **pipes
        ) as run:
            run.stdout.readline()
            proxy.wait_for(lambda: proxy.metric("worker_up"), "the worker")
            cached = counts(proxy.chat(chat(filler(900, "ds4"))).ok())[1]
        proxy.wait_for(lambda: not proxy.metric("worker_up"), "its end")
        return cached

    file.write_text("old")
    assert [cached_in_a_new_process() > 800 for _ in range(2)] == [False, True]
    file.write_text("newer")
    assert [cached_in_a_new_process() > 800 for _ in range(2)] == [not renames, True]


@contextlib.contextmanager
def occupied(proxy, engine):
    """Another request holds the worker's only place."""
    has_come, may_end = threading.Event(), threading.Event()

    def answer(call):
        if b"Occupy" in call.raw and call.path == "/v1/chat/completions":
            has_come.set()
            may_end.wait(60)
        engine.answer(call)

    engine.behave = answer
    with ThreadPoolExecutor() as pool:
        other = pool.submit(proxy.chat, question("Occupy."))
        assert has_come.wait(60)
        try:
            yield
        finally:
            may_end.set()
        other.result().ok()


@pytest.mark.parametrize("lmcache_fails", [False, True])
def test_a_queued_turn_is_prefetched_and_does_not_overtake_its_prefetch(lab, lmcache, lmcache_fails):
    engine = lab.adopt(VllmWithLmcache(lmcache))
    keys = {"max_concurrent": 1, "cache": {"lmcache": lmcache.url, "lmcache_api_key": "made-up"}}
    proxy, agent = before(lab, (engine, keys), **CONFIG), Agent("queued")
    step(agent, proxy)
    engine = restart(lab, proxy, engine)
    done, lmcache.pages[lmcache.job] = lmcache.pages[lmcache.job], {"status": "pending"}
    with ThreadPoolExecutor() as pool:
        with occupied(proxy, engine):
            turn = pool.submit(step, agent, proxy)
            (call,) = proxy.wait_for(lambda: lmcache.calls, "the prefetch")
        served, polls = len(engine.served), lmcache.polls
        proxy.wait_for(lambda: lmcache.polls > polls + 5, "further polls")
        assert len(engine.served) == served and not turn.done()
        lmcache.pages[lmcache.job] = None if lmcache_fails else done
        assert turn.result().cached > 700
    sent = next(sent.body for sent in reversed(engine.chats) if "messages" in sent.body)
    prompt = {"token_ids": sent["kv_transfer_params"]["prompt_token_ids"], "cache_salt": sent["cache_salt"]}
    assert call.body == {"model_name": "model", "world_size": 1} | prompt
    assert call.headers["Authorization"] == "Bearer made-up"
    assert proxy.metric("cache_failures_total", step="prefetch") == lmcache_fails


def test_a_worker_serves_while_its_lmcache_is_away(lab, lmcache):
    lmcache.kill()
    proxy = before(lab, (lab.adopt(VllmWithLmcache(lmcache)), {"cache": {"lmcache": lmcache.url}}))
    step(Agent("away"), proxy)
    assert f"Its LMCache at {lmcache.url} gave no status" in proxy.log


def routes(engine):
    return [call.path.rpartition("/")[2] for call in engine.calls]


@pytest.mark.parametrize("keeps", [True, False])
def test_tensorfold_is_asked_where_a_conversation_is_unless_it_has_just_served_it(lab, keeps):
    engine, opening = lab.adopt(SavingTensorFold()), filler(3000, "asked")
    proxy = before(lab, engine, **CONFIG)
    proxy.chat(chat(opening)).ok()
    engine = restart(lab, proxy, engine, keeps)
    engine.calls.clear()
    first, second = (proxy.chat(chat(opening, *more, stream=True)).ok() for more in (["And?"], ["And?", "So?"]))
    assert [answer.headers["X-Warmline-Cache"] for answer in (first, second)] == [
        "snapshot" if keeps else "cold",
        "live",
    ]
    assert routes(engine) == ["resume", "completions", "completions"]
    assert engine.calls[0].body["messages"] == engine.calls[1].body["messages"]
    assert proxy.report(first)["predicted_tokens"] == proxy.report(first)["reported_tokens"]


def test_tensorfold_reads_its_conversations_back_when_it_returns(lab):
    engine, opening = lab.adopt(SavingTensorFold()), filler(3000, "back")
    proxy = before(lab, engine, **QUICK)
    proxy.chat(chat(opening)).ok()
    engine = restart(lab, proxy, engine, True)
    proxy.wait_for(lambda: "load" in routes(engine), "the load")
    assert proxy.chat(chat(opening, "And?", stream=True)).ok().headers["X-Warmline-Cache"] == "live"
