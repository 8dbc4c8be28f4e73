"""`warmline import` turns a llama-swap config into one that runs its models as they ran."""

import json
import shlex
import subprocess
import sys
import textwrap

import pytest
import yaml

from tests.helpers import cli, web
from tests.helpers.lab import ENGINE, WARMLINE, Proxy
from tests.helpers.launching import engines_of, loaded

SERVER = "llama-server --port ${PORT}"


class Imported:
    def __init__(self, folder, source):
        file = folder / "swap.yaml"
        file.write_bytes(source if isinstance(source, bytes) else textwrap.dedent(source).encode())
        done = subprocess.run([WARMLINE, "import", file], capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stderr
        self.text, self.notes = done.stdout, done.stderr
        self.config = yaml.safe_load(self.text)
        self.models = {model["name"]: model for model in self.config["models"]}

    def launch(self, name="m"):
        return self.models[name]["launch"]

    def serve(self, lab, env=None):
        proxy = lab.adopt(Proxy(lab.folder, "imported", {}))
        (lab.folder / "warmline.yaml").write_text(self.text)
        assert "is valid" in cli.run("check", lab.folder / "warmline.yaml", **(env or {}))
        places = ["--listen", 0, "--admin-listen", 0]
        return proxy.start(True, [WARMLINE, "serve", "--config", lab.folder / "warmline.yaml", *places], env)


@pytest.fixture
def imported(tmp_path):
    return lambda source: Imported(tmp_path, json.dumps(source) if isinstance(source, dict) else source)


def engines(*names, **more):
    return {name: {"cmd": f"{SERVER} -m /{name}.gguf"} | more.get(name, {}) for name in names}


def hello(model):
    return {"model": model, "max_tokens": 1, "messages": [{"role": "user", "content": "Hello"}]}


def test_imported_models_get_their_flags_and_swap(lab, imported):
    result = imported(f"""
        macros:
          server: |
            {ENGINE} --port ${{PORT}} --host 0.0.0.0
            --threads 1 --no-warmup
          size: 4096
        models:
          a:
            macros: {{size: 2048}}
            aliases: [gpt-4o]
            cmd: |
              # ${{server}} is explained here
              ${{server}} \\
                -m "${{env.MODEL_FILE}}" -c ${{size}} -np 2
                # --temp 2
                --chat-template-kwargs '{{"note": "it'"'"'s #1"}}'
          b:
            cmd: ${{server}} --model=${{env.MODEL_FILE}} --ctx-size ${{size}} --alias ${{MODEL_ID}}-x
        """)
    assert result.config["x-server"] == ["--threads 1", "--no-warmup"] and result.text.count("*server") == 2
    proxy = result.serve(lab, {"MODEL_FILE": str(lab.models("attention"))})

    proxy.chat(hello("gpt-4o")).ok()
    (words,) = engines_of(proxy).values()
    assert words[words.index("--chat-template-kwargs") + 1] == '{"note": "it\'s #1"}'
    assert "--no-warmup" in words and "--temp" not in words and "0.0.0.0" not in words
    assert proxy.admin("/api/models/a").json()["context"] == 1024
    proxy.chat(hello("b")).ok()
    (words,) = engines_of(proxy).values()
    assert loaded(proxy) == {"b"} and "b-x" in words
    assert proxy.admin("/api/models/b").json()["context"] == 4096


def test_another_server_gets_its_words_its_port_and_its_stop_command(lab, imported):
    (lab.folder / "server.py").write_text(
        "import json, os, sys\n"
        "from tests.helpers.stand_in import StandIn\n"
        "open(sys.argv[1], 'w').write(json.dumps([*sys.argv[2:], os.environ['PORT']]))\n"
        "StandIn(port=int(os.environ['PORT']))\n"
        "__import__('threading').Event().wait()\n"
    )
    words, stopped = lab.folder / "words.json", lab.folder / "stopped m"
    model = {
        "cmd": f"{sys.executable} {lab.folder}/server.py {words} 'a b' \"\" c\\;d '${{X:-1}}' '#' > 'x\n  y' 8999x",
        "env": ["PORT=8999", f"PYTHONPATH={':'.join(sys.path)}"],
        "proxy": "http://127.0.0.1:8999",
        "cmdStop": f"touch '{lab.folder}/stopped ${{MODEL_ID}}'",
    }
    proxy = imported({"models": {"m": model}}).serve(lab)
    proxy.chat(hello("m")).ok()
    *given, port = json.loads(words.read_text())
    assert given == ["a b", "", "c;d", "${X:-1}", "#", ">", "x\n  y", "8999x"] and port != "8999"
    cli.tell(proxy, "models", "unload", "m")
    web.until(stopped.exists, "the stop command")


@pytest.mark.parametrize("stop", ["kill ${PID}", 'sh -c "kill ${PID}"'])
def test_a_stop_command_gets_the_process_id_even_within_quotes(imported, stop):
    model = {"cmd": "sh -c 'echo up; exec sleep 60' ${PORT}", "cmdStop": stop}
    words = shlex.split(imported({"models": {"m": model}}).launch()["command"])
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as shell:
        assert shell.stdout.readline() == "up\n"
        shell.terminate()
        assert "kill" not in shell.communicate(timeout=30)[1]


@pytest.mark.parametrize(
    ("model", "launch"),
    [
        ({"cmd": f"{SERVER} -hf a/b:Q8_0 -hfd a/c -c 0"}, {"model": "hf:a/b:Q8_0", "draft": "hf:a/c", "context": 0}),
        ({"cmd": f"{SERVER} -m /m --mmproj /p -c 8192 -np 4 -kvu"}, {"projector": "/p", "context": "8k", "slots": 1}),
        ({"cmd": f"{SERVER} -m /m -c ${{env.N}} --seed -1"}, {"args": ["llama-server", "-c ${N}", "--seed -1"]}),
        ({"cmd": f"env A=1 {SERVER} -m /m", "env": ["B=on"]}, {"env": {"A": "1", "B": "on"}}),
        (
            {"cmd": f"{SERVER} -c 512", "env": ["LLAMA_ARG_MODEL=/m", "LLAMA_ARG_CTX_SIZE=9", "LLAMA_ARG_JINJA=1"]},
            {"model": "/m", "context": 512, "args": ["--jinja"]},
        ),
        ({"cmd": f"{SERVER} -m /m", "ttl": 90}, {"idle_unload": "90s"}),
        ({"cmd": r"C:\llama\llama-server.exe --port ${PORT} -m D:\new\m.gguf"}, {"model": "D:/new/m.gguf"}),
        ({"cmd": f"{SERVER} --models-dir /all"}, {"command": f"{SERVER} --models-dir /all"}),
        ({"cmd": f"/ik_llama.cpp/{SERVER} -m /m"}, {"command": f"/ik_llama.cpp/{SERVER} -m /m"}),
        (
            {"cmd": "docker run -p 80:80 image --port 80", "proxy": "http://localhost:80", "unloadTimeout": 30},
            {"command": "docker run -p ${PORT}:80 image --port 80", "stop_timeout": "30s"},
        ),
        ({"cmd": "vllm serve m --port ${PORT}", "unloadTimeout": "5m"}, {"stop_timeout": "5m"}),
        (
            {"cmd": "vllm serve m --port 8000 --max-model-len 8000", "proxy": "http://127.0.0.1:8000/"},
            {"command": "vllm serve m --port ${PORT} --max-model-len 8000"},
        ),
    ],
)
def test_a_command_goes_to_the_keys_that_own_it(imported, model, launch):
    assert launch.items() <= imported({"models": {"m": model}}).launch().items()


def test_what_is_not_carried_over_is_named_and_no_key_is_shown(imported):
    models = engines("m", m={"unlisted": True, "aliases": ["far"], "env": ["LLAMA_API_KEY=sesame"]})
    models["m"]["cmd"] += " --api-key sesame --sleep-idle-seconds 5 --temp ${typo}"
    models |= {"far": {"cmd": "sleep infinity", "proxy": "http://gpu:8000", "useModelName": "big"}}
    models |= {"lost": {"cmd": "server"}, "bad": {"cmd": f"{SERVER} -m /m -np 999"}}
    result = imported({"models": models, "logLevel": "debug", "profiles": {"p": {"pins": {"x": "m"}}}})
    assert result.launch() == {"model": "/m.gguf", "args": ["--temp ${typo}"]}
    assert result.models["far"]["workers"] == [{"url": "http://gpu:8000", "model": "big"}]
    assert set(result.models) == {"m", "far"} and "sesame" not in result.text + result.notes
    comments = " ".join(line.strip(" #") for line in result.text.splitlines() if line.strip().startswith("#"))
    for named in ("--api-key", "--sleep-idle-seconds", "LLAMA_API_KEY", "${typo}", "unlisted", "logLevel", "profiles"):
        assert named in result.notes and named in comments
    for named in ("model lost is left out", "model bad is left out: launch.slots", "name far", "neither starts"):
        assert named in result.notes and named in comments


def test_the_hubs_token_stays_off_the_engines_command_line(imported):
    source = {"macros": {"s": f"{SERVER} --hf-token sesame --jinja"}, "models": {"m": {"cmd": "${s} -hf a/b"}}}
    result = imported(source)
    assert result.config["x-s"] == ["--jinja"] and "sesame" not in result.text + result.notes
    assert "--hf-token is left out" in result.notes and "set HF_TOKEN" in result.notes


def test_filters_become_fields_and_presets(imported):
    result = imported(f"""
        macros: {{warm: 0.7, code: "007"}}
        models:
          m:
            cmd: {SERVER} -m /m
            aliases: [plain]
            filters:
              strip_params: model, top_k, min_p
              setParams:
                temperature: "${{warm}}"
                user: ${{code}}
                min_p?: 0.1
                max_tokens?: 99
                stop.0: x
              setParamsByID:
                ${{MODEL_ID}}: {{chat_template_kwargs: {{a: true, b: 1}}}}
                ${{MODEL_ID}}:fast: {{chat_template_kwargs: {{a: false}}, top_k: 5, "temperature?": 2}}
                ${{MODEL_ID}}:deep: {{chat_template_kwargs.a: true, chat_template_kwargs.b: 2}}
        """)
    model = result.models["m"]
    kwargs = "chat_template_kwargs"
    assert model["set"] == {"top_k": None, "temperature": 0.7, "user": "007", "min_p": 0.1, kwargs: {"a": True, "b": 1}}
    assert model["default"] == {"max_tokens": 99}
    assert model["presets"] == {
        "m:fast": {"set": {kwargs: {"a": False, "b": None}, "top_k": 5}},
        "m:deep": {"set": {kwargs: {"b": 2}}},
    }
    assert model["aliases"] == ["plain"] and "Requests for plain now get" in result.notes
    assert "stop.0 is left out" in result.notes


def test_a_preset_holds_all_of_an_object_that_does_not_merge(imported):
    own = {"thinking": {"type": "enabled", "budget_tokens": 1024}, "tool_choice": {"type": "tool", "name": "a"}}
    deep = {"thinking": {"type": "enabled", "budget_tokens": 8192}}
    off = {"thinking": {"type": "disabled"}}
    filters = {"setParams": own, "setParamsByID": {"m:deep": deep, "m:off": off}}
    model = imported({"models": engines("m", m={"filters": filters, "aliases": ["same"]})}).models["m"]
    assert model["presets"] == {"m:deep": {"set": deep}, "m:off": {"set": off}}
    assert (model["set"], model["aliases"]) == (own, ["same"])


@pytest.mark.parametrize("is_routed", [False, True])
def test_groups_keep_their_places(imported, is_routed):
    groups = {
        "big": {"members": ["a", "b"]},
        "pair": {"swap": False, "exclusive": False, "members": ["c", "d", "gone"]},
        "always": {"swap": False, "exclusive": False, "persistent": True, "members": ["e", "f"]},
    }
    rules = {"routing": {"router": {"settings": {"groups": groups}}}} if is_routed else {"groups": groups}
    rules |= {"globalTTL": 600, "healthCheckTimeout": 3600, "hooks": {"on_startup": {"preload": ["a", "e"]}}}
    result = imported({"models": engines(*"abcdefg", e={"ttl": 0}, g={"ttl": 0})} | rules)
    places = {"pair": {"max_models": 2}, "always": {"max_models": 2}}
    assert result.config["loading"] == {"max_models": 1, "idle_unload": "10m", "timeout": "1h", "groups": places}
    assert [result.launch(name).get("group") for name in "abcdefg"] == [
        None,
        None,
        *["pair"] * 2,
        *["always"] * 2,
        None,
    ]
    assert [name for name in "abcdefg" if result.launch(name).get("keep_loaded")] == ["e"]
    assert result.launch("g")["idle_unload"] == 0
    assert "a: It is not preloaded" in result.notes and "f: It is no longer persistent" in result.notes


def test_models_that_a_matrix_runs_together_go_to_different_groups(imported):
    matrix = {"vars": {"v": "voice"}, "sets": {"all": "+chat & v & rank", "chat": "(a | b)"}}
    result = imported({"models": engines("voice", "a", "b", "rank", "huge"), "matrix": matrix})
    groups = {name: result.launch(name).get("group") for name in result.models}
    assert groups == {"voice": "voice", "a": None, "b": None, "rank": "rank", "huge": None}


def test_keys_peers_and_selectors_are_carried_over(imported):
    peer = {"proxy": "http://box:8080", "apiKey": "${env.BOX}", "models": ["m", "x"], "filters": {"stripParams": "n"}}
    selectors = {"best": {"strategy": "pin", "targets": ["x", "m"]}}
    source = {"models": engines("m"), "peers": {"box": peer}, "selectors": selectors, "apiKeys": ["123", "${env.KEY}"]}
    result = imported(source)
    assert result.config["tenants"] == [{"name": "local", "api_keys": ["123", "${KEY}"]}]
    workers = [{"url": "http://box:8080", "api_key": "${BOX}", "model": "x"}]
    assert result.models["box/x"] == {"name": "box/x", "workers": workers, "aliases": ["x", "best"], "set": {"n": None}}
    assert "aliases" not in result.models["box/m"]


@pytest.mark.parametrize(("ttl", "idle"), [(300, "5m"), ("5m", "5m"), (1.5, "1.5s")])
def test_an_idle_time_is_in_seconds_unless_it_has_a_unit(imported, ttl, idle):
    assert imported({"models": {"m": {"cmd": f"{SERVER} -m m.gguf", "ttl": ttl}}}).launch()["idle_unload"] == idle


def test_names_stay_text(imported):
    names = ["1.0", "no", "a: b #c", "*x", 'it\'s "so"', "模型", "[x]", "- y", "~"]
    models = {name: {"cmd": f"{SERVER} -m /m", "name": "a\nlisten: 0.0.0.0:80 \x1b[2J"} for name in names}
    result = imported({"models": models})
    assert list(result.models) == names and "listen" not in result.config and "\x1b" not in result.text + result.notes


def test_a_file_from_any_editor_gives_the_same_config(imported):
    text = f"x: &x {{ttl: 5}}\nmodels:\n  m:\n    <<: *x\n    cmd: |\n      {SERVER} \\\n      # no\n      -m /é.gguf\n"
    plain = imported(text)
    assert plain.launch() == {"model": "/é.gguf", "idle_unload": "5s"}
    for encoding in ("utf-8-sig", "utf-16"):
        assert imported(text.replace("\n", "\r\n").encode(encoding)).text == plain.text


DOUBLING = {f"m{i + 1}": f"${{m{i}}}${{m{i}}}" for i in range(30)} | {"m0": "x" * 100_000}


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("models: [{name: m}]", "no llama-swap config"),
        ("", "no llama-swap config"),
        ("models:\n  m: {cmd: [}", ":2: invalid YAML"),
        ("models: &m {m: *m}", "nested too deep"),
        ("models: {m: {cmd: a}, m: {cmd: b}}", "duplicate key 'm'"),
        ("models: {m: {cmd: server}}", "no model is left"),
        ("{macros: {a: '${b}', b: '${a}'}, models: {m: {cmd: '${a}'}}}", "holds itself"),
        (json.dumps({"macros": DOUBLING, "models": {"m": {"cmd": "${m30}"}}}), "too much text"),
        (json.dumps({"models": engines("m"), "matrix": {"sets": {"s": "m & +s"}}}), "matrix is malformed"),
    ],
    ids=range(9),
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, source, cause):
    (tmp_path / "swap.yaml").write_text(source)
    assert cause in cli.run("import", tmp_path / "swap.yaml", status=2)
