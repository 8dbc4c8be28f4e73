"""warmline before real vLLMs with LMCache, and before real mlx-lm. scripts/test-batching-engines.sh runs it."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.batching.engines import CHUNK, TEMPLATE, MlxLm, VllmWithLmcache
from tests.batching.suite import before, counts, question, step
from tests.helpers import cli
from tests.helpers.agent import Agent, filler, is_same_state, signature
from tests.helpers.lab import Lab
from tests.helpers.tap import Tap
from tests.models import checkpoint

NO_PREFILLS = {"handover": {"prefill": False}}


@pytest.fixture
def lab(tmp_path):
    with contextlib.closing(Lab(tmp_path, None)) as lab:
        yield lab


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Two machines whose LMCache servers share a folder."""
    folder = tmp_path_factory.mktemp("offload")
    model = checkpoint.write(folder / "model", TEMPLATE)
    engines = [VllmWithLmcache(folder / "store", model).launch() for _ in range(2)]
    yield [engine.ready() for engine in engines]
    for engine in engines:
        engine.kill()


def declared(engine):
    return {"cache": {"shared": "folder", "lmcache": engine.lmcache.url}}


def state(server, body):
    answer = server.chat(body | {"logprobs": True, "top_logprobs": 2}).ok()
    return counts(answer)[1], signature(answer.json()["choices"][0]["logprobs"]["content"])


def last_chat(tap):
    return next(call.body for call in reversed(tap.calls) if call.path == "/v1/chat/completions")


def test_sharing_is_learned(lab, pair):
    proxy, agents = before(lab, *pair, **NO_PREFILLS), [Agent(f"learned {n}", 1500) for n in range(4)]
    homes = [step(agent, proxy).worker for agent in agents]
    cli.tell(proxy, "workers", "drain", f"http://{homes[0]}")
    first, second = (step(agent, proxy, True) for agent, home in zip(agents, homes, strict=True) if home == homes[0])
    assert (first.cache, second.cache) == ("cold", "snapshot")
    assert counts(first.answer)[1] > 1500 and counts(second.answer)[1] > 1500


def test_a_queued_turn_is_read_from_disk_into_lmcaches_memory(lab, pair):
    engine = pair[0]
    proxy, agent = before(lab, (engine, declared(engine) | {"max_concurrent": 1, "kv_events": "auto"})), Agent("queued")
    step(agent, proxy)
    step(Agent("last"), proxy)  # by which time the reply is stored. Later, that would bring the conversation back
    cleared = proxy.metric("kv_events_total", kind="cleared")
    engine.reset_cache()
    engine.lmcache.request("/cache/clear", {}).ok()
    proxy.chat(question("Hi.", max_tokens=1)).ok()  # an idle vLLM publishes nothing
    proxy.wait_for(lambda: proxy.metric("kv_events_total", kind="cleared") > cleared, "the event")

    def in_memory():
        return engine.lmcache.request("/status").json()["storage_manager"]["l1_manager"]["total_object_count"]

    with ThreadPoolExecutor(2) as pool:
        with engine.core_stopped():
            pool.submit(proxy.chat, question("Occupy.", max_tokens=1))
            proxy.wait_for(lambda: proxy.admin("/api/status").json()["workers"][0]["requests"], "the other request")
            turn = pool.submit(step, agent, proxy)
            proxy.wait_for(lambda: in_memory() * CHUNK > 1000, "the prefetch")
        assert (turn.result().cache, turn.result().cached > 1000) == ("snapshot", True)
    assert proxy.metric("cache_failures_total") == 0


def test_a_kill_loses_at_most_a_chunk_and_new_weights_read_nothing(lab, pair):
    taps = {lab.adopt(Tap(engine)): engine for engine in pair}
    proxy = before(lab, *((tap, declared(engine)) for tap, engine in taps.items()), **NO_PREFILLS)
    # The last replies end at four places in a chunk.
    agents = [Agent(f"killed {n}", 700 + n // 2 * CHUNK // 4) for n in range(8)]
    turns = [[step(agent, proxy) for agent in agents] for _ in range(2)][-1]
    (home, dead), (other, survivor) = sorted(taps.items(), key=lambda entry: entry[0].name != turns[0].worker)
    step(Agent("last"), proxy)  # by which time the replies are stored
    dead.kill(), home.kill()
    lost = []
    for agent, turn in ((agent, turn) for agent, turn in zip(agents, turns, strict=True) if turn.worker == home.name):
        prompt, _, completion = counts(turn.answer)
        cached, warm = state(proxy, agent.body())
        none, cold = state(survivor, last_chat(other) | {"cache_salt": agent.name})
        assert none == 0 and is_same_state(warm, cold)
        lost.append(prompt + completion - cached)
    print("old tokens prefilled again:", lost)
    assert len(lost) >= 2 and max(lost) <= CHUNK
    assert proxy.metric("cache_misses_total") == 0

    old_request = last_chat(other)
    survivor.kill(), other.kill()
    checkpoint.write(dead.model, TEMPLATE, seed=1)
    dead.launch().ready()
    proxy.config["models"][0]["workers"] = [{"url": dead.url} | declared(dead)]
    proxy.restart()
    none, right = state(dead, old_request | {"cache_salt": "new weights"})
    stale, wrong = state(dead, old_request)
    assert none == 0 and stale > 1000 and not is_same_state(wrong, right), "alone, the engine reads the old KV"
    cached, served = state(proxy, agent.body())
    assert cached == 0 and is_same_state(served, right)


@pytest.mark.parametrize("stream", [False, True])
def test_mlx_lm_serves_as_a_generic_worker(lab, stream):
    engine = lab.adopt(MlxLm()).launch().ready()
    proxy, body = before(lab, engine), question(filler(300, "mlx"), max_tokens=120, temperature=0)
    direct = engine.chat(body | {"model": "default_model"}).ok().json()["choices"][0]["message"]
    first = proxy.chat(body).ok().json()["choices"][0]["message"]
    assert first["content"] == direct["content"]
    body["messages"] += [first, {"role": "user", "content": "Go on."}]
    report = proxy.report(proxy.chat(body | {"stream": stream}).ok())
    assert (report["cache"], report["reported_tokens"] > 300) == ("live", True)
    assert f"worker {engine.name} is up: openai," in proxy.log
