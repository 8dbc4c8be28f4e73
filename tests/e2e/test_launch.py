"""`warmline launch` with a fake agent. tests/agents/launch.py runs the real ones."""

import json
import os
import signal
import subprocess
import sys

import pytest

from tests.helpers import cli, web
from tests.helpers.engine_stand_ins import CONTEXT, Vllm
from tests.helpers.lab import ENGINE, WARMLINE
from tests.helpers.launching import launched

# It says what it was given, and then exits with the status that it reads.
FAKE_AGENT = f"""#!{sys.executable} -IS
import glob, json, os, signal, sys
signal.signal(signal.SIGINT, lambda *_: os.write(1, b'"interrupted"\\n'))
files = {{name: open(name).read() for name in glob.glob(os.environ["TMPDIR"] + "/*/*")}}
print(json.dumps({{"arguments": sys.argv[1:], "env": dict(os.environ), "files": files}}), flush=True)
sys.exit(int(sys.stdin.readline() or 0))
"""
AGENTS = ("claude", "codex", "opencode", "qwen", "aider")
LONG = {"max_tokens": 1, "messages": [{"role": "user", "content": "Count. " * 120}]}


class Launch:
    """It has a process group of its own, as a terminal's job does."""

    def __init__(self, desk, *arguments, **env):
        self.process = subprocess.Popen(
            [WARMLINE, "launch", *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            cwd=desk.folder,
            env=os.environ | desk.env | env,
            process_group=0,
        )

    def heard(self):
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return json.loads(line)

    def end(self, status=0):
        """Gives what warmline printed."""
        out, printed = self.process.communicate(f"{status}\n", timeout=120)
        assert (self.process.returncode, out) == (status, ""), printed
        return printed

    def kill(self):
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.communicate()


class Desk:
    """A user's machine, with the agents installed."""

    def __init__(self, lab):
        self.lab, self.folder = lab, lab.folder
        self.port, self.admin_port = web.unused_port(), web.unused_port()
        for made in ("bin", "tmp", "cache/engine/bin"):
            (self.folder / made).mkdir(parents=True)
        (self.folder / "cache/engine/bin/llama-server").symlink_to(ENGINE)
        for agent in AGENTS:
            (self.folder / "bin" / agent).write_text(FAKE_AGENT)
            (self.folder / "bin" / agent).chmod(0o755)
        places = {"TMPDIR": "tmp", "WARMLINE_CACHE": "cache", "XDG_STATE_HOME": "state"}
        self.env = {name: str(self.folder / place) for name, place in places.items()}
        self.env |= {"PATH": f"{self.folder}/bin:{os.environ['PATH']}", "WARMLINE_ADMIN": str(self.admin_port)}

    def config(self, *models, **more):
        config = {"listen": self.port, "admin_listen": self.admin_port, "models": models} | more
        (self.folder / "warmline.yaml").write_text(json.dumps(config, default=str))
        return ["--config", self.folder / "warmline.yaml"]

    def attached(self, name="m"):
        return {"name": name, "workers": [self.lab.adopt(Vllm()).url]}

    def launch(self, *arguments, **env):
        return self.lab.adopt(Launch(self, *arguments, **env))

    def refused(self, *arguments, status=1, **env):
        return cli.run("launch", *arguments, status=status, **(self.env | env))

    def ask(self, body):
        return web.request(self.port, "/v1/chat/completions", body).ok()

    def is_serving(self):
        try:
            return web.request(self.admin_port, "/healthz").status == 200
        except ConnectionError:
            return False


@pytest.fixture
def desk(lab):
    return Desk(lab)


def test_a_started_server_outlives_ctrl_c_and_keeps_the_conversation(desk):
    flags = ["--model", desk.lab.models("attention"), "--context", "2k", "--listen", desk.port]
    first = desk.launch("claude", *flags, "--", "-p", "[a,b]", "--", "status", "")
    given = first.heard()
    assert given["arguments"][-5:] == ["-p", "[a,b]", "--", "status", ""]
    assert given["env"]["ANTHROPIC_BASE_URL"] == f"http://127.0.0.1:{desk.port}"
    assert (given["env"]["ANTHROPIC_MODEL"], given["env"]["CLAUDE_CODE_MAX_CONTEXT_TOKENS"]) == ("attention", "2048")
    os.killpg(first.process.pid, signal.SIGINT)
    assert first.heard() == "interrupted"
    request = desk.ask(LONG).headers["X-Request-Id"]
    printed = first.end(status=7)
    assert not desk.is_serving() and not list((desk.folder / "tmp").iterdir())
    (log,) = desk.folder.rglob("launch.log")
    assert request in log.read_text() and request not in printed and str(log) in printed

    again = desk.launch("claude", *flags)
    again.heard()
    assert desk.ask(LONG).headers["X-Warmline-Cache"] == "snapshot"
    again.end()


def test_the_server_stops_with_its_last_agent_however_that_ends(desk):
    config = desk.config(desk.attached())
    first, second, third = (desk.launch(agent, *config) for agent in AGENTS[:3])
    for launch in (first, second, third):
        launch.heard()
    printed = first.end()
    second.process.terminate()
    assert second.process.wait(60) == 128 + signal.SIGTERM
    printed += second.process.communicate()[1]
    desk.ask(LONG | {"model": "m"})
    third.kill()
    web.until(lambda: not desk.is_serving(), "the server to stop")
    assert "stopping" not in printed


def test_ctrl_z_suspends_the_launch_with_its_agent(desk):
    launch = desk.launch("codex", *desk.config(desk.attached()))
    launch.heard()
    os.killpg(launch.process.pid, signal.SIGTSTP)
    assert os.WIFSTOPPED(os.waitpid(launch.process.pid, os.WUNTRACED)[1])
    os.killpg(launch.process.pid, signal.SIGCONT)
    launch.end()


@pytest.mark.parametrize("agent", AGENTS)
def test_an_agent_gets_the_model_its_context_and_a_key_that_no_command_line_shows(desk, agent):
    config = desk.config(desk.attached("first"), desk.attached('o"ther'), tenants=[{"name": "t", "api_key": "sesame"}])
    launch = desk.launch(agent, *config, "--model", 'o"ther', no_proxy="example.com", WARMLINE_ADMIN_TOKEN="admin-key")
    given = launch.heard()
    launch.end()
    everything = json.dumps(given)
    assert all(part in everything for part in (f"http://127.0.0.1:{desk.port}", "ther", str(CONTEXT), "sesame"))
    assert "sesame" not in str(given["arguments"]) and "admin-key" not in everything
    assert given["env"]["no_proxy"] == given["env"]["NO_PROXY"] == "example.com,127.0.0.1"
    assert all(json.loads(text) for name, text in given["files"].items() if name.endswith(".json"))


def test_a_running_server_is_used_and_left_running(desk):
    proxy = desk.lab.proxy({"listen": f"0.0.0.0:{desk.port}", "models": [desk.attached()]})
    cloud = {"ANTHROPIC_API_KEY": "cloud", "CLAUDE_CODE_OAUTH_TOKEN": "cloud", "CLAUDE_CODE_USE_BEDROCK": "cloud"}
    launch = desk.launch("claude", "--admin", proxy.admin_port, **cloud)
    env = launch.heard()["env"]
    assert env["ANTHROPIC_BASE_URL"] == proxy.url and "cloud" not in env.values()
    assert "stopping" not in launch.end() and proxy.admin("/readyz").status == 200
    assert "no model 'x'. It has: m" in desk.refused("claude", "--admin", proxy.admin_port, "--model", "x")


def test_qwen_keeps_an_administrators_settings(desk):
    (desk.folder / "system.json").write_text('{"tools": {"exclude": ["shell"]}, "modelProviders": {"other": []}}')
    system = str(desk.folder / "system.json")
    launch = desk.launch("qwen", *desk.config(desk.attached()), QWEN_CODE_SYSTEM_SETTINGS_PATH=system)
    given = launch.heard()
    launch.end()
    settings = json.loads(given["files"][given["env"]["QWEN_CODE_SYSTEM_SETTINGS_PATH"]])
    assert settings["tools"] == {"exclude": ["shell"]} and list(settings["modelProviders"]) == ["openai"]


def test_a_launch_that_cannot_work_says_why_and_leaves_no_server(desk):
    assert "claude is not on PATH" in desk.refused("claude", PATH="/nowhere")
    assert "there is no file coder" in desk.refused("claude", "--model", "coder", status=2)
    (desk.folder / "swap.yaml").write_text("models: {m: {cmd: llama-server}}")
    assert "warmline import" in desk.refused("claude", "--config", desk.folder / "swap.yaml", status=2)
    assert "missing.gguf" in desk.refused("claude", *desk.config(launched("m", "missing.gguf")))
    broken = launched("m", desk.lab.models("attention"), args="--tempurature 1")
    for loading in ({}, {"loading": {}}):
        assert "--tempurature" in desk.refused("claude", *desk.config(broken, **loading))
    tenants = [{"name": name, "api_key": name} for name in "ab"]
    assert "WARMLINE_API_KEY" in desk.refused("claude", *desk.config(desk.attached(), tenants=tenants))
    assert not desk.is_serving()
