"""Snapshots are stored as chunks, each once, and reach the disk without holding up a turn."""

import http.client
import itertools
import shutil
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.helpers.agent import FRAMING, Agent, filler, is_same_state, signature
from tests.helpers.disk_faults import disk_faults
from tests.helpers.lab import Engine
from tests.helpers.launching import checked_turn, is_warm, launched, launching
from tests.helpers.tap import Tap

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/shm and LD_PRELOAD")
FLASH = ["--flash-attn", "on"]
QUANTIZED = [*FLASH, "--cache-type-k", "q8_0", "--cache-type-v", "q8_0"]


def stored(proxy, outcome):
    return proxy.metric("snapshot_stored_bytes_total", outcome=outcome)


def saved_files(proxy):
    return proxy.metric("snapshot_transferred_bytes_total", operation="save")


@pytest.mark.parametrize(
    ("kind", "args"),
    [("attention", []), ("attention", FLASH), ("attention", QUANTIZED), ("sliding", []), ("hybrid", FLASH)],
)
def test_a_save_writes_little_more_than_its_new_tokens_and_restores_the_same_state(lab, kind, args):
    proxy = lab.before([lab.engine(kind, args=args)], snapshots={"min_tokens": 2000})
    resident = lab.before([lab.engine(kind, args=args, snapshots=None)])
    agent, twin = Agent("a", 3000), Agent("a", 3000)
    for number in range(3):
        turn = agent.turn(proxy)
        assert turn.cache == ("snapshot" if number else "cold")
        assert is_same_state(turn.state, twin.turn(resident).state)
        before = stored(proxy, "written"), saved_files(proxy)
        Agent(number, 10, tools=()).turn(proxy)
    written, file = stored(proxy, "written") - before[0], saved_files(proxy) - before[1]
    # The test models' tokens are small beside a recurrent state, or a window and its checkpoints.
    assert 0 < written < file * (0.08 if kind == "attention" else 0.3)
    assert stored(proxy, "written") + stored(proxy, "spared") == saved_files(proxy)
    assert proxy.metric("snapshot_bytes") == sum(path.stat().st_size for path in lab.snapshots.iterdir())
    assert proxy.metric("snapshots") == (1 if kind == "attention" else 3)


@on_linux
def test_conversations_swap_while_the_disk_stalls(lab, reference):
    flag = lab.folder / "stalled"
    faults = disk_faults(lab.snapshots, flag)
    engine = lab.adopt(Engine(lab.folder, lab.models("attention"), snapshots=lab.snapshots))
    engine.env |= faults
    proxy, agents = lab.before([engine.start()]), [Agent("a"), Agent("b")]
    proxy.stop()
    proxy.start(env=faults)
    flag.touch()
    try:
        turns = [checked_turn(proxy, agent, "m", reference("attention")) for agent in agents * 2]
        assert [turn.cache for turn in turns[2:]] == ["snapshot"] * 2
        assert stored(proxy, "written") == 0
    finally:
        flag.unlink()
    proxy.restart(engines_too=True)
    assert all(is_warm(checked_turn(proxy, agent, "m", reference("attention"))) for agent in agents)


@on_linux
@pytest.mark.parametrize("memory", [0, 100_000, None])
def test_a_file_passes_through_memory_only_where_there_is_room(lab, reference, memory):
    tap, links = lab.adopt(Tap(lab.engine())), []
    proxy = lab.before([tap], snapshots={} if memory is None else {"memory": memory})
    forward = tap.behave

    def watch(call):
        if "filename" in call.body:
            links.append((lab.snapshots / call.body["filename"]).is_symlink())
        return forward(call)

    tap.behave = watch
    for agent in [Agent("a"), Agent("b")] * 2:
        turn = checked_turn(proxy, agent, "m", reference("attention"))
    assert turn.cache == "snapshot"
    assert set(links) == {memory is None}


@on_linux
def test_an_engine_that_cannot_see_warmlines_memory_gets_files_on_the_disk(lab, reference):
    tap = lab.adopt(Tap(lab.engine()))
    forward = tap.behave

    def as_in_another_container(call):
        if (lab.snapshots / call.body.get("filename", "none")).is_symlink():
            return call.send_json({"error": {"message": "Unable to save slot"}}, 500)
        return forward(call)

    tap.behave = as_in_another_container
    proxy = lab.before([tap])
    for agent in [Agent("a"), Agent("b")] * 2:
        turn = checked_turn(proxy, agent, "m", reference("attention"))
    assert turn.cache == "snapshot"


@on_linux
def test_a_snapshot_is_read_while_its_turn_waits_in_the_queue(lab):
    holding, released = threading.Event(), threading.Event()
    tap = lab.adopt(Tap(lab.engine(), lambda path: "chat" in path and holding.is_set() and released.wait(60)))
    proxy, agent, busy = lab.before([tap]), Agent("a"), Agent("busy", 10, tools=())
    agent.turn(proxy)
    busy.turn(proxy)
    holding.set()
    with ThreadPoolExecutor(2) as pool:
        pool.submit(proxy.chat, busy.body())
        proxy.wait_for(lambda: proxy.metric("slots", state="serving"), "the busy slot")
        queued = pool.submit(proxy.chat, agent.body())
        proxy.wait_for(lambda: proxy.metric("snapshot_staged_bytes", place="memory"), "the file")
        assert proxy.metric("queue_depth") == 1
        released.set()
    assert queued.result().headers["X-Warmline-Cache"] == "snapshot"


@on_linux
def test_a_snapshot_is_read_while_its_model_loads(lab, reference):
    gate, slow = lab.folder / "gate", lab.folder / "slow-engine"
    proxy, agent = launching(lab, [launched("m", lab.models("attention"))]), Agent("a")
    slow.write_text(
        f'#!/bin/sh\nwhile [ -e {gate} ]; do sleep 0.01; done\nexec {proxy.config["engine"]["binary"]} "$@"\n'
    )
    slow.chmod(0o700)
    proxy.config |= {"engine": {"binary": slow}, "loading": {"max_models": 1}}
    proxy.restart()
    checked_turn(proxy, agent, "m", reference("attention"))
    proxy.admin("/api/models/m/unload", {})
    proxy.wait_for(lambda: proxy.metric("model_state", state="unloaded") and proxy.metric("snapshots"), "the unload")
    proxy.settle()
    gate.touch()
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(proxy.chat, agent.body())
        try:
            proxy.wait_for(lambda: proxy.metric("snapshot_staged_bytes", place="memory"), "the file")
        finally:
            gate.unlink()
    assert waiting.result().headers["X-Warmline-Cache"] == "snapshot"


def test_forks_of_a_history_that_is_in_a_slot_resume_from_it(lab, reference):
    proxy, parent = lab.fleet(slots=4), Agent("parent", 4000)
    parent.turn(proxy)
    forks = [Agent("parent") for _ in range(3)]
    for number, fork in enumerate(forks):
        fork.messages = [*parent.messages[:-1], parent.messages[-1] | {"content": f"{number} {filler(100, number)}"}]
    expected, before = [fork.sampled_state(reference("attention")) for fork in forks], proxy.prefilled()
    with ThreadPoolExecutor(3) as pool:
        turns = list(pool.map(lambda fork: fork.turn(proxy), forks))
    assert all(is_same_state(turn.state, state) for turn, state in zip(turns, expected, strict=True))
    assert proxy.prefilled() - before <= 3 * (102 + 2 * FRAMING)


def test_saving_stops_at_the_daily_budget_and_turns_go_on(lab):
    proxy = lab.fleet(snapshots={"daily_writes": 1_500_000})
    for name in "abcd":
        Agent(name).turn(proxy)
    assert 0 < stored(proxy, "written") <= 1_500_000 - proxy.metric("snapshot_writes_left_bytes") + 10_000
    assert proxy.metric("snapshot_operations_total", outcome="over_budget") > 0
    assert proxy.log.count("snapshots.daily_writes is used up") == 1


@on_linux
def test_a_kill_at_any_step_of_a_write_a_deletion_or_a_rewrite_restores_nothing_wrong_and_leaks_nothing(lab, reference):
    """The first conversation's pack has the chunks that all share, so purging it has to rewrite that pack."""
    store, flag = lab.folder / "store", lab.folder / "armed"
    (store / "kv").mkdir(parents=True)
    engine = lab.engine(snapshots=store / "kv")
    config = {"dir": store / "kv", "min_tokens": 1200}
    proxy = lab.before([engine], data_dir="store/data", snapshots=config, handover={"prefill": False})
    agents = [Agent(name, 400, system=filler(300, "all")) for name in "ab"]
    for name in ("first", "next"):  # with other tools, so that they share no record with the agents
        Agent(name, 400, system=filler(300, "all"), tools=("read", "sketch")).turn(proxy)
    time.sleep(1.1)  # records have their times in whole seconds
    since = time.time()
    time.sleep(1.1)
    for agent in agents:
        agent.turn(proxy)
    proxy.stop()
    engine.kill()
    engine.start()
    shutil.copytree(store, lab.folder / "start")
    expected = [agent.sampled_state(reference("attention")) for agent in agents]
    deployment = next((store / "kv").iterdir()).name.rpartition("-")[0]

    for step in itertools.count(1):
        shutil.rmtree(store)
        shutil.copytree(lab.folder / "start", store)
        proxy.start(env=disk_faults(store, flag, step))
        flag.touch()
        try:
            for agent in agents:
                proxy.chat(agent.body()).ok()
            proxy.admin("/api/cache/purge", {"older_than": f"{round((time.time() - since) * 1000)}ms"}).ok()
            assert stored(proxy, "rewritten") > 0
            survived = True
        except (ConnectionError, http.client.HTTPException):
            survived = False
        flag.unlink()
        proxy.kill()
        engine.kill()  # so that only snapshots can make the next turns warm
        engine.start()
        proxy.start()
        assert proxy.metric("snapshot_bytes") == sum(path.lstat().st_size for path in (store / "kv").iterdir()), step
        assert not list(Path("/dev/shm").glob(f"warmline-*/{deployment}-*")), step
        for agent, right in zip(agents, expected, strict=True):
            answer = proxy.chat(agent.body(logprobs=True, top_logprobs=2)).ok()
            assert answer.headers["X-Warmline-Miss"] != "snapshot_damaged", step
            assert proxy.report(answer)["reported_tokens"] > 1200, step
            state = signature(answer.json()["choices"][0]["logprobs"]["content"])
            assert is_same_state(state, right), step
        proxy.admin("/api/cache/purge", {"all": True}).ok()
        proxy.settle()
        assert not list((store / "kv").iterdir()), step
        proxy.stop()
        if survived:
            break
    assert step > 15
