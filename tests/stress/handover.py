"""Three hosts in network namespaces of their own, behind one front. scripts/test-handover.sh runs it.

Usage: scripts/test-handover.sh [rolling | faults | speed | upgrade | lost | remote_speed]...
"""

import contextlib
import itertools
import os
import shutil
import signal
import statistics
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from tests.bench.scratch import scratch_lab, spread
from tests.bench.swap import opening
from tests.helpers import cli, web
from tests.helpers.agent import FRAMING, Agent, is_same_state
from tests.helpers.cluster import HOST_KEY
from tests.helpers.edge import CHAT
from tests.helpers.lab import CACHE
from tests.helpers.launching import checked_turn, is_warm, launched, launching
from tests.models import real
from tests.stress.fabric import LINK, Host, await_hosts, front_for, lay_bridge
from tests.stress.remote import lost, remote_speed


def rolling(lab):
    hosts, reference = [Host(lab, lab.models("hybrid")) for _ in range(3)], lab.engine("hybrid", snapshots=None)
    front, over, turns = front_for(lab, hosts), threading.Event(), []
    agents = [Agent(f"agent {number}", 1500) for number in range(6)]
    for agent in agents:
        checked_turn(front, agent, "m", reference)

    def converse(agent):
        while not over.wait(1.5):
            turns.append(checked_turn(front, agent, "m", reference))

    time.sleep(1)
    prefilled = -sum(host.prefilled() for host in hosts)
    with ThreadPoolExecutor(len(agents)) as pool:
        clients = [pool.submit(converse, agent) for agent in agents]
        try:
            for host in hosts:
                time.sleep(4)
                host.process.send_signal(signal.SIGTERM)
                assert host.process.wait(120) == 0, host.log
                prefilled += host.prefilled()
                host.start()
                await_hosts(front, 3)
            time.sleep(4)
        finally:
            over.set()
        for client in clients:
            client.result()
    prefilled += sum(host.prefilled() for host in hosts)
    beyond = [turn.waited_for - turn.new for turn in turns]
    print(f"rolling: {len(turns)} right turns and {front.metric('moves_total', outcome='snapshot'):.0f} moves")
    print(f"  tokens beyond a turn's new ones: {spread(beyond, 0)}")
    print(f"  the engines prefilled {prefilled} tokens for {sum(turn.new for turn in turns)} new ones")
    assert max(beyond) <= FRAMING


def faults(lab):
    reference = lab.engine("hybrid", snapshots=None)
    for end, fault in itertools.product(("source", "target"), ("killed", "cut off")):
        source, target, spare = (Host(lab, lab.models("hybrid")) for _ in range(3))
        front, agent = front_for(lab, [source]), Agent(f"{end} {fault}", 6000)
        checked_turn(front, agent, "m", reference)
        cli.tell(front, "workers", "add", target.url, WARMLINE_WORKER_KEY=HOST_KEY)
        victim = source if end == "source" else target
        victim.shape("rate 2mbit burst 32kb")
        midway = victim.carried() + 300_000  # past the transcript, and short of the snapshot's end
        front.admin(f"/api/workers/{source.address}:8080/drain", {})
        front.wait_for(lambda victim=victim, midway=midway: victim.carried() > midway, "the transfer")
        assert front.metric("moves_total") == 0
        victim.kill() if fault == "killed" else victim.link("down")
        cli.tell(front, "workers", "add", spare.url, WARMLINE_WORKER_KEY=HOST_KEY)
        cli.tell(front, "workers", "drain", source.url)
        # Without its sampled text, a conversation is served as the client sends it.
        right = agent.sampled_state(reference), agent.plain_state(reference)
        turn = agent.turn(SimpleNamespace(chat=front.chat, prefilled=int))
        assert any(is_same_state(turn.state, state) for state in right)
        print(f"faults: with the {end} {fault} in mid-transfer, the next turn is right, and {turn.cache}")
        for service in (front, source, target, spare):
            service.kill()


def plain_copy(source, target, size):
    """Bytes a second, from a file on one host to a file on the other."""
    take = "import socket, shutil, sys; s = socket.create_server(('', 9000)); print(flush=True); "
    take += "shutil.copyfileobj(s.accept()[0].makefile('rb'), open(sys.argv[1], 'wb'), 1 << 20)"
    give = "import socket, sys, time; s = socket.create_connection((sys.argv[1], 9000)); t = time.time(); "
    give += "s.sendfile(open(sys.argv[2], 'rb')); s.shutdown(1); s.recv(1); print(time.time() - t)"
    (source.disk / "plain").write_bytes(os.urandom(size))
    with subprocess.Popen(
        [*target.inside, sys.executable, "-c", take, target.disk / "plain"], stdout=subprocess.PIPE
    ) as taker:
        taker.stdout.readline()
        seconds = subprocess.check_output(
            [*source.inside, sys.executable, "-c", give, target.address, source.disk / "plain"]
        )
    return size / float(seconds)


def token_gaps(front, until):
    body = {"prompt": "Once upon a time", "stream": True, "ignore_eos": True, "max_tokens": 4000}
    with contextlib.closing(web.begin(front.port, "/v1/completions", body)) as connection:
        lines = (line for line in connection.getresponse() if line.startswith(b"data:"))
        return [time.perf_counter() for _ in itertools.takewhile(lambda _: not until.is_set(), lines)]


def speed(lab):
    source, target = (Host(lab, real.fetch()) for _ in range(2))
    front, messages = front_for(lab, [source]), [*opening(1), {"role": "user", "content": "What is in crate 3?"}]
    web.finish(web.begin(front.port, CHAT, {"messages": messages, "max_tokens": 9}, timeout=900)).ok()
    cli.tell(front, "workers", "add", target.url, WARMLINE_WORKER_KEY=HOST_KEY)
    ratios, rates, quiet, disturbed = [], [], [], []
    for round_ in range(7):
        cli.tell(front, "workers", "resume", target.url)
        over, before = threading.Event(), front.metric("moved_bytes_total")
        # The stream has a front of its own, so that the drain does not wait for it.
        side = front_for(lab, [target])
        with ThreadPoolExecutor(1) as pool:
            stream = pool.submit(token_gaps, side, over)
            time.sleep(3)
            start = time.perf_counter()
            cli.tell(front, "workers", "drain", source.url)
            end = time.perf_counter()
            over.set()
        side.stop()
        size = int(front.metric("moved_bytes_total") - before)
        if round_ > 0:  # the first has the slot to save as well
            rates.append(size / (end - start) / 1e6)
            ratios.append(size / (end - start) / plain_copy(source, target, size))
            for earlier, later in itertools.pairwise(stream.result()):
                (disturbed if later > start else quiet).append(1000 * (later - earlier))
        else:
            print(f"speed: {size / 1e6:.0f} MB over {LINK}; the first drain, with its save, took {end - start:.2f} s")
        source.process.send_signal(signal.SIGTERM)
        source.process.wait()
        for file in (source.disk / "kv").iterdir():
            file.unlink()
        source.start()
        cli.tell(front, "workers", "resume", source.url)
        await_hosts(front, 2)
        source, target = target, source
    print(f"  a whole drain moves {spread(rates, 0)} MB/s, which is {spread(ratios, 2)} of a plain copy")
    for name, gaps in (("before", quiet), ("during", disturbed)):
        p99 = statistics.quantiles(gaps, n=100)[-1]
        print(f"  token gaps on the target {name} a move: median {statistics.median(gaps):.0f} ms, p99 {p99:.0f} ms")


def upgrade(lab):
    engines = [CACHE.expanduser() / folder / "bin" / "llama-server" for folder in ("engine", "current-engine/engine")]
    assert all(map(shutil.which, engines)), "it needs the bundled engine, and that of scripts/test-current-engine.sh"
    reference = lab.engine("hybrid", snapshots=None)
    proxy = launching(lab, [launched("m", lab.models("hybrid"))], engine={"binary": engines[0]})
    agents = [Agent(f"agent {number}", 3000) for number in range(4)]
    for agent in agents * 2:
        checked_turn(proxy, agent, "m", reference)
    proxy.config["engine"]["binary"] = engines[1]
    proxy.restart()
    proxy.wait_for(lambda: proxy.metric("prefills_ahead_total") == len(agents), "the prefills")
    turns = [checked_turn(proxy, agent, "m", reference) for agent in agents]
    print(f"upgrade: the next turns found {[turn.cached for turn in turns]} tokens, and waited for")
    print(f"  {[turn.waited_for for turn in turns]}; {proxy.metric('cached_tokens_total'):.0f} count as saved")
    assert all(map(is_warm, turns))


def main():
    lay_bridge()
    for part in (rolling, faults, speed, upgrade, lost, remote_speed):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with scratch_lab() as lab:
                part(lab)


if __name__ == "__main__":
    main()
