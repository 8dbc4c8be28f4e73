"""Runs the manual's guides, block by block, with free ports, a scripted model and stand-ins for other machines."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

from tests.deploy.tools import query, tool
from tests.e2e.test_hub import variables
from tests.helpers import web
from tests.helpers.engine_stand_ins import Vllm
from tests.helpers.hub import REPOSITORY, Hub
from tests.helpers.lab import ENGINE, ROOT, WARMLINE, Service

MODEL = "hf:Qwen/Qwen2.5-1.5B-Instruct-GGUF:Q4_K_M"
# These need another machine or a service manager, or build and install. scripts/check-packages.sh runs the last.
NOT_RUN = ("vllm serve", "systemctl", "scripts/", "uv tool install")
# It holds one conversation with each model, through the settings that it is launched with.
CLAUDE = """#!/bin/sh
curl -si "$ANTHROPIC_BASE_URL/v1/messages" -H 'Content-Type: application/json' -d "$(
  sed "s/{/{\\"model\\": \\"$ANTHROPIC_MODEL\\", /" long.json)" | grep X-Warmline-Cache
"""


class Reader:
    def __init__(self, lab, model=None, **places):
        self.lab, self.servers = lab, {}
        hub = lab.adopt(Hub({"tiny-Q8_0.gguf": (model or lab.models("attention")).read_bytes()}))
        self.ports = {port: web.unused_port() for port in (8080, 9464, 9090)}
        self.places = {MODEL: f"hf:{REPOSITORY}", "0.0.0.0": "127.0.0.1", "localhost": "127.0.0.1"} | places
        self.places |= {f":{usual}": f":{port}" for usual, port in self.ports.items()}
        programs = {"bin/warmline": WARMLINE, "bin/prometheus": tool("prometheus"), "bin/ssh": "/usr/bin/true"}
        for name, target in (
            programs | {"cache/engine/bin/llama-server": ENGINE, "share/warmline": ROOT / "dashboards"}
        ).items():
            (lab.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (lab.folder / name).symlink_to(target)
        self.env = variables(lab, hub) | {
            "WARMLINE_CACHE": str(lab.folder / "cache"),
            "WARMLINE_ADMIN": str(self.ports[9464]),
        }
        self.env["PATH"] = f"{lab.folder / 'bin'}:{Path(sys.executable).parent}:{os.environ['PATH']}"

    def follow(self, page):
        """Gives what each block of commands printed."""
        printed = []
        for language, text in re.findall(r"(?ms)^```(sh|yaml|python)\n(.*?)^```", (ROOT / page).read_text()):
            for theirs, ours in self.places.items():
                text = text.replace(theirs, ours)
            if name := re.match(r"# (\S+)\n", text):
                (self.lab.folder / name[1]).write_text(text)
            elif language == "python":
                printed.append(self.run(f"python3 -c {shlex.quote(text)}"))
            elif text.startswith(("warmline serve", "prometheus")):
                self.start(text.strip())
            elif not text.startswith(NOT_RUN):
                printed.append(self.run(text))
        return printed

    def shell(self, text):
        return ["bash", "-ec", f"cd {shlex.quote(str(self.lab.folder))}; if [ -f keys ]; then . ./keys; fi; {text}"]

    def run(self, text):
        done = subprocess.run(self.shell(text), env=os.environ | self.env, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, text + done.stdout + done.stderr
        return done.stdout

    def start(self, command):
        name = command.split()[0]
        if running := self.servers.get(name):
            running.process.send_signal(signal.SIGINT)
            assert running.process.wait(60) == 0
        server = self.servers[name] = self.lab.adopt(Service(self.lab.folder, f"{name}-{len(self.lab.services)}"))
        server.port = self.ports[8080 if name == "warmline" else 9090]
        flags = f" --listen {server.port} --admin-listen {self.ports[9464]}" if name == "warmline" else ""
        server.spawn(self.shell(f"exec {command}{flags}"), self.env)
        server.wait_for(lambda: "is ready" in server.log, name)


def test_the_readme_shows_a_hit(lab):
    (printed,) = Reader(lab).follow("README.md")
    (_, first), (cached, _) = (map(int, re.findall(r"\d+", line)) for line in printed.splitlines())
    assert cached > first


def test_the_workstation_guide(lab):
    reader = Reader(lab)
    (lab.folder / "bin/claude").write_text(CLAUDE)
    (lab.folder / "bin/claude").chmod(0o700)
    line = f"{ENGINE} --port ${{PORT}} -m {lab.models('attention')} -c 32768"
    (lab.folder / "config.yaml").write_text(
        json.dumps({"models": {name: {"cmd": line} for name in ("coder", "small")}})
    )
    first, again, checked, coder, swapped, shown = reader.follow("docs/workstation.md")
    caches = re.findall(r"X-Warmline-Cache: (\w+)", first + again + coder + swapped)
    assert caches == ["cold", "snapshot", "cold", "cold", "snapshot"] and "is valid" in checked
    assert re.search(r"(?m)^coder +loaded", shown) and re.search(r"(?m)^small +unloaded", shown)


def test_the_life_of_a_conversation_goes_as_it_is_told(lab):
    (printed,) = Reader(lab).follow("docs/conversation.md")
    told = re.findall(r"(?m)^X-Warmline-Cache: (\w+)", (ROOT / "docs/conversation.md").read_text())
    assert re.findall(r"Cache: (\w+)", printed) == told == ["cold", "live", "live", "cold", "snapshot"]


def test_the_slow_turn_is_explained_and_cured(lab):
    *_, slow, advice, cured = Reader(lab).follow("docs/slow-turn.md")
    assert "system_changed" in slow and "Current time" in slow
    assert "date_lines: true" in advice
    assert "live:" in cured and "Miss" not in cured


def test_the_fleet_is_monitored_and_upgraded(lab):
    workers = [lab.adopt(Vllm()) for _ in range(2)]
    reader = Reader(lab, **{"gpu1:8000": workers[0].name, "gpu2:8000": workers[1].name, "15s": "250ms"})
    _, asked, status, upgrade = reader.follow("docs/fleet.md")
    assert "200 OK" in asked and "12 of 12 answered" in status
    assert upgrade.count(" is drained") == 2
    prometheus = reader.servers["prometheus"]
    prometheus.wait_for(lambda: sum(query(prometheus, "warmline_worker_attempts_total")) == 14, "a scrape")
    assert "WarmlineFleetLopsided" in prometheus.request("/api/v1/rules").text
    assert json.loads(reader.run("warmline simulate --trace requests.log --batching --json"))["requests"] == 14
