"""How each agent is pointed at warmline, and a harmless call that it can be scripted with. docs/clients.md agrees."""

import json
import subprocess

from tests.helpers.agent import filler
from tests.helpers.lab import CACHE

MODULES = CACHE.expanduser() / "npm" / "agents" / "node_modules"
KEY = "made-up-key"
CONTEXT = 131072
TIMEOUT_SECONDS = 1800
NOTE = filler(400, "note")
READ_NOTE = "cat note.txt"


def native(pattern):
    """The program of a package's build for this machine. Install scripts, which would link it, are not run."""
    return min(MODULES.glob(pattern), key=lambda path: len(str(path)))


class Setup:
    """`home` is the agent's throwaway HOME, and `project` its working folder."""

    def __init__(self, home, project):
        self.home, self.project = home, project

    def holds_results(self, request, calls):
        return request.count(NOTE.encode()) == calls

    def names_overflow(self, output):
        return False

    def pause(self):
        """What happens to the project before the agent resumes."""

    def write(self, name, text):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


class ClaudeCode(Setup):
    def call(self):
        return "Bash", {"command": READ_NOTE}

    def configure(self, url):
        timeouts = ("CLAUDE_STREAM_IDLE_TIMEOUT_MS", "CLAUDE_ASYNC_AGENT_STALL_TIMEOUT_MS", "API_TIMEOUT_MS")
        return {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_AUTH_TOKEN": KEY,
            "ANTHROPIC_MODEL": "m",
            "CLAUDE_CODE_SUBAGENT_MODEL": "m",
            **{f"ANTHROPIC_DEFAULT_{alias}_MODEL": "m" for alias in ("HAIKU", "SONNET", "OPUS", "FABLE")},
            "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(CONTEXT),
            **dict.fromkeys(timeouts, str(TIMEOUT_SECONDS * 1000)),
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }

    def command(self, prompt, resume):
        program = native("@anthropic-ai/claude-code-*/claude")
        return [program, "--print", prompt, "--allowedTools", "Bash(cat *)", *(["--continue"] if resume else [])]


class ClaudeCodeTidying(ClaudeCode):
    """Claude Code replays this call without its `cd`."""

    def call(self):
        return "Bash", {"command": f"cd {self.project} && {READ_NOTE}"}


class ClaudeCodeSearching(ClaudeCode):
    """Most of its tools are deferred, and the call loads one."""

    def call(self):
        return "ToolSearch", {"query": "select:NotebookEdit", "max_results": 1}

    def configure(self, url):
        return super().configure(url) | {"ENABLE_TOOL_SEARCH": "true"}

    def holds_results(self, request, calls):
        return "notebook_path" in json.loads(request)["messages"][-1]["content"]


class Codex(Setup):
    model = 'model = "m"'

    def call(self):
        return "exec_command", {"cmd": READ_NOTE}

    def names_overflow(self, output):
        """Whether it then compacts depends on its own tally of tokens."""
        return "ran out of room" in output

    def configure(self, url):
        self.write(
            ".codex/config.toml",
            f"""{self.model}
            model_provider = "warmline"
            model_context_window = {CONTEXT}

            [model_providers.warmline]
            name = "warmline"
            base_url = "{url}/v1"
            env_key = "WARMLINE_API_KEY"
            wire_api = "responses"
            """,
        )
        return {"WARMLINE_API_KEY": KEY}

    def command(self, prompt, resume):
        action = ["resume", "--last"] if resume else []
        return [MODULES / ".bin" / "codex", "exec", *action, "--skip-git-repo-check", prompt]


class CodexDefaultModel(Codex):
    """With no model named, its tools come as an input item, and are called from JavaScript in a custom tool."""

    model = ""

    def call(self):
        return "exec", {"input": f"text(await tools.exec_command({{cmd: '{READ_NOTE}'}}))"}


class CodexBuiltIn(Codex):
    """Its built-in provider speaks WebSocket, warms up, and has the server compact."""

    def configure(self, url):
        self.write(".codex/config.toml", f'{self.model}\nopenai_base_url = "{url}/v1"\n[analytics]\nenabled = false\n')
        return {"CODEX_API_KEY": KEY}


class CodexBuiltInDefaultModel(CodexBuiltIn, CodexDefaultModel):
    """Its warm-up is empty."""

    model = ""


class OpenCode(Setup):
    def call(self):
        return "read", {"filePath": str(self.project / "note.txt")}

    def configure(self, url):
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{url}/v1", "apiKey": "{env:WARMLINE_API_KEY}"},
            "models": {"m": {"limit": {"context": CONTEXT, "output": 8192}}},
        }
        config = {"model": "warmline/m", "provider": {"warmline": provider}}
        self.write(".config/opencode/opencode.json", json.dumps(config))
        offline = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
        return {"WARMLINE_API_KEY": KEY, "npm_config_offline": "true"} | {f"OPENCODE_DISABLE_{x}": "1" for x in offline}

    def command(self, prompt, resume):
        return [native("opencode-*/bin/opencode"), "run", *(["--continue"] if resume else []), prompt]


class Pi(Setup):
    api, path = "openai-completions", "/v1"

    def call(self):
        return "read", {"path": "note.txt"}

    def configure(self, url):
        model = {"id": "m", "reasoning": True, "contextWindow": CONTEXT, "maxTokens": 8192}
        key = "!printenv WARMLINE_API_KEY"  # old and new versions spell a variable differently, but a command alike
        provider = {"baseUrl": url + self.path, "api": self.api, "apiKey": key, "models": [model]}
        self.write(".pi/agent/models.json", json.dumps({"providers": {"warmline": provider}}))
        return {"WARMLINE_API_KEY": KEY, "PI_OFFLINE": "1"}

    def command(self, prompt, resume):
        return [MODULES / ".bin" / "pi", "--model", "warmline/m", *(["--continue"] if resume else []), "-p", prompt]


class PiMessages(Pi):
    api, path = "anthropic-messages", ""


class PiResponses(Pi):
    api = "openai-responses"


class QwenCode(Setup):
    """It resumes with a new git status and a new list of files, so it needs `--drift qwen-code`."""

    def call(self):
        return "run_shell_command", {"command": READ_NOTE}

    def configure(self, url):
        identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
        for words in (["init", "--quiet"], [*identity, "commit", "--quiet", "--allow-empty", "--message", "Begin"]):
            subprocess.run(["git", *words], cwd=self.project, check=True)
        off = {"privacy": "usageStatisticsEnabled", "telemetry": "enabled", "memory": "enableManagedAutoMemory"}
        self.write(".qwen/settings.json", json.dumps({section: {key: False} for section, key in off.items()}))
        return {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": KEY, "OPENAI_MODEL": "m"}

    def pause(self):
        (self.project / "added.txt").touch()

    def command(self, prompt, resume):
        flags = ["--auth-type", "openai", "--yolo", *(["--continue"] if resume else [])]
        return [MODULES / ".bin" / "qwen", *flags, "--prompt", prompt]


USUAL = {"claude": ClaudeCode, "codex": Codex, "opencode": OpenCode, "pi": Pi}
AGENTS = USUAL | {
    "claude-tidying": ClaudeCodeTidying,
    "claude-searching": ClaudeCodeSearching,
    "codex-default": CodexDefaultModel,
    "codex-socket": CodexBuiltIn,
    "codex-socket-default": CodexBuiltInDefaultModel,
    "pi-messages": PiMessages,
    "pi-responses": PiResponses,
    "qwen": QwenCode,
}
