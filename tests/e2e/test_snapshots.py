"""Snapshots, marks and resume rules on real engines."""

import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.helpers import web
from tests.helpers.agent import FRAMING, Agent, filler, is_same_state, signature
from tests.helpers.tap import Tap
from tests.models import scripted
from tests.models.script import CHATML_SPECIALS, Script, compile_script
from tests.models.scripted import KINDS


def files(lab):
    return sorted(lab.snapshots.iterdir())


def size_of(lab):
    return sum(path.stat().st_size for path in files(lab))


@pytest.mark.parametrize(
    ("kind", "retokenizes"), [*((kind, True) for kind in KINDS), *((kind, False) for kind in KINDS)]
)
def test_resumed_equals_fresh_after_eviction_and_a_full_restart(lab, reference, kind, retokenizes):
    model = lab.models(kind) if retokenizes else lab.models(kind, retokenizes=False)
    proxy, agents = lab.before([lab.engine(model)]), [Agent("a"), Agent("b")]
    for agent in agents:
        agent.turn(proxy)
    for restart in (False, True):
        if restart:
            proxy.restart(engines_too=True)
        for agent in agents:
            expected = agent.sampled_state(reference(model))
            turn = agent.turn(proxy)
            assert (turn.cache, turn.miss) == ("snapshot", None)
            assert turn.waited_for <= turn.new + FRAMING
            assert is_same_state(turn.state, expected)


@pytest.mark.parametrize("kind", ["attention", "hybrid"])
def test_a_model_that_follows_probes_and_marks_with_part_of_a_character_gets_snapshots(lab, monkeypatch, kind):
    vocabulary = compile_script(Script(("Fine, ", "thanks."), trigger="\n"), retokenizes=True, specials=CHATML_SPECIALS)
    vocabulary.successors[None] = ["東".encode()[1]]
    monkeypatch.setattr(scripted, "compile_script", lambda *_, **__: vocabulary)
    proxy, agent = lab.before([lab.engine(scripted.write(lab.folder / "stray.gguf", kind))]), Agent("a", tools=())
    agent.turn(proxy)
    proxy.restart(engines_too=True)
    turn = agent.turn(proxy)
    assert turn.cache == "snapshot" and turn.is_warm and proxy.metric("cache_failures_total") == 0


@pytest.mark.parametrize("replays_the_part", [False, True])
def test_a_cut_reply_is_saved_with_its_prompt_where_the_engine_rewinds(lab, replays_the_part):
    model = lab.models("attention", script=Script(tuple(f"word{n}," for n in range(40)), specials=CHATML_SPECIALS))
    proxy, agent = lab.before([lab.engine(model)]), Agent("cut", tools=())
    cut = proxy.chat(agent.body(max_tokens=30)).ok().json()
    if replays_the_part:
        agent.hear(cut["choices"][0]["message"])
    Agent("other", tools=()).turn(proxy)
    expected = agent.plain_state(lab.engine(model))
    turn = agent.turn(proxy)
    assert turn.cache == "snapshot"
    assert turn.cached == cut["usage"]["prompt_tokens"] + (30 if replays_the_part else -1)
    assert is_same_state(turn.state, expected)


@pytest.mark.parametrize(("kind", "retokenizes"), [*((kind, True) for kind in KINDS), ("hybrid", False)])
def test_concurrent_equals_solo(lab, reference, kind, retokenizes):
    model = lab.models(kind) if retokenizes else lab.models(kind, retokenizes=False)
    proxy = lab.before([lab.engine(model, slots=2)])
    in_step = threading.Barrier(4, timeout=120)  # or two agents may keep the slots, and nothing is restored

    def converse(name):
        agent, states = Agent(name, 300), []
        for _ in range(3):
            in_step.wait()
            choice = proxy.chat(agent.body(logprobs=True, top_logprobs=2)).ok().json()["choices"][0]
            states.append(signature(choice["logprobs"]["content"]))
            agent.hear(choice["message"])
        del agent.messages[-2:]
        return agent, states[-1]

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(converse, "abcd"))
    for agent, state in results:
        assert is_same_state(state, agent.sampled_state(reference(model)))
    assert proxy.metric("snapshot_operations_total", operation="restore", outcome="ok") > 0
    assert proxy.metric("cache_failures_total") == 0


def test_a_frontier_is_saved_when_it_has_grown_or_sat_idle_but_not_on_every_turn(lab):
    proxy, agent = lab.fleet(snapshots={"save_growth": 2000}), Agent("a")
    for _ in range(3):
        agent.turn(proxy)
    agent.turn(proxy, then=filler(1500, "more"))
    assert not files(lab)
    agent.turn(proxy)
    proxy.wait_for(lambda: proxy.metric("snapshots") == 1, "a save after growth")
    assert agent.turn(proxy).is_warm
    assert proxy.metric("snapshots") == 1

    idler = lab.fleet(snapshots={"save_idle": "50ms"})
    Agent("b").turn(idler)
    idler.wait_for(lambda: idler.metric("snapshots") == 1, "a save when idle")


@pytest.mark.parametrize("kind", ["attention", "hybrid"])
def test_the_prompt_of_an_aborted_reply_is_saved_before_its_slot_is_given_away(lab, reference, kind):
    proxy, agent = lab.fleet(kind), Agent("a", tools=())
    endless = agent.body(stream=True, ignore_eos=True, max_tokens=10000)
    connection = web.begin(proxy.port, "/v1/chat/completions", endless)
    response = connection.getresponse()
    assert response.readline().startswith(b"data:")
    response.close()
    connection.close()
    proxy.wait_for(lambda: proxy.metric("requests_total", status=499), "the proxy to notice")
    Agent("title", 10, tools=()).turn(proxy)
    expected = agent.plain_state(reference(kind))
    turn = agent.turn(proxy)
    assert (turn.cache, turn.miss) == ("snapshot", "reply_incomplete")
    assert turn.prefilled < FRAMING
    assert is_same_state(turn.state, expected)


def test_a_conversation_moves_off_a_dead_worker(lab, reference):
    # The system block is too short for a mark, so the only save is the frontier's.
    proxy, agent = lab.fleet("hybrid", engines=2, snapshots={"save_idle": "1ms", "min_tokens": 1000}), Agent("a")
    home = agent.turn(proxy).worker
    proxy.wait_for(lambda: proxy.metric("snapshots"), "a save")
    next(engine for engine in proxy.engines if engine.url.endswith(home)).kill()
    expected = agent.sampled_state(reference("hybrid"))
    turn = agent.turn(proxy)
    assert (turn.cache, turn.worker != home, turn.is_warm) == ("snapshot", True, True)
    assert is_same_state(turn.state, expected)


@pytest.mark.parametrize("kind", ["hybrid", "sliding"])
def test_no_checkpoint_of_another_conversation_reaches_a_restored_one(lab, reference, kind):
    proxy = lab.fleet(kind)
    Agent("long", 2000).turn(proxy)
    Agent("short", 1200).turn(proxy)
    agent = Agent("long", 2000)
    expected = agent.plain_state(reference(kind))
    assert is_same_state(agent.turn(proxy).state, expected)


def overwrite(path):
    data = path.read_bytes()
    path.write_bytes(data[:-9000] + b"\x3c" * 8000 + data[-1000:])


@pytest.mark.parametrize(
    "harm", [overwrite, lambda path: path.write_bytes(path.read_bytes()[:999]), lambda path: path.unlink()]
)
def test_a_damaged_file_is_deleted_and_the_turn_runs_cold(lab, reference, harm):
    proxy, agent = lab.fleet("hybrid"), Agent("a")
    agent.turn(proxy)
    Agent("b", 10, tools=()).turn(proxy)
    path = max(files(lab), key=lambda path: path.stat().st_size)
    harm(path)
    expected = agent.sampled_state(reference("hybrid"))
    turn = agent.turn(proxy)
    assert (turn.cache, turn.miss, turn.cached) == ("cold", "snapshot_damaged", 0)
    assert is_same_state(turn.state, expected)
    proxy.wait_for(lambda: not path.exists(), "the file to go")


@pytest.mark.parametrize("change", ["weights", "kv_type"])
def test_nothing_is_restored_into_another_model(lab, reference, change):
    path = shutil.copy(lab.models("hybrid"), lab.folder / "model.gguf")
    # With checks this rare, only the look just before a restore can notice the new engine.
    proxy = lab.before([lab.engine(path)], timeouts={"health_interval": "1h"}, handover={"prefill": False})
    agent = Agent("a")
    agent.turn(proxy)
    Agent("b", 10, tools=()).turn(proxy)
    engine = proxy.engines[0]
    engine.kill()
    if change == "weights":
        shutil.copy(lab.models("hybrid", seed=1), path)
    else:
        engine.args += ["--cache-type-k", "bf16"]
    engine.start()
    web.until(lambda: proxy.chat(agent.body(max_tokens=1)).status == 200, "the new engine to serve")
    assert proxy.metric("snapshot_operations_total", operation="restore") == 0
    assert proxy.metric("snapshots") == 1
    if change == "weights":
        expected = agent.sampled_state(reference(lab.models("hybrid", seed=1)))
        assert is_same_state(agent.turn(proxy).state, expected)


def test_the_budget_and_the_ttl_hold_and_foreign_files_stay(lab):
    proxy = lab.fleet()
    for name in "abc":
        Agent(name).turn(proxy)
    proxy.stop()
    size = size_of(lab) // 3
    foreign = lab.snapshots / "notes.bin"
    foreign.write_text("mine")
    proxy.config["snapshots"] |= {"max_size": size * 5 // 2}
    proxy.start()
    assert proxy.metric("snapshots") == 2 and foreign.exists()
    for name in "def":
        Agent(name).turn(proxy)
        assert size_of(lab) <= size * 5 // 2
    proxy.config["snapshots"] |= {"ttl": "1ms"}
    proxy.restart()
    assert files(lab) == [foreign]


def test_a_save_that_cannot_be_written_does_not_stop_serving(lab, reference):
    engine = lab.engine("hybrid")
    proxy, agent = lab.before([engine]), Agent("a")
    agent.turn(proxy)
    lab.snapshots.rmdir()
    Agent("b").turn(proxy)
    expected = agent.sampled_state(reference("hybrid"))
    turn = agent.turn(proxy)
    assert (turn.cache, turn.miss) == ("cold", "evicted")
    assert is_same_state(turn.state, expected)
    assert proxy.log.count("snapshots are not being saved") == 1
    lab.snapshots.mkdir()
    Agent("c").turn(proxy)
    assert agent.turn(proxy).cache == "snapshot"


def test_a_stream_is_kept_alive_while_its_snapshot_is_restored(lab):
    restored = threading.Event()
    tap = lab.adopt(
        Tap(lab.engine(), lambda path: "action=restore" in path and agent.messages[2:] and restored.wait(60))
    )
    agent = Agent("a")
    proxy = lab.before([tap], timeouts={"stream_silence": "10ms"})
    agent.turn(proxy)
    Agent("b", 10, tools=()).turn(proxy)
    response = web.begin(proxy.port, "/v1/chat/completions", agent.body(stream=True)).getresponse()
    assert [response.readline() for _ in range(20)] == [b": keep-alive\n", b"\n"] * 10
    restored.set()
    assert response.read().endswith(b"data: [DONE]\n\n")
    assert proxy.metric("snapshot_operations_total", operation="restore", outcome="ok") == 1


def test_a_proxy_that_is_killed_in_the_middle_of_a_save_leaves_no_trace_of_it(lab, reference):
    engine = lab.engine("hybrid")
    saving, killed = threading.Event(), threading.Event()

    def hold_back_the_save(path):
        if "action=save" in path and agent.messages[2:]:
            saving.set()
            killed.wait(60)

    agent = Agent("a")
    proxy = lab.before([lab.adopt(Tap(engine, hold_back_the_save))])
    agent.turn(proxy)
    proxy.process.send_signal(signal.SIGTERM)
    assert saving.wait(60)
    proxy.kill()
    killed.set()
    (staged,) = files(lab)
    staged.write_bytes(staged.read_bytes()[:50_000])  # as if the engine had got no further

    engine.kill()
    engine.start()
    proxy.start()
    assert not files(lab)
    expected = agent.sampled_state(reference("hybrid"))
    turn = agent.turn(proxy)
    assert turn.cache == "cold"
    assert is_same_state(turn.state, expected)


def test_workers_that_are_probed_at_once_all_get_snapshots(lab):
    together = threading.Barrier(4)

    def meet_after_saving(path):
        if "action=save" in path:
            together.wait(60)

    proxy = lab.before([lab.adopt(Tap(lab.engine(), meet_after_saving)) for _ in range(4)])
    proxy.stop()
    assert "no snapshots" not in proxy.log


def test_a_worker_with_another_folder_gets_no_snapshots_and_its_own_cache_back(lab):
    elsewhere = lab.folder / "elsewhere"
    elsewhere.mkdir()
    proxy = lab.before([lab.engine(snapshots=elsewhere, args=["--cache-ram", 256])])
    agents = [Agent("a"), Agent("b")]
    for agent in agents:
        agent.turn(proxy)
    for agent in agents * 2:
        assert agent.turn(proxy).is_warm
    proxy.stop()
    assert not files(lab)
    assert proxy.log.count("no snapshots") == 1


@pytest.mark.parametrize("kind", KINDS)
def test_new_conversations_start_from_the_shared_block(lab, reference, kind):
    proxy, system = lab.fleet(kind), filler(700, "shared")
    for number in range(4):
        if number == 3:
            proxy.restart(engines_too=True)
        agent = Agent(number, 600, system=system)
        expected = agent.plain_state(reference(kind))
        turn = agent.turn(proxy)
        assert is_same_state(turn.state, expected)
        assert number < 2 or turn.prefilled <= 600 + FRAMING


def test_a_point_where_prompts_diverge_is_marked(lab, reference):
    proxy, document = lab.fleet("hybrid"), filler(1200, "document")
    for number in range(3):
        if number == 2:
            proxy.restart(engines_too=True)
        agent = Agent("reader")
        agent.messages[1]["content"] = f"{document} {number}{filler(700, number)}"
        expected = agent.plain_state(reference("hybrid"))
        turn = agent.turn(proxy)
        assert is_same_state(turn.state, expected)
    assert turn.cache == "snapshot"
    assert turn.prefilled <= 700 + FRAMING


@pytest.mark.parametrize("kind", ["attention", "hybrid"])
@pytest.mark.parametrize(("rules", "step"), [({"page": 64, "lookahead": 40}, 64), ({"page": 32, "grid": 256}, 256)])
def test_resume_rules_decide_what_is_saved_and_resumed(lab, reference, kind, rules, step):
    tap = lab.adopt(Tap(lab.engine(kind)))
    proxy = lab.before([tap], {"resume": rules}, snapshots={"mark_gap": 256})
    tap.answers.clear()
    agents = [Agent("a"), Agent("b")]
    totals = {agent.name: agent.turn(proxy).answer.json()["usage"]["total_tokens"] for agent in agents}
    for agent in (agents[1], *agents):
        expected = agent.sampled_state(reference(kind))
        turn = agent.turn(proxy)
        resumed = proxy.report(turn.answer)["reported_tokens"]
        assert resumed % step == 0
        assert 512 <= resumed <= totals[agent.name] - rules.get("lookahead", 0)
        assert is_same_state(turn.state, expected)
        totals[agent.name] = turn.answer.json()["usage"]["total_tokens"]
    assert {answer.json()["n_saved"] % step for path, answer in tap.answers if "action=save" in path} == {0}
