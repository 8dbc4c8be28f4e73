"""A snapshot is restored only into the weights that made it, and into any copy of them."""

import os
import shutil

import gguf
import pytest

from tests.e2e.test_handover import drain
from tests.helpers.agent import Agent, is_same_state
from tests.helpers.cluster import HOST_KEY, start_fronts
from tests.helpers.lab import Engine
from tests.helpers.launching import checked_turn, is_warm, launched, launching

QUIET = {"handover": {"prefill": False}, "timeouts": {"health_interval": "100ms"}}
LARGE = 100 << 20  # too much to hash while a worker waits to start


def widen_window(file):
    window = file.fields["gemma3.attention.sliding_window"]
    window.parts[window.data[0]][0] = 512


def change_embeddings(file):
    """Of two letters that no probe has."""
    table = next(tensor for tensor in file.tensors if tensor.name == "token_embd.weight").data
    table[[ord("z"), ord("g")], :32] *= -1


def copy(lab, name, change=None, size=0):
    """The sliding model in a file of its own, always with the same modification time."""
    source, draft = lab.models("sliding"), lab.folder / "draft"
    shutil.copyfile(source, draft)
    if change:
        file = gguf.GGUFReader(draft, "r+")
        change(file)
        file.data.flush()
    os.truncate(draft, max(size, source.stat().st_size))
    shutil.copystat(source, draft)
    return draft.replace(lab.folder / name)


def saved_agent(proxy):
    agent = Agent("a", 1500)
    agent.turn(proxy)
    Agent("other", 10, tools=()).turn(proxy)
    assert proxy.metric("snapshot_operations_total", operation="save", outcome="ok") == 1
    return agent


def restart(proxy, engine):
    starts = proxy.log.count("is up: ")
    engine.kill()
    engine.start()
    proxy.wait_for(lambda: proxy.log.count("is up: ") > starts, "the new process")


def resumes(proxy, agent, cold):
    """The next turn is right. True if it was restored."""
    expected, turn = agent.sampled_state(cold), agent.turn(proxy)
    assert is_same_state(turn.state, expected)
    return turn.cache == "snapshot"


@pytest.mark.parametrize("change", [None, widen_window, change_embeddings])
def test_an_attached_engine_that_restarts_on_a_new_file_keeps_its_snapshots_only_if_that_is_a_copy(lab, change):
    engine = lab.engine(copy(lab, "model.gguf"))
    proxy = lab.before([engine], **QUIET)
    agent = saved_agent(proxy)
    copy(lab, "model.gguf", change)
    restart(proxy, engine)
    assert resumes(proxy, agent, lab.engine(engine.model)) == (change is None)


@pytest.mark.parametrize("change", [None, change_embeddings])
def test_a_launched_engine_keeps_its_snapshots_only_for_a_copy_of_its_file(lab, change):
    proxy, agent = launching(lab, [launched("m", copy(lab, "model.gguf"))], **QUIET), Agent("a", 1500)
    checked_turn(proxy, agent, "m", lab.engine("sliding"))
    proxy.stop()
    cold = lab.engine(copy(lab, "model.gguf", change))
    assert is_warm(checked_turn(proxy.start(), agent, "m", cold)) == (change is None)


@pytest.mark.parametrize("change", [None, widen_window, change_embeddings])
def test_a_snapshot_moves_only_to_a_host_with_the_same_weights(lab, change):
    files = [copy(lab, "old.gguf"), copy(lab, "new.gguf", change)]
    tenants = [{"name": "front", "api_key": HOST_KEY, "front": True}]
    old, new = (launching(lab, [launched("m", file)], tenants=tenants) for file in files)
    front, agent = start_fronts(lab, [old, new])[0], Agent("a", 1500)
    drain(front, new)
    checked_turn(front, agent, "m", lab.engine(files[0]))
    front.admin(f"/api/workers/127.0.0.1:{new.port}/resume", {})
    drain(front, old)
    checked_turn(front, agent, "m", lab.engine(files[1]))
    assert front.metric("moves_total", outcome="snapshot") == (change is None)


def test_a_large_copy_is_recognized_once_it_has_been_hashed(lab):
    engine = lab.engine(copy(lab, "model.gguf", size=LARGE))
    proxy = lab.before([engine], **QUIET)
    agent = saved_agent(proxy)
    copy(lab, "model.gguf", size=LARGE)
    restart(proxy, engine)
    proxy.wait_for(lambda: proxy.log.count("is up: ") == 3, "its old identity")
    assert resumes(proxy, agent, lab.engine("sliding"))
    proxy.restart(engines_too=True)
    assert resumes(proxy, agent, lab.engine("sliding"))


def test_an_engine_is_not_taken_for_the_file_that_replaced_its_own(lab):
    engine = lab.engine(copy(lab, "model.gguf"))
    copy(lab, "model.gguf", change_embeddings)
    proxy = lab.before([engine], **QUIET)
    agent = saved_agent(proxy)
    restart(proxy, engine)
    assert not resumes(proxy, agent, lab.engine(engine.model))


def test_without_its_file_an_engine_has_snapshots_only_while_it_runs(lab):
    engine = lab.engine(copy(lab, "model.gguf"))
    engine.model.unlink()
    proxy = lab.before([engine], **QUIET)
    agent = saved_agent(proxy)
    assert "cannot read the model file" in proxy.log
    proxy.restart()
    assert resumes(proxy, agent, lab.engine("sliding"))

    proxy.stop()
    engine.kill()
    cold = lab.engine(copy(lab, "model.gguf", widen_window))
    engine.start().model.unlink()
    assert not resumes(proxy.start(), agent, cold)


@pytest.mark.parametrize("names_its_file", [False, True])
def test_a_file_of_the_same_name_stands_for_another_hosts_only_if_the_config_says_so(lab, names_its_file):
    engine = lab.engine(copy(lab, "model.gguf"))
    # This spelling of the local machine is not taken for loopback.
    worker = {"url": f"http://0.0.0.0:{engine.port}"} | ({"model_file": engine.model} if names_its_file else {})
    proxy = lab.before([engine], {"workers": [worker]}, **QUIET)
    agent = saved_agent(proxy)
    restart(proxy, engine)
    assert resumes(proxy, agent, lab.engine("sliding")) == names_its_file


@pytest.mark.parametrize(
    ("args", "keeps"),
    [
        (["--temp", "0.7", "--threads-batch", "2"], True),
        (["--ctx-size", 20000], True),
        (["--rope-freq-base", 10001], False),
    ],
)
@pytest.mark.parametrize("is_launched", [False, True])
def test_only_a_flag_that_can_change_the_kv_costs_the_snapshots(lab, reference, is_launched, args, keeps):
    engine = None if is_launched else lab.engine()
    model = launched("m", lab.models("attention"))
    proxy = launching(lab, [model], **QUIET) if is_launched else lab.before([engine], **QUIET)
    agent = saved_agent(proxy)
    if not is_launched:
        engine.args += args
    elif args[0] == "--ctx-size":
        model["launch"]["context"] = args[1]
    else:
        model["launch"]["args"] = [*model["launch"]["args"], *map(str, args)]
    proxy.restart(engines_too=True)
    assert resumes(proxy, agent, reference("attention")) if keeps else agent.turn(proxy).cache == "cold"


@pytest.mark.parametrize("is_set_first", [False, True])
def test_a_variable_that_changes_the_kv_slightly_is_not_taken_for_rounding(lab, is_set_first):
    engine, variable = (
        lab.adopt(Engine(lab.folder, lab.models("attention"), snapshots=lab.snapshots)),
        "LLAMA_ARG_ROPE_FREQ_BASE",
    )
    engine.env |= {variable: "11000"} if is_set_first else {}
    proxy = lab.before([engine.start()], **QUIET)
    agent = saved_agent(proxy)
    if not engine.env.pop(variable, None):
        engine.env[variable] = "11000"
    restart(proxy, engine)
    assert agent.turn(proxy).cache == "cold"


def test_an_override_of_the_metadata_is_another_model(lab):
    engine = lab.engine("sliding")
    proxy = lab.before([engine], **QUIET)
    agent = saved_agent(proxy)
    engine.args += ["--override-kv", "gemma3.attention.sliding_window=int:512"]
    restart(proxy, engine)
    assert not resumes(proxy, agent, lab.engine(copy(lab, "wide.gguf", widen_window)))


def test_a_relative_path_is_read_from_the_engines_own_folder(lab, monkeypatch):
    engine = lab.adopt(Engine(lab.folder, copy(lab, "model.gguf").name, snapshots=lab.snapshots))
    with monkeypatch.context() as patch:
        patch.chdir(lab.folder)
        engine.start()
    proxy = lab.before([engine], **QUIET)
    agent = saved_agent(proxy)
    monkeypatch.chdir(lab.folder)
    restart(proxy, engine)
    assert resumes(proxy, agent, lab.engine("sliding"))
