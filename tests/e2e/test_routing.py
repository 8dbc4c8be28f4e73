"""Where turns go, and the routes beside chat."""

import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.helpers import web
from tests.helpers.agent import Agent, filler, is_same_state, signature
from tests.helpers.lab import ENGINE, WARMLINE, Proxy
from tests.helpers.stand_in import Call, StandIn, chunk

HELLO = {"model": "m", "messages": [{"role": "user", "content": "Greetings"}]}
NO_SNAPSHOTS = {"enabled": False}


def test_interleaved_conversations_keep_their_slots_across_a_restart_of_the_proxy(lab):
    proxy = lab.fleet("hybrid", engines=2, slots=2, snapshots=NO_SNAPSHOTS)
    agents = [Agent(name, system=filler(400, "shared")) for name in "abcd"]

    def place(turn):
        return turn.worker, proxy.report(turn.answer)["slot"]

    homes = [place(agent.turn(proxy)) for agent in agents]
    assert len(set(homes)) == 4
    for order in ((2, 0, 3, 1), (1, 3, 0, 2)):
        for index in order:
            turn = agents[index].turn(proxy, stream=index % 2 == 0)
            assert (turn.cache, place(turn)) == ("live", homes[index])
            assert turn.is_warm
        proxy.restart()


def turn_after_a_restart(proxy, agent):
    agent.turn(proxy)
    proxy.engines[0].kill()
    proxy.engines[0].start()
    proxy.wait_for(lambda: proxy.metric("worker_restarts_total") and proxy.metric("worker_up"), "the new engine")
    return agent.turn(proxy)


def test_a_restarted_engine_has_no_frontiers(lab):
    proxy = lab.fleet(snapshots=NO_SNAPSHOTS, handover={"prefill": False})
    turn = turn_after_a_restart(proxy, Agent("a"))
    assert (turn.cache, turn.miss, proxy.report(turn.answer)["predicted_tokens"]) == ("cold", "worker_lost", 0)


def test_a_turn_that_cuts_short_its_prefill_after_a_crash_names_that_crash(lab):
    turn = turn_after_a_restart(lab.fleet(snapshots=NO_SNAPSHOTS), Agent("a", 2000))
    assert turn.miss == "worker_lost" or (turn.miss is None and turn.cached > 2000)


def test_a_new_conversation_takes_a_shared_prefix_only_if_that_saves_more_than_it_destroys(lab):
    proxy = lab.fleet(slots=2, snapshots=NO_SNAPSHOTS)
    system = filler(3000, "shared")
    Agent("short", 50, system=system).turn(proxy)
    turn = Agent("sibling", 4000, system=system).turn(proxy)
    assert turn.cache == "prefix"
    assert turn.cached > 3000


def test_a_side_request_leaves_the_long_conversation_alone(lab):
    proxy, agent = lab.fleet("hybrid", slots=2, snapshots=NO_SNAPSHOTS), Agent("long", 3000)
    agent.turn(proxy)
    for title in range(3):
        Agent(f"title {title}", 60, tools=()).turn(proxy)
        assert agent.turn(proxy).is_warm


def test_more_turns_than_slots_wait_and_are_all_answered_alike(lab, reference):
    proxy = lab.fleet("hybrid", slots=2)
    agents = [Agent(number, 300) for number in range(6)]
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda agent: proxy.chat(agent.body(logprobs=True, top_logprobs=2)).ok(), agents))
    for agent, answer in zip(agents, answers, strict=True):
        state = signature(answer.json()["choices"][0]["logprobs"]["content"])
        assert is_same_state(state, agent.plain_state(reference("hybrid")))


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("/v1/completions", {"prompt": "Once"}),
        ("/v1/completions", {"prompt": ["Once", "Twice"]}),
        ("/v1/chat/completions", HELLO | {"n": 2}),
        ("/v1/chat/completions", HELLO | {"id_slot": 0, "cache_prompt": False}),
    ],
)
def test_other_requests_destroy_no_frontier_behind_the_routers_back(lab, path, fields):
    proxy, agent = lab.fleet("hybrid", slots=2), Agent("kept")
    agent.turn(proxy)
    proxy.request(path, {"max_tokens": 3} | fields).ok()
    turn = agent.turn(proxy)
    assert turn.miss is None
    assert turn.is_warm


def test_each_model_has_its_own_workers(lab):
    chat, embedder = lab.engine("hybrid"), lab.engine(context=512, args=["--embeddings", "--pooling", "mean"])
    reranker = lab.adopt(StandIn(lambda call: call.send_json({"results": [{"index": 0, "relevance_score": 0.5}]})))
    workers = {"m": chat, "embed": embedder, "org/rank": reranker}
    proxy = lab.proxy({"models": [{"name": name, "workers": [worker.url]} for name, worker in workers.items()]})
    assert [model["id"] for model in proxy.request("/v1/models?x=1").json()["data"]] == list(workers)
    assert proxy.request("/v1/models/org%2Frank").json()["id"] == "org/rank"

    vectors = proxy.request("/v1/embeddings", {"model": "embed", "input": ["a", "b"]}).ok()
    assert vectors.json()["data"] == embedder.request("/v1/embeddings", {"input": ["a", "b"]}).json()["data"]
    ranks = proxy.request("/v1/rerank", {"model": "org/rank", "query": "q", "documents": ["d"]}).ok()
    assert (ranks.json()["results"][0]["index"], reranker.calls[0].path) == (0, "/v1/rerank")

    unknown = proxy.chat(HELLO | {"model": "nope"})
    assert (unknown.status, unknown.json()["error"]["code"]) == (404, "model_not_found")
    proxy.chat(HELLO).ok()
    assert proxy.request("/v1/embeddings", {"model": "m", "input": "a"}).status == 400
    assert proxy.metric("slots", model="m", state="warm") == 1


def test_an_engines_own_refusal_reaches_the_client_and_costs_no_frontier(lab):
    proxy, agent = lab.before([lab.engine("hybrid", context=2048)], snapshots=NO_SNAPSHOTS), Agent("kept")
    agent.turn(proxy)
    refused = proxy.chat(HELLO | {"tool_choice": "sometimes"})
    assert (refused.status, "sometimes" in refused.json()["error"]["message"]) == (400, True)
    too_long = proxy.chat(Agent("long", 3000).body())
    assert (too_long.status, too_long.json()["error"]["code"]) == (400, "context_length_exceeded")
    assert agent.turn(proxy).is_warm


@pytest.mark.parametrize("stream", [True, False])
def test_a_client_that_leaves_stops_the_engine(lab, stream):
    proxy = lab.before([lab.engine(slots=2, context=65536)])
    engine = proxy.engines[0]
    endless = HELLO | {"ignore_eos": True, "max_tokens": 60000, "stream": stream}
    connection = web.begin(proxy.port, "/v1/chat/completions", endless)
    engine.wait_for(
        lambda: any(slot.get("next_token", [{}])[0].get("n_decoded", 0) > 5 for slot in engine.slots()), "tokens"
    )
    connection.close()
    engine.wait_for(lambda: not any(slot["is_processing"] for slot in engine.slots()), "the engine to stop")
    assert max(slot.get("next_token", [{}])[0].get("n_decoded", 0) for slot in engine.slots()) < 30000
    assert proxy.metric("requests_total", status=499) == 1


def test_each_event_is_relayed_as_it_arrives_over_kept_connections(lab):
    heard = threading.Semaphore(0)

    def stepwise(call):
        call.open_stream()
        for word in ("one", "two"):
            call.send_event(chunk({"content": word}))
            assert heard.acquire(timeout=30)
        call.end_stream()

    worker = lab.adopt(StandIn(stepwise))
    proxy = lab.before([worker])
    client = openai.OpenAI(base_url=f"{proxy.url}/v1", api_key="unused", max_retries=0)
    for _ in range(2):
        for event in client.chat.completions.create(**HELLO, stream=True):
            assert event.usage is None
            if event.choices[0].delta.content:
                heard.release()
    assert proxy.metric("prompt_tokens_total") == 600

    worker.behave = Call.reply
    connection = web.begin(proxy.port, "/v1/chat/completions", HELLO)
    connection.getresponse().read()
    connection.request("POST", "/v1/chat/completions", worker.calls[-1].raw)
    assert connection.getresponse().status == 200
    assert worker.calls[-1].peer == worker.calls[-2].peer


def test_conversations_return_to_a_worker_that_manages_its_own_cache(lab):
    workers = [lab.adopt(StandIn()) for _ in range(3)]
    proxy = lab.before(workers)
    agents = [Agent(number) for number in range(3)]
    homes = [agent.turn(proxy).worker for agent in agents]
    assert len(set(homes)) == 3
    proxy.restart()
    assert [agent.turn(proxy).worker for agent in reversed(agents)] == homes[::-1]


def test_unknown_fields_reach_the_worker_and_owned_ones_do_not(lab):
    worker = lab.adopt(StandIn())
    proxy = lab.before([worker])
    answer = proxy.chat(HELLO | {"seed": 2**70, "novel": {"a": [1.50]}, "id_slot": 1, "cache_salt": ""}).ok()
    assert worker.calls[0].body == HELLO | {"seed": 2**70, "novel": {"a": [1.5]}}
    assert proxy.report(answer)["worker"] == answer.headers["X-Warmline-Worker"] == worker.name
    assert "Greetings" not in proxy.stdout.read_text() + proxy.log


@pytest.mark.parametrize("shown", ["body", "status"])
def test_a_workers_error_keeps_its_status_and_message(lab, shown):
    body = {"error": {"message": "no such adapter"}} if shown == "body" else b"no such adapter"
    proxy = lab.before([lab.adopt(StandIn(lambda call: call.send_json(body, 422)))])
    for stream in (False, True):
        answer = proxy.chat(HELLO | {"stream": stream})
        assert answer.status == 422
        assert "no such adapter" in answer.json()["error"]["message"]


def test_bad_requests_name_their_cause(lab):
    proxy = lab.before([lab.adopt(StandIn())])
    cases = [
        (b"", "JSON"),
        (b'{"messages": [', "JSON"),
        (b"[1]", "object"),
        ({"model": "m"}, "'messages' is required"),
        (HELLO | {"model": 7}, "'model'"),
        (HELLO | {"stream": "yes"}, "'stream'"),
        ({"messages": [{"role": "user", "content": 7}]}, "messages[0].content"),
    ]
    for body, cause in cases:
        answer = proxy.chat(body)
        assert (answer.status, answer.json()["error"]["type"]) == (400, "invalid_request_error")
        assert cause in answer.json()["error"]["message"]
    assert proxy.request("/v1/chat/completions").status == 405
    proxy.request("/v1/v1/chat/completions/?beta=true", HELLO).ok()


def launch(lab, model, *flags):
    proxy = lab.adopt(Proxy(lab.folder, "launcher", {}))
    command = [WARMLINE, "serve", "--model", model, "--engine", ENGINE, "--data-dir", proxy.data_dir, *flags]
    return proxy.start(command=[*command, "--listen", "0", "--admin-listen", "0", "--context", "4096"])


def test_the_sdk_holds_interleaved_conversations_with_a_real_model(lab, real_model):
    proxy = launch(lab, real_model, "--replicas", "2")
    client = openai.OpenAI(base_url=f"{proxy.url}/v1", api_key="unused", max_retries=0)
    histories = {topic: [] for topic in ("rivers", "bread", "chess")}
    totals = {}
    for number in range(5):
        for topic, history in histories.items():
            history.append({"role": "user", "content": f"In one short sentence, give fact {number + 1} about {topic}."})
            reply = client.chat.completions.create(model="any", messages=history, temperature=0, max_tokens=48)
            assert reply.choices[0].message.content.strip()
            history.append({"role": "assistant", "content": reply.choices[0].message.content})
            assert reply.usage.prompt_tokens_details.cached_tokens >= totals.get(topic, 0) - 2
            totals[topic] = reply.usage.total_tokens
    assert "curl -i" in proxy.log


def engine_ids(proxy):
    """The engines of this proxy, which name its snapshot folder."""
    listing = subprocess.run(
        ["pgrep", "-f", f"slot-save-path {proxy.data_dir}"], capture_output=True, text=True, check=False
    )
    return listing.stdout.split()


def test_a_launched_engine_is_restarted_and_dies_with_the_proxy(lab):
    proxy, agent = launch(lab, lab.models("hybrid")), Agent("a")
    proxy.chat(agent.body()).ok()
    (first,) = engine_ids(proxy)
    subprocess.run(["kill", "-KILL", first], check=True)
    proxy.wait_for(lambda: proxy.metric("worker_restarts_total") and proxy.metric("worker_up"), "a new engine")
    proxy.chat(agent.body()).ok()
    assert engine_ids(proxy) not in ([], [first])
    proxy.kill()
    web.until(lambda: not engine_ids(proxy), "the engine to end")


def test_a_start_that_cannot_work_says_why(lab):
    def run(*arguments):
        result = subprocess.run(
            [WARMLINE, *arguments], cwd=lab.folder, capture_output=True, text=True, timeout=60, check=False
        )
        return result.returncode, result.stderr

    broken = lab.folder / "broken.gguf"
    broken.write_bytes(lab.models("hybrid").read_bytes()[:4000])
    status, message = run("serve", "--model", broken, "--engine", ENGINE, "--listen", "0", "--admin-listen", "0")
    assert (status, "failed to load model" in message) == (1, True)

    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        status, message = run("serve", "--worker", lab.adopt(StandIn()).url, "--listen", port, "--admin-listen", "0")
    assert (status, f"cannot listen on 127.0.0.1:{port}" in message) == (1, True)

    (lab.folder / "typo.yaml").write_text("models:\n  - name: m\n    wrokers: [gpu:1]\n")
    status, message = run("check", "--config", "typo.yaml")
    assert (status, "typo.yaml:3" in message, "'workers'" in message) == (2, True, True)
    assert run("serve")[0] == 2
