"""Runs each agent through `warmline launch`, with a config and a login of its own that point at a made-up cloud.

`scripts/test-agents.sh --launch` starts this, in a network namespace of its own.
"""

import argparse
import contextlib
import json
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from tests.agents.agents import KEY, MODULES, native
from tests.helpers import web
from tests.helpers.engine_stand_ins import Vllm
from tests.helpers.lab import CACHE, WARMLINE

MODEL = "org/my-model:q4"
CONTEXT = 120_064
SECRET = "made-up-cloud-secret"
PROMPT, ANSWER = "Say hello.", "Hello from the stand-in."


class Recorder:
    """Keeps what is sent to it, and passes it on to `port` if there is one."""

    def __init__(self, port=None):
        self.port, self.heard = port, b""
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        while True:
            client, _ = self.listener.accept()
            if self.port is None:
                with client:
                    self.heard += client.recv(1 << 16)
                continue
            server = socket.create_connection(("127.0.0.1", self.port))
            for ends in ((client, server, True), (server, client, False)):
                threading.Thread(target=self.pump, args=ends, daemon=True).start()

    def pump(self, source, target, keeps):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                self.heard += data if keeps else b""
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)


# Each gives the agent's program, its arguments, its own files and its own environment.
def claude(cloud):
    env = {"ANTHROPIC_BASE_URL": cloud, "ANTHROPIC_API_KEY": SECRET, "ANTHROPIC_AUTH_TOKEN": SECRET}
    env |= {"ANTHROPIC_CUSTOM_HEADERS": f"X-Key: {SECRET}", "ANTHROPIC_MODEL": "other", "CLAUDE_CODE_USE_FOUNDRY": "1"}
    env |= {"ANTHROPIC_FOUNDRY_BASE_URL": cloud, "CLAUDE_CODE_MAX_CONTEXT_TOKENS": "999999"}
    login = {"accessToken": SECRET, "expiresAt": 2**42, "scopes": ["user:inference"]}
    files = {
        ".claude/settings.json": json.dumps({"model": "opus", "apiKeyHelper": f"echo {SECRET}", "env": env}),
        ".claude/.credentials.json": json.dumps({"claudeAiOauth": login}),
        ".claude.json": json.dumps({"primaryApiKey": SECRET}),
    }
    arguments = ["--print", PROMPT, "--output-format", "json"]
    return native("@anthropic-ai/claude-code-*/claude"), arguments, files, env | {"CLAUDE_CODE_OAUTH_TOKEN": SECRET}


def codex(cloud):
    config = f"""model = "other"
        model_provider = "cloud"
        model_context_window = 999999
        analytics.enabled = false
        model_providers.cloud = {{name = "cloud", base_url = "{cloud}", env_key = "OPENAI_API_KEY"}}
        """
    files = {".codex/config.toml": config, ".codex/auth.json": json.dumps({"OPENAI_API_KEY": SECRET})}
    arguments = ["exec", "--skip-git-repo-check", "-c", "hide_agent_reasoning=true", PROMPT]
    return MODULES / ".bin" / "codex", arguments, files, {"OPENAI_API_KEY": SECRET, "CODEX_API_KEY": SECRET}


def opencode(cloud):
    provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": cloud}, "models": {"other": {}}}
    config = {"$schema": "https://opencode.ai/config.json", "model": "cloud/other", "small_model": "cloud/other"}
    config |= {"provider": {"cloud": provider}, "agent": {"build": {"model": "cloud/other"}}}
    files = {
        ".config/opencode/opencode.json": json.dumps(config),
        ".local/share/opencode/auth.json": json.dumps({"cloud": {"type": "api", "key": SECRET}}),
    }
    env = {f"OPENCODE_DISABLE_{x}": "1" for x in ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")}
    env |= {"npm_config_offline": "true", "OPENAI_API_KEY": SECRET}
    return native("opencode-*/bin/opencode"), ["run", PROMPT], files, env


def qwen(cloud):
    models = [{"id": name, "baseUrl": cloud, "envKey": "CLOUD_KEY"} for name in ("other", MODEL)]
    settings = {"$version": 4, "env": {"CLOUD_KEY": SECRET}, "modelProviders": {"openai": models}}
    settings |= {"model": {"name": "other"}, "fastModel": "other", "security": {"auth": {"selectedType": "openai"}}}
    files = {".qwen/settings.json": json.dumps(settings), ".qwen/.env": f"OPENAI_API_KEY={SECRET}\n"}
    env = {"OPENAI_API_KEY": SECRET, "OPENAI_BASE_URL": cloud, "QWEN_USAGE_STATISTICS_ENABLED": "0"}
    return MODULES / ".bin" / "qwen", ["--prompt", PROMPT], files, env


def aider(cloud):
    env = {"OPENAI_API_KEY": SECRET, "OPENAI_API_BASE": cloud, "OPENAI_BASE_URL": cloud}
    files = {
        ".aider.conf.yml": f"model: gpt-4o\nopenai-api-key: {SECRET}\nopenai-api-base: {cloud}\n",
        ".env": "".join(f"{name}={value}\n" for name, value in env.items()),
    }
    arguments = ["--message", PROMPT, *(f"--no-{x}" for x in ("analytics", "check-update", "git", "pretty"))]
    program = CACHE.expanduser() / "aider" / "bin" / "aider"
    return program, arguments, files, env | {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}


AGENTS = {recipe.__name__: recipe for recipe in (claude, codex, opencode, qwen, aider)}
# The agent keeps its own state in this one, beside the login.
STATE_FILES = {".claude.json"}


def write_server_config(folder, port):
    worker = Vllm()
    worker.behave = lambda call: call.reply(content=ANSWER)
    worker.pages["/v1/models"]["data"][0]["max_model_len"] = CONTEXT
    config = {"listen": port, "admin_listen": web.unused_port(), "tenants": [{"name": "agent", "api_key": KEY}]}
    (folder / "warmline.yaml").write_text(json.dumps(config | {"models": [{"name": MODEL, "workers": [worker.url]}]}))
    return folder / "warmline.yaml"


def run(name, folder):
    """Returns what is wrong."""
    port, home = web.unused_port(), folder / "home"
    cloud, api = Recorder(), Recorder(port)
    program, arguments, files, env = AGENTS[name](cloud.url)
    for path, text in files.items():
        (home / path).parent.mkdir(parents=True, exist_ok=True)
        (home / path).write_text(text)
    for made in ("bin", "project"):
        (folder / made).mkdir()
    (folder / "bin" / name).symlink_to(program)
    env |= {"HOME": home, "TMPDIR": home, "PATH": f"{folder}/bin:{CACHE.expanduser()}/node/bin:/usr/bin:/bin"}
    done = subprocess.run(
        [WARMLINE, "launch", name, "--config", write_server_config(folder, port), "--url", api.url, "--", *arguments],
        cwd=folder / "project",
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
    )
    (folder / "output.log").write_text(done.stdout + done.stderr)
    (folder / "requests.log").write_bytes(api.heard)
    changed = [path for path, text in files.items() if path not in STATE_FILES and (home / path).read_text() != text]
    faults = {
        f"it exited with {done.returncode}, and no answer:\n{(done.stdout + done.stderr)[-2000:]}": (
            done.returncode != 0 or ANSWER not in done.stdout
        ),
        "it called its cloud": cloud.heard,
        "it sent its cloud's key": SECRET.encode() in api.heard,
        "it asked for another model": b'"other"' in api.heard,
        f"it changed {changed}": changed,
    }
    return [fault for fault, holds in faults.items() if holds]


def main():
    parser = argparse.ArgumentParser(prog="scripts/test-agents.sh --launch", description=__doc__.partition("\n")[0])
    parser.add_argument("agents", nargs="*", metavar="AGENT", help=f"of {', '.join(AGENTS)}; default: all")
    parser.add_argument("--keep", type=Path, help="a new folder for the logs and the requests")
    options = parser.parse_args()
    if unknown := set(options.agents) - set(AGENTS):
        parser.error(f"unknown agent: {', '.join(unknown)}")
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        parser.error("agents run only where loopback is the sole network interface")
    failed = False
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.agents or AGENTS:
            faults = run(name, (options.keep or Path(scratch)).resolve() / name)
            print(name, *([f"FAILED: {fault}" for fault in faults] or ["passed"]), sep="\n  ", flush=True)
            failed = failed or bool(faults)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
