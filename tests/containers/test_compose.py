"""docker-compose.yml on a Docker engine. scripts/test-compose.sh runs these, one after the other on one stack."""

import contextlib
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.containers.compose import WORKERS, Stack, until
from tests.containers.conversations import Traffic
from tests.containers.docker import docker, has_real_images
from tests.deploy.tools import BOARDS, alert_rules, query
from tests.helpers.agent import is_same_state
from tests.helpers.lab import ROOT


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    stack = Stack(tmp_path_factory.mktemp("compose"))
    stack.remove()
    try:
        stack.compose("build")
        stack.start_reference()
        yield stack
    finally:
        stack.remove()


@pytest.fixture
def stack(project):
    project.up()
    yield project
    print(project.compose("logs", "--tail=40", "warmline", *WORKERS))


@pytest.fixture
def conversations(stack, request):
    """Three conversations that are spread over both workers. The latest turn of each is in no snapshot yet."""
    stack.command("cache", "purge", "--all")
    begun = [stack.conversation(f"{request.node.name} {number}") for number in range(3)]
    for _ in range(2):
        turns = [conversation.turn() for conversation in begun]
    assert [(turn.is_right, turn.is_warm, turn.cache) for turn in turns] == [(True, True, "live")] * 3, turns
    assert len({turn.worker for turn in turns}) == len(WORKERS)
    return begun


def checked_turn(stack, conversation):
    """A turn whose logprobs are those of an engine that reads the whole history anew."""
    expected = conversation.agent.sampled_state(stack.reference)
    turn = conversation.turn()
    assert turn.is_right, turn
    assert is_same_state(turn.state, expected), turn
    return turn


def assert_warm(stack, conversations):
    turns = [checked_turn(stack, conversation) for conversation in conversations]
    assert [turn for turn in turns if not turn.is_warm] == []
    return turns


def await_query(stack, expression, wanted):
    def holds():
        return stack.prometheus.request("/-/ready").status == 200 and query(stack.prometheus, expression) == wanted

    until(holds, f"{expression} to be {wanted}")


def await_scrape(stack):
    """Of one that begins from now on, and succeeds."""
    await_query(stack, f'up{{job="warmline"}} and timestamp(up) > {time.time()}', [1])


def test_the_documented_commands_work_and_only_the_api_is_open(stack):
    status = stack.command("status")
    assert all(name in status for name in WORKERS)
    assert [stack.ask("/metrics", token).status for token in (stack.token(), "wrong")] == [200, 401]
    curl = ["curl", "--silent", "--output", "/dev/null", "--write-out", "%{http_code}"]
    assert stack.compose("exec", "warmline", *curl, "http://worker-1:8080/slots") == "401"
    assert "faithful continuation" not in stack.compose("logs", "warmline")


def test_prometheus_counts_each_turn_once_and_loads_every_alert(stack):
    await_scrape(stack)
    before = sum(query(stack.prometheus, "warmline_turns_total"))
    conversation = stack.conversation("counted")
    assert [checked_turn(stack, conversation).cache for _ in range(3)] == ["cold", "live", "live"]
    await_query(stack, "sum(warmline_turns_total)", [before + 3])
    assert query(stack.prometheus, "warmline_worker_up") == [1, 1]

    def rules():
        groups = stack.prometheus.request("/api/v1/rules?type=alert").json()["data"]["groups"]
        found = {rule["name"]: rule["health"] for group in groups for rule in group["rules"]}
        return "unknown" not in found.values() and found

    assert until(rules, "the rules to be evaluated") == dict.fromkeys(alert_rules(), "ok")
    assert query(stack.prometheus, 'ALERTS{alertstate="firing"}') == []


def test_grafana_has_the_boards_and_reaches_prometheus(stack):
    if not has_real_images():
        pytest.skip("Grafana's stand-in serves nothing")

    def boards():
        answer = stack.grafana.request("/api/search?type=dash-db")
        return answer.status == 200 and len(answer.json()) == len(BOARDS)

    until(boards, "the boards")
    await_scrape(stack)
    answer = stack.grafana.request("/api/datasources/uid/prometheus/resources/api/v1/query?query=warmline_worker_up")
    assert len(answer.ok().json()["data"]["result"]) == len(WORKERS)


@pytest.mark.parametrize("commands", [["restart"], ["down", "up --detach"]], ids=["restart", "down and up"])
def test_the_latest_turns_outlast_a_stop_of_everything(stack, conversations, commands):
    for command in commands:
        stack.compose(*command.split())
    stack.await_workers()
    assert {turn.cache for turn in assert_warm(stack, conversations)} <= {"snapshot", "live"}
    await_scrape(stack)


def test_an_update_of_warmline_keeps_the_conversations(stack, conversations):
    before = {name: stack.container(name) for name in ("warmline", *WORKERS)}
    stack.set(SNAPSHOTS_MAX_SIZE="8GiB")
    stack.up()
    assert [name for name, container in before.items() if stack.container(name) != container] == ["warmline"]
    assert_warm(stack, conversations)


def test_workers_that_are_recreated_one_at_a_time_fail_no_turn_and_lose_no_cache(stack, conversations):
    with Traffic(conversations, pause=4) as traffic:
        for name in WORKERS:
            stack.up("--force-recreate", "--no-deps", name)
            traffic.await_answers()
    assert [turn for turn in traffic.turns if not (turn.is_right and turn.is_warm)] == []
    assert_warm(stack, conversations)


def test_a_killed_worker_fails_no_turn(stack, conversations):
    with Traffic(conversations, pause=4) as traffic:
        docker("kill", stack.container("worker-1"))
        traffic.await_answers(2)
    assert [turn for turn in traffic.turns if not turn.is_right] == []
    assert {turn.worker for turn in assert_warm(stack, conversations)} == {"worker-2:8080"}


def test_a_killed_warmline_goes_on_with_the_conversations(stack, conversations):
    docker("kill", stack.container("warmline"))
    stack.up()
    assert all(checked_turn(stack, conversation).cached > 0 for conversation in conversations)
    assert_warm(stack, conversations)


def test_a_worker_whose_engine_crashes_comes_back_by_itself(stack):
    before = stack.inspect("worker-2")["RestartCount"]
    find = "grep -lx llama-server /proc/*/comm | cut -d / -f 3"
    engine = stack.compose("exec", "worker-2", "bash", "-c", find)
    docker("exec", "--detach", stack.container("worker-2"), "bash", "-c", f"kill -KILL {engine}")
    until(lambda: stack.inspect("worker-2")["RestartCount"] > before, "the restart")
    stack.await_workers()


def test_a_new_admin_token_holds_for_the_commands_and_for_prometheus(stack, conversations):
    old, new = stack.token(), 'a new: "token" #1'
    stack.set(WARMLINE_ADMIN_TOKEN=new)
    stack.up()
    assert [stack.ask("/metrics", token).status for token in (old, new)] == [401, 200]
    assert stack.token() == new
    stack.command("status")
    await_scrape(stack)
    assert_warm(stack, conversations)


def test_a_new_model_reaches_the_workers(stack):
    def loaded(name):
        """The file that the engine has mapped."""
        return stack.compose("exec", name, "bash", "-c", r"grep -hos '[a-z]*\.gguf$' /proc/[0-9]*/maps | sort -u")

    first = stack.settings["MODEL_URL"]
    stack.set(MODEL_URL="file:///hub/attention.gguf")
    try:
        stack.up()
        assert [loaded(name) for name in WORKERS] == ["attention.gguf"] * 2
        conversation = stack.conversation("another model")
        assert [conversation.turn().is_warm for _ in range(2)] == [False, True]
    finally:
        stack.set(MODEL_URL=first)


def test_the_engines_load_one_at_a_time(stack):
    """An engine reads its template while it loads, and here that is a pipe, so it waits for the test."""
    gate = stack.hub / "gate"
    os.mkfifo(gate)

    def engines():
        programs = [stack.programs(name) for name in WORKERS]
        has_settled = all({"llama-server", "flock"} & set(each) for each in programs)
        return has_settled and sum("llama-server" in each for each in programs)

    def feed():
        with contextlib.suppress(OSError), os.fdopen(os.open(gate, os.O_WRONLY | os.O_NONBLOCK), "wb") as pipe:
            pipe.write((ROOT / "tests/models/chatml.jinja").read_bytes())
        time.sleep(1)  # until the engine has seen the end

    stack.override(LLAMA_ARG_CHAT_TEMPLATE_FILE="/hub/gate")
    try:
        stack.compose("up", "--detach", *WORKERS)
        assert until(engines, "an engine to start") == 1
        with ThreadPoolExecutor() as pool:
            loaded = pool.submit(stack.await_workers)
            while not loaded.done():
                feed()
            loaded.result()
    finally:
        stack.override()


def test_an_alert_fires_while_the_model_has_no_worker(stack):
    firing = 'count(ALERTS{alertname="WarmlineModelDown",alertstate="firing"})'
    await_query(stack, firing, [])
    stack.compose("stop", *WORKERS)
    assert stack.conversation("refused").turn().status == 503
    await_query(stack, firing, [1])
    stack.up()
    await_query(stack, firing, [])
    assert stack.conversation("served again").turn().is_right


def test_a_package_that_is_not_there_is_named(project):
    package = project.settings["WARMLINE_PACKAGE"]
    project.set(WARMLINE_PACKAGE="../warmline_0.deb")
    try:
        with pytest.raises(AssertionError, match=r"error: \.\./warmline_0\.deb is no "):
            project.compose("build", "warmline")
    finally:
        project.set(WARMLINE_PACKAGE=package)
