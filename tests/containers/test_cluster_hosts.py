"""The chart's fronts and llama.cpp hosts, on a real cluster. scripts/test-kubernetes.sh runs this."""

import functools
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.containers import images, sandbox
from tests.containers.cluster import SMALL, Namespace, Release, eventually, kubectl, status_of
from tests.containers.cluster_node import NODE
from tests.containers.cluster_traffic import clients, summary
from tests.containers.conversations import Traffic
from tests.deploy.tools import alert_rules
from tests.helpers.lab import ROOT
from tests.models import scripted

HOSTS = "statefulset/warmline-host"
PODS = 2


def local_volume(number):
    folder = sandbox.scratch() / f"volume-{number}"
    folder.mkdir()
    here = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["node"]}]}
    spec = {"capacity": {"storage": "500Gi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": "local-ssd"}
    spec |= {"local": {"path": str(folder)}, "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}}}
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": folder.name}, "spec": spec}


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    Namespace("default", "restricted").apply(*map(local_volume, range(PODS)))
    folder = tmp_path_factory.mktemp("models")
    scripted.write(folder / "m.gguf", "attention")
    with ThreadingHTTPServer((NODE, 0), functools.partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        engine = SMALL | {"image": images.ENGINE_IMAGE, "gpus": 0, "context": 8192, "frozenAfterSeconds": 40}
        engine["args"] = ["--threads", "1"]
        hosts = SMALL | {"modelUrl": f"http://{NODE}:{server.server_port}/m.gguf", "engine": engine}
        release = Release("tiers", "hosts", hosts=hosts)
        yield release
        release.delete()
        server.shutdown()


@pytest.fixture
def tiers(release):
    release.scale(HOSTS, PODS)
    release.await_workers(PODS)
    return release


def engine_restarts(release):
    return [status_of(pod, "engine")["restartCount"] for pod in release.pods(HOSTS)]


def cold(turns):
    return [turn for turn in turns if turn.number and not turn.is_warm]


def test_turns_are_warm_and_the_boards_count_each_once(tiers):
    agents = clients("calm", tiers, "default")
    tiers.await_scrape(targets=4)
    before = tiers.panel("Turns by source")
    with Traffic(agents, pause=1) as traffic:
        traffic.await_answers(4)
    print(summary(traffic.turns))
    assert cold(traffic.turns) == []
    tiers.await_scrape(targets=4)
    assert tiers.panel("Turns by source") - before == 60 * len(traffic.turns)
    assert tiers.panel("Workers up") == PODS
    assert tiers.rules() == dict.fromkeys(alert_rules(), "ok")
    eventually(lambda: not tiers.alerts(), "the alerts of the start to end")


def test_rolling_restarts_of_both_tiers_leave_every_turn_warm(tiers):
    with Traffic(clients("rolled", tiers, "default"), pause=3) as traffic:
        traffic.await_answers(1)
        for workload in (HOSTS, tiers.FRONTS):
            tiers.restart(workload)
            traffic.await_answers(1)
    print(summary(traffic.turns))
    assert cold(traffic.turns) == []
    assert engine_restarts(tiers) == [0, 0]


def test_a_killed_host_fails_no_turn(tiers):
    with Traffic(clients("killed", tiers, "default"), pause=0.5) as traffic:
        traffic.await_answers(1)
        tiers.kill(tiers.pods(HOSTS)[0], "warmline", "engine")
        traffic.await_answers(2)
    print(summary(traffic.turns))


def test_a_frozen_engine_is_restarted_and_the_busy_one_is_not(tiers):
    before = engine_restarts(tiers)
    with Traffic(clients("frozen", tiers, "default"), pause=0.5) as traffic:
        traffic.await_answers(1)
        tiers.signal(tiers.pods(HOSTS)[0], "engine", "SIGSTOP")
        eventually(lambda: "WarmlineWorkerDown" in tiers.alerts(), "the alert")
        assert "WarmlineModelDown" not in tiers.alerts()
        eventually(lambda: engine_restarts(tiers)[0] > before[0], "the restart")
        tiers.await_workers(PODS)
        traffic.await_answers(1)
    print(summary(traffic.turns))
    assert engine_restarts(tiers) == [before[0] + 1, before[1]]


def test_without_hosts_clients_get_503_and_the_hosts_return_with_their_caches(tiers):
    def in_engine(script):
        return tiers.kubectl("exec", "warmline-host-0", "--container=engine", "--", "sh", "-ec", script)

    tiers.scale(HOSTS, 1)
    tiers.await_workers(1)
    agent, _ = clients("kept", tiers, "default", workers=1)
    in_engine('mkdir -p "$HOME/.nv/ComputeCache"; echo compiled > "$HOME/.nv/ComputeCache/kernel"')  # as CUDA would

    tiers.scale(HOSTS, 0)
    tiers.restart(tiers.FRONTS)  # new fronts must be ready without hosts too
    answer = tiers.chat("default")
    assert (answer.status, answer.json()["error"]["code"]) == (503, "no_worker")
    eventually(lambda: "WarmlineModelDown" in tiers.alerts(), "the alert")

    tiers.scale(HOSTS, 1)
    tiers.await_workers(1)
    agent.turn()
    print(summary(agent.turns))
    assert (agent.turns[-1].cache, cold(agent.turns)) == ("snapshot", [])
    assert in_engine('cat "$HOME/.nv/ComputeCache/kernel"') == "compiled"


def test_the_cluster_takes_the_kustomize_base(release):
    kubectl("apply", "--dry-run=server", "--warnings-as-errors", f"--kustomize={ROOT}/deploy/kubernetes")
