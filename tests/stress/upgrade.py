"""What an earlier release stored is warm under this build, on real engines. It needs Linux.

Usage: python -m tests.stress.upgrade PROGRAM...

Each PROGRAM is a release's `warmline`. The conversion of its store is killed at every step in turn. If it can hand
conversations over, a front and two hosts of it are also replaced one by one, while agents talk.
"""

import itertools
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.bench.scratch import scratch_lab
from tests.helpers import lab as labs
from tests.helpers import web
from tests.helpers.agent import Agent, is_same_state
from tests.helpers.cluster import start_fronts, start_host, through
from tests.helpers.disk_faults import start_with_kills
from tests.helpers.launching import checked_turn, is_warm, launched, launching

CURRENT = labs.WARMLINE


def stays_warm(lab, release, kind, is_launched):
    labs.WARMLINE = release
    cold, folder = lab.engine(kind, snapshots=None), lab.folder / "data" / "kv"
    folder.mkdir(parents=True)
    config = {"data_dir": "data", "snapshots": {"dir": folder}}
    if is_launched:
        proxy = launching(lab, [launched("m", lab.models(kind))], **config)
    else:
        proxy = lab.before([lab.engine(kind, snapshots=folder)], **config)
    agents = [Agent(name) for name in "abc"]
    for agent in agents * 2:
        checked_turn(proxy, agent, "m", cold)
    proxy.stop()
    files = len(list(folder.glob("*.kv")))
    labs.WARMLINE = CURRENT
    proxy.config["handover"] = {"prefill": False}  # or an idle prefill could stand in for a lost snapshot
    kills = start_with_kills(proxy)
    proxy.start()
    assert proxy.metric("snapshots") == files > 3 and not list(folder.glob("*.kv"))
    assert proxy.metric("snapshot_bytes") == sum(file.stat().st_size for file in folder.iterdir())
    assert all(is_warm(checked_turn(proxy, agent, "m", cold)) for agent in agents * 2)
    how = "launched" if is_launched else "attached"
    print(f"{kind}, {how}: {files} snapshots are warm after {kills} kills in their conversion")


def rolls(lab, release):
    labs.WARMLINE = release
    # A front that is new to a conversation may send it to a host that lacks its sampled text.
    hosts = [start_host(lab, slots=2, model={"continuation": "faithful"}) for _ in range(2)]
    cold = lab.engine(snapshots=None)
    fronts, done, turns = start_fronts(lab, hosts, count=2), threading.Event(), []
    balancer = threading.Lock()
    serving = [fronts[0]]

    def talk():
        agents = [Agent(name, 300, step=20) for name in "abc"]
        for agent in itertools.takewhile(lambda _: not done.is_set(), itertools.cycle(agents)):
            expected = agent.plain_state(cold)
            with balancer:
                turns.append(agent.turn(through(serving[0], [])))
            assert is_same_state(turns[-1].state, expected)
            done.wait(0.2)

    with ThreadPoolExecutor(1) as pool:
        talking = pool.submit(talk)
        labs.WARMLINE = CURRENT
        try:
            for proxy in (hosts[0], fronts[0], hosts[1], fronts[1]):
                goal = len(turns) + 4
                web.until(lambda goal=goal: talking.done() or len(turns) >= goal, "some turns")
                with balancer:
                    serving[0] = next(front for front in fronts if front is not proxy)
                proxy.restart()
                for front in fronts:
                    front.wait_for(lambda front=front: front.metric("worker_up") == 2, "both hosts")
        finally:
            done.set()
    talking.result()
    later = [turn.cached > turn.waited_for for turn in turns[3:]]
    print(f"rolling update: all {len(turns)} turns are right, and {sum(later)} of {len(later)} later ones warm")


def main():
    for release in map(os.path.abspath, sys.argv[1:]):
        print(release)
        for kind, is_launched in itertools.product(("attention", "hybrid", "sliding"), (False, True)):
            with scratch_lab() as lab:
                stays_warm(lab, release, kind, is_launched)
        if b"/v1/warmline/handover/" in Path(release).read_bytes():
            with scratch_lab() as lab:
                rolls(lab, release)


if __name__ == "__main__":
    main()
