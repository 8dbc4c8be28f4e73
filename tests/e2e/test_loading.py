"""Models that load on demand, on real engines."""

import json
import os
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.helpers import cli, web
from tests.helpers.agent import Agent
from tests.helpers.edge import CHAT, ask, code, reload
from tests.helpers.lab import ENGINE, ROOT
from tests.helpers.launching import checked_turn, engines_of, is_warm, launched, launching, loaded, serving, states
from tests.models import encoder, projector

ENDLESS = {"prompt": "Go", "stream": True, "logit_bias": [["a", 1000]], "max_tokens": 8000}


def several(lab, names, **launch):
    return [launched(name, lab.models("attention", seed=seed), **launch) for seed, name in enumerate(names)]


def use(proxy, *names):
    for name in names:
        proxy.chat(ask(model=name)).ok()


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o700)
    return path


def test_conversations_stay_warm_and_right_across_swaps_and_a_restart(lab, reference):
    files = {"a": lab.models("hybrid"), "b": lab.models("attention", seed=1), "c": lab.models("sliding", seed=2)}
    proxy = launching(lab, [launched(name, file) for name, file in files.items()], loading={"max_models": 1})
    assert set(states(proxy).values()) == {"unloaded"} and engines_of(proxy) == {}
    agents = {name: Agent(name) for name in files}
    for round_ in range(4):
        if round_ == 3:
            proxy.restart()
        for name, agent in agents.items():
            turn = checked_turn(proxy, agent, name, reference(files[name]))
            assert turn.answer.json()["model"] == name
            assert round_ == 0 or (is_warm(turn) and turn.cache == "snapshot"), (name, round_, turn.waited_for)
            assert len(engines_of(proxy)) == 1


def test_a_model_is_probed_again_only_when_its_file_has_changed(lab):
    file = lab.folder / "a.gguf"
    shutil.copy(lab.models("attention"), file)
    proxy = launching(lab, [launched("a", file)], loading={}, handover={"prefill": False})
    log = proxy.data_dir / "logs" / "a-0.log"

    def probes_in_a_load():
        log.unlink(missing_ok=True)
        cli.tell(proxy, "models", "load", "a")
        text = log.read_text(errors="replace")
        cli.tell(proxy, "models", "unload", "a")
        return "launch_slot_" in text

    assert [probes_in_a_load(), probes_in_a_load()] == [True, False]
    agent = Agent("swapped")
    agent.turn(proxy, model="a")
    cli.tell(proxy, "models", "unload", "a")
    before = file.stat()
    shutil.copy(lab.models("attention", seed=5), file)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.stat().st_size == before.st_size and probes_in_a_load()
    assert agent.turn(proxy, model="a").cached == 0


def test_the_least_recently_used_model_makes_room_and_a_kept_one_never_does(lab):
    models = several(lab, "abck")
    models[3]["launch"]["keep_loaded"] = True
    proxy = launching(lab, models, loading={"max_models": 3})
    assert loaded(proxy) == {"k"}
    use(proxy, "a", "b", "a", "c")
    assert loaded(proxy) == {"a", "c", "k"}
    proxy.config["loading"]["idle_unload"] = "100ms"
    reload(proxy)
    proxy.wait_for(lambda: len(engines_of(proxy)) == 1, "the idle models to go")
    assert loaded(proxy) == {"k"} and proxy.admin("/readyz").status == 200


def test_models_go_to_the_device_that_has_room(lab):
    devices = "Available devices:\\n  CUDA0: L4 (9000 MiB, 8000 MiB free)\\n  CUDA1: L4 (9000 MiB, 8000 MiB free)\\n"
    run = f'[ "$1" = --list-devices ] && printf "{devices}" && exit\n'
    run += f'for word; do shift; case $word in CUDA?) echo "$NAME $word" >> {lab.folder}/used; word=none;; esac\n'
    run += f'set -- "$@" "$word"; done; exec {ENGINE} "$@"'
    models = several(lab, "abc", memory="5GiB", binary=script(lab.folder / "two-gpus", run))
    for model in models:
        model["launch"]["env"] = {"NAME": model["name"]}
    proxy = launching(lab, models, loading={})
    use(proxy, "a", "b", "a", "c")
    assert loaded(proxy) == {"a", "c"}
    assert (lab.folder / "used").read_text().splitlines() == ["a CUDA0", "b CUDA1", "c CUDA1"]


def test_a_swap_waits_for_the_turn_under_way_and_its_own_stream_is_kept_alive(lab):
    proxy = launching(lab, several(lab, "ab"), loading={"max_models": 1}, timeouts={"stream_silence": "50ms"})
    first = web.begin(proxy.port, "/v1/completions", ENDLESS | {"model": "a"})
    stream = first.getresponse()
    next(line for line in stream if line.startswith(b"data:"))
    (engine,) = engines_of(proxy)
    os.kill(engine, signal.SIGSTOP)
    waiting = web.begin(proxy.port, CHAT, ask(model="b", stream=True)).getresponse()
    assert waiting.readline() == b": keep-alive\n" and list(engines_of(proxy)) == [engine]
    os.kill(engine, signal.SIGCONT)
    assert b'"finish_reason":"length"' in stream.read()
    assert waiting.read().endswith(b"data: [DONE]\n\n") and loaded(proxy) == {"b"}


def test_two_busy_clients_share_few_swaps_and_neither_starves(lab):
    proxy = launching(lab, several(lab, "ab"), loading={"max_models": 1, "max_wait": "1s"})
    turns = {"a": 0, "b": 0}

    def converse(name):
        while proxy.metric("model_loads_total") < 4 or min(turns.values()) < 10:
            use(proxy, name)
            turns[name] += 1

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(converse, "ab"))
    assert sum(turns.values()) >= 3 * proxy.metric("model_loads_total")


@pytest.mark.parametrize("loading", [None, {"max_models": 1}])
def test_a_model_that_cannot_load_tells_why_and_harms_no_other(lab, loading):
    models = several(lab, ["good", "bad"])
    models[1]["launch"]["args"] = "--tempurature 0.5"
    proxy = launching(lab, models, ready=False, loading=loading)
    refusal = proxy.chat(ask(model="bad"))
    assert code(refusal) == (503, "model_load_failed") and "invalid argument: --tempurature" in refusal.text
    use(proxy, "good")
    assert [proxy.admin(f"/readyz?{query}").status for query in ("model=good", "any=true", "model=x")] == [
        200,
        200,
        404,
    ]
    assert "--tempurature" in cli.tell(proxy, "models", "ls") and "--tempurature" in cli.tell(proxy, "logs", "bad")
    assert "--tempurature" in cli.tell(proxy, "models", "load", "bad", status=1)
    assert proxy.admin("/readyz").status == 503
    models[1]["launch"]["args"] = "--temp 0.5"
    reload(proxy)
    use(proxy, "bad")


def test_a_server_whose_only_model_cannot_start_ends_with_the_cause(lab):
    file = lab.folder / "c.yaml"
    config = {"listen": 0, "admin_listen": 0, "engine": {"binary": ENGINE}, "models": several(lab, "m", args="--x")}
    file.write_text(json.dumps(config, default=str))
    assert "warmline: the model 'm' failed to load" in cli.run("serve", "--config", file, status=1)


def test_an_engine_that_never_comes_up_gives_its_place_back(lab):
    hanging = {"name": "hangs", "launch": {"command": [script(lab.folder / "hang", "exec sleep 600"), "{port}"]}}
    proxy = launching(lab, [hanging, *several(lab, "a")], loading={"max_models": 1, "timeout": "200ms"})
    assert "loading.timeout" in proxy.chat(ask(model="hangs")).text
    proxy.config["loading"]["timeout"] = "1m"
    reload(proxy)
    use(proxy, "a")


def test_a_request_waits_for_a_killed_engine_to_come_back(lab):
    proxy = launching(lab, several(lab, "m"))
    (engine,) = engines_of(proxy)
    os.kill(engine, signal.SIGKILL)
    use(proxy, "m", "m")


def test_a_reload_adds_changes_and_removes_models_and_costs_no_cache(lab, reference):
    stays, changes, goes, comes = several(lab, ["stays", "changes", "goes", "comes"])
    proxy, agent = launching(lab, [stays, changes, goes]), Agent("kept")
    checked_turn(proxy, agent, "stays", reference(stays["launch"]["model"]))
    stream = web.begin(proxy.port, "/v1/completions", ENDLESS | {"model": "goes", "max_tokens": 2000}).getresponse()
    changes["launch"]["context"] = 4096
    proxy.file.write_text(json.dumps(proxy.config | {"models": [comes, stays, changes]}, default=str))
    assert cli.ask(proxy, "reload") == {
        "applied": ["adding the model comes", "removing the model goes", "models[2].launch.context"],
        "need_restart": [],
    }
    assert code(proxy.chat(ask(model="goes"))) == (404, "model_not_found")
    assert stream.read().endswith(b"data: [DONE]\n\n")
    use(proxy, "comes", "changes")
    assert proxy.request("/v1/models/changes").json()["max_model_len"] == 4096
    assert checked_turn(proxy, agent, "stays", reference(stays["launch"]["model"])).cache == "live"
    proxy.wait_for(lambda: "model goes has left" in proxy.log, "the removal")
    assert len(engines_of(proxy)) == 3

    proxy.file.write_text(json.dumps(proxy.config | {"models": [launched("m", "absent.gguf")]}, default=str))
    assert "absent.gguf" in cli.tell(proxy, "reload", status=1) and len(loaded(proxy)) == 3


def test_a_command_supervises_another_engine_whose_replies_carry_the_models_name(lab):
    serve = (
        "import sys, time; from tests.helpers.stand_in import StandIn; StandIn(port=int(sys.argv[1])); time.sleep(600)"
    )
    command = f"PYTHONPATH={ROOT} {sys.executable} \\\n  -c '{serve}' ${{PORT}} --port"
    proxy = launching(
        lab, [{"name": "own", "launch": {"command": command}}, *several(lab, "a")], loading={"max_models": 1}
    )
    assert proxy.chat(ask(model="own")).ok().json()["model"] == "own"
    assert {event["model"] for event in proxy.chat(ask(model="own", stream=True)).events()} == {"own"}
    use(proxy, "a")
    assert len(engines_of(proxy)) == 1 and loaded(proxy) == {"a"}


def test_a_pasted_command_line_is_enough(lab):
    line = f"llama-server -m {lab.models('attention')} \\\n  --port 8080 -c 4096 --chat-template-kwargs '{{\"a\": 1}}'"
    proxy = launching(lab, [{"name": "m", "launch": {"args": line}}])
    (words,) = engines_of(proxy).values()
    assert '{"a": 1}' in words and "8080" not in words
    assert proxy.request("/v1/models/m").json()["max_model_len"] == 4096


def test_a_folder_of_models_is_served_each_as_what_it_is(lab):
    folder = lab.folder / "models"
    (folder / "maker").mkdir(parents=True)
    for name in ("talker", "seer-Q8_0", "maker/other"):
        shutil.copy(lab.models("attention"), folder / f"{name}.gguf")
    projector.write(folder / "mmproj-seer-f16.gguf", lab.models("attention"))
    encoder.write(folder / "one.gguf")
    encoder.write(folder / "two.gguf", reranks=True)
    (folder / "broken.gguf").write_text("<html>")
    proxy = serving(lab, "--models-dir", folder, "--context", "4k")
    listed = {m["id"]: (m["kind"], m["max_model_len"]) for m in proxy.request("/v1/models").json()["data"]}
    chats = {"talker": ("chat", 4096), "other": ("chat", 4096), "seer-Q8_0": ("vision", 4096)}
    assert listed == chats | {"one": ("embedding", 2048), "two": ("reranking", 2048)}
    assert engines_of(proxy) == {} and "broken.gguf is not a GGUF file" in proxy.log

    proxy.chat(ask([projector.image(1)], model="seer-Q8_0")).ok()
    vectors = proxy.request("/v1/embeddings", {"model": "one", "input": ["a " * 1500, "b"]}).ok().json()
    assert [len(each["embedding"]) for each in vectors["data"]] == [encoder.WIDTH] * 2 and vectors["model"] == "one"
    ranks = proxy.request("/v1/rerank", {"model": "two", "query": "a", "documents": ["a b", "c"]}).ok().json()
    assert len(ranks["results"]) == 2
    shutil.copy(lab.models("attention"), folder / "new.gguf")
    assert "adding the model new" in cli.tell(proxy, "reload")
    use(proxy, "new", "other")


def test_the_engines_own_routes_pass_through_and_cost_no_conversation_its_slot(lab, reference):
    file = lab.models("attention", specials=("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"))
    tenants = [{"name": "t", "api_key": "k"}]
    proxy, direct = launching(lab, [launched("m", file, slots=2)], loading={}, tenants=tenants), reference(file)
    key, agent = {"Authorization": "Bearer k"}, Agent("kept")
    assert proxy.request("/health").json() == {"status": "ok"}
    infill = {"input_prefix": "def f(x):\n" * 30, "input_suffix": "\n", "n_predict": 5, "temperature": 0}
    bodies = {"/tokenize": {"content": "Hi"}, "/detokenize": {"tokens": [72, 105]}, "/infill": infill}
    assert [proxy.request(path, body).status for path, body in bodies.items()] == [401] * 3
    checked_turn(proxy, agent, "m", direct, key)
    for path in ("/tokenize", "/detokenize"):
        assert proxy.request(path, bodies[path], key).ok().json() == direct.request(path, bodies[path]).json()
    content = direct.request("/infill", infill).ok().json()["content"]
    assert proxy.request("/infill", infill, key).ok().json()["content"] == content
    stream = proxy.request("/infill", infill | {"stream": True}, key).ok()
    assert "".join(event["content"] for event in stream.events()) == content and "[DONE]" not in stream.text
    assert stream.events()[-1]["timings"]["prompt_n"] == 1
    assert proxy.request("/infill", {}, key).status == 400
    assert checked_turn(proxy, agent, "m", direct, key).cache == "live"


def test_check_reports_every_error_with_its_line(lab):
    (lab.folder / "page.gguf").write_text("<html>")
    file = lab.folder / "c.yaml"
    file.write_text(f"""engine: {{binary: {ENGINE}}}
banana: 1
models:
  - {{name: a, launch: {{model: absent.gguf}}}}
  - {{name: b, launch: {{model: .}}}}
  - {{name: c, launch: {{model: page.gguf, slot: 1}}}}
  - {{name: d, launch: {{model: {lab.models("attention")}, projector: eyes.gguf, args: --port 1}}}}
  - {{name: a, launch: {{command: "no-such-program {{port}}"}}}}
""")
    lines = [line.removeprefix(f"{file}:") for line in cli.run("check", file, status=2).splitlines()]
    causes = ["2: unknown key 'banana' (valid", "did you mean 'slots'?", "8: models[4].name: must be unique"]
    causes += ["4: models[0].launch.model: cannot read", "but a folder", "page.gguf is not a GGUF file"]
    causes += ["cannot read the projector", "must not hold --port", "no-such-program is neither"]
    assert [cause in line for cause, line in zip(causes, lines, strict=True)] == [True] * len(causes), lines


def test_an_engine_that_lists_no_gpu_on_a_host_that_has_one_is_warned_of(lab):
    tool = lab.folder / "nvidia-smi"
    tool.write_text("#!/bin/sh\necho 'GPU 0: NVIDIA L4'\n")
    tool.chmod(0o755)
    engine = lab.folder / "cpu-engine"
    engine.write_text(f'#!/bin/sh\n[ "$1" = --list-devices ] || exec "{ENGINE}" "$@"\n')
    engine.chmod(0o755)
    env = {"PATH": f"{lab.folder}:{os.environ['PATH']}"}
    proxy = serving(lab, "--model", lab.models("attention"), engine=engine, env=env)
    assert "RUNNING ON THE CPU" in proxy.log
