"""What warmline lacks for a while, be it descriptors, memory or its folder, costs no snapshot and blames no worker."""

import re
import resource
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.helpers.agent import Agent, filler
from tests.helpers.edge import Wire, ask, code, framed, reload
from tests.helpers.stand_in import StandIn
from tests.helpers.tap import Tap

on_linux = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="it looks into another process")


def with_a_snapshot(proxy):
    """An agent whose conversation has left the only slot."""
    agent = Agent("saved")
    agent.turn(proxy)
    Agent("short", 10, tools=()).turn(proxy)
    return agent


@on_linux
def test_a_snapshot_outlasts_a_lack_of_descriptors(lab):
    proxy = lab.fleet(threads=1, timeouts={"worker_idle": "1h"})
    agent = with_a_snapshot(proxy)
    client = Wire(proxy, b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n")
    client.answer().ok()
    limits = resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    client.send(framed(agent.body(max_tokens=1)))
    assert client.answer().headers["X-Warmline-Miss"] != "snapshot_damaged"
    resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE, limits)
    Agent("another", 10, tools=()).turn(proxy)
    assert agent.turn(proxy).cache == "snapshot"
    assert "is down" not in proxy.log and proxy.metric("snapshot_operations_total", outcome="damaged") == 0


@pytest.mark.parametrize("refused", ["action=restore", "/completion"])
def test_a_snapshot_outlasts_a_call_that_the_engine_refuses(lab, refused):
    tap = lab.adopt(Tap(lab.engine()))
    proxy, relay = lab.before([tap]), tap.behave
    agent = with_a_snapshot(proxy)
    files = list(lab.snapshots.iterdir())
    refusal = {"error": {"code": 400, "message": "No"}}
    tap.behave = lambda call: call.send_json(refusal, 400) if call.path.endswith(refused) else relay(call)
    assert agent.turn(proxy).cache == "cold"
    assert files and all(file.exists() for file in files) and "is down" not in proxy.log


def test_one_start_without_the_folder_loses_no_snapshot(lab):
    proxy = lab.fleet()
    agent = with_a_snapshot(proxy)
    proxy.stop()
    unmounted = lab.snapshots.rename(lab.folder / "unmounted")
    proxy.start()
    assert "1 snapshots are missing from snapshots.dir" in proxy.log
    proxy.stop()
    shutil.rmtree(lab.snapshots)
    unmounted.rename(lab.snapshots)
    proxy.start()
    assert agent.turn(proxy).cache == "snapshot"


def test_what_is_saved_while_the_folder_is_away_takes_no_chunk_from_the_snapshots_in_it(lab):
    proxy, agents = lab.fleet(), [Agent(name) for name in "abc"]
    for agent in agents:
        agent.turn(proxy)
    proxy.stop()
    files = set(lab.snapshots.iterdir())
    unmounted = lab.snapshots.rename(lab.folder / "unmounted")
    proxy.start().stop()  # which saves the slot again
    assert list(lab.snapshots.iterdir())
    shutil.rmtree(lab.snapshots)
    unmounted.rename(lab.snapshots)
    proxy.start()
    assert set(lab.snapshots.iterdir()) == files
    assert [agent.turn(proxy).cache for agent in agents] == ["snapshot"] * 3


@pytest.mark.parametrize("restarts", [False, True])
def test_a_folder_that_could_not_be_written_at_the_probe_is_tried_again(lab, restarts):
    """The engine's folder is a link that leads nowhere at first, since no permission would stop root."""
    link = lab.folder / "mount"
    link.symlink_to(lab.snapshots)
    engine = lab.engine(snapshots=link)
    link.unlink()
    proxy = lab.before([engine], timeouts={"health_interval": "50ms"})
    proxy.wait_for(lambda: "no snapshots" in proxy.log, "the warning")
    if restarts:
        proxy.stop()
    link.symlink_to(lab.snapshots)
    if restarts:
        proxy.start()
    else:
        proxy.wait_for(lambda: proxy.log.count("is up:") == 2, "another probe")
    assert with_a_snapshot(proxy).turn(proxy).cache == "snapshot"


def test_a_prompt_that_cannot_fit_is_refused_after_little_of_it_is_tokenized(lab):
    tap = lab.adopt(Tap(lab.engine(context=2048)))
    proxy = lab.before([tap])
    tap.calls.clear()
    assert code(proxy.chat(ask(filler(2_000_000, "huge")))) == (400, "context_length_exceeded")
    assert sum(len(call.raw) for call in tap.calls if call.path == "/tokenize") < 200_000
    assert not any("id_slot" in call.body for call in tap.calls)


def test_prompts_are_admitted_to_the_memory_before_an_engine_renders_them(lab):
    tap = lab.adopt(Tap(lab.engine()))
    proxy = lab.before([tap], limits={"body": 300_000, "buffered_bodies": 300_000})
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda number: proxy.chat(ask(filler(100_000, number))), range(6)))
    assert {code(answer) for answer in answers} <= {(400, "context_length_exceeded"), (503, "out_of_buffers")}
    assert code(proxy.chat(ask(filler(290_000, "alone")))) == (400, "context_length_exceeded")


@on_linux
def test_workers_that_leave_give_their_descriptors_back(lab):
    staying, passing = lab.adopt(StandIn()), lab.adopt(StandIn())
    passing.pages |= {f"/{number}/v1/models": passing.pages["/v1/models"] for number in range(20)}
    proxy = lab.before([staying], timeouts={"health_interval": "50ms"})
    folder = Path(f"/proc/{proxy.process.pid}/fd")
    before = len(list(folder.iterdir()))
    proxy.config["models"][0]["workers"] = [staying.url, *(f"{passing.url}/{number}" for number in range(20))]
    reload(proxy)
    proxy.wait_for(lambda: proxy.metric("worker_up") == 21, "the newcomers")
    proxy.config["models"][0]["workers"] = [staying.url]
    reload(proxy)
    proxy.wait_for(lambda: len(re.findall("has left", proxy.log)) == 20, "their leaving")
    proxy.wait_for(lambda: len(list(folder.iterdir())) <= before + 6, "their descriptors")
