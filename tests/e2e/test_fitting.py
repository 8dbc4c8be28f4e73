"""The context, the slots and the cards that a launched model gets."""

import pytest

from tests.helpers import cli
from tests.helpers.agent import Agent
from tests.helpers.edge import ask
from tests.helpers.gpu_engine import GpuEngine
from tests.helpers.launching import EXACT, checked_turn, engines_of, is_warm, launched, launching, loaded, serving
from tests.models import encoder

GIB = 1024


def on_gpus(lab, gpu, others=(), **launch):
    model = {"name": "m", "launch": {"model": lab.models("attention"), "args": EXACT} | launch}
    return launching(lab, [model, *others], engine={"binary": gpu.binary}, loading={"max_models": 1})


def context_of(proxy, name="m"):
    return proxy.request(f"/v1/models/{name}").ok().json()["max_model_len"]


def test_the_context_fits_the_card_by_a_measure_that_is_taken_once(lab):
    gpu = GpuEngine(lab.folder, [12 * GIB], weights=5 * GIB)
    proxy = on_gpus(lab, gpu)
    proxy.chat(ask()).ok()
    assert gpu.starts()[3:] == [(1, 49152, "CUDA0")] and context_of(proxy) == 49152
    assert "with 1 slot of 49152 tokens on CUDA0" in proxy.log and "DOES NOT FIT" not in proxy.log
    proxy.restart()
    assert context_of(proxy) == 49152 and loaded(proxy) == set()
    proxy.chat(ask()).ok()
    assert gpu.starts()[4:] == [(1, 49152, "CUDA0")]


def test_a_model_too_large_for_one_card_gets_two(lab):
    gpu = GpuEngine(lab.folder, [24 * GIB] * 3, weights=35 * GIB)
    proxy = on_gpus(lab, gpu)
    proxy.chat(ask()).ok()
    slots, context, devices = gpu.starts()[-1]
    assert (slots, devices) == (2, "CUDA0,CUDA1") and 35 * GIB + slots * context // 8 <= 46 * GIB
    assert cli.ask(proxy, "models", "ls")["models"][0]["devices"] == ["CUDA0", "CUDA1"]


def test_memory_that_another_program_took_shortens_the_context_and_costs_no_cache(lab, reference):
    gpu = GpuEngine(lab.folder, [12 * GIB], weights=5 * GIB)
    proxy, agent = on_gpus(lab, gpu), Agent("shortened")
    checked_turn(proxy, agent, "m", reference("attention"))
    cli.tell(proxy, "models", "unload", "m")
    gpu.set_free([10 * GIB])
    assert is_warm(checked_turn(proxy, agent, "m", reference("attention")))
    assert gpu.starts()[-1] == (1, 32768, "CUDA0") and context_of(proxy) == 32768 and "DOES NOT FIT" not in proxy.log


def test_a_size_that_the_user_set_stays_and_its_spill_is_told(lab):
    gpu = GpuEngine(lab.folder, [12 * GIB], weights=5 * GIB)
    proxy = on_gpus(lab, gpu, slots=2, context="32k")
    proxy.chat(ask()).ok()
    assert gpu.starts()[-1] == (2, 32768, "CUDA0") and "DOES NOT FIT THE GPU by 2048 MiB" in proxy.log
    assert cli.ask(proxy, "models", "ls")["models"][0]["spilled_bytes"] == 2 << 30


def test_a_model_that_is_pinned_to_a_card_is_sized_for_that_card(lab):
    gpu = GpuEngine(lab.folder, [12 * GIB] * 2, weights=5 * GIB)
    other = launched("other", lab.models("attention"), group="helpers")
    other["launch"]["args"] = ["--device", "CUDA0"]
    on_gpus(lab, gpu, [other], args=["--device", "CUDA1"]).chat(ask(model="m")).ok()
    assert gpu.starts()[3:] == [(1, 49152, "CUDA1")]


def test_an_engine_that_the_user_silenced_is_measured_all_the_same(lab):
    gpu = GpuEngine(lab.folder, [12 * GIB], weights=5 * GIB)
    on_gpus(lab, gpu, args=["--log-disable", "-lv", "1"]).chat(ask()).ok()
    assert gpu.starts()[3:] == [(1, 49152, "CUDA0")]


def test_no_measure_is_taken_at_less_than_one_batch(lab):
    gpu = GpuEngine(lab.folder, [12 * GIB], weights=GIB)
    on_gpus(lab, gpu, context=2048, args=["-ub", "2048"]).chat(ask()).ok()
    assert min(context for _, context, _ in gpu.starts()) == 2048


def test_a_context_that_has_grown_goes_back_when_nothing_fits_any_more(lab):
    gpu = GpuEngine(lab.folder, [12 * GIB], weights=5 * GIB)
    proxy = on_gpus(lab, gpu)
    proxy.chat(ask()).ok()
    cli.tell(proxy, "models", "unload", "m")
    gpu.set_free([4 * GIB])
    proxy.chat(ask()).ok()
    assert gpu.starts()[-1] == (1, 32768, "CUDA0") and "DOES NOT FIT" in proxy.log


def test_no_kv_is_allocated_past_the_trained_context(lab):
    proxy = launching(lab, [launched("m", lab.models("attention"), context="1024k")])
    (words,) = engines_of(proxy).values()
    assert words[words.index("-c") + 1] == str(1 << 18)


@pytest.mark.parametrize(
    ("flags", "slots", "context"),
    [("-c 0", 1, 1 << 18), ("--ctx_size 8192 -np 2", 2, 4096), ("-c 8192 -np 4 -kvu", 1, 8192)],
)
def test_the_engines_flags_mean_what_they_do_in_a_terminal(lab, flags, slots, context):
    proxy = serving(lab, "--name", "m", engine_flags=["-m", lab.models("attention"), "--temp", 0.25, *flags.split()])
    (words,) = engines_of(proxy).values()
    assert (words[words.index("-np") + 1], context_of(proxy)) == (str(slots), context) and "0.25" in words


def test_two_flags_that_disagree_on_the_context_are_refused(tmp_path):
    flags = ["--model", tmp_path / "m.gguf", "--context", "8k", "--", "-c", "4096"]
    assert "give either --slots and --context" in cli.run("serve", *flags, status=2)


def test_helpers_leave_the_chat_model_loaded_and_have_their_own_idle_time(lab):
    encoder.write(lab.folder / "e.gguf")
    encoder.write(lab.folder / "r.gguf", reranks=True)
    models = [launched("m", lab.models("attention")), launched("e", lab.folder / "e.gguf")]
    models += [launched("r", lab.folder / "r.gguf", idle_unload="100ms")]
    models += [launched(name, lab.models("attention"), group="small") for name in "xy"]
    proxy = launching(lab, models, loading={"max_models": 1, "groups": {"small": {}}})
    proxy.chat(ask(model="m")).ok()
    proxy.request("/v1/embeddings", {"model": "e", "input": "a"}).ok()
    proxy.request("/v1/rerank", {"model": "r", "query": "a", "documents": ["a b"]}).ok()
    for name in "xy":
        proxy.chat(ask(model=name)).ok()
    proxy.wait_for(lambda: "r" not in loaded(proxy), "the idle reranker to go")
    assert loaded(proxy) == {"m", "e", "y"} and proxy.metric("model_loads_total") == 5


def test_folders_in_the_config_are_served_with_their_settings(lab):
    for name in ("near/a", "near/own", "far/b"):
        (lab.folder / name).parent.mkdir(exist_ok=True)
        (lab.folder / f"{name}.gguf").write_bytes(lab.models("attention").read_bytes())
    near = {"folder": "near", "launch": {"context": "2k"}, "presets": {":brief": {"cap": {"max_tokens": 2}}}}
    models = [near, {"folder": "far", "launch": {"context": "4k"}}, {"folder": "unplugged"}]
    proxy = launching(lab, [*models, launched("mine", "near/own.gguf")], default_model="b")
    listed = {model["id"]: model["max_model_len"] for model in proxy.request("/v1/models").json()["data"]}
    assert listed == {"a": 2048, "a:brief": 2048, "b": 4096, "mine": 8192} and engines_of(proxy) == {}
    assert proxy.chat(ask(model="a:brief")).ok().json()["usage"]["completion_tokens"] == 2
    assert "is valid" in cli.run("check", proxy.file)
    proxy.file.write_text(proxy.file.read_text().replace('"b"', '"absent"'))
    assert "default_model: is not the name" in cli.run("check", proxy.file, status=2)


def test_serve_and_check_point_a_llama_swap_config_to_import(tmp_path):
    file = tmp_path / "config.yaml"
    file.write_text("models:\n  m:\n    cmd: llama-server --port ${PORT} -m m.gguf\n")
    for command in ("serve", "check"):
        assert f"warmline import {file} >" in cli.run(command, "--config", file, status=2)
