"""The chart before a user's own vLLM pods, on a real cluster. scripts/test-kubernetes.sh runs this."""

import hashlib
import json

import pytest

from tests.batching.engines import BLOCK
from tests.containers.cluster import Namespace, Release, eventually
from tests.containers.cluster_engines import vllm_objects
from tests.containers.cluster_traffic import clients, history, summary, uncached
from tests.containers.conversations import Traffic
from tests.deploy.tools import alert_rules, rendered

ENGINES = "deployment/vllm"
PODS = 2


@pytest.fixture(scope="module")
def engines():
    namespace = Namespace("ml", "privileged")  # for their mounts of this machine's folders
    namespace.apply(*vllm_objects(replicas=0))
    yield namespace
    namespace.delete()


@pytest.fixture(scope="module")
def release(engines):
    release = Release("llm", "vllm")
    yield release
    release.delete()


@pytest.fixture
def fleet(engines, release):
    engines.scale(ENGINES, PODS)
    release.await_workers(PODS)
    return release


def addresses(engines):
    return {f"{pod['status']['podIP']}:8000" for pod in engines.pods(ENGINES)}


def have_moved(conversations):
    places = {(turn.agent, turn.worker) for turn in history(conversations)}
    return len(places) > len(dict(places))


def test_the_operators_take_their_objects(release):
    objects = [item for item in rendered("vllm") if item["apiVersion"].startswith(("monitoring.coreos", "keda"))]
    assert sorted(item["kind"] for item in objects) == ["PrometheusRule", "ScaledObject", "ServiceMonitor"]
    for item in objects:
        item["metadata"] = {"name": "trial"}
        release.apply(item, options=["--dry-run=server", "--validate=strict"])
        with pytest.raises(AssertionError, match="unknown field"):
            release.apply(
                item | {"spec": item["spec"] | {"typo": 1}}, options=["--dry-run=server", "--validate=strict"]
            )


def test_without_engines_clients_get_503_and_an_alert_is_raised(engines, release):
    engines.scale(ENGINES, 0)
    release.await_workers(0)
    answer = release.chat("m")
    assert (answer.status, answer.json()["error"]["code"]) == (503, "no_worker")
    release.await_scrape(targets=2)
    eventually(lambda: release.rules() == dict.fromkeys(alert_rules(), "ok"), "every rule to be evaluated")
    eventually(lambda: "WarmlineModelDown" in release.alerts(), "the alert")


def test_conversations_stay_with_their_pod_and_the_boards_and_the_autoscaler_see_them(engines, fleet):
    (trigger,) = engines.get("scaledobject", "vllm")["spec"]["triggers"]
    demand, agents = trigger["metadata"]["query"], clients("calm", fleet, "m")
    fleet.await_scrape(targets=2)
    before = fleet.panel("Turns by source")
    with Traffic(agents, pause=0) as traffic:
        assert eventually(lambda: sum(fleet.query(demand)), "demand") <= len(agents)
        eventually(lambda: fleet.panel("Running in engines") and fleet.panel("KV cache in use"), "the engines' load")
        traffic.await_answers(4)
    print(summary(traffic.turns))
    assert not have_moved(agents)
    assert uncached(history(agents), BLOCK) == []
    fleet.await_scrape(targets=2)
    assert fleet.panel("Turns by source") - before == 60 * len(traffic.turns)
    assert fleet.panel("Workers up") == PODS
    eventually(lambda: fleet.query(demand) == [0], "no demand")
    eventually(lambda: "WarmlineModelDown" not in fleet.alerts(), "the alert to end")


def test_a_rolling_restart_of_the_engines_fails_no_turn_and_hands_conversations_over(engines, fleet):
    old, busy, idle = addresses(engines), clients("busy", fleet, "m"), clients("idle", fleet, "m")
    for agent in idle:
        agent.turn()
    with Traffic(busy, pause=0) as traffic:
        engines.restart(ENGINES)
        fleet.await_workers(PODS)
        traffic.await_answers(1)
    print(summary(traffic.turns), f"{len(uncached(history(busy), BLOCK))} had lost their cache.")
    assert not old & addresses(engines)

    # These said nothing while their pods were replaced, so only a handover can have cached them.
    returns = [agent.turn() for agent in idle]
    print("Idle conversations:", summary(returns))
    assert {turn.worker for turn in returns} <= addresses(engines)
    assert uncached(history(idle), BLOCK) == []


def test_a_killed_engine_fails_no_turn(engines, fleet):
    with Traffic(clients("killed", fleet, "m"), pause=0) as traffic:
        traffic.await_answers(1)
        engines.kill(engines.pods(ENGINES)[0], "vllm")
        traffic.await_answers(2)
    print(summary(traffic.turns))


def test_an_upgrade_that_adds_a_tenant_fails_no_turn_and_leaves_conversations_with_their_pods(fleet):
    hashed = f"sha256:{hashlib.sha256(b'made-up-key').hexdigest()}"
    tenants = [{"name": "default", "api_key": "${file:/secret/API_KEY}"}, {"name": "new", "api_key": hashed}]
    assert fleet.chat("m", "made-up-key").status == 401
    agents = clients("upgraded", fleet, "m")
    with Traffic(agents, pause=0.2) as traffic:
        fleet.upgrade(config={"tenants": tenants})
        traffic.await_answers(2)
    print(summary(traffic.turns))
    assert not have_moved(agents)
    # A front lacks the tokens that were sampled through another. A client changes front when its own is replaced.
    assert all(len(uncached(agent.turns, BLOCK)) <= len(fleet.pods(fleet.FRONTS)) for agent in agents)
    fleet.chat("m", "made-up-key").ok()


def test_a_new_key_in_the_secret_holds_after_a_reload(fleet):
    old, pods = fleet.secret["API_KEY"], [pod["metadata"]["name"] for pod in fleet.pods(fleet.FRONTS)]
    fleet.write_secret(API_KEY="another-made-up-key")
    for pod in pods:
        eventually(lambda pod=pod: fleet.kubectl("exec", pod, "--", "cat", "/secret/API_KEY") != old, "the new file")
        fleet.kubectl("exec", pod, "--", "warmline", "reload", "--config", "/etc/warmline/warmline.yaml")
    assert [fleet.chat("m", key).status for key in (old, None)] == [401, 200]


def test_only_one_front_can_be_evicted_at_a_time(fleet):
    def evict(pod):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod["metadata"]["name"]}}
        route = f"/api/v1/namespaces/{fleet.name}/pods/{pod['metadata']['name']}/eviction"
        fleet.kubectl("create", f"--raw={route}", "--filename=-", input=json.dumps(eviction).encode())

    first, second = fleet.pods(fleet.FRONTS)
    fleet.kubectl("cordon", "node")  # so that the first is not replaced
    try:
        evict(first)
        with pytest.raises(AssertionError, match="disruption budget"):
            evict(second)
    finally:
        fleet.kubectl("uncordon", "node")
    fleet.await_rollout(fleet.FRONTS)
